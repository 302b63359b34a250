//! Turns a profile into a pack: sweep, search, model, fit, verify and report.

pub mod array;
pub mod device;
mod digest;
mod error;
pub mod files;
pub mod fit;
pub mod gemm;
pub mod model;
mod reference;
pub mod search;
pub mod table;
mod within;

pub use error::{Context, Error, Result, closest};
