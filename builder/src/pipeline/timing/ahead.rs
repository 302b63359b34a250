//! Assembles kernels before they are timed, so that the GPU does not wait for `ptxas`.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use kernelpack::{Capability, format::Kernel};
use kernelpack_kernels::KernelId;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{
    Context, Result,
    device::LaunchBundle,
    support::{Progress, lock},
    toolchain::ptxas::Assembler,
};

/// One kernel's run of the assembler, and whether it gave a cubin. That goes into the cache on disk, not into memory.
type Assembly = OnceLock<bool>;

/// The threads that assemble for all of a machine's GPUs.
pub(super) struct Assemblers {
    assembler: Assembler,
    /// Not the global pool, whose short tasks would queue behind minutes of these.
    pool: ThreadPool,
    /// Those that some table still wants.
    runs: Mutex<BTreeMap<(KernelId, Capability), Weak<Assembly>>>,
    has_said_unknown: AtomicBool,
}

impl Assemblers {
    /// Leaves a core for each GPU's worker.
    pub fn new(assembler: &Assembler, gpus: usize) -> Result<Self> {
        let threads = thread::available_parallelism().map_or(1, usize::from).saturating_sub(gpus).max(1);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build().or_failed("cannot start threads")?;
        Ok(Self {
            assembler: assembler.clone(),
            pool,
            runs: Mutex::default(),
            has_said_unknown: false.into(),
        })
    }
}

impl Drop for Assemblers {
    /// Waits for the runs that have begun, which would otherwise outlive the program and leave their files.
    fn drop(&mut self) {
        self.pool.broadcast(|_| ());
    }
}

/// The kernels that one table has asked for. Those that have not begun when it is dropped never do.
pub(crate) struct Ahead<'a> {
    assemblers: &'a Assemblers,
    /// What the pack's cubins will be for.
    capability: Capability,
    wanted: BTreeMap<KernelId, Arc<Assembly>>,
}

/// A failure shows when the cubin is fetched.
fn assemble(run: &Assembly, assembler: &Assembler, kernel: &KernelId, capability: Capability) {
    run.get_or_init(|| {
        let kernel = LaunchBundle::kernel(kernel);
        matches!(assembler.assemble(&kernel, Assembler::target(kernel.target, capability)), Ok(Some(_)))
    });
}

impl<'a> Ahead<'a> {
    pub(super) fn new(assemblers: &'a Assemblers, capability: Capability) -> Self {
        Self { assemblers, capability, wanted: BTreeMap::new() }
    }

    /// Queues the kernels that are new, in this order.
    pub fn foresee(&mut self, kernels: impl IntoIterator<Item = KernelId>) {
        let Self { assemblers, capability, .. } = *self;
        let mut runs = lock(&assemblers.runs);
        for kernel in kernels {
            let known = runs.entry((kernel, capability)).or_default();
            let run = known.upgrade().unwrap_or_else(|| {
                let (run, assembler) = (Arc::default(), assemblers.assembler.clone());
                let wanted = Arc::downgrade(&run);
                *known = wanted.clone();
                assemblers.pool.spawn_fifo(move || {
                    wanted.upgrade().inspect(|run| assemble(run, &assembler, &kernel, capability));
                });
                run
            });
            self.wanted.insert(kernel, run);
        }
    }

    pub(super) fn has_cubin(&self, kernel: &KernelId) -> bool {
        self.wanted.get(kernel).is_some_and(|run| run.get() == Some(&true))
    }

    pub(super) fn version(&self) -> &str {
        self.assemblers.assembler.version()
    }

    /// Gives a kernel the cubin that a pack would have, so that the code that is timed is the code that ships.
    pub(super) fn add_cubin(
        &self,
        id: &KernelId,
        kernel: &mut Kernel<Vec<u8>>,
        progress: &Progress,
    ) -> Result<()> {
        let Assemblers { assembler, has_said_unknown, .. } = self.assemblers;
        // Waits for the kernel's run, or does it now if it has not begun.
        self.wanted.get(id).inspect(|run| assemble(run, assembler, id, self.capability));
        let target = Assembler::target(kernel.target, self.capability);
        match assembler.assemble(kernel, target)? {
            Some(assembled) => kernel.cubins.push((target, assembled.cubin)),
            None if has_said_unknown.swap(true, Relaxed) => {}
            None => progress.note(format_args!(
                "ptxas {} cannot assemble for {target}, so the PTX is tuned as the driver compiles it; \
                 KERNELPACK_PTXAS can name a newer ptxas",
                assembler.version()
            )),
        }
        Ok(())
    }
}

impl Drop for Ahead<'_> {
    fn drop(&mut self) {
        self.wanted.clear();
        let mut runs = lock(&self.assemblers.runs);
        runs.retain(|_, run| run.strong_count() > 0);
    }
}
