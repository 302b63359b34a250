//! `config.json`, as versions 4 and 5 of transformers write it. A GGUF file's metadata is put into the same terms.

use std::{
    f64::consts::TAU,
    num::{NonZeroU16, NonZeroU32},
};

use kernelpack::Attention;
use kernelpack_tests::session::Result;
use serde::{Deserialize, de::IgnoredAny};

use crate::model::Config;

/// This is read first, since another family's file may lack any other key.
#[derive(Deserialize)]
pub struct Header {
    pub model_type: Family,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Llama,
    Mistral,
    Qwen2,
}

/// The keys that change what a model computes.
#[derive(Deserialize)]
pub struct ConfigFile {
    vocab_size: NonZeroU32,
    hidden_size: NonZeroU32,
    intermediate_size: NonZeroU32,
    pub num_hidden_layers: NonZeroU16,
    num_attention_heads: NonZeroU16,
    num_key_value_heads: Option<NonZeroU16>,
    head_dim: Option<NonZeroU16>,
    max_position_embeddings: NonZeroU32,
    #[serde(default = "mistrals_window")]
    sliding_window: Option<NonZeroU32>,
    layer_types: Option<Vec<String>>,
    rms_norm_eps: Option<f64>,
    hidden_act: Option<String>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Version 5 has this in place of the last two.
    rope_parameters: Option<Rope>,
    partial_rotary_factor: Option<f64>,
    eos_token_id: Option<Tokens>,
    quantization_config: Option<IgnoredAny>,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    use_sliding_window: bool,
}

/// `generation_config.json`, which often knows more end tokens.
#[derive(Default, Deserialize)]
pub struct GenerationFile {
    eos_token_id: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`eos_token_id` is neither a token's number nor a list of them")]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

#[derive(Clone, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    /// Its older name. Some files have both.
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

impl ConfigFile {
    pub fn config(&self, family: Family, generation: &GenerationFile) -> Result<Config> {
        let mut rope =
            self.rope_scaling.as_ref().or(self.rope_parameters.as_ref()).cloned().unwrap_or_default();
        let newer_theta = self.rope_parameters.as_ref().and_then(|newer| newer.rope_theta);
        rope.rope_theta = rope.rope_theta.or(newer_theta).or(self.rope_theta);
        let rotated_share = rope.partial_rotary_factor.or(self.partial_rotary_factor);
        let layer_types = self.layer_types.as_deref().unwrap_or_default();
        let refusals = [
            (self.quantization_config.is_some(), "`quantization_config`: weights must be bf16, f16 or f32"),
            (
                layer_types.iter().any(|kind| *kind != layer_types[0]),
                "`layer_types`: all layers must be alike",
            ),
            (self.mlp_bias, "`mlp_bias`: only attention may have biases"),
            (self.use_sliding_window, "`use_sliding_window`: all layers must see the same keys"),
            (rotated_share.is_some_and(|share| share != 1.0), "`partial_rotary_factor`: it must be 1"),
        ];
        if let Some((_, cause)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(format!("cannot run a model with this {cause}").into());
        }
        if let Some(other) = self.hidden_act.as_ref().filter(|name| *name != "silu") {
            return Err(format!("`hidden_act` is `{other}`; expected `silu`").into());
        }

        let (size, count) =
            (|size: NonZeroU32| size.get() as usize, |count: NonZeroU16| usize::from(count.get()));
        let (hidden, heads) = (size(self.hidden_size), count(self.num_attention_heads));
        let kv_heads = self.num_key_value_heads.map_or(heads, count);
        if !heads.is_multiple_of(kv_heads) {
            return Err(format!(
                "`num_key_value_heads` is {kv_heads}, which does not divide the {heads} heads"
            )
            .into());
        }
        let head_size = self.head_dim.map_or(hidden / heads, count);
        if !head_size.is_multiple_of(2) || !(2..=Attention::MAX_DIM).contains(&head_size) {
            let most = Attention::MAX_DIM;
            return Err(format!("the head size is {head_size}; it must be even, and from 2 to {most}").into());
        }
        Ok(Config {
            vocabulary: size(self.vocab_size),
            hidden,
            intermediate: size(self.intermediate_size),
            heads,
            kv_heads,
            head_size,
            context: size(self.max_position_embeddings),
            // Qwen2's files name a window that they do not use.
            window: self.sliding_window.filter(|_| family == Family::Mistral).map(size),
            norm_epsilon: positive("rms_norm_eps", self.rms_norm_eps.or(Some(1e-6)))?,
            rope_frequencies: rope.frequencies(head_size / 2)?,
            has_interleaved_pairs: false,
            end_tokens: match generation.eos_token_id.as_ref().or(self.eos_token_id.as_ref()) {
                Some(Tokens::One(token)) => vec![*token],
                Some(Tokens::Several(tokens)) => tokens.clone(),
                None => Vec::new(),
            },
        })
    }
}

/// As in transformers, only `null` means that there is none.
fn mistrals_window() -> Option<NonZeroU32> {
    NonZeroU32::new(4096)
}

impl Rope {
    fn frequencies(&self, pairs: usize) -> Result<Vec<f64>> {
        let theta = positive("rope_theta", self.rope_theta.or(Some(10_000.0)))?;
        let plain = (0..pairs).map(|pair| theta.powf(-(pair as f64) / pairs as f64));
        plain.map(|frequency| self.scaled(frequency)).collect()
    }

    fn scaled(&self, frequency: f64) -> Result<f64> {
        let slowed = positive("factor", self.factor).map(|factor| frequency / factor);
        match self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default") {
            "default" => Ok(frequency),
            "linear" => slowed,
            // A pair that turned often within the first context is kept, one that hardly turned is slowed, and
            // those between are blended.
            "llama3" => {
                let context =
                    positive("original_max_position_embeddings", self.original_max_position_embeddings)?;
                let (few, many) = (
                    positive("low_freq_factor", self.low_freq_factor)?,
                    positive("high_freq_factor", self.high_freq_factor)?,
                );
                let kept = ((context * frequency / TAU - few) / (many - few)).clamp(0.0, 1.0);
                Ok(kept * frequency + (1.0 - kept) * slowed?)
            }
            other => {
                Err(format!("`rope_type` is `{other}`; expected `default`, `linear` or `llama3`").into())
            }
        }
    }
}

fn positive(key: &str, value: Option<f64>) -> Result<f64> {
    match value {
        Some(value) if value > 0.0 => Ok(value),
        Some(value) => Err(format!("`{key}` is {value}; it must be above 0").into()),
        None => Err(format!("`{key}` is missing").into()),
    }
}
