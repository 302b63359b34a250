//! A transformer's `config.json`, as Hugging Face has them.

mod passes;
mod settings;
mod stack;

use std::path::Path;

use kernelpack::DType;
use serde_json::Value;

use self::{settings::Settings, stack::Stack};
use super::{Dims, Entries, dims};
use crate::{
    Context, Error, Result,
    input::{dtype, json},
    support::text::counted,
};

/// Where a model of several parts has each one's settings.
const PARTS: [&str; 7] =
    ["text_config", "llm_config", "language_config", "vision_config", "audio_config", "encoder", "decoder"];

/// Kernel Tuner's files are JSON too, and are tables.
pub(super) fn is_config(path: &Path, start: &str) -> bool {
    (start.trim_start().starts_with('{') || path.ends_with("config.json"))
        && !["\"tune_params_keys\"", "\"results\""].iter().any(|key| start.contains(key))
}

pub(super) fn read(text: &str, given: &Dims, source: &str) -> Result<Entries> {
    let plain = Vec::from_iter(json::pieces(text).flatten().copied());
    let json: Value = serde_json::from_slice(&plain).or_input(format_args!("{source} is not valid JSON"))?;
    let mut entries = Entries::new(source);
    entries.is_model = true;
    add_model(&json, given, &mut entries).map_err(|error| error.at(source))?;
    Ok(entries)
}

fn add_model(json: &Value, given: &Dims, entries: &mut Entries) -> Result<()> {
    dims::require_known(given, &["batch", "tokens"])?;
    let whole = Settings { own: json, whole: json, part: "" };
    let parts = PARTS.iter().filter_map(|&part| Some(Settings { own: json.get(part)?, whole: json, part }));
    let parts = Vec::from_iter(parts.filter(|part| part.own.is_object()));
    // Some have the text model's settings both at the top and in a part.
    let has_text = parts.iter().any(|part| part.is_text() && part.is_transformer());
    let top = (whole.is_transformer() && !has_text).then_some(whole);
    if top.is_none() && !parts.iter().any(|part| part.is_transformer()) {
        let kind = whole.text(&["model_type", "architecture"]).map(|kind| format!("`{kind}`"));
        return Err(Error::input(format!(
            "{} has no `hidden_size` and `num_attention_heads` or their like, so it is no transformer's config; export \
             any other model to ONNX",
            kind.as_deref().unwrap_or("it")
        )));
    }
    for settings in top.into_iter().chain(parts) {
        let stacks = match Stack::all(settings, element_type(settings, entries)?, entries) {
            Err(error) if !settings.part.is_empty() => {
                entries.leave_out(error, format_args!("`{}`", settings.part));
                continue;
            }
            stacks => stacks?,
        };
        for stack in stacks {
            let dims = passes::add(&stack, given, entries)?;
            let (layers, dims) = (counted(stack.layers as usize, "layer"), dims::describe(&dims));
            entries.notes.push(format!("{} of {layers} is read with dims = {{ {dims} }}", stack.name()));
        }
    }
    Ok(())
}

fn element_type(settings: Settings, entries: &mut Entries) -> Result<DType> {
    const KEYS: &[&str] = &["dtype", "torch_dtype"];
    const NOTE: &str = "it names no type, so it is read as f32 unless a group has `types`";
    match settings.text(KEYS).or(settings.top().text(KEYS)).filter(|name| name != "auto") {
        Some(name) => dtype::parse(&name),
        None => {
            entries.notes.extend((!entries.notes.iter().any(|note| note == NOTE)).then(|| NOTE.into()));
            Ok(DType::F32)
        }
    }
}
