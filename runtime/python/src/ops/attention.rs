//! Fused attention.

use kernelpack::{Attention, TensorLayout::Nchw, format::attention::SCHEMA};
use pyo3::prelude::*;

use super::{Object, require_float};
use crate::{
    call::{Call, Operand, place},
    error::{Result, raise},
    plans::Recent,
    view::{Tuple, View},
};

thread_local!(static PLANS: Recent<Attention> = Recent::default());

/// `softmax(scale * q @ k.T + mask) @ v` for each sequence and head. A query that sees no key gives zeros.
///
/// The arrays are `[batch, tokens, heads, dim]`, or `[batch, heads, tokens, dim]` with `layout="bhsd"`, with any
/// strides but along `dim`. The heads of `k` and `v` must divide those of `q`. `scale` is `dim ** -0.5` by default.
///
/// With `causal`, the last query lines up with the last key, as with a cache. With `causal_from_start`, the first does
/// with the first, as with PyTorch's `is_causal`. A `window` is so many keys up to the query's own, which counts.
/// `softcap` makes each score `softcap * tanh(score / softcap)`. `mask` is added then: it has the type of `q`, and is
/// `[batch, heads, queries, keys]`, where all but the last axis may be broadcast.
///
/// These are int32, on the GPU. `kv_lengths` has the keys of each sequence. With a `page_table` of `[batch, pages of a
/// sequence]`, the first axis of `k` and `v` is their pages. With `query_offsets` or `key_offsets` of `[batch + 1]`,
/// those arrays have no batch axis, and one sequence follows another. Then give `max_queries` or `max_keys`, the most
/// in any sequence, or kernels must allow for one that has all.
#[pyfunction]
#[pyo3(signature = (
    q, k, v, *, out = None, layout = "bshd", scale = None, causal = false, causal_from_start = false, window = None,
    softcap = None, mask = None, kv_lengths = None, page_table = None, query_offsets = None, key_offsets = None,
    max_queries = None, max_keys = None, stream = None,
))]
pub fn attention<'py>(
    q: &Object<'py>,
    k: &Object,
    v: &Object,
    out: Option<&Object<'py>>,
    layout: &str,
    scale: Option<f64>,
    causal: bool,
    causal_from_start: bool,
    window: Option<usize>,
    softcap: Option<f64>,
    mask: Option<&Object>,
    kv_lengths: Option<&Object>,
    page_table: Option<&Object>,
    query_offsets: Option<&Object>,
    key_offsets: Option<&Object>,
    max_queries: Option<usize>,
    max_keys: Option<usize>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(q.py(), stream)?;
    let (q, k, v) = (call.operand("q", q)?, call.operand("k", k)?, call.operand("v", v)?);
    let (mask, kv_lengths) = (call.optional("mask", mask)?, call.optional("kv_lengths", kv_lengths)?);
    let (page_table, out) = (call.optional("page_table", page_table)?, call.given_output(out)?);
    let queries = Packing { offsets: call.optional("query_offsets", query_offsets)?, most: max_queries };
    let keys = Packing { offsets: call.optional("key_offsets", key_offsets)?, most: max_keys };
    let out = call.output(out, require_float(&q)?, &q.view.shape, Nchw)?;

    let has_heads_first = match layout {
        "bshd" => false,
        "bhsd" => true,
        _ => raise!(PyValueError, "`layout` is {layout:?}, but must be \"bshd\" or \"bhsd\""),
    };
    let tensors = [&q, &k, &v, &out.operand];
    let problem =
        describe(tensors, has_heads_first, [&queries, &keys], page_table.as_ref(), kv_lengths.as_ref())?;
    let problem = match (causal, causal_from_start) {
        (true, true) => raise!(PyValueError, "give `causal` or `causal_from_start`, but not both"),
        (false, true) => problem.causal_from_start(),
        (true, false) => problem.causal(),
        (false, false) => problem,
    };
    let problem = scale.map_or(problem, |scale| problem.scale(scale));
    let problem = softcap.map_or(problem, |cap| problem.softcap(cap));
    let problem = window.map_or(problem, |keys| problem.window(keys));
    let problem = mask.as_ref().map_or(Ok(problem), |mask| with_mask(problem, mask))?;

    let optional = [&mask, &kv_lengths, &page_table, &queries.offsets, &keys.offsets];
    let [mask, kv_lengths, page_table, query_offsets, key_offsets] = optional.map(Option::as_ref);
    let inputs = [Some(&q), Some(&k), Some(&v), mask, kv_lengths, page_table, query_offsets, key_offsets];
    call.launch(&PLANS, &problem, &place(&SCHEMA, &out.operand, &inputs)?)?;
    call.finish(out)
}

/// What is said of sequences that may follow each other along one axis.
struct Packing<'a> {
    offsets: Option<Operand<'a>>,
    most: Option<usize>,
}

