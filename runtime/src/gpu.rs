//! The properties by which a GPU is matched to a pack's tables.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A compute capability, such as 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capability {
    /// The architecture. Machine code never runs on another.
    pub major: u8,
    /// The revision. Machine code also runs on later ones.
    pub minor: u8,
}

impl Capability {
    /// The capability `major.minor`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor }
    }

    /// The number in `sm_86`.
    pub const fn number(self) -> u32 {
        self.major as u32 * 10 + self.minor as u32
    }

    /// Orders tuned capabilities from the most alike. An older one comes before a newer one, whose best
    /// kernels may not run here.
    pub(crate) fn distance(self, tuned: Self) -> impl Ord {
        (tuned.major != self.major, tuned > self, tuned.number().abs_diff(self.number()))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// All that planning knows of a GPU. Its name plays no part.
// This and `Capability` are records in packs too, so serde must skip a new field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The compute capability.
    pub capability: Capability,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most shared memory that one block can opt in to.
    pub shared_bytes: u32,
}

impl Gpu {
    /// A GPU with these properties.
    pub const fn new(capability: Capability, multiprocessors: u32, shared_bytes: u32) -> Self {
        Self { capability, multiprocessors, shared_bytes }
    }

    /// How well a table that was tuned for `tuned` suits this GPU.
    pub(crate) fn matches(&self, tuned: &Gpu) -> Match {
        if self == tuned {
            Match::Exact
        } else if self.capability.major == tuned.capability.major {
            Match::SameArchitecture
        } else {
            Match::Portable
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { capability, multiprocessors, shared_bytes } = self;
        write!(
            f,
            "capability {capability}, {multiprocessors} multiprocessors and {shared_bytes} shared bytes"
        )
    }
}

/// How alike a GPU is to the one that a table was tuned for, from the best match to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Match {
    /// All properties are equal.
    Exact,
    /// The major compute capability is equal.
    SameArchitecture,
    /// Another architecture: the driver compiles the pack's PTX.
    Portable,
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Exact => "exact",
            Self::SameArchitecture => "same architecture",
            Self::Portable => "portable",
        })
    }
}
