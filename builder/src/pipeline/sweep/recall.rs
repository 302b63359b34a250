//! A table from a sweep that the logs hold.

use std::collections::BTreeSet;

use kernelpack::{Gpu, Source};

use super::{deadline::Deadline, shapes, swept::Swept, table::TableSweep};
use crate::{
    Result,
    operation::{Candidate, Operation},
    pipeline::log::Finish,
    support::Digest,
};

/// The configurations of a logged sweep that still come out the same. None, unless the required ones do.
pub(crate) fn current_pool(
    operation: &dyn Operation,
    gpu: &Gpu,
    finish: &Finish,
    keys: impl FnOnce(&[&Candidate]) -> Vec<Digest>,
) -> Vec<Candidate> {
    let parse = |params| operation.candidate(params, gpu).ok();
    let parsed = finish.pool.iter().filter_map(|(key, params)| Some((key, parse(params)?)));
    let (logged, candidates): (Vec<&Digest>, Vec<Candidate>) = parsed.unzip();
    let keys = keys(&candidates.iter().collect::<Vec<_>>());
    let is_current = logged.into_iter().zip(&keys).map(|(logged, key)| logged == key);
    let pool: Vec<_> =
        candidates.into_iter().zip(is_current).filter(|pair| pair.1).map(|pair| pair.0).collect();
    let required = operation.required(gpu);
    let place = |one: &Candidate| pool.iter().position(|pooled| pooled.params() == one.params());
    let leads = required.first().and_then(place) == Some(0);
    if leads && required.iter().all(|one| place(one).is_some()) { pool } else { Vec::new() }
}

impl TableSweep<'_, '_> {
    /// The logged sweep that serves best, with its pool. Where this machine can time, it must have had the same
    /// settings and kernels. Where it cannot, the one with the most timings of unchanged kernels will do.
    pub fn logged_sweep(&mut self, can_time: bool, can_go_on: bool) -> Option<(Finish, Vec<Candidate>)> {
        let (settings, operation) = (self.profile.sweep_digest(self.job), self.job.operation.as_ref());
        let mut usable = Vec::new();
        for finish in self.cache.timings.finishes.clone() {
            let pool = current_pool(operation, &self.subject.properties, &finish, |all| self.cache.keys(all));
            let is_exact = finish.settings == settings && pool.len() == finish.pool.len();
            let goes_on = finish.reached.is_some() && can_go_on;
            if !pool.is_empty() && (is_exact && !goes_on || !can_time) {
                let timings = pool.len() * finish.reached.as_ref().map_or(self.entries.len(), Vec::len);
                usable.push(((finish.reached.is_none(), is_exact, timings), finish, pool));
            }
        }
        usable.into_iter().max_by_key(|(rank, ..)| *rank).map(|(_, finish, pool)| (finish, pool))
    }

    /// The table of that sweep, if there is one.
    pub fn recall(&mut self) -> Result<Option<Swept>> {
        let Some((finish, mut pool)) =
            self.logged_sweep(self.cache.timer.is_some(), self.cache.section.is_some())
        else {
            return Ok(None);
        };
        // All that is asked for from here on was timed, or could not be.
        self.deadline = Deadline::default();
        self.cache.timer.take_if(|_| self.subject.source != Source::Modelled);
        let mut entries = self.entries.to_vec();
        if let Some(reached) = finish.reached.as_ref().map(BTreeSet::from_iter) {
            entries.retain(|entry| reached.contains(&entry.shape));
            self.progress.note(format_args!(
                "{}: a time limit ended the logged sweep at {} of {} shapes; `sweep` goes on with it",
                self.subject,
                entries.len(),
                self.entries.len()
            ));
        }
        if pool.len() < finish.pool.len() {
            self.progress.note(format_args!(
                "{}: {} of {} logged configurations have changed since, and are left out; {KEEPING}",
                self.subject,
                finish.pool.len() - pool.len(),
                finish.pool.len()
            ));
        }
        let required = self.required();
        let required: BTreeSet<_> = required.iter().map(Candidate::kernel).collect();
        if self.job.max_kernels <= required.len() {
            pool.retain(|candidate| required.contains(candidate.kernel()));
        }
        let mut swept = self.time_new_pool(pool, &entries)?;
        swept.is_cut_short = finish.reached.is_some();
        self.time_pool(&mut swept, &shapes::added(self.job, &finish.added))?;
        if finish.settings != self.profile.sweep_digest(self.job) {
            let timed = swept.shapes(self.job.operation.as_ref());
            swept.lacks_new_shapes = self.job.shapes.keys().any(|shape| !timed.contains(shape));
        }
        Ok(Some(swept))
    }
}

/// What to do about timings whose kernels have changed.
pub(super) const KEEPING: &str =
    "run `sweep` again on that GPU, or take the table from the previous pack with `build --keep PACK`";
