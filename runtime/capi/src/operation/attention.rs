//! Fused attention.

use kernelpack::{
    Attention, DType, Problem,
    format::{Schema, attention},
};

use super::{BuiltIn, SetIf, given, kp_problem, paging};
use crate::{
    status::{Failure, Result},
    values::*,
};

/// output = softmax(scale * q k^T + mask) v, for each sequence and head. A query that sees no key gives zeros.
///
/// Arguments: "q" and "output" `[batch, queries, heads, dim]`, and "k" and "v" `[batch, keys, kv_heads, dim]`;
/// optionally "kv_lengths" `[batch]`, with the keys that each sequence has; and those that the fields below name.
/// Lengths, offsets and page numbers are KP_S32, on the device. Strides are in elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_attention {
    /// KP_ATTENTION_HEAD.
    pub head: kp_problem,
    /// KP_F16, KP_BF16 or KP_F32. Required.
    pub dtype: kp_dtype,
    /// The four tensors are `[batch, heads, tokens, dim]`, but for those that are given strides.
    pub heads_first: kp_bool,
    /// The number of sequences. 1 by default.
    pub batch: kp_optional_size,
    /// Those of a sequence, or the most that one can have.
    pub queries: usize,
    /// Likewise.
    pub keys: usize,
    /// Those of q.
    pub heads: usize,
    /// Those of k and v, which must divide `heads`. By default they are as many.
    pub kv_heads: usize,
    /// The size of a head, up to 256.
    pub dim: usize,
    /// A query sees no key after its own. The last query's own key is the last key, as with a cache.
    pub causal: kp_bool,
    /// In place of that, the first query's own key is the first key, as with PyTorch's `is_causal`.
    pub causal_from_start: kp_bool,
    /// A query sees only so many keys up to its own, which counts. By default it sees all.
    pub window: usize,
    /// 1 / sqrt(dim) by default.
    pub scale: kp_optional_factor,
    /// If set, each scaled score becomes softcap * tanh(score / softcap), before the mask is added.
    pub softcap: kp_optional_factor,
    /// If set, the shape of the argument "mask": `[batch, heads, queries, keys]`. Each of the first three may be 1.
    pub mask: kp_sizes,
    /// Between the mask's sequences, heads and queries. By default it has no gaps.
    pub mask_strides: kp_sizes,
    /// Between q's sequences, tokens and heads. By default it has no gaps.
    pub q_strides: kp_sizes,
    /// Likewise for k. In a paged cache, the first is between pages.
    pub k_strides: kp_sizes,
    /// Likewise for v.
    pub v_strides: kp_sizes,
    /// Likewise for the output.
    pub output_strides: kp_sizes,
    /// If this and `page_size` are set, k and v are `[pages, page_size, kv_heads, dim]`. The argument "page_table" then
    /// lists each sequence's pages, as `[batch, keys / page_size]`, rounded up.
    pub pages: usize,
    /// The keys in a page.
    pub page_size: usize,
    /// If set, q and the output are `[packed_queries, heads, dim]`, with one sequence after another. The argument
    /// "query_offsets" `[batch + 1]` says where each starts, and where the last ends.
    pub packed_queries: kp_optional_size,
    /// Likewise for k and v, with "key_offsets".
    pub packed_keys: kp_optional_size,
    /// The most workspace, in bytes, that a plan may ask for. 32 MiB by default. Any problem runs with 0, but its keys
    /// are then not split across the GPU, which makes small batches slow to decode.
    pub workspace_limit: kp_optional_size,
}

impl BuiltIn for kp_attention {
    fn schema(&self) -> &'static Schema {
        &attention::SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        let Self { queries, keys, heads, dim, pages, page_size, .. } = *self;
        let batch = self.batch.get("batch")?.unwrap_or(1);
        if self.causal != 0 && self.causal_from_start != 0 {
            return Err(Failure::argument("a kp_attention sets both `causal` and `causal_from_start`"));
        }
        Ok(Attention::new(DType::required(self.dtype, "dtype")?, batch, queries, keys, heads, dim)
            .set_if(given(self.kv_heads), Attention::kv_heads)
            .set_if(given(self.heads_first), |problem, _| problem.heads_first())
            .set_if(given(self.causal), |problem, _| problem.causal())
            .set_if(given(self.causal_from_start), |problem, _| problem.causal_from_start())
            .set_if(given(self.window), Attention::window)
            .set_if(self.scale.get("scale")?, Attention::scale)
            .set_if(self.softcap.get("softcap")?, Attention::softcap)
            .set_if(self.mask.exactly("mask")?, Attention::mask)
            .set_if(self.mask_strides.exactly("mask_strides")?, Attention::mask_strides)
            .set_if(self.q_strides.exactly("q_strides")?, Attention::query_strides)
            .set_if(self.k_strides.exactly("k_strides")?, Attention::key_strides)
            .set_if(self.v_strides.exactly("v_strides")?, Attention::value_strides)
            .set_if(self.output_strides.exactly("output_strides")?, Attention::output_strides)
            .set_if(paging::<Self>(pages, page_size)?, |problem, [pages, size]| problem.paged(pages, size))
            .set_if(self.packed_queries.get("packed_queries")?, Attention::packed_queries)
            .set_if(self.packed_keys.get("packed_keys")?, Attention::packed_keys)
            .set_if(self.workspace_limit.get("workspace_limit")?, Attention::workspace_limit))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        let (Self { queries, heads, dim, .. }, batch) = (*self, self.batch.get("batch")?.unwrap_or(1));
        Ok(match (self.packed_queries.get("packed_queries")?, self.heads_first != 0) {
            (Some(tokens), false) => kp_sizes::new(&[tokens, heads, dim]),
            (Some(tokens), true) => kp_sizes::new(&[heads, tokens, dim]),
            (None, false) => kp_sizes::new(&[batch, queries, heads, dim]),
            (None, true) => kp_sizes::new(&[batch, heads, queries, dim]),
        })
    }
}
