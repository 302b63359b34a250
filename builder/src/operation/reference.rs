//! What the references of all operations share: where elements lie, sums and activations in f64, and how close
//! is close enough.

use std::{
    cell::RefCell,
    f64::consts::{FRAC_1_SQRT_2, PI},
    hash::Hash,
    ops::Range,
    rc::Rc,
};

use kernelpack::{
    Activation, Algorithm, DType,
    format::{Call, Var, gemm, operands, rows},
};
use rustc_hash::FxHashMap;

use crate::{device::harness::Expected, input::array::element};

/// Elements of a buffer along three axes.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub extents: [usize; 3],
    /// Elements between neighbours along each axis.
    pub strides: [usize; 3],
    /// The index of the first.
    pub start: usize,
}

impl View {
    /// So many elements in a row.
    pub fn flat(elements: usize) -> Self {
        Self { extents: [1, 1, elements], strides: [0, 0, 1], start: 0 }
    }

    pub fn index(&self, at: [usize; 3]) -> usize {
        self.start
            + at.into_iter().zip(self.strides).map(|(coordinate, stride)| coordinate * stride).sum::<usize>()
    }

    /// The same elements with the last two axes exchanged, if `transposed`.
    pub fn transposed_if(mut self, transposed: bool) -> Self {
        if transposed {
            self.extents.swap(1, 2);
            self.strides.swap(1, 2);
        }
        self
    }

    /// The index of every element, in row-major order. What the first axis shares comes once.
    pub fn indices(self) -> impl Iterator<Item = usize> {
        let [batch, rows, columns] = self.extents;
        let batch = if self.strides[0] == 0 { batch.min(1) } else { batch };
        let at = move |position| [position / columns / rows, position / columns % rows, position % columns];
        (0..batch * rows * columns).map(move |position| self.index(at(position)))
    }
}

/// What a reference is given besides the call.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// An element, by its operand and its index. `None` if the operand is absent.
    pub read: &'a dyn Fn(u8, usize) -> Option<f64>,
    /// Whose rounding to allow for. Without one, that of any which the call permits.
    pub algorithm: Option<Algorithm>,
}

impl Inputs<'_> {
    /// An element as a kernel sees it. Only tf32 is stored with more bits than that.
    pub fn value(self, dtype: DType, operand: u8, index: usize) -> f64 {
        let value = (self.read)(operand, index).unwrap_or(f64::NAN);
        if dtype == DType::Tf32 { element::round(dtype, value) } else { value }
    }
}

/// The right values of one operand that is written.
pub struct Output<'a> {
    pub place: u8,
    /// What its three coordinates are, such as `batch, row and column`.
    pub axes: &'static str,
    pub view: View,
    pub line: Line<'a>,
}

/// The values at two coordinates, over a range of the third.
pub type Line<'a> = Box<dyn Fn([usize; 2], Range<usize>) -> Vec<Expected> + 'a>;

/// A function that gathers each vector only once.
pub fn remembering<K: Copy + Eq + Hash>(gather: impl Fn(K) -> Rc<[f64]>) -> impl Fn(K) -> Rc<[f64]> {
    let known = RefCell::new(FxHashMap::default());
    move |key| known.borrow_mut().entry(key).or_insert_with(|| gather(key)).clone()
}

/// What a GEMM or a convolution does with its sums.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub inputs: Inputs<'a>,
    /// The type of the factors.
    pub dtype: DType,
    pub alpha: f64,
    pub activation: Activator,
    pub output: DType,
    /// Whether the second scale has a value for each channel.
    pub has_channel_scales: bool,
}

/// An activation with its parameters.
#[derive(Clone, Copy)]
pub struct Activator {
    function: Activation,
    parameters: [f64; 2],
}

