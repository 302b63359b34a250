//! The places of the buffers, which are the same in every operation, and the operands that several share.
#![allow(missing_docs, reason = "`NAMES` says what they are")]

use super::schema::{OperandSpec, Surplus};
use crate::format::Access;

pub const INPUT: u8 = 0;
pub const WEIGHT: u8 = 1;
pub const OUTPUT: u8 = 2;
pub const BIAS: u8 = 3;
pub const INPUT_SCALE: u8 = 4;
pub const WEIGHT_SCALE: u8 = 5;
pub const RESIDUAL: u8 = 6;
pub const ROW_BIAS: u8 = 7;
pub const ALPHA: u8 = 8;
pub const BETA: u8 = 9;
/// No operation's own: it holds what a preparation wrote.
pub const PREPARED: u8 = 10;

// A transformer's operands share those places. Its indices are where the others have floats, so a mix-up is an error.
/// Not the residual's, which has the size and the type of V and would silently replace it.
pub const VALUE: u8 = ROW_BIAS;
pub const KEY_LENGTHS: u8 = INPUT_SCALE;
pub const PAGE_TABLE: u8 = WEIGHT_SCALE;
pub const QUERY_OFFSETS: u8 = ALPHA;
pub const KEY_OFFSETS: u8 = BETA;
/// An embedding's ids, or a rotary embedding's positions.
pub const INDICES: u8 = INPUT_SCALE;
pub const KEY_CACHE: u8 = RESIDUAL;
pub const VALUE_CACHE: u8 = ROW_BIAS;
pub const COS: u8 = ALPHA;
pub const SIN: u8 = BETA;
/// A norm's input plus its residual.
pub const SUM: u8 = BETA;
/// Those that a quantisation gives.
pub const SCALES: u8 = SUM;
/// A GEMM that has either takes no factors from the device.
pub const GROUP_OFFSETS: u8 = QUERY_OFFSETS;
pub const OUTPUT_SCALE: u8 = BETA;

/// What errors call them, unless the operation has its own words.
pub const NAMES: [&str; 11] = [
    "the input",
    "the weight",
    "the output",
    "the bias",
    "the first scale",
    "the second scale",
    "the residual",
    "the row bias",
    "alpha",
    "beta",
    "the prepared data",
];

const fn usual(name: &'static str, place: u8, access: Access, surplus: Surplus) -> OperandSpec {
    #[allow(clippy::indexing_slicing, reason = "only constants call this, so it fails when it is compiled")]
    OperandSpec { name, words: NAMES[place as usize], place, access, surplus }
}

const ONE_FACTOR: Surplus = Surplus::Refused("one factor scales the whole operand");
/// For an array whose length a [`Scales`](crate::Scales) gives.
pub const COUNTED_SCALES: Surplus = Surplus::Forbidden("the problem's `scales` say how many there are");

pub const INPUT_SPEC: OperandSpec = usual("input", INPUT, Access::In, Surplus::Ignored);
pub const WEIGHT_SPEC: OperandSpec = usual("weight", WEIGHT, Access::In, Surplus::Ignored);
pub const OUTPUT_SPEC: OperandSpec = usual("output", OUTPUT, Access::Out, Surplus::Ignored);
pub const BIAS_SPEC: OperandSpec =
    usual("bias", BIAS, Access::In, Surplus::Suspect("there is one for each column or filter"));
pub const INPUT_SCALE_SPEC: OperandSpec = usual("scale_a", INPUT_SCALE, Access::In, ONE_FACTOR);
pub const WEIGHT_SCALE_SPEC: OperandSpec = usual("scale_b", WEIGHT_SCALE, Access::In, ONE_FACTOR);
pub const RESIDUAL_SPEC: OperandSpec =
    usual("residual", RESIDUAL, Access::In, Surplus::Suspect("it has only the channels that are written"));
pub const ROW_BIAS_SPEC: OperandSpec =
    usual("row_bias", ROW_BIAS, Access::In, Surplus::Suspect("there is one for each row"));
pub const PAGE_TABLE_SPEC: OperandSpec =
    OperandSpec::new("page_table", "the page table", PAGE_TABLE, Access::In);
pub const ALPHA_SPEC: OperandSpec = usual("alpha", ALPHA, Access::In, Surplus::Ignored);
pub const BETA_SPEC: OperandSpec = usual("beta", BETA, Access::In, Surplus::Ignored);
