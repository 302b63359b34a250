//! What one block asks of its multiprocessor: in each K step, and before and after its main loop.

use kernelpack::DType;
use kernelpack_kernels::{Math, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Constants, Quirks,
    machine::{self, WARP},
    overlap,
};

/// Shared memory serves this many bytes at once.
const WAVEFRONT_BYTES: f64 = 128.0;
/// What a multiprocessor's two instruction caches, of 32 and 128 KiB, hold.
const CACHED_INSTRUCTIONS: [f64; 2] = [2048.0, 8192.0];
/// Cycles between two multiply-adds on the same accumulator, with a share of a shared load's latency.
const FMA_LATENCY_CYCLES: f64 = 8.0;
/// The same for tensor-core instructions.
const MMA_LATENCY_CYCLES: f64 = 33.0;
/// What an instruction adds that streams in from L2, at 16 bytes each.
const COLD_INSTRUCTION_CYCLES: f64 = 1.0;
/// The energy of a cycle of shared memory, relative to one of saturated tensor cores.
const SHARED_ENERGY: f64 = 0.14;

/// A block's costs in cycles. Busy time excludes other blocks from the multiprocessor; idle time does not.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockCost {
    /// A K step's energy without its global loads, in cycles of saturated math units.
    pub step_energy: f64,
    /// A K step's busy time.
    pub step_busy: f64,
    /// A K step's whole time for a block that is alone and whose tiles have arrived.
    pub step_alone: f64,
    /// Tiles on their way while one is multiplied.
    pub in_flight: f64,
    /// The part of a step that passes before the next tile is asked for, and so adds to its latency.
    pub copy_delay: f64,
    /// The busy time of prologue and epilogue, without the global stores.
    pub ends_busy: f64,
    /// Their idle time, without the wait for the first tile.
    pub ends_idle: f64,
    /// The wait for instructions when a multiprocessor first runs the kernel.
    pub first_fetch: f64,
}

/// What one warp executes.
#[derive(Clone, Copy, Default)]
struct Work {
    /// Cycles of its scheduler's math unit.
    math_cycles: f64,
    math_slots: f64,
    other_slots: f64,
    /// Cycles of the load unit and shared memory, which all schedulers share.
    shared_cycles: f64,
}

impl Work {
    /// The cycles that `warps` warps take, with `per_scheduler` of them on each scheduler.
    fn cycles(&self, warps: f64, per_scheduler: f64, constants: &Constants) -> f64 {
        let gaps = (self.math_cycles - self.math_slots).max(0.0);
        let issue = self.math_slots + overlap(gaps, self.other_slots, constants.issue_leak);
        overlap(issue * per_scheduler, self.shared_cycles * warps, constants.shared_leak)
    }
}

/// One kernel on one GPU, with the sizes that all counts start from.
struct Counter<'a> {
    gpu: &'a GpuSpec,
    traits: &'a Traits,
    quirks: Quirks,
    constants: &'a Constants,
    /// The multiplying warps.
    warps: f64,
    /// One warp's share of a K step: m, n and k.
    warp_tile: [f64; 3],
    element_bytes: f64,
}

impl BlockCost {
    /// `rate` is in multiply-adds per clock and multiprocessor.
    pub fn new(
        gpu: &GpuSpec,
        traits: &Traits,
        quirks: Quirks,
        rate: f64,
        resident: u32,
        constants: &Constants,
    ) -> Self {
        let counter = Counter::new(gpu, traits, quirks, constants);
        let (warps, schedulers) = (counter.warps, f64::from(machine::schedulers(gpu)));
        let (shared_evenly, busiest) = (warps / schedulers, libm::ceil(warps / schedulers));

        let (mut step, dependent_cycles) = counter.multiply(rate / schedulers);
        let copies = counter.copies();
        step.other_slots += copies.other_slots + constants.loop_slots;
        step.other_slots += uncached(step.math_slots + step.other_slots) * constants.fetch_slots;
        step.shared_cycles += copies.shared_cycles + counter.spilled_registers() * constants.spill_cycles;
        let chain = dependent_cycles + step.other_slots * constants.lone_issue_cycles;
        let step_alone = overlap(step.cycles(warps, busiest, constants), chain, constants.latency_leak);

        let (in_flight, copy_delay) = counter.pipeline();
        let ends = counter.ends(copies, in_flight);
        let ends_busy = ends.cycles(warps, shared_evenly, constants);
        // Summing the warps' parts of k takes a round through shared memory for each halving.
        // A persistent block starts and ends only once.
        let start_and_end = if traits.persistent { 0.0 } else { constants.block_cycles };
        let ends_waits = start_and_end + libm::log2(traits.warps.k.into()) * counter.barrier_cycles();
        Self {
            first_fetch: (step.math_slots + step.other_slots + ends.other_slots) * COLD_INSTRUCTION_CYCLES,
            step_energy: step.math_cycles * shared_evenly + step.shared_cycles * warps * SHARED_ENERGY,
            step_busy: step.cycles(warps, shared_evenly, constants),
            step_alone: step_alone + counter.barrier_cycles(),
            in_flight: in_flight.min(counter.tiles_in_l1(resident)),
            copy_delay: copy_delay * step_alone,
            ends_busy,
            ends_idle: ends
                .cycles(warps, busiest, constants)
                .max(ends.other_slots * constants.lone_issue_cycles)
                - ends_busy
                + ends_waits,
        }
    }
}

