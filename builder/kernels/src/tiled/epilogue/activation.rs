//! The activations. All but ReLU are one exponential and a little arithmetic.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E};

use kernelpack::Activation;

use crate::ptx::{self, Float, Mut, Reg, Scalar, comment};

/// A type in which activations are computed.
pub trait Real: Float + Scalar {
    /// What [`Real::sigmoid`] wants its argument multiplied by.
    const SIGMOID_FACTOR: f64;
    /// The polynomial of [`normal_tail`], from its highest power down.
    const TAIL: &[f64];

    fn from_f32(value: Reg<f32>) -> Reg<Self>;

    fn recip(x: Reg<Self>) -> Reg<Self>;

    /// `1 / (1 + exp(-x))`, of `x` times [`Real::SIGMOID_FACTOR`].
    fn sigmoid(scaled: Reg<Self>) -> Reg<Self>;

    /// `exp(-x² / 2)`.
    fn bell(x: Reg<Self>) -> Reg<Self>;

    /// `exp(x) - 1` for `x <= 0`, also accurate near 0.
    fn exp_m1(x: Reg<Self>) -> Reg<Self>;
}

/// Values enough to hide the latency of an exponential.
const AT_ONCE: usize = 16;
const COMMON: [Activation; 4] = [Activation::Identity, Activation::Relu, Activation::Silu, Activation::Gelu];

/// Whether [`apply_common`] knows the activation with this number.
pub fn is_common(activation: Reg<u32>) -> Reg<bool> {
    (activation.bit() & COMMON.iter().map(|&one| 1 << one as u32).sum::<u32>()).ne(0)
}

/// As [`apply`], in less code.
pub fn apply_common<R: Real>(activation: Reg<u32>, values: &[Mut<R>]) {
    ptx::when(activation.ne(Activation::Identity as u32), || {
        comment("activate");
        let sigmoid = sigmoid_of(activation);
        // The branches keep the assembler from interleaving all values, which takes more registers than there are.
        for values in values.chunks(AT_ONCE) {
            relu_or(activation, values, || map(values, |x| sigmoid(x) * x));
        }
    });
}

/// Applies the activation with this number to each value.
pub fn apply<R: Real>(activation: Reg<u32>, values: &[Mut<R>]) {
    let (is, zero, one) = (|which: Activation| activation.eq(which as u32), R::default(), R::from_f64(1.0));
    let elu = || map(values, |x| x.lt(zero).select(R::exp_m1(x), x));
    let gelu_erf = || {
        map(values, |x| {
            let tail = normal_tail(x.abs());
            x * x.lt(zero).select(tail, Reg::new(one) - tail)
        });
    };
    let sigmoids = || {
        let (sigmoid, is_gated) = (sigmoid_of(activation), !is(Activation::Sigmoid));
        map(values, |x| sigmoid(x) * is_gated.select(x, one));
    };
    let others =
        || ptx::either(is(Activation::Elu), elu, || ptx::either(is(Activation::GeluErf), gelu_erf, sigmoids));
    ptx::when(!is(Activation::Identity), || {
        comment("activate");
        relu_or(activation, values, others);
    });
}

fn relu_or<R: Real>(activation: Reg<u32>, values: &[Mut<R>], other: impl FnOnce()) {
    let relu = || map(values, |x| x.lt(R::default()).select(R::default(), x));
    ptx::either(activation.eq(Activation::Relu as u32), relu, other);
}

fn map<R: Real>(values: &[Mut<R>], function: impl Fn(Reg<R>) -> Reg<R>) {
    values.iter().for_each(|value| value.set(function(value.get())));
}

/// The sigmoid in SiLU, or in GELU's tanh form: that is `x * sigmoid(2 u)`, since `(1 + tanh u) / 2 = sigmoid(2 u)`.
fn sigmoid_of<R: Real>(activation: Reg<u32>) -> impl Fn(Reg<R>) -> Reg<R> {
    let (is_gelu, linear) = (activation.eq(Activation::Gelu as u32), 2.0 * FRAC_2_PI.sqrt());
    let factor = |gelu: f64, other: f64| {
        is_gelu.select(R::from_f64(gelu * R::SIGMOID_FACTOR), R::from_f64(other * R::SIGMOID_FACTOR))
    };
    let (linear, cubic) = (factor(linear, 1.0), factor(0.044715 * linear, 0.0));
    // An infinite square times a factor of 0 would be NaN.
    move |x| R::sigmoid(x * (x * x).min(R::from_f64(1e30)).mul_add(cubic, linear))
}

