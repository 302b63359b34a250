//! What makes one GEMM kernel, what follows from that, and what is allowed.

use kernelpack::{DType, Gpu, Layout, format::Target};

use super::{
    epilogue::Slab,
    loader::{
        gather::{self, Gather},
        tma::BOX_ROW_BYTES,
    },
    main_loop::{
        fma, mma,
        pipeline::ROUNDED_VECTORS,
        wgmma::{Ring, WARP_ROWS, WARPGROUP_THREADS},
    },
    tile::OperandTile,
    traits::{Math, Traits, Transfer},
};
use crate::{
    config::{Unfit, require},
    ptx::{Packing, Tile, Wgmma},
};

/// The registers of a multiprocessor, on every GPU so far.
const REGISTER_FILE: u32 = 65_536;
/// A multiprocessor's shared memory on Hopper, and what the driver keeps of it for each block.
const HOPPER_SHARED_BYTES: u32 = 228 << 10;
const RESERVED_SHARED_BYTES: u32 = 1 << 10;

/// The free choices that change a GEMM kernel's code. Threads, swizzles and the rest follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blueprint {
    /// In a convolution, how the input is gathered. It is A in layout `NT`, with channels last, and B
    /// in layout `NN`, with channels first.
    pub gather: Option<Gather>,
    /// The multiplying instruction.
    pub math: Math,
    /// How tiles reach shared memory.
    pub transfer: Transfer,
    /// The type of A and B.
    pub dtype: DType,
    /// A block's output tile, and its K step.
    pub block: Tile,
    /// The multiplying warps along each axis. With `wgmma`, four along m are a warpgroup.
    pub warps: Tile,
    /// Bytes of A and of B in one copy. Every row of the operand must be aligned to that.
    pub load_bytes: [u32; 2],
    /// Buffers in shared memory.
    pub stages: u32,
    /// How A and B are stored.
    pub layout: Layout,
}

