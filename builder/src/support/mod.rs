//! Errors, files, digests and progress, which every other module uses.

mod digest;
mod error;
pub mod files;
pub mod progress;
pub mod text;
mod within;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::{
    digest::Digest,
    error::{suggestion, with_suggestion},
    within::within,
};
pub use self::{
    error::{Context, Error, Result, closest},
    progress::Progress,
};

/// Locks a mutex even if a thread has panicked with it, since that panic is reported where its thread is joined.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
