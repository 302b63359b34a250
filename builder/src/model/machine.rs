//! What follows from a GPU's architecture, beyond the figures in its specification.

use kernelpack::DType;
use kernelpack_kernels::{Math, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    hand_set,
    hardware::{MAX_REGISTERS, MAX_THREADS, REGISTER_UNIT, SHARED_UNIT_BYTES, WARP, WARPGROUP_WARPS},
};
use crate::input::gpu::tensor_rate;

/// A multiprocessor's warp schedulers. Each has its share of the math units and of the registers.
pub(super) fn schedulers(gpu: &GpuSpec) -> u32 {
    if gpu.sm() == 60 { 2 } else { 4 }
}

/// Cycles to move 128 bytes through shared memory.
pub(super) fn wavefront_cycles(gpu: &GpuSpec) -> f64 {
    if gpu.sm() == 75 { hand_set::TURING_WAVEFRONT_CYCLES } else { 1.0 }
}

/// The L1 cache beside so much shared memory. From Volta on the two divide one array.
pub(super) fn l1_bytes(gpu: &GpuSpec, shared_bytes: u32) -> u32 {
    let unused = if gpu.sm() >= 70 { gpu.shared_bytes_per_multiprocessor - shared_bytes } else { 0 };
    hand_set::LEAST_L1_BYTES + unused
}

/// What L2 delivers per clock and multiprocessor, relative to the A100's.
pub(super) fn l2_width(gpu: &GpuSpec, resident_blocks: u32) -> f64 {
    match gpu.sm() {
        80 => 1.0,
        90..120 if resident_blocks == 1 => hand_set::HOPPER_L2_WIDTH_IN_STEP,
        90..120 => hand_set::HOPPER_L2_WIDTH,
        _ => hand_set::OTHER_L2_WIDTH,
    }
}

/// Multiply-adds per clock and multiprocessor that an instruction can reach; `None` if the GPU lacks it.
pub(crate) fn math_rate(gpu: &GpuSpec, math: Math, dtype: DType) -> Option<f64> {
    let tensor = f64::from(tensor_rate(gpu, dtype));
    let widened = if matches!(dtype, DType::E4m3 | DType::E5m2) { hand_set::WIDENED_FP8_SHARE } else { 1.0 };
    let rate = match (math, dtype.accumulator()) {
        (Math::Fma { .. }, DType::F64) => gpu.fma.f64.into(),
        (Math::Fma { .. }, DType::S32) => gpu.fma.s32.into(),
        (Math::Fma { .. }, _) => gpu.fma.f32.into(),
        (Math::Wgmma, _) if gpu.sm() != 90 || dtype == DType::F64 => 0.0,
        (Math::Tcgen05, _) if gpu.compute_capability.0 != 10 || dtype == DType::F64 => 0.0,
        (Math::Tcgen05, DType::S32) if gpu.sm() != 100 => 0.0,
        (Math::Mma884, _) if !(70..75).contains(&gpu.sm()) || dtype != DType::F16 => 0.0,
        (Math::Mma, DType::F64) if gpu.sm() == 90 => tensor * hand_set::HOPPER_F64_MMA_SHARE,
        (Math::Wgmma | Math::Tcgen05 | Math::Mma884, _) | (Math::Mma, DType::F64) => tensor,
        (Math::Mma, _) => match gpu.compute_capability.0 {
            9 => tensor * hand_set::HOPPER_MMA_SHARE * widened,
            // The share is one of the whole units' rate, which the B300 lacks for s8.
            10 | 11 => {
                let whole = f64::from(2 * gpu.tensor.f16 / dtype.bytes()).max(tensor);
                (whole * hand_set::BLACKWELL_MMA_SHARE * widened).min(tensor)
            }
            _ => tensor,
        },
    };
    (rate > 0.0).then_some(rate)
}

