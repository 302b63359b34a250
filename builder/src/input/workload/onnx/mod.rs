//! An ONNX model. Its weights are not looked at, so those in files of their own may be missing.

mod attention;
mod elementwise;
mod inputs;
mod movement;
mod products;
mod proto;
mod rows;
mod step;
mod tensor;
mod walk;
mod windows;

use std::{collections::BTreeMap, path::Path};

use prost::{Message, bytes::Bytes};
use rustc_hash::FxHashSet;

use self::{
    proto::{Model, Node},
    walk::{Fate, Walk},
};
use super::{Dims, Entries};
use crate::{
    Error, Result,
    support::{files::Opened, text::counted},
};

/// Protocol Buffers' own limit.
const MAX_BYTES: u64 = 1 << 31;
/// The key of a model's first field, the format's version. No text starts with it.
const FIRST_BYTE: u8 = 0x08;
const MAX_LISTED: usize = 30;

pub(super) fn is_model(path: &Path, start: &[u8]) -> bool {
    start.first() == Some(&FIRST_BYTE)
        || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub(super) fn read(file: Opened, dims: &Dims, source: &str) -> Result<Entries> {
    let mut entries = Entries::new(source);
    entries.is_model = true;
    let bytes = file.into_bytes(MAX_BYTES)?;
    decode(bytes)
        .and_then(|model| add_model(&model, dims, &mut entries))
        .map_err(|error| error.at(source))?;
    Ok(entries)
}

fn decode(bytes: Vec<u8>) -> Result<Model> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::input("this is Git LFS's pointer to a model; fetch that with `git lfs pull`"));
    }
    Model::decode(Bytes::from(bytes))
        .map_err(|_| Error::input("this is no ONNX model, or it is damaged or cut short"))
}

fn add_model(model: &Model, dims: &Dims, entries: &mut Entries) -> Result<()> {
    let graph = model.graph.as_ref().ok_or_else(|| Error::input("this is no ONNX model: it has no graph"))?;
    // Older models list their weights among their inputs.
    let weights = FxHashSet::from_iter(graph.initializers.iter().map(|stored| &stored.name));
    let inputs = Vec::from_iter(graph.inputs.iter().filter(|input| !weights.contains(&input.name)));
    let (all_sizes, note) = inputs::sizes(&inputs, dims)?;
    entries.notes.extend(note);
    for input in inputs.iter().filter(|input| input.tensor().is_none()) {
        entries.leave_out("an input that states no shape", format_args!("`{}`", input.name));
    }
    let mut walk = Walk::new(model);
    for sizes in &all_sizes {
        walk.run(graph, sizes)?;
        for (entry, node) in walk.calls.drain(..) {
            entries.add(entry, 1.0 / all_sizes.len() as f64, place(node))?;
        }
    }
    report(&walk, entries);
    Ok(())
}

fn place(node: &Node) -> String {
    let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.outputs.first());
    format!("node `{}`", name.unwrap_or(&node.operator))
}

/// Says which nodes made no call with any of the sizes.
fn report(walk: &Walk, entries: &mut Entries) {
    let (mut without_kernel, mut unreached) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    let mut guessed = Vec::new();
    for (node, fate) in walk.fates() {
        let operator = &*node.operator;
        match fate {
            Fate::Done => {}
            Fate::Guessed => guessed.push(node),
            Fate::NoKernel => *without_kernel.entry(operator).or_default() += 1,
            Fate::Unusable(obstacle) => entries.leave_out(format_args!("{operator} {obstacle}"), place(node)),
            Fate::Stuck => {
                entries.leave_out(format_args!("{operator}, whose output's shape is not known"), place(node))
            }
            Fate::Unreached => *unreached.entry(operator).or_default() += 1,
        }
    }
    let list = |counts: &BTreeMap<&str, usize>| {
        let items = counts.iter().take(MAX_LISTED).map(|(operator, count)| format!("{operator} ({count})"));
        Vec::from_iter(items.chain((counts.len() > MAX_LISTED).then(|| "others".into()))).join(", ")
    };
    if let Some(first) = guessed.first() {
        let nodes = counted(guessed.len(), "node");
        entries.notes.push(format!(
            "a length that depends on the data is guessed at {nodes}, from {} on",
            place(first)
        ));
    }
    if !without_kernel.is_empty() {
        entries.notes.push(format!("these nodes get no table of their own: {}", list(&without_kernel)));
    }
    if !unreached.is_empty() {
        entries.notes.push(format!(
            "these nodes are left out, as their inputs' shapes are not known: {}",
            list(&unreached)
        ));
    }
}
