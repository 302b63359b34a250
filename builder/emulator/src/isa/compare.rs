//! Comparisons and selection.

use std::cmp::Ordering;
use std::num::FpCategory;

use super::{SCALARS, float, lanewise, operands};
use crate::decode::{Decoded, Form};
use crate::lanes::{Lanes, WARP, array, each, vectorised};
use crate::machine::Registers;
use crate::program::{Flow, Op, Value};
use crate::syntax::Type::{self, *};

/// A comparison is the set of outcomes that make it true.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

pub fn comparison(form: &mut Form, ty: Type) -> Decoded<u8> {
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

type Connective = fn(Lanes, Lanes) -> Lanes;

/// The predicate that a comparison is combined with, by `.and`, `.or` or `.xor`.
#[derive(Clone, Copy)]
struct Combination(Option<(Connective, Value)>);

impl Combination {
    /// Takes the modifier, and the operand that it adds at the end.
    fn decode(form: &mut Form) -> Decoded<Self> {
        let connective =
            form.choice::<Connective>(&[("and", |a, b| a & b), ("or", |a, b| a | b), ("xor", |a, b| a ^ b)]);
        connective.map(|connective| Ok((connective, form.source(Pred)?))).transpose().map(Self)
    }

    #[inline(always)]
    fn apply(self, registers: &Registers, truth: Lanes) -> Lanes {
        self.0.map_or(truth, |(connective, other)| connective(truth, registers.predicate(other)))
    }
}

/// The second predicate is the opposite of the first, or of a pair the result for the high halves.
pub fn set_predicate(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(&[SCALARS, &[F16, Bf16, F16x2, Bf16x2]].concat())?;
    float::check_type(form, ty, 90)?;
    let (outcomes, flushes) = (comparison(form, ty)?, matches!(ty, F32 | F16 | F16x2) && form.flag("ftz"));
    let (dest, second) = form.dest_and_predicate(Pred)?;
    let (a, b, combination) = (form.source(ty)?, form.source(ty)?, Combination::decode(form)?);
    Ok(Op::compute(move |registers, lanes| {
        let (a, b) = (registers.get(a), registers.get(b));
        let truth = compare(ty, flushes, outcomes, &a, &b);
        let other = match second {
            Some(_) if ty.is_pair() => {
                compare(ty, flushes, outcomes, &a.map(|bits| bits >> 16), &b.map(|bits| bits >> 16))
            }
            _ => !truth,
        };
        let [truth, other] = [truth, other].map(|truth| combination.apply(registers, truth));
        registers.set_predicate(dest.slot, lanes, truth);
        if let Some(second) = second {
            registers.set_predicate(second.slot, lanes, other);
        }
    }))
}

/// `set` gives 1.0 or all ones for true, in each half of a pair.
pub fn set(form: &mut Form) -> Decoded<Op> {
    let result = form.ty(&[U16, S16, U32, S32, F32, F16, F16x2, Bf16, Bf16x2])?;
    let sources: &[Type] = match result {
        U32 | S32 => &[SCALARS, &[F16, F16x2, Bf16, Bf16x2]].concat(),
        U16 | S16 => &[F16, Bf16],
        F32 => SCALARS,
        F16 | Bf16 => &[SCALARS, &[F16, result]].concat(),
        _ => &[result],
    };
    let ty = form.ty(sources)?;
    if result.is_integer() && matches!(ty, F16 | F16x2) {
        form.needs(53, (6, 5))?;
    }
    [ty, result].into_iter().try_for_each(|ty| float::check_type(form, ty, 90))?;
    let (outcomes, flushes) = (comparison(form, ty)?, matches!(ty, F32 | F16 | F16x2) && form.flag("ftz"));
    let ((dest, [a, b]), combination) = (operands(form, result, [ty; 2])?, Combination::decode(form)?);
    let (shifts, ones): (&[u32], _) = if ty.is_pair() { (&[0, 16], 0xFFFF) } else { (&[0], !0) };
    let yes = if result.is_float() { float::Output::plain(result).encode(1.0) } else { ones };
    Ok(Op::compute(move |registers, lanes| {
        let ([a, b], mut results) = ([a, b].map(|source| registers.get(source)), [0; WARP]);
        for &shift in shifts {
            let truth =
                compare(ty, flushes, outcomes, &a.map(|bits| bits >> shift), &b.map(|bits| bits >> shift));
            each(combination.apply(registers, truth)).for_each(|lane| results[lane] |= yes << shift);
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

/// `selp` chooses by a predicate, and `slct` by whether a number is at least zero.
pub fn select(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(SCALARS)?;
    let test = if form.name == "slct" { form.ty(&[S32, F32])? } else { Pred };
    let flushes = test == F32 && form.flag("ftz");
    let (dest, [a, b, condition]) = operands(form, ty, [ty, ty, test])?;
    form.flow = Some(Flow::Pick);
    Ok(Op::compute(move |registers, lanes| {
        let chosen = match test {
            Pred => registers.predicate(condition),
            _ => compare(test, flushes, GREATER | EQUAL, &registers.get(condition), &[0; WARP]),
        };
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
