//! The layers that treat each row of a matrix by itself.

use kernelpack::{
    Activation, ArgMax, DType, Embedding, Gate, Norm, Problem, Quantize, Scales, Softmax,
    format::{Schema, rows},
};

use super::{BuiltIn, SetIf, given, kp_problem, refuse_reserved};
use crate::{status::Result, values::*};

/// Which norm a kp_norm is. 0 is none.
pub type kp_normalization = u32;
/// x / sqrt(mean(x * x) + epsilon) * weight + bias.
pub const KP_RMS_NORM: kp_normalization = 1;
/// The same of x - mean(x).
pub const KP_LAYER_NORM: kp_normalization = 2;

type Normalization = fn(DType, usize, usize) -> Norm;

impl Numbered for Normalization {
    const VALUES: &[Self] = &[Norm::rms, Norm::layer];
    const FIRST: u32 = KP_RMS_NORM;
}

/// A norm of each row, with PyTorch's meaning.
///
/// Arguments: "input", "weight" `[columns]` and "output"; optionally "bias" `[columns]`, a "residual" that is added to
/// the input first, and "sum", where those two together are written. The sum may be the residual's own buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_norm {
    /// KP_NORM_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// Required.
    pub normalization: kp_normalization,
    /// Those of the input and of the output.
    pub rows: usize,
    /// The length of a row.
    pub columns: usize,
    /// 1e-5 by default.
    pub epsilon: kp_optional_factor,
    /// The elements from one row of the input to the next. By default rows have no gaps.
    pub ld_input: usize,
    /// Likewise for the output.
    pub ld_output: usize,
    /// Likewise for both the residual and the sum.
    pub ld_residual: usize,
}

impl BuiltIn for kp_norm {
    fn schema(&self) -> &'static Schema {
        &rows::NORM_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        let norm = Normalization::required(self.normalization, "normalization")?;
        let [input, output] = [self.ld_input, self.ld_output].map(|ld| given(ld).unwrap_or(self.columns));
        Ok(norm(DType::required(self.dtype, "dtype")?, self.rows, self.columns)
            .leading_dimensions(input, output)
            .set_if(given(self.ld_residual), Norm::residual_leading_dimension)
            .set_if(self.epsilon.get("epsilon")?, Norm::epsilon))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.rows, self.columns]))
    }
}

/// The softmax of each row, with PyTorch's meaning.
///
/// Arguments: "input" and "output".
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_softmax {
    /// KP_SOFTMAX_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// Must be 0.
    pub reserved: u32,
    /// Those of the input and of the output.
    pub rows: usize,
    /// The length of a row.
    pub columns: usize,
    /// The elements from one row of the input to the next. By default rows have no gaps.
    pub ld_input: usize,
    /// Likewise for the output.
    pub ld_output: usize,
    /// The most workspace, in bytes, that a plan may ask for. No limit by default; any problem runs with 0.
    pub workspace_limit: kp_optional_size,
}

impl BuiltIn for kp_softmax {
    fn schema(&self) -> &'static Schema {
        &rows::SOFTMAX_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let [input, output] = [self.ld_input, self.ld_output].map(|ld| given(ld).unwrap_or(self.columns));
        Ok(Softmax::new(DType::required(self.dtype, "dtype")?, self.rows, self.columns)
            .leading_dimensions(input, output)
            .set_if(self.workspace_limit.get("workspace_limit")?, Softmax::workspace_limit))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.rows, self.columns]))
    }
}

/// The column of each row's greatest value: the first of equal ones, and a NaN before any number.
///
/// Arguments: "input", and "output" `[rows]`, which is KP_S32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_arg_max {
    /// KP_ARG_MAX_HEAD.
    pub head: kp_problem,
    /// The input's: KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// Must be 0.
    pub reserved: u32,
    /// Those of the input.
    pub rows: usize,
    /// The length of a row.
    pub columns: usize,
    /// The elements from one row to the next. By default rows have no gaps.
    pub ld_input: usize,
    /// The most workspace, in bytes, that a plan may ask for. No limit by default; any problem runs with 0.
    pub workspace_limit: kp_optional_size,
}

