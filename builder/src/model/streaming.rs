//! The time of a kernel whose threads each load, compute and store on their own.
//!
//! It borrows the constants that were fitted on tiled kernels: its own timings enter no fit.

use kernelpack_kernels::Streaming;
use kernelpack_profiles::GpuSpec;

use super::{
    Constants,
    hand_set::{HOPPER_BLOCK_NS, LAUNCH_US},
    hardware::{MAX_REGISTERS, REGISTER_UNIT, WARP, WAVEFRONT_BYTES},
    machine, overlap,
};

/// The modelled time of one launch, from a cold L2. It is never below what DRAM needs at its peak.
pub fn streaming_ms(gpu: &GpuSpec, work: &Streaming<u64>, constants: &Constants) -> f64 {
    if work.blocks == 0 {
        return 0.0;
    }
    let (multiprocessors, cycles_per_ns) = (f64::from(gpu.multiprocessors), f64::from(gpu.clock_mhz) * 1e-3);
    let (blocks, instructions) = (work.blocks as f64, work.instructions as f64);
    let (warps, busiest) = (work.threads.div_ceil(WARP.into()).max(1), libm::ceil(blocks / multiprocessors));
    let (unique_bytes, busiest_share) = (work.unique_bytes as f64, busiest / blocks);

    let issue = busiest * warps as f64 * instructions / f64::from(machine::schedulers(gpu));
    let l1 = busiest_share * work.sector_bytes as f64 / WAVEFRONT_BYTES * machine::wavefront_cycles(gpu);
    let port = busiest_share * unique_bytes / constants.port_bytes_per_cycle;
    let dram = unique_bytes * cycles_per_ns / f64::from(gpu.dram_gb_per_s) / constants.dram_efficiency;
    let busy = overlap(overlap(issue, l1, constants.shared_leak), port.max(dram), constants.memory_leak);

    // However idle the GPU is, a wave lasts as long as one of its threads.
    let latency = (constants.l2_latency_ns + constants.dram_latency_ns) * cycles_per_ns;
    let lifetime = work.round_trips as f64 * latency
        + instructions * constants.lone_issue_cycles
        + constants.block_cycles;
    let waves = (busiest / resident_blocks(gpu, warps, work.registers) as f64).max(1.0);
    let cycles = latency + overlap(busy, waves * lifetime, constants.block_leak);
    let dealing = if gpu.sm() == 90 { blocks * HOPPER_BLOCK_NS * cycles_per_ns } else { 0.0 };
    (LAUNCH_US + cycles.max(dealing) / f64::from(gpu.clock_mhz)) * 1e-3
}

fn resident_blocks(gpu: &GpuSpec, warps: u64, registers: u64) -> u64 {
    let registers = registers.clamp(1, MAX_REGISTERS.into()).next_multiple_of(REGISTER_UNIT.into());
    let threads =
        (u64::from(gpu.registers_per_multiprocessor) / registers).min(gpu.threads_per_multiprocessor.into());
    (threads / u64::from(WARP) / warps).clamp(1, gpu.blocks_per_multiprocessor.into())
}
