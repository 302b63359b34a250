//! `atom` and `red`.

use super::float::{self, Output};
use super::transfer::{cache_policy, class_of, ordering};
use crate::decode::{Decoded, Form};
use crate::numbers::{Rounding, sum};
use crate::program::Op;
use crate::syntax::Space;
use crate::syntax::Type::{self, *};

/// Gives the new value from the type, the old value and the operands, all extended.
type Update = fn(Type, u64, [u64; 2]) -> u64;

fn add(ty: Type, old: u64, [operand, _]: [u64; 2]) -> u64 {
    // In global memory, an f32 addition flushes subnormals.
    let output = Output { flushes: ty == F32, ..Output::plain(ty) };
    let part = |shift: u32| {
        let [a, b] = [old, operand].map(|bits| float::value(ty, output.flushes, bits >> shift));
        output.encode(if ty == F64 { a + b } else { sum(a, b, Rounding::Nearest) }) << shift
    };
    match ty {
        _ if ty.is_pair() => part(0) | part(16),
        _ if ty.is_float() => part(0),
        _ => old.wrapping_add(operand),
    }
}

fn is_less(ty: Type, a: u64, b: u64) -> bool {
    if ty.is_signed() { (a as i64) < b as i64 } else { a < b }
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    const WORDS: &[Type] = &[B32, B64];
    const ORDERED: &[Type] = &[U32, S32, U64, S64];
    let names = ["exch", "cas", "add", "min", "max", "inc", "dec", "and", "or", "xor"];
    let name = form.one_of(if form.name == "atom" { &names } else { &names[2..] })?;
    form.allow_cluster()?;
    let (types, update): (&[Type], Update) = match name {
        "add" => (&[U32, S32, U64, F32, F64, F16, F16x2, Bf16, Bf16x2], add),
        "min" => (ORDERED, |ty, old, [b, _]| if is_less(ty, b, old) { b } else { old }),
        "max" => (ORDERED, |ty, old, [b, _]| if is_less(ty, old, b) { b } else { old }),
        "inc" => (&[U32], |_, old, [limit, _]| if old >= limit { 0 } else { old + 1 }),
        "dec" => (&[U32], |_, old, [limit, _]| if old == 0 || old > limit { limit } else { old - 1 }),
        "and" => (WORDS, |_, old, [b, _]| old & b),
        "or" => (WORDS, |_, old, [b, _]| old | b),
        "xor" => (WORDS, |_, old, [b, _]| old ^ b),
        "exch" => (WORDS, |_, _, [b, _]| b),
        _ => (&[B16, B32, B64], |_, old, [expected, new]| if old == expected { new } else { old }),
    };
    ordering(form, &["relaxed", "acquire", "release", "acq_rel"])?;
    let (space, ty) = (form.space(&[Space::Generic, Space::Global, Space::Shared])?, form.ty(types)?);
    match ty {
        F64 => form.needs(60, (5, 0))?,
        F16x2 => form.needs(60, (6, 2))?,
        F16 | B16 => form.needs(70, (6, 3))?,
        _ => float::check_type(form, ty, 90)?,
    }
    if matches!(ty, F16 | F16x2 | Bf16 | Bf16x2) {
        form.flags(&["noftz"])?;
    }
    let dest = (form.name == "atom").then(|| form.dest_or_sink(ty)).transpose()?;
    let (address, first) = (form.address(space)?, form.source(ty)?);
    let second = if name == "cas" { form.source(ty)? } else { first };
    cache_policy(form)?;
    form.class = class_of(space);
    Ok(Op::effect(move |warp, block, lanes| {
        let [first, second] = [first, second].map(|source| warp.registers.get(source));
        let update = |lane: usize, old| update(ty, ty.extend(old), [first[lane], second[lane]]);
        let before = block.update(warp, address, (lanes, ty.bytes()), &update)?;
        if let Some(dest) = dest {
            warp.registers.set(dest, lanes, &before);
        }
        Ok(())
    }))
}