/// How many instructions' worth of fetching a loop costs. One that outgrows the larger cache misses it throughout.
fn uncached(instructions: f64) -> f64 {
    let [first, second] = CACHED_INSTRUCTIONS;
    (instructions - first).max(0.0) + if instructions > second { 4.0 * instructions } else { 0.0 }
}

impl<'a> Counter<'a> {
    fn new(gpu: &'a GpuSpec, traits: &'a Traits, quirks: Quirks, constants: &'a Constants) -> Self {
        let Traits { block, warps, .. } = *traits;
        // Warps beyond what the tile can feed repeat each other's work.
        let (least_m, least_n) = match traits.math {
            Math::Fma { .. } => (1, 1),
            _ if traits.dtype == DType::F64 => (8, 8),
            _ => (16, 8),
        };
        let share = |extent: u32, warps, least| f64::from(extent.div_ceil(warps).max(least));
        Self {
            gpu,
            traits,
            quirks,
            constants,
            warps: f64::from(warps.m) * f64::from(warps.n) * f64::from(warps.k),
            warp_tile: [
                share(block.m, warps.m, least_m),
                share(block.n, warps.n, least_n),
                share(block.k, warps.k, 1),
            ],
            element_bytes: traits.dtype.bytes().into(),
        }
    }

    /// Whether A, and B, is contiguous along k.
    fn k_major(&self) -> [bool; 2] {
        [!self.traits.layout.a_transposed(), self.traits.layout.b_transposed()]
    }

    /// The products of one K step with their shared loads, and the length of their longest dependent chain.
    fn multiply(&self, scheduler_rate: f64) -> (Work, f64) {
        let [m, n, k] = self.warp_tile;
        let chain = k * self.element_bytes / 32.0 * MMA_LATENCY_CYCLES;
        let (mut work, dependent_cycles) = match self.traits.math {
            Math::Fma { thread_m, thread_n } => {
                (self.fma(thread_m.into(), thread_n.into()), k * FMA_LATENCY_CYCLES)
            }
            Math::Mma => (self.mma(), chain),
            Math::Wgmma => (self.wgmma(), chain),
        };
        work.math_cycles = (m * n * k / scheduler_rate).max(work.math_slots) / self.constants.math_efficiency;
        work.shared_cycles *= machine::wavefront_cycles(self.gpu);
        (work, dependent_cycles)
    }

    fn fma(&self, thread_m: f64, thread_n: f64) -> Work {
        let [m, n, warp_k] = self.warp_tile;
        // Lanes that the warp's tile leaves over take parts of k.
        let k = warp_k * (m * n / (thread_m * thread_n * f64::from(WARP))).min(1.0);
        let mut work = Work { math_slots: thread_m * thread_n * k, ..Work::default() };
        let unswizzled = [false, self.quirks.unswizzled_b];
        for ((extent, k_major), unswizzled) in
            [thread_m, thread_n].into_iter().zip(self.k_major()).zip(unswizzled)
        {
            let vector_bytes = (if k_major { k } else { extent }.min(4.0) * self.element_bytes).min(16.0);
            let loads = extent * k * self.element_bytes / vector_bytes;
            let conversions = if self.element_bytes < 4.0 { extent * k } else { 0.0 };
            work.other_slots += loads + conversions;
            // Lanes share addresses, so a 16-byte load takes two wavefronts instead of four.
            let wavefronts = if unswizzled && k_major { WARP.into() } else { (vector_bytes / 8.0).max(1.0) };
            work.shared_cycles += loads * wavefronts;
        }
        work
    }

