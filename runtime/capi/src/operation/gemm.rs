//! A matrix product.

use kernelpack::{
    Activation, DType, Gemm, Layout, Problem, Quantization, Scales, WeightFormat,
    format::{Schema, gemm},
};

use super::{
    BuiltIn, SetIf,
    activation::{clamp_bounds, leaky_slope},
    given, kp_problem, refuse_reserved,
};
use crate::{
    status::{Failure, Result},
    values::*,
};

/// c = activation(alpha * a b + beta * c + bias + row_bias + residual), on row-major matrices.
///
/// Arguments: "a", "b" and "c"; optionally "bias" `[n]`, "row_bias" `[m]`, "residual" `[m, n]`, and "scale_a" and
/// "scale_b", which are one float each. Strides are in elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_gemm {
    /// KP_GEMM_HEAD.
    pub head: kp_problem,
    /// The type of a and b. Required.
    pub dtype: kp_dtype,
    /// KP_NN by default.
    pub layout: kp_layout,
    /// The rows of c.
    pub m: usize,
    /// The columns of c.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// 1 by default. If it is 0, a and b are not read.
    pub alpha: kp_optional_factor,
    /// 0 by default, and then c is not read.
    pub beta: kp_optional_factor,
    /// None by default.
    pub activation: kp_activation,
    /// The type of c. By default that of a, but KP_S32 for KP_S8 and KP_BF16 for the 8-bit floats.
    pub output_dtype: kp_dtype,
    /// From one stored row of a to the next. By default rows have no gaps.
    pub lda: usize,
    /// Likewise for b.
    pub ldb: usize,
    /// Likewise for c.
    pub ldc: usize,
    /// Likewise for the residual.
    pub ld_residual: usize,
    /// The number of products, which share the biases and scales. 1 by default.
    pub batch: kp_optional_size,
    /// From one a of a batch to the next. By default they follow each other; 0 shares one.
    pub stride_a: kp_optional_size,
    /// Likewise for b.
    pub stride_b: kp_optional_size,
    /// Likewise for c, which cannot be shared.
    pub stride_c: kp_optional_size,
    /// Likewise for the residual.
    pub stride_residual: kp_optional_size,
    /// The most workspace, in bytes, that a plan may ask for. 32 MiB by default; any problem runs with 0.
    pub workspace_limit: kp_optional_size,
    /// The type of both biases. By default that of c, but KP_F32 for KP_S8. KP_F32 also goes with a half c.
    pub bias_dtype: kp_dtype,
    /// Asks that the bits of a row of c depend neither on m nor on the batch. Most problems then run slower.
    pub batch_invariant: kp_bool,
    /// Declares that no work which may still be running on the stream writes b.
    pub constant_weights: kp_bool,
    /// Permits 8-bit floats to be summed on the tensor cores alone, which loses accuracy as k grows.
    pub fast_accumulation: kp_bool,
    /// If set, alpha and beta are the arguments "alpha" and "beta": one element each of this type, on the device.
    /// That is KP_S32 for such a c, KP_F64 for doubles, and else KP_F32; beside a KP_F16 a it may be KP_F16.
    pub factor_dtype: kp_dtype,
    /// If set, a, b and c are arrays of KP_U64 on the device, with the address of each matrix of the batch. You promise
    /// that every address is a multiple of this many bytes. The batch strides then do not count.
    pub pointer_alignment: u32,
    /// The lower bound of KP_CLAMP. Set both bounds, which may be infinite, or neither for -1 and 1.
    pub clamp_least: kp_optional_factor,
    /// The upper bound.
    pub clamp_most: kp_optional_factor,
    /// The factor of KP_LEAKY_RELU for negative values. 0.01 by default.
    pub leaky_slope: kp_optional_factor,
    /// Makes it c = activation(a gate^T) * (a up^T), which is SwiGLU or GeGLU. The layout must be KP_NT, and b is
    /// `[2 n, k]`: the rows of the two weights alternate, the gate's first. So do the `2 n` values of a bias, which is
    /// the only optional argument. Alpha and the bias apply to both products.
    pub gated: kp_bool,
    /// Must be 0.
    pub reserved: u32,
    /// If set, b is the KP_U32 words that kp_arrange_weights() made of quantised weights of `[n, k]`. The type of a is
    /// KP_F16 or KP_BF16, its rows are aligned to 16 bytes, and the layout is KP_NT.
    pub weight_format: kp_weight_format,
    /// That of those weights, for KP_WEIGHTS_U4 and KP_WEIGHTS_U8. 128 by default.
    pub group_size: u32,
    /// How many floats "scale_a" has, for an 8-bit type in the layout KP_NT. Only 8-bit floats take several along k. With
    /// either kind set, c is KP_BF16 by default, or KP_F16 or KP_F32. From 8-bit floats it may be KP_E4M3, and is then
    /// multiplied last by the optional argument "scale_c".
    pub scales_a: kp_scales,
    /// Likewise for "scale_b", by the rows of b's `[n, k]`.
    pub scales_b: kp_scales,
    /// If set, the m rows are so many groups, each with a b and a bias of its own, and the layout is KP_NT. The argument
    /// "offsets" has the KP_S32 first row of each, and then the end of the last. Other rows of c keep what they held.
    pub groups: usize,
}

