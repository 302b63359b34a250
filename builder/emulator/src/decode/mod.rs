//! Turns a kernel's statements into a program: resolves names, lays out memory and inlines calls.

mod calls;
mod form;
mod globals;
mod names;

use std::collections::HashMap;
use std::ops::Range;

pub use form::{Address, Decoded, Form};
pub use globals::Globals;
use names::{Meaning, Scope};

use crate::program::{Flow, Instruction, Members, Op, Preset, Program, Slot};
use crate::syntax::{self, Function, Limits, Source, Space, Statement, Variable};
use crate::{Class, Error, Gpu, isa};

const MAX_LOCAL_BYTES: u64 = 512 * 1024;

pub struct Decoder<'a> {
    source: &'a Source<'a>,
    globals: &'a Globals<'a>,
    /// The first holds the module's shared variables, once the kernel has given them room.
    scopes: Vec<Scope<'a>>,
    slot_names: Vec<Box<str>>,
    presets: HashMap<Preset, Slot>,
    instructions: Vec<Instruction>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    /// The functions being inlined, each with the label that its `ret` goes to.
    calls: Vec<(&'a str, usize)>,
    shared_bytes: u64,
    dynamic_align: u64,
    local_bytes: u64,
    /// The size of each `.param` variable of a call, by its address in local memory.
    argument_bytes: HashMap<Preset, u64>,
    /// The carry flag of extended-precision arithmetic, once something uses it.
    carry: Option<Slot>,
    /// The `.cta_group` of the first `tcgen05` instruction that has one.
    cta_group: Option<usize>,
}

pub fn program<'a>(
    source: &'a Source<'a>,
    globals: &'a Globals<'a>,
    entry: &'a Function<'a>,
) -> Result<Program, Error> {
    let mut decoder = Decoder {
        source,
        globals,
        scopes: vec![Scope::default(), Scope::default()],
        slot_names: Vec::new(),
        presets: HashMap::new(),
        instructions: Vec::new(),
        labels: Vec::new(),
        calls: Vec::new(),
        shared_bytes: 0,
        dynamic_align: 1,
        local_bytes: 0,
        argument_bytes: HashMap::new(),
        carry: None,
        cta_group: None,
    };
    let params = decoder.declare_params(entry)?;
    decoder.body(&entry.body)?;
    decoder.finish(entry, params)
}

/// Appends a variable to a space that ends at `end`, and gives its offset.
fn append(end: &mut u64, variable: &Variable) -> u64 {
    let start = (*end).min(u32::MAX.into()).next_multiple_of(variable.align);
    *end = start.saturating_add(variable.bytes);
    start
}

impl<'a> Decoder<'a> {
    fn declare_params(&mut self, entry: &'a Function<'a>) -> Result<Vec<Range<usize>>, Error> {
        let (mut end, mut places) = (0, Vec::new());
        for param in &entry.params {
            let start = append(&mut end, param);
            self.declare(param.line, param.name, Meaning::Address(Space::Param, Preset::Wide(start)))?;
            places.push(start as usize..end as usize);
        }
        let target = self.source.target;
        let most = if target.version >= (8, 1) && target.sm >= 70 { 32_764 } else { 4_352 };
        if end > most {
            return Err(Error::at(
                entry.line,
                format!("{end} bytes of parameters are above the limit of {most}"),
            ));
        }
        Ok(places)
    }

