//! The description of a convolution.

mod lowering;
pub mod variables;

use super::{
    VECTOR_BYTES,
    activation::Activator,
    signature,
    window::{Sizes, Window},
};
use crate::{
    error::Result,
    types::{Activation, Algorithm, DType, TensorLayout},
};

/// `output = activation(alpha * conv(input, weight) + bias + residual)`, in one to three dimensions,
/// with PyTorch's meaning.
///
/// Shapes are written as PyTorch writes them, channels second, however the tensors are stored. A
/// geometry takes one number for all spatial dimensions, or one for each.
///
/// ```
/// use kernelpack::{Activation, Conv, DType, TensorLayout};
///
/// let stem = Conv::new(DType::F16, TensorLayout::Nhwc, &[8, 3, 224, 224], &[64, 3, 7, 7])
///     .stride(&[2])
///     .padding(&[3])
///     .activation(Activation::Relu);
/// assert_eq!(stem.output_shape()?, [8, 64, 112, 112]);
/// # Ok::<(), kernelpack::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Conv {
    dtype: DType,
    output: Option<DType>,
    layout: TensorLayout,
    window: Window,
    weight: Sizes,
    /// Only a transposed convolution is told its groups.
    transposed_groups: Option<u64>,
    slice: Option<[u64; 2]>,
    alpha: f64,
    activation: Activator,
    has_filter_scales: bool,
    algorithms: u64,
    is_prepared: bool,
    alignments: [u64; 3],
    workspace_limit: u64,
}

const fn bit(algorithm: Algorithm) -> u64 {
    1 << algorithm as u32
}

impl Conv {
    /// The workspace that a plan may ask for, unless [`Conv::workspace_limit`] says otherwise.
    /// Winograd can come near it, and so can a copy of a large input.
    pub const DEFAULT_WORKSPACE_BYTES: usize = 512 << 20;

    /// An `input` of shape `[N, C, ...]` and a `weight` of shape `[K, C / groups, ...]`, which also
    /// gives the number of groups.
    pub fn new(dtype: DType, layout: TensorLayout, input: &[usize], weight: &[usize]) -> Self {
        Self {
            dtype,
            output: None,
            layout,
            window: Window::new(input),
            weight: Sizes::new(weight),
            transposed_groups: None,
            slice: None,
            alpha: 1.0,
            activation: Activator::new(Activation::Identity),
            has_filter_scales: false,
            // In half precision Winograd loses accuracy that the caller must agree to.
            algorithms: if dtype == DType::F32 {
                u32::MAX.into()
            } else {
                u64::from(u32::MAX) & !bit(Algorithm::Winograd)
            },
            is_prepared: false,
            alignments: [VECTOR_BYTES; 3],
            workspace_limit: Self::DEFAULT_WORKSPACE_BYTES as u64,
        }
    }

    /// The transpose of a convolution, as in PyTorch's `ConvTranspose2d`: each input pixel adds its window to the
    /// output, and the padding is then cut off that. It has tables of its own, and takes no upsampling.
    ///
    /// Its workspace has no limit by default: in `nchw`, only a scalar kernel can do without a copy of the input.
    ///
    /// The `weight` has the shape `[C, K / groups, ...]`, and in `nhwc` is stored as `[C, ..., K / groups]`.
    ///
    /// ```
    /// use kernelpack::{Conv, DType, TensorLayout};
    ///
    /// let up = Conv::transposed(DType::F16, TensorLayout::Nchw, &[8, 128, 7, 7], &[128, 64, 3, 3], 1);
    /// assert_eq!(up.stride(&[2]).padding(&[1]).output_padding(&[1]).output_shape()?, [8, 64, 14, 14]);
    /// # Ok::<(), kernelpack::Error>(())
    /// ```
    pub fn transposed(
        dtype: DType,
        layout: TensorLayout,
        input: &[usize],
        weight: &[usize],
        groups: usize,
    ) -> Self {
        let conv = Self::new(dtype, layout, input, weight).output_padding(&[0]).workspace_limit(usize::MAX);
        Self { transposed_groups: Some(groups as u64), ..conv }
    }