/// The standard normal distribution's mass above `a >= 0`, with a small relative error however far out.
///
/// It is `exp(-a² / 2) t P(1 - 2 t)` with `t = 4 / (a + 4)`. P interpolates at Chebyshev's nodes, up to where the
/// exponential underflows, and is within 2e-8 for f32 and 3e-17 for f64.
fn normal_tail<R: Real>(a: Reg<R>) -> Reg<R> {
    let t = R::recip(a.mul_add(R::from_f64(0.25), R::from_f64(1.0)));
    let u = t.mul_add(R::from_f64(-2.0), R::from_f64(1.0));
    let horner = |sum: Reg<R>, coefficient: &f64| sum.mul_add(u, R::from_f64(*coefficient));
    R::TAIL[1..].iter().fold(Reg::new(R::from_f64(R::TAIL[0])), horner) * t * R::bell(a)
}

/// `exp(x) - 1` by the first `terms` terms of its Taylor series.
fn series<R: Real>(x: Reg<R>, terms: u32) -> Reg<R> {
    let coefficient = |power: u32| R::from_f64(1.0 / (1..=power).map(f64::from).product::<f64>());
    x * (1..terms).rev().fold(Reg::new(coefficient(terms)), |sum, power| sum.mul_add(x, coefficient(power)))
}

impl Real for f32 {
    const SIGMOID_FACTOR: f64 = -LOG2_E;
    #[rustfmt::skip]
    const TAIL: &[f64] = &[
        1.117452619e-4, 4.075980709e-4, -9.179427540e-4, -1.898466567e-3, 1.510852973e-2, -4.662747873e-2,
        9.678372202e-2, -1.519743005e-1, 1.888212902e-1,
    ];

    fn from_f32(value: Reg<f32>) -> Reg<f32> {
        value
    }

    fn recip(x: Reg<f32>) -> Reg<f32> {
        x.recip()
    }

    fn sigmoid(scaled: Reg<f32>) -> Reg<f32> {
        (scaled.exp2() + 1.0).recip()
    }

    fn bell(x: Reg<f32>) -> Reg<f32> {
        (x * x * (-0.5 * LOG2_E) as f32).exp2()
    }

    fn exp_m1(x: Reg<f32>) -> Reg<f32> {
        // Near 0 the subtraction would cancel all that is right in the exponential.
        x.gt(-1.0 / 32.0).select(series(x, 3), (x * LOG2_E as f32).exp2() - 1.0)
    }
}

/// `exp(x)` as `scale * (1 + fraction)`, for x between -708 and 709.
fn exp_parts(x: Reg<f64>) -> (Reg<f64>, Reg<f64>) {
    /// Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    /// What `LN_2` lacks of the true logarithm.
    const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let exponent = shifted - ROUNDER;
    let reduced = exponent.mul_add(-LN_2_REST, exponent.mul_add(-LN_2, x));
    let scale = ((shifted.bits_as::<u64>() + 1023) << 52).bits_as();
    // `reduced` is within ln(2) / 2, where the 14th term is below 2^-57.
    (scale, series(reduced, 13))
}

impl Real for f64 {
    const SIGMOID_FACTOR: f64 = 1.0;
    #[rustfmt::skip]
    const TAIL: &[f64] = &[
        5.277312792866027e-10, 2.890749493186339e-9, 1.8469027882951767e-9, -1.8710865880730205e-8,
        -3.584335306466121e-8, 6.615978979879574e-8, 2.5263829790524516e-7, -1.5680116739838694e-7,
        -1.4785142176555249e-6, 1.7910055071280622e-7, 8.785644296052543e-6, -4.770918060319838e-7,
        -5.777362065177786e-5, 3.333608915850936e-5, 0.00040770459981863535, -0.0008699230934816021,
        -0.0018850472406463324, 0.015099143722840297, -0.04663046448994822, 0.09678435018555114,
        -0.1519741604929727, 0.18882128260393788,
    ];

    fn from_f32(value: Reg<f32>) -> Reg<f64> {
        value.to_f64()
    }

    fn recip(x: Reg<f64>) -> Reg<f64> {
        x.recip()
    }

    fn bell(x: Reg<f64>) -> Reg<f64> {
        let exponent = x * x * -0.5;
        let (scale, fraction) = exp_parts(exponent.max(-708.0));
        exponent.lt(-708.0).select(0.0, scale.mul_add(fraction, scale))
    }

    fn sigmoid(x: Reg<f64>) -> Reg<f64> {
        // Unlike `min`, a comparison lets a NaN through.
        let (scale, fraction) = exp_parts(x.gt(708.0).select(708.0, x) * -1.0);
        x.lt(-709.0).select(0.0, (scale.mul_add(fraction, scale) + 1.0).recip())
    }

    fn exp_m1(x: Reg<f64>) -> Reg<f64> {
        let (scale, fraction) = exp_parts(x.max(-708.0));
        scale.mul_add(fraction, scale - 1.0)
    }
}
