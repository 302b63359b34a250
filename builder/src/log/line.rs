//! The lines of a log. Each is one JSON object; docs/log.md describes them.

use std::{collections::BTreeMap, fmt, num::NonZeroU64};

use kernelpack::{Gpu, Source};
use kernelpack_profiles::GpuSpec;
use serde::{Deserialize, Serialize};

use crate::{digest::Digest, operation::Shape, profile::properties};

/// The version that is written, and the newest that is read.
pub(super) const VERSION: u32 = 1;
/// How the first line starts, whatever the version.
pub(super) const MAGIC: &str = r#"{"kernelpack_log":"#;

/// Nanoseconds for one call, or `None` if it failed. Whole numbers read back exactly as they were written.
pub type Time = Option<NonZeroU64>;

/// Whose timings these are. Those with different subjects never meet in one table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// The profile's name for the GPU.
    pub gpu: String,
    /// What the runtime matches it by.
    pub properties: Gpu,
    /// Where the timings came from.
    pub source: Source,
}

impl Subject {
    pub(crate) fn new(signature: &str, gpu: &GpuSpec, source: Source) -> Self {
        Self { signature: signature.to_owned(), gpu: gpu.name.clone(), properties: properties(gpu), source }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.signature, self.gpu)
    }
}

/// A sweep of one table that ran to its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Finish {
    /// Of the settings that it ran with.
    pub settings: Digest,
    /// The key and the parameters of each configuration that was timed on every shape.
    pub pool: Vec<(Digest, String)>,
    /// The shapes that were added where the tree was unsure.
    pub added: Vec<Shape>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    KernelpackLog(u32),
    /// Starts a section: the lines up to the next one are about this subject.
    Table {
        subject: Subject,
        environment: BTreeMap<String, String>,
    },
    /// Gives a configuration the section's next number.
    Config {
        key: Digest,
        params: String,
    },
    Times {
        shape: Shape,
        ns: Vec<(u32, Time)>,
    },
    Done(Finish),
}
