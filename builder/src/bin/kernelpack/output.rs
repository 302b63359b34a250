//! Standard output and error. Unlike `println!`, nothing here panics when a pipe is closed.

use std::{
    fmt::Display,
    io::{self, Write},
};

use kernelpack_builder::{Context, Result};
use serde::Serialize;

/// Where a subcommand's result goes, and in which form.
#[derive(Clone, Copy)]
pub struct Output {
    json: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    pub fn is_json(self) -> bool {
        self.json
    }

    /// Prints `value` as JSON under `--json`, and `text` otherwise.
    pub fn result(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string(value).or_failed("cannot write the result as JSON")?,
            false => harmless(text),
        };
        bytes(format!("{}\n", text.trim_end_matches('\n')).as_bytes())
    }
}

/// Writes to standard output as it is. A reader that has left, such as `head`, is not an error.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.or_failed("cannot write to standard output"),
    }
}

/// Writes a line to standard error.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Names come from packs and tables, and a terminal would obey the control characters in them.
fn harmless(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
