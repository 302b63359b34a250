//! What the kernels share whose threads each load, compute and store on their own: pooling,
//! transforms and direct convolution. Memory bounds them only if they spend few instructions on
//! indices, so none of them divides.

pub mod grid;
pub mod taps;
pub mod team;

use kernelpack::{
    Capability, Gpu,
    format::{Expr, Target, Value},
};

use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, listed},
    },
    launch::{
        draft::{Draft, constant, of},
        parameters::KernelParameters,
        work::Streaming,
    },
    ptx::{self, Bounds, Packing, Ptx},
};

/// The widest access of one thread.
pub const VECTOR_BYTES: u32 = 16;
/// The unit in which caches deliver memory.
pub const SECTOR_BYTES: u32 = 32;

/// The instructions that a kernel may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// Those of every GPU.
    Pascal,
    /// Also maxima that keep a NaN, and conversions and maxima of two halves at once.
    Ampere,
}

impl Isa {
    const NAMES: [(Self, &str); 2] = [(Self::Pascal, "sm_60"), (Self::Ampere, "sm_80")];

    /// The best on a GPU. A kernel that gains nothing keeps the older, and so serves more GPUs.
    pub fn best(gpu: &Gpu, gains: bool) -> Self {
        if gains && gpu.capability >= Capability::new(8, 0) { Self::Ampere } else { Self::Pascal }
    }

    pub fn read(fields: &mut Fields<'_>) -> Result<Self, ParseError> {
        fields.take("isa", "sm_60|sm_80", |text| listed(&Self::NAMES, text))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn check(self, gpu: &Gpu) -> Result<(), Unfit> {
        match self <= Self::best(gpu, true) {
            true => Ok(()),
            false => Err(Unfit::Instructions { needed: Target::new(8, 0), capability: gpu.capability }),
        }
    }

    pub fn packing(self) -> Packing {
        if self == Self::Ampere { Packing::Paired } else { Packing::Portable }
    }
}

/// One launch, with the parts of its [`Streaming`] work that its geometry does not tell.
pub struct Launch {
    pub grid: [Value; 2],
    pub block: [u32; 2],
    pub shared_bytes: Value,
    pub parameters: KernelParameters,
    pub registers: u32,
    pub instructions: Expr,
    pub round_trips: Expr,
    pub unique_bytes: Expr,
    pub sector_bytes: Expr,
}

impl Launch {
    pub fn work(&self) -> Streaming<Expr> {
        Streaming {
            blocks: self.grid[0] * self.grid[1],
            threads: of(constant(self.block[0] * self.block[1])),
            registers: of(constant(self.registers)),
            instructions: self.instructions.clone(),
            round_trips: self.round_trips.clone(),
            unique_bytes: self.unique_bytes.clone(),
            sector_bytes: self.sector_bytes.clone(),
        }
    }
}

/// The kernel that `body` emits, with the parameters that `launch` passes.
pub fn kernel(
    entry: String,
    bounds: Bounds,
    launch: impl FnOnce(&mut Draft) -> Launch,
    body: impl FnOnce(),
) -> Ptx {
    ptx::kernel(entry, launch(&mut Draft::default()).parameters.declarations, bounds, body)
}

/// The bytes in the sectors that hold a run of so many bytes, if it starts one.
pub fn in_sectors(bytes: Expr) -> Expr {
    bytes.ceil_div(constant(SECTOR_BYTES)) * constant(SECTOR_BYTES)
}