    /// Gives a variable its address. The parameters of calls live in local memory.
    fn place(&mut self, variable: &Variable) -> Meaning<'a> {
        match variable.space {
            Space::Shared if variable.bytes == 0 => {
                self.dynamic_align = self.dynamic_align.max(variable.align);
                Meaning::Address(Space::Shared, Preset::DynamicShared)
            }
            Space::Shared => {
                let offset = append(&mut self.shared_bytes, variable);
                Meaning::Address(Space::Shared, Preset::Shared(offset))
            }
            space => {
                let address = Preset::Wide(append(&mut self.local_bytes, variable));
                self.argument_bytes.extend((space == Space::Param).then_some((address, variable.bytes)));
                Meaning::Address(Space::Local, address)
            }
        }
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn body(&mut self, statements: &'a [Statement<'a>]) -> Result<(), Error> {
        for (index, statement) in statements.iter().enumerate() {
            match statement {
                Statement::Open => self.open(&statements[index + 1..])?,
                Statement::Close => _ = self.scopes.pop(),
                Statement::Label { name, .. } => {
                    if let Ok(Meaning::Label(label)) = self.look_up(name) {
                        self.labels[label] = self.instructions.len();
                    }
                }
                &Statement::Registers { line, name, count, ty, elements } => {
                    self.declare_registers(line, name, count, (ty, elements))?
                }
                Statement::Targets { line, name, labels } => {
                    self.declare(*line, name, Meaning::Targets(labels))?
                }
                Statement::Variable(variable) => {
                    let meaning = self.place(variable);
                    self.declare(variable.line, variable.name, meaning)?;
                }
                Statement::Instruction(text) if matches!(text.opcode, "call" | "call.uni") => {
                    self.call(text)?
                }
                Statement::Instruction(text) => self.instruction(text, isa::decode)?,
            }
        }
        Ok(())
    }

    /// Opens a scope and declares its labels, which may be used before they appear.
    fn open(&mut self, rest: &'a [Statement<'a>]) -> Result<(), Error> {
        self.scopes.push(Scope::default());
        let mut depth = 0;
        for statement in rest {
            match *statement {
                Statement::Open => depth += 1,
                Statement::Close if depth == 0 => break,
                Statement::Close => depth -= 1,
                Statement::Label { line, name } if depth == 0 => {
                    let label = self.new_label();
                    self.declare(line, name, Meaning::Label(label))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn instruction(
        &mut self,
        text: &syntax::Instruction<'a>,
        meaning: impl FnOnce(&mut Form) -> Decoded<Op>,
    ) -> Result<(), Error> {
        let decoded = self.globals.check_growth().and_then(|()| Form::new(self, text).decode(meaning));
        self.instructions
            .push(decoded.map_err(|why| Error::at(text.line, format!("`{}`: {why}", text.opcode)))?);
        Ok(())
    }

    fn finish(mut self, entry: &Function, params: Vec<Range<usize>>) -> Result<Program, Error> {
        let spaces = [
            ("static shared", self.shared_bytes, Gpu::DEFAULT_SHARED_BYTES.into()),
            ("local", self.local_bytes, MAX_LOCAL_BYTES),
        ];
        if let Some((what, bytes, most)) = spaces.into_iter().find(|(_, bytes, most)| bytes > most) {
            return Err(Error::at(
                entry.line,
                format!("{bytes} bytes of {what} memory are above the limit of {most}"),
            ));
        }
        let Limits { required_cluster, max_cluster_blocks, needs_cluster, .. } = entry.limits;
        let has_cluster = required_cluster.is_some() || max_cluster_blocks.is_some() || needs_cluster;
        if has_cluster && self.source.target.sm < 90 {
            return Err(Error::at(entry.line, "a directive about clusters needs sm_90 or later"));
        }
        for instruction in &mut self.instructions {
            match &mut instruction.op {
                Op::Branch { to, .. } => *to = self.labels[*to],
                Op::Table { targets, .. } => targets.iter_mut().for_each(|to| *to = self.labels[*to]),
                _ => {}
            }
        }
        // Running off the end of a kernel returns from it.
        self.instructions.push(Instruction {
            op: Op::Exit,
            guard: None,
            members: Members::Any,
            flow: Flow::Use,
            reads: [].into(),
            writes: [].into(),
            class: Class::Control,
            line: self.instructions.last().map_or(entry.line, |last| last.line),
            opcode: "ret".into(),
        });
        Ok(Program {
            name: entry.name.into(),
            target: self.source.target,
            limits: entry.limits,
            params,
            static_shared_bytes: self.shared_bytes.next_multiple_of(self.dynamic_align) as u32,
            local_bytes: self.local_bytes.next_multiple_of(4) as u32,
            has_wgmma: self.instructions.iter().any(|instruction| matches!(instruction.op, Op::Warpgroup(_))),
            instructions: self.instructions,
            slot_names: self.slot_names,
            presets: self.presets.into_iter().map(|(preset, slot)| (slot, preset)).collect(),
        })
    }
}
