//! The values that the shapes of every operation are made of.

use kernelpack_profiles::Suite;

use super::{MAX_SHAPES, MAX_SIZE, MAX_WEIGHT};
use crate::{
    Error, Result,
    input::{
        table::{Column, Columns, Table},
        toml::Node,
    },
    support::closest,
};

/// A range's sizes are multiples of this, unless it says otherwise: most real sizes are, and odd ones would
/// stand for misaligned calls only.
const DEFAULT_MULTIPLE: u64 = 16;

pub(crate) fn size(node: Node) -> Result<i64> {
    node.integer(1..=MAX_SIZE).map(|size| size as i64)
}

/// A size, a log-spaced range, or a list of those; in ascending order and each once.
pub(crate) fn sizes(list: Node) -> Result<Vec<i64>> {
    let mut sizes = Vec::new();
    for item in list.items()? {
        sizes.extend(if item.is_table() { range(item)? } else { vec![size(item)?] });
        if sizes.len() > MAX_SHAPES {
            return Err(item.error(format_args!("with these there are more than {MAX_SHAPES} sizes")));
        }
    }
    sizes.sort_unstable();
    sizes.dedup();
    Ok(sizes)
}

fn range(node: Node) -> Result<Vec<i64>> {
    let fields = node.table(&["from", "to", "steps", "multiple_of"])?;
    let from = fields.require("from", "16")?.integer(1..=MAX_SIZE)?;
    let to = fields.require("to", "4096")?.integer(from..=MAX_SIZE)?;
    let doublings = libm::log2(to as f64 / from as f64);
    let steps = fields.read("steps", |steps| steps.integer(2..=MAX_SHAPES as u64))?;
    let steps = steps.unwrap_or(doublings.round().max(1.0) as u64 + 1);
    let multiple = fields.read("multiple_of", |multiple| multiple.integer(1..=MAX_SIZE))?;
    let multiple = multiple.unwrap_or(DEFAULT_MULTIPLE) as f64;
    let between = (1..steps - 1).map(|step| {
        let exact = from as f64 * libm::exp2(doublings * step as f64 / (steps - 1) as f64);
        let grain = if exact < multiple { 1.0 } else { multiple };
        (((exact / grain).round() * grain) as u64).clamp(from, to)
    });
    Ok([from].into_iter().chain(between).chain([to]).map(|size| size as i64).collect())
}

/// A list of shapes in a file. `read` takes its columns.
pub(crate) fn listed<T>(
    path: Node,
    required: &[&str],
    read: impl FnOnce(&mut Columns) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let rows = Table::read(&path.path()?, required).and_then(|table| {
        if table.len() > MAX_SHAPES {
            return Err(Error::input(format!("it has {} rows; the limit is {MAX_SHAPES}", table.len())));
        }
        let mut columns = Columns::of(&table);
        let rows = read(&mut columns)?;
        columns.finish().map(|note| path.note(note)).map(|()| rows)
    });
    match rows.map_err(|error| path.error(error))? {
        rows if rows.is_empty() => Err(path.error("this file lists no shape with any work in it")),
        rows => Ok(rows),
    }
}

/// The cell of a table that holds a size, which may be 0.
pub(crate) fn size_in(table: &Table, row: usize, column: Column) -> Result<i64> {
    match table.integer::<i64>(row, column)? {
        size if (0..=MAX_SIZE as i64).contains(&size) => Ok(size),
        size => Err(table.error(row, column, format_args!("{size} is not from 0 to {MAX_SIZE}"))),
    }
}

/// The cell of a table that says how much its row matters.
pub(crate) fn weight(table: &Table, row: usize, column: Column) -> Result<f64> {
    match table.number(row, column)? {
        Some(weight) if (0.0..=MAX_WEIGHT).contains(&weight) => Ok(weight),
        _ => Err(table.error(row, column, format_args!("a weight is a number from 0 to {MAX_WEIGHT:e}"))),
    }
}

/// The built-in suite that a text names.
pub(crate) fn suite(node: Node, operation: &str) -> Result<&'static Suite> {
    let (given, suites) = (node.text()?, Suite::all().iter().filter(|suite| suite.operation == operation));
    suites.clone().find(|suite| suite.name.eq_ignore_ascii_case(given)).ok_or_else(|| {
        let names: Vec<_> = suites.map(|suite| suite.name).collect();
        let advice = match closest(given, names.iter().copied()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("there are {}; or give sizes, or the path of a CSV file", names.join(", ")),
        };
        node.error(format_args!("unknown suite `{given}`; {advice}"))
    })
}
