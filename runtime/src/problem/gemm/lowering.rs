//! Checks a matrix product, and writes it into a call.

use super::{
    Gemm, Options, variables,
    variables::{INDIRECTION_REVISION, PIECEWISE_REVISION, RESIDUAL_REVISION},
};
use crate::{
    error::{Error, Result},
    format::Var,
    problem::{
        Call, Operand, Problem, alignment, check, operands, output_type,
        revision::{Additions, later_activations},
        size,
    },
    types::DType,
};

impl Gemm {
    #[inline(always)]
    pub(super) fn lower_plain(&self, call: &mut Call) -> Result<()> {
        call.begin(&variables::SCHEMA, Self::signature(self.dtype, self.layout));
        let output = output_type(self.dtype, self.output, [self.alpha, self.beta], self.activation.function)?;
        call.needs_revision(ADDITIONS.product(self.dtype, output, self.activation.function));
        self.lower_product(output, call)
    }

    /// What every variant has, in a call that has begun.
    #[inline(always)]
    pub(super) fn lower_product(&self, output: DType, call: &mut Call) -> Result<()> {
        use variables::*;
        let (m, n, k) = (size("m", self.m)?, size("n", self.n)?, size("k", self.k)?);
        let (batch, input) = (size("the batch", self.batch)?, self.dtype.storage());
        let (a_rows, a_columns) = if self.layout.a_transposed() { (k, m) } else { (m, k) };
        let (b_rows, b_columns) = if self.layout.b_transposed() { (n, k) } else { (k, n) };
        self.lower_matrix(&MATRIX_A, input, a_rows, a_columns, call)?;
        self.lower_matrix(&MATRIX_B, input, b_rows, b_columns, call)?;
        self.lower_matrix(&MATRIX_C, output, m, n, call)?;
        self.allow_addends(output, output.bias(), call);

        call.scalars = self.activation.scalars(self.alpha, self.beta)?;
        call.set(M, m);
        call.set(N, n);
        // An empty sum reads neither A nor B, which is what BLAS promises for alpha = 0.
        call.set(K, if self.alpha == 0.0 { 0 } else { k });
        call.set(BATCH, batch);
        call.set(OUTPUT_TYPE, output as u64);
        call.set(ACTIVATION, self.activation.function as u64);
        call.set(Var::WORKSPACE_LIMIT, self.workspace_limit);
        if self.options == Options::NONE { Ok(()) } else { self.lower_options(output, call) }
    }

