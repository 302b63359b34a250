//! The pack of `profiles/custom.toml`, and its generated functions.
//!
//! A buffer of another type does not compile:
//!
//! ```compile_fail,E0277
//! # use {cudarc::driver::*, kernelpack::cudarc_0_19::Kernels, kernelpack_tests::custom::vector_add};
//! # fn f(kernels: Kernels, stream: std::sync::Arc<CudaStream>, mut sum: CudaSlice<f32>, doubles: CudaSlice<f64>) {
//! vector_add(&kernels, &stream, vector_add::Shape { n: 1 }, &mut sum, &doubles, &doubles);
//! # }
//! ```

/// The pack.
pub static PACK: kernelpack::Embedded = kernelpack::include_pack!("custom");

kernelpack::include_operations!("custom");
