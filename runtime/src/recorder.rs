//! Counts the shapes that an application really calls, for its next profile.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{
    error::{Error, Result},
    format::{Frame, Interface, SignatureParts, Var},
    planner::{Plan, Planner},
    problem::schema::{Form, KeyDefault, Place, Schema, ShapeKey},
    types::DType,
};

/// Launches, counted by shape. `Kernels::record` starts one.
#[derive(Debug, Default)]
pub struct Recorder {
    /// By the name of the file.
    tables: Mutex<BTreeMap<String, Rows>>,
}

/// The header, and the count of each row.
type Rows = (Vec<&'static str>, BTreeMap<Vec<String>, u64>);
type Cells = Vec<(&'static str, String)>;

impl Recorder {
    /// Counts one launch of a plan of this planner. Of other planners' plans, only the built-in ones count.
    pub fn add(&self, planner: &Planner, plan: &Plan) {
        let (signature, frame) = (plan.call.signature, &plan.call.frame);
        let (operation, cells) = match plan.call.schema {
            Some(schema) => (schema.name.into(), built_in(schema, SignatureParts::of(signature), frame)),
            None => match planner.interface(signature) {
                Ok((.., interface)) => (format!("custom-{}", interface.name), custom(interface, frame)),
                Err(_) => return,
            },
        };
        let (mut names, values): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
        // A user's dimension may have one of the names that a profile knows this column by.
        names.push(["count", "calls"].into_iter().find(|name| !names.contains(name)).unwrap_or("weight"));
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, counts) = tables.entry(operation).or_insert_with(|| (names, BTreeMap::new()));
        *counts.entry(values).or_default() += 1;
    }

    /// Writes a file for each operation that was called, such as `gemm.csv` or `custom-NAME.csv`, and returns their paths. A profile
    /// takes each as it is: `shapes = "gemm.csv"`.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        fs::create_dir_all(folder).map_err(|source| Error::Io { path: folder.to_owned(), source })?;
        let tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let write = |(operation, rows): (String, Rows)| {
            let path = folder.join(format!("{operation}.csv"));
            match fs::write(&path, text(&rows)) {
                Ok(()) => Ok(path),
                Err(source) => Err(Error::Io { path, source }),
            }
        };
        tables.into_iter().map(write).collect()
    }
}

/// A column that is empty in every row is left out.
fn text((names, counts): &Rows) -> String {
    let is_used =
        |column: usize| counts.keys().any(|row| row.get(column).is_none_or(|cell| !cell.is_empty()));
    let used = Vec::from_iter((0..names.len()).map(is_used));
    let line = |cells: Vec<&str>| {
        Vec::from_iter(cells.into_iter().zip(&used).filter_map(|(cell, is_used)| is_used.then_some(cell)))
            .join(",")
            + "\n"
    };
    let row = |(cells, count): (&Vec<String>, &u64)| {
        line(cells.iter().chain([&count.to_string()]).map(String::as_str).collect())
    };
    [line(names.clone())].into_iter().chain(counts.iter().map(row)).collect()
}

fn custom(interface: &Interface, frame: &Frame) -> Cells {
    let dimensions = interface.dimensions.iter().zip(Interface::FIRST_DIMENSION.0..=u8::MAX);
    dimensions.map(|(dimension, var)| (dimension.name.as_str(), frame.get(Var(var)).to_string())).collect()
}

fn built_in(schema: &Schema, signature: SignatureParts, frame: &Frame) -> Cells {
    let variant = schema.variants.map(|variants| (variants.key, variants.of(signature).unwrap_or_default()));
    let parts = variant.into_iter().chain([("dtype", signature.dtype), (schema.last_part, signature.layout)]);
    let lacking =
        (0..2).take_while(|&axis| schema.keys.iter().all(|key| lacks_axis(key, frame, axis))).count();
    let keys = schema.keys.iter().map(|key| (key.name, cell(key, frame, lacking)));
    parts
        .filter(|(_, part)| !part.is_empty())
        .map(|(name, part)| (name, part.to_owned()))
        .chain(keys)
        .collect()
}

/// Whether the key is as it would be in a problem without this axis.
fn lacks_axis(key: &ShapeKey, frame: &Frame, axis: usize) -> bool {
    match key.place {
        Place::Axes { vars, neutral } => vars.get(axis).is_some_and(|var| frame.get(*var) <= neutral),
        Place::Excess { vars, .. } => vars.get(axis).is_some_and(|var| frame.get(*var) == 0),
        Place::Var(_) | Place::Bit(..) => true,
    }
}

/// A key's value, without the leading axes that the problem lacks.
fn cell(key: &ShapeKey, frame: &Frame, lacking: usize) -> String {
    if key.default == KeyDefault::Unset && key.place.is_unset(frame) {
        return String::new();
    }
    let left_out = if matches!(key.place, Place::Axes { .. } | Place::Excess { .. }) { lacking } else { 0 };
    let spell = |value: i64| match key.form {
        Form::Type => DType::ALL.get(value as usize).map(DType::to_string).unwrap_or_default(),
        Form::Count | Form::Geometry | Form::Flag => value.to_string(),
    };
    Vec::from_iter(key.place.read(frame).into_iter().skip(left_out).map(spell)).join("x")
}
