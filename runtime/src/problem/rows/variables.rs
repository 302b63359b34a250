//! The variables, operands and schemas of the row operations. Packs refer to them by these numbers.
#![allow(missing_docs, reason = "the rest are as in the problems")]

use crate::{
    format::{Access, Var},
    problem::{
        operands::{self, BIAS_SPEC, INPUT_SPEC, OUTPUT_SPEC},
        schema::{KeyDefault, OperandSpec, Schema, ShapeKey, Surplus, Variants},
    },
    types::{Activation, DType},
};

/// The types that they all take.
pub const TYPES: [DType; 3] = [DType::F16, DType::Bf16, DType::F32];
/// Those that a quantisation gives.
pub const QUANTIZED_TYPES: [DType; 3] = [DType::S8, DType::E4m3, DType::E5m2];
/// Raise the revision in [`GATE_SCHEMA`] with each new one.
pub const GATE_ACTIVATIONS: [Activation; 3] = [Activation::Silu, Activation::Gelu, Activation::GeluErf];

/// The greatest finite value of one of those that a quantisation gives.
pub const fn greatest(output: DType) -> f64 {
    match output {
        DType::E4m3 => 448.0,
        DType::E5m2 => 57_344.0,
        _ => 127.0,
    }
}

/// Those of the output. A rotary embedding has one for each token of the batch, and a quantisation for each scale.
pub const ROWS: Var = Var(4);
/// Those of a row, or of one half of a gate's, or of one head, or those that share a scale.
pub const COLUMNS: Var = Var(5);
/// A power of two up to 16 that divides, in bytes, the address and the length of every row, head and run of pairs.
pub const ALIGNMENT: Var = Var(6);
/// Like the next two, in elements, and below 2^31.
pub const LD_INPUT: Var = Var(7);
pub const LD_OUTPUT: Var = Var(8);
/// That of a norm's residual and sum, or of a gate's second input.
pub const LD_SECOND: Var = Var(9);
/// An `Activation`'s number.
pub const ACTIVATION: Var = Var(10);
/// 1 if a gate has one input, else 0.
pub const HAS_HALVES: Var = Var(11);
/// The rows of the table that ids or positions point into.
pub const ENTRIES: Var = Var(12);
pub const HEADS: Var = Var(13);
pub const PAIRS: Var = Var(14);
pub const IS_INTERLEAVED: Var = Var(15);
pub const SEQUENCE_TOKENS: Var = Var(16);
/// Like the next two, 0 without a cache.
pub const KV_HEADS: Var = Var(17);
/// Without a page table, each sequence has one page.
pub const CACHE_PAGES: Var = Var(18);
pub const PAGE_SLOTS: Var = Var(19);
/// The columns of the page table, or 0 without one.
pub const TABLE_PAGES: Var = Var(20);
/// 1 if the cosines and the sines have a column for each rotated value, and 0 if they have one for each pair.
pub const HAS_WIDE_TABLES: Var = Var(21);
/// In a quantisation, the scales of one of the matrix's own rows, and its length.
pub const RUNS: Var = Var(22);
pub const ROW_COLUMNS: Var = Var(23);

/// The name of each variable.
#[rustfmt::skip]
pub const NAMES: [&str; 24] = [
    "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "rows", "columns", "alignment", "ld_input",
    "ld_output", "ld_second", "activation", "has_halves", "entries", "heads", "pairs", "is_interleaved",
    "sequence_tokens", "kv_heads", "cache_pages", "page_slots", "table_pages", "has_wide_tables", "runs", "row_columns",
];

/// The number of a norm's one scalar.
pub const EPSILON: u8 = 0;

/// That of a softmax, and most of the others'.
const PLAIN: Schema = Schema {
    name: "softmax",
    revision: 1,
    variants: None,
    last_part: "layout",
    variables: &NAMES,
    shape: &[ROWS, COLUMNS],
    keys: &[
        ShapeKey::count("rows", ROWS, KeyDefault::Required { example: "[1, 512]" }),
        ShapeKey::count("columns", COLUMNS, KeyDefault::Required { example: "4096" }),
    ],
    operands: &[INPUT_SPEC, OUTPUT_SPEC],
    scalars: &[],
};

