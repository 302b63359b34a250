//! An emulated GPU: its memory, and launches on it.

use std::collections::BTreeMap;

use crate::error::{Error, require};
use crate::memory::Memory;
use crate::module::Variables;
use crate::{Counters, Kernel, Module, grid};

/// The properties of a GPU that decide what runs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The compute capability, major and minor.
    pub capability: (u32, u32),
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most shared memory that a block can opt in to, static and dynamic together.
    pub shared_bytes_per_block: u32,
    /// The size of global memory. Only what is written takes memory on the host.
    pub memory_bytes: u64,
}

impl Gpu {
    /// The largest grid.
    pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
    /// The largest extents of a block.
    pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
    /// The most threads in a block.
    pub const MAX_THREADS: u32 = 1024;
    /// The shared memory that a kernel may use without opting in to more.
    pub const DEFAULT_SHARED_BYTES: u32 = 48 * 1024;
    /// The blocks that a cluster may have unless its kernel opts in to more.
    pub const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

    /// The most blocks that a kernel can opt in to for a cluster; 0 on a GPU without clusters.
    pub fn max_cluster_blocks(&self) -> u32 {
        match self.capability {
            (..9, _) => 0,
            (9 | 10, _) => 16,
            _ => Self::PORTABLE_CLUSTER_BLOCKS,
        }
    }
}

/// The geometry and arguments of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The little-endian bytes of each parameter, exactly as many as the kernel declares.
    pub params: &'a [&'a [u8]],
}

/// What `cuLaunchKernelEx` adds to a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    /// The blocks of a cluster along x, y and z.
    pub cluster: Option<[u32; 3]>,
    /// Whether it may overlap the launch before it, until `griddepcontrol.wait`.
    pub is_dependent: bool,
}

/// How a launch is emulated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether to look for races, unwritten data, data in flight and missing fences. On by default.
    /// Bounds, alignment and deadlocks are always checked.
    pub hazards: bool,
    /// Decides the order of the blocks, and of the warps in each.
    pub seed: u64,
    /// Runs only these blocks of the grid, each with the rest of its cluster.
    pub blocks: Option<Vec<[u32; 3]>>,
    /// The warp instructions after which a block counts as endless; 2^28 by default.
    pub step_limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { hazards: true, seed: 0, blocks: None, step_limit: 1 << 28 }
    }
}

/// One emulated GPU. Devices share nothing, so any number can work at once.
pub struct Device {
    gpu: Gpu,
    memory: Memory,
    /// The addresses of each module's variables, which are allocated on first use.
    variables: BTreeMap<u64, Vec<u64>>,
}

impl Device {
    /// A device with empty memory.
    pub fn new(gpu: Gpu) -> Self {
        Self::with_ordinal(gpu, 0)
    }

    /// One of up to 32 devices whose addresses differ, so that a pointer to one is invalid on the others.
    pub fn with_ordinal(gpu: Gpu, ordinal: u8) -> Self {
        Self { gpu, memory: Memory::new(gpu.memory_bytes, ordinal), variables: BTreeMap::new() }
    }

    /// The GPU that this device plays.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The memory that is not allocated.
    pub fn free_bytes(&self) -> u64 {
        self.memory.free_bytes
    }

    /// Allocates exactly this many bytes of `0xFF`, aligned to 256, and returns their address.
    pub fn alloc(&mut self, bytes: u64) -> Result<u64, Error> {
        self.memory.alloc(bytes)
    }

