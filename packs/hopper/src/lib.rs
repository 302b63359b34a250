//! Kernels for the H100, the H200 and other Hopper GPUs.

/// The pack, built from `profiles/hopper.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("hopper");
