//! From a profile to a verified pack: sweep, choose, fit, link and verify.

mod estimator;
mod evidence;
mod finalists;
mod kept;
mod link;
mod machine_code;
mod reuse;
mod tables;

use std::collections::BTreeMap;

use kernelpack::{Pack, Source, format::Filter};
use rayon::prelude::*;
use serde::Serialize;

use self::{finalists::SignatureTables, kept::Kept, machine_code::MachineCode, reuse::Reuse, tables::Fitted};
use crate::{
    Error, Result,
    device::Attached,
    input::gpu::properties,
    pack::{
        compress,
        inspect::Summary,
        verify::{self, Verification},
    },
    pipeline::{
        log::Log,
        profile::Profile,
        stale,
        sweep::{self, Sweeper, Swept, Task},
        timing::{Limits, Sources, TimingChoice},
    },
    support::Progress,
    toolchain::ptxas::Assembler,
};

/// How a pack is built, beyond what its profile says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// Where the timings that the logs lack come from. By default the attached GPU times its own tables, and
    /// the model the others.
    pub timing: Option<TimingChoice>,
    /// How long taking those may take.
    pub limits: Limits,
    /// Without one the pack holds only PTX, and nothing is known of spills.
    pub assembler: Option<&'a Assembler>,
    /// Fail unless every table's timings are from this source.
    pub require: Option<Source>,
    /// The pack to take a GPU's tables from, where the logs have no sweep of today's kernels.
    pub keep: Option<&'a Pack>,
    /// The pack that the new one replaces. Fail if that would lose measured timings.
    pub replaces: Option<&'a Pack>,
    /// Take from that pack the modelled tables that would come out the same, and let the next build do likewise.
    pub reuses: bool,
}

/// A pack that has passed verification.
#[derive(Debug, Serialize)]
pub struct Built {
    /// The pack. Nothing has been written yet.
    #[serde(skip)]
    pub pack: Pack,
    /// What is in it.
    #[serde(flatten)]
    pub summary: Summary,
    /// What `max_bytes` cost, if it made a difference.
    pub budget: Option<BudgetCost>,
    /// The signatures whose tables are those of the previous pack, which was verified.
    pub reused: Vec<String>,
    /// How the others were verified.
    pub verification: Verification,
}

/// The pack that `max_kernels` alone would have given, beside the one that `max_bytes` allowed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BudgetCost {
    /// Its size.
    pub unlimited_bytes: u64,
    /// The kernels that it has more.
    pub dropped_kernels: usize,
    /// The time of the best choice among the kept kernels over that among its kernels, as a geometric mean.
    pub slowdown: f64,
}

/// Builds a pack with the timings in `log`, and takes those that it lacks.
pub fn build(profile: &Profile, log: Log, options: &Options, progress: &Progress) -> Result<Built> {
    let sources = Sources::open(options.timing, options.limits, options.assembler, progress)?;
    let kept = options.keep.map(|previous| Kept::new(previous, profile, &log, &sources, progress));
    let kept = kept.transpose()?.flatten();
    let kept_tasks = kept.as_ref().map_or(&[][..], |kept| &kept.tasks);
    let tasks = tasks(profile, &log, &sources, kept_tasks, progress)?;
    let all_tasks = || tasks.iter().chain(kept_tasks);
    if let Some(required) = options.require {
        all_tasks().try_for_each(|task| require_source(profile, task, required))?;
    }
    if let Some(old) = options.replaces {
        let table = |&(job, gpu, source): &Task| {
            (profile.jobs[job].operation.signature(), properties(&profile.gpus[gpu]), source)
        };
        let advice = "keep that GPU in the profile and give its log with --log, take its tables with --keep, or allow it with --force";
        stale::keep_measured(old, &Vec::from_iter(all_tasks().map(table)), advice)?;
    }
    // An attached GPU would verify what the previous build may only have emulated.
    let is_reusable = |job: &usize| {
        let is_modelled = |task: &Task| task.2 == Source::Modelled && !is_logged(profile, &log, task);
        options.reuses
            && sources.attached.is_empty()
            && all_tasks().filter(|task| task.0 == *job).all(is_modelled)
    };
    let reusable = Vec::from_iter((0..profile.jobs.len()).filter(is_reusable));
    let reuse = Reuse::find(profile, &reusable, options, progress)?;
    let tasks = Vec::from_iter(tasks.into_iter().filter(|task| !reuse.tables.contains_key(&task.0)));

    let mut swept = BTreeMap::<usize, Vec<(usize, Swept)>>::new();
    let sweeper = Sweeper { profile, sources: &sources, log: log.into(), writer: None, progress };
    for ((job, gpu, _), table) in sweeper.run(&tasks, |task, table, _| (task, table))? {
        swept.entry(job).or_default().push((gpu, table));
    }

    let mut notes = notes(profile, options.assembler);
    if swept.values().flatten().any(|(_, table)| table.lacks_new_shapes)
        || kept.as_ref().is_some_and(|kept| kept.is_of_another_profile)
    {
        notes.insert(stale::UNSWEPT.into(), profile.digest().to_string());
    }

    let mut code = MachineCode::new(profile, options.assembler);
    code.assemble(reuse.tables.values().flatten().flat_map(|table| table.uses(profile)).collect(), progress)?;
    let attached = profile.gpus.iter().find_map(|gpu| sources.attached_as(gpu)).or(sources.attached.first());
    let gather = |(job, tables): (usize, _)| (job, SignatureTables::new(&profile.jobs[job], tables));
    let (jobs, signatures) = swept.into_iter().map(gather).unzip();
    let fitted = BTreeMap::new();
    Packer { profile, jobs, signatures, code, fitted, reuse, notes, kept, attached, progress }.finish()
}

