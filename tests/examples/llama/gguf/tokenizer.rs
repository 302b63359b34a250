//! The tokenizer that a GGUF file's metadata describes, by way of the `tokenizer.json` that would.

use gguf_rs_lib::format::MetadataValue;
use kernelpack_tests::session::Result;
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use super::metadata::Keys;

/// The kinds of token that are matched whole, before the text is cut into words.
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// How Llama 3 and Qwen2 cut a text into words. They differ in what a number is.
fn words(number: &str) -> Value {
    let pattern = format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn byte_level(cuts_words: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": cuts_words})
}

pub fn of(keys: Keys) -> Result<Tokenizer> {
    let (model, style) = (
        keys.required("tokenizer.ggml.model", MetadataValue::as_str)?,
        keys.optional("tokenizer.ggml.pre", MetadataValue::as_str)?.unwrap_or("default"),
    );
    let steps = match (model, style) {
        ("gpt2", "gpt-2") => vec![byte_level(true)],
        ("gpt2", "smollm") => vec![json!({"type": "Digits", "individual_digits": true}), byte_level(true)],
        ("gpt2", "llama-bpe") => vec![words(r"\p{N}{1,3}"), byte_level(false)],
        ("gpt2", "qwen2") => vec![words(r"\p{N}"), byte_level(false)],
        _ => {
            return Err(format!(
                "its tokenizer is `{model}` in the style `{style}`; give the model's tokenizer.json with --tokenizer"
            )
            .into());
        }
    };
    let (is_llama3, tokens) =
        (style == "llama-bpe", keys.list("tokenizer.ggml.tokens", MetadataValue::as_str)?);
    let kinds = keys.list("tokenizer.ggml.token_type", MetadataValue::as_i64)?;
    let whole =
        tokens.iter().zip(kinds).enumerate().filter(|(_, (_, kind))| [CONTROL, USER_DEFINED].contains(kind));
    let added = whole.map(|(id, (text, kind))| {
        json!({
            "id": id, "content": text, "special": kind == CONTROL,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let starts = keys.optional("tokenizer.ggml.add_bos_token", MetadataValue::as_bool)?.unwrap_or(is_llama3);
    let start =
        starts.then(|| keys.required("tokenizer.ggml.bos_token_id", MetadataValue::as_u64)).transpose()?;
    let description = json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(added),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": start.map(|id| starting_with(id, &tokens)).transpose()?,
        "decoder": byte_level(true),
        "model": {
            "type": "BPE",
            "ignore_merges": is_llama3,
            "vocab": Map::from_iter(tokens.iter().enumerate().map(|(id, &text)| (text.into(), id.into()))),
            "merges": keys.list("tokenizer.ggml.merges", MetadataValue::as_str)?,
        },
    });
    Ok(tokenizers::from_str(&description.to_string()).map_err(|error| format!("its tokenizer: {error}"))?)
}

fn starting_with(id: u64, tokens: &[&str]) -> Result<Value> {
    let text = *tokens.get(id as usize).ok_or("`tokenizer.ggml.bos_token_id` is no token")?;
    let [a, b] = ["A", "B"].map(|part| json!({"Sequence": {"id": part, "type_id": 0}}));
    Ok(json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": text, "type_id": 0}}, a],
        "pair": [a, b],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]}},
    }))
}
