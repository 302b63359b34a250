//! Counts what one warp of a kernel executes: instructions, math cycles and shared-memory traffic.

use kernelpack_kernels::{Store, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Author, Constants,
    hand_set::{self, ours, triton},
    hardware::{LEAST_ASYNC_BYTES, MAX_REGISTERS, VECTOR_BYTES, WARP, WARPGROUP_WARPS, WAVEFRONT_BYTES},
    machine,
    main_loop::{LoopCost, Reads},
    overlap,
};

/// What one warp executes.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    /// Cycles of its scheduler's math unit.
    pub math_cycles: f64,
    pub math_slots: f64,
    /// Issue slots of all other instructions.
    pub other_slots: f64,
    /// Cycles of the load unit and shared memory, which all schedulers share.
    pub shared_cycles: f64,
}

impl Work {
    /// The cycles that `warps` warps take, with `per_scheduler` of them on each scheduler.
    pub fn cycles(&self, warps: f64, per_scheduler: f64, constants: &Constants) -> f64 {
        let gaps = (self.math_cycles - self.math_slots).max(0.0);
        let issue = self.math_slots + overlap(gaps, self.other_slots, constants.issue_leak);
        overlap(issue * per_scheduler, self.shared_cycles * warps, constants.shared_leak)
    }
}

/// One kernel on one GPU, with the sizes that all counts start from.
pub(super) struct Counter<'a> {
    pub gpu: &'a GpuSpec,
    pub traits: &'a Traits,
    pub author: Author,
    pub constants: &'a Constants,
    /// The multiplying warps.
    pub warps: f64,
    pub element_bytes: f64,
}

impl<'a> Counter<'a> {
    pub fn new(gpu: &'a GpuSpec, traits: &'a Traits, author: Author, constants: &'a Constants) -> Self {
        let Traits { warps, dtype, .. } = *traits;
        let warps = f64::from(warps.m) * f64::from(warps.n) * f64::from(warps.k);
        Self { gpu, traits, author, constants, warps, element_bytes: dtype.bytes().into() }
    }

    /// The threads that only copy. Triton's kernels have none, even where a tile leaves some of their warps idle.
    fn producer_threads(&self) -> u32 {
        match self.author {
            Author::Ours => self.traits.producer_threads(),
            Author::Triton { .. } => 0,
        }
    }