/// Every table that is not `kept`, with its source.
fn tasks(
    profile: &Profile,
    log: &Log,
    sources: &Sources,
    kept: &[Task],
    progress: &Progress,
) -> Result<Vec<Task>> {
    let task = |(job, gpu): (usize, usize)| {
        Ok((job, gpu, sources.for_build(log, profile.jobs[job].operation.as_ref(), &profile.gpus[gpu])?))
    };
    let new = sweep::tables(profile).filter(|&table| kept.iter().all(|&(job, gpu, _)| (job, gpu) != table));
    let tasks = new.map(task).collect::<Result<Vec<_>>>()?;
    let (logged, all) = (tasks.iter().filter(|task| is_logged(profile, log, task)).count(), tasks.len());
    if logged < all {
        sources.note_handicaps(profile.gpus.iter());
    }
    if logged < all && log.subjects().next().is_some() {
        progress.note(format_args!("the logs serve {logged} of {all} tables; the others are timed now"));
    }
    Ok(tasks)
}

fn is_logged(profile: &Profile, log: &Log, &(job, gpu, source): &Task) -> bool {
    log.sources(profile.jobs[job].operation.signature(), &profile.gpus[gpu]).contains(&source)
}

fn require_source(profile: &Profile, &(job, gpu, source): &Task, required: Source) -> Result<()> {
    let table = format!("{} on {}", profile.jobs[job].operation.signature(), profile.gpus[gpu].name);
    match source == required {
        true => Ok(()),
        false => {
            Err(Error::failed(format!("{required} timings are required, but those of {table} are {source}")))
        }
    }
}

/// No time and no path: the same inputs give the same bytes.
fn notes(profile: &Profile, assembler: Option<&Assembler>) -> BTreeMap<String, String> {
    let mut notes = BTreeMap::from([
        ("builder".into(), env!("CARGO_PKG_VERSION").into()),
        ("profile".into(), profile.digest().to_string()),
    ]);
    notes.extend(assembler.map(|assembler| ("assembler".into(), format!("ptxas {}", assembler.version()))));
    notes
}

struct Packer<'a> {
    profile: &'a Profile,
    /// The index in the profile of each of the `signatures`.
    jobs: Vec<usize>,
    signatures: Vec<SignatureTables<'a>>,
    code: MachineCode<'a>,
    /// By signature and kept kernels, since a tighter budget leaves most signatures as they were.
    fitted: BTreeMap<(usize, Vec<usize>), Vec<Fitted>>,
    reuse: Reuse,
    notes: BTreeMap<String, String>,
    kept: Option<Kept>,
    /// Where the pack will be verified.
    attached: Option<&'a Attached>,
    progress: &'a Progress,
}

