//! The variables, operands and scalars of a GEMM. Packs refer to them by these numbers.
#![allow(missing_docs, reason = "the rest are as in `Gemm`")]

pub use super::variant::Variant;
use crate::{
    format::{Access, Var},
    problem::{
        operands,
        schema::{KeyDefault, OperandSpec, Schema, ShapeKey, Surplus},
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
/// Like the other two, a power of two up to 16 that divides the address of every row: the greatest, unless
/// the problem is batch-invariant.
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
/// 1 if the buffers of A, B and C hold the address of each matrix, else 0. Their strides are then 0.
pub const HAS_POINTER_ARRAYS: Var = Var(25);
/// A `DType`'s number: the type of alpha and beta, where they are operands.
pub const FACTOR_TYPE: Var = Var(26);
/// Like the next, the number of a kind of `Scales`.
pub const SCALES_A: Var = Var(27);
pub const SCALES_B: Var = Var(28);
/// The groups that the rows are cut into, or 0. `STRIDE_B` leads from one's B to the next.
pub const GROUPS: Var = Var(29);
/// The terms that a record of quantised weights serves. `LDB` and `STRIDE_B` count the words of a strip and a matrix.
pub const GROUP_SIZE: Var = Var(30);
/// The word of a strip at which its records start.
pub const RECORDS_START: Var = Var(31);

/// The variables that a pinned shape fixes.
pub const SHAPE: [Var; 4] = [M, N, K, BATCH];
/// The name of each variable.
#[rustfmt::skip]
pub const NAMES: [&str; 32] = [
    "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "m", "n", "k", "batch",
    "lda", "ldb", "ldc", "stride_a", "stride_b", "stride_c", "align_a", "align_b", "align_c",
    "output_type", "activation", "bias_type", "ld_residual", "stride_residual", "is_batch_invariant",
    "has_constant_weights", "has_fast_accumulation", "has_pointer_arrays", "factor_type", "scales_a", "scales_b",
    "groups", "group_size", "records_start",
];

pub const A: u8 = operands::INPUT;
pub const B: u8 = operands::WEIGHT;
pub const C: u8 = operands::OUTPUT;
pub const BIAS: u8 = operands::BIAS;
pub const SCALE_A: u8 = operands::INPUT_SCALE;
pub const SCALE_B: u8 = operands::WEIGHT_SCALE;
pub const RESIDUAL: u8 = operands::RESIDUAL;
pub const ROW_BIAS: u8 = operands::ROW_BIAS;
pub const DEVICE_FACTORS: [u8; 2] = [operands::ALPHA, operands::BETA];
pub const OFFSETS: u8 = operands::GROUP_OFFSETS;
pub const SCALE_C: u8 = operands::OUTPUT_SCALE;
/// The name of each operand of a plain product.
pub const OPERANDS: [&str; 10] =
    ["a", "b", "c", "bias", "scale_a", "scale_b", "residual", "row_bias", "alpha", "beta"];

pub const ALPHA: u8 = 0;
pub const BETA: u8 = 1;
/// The bounds of a ReLU or a clamp. The first is also the slope of a leaky ReLU.
pub const ACTIVATION_PARAMETERS: [u8; 2] = [2, 3];
/// The name of each scalar.
pub const SCALARS: [&str; 4] = ["alpha", "beta", "activation_first", "activation_second"];

/// The revision that brought the residual, the row bias, an `f32` bias beside a half output, and batch invariance.
pub const RESIDUAL_REVISION: u16 = 2;
/// The revision that brought arrays of pointers, and alpha and beta on the device.
pub const INDIRECTION_REVISION: u16 = 3;
/// The revision that brought ReLU6, the clamp, leaky ReLU and hard swish.
pub const PIECEWISE_REVISION: u16 = 4;

const SIZE: KeyDefault = KeyDefault::Required { example: "[1024, 4096]" };

const A_SPEC: OperandSpec = OperandSpec::new("a", "A", A, Access::In);
const B_SPEC: OperandSpec = OperandSpec::new("b", "B", B, Access::In);
const C_SPEC: OperandSpec = OperandSpec::new("c", "C", C, Access::InOut);
const RESIDUAL_SPEC: OperandSpec = OperandSpec { surplus: Surplus::Ignored, ..operands::RESIDUAL_SPEC };

pub static SCHEMA: Schema = Schema {
    name: "gemm",
    revision: 4,
    variants: None,
    last_part: "layout",
    variables: &NAMES,
    shape: &SHAPE,
    keys: &[
        ShapeKey::count("m", M, SIZE),
        ShapeKey::count("n", N, SIZE),
        ShapeKey::count("k", K, SIZE),
        ShapeKey::count("batch", BATCH, KeyDefault::Value(1)),
    ],
    operands: &[
        A_SPEC,
        B_SPEC,
        C_SPEC,
        operands::BIAS_SPEC,
        operands::INPUT_SCALE_SPEC,
        operands::WEIGHT_SCALE_SPEC,
        RESIDUAL_SPEC,
        operands::ROW_BIAS_SPEC,
        operands::ALPHA_SPEC,
        operands::BETA_SPEC,
    ],
    scalars: &SCALARS,
};

/// A [gated](crate::Gemm::gated) GEMM has the same variables and revisions. `N` is that of C, and B has twice as many rows.
pub static GATED_SCHEMA: Schema = Schema {
    name: "gated-gemm",
    operands: &[
        A_SPEC,
        B_SPEC,
        OperandSpec { access: Access::Out, ..C_SPEC },
        OperandSpec { surplus: Surplus::Suspect("there is one for each row of B"), ..operands::BIAS_SPEC },
    ],
    ..SCHEMA
};

/// A GEMM [with scales](crate::Gemm::scales). The last part of its signatures is `rows`, or `blocks` if any change along k.
pub static SCALED_SCHEMA: Schema = Schema {
    name: "scaled-gemm",
    last_part: "scales",
    operands: &[
        A_SPEC,
        B_SPEC,
        C_SPEC,
        operands::BIAS_SPEC,
        OperandSpec {
            words: "the array of A's scales",
            surplus: operands::COUNTED_SCALES,
            ..operands::INPUT_SCALE_SPEC
        },
        OperandSpec {
            words: "the array of B's scales",
            surplus: operands::COUNTED_SCALES,
            ..operands::WEIGHT_SCALE_SPEC
        },
        RESIDUAL_SPEC,
        operands::ROW_BIAS_SPEC,
        OperandSpec {
            name: "scale_c",
            words: "the scale of C",
            place: SCALE_C,
            ..operands::INPUT_SCALE_SPEC
        },
    ],
    ..SCHEMA
};

/// The operands of a product that may have groups, with this B.
const fn operands_with_groups(b: OperandSpec) -> [OperandSpec; 9] {
    let offsets = OperandSpec::new("offsets", "the list of offsets", OFFSETS, Access::In);
    [
        A_SPEC,
        b,
        C_SPEC,
        operands::BIAS_SPEC,
        operands::INPUT_SCALE_SPEC,
        operands::WEIGHT_SCALE_SPEC,
        RESIDUAL_SPEC,
        operands::ROW_BIAS_SPEC,
        OperandSpec { surplus: Surplus::Suspect("there is one more than there are groups"), ..offsets },
    ]
}

const fn keys_with_groups(groups: KeyDefault) -> [ShapeKey; 4] {
    let [m, n, k] =
        [ShapeKey::count("m", M, SIZE), ShapeKey::count("n", N, SIZE), ShapeKey::count("k", K, SIZE)];
    [m, n, k, ShapeKey::count("groups", GROUPS, groups)]
}

/// A [grouped](crate::Gemm::grouped) GEMM. `M` counts the rows of all groups.
pub static GROUPED_SCHEMA: Schema = Schema {
    name: "grouped-gemm",
    shape: &[M, N, K, GROUPS],
    keys: &keys_with_groups(KeyDefault::Required { example: "[8, 128]" }),
    operands: &operands_with_groups(B_SPEC),
    ..SCHEMA
};

/// A GEMM with [quantised](crate::Gemm::quantized) weights.
pub static QUANTIZED_SCHEMA: Schema = Schema {
    name: "quantized-gemm",
    last_part: "format",
    keys: &keys_with_groups(KeyDefault::Unset),
    operands: &operands_with_groups(OperandSpec {
        surplus: Surplus::Refused("the format, the sizes and the group size decide that"),
        ..B_SPEC
    }),
    ..GROUPED_SCHEMA
};
