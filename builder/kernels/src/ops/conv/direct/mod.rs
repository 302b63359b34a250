//! Direct convolution, for layers that would leave most of a product's tile empty: depthwise ones,
//! and those with very few channels or filters.
//!
//! A `stencil` kernel knows its window and stride, and reuses each loaded pixel for a tile of outputs
//! in registers. The `loops` kernel knows nothing, and takes every convolution. `transposed` is its like for
//! the transposed ones.

mod config;
mod loops;
mod stencil;
mod store;
mod transposed;
mod weights;

pub use config::{Config, Kernel};
pub(super) use config::{required, space};
