//! Integer arithmetic on the halves or the bytes of a word.

use super::compare::comparison;
use super::{lanewise, operands};
use crate::decode::{Decoded, Form};
use crate::program::Op;
use crate::syntax::Type::{self, *};

/// Takes the `.relu` of an integer `min` or `max`.
pub fn relu(form: &mut Form) -> Decoded<bool> {
    let relu = matches!(form.name, "min" | "max") && form.flag("relu");
    if relu { form.needs(90, (8, 0)).map(|()| true) } else { Ok(false) }
}

/// The parts of two words, lowest first.
fn parts(types: [Type; 2], [a, b]: [u64; 2]) -> impl Iterator<Item = (i64, i64)> {
    let shifts = (0..32).step_by(types[0].bits() as usize);
    shifts.map(move |shift| (types[0].extend(a >> shift) as i64, types[1].extend(b >> shift) as i64))
}

fn joined(bits: u32, parts: impl Iterator<Item = i64>) -> u64 {
    (0..).zip(parts).fold(0, |word, (index, part)| word | (part as u64 % (1 << bits)) << (index * bits))
}

/// `add`, `min` and `max` of two halves.
pub fn halves(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (8, 0))?;
    let ty = form.ty(&[U16x2, S16x2])?;
    let lowest = if ty == S16x2 && relu(form)? { 0 } else { i64::MIN };
    let function: fn(i64, i64) -> i64 = match form.name {
        "add" => i64::wrapping_add,
        "min" => i64::min,
        _ => i64::max,
    };
    let part = if ty == S16x2 { S16 } else { U16 };
    Ok(lanewise(operands(form, B32, [B32; 2])?, move |words| {
        joined(16, parts([part; 2], words).map(|(a, b)| function(a, b).max(lowest)))
    }))
}

/// The video instructions from `vadd2` to `vset4`, on whole words.
pub fn video(form: &mut Form) -> Decoded<Op> {
    form.needs(30, (3, 0))?;
    let (name, count) = form.name.split_at(form.name.len() - 1);
    let part_type = |form: &mut Form| -> Decoded<Type> {
        let is_signed = form.ty(&[U32, S32])? == S32;
        Ok([[U16, S16], [U8, S8]][usize::from(count == "4")][usize::from(is_signed)])
    };
    let result = (name != "vset").then(|| part_type(form)).transpose()?;
    let (types, accumulates) = ([part_type(form)?, part_type(form)?], form.flag("add"));
    let limit = result.filter(|_| !accumulates && form.flag("sat"));
    let function: Box<dyn Fn(i64, i64) -> i64 + Send + Sync> = match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        // A tie goes away from zero.
        "vavrg" => Box::new(|a, b| (a + b + i64::from(a + b >= 0)) >> 1),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i64::min),
        "vmax" => Box::new(i64::max),
        _ => {
            let outcomes = comparison(form, S32)?;
            Box::new(move |a, b| i64::from(outcomes >> (a.cmp(&b) as i8 + 1) & 1))
        }
    };
    Ok(lanewise(operands(form, B32, [B32; 3])?, move |[a, b, c]| {
        let results = parts(types, [a, b]).map(|(a, b)| function(a, b));
        match accumulates {
            true => results.fold(c, u64::wrapping_add_signed),
            false => joined(
                types[0].bits(),
                results.map(|part| limit.map_or(part, |ty| ty.clamp(part.into()) as i64)),
            ),
        }
    }))
}

/// `cvt.pack`: two clamped integers in the low bits of a word, with the low bits of a third operand above them.
pub fn pack(form: &mut Form) -> Decoded<Op> {
    form.flags(&["pack", "sat"])?;
    let (part, _) = (form.ty(&[U16, S16, U8, S8, U4, S4])?, form.ty(&[S32])?);
    form.needs(if part.bits() == 4 { 75 } else { 72 }, (6, 5))?;
    let (dest, [high, low]) = operands(form, B32, [S32; 2])?;
    let above = match part.bits() {
        16 => form.literal(0, B32),
        _ => form.ty(&[B32]).and_then(|ty| form.source(ty))?,
    };
    Ok(lanewise((dest, [low, high, above]), move |[low, high, above]| {
        let clamped = [low, high].map(|value| part.clamp((value as i64).into()) as i64);
        joined(part.bits(), clamped.into_iter()) | above << (2 * part.bits())
    }))
}
