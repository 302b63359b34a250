//! The description of an embedding lookup.

use super::{
    INPUT, Rows, require_indices, signatures,
    variables::{EMBEDDING_SCHEMA, ENTRIES},
};
use crate::{
    error::Result,
    problem::{Call, MAX_OPERANDS, Problem, operands, size},
    types::DType,
};

/// Copies the rows of a table of `f16`, `bf16` or `f32` that `i32` ids on the device name. An id that is no row of
/// the table gives zeros.
///
/// ```
/// use kernelpack::{DType, Embedding};
///
/// let twelve_tokens = Embedding::new(DType::F16, 12, [49_152, 576]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Embedding {
    rows: Rows,
    entries: u64,
}

impl Embedding {
    /// For so many ids, and a table of shape `[entries, columns]` as the input. The output is `[ids, columns]`.
    pub const fn new(dtype: DType, ids: usize, [entries, columns]: [usize; 2]) -> Self {
        Self { rows: Rows::new(dtype, ids, columns), entries: entries as u64 }
    }

    /// Elements from one row to the next. By default rows have no gaps.
    pub const fn leading_dimensions(self, table: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(table, output), ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches, and the kernels check each id.
unsafe impl Problem for Embedding {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        Self { rows: self.rows.at(addresses), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let rows = &self.rows;
        rows.begin(call, &EMBEDDING_SCHEMA, signatures!("embedding"))?;
        call.set(ENTRIES, size("the number of the table's rows", self.entries)?);
        rows.require_matrix(call, INPUT, [self.entries, rows.columns], rows.input)?;
        require_indices(call, operands::INDICES, rows.rows)?;
        rows.require_output(call)
    }
}