    /// The window's step; 1 by default.
    pub fn stride(mut self, stride: &[usize]) -> Self {
        self.window.stride = Sizes::new(stride);
        self
    }

    /// The zeros on both sides of the input; none by default.
    pub fn padding(mut self, padding: &[usize]) -> Self {
        self.window.padding = Sizes::new(padding);
        self
    }

    /// The zeros behind the input, where they are not as many as [those in front](Conv::padding).
    pub fn padding_end(mut self, padding: &[usize]) -> Self {
        self.window.padding_end = Some(Sizes::new(padding));
        self
    }

    /// The pixels that a [transposed](Conv::transposed) convolution adds to the end of its output; none by default.
    /// They are fewer than the stride or the dilation.
    pub fn output_padding(mut self, padding: &[usize]) -> Self {
        self.window.output_padding = Some(Sizes::new(padding));
        self
    }

    /// The distance between the window's taps; 1 by default.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.window.dilation = Sizes::new(dilation);
        self
    }

    /// Repeats each input pixel so many times before the padding and the convolution, without ever
    /// storing the larger tensor.
    pub fn upsample(mut self, factor: &[usize]) -> Self {
        self.window.upsample = Sizes::new(factor);
        self
    }

    /// Writes the output's channels from `first` on, in a tensor of `total` channels, and leaves
    /// its other channels alone. That makes a concatenation free. A residual is not sliced.
    pub fn output_channels(self, first: usize, total: usize) -> Self {
        Self { slice: Some([first as u64, total as u64]), ..self }
    }

    /// The type of the output and the residual, as in [`Gemm::output`](crate::Gemm::output).
    pub fn output(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// The factor of the sums; 1 by default.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// What is applied last.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Activator::new(activation), ..self }
    }

    /// Makes the activation a clamp between two bounds, which may be infinite. A NaN stays a NaN.
    pub fn clamp(self, least: f64, most: f64) -> Self {
        Self { activation: Activator::clamp(least, most), ..self }
    }

    /// Makes the activation a leaky ReLU, with this factor for negative values.
    pub fn leaky_relu(self, slope: f64) -> Self {
        Self { activation: Activator::leaky_relu(slope), ..self }
    }

    /// Gives the weight's scale, the operand `scale_b`, a value for each of the K filters, as networks that are
    /// quantised by channel have it. The type must be `s8`, and so must the output's.
    pub fn filter_scales(self) -> Self {
        Self { has_filter_scales: true, ..self }
    }

    /// Allows only this algorithm. Planning fails if it cannot take the problem.
    pub fn force(self, algorithm: Algorithm) -> Self {
        Self { algorithms: bit(algorithm), ..self }
    }

    /// Rules an algorithm out.
    pub fn forbid(self, algorithm: Algorithm) -> Self {
        Self { algorithms: self.algorithms & !bit(algorithm), ..self }
    }

    /// Lets an algorithm compete. By default all do, but Winograd only in `f32`.
    pub fn permit(self, algorithm: Algorithm) -> Self {
        Self { algorithms: self.algorithms | bit(algorithm), ..self }
    }

    /// Promises that the caller has repacked or transformed filters and offset tables computed once, and keeps
    /// them for every launch. Otherwise each launch computes its own, in the workspace.
    pub fn prepared(self) -> Self {
        Self { is_prepared: true, ..self }
    }

    /// As [`Gemm::alignments`](crate::Gemm::alignments).
    pub fn alignments(self, input: u64, weight: u64, output: u64) -> Self {
        Self { alignments: [input, weight, output], ..self }
    }

    /// The most workspace that the plan may ask for. Every problem can be planned with none.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes as u64, ..self }
    }

    /// The output's shape, `[N, K, ...]`.
    pub fn output_shape(&self) -> Result<Vec<usize>> {
        let (geometry, channels) = self.geometry()?;
        Ok(geometry.output_shape(channels.filters))
    }

    /// The name of the tables for a type and a layout, such as `conv/f16/nhwc`.
    #[doc(hidden)]
    pub fn signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("conv", dtype, layout)
    }

    /// The same for a transposed convolution, such as `conv-transpose/f16/nhwc`.
    #[doc(hidden)]
    pub fn transposed_signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("conv-transpose", dtype, layout)
    }
}
