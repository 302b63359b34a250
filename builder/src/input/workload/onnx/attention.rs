//! Attention and rotary embeddings that are one node, in the standard's form or in ONNX Runtime's.

use super::{
    step::{Outcome, Step},
    tensor::Tensor,
};
use crate::input::workload::Entry;

/// `None` for another operator, or if an input is not known.
pub(super) fn outcome(step: &Step) -> Option<Outcome> {
    let input = step.input(0)?;
    match (step.operator(), step.node.domain == "com.microsoft") {
        ("Attention", false) => standard(step, input),
        ("Attention", true) => with_projection(step, input),
        ("MultiHeadAttention", _) => multi_head(step, input),
        ("GroupQueryAttention", _) => grouped(step, input),
        ("RotaryEmbedding", is_runtimes) => rotary(step, input, step.input(if is_runtimes { 2 } else { 1 })?),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Heads {
    batch: i64,
    count: i64,
    tokens: i64,
    dim: i64,
}

impl Heads {
    /// From `[batch, heads, tokens, dim]`, or from `[batch, tokens, heads * dim]`.
    fn of(tensor: &Tensor, count: i64) -> Option<Self> {
        match tensor.shape[..] {
            [batch, count, tokens, dim] => Some(Self { batch, count, tokens, dim }),
            [batch, tokens, width] => Some(Self { batch, count, tokens, dim: width.checked_div(count)? }),
            _ => None,
        }
    }

    /// With the tokens of the cache at that place in front.
    fn after(self, step: &Step, place: usize) -> Option<Self> {
        let past = if step.is_given(place) { *step.input(place)?.shape.iter().nth_back(1)? } else { 0 };
        Some(Self { tokens: self.tokens + past, ..self })
    }

    /// The outputs are the result, and the new caches of keys and values.
    fn attend(self, keys: Self, result: Tensor, refine: impl Fn(Entry) -> Entry) -> Option<Outcome> {
        let entry = Entry::new("attention", None).size("batch", self.batch).size("queries", self.tokens);
        let entry = entry.size_unless("keys", keys.tokens, self.tokens).size("heads", self.count);
        let entry = entry.size_unless("kv_heads", keys.count, self.count).size("dim", self.dim);
        let cache = result.like(vec![keys.batch, keys.count, keys.tokens, keys.dim])?;
        Some(Outcome::of_all(vec![result.clone(), cache.clone(), cache]).calling(&result, refine(entry)))
    }
}

fn has_softcap(step: &Step) -> bool {
    step.attribute("softcap").is_some_and(|cap| cap.float > 0.0)
}

fn standard(step: &Step, query: &Tensor) -> Option<Outcome> {
    let queries = Heads::of(query, step.integer("q_num_heads", 0))?;
    let [keys, values] = [1, 2].map(|place| Heads::of(step.input(place)?, step.integer("kv_num_heads", 0)));
    let (keys, value_dim, mut shape) = (keys?.after(step, 4)?, values?.dim, query.shape.clone());
    *shape.last_mut()? = if query.rank() == 4 { value_dim } else { queries.count * value_dim };
    if value_dim != queries.dim {
        return Some(Outcome::of(query.like(shape)?).unusable("whose values and keys differ in width"));
    }
    queries.attend(keys, query.like(shape)?, |entry| {
        entry
            .flag("causal", step.flag("is_causal"))
            .flag("softcap", has_softcap(step))
            .flag("mask", step.is_given(3))
    })
}

/// It first multiplies its input by the weights of queries, keys and values.
fn with_projection(step: &Step, input: &Tensor) -> Option<Outcome> {
    let ([batch, tokens, hidden], [_, width]) = (*input.shape.as_array()?, *step.input(1)?.shape.as_array()?);
    let result = input.like(vec![batch, tokens, width / 3])?;
    let heads = Heads::of(&result, step.integer("num_heads", 0))?;
    let refine =
        |entry: Entry| entry.flag("causal", step.flag("unidirectional")).flag("mask", step.is_given(5));
    let mut outcome = heads.attend(heads.after(step, 4)?, result, refine)?;
    outcome.outputs.truncate(1);
    Some(
        outcome.calling(
            input,
            Entry::product("gemm", None, [batch * tokens, width, hidden]).choice("layout", "NN"),
        ),
    )
}

fn multi_head(step: &Step, query: &Tensor) -> Option<Outcome> {
    let count = step.integer("num_heads", 0);
    // With five axes, the queries hold the keys and values too, or the keys hold the values.
    let heads = |tensor: &Tensor| match tensor.shape[..] {
        [batch, tokens, count, _, dim] => Some(Heads { batch, count, tokens, dim }),
        _ => Heads::of(tensor, count),
    };
    let queries = heads(query)?;
    let keys = if step.is_given(1) { heads(step.input(1)?)? } else { queries };
    let result = query.like(vec![queries.batch, queries.tokens, queries.count * queries.dim])?;
    let refine =
        |entry: Entry| entry.flag("causal", step.flag("unidirectional")).flag("mask", step.is_given(5));
    queries.attend(keys.after(step, 6)?, result, refine)
}

fn grouped(step: &Step, query: &Tensor) -> Option<Outcome> {
    let (count, kv_count) = (step.integer("num_heads", 0), step.integer("kv_num_heads", 0));
    let queries =
        Heads { count, ..Heads::of(query, if step.is_given(1) { count } else { count + 2 * kv_count })? };
    let keys = Heads { count: kv_count, ..queries }.after(step, 3)?;
    let result = query.like(vec![queries.batch, queries.tokens, count * queries.dim])?;
    let window = step.integer("local_window_size", 0).max(0);
    let refine = |entry: Entry| {
        entry.flag("causal", true).size_unless("window", window, 0).flag("softcap", has_softcap(step))
    };
    let outcome = queries.attend(keys, result, refine)?;
    Some(match step.flag("do_rotary") {
        true => {
            let entry = rope(queries, step.input(7)?, step.flag("rotary_interleaved"))?;
            outcome.calling(query, entry.size("kv_heads", kv_count))
        }
        false => outcome,
    })
}

fn rotary(step: &Step, input: &Tensor, cosines: &Tensor) -> Option<Outcome> {
    let count = match step.integer("num_heads", 0) {
        0 => input.shape.last()?.checked_div(2 * cosines.shape.last()?)?,
        count => count,
    };
    let entry = rope(Heads::of(input, count)?, cosines, step.flag("interleaved"))?;
    Some(Outcome::of(input.like(input.shape.clone())?).calling(input, entry))
}

fn rope(heads: Heads, cosines: &Tensor, is_interleaved: bool) -> Option<Entry> {
    let entry =
        Entry::new("rope", None).size("tokens", heads.batch * heads.tokens).size("heads", heads.count);
    let entry = entry.size("dim", heads.dim).size_unless("pairs", *cosines.shape.last()?, heads.dim / 2);
    Some(entry.flag("interleaved", is_interleaved))
}
