//! The values that arguments get in trials and timings.

use kernelpack::{
    DType,
    format::{Expr, Frame},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, input::array::element};

/// Random data repeats after this many elements: a prime, so that no two rows are alike.
const PERIOD: u64 = 65_521;

/// What fills one argument.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::ops::custom) enum Data {
    /// Floats of either sign from 1/8 to 2, and integers that fit a byte.
    #[default]
    Random,
    /// From the first up to, but without, the second.
    Uniform(Number, Number),
    /// From the first on, in steps of the second.
    Sequence(Number, Number),
    /// These elements, over and over.
    Repeated(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::ops::custom) enum Number {
    Fixed(f64),
    OfShape(Expr),
}

impl Number {
    fn get(&self, frame: &Frame) -> Result<f64> {
        match self {
            Self::Fixed(number) => Ok(*number),
            Self::OfShape(expr) => {
                let value = expr.eval(frame).map(|value| value as f64);
                value.ok_or_else(|| Error::input("a range of test data overflows or divides by zero"))
            }
        }
    }
}

impl Data {
    /// The bytes of an argument with so many elements, or of its start if that then repeats.
    pub fn period(&self, dtype: DType, elements: u64, frame: &Frame, seed: usize) -> Result<Vec<u8>> {
        let (mut rng, drawn) = (ChaCha8Rng::seed_from_u64(seed as u64), 0..elements.min(PERIOD));
        let is_unsigned = element::limits(dtype).is_some_and(|[least, _]| least == 0);
        Ok(match self {
            Self::Random if is_unsigned => encode(dtype, drawn.map(|_| rng.random::<u8>().into())),
            Self::Random => encode(dtype, drawn.map(|_| element::draw(dtype, &mut rng))),
            Self::Uniform(from, to) => {
                let (from, to) = (from.get(frame)?, to.get(frame)?);
                let values = drawn.map(|_| from + (to - from) * rng.random::<f64>());
                encode(
                    dtype,
                    values.map(|value| if element::is_integer(dtype) { value.floor() } else { value }),
                )
            }
            Self::Sequence(from, step) => {
                let (from, step) = (from.get(frame)?, step.get(frame)?);
                encode(dtype, (0..elements).map(|index| from + step * index as f64))
            }
            Self::Repeated(bytes) => {
                let most = elements.saturating_mul(dtype.bytes().into());
                bytes.iter().copied().take(most.try_into().unwrap_or(usize::MAX)).collect()
            }
        })
    }
}

pub(in crate::ops::custom) fn encode(dtype: DType, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let bytes = |value| element::bits(dtype, value).to_le_bytes().into_iter().take(dtype.bytes() as usize);
    values.into_iter().flat_map(bytes).collect()
}

/// How far an output may be from the reference's: `absolute + relative * |expected|`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::ops::custom) struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Tolerance {
    /// Room for sums in another order, or for two roundings of a narrow type. Integers are exact.
    pub fn usual(dtype: DType) -> Self {
        let both = match dtype {
            _ if element::is_integer(dtype) => 0.0,
            DType::F64 => 1e-12,
            DType::F32 => 1e-5,
            _ => 2.0 * element::spacing(dtype, 1.0),
        };
        Self { absolute: both, relative: both }
    }

    pub fn around(self, expected: f64) -> f64 {
        if expected.is_finite() { self.absolute + self.relative * expected.abs() } else { 0.0 }
    }
}
