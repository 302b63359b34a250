//! GPU specifications and shape suites, built in.

mod gpu;

pub use gpu::{FmaRates, GpuError, GpuSpec, TensorRates};
