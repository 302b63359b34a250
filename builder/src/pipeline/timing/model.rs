//! Timings from the cost model.

use std::collections::BTreeMap;

use kernelpack::format::Frame;
use kernelpack_kernels::{KernelId, Schedule, Traits, Work};
use kernelpack_profiles::GpuSpec;
use rayon::prelude::*;

use super::{Outcome, Record, Request, Timer, from_ms};
use crate::{
    Result,
    learn::fit::Timing,
    model::{Constants, FURTHER_LAUNCH_MS, KernelCost, Workload, attention_ms, streaming_ms},
    operation::Candidate,
    support::Digest,
};

/// The cost model on one GPU.
#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    gpu: &'a GpuSpec,
    constants: Constants,
}

/// The estimate of a candidate that is one tiled launch. The others of its kernel differ from it only in their
/// schedules, and on many calls not even in those.
struct SingleLaunch {
    kernel: KernelId,
    workload: Workload,
    schedule: Schedule,
    ms: f64,
}

impl SingleLaunch {
    fn rescheduled(&mut self, schedule: Schedule, cost: &KernelCost) -> f64 {
        if schedule != self.schedule {
            (self.schedule, self.ms) = (schedule, cost.estimate_ms(&self.workload, schedule));
        }
        self.ms
    }
}

impl<'a> Model<'a> {
    pub fn new(gpu: &'a GpuSpec, constants: Constants) -> Self {
        Self { gpu, constants }
    }

    /// Changes whenever the timings may, so that a log's older ones are not taken for this model's.
    pub fn digest(&self) -> Digest {
        Digest::of(&(env!("CARGO_PKG_VERSION"), self.constants.to_toml(), self.gpu))
    }

    /// Of a candidate's tiled kernel. `None` if it has none, or that cannot run.
    pub fn cost(&self, traits: Option<Traits>) -> Option<KernelCost> {
        KernelCost::new(self.gpu, &traits?, &self.constants)
    }

    /// Estimates candidates on one call, in milliseconds; `None` for one that is not legal or cannot run.
    pub fn on(&self, frame: &Frame) -> impl FnMut(&Candidate, Option<&KernelCost>) -> Option<f64> + use<'a> {
        let (mut frame, Self { gpu, constants }) = (*frame, *self);
        let mut last: Option<SingleLaunch> = None;
        move |candidate, cost| {
            if !candidate.admit(&mut frame) {
                return None;
            }
            let is_single = candidate.recipe.passes(&frame).size_hint() == (1, Some(1));
            if let Some(last) = last.as_mut().filter(|last| is_single && last.kernel == *candidate.kernel()) {
                return Some(last.rescheduled(candidate.recipe.schedule(&frame), cost?));
            }
            let times = candidate.passes(&frame).map(|pass| match pass.work {
                Work::Tiled(_, schedule, sizes) => {
                    let (kernel, workload) = (*candidate.kernel(), sizes.into());
                    let ms = cost?.estimate_ms(&workload, schedule);
                    last = is_single.then_some(SingleLaunch { kernel, workload, schedule, ms });
                    Some(ms)
                }
                Work::Streaming(work) => Some(streaming_ms(gpu, &work, &constants)),
                Work::Attention(kernel, work) => attention_ms(gpu, &kernel, &work, &constants),
            });
            times.reduce(|sum, time| Some(sum? + time? + FURTHER_LAUNCH_MS))?
        }
    }

    /// As [`Model::on`], for a list in which the candidates of a kernel stand together.
    pub fn estimates(&self, frame: &Frame, candidates: &[&Candidate]) -> Vec<Option<f64>> {
        let (mut estimate, mut estimates) = (self.on(frame), Vec::with_capacity(candidates.len()));
        for family in candidates.chunk_by(|a, b| a.traits == b.traits) {
            let cost = self.cost(family[0].traits);
            estimates.extend(family.iter().map(|candidate| estimate(candidate, cost.as_ref())));
        }
        estimates
    }

    /// Carries the candidates' timings over from one call to a like one, by the ratio of their estimates.
    pub fn rescale(&self, timings: &mut [Timing], candidates: &[&Candidate], frames: [&Frame; 2]) {
        let [from, to] = frames.map(|frame| self.estimates(frame, candidates));
        for (timing, estimates) in timings.iter_mut().zip(from.into_iter().zip(to)) {
            if let (Timing::Time(time), (Some(from), Some(to))) = (timing, estimates) {
                *time = libm::round(*time * to / from);
            }
        }
    }
}

impl Timer for Model<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([("model".into(), self.digest().to_string())])
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        let time = |request: &Request| -> Vec<_> {
            let estimates = self.estimates(&request.call.frame, &request.candidates);
            let outcome = |estimate: Option<f64>| Outcome {
                time: estimate.and_then(from_ms),
                spread: None,
                cause: None,
            };
            estimates.into_iter().map(outcome).map(Some).collect()
        };
        let times: Vec<_> = requests.par_iter().map(time).collect();
        times.iter().enumerate().try_for_each(|(request, times)| record(request, times))
    }
}
