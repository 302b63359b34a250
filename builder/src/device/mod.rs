//! Where a plan runs: on an attached GPU or on the emulator, through the runtime's one launcher.

mod attached;
mod buffer;
mod bundle;
mod emulated;
pub mod harness;
mod loaded;
mod session;
mod stopwatch;
pub(crate) mod worker;

use kernelpack::{
    Buffer, DType, Gpu, Plan, Planner, Source,
    driver::{Driver, Launcher},
    format::operands,
};

pub use self::{
    attached::Attached,
    bundle::LaunchBundle,
    emulated::{Emulator, Launched},
    loaded::Loaded,
};
pub(crate) use self::{
    buffer::{HostBuffer, POISON},
    emulated::{Blocks, Machine},
    session::Session,
    stopwatch::{Graph, Stopwatch},
};
use crate::{Error, Result};

/// Something that runs kernels.
#[derive(Clone, Debug)]
pub enum Device {
    /// The emulator.
    Emulated(Emulator),
    /// The GPU behind the CUDA driver.
    Attached(Attached),
}

impl Device {
    /// The emulator as this GPU, with its hazard checks on.
    pub fn emulated(gpu: Gpu) -> Self {
        Self::Emulated(Emulator::new(gpu))
    }

    /// The properties to plan with.
    pub fn gpu(&self) -> Gpu {
        match self {
            Self::Emulated(emulator) => emulator.gpu,
            Self::Attached(attached) => attached.gpu(),
        }
    }

    /// Whether it is a GPU, and neither the emulator nor the stand-in driver.
    pub fn is_real(&self) -> bool {
        matches!(self, Self::Attached(attached) if attached.source() != Source::Emulated)
    }

    /// The GPU's own name, or `the emulator`.
    pub fn name(&self) -> &str {
        match self {
            Self::Emulated(_) => Emulator::NAME,
            Self::Attached(attached) => attached.name(),
        }
    }

    /// What a GPU's driver has loaded since this was last asked.
    pub fn take_loaded(&self) -> Option<Loaded> {
        match self {
            Self::Emulated(_) => None,
            Self::Attached(attached) => Some(attached.take_loaded()),
        }
    }

    /// Copies the buffers over, launches the plan, and copies them back. Only the emulator reports launches.
    pub(crate) fn execute(
        &self,
        planner: Planner,
        plan: &Plan,
        buffers: &mut [Option<HostBuffer>],
    ) -> Result<Vec<Launched>> {
        self.execute_with(planner, plan, buffers, &[])
    }

    /// As [`Device::execute`], with the name and the bytes of each constant of a user's operation.
    pub(crate) fn execute_with(
        &self,
        planner: Planner,
        plan: &Plan,
        buffers: &mut [Option<HostBuffer>],
        constants: &[(String, Vec<u8>)],
    ) -> Result<Vec<Launched>> {
        match self {
            Self::Emulated(emulator) => {
                let launcher = Launcher::new(planner, emulator.machine());
                execute(&launcher, plan, buffers, constants).map(|()| launcher.driver().take_launches())
            }
            Self::Attached(attached) => {
                execute(&Launcher::new(planner, &attached.session()?), plan, buffers, constants)
                    .map(|()| Vec::new())
            }
        }
    }
}

/// A driver's memory. What is allocated lasts as long as the driver.
pub(crate) trait Memory {
    /// Poisoned bytes to put behind each buffer, where a stray write would otherwise go unnoticed.
    const GUARD_BYTES: usize;

    /// Allocates poisoned bytes, aligned to 256.
    fn alloc(&self, bytes: u64) -> Result<u64>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Waits for all that was launched.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
}

fn execute<D>(
    launcher: &Launcher<D>,
    plan: &Plan,
    buffers: &mut [Option<HostBuffer>],
    constants: &[(String, Vec<u8>)],
) -> Result<()>
where
    D: Driver<Stream = ()> + Memory,
{
    let memory = launcher.driver();
    let alloc = |bytes: usize| memory.alloc((bytes + D::GUARD_BYTES).max(1) as u64);
    let upload = |bytes: &[u8]| {
        let address = alloc(bytes.len())?;
        memory.write(address, bytes).map(|()| address)
    };
    let (mut addresses, mut operands) = (Vec::new(), vec![None; buffers.len()]);
    for (buffer, operand) in buffers.iter().zip(&mut operands) {
        let Some(buffer) = buffer else { continue };
        let address = upload(buffer.allocation())?;
        addresses.push(address);
        *operand = Some(match buffer.pointer_array(address) {
            Some(array) => Buffer::new(upload(&array)?, DType::U64, array.len() / size_of::<u64>()),
            None => buffer.at(address),
        });
    }
    if plan.prepared_bytes() > 0 {
        operands.resize(operands::PREPARED.into(), None);
        operands.push(Some(Buffer::workspace(alloc(plan.prepared_bytes())?, plan.prepared_bytes())));
        // SAFETY: as for the launch below.
        unsafe { launcher.launch_preparation(&(), plan, &operands) }.map_err(Error::failed)?;
    }
    for (name, bytes) in constants {
        // SAFETY: as for the launch below.
        unsafe { launcher.set_constant(&(), plan.call().signature, name, bytes) }.map_err(Error::failed)?;
    }
    let workspace = Buffer::workspace(alloc(plan.workspace_bytes())?, plan.workspace_bytes());
    // SAFETY: the buffers were just allocated as they are described, and nothing else knows them. Whoever
    // runs a pack with the builder trusts it, as they would a program.
    unsafe { launcher.launch(&(), plan, &operands, Some(workspace)) }.map_err(Error::failed)?;

    let mut guard = vec![POISON; D::GUARD_BYTES];
    for (buffer, address) in buffers.iter_mut().flatten().zip(addresses) {
        memory.read(address, buffer.allocation_mut())?;
        memory.read(address + buffer.allocation().len() as u64, &mut guard)?;
        if guard.iter().any(|&byte| byte != POISON) {
            return Err(Error::failed("a kernel wrote past the end of a buffer"));
        }
    }
    Ok(())
}
