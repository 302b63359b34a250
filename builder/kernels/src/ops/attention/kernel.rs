//! All that decides an attention kernel's code, and what follows from that.

use kernelpack::{Attention, DType, Gpu, format::Target};

use super::{loader, output, parameters, share::Share, specialised, uniform};
use crate::{
    config::{Unfit, require_all},
    launch::draft::Draft,
    ptx::{self, Bounds, Feature, Packing, Ptx, Requirements, WARPGROUP_THREADS},
    tiled::{main_loop::Math, pipeline::specialised::Ring},
};

/// The most of a thread's registers that its tiles may take.
const TILE_REGISTERS: u32 = 192;
const REGISTERS_PER_MULTIPROCESSOR: u32 = 65_536;
/// That of a multiprocessor of any GPU.
const MOST_SHARED_BYTES: u32 = 228 << 10;

/// What multiplies. The way of copying follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Instruction {
    /// Scalar multiply-adds, on tiles that are widened to f32 on their way to shared memory.
    Fma,
    /// Turing's `mma.sync`. Copies pass through registers.
    SmallMma,
    /// Ampere's, with `cp.async`.
    Mma,
    /// Hopper's `wgmma`, with TMA.
    Wgmma,
}

impl Instruction {
    pub(super) const NAMES: [(Self, &str); 4] =
        [(Self::Fma, "fma"), (Self::SmallMma, "mma75"), (Self::Mma, "mma"), (Self::Wgmma, "wgmma")];

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Whether its copies pass through registers.
    fn is_staged(self) -> bool {
        matches!(self, Self::Fma | Self::SmallMma)
    }

    /// The main loop of a matrix product that has the same rate.
    pub fn math(self) -> Math {
        match self {
            Self::Fma => Math::KINDS[0],
            Self::SmallMma | Self::Mma => Math::Mma,
            Self::Wgmma => Math::Wgmma,
        }
    }
}

/// An attention kernel. Sizes, strides, masks and paging are launch arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    pub instruction: Instruction,
    /// The largest head that it takes. A smaller one is padded with zeros.
    pub dim: u32,
    /// The rows of a block, and the keys of one step.
    pub tile: [u32; 2],
    /// The multiplying warps along each of those.
    pub warps: [u32; 2],
    /// Buffers in shared memory, each for one step's K or V.
    pub stages: u32,
    /// The elements of one copy. Every head must be aligned to that.
    pub vector: u32,
    /// Whether it may start while the launch in front of it still runs.
    pub is_dependent: bool,
    pub dtype: DType,
}

impl Kernel {
    /// The type of the tiles in shared memory.
    pub fn tile_dtype(&self) -> DType {
        if self.instruction == Instruction::Fma { DType::F32 } else { self.dtype }
    }

