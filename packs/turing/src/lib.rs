//! Kernels for the T4 and other Turing GPUs.

/// The pack, built from `profiles/turing.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("turing");
