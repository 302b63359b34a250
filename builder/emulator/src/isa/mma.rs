//! `mma.sync`: a product of matrices that one warp holds in registers.

use super::fragment::{Accumulator, depth, shape, store_tile, sums_from, unpack};
use crate::decode::{Decoded, Form};
use crate::hazards::RegisterMonitor;
use crate::lanes::{ALL, Lanes, WARP, array, vectorised};
use crate::machine::{Cluster, Registers, Warp};
use crate::program::{Flow, Members, Op, Value};
use crate::syntax::Type::{self, *};

const MAX_K: usize = 64;

/// The target and the PTX ISA version that introduced a form.
fn introduced(shape: [usize; 3], [d, a, b, c]: [Type; 4]) -> Option<(u32, (u32, u32))> {
    let same_kind =
        a == b || a.bits() == b.bits() && (4..=8).contains(&a.bits()) && a.is_integer() == b.is_integer();
    if c != d || !same_kind {
        return None;
    }
    Some(match (a, d, shape) {
        (F16, F16 | F32, [16, 8, 8]) | (S8 | U8, S32, [8, 8, 16]) | (S4 | U4, S32, [8, 8, 32]) => {
            (75, (6, 5))
        }
        (B1, S32, [8, 8, 128]) => (75, (7, 0)),
        (F16, F16 | F32, [16, 8, 16])
        | (B1, S32, [16, 8, 128 | 256])
        | (Bf16, F32, [16, 8, 8 | 16])
        | (Tf32, F32, [16, 8, 4 | 8])
        | (S8 | U8, S32, [16, 8, 16 | 32])
        | (S4 | U4, S32, [16, 8, 32 | 64])
        | (F64, F64, [8, 8, 4]) => (80, (7, 0)),
        (E4m3 | E5m2, F32, [16, 8, 32]) => (89, (8, 4)),
        (E4m3 | E5m2, F16 | F32, [16, 8, 16 | 32]) => (89, (8, 7)),
        (F64, F64, [16, 8, 4 | 8 | 16]) => (90, (7, 8)),
        _ => return None,
    })
}

/// How two elements are multiplied.
#[derive(Clone, Copy)]
pub enum Terms {
    /// As numbers of A's type and of B's.
    Numbers([Type; 2]),
    Bits(fn(u32, u32) -> u32),
}

impl Terms {
    pub fn decode(form: &mut Form, types: [Type; 2]) -> Decoded<Self> {
        if types[0] == F64 {
            form.flag("rn");
        }
        if types[0] != B1 {
            return Ok(Self::Numbers(types));
        }
        form.flags(&["popc"])?;
        match form.one_of(&["and", "xor"])? {
            "and" => form.needs(80, (7, 1)).map(|()| Self::Bits(|a, b| a & b)),
            _ => Ok(Self::Bits(|a, b| a ^ b)),
        }
    }
}

/// The registers of `d = a * b + c`, where `b` has 8 columns.
pub struct Fragments {
    pub d: Vec<Value>,
    pub a: Vec<Value>,
    pub b: Vec<Value>,
    pub c: Vec<Value>,
    /// 1 for m8, 2 for m16.
    pub tiles: usize,
    pub k: usize,
    pub terms: Terms,
    pub accumulator: Accumulator,
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    const INPUTS: &[Type] = &[F16, Bf16, Tf32, F64, E4m3, E5m2, S8, U8, S4, U4, B1];
    const SUMS: &[Type] = &[F16, F32, F64, S32];
    form.flags(&["sync", "aligned"])?;
    let layouts = [form.one_of(&["row", "col"])?, form.one_of(&["row", "col"])?];
    let shape @ [m, _, k] = shape(form)?;
    let types @ [sums, left, right, _] = [form.ty(SUMS)?, form.ty(INPUTS)?, form.ty(INPUTS)?, form.ty(SUMS)?];
    if (shape, types) == ([8, 8, 4], [F32, F16, F16, F32]) {
        return super::quad_pairs::decode(form, layouts);
    } else if layouts != ["row", "col"] {
        return Err("expected the layouts .row.col".into());
    }
    let (sm, version) = introduced(shape, types).ok_or("this shape with these types is unknown")?;
    form.needs(sm, version)?;
    let saturates = sums == S32 && form.flag("satfinite");
    let accumulator = Accumulator { ty: sums, saturates, is_coarse: false };
    let (input, steps) = if left == F64 { (F64, k / 4) } else { (B32, k / depth(left)) };
    let (tiles, outputs) = (m / 8, m / 8 * accumulator.registers());
    let fragments = Fragments {
        d: form.vector(outputs, accumulator.register_type(), Form::write)?,
        a: form.vector(tiles * steps, input, Form::read)?,
        b: form.vector(steps, input, Form::read)?,
        c: form.vector(outputs, accumulator.register_type(), Form::read)?,
        tiles,
        k,
        terms: Terms::decode(form, [left, right])?,
        accumulator,
    };
    (form.members, form.flow) = (Members::Full, Some(Flow::Pick));
    Ok(Op::effect(move |warp, cluster, _| {
        fragments.run(warp, cluster);
        Ok(())
    }))
}

