//! A table of timings, split into shapes, configurations and times.

use std::{collections::BTreeSet, path::Path};

use rustc_hash::FxHashMap;

use super::{Column, TIME_COLUMN, Table, Value};
use crate::{Error, Result};

/// One row of a table of timings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedRow {
    /// An index into [`Timings::shapes`].
    pub shape: usize,
    /// An index into [`Timings::configs`].
    pub config: usize,
    /// Above zero, or `None` if the configuration failed.
    pub time_ms: Option<f64>,
}

/// Configurations timed on shapes.
///
/// The configuration columns are those before `time_ms` that are not shape columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Timings {
    /// The shape columns as the caller named them.
    pub shape_columns: Vec<String>,
    /// The configuration columns as the file spells them.
    pub config_columns: Vec<String>,
    /// The distinct shapes in order of appearance, with a [`Table::shape_value`] for each column. One in
    /// which labels such as `1.1` and `1.10` would be the same number is text.
    pub shapes: Vec<Vec<Value>>,
    /// The distinct configurations in order of appearance, with a [`Table::value`] for each column. One
    /// with a label such as `1.10` or `01` is text.
    pub configs: Vec<Vec<Value>>,
    /// One for each row of the table. A pair can be missing, or occur more than once.
    pub rows: Vec<TimedRow>,
}

impl Timings {
    /// Reads a file. Without shape columns, all rows have the one empty shape.
    pub fn read(path: &Path, shape_columns: &[&str]) -> Result<Self> {
        Self::new(&Table::read(path, &[shape_columns, &[TIME_COLUMN]].concat())?, shape_columns, &[])
    }

    /// Splits a table. The `ignored` columns, such as a weight, are no part of the configuration.
    pub fn new(table: &Table, shape_columns: &[&str], ignored: &[Column]) -> Result<Self> {
        let error = |cause: String| Err(Error::input(cause).at(table.source()));
        let time = table.require(TIME_COLUMN)?;
        let shape = shape_columns.iter().map(|name| table.require(name)).collect::<Result<Vec<_>>>()?;
        if let Some(twice) = (0..shape.len()).find(|&i| shape[i] == time || shape[..i].contains(&shape[i])) {
            return error(format!("`{}` cannot be a shape column: it is in use", shape_columns[twice]));
        }
        let is_config =
            |column: &Column| *column < time && !shape.contains(column) && !ignored.contains(column);
        let config: Vec<_> = table.columns().filter(is_config).collect();
        if config.is_empty() {
            return error(format!(
                "there is no configuration column; those must stand before `{TIME_COLUMN}`"
            ));
        }
        if table.is_empty() {
            return error("there are no rows under the header".into());
        }
        table.refuse_mixture(&shape, time)?;
        shape.iter().try_for_each(|&column| refuse_missing_size(table, column))?;
        let labelled: Vec<_> =
            shape.iter().copied().filter(|&column| table.has_clashing_labels(column)).collect();
        let (shapes, shape_of_row) =
            distinct(table, &shape, |row, column| match labelled.contains(&column) {
                true => Ok(table.shape_label(row, column)),
                false => table.shape_value(row, column),
            })?;
        let (configs, config_of_row) = configurations(table, &config, &shape_of_row)?;
        let rows = (0..table.len()).map(|row| {
            Ok(TimedRow {
                shape: shape_of_row[row],
                config: config_of_row[row],
                time_ms: table.time_ms(row, time)?,
            })
        });
        Ok(Self {
            shape_columns: shape_columns.iter().map(|&name| name.to_owned()).collect(),
            config_columns: config.iter().map(|&column| table.name(column).to_owned()).collect(),
            shapes,
            configs,
            rows: rows.collect::<Result<_>>()?,
        })
    }

    /// The cells of each configuration, as its first row in the table has them.
    pub fn spellings(&self, table: &Table) -> Result<Vec<Vec<String>>> {
        let columns =
            self.config_columns.iter().map(|name| table.require(name)).collect::<Result<Vec<_>>>()?;
        let mut spellings = Vec::new();
        for (row, timing) in self.rows.iter().enumerate() {
            if timing.config == spellings.len() {
                spellings.push(columns.iter().map(|&column| table.plain(row, column).into()).collect());
            }
        }
        Ok(spellings)
    }

