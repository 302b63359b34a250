//! The sweep of one table: search some shapes, pool the winners, time the pool, add shapes where it is close.

use std::collections::BTreeSet;

use kernelpack::{Source, format::Call};
use kernelpack_kernels::KernelId;

use super::{
    ledger::Ledger,
    shapes::{self, Entry, Origin},
    survey::Space,
    swept::Swept,
};
use crate::{
    Error, Result,
    digest::Digest,
    fit::{self, Pool},
    log::{Finish, Subject},
    operation::{Candidate, Shape},
    profile::{Job, Profile},
    progress::Progress,
};

/// Shapes that are proposed for each one that is added.
const PROPOSALS: usize = 4;
/// Shapes between two updates of the progress bar.
const CHUNK_SHAPES: usize = 64;

pub(super) struct TableSweep<'p, 'a> {
    pub profile: &'p Profile,
    pub job: &'p Job,
    pub subject: Subject,
    pub entries: &'a [Entry],
    pub ledger: Ledger<'a>,
    pub progress: &'a Progress,
}

impl TableSweep<'_, '_> {
    pub fn call(&self, shape: &[i64]) -> Result<Call> {
        self.job.operation.call(shape, &self.subject.properties)
    }

    /// The table from a sweep that the logs hold whole. Where this machine can time, that sweep must have had
    /// the same settings and kernels. Where it cannot, the one with the most kernels that are unchanged will do.
    pub fn recall(&mut self) -> Result<Option<Swept>> {
        let settings = self.profile.sweep_digest(self.job);
        let mut usable = Vec::new();
        for finish in self.ledger.timings.finishes.clone() {
            let pool = self.current_pool(&finish);
            let is_exact = finish.settings == settings && pool.len() == finish.pool.len();
            if !pool.is_empty() && (is_exact || self.ledger.timer.is_none()) {
                usable.push((is_exact, pool, finish));
            }
        }
        let best = usable.into_iter().max_by_key(|(is_exact, pool, _)| (*is_exact, pool.len()));
        let Some((_, mut pool, finish)) = best else { return Ok(None) };
        if pool.len() < finish.pool.len() {
            let changed = finish.pool.len() - pool.len();
            self.progress
                .note(format_args!("{}: {changed} logged configurations have changed since", self.subject));
        }
        let required = self.job.operation.required(&self.subject.properties);
        let required: BTreeSet<_> = required.iter().map(Candidate::kernel).collect();
        if self.job.max_kernels <= required.len() {
            pool.retain(|candidate| required.contains(candidate.kernel()));
        }
        let mut swept = Swept::new(self.subject.clone(), self.job.operation.as_ref(), pool);
        self.time_pool(&mut swept, self.entries)?;
        self.time_pool(&mut swept, &shapes::added(self.job, &finish.added))?;
        Ok(Some(swept))
    }

    /// The logged configurations that still come out the same. None, unless the required ones do.
    fn current_pool(&mut self, finish: &Finish) -> Vec<Candidate> {
        let operation = &self.job.operation;
        let parse = |params| operation.candidate(params, &self.subject.properties).ok();
        let parsed = finish.pool.iter().filter_map(|(key, params)| Some((key, parse(params)?)));
        let (logged, candidates): (Vec<&Digest>, Vec<Candidate>) = parsed.unzip();
        let keys = self.ledger.keys(&candidates.iter().collect::<Vec<_>>());
        let is_current = logged.into_iter().zip(&keys).map(|(logged, key)| logged == key);
        let pool: Vec<_> =
            candidates.into_iter().zip(is_current).filter(|pair| pair.1).map(|pair| pair.0).collect();
        let required = operation.required(&self.subject.properties);
        let place = |one: &Candidate| pool.iter().position(|pooled| pooled.params() == one.params());
        let leads = required.first().and_then(place) == Some(0);
        if leads && required.iter().all(|one| place(one).is_some()) { pool } else { Vec::new() }
    }

