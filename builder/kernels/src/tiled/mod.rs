//! The parts of a kernel that multiplies tiles. A `blueprint` makes a separate choice for each:
//!
//! | Module | Choice | Job |
//! |---|---|---|
//! | `scheduler` | `Grid` | Which output tile, and which part of its sum, a block works on |
//! | `phase` | `Pixels` | In a transposed convolution, which of the output's pixels that tile has |
//! | `groups` | `Variant` | Where the rows are groups, which of those that tile belongs to |
//! | `loader` | `Transfer`, `Gather` | Brings operand tiles into shared memory, laid out as `tile` says |
//! | `weights` | `Variant` | The same for quantised weights, which it then expands in registers |
//! | `pipeline` | `Roles` | Which warps do that, and how far ahead |
//! | `main_loop` | `Math` | Multiplies the tiles into `sums` |
//! | `reduction`, `counter` | | Adds up the parts of sums that are split along k |
//! | `epilogue` | `Store` | Scales, activates, converts and stores those |

pub mod blueprint;
pub mod counter;
pub mod epilogue;
pub mod groups;
pub mod loader;
pub mod main_loop;
pub mod phase;
pub mod pipeline;
pub mod reduction;
pub mod scheduler;
pub mod space;
pub mod sums;
pub mod tile;
pub mod traits;
mod variant;
pub mod weights;
