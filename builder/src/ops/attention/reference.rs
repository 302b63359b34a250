//! Attention in f64, one row at a time.

use std::ops::Range;

use kernelpack::{
    Activation, DType,
    format::{Call, Frame, Var, attention::*},
};

use crate::{
    device::harness::Expected,
    input::array::element,
    operation::reference::{Inputs, Output, View, epsilon, summing_error},
};

/// One sequence of the batch, as the lists on the device describe it.
struct Sequence {
    index: usize,
    /// Its tokens in Q and in the output.
    queries: Range<usize>,
    /// Likewise in K and V, unless they are paged.
    keys: Range<usize>,
}

/// A call with its operands.
#[derive(Clone, Copy)]
struct Operands<'a> {
    frame: &'a Frame,
    inputs: Inputs<'a>,
}

impl Operands<'_> {
    fn size(self, var: Var) -> usize {
        self.frame.get(var) as usize
    }

    fn index(self, strides: [Var; 3], at: [usize; 3]) -> usize {
        strides.into_iter().zip(at).map(|(stride, at)| self.size(stride) * at).sum()
    }

    fn sequences(self) -> Vec<Sequence> {
        // A negative number becomes 0.
        let number = |place, index| (self.inputs.read)(place, index).map(|number| number as usize);
        let span = |offsets, index, most: Var, tokens: Var| {
            let offset = |index| number(offsets, index).map(|offset| offset.min(self.size(tokens)));
            let (start, most) = (offset(index).unwrap_or(0), self.size(most));
            start..offset(index + 1).unwrap_or(most).clamp(start, start + most)
        };
        let sequence = |index| {
            let keys = span(KEY_OFFSETS, index, KEYS, KEY_TOKENS);
            let length = number(KEY_LENGTHS, index).unwrap_or(usize::MAX).min(keys.len());
            Sequence {
                index,
                queries: span(QUERY_OFFSETS, index, QUERIES, QUERY_TOKENS),
                keys: keys.start..keys.start + length,
            }
        };
        (0..self.size(BATCH)).map(sequence).collect()
    }

    /// The slab and the token of a sequence's key. `None` if its page does not exist.
    fn place_of(self, sequence: &Sequence, key: usize) -> Option<[usize; 2]> {
        let page_size = self.size(PAGE_SIZE);
        if page_size == 0 {
            return Some([sequence.index, sequence.keys.start + key]);
        }
        let entry = sequence.index * self.size(KEYS).div_ceil(page_size) + key / page_size;
        let page = (self.inputs.read)(PAGE_TABLE, entry)
            .filter(|page| (0.0..self.size(KEY_SLABS) as f64).contains(page));
        Some([page? as usize, key % page_size])
    }

    /// The output of a sequence's query and head, in some columns.
    fn row(
        self,
        dtype: DType,
        scalars: [f64; 2],
        sequence: &Sequence,
        [query, head]: [usize; 2],
        columns: Range<usize>,
    ) -> Vec<Expected> {
        let ([scale, cap], dim, kv_head) =
            (scalars, self.size(DIM), head / (self.size(HEADS) / self.size(KV_HEADS)));
        let value = |place, index| self.inputs.value(dtype, place, index);
        let start = self.index(QUERY_STRIDES, [sequence.index, sequence.queries.start + query, head]);
        let q = Vec::from_iter((start..start + dim).map(|index| value(Q, index)));
        let head_of = |place, strides, key| {
            let start =
                self.place_of(sequence, key).map(|[slab, token]| self.index(strides, [slab, token, kv_head]));
            move |column| start.map_or(0.0, |start| value(place, start + column))
        };
        let mask_row = self.index(MASK_STRIDES, [sequence.index, query, head]);
        let score = |key| {
            let k = head_of(K, KEY_STRIDES, key);
            let terms = q.iter().enumerate().map(|(column, q)| q * k(column) * scale);
            let (sum, magnitude) =
                terms.fold((0.0, 0.0), |(sum, magnitude), term| (sum + term, magnitude + term.abs()));
            let added = (self.inputs.read)(MASK, mask_row + key).unwrap_or(0.0);
            let error = magnitude * summing_error(dtype, dim) + 8.0 * epsilon(dtype) * cap;
            (key, if cap > 0.0 { cap * libm::tanh(sum / cap) } else { sum } + added, error)
        };
        let scores =
            Vec::from_iter(seen(self.frame, query, [sequence.queries.len(), sequence.keys.len()]).map(score));
        let (top, score_error) = scores
            .iter()
            .fold((f64::MIN, 0.0), |(top, most), &(_, score, error)| (top.max(score), error.max(most)));
        let weights = Vec::from_iter(
            scores.iter().map(|&(key, score, _)| (head_of(V, VALUE_STRIDES, key), libm::exp(score - top))),
        );
        let total = weights.iter().map(|(_, weight)| weight).sum::<f64>().max(1.0);
        let column = |column| {
            let (mut sum, mut error) = (0.0, 0.0);
            for (v, weight) in &weights {
                // A wrong score moves its weight and the total. Tensor cores take the weight rounded to the type.
                let rounding =
                    (element::spacing(dtype, 1.0) * weight).max(element::spacing(dtype, 0.0)) / 2.0;
                sum += weight * v(column);
                error += (weight * (2.0 * score_error + summing_error(dtype, weights.len())) + rounding)
                    * v(column).abs();
            }
            Expected::stored(sum / total, error / total, Activation::Identity, dtype)
        };
        columns.map(column).collect()
    }
}

