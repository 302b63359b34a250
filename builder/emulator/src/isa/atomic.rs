//! `atom` and `red`, and the operations that TMA reductions share with them.

use super::float::{self, Output};
use super::transfer::{cache_policy, class_of, ordering, pack, unpack};
use crate::decode::{Decoded, Form};
use crate::machine::{Order, lane_value};
use crate::numbers::{Rounding, sum};
use crate::program::Op;
use crate::syntax::Space;
use crate::syntax::Type::{self, *};

/// Gives the new value from the type of one element, the old value and the operands, all extended.
pub type Update = fn(Type, u64, [u64; 2]) -> u64;

pub fn add(ty: Type, flushes: bool, old: u64, operand: u64) -> u64 {
    if !ty.is_float() {
        return old.wrapping_add(operand);
    }
    let output = Output { flushes, ..Output::plain(ty) };
    let [a, b] = [old, operand].map(|bits| float::value(ty, flushes, bits));
    output.encode(if ty == F64 { a + b } else { sum(a, b, Rounding::Nearest) })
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
    let count = form.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
    let spaces = [Space::Generic, Space::Global, Space::Shared, Space::Cluster];
    let space = form.space(if count > 1 { &spaces[..2] } else { &spaces })?;
    let ty = form.ty(match (name, count) {
        ("exch" | "cas", 1) if form.peek_type() == Some(B128) => &[B128],
        (_, 1) => types,
        ("add", _) => &[F32, F16, F16x2, Bf16, Bf16x2],
        ("min" | "max", _) => &[F16, F16x2, Bf16, Bf16x2],
        _ => return Err("only .add, .min and .max take vectors".into()),
    })?;
    let bytes = count as u32 * ty.bytes();
    match ty {
        _ if bytes > 16 => return Err("an access has at most 128 bits".into()),
        _ if count > 1 => form.needs(90, (8, 1))?,
        B128 => form.needs(90, (8, 3))?,
        F64 => form.needs(60, (5, 0))?,
        F16x2 => form.needs(60, (6, 2))?,
        F16 | B16 => form.needs(70, (6, 3))?,
        _ => float::check_type(form, ty, 90)?,
    }
    if matches!(ty, F16 | F16x2 | Bf16 | Bf16x2) {
        form.flags(&["noftz"])?;
    }
    let has_result = form.name == "atom" && !(form.is_sink_next() && form.operand().is_ok());
    let dests = if has_result { form.vector(count, ty, Form::write)? } else { Vec::new() };
    let (address, first) = (form.address(space)?, form.vector(count, ty, Form::read)?);
    let second = if name == "cas" { Some(form.source(ty)?) } else { None };
    cache_policy(form)?;
    form.class = class_of(space);
    let element = match ty {
        F16x2 => F16,
        Bf16x2 => Bf16,
        _ => ty,
    };
    Ok(Op::effect(move |warp, cluster, lanes| {
        let operands = [&first, second.as_slice()].map(|sources| pack(warp, sources, ty));
        let update = |lane: usize, old: u128| {
            let [first, new] = operands.each_ref().map(|words| lane_value(words, lane));
            match (ty, second) {
                (B128, None) => first,
                (B128, _) if old == first => new,
                (B128, _) => old,
                _ => (0..8 * bytes).step_by(element.bits() as usize).fold(0, |after, shift| {
                    let [old, first, new] =
                        [old, first, new].map(|all| element.extend((all >> shift) as u64));
                    let kept = u64::MAX >> (64 - element.bits());
                    after | u128::from(update(element, old, [first, new]) & kept) << shift
                }),
            }
        };
        let before = cluster.update(warp, address, lanes, (bytes, order), &update)?;
        unpack(warp, lanes, &before, &dests, ty);
        Ok(())
    }))
}
