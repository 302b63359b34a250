//! The cubins of the kernels that may go into a pack.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    Capability,
    format::{Kernel, Target},
};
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
    /// By the capability that is built for. `None` where no assembler takes the kernel.
    done: BTreeMap<Use, Option<(Target, Assembled)>>,
    noted: BTreeSet<String>,
}

impl<'a> MachineCode<'a> {
    pub fn new(profile: &Profile, assembler: Option<&'a Assembler>) -> Self {
        let capabilities = profile.gpus.iter().map(|gpu| properties(gpu).capability);
        let shared =
            capabilities.map(|own| (own, Assembler::shared_capability(own, &profile.gpus))).collect();
        Self { assembler, shared, done: BTreeMap::new(), noted: BTreeSet::new() }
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
            let note = remark(assembler, &kernel, target, assembled.is_some());
            Ok((assembled.map(|assembled| (target, assembled)), note))
        };
        let results = new.par_iter().with_max_len(1).map(assemble).collect::<Result<Vec<_>>>()?;
        for (&used, (code, note)) in new.iter().zip(results) {
            note.filter(|note| self.noted.insert(note.clone())).inspect(|note| progress.note(note));
            self.done.insert(used, code);
        }
        Ok(new.into_iter().collect())
    }
}

/// Why a kernel has no cubin, or has one from another assembler.
fn remark(usual: &Assembler, kernel: &Kernel<Vec<u8>>, target: Target, has_cubin: bool) -> Option<String> {
    let (version, (major, minor)) = (usual.version(), kernel.cuda);
    let too_old = format!("some PTX is that of CUDA {major}.{minor}, which ptxas {version} cannot read");
    match usual.for_kernel(kernel).map(Assembler::version) {
        None => Some(format!(
            "{too_old}, so it gets no cubins; put a newer ptxas on PATH, or compile for an older version"
        )),
        Some(own) if !has_cubin => {
            Some(format!("ptxas {own} cannot assemble for {target}, so that GPU gets PTX"))
        }
        Some(own) => (own != version).then(|| {
            format!("{too_old}; its cubins are from ptxas {own}, and need a driver of that major version")
        }),
    }
}
