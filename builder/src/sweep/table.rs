//! The sweep of one table: search some shapes, pool the winners, time the pool, add shapes where it is close.

use std::{collections::BTreeSet, time::Duration};

use kernelpack::{Source, format::Call};
use kernelpack_kernels::KernelId;

use super::{
    deadline::Deadline,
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
    operation::{Candidate, Shape, describe_shape},
    profile::{Job, Profile},
    progress::Progress,
};

/// Shapes that are proposed for each one that is added.
const PROPOSALS: usize = 4;
/// Shapes that are modelled at once. A GPU takes one at a time, so that the finals find its buffers in place.
const CHUNK_SHAPES: usize = 64;
/// The share of a table's time that is kept for timing, when its kernels are slow to assemble.
const KEPT_FOR_TIMING: f64 = 0.5;
/// A shape may take one of so many parts of the time that is left, or more if it is cheap.
const DEAREST_PART: u32 = 4;
const CHEAP: Duration = Duration::from_secs(1);

pub(super) struct TableSweep<'p, 'a> {
    pub profile: &'p Profile,
    pub job: &'p Job,
    pub subject: Subject,
    pub entries: &'a [Entry],
    pub ledger: Ledger<'a>,
    pub deadline: Deadline,
    pub progress: &'a Progress,
}

impl TableSweep<'_, '_> {
    pub fn call(&self, shape: &[i64]) -> Result<Call> {
        self.job.operation.call(shape, &self.subject.properties)
    }

    /// The table from a sweep that the logs hold. Where this machine can time, that sweep must have had the same
    /// settings and kernels. Where it cannot, the one with the most timings of unchanged kernels will do.
    pub fn recall(&mut self) -> Result<Option<Swept>> {
        let settings = self.profile.sweep_digest(self.job);
        let mut usable = Vec::new();
        for finish in self.ledger.timings.finishes.clone() {
            let pool = self.current_pool(&finish);
            let is_exact = finish.settings == settings && pool.len() == finish.pool.len();
            let can_go_on = finish.reached.is_some() && self.ledger.pen.is_some();
            if !pool.is_empty() && (is_exact && !can_go_on || self.ledger.timer.is_none()) {
                let timings = pool.len() * finish.reached.as_ref().map_or(self.entries.len(), Vec::len);
                usable.push(((finish.reached.is_none(), is_exact, timings), pool, finish));
            }
        }
        let Some((_, mut pool, finish)) = usable.into_iter().max_by_key(|(rank, ..)| *rank) else {
            return Ok(None);
        };
        // All that is asked for from here on was timed, or could not be.
        self.deadline = Deadline::default();
        self.ledger.timer.take_if(|_| self.subject.source != Source::Modelled);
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
        self.time_pool(&mut swept, &entries)?;
        self.time_pool(&mut swept, &shapes::added(self.job, &finish.added))?;
        if finish.settings != settings {
            let timed = swept.shapes(self.job.operation.as_ref());
            swept.lacks_new_shapes = self.job.shapes.keys().any(|shape| !timed.contains(shape));
        }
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
        let pool = |winners: &BTreeSet<KernelId>| -> Vec<KernelId> {
            let is_pooled = |kernel: &&KernelId| winners.contains(kernel) || all_rounders.contains(kernel);
            space.kernels.iter().filter(is_pooled).copied().collect()
        };
        // A search starts from the model's ranking, which for modelled timings is the answer.
        if self.subject.source == Source::Modelled || space.kernels.len() == space.required.len() {
            let swept = self.time_kernels(&pool(&space.favourites))?;
            return self.add_shapes_and_finish(swept);
        }
        // The all-rounders keep the GPU busy while the search's kernels are assembled, and make a fair table if
        // time runs out.
        let first = pool(&BTreeSet::new());
        self.ledger.foresee(&[&first[..], &space.shortlist].concat());
        let mut swept = self.time_kernels(&first)?;
        if !self.deadline.has_passed() {
            let winners = self.winners(space)?;
            let wider = self.time_kernels(&pool(&winners))?;
            if 2 * wider.origins.len() > swept.origins.len() {
                swept = wider;
            }
        }
        self.add_shapes_and_finish(swept)
    }

    /// The least that makes a table, for when there is no time left.
    pub fn run_required(&mut self) -> Result<Swept> {
        let required = self.job.operation.required(&self.subject.properties);
        let mut swept = Swept::new(self.subject.clone(), self.job.operation.as_ref(), required);
        self.time_pool(&mut swept, self.entries)?;
        self.finish(swept, Vec::new())
    }

    /// Times on the profile's shapes the families of those kernels that are assembled in time.
    fn time_kernels(&mut self, kernels: &[KernelId]) -> Result<Swept> {
        let (operation, mut kernels) = (self.job.operation.as_ref(), kernels.to_vec());
        self.ledger.foresee(&kernels);
        if let Some((timer, reserve)) = self.ledger.timer.as_mut().zip(self.deadline.left(KEPT_FOR_TIMING)) {
            let required = operation.required(&self.subject.properties);
            kernels.retain(|kernel| {
                required.iter().any(|one| one.kernel() == kernel)
                    || timer.is_ready(kernel, false)
                    || !self.deadline.has_less_than(reserve) && timer.is_ready(kernel, true)
            });
        }
        let pool = kernels.iter().flat_map(|kernel| operation.family(kernel, &self.subject.properties));
        let mut swept = Swept::new(self.subject.clone(), operation, pool.collect());
        self.time_pool(&mut swept, self.entries).map(|()| swept)
    }

