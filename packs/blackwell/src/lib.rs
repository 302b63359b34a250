//! Kernels for the B200, the RTX 5090 and other Blackwell GPUs.

/// The pack, built from `profiles/blackwell.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("blackwell");
