//! A progress bar and notes, on standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TEMPLATE: &str = "{prefix:>10.bold} [{bar:30}] {pos}/{len} {elapsed:.dim} {wide_msg}";

/// Where long work says how it is getting on. The bar shows only on a terminal.
pub struct Progress {
    bar: ProgressBar,
    silent: bool,
}

impl Progress {
    /// Shows nothing.
    pub fn silent() -> Self {
        Self { bar: ProgressBar::hidden(), silent: true }
    }

    /// Shows the bar and the notes.
    pub fn on_stderr() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar =
            ProgressBar::new(0).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
        Self { bar, silent: false }
    }

    /// Writes a line that stays.
    pub fn note(&self, text: impl Display) {
        if !self.silent {
            // There is nowhere left to report a failure.
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "note: {text}"));
        }
    }

    /// Starts the bar anew.
    pub(crate) fn stage(&self, name: &'static str, steps: usize) {
        self.bar.set_prefix(name);
        self.bar.set_message("");
        self.bar.set_position(0);
        self.bar.set_length(steps as u64);
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(250));
        }
    }

    pub(crate) fn working_on(&self, what: impl Display) {
        self.bar.set_message(what.to_string());
    }

    pub(crate) fn step(&self) {
        self.bar.inc(1);
    }
}
