//! An attention kernel's parameters, and what a launch passes for them.

use kernelpack::format::{self, Argument, Memory, Value, Var, attention as call};

use super::kernel::{Instruction, Kernel};
use crate::{
    launch::{
        divisor::Divisor,
        draft::{Draft, constant, of, operand, replace_zero, zero_unless},
        parameters::KernelParameters,
    },
    ptx::{GlobalAddress, Param, Reg, TensorMap},
    tiled::loader::tma::{BOX_ROW_BYTES, STRIDE_LIMIT_BYTES, data_type, swizzle},
};

/// More keys than any sequence has: the reach of a query that is not causal, and the window where there is none.
const ENDLESS: i64 = 1 << 30;

/// A tensor of heads. Its *slabs* are its sequences, or the pages of a cache. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Tensor {
    pub start: Param<u64>,
    pub slab_stride: Param<u64>,
    pub token_stride: Param<u32>,
    pub head_stride: Param<u64>,
}

macro_rules! tensor {
    ($name:literal) => {
        Tensor {
            start: Param::new($name),
            slab_stride: Param::new(concat!($name, "_slab_stride")),
            token_stride: Param::new(concat!($name, "_token_stride")),
            head_stride: Param::new(concat!($name, "_head_stride")),
        }
    };
}

pub const Q: Tensor = tensor!("q");
pub const K: Tensor = tensor!("k");
pub const V: Tensor = tensor!("v");
pub const OUTPUT: Tensor = tensor!("output");
/// Like the next four, null if there is none.
pub const MASK: Tensor = tensor!("mask");
pub const KEY_LENGTHS: Param<u64> = Param::new("key_lengths");
pub const QUERY_OFFSETS: Param<u64> = Param::new("query_offsets");
pub const KEY_OFFSETS: Param<u64> = Param::new("key_offsets");
pub const PAGE_TABLE: Param<u64> = Param::new("page_table");
pub const WORKSPACE: Param<u64> = Param::new("workspace");
/// Those of K and V.
pub const MAPS: [Param<TensorMap>; 2] = [Param::new("k_map"), Param::new("v_map")];

/// The most of one sequence.
pub const QUERIES: Param<u32> = Param::new("queries");
pub const KEYS: Param<u32> = Param::new("keys");
/// How far offsets may point.
pub const QUERY_TOKENS: Param<u32> = Param::new("query_tokens");
pub const KEY_TOKENS: Param<u32> = Param::new("key_tokens");
pub const DIM: Param<u32> = Param::new("dim");
pub const IS_FROM_START: Param<u32> = Param::new("is_from_start");
/// A query sees the keys before its own plus this.
pub const REACH: Param<u32> = Param::new("reach");
pub const WINDOW: Param<u32> = Param::new("window");
pub const PAGES: Param<u32> = Param::new("pages");
pub const PAGES_PER_SEQUENCE: Param<u32> = Param::new("pages_per_sequence");
pub const PAGE_SIZE: Divisor = Divisor::new("page_size");
pub const ROW_TILES: Divisor = Divisor::new("row_tiles");
pub const KV_HEADS: Divisor = Divisor::new("kv_heads");
/// The query heads on one key head.
pub const GROUP: Divisor = Divisor::new("group");
pub const SPLITS: Divisor = Divisor::new("splits");
pub const SCALE: Param<f32> = Param::new("scale");
/// 0 without one.
pub const SOFTCAP: Param<f32> = Param::new("softcap");

impl Tensor {
    /// Where a head starts.
    pub fn head(self, element_bytes: u32, [slab, token, head]: [Reg<u32>; 3]) -> GlobalAddress {
        let outer = self.slab_stride.load().mul_add(slab.widen(), self.head_stride.load() * head.widen());
        let index = token.wide_mul_add(self.token_stride.load(), outer);
        GlobalAddress::new(self.start.load()) + index * u64::from(element_bytes)
    }
}

/// How a launch is cut into blocks.
#[derive(Clone, Copy, Default)]
pub struct Division {
    /// Those of one sequence and key head.
    pub row_tiles: Value,
    /// The blocks that share the keys of one of those.
    pub splits: Value,
}

