//! GPU specifications and shape suites, built in.

mod gpu;
mod suite;

pub use gpu::{FmaRates, GpuError, GpuSpec, TensorRates};
pub use suite::Suite;
