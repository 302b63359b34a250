//! The description of a pooling.

use super::{
    Call, Problem, VECTOR_BYTES, check, operands, signature,
    window::{Axis, Geometry, Sizes, Window},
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
/// assert_eq!(global.adaptive(&[3]).output_shape()?, [8, 512, 3, 3]);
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
    adaptive: Option<Sizes>,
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
            adaptive: None,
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

    /// The padding behind the input, where it differs from that in front. It too must be less than the window's extent.
    pub fn padding_end(mut self, padding: &[usize]) -> Self {
        self.window.padding_end = Some(Sizes::new(padding));
        self
    }

    /// Chooses the windows so that the output has these spatial extents, which may be larger than the input's. Along
    /// each dimension, window `i` runs from `floor(i * input / output)` up to `ceil((i + 1) * input / output)`.
    ///
    /// It cannot be combined with a window, a stride, padding, dilation or ceil mode.
    pub fn adaptive(self, output: &[usize]) -> Self {
        Self { adaptive: Some(Sizes::new(output)), ..self }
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
        if let Some(output) = self.adaptive {
            return self.adaptive_geometry(output);
        }
        let extents = self.extents.unwrap_or(self.window.spatial()?.1);
        let geometry = Window { stride: self.stride.unwrap_or(extents), ..self.window }.fit(extents)?;
        for axis in geometry.axes {
            for (name, padding) in
                [("the padding", axis.padding), ("the padding at the end", axis.padding_end)]
            {
                check(padding < axis.reach(), name, padding, "less than the window's extent")?;
            }
            check(self.is_max || axis.dilation == 1, "the dilation", axis.dilation, "1 for an average")?;
        }
        Ok(geometry)
    }

    fn adaptive_geometry(&self, output: Sizes) -> Result<Geometry> {
        let Window { padding, padding_end, dilation, ceil_mode, .. } = self.window;
        let given = [
            ("the window", self.extents.map(Sizes::first)),
            ("the stride", self.stride.map(Sizes::first)),
            ("the padding", padding.other_than(0)),
            ("the padding at the end", padding_end.and_then(|padding| padding.other_than(0))),
            ("the dilation", dilation.other_than(1)),
            ("ceil mode", ceil_mode.then_some(1)),
        ];
        for (name, value) in given {
            check(value.is_none(), name, value.unwrap_or(0), "left out of an adaptive pooling")?;
        }
        self.window.adapt(output)
    }

    /// Two descriptions of the same windows give the same call: adaptive ones that are regular are ordinary, and so
    /// is a ceil mode that adds none.
    fn lower_windows(&self, call: &mut Call, geometry: &Geometry) {
        use variables::*;
        geometry.lower(call);
        geometry.lower_extra_padding(call, EXTRA_PADDING);
        geometry.set_each(call, LONGEST_WINDOW, |axis| axis.window);
        let is_irregular = self.adaptive.is_some() && !geometry.axes.iter().all(Axis::is_regular);
        if is_irregular {
            geometry.set_each(call, ADAPTIVE, |axis| axis.output);
            [WINDOW, STRIDE].into_iter().for_each(|vars| geometry.set_each(call, vars, |_| 0));
        }
        call.set(CEIL_MODE, (self.window.ceil_mode && geometry.axes.iter().any(Axis::overhangs)).into());
        if is_irregular || geometry.is_uneven() {
            call.needs_revision(2);
        }
    }
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Pool {
    fn at(self, &[input, _, output, ..]: &[u64; super::MAX_OPERANDS]) -> Self {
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
        self.lower_windows(call, &geometry);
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
        format::Var,
        problem::{
            operands,
            schema::{KeyDefault, Schema, ShapeKey, Variants},
        },
    };

    /// 1 if an average counts only the taps inside the input.
    pub const EXCLUDES_PADDING: Var = Var(29);
    /// The padding behind the input, less that in front of it.
    pub const EXTRA_PADDING: [Var; 3] = [Var(30), Var(31), Var(32)];
    /// 1 if ceil mode has added a window to `OUTPUT`.
    pub const CEIL_MODE: Var = Var(33);
    /// `OUTPUT` if the windows are adaptive and irregular, so that `WINDOW` and `STRIDE` are 0. Else these are 0.
    pub const ADAPTIVE: [Var; 3] = [Var(34), Var(35), Var(36)];
    /// `WINDOW`, or the most taps that an adaptive window has. `TAPS` is their product.
    pub const LONGEST_WINDOW: [Var; 3] = [Var(37), Var(38), Var(39)];

    /// The name of each variable.
    #[rustfmt::skip]
    pub const NAMES: [&str; 40] = names(&[
        "excludes_padding", "extra_padding_d", "extra_padding_h", "extra_padding_w", "ceil_mode",
        "adaptive_d", "adaptive_h", "adaptive_w", "longest_window_d", "longest_window_h", "longest_window_w",
    ]);

    /// The variables that a pinned shape fixes.
    #[rustfmt::skip]
    pub const SHAPE: [Var; 24] = [
        BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2],
        STRIDE[0], STRIDE[1], STRIDE[2], PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
        EXTRA_PADDING[0], EXTRA_PADDING[1], EXTRA_PADDING[2], CEIL_MODE, ADAPTIVE[0], ADAPTIVE[1], ADAPTIVE[2],
    ];

    /// The description of the operation.
    pub static SCHEMA: Schema = Schema {
        name: "pool",
        revision: 2,
        variants: Some(Variants { key: "reduction", all: &[("max", "max-pool"), ("avg", "avg-pool")] }),
        last_part: "layout",
        variables: &NAMES,
        shape: &SHAPE,
        keys: &[
            BATCH_KEY,
            CHANNELS_KEY,
            SIZE_KEY,
            ShapeKey::axes("window", WINDOW, 1, KeyDefault::OfProblem),
            ShapeKey::axes("stride", STRIDE, 1, KeyDefault::OfProblem),
            PADDING_KEY,
            padding_end_key(EXTRA_PADDING),
            DILATION_KEY,
            ShapeKey::flag("ceil_mode", CEIL_MODE, KeyDefault::Unset),
            ShapeKey::axes("adaptive", ADAPTIVE, 1, KeyDefault::Unset),
        ],
        operands: &[operands::INPUT_SPEC, operands::OUTPUT_SPEC],
        scalars: &[],
    };
}
