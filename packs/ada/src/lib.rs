//! Kernels for the L4, L40S, RTX 4090 and other Ada GPUs.

/// The pack, built from `profiles/ada.toml`.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("ada");
