//! The description of a convolution.

use super::{
    Call, Problem, VECTOR_BYTES, check, operands, output_type,
    revision::Additions,
    signature, size,
    window::{Geometry, Sizes, Window},
};
use crate::{
    error::Result,
    format::Var,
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
    slice: Option<[u64; 2]>,
    alpha: f64,
    activation: Activation,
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
    /// Only Winograd comes near it.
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
            slice: None,
            alpha: 1.0,
            activation: Activation::Identity,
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
        Self { activation, ..self }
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

    /// Promises that the caller has filter transforms and offset tables computed once, and keeps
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
        let (geometry, [filters, _]) = self.geometry()?;
        Ok(geometry.output_shape(filters))
    }

    /// The name of the tables for a type and a layout, such as `conv/f16/nhwc`.
    #[doc(hidden)]
    pub fn signature(dtype: DType, layout: TensorLayout) -> &'static str {
        signature!("conv", dtype, layout)
    }

    /// Also gives the number of filters, and the channels of each.
    fn geometry(&self) -> Result<(Geometry, [u64; 2])> {
        const RANK: &str = "the number of the weight's dimensions";
        let (channels, window) = self.weight.split_shape(RANK)?;
        check(
            window.len() == self.window.spatial()?.1.len(),
            RANK,
            window.len() as u64 + 2,
            "that of the input's",
        )?;
        Ok((self.window.fit(window)?, channels))
    }
}

/// Raise the revision in [`variables::SCHEMA`] with each.
const ADDITIONS: Additions = Additions { activations: &[(Activation::GeluErf, 2)], ..Additions::NONE };

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Conv {
    fn at(self, [input, weight, output]: [u64; 3]) -> Self {
        self.alignments(input, weight, output)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        use variables::*;
        call.begin(&SCHEMA, Self::signature(self.dtype, self.layout));
        let (geometry, [filters, group_channels]) = self.geometry()?;
        let Geometry { batch, channels, input_pixels, taps, output_pixels, .. } = geometry;
        check(channels > 0, "the number of channels", channels, "at least 1")?;
        let divides = group_channels > 0 && channels.is_multiple_of(group_channels);
        check(divides, "the weight's second extent", group_channels, "a divisor of the input's channels")?;
        let (filters, groups) = (size("the number of filters", filters)?, channels / group_channels);
        check(filters.is_multiple_of(groups), "the number of filters", filters, "a multiple of the groups")?;
        size("the number of weights in a filter", taps * group_channels)?;
        size("the batch times the groups", batch * groups)?;
        let [first, total] = self.slice.unwrap_or([0, filters]);
        let fits = first.saturating_add(filters) <= size("the output's channels", total)?;
        check(fits, "the output's first channel", first, "such that all filters fit into its channels")?;

        let input = self.dtype.storage();
        let output = output_type(self.dtype, self.output, [self.alpha, 0.0], self.activation)?;
        let [input_address, weight_address, output_address] = self.alignments;
        let alignments = [
            (
                ALIGN_INPUT,
                call.require(operands::INPUT, input, [batch, channels, input_pixels], input_address)?,
            ),
            (
                ALIGN_WEIGHT,
                call.require(operands::WEIGHT, input, [filters, group_channels, taps], weight_address)?,
            ),
            (
                ALIGN_OUTPUT,
                call.require(operands::OUTPUT, output, [batch, total, output_pixels], output_address)?,
            ),
        ];
        if output != DType::S32 {
            call.allow_bias_and_scales(output.bias(), filters);
        }
        call.allow(operands::RESIDUAL, output, batch * output_pixels * filters);

        call.scalars = [self.alpha, 1.0, 0.0, 0.0];
        geometry.lower(call);
        call.needs_revision(ADDITIONS.product(self.dtype, output, self.activation));
        call.needs_revision(ADDITIONS.any_algorithm(self.algorithms));
        let upsampling = UPSAMPLE.into_iter().zip(geometry.axes.map(|axis| axis.upsample));
        let own = [
            (FILTERS, filters),
            (GROUPS, groups),
            (GROUP_CHANNELS, group_channels),
            (GROUP_FILTERS, filters / groups),
            (FIRST_OUTPUT_CHANNEL, first),
            (OUTPUT_CHANNELS, total),
            (OUTPUT_TYPE, output as u64),
            (OUTPUT_BYTES, output.bytes().into()),
            (ACTIVATION, self.activation as u64),
            (ALGORITHMS, self.algorithms),
            (Var::IS_PREPARED, self.is_prepared.into()),
            (Var::WORKSPACE_LIMIT, self.workspace_limit),
        ];
        own.into_iter().chain(alignments).chain(upsampling).for_each(|(var, value)| call.set(var, value));
        Ok(())
    }
}

