//! The description of a quantisation by rows.

use super::{
    Rows,
    variables::{COLUMNS, QUANTIZE_SCHEMA, QUANTIZED_TYPES, ROW_COLUMNS, ROWS, RUNS},
};
use crate::{
    error::{Error, Result},
    problem::{Call, MAX_OPERANDS, Problem, operands, size},
    types::{DType, Scales},
};

/// Turns each row of `f16`, `bf16` or `f32` into `s8`, `e4m3` or `e5m2` and an `f32` scale: the A of a
/// [GEMM with scales](crate::Gemm::scales).
///
/// The scale is the row's greatest magnitude, but at least 2⁻¹⁰⁰, over the type's: 127, 448 or 57,344. It is a NaN or
/// infinite if any value is. Values are rounded to the nearest.
///
/// ```
/// use kernelpack::{DType, Quantize, Scales};
///
/// let per_token = Quantize::new(DType::F16, 512, 4096, DType::S8);
/// let per_128 = Quantize::new(DType::Bf16, 512, 7168, DType::E4m3).scales(Scales::Groups);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Quantize {
    rows: Rows,
    output: DType,
    scales: Scales,
}

macro_rules! signatures {
    ($($output:literal),+) => {
        [$([concat!("quantize/f16/", $output), concat!("quantize/bf16/", $output), concat!("quantize/f32/", $output)]),+]
    };
}

impl Quantize {
    /// From an input with so many rows and columns to an `output` like it, and to the operand `scales`.
    pub const fn new(dtype: DType, rows: usize, columns: usize, output: DType) -> Self {
        Self { rows: Rows::new(dtype, rows, columns), output, scales: Scales::Rows }
    }

    /// [`Scales::Rows`], which is the default, or [`Scales::Groups`].
    pub const fn scales(self, scales: Scales) -> Self {
        Self { scales, ..self }
    }

    /// Elements from one row to the next. By default rows have no gaps.
    pub const fn leading_dimensions(self, input: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(input, output), ..self }
    }

    alignment_method!();
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Quantize {
    fn at(self, &[input, _, output, ..]: &[u64; MAX_OPERANDS]) -> Self {
        self.alignment(input | output)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let (rows, output) = (&self.rows, self.output);
        let mut all = QUANTIZED_TYPES.into_iter().zip(&const { signatures!("s8", "e4m3", "e5m2") });
        let (_, signatures) = all
            .find(|(own, _)| *own == output)
            .ok_or(Error::UnsupportedTypes { input: rows.dtype, output })?;
        rows.begin(call, &QUANTIZE_SCHEMA, signatures)?;
        let run = match self.scales {
            Scales::Rows => rows.columns,
            Scales::Groups => rows.columns.min(Scales::BLOCK as u64),
            Scales::Tensor | Scales::Blocks => {
                return Err(Error::InvalidEpilogue {
                    rule: "a quantisation gives a scale for each row, or for each group",
                });
            }
        };
        rows.require_input(call)?;
        rows.require_output(call)?;
        // It is laid out as an output in the input's type would be.
        let span =
            call.operands.get(usize::from(operands::OUTPUT)).copied().flatten().map_or(0, |it| it.elements);
        call.require(operands::OUTPUT, output, [span, 1, 1], rows.address)?;

        let [_, runs] = self.scales.shape(1, rows.columns as usize).map(|extent| extent as u64);
        call.set(ROWS, size("the number of scales", rows.rows * runs)?);
        call.set(COLUMNS, run);
        call.set(RUNS, runs);
        call.set(ROW_COLUMNS, rows.columns);
        call.require(operands::SCALES, DType::F32, [rows.rows, runs, 1], 1).map(drop)
    }
}
