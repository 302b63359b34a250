//! The cubins of the kernels that may go into a pack.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{Capability, format::Target};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use crate::{
    Result,
    device::Specimen,
    profile::{Profile, properties},
    progress::Progress,
    ptxas::{Assembled, Assembler},
};

/// A kernel on an architecture, which is a major capability.
pub(super) type Use = (KernelId, u8);

pub(super) struct MachineCode<'a> {
    assembler: Option<&'a Assembler>,
    /// The profile's oldest GPU of each architecture. Its cubins serve the newer ones.
    oldest: BTreeMap<u8, Capability>,
    /// `None` where there is no assembler, or it does not know the target.
    done: BTreeMap<Use, Option<(Target, Assembled)>>,
    unknown: BTreeSet<Target>,
}

impl<'a> MachineCode<'a> {
    pub fn new(profile: &Profile, assembler: Option<&'a Assembler>) -> Self {
        let capabilities: BTreeSet<_> = profile.gpus.iter().map(|gpu| properties(gpu).capability).collect();
        let oldest =
            capabilities.into_iter().rev().map(|capability| (capability.major, capability)).collect();
        Self { assembler, oldest, done: BTreeMap::new(), unknown: BTreeSet::new() }
    }

    pub fn is_tried(&self, used: &Use) -> bool {
        self.assembler.is_none() || self.done.contains_key(used)
    }

    pub fn get(&self, used: &Use) -> Option<&(Target, Assembled)> {
        self.done.get(used)?.as_ref()
    }

    /// Assembles those that have not been tried, and returns them.
    pub fn assemble(&mut self, uses: BTreeSet<Use>, progress: &Progress) -> Result<BTreeSet<Use>> {
        let new: Vec<Use> = uses.into_iter().filter(|used| !self.is_tried(used)).collect();
        let Some(assembler) = self.assembler.filter(|_| !new.is_empty()) else { return Ok(BTreeSet::new()) };
        progress.stage("Assembling", new.len());
        let assemble = |(kernel, major): &Use| {
            let kernel = Specimen::kernel(kernel);
            progress.working_on(&kernel.entry);
            let target = Assembler::target(kernel.target, self.oldest[major]);
            let assembled = assembler.assemble(&kernel, target)?;
            progress.step();
            Ok((target, assembled))
        };
        let results = new.par_iter().with_max_len(1).map(assemble).collect::<Result<Vec<_>>>()?;
        for (&used, (target, assembled)) in new.iter().zip(results) {
            if assembled.is_none() && self.unknown.insert(target) {
                let version = assembler.version();
                progress
                    .note(format_args!("ptxas {version} cannot assemble for {target}, so that GPU gets PTX"));
            }
            self.done.insert(used, assembled.map(|assembled| (target, assembled)));
        }
        Ok(new.into_iter().collect())
    }
}
