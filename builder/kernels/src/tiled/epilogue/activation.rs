//! The activations. Those that are not piecewise are one exponential and a little arithmetic.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E};

use kernelpack::Activation;

use super::destination::{ACTIVATION, activation_parameters};
use crate::ptx::{self, Float, Mut, Packing, Param, Reg, Scalar, comment};

/// A type in which activations are computed.
pub trait Real: Float + Scalar {
    /// What [`Real::sigmoid`] wants its argument multiplied by.
    const SIGMOID_FACTOR: f64;
    /// The polynomial of [`normal_tail`], from its highest power down.
    const TAIL: &[f64];

    fn from_f32(value: Reg<f32>) -> Reg<Self>;

    fn recip(x: Reg<Self>) -> Reg<Self>;

    /// Moves each value between the bounds. A NaN stays one.
    fn clamp(values: &[Mut<Self>], bounds: [Reg<Self>; 2], packing: Packing);

    /// `x * factor + addend`, clamped between 0 and 1. A NaN gives 0.
    fn saturating_mul_add(x: Reg<Self>, factor: Reg<Self>, addend: Reg<Self>) -> Reg<Self>;

    /// `1 / (1 + exp(-x))`, of `x` times [`Real::SIGMOID_FACTOR`].
    fn sigmoid(scaled: Reg<Self>) -> Reg<Self>;

    /// `exp(-x² / 2)`.
    fn bell(x: Reg<Self>) -> Reg<Self>;

    /// `exp(x) - 1` for `x <= 0`, also accurate near 0.
    fn exp_m1(x: Reg<Self>) -> Reg<Self>;
}

/// Values enough to hide the latency of an exponential.
const AT_ONCE: usize = 16;
const CLAMPS: [Activation; 3] = [Activation::Relu, Activation::Relu6, Activation::Clamp];
const COMMON: [Activation; 3] = [Activation::Identity, Activation::Silu, Activation::Gelu];

/// The activation that a launch asks for.
#[derive(Clone, Copy)]
pub struct Activator<R> {
    number: Reg<u32>,
    /// The bounds of a clamp. The first is also the slope of a leaky ReLU.
    parameters: [Reg<R>; 2],
    packing: Packing,
}

/// Which activations have straight-line code. Each adds some instructions for every sum to a kernel's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Common {
    /// The clamps, SiLU and GELU.
    Everywhere,
    /// Also hard swish, and leaky ReLU with a slope from 0 to 1.
    InImages,
}

impl<R: Real> Activator<R> {
    pub fn load(packing: Packing) -> Self {
        Self { number: ACTIVATION.load(), parameters: activation_parameters().map(Param::load), packing }
    }

    fn is(self, activation: Activation) -> Reg<bool> {
        self.number.eq(activation as u32)
    }

    fn is_among(self, activations: &[Activation]) -> Reg<bool> {
        (self.number.bit() & activations.iter().map(|&one| 1 << one as u32).sum::<u32>()).ne(0)
    }

    /// Whether [`Activator::apply_common`] knows it.
    pub fn is_common(self, common: Common) -> Reg<bool> {
        let everywhere = self.is_among(&[CLAMPS, COMMON].concat());
        match common {
            Common::Everywhere => everywhere,
            Common::InImages => everywhere | self.is_ramp(),
        }
    }

    /// As [`Activator::apply`], in less code.
    pub fn apply_common(self, common: Common, values: &[Mut<R>]) {
        ptx::when(!self.is(Activation::Identity), || {
            comment("activate");
            let (is_clamp, sigmoid) = (self.is_among(&CLAMPS), self.sigmoid());
            let ramp = (common == Common::InImages).then(|| (self.is_ramp(), self.ramp()));
            // The branches keep the assembler from interleaving all values, which takes more registers than there are.
            for values in values.chunks(AT_ONCE) {
                let gated = || map(values, |x| sigmoid(x) * x);
                let others = || match &ramp {
                    Some((is_ramp, ramp)) => ptx::either(*is_ramp, || map(values, ramp), gated),
                    None => gated(),
                };
                ptx::either(is_clamp, || R::clamp(values, self.parameters, self.packing), others);
            }
        });
    }

    /// Applies it to each value.
    pub fn apply(self, values: &[Mut<R>]) {
        let (zero, one) = (R::default(), R::from_f64(1.0));
        let clamp = || R::clamp(values, self.parameters, self.packing);
        let leaky = || map(values, |x| x.lt(zero).select(x * self.parameters[0], x));
        let hard_swish = || map(values, self.ramp());
        let elu = || map(values, |x| x.lt(zero).select(R::exp_m1(x), x));
        let gelu_erf = || map(values, gelu_erf);
        let sigmoids = || {
            let (sigmoid, is_gated) = (self.sigmoid(), !self.is(Activation::Sigmoid));
            map(values, |x| sigmoid(x) * is_gated.select(x, one));
        };
        ptx::when(!self.is(Activation::Identity), || {
            comment("activate");
            let cases: [(&[_], &dyn Fn()); 5] = [
                (&CLAMPS, &clamp),
                (&[Activation::HardSwish], &hard_swish),
                (&[Activation::LeakyRelu], &leaky),
                (&[Activation::Elu], &elu),
                (&[Activation::GeluErf], &gelu_erf),
            ];
            self.choose(&cases, &sigmoids);
        });
    }

