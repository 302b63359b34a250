//! The generated kernels, judged by the emulator, by `ptxas` and by an f64 reference.

mod conv;
mod counters;
mod epilogue;
mod numerics;
mod shipped;
mod space;
mod splitting;
mod streaming;

use kernelpack::DType;
use kernelpack_builder::device::LaunchBundle;
use kernelpack_kernels::gemm::Config;
use kernelpack_tests::gpu;

/// One GPU for each set of instructions.
const GENERATIONS: [&str; 6] = ["p100", "t4", "a100", "l4", "h100", "rtx5090"];

/// A GEMM in layout `NT`.
fn bundle(dtype: DType, kernel: &str, split: &str) -> LaunchBundle {
    let config: Config = format!("dtype={dtype} layout=NT {kernel} split={split} band=8").parse().unwrap();
    LaunchBundle::generate(&config.recipe())
}
