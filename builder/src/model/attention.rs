//! The time of an attention kernel. A *step* is one tile of keys in one block: two products and a softmax.
//!
//! It borrows the constants that were fitted on matrix products, and counts the rest from the generator.

use kernelpack_kernels::{
    Attending,
    attention::{Instruction, Kernel},
};
use kernelpack_profiles::GpuSpec;

use super::{
    Constants,
    hand_set::{LAUNCH_US, SPECIAL_FUNCTION_CYCLES, attention::*},
    hardware::{TENSOR_TILE, WARP, WARP_VECTOR_BYTES, WARPGROUP_WARPS, WAVEFRONT_BYTES, WGMMA_ROWS},
    machine, overlap,
};

/// So many tiles of rows stand for all of a sequence's.
const SAMPLED_TILES: u64 = 8;

/// The modelled time of one launch, from a cold L2. `None` if the GPU cannot run the kernel.
pub fn attention_ms(
    gpu: &GpuSpec,
    kernel: &Kernel,
    work: &Attending<u64>,
    constants: &Constants,
) -> Option<f64> {
    let (multiprocessors, cycles_per_ns) = (f64::from(gpu.multiprocessors), f64::from(gpu.clock_mhz) * 1e-3);
    let row_tiles = (work.queries * work.group).div_ceil(kernel.tile[0].into());
    let blocks = (row_tiles * work.key_heads * work.splits) as f64;
    if blocks == 0.0 {
        return Some(0.0);
    }
    let steps = Steps::of(kernel, work, row_tiles);
    let [l2_latency, dram_latency] =
        [constants.l2_latency_ns, constants.dram_latency_ns].map(|ns| ns * cycles_per_ns);
    let latency = l2_latency + dram_latency;
    let step = Step::of(gpu, kernel, work, steps.edge_share, constants)?;

    // The busiest multiprocessor is bound by its units, or by how long each of its blocks takes alone.
    let own_blocks = libm::ceil(blocks / multiprocessors);
    let own_steps = (own_blocks * steps.mean).max(steps.most);
    let room = machine::blocks_that_fit(
        gpu,
        kernel.threads().div_ceil(WARP),
        kernel.registers(),
        kernel.shared_bytes(),
    )?;
    let together = own_blocks.min(room.into());
    let fixed_slots = FIXED_SLOTS + STORE_SLOTS * f64::from(kernel.warp_tile()[0] * kernel.dim / WARP);
    let busy = own_steps * step.busy + own_blocks * fixed_slots * warps_per_scheduler(gpu, kernel);
    // Only the first tile of rows waits for DRAM, and a page's number comes before its keys.
    let wait = l2_latency + dram_latency / row_tiles as f64;
    let starved = 2.0 * (wait / f64::from(kernel.stages - 1) + work.is_paged as f64 * PAGE_TABLE_CYCLES);
    let lifetime = latency + constants.block_cycles + fixed_slots * constants.lone_issue_cycles;
    let alone = (own_steps / together).max(steps.most) * overlap(step.alone, starved, constants.latency_leak)
        + libm::ceil(own_blocks / together) * lifetime;
    let compute = if together > 1.0 { overlap(busy, alone, constants.block_leak) } else { busy.max(alone) };

    let head_bytes = (work.dim * u64::from(kernel.dtype.bytes())) as f64;
    let seen = if work.window > 0 && work.is_causal == 1 {
        work.keys.min(work.queries + work.window)
    } else {
        work.keys
    };
    let unique_bytes = 2.0 * head_bytes * work.key_heads as f64 * (seen + work.queries * work.group) as f64;
    let dram = unique_bytes * cycles_per_ns / f64::from(gpu.dram_gb_per_s) / constants.dram_efficiency;
    let step_bytes = 2.0 * head_bytes * f64::from(kernel.tile[1]).min(work.keys as f64);
    let l2_bytes_per_cycle = constants.l2_bytes_per_cycle * machine::l2_width(gpu, room) * multiprocessors;
    let l2 = blocks * steps.mean * step_bytes / l2_bytes_per_cycle;
    let memory = dram.max(l2).max(own_steps * step_bytes / constants.port_bytes_per_cycle);

    let cycles = overlap(compute, latency + memory, constants.memory_leak)
        + join_trips(kernel, work, constants) * l2_latency;
    Some((LAUNCH_US + cycles / f64::from(gpu.clock_mhz)) * 1e-3)
}

/// The steps of a launch's blocks.
struct Steps {
    mean: f64,
    most: f64,
    /// Of those that mask their scores, and rescale their sums.
    edge_share: f64,
}

impl Steps {
    fn of(kernel: &Kernel, work: &Attending<u64>, row_tiles: u64) -> Self {
        let [rows, keys] = kernel.tile.map(u64::from);
        let of_tile = |tile: u64| {
            // The queries behind the tile's first, and behind its last.
            let [first, last] = [tile * rows, (tile + 1) * rows - 1]
                .map(|row| (work.queries - 1).saturating_sub(row / work.group));
            let end = work.keys.saturating_sub(last * work.is_causal);
            let start = if work.window > 0 { work.keys.saturating_sub(first + work.window) } else { 0 };
            end.saturating_sub(start).div_ceil(keys).div_ceil(work.splits) as f64
        };
        let samples = row_tiles.min(SAMPLED_TILES);
        let sampled = (0..samples).map(|index| of_tile((2 * index + 1) * row_tiles / (2 * samples)));
        let mean = sampled.sum::<f64>() / samples as f64;
        // The first tile, the last, and those that a diagonal crosses.
        let edges = 2 + (work.is_causal + work.window.min(1)) * (rows.div_ceil(work.group * keys) - 1);
        let is_plain = kernel.has_interior_loop() && work.has_softcap + work.has_mask + work.is_paged == 0;
        let edge_share = if is_plain { (edges as f64 / mean.max(1.0)).min(1.0) } else { 1.0 };
        Self { mean, most: of_tile(row_tiles - 1).max(of_tile(0)), edge_share }
    }
}

