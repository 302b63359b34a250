//! The descriptions of a softmax and of an arg-max, which both start from a row's maximum.

use super::{
    Rows, require_indices, signatures,
    variables::{ARG_MAX_SCHEMA, SOFTMAX_SCHEMA},
};
use crate::{
    error::Result,
    format::Var,
    problem::{Call, MAX_OPERANDS, Problem, check, operands},
    types::DType,
};

/// The softmax of each row of a matrix, in `f16`, `bf16` or `f32`. As in PyTorch, a row that holds a NaN, +inf or
/// only -inf gives NaNs.
///
/// ```
/// use kernelpack::{DType, Softmax};
///
/// let probabilities = Softmax::new(DType::F32, 1, 151_936);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Softmax {
    rows: Rows,
    workspace_limit: u64,
}

impl Softmax {
    /// Of an input with so many rows and columns, to an output like it.
    pub const fn new(dtype: DType, rows: usize, columns: usize) -> Self {
        Self { rows: Rows::new(dtype, rows, columns), workspace_limit: u64::MAX }
    }

    /// Elements from one row to the next. By default rows have no gaps.
    pub const fn leading_dimensions(self, input: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(input, output), ..self }
    }

    /// The most workspace that the plan may ask for. With a little, many blocks can share a long row.
    pub const fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes as u64, ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Softmax {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        Self { rows: self.rows.at(addresses), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        self.rows.begin(call, &SOFTMAX_SCHEMA, signatures!("softmax"))?;
        call.set(Var::WORKSPACE_LIMIT, self.workspace_limit);
        self.rows.require_input(call)?;
        self.rows.require_output(call)
    }
}

/// The column of each row's greatest value, as an `i32`, for a matrix of `f16`, `bf16` or `f32`. As in PyTorch, it is
/// the first of equal values, and a NaN is greater than any number.
///
/// ```
/// use kernelpack::{ArgMax, DType};
///
/// let next_token = ArgMax::new(DType::F16, 1, 49_152);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ArgMax {
    rows: Rows,
    workspace_limit: u64,
}

impl ArgMax {
    /// Of an input with so many rows and columns, to an output with an index for each row.
    pub const fn new(dtype: DType, rows: usize, columns: usize) -> Self {
        Self { rows: Rows::new(dtype, rows, columns), workspace_limit: u64::MAX }
    }

    /// Elements from one row of the input to the next. By default rows have no gaps.
    pub const fn leading_dimension(self, input: usize) -> Self {
        Self { rows: self.rows.strided(input, 1), ..self }
    }

    /// As [`Softmax::workspace_limit`].
    pub const fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes as u64, ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for ArgMax {
    fn at(self, &[input, ..]: &[u64; MAX_OPERANDS]) -> Self {
        self.alignment(input)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let rows = &self.rows;
        rows.begin(call, &ARG_MAX_SCHEMA, signatures!("arg-max"))?;
        check(rows.columns > 0, "the number of columns", 0, "at least 1 for a row to have a maximum")?;
        call.set(Var::WORKSPACE_LIMIT, self.workspace_limit);
        rows.require_input(call)?;
        require_indices(call, operands::OUTPUT, rows.rows)
    }
}
