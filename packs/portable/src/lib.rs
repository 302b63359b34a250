//! Kernels for the P100, the V100 and any GPU that no other pack covers.

/// The pack, built from `profiles/portable.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("portable");