    /// A multiplying warp's share of bringing one K step's tiles into shared memory.
    pub fn copies(&self) -> Work {
        let Traits { block, threads, load_bytes, transfer, .. } = *self.traits;
        let mut work = Work { other_slots: self.traits.gather_instructions[1].into(), ..Work::default() };
        let stored_bytes = self.author.operand_bytes(self.traits);
        if let Author::Triton { byte_b: true } = self.author {
            let elements = f64::from(block.n) * f64::from(block.k) / self.warps;
            work.other_slots += triton::WIDENING_SLOTS * elements / f64::from(WARP);
            work.shared_cycles = (1.0 + self.element_bytes) * elements / WAVEFRONT_BYTES;
        }
        for (side, load_bytes) in load_bytes.into_iter().enumerate() {
            let bytes = f64::from([block.m, block.n][side] / self.traits.holders()[side])
                * f64::from(block.k)
                * stored_bytes[side];
            // A staged tile passes the load unit twice: into registers, then into shared memory.
            let passes = match transfer {
                Transfer::Tma => self.constants.tma_wavefronts,
                _ if self.is_staged(load_bytes) => 2.0,
                Transfer::Staged | Transfer::Async => 1.0,
            };
            work.shared_cycles +=
                passes * bytes / WAVEFRONT_BYTES * machine::wavefront_cycles(self.gpu) / self.warps;
            // TMA takes one instruction for a whole tile.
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

    /// Whether copies of this size pass through registers.
    fn is_staged(&self, load_bytes: u32) -> bool {
        self.traits.transfer == Transfer::Staged || load_bytes < LEAST_ASYNC_BYTES
    }

    /// The tiles in flight, and the share of a step that passes before the next is asked for.
    pub fn pipeline(&self, main_loop: &LoopCost) -> (f64, f64) {
        let Traits { stages, load_bytes, .. } = *self.traits;
        if stages == 1 {
            return (1.0, 1.0);
        }
        if load_bytes.into_iter().any(|bytes| self.is_staged(bytes)) {
            // Registers hold one tile, and are loaded again as soon as they are stored.
            return (1.0, ours::LEAST_COPY_DELAY);
        }
        let delay = match (main_loop.reads, self.author) {
            // A producer refills a buffer as soon as its last reader is done.
            _ if self.producer_threads() > 0 => ours::LEAST_COPY_DELAY,
            // An instruction that is still running holds its buffer for the whole step.
            (Reads::InPlace | Reads::Apart, _) => 1.0,
            (Reads::Slices(_), Author::Triton { .. }) => self.constants.copy_delay,
            // A step copies during its first slices, and waits before its last.
            (Reads::Slices(slices), Author::Ours) if slices > ours::COPYING_SLICES => {
                (ours::COPYING_SLICES / slices).max(ours::LEAST_COPY_DELAY)
            }
            (Reads::Slices(slices), Author::Ours) => (1.0 / slices).min(1.0),
        };
        (f64::from(stages - 1), delay)
    }

    /// Every copy but a 16-byte `cp.async` holds a line of L1 until it lands, and L1 is what shared memory leaves.
    pub fn tiles_in_l1(&self, resident: u32) -> f64 {
        let Traits { block, load_bytes, shared_bytes, .. } = *self.traits;
        let weight_bytes = self.traits.weight_bits.map_or(self.element_bytes, |bits| f64::from(bits) / 8.0);
        let through_l1 = [f64::from(block.m) * self.element_bytes, f64::from(block.n) * weight_bytes]
            .into_iter()
            .zip(load_bytes)
            .filter(|&(_, bytes)| bytes < VECTOR_BYTES || self.is_staged(bytes));
        let step_bytes = through_l1.map(|(bytes, _)| bytes).sum::<f64>() * f64::from(block.k);
        f64::from(machine::l1_bytes(self.gpu, resident * shared_bytes)) / step_bytes.max(1.0)
    }

    /// The time in each K step in which none of a block's warps multiplies.
    pub fn barrier_cycles(&self, &LoopCost { reads, after_drain, .. }: &LoopCost) -> f64 {
        let barrier = self.constants.barrier_cycles + hand_set::BARRIER_CYCLES_PER_WARP * self.warps;
        match (reads, self.traits.stages) {
            (Reads::Apart, _) => 0.0,
            // Only another warpgroup can multiply while one drains, and then works on its registers.
            (Reads::InPlace, _) if after_drain > 0.0 && self.warps <= WARPGROUP_WARPS.into() => {
                barrier + self.constants.drain_cycles + after_drain
            }
            // Warps wait for the next stage while their last instruction still runs.
            (Reads::InPlace, 3..) => barrier * hand_set::OVERLAPPED_BARRIER_SHARE,
            // With one buffer, a block meets both before and after filling it.
            (_, 1) => 2.0 * barrier,
            (Reads::InPlace | Reads::Slices(_), _) => barrier,
        }
    }

    pub fn spilled_registers(&self) -> f64 {
        let limit = match self.producer_threads() {
            0 => machine::register_limit(self.gpu, self.traits.threads).into(),
            producers => {
                let kept = ours::PRODUCER_REGISTERS * f64::from(producers);
                let free = f64::from(self.gpu.registers_per_multiprocessor) - kept;
                (free / (self.warps * f64::from(WARP * self.traits.consumers))).min(MAX_REGISTERS.into())
            }
        };
        (f64::from(self.traits.registers) - limit).max(0.0)
    }

    /// Prologue and epilogue, for an aligned C or for a `ragged` one. The pipeline's last copies fetch nothing, but
    /// are issued all the same.
    pub fn ends(
        &self,
        &LoopCost { sums, .. }: &LoopCost,
        copies: Work,
        in_flight: f64,
        is_ragged: bool,
    ) -> Work {
        let Traits { dtype, store, warps, is_swapped, .. } = *self.traits;
        let sum_bytes = f64::from(dtype.accumulator().bytes());
        let (generality_slots, slots_per_sum, bytes_per_sum) = match self.author {
            Author::Triton { .. } => (0.0, self.constants.epilogue_slots, sum_bytes),
            Author::Ours => {
                let slots = match store {
                    _ if is_ragged => ours::RAGGED_EPILOGUE_SLOTS,
                    Store::Rolled => ours::ROLLED_EPILOGUE_SLOTS,
                    // Each sum is converted and staged alone.
                    Store::Vectors if is_swapped => ours::VECTOR_EPILOGUE_SLOTS + 1.0,
                    Store::Vectors => ours::VECTOR_EPILOGUE_SLOTS,
                    Store::Tma => ours::TMA_EPILOGUE_SLOTS,
                };
                // Of the warps that split k, one adds the others' sums and stores them.
                let (others, output_bytes) = (f64::from(warps.k - 1), f64::from(dtype.outputs()[0].bytes()));
                (ours::GENERALITY_SLOTS, slots + others, (output_bytes + others * sum_bytes) / (others + 1.0))
            }
        };
        Work {
            other_slots: self.constants.prologue_slots
                + generality_slots
                + f64::from(self.traits.gather_instructions[0] + self.traits.variant_instructions[0])
                + copies.other_slots * (in_flight + 1.0)
                + sums * slots_per_sum,
            // The outputs are written to shared memory, and read back.
            shared_cycles: 2.0 * sums * f64::from(WARP) * bytes_per_sum / WAVEFRONT_BYTES
                * machine::wavefront_cycles(self.gpu),
            ..Work::default()
        }
    }
}
