//! Logic, shifts and bit fields.

use super::{lanewise, modular, operands, wordwise};
use crate::decode::{Decoded, Form};
use crate::lanes::{ALL, array, equal_to};
use crate::program::{Flow, Op, Value};
use crate::syntax::Type::*;

pub fn logic(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(if form.name == "cnot" { &[B16, B32, B64] } else { &[Pred, B16, B32, B64] })?;
    Ok(match form.name {
        "and" | "or" if ty == Pred => connective(form)?,
        "cnot" => lanewise(operands(form, ty, [ty])?, |[a]| (a == 0).into()),
        "not" => bitwise(operands(form, ty, [ty])?, |[a]| !a),
        "and" => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a & b),
        "or" => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a | b),
        _ => bitwise(operands(form, ty, [ty; 2])?, |[a, b]| a ^ b),
    })
}

/// `and` or `or` of predicates. Compilers evaluate both sides of `&&` and `||`, so the one that decides is enough.
fn connective(form: &mut Form) -> Decoded<Op> {
    let (dest, sources) = operands(form, Pred, [Pred; 2])?;
    // `and` is `or` with all three negated.
    let negation = if form.name == "and" { ALL } else { 0 };
    form.flow = Some(Flow::Pick);
    Ok(Op::compute(move |registers, lanes| {
        let [a, b] = sources.map(|source| registers.predicate(source) ^ negation);
        let [has_a, has_b] = sources.map(|source| registers.monitor.written(source.slot));
        registers.set_predicate(dest.slot, lanes, (a | b) ^ negation);
        registers.monitor.set_written(dest.slot, lanes, has_a & has_b | has_a & a | has_b & b);
    }))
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

/// `bmsk` and `szext`.
pub fn mask(form: &mut Form) -> Decoded<Op> {
    form.needs(70, (7, 6))?;
    let clamps = form.one_of(&["clamp", "wrap"])? == "clamp";
    let count = move |count: u64| if clamps { count.min(32) } else { count % 32 };
    if form.name == "bmsk" {
        form.ty(&[B32])?;
        return Ok(lanewise(operands(form, B32, [U32; 2])?, move |[start, length]| {
            low_bits(count(length)) << count(start)
        }));
    }
    let ty = form.ty(&[U32, S32])?;
    Ok(lanewise(operands(form, ty, [ty, U32])?, move |[a, length]| {
        let kept = low_bits(count(length));
        if ty == S32 && a & kept > kept / 2 { a | !kept } else { a & kept }
    }))
}

/// `fns`: the position of the nth set bit from a base, up or down.
pub fn find_set(form: &mut Form) -> Decoded<Op> {
    form.needs(30, (6, 0))?;
    form.ty(&[B32])?;
    Ok(lanewise(operands(form, B32, [B32, U32, S32])?, |[mask, base, offset]| {
        let (offset, reach) = (offset as i64, if offset == 0 { 1 } else { 32 });
        let positions = (0..reach).map(|step| base.wrapping_add_signed(step * offset.signum()));
        let mut set = positions.filter(|&position| position < 32 && mask >> position & 1 != 0);
        set.nth(offset.unsigned_abs().saturating_sub(1) as usize).unwrap_or(!0)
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
    // A mode has four selectors to choose from.
    let mode = form.choice(&[
        ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
        ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
        ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
        ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
        ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
        ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
    ]);
    Ok(lanewise(operands(form, B32, [B32; 3])?, move |[low, high, selector]| {
        let selector = mode.map_or(selector, |selectors| selectors[selector as usize % 4]);
        (0..4).fold(0, |result, index| {
            let nibble = selector >> (4 * index);
            let byte = ((high << 32 | low) >> (nibble % 8 * 8)) as i8;
            result | u64::from(if nibble & 8 != 0 { byte >> 7 } else { byte } as u8) << (8 * index)
        })
    }))
}

pub fn look_up(form: &mut Form) -> Decoded<Op> {
    form.ty(&[B32])?;
    let connective = form.any_of(&["and", "or"]);
    let (dest, truth) =
        if connective.is_some() { form.dest_and_predicate(B32)? } else { (form.dest(B32)?, None) };
    let sources = [form.source(B32)?, form.source(B32)?, form.source(B32)?];
    let table = u8::try_from(form.constant()?).map_err(|_| "the table has 8 bits")?;
    let function = move |[a, b, c]: [u32; 3]| {
        let matching = |input: u32, bit: u32| if bit != 0 { input } else { !input };
        let rows = (0..8).filter(|row| table >> row & 1 != 0);
        rows.fold(0, |result, row| {
            result | matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1)
        })
    };
    let Some(connective) = connective else { return Ok(wordwise((dest, sources), function)) };
    form.needs(70, (8, 2))?;
    let (truth, other, needs_both) =
        (truth.ok_or("expected `d|p`")?, form.source(Pred)?, connective == "and");
    Ok(Op::compute(move |registers, lanes| {
        let row = array(|lane| function(sources.map(|source| registers.row(source.slot)[lane])));
        let (any, other) = (!equal_to(&row, 0), registers.predicate(other));
        registers.set_row(dest.slot, lanes, &row);
        registers.set_predicate(truth.slot, lanes, if needs_both { any & other } else { any | other });
    }))
}