/// The cycles of one step.
struct Step {
    /// What it takes of a multiprocessor on which other blocks fill its gaps.
    busy: f64,
    /// How long it lasts without those, once its tiles are there.
    alone: f64,
}

impl Step {
    fn of(
        gpu: &GpuSpec,
        kernel: &Kernel,
        work: &Attending<u64>,
        edge_share: f64,
        constants: &Constants,
    ) -> Option<Self> {
        let ([rows, keys], dim) = (kernel.warp_tile().map(f64::from), f64::from(kernel.dim));
        let (warps, lanes, math) =
            (f64::from(kernel.warps[0] * kernel.warps[1]), f64::from(WARP), kernel.instruction.math());
        let (products, tile_bytes) = (2.0 * rows * keys * dim, 2.0 * f64::from(kernel.tile_bytes()[1]));
        let rate = machine::math_rate(gpu, math, kernel.dtype)? * constants.math_efficiency;
        let multiplying = warps * products / rate * machine::power_slowdown(gpu, math);

        // One warp's instructions that multiply, its bytes from shared memory, and the instructions that load those.
        let fragment_bytes = 2.0 * dim * (rows + 2.0 * keys);
        let per_instruction = f64::from(TENSOR_TILE[0] * TENSOR_TILE[1]) * 16.0;
        let (math_slots, shared_bytes, loads) = match kernel.instruction {
            Instruction::Fma => {
                let loads = dim * (rows / 32.0 + keys / 8.0);
                (
                    products / lanes,
                    loads * SCALAR_LOAD_WAVEFRONTS * WAVEFRONT_BYTES,
                    loads + rows * keys / 8.0,
                )
            }
            Instruction::SmallMma => {
                (2.0 * products / per_instruction, fragment_bytes, fragment_bytes / WARP_VECTOR_BYTES)
            }
            Instruction::Mma => {
                (products / per_instruction, fragment_bytes, fragment_bytes / WARP_VECTOR_BYTES)
            }
            Instruction::Wgmma => {
                (0.0, 2.0 * dim * (f64::from(WGMMA_ROWS) + 2.0 * keys) / f64::from(WARPGROUP_WARPS), 0.0)
            }
        };
        let copies = match kernel.instruction {
            Instruction::Wgmma => 0.0,
            _ => 2.0 * f64::from(kernel.tile[1]) * dim / f64::from(kernel.vector) / lanes / warps,
        };
        let (scores, has_softcap) = (rows * keys / lanes, work.has_softcap as f64);
        let score_slots = SCORE_SLOTS
            + edge_share * EDGE_SLOTS
            + has_softcap * SOFTCAP_SLOTS
            + work.has_mask as f64 * MASK_SLOTS;
        let copy_slots = constants.copy_slots + work.is_paged as f64 * PAGED_COPY_SLOTS;
        let slots = scores * score_slots
            + edge_share * rows * dim / lanes
            + loads
            + copies * copy_slots
            + constants.loop_slots;
        let special = scores * (1.0 + 2.0 * has_softcap) * SPECIAL_FUNCTION_CYCLES;

        let share = warps / f64::from(machine::schedulers(gpu));
        let issuing = share * (slots + math_slots).max(special);
        let shared = (warps * shared_bytes + tile_bytes) / WAVEFRONT_BYTES * machine::wavefront_cycles(gpu);
        let units = match kernel.instruction {
            Instruction::Fma => multiplying.max(issuing),
            _ => overlap(multiplying, issuing, constants.issue_leak),
        };
        let busy = overlap(units, shared, constants.shared_leak);
        // Warps that meet at barriers all multiply at one time, and all take their softmax at another.
        let in_step = (multiplying + share * slots.max(special)) * warps_per_scheduler(gpu, kernel) / share;
        let alone = match kernel.instruction {
            Instruction::Wgmma => busy,
            _ => busy.max(in_step) + 2.0 * constants.barrier_cycles,
        };
        Some(Self { busy, alone })
    }
}

/// Of the multiplying warps, on the scheduler that has most.
fn warps_per_scheduler(gpu: &GpuSpec, kernel: &Kernel) -> f64 {
    (kernel.warps[0] * kernel.warps[1]).div_ceil(machine::schedulers(gpu)).into()
}

/// The trips to L2 in which a tile's parts count themselves in, and the last joins them.
fn join_trips(kernel: &Kernel, work: &Attending<u64>, constants: &Constants) -> f64 {
    if work.splits == 1 {
        return 0.0;
    }
    let vectors = (work.queries * work.group).min(kernel.tile[0].into()) * u64::from(kernel.dim / 4);
    let rounds = vectors.div_ceil((WARP * kernel.warps[0] * kernel.warps[1]).into());
    constants.counter_round_trips + (rounds * work.splits.div_ceil(PARTS_IN_FLIGHT)) as f64
}
