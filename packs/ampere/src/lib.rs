//! Kernels for the A100, A10, RTX 3090 and other Ampere GPUs.

/// The pack, built from `profiles/ampere.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("ampere");
