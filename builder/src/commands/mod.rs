//! The work of each command that is no part of the pipeline.

pub mod bench;
mod calibrate;
mod chart;
pub mod diff;
pub mod explain;
pub mod export;
pub mod fixtures;
pub mod init;
pub mod probe;
pub mod report;
