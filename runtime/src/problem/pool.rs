//! The description of a pooling.

use super::{
    Call, Problem, VECTOR_BYTES, check, operands, signature,
    window::{Geometry, Sizes, Window},
};
use crate::{
    error::Result,
    types::{DType, TensorLayout},
};

/// The maximum or the average over a sliding window, in one to three dimensions, with PyTorch's
/// meaning. Shapes and geometry are written as for a [`Conv`](crate::Conv).
///
/// Padding never wins a maximum, and a NaN always does.
///
/// ```
/// use kernelpack::{DType, Pool, TensorLayout};
///
/// let pool = Pool::max(DType::F16, TensorLayout::Nhwc, &[8, 64, 112, 112]).window(&[3]).stride(&[2]).padding(&[1]);
/// assert_eq!(pool.output_shape()?, [8, 64, 56, 56]);
/// let global = Pool::average(DType::F16, TensorLayout::Nhwc, &[8, 512, 7, 7]);
/// assert_eq!(global.output_shape()?, [8, 512, 1, 1]);
/// # Ok::<(), kernelpack::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    is_max: bool,
    dtype: DType,
    layout: TensorLayout,
    window: Window,
    extents: Option<Sizes>,
    stride: Option<Sizes>,
    excludes_padding: bool,
    alignments: [u64; 2],
}

impl Pool {
    /// The maximum over each whole image of an `input` of shape `[N, C, ...]`, until a
    /// [window](Pool::window) is given.
    pub fn max(dtype: DType, layout: TensorLayout, input: &[usize]) -> Self {
        Self {
            is_max: true,
            dtype: dtype.storage(),
            layout,
            window: Window::new(input),
            extents: None,
            stride: None,
            excludes_padding: false,
            alignments: [VECTOR_BYTES; 2],
        }
    }

    /// The average, likewise.
    pub fn average(dtype: DType, layout: TensorLayout, input: &[usize]) -> Self {
        Self { is_max: false, ..Self::max(dtype, layout, input) }
    }

    /// The window's taps along each dimension.
    pub fn window(self, window: &[usize]) -> Self {
        Self { extents: Some(Sizes::new(window)), ..self }
    }

    /// The window's step; its own size by default.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: Some(Sizes::new(stride)), ..self }
    }

    /// The padding on both sides of the input, which must be less than the window's extent.
    pub fn padding(mut self, padding: &[usize]) -> Self {
        self.window.padding = Sizes::new(padding);
        self
    }

    /// The distance between the taps of a maximum; 1 by default.
    pub fn dilation(mut self, dilation: &[usize]) -> Self {
        self.window.dilation = Sizes::new(dilation);
        self
    }

    /// Lets the last window hang over the end, as long as it starts before the padding there.
    pub fn ceil_mode(mut self, ceil_mode: bool) -> Self {
        self.window.ceil_mode = ceil_mode;
        self
    }

    /// Makes an average divide by the taps inside the input. By default those in the padding count.
    pub fn exclude_padding(self, excludes_padding: bool) -> Self {
        Self { excludes_padding, ..self }
    }

    /// As [`Gemm::alignments`](crate::Gemm::alignments).
    pub fn alignments(self, input: u64, output: u64) -> Self {
        Self { alignments: [input, output], ..self }
    }

    /// The output's shape, `[N, C, ...]`.
    pub fn output_shape(&self) -> Result<Vec<usize>> {
        self.geometry().map(|geometry| geometry.output_shape(geometry.channels))
    }

    /// The name of the tables for a maximum, such as `max-pool/f16/nhwc`.
    #[doc(hidden)]
    pub fn max_signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("max-pool", dtype.storage(), layout)
    }

    /// The name of the tables for an average, such as `avg-pool/f16/nhwc`.
    #[doc(hidden)]
    pub fn average_signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("avg-pool", dtype.storage(), layout)
    }

    fn geometry(&self) -> Result<Geometry> {
        let extents = self.extents.unwrap_or(self.window.spatial()?.1);
        let geometry = Window { stride: self.stride.unwrap_or(extents), ..self.window }.fit(extents)?;
        for axis in geometry.axes {
            check(axis.padding < axis.reach(), "the padding", axis.padding, "less than the window's extent")?;
            check(self.is_max || axis.dilation == 1, "the dilation", axis.dilation, "1 for an average")?;
        }
        Ok(geometry)
    }
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Pool {
    fn at(self, [input, _, output]: [u64; 3]) -> Self {
        self.alignments(input, output)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        use variables::*;
        let signature = if self.is_max { Self::max_signature } else { Self::average_signature };
        call.begin(&SCHEMA, signature(self.dtype, self.layout));
        let geometry = self.geometry()?;
        let Geometry { batch, channels, input_pixels, output_pixels, .. } = geometry;
        let [input, output] = self.alignments;
        let input = call.require(operands::INPUT, self.dtype, [batch, channels, input_pixels], input)?;
        let output = call.require(operands::OUTPUT, self.dtype, [batch, channels, output_pixels], output)?;
        geometry.lower(call);
        call.set(ALIGN_INPUT, input);
        call.set(ALIGN_OUTPUT, output);
        call.set(EXCLUDES_PADDING, self.excludes_padding.into());
        Ok(())
    }
}

/// The variables of a pooling. Packs refer to them by these numbers.
pub mod variables {
    pub use crate::problem::window::variables::*;
    use crate::{
        format::{Frame, Var},
        problem::{
            operands,
            schema::{KeyDefault, Schema, ShapeKey, Variants},
        },
    };

    /// 1 if an average counts only the taps inside the input. Ceil mode shows only in `OUTPUT`.
    pub const EXCLUDES_PADDING: Var = Var(29);
    /// The name of each variable.
    pub const NAMES: [&str; 30] = names(&["excludes_padding"]);

    /// The variables that a pinned shape fixes.
    #[rustfmt::skip]
    pub const SHAPE: [Var; 17] = [
        BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2],
        STRIDE[0], STRIDE[1], STRIDE[2], PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
    ];

    /// The description of the operation.
    pub static SCHEMA: Schema = Schema {
        name: "pool",
        revision: 1,
        variants: Some(Variants { key: "reduction", all: &[("max", "max-pool"), ("avg", "avg-pool")] }),
        variables: &NAMES,
        shape: &SHAPE,
        keys: &[
            BATCH_KEY,
            CHANNELS_KEY,
            SIZE_KEY,
            ShapeKey::axes("window", WINDOW, 1, KeyDefault::OfProblem),
            ShapeKey::axes("stride", STRIDE, 1, KeyDefault::OfProblem),
            PADDING_KEY,
            DILATION_KEY,
        ],
        operands: &[operands::INPUT_SPEC, operands::OUTPUT_SPEC],
        scalars: &[],
        to_recordable: Some(without_ceil_mode),
    };

    /// A profile's poolings have no ceil mode, so a window that fits only by it gets a slightly larger input.
    fn without_ceil_mode(frame: &mut Frame) {
        for (input, (window, (dilation, padding))) in
            INPUT.into_iter().zip(WINDOW.into_iter().zip(DILATION.into_iter().zip(PADDING)))
        {
            let least = frame.get(dilation) * (frame.get(window) - 1) + 1 - 2 * frame.get(padding);
            frame.set(input, frame.get(input).max(least));
        }
    }
}
