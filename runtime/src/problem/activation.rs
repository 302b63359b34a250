//! An activation with its parameters.

use crate::{
    error::{Error, Result},
    types::Activation,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Activator {
    pub function: Activation,
    /// The two bounds of a ReLU or a clamp. Of a leaky ReLU, the slope comes first.
    parameters: [f64; 2],
}

impl Activator {
    pub const fn new(function: Activation) -> Self {
        let parameters = match function {
            Activation::Relu => [0.0, f64::INFINITY],
            Activation::Relu6 => [0.0, 6.0],
            Activation::Clamp => [-1.0, 1.0],
            Activation::LeakyRelu => [0.01, 0.0],
            _ => [0.0; 2],
        };
        Self { function, parameters }
    }

    pub const fn clamp(least: f64, most: f64) -> Self {
        Self { function: Activation::Clamp, parameters: [least, most] }
    }

    pub const fn leaky_relu(slope: f64) -> Self {
        Self { function: Activation::LeakyRelu, parameters: [slope, 0.0] }
    }

    /// The scalars of a call with this epilogue.
    #[inline(always)]
    pub fn scalars(&self, alpha: f64, beta: f64) -> Result<[f64; 4]> {
        let [first, second] = self.parameters;
        match self.function {
            Activation::Clamp if first.partial_cmp(&second).is_none_or(|order| order.is_gt()) => {
                Err(Error::InvalidEpilogue { rule: "a clamp's bounds must be numbers, the lower one first" })
            }
            Activation::LeakyRelu if !first.is_finite() => {
                Err(Error::InvalidEpilogue { rule: "a leaky ReLU's slope must be finite" })
            }
            _ => Ok([alpha, beta, first, second]),
        }
    }
}
