//! The sweep of kernels that are compiled on demand. No model ranks their space, so the searches alone make the pool.

use std::collections::BTreeMap;

use kernelpack::Source;

use super::{cache::Problem, swept::Swept, table::TableSweep, winners::NEIGHBOURS};
use crate::{
    Result,
    learn::search::{self, WarmStart},
    operation::{Candidate, ImportedTimes, Tuning},
    pipeline::log::Finish,
    support::Digest,
};

/// The fastest of each shape that go into the pool. A runner-up often serves more shapes than the winner.
const POOLED_PER_SHAPE: usize = 2;
/// What a configuration is taken to lose on a shape where it has no time.
const UNTIMED_REGRET: f64 = 2.0;
/// The rejected configurations that a note names. A sweep's log has all.
const NOTED: usize = 3;

/// The configurations that have a time on one shape, the fastest first.
type Ranking = Vec<(usize, f64)>;

impl TableSweep<'_, '_> {
    /// Searches some shapes, or reads the imported timings, and times the best of all that on every shape.
    pub fn run_unmodelled(&mut self, tuning: &mut dyn Tuning) -> Result<Swept> {
        let imported = self.job.operation.imported(&self.subject.properties);
        let imported = imported.filter(|_| self.subject.source == Source::Imported);
        let rankings = match imported {
            Some(imported) => self.look_up(tuning, imported)?,
            None => self.search_shapes(tuning)?,
        };
        self.replace_failed(tuning)?;
        let swept = loop {
            let timed = self.time_new_pool(self.pool(tuning, &rankings)?, self.entries);
            let swept = timed.and_then(|swept| {
                if imported.is_some() { Ok(swept) } else { self.add_shapes_and_finish(swept) }
            });
            if !self.replace_failed(tuning)? {
                break swept;
            }
        };
        self.note_caveats(tuning, swept.as_ref().map_or(&[], |swept| &swept.candidates))?;
        if let Some(section) = &mut self.cache.section {
            section.rejected(tuning.rejected().into_iter())?;
        }
        swept
    }

    /// Fits the pools of logged sweeps to what is known now, so that their timings keep counting. A configuration
    /// that proves wrong leaves. Where nothing can be timed, a required one that a pool lacks joins it untimed.
    pub fn revise_logged(&mut self, tuning: &mut dyn Tuning) -> Result<()> {
        self.replace_failed(tuning)?;
        let required = self.required();
        let keys = self.cache.keys(&Vec::from_iter(&required));
        let mut finishes = Vec::from_iter(std::mem::take(&mut self.cache.timings.finishes));
        for Finish { pool, .. } in &mut finishes {
            let is_current = |(key, params): &(Digest, String)| {
                let candidate = self.job.operation.candidate(params, &self.subject.properties);
                candidate.is_ok_and(|one| self.cache.keys(&[&one]) == [key.clone()])
            };
            if !pool.first().is_some_and(is_current) {
                continue;
            }
            tuning.confirm(&Vec::from_iter(pool.iter().filter_map(|(_, params)| tuning.find(params))))?;
            pool.retain(|(_, params)| tuning.rejected().into_iter().all(|(rejected, _)| rejected != params));
            for (key, one) in keys.iter().zip(&required).filter(|_| self.cache.timer.is_none()) {
                if pool.iter().all(|(_, params)| params != one.params()) {
                    pool.push((key.clone(), one.params().into()));
                }
            }
            pool.sort_by_key(|(_, params)| params != required[0].params());
        }
        self.cache.timings.finishes.extend(finishes);
        Ok(())
    }

    /// Says what was left out of a table, what it cannot take, and what is not known to be right.
    pub fn note_caveats(&self, tuning: &dyn Tuning, pool: &[Candidate]) -> Result<()> {
        let rejected = tuning.rejected();
        let noted =
            rejected.iter().take(NOTED).map(|(params, cause)| format!("`{params}` is left out: {cause}"));
        let more = rejected.len().checked_sub(NOTED).filter(|&more| more > 0);
        let more = more.map(|more| format!("{more} more are left out; the log of a `sweep` says why"));
        let caveats = noted.chain(more).chain(tuning.caveats(pool, self.job.max_kernels)?);
        caveats.for_each(|caveat| self.progress.note(format_args!("{}: {caveat}", self.subject)));
        Ok(())
    }

    /// A required configuration goes into the pack whatever its timings, so one that has failed gives way to
    /// another. Returns whether any did.
    fn replace_failed(&mut self, tuning: &mut dyn Tuning) -> Result<bool> {
        let mut has_replaced = false;
        loop {
            let required = self.required();
            let failures = self.cache.failures(&Vec::from_iter(&required));
            let failed: Vec<_> = required
                .iter()
                .zip(failures)
                .filter_map(|(one, has_failed)| has_failed.then_some(one))
                .collect();
            if failed.is_empty() {
                return Ok(has_replaced);
            }
            tuning.replace(&failed)?;
            has_replaced = true;
        }
    }