    /// Sweeps the table, and times whatever the logs lack. The required kernels are among the all-rounders.
    pub fn run(&mut self, space: &Space, all_rounders: &BTreeSet<KernelId>) -> Result<Swept> {
        // A search starts from the model's ranking, which for modelled timings is the answer.
        let is_known = self.subject.source == Source::Modelled || space.kernels.len() == space.required.len();
        let winners = if is_known { space.favourites.clone() } else { self.winners(space)? };
        let is_pooled = |kernel: &&KernelId| winners.contains(kernel) || all_rounders.contains(kernel);
        let family = |kernel| self.job.operation.family(kernel, &self.subject.properties);
        let pool = space.kernels.iter().filter(is_pooled).flat_map(family);
        let mut swept = Swept::new(self.subject.clone(), self.job.operation.as_ref(), pool.collect());
        self.time_pool(&mut swept, self.entries)?;
        let added = self.doubtful_shapes(&mut swept)?;
        self.time_pool(&mut swept, &shapes::added(self.job, &added))?;

        let keys = self.ledger.keys(&swept.candidates.iter().collect::<Vec<_>>());
        let pool = keys.into_iter().zip(swept.candidates.iter().map(|one| one.params().to_owned())).collect();
        if let Some(writer) = &mut self.ledger.writer {
            writer.finish(Finish { settings: self.profile.sweep_digest(self.job), pool, added })?;
        }
        Ok(swept)
    }

    /// Adds the entries to the dataset, but for those on which nothing has a time.
    fn time_pool(&mut self, swept: &mut Swept, entries: &[Entry]) -> Result<()> {
        let (pool, mut untimed): (Vec<_>, Vec<_>) = (swept.candidates.iter().collect(), Vec::new());
        for (index, chunk) in entries.chunks(CHUNK_SHAPES).enumerate() {
            let done = index * CHUNK_SHAPES;
            self.progress.working_on(format_args!(
                "{}: timing shape {done} of {}",
                self.subject,
                entries.len()
            ));
            let calls = chunk.iter().map(|entry| self.call(&entry.shape)).collect::<Result<Vec<_>>>()?;
            let shapes: Vec<_> = chunk.iter().map(|entry| &entry.shape[..]).zip(&calls).collect();
            for ((entry, call), timings) in chunk.iter().zip(&calls).zip(self.ledger.time(&shapes, &pool)?) {
                let [pinned, variant] =
                    [Origin::Pinned, Origin::Misaligned].map(|origin| entry.origin == origin);
                let shape = fit::Shape { frame: call.frame, weight: entry.weight, pinned, variant, timings };
                if shape.winner().is_some() {
                    swept.dataset.shapes.push(shape);
                    swept.origins.push(entry.origin);
                } else if matches!(entry.origin, Origin::Listed | Origin::Pinned) {
                    untimed.push(&entry.shape);
                }
            }
        }
        let Some(example) = untimed.first() else { return Ok(()) };
        let why = match self.ledger.timer {
            Some(_) => "they do not fit in the GPU's memory, or every kernel failed on them",
            None => "the logs have no timings of them",
        };
        let complaint = format!("{} shapes are left out, such as {example:?}: {why}", untimed.len());
        if swept.origins.is_empty() {
            return Err(Error::failed(complaint));
        }
        self.progress.note(format_args!("{}: {complaint}", self.subject));
        Ok(())
    }

    /// New shapes on which a tree over the kernels that are likely to be kept is least sure.
    fn doubtful_shapes(&self, swept: &mut Swept) -> Result<Vec<Shape>> {
        let count = (self.profile.effort.added_share * self.job.shapes.len() as f64) as usize;
        if count == 0 || self.job.shapes.len() < fit::LEAST_SIZES {
            return Ok(Vec::new());
        }
        let kernels = Swept::kernels([&*swept]);
        swept.number_kernels(&kernels);
        let datasets = vec![swept.dataset.clone()];
        let pool = Pool { kernel_bytes: vec![1; kernels.len()], max_kernels: self.job.max_kernels, datasets };
        let kept = fit::select(&[pool], None)?.kernels.remove(0);

        let proposals = shapes::proposals(self.job, self.entries, PROPOSALS * count).into_iter();
        let (proposals, frames): (Vec<_>, Vec<_>) =
            proposals.filter_map(|shape| self.call(&shape).ok().map(|call| (shape, call.frame))).unzip();
        let doubts = fit::doubts(&swept.dataset, &kept, &frames, &self.profile.tree)?;
        let mut ranked: Vec<_> = doubts.into_iter().zip(proposals).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(ranked.into_iter().take(count).map(|(_, shape)| shape).collect())
    }
}
