//! Joins tables and kernels into a pack.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::{Contents, Table, TunedGpu};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use super::{
    finalists::SignatureTables,
    machine_code::{MachineCode, Use},
    tables::Fitted,
};
use crate::{Result, device::LaunchBundle, input::gpu::properties, pipeline::profile::Profile};

/// `fitted` has each signature's tables.
pub(super) fn link(
    profile: &Profile,
    signatures: &[SignatureTables],
    fitted: &[Vec<Fitted>],
    code: &MachineCode,
    notes: BTreeMap<String, String>,
) -> Result<Contents> {
    let tables = signatures.iter().flat_map(|signature| &signature.tables).zip(fitted.iter().flatten());
    // Kernels sort so that alike ones stand side by side, and so share a frame.
    let mut uses = BTreeMap::<KernelId, BTreeSet<Use>>::new();
    for ((_, swept), fitted) in tables.clone() {
        for kernel in fitted.candidates.iter().flat_map(|candidate| &candidate.recipe.kernels) {
            uses.entry(*kernel)
                .or_default()
                .insert(code.shared(&(*kernel, swept.subject.properties.capability)));
        }
    }
    let order: Vec<KernelId> = uses.keys().copied().collect();
    let kernel = |id: &KernelId| {
        let mut kernel = LaunchBundle::kernel(id);
        let cubins = uses[id].iter().filter_map(|used| code.get(used)).filter(|_| profile.cubins);
        kernel.cubins.extend(cubins.map(|(target, assembled)| (*target, assembled.cubin.clone())));
        kernel
    };
    let own = signatures.iter().filter_map(|signature| signature.job.operation.definition().transpose());
    let mut operations = own.collect::<Result<Vec<_>>>()?;
    operations.sort_by_key(|(interface, _)| interface.name);
    Ok(Contents {
        notes,
        gpus: profile
            .gpus
            .iter()
            .map(|gpu| TunedGpu { name: gpu.name.clone(), properties: properties(gpu) })
            .collect(),
        tables: tables
            .map(|((gpu, swept), fitted)| {
                (swept.subject.signature.clone(), *gpu as u16, renumbered(fitted, &order))
            })
            .collect(),
        kernels: order.par_iter().map(kernel).collect(),
        operations,
    })
}

fn renumbered(fitted: &Fitted, order: &[KernelId]) -> Table {
    let mut table = fitted.table.clone();
    for (configuration, candidate) in table.configurations.iter_mut().zip(&fitted.candidates) {
        let kernels = &candidate.recipe.kernels;
        configuration
            .renumber_kernels(|index| order.partition_point(|id| *id < kernels[index as usize]) as u32);
    }
    table
}
