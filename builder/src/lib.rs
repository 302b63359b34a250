//! Turns a profile into a pack: sweep, search, model, fit, verify and report.
//!
//! This library is the inside of the `kernelpack` command, and changes with any release. What stays is the
//! command line: run that.
#![doc(hidden)]

// Each module uses only those that stand below it here.
mod commands;

mod pipeline;

mod pack;

pub mod ops;

pub mod operation;

pub mod device;
mod learn;
pub mod model;

mod input;
pub mod toolchain;

mod support;

pub use self::{
    commands::{bench, diff, explain, export, fixtures, init, probe, report},
    input::{array, dtype, gpu, table, toml},
    learn::{fit, search},
    pack::{inspect, merge, trim, verify},
    pipeline::{build, log, profile, stale, sweep, timing},
    support::{Context, Error, Result, files, progress, text},
    toolchain::ptxas,
};
