//! `wmma`: fragments that a warp loads, multiplies and stores without knowing which lane has which element.
//!
//! They are laid out as from Ampere on, where each product is one or two of `mma`'s. One with more columns than rows
//! is computed transposed, so that B takes the place of A.

use std::cmp::Ordering;

use super::barrier::uniform;
use super::fragment::{Accumulator, half, shape};
use super::mma::{Fragments, Terms};
use super::transfer::{class_of, pack, taint, unpack};
use crate::FaultKind;
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::lanes::{ALL, WARP, array};
use crate::machine::{Order, Registers, Warp};
use crate::numbers;
use crate::program::{Flow, Members, Op, Value};
use crate::syntax::Type::{self, *};
use crate::syntax::{Operand, Space};

const INPUTS: &[Type] = &[F16, Bf16, Tf32, F64, S8, U8, S4, U4, B1];
const SUMS: &[Type] = &[F16, F32, F64, S32];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Matrix {
    A,
    B,
    Sums,
}

/// A matrix as *lines*, of which four neighbouring lanes share each. Those of A and B run along k.
#[derive(Clone, Copy)]
struct Layout {
    matrix: Matrix,
    ty: Type,
    lines: usize,
    length: usize,
    /// Whether the lines are the matrix's rows.
    has_rows: bool,
    /// The groups of 8 lines whose registers alternate.
    tiles: usize,
}

impl Layout {
    fn new(form: &Form, matrix: Matrix, shape @ [m, n, k]: [usize; 3], ty: Type) -> Decoded<Self> {
        let is_common = matches!(shape, [16, 16, 16] | [32, 8, 16] | [8, 32, 16]);
        let (sm, version) = match (ty, shape) {
            (F16 | F32, [16, 16, 16]) => (70, (6, 0)),
            (F16 | F32, _) if is_common => (70, (6, 1)),
            (S8 | U8 | S32, _) if is_common => (72, (6, 3)),
            (S4 | U4 | S32, [8, 8, 32]) | (B1 | S32, [8, 8, 128]) => (75, (6, 3)),
            (Bf16, _) if is_common => (80, (7, 0)),
            (Tf32 | F32, [16, 16, 8]) | (F64, [8, 8, 4]) => (80, (7, 0)),
            _ => return Err("this shape with these types is unknown".into()),
        };
        form.needs(sm, version)?;
        let (lines, length, has_rows, tiles) = match matrix {
            Matrix::A => (m, k, true, if m >= n { (m / 8).min(2) } else { 1 }),
            Matrix::B => (n, k, false, if m < n { 2 } else { 1 }),
            Matrix::Sums => (m.max(n), m.min(n), m >= n, m.max(n) / 8),
        };
        Ok(Self { matrix, ty, lines, length, has_rows, tiles })
    }

    fn register_type(self) -> Type {
        if self.ty == F64 { B64 } else { B32 }
    }

    fn per_register(self) -> usize {
        (self.register_type().bits() / self.ty.bits()) as usize
    }

    /// The registers that hold each element once.
    fn registers(self) -> usize {
        self.lines * self.length / WARP / self.per_register()
    }

