//! The description of a matrix product.

mod gated;
mod grouped;
mod lowering;
mod quantized;
mod scaled;
pub mod variables;
mod variant;

use self::variant::Specials;
use super::{VECTOR_BYTES, activation::Activator, signature};
use crate::types::{Activation, DType, Layout};

/// `C = activation(alpha * A B + beta * C + bias + row_bias + residual)`, with row-major A `[m, k]`, B `[k, n]`
/// and C `[m, n]`.
///
/// The last three are added if the operands have them: `bias` has a value for each column, `row_bias` one for
/// each row, and `residual` is a matrix like C.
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
    activation: Activator,
    workspace_limit: u64,
    options: Options,
    specials: Option<Specials>,
}

/// What most problems leave as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Options {
    bias_type: Option<DType>,
    factor_type: Option<DType>,
    has_pointer_arrays: bool,
    residual_leading: Option<u64>,
    residual_stride: Option<u64>,
    is_batch_invariant: bool,
    has_constant_weights: bool,
    has_fast_accumulation: bool,
}

impl Options {
    const NONE: Self = Self {
        bias_type: None,
        factor_type: None,
        has_pointer_arrays: false,
        residual_leading: None,
        residual_stride: None,
        is_batch_invariant: false,
        has_constant_weights: false,
        has_fast_accumulation: false,
    };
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
            activation: Activator::new(Activation::Identity),
            workspace_limit: Self::DEFAULT_WORKSPACE_BYTES as u64,
            options: Options::NONE,
            specials: None,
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
    /// `s32` is exact: it takes whole numbers for alpha and beta, and no bias, residual, scale or activation. It
    /// wraps round where it overflows, which a sum of 131,072 products or more can.
    /// `s8` is rounded to the nearest even number and saturated.
    ///
    /// An 8-bit product can also write the types of one [with scales](Gemm::scales), and is then one of those.
    pub const fn output(self, dtype: DType) -> Self {
        let may_be_scaled = self.dtype.bytes() == 1;
        Self { output: Some(dtype), ..if may_be_scaled { self.with(self.specials()) } else { self } }
    }

    /// The type of both biases: by default the output's [bias type](DType::bias). Beside an `f16` or `bf16`
    /// output it may be `f32`.
    pub const fn bias_type(mut self, dtype: DType) -> Self {
        self.options.bias_type = Some(dtype);
        self
    }

    /// The factor of the product; 1 by default. If it is 0, A and B are not read.
    pub const fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The factor of the old C; 0 by default, and then C is not read.
    pub const fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// Takes alpha and beta from two operands on the device, of one element each, which only the kernel reads.
    /// So a graph sees their values at each replay. They replace those of [`Gemm::alpha`] and [`Gemm::beta`].
    ///
    /// Their type is `s32` for an `s32` output, `f64` for `f64`, and else `f32`; beside `f16` inputs it may be `f16`.
    /// If such an alpha is 0, A and B are read, but nothing of them reaches C.
    pub const fn device_factors(mut self, dtype: DType) -> Self {
        self.options.factor_type = Some(dtype);
        self
    }

    /// What is applied last.
    pub const fn activation(self, activation: Activation) -> Self {
        Self { activation: Activator::new(activation), ..self }
    }

    /// Makes the activation a clamp between two bounds, which may be infinite. A NaN stays a NaN.
    pub const fn clamp(self, least: f64, most: f64) -> Self {
        Self { activation: Activator::clamp(least, most), ..self }
    }

    /// Makes the activation a leaky ReLU, with this factor for negative values.
    pub const fn leaky_relu(self, slope: f64) -> Self {
        Self { activation: Activator::leaky_relu(slope), ..self }
    }

    /// Elements from one stored row to the next. By default rows have no gaps. A matrix of one row may
    /// have less than that row's length.
    pub const fn leading_dimensions(self, a: usize, b: usize, c: usize) -> Self {
        Self { leading: Some([a as u64, b as u64, c as u64]), ..self }
    }

    /// The number of independent products; 1 by default. They share the biases and the scales.
    pub const fn batch(self, count: usize) -> Self {
        Self { batch: count as u64, ..self }
    }

    /// Elements from one matrix of a batch to the next. By default they follow each other. A stride
    /// of 0 shares A or B among all products.
    pub const fn batch_strides(self, a: usize, b: usize, c: usize) -> Self {
        Self { batch_strides: Some([a as u64, b as u64, c as u64]), ..self }
    }

    /// Makes the operands A, B and C arrays of `u64` on the device, with the address of each matrix of the batch.
    /// Only the kernel reads them. [`Gemm::alignments`] is then a promise about those addresses, which nothing
    /// checks, and the batch strides do not count.
    ///
    /// # Safety
    ///
    /// In every launch of the problem, each address is that of a whole matrix which is so aligned and lives until the
    /// work has run. Nothing else touches a matrix of C until then, and it overlaps no other matrix.
    pub const unsafe fn pointer_arrays(mut self) -> Self {
        self.options.has_pointer_arrays = true;
        self
    }

    /// Elements from one row of the residual to the next. By default its rows have no gaps, whatever C's have.
    pub const fn residual_leading_dimension(mut self, elements: usize) -> Self {
        self.options.residual_leading = Some(elements as u64);
        self
    }

    /// Elements from one residual of a batch to the next. By default they follow each other. A stride of 0
    /// shares one among all products.
    pub const fn residual_batch_stride(mut self, elements: usize) -> Self {
        self.options.residual_stride = Some(elements as u64);
        self
    }

    /// Asks that the bits of a row of C do not depend on m, on the batch, or on where the row is among the others.
    ///
    /// That holds between calls with the same packs and kind of GPU that agree in all else, alignments included.
    /// One kernel then serves every m, so most run slower. A transposed A counts as unaligned.
    pub const fn batch_invariant(mut self, is_invariant: bool) -> Self {
        self.options.is_batch_invariant = is_invariant;
        self
    }

    /// Declares that no work which may still be running on the stream writes B. A kernel that overlaps the one
    /// before it may then fetch B early. If B is written after all, the product may be of its old values.
    pub const fn constant_weights(mut self, are_constant: bool) -> Self {
        self.options.has_constant_weights = are_constant;
        self
    }

    /// Permits fp8 products to be summed on the tensor cores alone, which may keep only 13 bits of a sum's
    /// fraction. The error then grows with k. It does nothing for other types.
    pub const fn fast_accumulation(mut self, is_permitted: bool) -> Self {
        self.options.has_fast_accumulation = is_permitted;
        self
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
}
