//! The cost model's view of a whole space, which is where a sweep starts.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{Gpu, format::Frame};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use super::shapes::{self, Entry};
use crate::{
    Result,
    fit::{self, Dataset, Pool, Timing},
    operation::{Family, Operation},
    profile::{Job, Profile, properties},
    timing::Model,
};

/// The whole space is modelled on at least this many shapes.
const SCREENED_SHAPES: usize = 32;
/// The kernels that go on from there for each of those shapes.
const RUNNERS_UP: usize = 8;
/// They are modelled on enough shapes to tell which go well together.
const SURVEYED_SHAPES: usize = 192;

/// A search may try the model's best kernels on any of those shapes: one more for so many of its evaluations.
const EVALUATIONS_PER_KERNEL: usize = 4;

/// One signature's kernels on each of its GPUs.
pub(super) struct Survey<'a> {
    /// By the GPU's index in the profile.
    pub spaces: BTreeMap<usize, Space<'a>>,
    /// Kernels that serve all the GPUs well together. A search would miss them: an all-rounder seldom wins, and
    /// a GPU that is swept alone knows nothing of the others that share its budget.
    pub all_rounders: BTreeSet<KernelId>,
}

/// The kernels for one table.
pub(super) struct Space<'a> {
    /// The general one first.
    pub kernels: Vec<KernelId>,
    /// Those of the candidates that the table must keep.
    pub required: BTreeSet<KernelId>,
    /// Those that the model finds fastest on the shapes that a search would look at.
    pub favourites: BTreeSet<KernelId>,
    /// Those that a search may try, the most promising first. Knowing them lets them be assembled beforehand.
    pub shortlist: Vec<KernelId>,
    operation: &'a dyn Operation,
    gpu: Gpu,
    model: Model<'a>,
}

/// A modelled time for each candidate of a family, on each of some calls; `None` where it is not legal.
pub(super) type Estimates = Vec<Vec<Option<f64>>>;

impl<'a> Space<'a> {
    fn new(profile: &'a Profile, job: &'a Job, gpu: usize) -> Self {
        let (operation, spec) = (job.operation.as_ref(), &profile.gpus[gpu]);
        let (model, gpu) = (profile.model(gpu), properties(spec));
        let general = operation.general(&gpu);
        let required: BTreeSet<_> = operation.required(&gpu).iter().map(|one| *one.kernel()).collect();
        let others = if job.max_kernels > required.len() {
            operation.space(&gpu)
        } else {
            required.iter().copied().collect()
        };
        let kernels = general.into_iter().chain(others.into_iter().filter(|kernel| Some(*kernel) != general));
        Self {
            kernels: kernels.collect(),
            required,
            favourites: BTreeSet::new(),
            shortlist: Vec::new(),
            operation,
            gpu,
            model,
        }
    }

    /// Models kernels on calls, and lets `keep` take what it needs of each. A space's recipes would fill
    /// hundreds of megabytes, so each family is made, used on all calls while it is in the cache, and dropped.
    pub fn scan<T: Send>(
        &self,
        kernels: &[KernelId],
        frames: &[Frame],
        keep: impl Fn(Family, Estimates) -> T + Sync,
    ) -> Vec<T> {
        let scan = |kernel: &KernelId| {
            let family = self.operation.family(kernel, &self.gpu);
            let cost = self.model.cost(family[0].traits);
            let on_call = |frame| {
                let mut estimate = self.model.on(frame);
                family.iter().map(|candidate| estimate(candidate, cost.as_ref())).collect()
            };
            let estimates = frames.iter().map(on_call).collect();
            keep(family, estimates)
        };
        kernels.par_iter().map(scan).collect()
    }

