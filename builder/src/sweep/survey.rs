//! The cost model's view of a whole space, which is where a sweep starts.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::Frame;
use kernelpack_kernels::KernelId;
use kernelpack_profiles::GpuSpec;
use rayon::prelude::*;

use super::shapes::{self, Entry};
use crate::{
    Result,
    fit::{self, Dataset, Pool, Timing},
    model::KernelCost,
    operation::{Candidate, Family},
    profile::{Job, Profile, properties},
    timing::Model,
};

/// Enough to tell which kernels go well together; the pool is timed on all shapes anyway.
const SURVEYED_SHAPES: usize = 128;

/// One signature's kernels on each of its GPUs.
pub(super) struct Survey<'a> {
    /// By the GPU's index in the profile.
    pub spaces: BTreeMap<usize, Space<'a>>,
    /// Kernels that serve all the GPUs well together. A search would miss them: an all-rounder seldom wins, and
    /// a GPU that is swept alone knows nothing of the others that share its budget.
    pub all_rounders: BTreeSet<KernelId>,
}

/// The kernels for one table, the general one first.
pub(super) struct Space<'a> {
    pub families: Vec<Family>,
    costs: Vec<Option<KernelCost>>,
    model: Model<'a>,
}

impl<'a> Space<'a> {
    fn new(job: &'a Job, gpu: &'a GpuSpec) -> Self {
        let mut families: Vec<_> = job.operation.general(&properties(gpu)).into_iter().collect();
        if job.max_kernels > 1 {
            let mut others = job.operation.space(&properties(gpu));
            others.retain(|family| families.iter().all(|general| general[0].kernel() != family[0].kernel()));
            families.extend(others);
        }
        let model = Model::new(job.operation.as_ref(), gpu);
        Self { costs: families.iter().map(|family| model.cost(&family[0].traits)).collect(), families, model }
    }

    /// Each legal candidate with its family's position and its modelled time.
    pub fn estimates(&self, frame: &Frame) -> Vec<(usize, &Candidate, f64)> {
        let (mut estimate, mut estimates) = (self.model.on(frame), Vec::new());
        for (index, (family, cost)) in self.families.iter().zip(&self.costs).enumerate() {
            estimates
                .extend(family.iter().filter_map(|one| Some((index, one, estimate(one, cost.as_ref())?))));
        }
        estimates
    }

    /// One column for each kernel, with the time of its best candidate.
    fn dataset(&self, job: &Job, gpu: &GpuSpec, entries: &[Entry], kernels: &[&KernelId]) -> Result<Dataset> {
        let shape = |entry: &Entry| {
            let frame = job.operation.call(&entry.shape, &properties(gpu))?.frame;
            let mut timings = vec![Timing::Illegal; self.families.len()];
            for (family, _, time) in self.estimates(&frame) {
                if !matches!(timings[family], Timing::Time(best) if best <= time) {
                    timings[family] = Timing::Time(time);
                }
            }
            Ok(fit::Shape { frame, weight: entry.weight, pinned: false, timings })
        };
        let config = |(index, family): (usize, &Family)| fit::Config {
            kernel: kernels.partition_point(|kernel| *kernel < family[0].kernel()),
            needs: 0,
            forced: index == 0,
        };
        Ok(Dataset {
            features: job.operation.features(),
            configs: self.families.iter().enumerate().map(config).collect(),
            shapes: entries.par_iter().map(shape).collect::<Result<_>>()?,
            outside: Vec::new(),
        })
    }
}

impl<'a> Survey<'a> {
    pub fn new(profile: &'a Profile, job: &'a Job, entries: &[Entry]) -> Result<Self> {
        let spaces: BTreeMap<_, _> =
            job.gpus.iter().map(|&gpu| (gpu, Space::new(job, &profile.gpus[gpu]))).collect();
        let kernels = spaces.values().flat_map(|space| &space.families).map(|family| family[0].kernel());
        let kernels: Vec<_> = kernels.collect::<BTreeSet<_>>().into_iter().collect();
        let entries = shapes::representatives(entries, SURVEYED_SHAPES);
        let datasets =
            spaces.iter().map(|(&gpu, space)| space.dataset(job, &profile.gpus[gpu], &entries, &kernels));
        let datasets = datasets.collect::<Result<_>>()?;

        // A small budget needs broader kernels than a large one, and a byte budget may make any budget small.
        let mut pools = [Pool { kernel_bytes: vec![1; kernels.len()], max_kernels: 0, datasets }];
        let mut all_rounders = BTreeSet::new();
        for budget in BTreeSet::from([2, job.max_kernels.div_ceil(2), job.max_kernels, 2 * job.max_kernels]) {
            pools[0].max_kernels = budget;
            all_rounders.extend(fit::select(&pools, None)?.kernels[0].iter().map(|&kernel| *kernels[kernel]));
        }
        Ok(Self { spaces, all_rounders })
    }
}
