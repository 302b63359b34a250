//! Integer arithmetic.

use super::{INTEGERS, lanewise, modular, operands};
use crate::decode::{Decoded, Form};
use crate::lanes::{WARP, array};
use crate::program::Op;
use crate::syntax::Type::{self, *};

/// The number that an extended value stands for.
fn number(ty: Type, value: u64) -> i128 {
    if ty.is_signed() { (value as i64).into() } else { value.into() }
}

fn saturate(value: i128) -> u64 {
    S32.clamp(value) as u64
}

pub fn simple(form: &mut Form) -> Decoded<Op> {
    if matches!(form.name, "abs" | "neg") {
        let ty = form.ty(&[S16, S32, S64])?;
        let values = operands(form, ty, [ty])?;
        return Ok(match form.name {
            "abs" => lanewise(values, |[a]| (a as i64).unsigned_abs()),
            _ => modular(values, |[a]| a.wrapping_neg()),
        });
    }
    let ty = form.ty(INTEGERS)?;
    let saturates = ty == S32 && matches!(form.name, "add" | "sub") && form.flag("sat");
    let relu = ty == S32 && super::simd::relu(form)?;
    let values = operands(form, ty, [ty; 2])?;
    // Division by zero gives an unspecified value, and is no fault: compilers may divide before they test.
    Ok(match (form.name, ty.is_signed()) {
        ("add", _) if saturates => lanewise(values, |[a, b]| saturate(number(S32, a) + number(S32, b))),
        ("sub", _) if saturates => lanewise(values, |[a, b]| saturate(number(S32, a) - number(S32, b))),
        ("min", _) if relu => lanewise(values, |[a, b]| (a as i64).min(b as i64).max(0) as u64),
        ("max", _) if relu => lanewise(values, |[a, b]| (a as i64).max(b as i64).max(0) as u64),
        ("add", _) => modular(values, |[a, b]| a.wrapping_add(b)),
        ("sub", _) => modular(values, |[a, b]| a.wrapping_sub(b)),
        ("div", false) => lanewise(values, |[a, b]| a.checked_div(b).unwrap_or(!0)),
        ("rem", false) => lanewise(values, |[a, b]| a.checked_rem(b).unwrap_or(!0)),
        ("div", true) => {
            lanewise(values, |[a, b]| if b == 0 { !0 } else { (a as i64).wrapping_div(b as i64) as u64 })
        }
        ("rem", true) => {
            lanewise(values, |[a, b]| if b == 0 { !0 } else { (a as i64).wrapping_rem(b as i64) as u64 })
        }
        ("min", false) => lanewise(values, |[a, b]| a.min(b)),
        ("min", true) => lanewise(values, |[a, b]| (a as i64).min(b as i64) as u64),
        (_, false) => lanewise(values, |[a, b]| a.max(b)),
        (_, true) => lanewise(values, |[a, b]| (a as i64).max(b as i64) as u64),
    })
}

/// `sad`.
pub fn add_distance(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(INTEGERS)?;
    Ok(lanewise(operands(form, ty, [ty; 3])?, move |[a, b, c]| {
        c.wrapping_add(number(ty, a).abs_diff(number(ty, b)) as u64)
    }))
}

