//! Logic, shifts and bit fields.

use super::{lanewise, modular, operands, wordwise};
use crate::decode::{Decoded, Form};
use crate::program::{Op, Value};
use crate::syntax::Type::*;

pub fn logic(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(&[Pred, B16, B32, B64])?;
    Ok(match form.name {
        "not" => bitwise(operands(form, ty, [ty])?, |[a]| !a),
        "and" => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a & b),
        "or" => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a | b),
        _ => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a ^ b),
    })
}

/// For a function of each bit alone, which can treat the predicates of a whole warp as one word.
pub fn bitwise<const N: usize>(
    (dest, sources): (Value, [Value; N]),
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Op {
    if dest.ty != Pred {
        return modular((dest, sources), function);
    }
    Op::compute(move |registers, lanes| {
        let truth = function(sources.map(|source| registers.predicate(source).into()));
        registers.set_predicate(dest.slot, lanes, truth as u32);
    })
}

/// A shift by the width or more leaves only zeros, or copies of the sign.
pub fn shift(form: &mut Form) -> Decoded<Op> {
    if form.name == "shf" {
        let (left, clamps) = (form.one_of(&["l", "r"])? == "l", form.one_of(&["clamp", "wrap"])? == "clamp");
        form.ty(&[B32])?;
        return Ok(lanewise(operands(form, B32, [B32, B32, U32])?, move |[low, high, count]| {
            let (both, count) = (high << 32 | low, if clamps { count.min(32) } else { count % 32 });
            if left { both << count >> 32 } else { both >> count }
        }));
    }
    let left = form.name == "shl";
    let ty = form.ty(if left { &[B16, B32, B64] } else { &[B16, B32, B64, U16, U32, U64, S16, S32, S64] })?;
    let values = operands(form, ty, [ty, U32])?;
    Ok(match ty {
        B32 if left => wordwise(values, |[a, count]| a.unbounded_shl(count)),
        B32 | U32 => wordwise(values, |[a, count]| a.unbounded_shr(count)),
        _ if left => lanewise(values, |[a, count]| a.unbounded_shl(count as u32)),
        _ if ty.is_signed() => lanewise(values, |[a, count]| (a as i64 >> count.min(63)) as u64),
        _ => lanewise(values, |[a, count]| a.unbounded_shr(count as u32)),
    })
}

fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

pub fn field(form: &mut Form) -> Decoded<Op> {
    if form.name == "bfi" {
        let ty = form.ty(&[B32, B64])?;
        return Ok(lanewise(operands(form, ty, [ty, ty, U32, U32])?, |[field, base, start, length]| {
            let (start, mask) = (start as u32 & 0xFF, low_bits(length & 0xFF));
            base & !mask.unbounded_shl(start) | (field & mask).unbounded_shl(start)
        }));
    }
    let ty = form.ty(&[U32, U64, S32, S64])?;
    Ok(lanewise(operands(form, ty, [ty, U32, U32])?, move |[a, start, length]| {
        let (start, length) = (start as u32 & 0xFF, length & 0xFF);
        if !ty.is_signed() || length == 0 {
            return a.unbounded_shr(start) & low_bits(length);
        }
        let spare = 64 - length.min(64);
        ((a as i64).unbounded_shr(start) << spare >> spare) as u64
    }))
}

pub fn scan(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(if form.name == "bfind" { &[U32, U64, S32, S64] } else { &[B32, B64] })?;
    let spare = 64 - ty.bits();
    let values = operands(form, if form.name == "brev" { ty } else { U32 }, [ty])?;
    Ok(match form.name {
        "popc" => lanewise(values, |[a]| a.count_ones().into()),
        "clz" => lanewise(values, move |[a]| (a.leading_zeros() - spare).into()),
        "brev" => lanewise(values, move |[a]| a.reverse_bits() >> spare),
        _ => {
            let as_shift = form.flag("shiftamt");
            lanewise(values, move |[a]| {
                let highest = if ty.is_signed() && (a as i64) < 0 { !a } else { a }.checked_ilog2();
                highest.map_or(!0, |bit| if as_shift { ty.bits() - 1 - bit } else { bit }).into()
            })
        }
    })
}

/// Each nibble of the selector picks one of eight bytes, or with its top bit the sign of that byte.
pub fn permute(form: &mut Form) -> Decoded<Op> {
    form.ty(&[B32])?;
    Ok(lanewise(operands(form, B32, [B32; 3])?, |[low, high, selector]| {
        (0..4).fold(0, |result, index| {
            let nibble = selector >> (4 * index);
            let byte = ((high << 32 | low) >> (nibble % 8 * 8)) as i8;
            result | u64::from(if nibble & 8 != 0 { byte >> 7 } else { byte } as u8) << (8 * index)
        })
    }))
}

pub fn look_up(form: &mut Form) -> Decoded<Op> {
    form.ty(&[B32])?;
    let values = operands(form, B32, [B32; 3])?;
    let table = u8::try_from(form.constant()?).map_err(|_| "the table has 8 bits")?;
    Ok(wordwise(values, move |[a, b, c]| {
        let matching = |input: u32, bit: u32| if bit != 0 { input } else { !input };
        let rows = (0..8).filter(|row| table >> row & 1 != 0);
        rows.fold(0, |result, row| {
            result | matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1)
        })
    }))
}
