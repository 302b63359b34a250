//! The PTX emulator behind the C interface of the CUDA driver, so that GPU tests run without a GPU.
//!
//! As a dev-dependency, one call before the first use of CUDA makes it the driver of the test process:
//!
//! ```
//! let gpu = kernelpack_standin::add_gpu("h100")?;
//!
//! let context = cudarc::driver::CudaContext::new(gpu.ordinal())?;
//! let zeros = context.default_stream().alloc_zeros::<f32>(256)?;
//! assert!(context.name()?.contains("emulated"));
//! assert_eq!(gpu.activity().allocations, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! As `libkernelpack_standin.so` it serves any program, and plays the GPUs that `KERNELPACK_EMULATE` names.
//!
//! `api` holds the exported C functions and `driver` the state behind them. `control` is the other side: it
//! runs in the test, opens the shared library and sends it the requests of `protocol`.

mod api;
mod control;
mod driver;
mod protocol;

pub use control::{Error, Gpu, add_gpu, driver_folder, environment, install};
pub use protocol::{Activity, Failure, LaunchAttributes, Mishap, Noise, Settings};
