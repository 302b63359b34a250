//! Learning from timings, whatever the operation: searching a space, and fitting a tree.

pub mod fit;
pub mod search;
