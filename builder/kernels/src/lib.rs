//! A typed PTX emitter and the kernel families built with it.
//!
//! A kernel is composed of four parts, each in its own module:
//!
//! - the `scheduler` says which output tile, and which part of its sum, a block works on;
//! - a `loader` brings operand tiles into shared memory, laid out as `tile` says;
//! - a `main_loop` multiplies them into accumulators;
//! - the `epilogue` scales, activates, converts and stores those.
//!
//! [`gemm`] puts them together, and says which combinations are worth timing and how each is
//! launched. Only `ptx` writes text.

mod epilogue;
pub mod gemm;
mod kernel_id;
mod loader;
mod main_loop;
mod ptx;
mod scheduler;
mod tile;
mod traits;

pub use gemm::Recipe;
pub use kernel_id::KernelId;
pub use ptx::Ptx;
pub use traits::{Math, Schedule, Tile, Traits, Transfer};
