//! Runs every configuration of a pack against its reference.

mod repeat;
mod task;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use kernelpack::{
    Pack, Source,
    format::{Contents, Filter, Verified},
};
use rayon::prelude::*;
use serde::Serialize;

use self::task::{Passed, Task};
pub use self::{task::Method, workers::serve};
use crate::{
    Error, Result,
    device::{Attached, Device, Emulator, Loaded},
    operation::Operation,
    support::{Progress, lock, text::counted},
};

/// What is verified, how, and for how long.
#[derive(Clone, Debug)]
pub struct Options {
    /// The tables whose configurations are verified.
    pub filter: Filter,
    /// What is done with each.
    pub method: Method,
    /// Leave out what the attached GPU cannot run, where the emulator would run it otherwise.
    pub only_on_gpu: bool,
    /// Nothing starts after this.
    pub time_limit: Duration,
    /// After this long on a GPU, a configuration has hung.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            filter: Filter::default(),
            method: Method::default(),
            only_on_gpu: false,
            time_limit: Duration::MAX,
            timeout: Duration::from_secs(120),
        }
    }
}

/// What was run, and what went wrong.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    /// How many different configurations ran on each device: a GPU's name, or `the emulator`.
    pub configurations: BTreeMap<String, usize>,
    /// Of those that passed on a GPU, how many ran as a `cubin` and how many as `PTX`.
    pub code: BTreeMap<&'static str, usize>,
    /// Why the driver refused a cubin, if it did.
    pub refused_cubin: Option<String>,
    /// The tf32 configurations from another release, whose rounding was not tried.
    pub may_truncate: usize,
    /// What the comparisons of users' kernels did not show.
    pub caveats: BTreeSet<String>,
    /// The configurations that only a GPU could have checked, and that their profile allows unchecked.
    pub unverified: usize,
    /// The problems that came out right.
    pub problems: usize,
    /// For each configuration that failed, its parameters and the cause.
    pub failures: Vec<String>,
    /// The configurations that a time limit left out.
    pub untried: usize,
    /// Those that are left out because they are for another GPU, and may not be emulated.
    pub for_other_gpus: usize,
}

/// Verifies each configuration once, however many tables have it: on the attached GPU if it runs there, else
/// on the emulator as its table's GPU, with the hazard checks on.
pub fn verify(pack: &Pack, attached: Option<&Attached>, progress: &Progress) -> Result<Verification> {
    verify_with(pack, attached, &Options::default(), progress)
}

/// Writes into each configuration where [`verify`] will run it. A pack that then fails is never written.
pub(crate) fn mark<'a>(
    Contents { gpus, tables, kernels, .. }: &mut Contents,
    operation: impl Fn(&str) -> Option<&'a dyn Operation>,
    attached: Option<&Attached>,
) {
    let real = attached.filter(|one| one.source() == Source::Measured);
    for (signature, gpu, table) in tables {
        let (operation, gpu) = (operation(signature), &gpus[usize::from(*gpu)].properties);
        for configuration in &mut table.configurations {
            let own = Vec::from_iter(
                configuration.launches().map(|launch| &kernels[launch.kernel as usize].ptx[..]),
            );
            configuration.verified =
                if real.is_some_and(|one| task::runs_on(configuration, kernels, &one.gpu())) {
                    Verified::OnGpu
                } else if operation.is_some_and(|operation| operation.is_unverified(&own, gpu)) {
                    Verified::No
                } else {
                    Verified::OnEmulator
                };
        }
    }
}

