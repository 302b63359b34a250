//! The variables, operands and scalars of attention. Packs refer to them by these numbers.
#![allow(missing_docs, reason = "the rest are as in `Attention`")]

use crate::{
    format::{Access, Var},
    problem::{
        operands,
        schema::{KeyDefault, OperandSpec, Schema, ShapeKey},
    },
};

pub const BATCH: Var = Var(4);
pub const QUERIES: Var = Var(5);
pub const KEYS: Var = Var(6);
pub const HEADS: Var = Var(7);
pub const KV_HEADS: Var = Var(8);
pub const DIM: Var = Var(9);
pub const IS_CAUSAL: Var = Var(10);
/// 0 without one.
pub const WINDOW: Var = Var(11);
pub const HAS_SOFTCAP: Var = Var(12);
pub const HAS_MASK: Var = Var(13);
/// 0 unless the cache is paged.
pub const PAGE_SIZE: Var = Var(14);
pub const HAS_PACKED_KEYS: Var = Var(15);
/// 1 if the first query lines up with the first key, and 0 if the last does with the last.
pub const IS_FROM_START: Var = Var(16);
/// The extent of K's and V's first axis: their pages, 1 if they are packed, or else the batch.
pub const KEY_SLABS: Var = Var(17);
/// The extent of Q's and the output's axis of tokens: that of all sequences if they are packed.
pub const QUERY_TOKENS: Var = Var(18);
/// The same for K and V. In a paged cache, that of one page.
pub const KEY_TOKENS: Var = Var(19);
/// The greatest power of two up to 16 that divides the address and the bytes of every head of the four tensors.
pub const ALIGNMENT: Var = Var(20);
/// Like the next three, the elements between sequences or pages, tokens and heads. It is 0 along an axis of one.
pub const QUERY_STRIDES: [Var; 3] = [Var(21), Var(22), Var(23)];
pub const KEY_STRIDES: [Var; 3] = [Var(24), Var(25), Var(26)];
pub const VALUE_STRIDES: [Var; 3] = [Var(27), Var(28), Var(29)];
pub const OUTPUT_STRIDES: [Var; 3] = [Var(30), Var(31), Var(32)];
/// In that order too: between sequences, queries and heads.
pub const MASK_STRIDES: [Var; 3] = [Var(33), Var(34), Var(35)];

/// The variables that a pinned shape fixes.
#[rustfmt::skip]
pub const SHAPE: [Var; 12] = [
    BATCH, QUERIES, KEYS, HEADS, KV_HEADS, DIM, IS_CAUSAL, WINDOW, HAS_SOFTCAP, HAS_MASK, PAGE_SIZE, HAS_PACKED_KEYS,
];
/// The name of each variable.
#[rustfmt::skip]
pub const NAMES: [&str; 36] = [
    "multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "batch", "queries", "keys", "heads",
    "kv_heads", "dim", "causal", "window", "softcap", "mask", "page_size", "packed", "is_from_start", "key_slabs",
    "query_tokens", "key_tokens", "alignment", "q_batch_stride", "q_token_stride", "q_head_stride", "k_batch_stride",
    "k_token_stride", "k_head_stride", "v_batch_stride", "v_token_stride", "v_head_stride", "output_batch_stride",
    "output_token_stride", "output_head_stride", "mask_batch_stride", "mask_query_stride", "mask_head_stride",
];

pub const Q: u8 = operands::INPUT;
pub const K: u8 = operands::WEIGHT;
pub const V: u8 = operands::VALUE;
pub const OUTPUT: u8 = operands::OUTPUT;
pub const MASK: u8 = operands::BIAS;
pub const KEY_LENGTHS: u8 = operands::KEY_LENGTHS;
pub const PAGE_TABLE: u8 = operands::PAGE_TABLE;
pub const QUERY_OFFSETS: u8 = operands::QUERY_OFFSETS;
pub const KEY_OFFSETS: u8 = operands::KEY_OFFSETS;

pub const SCALE: u8 = 0;
/// 0 without one.
pub const SOFTCAP: u8 = 1;

const TOKENS: KeyDefault = KeyDefault::Required { example: "[1, 2048]" };

pub static SCHEMA: Schema = Schema {
    name: "attention",
    revision: 1,
    variants: None,
    last_part: "layout",
    variables: &NAMES,
    shape: &SHAPE,
    keys: &[
        ShapeKey::count("batch", BATCH, KeyDefault::Value(1)),
        ShapeKey::count("queries", QUERIES, TOKENS),
        ShapeKey::count("keys", KEYS, KeyDefault::OfProblem),
        ShapeKey::count("heads", HEADS, KeyDefault::Required { example: "32" }),
        ShapeKey::count("kv_heads", KV_HEADS, KeyDefault::OfProblem),
        ShapeKey::count("dim", DIM, KeyDefault::Required { example: "128" }),
        ShapeKey::flag("causal", IS_CAUSAL, KeyDefault::Value(0)),
        ShapeKey::count("window", WINDOW, KeyDefault::Unset),
        ShapeKey::flag("softcap", HAS_SOFTCAP, KeyDefault::Unset),
        ShapeKey::flag("mask", HAS_MASK, KeyDefault::Unset),
        ShapeKey::count("page_size", PAGE_SIZE, KeyDefault::Unset),
        ShapeKey::flag("packed", HAS_PACKED_KEYS, KeyDefault::Unset),
    ],
    operands: &[
        OperandSpec::new("q", "Q", Q, Access::In),
        OperandSpec::new("k", "K", K, Access::In),
        operands::OUTPUT_SPEC,
        OperandSpec::new("mask", "the mask", MASK, Access::In),
        OperandSpec::new("kv_lengths", "the list of key lengths", KEY_LENGTHS, Access::In),
        operands::PAGE_TABLE_SPEC,
        OperandSpec::new("v", "V", V, Access::In),
        OperandSpec::new("query_offsets", "the list of query offsets", QUERY_OFFSETS, Access::In),
        OperandSpec::new("key_offsets", "the list of key offsets", KEY_OFFSETS, Access::In),
    ],
    scalars: &["scale", "softcap"],
};
