//! The cubins of the kernels that may go into a pack.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{Capability, format::Target};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use crate::{
    Result,
    device::LaunchBundle,
    input::gpu::properties,
    pipeline::profile::Profile,
    support::Progress,
    toolchain::ptxas::{Assembled, Assembler},
};

/// A kernel on one of the profile's capabilities.
pub(super) type Use = (KernelId, Capability);

pub(super) struct MachineCode<'a> {
    assembler: Option<&'a Assembler>,
    /// For each capability in the profile, the one that its cubins are built for.
    shared: BTreeMap<Capability, Capability>,
    /// By the capability that is built for. `None` where the assembler does not know the target.
    done: BTreeMap<Use, Option<(Target, Assembled)>>,
    unknown: BTreeSet<Target>,
}

impl<'a> MachineCode<'a> {
    pub fn new(profile: &Profile, assembler: Option<&'a Assembler>) -> Self {
        let capabilities = profile.gpus.iter().map(|gpu| properties(gpu).capability);
        let shared =
            capabilities.map(|own| (own, Assembler::shared_capability(own, &profile.gpus))).collect();
        Self { assembler, shared, done: BTreeMap::new(), unknown: BTreeSet::new() }
    }

    /// The use whose cubin serves this one.
    pub fn shared(&self, (kernel, capability): &Use) -> Use {
        (*kernel, self.shared[capability])
    }

    pub fn is_tried(&self, used: &Use) -> bool {
        self.assembler.is_none() || self.done.contains_key(&self.shared(used))
    }

    pub fn get(&self, used: &Use) -> Option<&(Target, Assembled)> {
        self.done.get(&self.shared(used))?.as_ref()
    }

    /// Assembles those that have not been tried, and returns the [shared](Self::shared) uses of them.
    pub fn assemble(&mut self, uses: BTreeSet<Use>, progress: &Progress) -> Result<BTreeSet<Use>> {
        let new = uses.iter().filter(|used| !self.is_tried(used)).map(|used| self.shared(used));
        let new = Vec::from_iter(new.collect::<BTreeSet<_>>());
        let Some(assembler) = self.assembler.filter(|_| !new.is_empty()) else { return Ok(BTreeSet::new()) };
        progress.stage("Assembling", new.len());
        let assemble = |(kernel, capability): &Use| {
            let kernel = LaunchBundle::kernel(kernel);
            progress.working_on(&kernel.entry);
            let target = Assembler::target(kernel.target, *capability);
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