    pub fn add_shapes_and_finish(&mut self, mut swept: Swept) -> Result<Swept> {
        let mut added =
            if self.deadline.has_cut_short() { Vec::new() } else { self.doubtful_shapes(&mut swept)? };
        self.time_pool(&mut swept, &shapes::added(self.job, &added))?;
        if self.deadline.has_cut_short() {
            let reached = swept.shapes(self.job.operation.as_ref());
            added.retain(|shape| reached.contains(shape));
        }
        self.finish(swept, added)
    }

    /// Says in the log which timings make up the table.
    pub fn finish(&mut self, swept: Swept, added: Vec<Shape>) -> Result<Swept> {
        let keys = self.ledger.keys(&swept.candidates.iter().collect::<Vec<_>>());
        let pool = keys.into_iter().zip(swept.candidates.iter().map(|one| one.params().to_owned())).collect();
        let reached =
            self.deadline.has_cut_short().then(|| Vec::from_iter(swept.shapes(self.job.operation.as_ref())));
        if let Some(pen) = &mut self.ledger.pen {
            pen.finish(Finish { settings: self.profile.sweep_digest(self.job), pool, added, reached })?;
        }
        Ok(swept)
    }

    /// Adds the entries to the dataset, but for those on which nothing has a time, or for which none is left.
    /// A candidate that fails on any of them leaves the pool: the tree might choose it for a similar one.
    pub fn time_pool(&mut self, swept: &mut Swept, entries: &[Entry]) -> Result<()> {
        let pool: Vec<_> = swept.candidates.iter().collect();
        let order =
            if self.deadline.is_set() { shapes::by_urgency(entries) } else { (0..entries.len()).collect() };
        let is_on_gpu = self.ledger.timer.is_some() && self.subject.source != Source::Modelled;
        let (mut rows, mut has_any) = (Vec::new(), !swept.origins.is_empty());
        for chunk in order.chunks(if is_on_gpu { 1 } else { CHUNK_SHAPES }) {
            if has_any && self.deadline.has_passed() {
                break;
            }
            self.progress.working_on(format_args!(
                "{}: timing shape {} of {}",
                self.subject,
                rows.len(),
                entries.len()
            ));
            let calls =
                chunk.iter().map(|&index| self.call(&entries[index].shape)).collect::<Result<Vec<_>>>()?;
            let shapes: Vec<_> = chunk.iter().map(|&index| &entries[index].shape[..]).zip(&calls).collect();
            let is_last_chance = !has_any && chunk.last() == order.last();
            if is_on_gpu && !is_last_chance && self.is_too_dear(shapes[0], &pool) {
                continue;
            }
            for ((&index, call), timings) in
                chunk.iter().zip(&calls).zip(self.ledger.compare(&shapes, &pool)?)
            {
                let Entry { weight, origin, .. } = entries[index];
                let [pinned, variant] = [Origin::Pinned, Origin::Misaligned].map(|kind| origin == kind);
                let shape = fit::Shape { frame: call.frame, weight, pinned, variant, timings };
                has_any |= shape.winner().is_some();
                rows.push((index, shape));
            }
        }
        let keep: Vec<_> = self.ledger.failures(&pool).into_iter().map(|has_failed| !has_failed).collect();
        rows.sort_by_key(|(index, _)| *index);
        swept.origins.extend(rows.iter().map(|(index, _)| entries[*index].origin));
        swept.dataset.shapes.extend(rows.into_iter().map(|(_, shape)| shape));
        if keep.contains(&false) {
            swept.retain(&keep);
        }
        self.drop_untimed(swept)
    }

    /// A shape is timed whole or not at all, so one that is huge must not start when there is little time.
    fn is_too_dear(&self, (shape, call): (&[i64], &Call), pool: &[&Candidate]) -> bool {
        let cost =
            self.deadline.is_set().then(|| self.ledger.cost(shape, call, pool)).filter(|&cost| cost > CHEAP);
        cost.is_some_and(|cost| self.deadline.has_less_than(cost.saturating_mul(DEAREST_PART)))
    }

    fn drop_untimed(&self, swept: &mut Swept) -> Result<()> {
        let rows =
            std::mem::take(&mut swept.dataset.shapes).into_iter().zip(std::mem::take(&mut swept.origins));
        let mut untimed = Vec::new();
        for (shape, origin) in rows {
            if shape.winner().is_some() {
                swept.dataset.shapes.push(shape);
                swept.origins.push(origin);
            } else if matches!(origin, Origin::Listed | Origin::Pinned) {
                untimed.push(describe_shape(self.job.operation.names(), &shape.frame));
            }
        }
        let why = match self.ledger.timer {
            Some(_) if self.subject.source == Source::Imported => {
                "the imported files have no timings of them"
            }
            Some(_) => "they do not fit in the GPU's memory, or every kernel failed on them",
            None => "the logs have no timings of them",
        };
        let complaint = untimed
            .first()
            .map(|first| format!("{} shapes are left out, such as {first}: {why}", untimed.len()));
        if swept.origins.is_empty() {
            return Err(Error::failed(complaint.unwrap_or_else(|| "none of its shapes has a timing".into())));
        }
        complaint.inspect(|complaint| self.progress.note(format_args!("{}: {complaint}", self.subject)));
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
