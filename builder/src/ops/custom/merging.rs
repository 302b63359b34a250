//! One user's operation from two packs.
//!
//! Each pack has the reference as PTX for its own oldest GPU, so two packs of one profile differ in it. Whether
//! their references mean the same is found by running them, and the merged pack keeps the one that all GPUs run.

use kernelpack::{
    Gpu, Pack,
    format::{Interface, Kernel, Target},
};

use super::testing::{self, Tester, Tests};
use crate::{
    Context, Error, Result,
    device::{Device, Emulator, LaunchBundle},
    support::Digest,
};

/// What a pack holds of a user's operation besides tables and kernels.
pub(crate) struct Definition {
    interface: Interface,
    tests: Tests,
}

impl Definition {
    pub fn read(interface: Interface, tests: &[u8]) -> Result<Self> {
        Ok(Self { tests: Tests::read(&interface, tests)?, interface })
    }

    pub fn packed(self) -> Result<(Interface, Vec<u8>)> {
        Ok((self.interface, serde_json::to_vec(&self.tests).or_failed("cannot store the tests")?))
    }

    /// Takes in an `earlier` definition, as far as it is the same, for a pack with tables for these GPUs. Returns
    /// what the two differ in, if anything.
    pub fn absorb(&mut self, earlier: &Self, gpus: &[Gpu]) -> Option<&'static str> {
        if self.interface != earlier.interface {
            return Some("its arguments or dimensions");
        }
        if !self.agrees_with(earlier, gpus) {
            return Some("the results of its reference");
        }
        let choices = [&self.tests, &earlier.tests].map(|tests| tests.reference.clone());
        let portable = choices.clone().map(|reference| without_specific_targets(reference?, gpus));
        let runs_on_all = |(_, kernels): &(_, Vec<_>)| gpus.iter().all(|gpu| run_on(kernels, gpu));
        match choices.into_iter().chain(portable).flatten().find(runs_on_all) {
            None if self.tests.reference.is_some() => {
                return Some("its reference, and neither runs on all the GPUs");
            }
            reference => self.tests.reference = reference,
        }
        let [ours, theirs] =
            [&self.tests, &earlier.tests].map(|one| Digest::of(&(&one.data, &one.tolerances, &one.examples)));
        if ours != theirs {
            return Some("its test data or tolerances");
        }
        self.tests.add_listed(&self.interface, &earlier.tests.listed);
        None
    }

    /// Whether a table of another definition's pack is right by this one too.
    pub fn accepts(&self, pack: &Pack, table: usize) -> Result<bool> {
        let (directory, tester) = (pack.directory(), self.tester());
        let device = lenient(directory.gpus[usize::from(directory.tables[table].gpu)].properties);
        let is_right = |bundle: LaunchBundle| {
            bundle.interfaces.contains(&self.interface) && tester.verify(&bundle, &device).is_ok()
        };
        let configurations = pack.table(table).map_err(Error::input)?.configurations;
        configurations
            .iter()
            .try_fold(true, |all, one| Ok(all && is_right(LaunchBundle::extract(pack, one)?)))
    }

    fn tester(&self) -> Tester {
        Tester::new(self.interface.clone().into(), self.tests.clone())
    }

    /// Whether the other's reference passes for a configuration of this one, on the shapes of both. Where the
    /// emulator cannot run both, their names and launches must do.
    fn agrees_with(&self, other: &Self, gpus: &[Gpu]) -> bool {
        let (Some(ours), Some(theirs)) = (&self.tests.reference, &other.tests.reference) else {
            return self.tests.reference.is_none() && other.tests.reference.is_none();
        };
        let [ours, theirs] = [ours, theirs]
            .map(|one| without_specific_targets(one.clone(), gpus).unwrap_or_else(|| one.clone()));
        let can_run = |gpu: &&Gpu| {
            ours.1.iter().chain(&theirs.1).all(|one| Emulator::new(**gpu).read(one.ptx.as_bytes()).is_ok())
        };
        match gpus.iter().find(can_run) {
            _ if ours == theirs => true,
            Some(&gpu) => {
                let mut tests = Tests { reference: Some(ours), examples: Vec::new(), ..self.tests.clone() };
                tests.add_listed(&self.interface, &other.tests.listed);
                let tester = Tester::new(self.interface.clone().into(), tests);
                tester.verify(&testing::bundle(&self.interface, theirs), &lenient(gpu)).is_ok()
            }
            None => {
                ours.0 == theirs.0
                    && ours.1.iter().map(|one| &one.entry).eq(theirs.1.iter().map(|one| &one.entry))
            }
        }
    }
}

/// The emulator without its hazard checks, which a kernel that was checked on a GPU need not pass.
fn lenient(gpu: Gpu) -> Device {
    let mut emulator = Emulator::new(gpu);
    emulator.options.hazards = false;
    Device::Emulated(emulator)
}

fn run_on(kernels: &[Kernel<String>], gpu: &Gpu) -> bool {
    kernels.iter().all(|kernel| kernel.target.ptx_runs_on(gpu.capability))
}

/// A reference for `sm_90a` as one for `sm_90`, which later GPUs run too. The emulator refuses it if it does use
/// an instruction of the former.
fn without_specific_targets(mut reference: testing::Reference, gpus: &[Gpu]) -> Option<testing::Reference> {
    for kernel in reference.1.iter_mut().filter(|kernel| kernel.target.specific) {
        let plain = Target { specific: false, ..kernel.target };
        kernel.ptx =
            kernel.ptx.replacen(&format!(".target {}", kernel.target), &format!(".target {plain}"), 1);
        kernel.target = plain;
        let newest = gpus.iter().max_by_key(|gpu| gpu.capability)?;
        Emulator::new(*newest).read(kernel.ptx.as_bytes()).ok()?;
    }
    Some(reference)
}