const FOR_EACH_COLUMN: Surplus = Surplus::Suspect("there is one for each column");

pub static NORM_SCHEMA: Schema = Schema {
    name: "norm",
    variants: Some(Variants { key: "kind", all: &[("rms", "rms-norm"), ("layer", "layer-norm")] }),
    operands: &[
        INPUT_SPEC,
        OperandSpec { surplus: FOR_EACH_COLUMN, ..operands::WEIGHT_SPEC },
        OUTPUT_SPEC,
        OperandSpec { surplus: FOR_EACH_COLUMN, ..BIAS_SPEC },
        OperandSpec { surplus: Surplus::Ignored, ..operands::RESIDUAL_SPEC },
        OperandSpec::new("sum", "the sum", operands::SUM, Access::Out),
    ],
    scalars: &["epsilon"],
    ..PLAIN
};

pub static SOFTMAX_SCHEMA: Schema = PLAIN;

pub static ARG_MAX_SCHEMA: Schema = Schema { name: "arg-max", ..PLAIN };

pub static GATE_SCHEMA: Schema = Schema {
    name: "gate",
    operands: &[
        INPUT_SPEC,
        OperandSpec::new("up", "the up projection", operands::WEIGHT, Access::In),
        OUTPUT_SPEC,
    ],
    ..PLAIN
};

pub static EMBEDDING_SCHEMA: Schema = Schema {
    name: "embedding",
    operands: &[
        OperandSpec::new("table", "the table", operands::INPUT, Access::In),
        OUTPUT_SPEC,
        OperandSpec::new("ids", "the list of ids", operands::INDICES, Access::In),
    ],
    ..PLAIN
};

pub static QUANTIZE_SCHEMA: Schema = Schema {
    name: "quantize",
    last_part: "output",
    operands: &[
        INPUT_SPEC,
        OUTPUT_SPEC,
        OperandSpec {
            surplus: operands::COUNTED_SCALES,
            ..OperandSpec::new("scales", "the array of scales", operands::SCALES, Access::Out)
        },
    ],
    ..PLAIN
};

/// The revision of the rotary embedding that brought wide tables.
pub const WIDE_TABLES_REVISION: u16 = 2;

pub static ROPE_SCHEMA: Schema = Schema {
    name: "rope",
    revision: WIDE_TABLES_REVISION,
    shape: &[ROWS, HEADS, COLUMNS, PAIRS, KV_HEADS, IS_INTERLEAVED],
    keys: &[
        ShapeKey::count("tokens", ROWS, KeyDefault::Required { example: "[1, 512]" }),
        ShapeKey::count("heads", HEADS, KeyDefault::Required { example: "32" }),
        ShapeKey::count("dim", COLUMNS, KeyDefault::Required { example: "128" }),
        ShapeKey::count("pairs", PAIRS, KeyDefault::OfProblem),
        ShapeKey::count("kv_heads", KV_HEADS, KeyDefault::Unset),
        ShapeKey::flag("interleaved", IS_INTERLEAVED, KeyDefault::Unset),
    ],
    operands: &[
        INPUT_SPEC,
        OUTPUT_SPEC,
        OperandSpec::new("positions", "the list of positions", operands::INDICES, Access::In),
        operands::PAGE_TABLE_SPEC,
        OperandSpec::new("key_cache", "the key cache", operands::KEY_CACHE, Access::InOut),
        OperandSpec::new("value_cache", "the value cache", operands::VALUE_CACHE, Access::InOut),
        OperandSpec::new("cos", "the table of cosines", operands::COS, Access::In),
        OperandSpec::new("sin", "the table of sines", operands::SIN, Access::In),
    ],
    ..PLAIN
};
