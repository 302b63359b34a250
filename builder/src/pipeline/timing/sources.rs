//! Which source times which table. A table never has two.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use kernelpack::Source;
use kernelpack_profiles::GpuSpec;

use super::{Ahead, GpuWorker, Limits, Timer, ahead::Assemblers, gpu::GpuTimer};
use crate::{
    Error, Result,
    device::Attached,
    input::gpu::properties,
    operation::Operation,
    pipeline::{log::Log, profile::Profile},
    support::Progress,
    toolchain::ptxas::Assembler,
};

/// Where new timings are to come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimingChoice {
    /// No GPU: the analytical cost model, or the emulator for your own kernels
    Model,
    /// The attached GPU, through CUDA events
    Gpu,
}

/// What can give timings on this machine.
pub(crate) struct Sources<'a> {
    /// Without one: the attached GPU for its own tables, and the model for the others.
    choice: Option<TimingChoice>,
    pub limits: Limits,
    pub attached: Vec<Attached>,
    pub assembler: Option<Assembler>,
    assemblers: Option<Assemblers>,
    progress: &'a Progress,
}

impl<'a> Sources<'a> {
    pub fn open(
        choice: Option<TimingChoice>,
        limits: Limits,
        assembler: Option<&Assembler>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let no_gpu =
            |cause| Error::failed(format!("there is no GPU to time: {cause}; `--timing model` needs none"));
        let attached = match choice {
            Some(TimingChoice::Model) => Vec::new(),
            Some(TimingChoice::Gpu) => Attached::all().map_err(no_gpu)?,
            None => Attached::all().unwrap_or_default(),
        };
        let assemblers =
            assembler.filter(|_| !attached.is_empty()).map(|one| Assemblers::new(one, attached.len()));
        Ok(Self {
            choice,
            limits,
            assembler: assembler.cloned(),
            assemblers: assemblers.transpose()?,
            attached,
            progress,
        })
    }

    pub fn attached_as(&self, gpu: &GpuSpec) -> Option<&Attached> {
        self.attached.iter().find(|attached| attached.gpu() == properties(gpu))
    }

    /// The source of new timings for a GPU.
    pub fn live(&self, gpu: &GpuSpec) -> Result<Source> {
        match (self.attached_as(gpu), self.attached.first()) {
            (Some(attached), _) => Ok(attached.source()),
            (None, Some(other)) if self.choice == Some(TimingChoice::Gpu) => Err(Error::failed(format!(
                "the attached GPU is not the profile's {}, which has {}; it is {}, with {}; \
                 `kernelpack probe -o gpu.toml` and then `--gpu gpu.toml` tune for that one",
                gpu.name,
                properties(gpu),
                other.name(),
                other.gpu()
            ))),
            _ => Ok(Source::Modelled),
        }
    }

    /// As [`Sources::live`], for an operation. Where the model does not know its kernels, the emulator stands in.
    pub fn live_for(&self, operation: &dyn Operation, gpu: &GpuSpec) -> Result<Source> {
        Ok(match self.live(gpu)? {
            Source::Modelled if !operation.is_modelled() => Source::Emulated,
            source => source,
        })
    }

    /// Whether a table takes the timings that its profile imports.
    pub fn imports(&self, operation: &dyn Operation, gpu: &GpuSpec) -> bool {
        self.choice != Some(TimingChoice::Gpu) && operation.imported(&properties(gpu)).is_some()
    }

    /// The source for one table of a build: the logs' if they have the table, else imported or live timings.
    pub fn for_build(&self, log: &Log, operation: &dyn Operation, gpu: &GpuSpec) -> Result<Source> {
        let signature = operation.signature();
        let mut logged = log.sources(signature, gpu);
        match self.choice {
            Some(TimingChoice::Gpu) => logged.retain(|source| *source != Source::Modelled),
            Some(TimingChoice::Model) if logged.contains(&Source::Modelled) => return Ok(Source::Modelled),
            _ => {}
        }
        let table = format!("{signature} on {}", gpu.name);
        match logged[..] {
            [source] => Ok(source),
            [first, second, ..] => Err(Error::input(format!(
                "the logs hold both {first} and {second} timings of {table}; leave a log out, or choose with --timing"
            ))),
            [] if self.imports(operation, gpu) => Ok(Source::Imported),
            [] => {
                let live = self.live_for(operation, gpu)?;
                let Some(other) = log.subjects().find(|other| self.choice.is_none() && other.source != live)
                else {
                    return Ok(live);
                };
                let flag = if self.attached_as(gpu).is_none() { "model" } else { "gpu" };
                Err(Error::input(format!(
                    "the logs hold {} timings, but none of {table}; add its log, or allow {live} ones with \
                     `--timing {flag}`",
                    other.source
                )))
            }
        }
    }

    /// What assembles for one of a profile's GPUs, unless there is no assembler or nothing is attached.
    pub fn ahead(&self, profile: &Profile, gpu: usize) -> Option<Ahead<'_>> {
        let own = properties(&profile.gpus[gpu]).capability;
        Some(Ahead::new(self.assemblers.as_ref()?, Assembler::shared_capability(own, &profile.gpus)))
    }

    /// The timer of one table, on a worker whose GPU is the profile's `gpu`.
    pub fn gpu_timer<'t>(
        &'t self,
        worker: &'t mut GpuWorker,
        operation: &'t dyn Operation,
        profile: &'t Profile,
        gpu: usize,
        deadline: Option<Instant>,
    ) -> Result<Box<dyn Timer + 't>> {
        worker.forget()?;
        Ok(Box::new(GpuTimer {
            operation,
            worker,
            ahead: self.ahead(profile, gpu),
            model: profile.model(gpu),
            timeout: self.limits.timeout(),
            deadline,
            longest_wait: Duration::ZERO,
            progress: self.progress,
            failed: Default::default(),
            packs: Default::default(),
        }))
    }

    /// Says what will make the timing of these GPUs slower or worse than it could be.
    pub fn note_handicaps<'g>(&self, gpus: impl Iterator<Item = &'g GpuSpec>) {
        let attached: BTreeSet<_> =
            gpus.filter_map(|gpu| Some(self.attached_as(gpu)?.gpu().capability)).collect();
        if let Some(other) = self.attached.first().filter(|_| attached.is_empty()) {
            self.progress.note(format_args!(
                "the attached {} is none of the profile's GPUs, and times nothing; \
                 `kernelpack probe -o gpu.toml` and then `--gpu gpu.toml` tune for it",
                other.name()
            ));
        }
        if !attached.is_empty() && self.assemblers.is_none() {
            self.progress.note(
                "without ptxas the GPU waits while the driver compiles each kernel; `kernelpack toolchain install` fetches it",
            );
        }
        let is_known =
            |major: u8| GpuSpec::all().iter().any(|known| known.compute_capability.0 == u32::from(major));
        for capability in attached.into_iter().filter(|capability| !is_known(capability.major)) {
            self.progress.note(format_args!(
                "capability {capability} is new to this builder, which tunes the PTX of earlier GPUs that runs there"
            ));
        }
    }
}
