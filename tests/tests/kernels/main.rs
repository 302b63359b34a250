//! The generated kernels, judged by the emulator, by `ptxas` and by an f64 reference.

mod conv;
mod counters;
mod space;
mod streaming;

use kernelpack::{Capability, Gpu};
use kernelpack_profiles::GpuSpec;

/// One GPU for each set of instructions.
const GENERATIONS: [&str; 6] = ["p100", "t4", "a100", "l4", "h100", "rtx5090"];

fn gpu(name: &str) -> Gpu {
    let spec = GpuSpec::named(name).unwrap();
    let (major, minor) = spec.compute_capability;
    Gpu::new(Capability::new(major as u8, minor as u8), spec.multiprocessors, spec.shared_bytes_per_block)
}
