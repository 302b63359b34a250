//! Turns a plan and its buffers into driver calls.

pub(crate) mod buffer;
mod custom;
pub(crate) mod driver;

use std::sync::{OnceLock, atomic::AtomicU32};

pub use self::buffer::Buffer;
use self::{
    buffer::{Addresses, check_extra_values},
    driver::{Driver, EncodedTensorMap, Geometry, Image, MAX_RANK, Tiling},
};
use crate::{
    error::{Error, Result},
    format::{Argument, Frame, Launch, MAX_ARGUMENTS, MAX_TENSOR_MAPS, Memory, Step, TensorMap, Value},
    gpu::Match,
    pack::Pack,
    planner::{Plan, Planner},
};

/// The bytes of an argument that is no tensor map, aligned as the driver may read them.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Word([u8; 8]);

/// A planner with a driver, and the kernels that are loaded so far.
pub struct Launcher<D: Driver> {
    planner: Planner,
    driver: D,
    /// For each pack, and each of its kernels.
    functions: Vec<Vec<OnceLock<D::Function>>>,
    /// For each pack, and each of its own operations: a bit for each constant that has been set.
    set_constants: Vec<Vec<AtomicU32>>,
    has_exact_lengths: bool,
}

impl<D: Driver> Launcher<D> {
    /// Loads nothing yet.
    pub fn new(planner: Planner, driver: D) -> Self {
        let unloaded = |pack: &Pack| pack.directory().kernels.iter().map(|_| OnceLock::new()).collect();
        let functions = planner.packs().iter().map(unloaded).collect();
        let unset = |pack: &Pack| pack.directory().operations.iter().map(|_| 0.into()).collect();
        let set_constants = planner.packs().iter().map(unset).collect();
        Self { planner, driver, functions, set_constants, has_exact_lengths: false }
    }

    /// The planner whose plans are launched.
    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// See [`Planner::require`].
    pub fn require(self, required: Match) -> Result<Self> {
        Ok(Self { planner: self.planner.require(required)?, ..self })
    }

    /// One that refuses any scale, bias or residual that is longer than its problem takes.
    pub fn require_exact_lengths(self) -> Self {
        Self { has_exact_lengths: true, ..self }
    }

