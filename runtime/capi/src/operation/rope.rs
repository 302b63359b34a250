//! A rotary position embedding.

use kernelpack::{
    DType, Problem, Rope,
    format::{Schema, rows},
};

use super::{BuiltIn, given, kp_problem, paging, refuse_reserved};
use crate::{
    status::{Failure, Result},
    values::*,
};

/// Turns each pair (a, b) of a head's values into (a cos - b sin, a sin + b cos), by its angle at the token's position.
/// Values behind the pairs are copied. A token whose position is not in the tables gives zeros, and is not cached.
///
/// Arguments: "input" and "output" `[batch, tokens, heads, dim]`; "cos" and "sin" `[positions, pairs]`, which are
/// KP_F32; "positions" `[batch, tokens]`, which are KP_S32; and those that the fields below name.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_rope {
    /// KP_ROPE_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// Pairs value 2i with 2i + 1, as GPT-J does. By default i goes with i + pairs, as in Llama on Hugging Face.
    pub interleaved: kp_bool,
    /// The number of sequences. 1 by default.
    pub batch: kp_optional_size,
    /// Those of each sequence.
    pub tokens: usize,
    /// Those of the output.
    pub heads: usize,
    /// The size of a head.
    pub dim: usize,
    /// The rows of the two tables.
    pub positions: usize,
    /// Their columns. dim / 2 by default.
    pub pairs: usize,
    /// The elements from one token of the input to the next. By default tokens have no gaps.
    pub ld_input: usize,
    /// Likewise for the output.
    pub ld_output: usize,
    /// If set, each token's queries are followed in the input by so many keys, and as many values. The rotated keys
    /// and the plain values go to the token's position in the arguments "key_cache" and "value_cache", which are
    /// `[batch, capacity, kv_heads, dim]`.
    pub kv_heads: usize,
    /// The keys that a sequence has room for, as in a kp_attention's `keys`. A later position is not cached.
    /// With pages, it is rounded up to whole ones.
    pub capacity: usize,
    /// If this and `page_size` are set, the caches are `[pages, page_size, kv_heads, dim]`. The argument "page_table" then lists
    /// each sequence's pages, as KP_S32 `[batch, capacity / page_size]`, rounded up.
    pub pages: usize,
    /// The keys in a page.
    pub page_size: usize,
    /// The tables are `[positions, 2 * pairs]`, as PyTorch's models keep them: each value has a column of its own.
    pub wide_tables: kp_bool,
    /// Must be 0.
    pub reserved: u32,
}

impl BuiltIn for kp_rope {
    fn schema(&self) -> &'static Schema {
        &rows::ROPE_SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        refuse_reserved::<Self>(self.reserved)?;
        let Self { tokens, heads, dim, kv_heads, capacity, .. } = *self;
        let batch = self.batch.get("batch")?.unwrap_or(1);
        let tables = [self.positions, given(self.pairs).unwrap_or(dim / 2)];
        let stride = |ld, heads: usize| given(ld).unwrap_or(heads.saturating_mul(dim));
        let input_heads = heads.saturating_add(kv_heads.saturating_mul(2));
        let rope = Rope::new(DType::required(self.dtype, "dtype")?, [batch, tokens, heads, dim], tables)
            .interleaved(self.interleaved != 0)
            .wide_tables(self.wide_tables != 0)
            .token_strides(stride(self.ld_input, input_heads), stride(self.ld_output, heads));
        match (kv_heads, capacity, paging::<Self>(self.pages, self.page_size)?) {
            (0, 0, None) => Ok(rope),
            (_, 0, _) => Err(Failure::argument("a kp_rope with a cache needs its `capacity`")),
            (_, _, None) => Ok(rope.cache(kv_heads, capacity)),
            (_, _, Some([pages, size])) => {
                Ok(rope.paged_cache(kv_heads, [pages, size], capacity.div_ceil(size)))
            }
        }
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&[self.batch.get("batch")?.unwrap_or(1), self.tokens, self.heads, self.dim]))
    }
}
