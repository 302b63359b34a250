//! The values that the shapes of every operation are made of.

use crate::{
    Result,
    input::{
        table::{Column, Table},
        toml::Node,
    },
};

/// The most shapes of one signature.
pub(crate) const MAX_SHAPES: usize = 100_000;
/// The runtime's limit on one dimension.
pub(crate) const MAX_SIZE: u64 = i32::MAX as u64;
pub(crate) const MAX_WEIGHT: f64 = 1e15;

/// A range's sizes are multiples of this, unless it says otherwise: most real sizes are, and odd ones would
/// stand for misaligned calls only.
const DEFAULT_MULTIPLE: u64 = 16;

pub(crate) fn size(node: Node) -> Result<i64> {
    size_from(1, node)
}

pub(crate) fn size_from(least: u64, node: Node) -> Result<i64> {
    node.integer(least..=MAX_SIZE).map(|size| size as i64)
}

/// A size, a log-spaced range, or a list of those; in ascending order and each once.
pub(super) fn sizes(least: u64, list: Node) -> Result<Vec<i64>> {
    let mut sizes = Vec::new();
    for item in list.items()? {
        sizes.extend(if item.is_table() { range(item)? } else { vec![size_from(least, item)?] });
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
    let steps = fields.read("steps", |steps| steps.integer(2..=MAX_SHAPES as u64))?;
    let multiple = fields.read("multiple_of", |multiple| multiple.integer(1..=MAX_SIZE))?;
    Ok(spaced(from, to, steps, multiple))
}

/// The sizes of a range.
pub(super) fn spaced(from: u64, to: u64, steps: Option<u64>, multiple: Option<u64>) -> Vec<i64> {
    let doublings = libm::log2(to as f64 / from as f64);
    let steps = steps.unwrap_or(doublings.round().max(1.0) as u64 + 1);
    let multiple = multiple.unwrap_or(DEFAULT_MULTIPLE) as f64;
    let between = (1..steps - 1).map(|step| {
        let exact = from as f64 * libm::exp2(doublings * step as f64 / (steps - 1) as f64);
        let grain = if exact < multiple { 1.0 } else { multiple };
        (((exact / grain).round() * grain) as u64).clamp(from, to)
    });
    [from].into_iter().chain(between).chain([to]).map(|size| size as i64).collect()
}

/// The cell of a table that holds a size, which may be 0.
pub(super) fn size_in(table: &Table, row: usize, column: Column) -> Result<i64> {
    match table.integer::<i64>(row, column)? {
        size if (0..=MAX_SIZE as i64).contains(&size) => Ok(size),
        size => Err(table.error(row, column, format_args!("{size} is not from 0 to {MAX_SIZE}"))),
    }
}

/// The cell of a table that says how much its row matters.
pub(super) fn weight(table: &Table, row: usize, column: Column) -> Result<f64> {
    match table.number(row, column)? {
        Some(weight) if (0.0..=MAX_WEIGHT).contains(&weight) => Ok(weight),
        _ => Err(table.error(row, column, format_args!("a weight is a number from 0 to {MAX_WEIGHT:e}"))),
    }
}
