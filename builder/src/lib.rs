//! Turns a profile into a pack: sweep, search, model, fit, verify and report.

pub mod array;
pub mod build;
pub mod device;
mod digest;
mod error;
pub mod explain;
pub mod export;
pub mod files;
pub mod filter;
pub mod fit;
pub mod fixtures;
pub mod gemm;
pub mod inspect;
pub mod log;
pub mod merge;
pub mod model;
mod operation;
pub mod probe;
pub mod profile;
pub mod progress;
pub mod ptxas;
mod reference;
pub mod search;
pub mod stale;
pub mod sweep;
pub mod table;
pub mod tensor;
pub mod timing;
pub mod toolchain;
pub mod verify;
mod within;
pub mod worker;

pub use error::{Context, Error, Result, closest};
