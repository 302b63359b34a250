//! Which source times which table. A table never has two.

use kernelpack::Source;
use kernelpack_profiles::GpuSpec;

use super::{Model, Timer, gpu::GpuTimer};
use crate::{
    Error, Result, device::Attached, log::Log, operation::Operation, profile::properties, progress::Progress,
    ptxas::Assembler,
};

/// Where new timings are to come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Timing {
    /// The analytical cost model, which needs no GPU
    Model,
    /// The attached GPU, through CUDA events
    Gpu,
}

/// What can give timings on this machine.
pub(crate) struct Sources<'a> {
    /// Without one: the attached GPU for its own tables, and the model for the others.
    choice: Option<Timing>,
    pub attached: Option<Attached>,
    assembler: Option<&'a Assembler>,
    progress: &'a Progress,
}

impl<'a> Sources<'a> {
    pub fn open(
        choice: Option<Timing>,
        assembler: Option<&'a Assembler>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let no_gpu =
            |cause| Error::failed(format!("there is no GPU to time: {cause}; `--timing model` needs none"));
        let attached = match choice {
            Some(Timing::Model) => None,
            Some(Timing::Gpu) => Some(Attached::open().map_err(no_gpu)?),
            None => Attached::open().ok(),
        };
        Ok(Self { choice, attached, assembler, progress })
    }

    fn attached_as(&self, gpu: &GpuSpec) -> Option<&Attached> {
        self.attached.as_ref().filter(|attached| attached.gpu() == properties(gpu))
    }

    /// The source of new timings for a GPU.
    pub fn live(&self, gpu: &GpuSpec) -> Result<Source> {
        match (self.attached_as(gpu), &self.attached) {
            (Some(attached), _) => Ok(attached.source()),
            (None, Some(other)) if self.choice == Some(Timing::Gpu) => Err(Error::failed(format!(
                "the attached GPU is not the profile's {}, which has {}; it is {}, with {}",
                gpu.name,
                properties(gpu),
                other.name(),
                other.gpu()
            ))),
            _ => Ok(Source::Modelled),
        }
    }

    /// The source for one table of a build: the logs' if they have the table, else a live one.
    pub fn for_build(&self, log: &Log, signature: &str, gpu: &GpuSpec) -> Result<Source> {
        let mut logged = log.sources(signature, gpu);
        match self.choice {
            Some(Timing::Gpu) => logged.retain(|source| *source != Source::Modelled),
            Some(Timing::Model) if logged.contains(&Source::Modelled) => return Ok(Source::Modelled),
            _ => {}
        }
        let table = format!("{signature} on {}", gpu.name);
        match logged[..] {
            [source] => Ok(source),
            [first, second, ..] => Err(Error::input(format!(
                "the logs hold both {first} and {second} timings of {table}; leave a log out, or choose with --timing"
            ))),
            [] => {
                let live = self.live(gpu)?;
                let Some(other) = log.subjects().find(|other| self.choice.is_none() && other.source != live)
                else {
                    return Ok(live);
                };
                let flag = if live == Source::Modelled { "model" } else { "gpu" };
                Err(Error::input(format!(
                    "the logs hold {} timings, but none of {table}; add its log, or allow {live} ones with \
                     `--timing {flag}`",
                    other.source
                )))
            }
        }
    }

    /// `None` if this machine has no such timings to give.
    pub fn timer<'t>(
        &'t self,
        source: Source,
        operation: &'t dyn Operation,
        gpu: &'t GpuSpec,
        model: Model<'t>,
    ) -> Result<Option<Box<dyn Timer + 't>>> {
        Ok(match self.attached_as(gpu).filter(|attached| attached.source() == source) {
            Some(attached) => {
                Some(Box::new(GpuTimer::new(operation, attached, self.assembler, self.progress)?))
            }
            None if source == Source::Modelled => Some(Box::new(model)),
            None => None,
        })
    }
}
