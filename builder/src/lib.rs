//! Turns a profile into a pack: sweep, search, model, fit, verify and report.

mod error;
pub mod files;
pub mod model;
pub mod table;

pub use error::{Context, Error, Result, closest};