/// The boost clock over the clock that the power limit leaves to saturated math units.
pub(super) fn power_slowdown(gpu: &GpuSpec, math: Math) -> f64 {
    let slowdown = f64::from(gpu.clock_mhz) / f64::from(gpu.sustained_clock_mhz.unwrap_or(gpu.clock_mhz));
    if math.uses_tensor_cores() { slowdown } else { slowdown * slowdown / hand_set::FMA_POWER_DIVISOR }
}

/// The registers that each thread of a block can have.
pub(super) fn register_limit(gpu: &GpuSpec, threads: u32) -> u32 {
    let warps_per_scheduler = threads.div_ceil(WARP).div_ceil(schedulers(gpu));
    let registers = gpu.registers_per_multiprocessor / (schedulers(gpu) * warps_per_scheduler * WARP);
    (registers / REGISTER_UNIT * REGISTER_UNIT).min(MAX_REGISTERS)
}

fn can_launch(gpu: &GpuSpec, traits: &Traits) -> bool {
    let Traits { block, warps, stages, load_bytes: [load_a, load_b], .. } = *traits;
    let first_sm = match traits.transfer {
        Transfer::Staged => 0,
        Transfer::Async => 80,
        Transfer::Tma => 90,
    };
    gpu.sm() >= first_sm
        && ![block.m, block.n, block.k, warps.m, warps.n, warps.k, stages, load_a, load_b].contains(&0)
        && (1..=MAX_THREADS).contains(&traits.threads)
        && traits.shared_bytes <= gpu.shared_bytes_per_block
}

/// The blocks that one multiprocessor holds at once; `None` if not even one can run.
pub(super) fn resident_blocks(gpu: &GpuSpec, traits: &Traits) -> Option<u32> {
    if !can_launch(gpu, traits) {
        return None;
    }
    // The warps of a warpgroup need a scheduler each, and a persistent grid is sized as if all warps did.
    let together = match traits.math {
        Math::Fma { .. } | Math::Mma | Math::Mma884 if !traits.persistent => 1,
        Math::Fma { .. } | Math::Mma | Math::Mma884 | Math::Wgmma | Math::Tcgen05 => WARPGROUP_WARPS,
    };
    let warps = traits.threads.div_ceil(WARP).next_multiple_of(together);
    blocks_that_fit(gpu, warps, traits.registers, traits.shared_bytes)
}

/// The blocks that run at once in clusters of `size`, where each multiprocessor holds `resident`. Multiprocessors
/// come in pairs; a larger cluster must lie within one processing cluster of the chip.
pub(super) fn clustered_blocks(multiprocessors: u64, resident: u64, size: u64) -> u64 {
    let within = |group: u64| group * resident / size * size;
    let usual = hand_set::GPC_MULTIPROCESSORS.min(multiprocessors);
    match (size, multiprocessors) {
        (..=2, _) => resident * multiprocessors,
        (_, 132) => hand_set::H100_GPC_MULTIPROCESSORS.into_iter().map(within).sum(),
        _ => (multiprocessors / usual * resident * (usual - usual % size)).max(resident),
    }
}

/// As [`resident_blocks`], for a block with so many warps, registers for each thread, and bytes of shared memory.
pub(super) fn blocks_that_fit(gpu: &GpuSpec, warps: u32, registers: u32, shared_bytes: u32) -> Option<u32> {
    let registers = registers.min(register_limit(gpu, warps * WARP)).max(1).next_multiple_of(REGISTER_UNIT);
    let warps_by_registers =
        gpu.registers_per_multiprocessor / schedulers(gpu) / (registers * WARP) * schedulers(gpu);
    let shared_bytes =
        (shared_bytes + gpu.reserved_shared_bytes()).max(1).next_multiple_of(SHARED_UNIT_BYTES);
    let blocks = (warps_by_registers.min(gpu.threads_per_multiprocessor / WARP) / warps)
        .min(gpu.shared_bytes_per_multiprocessor / shared_bytes)
        .min(gpu.blocks_per_multiprocessor);
    (blocks > 0).then_some(blocks)
}