/// As [`verify`]. Each failure is also a note as soon as it is found.
pub fn verify_with(
    pack: &Pack,
    attached: Option<&Attached>,
    options: &Options,
    progress: &Progress,
) -> Result<Verification> {
    let (started, tasks) = (Instant::now(), task::all(pack, &options.filter, options.method)?);
    let is_in_time = || started.elapsed() < options.time_limit;
    let suits = |task: &&Task| {
        attached.is_some_and(|one| task::runs_on(&task.configuration, &pack.directory().kernels, &one.gpu()))
    };
    let (on_gpu, mut emulated): (Vec<_>, Vec<_>) = tasks.iter().partition(suits);
    let for_other_gpus = if options.only_on_gpu { emulated.drain(..).count() } else { 0 };
    let count = on_gpu.len() + emulated.len();
    if count == 0 && options.only_on_gpu {
        return Err(Error::failed("the attached GPU runs none of the configurations that were asked for"));
    }
    progress.stage("Verifying", count);

    let verification = Mutex::new(Verification { for_other_gpus, untried: count, ..Verification::default() });
    let record = |device: &str, task: &Task, outcome: Result<Passed>| {
        let outcome = outcome.map_err(|error| format!("`{}`: {error}", task.configuration.params));
        if let Err(failure) = &outcome {
            progress.note(format_args!("wrong on {device}: {failure}"));
        }
        lock(&verification).add(device, outcome);
        progress.step();
    };
    if let Some(attached) = attached {
        let record = |task: &Task, outcome| record(attached.name(), task, outcome);
        workers::run(pack, attached, &on_gpu, options, is_in_time, record)?;
    }
    emulated.into_iter().take_while(|_| is_in_time()).par_bridge().for_each(|task| {
        progress.working_on(&task.configuration.params);
        record(Emulator::NAME, task, task.run(pack, &Device::emulated(task.tuned), options.method));
    });
    let mut verification = verification.into_inner().unwrap_or_else(PoisonError::into_inner);
    verification.failures.sort();
    Ok(verification)
}

impl Verification {
    fn add(&mut self, device: &str, outcome: Result<Passed, String>) {
        self.untried -= 1;
        if matches!(outcome, Ok(Passed { problems: 0, .. })) {
            self.unverified += 1;
            return;
        }
        *self.configurations.entry(device.to_owned()).or_default() += 1;
        match outcome {
            Ok(Passed { problems, loaded, may_truncate, caveats }) => {
                self.caveats.extend(caveats);
                self.may_truncate += usize::from(may_truncate);
                self.problems += problems;
                if let Some(code) = loaded.as_ref().and_then(Loaded::code) {
                    *self.code.entry(code).or_default() += 1;
                }
                self.refused_cubin = self.refused_cubin.take().or(loaded.and_then(|loaded| loaded.refusal));
            }
            Err(failure) => self.failures.push(failure),
        }
    }

    /// An error that tells of the first failure, if there was one.
    pub fn require_success(&self) -> Result<()> {
        let Some(first) = self.failures.first() else { return Ok(()) };
        let total: usize = self.configurations.values().sum();
        Err(Error::failed(format!(
            "{} of {total} configurations are wrong, first {first}",
            self.failures.len()
        )))
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places: Vec<_> =
            self.configurations.iter().map(|(device, count)| format!("{count} on {device}")).collect();
        let places = if places.is_empty() { "none".into() } else { places.join(", ") };
        write!(f, "Configurations compared with the reference: {places}. ")?;
        if self.unverified > 0 {
            let those = counted(self.unverified, "configuration");
            write!(f, "UNVERIFIED, since the emulator cannot run them: {those}; run `verify` on a GPU. ")?;
        }
        if !self.code.is_empty() {
            let code: Vec<_> = self.code.iter().map(|(code, count)| format!("{count} as {code}")).collect();
            write!(f, "The driver ran {}. ", code.join(" and "))?;
        }
        if let Some(cause) = &self.refused_cubin {
            write!(f, "It refused a cubin: {cause}. ")?;
        }
        if self.may_truncate > 0 {
            let those = counted(self.may_truncate, "tf32 configuration");
            write!(f, "Another release made {those}, which may truncate; build again to round. ")?;
        }
        if self.untried > 0 {
            write!(f, "The time limit left out {} more. ", self.untried)?;
        }
        if self.for_other_gpus > 0 {
            write!(f, "Left out for other GPUs: {}. ", counted(self.for_other_gpus, "configuration"))?;
        }
        match self.failures.len() {
            0 => write!(f, "All {} problems came out right.", self.problems)?,
            wrong => write!(f, "{wrong} are wrong:\n{}", self.failures.join("\n"))?,
        }
        self.caveats.iter().try_for_each(|caveat| write!(f, "\n{caveat}"))
    }
}
