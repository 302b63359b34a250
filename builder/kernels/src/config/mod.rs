//! What all operations' configurations share: reading their lines, and saying why one is refused.

pub mod fields;

use kernelpack::{Capability, format::Target};

/// Why a configuration cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// It is no kernel on any GPU.
    #[error("the configuration is invalid: {0}")]
    Invalid(&'static str),
    /// This GPU lacks its instructions.
    #[error("the configuration needs {needed}, which a GPU of capability {capability} does not run")]
    Instructions {
        /// What the kernel is written for.
        needed: Target,
        /// The GPU's.
        capability: Capability,
    },
    /// This GPU has too little shared memory.
    #[error("the configuration needs {needed} bytes of shared memory, and the GPU gives a block {available}")]
    SharedMemory {
        /// What the kernel uses.
        needed: u32,
        /// The GPU's limit.
        available: u32,
    },
}

/// An error unless the rule `holds`.
pub fn require(holds: bool, otherwise: &'static str) -> Result<(), Unfit> {
    if holds { Ok(()) } else { Err(Unfit::Invalid(otherwise)) }
}

/// The first rule that does not hold, as an error.
pub fn require_all<const N: usize>(rules: [(bool, &'static str); N]) -> Result<(), Unfit> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Unfit::Invalid(rule)))
}