impl Packer<'_> {
    /// Makes the pack, and verifies all of it that is not reused.
    fn finish(mut self) -> Result<Built> {
        let (pack, budget) = self.pack_within_budget()?;
        let Self { profile, progress, .. } = self;
        self.signatures.iter().for_each(|signature| signature.note_slow_outside(profile, progress));
        let summary = Summary::new(&pack)?;
        let (mut reused, mut filter) = (Vec::new(), Filter::default());
        for (index, job) in profile.jobs.iter().enumerate() {
            let list =
                if self.reuse.tables.contains_key(&index) { &mut reused } else { &mut filter.signatures };
            list.push(job.operation.signature().to_owned());
        }
        let verification = match filter.signatures.is_empty() {
            true => Verification::default(),
            false => {
                let options = verify::Options { filter, ..Default::default() };
                verify::verify_with(&pack, self.attached, &options, progress)?
            }
        };
        verification.require_success()?;
        Ok(Built { pack, summary, budget, reused, verification })
    }

    /// A kernel's share of a solid frame cannot be known beforehand, so the budget is scaled by how far each
    /// real pack is over, until one fits.
    fn pack_within_budget(&mut self) -> Result<(Pack, Option<BudgetCost>)> {
        let (mut budget, mut first) = (None, None);
        loop {
            let [chosen, unlimited] =
                finalists::choose(self.profile, &mut self.signatures, &mut self.code, budget, self.progress)?;
            let pack = self.pack()?;
            let bytes = pack.as_bytes().len() as u64;
            let Some(max_bytes) = self.profile.max_bytes.filter(|&max_bytes| bytes > max_bytes) else {
                let cost = first.map(|unlimited_bytes| BudgetCost {
                    unlimited_bytes,
                    dropped_kernels: unlimited.kernels.saturating_sub(chosen.kernels),
                    slowdown: chosen.regret / unlimited.regret,
                });
                return Ok((pack, cost));
            };
            if chosen.bytes == 0 || budget.is_some_and(|budget| chosen.bytes > budget) {
                let is_beside = self.kept.is_some() || !self.reuse.tables.is_empty();
                let kept = if is_beside { " beside the kept tables" } else { "" };
                return Err(Error::failed(format!(
                    "with only general and pinned kernels{kept} the pack has {bytes} bytes, and `max_bytes` is {max_bytes}; \
                     raise it, list fewer types or layouts, or set `cubins = false`"
                )));
            }
            first.get_or_insert(bytes);
            budget = Some((u128::from(chosen.bytes) * u128::from(max_bytes) / u128::from(bytes)) as u64);
        }
    }

    fn pack(&mut self) -> Result<Pack> {
        let key = |(index, signature): (usize, &SignatureTables)| (index, signature.kept.clone());
        let keys: Vec<_> = self.signatures.iter().enumerate().map(key).collect();
        let new: Vec<_> = keys.iter().filter(|key| !self.fitted.contains_key(key)).collect();
        self.progress.stage("Fitting", new.len());
        let Self { profile, jobs, signatures, reuse, progress, .. } = &*self;
        let fingerprints = &reuse.fingerprints;
        let fit = |key: &(usize, Vec<usize>)| {
            let signature = &signatures[key.0];
            progress.working_on(signature.job.operation.signature());
            let mut fitted = tables::fit_tables(profile, signature)?;
            let fingerprint = fingerprints.get(&jobs[key.0]);
            fitted.iter_mut().for_each(|one| one.table.fingerprint = fingerprint.cloned());
            progress.step();
            Ok((key.clone(), fitted))
        };
        let new = new.into_par_iter().map(fit).collect::<Result<Vec<_>>>()?;
        self.fitted.extend(new);

        self.progress.stage("Compressing", 1);
        let mut fitted = self.reuse.tables.clone();
        fitted.extend(keys.iter().map(|key| (self.jobs[key.0], self.fitted[key].clone())));
        let mut contents = link::link(self.profile, &fitted, &self.code, self.notes.clone())?;
        let operations = self.profile.jobs.iter().map(|job| job.operation.as_ref());
        let operation = |signature: &str| operations.clone().find(|one| one.signature() == signature);
        verify::mark(&mut contents, operation, self.attached);
        self.kept.as_ref().map_or_else(|| compress(&contents), |kept| kept.joined_to(&contents))
    }
}