    /// A warning if rows count as repeats that differ in a column after the time, which may be a parameter.
    pub fn warning(&self, table: &Table) -> Option<String> {
        let time = table.column(TIME_COLUMN)?;
        let later: Vec<_> = table.columns().filter(|&column| column > time).collect();
        if later.is_empty() {
            return None;
        }
        let mut firsts = FxHashMap::default();
        self.rows.iter().enumerate().find_map(|(row, timing)| {
            let first = *firsts.entry((timing.shape, timing.config)).or_insert(row);
            let differs = |&&column: &&Column| table.text(row, column) != table.text(first, column);
            let name = table.name(*later.iter().find(differs)?);
            Some(format!(
                "{} counts as a repeat of an earlier row, though `{name}` differs; if that is a parameter, \
                 move it before `{TIME_COLUMN}`",
                table.place(row)
            ))
        })
    }
}

impl Table {
    /// A time above zero, or `None` for a failure.
    pub fn time_ms(&self, row: usize, column: Column) -> Result<Option<f64>> {
        match self.number(row, column)? {
            Some(time) if time <= 0.0 => {
                Err(self.error(row, column, format_args!("a time of {time}; leave it empty for a failure")))
            }
            time => Ok(time),
        }
    }
}

/// An empty cell can be a category, but among numbers it is a gap.
fn refuse_missing_size(table: &Table, column: Column) -> Result<()> {
    let is_empty = |row: &usize| table.text(*row, column).is_empty();
    match ((0..table.len()).find(is_empty), (0..table.len()).find(|row| !is_empty(row))) {
        (Some(empty), Some(filled)) if table.value(filled, column)?.as_f64().is_some() => {
            Err(table.error(empty, column, "the cell is empty, and every row needs its shape"))
        }
        _ => Ok(()),
    }
}

/// As [`distinct`]. `2` and `2.0` are one number, unless both were timed on one shape.
fn configurations(
    table: &Table,
    columns: &[Column],
    shape_of_row: &[usize],
) -> Result<(Vec<Vec<Value>>, Vec<usize>)> {
    let read = |labelled: &BTreeSet<Column>| {
        distinct(table, columns, |row, column| match labelled.contains(&column) {
            true => Ok(Value::Text(table.plain(row, column).into())),
            false => table.value(row, column),
        })
    };
    let has_label = |&column: &Column| (0..table.len()).any(|row| table.is_spelt_as_label(row, column));
    let mut labelled: BTreeSet<_> = columns.iter().copied().filter(has_label).collect();
    let (configs, config_of_row) = read(&labelled)?;
    let (mut firsts, known) = (FxHashMap::default(), labelled.len());
    for (row, pair) in shape_of_row.iter().zip(&config_of_row).enumerate() {
        let first = *firsts.entry(pair).or_insert(row);
        let differs =
            |&&column: &&Column| first != row && table.plain(row, column) != table.plain(first, column);
        labelled.extend(columns.iter().filter(differs));
    }
    if labelled.len() > known { read(&labelled) } else { Ok((configs, config_of_row)) }
}

/// The distinct tuples in some columns, and the index of each row's.
fn distinct(
    table: &Table,
    columns: &[Column],
    read: impl Fn(usize, Column) -> Result<Value>,
) -> Result<(Vec<Vec<Value>>, Vec<usize>)> {
    let mut indices = FxHashMap::<Vec<Value>, usize>::default();
    indices.reserve(table.len());
    let mut of_row = Vec::with_capacity(table.len());
    for row in 0..table.len() {
        // The last column changes most often.
        if row > 0
            && columns.iter().rev().all(|&column| table.text(row, column) == table.text(row - 1, column))
        {
            of_row.push(of_row[row - 1]);
            continue;
        }
        let mut tuple = Vec::with_capacity(columns.len());
        for &column in columns {
            tuple.push(read(row, column)?);
        }
        let next = indices.len();
        of_row.push(*indices.entry(tuple).or_insert(next));
    }
    let mut tuples = vec![Vec::new(); indices.len()];
    for (tuple, index) in indices {
        tuples[index] = tuple;
    }
    Ok((tuples, of_row))
}