impl Blueprint {
    /// Checks that the blueprint is a kernel that runs on the GPU.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()?;
        if !self.target().ptx_runs_on(gpu.capability) {
            return Err(Unfit::Instructions { needed: self.target(), capability: gpu.capability });
        }
        if self.shared_bytes() > gpu.shared_bytes {
            return Err(Unfit::SharedMemory { needed: self.shared_bytes(), available: gpu.shared_bytes });
        }
        Ok(())
    }

    /// Checks that the blueprint is a kernel. All other methods assume so.
    pub fn validate(&self) -> Result<(), Unfit> {
        let Self { block, warps, dtype, .. } = *self;
        let sizes =
            [block.m, block.n, block.k, warps.m, warps.n, warps.k, self.load_bytes[0], self.load_bytes[1]];
        require(
            sizes.iter().all(|size| size.is_power_of_two() && *size <= 512),
            "sizes are powers of two up to 512",
        )?;
        require(!dtype.outputs().is_empty(), "s32 is only an output type")?;
        require(
            warps.m <= block.m && warps.n <= block.n && warps.k <= block.k,
            "every warp needs a part of the tile",
        )?;
        require(self.multiplying_warps() <= 16, "a block has at most 16 multiplying warps")?;
        require((2..=12).contains(&self.stages), "there are 2 to 12 stages")?;
        require(self.transfer != Transfer::Tma || self.math == Math::Wgmma, "TMA feeds only wgmma")?;
        require(self.transfer != Transfer::Staged || self.stages == 2, "staged copies have 2 stages")?;
        for (tile, width) in self.tiles().into_iter().zip(self.load_bytes) {
            require((dtype.bytes()..=16).contains(&width), "a copy has between one element and 16 bytes")?;
            require(width <= tile.row_bytes() && tile.bytes() >= 128, "a tile is too small for its copies")?;
        }
        require(
            self.transfer != Transfer::Async || self.is_async(0) || self.is_async(1),
            "cp.async copies at least 4 bytes",
        )?;
        match self.math {
            Math::Fma { thread_m, thread_n } => self.validate_fma(thread_m, thread_n)?,
            Math::Mma => self.validate_mma()?,
            Math::Wgmma => self.validate_wgmma()?,
        }
        if self.gather.is_some() {
            self.validate_gather()?;
        }
        require(self.sum_registers() <= 128, "a thread holds at most 128 registers of sums")
    }

    fn validate_gather(&self) -> Result<(), Unfit> {
        require(matches!(self.layout, Layout::NT | Layout::NN), "a convolution's layout is NT or NN")?;
        require(self.transfer != Transfer::Tma, "TMA does not gather")?;
        let side = self.gathered_side();
        let (tile, width) = (self.tiles()[side], self.load_bytes[side]);
        require(
            tile.k_major || width == tile.element_bytes,
            "channels-first pixels are gathered one by one",
        )?;
        require(
            tile.row_bytes() / width <= self.threads(),
            "a gathered row has at most one copy for each thread",
        )
    }

    fn validate_fma(&self, thread_m: u32, thread_n: u32) -> Result<(), Unfit> {
        let warp = self.warp_tile();
        let divides = |part: u32, whole: u32| part.is_power_of_two() && part <= whole;
        require(
            !matches!(self.dtype, DType::Tf32 | DType::E4m3 | DType::E5m2),
            "this type needs tensor cores",
        )?;
        require(
            divides(thread_m, warp.m) && divides(thread_n, warp.n),
            "a thread's tile divides its warp's",
        )?;
        require((warp.m / thread_m) * (warp.n / thread_n) == 32, "a warp's tile is 32 thread tiles")?;
        require(self.block.k * self.dtype.bytes() >= 16, "a K step has at least 16 bytes")?;
        require(warp.k >= fma::slice_depth(self.tiles()), "a warp's K step is at least one shared load")
    }

    fn validate_mma(&self) -> Result<(), Unfit> {
        let warp = self.warp_tile();
        require(self.dtype != DType::F32, "tensor cores multiply tf32, not f32")?;
        require(warp.m >= 16 && warp.n >= 8, "a warp's tile is at least 16 by 8")?;
        require(warp.k * self.dtype.bytes() >= mma::SLICE_BYTES, "a warp's K step has at least 32 bytes")?;
        require(
            self.tiles().iter().all(|tile| tile.row_bytes() >= 16),
            "a tile's rows have at least 16 bytes",
        )
    }

    fn validate_wgmma(&self) -> Result<(), Unfit> {
        require(!matches!(self.dtype, DType::F32 | DType::F64), "wgmma multiplies neither f32 nor f64")?;
        require(
            self.warps.m >= 4 && self.warps.k == 1,
            "warpgroups are 4 warps along m, and do not split k",
        )?;
        require(self.multiplying_warps() <= 8, "there are one or two consumer warpgroups")?;
        require(
            self.block.k * self.dtype.bytes() == BOX_ROW_BYTES,
            "a K step is one swizzled row of 128 bytes",
        )?;
        require(self.load_bytes == [16, 16], "wgmma needs rows that are aligned to 16 bytes")?;
        require(self.block.m <= 256 && self.block.n <= 256, "a box has at most 256 rows")?;
        let copies_feed_it =
            self.layout == Layout::NT && self.stages >= 3 && !matches!(self.dtype, DType::E4m3 | DType::E5m2);
        require(
            self.transfer == Transfer::Tma || (self.transfer == Transfer::Async && copies_feed_it),
            "without TMA, wgmma needs cp.async, layout NT, at least 3 stages, and no fp8",
        )?;
        let part = self.warpgroup_tile();
        require(part.m >= Wgmma::M && part.n >= 8, "a warpgroup's tile is at least 64 by 8")?;
        let is_readable =
            |(tile, extent): (OperandTile, u32)| tile.k_major || (tile.element_bytes == 2 && extent >= 64);
        require(
            self.tiles().into_iter().zip([part.m, part.n]).all(is_readable),
            "wgmma transposes only 16-bit types, in parts of at least 64",
        )
    }

    /// The oldest GPU that has the kernel's instructions.
    pub fn target(&self) -> Target {
        match (self.math, self.transfer, self.dtype) {
            (Math::Wgmma, ..) => Target { specific: true, ..Target::new(9, 0) },
            (Math::Mma, _, DType::E4m3 | DType::E5m2) => Target::new(8, 9),
            (Math::Mma, Transfer::Staged, DType::F16 | DType::S8) => Target::new(7, 5),
            (Math::Fma { .. }, Transfer::Staged, _) => Target::new(6, 0),
            _ => Target::new(8, 0),
        }
    }

    /// What a cost model needs to know.
    pub fn traits(&self) -> Traits {
        let Self { dtype, layout, math, block, warps, stages, transfer, load_bytes, .. } = *self;
        let (threads, shared_bytes, registers) = (self.threads(), self.shared_bytes(), self.registers());
        let persistent = transfer == Transfer::Tma;
        Traits {
            dtype,
            layout,
            math,
            block,
            warps,
            threads,
            stages,
            transfer,
            load_bytes,
            shared_bytes,
            registers,
            persistent,
            gather_instructions: self.gather_cost().instructions,
        }
    }

    /// Whether the kernel takes every valid problem, whatever its sizes and alignments.
    pub fn is_general(&self) -> bool {
        self.load_bytes == [self.dtype.bytes(); 2] && matches!(self.gather, None | Some(Gather::General))
    }

    /// The operand that is a convolution's input.
    pub(crate) fn gathered_side(&self) -> usize {
        usize::from(!self.layout.b_transposed())
    }

    /// How A or B is gathered, unless it is dense.
    pub(crate) fn gather_of(&self, side: usize) -> Option<Gather> {
        self.gather.filter(|_| side == self.gathered_side())
    }

    /// Which vectors of the gathered operand's tiles a thread copies.
    pub(crate) fn gather_share(&self) -> gather::Share {
        let side = self.gathered_side();
        gather::Share {
            tile: self.tiles()[side],
            width_bytes: self.load_bytes[side],
            threads: self.threads(),
        }
    }

    pub(crate) fn gather_cost(&self) -> gather::Cost {
        self.gather.map(|kind| self.gather_share().cost(kind)).unwrap_or_default()
    }

    /// The greatest m and n that the kernel takes, if any. A tile whose rows are shorter than a sector must
    /// span its operand: side by side, such tiles would each fetch the same sectors.
    pub fn most_extents(&self) -> [Option<u32>; 2] {
        self.tiles().map(|tile| (!tile.k_major && tile.row_bytes() < 32).then_some(tile.extent))
    }

    pub(crate) fn tiles(&self) -> [OperandTile; 2] {
        let tile = |extent, k_major| OperandTile {
            extent,
            depth: self.block.k,
            element_bytes: self.dtype.bytes(),
            k_major,
        };
        [tile(self.block.m, !self.layout.a_transposed()), tile(self.block.n, self.layout.b_transposed())]
    }

    /// Whether `cp.async` moves A or B. An operand that is too narrow for it passes through registers.
    pub(crate) fn is_async(&self, side: usize) -> bool {
        self.transfer == Transfer::Async && self.load_bytes[side] >= 4
    }

    pub(crate) fn warp_tile(&self) -> Tile {
        Tile {
            m: self.block.m / self.warps.m,
            n: self.block.n / self.warps.n,
            k: self.block.k / self.warps.k,
        }
    }

    pub(crate) fn warpgroup_tile(&self) -> Tile {
        Tile { m: self.warp_tile().m * 4, ..self.warp_tile() }
    }

    pub(crate) fn multiplying_warps(&self) -> u32 {
        self.warps.m * self.warps.n * self.warps.k
    }

    /// Whether the producer hands registers to the consumers. That takes a whole warpgroup of it,
    /// and is needed only beside two consumers.
    pub(crate) fn moves_registers(&self) -> bool {
        self.transfer == Transfer::Tma && self.multiplying_warps() == 8
    }

    pub(crate) fn threads(&self) -> u32 {
        let producer = match self.transfer {
            Transfer::Tma if self.moves_registers() => WARPGROUP_THREADS,
            Transfer::Tma => 32,
            _ => 0,
        };
        32 * self.multiplying_warps() + producer
    }

    pub(crate) fn packing(&self) -> Packing {
        if self.target().capability.major >= 8 { Packing::Paired } else { Packing::Portable }
    }

    pub(crate) fn sum_bytes(&self) -> u32 {
        self.dtype.accumulator().bytes()
    }

    pub(crate) fn slab(&self) -> Slab {
        let (warp, [a, b]) = (self.warp_tile(), self.tiles());
        let (rows, period) = match self.math {
            Math::Fma { thread_m, thread_n } => {
                let period =
                    |tile, extent: u32, per_thread| extent / per_thread * fma::group_size(tile, per_thread);
                (warp.m, [period(a, warp.m, thread_m), period(b, warp.n, thread_n)])
            }
            Math::Mma => (warp.m, [8, 8]),
            Math::Wgmma => (WARP_ROWS, [8, 8]),
        };
        Slab::new([rows, warp.n], period, self.sum_bytes())
    }

    pub(crate) fn ring_bytes(&self) -> u32 {
        self.stages * self.tiles().iter().map(|tile| tile.bytes()).sum::<u32>()
    }

    pub(crate) fn staging_bytes(&self) -> u32 {
        self.multiplying_warps() * self.slab().bytes(self.sum_bytes())
    }

    /// The epilogue reuses the stages, except where the next tile is already being loaded into them.
    pub(crate) fn shared_bytes(&self) -> u32 {
        match self.transfer {
            Transfer::Tma => {
                self.ring_bytes() + self.staging_bytes() + self.stages * Ring::BARRIER_BYTES_PER_STAGE
            }
            _ => self.ring_bytes().max(self.staging_bytes()),
        }
    }

    /// The copies that one thread makes in each K step.
    pub(crate) fn copies(&self) -> [u32; 2] {
        [0, 1].map(|side| (self.tiles()[side].bytes() / self.load_bytes[side]).div_ceil(self.threads()))
    }

    fn sum_registers(&self) -> u32 {
        let warp = self.warp_tile();
        let promoted = self.math == Math::Wgmma && matches!(self.dtype, DType::E4m3 | DType::E5m2);
        warp.m * warp.n / 32 * self.sum_bytes() / 4 * if promoted { 2 } else { 1 }
    }

    /// An estimate, a little above what `ptxas` 12.9 takes when it is free to.
    pub(crate) fn registers(&self) -> u32 {
        const EPILOGUE: u32 = 64;
        const LOOP_STATE: u32 = 32;
        let warp = self.warp_tile();
        let slice = match self.math {
            Math::Wgmma if self.transfer == Transfer::Tma => return self.sum_registers() + EPILOGUE,
            Math::Wgmma => 0,
            Math::Mma => (warp.m + warp.n) * mma::SLICE_BYTES / (32 * 4),
            Math::Fma { thread_m, thread_n } => {
                (thread_m + thread_n) * fma::slice_depth(self.tiles()) * self.sum_bytes() / 4
            }
        };
        let per_copy =
            |side: usize| if self.is_async(side) { 2 } else { 2 + self.load_bytes[side].div_ceil(4) };
        let copies = self.copies()[0] * per_copy(0) + self.copies()[1] * per_copy(1);
        let passing = match (self.math, self.dtype) {
            // The coarse sums, on their way to be promoted.
            (Math::Mma, DType::E4m3 | DType::E5m2) => self.sum_registers(),
            (Math::Wgmma, DType::Tf32) => 4 * ROUNDED_VECTORS,
            _ => 0,
        };
        let main_loop = 2 * slice + copies + passing + self.gather_cost().registers + LOOP_STATE;
        self.sum_registers() + main_loop.max(EPILOGUE)
    }

    /// The blocks that the assembler must fit on a multiprocessor.
    pub(crate) fn resident_blocks(&self) -> u32 {
        // Registers are allotted in eights, and for the same number of warps on all four schedulers.
        let threads = if self.transfer == Transfer::Tma {
            self.threads().next_multiple_of(128)
        } else {
            self.threads()
        };
        let by_registers = REGISTER_FILE / (threads * self.registers().next_multiple_of(8));
        // Hopper has the most shared memory, and Turing the fewest threads.
        let by_shared = HOPPER_SHARED_BYTES / (self.shared_bytes() + RESERVED_SHARED_BYTES);
        let most = if self.moves_registers() { 1 } else { (1024 / threads).min(16) };
        by_registers.min(by_shared).clamp(1, most)
    }
}