/// `mul` is `mad` with nothing to add.
pub fn multiply(form: &mut Form) -> Decoded<Op> {
    let short = form.name.ends_with("24");
    let part = form.one_of(if short { &["lo", "hi"] } else { &["lo", "hi", "wide"] })?;
    let ty = form.ty(if short { &[U32, S32] } else { INTEGERS })?;
    let result = match (part, ty) {
        ("wide", U16) => U32,
        ("wide", S16) => S32,
        ("wide", U32) => U64,
        ("wide", S32) => S64,
        ("wide", _) => return Err(".wide takes 16-bit or 32-bit operands".into()),
        _ => ty,
    };
    let (dest, [a, b]) = operands(form, result, [ty; 2])?;
    let addend = if form.name.starts_with("mad") { form.source(result)? } else { form.literal(0, result) };
    let values = (dest, [a, b, addend]);
    let multiply_add = |[a, b, c]: [u64; 3]| a.wrapping_mul(b).wrapping_add(c);
    let saturates = (part, ty) == ("hi", S32) && form.name.starts_with("mad") && form.flag("sat");
    let add = move |c: u64, product: u64| match saturates {
        true => saturate(number(S32, c) + number(S32, S32.extend(product))),
        false => c.wrapping_add(product),
    };
    Ok(match part {
        _ if short => {
            let low = move |value: u64| {
                if ty == S32 { (value << 40) as i64 >> 40 } else { value as i64 & 0xFF_FFFF }
            };
            let shift = if part == "hi" { 16 } else { 0 };
            lanewise(values, move |[a, b, c]| add(c, ((low(a) * low(b)) >> shift) as u64))
        }
        "lo" => modular(values, multiply_add),
        "wide" => lanewise(values, multiply_add),
        _ => lanewise(values, move |[a, b, c]| {
            add(c, (number(ty, a).wrapping_mul(number(ty, b)) >> ty.bits()) as u64)
        }),
    })
}

/// `dp4a` multiplies bytes by bytes, and `dp2a` halves by two of the bytes.
pub fn dot(form: &mut Form) -> Decoded<Op> {
    form.needs(61, (5, 0))?;
    let (count, skip) =
        if form.name == "dp4a" { (4, 0) } else { (2, 2 * u32::from(form.one_of(&["lo", "hi"])? == "hi")) };
    let (left, right) = (form.ty(&[U32, S32])?, form.ty(&[U32, S32])?);
    let left = [[U16, S16], [U8, S8]][usize::from(count == 4)][usize::from(left == S32)];
    let right = if right == S32 { S8 } else { U8 };
    Ok(lanewise(operands(form, U32, [U32; 3])?, move |[a, b, c]| {
        let product =
            |i: u32| left.extend(a >> (i * left.bits())).wrapping_mul(right.extend(b >> (8 * (i + skip))));
        (0..count).map(product).fold(c, u64::wrapping_add)
    }))
}

/// Extended precision: `.cc` writes the carry, and the `c` of `addc`, `subc` and `madc` reads it.
///
/// A GPU subtracts by adding the complement, so its one flag is set when a difference does *not* borrow.
pub fn with_carry(form: &mut Form) -> Decoded<Op> {
    let (reads, writes, subtracts) =
        (form.name.ends_with('c'), form.flag("cc"), form.name.starts_with("sub"));
    let ty = form.ty(&[U32, S32, U64, S64])?;
    let (dest, [a, b]) = operands(form, ty, [ty; 2])?;
    let (shift, factor, addend) = match form.name.starts_with("mad") {
        true => (if form.one_of(&["lo", "hi"])? == "hi" { ty.bits() } else { 0 }, b, form.source(ty)?),
        false => (0, form.literal(1, ty), b),
    };
    let flag = form.carry(reads, writes);
    let carry = if reads { flag } else { form.literal(subtracts.into(), U32) };
    Ok(Op::compute(move |registers, lanes| {
        let [a, factor, addend, carry] = [a, factor, addend, carry].map(|source| registers.get(source));
        let unsigned = |value: i128| value & ((1 << ty.bits()) - 1);
        let exact: [i128; WARP] = array(|lane| {
            let left = unsigned(number(ty, a[lane]).wrapping_mul(number(ty, factor[lane])) >> shift);
            let right = unsigned(if subtracts { !addend[lane] } else { addend[lane] }.into());
            left + right + i128::from(carry[lane])
        });
        registers.set(dest, lanes, &exact.map(|value| value as u64));
        if writes {
            registers.set(flag, lanes, &exact.map(|value| (value != unsigned(value)).into()));
        }
    }))
}
