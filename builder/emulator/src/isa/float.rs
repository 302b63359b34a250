//! Floating-point arithmetic.
//!
//! Narrow types are computed in f64 and rounded once. The `.approx` forms are as exact as the others here.

use std::cmp::Ordering;

use super::{lanewise, operands, wordwise};
use crate::decode::{Decoded, Form};
use crate::lanes::{array, vectorised};
use crate::numbers::{Rounding, saturate, sum};
use crate::program::Op;
use crate::syntax::Type::{self, *};

pub const ROUNDINGS: &[(&str, Rounding)] =
    &[("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];
const F32_NAN: u32 = 0x7FFF_FFFF;

/// The value in the low bits.
#[inline]
pub fn value(ty: Type, flushes: bool, bits: u64) -> f64 {
    match ty.format() {
        None => f64::from_bits(bits),
        Some(format) if flushes => format.value(format.flush(bits as u32)).into(),
        Some(format) => format.value(bits as u32).into(),
    }
}

/// How a result is stored.
#[derive(Clone, Copy)]
pub struct Output {
    pub ty: Type,
    pub rounding: Rounding,
    pub flushes: bool,
    pub saturates: bool,
    pub relu: bool,
}

impl Output {
    pub fn plain(ty: Type) -> Self {
        Self { ty, rounding: Rounding::Nearest, flushes: false, saturates: false, relu: false }
    }

    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        let value = match value {
            _ if self.saturates => saturate(value),
            ..=0.0 if self.relu => 0.0,
            _ => value,
        };
        let Some(format) = self.ty.format() else {
            return if value.is_nan() { u64::MAX >> 1 } else { value.to_bits() };
        };
        let bits = match (self.ty, self.rounding) {
            (F32, Rounding::Nearest) => canonical(value as f32),
            _ => format.round(value, self.rounding),
        };
        if self.flushes { format.flush(bits) } else { bits }.into()
    }
}

/// The bits of a result. Hosts differ in the NaN that they produce, and a GPU always gives this one.
#[inline(always)]
pub fn canonical(value: f32) -> u32 {
    if value.is_nan() { F32_NAN } else { value.to_bits() }
}

/// Half types need sm_53; bfloat16 needs the given target.
pub fn check_type(form: &Form, ty: Type, bf16_sm: u32) -> Decoded<()> {
    match ty {
        F16 | F16x2 => form.needs(53, (4, 2)),
        Bf16 | Bf16x2 => form.needs(bf16_sm, if bf16_sm >= 90 { (7, 8) } else { (7, 0) }),
        F32x2 => form.needs(100, (8, 6)),
        _ => Ok(()),
    }
}

fn apply<const N: usize>(
    form: &mut Form,
    output: Output,
    function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> Decoded<Op> {
    apply_to(form, output, [output.ty; N], function)
}

fn apply_to<const N: usize>(
    form: &mut Form,
    output: Output,
    types: [Type; N],
    function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> Decoded<Op> {
    let Output { ty, flushes, .. } = output;
    Ok(lanewise(operands(form, ty, types)?, move |inputs| {
        let part = |shift: u32| {
            output.encode(function(array(|index| value(types[index], flushes, inputs[index] >> shift))))
                << shift
        };
        if ty.is_pair() { part(0) | part(ty.bits() / 2) } else { part(0) }
    }))
}

fn single<const N: usize>(
    form: &mut Form,
    function: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Decoded<Op> {
    Ok(wordwise(
        operands(form, F32, [F32; N])?,
        #[inline(always)]
        move |words| canonical(function(array(|index| f32::from_bits(words[index])))),
    ))
}

fn rounding(form: &mut Form, ty: Type) -> Option<Rounding> {
    form.choice(if matches!(ty, F32 | F32x2 | F64) { ROUNDINGS } else { &ROUNDINGS[..1] })
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(match form.name {
        "mad" | "div" | "rcp" | "sqrt" | "rsqrt" | "copysign" => &[F32, F64],
        "lg2" | "sin" | "cos" => &[F32],
        "ex2" | "tanh" => &[F32, F16, F16x2, Bf16, Bf16x2],
        "add" | "sub" | "mul" | "fma" => &[F32, F64, F16, F16x2, Bf16, Bf16x2, F32x2],
        _ => &[F32, F64, F16, F16x2, Bf16, Bf16x2],
    })?;
    check_type(form, ty, if matches!(form.name, "add" | "sub" | "mul" | "ex2" | "tanh") { 90 } else { 80 })?;
    let may_flush = match ty {
        F64 => matches!(form.name, "rcp" | "rsqrt"),
        Bf16 | Bf16x2 => form.name == "ex2",
        F16 | F16x2 if form.name == "ex2" => false,
        _ => !matches!(form.name, "tanh" | "copysign"),
    };
    let output = Output { flushes: may_flush && form.flag("ftz"), ..Output::plain(ty) };
    match (form.name, ty) {
        ("abs", F16 | F16x2) => form.needs(53, (6, 5))?,
        ("neg", F16 | F16x2) => form.needs(53, (6, 0))?,
        ("ex2", Bf16 | Bf16x2) | ("rcp", F64) if form.has_modifier("approx") && !output.flushes => {
            return Err("expected the modifier .ftz".into());
        }
        _ => {}
    }
    match form.name {
        "add" | "sub" | "mul" | "fma" | "mad" => multiply_add(form, output),
        "min" | "max" => extreme(form, output),
        "abs" => apply(form, output, |[a]| a.abs()),
        "neg" => apply(form, output, |[a]| -a),
        "copysign" => apply(form, output, |[sign, magnitude]| magnitude.copysign(sign)),
        _ => function(form, output),
    }
}

fn multiply_add(form: &mut Form, mut output: Output) -> Decoded<Op> {
    let (ty, fused) = (output.ty, matches!(form.name, "fma" | "mad"));
    let rounding =
        rounding(form, ty).or((!fused).then_some(Rounding::Nearest)).ok_or("expected a rounding modifier")?;
    output.rounding = rounding;
    output.saturates = matches!(ty, F32 | F16 | F16x2) && form.flag("sat");
    output.relu = fused && !matches!(ty, F32 | F32x2 | F64) && !output.saturates && form.flag("relu");
    if output.relu {
        form.needs(80, (7, 0))?;
    }
    // From Blackwell on, all but the last operand of an f32 sum may be narrower.
    let may_mix = ty == F32 && !output.flushes && !matches!(form.name, "mul" | "mad");
    let narrow = if may_mix { form.choice(&[("f16", F16), ("bf16", Bf16)]) } else { None };
    if narrow.is_some() {
        form.needs(100, (8, 6))?;
    }
    let is_plain = rounding == Rounding::Nearest && !output.saturates && !output.flushes && narrow.is_none();
    let first = narrow.unwrap_or(ty);
    match (form.name, ty) {
        ("add", F32) if is_plain => single(form, |[a, b]| a + b),
        ("sub", F32) if is_plain => single(form, |[a, b]| a - b),
        ("mul", F32) if is_plain => single(form, |[a, b]| a * b),
        (_, F32) if is_plain => single(
            form,
            #[inline(always)]
            |[a, b, c]| a.mul_add(b, c),
        ),
        ("add", F64) if !is_plain => apply(form, output, move |[a, b]| rounding.multiply_add(a, 1.0, b)),
        ("sub", F64) if !is_plain => apply(form, output, move |[a, b]| rounding.multiply_add(a, 1.0, -b)),
        ("mul", F64) if !is_plain => apply(form, output, move |[a, b]| rounding.multiply(a, b)),
        (_, F64) if !is_plain => apply(form, output, move |[a, b, c]| rounding.multiply_add(a, b, c)),
        ("add", F64) => apply(form, output, |[a, b]| a + b),
        ("sub", F64) => apply(form, output, |[a, b]| a - b),
        // The product of two narrow values is exact in f64.
        ("mul", _) => apply(form, output, |[a, b]| a * b),
        (_, F64) => double_multiply_add(form),
        ("add", _) => apply_to(form, output, [first, ty], move |[a, b]| sum(a, b, rounding)),
        ("sub", _) => apply_to(form, output, [first, ty], move |[a, b]| sum(a, -b, rounding)),
        _ => apply_to(form, output, [first, first, ty], move |[a, b, c]| sum(a * b, c, rounding)),
    }
}

/// The main loop of an f64 GEMM, so it is vectorised.
fn double_multiply_add(form: &mut Form) -> Decoded<Op> {
    let (dest, sources) = operands(form, F64, [F64; 3])?;
    Ok(Op::compute(move |registers, lanes| {
        let [a, b, c] = sources.map(|source| registers.get(source));
        let results = vectorised(
            #[inline(always)]
            || {
                array(
                    #[inline(always)]
                    |lane| {
                        let result =
                            f64::from_bits(a[lane]).mul_add(f64::from_bits(b[lane]), f64::from_bits(c[lane]));
                        if result.is_nan() { u64::MAX >> 1 } else { result.to_bits() }
                    },
                )
            },
        );
        registers.set(dest, lanes, &results);
    }))
}

/// The larger or smaller value, with +0 above -0. NaN loses unless `.NaN` makes it win.
pub fn extreme_of(a: f64, b: f64, wanted: Ordering, keeps_nan: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b) == wanted => a,
        (true, _) if keeps_nan => a,
        (_, true) if !keeps_nan => a,
        _ => b,
    }
}

fn extreme(form: &mut Form, output: Output) -> Decoded<Op> {
    let keeps_nan = output.ty != F64 && form.flag("NaN");
    if keeps_nan || !matches!(output.ty, F32 | F64) {
        form.needs(80, (7, 0))?;
    }
    let wanted = if form.name == "min" { Ordering::Less } else { Ordering::Greater };
    let pick = move |a, b| extreme_of(a, b, wanted, keeps_nan);
    if output.ty == F32 && form.operands_left().len() == 4 {
        form.needs(100, (8, 8))?;
        let is_absolute = form.flag("abs");
        return apply(form, output, move |values: [f64; 3]| {
            let [a, b, c] = if is_absolute { values.map(f64::abs) } else { values };
            pick(pick(a, b), c)
        });
    }
    if output.ty != F64 && form.flag("xorsign") {
        form.needs(86, (7, 2))?;
        form.flags(&["abs"])?;
        return apply(form, output, move |[a, b]| {
            let magnitude = pick(a.abs(), b.abs());
            if a.is_sign_negative() == b.is_sign_negative() { magnitude } else { -magnitude }
        });
    }
    apply(form, output, move |[a, b]| pick(a, b))
}

fn function(form: &mut Form, mut output: Output) -> Decoded<Op> {
    let is_exact = matches!(form.name, "div" | "rcp" | "sqrt");
    match is_exact.then(|| rounding(form, output.ty)).flatten() {
        Some(rounding) => output.rounding = rounding,
        None if form.name == "div" && output.ty == F32 => _ = form.one_of(&["approx", "full"])?,
        None if output.ty == F64 && matches!(form.name, "div" | "sqrt") => {
            return Err("expected a rounding modifier".into());
        }
        None => form.flags(&["approx"])?,
    }
    if form.name == "tanh" || form.name == "ex2" && output.ty != F32 {
        form.needs(75, (7, 0))?;
    }
    // An inexact quotient or root of f32 values is never so near another f32 that f64 would round to it.
    let (rounding, is_directed) = (output.rounding, output.ty == F64 && output.rounding != Rounding::Nearest);
    let function: fn(f64) -> f64 = match form.name {
        "div" if is_directed => return apply(form, output, move |[a, b]| rounding.divide(a, b)),
        "rcp" if is_directed => return apply(form, output, move |[a]| rounding.divide(1.0, a)),
        "sqrt" if is_directed => return apply(form, output, move |[a]| rounding.square_root(a)),
        "div" => return apply(form, output, |[a, b]| a / b),
        "rcp" => f64::recip,
        "sqrt" => f64::sqrt,
        "rsqrt" => |a| a.sqrt().recip(),
        "ex2" => libm::exp2,
        "lg2" => libm::log2,
        "sin" => libm::sin,
        "cos" => libm::cos,
        _ => libm::tanh,
    };
    apply(form, output, move |[a]| function(a))
}
