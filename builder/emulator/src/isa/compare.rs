//! Comparisons and selection.

use std::cmp::Ordering;
use std::num::FpCategory;

use super::{SCALARS, float, lanewise, operands};
use crate::decode::{Decoded, Form};
use crate::lanes::{Lanes, WARP, array, each, vectorised};
use crate::program::{Flow, Op};
use crate::syntax::Type::{self, *};

/// A comparison is the set of outcomes that make it true.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn comparison(form: &mut Form, ty: Type) -> Decoded<u8> {
    let ordered = |name| match name {
        "eq" => Some(EQUAL),
        "ne" => Some(LESS | GREATER),
        _ if ty.is_untyped() => None,
        "lt" => Some(LESS),
        "le" => Some(LESS | EQUAL),
        "gt" => Some(GREATER),
        "ge" => Some(GREATER | EQUAL),
        _ => None,
    };
    let is_unsigned = ty.is_integer() && !ty.is_signed();
    let outcomes = form.modifier(|name| match name {
        "lo" if is_unsigned => ordered("lt"),
        "ls" if is_unsigned => ordered("le"),
        "hi" if is_unsigned => ordered("gt"),
        "hs" if is_unsigned => ordered("ge"),
        "num" if ty.is_float() => Some(LESS | EQUAL | GREATER),
        "nan" if ty.is_float() => Some(UNORDERED),
        _ => match name.strip_suffix('u') {
            Some(name) if ty.is_float() => ordered(name).map(|outcomes| outcomes | UNORDERED),
            _ => ordered(name),
        },
    });
    outcomes.ok_or_else(|| format!("expected a comparison that .{} has", ty.name()))
}

#[inline(always)]
fn lanes_where(holds: impl Fn(usize) -> bool) -> Lanes {
    vectorised(
        #[inline(always)]
        || (0..WARP).fold(0, |lanes, lane| lanes | if holds(lane) { 1 << lane } else { 0 }),
    )
}

fn compare(ty: Type, flushes: bool, outcomes: u8, a: &[u64; WARP], b: &[u64; WARP]) -> Lanes {
    if ty.is_float() {
        return lanes_where(|lane| {
            let outcome =
                match float::value(ty, flushes, a[lane]).partial_cmp(&float::value(ty, flushes, b[lane])) {
                    Some(Ordering::Less) => LESS,
                    Some(Ordering::Equal) => EQUAL,
                    Some(Ordering::Greater) => GREATER,
                    None => UNORDERED,
                };
            outcomes & outcome != 0
        });
    }
    let bias = if ty.is_signed() { 1 << 63 } else { 0 };
    let (less, equal) =
        (lanes_where(|lane| a[lane] ^ bias < b[lane] ^ bias), lanes_where(|lane| a[lane] == b[lane]));
    let sets = [(LESS, less), (EQUAL, equal), (GREATER, !(less | equal))];
    sets.into_iter()
        .fold(0, |truth, (outcome, lanes)| if outcomes & outcome != 0 { truth | lanes } else { truth })
}

pub fn set_predicate(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(&[SCALARS, &[F16, Bf16]].concat())?;
    float::check_type(form, ty, 90)?;
    let (outcomes, flushes) = (comparison(form, ty)?, matches!(ty, F32 | F16) && form.flag("ftz"));
    let combine = form.choice::<fn(Lanes, Lanes) -> Lanes>(&[
        ("and", |a, b| a & b),
        ("or", |a, b| a | b),
        ("xor", |a, b| a ^ b),
    ]);
    let (dest, complement) = form.dest_and_predicate(Pred)?;
    let (a, b) = (form.source(ty)?, form.source(ty)?);
    let combine = combine.map(|combine| form.source(Pred).map(|other| (combine, other))).transpose()?;
    Ok(Op::compute(move |registers, lanes| {
        let truth = compare(ty, flushes, outcomes, &registers.get(a), &registers.get(b));
        let [truth, opposite] =
            [truth, !truth].map(|t| combine.map_or(t, |(with, c)| with(t, registers.predicate(c))));
        registers.set_predicate(dest.slot, lanes, truth);
        if let Some(complement) = complement {
            registers.set_predicate(complement.slot, lanes, opposite);
        }
    }))
}

/// `set` gives 1.0 or all ones for true, in each half of a pair.
pub fn set(form: &mut Form) -> Decoded<Op> {
    let result = form.ty(&[U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
    let sources: &[Type] = match result {
        U32 | S32 => &[SCALARS, &[F16, F16x2, Bf16, Bf16x2]].concat(),
        F32 => SCALARS,
        _ => &[result],
    };
    let ty = form.ty(sources)?;
    if result.is_integer() && matches!(ty, F16 | F16x2) {
        form.needs(53, (6, 5))?;
    }
    float::check_type(form, ty, 90)?;
    let (outcomes, flushes) = (comparison(form, ty)?, matches!(ty, F32 | F16 | F16x2) && form.flag("ftz"));
    let (dest, [a, b]) = operands(form, result, [ty; 2])?;
    let (shifts, ones): (&[u32], _) = if ty.is_pair() { (&[0, 16], 0xFFFF) } else { (&[0], !0) };
    let yes = if result.is_float() { float::Output::plain(result).encode(1.0) } else { ones };
    Ok(Op::compute(move |registers, lanes| {
        let ([a, b], mut results) = ([a, b].map(|source| registers.get(source)), [0; WARP]);
        for &shift in shifts {
            let truth =
                compare(ty, flushes, outcomes, &a.map(|bits| bits >> shift), &b.map(|bits| bits >> shift));
            each(truth).for_each(|lane| results[lane] |= yes << shift);
        }
        registers.set(dest, lanes, &results);
    }))
}

pub fn test(form: &mut Form) -> Decoded<Op> {
    use FpCategory::*;
    let classes = form.choice::<&[FpCategory]>(&[
        ("finite", &[Zero, Subnormal, Normal]),
        ("infinite", &[Infinite]),
        ("number", &[Zero, Subnormal, Normal, Infinite]),
        ("notanumber", &[Nan]),
        ("normal", &[Zero, Normal]),
        ("subnormal", &[Subnormal]),
    ]);
    let (classes, ty) = (classes.ok_or("expected a class of numbers")?, form.ty(&[F32, F64])?);
    Ok(lanewise(operands(form, Pred, [ty])?, move |[a]| {
        let class =
            if ty == F32 { f32::from_bits(a as u32).classify() } else { f64::from_bits(a).classify() };
        classes.contains(&class).into()
    }))
}

pub fn select(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(SCALARS)?;
    let (dest, [a, b, condition]) = operands(form, ty, [ty, ty, Pred])?;
    form.flow = Some(Flow::Pick);
    Ok(Op::compute(move |registers, lanes| {
        let chosen = registers.predicate(condition);
        for half in 0..ty.bits().div_ceil(32) {
            vectorised(
                #[inline(always)]
                || {
                    let (a, b) = (registers.row(a.slot + half), registers.row(b.slot + half));
                    let row = array(|lane| if chosen & 1 << lane != 0 { a[lane] } else { b[lane] });
                    registers.set_row(dest.slot + half, lanes, &row);
                },
            );
        }
        let [a, b, condition] = [a, b, condition].map(|source| registers.monitor.written(source.slot));
        registers.monitor.set_written(dest.slot, lanes, condition & (a & chosen | b & !chosen));
    }))
}
