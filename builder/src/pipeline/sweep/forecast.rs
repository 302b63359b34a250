//! How many timings a sweep would take, and about how long, without taking any.

use std::{collections::BTreeSet, thread};

use kernelpack::Source;
use kernelpack_kernels::KernelId;
use serde::Serialize;

use super::{
    cache::TimingCache,
    deadline::Deadline,
    screening::ModelScreening,
    shapes::{self, Origin},
    table::TableSweep,
};
use crate::{
    Result,
    operation::Candidate,
    pipeline::{
        log::{Keys, Log, Subject},
        profile::{Job, Profile},
    },
    support::Progress,
};

/// What the host adds to each timing: restoring and checking buffers, flushing the cache, and waiting. Seen on an H100.
const OVERHEAD_S: f64 = 0.002;
/// The calls of the average timing. A loser has two, and a finalist some fifteen.
const CALLS: f64 = 4.0;
/// What `ptxas` took for a kernel on one core of that machine.
const ASSEMBLY_S: f64 = 0.4;
/// The model is asked about this many of a table's shapes, which stand for all.
const SAMPLED_SHAPES: usize = 64;

/// What the sweep of one table is expected to take.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    /// The table, and the source that its timings would have.
    #[serde(flatten)]
    pub subject: Subject,
    /// The shapes, with those that the sweep adds.
    pub shapes: usize,
    /// The timings that the log lacks.
    pub new_timings: usize,
    /// On that GPU with this machine's cores, by the cost model. It knows nothing of a user's kernels.
    pub modelled_seconds: Option<f64>,
}

/// Timings, the seconds that the GPU takes for them, and the kernels that are assembled.
#[derive(Default)]
struct Work {
    timings: f64,
    seconds: f64,
    kernels: usize,
}

pub(super) fn forecast(
    profile: &Profile,
    (job, gpu, source): (&Job, usize, Source),
    log: &mut Log,
    progress: &Progress,
) -> Result<Forecast> {
    let (subject, model) =
        (Subject::new(job.operation.signature(), &profile.gpus[gpu], source), profile.model(gpu));
    let (entries, mut keys, deadline) =
        (&shapes::entries(profile, job), Keys::default(), Deadline::default());
    progress.working_on(&subject);
    let cache = TimingCache::new(log.take(&subject)?, source, model, profile.effort.margin, &mut keys);
    let mut table =
        TableSweep { profile, job, subject, entries, cache, deadline, progress, searched_shapes: 0 };
    let (shapes, logged) = (entries.len() + table.shapes_to_add(), table.cache.timings.count());
    let is_modelled = job.operation.is_modelled();
    let work = match table.logged_sweep(true, true) {
        Some(_) => Work::default(),
        None if is_modelled => table.modelled_work(gpu)?,
        None => table.most_work(shapes),
    };
    let new_timings = (work.timings as usize).saturating_sub(logged);
    let cores = thread::available_parallelism().map_or(1, usize::from).saturating_sub(1).max(1);
    // The assembler works while the GPU does.
    let seconds = work.seconds.max(ASSEMBLY_S * work.kernels as f64 / cores as f64);
    let seconds =
        if source == Source::Modelled { 0.0 } else { seconds * new_timings as f64 / work.timings.max(1.0) };
    let modelled_seconds = is_modelled.then_some(seconds);
    Ok(Forecast { subject: table.subject, shapes, new_timings, modelled_seconds })
}

impl TableSweep<'_, '_> {
    /// The model's favourites stand in for the winners of the searches.
    fn modelled_work(&self, gpu: usize) -> Result<Work> {
        let screening = ModelScreening::new(self.profile, self.job, self.entries)?;
        let space = &screening.spaces[&gpu];
        let pool = space.pool(&screening.all_rounders, &space.favourites);
        let family = |kernel: &KernelId| self.job.operation.family(kernel, &self.subject.properties);
        let candidates: Vec<Candidate> = pool.iter().flat_map(family).collect();
        // A repeated shape has the timings of the listed one.
        let is_repeated = |origin| matches!(origin, Origin::Permitted | Origin::Activated);
        let timed = Vec::from_iter(self.entries.iter().filter(|entry| !is_repeated(entry.origin)));
        let shapes = timed.len() + self.shapes_to_add();
        let sampled = Vec::from_iter(timed.iter().step_by(timed.len().div_ceil(SAMPLED_SHAPES).max(1)));
        let mut work = Work { kernels: pool.len(), ..Work::default() };
        let mut best_s = 0.0;
        for entry in &sampled {
            let estimates =
                self.cache.model.estimates(&self.call(entry)?.frame, &Vec::from_iter(&candidates));
            let best_ms = estimates.iter().flatten().copied().fold(f64::INFINITY, f64::min);
            let timed = candidates.iter().zip(estimates).filter_map(|(one, ms)| Some((one.kernel(), ms?)));
            let timed = timed.filter(|&(_, ms)| {
                self.subject.source == Source::Modelled || self.cache.is_worth_timing(ms, best_ms)
            });
            // Candidates that come to the same launches are timed once.
            let distinct: BTreeSet<_> = timed.clone().map(|(kernel, ms)| (kernel, ms.to_bits())).collect();
            let share = shapes as f64 / sampled.len() as f64;
            work.timings += share * timed.count() as f64;
            work.seconds +=
                share * distinct.iter().map(|&(_, bits)| timing_s(f64::from_bits(bits))).sum::<f64>();
            best_s += timing_s(if best_ms.is_finite() { best_ms } else { 0.0 }) / sampled.len() as f64;
        }
        if self.is_searched(space) {
            let all = space.shortlist.iter().map(|kernel| family(kernel).len()).sum();
            let evaluations =
                self.searched().len() * self.profile.effort.search.budget.evaluations.unwrap_or(all).min(all);
            work.timings += evaluations as f64;
            work.seconds += evaluations as f64 * best_s;
            work.kernels = BTreeSet::from_iter(pool.iter().chain(&space.shortlist)).len();
        }
        Ok(work)
    }

    /// A user's configurations are not known before they are compiled, so this is what the budgets allow.
    fn most_work(&self, shapes: usize) -> Work {
        let evaluations = self.profile.effort.search.budget.evaluations.unwrap_or(0);
        let searches = self.searched().len();
        let pool = self.job.max_kernels + 2 * searches;
        Work { timings: (searches * evaluations + shapes * pool) as f64, ..Work::default() }
    }
}

fn timing_s(call_ms: f64) -> f64 {
    OVERHEAD_S + CALLS * call_ms / 1e3
}
