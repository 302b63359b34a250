//! GPU specifications and shape suites, built in.
//!
//! This library is a part of the `kernelpack` command, and changes with any release.
#![doc(hidden)]

mod gpu;
mod suite;

pub use gpu::{FmaRates, GpuError, GpuSpec, TensorRates};
pub use suite::Suite;
