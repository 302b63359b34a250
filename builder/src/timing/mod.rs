//! One interface to all that gives timings, and the choice among them.

mod gpu;
mod model;
mod sources;

use std::{collections::BTreeMap, num::NonZeroU64};

use kernelpack::format::Call;

pub use self::sources::Timing;
pub(crate) use self::{model::Model, sources::Sources};
use crate::{Result, log::Time, operation::Candidate};

/// Configurations to time on one call. All are legal for it.
pub(crate) struct Request<'a> {
    pub call: &'a Call,
    pub candidates: Vec<&'a Candidate>,
}

/// Takes a request's position and the times of its first candidates.
pub(crate) type Record<'a> = &'a mut dyn FnMut(usize, &[Time]) -> Result<()>;

/// Times the configurations of one operation on one GPU.
pub(crate) trait Timer {
    /// What someone who reads the log later would want to know about the timings.
    fn environment(&self) -> BTreeMap<String, String>;

    /// Records each request as soon as it is done, and what was done of one that ends in an error. A request
    /// that cannot be timed at all, for lack of memory, is passed over.
    fn time(&mut self, requests: &[Request], record: Record) -> Result<()>;
}

pub(crate) fn from_ms(milliseconds: f64) -> Time {
    NonZeroU64::new((milliseconds * 1e6).round().max(1.0) as u64).filter(|_| milliseconds.is_finite())
}
