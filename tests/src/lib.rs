//! What the end-to-end tests, examples and benchmarks share.

pub mod custom;
pub mod session;

use std::io::{self, Write};

use kernelpack::{Capability, Gpu};
use kernelpack_profiles::GpuSpec;

/// Each shipped pack, with the GPUs that it is tuned for.
#[cfg(feature = "all-packs")]
pub static SHIPPED: [(&str, &kernelpack::Embedded, &[&str]); 6] = [
    ("portable", &kernelpack_portable::PACK, &["p100", "v100"]),
    ("turing", &kernelpack_turing::PACK, &["t4"]),
    ("ampere", &kernelpack_ampere::PACK, &["a100", "a10", "rtx3090"]),
    ("ada", &kernelpack_ada::PACK, &["l4", "l40s", "rtx4090"]),
    ("hopper", &kernelpack_hopper::PACK, &["h100", "h200"]),
    ("blackwell", &kernelpack_blackwell::PACK, &["b200", "rtx5090"]),
];

/// The properties of a built-in GPU.
pub fn gpu(name: &str) -> Gpu {
    let spec = GpuSpec::named(name).expect("the GPU is built in");
    let (major, minor) = spec.compute_capability;
    Gpu::new(Capability::new(major as u8, minor as u8), spec.multiprocessors, spec.shared_bytes_per_block)
}

/// Says that a test did not do some of its work, past the harness's capture of its output.
pub fn skipped(what: &str, why: &str) {
    writeln!(io::stderr(), "SKIPPED {what}: {why}").expect("standard error is open");
}

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/runtime.md")]
#[doc = include_str!("../../docs/quantized.md")]
#[doc = include_str!("../../docs/convolution.md")]
#[doc = include_str!("../../docs/pooling.md")]
#[doc = include_str!("../../docs/attention.md")]
#[doc = include_str!("../../docs/rows.md")]
#[doc = include_str!("../../docs/custom-kernels.md")]
#[doc = include_str!("../../docs/emulator.md")]
struct Manual;
