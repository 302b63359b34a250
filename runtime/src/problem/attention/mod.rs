//! The description of fused attention.

mod lowering;
pub mod variables;

use super::{Gemm, VECTOR_BYTES};
use crate::types::DType;

/// `output = softmax(scale * Q K^T + mask) V` for each sequence and head, in one launch that stores no scores.
/// The types are `f16`, `bf16` and `f32`, and all sums are in `f32`. A query that sees no key gives zeros.
///
/// Q and the output are `[batch, queries, heads, dim]`, and K and V are `[batch, keys, kv_heads, dim]`, unless
/// the methods here say otherwise. `Operands::attention` takes the buffers.
///
/// ```
/// use kernelpack::{Attention, DType};
///
/// // A prompt of 500 tokens, with 32 query heads on 8 key heads of 128.
/// let prefill = Attention::new(DType::Bf16, 1, 500, 500, 32, 128).kv_heads(8).causal();
/// // One more token for each of 4 sequences, in a cache of 900 pages of 16 keys. Each has room for 4,096.
/// let decode = Attention::new(DType::Bf16, 4, 1, 4096, 32, 128).kv_heads(8).paged(900, 16);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Attention {
    dtype: DType,
    batch: u64,
    queries: u64,
    keys: u64,
    heads: u64,
    kv_heads: u64,
    dim: u64,
    scale: Option<f64>,
    softcap: Option<f64>,
    is_causal: bool,
    is_from_start: bool,
    window: Option<u64>,
    has_heads_first: bool,
    /// Like the addresses, of Q, K, V and the output.
    strides: [Option<[u64; 3]>; 4],
    addresses: [u64; 4],
    mask: Option<[u64; 4]>,
    mask_strides: Option<[u64; 3]>,
    /// How many there are, and the keys in each.
    pages: Option<[u64; 2]>,
    packed_queries: Option<u64>,
    packed_keys: Option<u64>,
    workspace_limit: u64,
}

impl Attention {
    /// The types that attention takes.
    #[doc(hidden)]
    pub const TYPES: &[DType] = &[DType::F16, DType::Bf16, DType::F32];
    /// The largest head size.
    pub const MAX_DIM: usize = 256;

    /// Every query sees every key of its sequence. Where lengths are on the device, `queries` and `keys` are the
    /// most that a sequence can have.
    pub fn new(dtype: DType, batch: usize, queries: usize, keys: usize, heads: usize, dim: usize) -> Self {
        let [batch, queries, keys, heads, dim] = wide([batch, queries, keys, heads, dim]);
        Self {
            dtype: dtype.storage(),
            batch,
            queries,
            keys,
            heads,
            kv_heads: heads,
            dim,
            scale: None,
            softcap: None,
            is_causal: false,
            is_from_start: false,
            window: None,
            has_heads_first: false,
            strides: [None; 4],
            addresses: [VECTOR_BYTES; 4],
            mask: None,
            mask_strides: None,
            pages: None,
            packed_queries: None,
            packed_keys: None,
            workspace_limit: Gemm::DEFAULT_WORKSPACE_BYTES as u64,
        }
    }

    /// The heads of K and V, which must divide those of Q. Neighbouring query heads share one.
    pub fn kv_heads(self, kv_heads: usize) -> Self {
        Self { kv_heads: kv_heads as u64, ..self }
    }

    /// The factor of every score; one over the square root of `dim` by default.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Each scaled score becomes `cap * tanh(score / cap)`, before the mask is added. The cap may be 1,000 at most.
    pub fn softcap(self, cap: f64) -> Self {
        Self { softcap: Some(cap), ..self }
    }

    /// A query sees no key after its own. The last query's own key is the last key, as with a cache.
    pub fn causal(self) -> Self {
        Self { is_causal: true, is_from_start: false, ..self }
    }

    /// A query sees no key after its own. The first query's own key is the first key, as with PyTorch's `is_causal`.
    pub fn causal_from_start(self) -> Self {
        Self { is_causal: true, is_from_start: true, ..self }
    }

    /// A query sees only so many keys up to its own, which counts. Later keys stay visible unless it is causal.
    pub fn window(self, keys: usize) -> Self {
        Self { window: Some(keys as u64), ..self }
    }

    /// Adds `Operands::mask` to the scores. Its shape is `[batch, heads, queries, keys]`, where each of the first
    /// three may be 1. `-inf` hides a key.
    pub fn mask(self, shape: [usize; 4]) -> Self {
        Self { mask: Some(wide(shape)), ..self }
    }

    /// The elements between the mask's sequences, heads and queries, where it is not dense.
    pub fn mask_strides(self, strides: [usize; 3]) -> Self {
        Self { mask_strides: Some(wide(strides)), ..self }
    }

    /// The four tensors are `[batch, heads, tokens, dim]`, but for those that are given strides.
    pub fn heads_first(self) -> Self {
        Self { has_heads_first: true, ..self }
    }

    /// The elements between Q's sequences, tokens and heads. Those of one head are always neighbours.
    pub fn query_strides(self, strides: [usize; 3]) -> Self {
        let [_, key, value, output] = self.strides;
        Self { strides: [Some(wide(strides)), key, value, output], ..self }
    }

    /// The same for K. In a paged cache, the first is between pages.
    pub fn key_strides(self, strides: [usize; 3]) -> Self {
        let [query, _, value, output] = self.strides;
        Self { strides: [query, Some(wide(strides)), value, output], ..self }
    }

    /// The same for V.
    pub fn value_strides(self, strides: [usize; 3]) -> Self {
        let [query, key, _, output] = self.strides;
        Self { strides: [query, key, Some(wide(strides)), output], ..self }
    }

    /// The same for the output, whose heads must not overlap.
    pub fn output_strides(self, strides: [usize; 3]) -> Self {
        let [query, key, value, _] = self.strides;
        Self { strides: [query, key, value, Some(wide(strides))], ..self }
    }

    /// K and V are `[pages, page_size, kv_heads, dim]`. `Operands::page_table` lists the pages of each sequence, as
    /// `[batch, keys / page_size]`, rounded up. A page that does not exist reads as zeros.
    pub fn paged(self, pages: usize, page_size: usize) -> Self {
        Self { pages: Some(wide([pages, page_size])), ..self }
    }

    /// Q and the output are `[tokens, heads, dim]`, with one sequence after another. `Operands::query_offsets` says
    /// where each starts. Rows that belong to no sequence are left as they are.
    pub fn packed_queries(self, tokens: usize) -> Self {
        Self { packed_queries: Some(tokens as u64), ..self }
    }

    /// The same for K and V, with `Operands::key_offsets`.
    pub fn packed_keys(self, tokens: usize) -> Self {
        Self { packed_keys: Some(tokens as u64), ..self }
    }

    /// As [`Gemm::workspace_limit`]. Without a workspace, the keys of a sequence are not split across the GPU, which
    /// makes small batches slow to decode.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes as u64, ..self }
    }

    /// As [`Gemm::alignments`].
    pub fn alignments(self, query: u64, key: u64, value: u64, output: u64) -> Self {
        Self { addresses: [query, key, value, output], ..self }
    }

    /// The name of the tables for a type, such as `attention/f16`.
    #[doc(hidden)]
    pub fn signature(dtype: DType) -> &'static str {
        match dtype.storage() {
            DType::F16 => "attention/f16",
            DType::Bf16 => "attention/bf16",
            DType::F32 => "attention/f32",
            _ => "attention on this type",
        }
    }
}

fn wide<const N: usize>(sizes: [usize; N]) -> [u64; N] {
    sizes.map(|size| size as u64)
}