    /// One column for each of `kernels`, with the time of its best candidate. `all` numbers them.
    fn dataset(&self, kernels: &[KernelId], entries: &[Entry], all: &[KernelId]) -> Result<Dataset> {
        let frames = entries.iter().map(|entry| Ok(self.operation.call(&entry.shape, &self.gpu)?.frame));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let best = |times: Vec<Option<f64>>| {
            times.into_iter().flatten().reduce(f64::min).map_or(Timing::Illegal, Timing::Time)
        };
        let columns =
            self.scan(kernels, &frames, |_, estimates| Vec::from_iter(estimates.into_iter().map(best)));
        let shape = |(row, (entry, frame)): (usize, (&Entry, Frame))| {
            let timings = columns.iter().map(|column| column[row]).collect();
            fit::Shape { frame, weight: entry.weight, pinned: false, variant: false, timings }
        };
        let config = |kernel: &KernelId| fit::Config {
            kernel: all.partition_point(|other| other < kernel),
            needs: 0,
            forced: self.required.contains(kernel),
        };
        Ok(Dataset {
            features: self.operation.features(),
            configs: kernels.iter().map(config).collect(),
            shapes: entries.iter().zip(frames).enumerate().map(shape).collect(),
            outside: Vec::new(),
        })
    }
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, job: &'a Job, entries: &[Entry]) -> Result<Self> {
        let mut spaces: BTreeMap<_, _> =
            job.gpus.iter().map(|&gpu| (gpu, Space::new(profile, job, gpu))).collect();
        let all: BTreeSet<KernelId> = spaces.values().flat_map(|space| &space.kernels).copied().collect();
        let all = Vec::from_iter(all);

        let screened = shapes::searched(entries, profile.effort.searched_shapes.max(SCREENED_SHAPES));
        let depth = profile
            .effort
            .search
            .budget
            .evaluations
            .map_or(all.len(), |count| count.div_ceil(EVALUATIONS_PER_KERNEL));
        let (mut shortlist, mut datasets) = (BTreeSet::new(), Vec::new());
        for space in spaces.values_mut() {
            let dataset = space.dataset(&space.kernels, &screened, &all)?;
            let rankings: Vec<_> =
                dataset.shapes.iter().map(|shape| fastest_first(shape, &space.kernels)).collect();
            space.favourites.extend(rankings.iter().filter_map(|ranking| ranking.first()));
            shortlist.extend(leaders(&rankings, RUNNERS_UP));
            space.shortlist = leaders(&rankings, depth);
            datasets.push(dataset);
        }
        shortlist.extend(all_rounders(datasets, &all, job.max_kernels)?);

        let surveyed = shapes::representatives(entries, SURVEYED_SHAPES);
        let survey = |space: &Space| {
            let kernels = space.kernels.iter().filter(|kernel| shortlist.contains(kernel));
            space.dataset(&kernels.copied().collect::<Vec<_>>(), &surveyed, &all)
        };
        let datasets = spaces.values().map(survey).collect::<Result<_>>()?;
        Ok(Self { all_rounders: all_rounders(datasets, &all, job.max_kernels)?, spaces })
    }
}

fn fastest_first(shape: &fit::Shape, kernels: &[KernelId]) -> Vec<KernelId> {
    let timed = shape.timings.iter().zip(kernels).filter_map(|(timing, kernel)| match timing {
        Timing::Time(time) => Some((*time, *kernel)),
        _ => None,
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.into_iter().map(|(_, kernel)| kernel).collect()
}

/// The kernels that are among the first `depth` of any ranking, by their best place.
fn leaders(rankings: &[Vec<KernelId>], depth: usize) -> Vec<KernelId> {
    let longest = rankings.iter().map(Vec::len).max().unwrap_or(0);
    let by_place = (0..depth.min(longest))
        .flat_map(|place| rankings.iter().filter_map(move |ranking| ranking.get(place)));
    let mut seen = BTreeSet::new();
    by_place.filter(|kernel| seen.insert(**kernel)).copied().collect()
}

/// The best sets for a few budgets: a small one needs broader kernels than a large one, and `max_bytes` may
/// make any budget small.
fn all_rounders(datasets: Vec<Dataset>, all: &[KernelId], max_kernels: usize) -> Result<BTreeSet<KernelId>> {
    let mut pools = [Pool { kernel_bytes: vec![1; all.len()], max_kernels, datasets }];
    let mut chosen = BTreeSet::new();
    for budget in BTreeSet::from([2, max_kernels.div_ceil(2), max_kernels, 2 * max_kernels]) {
        pools[0].max_kernels = budget;
        chosen.extend(fit::select(&pools, None)?.kernels[0].iter().map(|&kernel| all[kernel]));
    }
    Ok(chosen)
}