impl Epilogue<'_> {
    /// `activation(alpha * scales * (a . b) + addends + bias[channel])`. An algorithm may put the sum `off` by more
    /// than summing does.
    pub fn finish(&self, a: &[f64], b: &[f64], addends: &[f64], channel: usize, off: f64) -> Expected {
        let [value, error] = self.sum(a, b, addends, channel, off);
        Expected::stored(value, error, self.activation, self.output)
    }

    /// The same before the activation, and how far off that may be.
    pub fn sum(&self, a: &[f64], b: &[f64], addends: &[f64], channel: usize, off: f64) -> [f64; 2] {
        let (sum, magnitude) = dot(a, b);
        let (read, dtype) = (self.inputs.read, self.dtype);
        let scale = |operand, index| read(operand, index).unwrap_or(1.0);
        let own_scale = scale(operands::WEIGHT_SCALE, if self.has_channel_scales { channel } else { 0 });
        let factor = self.alpha * scale(operands::INPUT_SCALE, 0) * own_scale;
        let own = [factor * sum, read(operands::BIAS, channel).unwrap_or(0.0)];
        let terms = || own.iter().chain(addends);
        let error = factor.abs() * (magnitude * summing_error(dtype, a.len()) + off)
            + 4.0 * epsilon(dtype) * terms().map(|term| term.abs()).sum::<f64>();
        [terms().sum(), error]
    }
}

/// The sum of the products, and that of their magnitudes.
fn dot(a: &[f64], b: &[f64]) -> (f64, f64) {
    // Separate sums do not wait for each other, and fit vector registers.
    const LANES: usize = 4;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let (mut sums, mut magnitudes) = ([0.0; LANES], [0.0; LANES]);
    let mut add = |lane: usize, product: f64| {
        sums[lane] += product;
        magnitudes[lane] += product.abs();
    };
    a.iter().zip(b).for_each(|(a, b)| (0..LANES).for_each(|lane| add(lane, a[lane] * b[lane])));
    a_rest.iter().zip(b_rest).for_each(|(a, b)| add(0, a * b));
    (sums.iter().sum(), magnitudes.iter().sum())
}

impl Expected {
    /// A value that is `error` off at most before it is activated and stored as `output`.
    pub fn stored(value: f64, error: f64, activation: impl Into<Activator>, output: DType) -> Self {
        let activation = activation.into();
        if output == DType::S32 {
            return Self::exactly(f64::from(value as i64 as i32));
        }
        if !value.is_finite() {
            return Self::exactly(element::round(output, value));
        }
        let [value, error] = activation.apply_within([value, error], output);
        let value = if output == DType::S8 { value.clamp(-128.0, 127.0) } else { value };
        Self::within(value, error + element::spacing(output, value.abs() + error) / 2.0)
    }

    /// An activated value times a `scale`, as an 8-bit `output` that takes its greatest value for any greater.
    pub fn saturated(sum: [f64; 2], activation: Activator, scale: f64, output: DType) -> Self {
        let ([value, error], most) = (activation.apply_within(sum, output), rows::greatest(output));
        let error = (error + epsilon(output) * value.abs()) * scale.abs();
        Self::stored((value * scale).clamp(-most, most), error, Activation::Identity, output)
    }

    /// `activation(gate) * up`, stored as `output`. Each comes with how far off it may be.
    pub fn gated(gate: [f64; 2], [up, up_error]: [f64; 2], activation: Activator, output: DType) -> Self {
        let [gate, gate_error] = activation.apply_within(gate, output);
        let error = gate_error * (up.abs() + up_error) + gate.abs() * (up_error + epsilon(output) * up.abs());
        Self::stored(gate * up, error, Activation::Identity, output)
    }
}

/// The unit in the last place of 1, in the arithmetic of an epilogue for this type.
pub fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The error of a sum of so many products, as a share of the sum of their magnitudes.
pub fn summing_error(input: DType, terms: usize) -> f64 {
    match input {
        DType::S8 => 0.0,
        // Tensor cores keep fewer bits than f32 while they add up fp8 products.
        DType::E4m3 | DType::E5m2 => 5e-4,
        // Tensor cores truncate, so their errors add up where those of an FMA cancel.
        _ => epsilon(input) * (16.0 + libm::sqrt(terms as f64) / 2.0),
    }
}

/// What a sum of fp8 products may lose, beyond [`summing_error`], if it is never promoted to f32.
///
/// Each instruction adds 32 products, and cuts the running sum to 13 bits of fraction. Wherever a part of a split sum
/// starts, its running sum is a difference of two of the whole one's. A bound by the products' magnitudes would be
/// simpler, but on a deep sum of mixed signs it is as large as the result.
pub fn unpromoted_error(a: &[f64], b: &[f64]) -> f64 {
    const INSTRUCTION_K: usize = 32;
    const LAST_PLACE: f64 = 1.0 / (1 << 13) as f64;
    let (mut sum, mut least, mut most) = (0.0, 0_f64, 0_f64);
    for (a, b) in a.chunks(INSTRUCTION_K).zip(b.chunks(INSTRUCTION_K)) {
        sum += dot(a, b).0;
        (least, most) = (least.min(sum), most.max(sum));
    }
    a.len().div_ceil(INSTRUCTION_K) as f64 * LAST_PLACE * (most - least)
}

