//! From a profile, through timings and their log, to a pack.

pub mod build;
pub mod log;
pub mod profile;
pub mod stale;
pub mod sweep;
pub mod timing;
