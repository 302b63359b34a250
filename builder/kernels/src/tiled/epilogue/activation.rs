//! The activations. All but ReLU are one exponential and a little arithmetic.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E};

use kernelpack::Activation;

use crate::ptx::{self, Float, Mut, Reg, Scalar};

/// A type in which activations are computed.
pub trait Real: Float + Scalar {
    fn from_f32(value: Reg<f32>) -> Reg<Self>;

    /// `1 / (1 + exp(-x))`.
    fn sigmoid(x: Reg<Self>) -> Reg<Self>;

    /// `exp(x) - 1` for `x <= 0`, also accurate near 0.
    fn exp_m1(x: Reg<Self>) -> Reg<Self>;
}

/// Applies the activation with this number to each value.
pub fn apply<R: Real>(activation: Reg<u32>, values: &[Mut<R>]) {
    let is = |which: Activation| activation.eq(which as u32);
    let map = |function: &dyn Fn(Reg<R>) -> Reg<R>| {
        values.iter().for_each(|value| value.set(function(value.get())))
    };
    let zero = R::default();

    let relu = || map(&|x| x.lt(zero).select(zero, x));
    let elu = || map(&|x| x.lt(zero).select(R::exp_m1(x), x));
    // GELU's tanh form is `x * sigmoid(2 u)`, since `(1 + tanh u) / 2 = sigmoid(2 u)`.
    let sigmoids = || {
        let (is_gelu, is_gated) = (is(Activation::Gelu), !is(Activation::Sigmoid));
        let linear = 2.0 * FRAC_2_PI.sqrt();
        map(&|x| {
            let gelu_argument = x * (x * x).mul_add(R::from_f64(0.044715 * linear), R::from_f64(linear));
            R::sigmoid(is_gelu.select(gelu_argument, x)) * is_gated.select(x, R::from_f64(1.0))
        });
    };
    ptx::when(!is(Activation::Identity), || {
        ptx::either(is(Activation::Relu), relu, || ptx::either(is(Activation::Elu), elu, sigmoids));
    });
}

/// `exp(x) - 1` by the first `terms` terms of its Taylor series.
fn series<R: Real>(x: Reg<R>, terms: u32) -> Reg<R> {
    let coefficient = |power: u32| R::from_f64(1.0 / (1..=power).map(f64::from).product::<f64>());
    x * (1..terms).rev().fold(Reg::new(coefficient(terms)), |sum, power| sum.mul_add(x, coefficient(power)))
}

impl Real for f32 {
    fn from_f32(value: Reg<f32>) -> Reg<f32> {
        value
    }

    fn sigmoid(x: Reg<f32>) -> Reg<f32> {
        ((x * -(LOG2_E as f32)).exp2() + 1.0).recip()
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
    fn from_f32(value: Reg<f32>) -> Reg<f64> {
        value.to_f64()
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