impl Fragments {
    pub fn run(&self, warp: &mut Warp, cluster: &mut Cluster) {
        cluster.events.multiply_adds += (8 * self.tiles * 8 * self.k) as u64;
        let is_fp8 = matches!(self.terms, Terms::Numbers([E4m3 | E5m2, _]));
        let accumulator =
            Accumulator { is_coarse: is_fp8 && cluster.grid.gpu.capability == (8, 9), ..self.accumulator };
        let registers = &mut warp.registers;
        if cluster.monitor.is_some() {
            self.track(&mut registers.monitor);
        }
        vectorised(
            #[inline(always)]
            || match self.terms {
                Terms::Bits(term) => self.multiply_bits(registers, term),
                Terms::Numbers([F64, _]) => self.multiply_doubles(registers),
                Terms::Numbers(types) if self.k <= 16 => self.multiply::<16>(registers, types, accumulator),
                Terms::Numbers(types) => self.multiply::<MAX_K>(registers, types, accumulator),
            },
        );
    }

    /// A sum counts as written if its row of `a`, its column of `b` and its start in `c` are.
    #[inline(always)]
    fn track(&self, monitor: &mut RegisterMonitor) {
        let (b, mut written) = (monitor.all_written(&self.b), [ALL; 4]);
        if b & monitor.all_written(&self.a) & monitor.all_written(&self.c) != ALL {
            let width = self.accumulator.registers();
            for (index, (written, c)) in written.iter_mut().zip(&self.c).enumerate() {
                let a = self.a.iter().skip(index / width).step_by(self.tiles);
                let sides: [Lanes; 2] = sums_from(a.fold(ALL, |lanes, a| lanes & monitor.written(a.slot)), b);
                *written =
                    monitor.written(c.slot) & if width == 1 { sides[0] & sides[1] } else { sides[index % 2] };
            }
        }
        self.d.iter().zip(written).for_each(|(d, written)| monitor.set_written(d.slot, ALL, written));
    }

    fn multiply_bits(&self, registers: &mut Registers, term: fn(u32, u32) -> u32) {
        let sums = |(index, c): (usize, &Value)| {
            array(|lane| {
                let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
                let count = |word: usize| {
                    let (a, b) = (self.a[word / 4 * self.tiles + index / 2], self.b[word / 4]);
                    term(
                        registers.row(a.slot)[4 * row + word % 4],
                        registers.row(b.slot)[4 * column + word % 4],
                    )
                    .count_ones()
                };
                (0..4 * self.b.len()).map(count).fold(registers.row(c.slot)[lane], u32::wrapping_add)
            })
        };
        let results = Vec::from_iter(self.c.iter().enumerate().map(sums));
        self.d.iter().zip(&results).for_each(|(dest, row)| registers.set_row(dest.slot, ALL, row));
    }

    #[inline(always)]
    fn multiply<const K: usize>(
        &self,
        registers: &mut Registers,
        [left, right]: [Type; 2],
        accumulator: Accumulator,
    ) {
        let (depth, width) = (depth(left), accumulator.registers());
        let (mut a, mut b, mut results) = ([[0.0; 8]; K], [[0.0; 8]; K], [[[0; WARP]; 2]; 2]);
        for (step, source) in self.b.iter().enumerate() {
            unpack(registers.row(source.slot), right, &mut b[step * depth..]);
        }
        for (tile, result) in results.iter_mut().enumerate().take(self.tiles) {
            for step in 0..self.b.len() {
                unpack(registers.row(self.a[step * self.tiles + tile].slot), left, &mut a[step * depth..]);
            }
            *result = accumulator.update(
                registers,
                Some(&self.c[tile * width..][..width]),
                &a[..self.b.len() * depth],
                &b,
            );
        }
        for (dests, result) in self.d.chunks(width).zip(&results) {
            store_tile(registers, dests, result);
        }
    }

    /// With f64, lane `4 * r + w` of a register holds the one element at k = `w` of row `r`.
    #[inline(always)]
    fn multiply_doubles(&self, registers: &mut Registers) {
        let mut results = [[0.0; WARP]; 4];
        let doubles = |value: Value| registers.get(value).map(f64::from_bits);
        for (index, (sums, &c)) in results.iter_mut().zip(&self.c).enumerate() {
            *sums = doubles(c);
            for (step, &b) in self.b.iter().enumerate() {
                let (a, b) = (doubles(self.a[step * self.tiles + index / 2]), doubles(b));
                for (lane, sum) in sums.iter_mut().enumerate() {
                    let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
                    for k in 0..4 {
                        *sum = a[4 * row + k].mul_add(b[4 * column + k], *sum);
                    }
                }
            }
        }
        for (&dest, sums) in self.d.iter().zip(&results) {
            registers.set(dest, ALL, &array(|lane| sums[lane].to_bits()));
        }
    }
}