    /// An operand of f16 has eight registers, as Volta needed. Those beyond [`Self::registers`] are copies.
    fn operand<'d, 'a>(
        self,
        form: &mut Form<'d, 'a>,
        each: fn(&mut Form<'d, 'a>, &Operand<'a>, Type) -> Decoded<Value>,
    ) -> Decoded<Vec<Value>> {
        let count = if self.ty == F16 && self.matrix != Matrix::Sums { 8 } else { self.registers() };
        form.vector(count, self.register_type(), each)
    }

    /// The line of a register's first element in a lane, and its place along that line.
    fn position(self, register: usize, lane: usize) -> (usize, usize) {
        // A lane has this many neighbours of a line, in this many registers.
        let run = if self.matrix == Matrix::Sums { 2 } else { self.per_register() };
        let (width, steps) = (run / self.per_register(), self.length / (4 * run));
        let core = register / width;
        let tile = core / (self.tiles * steps) * self.tiles + core % self.tiles;
        (8 * tile + lane / 4, (core / self.tiles % steps * 4 + lane % 4) * run + register % width)
    }
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    form.flags(&["sync"])?;
    if !form.flag("aligned") && form.target().version >= (6, 3) {
        return Err("expected the modifier .aligned".into());
    }
    form.members = Members::Full;
    match form.one_of(&["load", "store", "mma"])? {
        "load" => load(form),
        "store" => store(form),
        _ => multiply(form),
    }
}

/// A matrix in memory.
struct Stored {
    layout: Layout,
    /// Whether the elements of a line are neighbours there.
    is_along_lines: bool,
    address: Address,
    /// In elements.
    stride: Value,
}

impl Stored {
    /// Takes all the operands. The registers come before the address in a load, and after it in a store.
    fn decode(form: &mut Form, matrix: Matrix, loads: bool) -> Decoded<(Self, Vec<Value>)> {
        let (shape, ty) = (shape(form)?, form.ty(if matrix == Matrix::Sums { SUMS } else { INPUTS })?);
        let layout = Layout::new(form, matrix, shape, ty)?;
        let is_along_lines = (form.one_of(&["row", "col"])? == "row") == layout.has_rows;
        if ty.bits() < 8 && !is_along_lines {
            return Err("elements below a byte need a row-major A and a column-major B".into());
        }
        let space = form.space(&[Space::Generic, Space::Global, Space::Shared])?;
        form.class = class_of(space);
        let (values, address) = match loads {
            true => (layout.operand(form, Form::write)?, form.address(space)?),
            false => form.address(space).and_then(|to| Ok((layout.operand(form, Form::read)?, to)))?,
        };
        let packed = if is_along_lines { layout.length } else { layout.lines };
        let stride = if form.has_operand() { form.source(U32)? } else { form.literal(packed as u64, U32) };
        Ok((Self { layout, is_along_lines, address, stride }, values))
    }

    /// The type that one access moves: a whole register if it can.
    fn piece(&self) -> Type {
        match self.layout.ty.bits() {
            8 if !self.is_along_lines => B8,
            16 if !self.is_along_lines => B16,
            _ => self.layout.register_type(),
        }
    }

