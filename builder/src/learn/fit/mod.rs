//! Chooses kernels and fits one decision tree for each dispatch table.
//!
//! 1. [`select`] keeps the kernels that lose least time, within a count and a byte budget.
//! 2. [`fit`] labels many jittered shapes with a forest that it grows on the timings of those kernels, or with a
//!    cost model that the forest corrects, and distils the labels into the one small tree that ships.
//! 3. [`held_out`] repeats both without some shapes, and scores the result on those.
//!
//! Everything minimises the weighted mean of log regret, where regret is the chosen time over the best time.
//! The same input gives the same tree on any machine and any number of threads.

mod cover;
mod dataset;
mod features;
mod forest;
mod held_out;
mod matrix;
mod race;
mod ranking;
mod samples;
mod select;
mod student;
mod table;
mod teacher;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod tiling_tests;
mod tree;

use kernelpack::format::{Frame, Tree};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

pub use self::{
    dataset::{Config, Dataset, Pool, Shape, Timing},
    features::{Features, Product},
    held_out::{Score, held_out, held_out_with, percentiles, score, summarise},
    race::Tiling,
    select::{Selection, TradeOff, ladder, select},
    table::{Choice, TableData},
    teacher::{Estimates, Estimator},
    tree::LEAST_SIZES,
};
pub(crate) use self::{table::Encoding, tree::RANGE_MARGIN};
use crate::{Error, Result, support::within};

/// The size of a tree, and the effort spent on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The most splits on a path.
    pub max_depth: usize,
    /// The most leaves.
    pub max_leaves: usize,
    /// About how many jittered shapes the tree learns from. Time grows in proportion. With a cost model, that
    /// is for every 12 kernels.
    pub samples: usize,
    /// The folds of [`held_out`].
    pub folds: usize,
    /// Seeds the jitter, the forest and the folds.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_depth: 10, max_leaves: 192, samples: 12_000, folds: 5, seed: 0 }
    }
}

impl Options {
    /// Checks that each option is in its range.
    pub fn validate(&self) -> Result<()> {
        within("max_depth", self.max_depth, 0..=32)?;
        within("max_leaves", self.max_leaves, 1..=32_768)?;
        within("samples", self.samples, 0..=10_000_000)?;
        within("folds", self.folds, 2..=100)
    }
}

/// Fits a tree that ranks only configurations of `kernels`, and the forced ones.
///
/// With fewer than [`LEAST_SIZES`] distinct sizes the tree asks nothing: it has no nodes, or one leaf if
/// [`Dataset::outside`] differs from what is robust inside the range. Pinned shapes are not in the tree: give
/// each its [`Shape::winner`].
///
/// # Errors
/// If the dataset is inconsistent, or none of `kernels` has a configuration in it.
pub fn fit(dataset: &Dataset, kernels: &[usize], options: &Options) -> Result<Tree> {
    fit_with(dataset, None, kernels, options)
}

/// As [`fit`], with a cost model for the shapes between the timed ones.
pub fn fit_with(
    dataset: &Dataset,
    estimator: Option<&dyn Estimator>,
    kernels: &[usize],
    options: &Options,
) -> Result<Tree> {
    dataset.validate()?;
    options.validate()?;
    let tree = tree::grow(dataset, estimator, dataset.examples(), kernels, options);
    if tree.robust.is_empty() {
        return Err(Error::input("no configuration of the chosen kernels ran on any shape"));
    }
    Ok(tree)
}

/// For each candidate shape, how much timing it would teach: the log regret that the forest expects of its
/// own choice there. It is infinite outside the range of the timed shapes, and with too few of them.
pub fn doubts(
    dataset: &Dataset,
    kernels: &[usize],
    candidates: &[Frame],
    options: &Options,
) -> Result<Vec<f64>> {
    dataset.validate()?;
    let examples = dataset.examples();
    let configs = tree::shortlist(dataset, &examples, kernels);
    if !tree::has_enough_sizes(dataset, &examples) {
        return Ok(vec![f64::INFINITY; candidates.len()]);
    }
    let (samples, forest) =
        teacher::forest(dataset, &examples, &configs, 0, &mut ChaCha8Rng::seed_from_u64(options.seed));
    let bins: Vec<Vec<u8>> = candidates.iter().map(|frame| samples.bin(frame).collect()).collect();
    let regrets = forest.predict(&bins.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let ranges = tree::ranges(dataset, &examples);
    let doubt = |(row, frame): (usize, &Frame)| match ranges.iter().all(|range| range.contains(frame)) {
        true => regrets.row(row).iter().copied().fold(f32::INFINITY, f32::min).into(),
        false => f64::INFINITY,
    };
    Ok(candidates.iter().enumerate().map(doubt).collect())
}
