//! One configuration to verify, and the order in which a pack's are.

use std::{cmp::Reverse, collections::BTreeSet};

use kernelpack::{
    DType, Gpu, Pack,
    format::{Configuration, Contract, Filter, Kernel, Launch, SignatureParts, TableEntry, Value},
};
use serde::{Deserialize, Serialize};

use super::repeat;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, Loaded},
    operation::Scrutiny,
    ops,
    pack::current_candidate,
    support::Digest,
};

/// How a configuration is verified. By default it runs as an application would run it, on small problems.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Method {
    /// Withhold the cubins, so that the driver compiles the PTX.
    pub as_ptx: bool,
    /// Take only the tensor-core kernels, and run each so many times on a problem that fills the GPU.
    pub repeats: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub signature: String,
    pub configuration: Configuration,
    /// That of its table.
    contract: Contract,
    /// The GPU of its table.
    pub tuned: Gpu,
    /// Whether it is the first of its kernel.
    thorough: bool,
}

/// What came of a task that did not fail.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Passed {
    pub problems: usize,
    /// `None` on the emulator.
    pub loaded: Option<Loaded>,
    pub may_truncate: bool,
    /// What the comparison of a user's kernel did not show.
    pub caveats: Vec<String>,
}

/// Any start of the list says most about the pack: each kernel comes once before any comes twice, and the tables
/// take turns, the richest first, with their most valuable kernels.
pub(super) fn all(pack: &Pack, filter: &Filter, method: Method) -> Result<Vec<Task>> {
    let (directory, mut tasks) = (pack.directory(), Vec::new());
    let gpu_of = |entry: &TableEntry| &directory.gpus[usize::from(entry.gpu)];
    let (mut seen, mut kernels) = (BTreeSet::new(), BTreeSet::new());
    let wanted = directory.tables.iter().enumerate();
    for (index, entry) in wanted.filter(|(_, entry)| filter.takes(&entry.signature, &gpu_of(entry).name)) {
        let (operation, tuned) = (ops::for_table(pack, &entry.signature)?, gpu_of(entry).properties);
        let table = pack.table(index).map_err(Error::input)?;
        let kernel = |at: u16| table.configurations[usize::from(at)].main_kernel();
        // A ladder starts with the general kernel, which an application seldom runs.
        let mut ladder: Vec<_> = table.evidence.ladder.iter().map(|&(at, _)| kernel(at)).collect();
        ladder.rotate_left(table.evidence.ladder.len().min(1));
        let is_new = |one: &&Configuration| seen.insert(Digest::of(&(&entry.signature, one.unverified())));
        for configuration in table.configurations.iter().filter(is_new) {
            let turn = ladder.iter().take_while(|&&other| other != configuration.main_kernel()).count();
            let thorough = kernels.insert(configuration.main_kernel());
            let task = Task {
                signature: entry.signature.clone(),
                configuration: configuration.clone(),
                contract: entry.contract.clone(),
                tuned,
                thorough,
            };
            if method.repeats.is_none()
                || repeat::call(operation.as_ref(), &task, &tuned, 1).is_some() && thorough
            {
                tasks.push(((!thorough, turn, Reverse(ladder.len())), task));
            }
        }
    }
    if seen.is_empty() && !directory.tables.is_empty() {
        let tables = directory.tables.iter().map(|entry| (&entry.signature[..], &gpu_of(entry).name[..]));
        return Err(Error::input(Filter::refusal(tables)));
    }
    tasks.sort_by_key(|(order, _)| *order);
    Ok(tasks.into_iter().map(|(_, task)| task).collect())
}

/// Whether a GPU can run a configuration of a pack with these kernels.
pub(super) fn runs_on<Image>(configuration: &Configuration, kernels: &[Kernel<Image>], gpu: &Gpu) -> bool {
    let has_room = |launch: &Launch| match launch.shared_bytes {
        Value::Const(bytes) => bytes <= gpu.shared_bytes.into(),
        Value::Var(_) => true,
    };
    configuration
        .launches()
        .all(|launch| has_room(launch) && kernels[launch.kernel as usize].target.ptx_runs_on(gpu.capability))
}

impl Task {
    /// On a GPU this may hang, or ruin the process's context.
    pub fn run(&self, pack: &Pack, device: &Device, method: Method) -> Result<Passed> {
        let operation = ops::for_table(pack, &self.signature)?;
        let mut bundle = LaunchBundle::extract(pack, &self.configuration)?;
        bundle.contracts = vec![(self.signature.clone(), self.contract.clone())];
        bundle.may_truncate = SignatureParts::of(&self.signature).parse_dtype() == Some(DType::Tf32)
            && current_candidate(pack, operation.as_ref(), &self.configuration, &self.tuned)?.is_none();
        if method.as_ptx {
            bundle.kernels.iter_mut().for_each(|kernel| kernel.cubins.clear());
        }
        let problems = match (method.repeats, device) {
            (None, _) => operation.verify(&bundle, device, Scrutiny { is_thorough: self.thorough, seed: 0 }),
            (Some(runs), Device::Attached(attached)) => {
                repeat::run(operation.as_ref(), self, &bundle, attached, runs).map(|()| 1)
            }
            (Some(_), Device::Emulated(_)) => Err(Error::input("only a GPU can be filled")),
        };
        let loaded = device.take_loaded();
        let (problems, may_truncate) = (problems?, bundle.may_truncate);
        let caveats = operation.caveats(&[bundle])?;
        let caveats = caveats.iter().map(|caveat| format!("{}: {caveat}", self.signature)).collect();
        Ok(Passed { problems, loaded, may_truncate, caveats })
    }
}
