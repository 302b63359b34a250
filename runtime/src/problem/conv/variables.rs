//! The variables and scalars of a convolution, transposed or not. Packs refer to them by these numbers.
#![allow(missing_docs, reason = "the rest are as in `Conv`")]

pub use crate::problem::window::variables::*;
use crate::{
    format::Var,
    problem::{
        gemm, operands,
        schema::{Form, KeyDefault, OperandSpec, Place, Schema, ShapeKey, Surplus},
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
/// The padding behind the input, less that in front of it.
pub const EXTRA_PADDING: [Var; 3] = [Var(43), Var(44), Var(45)];
/// 1 if the weight's scale has a value for each filter, else 0.
pub const HAS_FILTER_SCALES: Var = Var(46);
/// Only a transposed convolution has this and the next.
pub const OUTPUT_PADDING: [Var; 3] = [Var(47), Var(48), Var(49)];
/// From a tap that reaches an output pixel to the next that does: the stride over what it has in common with the dilation.
pub const TAP_PERIOD: [Var; 3] = [Var(50), Var(51), Var(52)];

/// The name of each variable.
#[rustfmt::skip]
pub const NAMES: [&str; 53] = names(&[
    "align_weight", "filters", "groups", "group_channels", "group_filters", "upsample_d", "upsample_h",
    "upsample_w", "first_output_channel", "output_channels", "output_type", "output_bytes", "activation",
    "algorithms", "extra_padding_d", "extra_padding_h", "extra_padding_w", "has_filter_scales",
    "output_padding_d", "output_padding_h", "output_padding_w", "tap_period_d", "tap_period_h", "tap_period_w",
]);

pub const ALPHA: u8 = 0;
/// The residual's factor, which is 1.
pub const BETA: u8 = 1;

/// The variables that a pinned shape fixes.
#[rustfmt::skip]
pub const SHAPE: [Var; 27] = [
    BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2],
    STRIDE[0], STRIDE[1], STRIDE[2], PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
    UPSAMPLE[0], UPSAMPLE[1], UPSAMPLE[2], FILTERS, GROUPS, Var::IS_PREPARED, ALGORITHMS,
    EXTRA_PADDING[0], EXTRA_PADDING[1], EXTRA_PADDING[2],
];
/// Those of a transposed convolution.
#[rustfmt::skip]
pub const TRANSPOSED_SHAPE: [Var; 26] = [
    BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2],
    STRIDE[0], STRIDE[1], STRIDE[2], PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
    OUTPUT_PADDING[0], OUTPUT_PADDING[1], OUTPUT_PADDING[2], FILTERS, GROUPS, Var::IS_PREPARED,
    EXTRA_PADDING[0], EXTRA_PADDING[1], EXTRA_PADDING[2],
];

/// The revision that brought uneven padding, a scale for each filter, ReLU6, the clamp, leaky ReLU and hard swish.
pub const IMAGE_MODELS_REVISION: u16 = 3;

const WINDOW_KEY: ShapeKey = ShapeKey::axes("window", WINDOW, 1, KeyDefault::Required { example: "3" });
const STRIDE_KEY: ShapeKey = ShapeKey::axes("stride", STRIDE, 1, KeyDefault::Value(1));
const FILTERS_KEY: ShapeKey = ShapeKey::count("filters", FILTERS, KeyDefault::Required { example: "64" });
const GROUPS_KEY: ShapeKey = ShapeKey::count("groups", GROUPS, KeyDefault::Value(1));
const PREPARED_KEY: ShapeKey = ShapeKey::flag("prepared", Var::IS_PREPARED, KeyDefault::Each(&[0, 1]));

pub static SCHEMA: Schema = Schema {
    name: "conv",
    revision: 3,
    variants: None,
    last_part: "layout",
    variables: &NAMES,
    shape: &SHAPE,
    keys: &[
        BATCH_KEY,
        CHANNELS_KEY,
        SIZE_KEY,
        WINDOW_KEY,
        STRIDE_KEY,
        PADDING_KEY,
        padding_end_key(EXTRA_PADDING),
        DILATION_KEY,
        ShapeKey::axes("upsample", UPSAMPLE, 1, KeyDefault::Value(1)),
        FILTERS_KEY,
        GROUPS_KEY,
        PREPARED_KEY,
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
        OperandSpec {
            surplus: Surplus::Refused(
                "one factor scales the whole operand, unless the problem asks for one for each filter",
            ),
            ..operands::WEIGHT_SCALE_SPEC
        },
        operands::RESIDUAL_SPEC,
    ],
    scalars: &gemm::variables::SCALARS,
};

pub static TRANSPOSED_SCHEMA: Schema = Schema {
    name: "conv-transpose",
    revision: 1,
    shape: &TRANSPOSED_SHAPE,
    keys: &[
        BATCH_KEY,
        CHANNELS_KEY,
        SIZE_KEY,
        WINDOW_KEY,
        STRIDE_KEY,
        PADDING_KEY,
        padding_end_key(EXTRA_PADDING),
        ShapeKey::axes("output_padding", OUTPUT_PADDING, 0, KeyDefault::Value(0)),
        DILATION_KEY,
        FILTERS_KEY,
        GROUPS_KEY,
        PREPARED_KEY,
    ],
    ..SCHEMA
};
