//! Renames a kernel's registers so that alike code is alike text, which makes a pack's PTX a third as large.
//!
//! Each value is emitted with a number of its own. One more instruction then changes every line after it, and a
//! compressor finds nothing to repeat. Here a *temporary*, which lives between two labels, takes the lowest name that is
//! free. The other registers keep names of their own, and each commented phase numbers those from a round number on.
//! The assembler sees the same flow of values either way.

use std::{cmp::Reverse, collections::BinaryHeap, fmt::Write};

use super::register::Class;

/// What a phase's first number is a multiple of.
pub(super) const PHASE_NUMBERS: u32 = 100;

const CLASSES: usize = Class::ALL.len();

/// A register where a line names it.
struct Mention {
    class: usize,
    number: usize,
    /// In the line.
    bytes: std::ops::Range<usize>,
}

#[derive(Clone, Copy, Default)]
struct Life {
    /// The labels in front of its first mention, if it has had one.
    block: Option<usize>,
    last_line: usize,
    is_temporary: bool,
    name: Option<u32>,
}

/// The names of one class of registers.
#[derive(Default)]
struct Names {
    lasting: u32,
    temporaries: u32,
    free: BinaryHeap<Reverse<u32>>,
}

impl Names {
    fn take(&mut self, is_temporary: bool) -> u32 {
        if let Some(Reverse(name)) = is_temporary.then(|| self.free.pop()).flatten() {
            return name;
        }
        let count = if is_temporary { &mut self.temporaries } else { &mut self.lasting };
        *count += 1;
        *count - 1
    }
}

fn mentions(line: &str) -> impl Iterator<Item = Mention> {
    line.match_indices('%').filter_map(|(start, _)| {
        let class = Class::ALL.iter().position(|class| line[start..].starts_with(class.prefix()))?;
        let digits = start + Class::ALL[class].prefix().len();
        let end = digits + line[digits..].bytes().take_while(u8::is_ascii_digit).count();
        Some(Mention { class, number: line[digits..end].parse().ok()?, bytes: start..end })
    })
}

fn lives(body: &str, counts: [u32; CLASSES]) -> [Vec<Life>; CLASSES] {
    let (mut lives, mut block) = (counts.map(|count| vec![Life::default(); count as usize]), 0);
    for (index, line) in body.lines().enumerate() {
        block += usize::from(line.ends_with(':'));
        // A predicated instruction may leave its result unwritten, and `wgmma` uses its operands after its line.
        let (is_predicated, is_asynchronous) = (line.starts_with("\t@"), line.starts_with("\twgmma"));
        for Mention { class, number, .. } in mentions(line) {
            let life = &mut lives[class][number];
            let stays = life.block.map_or(!is_predicated, |first| life.is_temporary && first == block);
            *life = Life {
                block: life.block.or(Some(block)),
                last_line: index,
                is_temporary: stays && !is_asynchronous,
                name: None,
            };
        }
    }
    lives
}

/// The declarations of the new names, and then the body with them. It has so many registers of each class.
pub(super) fn rename(body: &str, counts: [u32; CLASSES]) -> String {
    let (mut lives, mut names) = (lives(body, counts), <[Names; CLASSES]>::default());
    let (mut renamed, mut ended) = (String::with_capacity(body.len()), Vec::new());
    for (index, line) in body.lines().enumerate() {
        if line.starts_with("\t//") {
            names.iter_mut().for_each(|names| names.lasting = names.lasting.next_multiple_of(PHASE_NUMBERS));
        }
        let mut copied = 0;
        for Mention { class, number, bytes } in mentions(line) {
            let life = &mut lives[class][number];
            let name = *life.name.get_or_insert_with(|| names[class].take(life.is_temporary));
            let (prefix, mark) = (Class::ALL[class].prefix(), if life.is_temporary { "t" } else { "" });
            write!(renamed, "{}{prefix}{mark}{name}", &line[copied..bytes.start])
                .expect("a string takes any text");
            copied = bytes.end;
            if life.is_temporary && life.last_line == index && !ended.contains(&(class, name)) {
                ended.push((class, name));
            }
        }
        renamed.extend([&line[copied..], "\n"]);
        ended.drain(..).for_each(|(class, name)| names[class].free.push(Reverse(name)));
    }
    let families = Class::ALL
        .iter()
        .zip(names)
        .flat_map(|(class, names)| [(class, "", names.lasting), (class, "t", names.temporaries)]);
    let declare = |(class, mark, count): (&Class, _, _)| {
        format!("\t.reg .{} {}{mark}<{count}>;\n", class.bits(), class.prefix())
    };
    families.filter(|(.., count)| *count > 0).map(declare).chain([renamed]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_ends_before_the_next_label_lends_its_name() {
        let body = "\tmov %r0, %tid.x;\n\tadd %r1, %r0, %r0;\n\tadd %r2, %r1, 1;\nL1:\n\t// later\n\tsetp %p0, %r2;\n\
                    \t@%p0 ld %r3;\n\tmov %r4, %r3;\n\twgmma %r4;\n\tmov %r5, 0;\n";
        let renamed = "\t.reg .pred %pt<1>;\n\t.reg .b32 %r<102>;\n\t.reg .b32 %rt<2>;\n\
                       \tmov %rt0, %tid.x;\n\tadd %rt1, %rt0, %rt0;\n\tadd %r0, %rt1, 1;\nL1:\n\t// later\n\tsetp %pt0, %r0;\n\
                       \t@%pt0 ld %r100;\n\tmov %r101, %r100;\n\twgmma %r101;\n\tmov %rt0, 0;\n";
        assert_eq!(rename(body, [1, 0, 6, 0]), renamed);
    }
}
