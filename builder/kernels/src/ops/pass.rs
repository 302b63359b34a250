//! What a cost model may know about one launch for one call.

use super::attention;
use crate::{
    launch::work::{Attending, Streaming, Tiled},
    tiled::traits::{Schedule, Traits},
};

/// One launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    /// Whether a caller can run it once for many calls.
    pub is_preparation: bool,
    /// What it does.
    pub work: Work,
}

/// The kinds of kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// A matrix product, with its kernel and the way its tiles are dealt out.
    Tiled(Traits, Schedule, Tiled<u64>),
    /// A kernel whose threads each load, compute and store on their own.
    Streaming(Streaming<u64>),
    /// Attention, with its kernel.
    Attention(attention::Kernel, Attending<u64>),
}