    /// The required configurations, each shape's fastest, and the best all-rounders.
    fn pool(&self, tuning: &mut dyn Tuning, rankings: &[Ranking]) -> Result<Vec<Candidate>> {
        let mut pool = self.required();
        let all_rounders = all_rounders(rankings);
        let by_shape = rankings.iter().map(|ranking| (ranking, POOLED_PER_SHAPE));
        let lists = by_shape.chain([(&all_rounders, self.job.max_kernels)]);
        let mut lists: Vec<_> =
            lists.map(|(ranking, count)| (ranking.iter().map(|one| one.0), count)).collect();
        // Each one that is rejected now makes room for the next on its list.
        loop {
            let next: Vec<Vec<_>> =
                lists.iter_mut().map(|(list, count)| list.take(*count).collect()).collect();
            if next.iter().all(Vec::is_empty) {
                break;
            }
            tuning.confirm(&next.concat())?;
            for ((_, count), indices) in lists.iter_mut().zip(next) {
                for candidate in indices.into_iter().filter_map(|index| tuning.candidate(index)) {
                    *count -= 1;
                    if pool.iter().all(|old| old.params() != candidate.params()) {
                        pool.push(candidate.clone());
                    }
                }
            }
        }
        let general = *pool[0].kernel();
        pool.sort_by_key(|candidate| (*candidate.kernel() != general, *candidate.kernel()));
        Ok(pool)
    }

    fn look_up(&self, tuning: &dyn Tuning, imported: &ImportedTimes) -> Result<Vec<Ranking>> {
        let ranking = |(shape, times): (&Vec<i64>, &BTreeMap<String, f64>)| {
            let legal =
                tuning.legal(&self.job.operation.call(shape, &self.subject.properties)?.frame).into_iter();
            Ok(sorted(legal.filter_map(|index| Some((index, *times.get(tuning.params(index))?)))))
        };
        imported.iter().map(ranking).collect()
    }

    fn search_shapes(&mut self, tuning: &mut dyn Tuning) -> Result<Vec<Ranking>> {
        let searched = self.searched();
        let mut rankings: Vec<Ranking> = Vec::new();
        for entry in &searched {
            if self.deadline.stops_work() {
                break;
            }
            self.progress.working_on(format_args!(
                "{}: searched {} of {} shapes",
                self.subject,
                rankings.len(),
                searched.len()
            ));
            let earlier = searched[..rankings.len()].iter().map(|entry| &entry.shape[..]);
            let nearest = search::nearest_shapes(&entry.shape, earlier, NEIGHBOURS).into_iter();
            let hints: Vec<_> =
                nearest.filter_map(|neighbour| Some(rankings[neighbour].first()?.0)).collect();
            let call = self.call(entry)?;
            rankings.push(self.search_shape(tuning, (&entry.shape, &call), &hints)?);
        }
        Ok(rankings)
    }

    fn search_shape(
        &mut self,
        tuning: &mut dyn Tuning,
        problem: Problem,
        hints: &[usize],
    ) -> Result<Ranking> {
        let (legal, search) = (tuning.legal(&problem.1.frame), &self.profile.effort.search);
        let has_room = search.budget.evaluations.is_none_or(|most| legal.len() <= most);
        if has_room && search.budget.seconds.is_none() && !self.deadline.is_set() {
            tuning.prepare(&legal)?;
            return self.time_some(tuning, problem, &legal).map(sorted);
        }
        let space = search::Space::new(&legal.iter().map(|&index| tuning.point(index)).collect::<Vec<_>>())?;
        let winners = hints.iter().filter_map(|hint| legal.binary_search(hint).ok()).collect();
        let mut search = search.clone();
        // Half of what is left, so that the other shapes and the pool get some.
        let share = self.deadline.left(0.5 / self.profile.effort.searched_shapes.max(1) as f64);
        search.budget.seconds = search
            .budget
            .seconds
            .into_iter()
            .chain(share.map(|time| time.as_secs_f64().max(1e-3)))
            .reduce(f64::min);
        let outcome = search.run(&space, &WarmStart { winners, ..WarmStart::default() }, |point| {
            // A search asks for one at a time. The other cores compile its neighbours, which it may well want next.
            if !tuning.is_tried(legal[point]) {
                let untried = legal[point..].iter().copied().filter(|&index| !tuning.is_tried(index));
                tuning.prepare(&untried.take(rayon::current_num_threads()).collect::<Vec<_>>())?;
            }
            Ok(self.time_some(tuning, problem, &[legal[point]])?.first().map(|&(_, time)| time))
        })?;
        Ok(sorted(outcome.trials.iter().filter_map(|trial| Some((legal[trial.config], trial.time?)))))
    }

    fn time_some(&mut self, tuning: &dyn Tuning, problem: Problem, indices: &[usize]) -> Result<Ranking> {
        let (indices, candidates): (Vec<usize>, Vec<&Candidate>) =
            indices.iter().filter_map(|&index| Some((index, tuning.candidate(index)?))).unzip();
        self.cache.foresee(&candidates.iter().map(|candidate| *candidate.kernel()).collect::<Vec<_>>());
        let timings = indices.into_iter().zip(self.cache.time(problem, &candidates)?);
        Ok(timings.filter_map(|(index, timing)| Some((index, timing.time()?))).collect())
    }
}

fn sorted(times: impl IntoIterator<Item = (usize, f64)>) -> Ranking {
    let mut ranking = Vec::from_iter(times);
    ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
    ranking
}

/// All that were timed, by what they lose over all shapes.
fn all_rounders(rankings: &[Ranking]) -> Ranking {
    let mut losses = BTreeMap::<usize, f64>::new();
    for ranking in rankings {
        for (index, time) in ranking {
            *losses.entry(*index).or_default() +=
                libm::log((time / ranking[0].1).min(UNTIMED_REGRET) / UNTIMED_REGRET);
        }
    }
    sorted(losses)
}
