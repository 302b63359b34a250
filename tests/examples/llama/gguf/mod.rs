//! Loads a model from a GGUF file, as llama.cpp saves it. Its weights stay quantised.

mod metadata;
mod tensors;
mod tokenizer;

use std::{path::Path, sync::Arc};

use cudarc::driver::CudaStream;
use kernelpack_tests::session::Result;
use tokenizers::Tokenizer;

use self::{
    metadata::Keys,
    tensors::{Matrix, Tensors},
};
use crate::model::{Config, Float, GateUp, Layer, Linear, Model, Table};

const EMBEDDING: &str = "token_embd.weight";
/// What divides each rotary frequency. That is how Llama 3's scaling is stored.
const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// A file whose weights are not read yet.
pub struct Gguf {
    pub config: Config,
    layers: usize,
    tensors: Tensors,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let mut tensors = Tensors::open(path)?;
        let vocabulary = tensors.shape(EMBEDDING)?[0];
        let (mut config, layers) = Keys(tensors.metadata()).config(vocabulary)?;
        if tensors.has(ROPE_DIVISORS) {
            let divisors = tensors.vector::<f32>(ROPE_DIVISORS, config.rope_frequencies.len())?;
            config.rope_frequencies.iter_mut().zip(divisors).for_each(|(step, by)| *step /= f64::from(by));
        }
        Ok(Self { config, layers, tensors })
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        tokenizer::of(Keys(self.tensors.metadata()))
    }

    pub fn load<T: Float>(self, stream: &Arc<CudaStream>) -> Result<Model<T>> {
        let Self { config, layers, mut tensors } = self;
        let Config { vocabulary, hidden, intermediate, heads, kv_heads, head_size, .. } = config;
        let (queries, keys) = (heads * head_size, kv_heads * head_size);
        let layer = |index| {
            let [attention_norm, mlp_norm] = ["attn_norm", "ffn_norm"]
                .map(|name| tensors.vector::<T>(&format!("blk.{index}.{name}.weight"), hidden));
            let mut linear = |parts: &[(&str, usize)], inputs| {
                let named = parts.iter().map(|(name, outputs)| (format!("blk.{index}.{name}"), *outputs));
                stack(&mut tensors, named, inputs, stream)
            };
            Ok(Layer {
                attention_norm: stream.clone_htod(&attention_norm?)?,
                qkv: linear(&[("attn_q", queries), ("attn_k", keys), ("attn_v", keys)], hidden)?,
                attention_output: linear(&[("attn_output", hidden)], queries)?.remove(0),
                mlp_norm: stream.clone_htod(&mlp_norm?)?,
                gate_up: GateUp::Stacked(linear(
                    &[("ffn_gate", intermediate), ("ffn_up", intermediate)],
                    hidden,
                )?),
                down: linear(&[("ffn_down", hidden)], intermediate)?.remove(0),
            })
        };
        let layers = (0..layers).map(layer).collect::<Result<_>>()?;
        let final_norm = stream.clone_htod(&tensors.vector("output_norm.weight", hidden)?)?;
        let table = tensors.matrix(EMBEDDING, [vocabulary, hidden])?;
        let head = match tensors.has("output.weight") {
            true => stack(&mut tensors, [("output".into(), vocabulary)], hidden, stream)?.remove(0),
            false => table.upload(None, stream)?,
        };
        tensors.finish()?;
        Ok(Model {
            config,
            embedding: Table::Host(Box::new(move |token| table.row(token))),
            layers,
            final_norm,
            head,
        })
    }
}

/// Stacks linear layers, each given by its name and its outputs. Neighbours that are stored alike become one.
fn stack<T: Float>(
    tensors: &mut Tensors,
    parts: impl IntoIterator<Item = (String, usize)>,
    inputs: usize,
    stream: &Arc<CudaStream>,
) -> Result<Vec<Linear<T>>> {
    let mut stacked: Vec<(Matrix, Vec<T>)> = Vec::new();
    for (name, outputs) in parts {
        let (matrix, bias) =
            (tensors.matrix(&format!("{name}.weight"), [outputs, inputs])?, format!("{name}.bias"));
        let bias = if tensors.has(&bias) { tensors.vector(&bias, outputs)? } else { Vec::new() };
        match stacked.last_mut() {
            Some((last, biases))
                if last.storage == matrix.storage && biases.is_empty() == bias.is_empty() =>
            {
                last.append(matrix);
                biases.extend(bias);
            }
            _ => stacked.push((matrix, bias)),
        }
    }
    stacked.iter().map(|(matrix, bias)| matrix.upload((!bias.is_empty()).then_some(bias), stream)).collect()
}
