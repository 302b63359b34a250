//! The description of an RMS norm or a layer norm.

use super::{
    Matrix, Rows, signatures,
    variables::{LD_SECOND, NORM_SCHEMA},
};
use crate::{
    error::{Error, Result},
    problem::{Call, MAX_OPERANDS, Operand, Problem, operands},
    types::DType,
};

/// An RMS norm or a layer norm of each row of a matrix, with PyTorch's meaning, in `f16`, `bf16` or `f32`.
///
/// It takes an input, a weight with a value for each column, and an output. A bias is optional. So is a residual,
/// which is added to the input first; their sum is rounded to the type, and can be written to a second output.
///
/// ```
/// use kernelpack::{DType, Norm};
///
/// let norm = Norm::rms(DType::Bf16, 512, 4096).epsilon(1e-6);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Norm {
    rows: Rows,
    is_centred: bool,
    epsilon: f64,
    residual_leading: Option<u64>,
}

impl Norm {
    /// `x / sqrt(mean(x * x) + epsilon) * weight + bias`.
    pub const fn rms(dtype: DType, rows: usize, columns: usize) -> Self {
        Self {
            rows: Rows::new(dtype, rows, columns),
            is_centred: false,
            epsilon: 1e-5,
            residual_leading: None,
        }
    }

    /// The same of `x - mean(x)`.
    pub const fn layer(dtype: DType, rows: usize, columns: usize) -> Self {
        Self { is_centred: true, ..Self::rms(dtype, rows, columns) }
    }

    /// What is added under the root; 1e-5 by default.
    pub const fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Elements from one row to the next. By default rows have no gaps.
    pub const fn leading_dimensions(self, input: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(input, output), ..self }
    }

    /// The same for both the residual and the sum.
    pub const fn residual_leading_dimension(self, leading: usize) -> Self {
        Self { residual_leading: Some(leading as u64), ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Norm {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        Self { rows: self.rows.at(addresses), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let rows = &self.rows;
        let signatures = if self.is_centred { signatures!("layer-norm") } else { signatures!("rms-norm") };
        rows.begin(call, &NORM_SCHEMA, signatures)?;
        if !(0.0..=f32::MAX.into()).contains(&self.epsilon) {
            return Err(Error::InvalidEpilogue { rule: "a norm's epsilon must be finite, and not negative" });
        }
        call.scalars = [self.epsilon, 0.0, 0.0, 0.0];
        rows.require_input(call)?;
        rows.require_output(call)?;
        for (vector, matrix) in [(operands::WEIGHT, operands::RESIDUAL), (operands::BIAS, operands::SUM)] {
            rows.require(call, vector, rows.columns)?;
            let matrix = Matrix(matrix, LD_SECOND, "the leading dimension of the residual");
            rows.require_matrix(call, matrix, [rows.rows, rows.columns], self.residual_leading)?;
        }
        for place in [operands::BIAS, operands::RESIDUAL, operands::SUM] {
            if let Some(Some(Operand { optional, .. })) = call.operands.get_mut(usize::from(place)) {
                *optional = true;
            }
        }
        Ok(())
    }
}
