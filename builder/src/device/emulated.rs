//! The runtime's driver, on the emulator.

use std::cell::{Cell, RefCell};

use kernelpack::{
    Buffer, DriverError, Gpu, Plan,
    driver::{Driver, EncodedTensorMap, Geometry, Image, Launcher, MapArguments, MapTraversal},
};
use kernelpack_emulator::{
    self as emulator, Attributes, Counters, FaultKind, Im2col, Kernel, Launch, Module, Options, TensorMap,
};

use super::Memory;
use crate::{Context, Error, Result};

/// The host holds a copy of every buffer, so its memory runs out first.
const MEMORY_BYTES: u64 = 1 << 40;
/// `CUDA_ERROR_UNKNOWN`. The emulator's message says far more than any code.
const ERROR_CODE: u32 = 999;
/// A launch that is beyond its budget still gets one of so many parts of it.
const SAMPLE_PART: u64 = 64;
/// The most blocks that run between two looks at the budget.
const BATCH_BLOCKS: u64 = 1 << 14;
/// Starting a block takes about as long as so many warp instructions.
const BLOCK_STEPS: u64 = 8;

/// A GPU for the emulator to play, and how.
#[derive(Clone, Debug)]
pub struct Emulator {
    /// Its properties.
    pub gpu: Gpu,
    /// The options of every launch.
    pub options: Options,
}

/// One launch on the emulator.
#[derive(Clone, Debug)]
pub struct Launched {
    /// The kernel's entry point.
    pub entry: String,
    /// Its grid, block and shared memory.
    pub geometry: Geometry,
    /// What it did.
    pub counters: Counters,
}

impl Emulator {
    pub(crate) const NAME: &str = "the emulator";

    /// With the hazard checks on.
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, options: Options::default() }
    }

    /// An error unless it knows every instruction of a module.
    pub(crate) fn read(&self, ptx: &[u8]) -> Result<()> {
        self.machine().parse(&String::from_utf8_lossy(ptx)).map(drop).map_err(Error::failed)
    }

    pub(crate) fn machine(&self) -> Machine {
        let Gpu { capability, multiprocessors, shared_bytes, .. } = self.gpu;
        let device = emulator::Device::new(emulator::Gpu {
            capability: (capability.major.into(), capability.minor.into()),
            multiprocessors,
            shared_bytes_per_block: shared_bytes,
            memory_bytes: MEMORY_BYTES,
        });
        Machine {
            device: device.into(),
            options: self.options.clone(),
            sampled_blocks: None,
            budget: None,
            progress: Cell::default(),
            launches: RefCell::default(),
        }
    }
}

/// The blocks of a call that have run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Blocks {
    #[default]
    All,
    /// The first and the last of its only launch.
    Ends,
    /// So few that what they wrote means nothing.
    Few,
}

/// How far a machine has come on its budget of warp instructions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub blocks: Blocks,
    pub spent_steps: u64,
    /// About what all blocks of the launches that it began would take.
    pub needed_steps: u64,
}

/// An emulated GPU with its memory.
pub(crate) struct Machine {
    device: RefCell<emulator::Device>,
    options: Options,
    sampled_blocks: Option<u64>,
    budget: Option<u64>,
    progress: Cell<Progress>,
    launches: RefCell<Vec<Launched>>,
}

impl Machine {
    /// One that runs only so many blocks of each launch.
    pub fn sampling(self, sampled_blocks: Option<u64>) -> Self {
        Self { sampled_blocks, ..self }
    }

    /// One that gives up on a call once that is seen to need more than so many warp instructions.
    pub fn within(self, budget: Option<u64>) -> Self {
        Self { budget, ..self }
    }

    pub fn progress(&self) -> Progress {
        self.progress.get()
    }

    /// Launches a plan of a user's operation, with the name and the bytes of each constant.
    pub fn call(
        launcher: &Launcher<Self>,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        constants: &[(String, Vec<u8>)],
    ) -> Result<()> {
        let bytes = plan.workspace_bytes();
        let workspace = Buffer::workspace(launcher.driver().alloc(bytes.max(1) as u64)?, bytes);
        // SAFETY: the emulator checks every access.
        unsafe {
            for (name, bytes) in constants {
                launcher.set_constant(&(), plan.call().signature, name, bytes).map_err(Error::failed)?;
            }
            launcher.launch(&(), plan, buffers, Some(workspace)).map_err(Error::failed)
        }
    }

