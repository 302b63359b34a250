//! What the references of all operations share: activations in f64, and how close is close enough.

use std::{f64::consts::PI, fmt};

use kernelpack::{Activation, DType};

use crate::array::element;

/// An exact result, and how far from it a right kernel may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Expected {
    value: f64,
    tolerance: f64,
}

impl Expected {
    /// A value that is `error` off at most before it is activated and stored as `output`.
    pub fn stored(value: f64, error: f64, activation: Activation, output: DType) -> Self {
        if output == DType::S32 {
            return Self { value: f64::from(value as i64 as i32), tolerance: 0.0 };
        }
        let error = match activation {
            Activation::Identity | Activation::Relu => error,
            // No slope is above 1.13. Outside f64, `ex2` and `rcp` are good to a few units in the last place.
            _ => 1.2 * error + 32.0 * epsilon(output) * (1.0 + value.abs()),
        };
        let value = activate(activation, value);
        let value = if output == DType::S8 { value.clamp(-128.0, 127.0) } else { value };
        Self { value, tolerance: error + element::spacing(output, value.abs() + error) / 2.0 }
    }

    /// False for a NaN, and so for an output that is still poison.
    pub fn accepts(&self, got: f64) -> bool {
        (got - self.value).abs() <= self.tolerance
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ± {:.1e}", self.value, self.tolerance)
    }
}

/// The unit in the last place of 1, in the arithmetic of an epilogue for this type.
pub(crate) fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The error of a sum of so many products, as a share of the sum of their magnitudes.
pub(crate) fn summing_error(input: DType, terms: usize) -> f64 {
    match input {
        DType::S8 => 0.0,
        // Tensor cores keep fewer bits than f32 while they add up fp8 products.
        DType::E4m3 | DType::E5m2 => 5e-4,
        // Tensor cores truncate, so their errors add up where those of an FMA cancel.
        _ => epsilon(input) * (16.0 + libm::sqrt(terms as f64) / 2.0),
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + libm::exp(-x));
    match activation {
        Activation::Relu => x.max(0.0),
        Activation::Elu if x <= 0.0 => libm::expm1(x),
        Activation::Sigmoid => sigmoid(x),
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu => x / 2.0 * (1.0 + libm::tanh(libm::sqrt(2.0 / PI) * (x + 0.044715 * x * x * x))),
        _ => x,
    }
}
