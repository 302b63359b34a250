//! Launches precompiled, pre-tuned GPU kernels from a pack.

mod types;

pub use types::{Activation, DType, Layout, ParseError};
