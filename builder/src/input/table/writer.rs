//! Writes CSV that a spreadsheet does not run, and that [`Table`](super::Table) reads back as it was.

use std::borrow::Cow;

use crate::{Context, Result};

/// What a spreadsheet takes for the start of a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

/// Rows of text.
pub(crate) struct Writer(csv::Writer<Vec<u8>>);

impl Writer {
    pub fn new() -> Self {
        // A cell with the comment character in it is quoted.
        Self(csv::WriterBuilder::new().comment(Some(b'#')).from_writer(Vec::new()))
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        for cell in cells {
            self.0.write_field(&*escaped(cell.as_ref())).or_failed("CSV")?;
        }
        self.0.write_record(None::<&str>).or_failed("CSV")
    }

    pub fn finish(self) -> Result<String> {
        String::from_utf8(self.0.into_inner().or_failed("CSV")?).or_failed("CSV")
    }
}

/// Puts an apostrophe before a formula, and before text that looks as if it had been given one.
fn escaped(cell: &str) -> Cow<'_, str> {
    let needs_it = starts_formula(cell) && cell != "-" && !cell.parse().is_ok_and(f64::is_finite);
    if needs_it { format!("'{cell}").into() } else { cell.into() }
}

/// Takes that apostrophe off again.
pub(super) fn unescaped(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| starts_formula(rest)).unwrap_or(cell)
}

fn starts_formula(cell: &str) -> bool {
    cell.trim_start_matches(|c: char| c == '\'' || c.is_whitespace()).starts_with(FORMULA_STARTS)
}