    fn mma(&self) -> Work {
        let [m, n, k] = self.warp_tile;
        let instruction_products = match (self.traits.dtype, self.traits.transfer) {
            (DType::F64, _) => 8.0 * 8.0 * 4.0,
            // A kernel without `cp.async` keeps to Turing's instructions.
            (DType::F16 | DType::S8, Transfer::Staged) => 16.0 * 8.0 * 8.0,
            _ => 16.0 * 8.0 * 32.0 / self.element_bytes,
        };
        let mut work = Work { math_slots: m * n * k / instruction_products, ..Work::default() };
        for (extent, k_major) in [m, n].into_iter().zip(self.k_major()) {
            let bytes = extent * k * self.element_bytes;
            // `ldmatrix` moves 512 bytes, but transposes only 16-bit elements.
            if self.element_bytes == 2.0 || k_major && self.element_bytes < 8.0 {
                work.other_slots += bytes / 512.0;
                work.shared_cycles += bytes / WAVEFRONT_BYTES;
            } else {
                let loads = extent * k / f64::from(WARP);
                let packing = if self.element_bytes == 1.0 { 0.75 * loads } else { 0.0 };
                work.other_slots += loads + packing;
                work.shared_cycles += loads.max(bytes / WAVEFRONT_BYTES);
            }
        }
        work
    }

    /// Each instruction reads 64 rows of A and all of its B from shared memory, once for its four warps.
    fn wgmma(&self) -> Work {
        let [m, n, k] = self.warp_tile;
        let (rows_of_instructions, k_bytes) = (m / 16.0, k * self.element_bytes);
        let instructions = rows_of_instructions * libm::ceil(n / 256.0) * k_bytes / 32.0;
        // Sums of fp8 are added into f32 accumulators every 128 of k.
        let is_fp8 = matches!(self.traits.dtype, DType::E4m3 | DType::E5m2);
        let promotions = if is_fp8 { self.accumulators() * k / 128.0 } else { 0.0 };
        Work {
            math_slots: instructions,
            other_slots: 4.0 * instructions + promotions,
            shared_cycles: rows_of_instructions * (64.0 + n) * k_bytes / 4.0 / WAVEFRONT_BYTES,
            ..Work::default()
        }
    }

    /// A multiplying warp's share of bringing one K step's tiles into shared memory.
    fn copies(&self) -> Work {
        let Traits { block, threads, load_bytes, transfer, .. } = *self.traits;
        let mut work = Work::default();
        let stored_bytes = self.quirks.stored_bytes(self.traits.dtype);
        if self.quirks.byte_b {
            // The tile is read back, converted and stored again.
            let elements = f64::from(block.n) * f64::from(block.k) / self.warps;
            work.other_slots = 3.0 * elements / f64::from(WARP);
            work.shared_cycles = (1.0 + self.element_bytes) * elements / WAVEFRONT_BYTES;
        }
        for ((extent, load_bytes), stored_bytes) in
            [block.m, block.n].into_iter().zip(load_bytes).zip(stored_bytes)
        {
            let bytes = f64::from(extent) * f64::from(block.k) * f64::from(stored_bytes);
            // A staged tile passes the load unit twice: into registers, then into shared memory.
            let passes = if self.is_staged(load_bytes) { 2.0 } else { 1.0 };
            work.shared_cycles +=
                passes * bytes / WAVEFRONT_BYTES * machine::wavefront_cycles(self.gpu) / self.warps;
            if transfer != Transfer::Tma {
                let copies = bytes / f64::from(load_bytes) / f64::from(threads);
                let copying_warps = f64::from(threads) / f64::from(WARP) / self.warps;
                work.other_slots +=
                    libm::ceil(copies) * copying_warps * (self.constants.copy_slots + passes - 1.0);
                work.shared_cycles += copies * copying_warps * (self.constants.copy_cycles + passes - 1.0);
            }
        }
        work
    }

