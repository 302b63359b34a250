//! The runtime's driver, on the emulator.

use std::cell::RefCell;

use kernelpack::{
    DriverError, Gpu,
    driver::{Driver, EncodedTensorMap, Geometry, Image, Tiling},
};
use kernelpack_emulator::{self as emulator, Counters, Kernel, Launch, Module, Options, TensorMap};

use super::Memory;
use crate::{Context, Result};

/// The host holds a copy of every buffer, so its memory runs out first.
const MEMORY_BYTES: u64 = 1 << 40;
/// `CUDA_ERROR_UNKNOWN`. The emulator's message says far more than any code.
const ERROR_CODE: u32 = 999;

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

    /// Whether it knows every instruction of a module.
    pub(crate) fn can_read(&self, ptx: &[u8]) -> bool {
        Module::parse(&String::from_utf8_lossy(ptx), self.machine().device.borrow().gpu()).is_ok()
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
            launches: RefCell::default(),
        }
    }
}

/// An emulated GPU with its memory.
pub(crate) struct Machine {
    device: RefCell<emulator::Device>,
    options: Options,
    sampled_blocks: Option<u64>,
    launches: RefCell<Vec<Launched>>,
}

impl Machine {
    /// One that runs only so many blocks of each launch.
    pub fn sampling(self, sampled_blocks: Option<u64>) -> Self {
        Self { sampled_blocks, ..self }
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

    fn load(&self, image: Image<'_>, entry: &str) -> Result<Self::Function, DriverError> {
        const CALL: &str = "loading a kernel into the emulator";
        let Image::Ptx(bytes) = image else { return Err(failed(CALL)("it runs only PTX")) };
        let text = str::from_utf8(bytes).map_err(failed(CALL))?;
        Module::parse(text, self.device.borrow().gpu())
            .and_then(|module| module.kernel(entry).map(|kernel| (module, kernel)))
            .map_err(failed(CALL))
    }

    fn encode_tensor_map(&self, tiling: &Tiling<'_>) -> Result<EncodedTensorMap, DriverError> {
        let rank = tiling.box_sizes.len();
        let map = TensorMap {
            data_type: tiling.data_type,
            address: tiling.address,
            dims: tiling.sizes.iter().take(rank).copied().collect(),
            strides: tiling.stride_bytes.iter().take(rank.saturating_sub(1)).copied().collect(),
            box_dims: tiling.box_sizes.to_vec(),
            element_strides: vec![1; rank],
            interleave: 0,
            swizzle: tiling.swizzle,
            l2_promotion: 0,
            oob_fill: 0,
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
        let Geometry { grid, block, shared_bytes } = geometry;
        let launch = Launch { grid, block, shared_bytes, params };
        let counters = self.device.borrow_mut().launch(kernel, &launch, &self.options_for(grid));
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
