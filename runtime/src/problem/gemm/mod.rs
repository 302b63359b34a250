//! The description of a matrix product.

use super::{
    Call, Operand, Problem, VECTOR_BYTES, alignment, check, output_type, revision::Additions, signature, size,
};
use crate::{
    error::Result,
    format::Var,
    types::{Activation, DType, Layout},
};

/// `C = activation(alpha * A B + beta * C + bias)`, with row-major A `[m, k]`, B `[k, n]` and C
/// `[m, n]`, and one bias for each column.
///
/// ```
/// use kernelpack::{Activation, DType, Gemm, Layout};
///
/// // A linear layer on 16 tokens; its weights are stored as `[n, k]`.
/// let layer = Gemm::new(DType::F16, 16, 11008, 4096).layout(Layout::NT).activation(Activation::Silu);
/// ```
///
/// Sizes and leading dimensions go up to 2³¹ - 1; a matrix may hold more elements than that.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    dtype: DType,
    output: Option<DType>,
    layout: Layout,
    m: u64,
    n: u64,
    k: u64,
    batch: u64,
    leading: Option<[u64; 3]>,
    batch_strides: Option<[u64; 3]>,
    alignments: [u64; 3],
    alpha: f64,
    beta: f64,
    activation: Activation,
    workspace_limit: u64,
}

impl Gemm {
    /// The workspace that a plan may ask for, unless [`Gemm::workspace_limit`] says otherwise.
    pub const DEFAULT_WORKSPACE_BYTES: usize = 32 << 20;

    /// `C = A B` on densely stored matrices of `dtype`.
    pub const fn new(dtype: DType, m: usize, n: usize, k: usize) -> Self {
        Self {
            dtype,
            output: None,
            layout: Layout::NN,
            m: m as u64,
            n: n as u64,
            k: k as u64,
            batch: 1,
            leading: None,
            batch_strides: None,
            alignments: [VECTOR_BYTES; 3],
            alpha: 1.0,
            beta: 0.0,
            activation: Activation::Identity,
            workspace_limit: Self::DEFAULT_WORKSPACE_BYTES as u64,
        }
    }

    /// The product that BLAS describes with `transa`, `transb` (as a layout), `m`, `n` and `k`, on
    /// column-major matrices.
    ///
    /// A column-major C is the row-major `Cᵀ = Bᵀ Aᵀ`, and that is the problem returned. So wherever
    /// it takes A and B, or something for each of them, **give BLAS's B first**.
    pub const fn column_major(dtype: DType, transposes: Layout, m: usize, n: usize, k: usize) -> Self {
        Self::new(dtype, n, m, k).layout(Layout::new(transposes.b_transposed(), transposes.a_transposed()))
    }

