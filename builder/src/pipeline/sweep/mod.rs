//! From a profile to timings.
//!
//! A table's sweep depends on nothing but the profile and its own timings, so tables can be swept on different
//! machines, in any order, and in as many sittings as it takes.

mod cache;
mod deadline;
mod forecast;
mod outside;
mod recall;
mod screening;
mod selection;
mod shapes;
pub(crate) mod spare;
mod sweeper;
mod swept;
mod table;
mod unmodelled;
mod widen;
mod winners;

use std::path::Path;

use kernelpack::Source;
use serde::Serialize;

use self::table::TableSweep;
pub use self::{
    forecast::Forecast,
    selection::{Selection, Shard},
};
pub(crate) use self::{
    recall::current_pool,
    screening::space_digest,
    shapes::Origin,
    sweeper::Sweeper,
    swept::{Swept, fastest},
};
use crate::{
    Error, Result,
    pipeline::{
        log::{Log, Subject, Writer},
        profile::Profile,
        timing::{Limits, Sources, TimingChoice},
    },
    support::Progress,
    toolchain::ptxas::Assembler,
};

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
    /// The shapes that were searched.
    pub searched: usize,
    /// The timings that the log did not have yet.
    pub new_timings: usize,
    /// The configurations that faulted, hung or gave a wrong result on some shape.
    pub failed: usize,
    /// The shapes on which the winner's new timing was unstable.
    pub unstable: usize,
    /// Whether the time limit ended it.
    pub cut_short: bool,
}

impl Report {
    fn new(swept: &Swept, table: &TableSweep) -> Self {
        Self {
            subject: swept.subject.clone(),
            shapes: swept.origins.len(),
            kernels: Swept::kernels([swept]).len(),
            searched: table.searched_shapes,
            new_timings: table.cache.taken,
            failed: if table.cache.modelled.is_some() { 0 } else { table.cache.timings.failed_count() },
            unstable: table.cache.unstable.len(),
            cut_short: table.deadline.has_cut_short(),
        }
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { shapes, kernels, failed, unstable, cut_short, .. } = *self;
        let warnings = [
            (
                failed > 0,
                format!("{failed} configurations failed on some shape; all but required ones are left out"),
            ),
            (
                unstable > 0,
                format!("timings were unstable on {unstable} shapes; is another process using the GPU?"),
            ),
            (cut_short, format!("the time limit ended it at {kernels} kernels on {shapes} shapes")),
        ];
        warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
    }
}

/// One table to sweep: the indices in the profile of its job and its GPU, and its source.
pub(crate) type Task = (usize, usize, Source);

/// Every table, as indices of its job and its GPU. A GPU's stand together, so that each shard gets its share.
pub(crate) fn tables(profile: &Profile) -> impl Iterator<Item = (usize, usize)> {
    let jobs_of =
        move |gpu| (0..profile.jobs.len()).filter(move |&job| profile.jobs[job].gpus.contains(&gpu));
    (0..profile.gpus.len()).flat_map(move |gpu| jobs_of(gpu).map(move |job| (job, gpu)))
}

/// Times some of the profile's tables into a log, and goes on where that log stops.
///
/// With [`TimingChoice::Gpu`], the tables of GPUs other than the attached one are left for other machines.
pub fn sweep(
    profile: &Profile,
    path: &Path,
    selection: &Selection,
    timing: Option<TimingChoice>,
    limits: Limits,
    assembler: Option<&Assembler>,
    progress: &Progress,
) -> Result<Vec<Report>> {
    let tables = selection.tables(profile)?;
    let sources = Sources::open(timing, limits, assembler, progress)?;
    let live: Vec<_> = profile.gpus.iter().map(|gpu| sources.live(gpu)).collect();
    if let [Err(error), ..] = &live[..]
        && live.iter().all(Result::is_err)
    {
        return Err(error.clone());
    }
    for (gpu, _) in profile.gpus.iter().zip(&live).filter(|(_, live)| live.is_err()) {
        progress.note(format_args!("{} is not attached, so its tables are left out", gpu.name));
    }
    let task = |(job, gpu): (usize, usize)| {
        let (operation, spec) = (profile.jobs[job].operation.as_ref(), &profile.gpus[gpu]);
        Some((
            job,
            gpu,
            sources.live_for(operation, spec).ok().filter(|_| !sources.imports(operation, spec))?,
        ))
    };
    let tasks: Vec<Task> = tables.into_iter().filter_map(task).collect();

    sources.note_handicaps(tasks.iter().map(|task| &profile.gpus[task.1]));
    let (writer, log) = Writer::open(path)?;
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
    let sweeper = Sweeper { profile, sources: &sources, log: log.into(), writer: Some(&writer), progress };
    sweeper.run(&tasks, |_, _, report| report)
}

/// What [`sweep`] would take on each of the profile's GPUs, beyond what a log holds. It needs no GPU.
pub fn forecast(
    profile: &Profile,
    mut log: Log,
    selection: &Selection,
    timing: Option<TimingChoice>,
    progress: &Progress,
) -> Result<Vec<Forecast>> {
    let sources = Sources::open(
        timing.filter(|&timing| timing == TimingChoice::Model),
        Limits::default(),
        None,
        progress,
    )?;
    let tables = selection.tables(profile)?;
    progress.stage("Estimating", tables.len());
    let mut forecasts = Vec::new();
    for (job, gpu) in tables {
        let (job, spec) = (&profile.jobs[job], &profile.gpus[gpu]);
        let source = match (timing, sources.attached_as(spec)) {
            (Some(TimingChoice::Model), _) => sources.live_for(job.operation.as_ref(), spec)?,
            (_, attached) => attached.map_or(Source::Measured, |attached| attached.source()),
        };
        if timing == Some(TimingChoice::Gpu) || !sources.imports(job.operation.as_ref(), spec) {
            forecasts.push(forecast::forecast(profile, (job, gpu, source), &mut log, progress)?);
        }
        progress.step();
    }
    Ok(forecasts)
}