    /// A GPU may well run what fails here, so the message blames neither the kernel nor a driver.
    fn parse(&self, ptx: &str) -> Result<Module, String> {
        Module::parse(ptx, self.device.borrow().gpu()).map_err(|error| match &error {
            emulator::Error::Ptx { line, .. } => {
                let words = ptx
                    .lines()
                    .nth((*line as usize).saturating_sub(1))
                    .unwrap_or_default()
                    .split_whitespace();
                format!(
                    "the emulator lacks `{}`, or it is not valid ({error})",
                    Vec::from_iter(words).join(" ")
                )
            }
            _ => error.to_string(),
        })
    }

    /// Runs clusters from both ends of the grid inwards, for as long as the rest promise to fit in the budget.
    fn launch_within(
        &self,
        budget: u64,
        kernel: &Kernel,
        launch: &Launch,
        attributes: Attributes,
    ) -> Result<Counters, emulator::Error> {
        let (before, mut counters) = (self.progress.get(), Counters::default());
        if before.blocks != Blocks::All {
            self.progress.set(Progress { blocks: Blocks::Few, ..before });
            return Ok(counters);
        }
        let cluster = self.device.borrow().check_cluster(kernel, launch.grid, attributes.cluster)?;
        let [x, y, z] = [0, 1, 2].map(|axis| u64::from(launch.grid[axis] / cluster[axis]));
        let (clusters, ranks) = (x * y * z, u64::from(cluster.iter().product::<u32>()));
        let (all, mut now) = (clusters * ranks, before);
        let first_block = |turn: u64| {
            let index = if turn.is_multiple_of(2) { turn / 2 } else { clusters - 1 - turn / 2 };
            let place = [index % x, index / x % y, index / x / y];
            [0, 1, 2].map(|axis| place[axis] as u32 * cluster[axis])
        };
        while counters.blocks < all && now.blocks == Blocks::All {
            let done = counters.blocks / ranks;
            let turns = done..clusters.min(done + done.clamp(2, BATCH_BLOCKS / ranks));
            let (blocks, step_limit) = (Some(turns.map(first_block).collect()), budget / 2);
            match self.device.borrow_mut().launch_with(
                kernel,
                launch,
                attributes,
                &Options { blocks, step_limit, ..self.options },
            ) {
                Err(emulator::Error::Fault(fault)) if fault.kind == FaultKind::Endless => {
                    now = Progress {
                        blocks: Blocks::Few,
                        spent_steps: budget,
                        needed_steps: SAMPLE_PART * budget,
                    };
                    break;
                }
                batch => counters += &batch?,
            }
            let spent = counters.total.instructions.total() + BLOCK_STEPS * counters.blocks;
            now.spent_steps = before.spent_steps + spent;
            now.needed_steps =
                (spent / counters.blocks).saturating_mul(all).saturating_add(before.spent_steps);
            if now.needed_steps > budget && spent > budget / SAMPLE_PART && counters.blocks < all {
                now.blocks = if self.launches.borrow().is_empty() { Blocks::Ends } else { Blocks::Few };
            }
        }
        self.progress.set(now);
        Ok(counters)
    }

    fn options_for(&self, grid: [u32; 3]) -> Options {
        let [x, y, z] = grid.map(u128::from);
        let Some(count) = self.sampled_blocks.map(u128::from).filter(|&count| count < x * y * z) else {
            return self.options.clone();
        };
        // One from each of equal stretches, at different places in them, so that not all lie on an edge.
        let stretch = x * y * z / count;
        let indices =
            (0..count).map(|sample| sample * stretch + stretch * ((sample + 1) * 618 % 1000) / 1000);
        let blocks = indices.map(|index| [index % x, index / x % y, index / x / y].map(|along| along as u32));
        Options { blocks: Some(blocks.collect()), ..self.options.clone() }
    }

    pub fn fill(&self, address: u64, bytes: u64, element: &[u8]) -> Result<()> {
        self.device.borrow_mut().fill(address, bytes, element).or_failed("the emulator")
    }