impl kp_gemm {
    /// Whether it asks for anything that only the tables of a scaled, grouped or quantised product have.
    #[inline]
    fn is_special(&self) -> bool {
        self.weight_format | self.group_size | self.scales_a | self.scales_b != 0 || self.groups != 0
    }

    #[inline(never)]
    fn with_specials(&self, gemm: Gemm) -> Result<Gemm> {
        let format = WeightFormat::optional(self.weight_format, "weight_format")?;
        if format.is_none() && self.group_size != 0 {
            return Err(Failure::argument("`group_size` is set, but not `weight_format`"));
        }
        let in_groups = |format| Quantization::with_group_size(format, given(self.group_size as usize));
        let [a, b] =
            [Scales::optional(self.scales_a, "scales_a")?, Scales::optional(self.scales_b, "scales_b")?];
        let or_one = |scales: Option<Scales>| scales.unwrap_or(Scales::Tensor);
        Ok(gemm
            .set_if(format.map(in_groups).transpose()?, Gemm::quantized)
            .set_if(a.or(b), |gemm, _| gemm.scales(or_one(a), or_one(b)))
            .set_if(given(self.groups), Gemm::grouped))
    }

    /// The runtime takes the strides of A, B and C together, so those that are left out are worked out here.
    #[inline]
    fn with_strides(&self, gemm: Gemm, layout: Layout) -> Result<Gemm> {
        let Self { m, n, k, lda, ldb, ldc, .. } = *self;
        let strides =
            [self.stride_a.get("stride_a")?, self.stride_b.get("stride_b")?, self.stride_c.get("stride_c")?];
        if lda | ldb | ldc == 0 && strides == [None; 3] {
            return Ok(gemm);
        }
        let stored = |(rows, columns): (usize, usize), leading: usize, stride: Option<usize>| {
            let leading = if leading == 0 { columns } else { leading };
            (leading, stride.unwrap_or(rows.saturating_mul(leading.max(columns))))
        };
        let a = stored(if layout.a_transposed() { (k, m) } else { (m, k) }, lda, strides[0]);
        let b_columns = if self.gated != 0 { n.saturating_mul(2) } else { n };
        let b = stored(if layout.b_transposed() { (b_columns, k) } else { (k, b_columns) }, ldb, strides[1]);
        let c = stored((m, n), ldc, strides[2]);
        Ok(gemm.leading_dimensions(a.0, b.0, c.0).batch_strides(a.1, b.1, c.1))
    }
}

impl BuiltIn for kp_gemm {
    fn schema(&self) -> &'static Schema {
        match *self {
            Self { gated: 1.., .. } => &gemm::GATED_SCHEMA,
            Self { weight_format: 1.., .. } => &gemm::QUANTIZED_SCHEMA,
            Self { groups: 1.., .. } => &gemm::GROUPED_SCHEMA,
            _ if self.is_special() || self.output_dtype == KP_E4M3 => &gemm::SCALED_SCHEMA,
            _ => &gemm::SCHEMA,
        }
    }

    #[inline]
    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let layout = Layout::required(self.layout, "layout")?;
        let activation = Activation::required(self.activation, "activation")?;
        let bounds = clamp_bounds(self.activation, self.clamp_least, self.clamp_most)?;
        let gemm = Gemm::new(DType::required(self.dtype, "dtype")?, self.m, self.n, self.k);
        let gemm = if self.is_special() { self.with_specials(gemm)? } else { gemm }
            .set_if(given(self.gated), |gemm, _| gemm.gated(activation))
            .layout(layout)
            .activation(activation)
            .set_if(bounds, |gemm, (least, most)| gemm.clamp(least, most))
            .set_if(leaky_slope(self.activation, self.leaky_slope)?, Gemm::leaky_relu)
            .batch_invariant(self.batch_invariant != 0)
            .constant_weights(self.constant_weights != 0)
            .fast_accumulation(self.fast_accumulation != 0)
            .set_if(self.alpha.get("alpha")?, Gemm::alpha)
            .set_if(self.beta.get("beta")?, Gemm::beta)
            .set_if(DType::optional(self.output_dtype, "output_dtype")?, Gemm::output)
            .set_if(DType::optional(self.bias_dtype, "bias_dtype")?, Gemm::bias_type)
            .set_if(DType::optional(self.factor_dtype, "factor_dtype")?, Gemm::device_factors)
            .set_if(given(self.pointer_alignment.into()), |gemm, bytes| {
                // SAFETY: a C program vouches for all of its addresses.
                unsafe { gemm.alignments(bytes, bytes, bytes).pointer_arrays() }
            })
            .set_if(self.batch.get("batch")?, Gemm::batch)
            .set_if(given(self.ld_residual), Gemm::residual_leading_dimension)
            .set_if(self.stride_residual.get("stride_residual")?, Gemm::residual_batch_stride)
            .set_if(self.workspace_limit.get("workspace_limit")?, Gemm::workspace_limit);
        self.with_strides(gemm, layout)
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(match self.batch.get("batch")? {
            Some(batch) => kp_sizes::new(&[batch, self.m, self.n]),
            None => kp_sizes::new(&[self.m, self.n]),
        })
    }
}
