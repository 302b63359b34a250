//! One interface to all that gives timings, and the choice among them.
//!
//! On a GPU, `gpu` drives a `worker` process, whose `service` runs the device's timing harness.

mod ahead;
mod emulated;
mod gpu;
mod imported;
mod model;
mod service;
mod sources;
mod worker;

use std::{collections::BTreeMap, num::NonZeroU64, time::Duration};

use kernelpack::format::Call;
use kernelpack_kernels::KernelId;

pub(crate) use self::{
    ahead::Ahead, emulated::EmulatedTimer, imported::ImportedTimer, model::Model, sources::Sources,
    worker::GpuWorker,
};
pub use self::{service::serve, sources::TimingChoice};
use crate::{Result, operation::Candidate, pipeline::log::Time};

/// How long timing may take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// For all tables together. Each still gets its required kernels timed on one shape.
    pub time_limit: Option<Duration>,
    /// After this long, and longer on a large problem, a candidate has hung.
    pub timeout: Option<Duration>,
}

impl Limits {
    /// Unless it is given, it is shorter under a short time limit, so that a hang takes little of that.
    pub(crate) fn timeout(self) -> Duration {
        const SHORTEST: Duration = Duration::from_secs(2);
        const USUAL: Duration = Duration::from_secs(10);
        self.timeout.or(self.time_limit.map(|limit| (limit / 100).clamp(SHORTEST, USUAL))).unwrap_or(USUAL)
    }
}

/// Configurations to time on one call. All are legal for it.
pub(crate) struct Request<'a> {
    pub call: &'a Call,
    pub candidates: Vec<&'a Candidate>,
    /// The best time that is known for the call.
    pub rival_ms: Option<f64>,
}

/// What came of timing one candidate on one call.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub time: Time,
    /// Of its samples. The model has none.
    pub spread: Option<f64>,
    /// Why it failed, if that is known.
    pub cause: Option<String>,
}

/// Takes a request's position and the outcomes of its first candidates: `None` for one that did not run.
pub(crate) type Record<'a> = &'a mut dyn FnMut(usize, &[Option<Outcome>]) -> Result<()>;

/// Times the configurations of one operation on one GPU.
pub(crate) trait Timer {
    /// What someone who reads the log later would want to know about the timings.
    fn environment(&self) -> BTreeMap<String, String>;

    /// Says which kernels may be timed soon, the most urgent first.
    fn foresee(&mut self, _kernels: &[KernelId]) {}

    /// Whether a kernel that was foreseen has been compiled, if need be after a wait.
    fn is_ready(&mut self, _kernel: &KernelId, _may_wait: bool) -> bool {
        true
    }

    /// Whether its time is up, so that it passes over all but the required candidates.
    fn is_late(&self) -> bool {
        false
    }

    /// Records each request as soon as it is done, and what was done of one that ends in an error.
    fn time(&mut self, requests: &[Request], record: Record) -> Result<()>;

    /// Times candidates that have passed again, interleaved. `None` if there is nothing to learn that way.
    fn race(&mut self, _request: &Request) -> Result<Option<Vec<Outcome>>> {
        Ok(None)
    }
}

pub(crate) fn from_ms(milliseconds: f64) -> Time {
    NonZeroU64::new((milliseconds * 1e6).round().max(1.0) as u64).filter(|_| milliseconds.is_finite())
}
