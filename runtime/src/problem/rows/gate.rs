//! The description of a gated activation.

use super::{
    INPUT, Matrix, Rows, signatures,
    variables::{ACTIVATION, GATE_ACTIVATIONS, GATE_SCHEMA, HAS_HALVES, LD_SECOND},
};
use crate::{
    error::{Error, Result},
    problem::{Call, MAX_OPERANDS, Problem, operands},
    types::{Activation, DType},
};

/// `activation(gate) * up`, in `f16`, `bf16` or `f32`. That is SwiGLU with [`Activation::Silu`], and GeGLU with
/// [`Activation::Gelu`] or [`Activation::GeluErf`]. It takes no other activation.
///
/// ```
/// use kernelpack::{Activation, DType, Gate};
///
/// // From [512, 2 * 14336] to [512, 14336].
/// let swiglu = Gate::halves(DType::Bf16, 512, 14_336, Activation::Silu);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Gate {
    rows: Rows,
    activation: Activation,
    has_halves: bool,
}

impl Gate {
    /// From two inputs, the gate and the up projection, to an output. Each has so many rows and columns.
    pub const fn new(dtype: DType, rows: usize, columns: usize, activation: Activation) -> Self {
        Self { rows: Rows::new(dtype, rows, columns), activation, has_halves: false }
    }

    /// From one input whose rows hold the `columns` of the gate and then those of the up projection.
    pub const fn halves(dtype: DType, rows: usize, columns: usize, activation: Activation) -> Self {
        Self { has_halves: true, ..Self::new(dtype, rows, columns, activation) }
    }

    /// Elements from one row to the next, in each input and in the output. By default rows have no gaps.
    pub const fn leading_dimensions(self, input: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(input, output), ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Gate {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        Self { rows: self.rows.at(addresses), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let rows = &self.rows;
        rows.begin(call, &GATE_SCHEMA, signatures!("gate"))?;
        if !GATE_ACTIVATIONS.contains(&self.activation) {
            return Err(Error::InvalidEpilogue {
                rule: "a gate's activation must be silu, gelu or gelu-erf",
            });
        }
        call.set(ACTIVATION, self.activation as u64);
        call.set(HAS_HALVES, self.has_halves.into());
        let sizes = [rows.rows, rows.columns << u32::from(self.has_halves)];
        rows.require_matrix(call, INPUT, sizes, rows.input)?;
        if !self.has_halves {
            rows.require_matrix(call, Matrix(operands::WEIGHT, LD_SECOND, INPUT.2), sizes, rows.input)?;
        }
        rows.require_output(call)
    }
}
