//! What a sweep leaves of one table: a pool of candidates, timed on every shape.

use std::collections::BTreeSet;

use kernelpack::format::Frame;
use kernelpack_kernels::KernelId;

use super::{outside::Outside, shapes::Origin};
use crate::{
    learn::fit::{self, Dataset, Timing},
    operation::{Candidate, Operation, Shape},
    pipeline::{log::Subject, timing::Model},
};

/// The shapes on which a candidate's needs are probed. A split, say, needs a workspace only on some.
const PROBED_SHAPES: usize = 48;

pub(crate) struct Swept {
    pub subject: Subject,
    /// The first is the general one. Those of a kernel stand together.
    pub candidates: Vec<Candidate>,
    /// A column for each candidate, in nanoseconds. [`Swept::number_kernels`] ties them to a pool's kernels.
    pub dataset: Dataset,
    /// For each shape of the dataset.
    pub origins: Vec<Origin>,
    /// Whether it is from the log of an earlier profile, and lacks shapes that this one lists.
    pub lacks_new_shapes: bool,
    /// Whether a time limit ended its sweep.
    pub is_cut_short: bool,
    /// For each shape, the least time in the logs, also of what has left the pool since: infinite where the pool
    /// has all that is known. `None` if there are other kernels than the required ones and none of them has a
    /// time, so that regret would compare a kernel with itself.
    pub best_known: Option<Vec<f64>>,
    /// The calls that the table must serve without having been timed on the like, if there are such.
    pub outside: Option<Outside>,
}

impl Swept {
    pub(super) fn new(subject: Subject, operation: &dyn Operation, candidates: Vec<Candidate>) -> Self {
        let required = operation.required(&subject.properties);
        let config = |candidate: &Candidate| fit::Config {
            forced: required.iter().any(|one| one.params() == candidate.params()),
            is_narrow: operation.is_narrow(candidate),
            tiling: operation.tiling(candidate, &subject.properties),
            ..fit::Config::default()
        };
        let configs = candidates.iter().map(config).collect();
        let dataset = Dataset {
            features: operation.features_among(&candidates),
            configs,
            shapes: Vec::new(),
            outside: Vec::new(),
        };
        Self {
            subject,
            candidates,
            dataset,
            origins: Vec::new(),
            lacks_new_shapes: false,
            is_cut_short: false,
            best_known: None,
            outside: None,
        }
    }