    /// The driver that launches them.
    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Loads every kernel that a signature can launch on this GPU.
    ///
    /// # Safety
    ///
    /// The packs are trusted.
    pub unsafe fn prepare(&self, signature: &'static str) -> Result<()> {
        for bound in self.planner.tables(signature)? {
            for launch in bound.runnable().flat_map(|configuration| configuration.launches()) {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.function(bound.offer.pack, launch.kernel)? };
            }
        }
        Ok(())
    }

    /// Checks the buffers, which are in the order of [`crate::format::operands`] or of a user's interface,
    /// and queues the plan's steps.
    ///
    /// # Safety
    ///
    /// The pack is trusted. Each buffer is what it claims to be until the work has run, and nothing
    /// else touches an output or the workspace until then.
    pub unsafe fn launch(
        &self,
        stream: &D::Stream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<Buffer>,
    ) -> Result<()> {
        let configuration = self.planner.resolve(plan)?;
        let addresses = match plan.is_custom() {
            // SAFETY: the caller's promise is passed on.
            true => unsafe { self.begin_custom(stream, plan, buffers, workspace)? },
            false => {
                let addresses = Addresses::new(plan, buffers, workspace)?;
                check_extra_values(plan, buffers, self.has_exact_lengths).map(|()| addresses)?
            }
        };
        let preparation = configuration.preparation.iter().filter(|_| plan.needs.prepared_at.is_some());
        // SAFETY: the buffers suit the plan, and the caller vouches for them and for the pack.
        unsafe { self.run(stream, preparation.chain(&configuration.steps), plan, &addresses) }
    }

    /// Queues what a plan of a prepared problem computes once. Of the `buffers` it needs the one for
    /// the prepared data, and the operands that go into that.
    ///
    /// # Safety
    ///
    /// As for [`Launcher::launch`], with the prepared data as the output.
    pub unsafe fn launch_preparation(
        &self,
        stream: &D::Stream,
        plan: &Plan,
        buffers: &[Option<Buffer>],
    ) -> Result<()> {
        let preparation = &self.planner.resolve(plan)?.preparation;
        if plan.needs.prepared_bytes == 0 {
            return Ok(());
        }
        let is_used = |index| preparation.iter().any(|step| step.uses(Memory::Operand(index)));
        let addresses = Addresses::of_operands(plan, buffers, is_used)?;
        // SAFETY: as in `launch`.
        unsafe { self.run(stream, preparation.iter(), plan, &addresses) }
    }

    unsafe fn run<'a>(
        &self,
        stream: &D::Stream,
        steps: impl Iterator<Item = &'a Step>,
        plan: &Plan,
        addresses: &Addresses,
    ) -> Result<()> {
        let frame = &plan.call.frame;
        for step in steps {
            match step {
                Step::Launch(launch) if launch.grid.iter().any(|blocks| frame.get(*blocks) == 0) => {}
                // SAFETY: the caller has checked the addresses.
                Step::Launch(launch) => unsafe { self.launch_kernel(stream, launch, plan, addresses)? },
                Step::ZeroWorkspace(bytes) => {
                    let bytes = narrow::<usize>(frame, *bytes)?.min(plan.workspace_bytes());
                    if bytes > 0 {
                        // SAFETY: the range lies within the workspace, which the caller vouches for.
                        unsafe { self.driver.zero(stream, addresses.workspace, bytes)? }
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn launch_kernel(
        &self,
        stream: &D::Stream,
        launch: &Launch,
        plan: &Plan,
        at: &Addresses,
    ) -> Result<()> {
        // SAFETY: the caller trusts the pack.
        let function = unsafe { self.function(plan.choice.pack, launch.kernel)? };
        let frame = &plan.call.frame;
        let triple =
            |[x, y, z]: [Value; 3]| Ok::<_, Error>([narrow(frame, x)?, narrow(frame, y)?, narrow(frame, z)?]);
        let shared_bytes = narrow(frame, launch.shared_bytes)?;
        let geometry = Geometry { grid: triple(launch.grid)?, block: triple(launch.block)?, shared_bytes };

        let scalar = |index: &u8| plan.call.scalars.get(usize::from(*index)).copied().unwrap_or(0.0);
        let mut words = [Word([0; 8]); MAX_ARGUMENTS];
        let mut maps = [EncodedTensorMap([0; 128]); MAX_TENSOR_MAPS];
        let mut free_maps = maps.iter_mut();
        let mut arguments = [[].as_slice(); MAX_ARGUMENTS];
        for ((argument, word), bytes) in launch.arguments.iter().zip(&mut words).zip(&mut arguments) {
            let (bits, len) = match argument {
                Argument::Int32(value) if frame.get(*value) < 0 => {
                    (narrow::<i32>(frame, *value)?.cast_unsigned().into(), 4)
                }
                Argument::Int32(value) => (narrow::<u32>(frame, *value)?.into(), 4),
                Argument::Int64(value) => (frame.get(*value).cast_unsigned(), 8),
                Argument::Bits(value, bytes) => (frame.get(*value).cast_unsigned(), (*bytes).into()),
                Argument::ScalarF32(index) => ((scalar(index) as f32).to_bits().into(), 4),
                Argument::ScalarF64(index) => (scalar(index).to_bits(), 8),
                Argument::Pointer(pointer) => (at.get(*pointer, frame), 8),
                Argument::TensorMap(map) => {
                    let place = free_maps.next().ok_or_else(|| Error::damaged("too many tensor maps"))?;
                    *place = self.driver.encode_tensor_map(&tiling(map, frame, at)?)?;
                    *bytes = &place.0;
                    continue;
                }
            };
            word.0 = bits.to_le_bytes();
            *bytes = word.0.get(..len).unwrap_or_default();
        }
        let arguments = arguments.get(..launch.arguments.len()).unwrap_or_default();
        // SAFETY: a trusted pack describes its kernel's parameters, and the caller vouches for the memory.
        Ok(unsafe { self.driver.launch(stream, function, geometry, arguments) }?)
    }

    /// Loads a kernel on first use: machine code if the driver takes it, else PTX. The pack must be trusted.
    unsafe fn function(&self, pack: u16, index: u32) -> Result<&D::Function> {
        let missing = || Error::damaged("a kernel is missing");
        let (pack, cells) =
            self.planner.packs().iter().zip(&self.functions).nth(pack.into()).ok_or_else(missing)?;
        let (cell, kernel) =
            cells.iter().zip(&pack.directory().kernels).nth(index as usize).ok_or_else(missing)?;
        if let Some(function) = cell.get() {
            return Ok(function);
        }
        // SAFETY: the caller trusts the pack that the image is from.
        let load = |image| unsafe { self.driver.load(image, &kernel.entry) };
        for cubin in kernel.cubins_for(self.planner.gpu().capability) {
            if let Ok(function) = load(Image::Cubin(pack.image(*cubin)?)) {
                return Ok(cell.get_or_init(|| function));
            }
        }
        match load(Image::Ptx(pack.image(kernel.ptx)?)) {
            Ok(function) => Ok(cell.get_or_init(|| function)),
            Err(source) => Err(Error::Load { kernel: kernel.entry.clone(), cuda: kernel.cuda, source }),
        }
    }
}

fn tiling<'a>(map: &'a TensorMap, frame: &Frame, at: &Addresses) -> Result<Tiling<'a>> {
    let evaluate = |values: &[Value]| {
        let mut results = [0; MAX_RANK];
        for (result, value) in results.iter_mut().zip(values) {
            *result = narrow(frame, *value)?;
        }
        Ok::<_, Error>(results)
    };
    Ok(Tiling {
        address: at.get(map.start, frame),
        data_type: map.data_type,
        swizzle: map.swizzle,
        sizes: evaluate(&map.sizes)?,
        stride_bytes: evaluate(&map.stride_bytes)?,
        box_sizes: &map.box_sizes,
    })
}

/// A value that the configuration's guards should have kept within `T`.
fn narrow<T: TryFrom<i64>>(frame: &Frame, value: Value) -> Result<T> {
    T::try_from(frame.get(value)).map_err(|_| Error::damaged("a launch value does not fit its type"))
}
