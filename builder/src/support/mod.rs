//! Errors, files, digests and progress, which every other module uses.

mod digest;
mod error;
pub mod files;
pub mod progress;
pub mod text;
mod within;

pub(crate) use self::{digest::Digest, error::with_suggestion, within::within};
pub use self::{
    error::{Context, Error, Result, closest},
    progress::Progress,
};