    /// Emits each case, of which the first that has this activation runs.
    fn choose(self, cases: &[(&[Activation], &dyn Fn())], otherwise: &dyn Fn()) {
        match cases {
            [] => otherwise(),
            [(activations, body), rest @ ..] => {
                ptx::either(self.is_among(activations), body, || self.choose(rest, otherwise))
            }
        }
    }

    /// Whether it is `x` times a factor that rises to 1.
    fn is_ramp(self) -> Reg<bool> {
        let slope = self.parameters[0];
        let has_gentle_slope = slope.ge(R::default()) & !slope.gt(R::from_f64(1.0));
        self.is(Activation::HardSwish) | (self.is(Activation::LeakyRelu) & has_gentle_slope)
    }

    /// Hard swish's factor rises from -3 to 3. That of a leaky ReLU starts at its slope, and rises all at once.
    fn ramp(self) -> impl Fn(Reg<R>) -> Reg<R> {
        let is_leaky = self.is(Activation::LeakyRelu);
        let steepness = is_leaky.select(R::from_f64(f64::INFINITY), R::from_f64(1.0 / 6.0));
        let (middle, least) = (Reg::new(R::from_f64(0.5)), is_leaky.select(self.parameters[0], R::default()));
        move |x| x * R::saturating_mul_add(x, steepness, middle).max(least)
    }

    /// The sigmoid in SiLU, or in GELU's tanh form: that is `x * sigmoid(2 u)`, since `(1 + tanh u) / 2 = sigmoid(2 u)`.
    fn sigmoid(self) -> impl Fn(Reg<R>) -> Reg<R> {
        let (is_gelu, linear) = (self.is(Activation::Gelu), 2.0 * FRAC_2_PI.sqrt());
        let factor = |gelu: f64, other: f64| {
            is_gelu.select(R::from_f64(gelu * R::SIGMOID_FACTOR), R::from_f64(other * R::SIGMOID_FACTOR))
        };
        let (linear, cubic) = (factor(linear, 1.0), factor(0.044715 * linear, 0.0));
        // An infinite square times a factor of 0 would be NaN.
        move |x| R::sigmoid(x * (x * x).min(R::from_f64(1e30)).mul_add(cubic, linear))
    }
}

/// Applies the activation with this number, which is SiLU or either GELU.
pub fn apply_gate(number: Reg<u32>, values: &[Mut<f32>]) {
    comment("activate");
    let activator = Activator { number, parameters: [Reg::new(0.0); 2], packing: Packing::Portable };
    let sigmoid = activator.sigmoid();
    ptx::either(
        activator.is(Activation::GeluErf),
        || map(values, gelu_erf),
        || map(values, |x| sigmoid(x) * x),
    );
}

fn gelu_erf<R: Real>(x: Reg<R>) -> Reg<R> {
    let tail = normal_tail(x.abs());
    x * x.lt(R::default()).select(tail, Reg::new(R::from_f64(1.0)) - tail)
}

/// Unlike `min` and `max`, comparisons let a NaN through. A ReLU needs only the first.
fn clamp_by_comparing<R: Real>(values: &[Mut<R>], [least, most]: [Reg<R>; 2]) {
    map(values, |x| x.lt(least).select(least, x));
    ptx::when(most.lt(R::from_f64(f64::INFINITY)), || map(values, |x| x.gt(most).select(most, x)));
}

fn map<R: Real>(values: &[Mut<R>], function: impl Fn(Reg<R>) -> Reg<R>) {
    values.iter().for_each(|value| value.set(function(value.get())));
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

    fn clamp(values: &[Mut<f32>], bounds: [Reg<f32>; 2], packing: Packing) {
        // The GPUs that convert in pairs also have maxima that keep a NaN.
        match packing {
            Packing::Paired => map(values, |x| x.clamp_or_nan(bounds)),
            Packing::Portable => clamp_by_comparing(values, bounds),
        }
    }

    fn saturating_mul_add(x: Reg<f32>, factor: Reg<f32>, addend: Reg<f32>) -> Reg<f32> {
        x.saturating_mul_add(factor, addend)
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

    fn clamp(values: &[Mut<f64>], bounds: [Reg<f64>; 2], _: Packing) {
        clamp_by_comparing(values, bounds);
    }

    fn saturating_mul_add(x: Reg<f64>, factor: Reg<f64>, addend: Reg<f64>) -> Reg<f64> {
        x.mul_add(factor, addend).max(0.0).min(1.0)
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
