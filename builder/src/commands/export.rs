//! The timings in logs as one table, for `fit`, `search` and other people's tools.

use std::collections::BTreeMap;

use kernelpack::format::Filter;
use serde::Serialize;

use crate::{
    Error, Result,
    input::table::{SOURCE_COLUMN, TIME_COLUMN, Writer},
    operation::params,
    ops,
    pipeline::log::Log,
};

/// A table of timings.
#[derive(Clone, Debug, Serialize)]
pub struct Exported {
    /// The text.
    #[serde(skip)]
    pub csv: String,
    /// The number of timings, with those that failed.
    pub rows: usize,
    /// What to give `--shape`.
    pub shape_columns: Vec<String>,
}

/// A row for each timing: GPU, signature, shape, parameters, `time_ms` and `timing_source`.
///
/// Where operations differ in their sizes or parameters, a row leaves those of the others empty.
pub fn to_csv(log: &Log, filter: &Filter) -> Result<Exported> {
    let timings = || log.timings().filter(|(subject, ..)| filter.takes(&subject.signature, &subject.gpu));
    let (mut sizes, mut parameters, mut size_names) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (subject, shape, params, _) in timings() {
        let names =
            size_names.entry(&subject.signature).or_insert_with(|| names(&subject.signature, shape.len()));
        add_new(&mut sizes, names.iter().map(String::as_str));
        add_new(&mut parameters, pairs(params).map(|(name, _)| name));
    }
    if size_names.is_empty() {
        return Err(Error::input(Filter::refusal(
            log.timings().map(|(subject, ..)| (&*subject.signature, &*subject.gpu)),
        )));
    }

    let shape_columns = [vec!["gpu".into(), "signature".into()], sizes.clone()].concat();
    let distinct =
        |name: &String| if shape_columns.contains(name) { format!("{name}_parameter") } else { name.clone() };
    let header = shape_columns.iter().cloned().chain(parameters.iter().map(distinct));
    let (mut writer, mut rows) = (Writer::new(), 0);
    writer.row(header.chain([TIME_COLUMN.into(), SOURCE_COLUMN.into()]))?;
    for (subject, shape, params, time) in timings() {
        let own = &size_names[&subject.signature];
        let size =
            |name| own.iter().zip(shape).find(|(own, _)| *own == name).map(|(_, size)| size.to_string());
        let parameter =
            |name: &String| pairs(params).find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        let cells = [Some(subject.gpu.clone()), Some(subject.signature.clone())].into_iter();
        let cells = cells.chain(sizes.iter().map(size)).chain(parameters.iter().map(parameter));
        let time_ms = time.map(|nanoseconds| (nanoseconds.get() as f64 / 1e6).to_string());
        let cells = cells.chain([time_ms, Some(subject.source.to_string())]);
        writer.row(cells.map(Option::unwrap_or_default))?;
        rows += 1;
    }
    Ok(Exported { csv: writer.finish()?, rows, shape_columns })
}

/// A log does not name the dimensions of a user's own operation.
fn names(signature: &str, count: usize) -> Vec<String> {
    match ops::built_in(signature).map(|operation| operation.names()) {
        Some(names) => names.shape.iter().map(|var| names.name(*var).into()).collect(),
        None => (1..=count).map(|number| format!("size_{number}")).collect(),
    }
}

fn pairs(params: &str) -> impl Iterator<Item = (&str, &str)> {
    params::fields(params).map(|pair| pair.split_once('=').unwrap_or((pair, "1")))
}

fn add_new<'a>(columns: &mut Vec<String>, names: impl Iterator<Item = &'a str>) {
    for name in names {
        if !columns.iter().any(|known| known == name) {
            columns.push(name.into());
        }
    }
}
