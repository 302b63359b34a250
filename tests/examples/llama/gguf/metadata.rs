//! What a GGUF file's metadata says of its model.

use gguf_rs_lib::format::{Metadata, MetadataValue};
use kernelpack_tests::session::Result;
use serde_json::json;

use crate::{
    config::{ConfigFile, Family, GenerationFile},
    model::Config,
};

#[derive(Clone, Copy)]
pub struct Keys<'a>(pub &'a Metadata);

impl<'a> Keys<'a> {
    /// A key's value, which must be of the type that `read` takes.
    pub fn optional<T>(self, key: &str, read: impl Fn(&'a MetadataValue) -> Option<T>) -> Result<Option<T>> {
        let typed = |value| read(value).ok_or_else(|| format!("`{key}` has the wrong type").into());
        self.0.get(key).map(typed).transpose()
    }

    pub fn required<T>(self, key: &str, read: impl Fn(&'a MetadataValue) -> Option<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| format!("`{key}` is missing").into())
    }

    pub fn list<T>(self, key: &str, read: impl Fn(&'a MetadataValue) -> Option<T>) -> Result<Vec<T>> {
        self.required(key, |value| match value {
            MetadataValue::Array(values) => values.iter().map(&read).collect(),
            _ => None,
        })
    }

    /// With the number of layers.
    pub fn config(self, vocabulary: usize) -> Result<(Config, usize)> {
        // Mistral's files say `llama` too.
        let (name, family) = match self.required("general.architecture", MetadataValue::as_str)? {
            name @ "llama" => (name, Family::Llama),
            name @ "qwen2" => (name, Family::Qwen2),
            other => return Err(format!("the architecture is `{other}`; expected `llama` or `qwen2`").into()),
        };
        let size = |key: &str| self.required(&format!("{name}.{key}"), MetadataValue::as_u64);
        let count = |key: &str| self.optional(&format!("{name}.{key}"), MetadataValue::as_u64);
        let number = |key: &str| self.optional(&format!("{name}.{key}"), MetadataValue::as_f64);
        let (factor, scaling) = (
            number("rope.scaling.factor")?.or(number("rope.scale_linear")?),
            self.optional(&format!("{name}.rope.scaling.type"), MetadataValue::as_str)?,
        );
        let scaling = scaling.or(factor.and(Some("linear"))).filter(|scaling| *scaling != "none");
        let end_tokens = ["eos", "eot", "eom"].map(|kind| {
            self.optional(&format!("tokenizer.ggml.{kind}_token_id"), MetadataValue::as_u64).transpose()
        });
        let file: ConfigFile = serde_json::from_value(json!({
            "vocab_size": vocabulary,
            "hidden_size": size("embedding_length")?,
            "intermediate_size": size("feed_forward_length")?,
            "num_hidden_layers": size("block_count")?,
            "num_attention_heads": size("attention.head_count")?,
            "num_key_value_heads": count("attention.head_count_kv")?,
            "head_dim": count("attention.key_length")?,
            "max_position_embeddings": size("context_length")?,
            "rms_norm_eps": number("attention.layer_norm_rms_epsilon")?,
            "rope_parameters": {"rope_type": scaling, "factor": factor, "rope_theta": number("rope.freq_base")?},
            "eos_token_id": end_tokens.into_iter().flatten().collect::<Result<Vec<_>>>()?,
        }))?;
        let config = file.config(family, &GenerationFile::default())?;
        if count("rope.dimension_count")?.is_some_and(|rotated| rotated != config.head_size as u64) {
            return Err(
                format!("`{name}.rope.dimension_count` must be the head size, {}", config.head_size).into()
            );
        }
        if count("expert_count")?.is_some_and(|experts| experts > 0) {
            return Err("cannot run a mixture of experts".into());
        }
        // llama.cpp reorders the rows of a Llama's queries and keys.
        Ok((
            Config { has_interleaved_pairs: family == Family::Llama, ..config },
            file.num_hidden_layers.get().into(),
        ))
    }
}
