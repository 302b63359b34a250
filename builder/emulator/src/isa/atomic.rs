//! `atom` and `red`, and the operations that TMA reductions share with them.

use super::float::{self, Output};
use super::transfer::{cache_policy, class_of, ordering};
use crate::decode::{Decoded, Form};
use crate::machine::Order;
use crate::numbers::{Rounding, sum};
use crate::program::Op;
use crate::syntax::Space;
use crate::syntax::Type::{self, *};

/// Gives the new value from the type, the old value and the operands, all extended.
pub type Update = fn(Type, u64, [u64; 2]) -> u64;

pub fn add(ty: Type, flushes: bool, old: u64, operand: u64) -> u64 {
    let output = Output { flushes, ..Output::plain(ty) };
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
    if ty.is_float() {
        float::value(ty, false, a).total_cmp(&float::value(ty, false, b)).is_lt()
    } else if ty.is_signed() {
        (a as i64) < b as i64
    } else {
        a < b
    }
}

/// The value that `min` or `max` keeps. A NaN loses to any number.
fn extreme(ty: Type, old: u64, new: u64, prefers_new: bool) -> u64 {
    let is_nan = |bits| ty.is_float() && float::value(ty, false, bits).is_nan();
    if is_nan(old) || prefers_new && !is_nan(new) { new } else { old }
}

/// The types that `atom` takes with an operation, and what it does.
pub fn operation(name: &str) -> (&'static [Type], Update) {
    const WORDS: &[Type] = &[B32, B64];
    const ORDERED: &[Type] = &[U32, S32, U64, S64];
    match name {
        // In global memory, an f32 addition flushes subnormals.
        "add" => (&[U32, S32, U64, F32, F64, F16, F16x2, Bf16, Bf16x2], |ty, old, [b, _]| {
            add(ty, ty == F32, old, b)
        }),
        "min" => (ORDERED, |ty, old, [b, _]| extreme(ty, old, b, is_less(ty, b, old))),
        "max" => (ORDERED, |ty, old, [b, _]| extreme(ty, old, b, is_less(ty, old, b))),
        "inc" => (&[U32], |_, old, [limit, _]| if old >= limit { 0 } else { old + 1 }),
        "dec" => (&[U32], |_, old, [limit, _]| if old == 0 || old > limit { limit } else { old - 1 }),
        "and" => (WORDS, |_, old, [b, _]| old & b),
        "or" => (WORDS, |_, old, [b, _]| old | b),
        "xor" => (WORDS, |_, old, [b, _]| old ^ b),
        "exch" => (WORDS, |_, _, [b, _]| b),
        _ => (&[B16, B32, B64], |_, old, [expected, new]| if old == expected { new } else { old }),
    }
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    let names = ["exch", "cas", "add", "min", "max", "inc", "dec", "and", "or", "xor"];
    let name = form.one_of(if form.name == "atom" { &names } else { &names[2..] })?;
    let (types, update) = operation(name);
    let (semantics, scope) = ordering(form, &["relaxed", "acquire", "release", "acq_rel"])?;
    let order = Order::new(semantics, scope);
    let (space, ty) =
        (form.space(&[Space::Generic, Space::Global, Space::Shared, Space::Cluster])?, form.ty(types)?);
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
    Ok(Op::effect(move |warp, cluster, lanes| {
        let [first, second] = [first, second].map(|source| warp.registers.get(source));
        let update = |lane: usize, old| update(ty, ty.extend(old), [first[lane], second[lane]]);
        let before = cluster.update(warp, address, lanes, (ty.bytes(), order), &update)?;
        if let Some(dest) = dest {
            warp.registers.set(dest, lanes, &before);
        }
        Ok(())
    }))
}
