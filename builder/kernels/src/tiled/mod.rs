//! The parts of a kernel that multiplies tiles. A `blueprint` chooses among them.
//!
//! - The `scheduler` says which output tile, and which part of its sum, a block works on.
//! - A `loader` brings operand tiles into shared memory, laid out as `tile` says.
//! - A `main_loop` multiplies them into sums.
//! - The `epilogue` scales, activates, converts and stores those.

pub mod blueprint;
pub mod epilogue;
pub mod loader;
pub mod main_loop;
pub mod scheduler;
pub mod tile;
pub mod traits;
