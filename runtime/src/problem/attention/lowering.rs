//! Checks an attention problem, and turns it into a call.

use super::{Attention, variables::*};
use crate::{
    error::{Error, Result},
    format::Var,
    problem::{Call, MAX_OPERANDS, Operand, Problem, alignment, check, size},
    types::DType,
};

/// A capped score can be off by 2e-7 times the cap.
const MAX_SOFTCAP: f64 = 1000.0;

/// A tensor's sequences or pages, tokens and heads: as extents, or as the elements between neighbours.
type Axes = [u64; 3];

// SAFETY: `lower` requires of each buffer all that the problem touches, and kernels clamp what they read from the device.
unsafe impl Problem for Attention {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        let address = |place: u8| addresses.get(usize::from(place)).copied().unwrap_or(0);
        Self { addresses: [Q, K, V, OUTPUT].map(address), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let Self { dtype, batch, queries, keys, heads, kv_heads, dim, .. } = *self;
        call.begin(&SCHEMA, Self::signature(dtype));
        self.check_sizes()?;
        let [query_slabs, query_tokens] = self.packed_queries.map_or([batch, queries], |tokens| [1, tokens]);
        let [key_slabs, key_tokens] =
            self.pages.or(self.packed_keys.map(|tokens| [1, tokens])).unwrap_or([batch, keys]);
        let query_extents = [query_slabs, small("the number of packed queries", query_tokens)?, heads];
        let key_extents = [
            size("the number of pages", key_slabs)?,
            small("the number of keys that are packed or in a page", key_tokens)?,
            kv_heads,
        ];
        let alignment = self.require_tensors(call, query_extents, key_extents)?;
        self.require_mask(call)?;
        self.require_indices(call);

        let values = [
            (BATCH, batch),
            (QUERIES, queries),
            (KEYS, keys),
            (HEADS, heads),
            (KV_HEADS, kv_heads),
            (DIM, dim),
            (IS_CAUSAL, self.is_causal.into()),
            (WINDOW, self.window.unwrap_or(0).min(1 << 30)),
            (HAS_SOFTCAP, self.softcap.is_some().into()),
            (HAS_MASK, self.mask.is_some().into()),
            (PAGE_SIZE, self.pages.map_or(0, |[_, page_size]| page_size)),
            (HAS_PACKED_KEYS, self.packed_keys.is_some().into()),
            (IS_FROM_START, self.is_from_start.into()),
            (KEY_SLABS, key_slabs),
            (QUERY_TOKENS, query_tokens),
            (KEY_TOKENS, key_tokens),
            (ALIGNMENT, alignment),
            (Var::WORKSPACE_LIMIT, self.workspace_limit),
        ];
        values.into_iter().for_each(|(var, value)| call.set(var, value));
        let scale = self.scale.unwrap_or_else(|| (dim as f64).sqrt().recip());
        call.scalars = [scale, self.softcap.unwrap_or(0.0), 0.0, 0.0];
        Ok(())
    }
}

impl Attention {
    fn check_sizes(&self) -> Result<()> {
        let Self { dtype, batch, queries, keys, heads, kv_heads, dim, .. } = *self;
        if !Self::TYPES.contains(&dtype) {
            return Err(Error::UnsupportedType { operation: SCHEMA.name, dtype });
        }
        check((1..=Self::MAX_DIM as u64).contains(&dim), "the head size", dim, "from 1 to 256")?;
        size("the number of query heads", heads)?;
        let divides = size("the number of key heads", kv_heads)? > 0 && heads.is_multiple_of(kv_heads);
        check(divides, "the number of key heads", kv_heads, "a divisor of the number of query heads")?;
        size("the batch", batch)?;
        small("the number of keys", keys)?;
        let rows = small("the number of queries", queries)?.saturating_mul(heads).saturating_mul(batch);
        size("the batch times the queries times the heads", rows)?;
        check(self.window != Some(0), "the window", 0, "at least 1, since it counts the query's own key")?;
        check(!matches!(self.pages, Some([_, 0])), "the page size", 0, "at least 1")?;

        let refuse = |takes: &str| Err(Error::WrongArguments { operation: "attention", takes: takes.into() });
        if self.pages.is_some() && self.packed_keys.is_some() {
            refuse("keys that are paged or packed, but not both")
        } else if self.scale.is_some_and(|scale| !(scale as f32).is_finite()) {
            refuse("only a finite scale")
        } else if self
            .softcap
            .is_some_and(|cap| !(cap as f32).is_normal() || !(0.0..=MAX_SOFTCAP).contains(&cap))
        {
            refuse("only a soft cap above 0 and up to 1000; leave it out to have none")
        } else {
            Ok(())
        }
    }