    /// Checks the leading dimension and the batch stride that may be `given` for matrices of `rows` and `columns`.
    #[inline(always)]
    fn strides(
        &self,
        [leading_name, stride_name]: [&'static str; 2],
        [given_leading, given_stride]: [Option<u64>; 2],
        dtype: DType,
        rows: u64,
        columns: u64,
    ) -> Result<Strides> {
        let most = (1 << 62) >> dtype.bytes().trailing_zeros();
        // One dense matrix is the common case, and has little that could be wrong.
        if given_leading.is_none() && self.batch == 1 && rows * columns < most {
            return Ok(Strides {
                leading: columns,
                stride: 0,
                span: rows * columns,
                elements: rows * columns,
            });
        }
        let leading = size(leading_name, given_leading.unwrap_or(columns))?;
        // Frameworks give a lone row any stride, often 0 or 1, since it is never used.
        let leading = if rows <= 1 { leading.max(columns) } else { leading };
        check(leading >= columns, leading_name, leading, "at least the length of a stored row")?;
        let is_empty = rows == 0 || columns == 0 || self.batch == 0;
        let span = if is_empty { 0 } else { (rows - 1) * leading + columns };
        let (stride, before_last) = if self.batch > 1 {
            let stride = given_stride.unwrap_or(rows * leading);
            (stride, stride.saturating_mul(self.batch - 1))
        } else {
            (0, 0)
        };
        let end = before_last.saturating_add(span);
        check(end < most, stride_name, stride, "small enough that the buffer has under 2^62 bytes")?;
        Ok(Strides { leading, stride, span, elements: if is_empty { 0 } else { end } })
    }

    /// Checks A, B or C, which has `rows` and `columns` as it is stored, and enters it in the call.
    #[inline(always)]
    fn lower_matrix(
        &self,
        matrix: &Matrix,
        dtype: DType,
        rows: u64,
        columns: u64,
        call: &mut Call,
    ) -> Result<()> {
        let pick = |values: [u64; 3]| values.get(usize::from(matrix.operand)).copied();
        let is_strided = !self.options.has_pointer_arrays;
        let given = [
            self.leading.and_then(pick),
            if is_strided { self.batch_strides.and_then(pick) } else { Some(0) },
        ];
        let Strides { leading, stride, span, elements } =
            self.strides([matrix.leading_name, matrix.stride_name], given, dtype, rows, columns)?;
        if matrix.operand == variables::C && self.batch > 1 && elements > 0 && is_strided {
            let interleaved = stride >= columns && leading >= elements - span + columns;
            check(
                stride >= span || interleaved,
                matrix.stride_name,
                stride,
                "such that no two outputs overlap",
            )?;
        }

        let bytes = u64::from(dtype.bytes());
        let address = alignment(pick(self.alignments).unwrap_or(0)).max(bytes);
        // Callers lay out the lone rows that an array of pointers names by their leading dimension.
        let steps = if rows > 1 || !is_strided { stride | leading } else { stride };
        call.set(matrix.leading, leading);
        call.set(matrix.stride, stride);
        call.set(matrix.alignment, alignment(address | (steps * bytes)));
        let operand =
            Operand { name: matrix.name, dtype, elements, alignment: address as u32, optional: false };
        call.set_operand(matrix.operand, operand);
        Ok(())
    }

    /// Replaces a valid call's B with one of `[rows, k]`.
    pub(super) fn lower_b(&self, rows: u64, call: &mut Call) -> Result<()> {
        let aligned = call.frame.get(variables::ALIGN_B) as u64;
        self.lower_matrix(&MATRIX_B, self.dtype.storage(), rows, self.k, call)?;
        // Batch invariance may have lowered it.
        call.set(variables::ALIGN_B, aligned.min(call.frame.get(variables::ALIGN_B) as u64));
        Ok(())
    }

    /// Allows a dense residual and the biases, unless the output is exact. C has been checked, so no size overflows.
    #[inline(always)]
    fn allow_addends(&self, output: DType, bias: DType, call: &mut Call) {
        let Self { m, n, batch, .. } = *self;
        call.set(variables::BIAS_TYPE, bias as u64);
        call.set(variables::LD_RESIDUAL, n);
        call.set(variables::STRIDE_RESIDUAL, if batch > 1 { m * n } else { 0 });
        if output != DType::S32 {
            call.allow_bias_and_scales(bias, n);
            call.allow_as(operands::ROW_BIAS_SPEC.words, variables::ROW_BIAS, bias, m);
            call.allow_as(operands::RESIDUAL_SPEC.words, variables::RESIDUAL, output, m * n * batch);
        }
    }

    /// Changes the call of a valid problem as its options say. It is apart, so that other problems do not pay for it.
    #[inline(never)]
    fn lower_options(&self, output: DType, call: &mut Call) -> Result<()> {
        let options = &self.options;
        if let Some(bias) = options.bias_type.map(DType::storage) {
            match (output, bias) {
                (DType::S32, _) => return Err(Error::InexactEpilogue { what: "bias" }),
                _ if bias == output.bias() => {}
                (DType::F16 | DType::Bf16, DType::F32) => call.needs_revision(RESIDUAL_REVISION),
                _ => return Err(Error::UnsupportedBias { bias, output }),
            }
            self.allow_addends(output, bias, call);
        }
        if options.residual_leading.is_some() || options.residual_stride.is_some() {
            self.lower_strided_residual(output, call)?;
        }
        if let Some(dtype) = options.factor_type {
            self.lower_device_factors(dtype.storage(), output, call)?;
        }
        if options.has_pointer_arrays {
            self.lower_pointer_arrays(call);
        }
        if options.is_batch_invariant {
            self.lower_batch_invariance(output, call);
        }
        let is_fp8 = matches!(self.dtype, DType::E4m3 | DType::E5m2);
        call.set(variables::HAS_CONSTANT_WEIGHTS, options.has_constant_weights.into());
        call.set(variables::HAS_FAST_ACCUMULATION, (options.has_fast_accumulation && is_fp8).into());
        Ok(())
    }

    fn lower_strided_residual(&self, output: DType, call: &mut Call) -> Result<()> {
        if output == DType::S32 {
            return Err(Error::InexactEpilogue { what: "residual" });
        }
        let names = ["the leading dimension of the residual", "the batch stride of the residual"];
        let given = [self.options.residual_leading, self.options.residual_stride];
        let Strides { leading, stride, elements, .. } = self.strides(names, given, output, self.m, self.n)?;
        call.set(variables::LD_RESIDUAL, leading);
        call.set(variables::STRIDE_RESIDUAL, stride);
        call.allow_as(operands::RESIDUAL_SPEC.words, variables::RESIDUAL, output, elements);
        call.needs_revision(RESIDUAL_REVISION);
        Ok(())
    }

    fn lower_device_factors(&self, dtype: DType, output: DType, call: &mut Call) -> Result<()> {
        if !self.dtype.factors().contains(&dtype) || (dtype == DType::S32) != (output == DType::S32) {
            return Err(Error::UnsupportedFactors { factors: dtype, input: self.dtype, output });
        }
        for spec in [operands::ALPHA_SPEC, operands::BETA_SPEC] {
            call.set_operand(spec.place, Operand::required(spec.words, dtype, 1));
        }
        call.set(variables::FACTOR_TYPE, dtype as u64);
        call.set(variables::K, self.k);
        call.needs_revision(INDIRECTION_REVISION);
        Ok(())
    }

    /// Puts an array of addresses in the place of each batch of matrices.
    fn lower_pointer_arrays(&self, call: &mut Call) {
        for matrix in [&MATRIX_A, &MATRIX_B, &MATRIX_C] {
            if let Some(Some(operand)) = call.operands.get_mut(usize::from(matrix.operand)) {
                let addresses = if operand.elements == 0 { 0 } else { self.batch };
                *operand = Operand::required(matrix.name, DType::U64, addresses);
            }
        }
        call.set(variables::HAS_POINTER_ARRAYS, 1);
        call.needs_revision(INDIRECTION_REVISION);
    }

    /// Takes m and the batch out of all that decides the choice.
    fn lower_batch_invariance(&self, output: DType, call: &mut Call) {
        let input = self.dtype.storage();
        // A lone row, or a lone matrix, counts as no better aligned than several would be.
        let matrices = [(&MATRIX_A, input), (&MATRIX_B, input), (&MATRIX_C, output)];
        for ((matrix, dtype), stride) in matrices.into_iter().zip(self.batch_strides.unwrap_or_default()) {
            let [leading, aligned] = [matrix.leading, matrix.alignment].map(|var| call.frame.get(var) as u64);
            call.set(
                matrix.alignment,
                alignment(aligned | (leading | stride).wrapping_mul(dtype.bytes().into())),
            );
        }
        if self.layout.a_transposed() {
            // Its rows are m long, so even a leading dimension that was given may follow m.
            call.set(variables::ALIGN_A, input.bytes().into());
        }
        call.stand_ins = INVARIANT_SIZES;
        call.set(variables::IS_BATCH_INVARIANT, 1);
        call.needs_revision(RESIDUAL_REVISION);
    }
}

/// Where the rows of a batch of matrices lie, in elements.
struct Strides {
    leading: u64,
    /// 0 without a batch.
    stride: u64,
    /// From the first element of one matrix to its last.
    span: u64,
    /// The same for the whole batch.
    elements: u64,
}

/// What a tree is asked about a batch-invariant problem. Tiles for this m are fair for decoding and for prompts.
const INVARIANT_SIZES: &[(Var, i64)] = &[(variables::M, 256), (variables::BATCH, 1)];

/// Raise the revision in [`variables::SCHEMA`] with each.
pub(super) const ADDITIONS: Additions =
    Additions { activations: &later_activations(PIECEWISE_REVISION), ..Additions::NONE };

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Gemm {
    fn at(self, &[a, b, c, ..]: &[u64; crate::problem::MAX_OPERANDS]) -> Self {
        if self.options.has_pointer_arrays { self } else { self.alignments(a, b, c) }
    }

    #[inline]
    fn lower(&self, call: &mut Call) -> Result<()> {
        match self.specials {
            None => self.lower_plain(call),
            Some(specials) => specials.lower(self, call),
        }
    }
}

/// Where A, B or C goes in a call, and what errors call it.
struct Matrix {
    name: &'static str,
    leading_name: &'static str,
    stride_name: &'static str,
    operand: u8,
    leading: Var,
    stride: Var,
    alignment: Var,
}

macro_rules! matrix {
    ($name:ident, $leading:ident, $stride:ident, $alignment:ident) => {
        Matrix {
            name: stringify!($name),
            leading_name: concat!("the leading dimension of ", stringify!($name)),
            stride_name: concat!("the batch stride of ", stringify!($name)),
            operand: variables::$name,
            leading: variables::$leading,
            stride: variables::$stride,
            alignment: variables::$alignment,
        }
    };
}

const MATRIX_A: Matrix = matrix!(A, LDA, STRIDE_A, ALIGN_A);
const MATRIX_B: Matrix = matrix!(B, LDB, STRIDE_B, ALIGN_B);
const MATRIX_C: Matrix = matrix!(C, LDC, STRIDE_C, ALIGN_C);
