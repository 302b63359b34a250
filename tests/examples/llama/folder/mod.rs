//! Loads a checkpoint from a folder, as transformers saves it.

mod tensors;

use std::{fs, path::Path, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream};
use kernelpack::{DType, Gemm};
use kernelpack_tests::session::{Result, at};
use serde::de::DeserializeOwned;

use self::tensors::Tensors;
use crate::{
    config::{ConfigFile, Family, GenerationFile, Header},
    model::{Config, Float, GateUp, Layer, Linear, Model, Table, Weight},
};

const EMBEDDING: &str = "model.embed_tokens.weight";

/// A checkpoint whose weights are not read yet.
pub struct Folder {
    pub config: Config,
    /// The type that the weights are stored in.
    pub dtype: DType,
    family: Family,
    file: ConfigFile,
    tensors: Tensors,
}

impl Folder {
    pub fn open(folder: &Path) -> Result<Self> {
        let (path, generation) = (folder.join("config.json"), folder.join("generation_config.json"));
        let family = read_json::<Header>(&path)?.model_type;
        let file: ConfigFile = read_json(&path)?;
        let generation =
            if generation.exists() { read_json(&generation)? } else { GenerationFile::default() };
        let config = file.config(family, &generation).map_err(at(&path))?;
        let tensors = Tensors::open(folder)?;
        Ok(Self { config, dtype: tensors.dtype(EMBEDDING)?, family, file, tensors })
    }

    /// Brings the weights to the GPU.
    pub fn load<T: Float>(self, stream: &Arc<CudaStream>) -> Result<Model<T>> {
        let Self { config, family, file, tensors, .. } = self;
        let Config { vocabulary, hidden, intermediate, heads, kv_heads, head_size, .. } = config;
        let (queries, keys) = (heads * head_size, kv_heads * head_size);
        let has_head = !file.tie_word_embeddings || tensors.has("lm_head.weight");
        let has_qkv_bias = file.attention_bias || family == Family::Qwen2;

        let mut loader = Loader { tensors, stream };
        let table = Arc::new(stream.clone_htod(&loader.tensors.take(EMBEDDING, &[vocabulary, hidden])?)?);
        let layer = |index| {
            let [layer, attention, mlp] =
                ["", "self_attn.", "mlp."].map(|part| format!("model.layers.{index}.{part}"));
            let qkv = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
            Ok(Layer {
                attention_norm: loader.vector(&format!("{layer}input_layernorm.weight"), hidden)?,
                qkv: vec![loader.linear(&attention, &qkv, hidden, has_qkv_bias)?],
                attention_output: loader.linear(
                    &attention,
                    &[("o_proj", hidden)],
                    queries,
                    file.attention_bias,
                )?,
                mlp_norm: loader.vector(&format!("{layer}post_attention_layernorm.weight"), hidden)?,
                gate_up: GateUp::Interleaved(loader.gate_up(&mlp, [intermediate, hidden])?),
                down: loader.linear(&mlp, &[("down_proj", hidden)], intermediate, false)?,
            })
        };
        let layers = (0..file.num_hidden_layers.get()).map(layer).collect::<Result<_>>()?;
        let final_norm = loader.vector("model.norm.weight", hidden)?;
        let head = match has_head {
            true => loader.linear("", &[("lm_head", vocabulary)], hidden, false)?,
            false => Linear { shape: [vocabulary, hidden], weight: Weight::Plain(table.clone()), bias: None },
        };
        loader.tensors.finish()?;
        Ok(Model { config, embedding: Table::Device(table), layers, final_norm, head })
    }
}

struct Loader<'a> {
    tensors: Tensors,
    stream: &'a Arc<CudaStream>,
}

impl Loader<'_> {
    fn vector<T: Float>(&mut self, name: &str, length: usize) -> Result<CudaSlice<T>> {
        Ok(self.stream.clone_htod(&self.tensors.take(name, &[length])?)?)
    }

    fn gate_up<T: Float>(&mut self, prefix: &str, shape: [usize; 2]) -> Result<CudaSlice<T>> {
        let [gate, up] =
            ["gate", "up"].map(|part| self.tensors.take(&format!("{prefix}{part}_proj.weight"), &shape));
        Ok(self.stream.clone_htod(&Gemm::interleave(&gate?, &up?, shape[1])?)?)
    }

    /// Stacks linear layers into one. Each is given by the end of its name, and its outputs.
    fn linear<T: Float>(
        &mut self,
        prefix: &str,
        parts: &[(&str, usize)],
        inputs: usize,
        has_bias: bool,
    ) -> Result<Linear<T>> {
        let (mut weight, mut bias) = (Vec::new(), Vec::new());
        for &(part, outputs) in parts {
            weight.append(&mut self.tensors.take(&format!("{prefix}{part}.weight"), &[outputs, inputs])?);
            if has_bias {
                bias.append(&mut self.tensors.take(&format!("{prefix}{part}.bias"), &[outputs])?);
            }
        }
        Ok(Linear {
            shape: [weight.len() / inputs, inputs],
            weight: Weight::Plain(self.stream.clone_htod(&weight)?.into()),
            bias: has_bias.then(|| self.stream.clone_htod(&bias)).transpose()?,
        })
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(at(path))?;
    Ok(serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(at(path))?)
}
