//! What follows from a GPU's architecture, beyond the figures in its specification.

use kernelpack::DType;
use kernelpack_kernels::{Math, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

pub(super) const WARP: u32 = 32;
pub(super) const MAX_REGISTERS: u32 = 255;
const MAX_THREADS: u32 = 1024;

use crate::input::gpu::tensor_rate;

/// A multiprocessor's warp schedulers. Each has its share of the math units and of the registers.
pub(super) fn schedulers(gpu: &GpuSpec) -> u32 {
    if gpu.sm() == 60 { 2 } else { 4 }
}

/// Cycles to move 128 bytes through shared memory. Turing's path is half as wide as the others'.
pub(super) fn wavefront_cycles(gpu: &GpuSpec) -> f64 {
    if gpu.sm() == 75 { 2.0 } else { 1.0 }
}

/// The L1 cache beside so much shared memory. From Volta on the two divide one array.
pub(super) fn l1_bytes(gpu: &GpuSpec, shared_bytes: u32) -> u32 {
    let unused = if gpu.sm() >= 70 { gpu.shared_bytes_per_multiprocessor - shared_bytes } else { 0 };
    (28 << 10) + unused
}

/// What L2 delivers per clock and multiprocessor, relative to the A100's.
pub(super) fn l2_width(gpu: &GpuSpec, resident_blocks: u32) -> f64 {
    match gpu.sm() {
        80 => 1.0,
        // Neighbours' requests for one line are served together, more so while their blocks keep in step.
        90..120 if resident_blocks == 1 => 1.7,
        90..120 => 1.3,
        _ => 0.65,
    }
}

/// Multiply-adds per clock and multiprocessor that an instruction can reach; `None` if the GPU lacks it.
pub(crate) fn math_rate(gpu: &GpuSpec, math: Math, dtype: DType) -> Option<f64> {
    let (is_fp8, tensor) = (matches!(dtype, DType::E4m3 | DType::E5m2), f64::from(tensor_rate(gpu, dtype)));
    let rate = match (math, dtype.accumulator()) {
        (Math::Fma { .. }, DType::F64) => gpu.fma.f64.into(),
        (Math::Fma { .. }, DType::S32) => gpu.fma.s32.into(),
        (Math::Fma { .. }, _) => gpu.fma.f32.into(),
        (Math::Wgmma, _) if gpu.sm() != 90 || dtype == DType::F64 => 0.0,
        // Ampere's `m8n8k4` reaches half of Hopper's f64 peak.
        (Math::Mma, DType::F64) if gpu.sm() == 90 => tensor / 2.0,
        (Math::Wgmma, _) | (Math::Mma, DType::F64) => tensor,
        // Data-centre GPUs from Hopper on keep their peak for newer instructions, and widen fp8 to f16.
        (Math::Mma, _) => match gpu.compute_capability.0 {
            9 => tensor * if is_fp8 { 0.31 } else { 0.62 },
            10 | 11 => tensor * if is_fp8 { 0.125 } else { 0.25 },
            _ => tensor,
        },
    };
    (rate > 0.0).then_some(rate)
}

/// The boost clock over the clock that the power limit leaves to saturated math units.
pub(super) fn power_slowdown(gpu: &GpuSpec, math: Math) -> f64 {
    let slowdown = f64::from(gpu.clock_mhz) / f64::from(gpu.sustained_clock_mhz.unwrap_or(gpu.clock_mhz));
    // cuBLAS in f32 runs at full speed on an A100, and loses more than the tensor cores do on a T4 or an L4.
    if matches!(math, Math::Fma { .. }) { slowdown * slowdown / 1.2 } else { slowdown }
}

/// The registers that each thread of a block can have.
pub(super) fn register_limit(gpu: &GpuSpec, threads: u32) -> u32 {
    let warps_per_scheduler = threads.div_ceil(WARP).div_ceil(schedulers(gpu));
    let registers = gpu.registers_per_multiprocessor / (schedulers(gpu) * warps_per_scheduler * WARP);
    (registers / 8 * 8).min(MAX_REGISTERS)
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
    // The warps of a warpgroup need a scheduler each.
    let warps =
        traits.threads.div_ceil(WARP).next_multiple_of(if traits.math == Math::Wgmma { 4 } else { 1 });
    // Registers are handed out eight at a time, and shared memory in units of 128 bytes.
    let registers = traits.registers.min(register_limit(gpu, traits.threads)).max(1).next_multiple_of(8);
    let warps_by_registers =
        gpu.registers_per_multiprocessor / schedulers(gpu) / (registers * WARP) * schedulers(gpu);
    let shared_bytes = (traits.shared_bytes + gpu.reserved_shared_bytes()).max(1).next_multiple_of(128);
    let blocks = (warps_by_registers.min(gpu.threads_per_multiprocessor / WARP) / warps)
        .min(gpu.shared_bytes_per_multiprocessor / shared_bytes)
        .min(gpu.blocks_per_multiprocessor);
    (blocks > 0).then_some(blocks)
}
