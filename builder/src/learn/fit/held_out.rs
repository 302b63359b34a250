//! How well the fitter does on shapes that it has not seen.

use std::collections::BTreeMap;

use kernelpack::format::{Regret, Tree};
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{
    Estimator, Options,
    dataset::{Dataset, Example, Pool, Shape, regret_of},
    select::cover_pool,
    tree,
};
use crate::Result;

/// One shape's chosen time over its best time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// An index into [`Dataset::shapes`].
    pub shape: usize,
    /// The shape's weight.
    pub weight: f64,
    /// 1 is perfect.
    pub regret: f64,
}

/// For each dataset of the pool, the scores of its shapes when they are held out, in order.
///
/// Each fold chooses `kernels` kernels and fits its trees afresh, without the fold's shapes. Shapes of the same
/// size share a fold in all datasets, so no twin with another layout or type gives the answer away. Shapes on
/// which nothing ran, or of no weight, have no score; with fewer than two sizes, none has.
pub fn held_out(pool: &Pool, kernels: usize, options: &Options) -> Result<Vec<Vec<Score>>> {
    held_out_with(pool, &[], kernels, options)
}

/// As [`held_out`], for trees that [`fit_with`](super::fit_with) fits. `estimators` are in the order of the datasets.
pub fn held_out_with(
    pool: &Pool,
    estimators: &[Option<&dyn Estimator>],
    kernels: usize,
    options: &Options,
) -> Result<Vec<Vec<Score>>> {
    pool.validate()?;
    options.validate()?;
    let folds = Folds::new(pool, options);
    let by_fold: Vec<_> = (0..options.folds)
        .into_par_iter()
        .map(|fold| folds.score(pool, estimators, fold, kernels, options))
        .collect();
    let gather = |dataset: usize| {
        let mut scores: Vec<Score> = by_fold.iter().flat_map(|fold| &fold[dataset]).copied().collect();
        scores.sort_by_key(|score| score.shape);
        scores
    };
    Ok((0..pool.datasets.len()).map(gather).collect())
}

/// The scores of a tree on a dataset's shapes. They flatter a tree that was fitted on those shapes.
pub fn score(tree: &Tree, dataset: &Dataset) -> Vec<Score> {
    score_examples(tree, dataset, &dataset.examples())
}

fn score_examples(tree: &Tree, dataset: &Dataset, examples: &[Example]) -> Vec<Score> {
    let score = |&Example { shape, frame, ref regrets, .. }: &Example| {
        let regret = regret_of(tree.ranking(frame).map(usize::from), regrets);
        Score { shape, weight: dataset.shapes[shape].weight, regret: libm::exp(regret.into()) }
    };
    examples.iter().map(score).collect()
}

/// The weighted geomean and 95th percentile, and the worst. `None` without scores.
pub fn summarise(scores: &[Score]) -> Option<Regret> {
    let sorted = sorted(scores);
    let worst = sorted.last()?.regret;
    let total: f64 = sorted.iter().map(|score| score.weight).sum();
    let log_sum: f64 = sorted.iter().map(|score| score.weight * libm::log(score.regret)).sum();
    Some(Regret { geomean: libm::exp(log_sum / total), p95: quantile(&sorted, 0.95)?, worst })
}

/// The regret in the middle of each hundredth of the weight, from the least on. Empty without scores.
pub fn percentiles(scores: &[Score]) -> Vec<f64> {
    let sorted = sorted(scores);
    (0..100).filter_map(|percent| quantile(&sorted, (f64::from(percent) + 0.5) / 100.0)).collect()
}

fn sorted(scores: &[Score]) -> Vec<Score> {
    let mut sorted = scores.to_vec();
    sorted.sort_by(|a, b| a.regret.total_cmp(&b.regret));
    sorted
}

fn quantile(sorted: &[Score], share: f64) -> Option<f64> {
    let (total, mut below) = (sorted.iter().map(|score| score.weight).sum::<f64>(), 0.0);
    let reached = sorted.iter().find(|score| {
        below += score.weight;
        below >= share * total
    });
    reached.or(sorted.last()).map(|score| score.regret)
}

/// The fold of each size.
struct Folds(BTreeMap<Vec<i64>, usize>);

impl Folds {
    fn new(pool: &Pool, options: &Options) -> Self {
        let sizes = pool
            .datasets
            .iter()
            .flat_map(|dataset| dataset.shapes.iter().map(|shape| dataset.size_of(&shape.frame)));
        let mut folds: BTreeMap<_, _> = sizes.map(|size| (size, 0)).collect();
        let mut dealt: Vec<usize> = (0..folds.len()).map(|size| size % options.folds).collect();
        dealt.shuffle(&mut ChaCha8Rng::seed_from_u64(options.seed));
        folds.values_mut().zip(dealt).for_each(|(fold, dealt)| *fold = dealt);
        Self(folds)
    }

    fn score(
        &self,
        pool: &Pool,
        estimators: &[Option<&dyn Estimator>],
        fold: usize,
        kernels: usize,
        options: &Options,
    ) -> Vec<Vec<Score>> {
        let is_held_out = |dataset: &Dataset, shape: &Shape| self.0[&dataset.size_of(&shape.frame)] == fold;
        let training: Vec<_> = pool
            .datasets
            .iter()
            .map(|dataset| dataset.examples_where(|shape| !is_held_out(dataset, shape)))
            .collect();
        let kernels: Vec<usize> =
            cover_pool(pool, training.clone(), kernels).members().iter().copied().collect();
        let score = |(index, (dataset, training)): (usize, (&Dataset, Vec<Example>))| {
            let tests = dataset.examples_where(|shape| is_held_out(dataset, shape));
            if training.is_empty() || tests.is_empty() {
                return Vec::new();
            }
            let estimator = estimators.get(index).copied().flatten();
            score_examples(&tree::grow(dataset, estimator, training, &kernels, options), dataset, &tests)
        };
        pool.datasets.par_iter().zip(training).enumerate().map(score).collect()
    }
}
