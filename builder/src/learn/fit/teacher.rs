//! What a tree learns from: many shapes between the timed ones, each with every configuration's expected regret.
//!
//! Timings alone cannot show where a tile's waves fill up, since that changes within a few per cent of a size. A
//! cost model knows. So where there is one it gives the labels, and the forest learns only how the timings differ.

use std::collections::BTreeSet;

use kernelpack::format::Frame;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{
    Features, Options,
    dataset::{Dataset, Example, UNSERVED},
    forest::Forest,
    matrix::Matrix,
    samples::{Jitter, Samples},
};

/// More jittered copies of one shape teach a forest nothing new.
const MOST_COPIES: usize = 40;
/// They do with a model's labels.
const MOST_MODELLED_COPIES: usize = 160;
/// [`Options::samples`] is for so many kernels. More have more borders between them, which a model can show.
const USUAL_KERNELS: usize = 12;
/// What padding adds to a model's log regret, for each factor of e. Where the model sees little difference, as when
/// memory is the limit, the tile that fits is safer: it leaves more room for what the model does not know.
const PADDING_PRICE: f32 = 0.015;
/// The planner's operations for a configuration that may split its sums, even where it does not.
const SPLITTING_OPERATIONS: f32 = 20.0;
/// How wrong a model is about log regrets above this changes no decision.
const RELEVANT_REGRET: f32 = 0.7;

/// Each of some configurations' time on a call, in milliseconds; `None` where it is not legal.
pub type Estimates<'a> = Box<dyn Fn(&Frame) -> Vec<Option<f64>> + 'a>;

/// A cost model of a dataset's configurations.
pub trait Estimator: Sync {
    /// A valid call that resembles this one, if the draw gives one.
    fn nearby(&self, frame: &Frame, rng: &mut ChaCha8Rng) -> Option<Frame>;
    /// `configs` are indices into [`Dataset::configs`].
    fn estimates(&self, configs: &[usize]) -> Estimates<'_>;
    /// Whether the dataset's timings are its own.
    fn is_exact(&self) -> bool;
}

pub(super) struct Teacher {
    pub samples: Samples,
    /// Each sample's expected regrets, in the order of the configurations that were asked for.
    pub labels: Matrix,
}

