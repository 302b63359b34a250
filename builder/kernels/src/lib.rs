//! A typed PTX emitter and the kernel families built with it.
//!
//! A tiled kernel is composed of four parts, each in its own module:
//!
//! - the `scheduler` says which output tile, and which part of its sum, a block works on;
//! - a `loader` brings operand tiles into shared memory, laid out as `tile` says;
//! - a `main_loop` multiplies them into accumulators;
//! - the `epilogue` scales, activates, converts and stores those.
//!
//! [`gemm`] puts them together, and a [`conv`]olution is a GEMM with another loader. Each operation's
//! module says which configurations are worth timing, and gives the [`Recipe`] that launches one.
//! [`pool`], [`transform`] and direct convolutions are `streaming` kernels, with no tiles to multiply.
//! Only `ptx` writes text.
//!
//! This library is a part of the `kernelpack` command, and changes with any release.
#![doc(hidden)]

pub mod baseline;
pub mod conv;
mod epilogue;
pub mod gemm;
mod kernel_id;
mod loader;
mod main_loop;
mod params;
mod pass;
pub mod pool;
mod ptx;
pub mod rates;
mod recipe;
mod scheduler;
mod signature;
mod streaming;
mod tile;
mod traits;
pub mod transform;

pub use kernel_id::KernelId;
pub use loader::gather::Gather;
pub use params::ParseError;
pub use pass::{Pass, Streaming, Tiled, Work};
pub use ptx::Ptx;
pub use recipe::Recipe;
pub use traits::{Math, Schedule, Tile, Traits, Transfer};