    /// How A and B are stored. The default is [`Layout::NN`].
    pub const fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// The type of C: one of [`DType::outputs`], by default the first.
    ///
    /// `s32` is exact: it takes whole numbers for alpha and beta, and no bias, scale or activation. It wraps
    /// round where it overflows, which a sum of 131,072 products or more can.
    /// `s8` is rounded to the nearest even number and saturated.
    pub const fn output(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// The factor of the product; 1 by default. If it is 0, A and B are not read.
    pub const fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The factor of the old C; 0 by default, and then C is not read.
    pub const fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// What is applied last.
    pub const fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Elements from one stored row to the next. By default rows have no gaps. A matrix of one row may
    /// have less than that row's length.
    pub const fn leading_dimensions(self, a: usize, b: usize, c: usize) -> Self {
        Self { leading: Some([a as u64, b as u64, c as u64]), ..self }
    }

    /// The number of independent products; 1 by default. They share the bias and the scales.
    pub const fn batch(self, count: usize) -> Self {
        Self { batch: count as u64, ..self }
    }

    /// Elements from one matrix of a batch to the next. By default they follow each other. A stride
    /// of 0 shares A or B among all products.
    pub const fn batch_strides(self, a: usize, b: usize, c: usize) -> Self {
        Self { batch_strides: Some([a as u64, b as u64, c as u64]), ..self }
    }

    /// Promises that each buffer's address is a multiple of this many bytes; 16 by default, which
    /// holds for any whole allocation. An address is a multiple of itself, so it can be given too.
    pub const fn alignments(self, a: u64, b: u64, c: u64) -> Self {
        Self { alignments: [a, b, c], ..self }
    }

    /// The most workspace that the plan may ask for. Every problem can be planned with none.
    pub const fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes as u64, ..self }
    }

    /// The name of the tables for a type and a layout, such as `gemm/f16/NT`.
    #[doc(hidden)]
    pub fn signature(dtype: DType, layout: Layout) -> &'static str {
        signature!("gemm", dtype, layout, [Layout::NN => "NN", Layout::NT => "NT", Layout::TN => "TN", Layout::TT => "TT"])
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
        let leading = size(matrix.leading_name, self.leading.and_then(pick).unwrap_or(columns))?;
        // Frameworks give a lone row any stride, often 0 or 1, since it is never used.
        let leading = if rows <= 1 { leading.max(columns) } else { leading };
        check(leading >= columns, matrix.leading_name, leading, "at least the length of a stored row")?;
        let is_empty = rows == 0 || columns == 0 || self.batch == 0;
        let span = if is_empty { 0 } else { (rows - 1) * leading + columns };
        let (stride, before_last) = if self.batch > 1 {
            let stride = self.batch_strides.and_then(pick).unwrap_or(rows * leading);
            (stride, stride.saturating_mul(self.batch - 1))
        } else {
            (0, 0)
        };
        let (end, bytes) = (before_last.saturating_add(span), u64::from(dtype.bytes()));
        let fits = end < (1 << 62) >> bytes.trailing_zeros();
        check(fits, matrix.stride_name, stride, "small enough that the buffer has under 2^62 bytes")?;
        let elements = if is_empty { 0 } else { end };
        if matrix.operand == variables::C && self.batch > 1 && !is_empty {
            let interleaved = stride >= columns && leading >= before_last + columns;
            check(
                stride >= span || interleaved,
                matrix.stride_name,
                stride,
                "such that no two outputs overlap",
            )?;
        }

        let address = alignment(pick(self.alignments).unwrap_or(0)).max(bytes);
        let steps = if rows > 1 { stride | leading } else { stride };
        call.set(matrix.leading, leading);
        call.set(matrix.stride, stride);
        call.set(matrix.alignment, alignment(address | (steps * bytes)));
        let operand =
            Operand { name: matrix.name, dtype, elements, alignment: address as u32, optional: false };
        call.set_operand(matrix.operand, operand);
        Ok(())
    }
}