pub fn all(kernel: &Kernel, draft: &mut Draft, Division { row_tiles, splits }: Division) -> KernelParameters {
    let tensors = [
        (Q, call::Q, call::QUERY_STRIDES),
        (K, call::K, call::KEY_STRIDES),
        (V, call::V, call::VALUE_STRIDES),
        (OUTPUT, call::OUTPUT, call::OUTPUT_STRIDES),
        (MASK, call::MASK, call::MASK_STRIDES),
    ];
    let mut all = KernelParameters::default();
    if kernel.instruction == Instruction::Wgmma {
        for (parameter, &(_, place, strides)) in MAPS.into_iter().zip(&tensors[1..]) {
            all = all.add(
                parameter.map_declaration(),
                Argument::TensorMap(map(kernel, draft, place, strides).into()),
            );
        }
    }
    for (tensor, place, [slab, token, head]) in tensors {
        all = all.pointer(tensor.start, operand(place)).long(tensor.slab_stride, slab);
        all = all.long(tensor.head_stride, head).int(tensor.token_stride, token);
    }
    let page_size = draft.argument(replace_zero(call::PAGE_SIZE, 1));
    all.pointer(KEY_LENGTHS, operand(call::KEY_LENGTHS))
        .pointer(QUERY_OFFSETS, operand(call::QUERY_OFFSETS))
        .pointer(KEY_OFFSETS, operand(call::KEY_OFFSETS))
        .pointer(PAGE_TABLE, operand(call::PAGE_TABLE))
        .pointer(WORKSPACE, format::Pointer::from(Memory::Workspace))
        .ints(
            [QUERIES, KEYS, QUERY_TOKENS, KEY_TOKENS],
            [call::QUERIES, call::KEYS, call::QUERY_TOKENS, call::KEY_TOKENS],
        )
        .ints([DIM, IS_FROM_START, PAGES], [call::DIM, call::IS_FROM_START, call::KEY_SLABS])
        .int(REACH, draft.argument(replace_zero(call::IS_CAUSAL, ENDLESS)))
        .int(WINDOW, draft.argument(replace_zero(call::WINDOW, ENDLESS)))
        .int(PAGES_PER_SEQUENCE, draft.argument(of(call::KEYS).ceil_div(page_size)))
        .divisor(draft, PAGE_SIZE, page_size)
        .divisor(draft, ROW_TILES, row_tiles)
        .divisor(draft, KV_HEADS, call::KV_HEADS)
        .divisor(draft, GROUP, call::HEADS / call::KV_HEADS)
        .divisor(draft, SPLITS, splits)
        .add(SCALE.declaration(), Argument::ScalarF32(call::SCALE))
        .add(SOFTCAP.declaration(), Argument::ScalarF32(call::SOFTCAP))
}

/// The map of K or V, by element, token, head and sequence. Along an axis with a stride of 0 it has one place.
fn map(kernel: &Kernel, draft: &mut Draft, place: u8, [slab, token, head]: [Var; 3]) -> format::TensorMap {
    let (dtype, element_bytes) = (kernel.dtype, constant(kernel.dtype.bytes()));
    draft.guard(of(slab).greater(head).less_than(STRIDE_LIMIT_BYTES / i64::from(dtype.bytes())));
    draft.guard(of(token).or(of(call::KEYS).equals(1)));
    let axes = [(token, call::KEYS), (head, call::KV_HEADS), (slab, call::BATCH)];
    let sizes = axes.map(|(stride, extent)| draft.argument(replace_zero(zero_unless(stride, extent), 1)));
    let stride_bytes = axes.map(|(stride, _)| draft.argument(replace_zero(stride * element_bytes, 16)));
    let (sizes, columns) = ([&[call::DIM.into()], &sizes[..]].concat(), BOX_ROW_BYTES / dtype.bytes());
    let (swizzle, box_sizes) = (swizzle(columns, dtype), [columns, kernel.tile[1], 1, 1]);
    format::TensorMap::tiled(
        operand(place),
        data_type(dtype),
        swizzle,
        sizes,
        stride_bytes.into(),
        &box_sizes,
    )
}
