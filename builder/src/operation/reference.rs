//! What the references of all operations share: activations in f64, and how close is close enough.

use std::{f64::consts::PI, fmt};

use kernelpack::{Activation, DType, format::operands};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, device::HostBuffer, input::array::element};

/// An exact result, and how far from it a right kernel may be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expected {
    value: f64,
    tolerance: f64,
}

impl Expected {
    /// A value that nothing rounds.
    pub fn exactly(value: f64) -> Self {
        Self { value, tolerance: 0.0 }
    }

    /// A value with a tolerance that the user gave.
    pub fn within(value: f64, tolerance: f64) -> Self {
        Self { value, tolerance }
    }

    /// A value that is `error` off at most before it is activated and stored as `output`.
    pub fn stored(value: f64, error: f64, activation: Activation, output: DType) -> Self {
        if output == DType::S32 {
            return Self { value: f64::from(value as i64 as i32), tolerance: 0.0 };
        }
        if !value.is_finite() {
            return Self::exactly(element::round(output, value));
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

    /// False for a NaN, and so for an output that is still poison, unless that is expected.
    pub fn accepts(&self, got: f64) -> bool {
        (got - self.value).abs() <= self.tolerance
            || got == self.value
            || (got.is_nan() && self.value.is_nan())
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ± {:.1e}", self.value, self.tolerance)
    }
}

/// Compares a call's outputs one by one, and then sees that nothing else was written.
pub(crate) struct Tally {
    /// The buffers after the call, but for the output.
    inputs: Vec<Option<HostBuffer>>,
    output: HostBuffer,
    /// What an output's three coordinates are.
    axes: &'static str,
    values: Vec<f64>,
    wrong: usize,
    first_wrong: Option<String>,
}

impl Tally {
    pub fn new(mut buffers: Vec<Option<HostBuffer>>, axes: &'static str) -> Result<Self> {
        let output = buffers[usize::from(operands::OUTPUT)]
            .take()
            .ok_or_else(|| Error::failed("there is no output"))?;
        Ok(Self { inputs: buffers, output, axes, values: Vec::new(), wrong: 0, first_wrong: None })
    }

    /// The output with these coordinates is at `index` in its buffer.
    pub fn compare(&mut self, at: [usize; 3], index: usize, expected: Expected) {
        let got = self.output.get(index);
        if !expected.accepts(got) {
            self.wrong += 1;
            self.first_wrong.get_or_insert_with(|| format!("{} {at:?} is {got}, not {expected}", self.axes));
        }
        self.values.push(got);
        self.output.poison(index);
    }

    /// The outputs, if they are right and the buffers with these `names` are otherwise as `before`.
    pub fn finish(self, before: &[Option<HostBuffer>], names: &[&str]) -> Result<Vec<f64>> {
        if let Some(first) = self.first_wrong {
            return Err(Error::failed(format!(
                "{} of {} outputs are wrong; {first}",
                self.wrong,
                self.values.len()
            )));
        }
        if let Some(index) = self.output.first_written() {
            let name = names[usize::from(operands::OUTPUT)];
            return Err(Error::failed(format!(
                "element {index} of {name}'s buffer is no output, but was written"
            )));
        }
        let mut buffers = before.iter().zip(&self.inputs).zip(names);
        match buffers.find(|((before, after), _)| after.is_some() && before != after) {
            Some((_, name)) => {
                Err(Error::failed(format!("the input {} was written", name.trim_start_matches("the "))))
            }
            None => Ok(self.values),
        }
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
