//! Runs a search against a table of timings instead of a GPU, shape by shape as a sweep would.

use rustc_hash::FxHashMap;

use super::{Outcome, Search, Space, WarmStart, nearest_shapes};
use crate::{
    Result,
    input::table::{Table, TimedRow, Timings},
    learn::fit::Encoding,
};

/// A table of timings, as spaces to search.
#[derive(Clone, Debug)]
pub struct Replay {
    /// The table's shapes and configurations.
    pub timings: Timings,
    /// By shape and configuration, if the table has any.
    estimates: FxHashMap<(usize, usize), f64>,
}

/// The search of one shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Replayed {
    /// Its trials name [`Timings::configs`].
    pub outcome: Outcome,
    /// The configurations that it could have timed.
    pub space_size: usize,
    /// The best time found over the best in the table. If all that it tried failed, the slowest in the table
    /// counts as found. `None` if nothing in the table ran.
    pub regret: Option<f64>,
}

impl Replay {
    /// Reads a table. `estimates` names a column of a model's times, for a warm start.
    pub fn new(table: &Table, shape_columns: &[&str], estimates: Option<&str>) -> Result<Self> {
        let column = estimates.map(|name| table.require(name)).transpose()?;
        let timings = Timings::new(table, shape_columns, column.as_slice())?;
        let mut estimates = FxHashMap::default();
        if let Some(column) = column {
            for (row, &TimedRow { shape, config, .. }) in timings.rows.iter().enumerate() {
                estimates.insert((shape, config), table.number(row, column)?.unwrap_or(f64::INFINITY));
            }
        }
        Ok(Self { timings, estimates })
    }

    /// Searches each shape in the table's order. Each starts from the estimates, if there are any, and from
    /// the winners that were found for the `neighbours` most similar shapes before it.
    pub fn run(&self, search: &Search, neighbours: usize) -> Result<Vec<Replayed>> {
        let encoding = Encoding::new(&self.timings)?;
        let mut searched: Vec<(Vec<i64>, usize)> = Vec::new();
        let mut results = Vec::new();
        // A configuration that has no row for a shape breaks a restriction there.
        for entries in self.timings.medians().chunk_by(|a, b| a.shape == b.shape) {
            let shape = entries[0].shape;
            let variables = encoding.values(&self.timings.shapes[shape]).unwrap_or_default();
            let nearest =
                nearest_shapes(&variables, searched.iter().map(|(other, _)| &other[..]), neighbours);
            let search = Search { seed: search.seed.wrapping_add(shape as u64), ..search.clone() };
            let result =
                self.run_shape(&search, entries, nearest.into_iter().map(|other| searched[other].1))?;
            searched.extend(
                result.outcome.best().filter(|_| neighbours > 0).map(|best| (variables, best.config)),
            );
            results.push(result);
        }
        Ok(results)
    }

    fn run_shape(
        &self,
        search: &Search,
        entries: &[TimedRow],
        winners: impl Iterator<Item = usize>,
    ) -> Result<Replayed> {
        let rows: Vec<_> = entries.iter().map(|entry| &self.timings.configs[entry.config]).collect();
        let estimate = |entry: &TimedRow| self.estimates.get(&(entry.shape, entry.config)).copied();
        let warm = WarmStart {
            estimates: entries.iter().filter_map(estimate).collect(),
            winners: winners
                .filter_map(|config| entries.binary_search_by_key(&config, |entry| entry.config).ok())
                .collect(),
        };
        let mut outcome = search.run(&Space::new(&rows)?, &warm, |row| Ok(entries[row].time_ms))?;
        outcome.trials.iter_mut().for_each(|trial| trial.config = entries[trial.config].config);
        let times = || entries.iter().filter_map(|entry| entry.time_ms);
        let found = outcome.best().and_then(|best| best.time).or_else(|| times().reduce(f64::max));
        let regret = found.zip(times().reduce(f64::min)).map(|(found, best)| found / best);
        Ok(Replayed { outcome, space_size: entries.len(), regret })
    }
}
