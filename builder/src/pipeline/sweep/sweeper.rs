//! Deals tables out to the attached GPUs, which work side by side, and shares the time limit among them.

use std::{collections::BTreeMap, panic::resume_unwind, sync::Mutex, thread};

use kernelpack::Source;

use super::{
    Report, Swept, Task,
    cache::TimingCache,
    deadline::Deadline,
    outside::Outside,
    recall::KEEPING,
    screening::ModelScreening,
    shapes::{self, SweepShape},
    table::TableSweep,
};
use crate::{
    Error, Result,
    device::Attached,
    input::gpu::properties,
    operation::Tuning,
    pipeline::{
        log::{Keys, Log, Subject, Writer},
        profile::Profile,
        timing::{EmulatedTimer, GpuWorker, ImportedTimer, Sources},
    },
    support::{Progress, lock},
};

pub(crate) struct Sweeper<'a> {
    pub profile: &'a Profile,
    pub sources: &'a Sources<'a>,
    pub log: Mutex<Log>,
    /// With one, a table that a time limit cut short is swept further. Without, it is taken as it is.
    pub writer: Option<&'a Writer>,
    pub progress: &'a Progress,
}

/// What the tables of one signature share.
struct Shared<'a> {
    job: usize,
    entries: Vec<SweepShape>,
    /// Made when the first table needs it.
    screening: Option<ModelScreening<'a>>,
    keys: Keys,
}

impl<'a> Sweeper<'a> {
    /// Sweeps signature by signature. Returns what `keep` makes of each table, in the order of job and GPU.
    /// A GPU that fails leaves the remaining tables to the others, and then the error is returned.
    pub fn run<T: Send>(
        &self,
        tasks: &[Task],
        keep: impl Fn(Task, Swept, Report) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.progress.stage("Sweeping", tasks.len());
        let mut waiting = tasks.to_vec();
        waiting.sort();
        let attached = self.sources.attached.iter().map(Some);
        let workers: Vec<_> = attached
            .chain([None])
            .filter(|worker| tasks.iter().any(|task| self.serves(*worker, task)))
            .collect();
        // However little time a table gets, it needs these, so they are not left to be assembled one by one.
        let _required: Vec<_> = tasks.iter().filter_map(|task| self.foresee_required(task)).collect();

        let (waiting, done, limit) =
            (Mutex::new(waiting), Mutex::new(BTreeMap::new()), self.sources.limits.time_limit);
        let work = |number: u32, attached: Option<&'a Attached>| -> Result<()> {
            let (mut worker, mut shared, end) = (attached.map(GpuWorker::new), None, Deadline::after(limit));
            let peers = |task: &Task| workers.iter().filter(|worker| self.serves(**worker, task)).count();
            let next = || self.next(&mut lock(&waiting), attached, peers);
            while let Some((task, share)) = next() {
                shared.take_if(|shared: &mut Shared| shared.job != task.0);
                let shared = shared.get_or_insert_with(|| self.share(task.0));
                let (swept, report) =
                    self.sweep(task, (number, worker.as_mut()), shared, Deadline::after(end.left(share)))?;
                let kept = keep(task, swept, report);
                lock(&done).insert(task, kept);
                self.progress.step();
            }
            Ok(())
        };
        thread::scope(|scope| {
            let work = &work;
            let threads: Vec<_> = (0..)
                .zip(&workers)
                .map(|(number, worker)| scope.spawn(move || work(number, *worker)))
                .collect();
            // The scope waits for those that are left after an error.
            threads.into_iter().try_for_each(|one| one.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })?;
        Ok(std::mem::take(&mut *lock(&done)).into_values().collect())
    }

    /// The worker without a GPU has the tables that no attached one can time.
    fn serves(&self, worker: Option<&Attached>, &(_, gpu, source): &Task) -> bool {
        let times =
            |one: &Attached| one.gpu() == properties(&self.profile.gpus[gpu]) && one.source() == source;
        worker.map_or_else(|| !self.sources.attached.iter().any(times), times)
    }

    /// A worker's next table, and its share of the time that is left: a larger budget of kernels takes longer.
    fn next(
        &self,
        waiting: &mut Vec<Task>,
        worker: Option<&Attached>,
        peers: impl Fn(&Task) -> usize,
    ) -> Option<(Task, f64)> {
        let weight = |task: &Task| self.profile.jobs[task.0].max_kernels as f64;
        let all: f64 = waiting.iter().filter(|task| self.serves(worker, task)).map(weight).sum();
        let task = waiting.remove(waiting.iter().position(|task| self.serves(worker, task))?);
        Some((task, peers(&task) as f64 * weight(&task) / all))
    }