    /// For each register, the addresses of each of its pieces.
    fn addresses(&self, warp: &Warp) -> Outcome<impl Fn(usize, usize) -> [u64; WARP] + use<>> {
        let Self { layout, is_along_lines, address, stride } = *self;
        uniform(warp, address.base, ALL, "the matrix's address")?;
        let (start, bits) = (warp.registers.addresses(address)[0], u64::from(layout.ty.bits()));
        let stride_bits = uniform(warp, stride, ALL, "the matrix's stride")? * bits;
        let align = (layout.registers() as u64 * u64::from(layout.register_type().bytes())).min(16);
        if !start.is_multiple_of(align) || !stride_bits.is_multiple_of(8 * align) {
            let message = format!("each row or column of this matrix has to start at a multiple of {align}");
            return Err(FaultKind::Misaligned.at(0, start, message));
        }
        Ok(move |register, piece| {
            array(|lane| {
                let (line, along) = layout.position(register, lane);
                let (outer, inner) = if is_along_lines { (line, along) } else { (along + piece, line) };
                start.wrapping_add((outer as u64 * stride_bits + inner as u64 * bits) / 8)
            })
        })
    }
}

fn load(form: &mut Form) -> Decoded<Op> {
    let matrix = form.choice(&[("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Sums)]);
    let (from, dests) = Stored::decode(form, matrix.ok_or("expected .a, .b or .c")?, true)?;
    let (piece, whole, count) = (from.piece(), from.layout.register_type(), from.layout.registers());
    Ok(Op::effect(move |warp, cluster, _| {
        let (addresses, access) = (from.addresses(warp)?, (piece.bytes(), Order::default()));
        for register in 0..count {
            let (mut words, mut unwritten) = ([[0; WARP]; 4], Vec::new());
            for index in 0..whole.bits() / piece.bits() {
                let place = (from.address.space, &addresses(register, index as usize));
                let loaded = cluster.load(warp, place, ALL, access, &mut unwritten)?;
                let part =
                    |lane: usize| (piece.extend(loaded[0][lane].into()) as u32) << (index * piece.bits());
                (words[0], words[1]) = (array(|lane| words[0][lane] | part(lane)), loaded[1]);
            }
            for &dest in dests[register..].iter().step_by(count) {
                unpack(warp, ALL, &words, &[dest], whole);
                taint(warp, &unwritten, &[dest], piece.bytes());
            }
        }
        Ok(())
    }))
}

fn store(form: &mut Form) -> Decoded<Op> {
    form.flags(&["d"])?;
    let (to, sources) = Stored::decode(form, Matrix::Sums, false)?;
    let (piece, whole) = (to.piece(), to.layout.register_type());
    Ok(Op::effect(move |warp, cluster, _| {
        let (addresses, access) = (to.addresses(warp)?, (piece.bytes(), Order::default()));
        for (register, &source) in sources.iter().enumerate() {
            let mut words = pack(warp, &[source], whole);
            for index in 0..whole.bits() / piece.bits() {
                cluster.store(
                    warp,
                    (to.address.space, &addresses(register, index as usize)),
                    ALL,
                    access,
                    &words,
                )?;
                words[0] = words[0].map(|word| word.unbounded_shr(piece.bits()));
            }
        }
        Ok(())
    }))
}

/// The types of D, A, B and C. Those of A and B go unsaid if they are f16.
fn types(form: &mut Form) -> Decoded<[Type; 4]> {
    let (d, second) = (form.ty(SUMS)?, form.ty(&[INPUTS, SUMS].concat())?);
    let types = match form.peek_type() {
        None => [d, F16, F16, second],
        Some(_) => [d, second, form.ty(&[second])?, form.ty(&[d])?],
    };
    match types {
        [F16 | F32, F16, _, F16 | F32] | [F32, Bf16 | Tf32, ..] | [F64, F64, ..] => Ok(types),
        [S32, S8 | U8 | S4 | U4 | B1, ..] => Ok(types),
        _ => Err("these types do not go together".into()),
    }
}

fn multiply(form: &mut Form) -> Decoded<Op> {
    // The fragments are the same however they were stored.
    _ = (form.one_of(&["row", "col"])?, form.one_of(&["row", "col"])?);
    let (shape @ [m, n, k], [d_type, input, _, c_type]) = (shape(form)?, types(form)?);
    let d = Layout::new(form, Matrix::Sums, shape, d_type)?.operand(form, Form::write)?;
    let mut read = |matrix, ty| {
        let layout = Layout::new(form, matrix, shape, ty)?;
        layout.operand(form, Form::read).map(|values| (values[..layout.registers()].to_vec(), layout))
    };
    let (a, b, (c, _)) = (read(Matrix::A, input)?, read(Matrix::B, input)?, read(Matrix::Sums, c_type)?);
    let ((tall, Layout { tiles, .. }), (narrow, _)) = if m >= n { (a, b) } else { (b, a) };

    let (ty, terms) = (if d_type == c_type { d_type } else { F32 }, Terms::decode(form, [input; 2])?);
    let saturates = ty == S32 && input != B1 && form.flag("satfinite");
    let accumulator = Accumulator { ty, saturates, is_coarse: false };
    // The sums have registers of their own, since one part's results may be in those that the next part reads.
    let sums = Vec::from_iter((0..c.len().max(d.len())).map(|_| form.scratch(d[0].ty)));
    let steps = narrow.len() / (m.min(n) / 8);
    let factors = narrow.chunks(steps).flat_map(|b| tall.chunks(tiles * steps).map(move |a| (a, b)));
    let part = |((a, b), sums): ((&[Value], &[Value]), &[Value])| {
        let [a, b, c, d] = [a, b, sums, sums].map(<[_]>::to_vec);
        Fragments { d, a, b, c, tiles, k, terms, accumulator }
    };
    let parts = Vec::from_iter(factors.zip(sums.chunks(tiles * accumulator.registers())).map(part));
    form.flow = Some(Flow::Pick);
    Ok(Op::effect(move |warp, cluster, _| {
        move_sums(&mut warp.registers, &c, &sums);
        parts.iter().for_each(|part| part.run(warp, cluster));
        move_sums(&mut warp.registers, &sums, &d);
        Ok(())
    }))
}

/// Copies sums. If one side has half as many registers, it has pairs of f16 and the other has f32.
fn move_sums(registers: &mut Registers, from: &[Value], to: &[Value]) {
    for (index, &dest) in to.iter().enumerate() {
        let sources = &from[index * from.len() / to.len()..][..from.len().div_ceil(to.len())];
        let (first, last) = (registers.get(sources[0]), registers.row(sources[sources.len() - 1].slot));
        let values = match to.len().cmp(&from.len()) {
            Ordering::Equal => first,
            Ordering::Greater => {
                first.map(|pair| numbers::F16.value(pair as u32 >> (index % 2 * 16)).to_bits().into())
            }
            Ordering::Less => {
                let narrow = |bits: u32| u64::from(half(f32::from_bits(bits)));
                array(|lane| narrow(first[lane] as u32) | narrow(last[lane]) << 16)
            }
        };
        registers.set(dest, ALL, &values);
        registers.monitor.set_written(dest.slot, ALL, registers.monitor.all_written(sources));
    }
}
