//! The emulated clock. It orders kernels by the work that they did, and predicts nothing about a real GPU.

use kernelpack_emulator::Counters;
use kernelpack_profiles::GpuSpec;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Noise;

const OVERHEAD_MS: f64 = 0.002;
const SCHEDULERS: f64 = 4.0;
const SECTOR_BYTES: u64 = 32;
const OUTLIER_FACTOR: f64 = 5.0;

pub fn transfer_ms(gpu: &GpuSpec, bytes: u64) -> f64 {
    OVERHEAD_MS + bytes as f64 / (f64::from(gpu.dram_gb_per_s) * 1e6)
}

/// The busiest multiprocessor's cycles, one unit after another, plus the time to move every sector.
pub fn launch_ms(gpu: &GpuSpec, counters: &Counters) -> f64 {
    let total = &counters.total;
    let cycles = total.instructions.total() as f64 / SCHEDULERS
        + total.multiply_adds as f64 / f64::from(gpu.tensor.f16.max(gpu.fma.f32))
        + (total.shared_requests + total.bank_conflicts) as f64;
    let share = counters.blocks.div_ceil(gpu.multiprocessors.into()) as f64 / counters.blocks.max(1) as f64;
    cycles * share / (f64::from(gpu.clock_mhz) * 1e3) + transfer_ms(gpu, total.global_sectors * SECTOR_BYTES)
}

pub struct Disturbance {
    random: ChaCha8Rng,
    launches: u32,
}

impl Disturbance {
    pub fn new(seed: u64) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), launches: 0 }
    }

    /// What the next launch's time is multiplied by.
    pub fn next_factor(&mut self, noise: &Noise) -> f64 {
        let slowdown =
            1.0 + noise.jitter * self.random.random::<f64>() + noise.drift * f64::from(self.launches);
        self.launches = self.launches.saturating_add(1);
        slowdown.max(0.0) * if self.random.random::<f64>() < noise.outliers { OUTLIER_FACTOR } else { 1.0 }
    }
}
