//! From a profile to timings.
//!
//! A table's sweep depends on nothing but the profile and its own timings, so tables can be swept on different
//! machines, in any order, and in as many sittings as it takes.

mod ledger;
mod shapes;
mod survey;
mod swept;
mod table;
mod winners;

use std::{collections::BTreeMap, path::Path, str::FromStr};

use kernelpack::Source;
use serde::Serialize;

use self::{ledger::Ledger, survey::Survey, table::TableSweep};
pub(crate) use self::{
    shapes::Origin,
    swept::{Swept, fastest},
};
use crate::{
    Error, Result,
    log::{Log, Subject, Writer},
    profile::{Job, Profile},
    progress::Progress,
    ptxas::Assembler,
    timing::{Sources, Timing},
};

/// A share of a profile's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(index, count): (&str, &str)| index.trim().parse().ok().zip(count.trim().parse().ok());
        match text.split_once('/').and_then(parse) {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => Err(Error::input(
                "write I/N, where I counts from 0: the shards of three are 0/3, 1/3 and 2/3",
            )),
        }
    }
}

/// What a sweep did for one table.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The table, and the source of its timings.
    #[serde(flatten)]
    pub subject: Subject,
    /// The shapes that the pool is timed on.
    pub shapes: usize,
    /// The kernels in the pool.
    pub kernels: usize,
    /// The timings that the log did not have yet.
    pub new_timings: usize,
}

/// One table to sweep: the indices in the profile of its job and its GPU, and its source.
pub(crate) type Task = (usize, usize, Source);

/// Every table, as indices of its job and its GPU. A GPU's stand together, so that each shard gets its share.
pub(crate) fn tables(profile: &Profile) -> impl Iterator<Item = (usize, usize)> {
    let jobs_of =
        move |gpu| (0..profile.jobs.len()).filter(move |&job| profile.jobs[job].gpus.contains(&gpu));
    (0..profile.gpus.len()).flat_map(move |gpu| jobs_of(gpu).map(move |job| (job, gpu)))
}

/// Times a shard of the profile's tables into a log, and goes on where that log stops.
///
/// With [`Timing::Gpu`], the tables of GPUs other than the attached one are left for other machines.
pub fn sweep(
    profile: &Profile,
    path: &Path,
    shard: Shard,
    timing: Option<Timing>,
    assembler: Option<&Assembler>,
    progress: &Progress,
) -> Result<Vec<Report>> {
    let sources = Sources::open(timing, assembler, progress)?;
    let live: Vec<_> = profile.gpus.iter().map(|gpu| sources.live(gpu)).collect();
    if let [Err(error), ..] = &live[..]
        && live.iter().all(Result::is_err)
    {
        return Err(error.clone());
    }
    for (gpu, _) in profile.gpus.iter().zip(&live).filter(|(_, live)| live.is_err()) {
        progress.note(format_args!("{} is not attached, so its tables are left out", gpu.name));
    }
    let ours = tables(profile).skip(shard.index).step_by(shard.count);
    let tasks: Vec<Task> = ours.filter_map(|(job, gpu)| Some((job, gpu, live[gpu].clone().ok()?))).collect();

    let (mut writer, mut log) = Writer::open(path)?;
    for &(job, gpu, source) in &tasks {
        let (signature, gpu) = (profile.jobs[job].operation.signature(), &profile.gpus[gpu]);
        if let Some(other) = log.sources(signature, gpu).into_iter().find(|&other| other != source) {
            let cause = format!(
                "it holds {other} timings of {signature} on {}, and these would be {source}",
                gpu.name
            );
            return Err(Error::input(format!("{cause}; sweep into another log")).at(path.display()));
        }
    }
    let mut reports = Vec::new();
    let mut sweeper =
        Sweeper { profile, sources: &sources, log: &mut log, writer: Some(&mut writer), progress };
    sweeper.run(&tasks, |_, swept, new_timings| {
        let (shapes, kernels) = (swept.origins.len(), Swept::kernels([&swept]).len());
        reports.push(Report { subject: swept.subject, shapes, kernels, new_timings });
    })?;
    Ok(reports)
}

pub(crate) struct Sweeper<'a> {
    pub profile: &'a Profile,
    pub sources: &'a Sources<'a>,
    pub log: &'a mut Log,
    pub writer: Option<&'a mut Writer>,
    pub progress: &'a Progress,
}

impl Sweeper<'_> {
    /// Sweeps signature by signature. `done` gets each table with its task and the number of new timings.
    pub fn run(&mut self, tasks: &[Task], mut done: impl FnMut(Task, Swept, usize)) -> Result<()> {
        self.progress.stage("Sweeping", tasks.len());
        for (index, job) in self.profile.jobs.iter().enumerate() {
            let own: Vec<Task> = tasks.iter().copied().filter(|task| task.0 == index).collect();
            self.run_job(job, &own, &mut done)?;
        }
        Ok(())
    }

    fn run_job(
        &mut self,
        job: &Job,
        tasks: &[Task],
        done: &mut impl FnMut(Task, Swept, usize),
    ) -> Result<()> {
        let Self { profile, sources, progress, .. } = *self;
        let (operation, entries) = (job.operation.as_ref(), shapes::entries(job));
        let (mut survey, mut kernels) = (None, BTreeMap::new());
        for &task @ (_, gpu, source) in tasks {
            let spec = &profile.gpus[gpu];
            let subject = Subject::new(operation.signature(), spec, source);
            let model = profile.model(gpu);
            progress.working_on(&subject);
            let timer = sources.timer(source, operation, spec, model)?;
            if let Some((writer, timer)) = self.writer.as_mut().zip(timer.as_ref()) {
                let mut environment = timer.environment();
                environment.insert("builder".into(), env!("CARGO_PKG_VERSION").into());
                writer.begin(subject.clone(), environment);
            }
            let ledger = Ledger {
                timings: self.log.take(&subject),
                timer,
                writer: self.writer.as_deref_mut(),
                model: (source == Source::Modelled).then(|| model.digest()),
                kernels: &mut kernels,
                taken: 0,
            };
            let mut table = TableSweep { profile, job, subject, entries: &entries, ledger, progress };
            let mut swept =
                sweep_table(&mut table, gpu, &mut survey).map_err(|error| error.at(&table.subject))?;
            swept.probe_needs(operation);
            swept.prune();
            done(task, swept, table.ledger.taken);
            progress.step();
        }
        Ok(())
    }
}

/// The survey is made when the first of a signature's tables needs it.
fn sweep_table<'p>(
    table: &mut TableSweep<'p, '_>,
    gpu: usize,
    survey: &mut Option<Survey<'p>>,
) -> Result<Swept> {
    if let Some(swept) = table.recall()? {
        return Ok(swept);
    }
    if table.ledger.timer.is_none() {
        let why = match table.ledger.timings.finishes.is_empty() {
            true => "did not finish",
            false => "timed a general kernel that has changed since",
        };
        let source = table.subject.source;
        return Err(Error::input(format!(
            "the {source} sweep in the logs {why}; run `sweep` again on that GPU"
        )));
    }
    let survey = match survey {
        Some(survey) => survey,
        None => survey.insert(Survey::new(table.profile, table.job, table.entries)?),
    };
    table.run(&survey.spaces[&gpu], &survey.all_rounders)
}