impl BuiltIn for kp_arg_max {
    fn schema(&self) -> &'static Schema {
        &rows::ARG_MAX_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        Ok(ArgMax::new(DType::required(self.dtype, "dtype")?, self.rows, self.columns)
            .set_if(given(self.ld_input), ArgMax::leading_dimension)
            .set_if(self.workspace_limit.get("workspace_limit")?, ArgMax::workspace_limit))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.rows]))
    }
}

/// output = activation(input) * up, which is SwiGLU or GeGLU.
///
/// Arguments: "input", "up" and "output".
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_gate {
    /// KP_GATE_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// KP_SILU, KP_GELU or KP_GELU_ERF. Required.
    pub activation: kp_activation,
    /// Those of the output.
    pub rows: usize,
    /// The length of a row of the output.
    pub columns: usize,
    /// The elements from one row of either input to the next. By default rows have no gaps.
    pub ld_input: usize,
    /// Likewise for the output.
    pub ld_output: usize,
    /// There is no "up": each row of the input holds the gate's columns, and then those of the up projection.
    pub halves: kp_bool,
    /// Must be 0.
    pub reserved: u32,
}

impl BuiltIn for kp_gate {
    fn schema(&self) -> &'static Schema {
        &rows::GATE_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let Self { rows, columns, .. } = *self;
        let dtype = DType::required(self.dtype, "dtype")?;
        let activation = Activation::required(self.activation, "activation")?;
        let (gate, width) = match self.halves {
            0 => (Gate::new(dtype, rows, columns, activation), columns),
            _ => (Gate::halves(dtype, rows, columns, activation), columns.saturating_mul(2)),
        };
        let (input, output) = (given(self.ld_input), given(self.ld_output));
        Ok(gate.leading_dimensions(input.unwrap_or(width), output.unwrap_or(columns)))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.rows, self.columns]))
    }
}

/// The rows of a table that ids on the device name. An id that is no row of the table gives zeros.
///
/// Arguments: "table" `[entries, columns]`, "ids", which are KP_S32, and "output" `[ids, columns]`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_embedding {
    /// KP_EMBEDDING_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// Must be 0.
    pub reserved: u32,
    /// How many there are.
    pub ids: usize,
    /// The rows of the table.
    pub entries: usize,
    /// The length of a row.
    pub columns: usize,
    /// The elements from one row of the table to the next. By default rows have no gaps.
    pub ld_table: usize,
    /// Likewise for the output.
    pub ld_output: usize,
}

impl BuiltIn for kp_embedding {
    fn schema(&self) -> &'static Schema {
        &rows::EMBEDDING_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let [table, output] = [self.ld_table, self.ld_output].map(|ld| given(ld).unwrap_or(self.columns));
        Ok(Embedding::new(DType::required(self.dtype, "dtype")?, self.ids, [self.entries, self.columns])
            .leading_dimensions(table, output))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.ids, self.columns]))
    }
}

/// Turns each row into 8-bit numbers and a scale: the "a" and the "scale_a" of a kp_gemm. The scale is the greatest
/// magnitude over that of the output's type.
///
/// Arguments: "input", "output", and "scales", which are floats.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_quantize {
    /// KP_QUANTIZE_HEAD.
    pub head: kp_problem,
    /// The input's: KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// KP_S8, KP_E4M3 or KP_E5M2. Required.
    pub output_dtype: kp_dtype,
    /// Those of the input and of the output.
    pub rows: usize,
    /// The length of a row.
    pub columns: usize,
    /// The elements from one row of the input to the next. By default rows have no gaps.
    pub ld_input: usize,
    /// Likewise for the output.
    pub ld_output: usize,
    /// KP_SCALES_ROWS, which is the default, or KP_SCALES_GROUPS.
    pub scales: kp_scales,
    /// Must be 0.
    pub reserved: u32,
}

impl BuiltIn for kp_quantize {
    fn schema(&self) -> &'static Schema {
        &rows::QUANTIZE_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let (dtype, output_dtype) =
            (DType::required(self.dtype, "dtype")?, DType::required(self.output_dtype, "output_dtype")?);
        let [input, output] = [self.ld_input, self.ld_output].map(|ld| given(ld).unwrap_or(self.columns));
        Ok(Quantize::new(dtype, self.rows, self.columns, output_dtype)
            .leading_dimensions(input, output)
            .set_if(Scales::optional(self.scales, "scales")?, Quantize::scales))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.rows, self.columns]))
    }
}
