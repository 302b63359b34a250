//! The sweep of one table: search some shapes, pool the winners, time the pool, add shapes where it is close.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem, slice,
    time::Duration,
};

use kernelpack::{
    Source,
    format::{Call, Var},
};
use kernelpack_kernels::KernelId;

use super::{
    cache::{Problem, TimingCache},
    deadline::Deadline,
    screening::KernelSpace,
    shapes::{self, Origin, SweepShape},
    swept::Swept,
};
use crate::{
    Error, Result,
    learn::fit::{self, Dataset, Pool},
    operation::{Candidate, Shape},
    pipeline::{
        log::{Finish, Subject},
        profile::{Job, Profile},
    },
    support::Progress,
};

/// Shapes that are proposed for each one that is added.
const PROPOSALS: usize = 4;
/// Modelled timings are cheap, and many kernels cannot be chosen well on few shapes. So the profile's share of added
/// shapes is for so many kernels, up to a limit.
const KERNELS_PER_ADDED_SHARE: usize = 4;
const MOST_ADDED_SHARES: usize = 8;
/// Shapes that are modelled at once. A GPU takes one at a time, so that the finals find its buffers in place.
const CHUNK_SHAPES: usize = 64;
/// The share of a table's time that the all-rounders get before the search.
const FIRST_PASS_SHARE: f64 = 0.25;
/// The share of a pass's time that is kept for timing, when its kernels are slow to assemble.
const KEPT_FOR_TIMING: f64 = 0.5;
/// A shape may take one of so many parts of the time that is left, or more if it is cheap.
const DEAREST_PART: u32 = 4;
const CHEAP: Duration = Duration::from_secs(1);

pub(super) struct TableSweep<'p, 'a> {
    pub profile: &'p Profile,
    pub job: &'p Job,
    pub subject: Subject,
    pub entries: &'a [SweepShape],
    pub cache: TimingCache<'a>,
    pub deadline: Deadline,
    pub progress: &'a Progress,
    /// The shapes on which a search found a winner.
    pub searched_shapes: usize,
}

impl TableSweep<'_, '_> {
    /// The candidates that the table must keep, the general one first.
    pub fn required(&self) -> Vec<Candidate> {
        self.job.operation.required(&self.subject.properties)
    }

    /// The entries that a search looks at.
    pub fn searched(&self) -> Vec<SweepShape> {
        shapes::searched(self.entries, self.profile.effort.searched_shapes)
    }

    pub fn call(&self, entry: &SweepShape) -> Result<Call> {
        entry.call(self.job.operation.as_ref(), &self.subject.properties)
    }

    /// Whether there is anything to search. A search starts from the model's ranking, which for modelled timings
    /// is the answer.
    pub fn is_searched(&self, space: &KernelSpace) -> bool {
        self.subject.source != Source::Modelled && space.kernels.len() > space.required.len()
    }

    /// Sweeps the table, and times whatever the logs lack. The required kernels are among the all-rounders.
    pub fn run(&mut self, space: &KernelSpace, all_rounders: &BTreeSet<KernelId>) -> Result<Swept> {
        if !self.is_searched(space) {
            let swept = self.time_kernels(&space.pool(all_rounders, &space.favourites))?;
            return self.add_shapes_and_finish(swept);
        }
        // The all-rounders keep the GPU busy while the search's kernels are assembled, and make a fair table if
        // time runs out. The shapes that they do not reach now, they reach with the winners.
        let first = space.pool(all_rounders, &BTreeSet::new());
        self.cache.foresee(&[&first[..], &space.shortlist].concat());
        let first_pass = self.deadline.part(FIRST_PASS_SHARE);
        let whole = mem::replace(&mut self.deadline, first_pass);
        let swept = self.time_kernels(&first);
        self.deadline = whole;
        let mut swept = swept?;
        if !self.deadline.stops_work() {
            let winners = self.winners(space)?;
            let wider = self.time_kernels(&space.pool(all_rounders, &winners))?;
            if 2 * wider.origins.len() > swept.origins.len() {
                swept = wider;
            }
        }
        self.add_shapes_and_finish(swept)
    }

    /// The least that makes a table, for when there is no time left.
    pub fn run_required(&mut self) -> Result<Swept> {
        let swept = self.time_new_pool(self.required(), self.entries)?;
        self.finish(swept, Vec::new())
    }

    /// Times on the profile's shapes the families of those kernels that are assembled in time.
    fn time_kernels(&mut self, kernels: &[KernelId]) -> Result<Swept> {
        let (operation, mut kernels) = (self.job.operation.as_ref(), kernels.to_vec());
        self.cache.foresee(&kernels);
        if let Some((timer, reserve)) = self.cache.timer.as_mut().zip(self.deadline.left(KEPT_FOR_TIMING)) {
            let required = operation.required(&self.subject.properties);
            kernels.retain(|kernel| {
                required.iter().any(|one| one.kernel() == kernel)
                    || timer.is_ready(kernel, false)
                    || !self.deadline.stops_work_leaving(reserve) && timer.is_ready(kernel, true)
            });
        }
        let pool = kernels.iter().flat_map(|kernel| operation.family(kernel, &self.subject.properties));
        self.time_new_pool(pool.collect(), self.entries)
    }

