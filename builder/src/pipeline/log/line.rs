//! The lines of a log. Each is one JSON object; docs/logs.md describes them.

use std::{collections::BTreeMap, fmt, num::NonZeroU64};

use kernelpack::{Gpu, Source};
use kernelpack_profiles::GpuSpec;
use serde::{Deserialize, Serialize};

use crate::{input::gpu::properties, operation::Shape, support::Digest};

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

/// A sweep of one table that ran to its end, or to its time limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Finish {
    /// Of the settings that it ran with.
    pub settings: Digest,
    /// The key and the parameters of each configuration that was timed on every shape.
    pub pool: Vec<(Digest, String)>,
    /// The shapes that were added where the tree was unsure.
    pub added: Vec<Shape>,
    /// If the time limit cut it short, those of the profile's shapes that the pool was timed on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached: Option<Vec<Shape>>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// GPUs that work side by side each write in a `lane` of their own.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    KernelpackLog(u32),
    /// Starts a section: the lane's lines up to its next one are about this subject.
    Table {
        #[serde(default, skip_serializing_if = "is_zero")]
        lane: u32,
        subject: Subject,
        environment: BTreeMap<String, String>,
    },
    /// Gives a configuration the section's next number.
    Config {
        #[serde(default, skip_serializing_if = "is_zero")]
        lane: u32,
        key: Digest,
        params: String,
    },
    Times {
        #[serde(default, skip_serializing_if = "is_zero")]
        lane: u32,
        shape: Shape,
        /// Above 0, these are finalists that were timed again together.
        #[serde(default, skip_serializing_if = "is_zero")]
        round: u32,
        ns: Vec<(u32, Time)>,
        /// For each of `ns`. This and what follows is for people and other tools.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        spread: Vec<Option<f64>>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unstable: Vec<u32>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        causes: Vec<(u32, String)>,
    },
    /// A user's configuration that was never timed: it does not compile, or is wrong. For people only.
    Rejected {
        #[serde(default, skip_serializing_if = "is_zero")]
        lane: u32,
        params: String,
        cause: String,
    },
    Done {
        #[serde(default, skip_serializing_if = "is_zero")]
        lane: u32,
        #[serde(flatten)]
        finish: Finish,
    },
}

impl Line {
    /// All that it has.
    pub fn shapes(&mut self) -> Vec<&mut Shape> {
        match self {
            Self::Times { shape, .. } => vec![shape],
            Self::Done { finish, .. } => {
                finish.added.iter_mut().chain(finish.reached.iter_mut().flatten()).collect()
            }
            Self::KernelpackLog(_) | Self::Table { .. } | Self::Config { .. } | Self::Rejected { .. } => {
                Vec::new()
            }
        }
    }
}
