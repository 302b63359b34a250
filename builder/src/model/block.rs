//! What one block asks of its multiprocessor: in each K step, and before and after its main loop.

use kernelpack::Activation;
use kernelpack_kernels::Traits;
use kernelpack_profiles::GpuSpec;

use super::{
    Author, Constants,
    hand_set::{self, ours, triton},
    machine,
    main_loop::LoopCost,
    overlap,
    warp::Counter,
};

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
    /// The most that L1 lets all resident blocks have on their way.
    pub most_in_flight: f64,
    /// The part of a step that passes before the next tile is asked for, and so adds to its latency.
    pub copy_delay: f64,
    /// With a C whose rows are aligned to 16 bytes, and with any other.
    pub ends: [Ends; 2],
    /// The sums that a scheduler's warps finish: among many blocks, and for a block that is alone.
    finished_sums: [f64; 2],
    /// The least cycles from one slot to the next in an epilogue, for each of the latter.
    slot_cycles: f64,
    /// The wait for instructions when a multiprocessor first runs the kernel.
    pub first_fetch: f64,
}

/// Prologue and epilogue, without the wait for the first tile and without the global stores.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ends {
    pub busy: f64,
    pub idle: f64,
}

impl BlockCost {
    /// `None` if the GPU lacks the kernel's math instruction.
    pub fn new(gpu: &GpuSpec, traits: &Traits, author: Author, constants: &Constants) -> Option<Self> {
        let counter = Counter::new(gpu, traits, author, constants);
        let (warps, schedulers) = (counter.warps, f64::from(machine::schedulers(gpu)));
        // Warps on each scheduler: among many blocks, and for a block that is alone.
        let (evenly, busiest) = (warps / schedulers, libm::ceil(warps / schedulers));

        let rate = machine::math_rate(gpu, traits.math, traits.dtype)?;
        let main_loop = LoopCost::new(&counter, rate / schedulers);
        let (mut step, copies) = (main_loop.work, counter.copies());
        let extra_loop_slots = match author {
            Author::Ours => 0.0,
            Author::Triton { .. } => triton::EXTRA_LOOP_SLOTS,
        };
        step.other_slots += copies.other_slots + constants.loop_slots + extra_loop_slots;
        step.other_slots += uncached(step.math_slots + step.other_slots) * constants.fetch_slots;
        step.shared_cycles += copies.shared_cycles + counter.spilled_registers() * constants.spill_cycles;
        let chain = main_loop.dependent_cycles + step.other_slots * constants.lone_issue_cycles;
        let step_alone = overlap(step.cycles(warps, busiest, constants), chain, constants.latency_leak);

        let (in_flight, copy_delay) = counter.pipeline(&main_loop);
        let ends = [false, true].map(|is_ragged| counter.ends(&main_loop, copies, in_flight, is_ragged));
        let barrier_cycles = counter.barrier_cycles(&main_loop);
        let meetings = if traits.warps.k > 1 { ours::SPLIT_K_BARRIERS * barrier_cycles } else { 0.0 };
        let finishing = warps / f64::from(traits.warps.k);
        let busiest_finishing = libm::ceil(finishing / schedulers);
        // A persistent block starts and ends only once.
        let start_and_end = if traits.persistent { 0.0 } else { constants.block_cycles };
        Some(Self {
            step_energy: step.math_cycles * evenly + step.shared_cycles * warps * hand_set::SHARED_ENERGY,
            step_busy: step.cycles(warps, evenly, constants),
            step_alone: step_alone + barrier_cycles,
            in_flight,
            most_in_flight: counter.tiles_in_l1(machine::resident_blocks(gpu, traits)?),
            copy_delay: copy_delay * step_alone,
            ends: ends.map(|ends| {
                let busy = ends.cycles(warps, evenly, constants);
                let alone = ends
                    .cycles(warps, busiest, constants)
                    .max(ends.other_slots * constants.lone_issue_cycles);
                Ends { busy, idle: alone - busy + meetings + start_and_end }
            }),
            finished_sums: [finishing / schedulers, busiest_finishing].map(|warps| warps * main_loop.sums),
            slot_cycles: (constants.lone_issue_cycles / busiest_finishing).max(1.0),
            first_fetch: (step.math_slots + step.other_slots + ends[0].other_slots)
                * hand_set::COLD_INSTRUCTION_CYCLES,
        })
    }

    /// What an activation adds to the epilogue of a tile. Special functions have a unit of their own, and so leave the
    /// multiprocessor to other blocks.
    pub fn activating(&self, activation: Activation) -> Ends {
        let ((slots, special), [evenly, busiest]) = (ours::activation_slots(activation), self.finished_sums);
        let alone = busiest * (slots * self.slot_cycles).max(special * hand_set::SPECIAL_FUNCTION_CYCLES);
        Ends { busy: evenly * slots, idle: alone - evenly * slots }
    }
}

/// The fetching that a loop costs, in instructions. One that outgrows the larger cache misses it throughout.
fn uncached(instructions: f64) -> f64 {
    let outgrows_both = instructions > hand_set::FAR_CACHE_INSTRUCTIONS;
    let far_misses = if outgrows_both { hand_set::FAR_MISS_FACTOR * instructions } else { 0.0 };
    (instructions - hand_set::NEAR_CACHE_INSTRUCTIONS).max(0.0) + far_misses
}