    /// The main kernels of some tables, sorted and each once.
    pub fn kernels<'a>(tables: impl IntoIterator<Item = &'a Self>) -> Vec<KernelId> {
        let kernels = tables.into_iter().flat_map(|table| &table.candidates).map(Candidate::kernel);
        kernels.collect::<BTreeSet<_>>().into_iter().copied().collect()
    }

    /// The shapes of the dataset.
    pub(super) fn shapes(&self, operation: &dyn Operation) -> BTreeSet<Shape> {
        self.dataset.shapes.iter().map(|shape| operation.names().sizes(&shape.frame)).collect()
    }

    /// The modelled shape that stands for all outside the sweep, with a timing for each candidate.
    pub fn outside_shape(&self, model: &Model) -> Option<fit::Shape> {
        let weight = self.dataset.shapes.iter().map(|shape| shape.weight).sum();
        self.outside.as_ref().map(|outside| outside.shape(model, &self.candidates, weight))
    }

    /// For each shape, the best time of the pool over the best that is known.
    pub fn handicaps(&self) -> Option<Vec<f64>> {
        let handicap = |(shape, known): (&fit::Shape, &f64)| {
            let pooled = shape.timings.iter().filter_map(|timing| timing.time()).reduce(f64::min);
            pooled.map_or(1.0, |pooled| (pooled / known).max(1.0))
        };
        Some(self.dataset.shapes.iter().zip(self.best_known.as_ref()?).map(handicap).collect())
    }

    /// Makes each column name its kernel by its position in `kernels`, which is sorted and has them all.
    pub fn number_kernels(&mut self, kernels: &[KernelId]) {
        for (config, candidate) in self.dataset.configs.iter_mut().zip(&self.candidates) {
            config.kernel = kernels.partition_point(|kernel| kernel < candidate.kernel());
        }
    }

    /// Finds which of the operation's restrictions make each candidate illegal where it was legal.
    pub(super) fn probe_needs(&mut self, operation: &dyn Operation) {
        let Dataset { configs, shapes, .. } = &mut self.dataset;
        let restrictions = operation.restrictions();
        for (column, (config, candidate)) in configs.iter_mut().zip(&self.candidates).enumerate() {
            let legal = shapes.iter().filter(|shape| shape.timings[column] != Timing::Illegal);
            let frames: Vec<&Frame> = legal.map(|shape| &shape.frame).collect();
            for (bit, restriction) in restrictions.iter().enumerate() {
                let is_refused = |frame: &&Frame| {
                    let mut frame = **frame;
                    restriction.apply(&mut frame);
                    !candidate.admit(&mut frame)
                };
                let needs = frames.iter().step_by(frames.len() / PROBED_SHAPES + 1).any(is_refused);
                config.needs |= u32::from(needs) << bit;
            }
        }
    }

    /// Drops the candidates that are never the fastest of their kernel, unless they need less than one that is.
    pub(super) fn prune(&mut self, model: &Model) {
        let (Dataset { configs, shapes, .. }, outside) = (&self.dataset, self.outside_shape(model));
        let (mut keep, mut start) = (vec![false; configs.len()], 0);
        for family in self.candidates.chunk_by(|a, b| a.kernel() == b.kernel()) {
            let columns = start..start + family.len();
            start = columns.end;
            for needs in columns.clone().map(|column| configs[column].needs).collect::<BTreeSet<_>>() {
                let eligible = columns.clone().filter(|&column| configs[column].needs & !needs == 0);
                shapes
                    .iter()
                    .chain(&outside)
                    .filter_map(|shape| fastest(shape, eligible.clone()))
                    .for_each(|best| keep[best] = true);
            }
        }
        self.retain(&keep);
    }

    /// Keeps the required candidates, and those that are marked.
    pub fn retain(&mut self, keep: &[bool]) {
        let Dataset { configs, shapes, outside, .. } = &mut self.dataset;
        self.candidates = marked(&self.candidates, keep, configs);
        shapes.iter_mut().for_each(|shape| shape.timings = marked(&shape.timings, keep, configs));
        (*configs, *outside) = (marked(configs, keep, configs), Vec::new());
    }

    /// The columns of the required candidates, and of those that are marked; perhaps with one more shape.
    pub fn dataset_of(&self, keep: &[bool], more: Option<&fit::Shape>) -> Dataset {
        let Dataset { features, configs, shapes, .. } = &self.dataset;
        let shapes = shapes
            .iter()
            .chain(more)
            .map(|shape| fit::Shape { timings: marked(&shape.timings, keep, configs), ..*shape });
        Dataset {
            features: features.clone(),
            configs: marked(configs, keep, configs),
            shapes: shapes.collect(),
            outside: Vec::new(),
        }
    }
}

fn marked<T: Clone>(items: &[T], keep: &[bool], configs: &[fit::Config]) -> Vec<T> {
    let kept = (0..items.len()).filter(|&index| configs[index].forced || keep[index]);
    let mut own = Vec::with_capacity(kept.clone().count());
    own.extend(kept.map(|index| items[index].clone()));
    own
}

/// The fastest of some columns on a shape. The first wins a tie.
pub(crate) fn fastest(shape: &fit::Shape, columns: impl Iterator<Item = usize>) -> Option<usize> {
    let timed = columns.filter_map(|column| match shape.timings[column] {
        Timing::Time(time) => Some((column, time)),
        _ => None,
    });
    timed.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(column, _)| column)
}