    /// Requires Q, K, V and the output, and returns the alignment that all their heads have.
    fn require_tensors(&self, call: &mut Call, queries: Axes, keys: Axes) -> Result<u64> {
        let tensors = [
            (Q, QUERY_STRIDES, queries),
            (K, KEY_STRIDES, keys),
            (V, VALUE_STRIDES, keys),
            (OUTPUT, OUTPUT_STRIDES, queries),
        ];
        let element_bytes = u64::from(self.dtype.bytes());
        // Its lowest bit is the alignment.
        let mut offsets = self.dim * element_bytes;
        for (((place, vars, extents), given), address) in
            tensors.into_iter().zip(self.strides).zip(self.addresses)
        {
            let [_, tokens, heads] = extents;
            let slab = (tokens * heads).saturating_mul(self.dim);
            let dense = match self.has_heads_first {
                true => [slab, self.dim, tokens * self.dim],
                false => [slab, heads * self.dim, self.dim],
            };
            let (strides, elements) = lay_out(call, vars, extents, given.unwrap_or(dense), self.dim)?;
            if place == OUTPUT && given.is_some() && elements > 0 {
                check_apart(extents, strides, self.dim)?;
            }
            offsets |= call.require(place, self.dtype, [elements, 1, 1], address)?;
            offsets |= strides.into_iter().fold(0, |bits, stride| bits | stride.wrapping_mul(element_bytes));
        }
        Ok(alignment(offsets))
    }

    fn require_mask(&self, call: &mut Call) -> Result<()> {
        let Some([batch, heads, queries, keys]) = self.mask else { return Ok(()) };
        let fits = |parameter, own, all, rule| check(own == all || own == 1, parameter, own, rule);
        fits("the mask's batch", batch, self.batch, "1, or the batch")?;
        fits("the mask's number of heads", heads, self.heads, "1, or the number of query heads")?;
        fits("the mask's number of queries", queries, self.queries, "1, or the number of queries")?;
        check(keys == self.keys, "the mask's number of keys", keys, "the number of keys")?;
        let dense = [(queries * keys).saturating_mul(heads), queries * keys, keys];
        let [per_sequence, per_head, per_query] = self.mask_strides.unwrap_or(dense);
        let strides = [per_sequence, per_query, per_head];
        let (_, elements) = lay_out(call, MASK_STRIDES, [batch, queries, heads], strides, keys)?;
        call.require(MASK, self.dtype, [elements, 1, 1], self.dtype.bytes().into()).map(drop)
    }

    fn require_indices(&self, call: &mut Call) {
        call.allow(KEY_LENGTHS, DType::S32, self.batch);
        let lists = [
            (PAGE_TABLE, self.pages.map(|[_, page_size]| self.batch * self.keys.div_ceil(page_size))),
            (QUERY_OFFSETS, self.packed_queries.map(|_| self.batch + 1)),
            (KEY_OFFSETS, self.packed_keys.map(|_| self.batch + 1)),
        ];
        for (place, elements) in lists {
            if let Some(elements) = elements {
                call.set_operand(place, Operand::required(call.words(place), DType::S32, elements));
            }
        }
    }
}

/// Sets the strides of a tensor with rows of this length. Returns them, and the elements that it spans.
fn lay_out(
    call: &mut Call,
    vars: [Var; 3],
    extents: Axes,
    mut strides: Axes,
    row: u64,
) -> Result<(Axes, u64)> {
    let mut elements = row;
    for ((stride, extent), var) in strides.iter_mut().zip(extents).zip(vars) {
        *stride = if extent > 1 { *stride } else { 0 };
        check(*stride < 1 << 58, "a stride", *stride, "below 2^58")?;
        elements = elements.saturating_add(stride.saturating_mul(extent.saturating_sub(1)));
        call.set(var, *stride);
    }
    let [_, per_token, _] = strides;
    small("the stride between tokens", per_token)?;
    Ok((strides, if row == 0 || extents.contains(&0) { 0 } else { elements }))
}

/// Refuses strides under which two heads might share an element: each must step over all that the smaller ones span.
fn check_apart(extents: Axes, strides: Axes, dim: u64) -> Result<()> {
    let axes = || strides.into_iter().zip(extents).enumerate().filter(|(_, (_, extent))| *extent > 1);
    axes().try_for_each(|(axis, (stride, _))| {
        let inner = axes().filter(|&(other, (theirs, _))| other != axis && theirs <= stride);
        let span = inner.map(|(_, (stride, extent))| stride.saturating_mul(extent - 1));
        let is_apart = stride >= span.fold(dim, u64::saturating_add);
        check(is_apart, "a stride of the output", stride, "large enough that no two heads overlap")
    })
}

/// A number of tokens, or a stride, that kernels add to another or turn into bytes, in 32 bits.
fn small(parameter: &'static str, value: u64) -> Result<u64> {
    check(value < 1 << 30, parameter, value, "below 2^30").map(|()| value)
}