/// For an activation that has no parameters.
impl From<Activation> for Activator {
    fn from(function: Activation) -> Self {
        Self { function, parameters: [f64::NAN; 2] }
    }
}

impl Activator {
    /// That of a call which has its number in a variable.
    pub fn of(call: &Call, number: Var) -> Self {
        let parameters = gemm::ACTIVATION_PARAMETERS.map(|index| call.scalars[usize::from(index)]);
        Self { function: Activation::ALL[call.frame.get(number) as usize], parameters }
    }

    /// Takes a value, and how far off it may be, through the activation in the epilogue of an `output`.
    fn apply_within(self, [value, error]: [f64; 2], output: DType) -> [f64; 2] {
        let rounding = |units: f64| units * epsilon(output) * (1.0 + value.abs());
        let error = match self.function {
            Activation::Identity | Activation::Relu | Activation::Relu6 => error,
            // The bounds are rounded to the epilogue's type.
            Activation::Clamp => error + epsilon(output) * self.apply(value).abs(),
            Activation::LeakyRelu => self.parameters[0].abs().max(1.0) * (error + rounding(2.0)),
            Activation::HardSwish => 1.5 * error + rounding(4.0),
            // No slope is above 1.13. Outside f64, `ex2` and `rcp` are good to a few units in the last place.
            _ => 1.2 * error + rounding(32.0),
        };
        [self.apply(value), error]
    }

    fn apply(self, x: f64) -> f64 {
        let (sigmoid, [first, second]) = (|x: f64| 1.0 / (1.0 + libm::exp(-x)), self.parameters);
        match self.function {
            Activation::Relu => x.max(0.0),
            Activation::Relu6 => x.clamp(0.0, 6.0),
            Activation::Clamp => x.clamp(first, second),
            Activation::LeakyRelu if x < 0.0 => x * first,
            Activation::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            Activation::Elu if x <= 0.0 => libm::expm1(x),
            Activation::Sigmoid => sigmoid(x),
            Activation::Silu => x * sigmoid(x),
            Activation::Gelu => {
                x / 2.0 * (1.0 + libm::tanh(libm::sqrt(2.0 / PI) * (x + 0.044715 * x * x * x)))
            }
            Activation::GeluErf => x / 2.0 * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            _ => x,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// The sum as a tensor core keeps it.
    fn unpromoted(a: &[f64], b: &[f64]) -> f64 {
        let cut = |sum: f64| f64::from(f32::from_bits((sum as f32).to_bits() & !0x3ff));
        a.chunks(32).zip(b.chunks(32)).fold(0.0, |sum, (a, b)| cut(sum + dot(a, b).0))
    }

    #[test]
    fn the_tolerance_of_unpromoted_fp8_is_needed_and_enough_and_well_below_the_result() {
        let (mut rng, k) = (ChaCha8Rng::seed_from_u64(0), 8192);
        let mut draw = || Vec::from_iter((0..k).map(|_| element::draw(DType::E4m3, &mut rng)));
        for _ in 0..100 {
            let mixed = [draw(), draw()];
            let positive = mixed.clone().map(|values| Vec::from_iter(values.into_iter().map(f64::abs)));
            let error = |[a, b]: &[Vec<f64>; 2]| (unpromoted(a, b) - dot(a, b).0).abs();
            let allowed = |[a, b]: &[Vec<f64>; 2]| unpromoted_error(a, b);
            assert!(error(&mixed) <= allowed(&mixed) && error(&positive) <= allowed(&positive));
            assert!(error(&positive) > dot(&positive[0], &positive[1]).1 * summing_error(DType::E4m3, k));
            let typical = mixed[0].iter().zip(&mixed[1]).map(|(a, b)| (a * b).powi(2)).sum::<f64>().sqrt();
            assert!(allowed(&mixed) < typical / 6.0);
        }
    }

    #[test]
    fn the_two_forms_of_gelu_are_told_apart_in_half_precision() {
        let exact = Expected::stored(-3.0, 0.0, Activation::GeluErf, DType::F16);
        assert!(
            exact.accepts(-0.004_049_694) && !exact.accepts(Activator::from(Activation::Gelu).apply(-3.0))
        );
    }
}
