//! A typed PTX emitter and the kernel families built with it.

mod traits;

pub use traits::{Math, Schedule, Tile, Traits, Transfer};
