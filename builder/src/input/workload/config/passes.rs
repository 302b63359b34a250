//! The calls of a stack of layers, on inputs of several sizes.

use kernelpack::DType;

use super::stack::{Latent, Stack, Stem, Weights};
use crate::{
    Result,
    input::workload::{Dims, Entries, Entry, dims},
};

const BATCHES: [i64; 2] = [1, 8];
const LONGEST_PROMPT: i64 = 4096;
const LONGEST_ENCODED: i64 = 512;
const SHORTEST_ENCODED: i64 = 16;
/// Servers cut longer batches of prompts into pieces.
const MOST_PROMPT_ROWS: i64 = 8192;

/// Adds the calls, and returns the sizes that they are for.
pub(super) fn add(stack: &Stack, given: &Dims, entries: &mut Entries) -> Result<Dims> {
    let (least, most) =
        if stack.is_decoder { (1, LONGEST_PROMPT) } else { (SHORTEST_ENCODED, LONGEST_ENCODED) };
    // RoBERTa's 514 positions hold 512 tokens.
    let most = stack.context.map_or(most, |context| context.min(most));
    let doublings = std::iter::successors(Some(least), |tokens| Some(2 * tokens));
    let tokens = doublings.take_while(|&tokens| tokens < most).chain([most]).collect();
    let mut dims = Dims::from([("batch".into(), BATCHES.into()), ("tokens".into(), tokens)]);
    dims.extend(given.clone());
    dims.extend(stack.fixed_tokens.map(|tokens| ("tokens".into(), vec![tokens])));

    let combinations = dims::combinations(&dims)?;
    let mut calls = Vec::new();
    for sizes in &combinations {
        let (batch, keys) = (sizes["batch"], sizes["tokens"]);
        let mut pass = |queries| Pass { stack, batch, queries, keys, calls: &mut calls }.run();
        if !stack.is_decoder || batch * keys <= MOST_PROMPT_ROWS || given.contains_key("batch") {
            pass(keys);
        }
        if stack.is_decoder && keys > 1 {
            pass(1);
        }
    }
    if stack.latent.is_some() {
        entries.leave_out("attention whose values are narrower than its keys", "`kv_lora_rank`");
    }
    let share = 1.0 / combinations.len() as f64;
    calls.into_iter().try_for_each(|(entry, count)| entries.add(entry, count * share, stack.name()))?;
    Ok(dims)
}

/// One run of the model: on whole inputs, or on the next token of each.
struct Pass<'a> {
    stack: &'a Stack,
    batch: i64,
    queries: i64,
    keys: i64,
    calls: &'a mut Vec<(Entry, f64)>,
}

