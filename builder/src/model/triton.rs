//! The traits of Triton's matrix product, from the five numbers that configure it.
//!
//! They are inferred from how Triton lays a product out, since the tables hold no machine code. No estimate of
//! our own kernels uses this file.

use kernelpack::{DType, Layout};
use kernelpack_kernels::{Math, Store, Tile, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Author,
    hand_set::triton,
    hardware::{LEAST_ASYNC_BYTES, TENSOR_TILE, WARP, WARPGROUP_WARPS, WGMMA_ROWS},
    machine,
};

/// One compiled kernel: Triton specialises on types, layout and alignment too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TritonKernel {
    pub dtype: DType,
    /// Whether B is stored in bytes, whatever the type of A.
    pub byte_b: bool,
    pub layout: Layout,
    pub block: Tile,
    pub stages: u32,
    pub warps: u32,
    /// Of the rows of A and of B, up to 16.
    pub align_bytes: [u32; 2],
}

impl TritonKernel {
    pub fn author(&self) -> Author {
        Author::Triton { byte_b: self.byte_b }
    }

    pub fn traits(&self, gpu: &GpuSpec) -> Traits {
        let Self { dtype, layout, block, .. } = *self;
        let threads = self.warps * WARP;
        let stored_bytes = self.author().stored_bytes(dtype);
        let tile_bytes = [block.m * block.k * stored_bytes[0], block.n * block.k * stored_bytes[1]];
        let load_bytes =
            [0, 1].map(|i| self.align_bytes[i].min(tile_bytes[i] / threads).max(stored_bytes[i]));
        // Only `cp.async` is pipelined.
        let pipelined =
            gpu.sm() >= 80 && self.stages > 1 && load_bytes.iter().all(|&bytes| bytes >= LEAST_ASYNC_BYTES);
        let stages = if pipelined { self.stages } else { 1 };
        let (math, warps, fragments) = self.arrangement(gpu);
        // `wgmma` reads a buffer for a whole step; otherwise one stage lives in registers.
        let buffers = if math == Math::Wgmma { stages } else { (stages - 1).max(1) };
        let copies = (0..2).map(|i| (tile_bytes[i] / load_bytes[i]).div_ceil(threads)).sum();
        Traits {
            dtype,
            layout,
            math,
            block,
            warps,
            threads,
            stages,
            transfer: if pipelined { Transfer::Async } else { Transfer::Staged },
            load_bytes,
            shared_bytes: buffers * (tile_bytes[0] + tile_bytes[1]),
            registers: self.registers(warps, fragments, copies, pipelined),
            persistent: false,
            consumers: 1,
            cluster: [1, 1],
            store: Store::Vectors,
            is_swapped: false,
            is_dependent: false,
            has_coarse_sums: false,
            gather_instructions: [0; 2],
            variant_instructions: [0; 2],
            weight_bits: None,
        }
    }

    /// The main loop, the warps along each axis, and a thread's registers for two sets of fragments.
    fn arrangement(&self, gpu: &GpuSpec) -> (Math, Tile, u32) {
        let Tile { m, n, .. } = self.block;
        let has = |math| machine::math_rate(gpu, math, self.dtype).is_some();
        if has(Math::Wgmma) && m >= WGMMA_ROWS && self.warps.is_multiple_of(WARPGROUP_WARPS) {
            let along_m = self.warps.min(m / TENSOR_TILE[0]);
            return (Math::Wgmma, Tile { m: along_m, n: self.warps / along_m, k: 1 }, 0);
        }
        if has(Math::Mma) {
            // Warps double along whichever axis has more left for each.
            let mut warps = Tile { m: 1, n: 1, k: 1 };
            while warps.m * warps.n < self.warps {
                let along_m = m / warps.m >= n / warps.n && warps.m < m / TENSOR_TILE[0];
                *(if along_m { &mut warps.m } else { &mut warps.n }) *= 2;
            }
            return (Math::Mma, warps, self.warp_tile(warps).iter().sum::<u32>() / 2);
        }
        // A thread holds a few adjacent columns, and no more than it has rows. Lanes, then warps, spread
        // along n before m.
        let outputs = (m * n / (self.warps * WARP)).max(1);
        let thread_n = (1 << (outputs.ilog2() / 2)).min(triton::MOST_THREAD_COLUMNS);
        let along_n = (n / thread_n / WARP).clamp(1, self.warps);
        let (thread_m, warps) = (outputs / thread_n, Tile { m: self.warps / along_n, n: along_n, k: 1 });
        (Math::Fma { thread_m, thread_n }, warps, 2 * (thread_m + thread_n))
    }

    fn warp_tile(&self, warps: Tile) -> [u32; 2] {
        [(self.block.m / warps.m).max(1), (self.block.n / warps.n).max(1)]
    }

    /// Accumulators, fragments, a pointer for each copy and any staged data, and bookkeeping.
    fn registers(&self, warps: Tile, fragments: u32, copies: u32, pipelined: bool) -> u32 {
        let [m, n] = self.warp_tile(warps);
        let accumulators = m * n / WARP * self.dtype.accumulator().bytes() / 4;
        let per_copy = if pipelined { triton::ASYNC_COPY_REGISTERS } else { triton::STAGED_COPY_REGISTERS };
        accumulators + fragments + copies * per_copy + triton::OTHER_REGISTERS
    }
}
