//! What a launch passes to a kernel, as expressions over the problem.

pub mod divisor;
pub mod draft;
pub mod geometry;
pub mod parameters;
pub mod work;