impl Packing<'_> {
    /// The number of a tensor's sequences, and the most tokens in one.
    fn sequences(&self, tensor: &Heads) -> Result<[usize; 2]> {
        match (&self.offsets, self.most) {
            (None, None) => Ok([tensor.slabs, tensor.tokens]),
            (None, Some(_)) => raise!(
                PyValueError,
                "`max_queries` needs `query_offsets`, and `max_keys` needs `key_offsets`"
            ),
            (Some(offsets), most) => {
                let batch = offsets.view.elements().saturating_sub(1);
                offsets.require_indices(&[batch + 1])?;
                Ok([batch, most.unwrap_or(tensor.tokens)])
            }
        }
    }
}

/// Where a tensor's heads lie, whatever its layout.
struct Heads {
    /// Its sequences or pages, or 1 if it is packed.
    slabs: usize,
    tokens: usize,
    heads: usize,
    dim: usize,
    /// Between those slabs, tokens and heads.
    strides: [usize; 3],
}

impl Heads {
    fn of(operand: &Operand, has_heads_first: bool, packing: &Packing) -> Result<Self> {
        let axes = if has_heads_first { "batch, heads, tokens, dim" } else { "batch, tokens, heads, dim" };
        match packing.offsets {
            Some(_) => operand.require_axes::<3>(axes.trim_start_matches("batch, ")).map(drop)?,
            None => operand.require_axes::<4>(axes).map(drop)?,
        }
        let (mut extents, mut strides) = four_axes(operand)?;
        if has_heads_first {
            extents.swap(1, 2);
            strides.swap(1, 2);
        }
        let [slabs, tokens, heads, dim] = extents;
        Ok(Self { slabs, tokens, heads, dim, strides })
    }
}

/// The problem of Q, K, V and the output, with their sizes and strides.
fn describe(
    [q, k, v, out]: [&Operand; 4],
    has_heads_first: bool,
    [query_packing, key_packing]: [&Packing; 2],
    page_table: Option<&Operand>,
    kv_lengths: Option<&Operand>,
) -> Result<Attention> {
    let heads = |operand, packing| Heads::of(operand, has_heads_first, packing);
    let (query, key) = (heads(q, query_packing)?, heads(k, key_packing)?);
    v.require_shape(&k.view.shape)?;
    if key.dim != query.dim {
        raise!(PyValueError, "`k` has heads of {}, but those of `q` are of {}", key.dim, query.dim);
    }
    let [batch, queries] = query_packing.sequences(&query)?;
    let [key_batch, mut keys] = key_packing.sequences(&key)?;
    if let Some(table) = page_table {
        let [_, pages] = table.require_axes("batch, pages of a sequence")?;
        table.require_indices(&[batch, pages])?;
        keys = pages.saturating_mul(key.tokens);
    } else if key_batch != batch {
        raise!(PyValueError, "`k` has {key_batch} sequences, but `q` has {batch}");
    }
    kv_lengths.iter().try_for_each(|lengths| lengths.require_indices(&[batch]))?;

    let problem = Attention::new(q.view.dtype, batch, queries, keys, query.heads, query.dim)
        .kv_heads(key.heads)
        .query_strides(query.strides)
        .key_strides(key.strides)
        .value_strides(heads(v, key_packing)?.strides)
        .output_strides(heads(out, query_packing)?.strides);
    let problem = page_table.map_or(problem, |_| problem.paged(key.slabs, key.tokens));
    let problem = query_packing.offsets.as_ref().map_or(problem, |_| problem.packed_queries(query.tokens));
    Ok(key_packing.offsets.as_ref().map_or(problem, |_| problem.packed_keys(key.tokens)))
}

fn with_mask(problem: Attention, mask: &Operand) -> Result<Attention> {
    if !(1..=4).contains(&mask.view.shape.len()) {
        let shape = Tuple(&mask.view.shape);
        raise!(PyValueError, "`mask` has shape {shape}, but must broadcast to [batch, heads, queries, keys]");
    }
    let (shape, strides) = four_axes(mask)?;
    Ok(problem.mask(shape).mask_strides(strides))
}

/// An array's extents, with ones in front of them, and the strides of all but the last axis, which must be contiguous.
fn four_axes(Operand { name, view, .. }: &Operand) -> Result<([usize; 4], [usize; 3])> {
    let View { shape, strides, span, .. } = &***view;
    let padded = |axes: &[usize], filler| {
        std::array::from_fn(|axis| (axis + axes.len()).checked_sub(4).map_or(filler, |own| axes[own]))
    };
    let (extents @ [.., length], [outer @ .., step]): ([usize; 4], [usize; 4]) =
        (padded(shape, 1), padded(strides, 0));
    if step != 1 && length != 1 && *span > 0 {
        raise!(PyValueError, "`{name}` has {view}, but its last axis must be contiguous");
    }
    Ok((extents, outer))
}
