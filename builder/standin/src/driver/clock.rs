//! The emulator's clock for a GPU, and the noise on it.

use kernelpack_emulator::Clock;
use kernelpack_profiles::GpuSpec;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Noise;

const OUTLIER_FACTOR: f64 = 5.0;

pub fn of(gpu: &GpuSpec) -> Clock {
    Clock {
        multiprocessors: gpu.multiprocessors,
        megahertz: gpu.clock_mhz,
        multiply_adds: gpu.tensor.f16.max(gpu.fma.f32),
        gigabytes_per_second: gpu.dram_gb_per_s,
    }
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