impl Teacher {
    pub fn new(
        dataset: &Dataset,
        estimator: Option<&dyn Estimator>,
        examples: &[Example],
        configs: &[usize],
        options: &Options,
    ) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(options.seed);
        match estimator {
            Some(estimator) => {
                let kernels =
                    BTreeSet::from_iter(configs.iter().map(|&config| dataset.configs[config].kernel));
                let samples = options.samples * kernels.len().max(USUAL_KERNELS / 2) / USUAL_KERNELS;
                let copies = (samples / examples.len()).min(MOST_MODELLED_COPIES);
                Self::modelled(dataset, estimator, examples, configs, copies, rng)
            }
            None => {
                let copies = (options.samples / examples.len()).min(MOST_COPIES);
                let (samples, forest) = forest(dataset, examples, configs, copies, rng);
                Self { labels: forest.predict(&samples.rows()), samples }
            }
        }
    }

    fn modelled(
        dataset: &Dataset,
        estimator: &dyn Estimator,
        examples: &[Example],
        configs: &[usize],
        copies: usize,
        rng: &mut ChaCha8Rng,
    ) -> Self {
        // A copy must not be a shape that is held out.
        let mut unseen =
            BTreeSet::from_iter(dataset.shapes.iter().map(|shape| dataset.size_of(&shape.frame)));
        examples.iter().for_each(|example| _ = unseen.remove(&dataset.size_of(example.frame)));
        let copy = |frame: &Frame, rng: &mut ChaCha8Rng| {
            estimator.nearby(frame, rng).filter(|copy| !unseen.contains(&dataset.size_of(copy)))
        };
        let (estimates, mut labels) = (estimator.estimates(configs), Matrix::zeros(0, configs.len()));
        let mut best_ms = Vec::new();
        let label = |frame: &Frame| {
            let (times, row) = (estimates(frame), labels.push_zeros());
            let best = times.iter().flatten().copied().fold(f64::MAX, f64::min);
            best_ms.push(best as f32);
            for (label, time) in labels.row_mut(row).iter_mut().zip(times) {
                *label = time.map_or(f32::INFINITY, |time| libm::logf((time / best) as f32).min(UNSERVED));
            }
        };
        let mut samples = Samples::around(&dataset.features, examples, copies, copy, label, rng);
        samples.best_ms = best_ms;
        let mut teacher = Self { samples, labels };
        match estimator.is_exact() {
            true => teacher.break_ties(dataset, configs),
            false => teacher.correct(examples, configs, rng),
        }
        teacher
    }

    fn break_ties(&mut self, dataset: &Dataset, configs: &[usize]) {
        let tilings: Option<Vec<_>> = configs.iter().map(|&config| dataset.configs[config].tiling).collect();
        let Some(tilings) = tilings else { return };
        for (row, &course) in self.samples.courses.iter().enumerate().filter(|(_, course)| course.is_some()) {
            let splitting_price = SPLITTING_OPERATIONS * self.samples.operation_share(row);
            for (label, tiling) in self.labels.row_mut(row).iter_mut().zip(&tilings) {
                let splitting = if tiling.parts == Some(1) { 0.0 } else { splitting_price };
                *label += PADDING_PRICE * tiling.log_outputs(course) + splitting;
            }
        }
    }

    /// Adds to the model's labels what a forest expects its errors to be.
    fn correct(&mut self, examples: &[Example], configs: &[usize], rng: &mut ChaCha8Rng) {
        let mut errors = Matrix::zeros(examples.len(), 1 + configs.len());
        for (row, example) in examples.iter().enumerate() {
            let best = configs.iter().map(|&config| example.regrets[config]).fold(f32::MAX, f32::min);
            let error = |(&config, &modelled): (&usize, &f32)| {
                (example.regrets[config] - best).min(RELEVANT_REGRET) - modelled.min(RELEVANT_REGRET)
            };
            errors.set_weighted(row, example.weight, configs.iter().zip(self.labels.row(row)).map(error));
        }
        let errors = Forest::of_values(&self.samples, errors, rng).predict(&self.samples.rows());
        for row in 0..self.samples.len() {
            self.labels
                .row_mut(row)
                .iter_mut()
                .zip(errors.row(row))
                .for_each(|(label, error)| *label += error);
        }
    }

    /// Makes each label the loss beside the best of its sample, among the columns that `is_allowed` there.
    pub fn rebase(&mut self, features: &Features, is_allowed: impl Fn(&Samples, usize, usize) -> bool) {
        for row in 0..self.samples.len() {
            let labels = self.labels.row_mut(row);
            for (column, label) in labels.iter_mut().enumerate() {
                *label = if is_allowed(&self.samples, row, column) { *label } else { f32::INFINITY };
            }
            let best = labels.iter().copied().fold(f32::MAX, f32::min);
            labels.iter_mut().for_each(|regret| *regret = features.loss(*regret - best));
        }
    }
}

/// The examples with jittered copies of each, and a forest that knows only their timings.
pub(super) fn forest(
    dataset: &Dataset,
    examples: &[Example],
    configs: &[usize],
    copies: usize,
    rng: &mut ChaCha8Rng,
) -> (Samples, Forest) {
    let jitter = Jitter::new(&dataset.features.sizes, examples);
    let copy = |frame: &Frame, rng: &mut ChaCha8Rng| Some(jitter.copy(frame, rng));
    let samples = Samples::around(&dataset.features, examples, copies, copy, |_| {}, rng);
    let forest = Forest::of_regrets(&samples, examples, configs, rng);
    (samples, forest)
}
