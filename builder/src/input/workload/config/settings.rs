//! A config's values, under any of the names that families of models give them.

use serde_json::Value;

use crate::{Error, Result};

/// Products of three such sizes still fit 64 bits.
const MAX_SIZE: i64 = 1 << 20;
const MAX_COUNT: i64 = i32::MAX as i64;

pub(super) const HIDDEN: &[&str] = &["hidden_size", "d_model", "n_embd", "n_embed", "dim", "embed_dim"];
#[rustfmt::skip]
pub(super) const HEADS: &[&str] = &[
    "num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads", "encoder_attention_heads",
    "decoder_attention_heads",
];

#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub own: &'a Value,
    pub whole: &'a Value,
    /// The key of `own` in `whole`; empty if they are one.
    pub part: &'static str,
}

impl<'a> Settings<'a> {
    pub fn top(self) -> Self {
        Self { own: self.whole, part: "", ..self }
    }

    pub fn is_transformer(self) -> bool {
        self.has(HIDDEN) && self.has(HEADS)
    }

    pub fn is_text(self) -> bool {
        ["text_config", "llm_config", "language_config"].contains(&self.part)
    }

    /// The first of these keys that is not `null`. A `/` leads into an object.
    pub fn find<'k>(self, keys: &[&'k str]) -> Option<(&'k str, &'a Value)> {
        let value = |key| self.own.pointer(&format!("/{key}")).filter(|value| !value.is_null());
        keys.iter().find_map(|&key| Some((key, value(key)?)))
    }

    pub fn has(self, keys: &[&str]) -> bool {
        self.find(keys).is_some()
    }

    /// In lower case.
    pub fn text(self, keys: &[&str]) -> Option<String> {
        self.find(keys)?.1.as_str().map(str::to_lowercase)
    }

    pub fn flag(self, keys: &[&str]) -> Option<bool> {
        self.find(keys)?.1.as_bool()
    }

    pub fn fraction(self, keys: &[&str]) -> Option<f64> {
        self.find(keys)?.1.as_f64()
    }

    /// A width, or a number of heads or layers. A 0 says that there is none.
    pub fn size(self, keys: &[&str]) -> Result<Option<i64>> {
        self.whole_number(keys, MAX_SIZE)
    }

    /// The size of a vocabulary or a context, which is multiplied by no other.
    pub fn count(self, keys: &[&str]) -> Result<Option<i64>> {
        self.whole_number(keys, MAX_COUNT)
    }

    pub fn require(self, keys: &[&str]) -> Result<i64> {
        self.size(keys)?.ok_or_else(|| Error::input(format!("`{}` is missing or 0", keys[0])))
    }

    /// One number for both, or a height and a width.
    pub fn pair(self, key: &str) -> Result<Option<[i64; 2]>> {
        match self.find(&[key]) {
            Some((_, Value::Array(_))) => {
                let [height, width] = [0, 1].map(|axis| self.size(&[&format!("{key}/{axis}")]));
                Ok(height?.zip(width?).map(<[i64; 2]>::from))
            }
            _ => Ok(self.size(&[key])?.map(|size| [size; 2])),
        }
    }

    fn whole_number(self, keys: &[&str], most: i64) -> Result<Option<i64>> {
        let Some((key, value)) = self.find(keys) else { return Ok(None) };
        match value.as_f64().filter(|number| number.fract() == 0.0 && (-1.0..=most as f64).contains(number)) {
            Some(number) => Ok(Some(number as i64).filter(|&number| number > 0)),
            None if value.is_array() => {
                Err(Error::input(format!("`{key}` differs from layer to layer; export such a model to ONNX")))
            }
            None => Err(Error::input(format!("`{key}` is not a whole number from 1 to {most}"))),
        }
    }
}
