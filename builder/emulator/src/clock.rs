//! The emulated clock. It orders kernels by the work that they did, and predicts nothing about a real GPU.

use crate::{Class, Counters, Launch};

const OVERHEAD_MS: f64 = 0.002;
const SCHEDULERS: f64 = 4.0;
const SECTOR_BYTES: f64 = 32.0;
/// The cycles that a lone warp spends on an instruction, and those that it waits besides for global memory.
const INSTRUCTION_CYCLES: f64 = 4.0;
const GLOBAL_CYCLES: f64 = 100.0;
/// What a multiprocessor holds at once.
const RESIDENT_BLOCKS: u64 = 32;
const RESIDENT_WARPS: u64 = 64;

/// Turns counts into milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// Their clock.
    pub megahertz: u32,
    /// The multiply-adds of one in a cycle.
    pub multiply_adds: u32,
    /// The bandwidth of global memory.
    pub gigabytes_per_second: u32,
}

impl Clock {
    /// The time of a copy or a memset.
    pub fn transfer_ms(&self, bytes: f64) -> f64 {
        OVERHEAD_MS + bytes / (f64::from(self.gigabytes_per_second) * 1e6)
    }

    /// The busiest multiprocessor's cycles, plus the time to move every sector. Those are its work, one unit
    /// after another, or else the waits of the longest warp in each wave of blocks. The blocks that were counted stand for the whole grid.
    pub fn launch_ms(&self, launch: &Launch, counters: &Counters) -> f64 {
        let (total, counted) = (&counters.total, counters.blocks.max(1) as f64);
        let [blocks, threads] =
            [launch.grid, launch.block].map(|extents| extents.map(u64::from).iter().product::<u64>());
        let (own_blocks, warps) = (blocks.div_ceil(self.multiprocessors.into()), threads.div_ceil(32).max(1));

        let work = total.instructions.total() as f64 / SCHEDULERS
            + total.multiply_adds as f64 / f64::from(self.multiply_adds)
            + (total.shared_requests + total.bank_conflicts) as f64;
        let global_share =
            total.instructions[Class::Global] as f64 / total.instructions.total().max(1) as f64;
        let waits = counters.longest_warps as f64 * (INSTRUCTION_CYCLES + GLOBAL_CYCLES * global_share);
        let waves = own_blocks.div_ceil((RESIDENT_WARPS / warps).clamp(1, RESIDENT_BLOCKS));
        let cycles = (work * own_blocks as f64).max(waits * waves as f64) / counted;
        let bytes = total.global_sectors as f64 * SECTOR_BYTES * blocks as f64 / counted;
        cycles / (f64::from(self.megahertz) * 1e3) + self.transfer_ms(bytes)
    }
}
