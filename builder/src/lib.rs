//! Turns a profile into a pack: sweep, search, model, fit, verify and report.

mod error;
pub mod files;
pub mod fit;
pub mod model;
pub mod search;
pub mod table;
mod within;

pub use error::{Context, Error, Result, closest};
