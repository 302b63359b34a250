//! Runs every configuration of a pack against its reference.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use kernelpack::{
    Gpu, Pack,
    format::{Configuration, Launch, TableEntry, Value},
};
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Error, Result,
    device::{Attached, Device, Emulator, Specimen, main_kernel},
    digest::Digest,
    operation::{self, Operation},
    progress::Progress,
};

/// What was run, and what went wrong.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    /// How many different configurations ran on each device: a GPU's name, or `the emulator`.
    pub configurations: BTreeMap<String, usize>,
    /// The problems that came out right.
    pub problems: usize,
    /// For each configuration that failed, its parameters and the cause.
    pub failures: Vec<String>,
    /// The configurations that a time limit left out.
    pub untried: usize,
}

struct Task {
    operation: Arc<dyn Operation>,
    configuration: Configuration,
    /// The GPU of its table.
    tuned: Gpu,
    /// Whether it is the first of its kernel.
    thorough: bool,
}

/// Verifies each configuration once, however many tables have it: on the attached GPU if it runs there, else
/// on the emulator as its table's GPU, with the hazard checks on.
pub fn verify(pack: &Pack, attached: Option<&Attached>, progress: &Progress) -> Result<Verification> {
    verify_within(pack, attached, Duration::MAX, progress)
}

/// As [`verify`], but starts nothing after a time. Each kernel has one configuration tried before any has two.
pub fn verify_within(
    pack: &Pack,
    attached: Option<&Attached>,
    limit: Duration,
    progress: &Progress,
) -> Result<Verification> {
    let (started, mut tasks) = (Instant::now(), tasks(pack)?);
    tasks.sort_by_key(|task| !task.thorough);
    let is_in_time = |_: &&&Task| started.elapsed() < limit;
    progress.stage("Verifying", tasks.len());
    let suits = |task: &&Task| attached.is_some_and(|attached| runs_on(pack, task, &attached.gpu()));
    let (on_gpu, emulated): (Vec<_>, Vec<_>) = tasks.iter().partition(suits);
    let run = |task: &Task, device: Device| {
        progress.working_on(&task.configuration.params);
        let problems = Specimen::extract(pack, &task.configuration)
            .and_then(|specimen| task.operation.verify(&specimen, &device, task.thorough));
        progress.step();
        problems.map_err(|error| format!("`{}`: {error}", task.configuration.params))
    };
    let mut verification = Verification::default();
    if let Some(attached) = attached {
        let outcomes =
            on_gpu.iter().take_while(is_in_time).map(|task| run(task, Device::Attached(attached.clone())));
        verification.add(attached.name(), outcomes.collect());
    }
    let outcomes = emulated
        .par_iter()
        .with_max_len(1)
        .filter(is_in_time)
        .map(|task| run(task, Device::emulated(task.tuned)));
    verification.add(Emulator::NAME, outcomes.collect());
    verification.untried = tasks.len() - verification.configurations.values().sum::<usize>();
    Ok(verification)
}

fn tasks(pack: &Pack) -> Result<Vec<Task>> {
    let (directory, mut tasks) = (pack.directory(), Vec::new());
    let (mut seen, mut kernels) = (BTreeSet::new(), BTreeSet::new());
    for (index, TableEntry { signature, gpu, .. }) in directory.tables.iter().enumerate() {
        let operation: Arc<dyn Operation> = operation::for_table(pack, signature)?.into();
        for configuration in pack.table(index).map_err(Error::input)?.configurations {
            if seen.insert(Digest::of(&(signature, &configuration))) {
                let thorough = kernels.insert(main_kernel(&configuration));
                let tuned = directory.gpus[usize::from(*gpu)].properties;
                tasks.push(Task { operation: operation.clone(), configuration, tuned, thorough });
            }
        }
    }
    Ok(tasks)
}

fn runs_on(pack: &Pack, task: &Task, gpu: &Gpu) -> bool {
    let has_room = |launch: &Launch| match launch.shared_bytes {
        Value::Const(bytes) => bytes <= gpu.shared_bytes.into(),
        Value::Var(_) => true,
    };
    task.configuration.launches().all(|launch| {
        has_room(launch)
            && pack.directory().kernels[launch.kernel as usize].target.ptx_runs_on(gpu.capability)
    })
}

impl Verification {
    fn add(&mut self, device: &str, outcomes: Vec<Result<usize, String>>) {
        for outcome in outcomes {
            *self.configurations.entry(device.to_owned()).or_default() += 1;
            match outcome {
                Ok(problems) => self.problems += problems,
                Err(failure) => self.failures.push(failure),
            }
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
        write!(f, "Configurations compared with the reference: {}. ", places.join(", "))?;
        if self.untried > 0 {
            write!(f, "The time limit left out {} more. ", self.untried)?;
        }
        match self.failures.len() {
            0 => write!(f, "All {} problems came out right.", self.problems),
            wrong => write!(f, "{wrong} are wrong:\n{}", self.failures.join("\n")),
        }
    }
}