/// Raise the revision in [`variables::SCHEMA`] with each.
const ADDITIONS: Additions = Additions { activations: &[(Activation::GeluErf, 2)], ..Additions::NONE };

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Gemm {
    fn at(self, [a, b, c]: [u64; 3]) -> Self {
        self.alignments(a, b, c)
    }

    #[inline]
    fn lower(&self, call: &mut Call) -> Result<()> {
        use variables::*;
        call.begin(&SCHEMA, Self::signature(self.dtype, self.layout));
        let (m, n, k) = (size("m", self.m)?, size("n", self.n)?, size("k", self.k)?);
        let batch = size("the batch", self.batch)?;
        let input = self.dtype.storage();
        let output = output_type(self.dtype, self.output, [self.alpha, self.beta], self.activation)?;
        let (a_rows, a_columns) = if self.layout.a_transposed() { (k, m) } else { (m, k) };
        let (b_rows, b_columns) = if self.layout.b_transposed() { (n, k) } else { (k, n) };
        self.lower_matrix(&MATRIX_A, input, a_rows, a_columns, call)?;
        self.lower_matrix(&MATRIX_B, input, b_rows, b_columns, call)?;
        self.lower_matrix(&MATRIX_C, output, m, n, call)?;
        call.allow_bias_and_scales(output, n);
        call.needs_revision(ADDITIONS.product(self.dtype, output, self.activation));

        call.scalars = [self.alpha, self.beta, 0.0, 0.0];
        call.set(M, m);
        call.set(N, n);
        // An empty sum reads neither A nor B, which is what BLAS promises for alpha = 0.
        call.set(K, if self.alpha == 0.0 { 0 } else { k });
        call.set(BATCH, batch);
        call.set(OUTPUT_TYPE, output as u64);
        call.set(BIAS_TYPE, output.bias() as u64);
        call.set(LD_RESIDUAL, n);
        call.set(STRIDE_RESIDUAL, if batch > 1 { m * n } else { 0 });
        call.set(ACTIVATION, self.activation as u64);
        call.set(Var::WORKSPACE_LIMIT, self.workspace_limit);
        Ok(())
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

/// The variables, operands and scalars of a GEMM. Packs refer to them by these numbers.
#[allow(missing_docs, reason = "the rest are as in `Gemm`")]
pub mod variables {
    use crate::{
        format::{Access, Var},
        problem::{
            operands,
            schema::{KeyDefault, OperandSpec, Schema, ShapeKey},
        },
    };

    pub const M: Var = Var(4);
    pub const N: Var = Var(5);
    /// 0 if alpha is.
    pub const K: Var = Var(6);
    pub const BATCH: Var = Var(7);
    pub const LDA: Var = Var(8);
    pub const LDB: Var = Var(9);
    pub const LDC: Var = Var(10);
    /// Like the other two, in elements, and 0 without a batch.
    pub const STRIDE_A: Var = Var(11);
    pub const STRIDE_B: Var = Var(12);
    pub const STRIDE_C: Var = Var(13);
    /// Like the other two, the power of two up to 16 that divides the address of every row.
    pub const ALIGN_A: Var = Var(14);
    pub const ALIGN_B: Var = Var(15);
    pub const ALIGN_C: Var = Var(16);
    /// A `DType`'s number.
    pub const OUTPUT_TYPE: Var = Var(17);
    /// An `Activation`'s number.
    pub const ACTIVATION: Var = Var(18);
    /// A `DType`'s number: the type of both biases.
    pub const BIAS_TYPE: Var = Var(19);
    /// In elements. Below 2^31, as the other leading dimensions are.
    pub const LD_RESIDUAL: Var = Var(20);
    /// In elements, and 0 without a batch.
    pub const STRIDE_RESIDUAL: Var = Var(21);
    /// 1 if a row's bits must not depend on `M` or `BATCH`, else 0. A configuration whose sums or whose legality
    /// depend on them is guarded by this being 0.
    pub const IS_BATCH_INVARIANT: Var = Var(22);
    /// 1 if no work that still runs on the stream writes B, else 0.
    pub const HAS_CONSTANT_WEIGHTS: Var = Var(23);
    /// 1 if fp8 products may be summed without promotion to f32, else 0.
    pub const HAS_FAST_ACCUMULATION: Var = Var(24);

    /// The variables that a pinned shape fixes.
    pub const SHAPE: [Var; 4] = [M, N, K, BATCH];
    /// The name of each variable.
    #[rustfmt::skip]
    pub const NAMES: [&str; 25] = [
        "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "m", "n", "k", "batch",
        "lda", "ldb", "ldc", "stride_a", "stride_b", "stride_c", "align_a", "align_b", "align_c",
        "output_type", "activation", "bias_type", "ld_residual", "stride_residual", "is_batch_invariant",
        "has_constant_weights", "has_fast_accumulation",
    ];

    pub const A: u8 = operands::INPUT;
    pub const B: u8 = operands::WEIGHT;
    pub const C: u8 = operands::OUTPUT;
    pub const BIAS: u8 = operands::BIAS;
    pub const SCALE_A: u8 = operands::INPUT_SCALE;
    pub const SCALE_B: u8 = operands::WEIGHT_SCALE;
    pub const RESIDUAL: u8 = operands::RESIDUAL;
    pub const ROW_BIAS: u8 = operands::ROW_BIAS;
    /// The name of each operand.
    pub const OPERANDS: [&str; 8] = ["a", "b", "c", "bias", "scale_a", "scale_b", "residual", "row_bias"];

    pub const ALPHA: u8 = 0;
    pub const BETA: u8 = 1;

    const SIZE: KeyDefault = KeyDefault::Required { example: "[1024, 4096]" };

    pub static SCHEMA: Schema = Schema {
        name: "gemm",
        revision: 2,
        variants: None,
        variables: &NAMES,
        shape: &SHAPE,
        keys: &[
            ShapeKey::count("m", M, SIZE),
            ShapeKey::count("n", N, SIZE),
            ShapeKey::count("k", K, SIZE),
            ShapeKey::count("batch", BATCH, KeyDefault::Value(1)),
        ],
        operands: &[
            OperandSpec::new("a", "A", A, Access::In),
            OperandSpec::new("b", "B", B, Access::In),
            OperandSpec::new("c", "C", C, Access::InOut),
            operands::BIAS_SPEC,
            operands::INPUT_SCALE_SPEC,
            operands::WEIGHT_SCALE_SPEC,
            OperandSpec::new("residual", "the residual", RESIDUAL, Access::In),
            operands::ROW_BIAS_SPEC,
        ],
        scalars: &["alpha", "beta"],
        to_recordable: None,
    };
}