    /// Frees the allocation that starts at this address.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        self.memory.free(address)
    }

    /// Checks that one allocation holds all of these bytes.
    pub fn check_range(&self, address: u64, bytes: u64) -> Result<(), Error> {
        self.memory.range(address, bytes).map(drop)
    }

    /// Copies from the device.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        self.memory.range(address, bytes.len() as u64).map(|found| found.read(address, bytes))
    }

    /// Copies to the device.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.memory.range(address, bytes.len() as u64).map(|found| found.write(address, bytes))
    }

    /// Repeats a pattern of 1, 2, 4 or 8 bytes through `bytes` bytes. A large fill takes almost no time or memory.
    pub fn fill(&mut self, address: u64, bytes: u64, pattern: &[u8]) -> Result<(), Error> {
        self.memory.fill(address, bytes, pattern)
    }

    /// The address and size of a module's `.global` or `.const` variable.
    pub fn variable(&mut self, module: &Module, name: &str) -> Result<(u64, u64), Error> {
        let list = &module.variables.list;
        let index = list.iter().position(|v| v.name == name).ok_or_else(|| Error::NotFound(name.into()))?;
        Ok((self.place(&module.variables)?[index], list[index].bytes))
    }

    /// Frees a module's variables.
    pub fn unload(&mut self, module: &Module) -> Result<(), Error> {
        self.variables.remove(&module.variables.id).into_iter().flatten().try_for_each(|at| self.free(at))
    }

    fn place(&mut self, variables: &Variables) -> Result<Vec<u64>, Error> {
        if let Some(addresses) = self.variables.get(&variables.id) {
            return Ok(addresses.clone());
        }
        let addresses = variables.list.iter().map(|variable| self.alloc(variable.bytes));
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        for (variable, &address) in variables.list.iter().zip(&addresses) {
            let mut initial = variable.initial.clone();
            variable.relocations.iter().for_each(|place| place.apply(addresses[place.symbol], &mut initial));
            self.fill(address, variable.bytes, &[0])?;
            self.write(address, &initial)?;
        }
        if !addresses.is_empty() {
            self.variables.insert(variables.id, addresses.clone());
        }
        Ok(addresses)
    }

    /// Checks a launch against the limits of the GPU and of the kernel, without running it.
    pub fn check_launch(&self, kernel: &Kernel, launch: &Launch) -> Result<(), Error> {
        let (program, name) = (&kernel.program, kernel.name());
        let Launch { grid, block, shared_bytes, params } = *launch;
        program.target.check(&self.gpu)?;
        for (what, extents, limits) in [("grid", grid, Gpu::MAX_GRID), ("block", block, Gpu::MAX_BLOCK)] {
            let fits = extents.iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(extent));
            require!(fits, "`{name}`: the {what} {extents:?} is not between [1, 1, 1] and {limits:?}");
        }
        let (threads, most) = (block.iter().product::<u32>(), kernel.max_threads());
        require!(threads <= most, "`{name}`: a block of {threads} threads is above the limit of {most}");
        if let Some(required) = program.limits.required_block {
            require!(block == required, "`{name}`: the block {block:?} is not its .reqntid {required:?}");
        }
        let shared = u64::from(kernel.static_shared_bytes()) + u64::from(shared_bytes);
        let most = self.gpu.shared_bytes_per_block;
        require!(
            shared <= most.into(),
            "`{name}`: {shared} bytes of shared memory are above the GPU's {most}"
        );
        let (given, declared) = (params.len(), program.params.len());
        require!(given == declared, "`{name}` takes {declared} parameters, not {given}");
        for (index, (value, size)) in params.iter().zip(kernel.param_sizes()).enumerate() {
            require!(
                value.len() == size,
                "`{name}`: parameter {index} has {size} bytes, not {}",
                value.len()
            );
        }
        Ok(())
    }

    /// The blocks of each cluster along x, y and z, checked: those that the launch asks for, or else the kernel.
    pub fn check_cluster(
        &self,
        kernel: &Kernel,
        grid: [u32; 3],
        asked: Option<[u32; 3]>,
    ) -> Result<[u32; 3], Error> {
        let (name, limits, most) = (kernel.name(), kernel.program.limits, self.gpu.max_cluster_blocks());
        let Some(cluster) = asked.or(limits.required_cluster) else {
            require!(!limits.needs_cluster, "`{name}` is .explicitcluster, so its launch needs a cluster");
            return Ok([1; 3]);
        };
        if let Some(required) = limits.required_cluster {
            require!(
                cluster == required,
                "`{name}`: the cluster {cluster:?} is not its .reqnctapercluster {required:?}"
            );
        }
        require!(most > 0, "`{name}`: clusters need compute capability 9.0");
        let most = most.min(limits.max_cluster_blocks.unwrap_or(most));
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        require!(
            (1..=most).contains(&blocks),
            "`{name}`: the cluster {cluster:?} does not have 1 to {most} blocks"
        );
        let divides = grid.iter().zip(cluster).all(|(extent, blocks)| extent % blocks == 0);
        require!(divides, "`{name}`: the grid {grid:?} is not a multiple of the cluster {cluster:?}");
        Ok(cluster)
    }

    /// Runs a kernel to its end, or to its first fault.
    pub fn launch(&mut self, kernel: &Kernel, launch: &Launch, options: &Options) -> Result<Counters, Error> {
        self.launch_with(kernel, launch, Attributes::default(), options)
    }

    /// [`Self::launch`] in clusters, or as a dependent launch.
    pub fn launch_with(
        &mut self,
        kernel: &Kernel,
        launch: &Launch,
        attributes: Attributes,
        options: &Options,
    ) -> Result<Counters, Error> {
        self.check_launch(kernel, launch)?;
        self.check_cluster(kernel, launch.grid, attributes.cluster)?;
        for block in options.blocks.iter().flatten() {
            let inside = block.iter().zip(launch.grid).all(|(&index, extent)| index < extent);
            require!(inside, "the chosen block {block:?} is outside the grid {:?}", launch.grid);
        }
        let variables = self.place(&kernel.variables)?;
        let attributes =
            Attributes { cluster: attributes.cluster.or(kernel.required_cluster()), ..attributes };
        grid::run(&grid::Grid::new(
            &kernel.program,
            launch,
            attributes,
            options,
            &self.gpu,
            &self.memory,
            variables,
        ))
    }
}