    /// The rows and the keys of one warp.
    pub fn warp_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.tile[axis] / self.warps[axis])
    }

    pub(super) fn multiplying_threads(&self) -> u32 {
        32 * self.warps[0] * self.warps[1]
    }

    /// With any that only copy.
    pub fn threads(&self) -> u32 {
        self.multiplying_threads()
            + if self.instruction == Instruction::Wgmma { WARPGROUP_THREADS } else { 0 }
    }

    /// Those of Q's tile, and of one stage.
    pub fn tile_bytes(&self) -> [u32; 2] {
        self.tile.map(|rows| rows * self.dim * self.tile_dtype().bytes())
    }

    /// Q comes first, and then the stages. When all are multiplied, the output uses the same room.
    pub(super) fn tiles_end(&self) -> u32 {
        let [queries, stage] = self.tile_bytes();
        (queries + self.stages * stage).max(output::shared_bytes(self))
    }

    pub fn shared_bytes(&self) -> u32 {
        let barriers = if self.instruction == Instruction::Wgmma { self.stages } else { 0 };
        self.tiles_end()
            + barriers * Ring::BARRIER_BYTES_PER_STAGE
            + u32::from(self.parks_share()) * Share::PARKED_BYTES
    }

    /// See [`Share::park`].
    pub(super) fn parks_share(&self) -> bool {
        self.instruction == Instruction::Mma && self.has_interior_loop()
    }

    /// Whether tiles that need no mask have a short way of their own. Where memory, scalar math or the products of a
    /// large head are the bound, it would not repay its size.
    pub fn has_interior_loop(&self) -> bool {
        match self.instruction {
            Instruction::Fma => false,
            Instruction::SmallMma | Instruction::Mma => self.warps[1] == 1 && self.dim < 256,
            Instruction::Wgmma => true,
        }
    }

    /// Whether a thread holds its part of the next tile in registers while it multiplies. Without `cp.async`, that is
    /// what hides the wait. Single elements and the largest heads leave no room for it.
    pub fn prefetches_to_registers(&self) -> bool {
        self.instruction.is_staged() && self.vector > 1 && self.dim < 256
    }

    /// What a thread needs.
    pub fn registers(&self) -> u32 {
        // For addresses, fragments and the softmax's state. With fewer, `ptxas` spills.
        let others = match (self.instruction.is_staged(), self.has_interior_loop()) {
            (false, false) => 64,
            (false, true) | (true, false) => 88,
            (true, true) => 104,
        };
        (self.tile_registers() + others).min(255)
    }

    /// For its sums, its scores, and the copies that pass through it.
    fn tile_registers(&self) -> u32 {
        let [rows, keys] = self.warp_tile();
        let staged = match self.instruction {
            _ if self.prefetches_to_registers() => self.tile_bytes()[1] / 4 / self.threads(),
            Instruction::Fma | Instruction::SmallMma => loader::WORDS_IN_FLIGHT,
            Instruction::Mma | Instruction::Wgmma => 0,
        };
        rows * (self.dim + keys) / 32 + staged
    }

    /// The blocks that the assembler must leave room for. It would otherwise take all the registers that it can.
    fn blocks(&self) -> u32 {
        let by_registers =
            REGISTERS_PER_MULTIPROCESSOR / (self.registers().next_multiple_of(8) * self.threads());
        by_registers.min(MOST_SHARED_BYTES / self.shared_bytes()).max(1)
    }

    pub(super) fn packing(&self) -> Packing {
        if self.instruction >= Instruction::Mma { Packing::Paired } else { Packing::Portable }
    }

    pub(super) fn target(&self) -> Target {
        let math = match self.instruction {
            Instruction::Fma => None,
            Instruction::SmallMma => Some(Feature::SmallMma),
            Instruction::Mma => Some(Feature::Mma),
            Instruction::Wgmma => Some(Feature::Wgmma),
        };
        Requirements::of(math.into_iter().chain(self.is_dependent.then_some(Feature::DependentLaunch))).target
    }

    /// Checks that it is a kernel, and runs on the GPU.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()?;
        let (needed, available) = (self.shared_bytes(), gpu.shared_bytes);
        if !self.target().ptx_runs_on(gpu.capability) {
            Err(Unfit::Instructions { needed: self.target(), capability: gpu.capability })
        } else if needed > available {
            Err(Unfit::SharedMemory { needed, available })
        } else {
            Ok(())
        }
    }

    pub(super) fn validate(&self) -> Result<(), Unfit> {
        let Self { instruction, dim, tile, warps, stages, vector, is_dependent, dtype } = *self;
        let is_sound = |size: &u32| size.is_power_of_two() && *size <= 256;
        require_all([
            (Attention::TYPES.contains(&dtype), "attention takes f16, bf16 and f32"),
            ([64, 128, 256].contains(&dim), "a kernel is for heads of up to 64, 128 or 256"),
            (tile.iter().chain(&warps).all(is_sound), "tiles and warps are powers of two up to 256"),
            ((2..=8).contains(&(warps[0] * warps[1])), "2 to 8 warps multiply"),
            ((2..=8).contains(&stages), "there are 2 to 8 stages"),
        ])?;
        let ([rows, keys], is_scalar) = (self.warp_tile(), instruction == Instruction::Fma);
        let (is_wgmma, is_staged) = (instruction == Instruction::Wgmma, instruction.is_staged());
        require_all([
            (is_scalar || dtype != DType::F32, "tensor cores take no f32"),
            (
                instruction != Instruction::SmallMma || dtype == DType::F16,
                "Turing's tensor cores take no bf16",
            ),
            (rows >= 16 && keys >= if is_scalar { 8 } else { 16 }, "a warp has too few rows or keys"),
            (
                if is_scalar { [1, 4].contains(&vector) } else { vector == 8 },
                "a copy has 8 elements, or 1 or 4 for `fma`",
            ),
            (tile[0].min(tile[1]) >= self.multiplying_threads() / 8, "a tile has a row for every 8 threads"),
            (
                if is_staged { stages == 2 } else { is_wgmma || stages.is_multiple_of(2) },
                "stages come in pairs, and one pair without `cp.async`",
            ),
            (
                !is_wgmma || (tile[0] == 128 && warps == [8, 1] && stages > 2),
                "`wgmma` takes 128 rows, 8x1 warps and 3 stages or more",
            ),
            (!(is_staged && is_dependent), "a dependent launch needs `mma` or `wgmma`"),
            (self.tile_registers() <= TILE_REGISTERS, "a thread's tiles would take more than 192 registers"),
        ])
    }

    pub(crate) fn generate(&self) -> Ptx {
        let Self { instruction, dim, tile: [rows, keys], dtype, .. } = *self;
        let entry = format!("attention_{dtype}_{}_d{dim}_{rows}x{keys}", instruction.name());
        let declarations = parameters::all(self, &mut Draft::default(), Default::default()).declarations;
        let body = if instruction == Instruction::Wgmma { specialised::emit } else { uniform::emit };
        ptx::kernel(entry, declarations, Bounds { threads: self.threads(), blocks: self.blocks() }, || {
            body(self)
        })
    }
}
