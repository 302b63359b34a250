//! Parsed modules and their kernels.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::program::Program;
use crate::syntax::{self, Relocation, Space};
use crate::{Error, Gpu, decode};

/// A `.global` or `.const` variable.
pub(crate) struct Variable {
    pub name: String,
    pub bytes: u64,
    pub initial: Vec<u8>,
    /// The addresses in it, each of the variable with that index.
    pub relocations: Vec<Relocation<usize>>,
}

pub(crate) struct Variables {
    /// Tells the modules on a device apart.
    pub id: u64,
    pub list: Vec<Variable>,
}

/// A PTX module, with every instruction checked and decoded.
#[derive(Clone)]
pub struct Module {
    version: (u32, u32),
    kernels: Vec<Kernel>,
    pub(crate) variables: Arc<Variables>,
}

impl Module {
    /// Reads PTX text. It refuses what it does not know, and what the GPU, the `.target` or the `.version` lacks.
    pub fn parse(ptx: &str, gpu: &Gpu) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let source = syntax::parse(ptx)?;
        source.target.check(gpu)?;
        let globals = decode::Globals::new(&source, ptx.len());
        let list = source.variables.iter().filter(|v| v.space != Space::Shared).map(|variable| {
            let (initial, relocations) = globals.link(variable)?;
            Ok(Variable { name: variable.name.into(), bytes: variable.bytes, initial, relocations })
        });
        let list = list.collect::<Result<_, Error>>()?;
        let variables = Arc::new(Variables { id: NEXT_ID.fetch_add(1, Relaxed), list });
        let kernel = |entry| {
            let program = Arc::new(decode::program(&source, &globals, entry)?);
            Ok(Kernel { program, variables: variables.clone() })
        };
        let kernels = source.entries.iter().map(kernel).collect::<Result<_, Error>>()?;
        Ok(Self { version: source.target.version, kernels, variables })
    }

    /// The declared PTX ISA version, major and minor.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The kernel with this `.entry` name.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        self.kernels.iter().find(|k| k.name() == name).cloned().ok_or_else(|| Error::NotFound(name.into()))
    }

    /// Every kernel, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }
}

/// An entry point of a module. Cloning it is cheap.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) program: Arc<Program>,
    pub(crate) variables: Arc<Variables>,
}

impl Kernel {
    /// The `.entry` name.
    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// The size of each parameter in bytes.
    pub fn param_sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.program.params.iter().map(|place| place.len())
    }

    /// The shared memory that the kernel's own variables take.
    pub fn static_shared_bytes(&self) -> u32 {
        self.program.static_shared_bytes
    }

    /// The local memory of each thread.
    pub fn local_bytes(&self) -> u32 {
        self.program.local_bytes
    }

    /// The blocks of a cluster along x, y and z, if the kernel fixes them.
    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        self.program.limits.required_cluster
    }

    /// The most threads that a block may have.
    pub fn max_threads(&self) -> u32 {
        let limits = &self.program.limits;
        let declared = limits.max_block.or(limits.required_block).unwrap_or([Gpu::MAX_THREADS, 1, 1]);
        declared.into_iter().fold(1, u32::saturating_mul).min(Gpu::MAX_THREADS)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Module").field(&self.kernels).finish()
    }
}