impl Pass<'_> {
    fn run(mut self) {
        let &Stack { dtype, hidden, .. } = self.stack;
        let (rows, layers) = (self.rows(), self.stack.layers as f64);
        if let Some(stem) = self.stack.stem {
            self.stem(stem);
        }
        self.norm(rows, hidden, 2.0 * layers + 1.0);
        match &self.stack.latent {
            Some(latent) => self.latent_projections(latent, layers),
            None => self.self_attention(layers),
        }
        if self.stack.attends_to_encoder {
            self.cross_attention(layers);
        }
        self.feed_forward();
        let Some(vocabulary) = self.stack.vocabulary else { return };
        self.push(Entry::rows("embedding", dtype, rows, hidden), 1.0);
        if self.stack.is_decoder {
            // Only the last token needs logits, which are kept in f32. Checkpoints leave this layer unquantised.
            self.push(
                Entry::product("gemm", dtype, [self.batch, vocabulary, hidden]).choice("layout", "NT"),
                1.0,
            );
            self.push(Entry::rows("arg-max", DType::F32, self.batch, vocabulary), 1.0);
            self.push(Entry::rows("softmax", DType::F32, self.batch, vocabulary), 1.0);
        }
    }

    fn rows(&self) -> i64 {
        self.batch * self.queries
    }

    fn push(&mut self, entry: Entry, count: f64) {
        self.calls.extend((count > 0.0).then_some((entry, count)));
    }

    fn norm(&mut self, rows: i64, columns: i64, count: f64) {
        self.push(
            Entry::rows("norm", self.stack.dtype, rows, columns).choice("kind", self.stack.norm),
            count,
        );
    }

    fn linear(&mut self, outputs: i64, inputs: i64, count: f64) {
        let (dtype, sizes) = (self.stack.dtype, [self.rows(), outputs, inputs]);
        let entry = match self.stack.weights {
            Weights::Plain => Entry::product("gemm", dtype, sizes).choice("layout", self.stack.layout),
            Weights::Quantized(format) => {
                Entry::product("quantized-gemm", dtype, sizes).choice("format", format)
            }
            Weights::Scaled(narrow, scales) => {
                self.push(
                    Entry::rows("quantize", dtype, self.rows(), inputs).choice("output", narrow.name()),
                    count,
                );
                Entry::product("scaled-gemm", narrow, sizes).choice("scales", scales)
            }
        };
        self.push(entry, count);
    }

    /// Layers with one input, which an application may run apart or as one product. Each way gets half the weight.
    fn joined(&mut self, outputs: &[i64], count: f64) {
        self.linear(outputs.iter().sum(), self.stack.hidden, count / 2.0);
        outputs.iter().for_each(|&outputs| self.linear(outputs, self.stack.hidden, count / 2.0));
    }

    fn attention(&self, keys: i64, kv_heads: i64) -> Entry {
        let &Stack { dtype, heads, head_dim, .. } = self.stack;
        let entry = Entry::new("attention", dtype).size("batch", self.batch).size("queries", self.queries);
        let entry = entry.size_unless("keys", keys, self.queries).size("heads", heads);
        entry.size_unless("kv_heads", kv_heads, heads).size("dim", head_dim)
    }

    fn self_attention(&mut self, layers: f64) {
        let &Stack { dtype, hidden, heads, kv_heads, head_dim, is_decoder, .. } = self.stack;
        self.joined(&[heads * head_dim, kv_heads * head_dim, kv_heads * head_dim], layers);
        if self.stack.has_head_norms {
            for heads in [heads, kv_heads] {
                self.norm(self.rows().saturating_mul(heads), head_dim, layers);
            }
        }
        if let Some(rotated) = self.stack.rotary_dim {
            let rope = Entry::new("rope", dtype)
                .size("tokens", self.rows())
                .size("heads", heads)
                .size("dim", head_dim);
            let rope = rope.size_unless("pairs", rotated / 2, head_dim / 2);
            self.push(if is_decoder { rope.size("kv_heads", kv_heads) } else { rope }, layers);
        }
        let entry = self.attention(self.keys, kv_heads).flag("causal", is_decoder);
        let entry = entry.size_unless("window", self.stack.window.unwrap_or(0), 0);
        self.push(
            entry.flag("softcap", self.stack.has_softcap).flag("mask", self.stack.has_position_bias),
            layers,
        );
        self.linear(hidden, heads * head_dim, layers);
    }

    fn cross_attention(&mut self, layers: f64) {
        let &Stack { hidden, heads, head_dim, .. } = self.stack;
        self.norm(self.rows(), hidden, layers);
        self.linear(heads * head_dim, hidden, layers);
        self.push(self.attention(self.stack.encoder_tokens.unwrap_or(self.keys), heads), layers);
        self.linear(hidden, heads * head_dim, layers);
    }

    fn latent_projections(&mut self, latent: &Latent, layers: f64) {
        let &Latent { query_rank, kv_rank, plain_dim, rotary_dim, value_dim } = latent;
        let &Stack { hidden, heads, .. } = self.stack;
        if let Some(rank) = query_rank {
            self.linear(rank, hidden, layers);
            self.norm(self.rows(), rank, layers);
        }
        self.linear(heads * (plain_dim + rotary_dim), query_rank.unwrap_or(hidden), layers);
        self.linear(kv_rank + rotary_dim, hidden, layers);
        self.norm(self.rows(), kv_rank, layers);
        self.linear(heads * (plain_dim + value_dim), kv_rank, layers);
        self.linear(hidden, heads * value_dim, layers);
    }

    fn feed_forward(&mut self) {
        let &Stack { dtype, hidden, intermediate, layers, .. } = self.stack;
        let Some(experts) = &self.stack.experts else { return self.mlp(intermediate, layers as f64) };
        let dense = experts.dense_layers.min(layers);
        let sparse = (layers - dense) as f64;
        self.mlp(intermediate, dense as f64);
        if let Some(width) = experts.shared {
            self.mlp(width, sparse);
        }
        let router = Entry::product("gemm", dtype, [self.rows(), experts.count, hidden]);
        self.push(router.choice("layout", "NT"), sparse);
        self.push(Entry::rows("softmax", DType::F32, self.rows(), experts.count), sparse);

        let (rows, width) = (self.rows().saturating_mul(experts.active), experts.intermediate);
        for sizes in [[rows, width << u8::from(self.stack.is_gated), hidden], [rows, hidden, width]] {
            let entry = match self.stack.weights {
                Weights::Quantized(format) => {
                    Entry::product("quantized-gemm", dtype, sizes).choice("format", format)
                }
                Weights::Plain | Weights::Scaled(..) => {
                    Entry::product("grouped-gemm", dtype, sizes).choice("layout", "NT")
                }
            };
            self.push(entry.size("groups", experts.count), sparse);
        }
        if self.stack.is_gated {
            self.push(Entry::rows("gate", dtype, rows, width), sparse);
        }
    }

    fn mlp(&mut self, width: i64, count: f64) {
        let &Stack { dtype, hidden, is_gated, weights, .. } = self.stack;
        if is_gated {
            self.joined(&[width, width], count);
            self.push(Entry::rows("gate", dtype, self.rows(), width), count);
        } else {
            self.linear(width, hidden, count);
        }
        if is_gated && matches!(weights, Weights::Plain) {
            self.push(
                Entry::product("gated-gemm", dtype, [self.rows(), width, hidden]).choice("layout", "NT"),
                count,
            );
        }
        self.linear(hidden, width, count);
    }

    fn stem(&mut self, stem: Stem) {
        let &Stack { dtype, hidden, .. } = self.stack;
        let conv = Entry::new("conv", dtype)
            .choice("layout", "nchw")
            .size("batch", self.batch)
            .size("filters", hidden);
        match stem {
            Stem::Patches { channels, image, patch } => {
                let conv = conv.size("channels", channels).axes("size", &image);
                self.push(conv.axes("window", &patch).axes("stride", &patch), 1.0);
            }
            Stem::Spectrogram { bins, frames } => {
                let conv = conv.axes("size", &[frames]).axes("window", &[3]).axes("padding", &[1]);
                self.push(conv.clone().size("channels", bins), 1.0);
                self.push(conv.size("channels", hidden).axes("stride", &[2]), 1.0);
            }
        }
    }
}
