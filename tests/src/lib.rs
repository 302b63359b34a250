//! What the end-to-end tests, examples and benchmarks share.

pub mod custom;

use std::io::{self, Write};

/// Says that a test did not do some of its work, past the harness's capture of its output.
pub fn skipped(what: &str, why: &str) {
    writeln!(io::stderr(), "SKIPPED {what}: {why}").expect("standard error is open");
}
