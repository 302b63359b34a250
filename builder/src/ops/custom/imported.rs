//! Timings that Kernel Tuner took, as the timings of a table.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::Gpu;
use kernelpack_profiles::GpuSpec;

use super::{formula::Scope, python::Value, space::Row};
use crate::{
    Result,
    input::{
        gpu::properties,
        table::{self, TunerResults},
        toml::Node,
    },
    operation::{ImportedTimes, Shape, sizes},
    support::Digest,
};

/// What some files hold of one GPU.
#[derive(Clone, Default)]
pub(super) struct Imported {
    pub times: ImportedTimes,
    rows: BTreeSet<Row>,
}

impl Imported {
    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter()
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(&Vec::from_iter(&self.times))
    }

    /// The part that concerns some of the shapes.
    pub(super) fn of(&self, is_own: impl Fn(&Shape) -> bool) -> Option<Self> {
        let times: BTreeMap<_, _> =
            self.times.clone().into_iter().filter(|(shape, _)| is_own(shape)).collect();
        (!times.is_empty()).then(|| Self { times, rows: self.rows.clone() })
    }
}

/// Reads a list of files, each a path or a table with `file`, `shape` and `gpu`.
pub(super) fn read(list: Node, scope: &Scope, gpus: &[GpuSpec]) -> Result<BTreeMap<Gpu, Imported>> {
    let mut all = BTreeMap::<Gpu, Imported>::new();
    for item in list.items()? {
        let fields = item.is_table().then(|| item.table(&["file", "shape", "gpu"])).transpose()?;
        let file = fields.as_ref().map_or(Ok(item), |fields| fields.require("file", r#""cache.json""#))?;
        let [shape, gpu] = ["shape", "gpu"].map(|key| fields.as_ref().and_then(|fields| fields.get(key)));
        let results = TunerResults::read(&file.path()?).map_err(|error| file.error(error))?;
        if let Some(objective) = &results.other_objective {
            return Err(file.error(format_args!(
                "this was tuned for `{objective}`, which ranks it otherwise than its times do, and a pack is tuned for \
                 time; to use those, make `time` the file's objective"
            )));
        }
        let sizes = match shape {
            Some(shape) => {
                shape.items()?.into_iter().map(|size| sizes::size_from(0, size)).collect::<Result<_>>()?
            }
            None => results.problem_size.iter().filter_map(size).collect(),
        };
        let imported =
            all.entry(properties(find_gpu(gpu, item, results.device_name.as_deref(), gpus)?)).or_default();
        add(imported, &results, sizes, scope).map_err(|cause| item.error(cause))?;
    }
    Ok(all)
}

fn size(cell: &table::Value) -> Option<i64> {
    if let table::Value::Integer(size @ 0..) = cell { Some(*size) } else { None }
}

/// The profile's GPU that the key names, or else the one whose name is among the words of the device's.
fn find_gpu<'a>(
    key: Option<Node>,
    item: Node,
    device: Option<&str>,
    gpus: &'a [GpuSpec],
) -> Result<&'a GpuSpec> {
    let wanted = key.map(Node::text).transpose()?.or(device).unwrap_or_default();
    let words: Vec<_> = wanted.split(|c: char| !c.is_alphanumeric()).collect();
    let spellings: Vec<_> =
        (1..=2).flat_map(|count| words.windows(count).map(<[_]>::concat)).chain([wanted.into()]).collect();
    let found = gpus.iter().find(|gpu| spellings.iter().any(|name| name.eq_ignore_ascii_case(&gpu.name)));
    found.or(gpus.first().filter(|_| wanted.is_empty() && gpus.len() == 1)).ok_or_else(|| {
        let names: Vec<_> = gpus.iter().map(|gpu| gpu.name.as_str()).collect();
        let of = if wanted.is_empty() {
            "a GPU that the file does not name".into()
        } else {
            format!("`{wanted}`")
        };
        let advice = format!(
            "say which of {} they are for, as in {{ file = .., gpu = \"{}\" }}",
            names.join(", "),
            names[0]
        );
        key.unwrap_or(item).error(format_args!("these timings are of {of}; {advice}"))
    })
}

/// A dimension is one of the file's parameters, or else the next of `sizes`. Rows with a value that the profile
/// does not list are passed over.
fn add(
    imported: &mut Imported,
    results: &TunerResults,
    sizes: Vec<i64>,
    scope: &Scope,
) -> Result<(), String> {
    let column = |name: &str| results.parameters.iter().position(|parameter| parameter == name);
    let sized: Vec<_> = scope
        .dimensions
        .iter()
        .map(|(name, _)| name.as_str())
        .filter(|name| column(name).is_none())
        .collect();
    if sized.len() != sizes.len() {
        return Err(format!(
            "this gives the sizes {sizes:?}; give {{ file = .., shape = [{}] }}",
            sized.join(", ")
        ));
    }
    if let Some(lacking) =
        scope.tunables.iter().find(|one| one.values.len() > 1 && column(&one.name).is_none())
    {
        return Err(format!("the file has no parameter `{}`", lacking.name));
    }
    for (index, name) in
        results.parameters.iter().enumerate().filter(|(_, name)| !scope.names().contains(&name.as_str()))
    {
        if results.rows.windows(2).any(|pair| pair[0].0[index] != pair[1].0[index]) {
            return Err(format!("the file varies `{name}`; list it under `tunables`"));
        }
    }
    let place = |cells: &[table::Value]| {
        let mut sizes = sizes.iter().copied();
        let shape = scope
            .dimensions
            .iter()
            .map(|(name, _)| column(name).map_or_else(|| sizes.next(), |at| size(&cells[at])));
        let row = scope.tunables.iter().map(|tunable| {
            let Some(at) = column(&tunable.name) else { return Some(0) };
            tunable.values.iter().position(|value| is_same(value, &cells[at])).map(|position| position as u16)
        });
        shape.collect::<Option<Shape>>().zip(row.collect::<Option<Row>>())
    };
    let mut timed = results.rows.iter().filter_map(|(cells, time)| place(cells).zip(*time)).peekable();
    timed.peek().ok_or("no timed row of the file has values that `tunables` lists")?;
    for ((shape, row), milliseconds) in timed {
        imported.times.entry(shape).or_default().insert(scope.params(&row), milliseconds);
        imported.rows.insert(row);
    }
    Ok(())
}

fn is_same(value: &Value, cell: &table::Value) -> bool {
    value
        .as_f64()
        .zip(cell.as_f64())
        .map_or_else(|| value.to_string() == cell.to_string(), |(ours, theirs)| ours == theirs)
}