    /// Whether copies of this size pass through registers. `cp.async` moves at least 4 bytes.
    fn is_staged(&self, load_bytes: u32) -> bool {
        self.traits.transfer == Transfer::Staged || load_bytes < 4
    }

    /// The tiles in flight, and the share of a step that passes before the next is asked for.
    fn pipeline(&self) -> (f64, f64) {
        let Traits { math, transfer, stages, load_bytes, .. } = *self.traits;
        if stages == 1 {
            return (1.0, 1.0);
        }
        if load_bytes.into_iter().any(|bytes| self.is_staged(bytes)) {
            // Registers hold one tile, and are loaded again as soon as they are stored.
            return (1.0, 0.25);
        }
        // A step works through slices of k. It copies during its first two, and waits before its last.
        let slice_k = if matches!(math, Math::Fma { .. }) { 4.0 } else { 32.0 / self.element_bytes };
        let slices = self.warp_tile[2] / slice_k;
        let delay = match transfer {
            // The producer refills a buffer as soon as its last reader is done.
            Transfer::Tma => 0.25,
            // A `wgmma` that is still running holds its buffer for longer.
            _ if math == Math::Wgmma => 1.0,
            _ if self.quirks.late_copies => self.constants.copy_delay,
            _ if slices > 2.0 => (2.0 / slices).max(0.25),
            _ => (1.0 / slices).min(1.0),
        };
        (f64::from(stages - 1), delay)
    }

    /// Every copy but a 16-byte `cp.async` holds a line of L1 until it lands, and L1 is what shared memory leaves.
    fn tiles_in_l1(&self, resident: u32) -> f64 {
        let Traits { block, load_bytes, shared_bytes, .. } = *self.traits;
        let through_l1 = [block.m, block.n]
            .into_iter()
            .zip(load_bytes)
            .filter(|&(_, bytes)| bytes < 16 || self.is_staged(bytes));
        let step_bytes = through_l1.map(|(extent, _)| f64::from(extent)).sum::<f64>()
            * f64::from(block.k)
            * self.element_bytes;
        f64::from(machine::l1_bytes(self.gpu, resident * shared_bytes))
            / (f64::from(resident) * step_bytes.max(1.0))
    }

    fn barrier_cycles(&self) -> f64 {
        let barrier = self.constants.barrier_cycles + 2.0 * self.warps;
        match (self.traits.math, self.traits.stages) {
            // Warpgroups wait for the next stage while their last `wgmma` still runs.
            (Math::Wgmma, 3..) => barrier / 4.0,
            // With one buffer, a block meets both before and after filling it.
            (_, 1) => 2.0 * barrier,
            _ => barrier,
        }
    }

    /// The sums that one thread holds.
    fn accumulators(&self) -> f64 {
        match self.traits.math {
            Math::Fma { thread_m, thread_n } => f64::from(thread_m) * f64::from(thread_n),
            _ => self.warp_tile[0] * self.warp_tile[1] / f64::from(WARP),
        }
    }

    fn spilled_registers(&self) -> f64 {
        let Traits { threads, registers, transfer, .. } = *self.traits;
        let limit = match transfer {
            // A producer warpgroup keeps 40 registers a thread, and hands the rest to the consumers.
            Transfer::Tma => {
                let producers = f64::from(threads) - self.warps * f64::from(WARP);
                let free = f64::from(self.gpu.registers_per_multiprocessor) - 40.0 * producers;
                (free / (self.warps * f64::from(WARP))).min(machine::MAX_REGISTERS.into())
            }
            _ => machine::register_limit(self.gpu, threads).into(),
        };
        (f64::from(registers) - limit).max(0.0)
    }

    /// Prologue and epilogue. The pipeline's last copies fetch nothing, but are issued all the same.
    fn ends(&self, copies: Work, in_flight: f64) -> Work {
        let accumulator_bytes =
            self.accumulators() * f64::from(WARP * self.traits.dtype.accumulator().bytes());
        Work {
            other_slots: self.constants.prologue_slots
                + copies.other_slots * (in_flight + 1.0)
                + self.accumulators() * self.constants.epilogue_slots,
            shared_cycles: 2.0 * accumulator_bytes / WAVEFRONT_BYTES * machine::wavefront_cycles(self.gpu),
            ..Work::default()
        }
    }
}