/// The keys that a query sees, in a sequence with so many queries and keys.
pub(super) fn seen(frame: &Frame, query: usize, [queries, keys]: [usize; 2]) -> Range<usize> {
    let (query, queries, keys) = (query as i64, queries as i64, keys as i64);
    let own = query + if frame.get(IS_FROM_START) == 1 { 0 } else { keys - queries };
    let start = if frame.get(WINDOW) > 0 { own + 1 - frame.get(WINDOW) } else { 0 };
    let end = if frame.get(IS_CAUSAL) == 1 { own + 1 } else { keys };
    start.clamp(0, keys) as usize..end.clamp(0, keys) as usize
}

/// The output's sequences must follow each other as its tokens do, or else as its heads do.
pub(super) fn attention<'a>(dtype: DType, call: &'a Call, inputs: Inputs<'a>) -> Output<'a> {
    let operands = Operands { frame: &call.frame, inputs };
    let ([tokens, heads, dim], sequences) =
        ([QUERY_TOKENS, HEADS, DIM].map(|var| operands.size(var)), operands.sequences());
    let [slab_stride, token_stride, head_stride] = OUTPUT_STRIDES.map(|var| operands.size(var));
    let is_packed = call.operands[usize::from(QUERY_OFFSETS)].is_some();
    let slabs = if is_packed { 1 } else { sequences.len() };
    let has_heads_first = head_stride > token_stride && tokens > 1;
    let ([outer, inner], [outer_stride, inner_stride], axes) = match has_heads_first {
        true => ([heads, tokens], [head_stride, token_stride], "head of the batch, token and element"),
        false => ([tokens, heads], [token_stride, head_stride], "token of the batch, head and element"),
    };
    let strides = [if outer > 1 { outer_stride } else { slab_stride }, inner_stride, 1];
    let scalars = [SCALE, SOFTCAP].map(|index| call.scalars[usize::from(index)]);
    let line = move |[first, second]: [usize; 2], columns: Range<usize>| {
        let (slab, first) = (first / outer, first % outer);
        let [token, head] = if has_heads_first { [second, first] } else { [first, second] };
        match sequences.iter().find(|one| (is_packed || one.index == slab) && one.queries.contains(&token)) {
            Some(sequence) => {
                operands.row(dtype, scalars, sequence, [token - sequence.queries.start, head], columns)
            }
            None => vec![Expected::exactly(f64::NAN); columns.len()],
        }
    };
    Output {
        place: OUTPUT,
        axes,
        view: View { extents: [slabs * outer, inner, dim], strides, start: 0 },
        line: Box::new(line),
    }
}

/// The elements of Q, K or V that belong to a sequence.
pub(super) fn read_elements(frame: &Frame, place: u8, inputs: Inputs) -> Option<Vec<usize>> {
    let operands = Operands { frame, inputs };
    let (strides, heads) = match place {
        Q => (QUERY_STRIDES, HEADS),
        K => (KEY_STRIDES, KV_HEADS),
        V => (VALUE_STRIDES, KV_HEADS),
        _ => return None,
    };
    let tokens = |sequence: Sequence| match place {
        Q => Vec::from_iter(sequence.queries.map(|token| [sequence.index, token])),
        _ => Vec::from_iter((0..sequence.keys.len()).filter_map(|key| operands.place_of(&sequence, key))),
    };
    let starts = operands.sequences().into_iter().flat_map(tokens).flat_map(|[slab, token]| {
        (0..operands.size(heads)).map(move |head| operands.index(strides, [slab, token, head]))
    });
    Some(starts.flat_map(|start| start..start + operands.size(DIM)).collect())
}
