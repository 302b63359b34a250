//! What a launch passes to a kernel, as expressions over the problem.

pub mod draft;
pub mod geometry;
pub mod signature;
pub mod work;