    fn foresee_required(&self, task @ &(job, gpu, _): &Task) -> Option<impl Sized> {
        let is_urgent = self.sources.limits.time_limit.is_some() && !self.serves(None, task);
        let mut ahead = self.sources.ahead(self.profile, gpu).filter(|_| is_urgent)?;
        let required = self.profile.jobs[job].operation.required(&properties(&self.profile.gpus[gpu]));
        ahead.foresee(required.iter().flat_map(|candidate| candidate.recipe.kernels.clone()));
        Some(ahead)
    }

    fn share(&self, job: usize) -> Shared<'a> {
        let entries = shapes::entries(self.profile, &self.profile.jobs[job]);
        Shared { job, entries, screening: None, keys: Keys::default() }
    }

    fn sweep(
        &self,
        (job, gpu, source): Task,
        (number, worker): (u32, Option<&mut GpuWorker>),
        Shared { entries, screening, keys, .. }: &mut Shared<'a>,
        deadline: Deadline,
    ) -> Result<(Swept, Report)> {
        let Self { profile, progress, .. } = *self;
        let (job, model) = (&profile.jobs[job], profile.model(gpu));
        let subject = Subject::new(job.operation.signature(), &profile.gpus[gpu], source);
        progress.working_on(&subject);
        let operation = job.operation.as_ref();
        let timer =
            match (worker, operation.imported(&subject.properties).filter(|_| source == Source::Imported)) {
                (Some(worker), _) => {
                    Some(self.sources.gpu_timer(worker, operation, profile, gpu, deadline.instant())?)
                }
                (_, Some(times)) => Some(Box::new(ImportedTimer { names: operation.names(), times }) as _),
                _ if source == Source::Emulated && !operation.is_modelled() => {
                    Some(Box::new(EmulatedTimer { operation, gpu: &profile.gpus[gpu] }) as _)
                }
                _ => (source == Source::Modelled).then(|| Box::new(model) as _),
            };
        let section = self.writer.zip(timer.as_ref()).map(|(writer, timer)| {
            let mut environment = timer.environment();
            environment.insert("builder".into(), env!("CARGO_PKG_VERSION").into());
            writer.begin(number, subject.clone(), environment)
        });
        let mut cache =
            TimingCache::new(lock(&self.log).take(&subject)?, source, model, profile.effort.margin, keys);
        (cache.timer, cache.section) = (timer, section);
        let mut table =
            TableSweep { profile, job, subject, entries, cache, deadline, progress, searched_shapes: 0 };
        let tuning =
            operation.tuning(table.subject.properties, source, self.sources.assembler.as_ref(), progress);
        let swept = tuning.and_then(|tuning| sweep_table(&mut table, gpu, screening, tuning));
        let mut swept = swept.map_err(|error| error.at(&table.subject))?;
        swept.probe_needs(operation);
        swept.best_known = table.best_known(&swept);
        let frames = swept.dataset.shapes.iter().map(|shape| &shape.frame);
        swept.outside = Outside::of(operation, &table.subject.properties, frames)?;
        swept.prune(&model);
        let report = Report::new(&swept, &table);
        report.warnings().for_each(|warning| progress.note(format_args!("{}: {warning}", table.subject)));
        Ok((swept, report))
    }
}

fn sweep_table<'p>(
    table: &mut TableSweep<'p, '_>,
    gpu: usize,
    screening: &mut Option<ModelScreening<'p>>,
    mut tuning: Option<Box<dyn Tuning + '_>>,
) -> Result<Swept> {
    tuning.as_deref_mut().map(|tuning| table.revise_logged(tuning)).transpose()?;
    if let Some(swept) = table.recall()? {
        return tuning
            .map_or(Ok(()), |tuning| table.note_caveats(&*tuning, &swept.candidates))
            .map(|()| swept);
    }
    if table.cache.timer.is_none() {
        let why = match table.cache.timings.finishes.is_empty() {
            true => "did not finish; run `sweep` again on that GPU".into(),
            false => format!("timed a general kernel that has changed since; {KEEPING}"),
        };
        return Err(Error::input(format!("the {} sweep in the logs {why}", table.subject.source)));
    }
    if let Some(mut tuning) = tuning {
        return table.run_unmodelled(&mut *tuning);
    }
    if table.deadline.stops_work() {
        return table.run_required();
    }
    let screening = match screening {
        Some(screening) => screening,
        None => screening.insert(ModelScreening::new(table.profile, table.job, table.entries)?),
    };
    table.run(&screening.spaces[&gpu], &screening.all_rounders)
}
