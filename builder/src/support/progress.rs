//! A progress bar and notes, on standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::Mutex,
    time::{Duration, Instant},
};

use indicatif::{FormattedDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::lock;

const TEMPLATE: &str = "{prefix:>10.bold} [{bar:30}] {pos}/{len} {elapsed:.dim} {wide_msg}";
/// Where there is no terminal, as in a CI job's log, a line takes the bar's place this often.
const LINE_PERIOD: Duration = Duration::from_secs(15);

/// Where long work says how it is getting on.
pub struct Progress {
    bar: ProgressBar,
    silent: bool,
    /// When the last such line was due.
    last_line: Mutex<Instant>,
}

impl Progress {
    /// Shows nothing.
    pub fn silent() -> Self {
        Self { bar: ProgressBar::hidden(), silent: true, last_line: Instant::now().into() }
    }

    /// Shows the bar and the notes.
    pub fn on_stderr() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar =
            ProgressBar::new(0).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
        Self { bar, silent: false, last_line: Instant::now().into() }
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
        self.write_line_if_due();
    }

    pub(crate) fn step(&self) {
        self.bar.inc(1);
        self.write_line_if_due();
    }

    fn write_line_if_due(&self) {
        if let Some(line) = self.due_line(Instant::now()).filter(|_| !self.silent && self.bar.is_hidden()) {
            let _ = writeln!(io::stderr(), "{line}");
        }
    }

    fn due_line(&self, now: Instant) -> Option<String> {
        let (mut last, bar) = (lock(&self.last_line), &self.bar);
        (now >= *last + LINE_PERIOD).then(|| {
            *last = now;
            let (elapsed, steps) = (FormattedDuration(bar.elapsed()), bar.length().unwrap_or(0));
            format!("[{elapsed}] {} {}/{steps} {}", bar.prefix(), bar.position(), bar.message())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_terminal_a_line_is_due_once_in_each_period() {
        let (progress, start) = (Progress::silent(), Instant::now() + LINE_PERIOD * 100);
        progress.stage("Sweeping", 4);
        progress.step();
        progress.working_on("gemm/f16/NT");
        let line = |periods: f64| progress.due_line(start + LINE_PERIOD.mul_f64(periods));
        assert!(line(0.0).unwrap().ends_with("] Sweeping 1/4 gemm/f16/NT"));
        assert_eq!([0.5, 1.0, 1.9, 2.0].map(|periods| line(periods).is_some()), [false, true, false, true]);
    }
}