/// The variables and scalars of a convolution. Packs refer to them by these numbers.
#[allow(missing_docs, reason = "the rest are as in `Conv`")]
pub mod variables {
    pub use crate::problem::window::variables::*;
    use crate::{
        format::Var,
        problem::{
            operands,
            schema::{Form, KeyDefault, Place, Schema, ShapeKey},
        },
        types::Algorithm,
    };

    pub const ALIGN_WEIGHT: Var = Var(29);
    pub const FILTERS: Var = Var(30);
    pub const GROUPS: Var = Var(31);
    /// `CHANNELS / GROUPS`. Times `TAPS` it is below 2^31.
    pub const GROUP_CHANNELS: Var = Var(32);
    /// `FILTERS / GROUPS`.
    pub const GROUP_FILTERS: Var = Var(33);
    pub const UPSAMPLE: [Var; 3] = [Var(34), Var(35), Var(36)];
    pub const FIRST_OUTPUT_CHANNEL: Var = Var(37);
    /// Of the whole tensor that is written into.
    pub const OUTPUT_CHANNELS: Var = Var(38);
    /// A `DType`'s number, and its size.
    pub const OUTPUT_TYPE: Var = Var(39);
    pub const OUTPUT_BYTES: Var = Var(40);
    /// An `Activation`'s number.
    pub const ACTIVATION: Var = Var(41);
    /// Bit `i` is set if the `Algorithm` with number `i` may run.
    pub const ALGORITHMS: Var = Var(42);

    /// The name of each variable.
    #[rustfmt::skip]
    pub const NAMES: [&str; 43] = names(&[
        "align_weight", "filters", "groups", "group_channels", "group_filters", "upsample_d", "upsample_h",
        "upsample_w", "first_output_channel", "output_channels", "output_type", "output_bytes", "activation",
        "algorithms",
    ]);

    pub const ALPHA: u8 = 0;
    /// The residual's factor, which is 1.
    pub const BETA: u8 = 1;

    /// The variables that a pinned shape fixes.
    #[rustfmt::skip]
    pub const SHAPE: [Var; 24] = [
        BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2],
        STRIDE[0], STRIDE[1], STRIDE[2], PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
        UPSAMPLE[0], UPSAMPLE[1], UPSAMPLE[2], FILTERS, GROUPS, Var::IS_PREPARED, ALGORITHMS,
    ];

    pub static SCHEMA: Schema = Schema {
        name: "conv",
        revision: 2,
        variants: None,
        variables: &NAMES,
        shape: &SHAPE,
        keys: &[
            BATCH_KEY,
            CHANNELS_KEY,
            SIZE_KEY,
            ShapeKey::axes("window", WINDOW, 1, KeyDefault::Required { example: "3" }),
            ShapeKey::axes("stride", STRIDE, 1, KeyDefault::Value(1)),
            PADDING_KEY,
            DILATION_KEY,
            ShapeKey::axes("upsample", UPSAMPLE, 1, KeyDefault::Value(1)),
            ShapeKey::count("filters", FILTERS, KeyDefault::Required { example: "64" }),
            ShapeKey::count("groups", GROUPS, KeyDefault::Value(1)),
            ShapeKey::flag("prepared", Var::IS_PREPARED, KeyDefault::Each(&[0, 1])),
            ShapeKey {
                name: "winograd",
                form: Form::Flag,
                place: Place::Bit(ALGORITHMS, Algorithm::Winograd as u32),
                default: KeyDefault::OfProblem,
            },
        ],
        operands: &[
            operands::INPUT_SPEC,
            operands::WEIGHT_SPEC,
            operands::OUTPUT_SPEC,
            operands::BIAS_SPEC,
            operands::INPUT_SCALE_SPEC,
            operands::WEIGHT_SCALE_SPEC,
            operands::RESIDUAL_SPEC,
        ],
        scalars: &["alpha", "beta"],
        to_recordable: None,
    };
}