    pub fn take_launches(&self) -> Vec<Launched> {
        self.launches.take()
    }
}

fn failed<E: ToString>(call: &'static str) -> impl Fn(E) -> DriverError {
    move |error| DriverError::new(call, ERROR_CODE, error)
}

impl Driver for Machine {
    type Function = (Module, Kernel);
    type Stream = ();

    unsafe fn load(&self, image: Image<'_>, entry: &str) -> Result<Self::Function, DriverError> {
        const CALL: &str = "loading a kernel into the emulator";
        let Image::Ptx(bytes) = image else { return Err(failed(CALL)("it runs only PTX")) };
        let text = str::from_utf8(bytes).map_err(failed(CALL))?;
        let module = self.parse(text).map_err(failed(CALL))?;
        module.kernel(entry).map(|kernel| (module, kernel)).map_err(failed(CALL))
    }

    fn encode_tensor_map(&self, given: &MapArguments) -> Result<EncodedTensorMap, DriverError> {
        fn first<T: Copy>(count: usize, values: &[T]) -> Vec<T> {
            values.iter().take(count).copied().collect()
        }
        let rank = given.rank;
        let (box_dims, im2col) = match given.traversal {
            MapTraversal::Tiled { box_sizes } => (first(rank, &box_sizes), None),
            MapTraversal::Im2col { lower_corner, upper_corner, channels, pixels } => {
                let [lower_corner, upper_corner] =
                    [lower_corner, upper_corner].map(|corner| first(rank.saturating_sub(2), &corner));
                (Vec::new(), Some(Im2col { lower_corner, upper_corner, channels, pixels }))
            }
        };
        let map = TensorMap {
            data_type: given.data_type,
            address: given.address,
            dims: first(rank, &given.sizes),
            strides: first(rank.saturating_sub(1), &given.stride_bytes),
            box_dims,
            element_strides: first(rank, &given.element_strides),
            interleave: 0,
            swizzle: given.swizzle,
            l2_promotion: given.l2_promotion as u32,
            oob_fill: given.fill as u32,
            im2col,
        };
        map.encode().map(EncodedTensorMap).map_err(failed("encoding a tensor map"))
    }

    unsafe fn launch(
        &self,
        (): &(),
        (_, kernel): &Self::Function,
        geometry: Geometry,
        params: &[&[u8]],
    ) -> Result<(), DriverError> {
        let Geometry { grid, block, shared_bytes, attributes } = geometry;
        let attributes = Attributes { cluster: attributes.cluster, is_dependent: attributes.is_dependent };
        let launch = Launch { grid, block, shared_bytes, params };
        let counters = match self.budget {
            Some(budget) => self.launch_within(budget, kernel, &launch, attributes),
            None => {
                self.device.borrow_mut().launch_with(kernel, &launch, attributes, &self.options_for(grid))
            }
        };
        let counters = counters.map_err(failed("an emulated launch"))?;
        self.launches.borrow_mut().push(Launched { entry: kernel.name().to_owned(), geometry, counters });
        Ok(())
    }

    unsafe fn zero(&self, (): &(), address: u64, bytes: usize) -> Result<(), DriverError> {
        self.device.borrow_mut().fill(address, bytes as u64, &[0]).map_err(failed("an emulated memset"))
    }

    unsafe fn write_symbol(
        &self,
        (): &(),
        (module, _): &Self::Function,
        name: &str,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        let mut device = self.device.borrow_mut();
        match device.variable(module, name) {
            Err(emulator::Error::NotFound(_)) => Ok(()),
            found => found
                .and_then(|(address, _)| device.write(address, bytes))
                .map_err(failed("setting a constant")),
        }
    }
}

impl Memory for Machine {
    /// The emulator checks every access against the allocation's exact end.
    const GUARD_BYTES: usize = 0;

    fn alloc(&self, bytes: u64) -> Result<u64> {
        self.device.borrow_mut().alloc(bytes).or_failed("the emulator")
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match bytes {
            [] => Ok(()),
            _ => self.device.borrow_mut().write(address, bytes).or_failed("the emulator"),
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match bytes {
            [] => Ok(()),
            _ => self.device.borrow().read(address, bytes).or_failed("the emulator"),
        }
    }
}