    /// A table of these candidates, timed on the entries.
    pub fn time_new_pool(&mut self, pool: Vec<Candidate>, entries: &[SweepShape]) -> Result<Swept> {
        let mut swept = Swept::new(self.subject.clone(), self.job.operation.as_ref(), pool);
        self.time_pool(&mut swept, entries).map(|()| swept)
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
    pub fn finish(&mut self, mut swept: Swept, added: Vec<Shape>) -> Result<Swept> {
        swept.is_cut_short = self.deadline.has_cut_short();
        let keys = self.cache.keys(&swept.candidates.iter().collect::<Vec<_>>());
        let pool = keys.into_iter().zip(swept.candidates.iter().map(|one| one.params().to_owned())).collect();
        let reached = swept.is_cut_short.then(|| Vec::from_iter(swept.shapes(self.job.operation.as_ref())));
        if let Some(section) = &mut self.cache.section {
            section.finish(Finish { settings: self.profile.sweep_digest(self.job), pool, added, reached })?;
        }
        Ok(swept)
    }

    /// Adds the entries to the dataset, but for those on which nothing has a time, or for which none is left.
    /// A candidate that fails on any of them leaves the pool: the tree might choose it for a similar one.
    pub fn time_pool(&mut self, swept: &mut Swept, entries: &[SweepShape]) -> Result<()> {
        let pool: Vec<_> = swept.candidates.iter().collect();
        let order =
            if self.deadline.is_set() { shapes::by_urgency(entries) } else { (0..entries.len()).collect() };
        let is_on_gpu = self.cache.timer.is_some() && self.subject.source != Source::Modelled;
        let (mut rows, mut has_any) = (Vec::new(), !swept.origins.is_empty());
        let last_use: BTreeMap<_, _> = order.iter().map(|&index| (&entries[index].shape, index)).collect();
        for chunk in order.chunks(if is_on_gpu { 1 } else { CHUNK_SHAPES }) {
            if has_any && self.deadline.stops_work() {
                break;
            }
            self.progress.working_on(format_args!(
                "{}: timing shape {} of {}",
                self.subject,
                rows.len(),
                entries.len()
            ));
            let calls = chunk.iter().map(|&index| self.call(&entries[index])).collect::<Result<Vec<_>>>()?;
            let shapes: Vec<_> = chunk.iter().map(|&index| &entries[index].shape[..]).zip(&calls).collect();
            let is_last_chance = !has_any && chunk.last() == order.last();
            if is_on_gpu && !is_last_chance && self.passes_over(shapes[0], &pool) {
                continue;
            }
            let timings = self.cache.compare(&shapes, &pool)?;
            // A timer leaves candidates out once the table's time is up.
            if self.cache.timer.as_ref().is_some_and(|timer| timer.is_late())
                && self.deadline.stops_work()
                && has_any
            {
                break;
            }
            for ((&index, call), mut timings) in chunk.iter().zip(&calls).zip(timings) {
                let SweepShape { weight, origin, .. } = entries[index];
                let frame = entries[index].activate(self.job.operation.as_ref(), call.frame);
                if origin == Origin::Activated {
                    self.cache.model.rescale(&mut timings, &pool, [&call.frame, &frame]);
                }
                let pinned = origin == Origin::Pinned;
                let variant = matches!(origin, Origin::Misaligned | Origin::Permitted | Origin::Activated);
                let shape = fit::Shape { frame, weight, pinned, variant, timings };
                has_any |= shape.winner().is_some();
                rows.push((index, shape));
                if last_use[&entries[index].shape] == index {
                    self.cache.release(&entries[index].shape);
                }
            }
        }
        let keep: Vec<_> = self.cache.failures(&pool).into_iter().map(|has_failed| !has_failed).collect();
        rows.sort_by_key(|(index, _)| *index);
        swept.origins.extend(rows.iter().map(|(index, _)| entries[*index].origin));
        swept.dataset.shapes.extend(rows.into_iter().map(|(_, shape)| shape));
        if keep.contains(&false) {
            swept.retain(&keep);
        }
        self.drop_untimed(swept)
    }

    /// A shape is timed whole or not at all, so one that is huge must not start when there is little time. The
    /// table then counts as cut short.
    fn passes_over(&mut self, problem: Problem, pool: &[&Candidate]) -> bool {
        let cost =
            self.deadline.is_set().then(|| self.cache.cost(problem, pool)).filter(|&cost| cost > CHEAP);
        cost.is_some_and(|cost| self.deadline.stops_work_leaving(cost.saturating_mul(DEAREST_PART)))
    }

    fn drop_untimed(&self, swept: &mut Swept) -> Result<()> {
        let rows = mem::take(&mut swept.dataset.shapes).into_iter().zip(mem::take(&mut swept.origins));
        let mut untimed = Vec::new();
        for (shape, origin) in rows {
            if shape.winner().is_some() {
                swept.dataset.shapes.push(shape);
                swept.origins.push(origin);
            } else if matches!(origin, Origin::Listed | Origin::Pinned) {
                untimed.push(self.job.operation.names().describe(&shape.frame));
            }
        }
        let why = match self.cache.timer {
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

    /// How many shapes are added where the tree is unsure.
    pub fn shapes_to_add(&self) -> usize {
        let listed = self.job.shapes.len();
        let times = match self.subject.source {
            Source::Modelled => (self.job.max_kernels / KERNELS_PER_ADDED_SHARE).clamp(1, MOST_ADDED_SHARES),
            _ => 1,
        };
        if listed < fit::LEAST_SIZES {
            0
        } else {
            times * (self.profile.effort.added_share * listed as f64) as usize
        }
    }

    /// What the table's regret is measured against; see [`Swept::best_known`].
    pub fn best_known(&self, swept: &Swept) -> Option<Vec<f64>> {
        let (operation, gpu) = (self.job.operation.as_ref(), &self.subject.properties);
        let required = operation.required(gpu);
        let kernels: BTreeSet<_> = required.iter().map(Candidate::kernel).collect();
        let families: Vec<_> = kernels.iter().flat_map(|kernel| operation.family(kernel, gpu)).collect();
        let own: BTreeSet<_> = required.iter().chain(&families).map(Candidate::params).collect();
        // A log may hold the timings of other models, which say nothing beside this one's.
        let is_modelled = self.subject.source == Source::Modelled;
        let has_rivals = match is_modelled {
            true => swept.candidates.iter().any(|candidate| !own.contains(candidate.params())),
            false => self.cache.timings.timed().any(|params| !own.contains(params)),
        };
        let has_none = || !swept.is_cut_short && operation.space(gpu).iter().all(|one| kernels.contains(one));
        let permission = operation.permission().filter(|_| !is_modelled);
        let needing = permission.map(|var| self.timed_with_guards_on(var)).unwrap_or_default();
        let best = |(shape, origin): (&fit::Shape, &Origin)| {
            let is_permitted = permission.is_none_or(|var| shape.frame.get(var) != 0);
            let counts = |params: &str| is_permitted || !needing.contains(params);
            let time = (!is_modelled && *origin != Origin::Activated)
                .then(|| self.cache.timings.best(&operation.names().sizes(&shape.frame), counts));
            time.flatten().map_or(f64::INFINITY, |nanoseconds| nanoseconds.get() as f64)
        };
        (has_rivals || has_none())
            .then(|| swept.dataset.shapes.iter().zip(&swept.origins).map(best).collect())
    }

    /// The parameters of the timed configurations whose legality depends on a variable.
    fn timed_with_guards_on(&self, var: Var) -> BTreeSet<&str> {
        let is_guarded = |one: Candidate| {
            one.recipe.configuration.guards.iter().any(|guard| !guard.reads_only(&|read| read != var))
        };
        let mut timed = BTreeSet::from_iter(self.cache.timings.timed());
        timed.retain(|params| {
            self.job.operation.candidate(params, &self.subject.properties).is_ok_and(is_guarded)
        });
        timed
    }

    /// New shapes on which a tree over the kernels that are likely to be kept is least sure.
    fn doubtful_shapes(&self, swept: &mut Swept) -> Result<Vec<Shape>> {
        let count = self.shapes_to_add();
        if count == 0 {
            return Ok(Vec::new());
        }
        let kernels = Swept::kernels([&*swept]);
        swept.number_kernels(&kernels);
        // The timings are lent, since they are most of a sweep's memory.
        let shapes = mem::take(&mut swept.dataset.shapes);
        let datasets = vec![Dataset { shapes, ..swept.dataset.clone() }];
        let mut pool =
            Pool { kernel_bytes: vec![1; kernels.len()], max_kernels: self.job.max_kernels, datasets };
        let kept = fit::select(slice::from_ref(&pool), None)?.kernels.remove(0);
        swept.dataset = pool.datasets.remove(0);

        let proposals = shapes::proposals(self.job, self.entries, PROPOSALS * count).into_iter();
        let (proposals, frames): (Vec<_>, Vec<_>) = proposals
            .filter_map(|shape| {
                self.job.operation.call(&shape, &self.subject.properties).ok().map(|call| (shape, call.frame))
            })
            .unzip();
        let doubts = fit::doubts(&swept.dataset, &kept, &frames, &self.profile.tree)?;
        let mut ranked: Vec<_> = doubts.into_iter().zip(proposals).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(ranked.into_iter().take(count).map(|(_, shape)| shape).collect())
    }
}
