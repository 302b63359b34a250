//! Tables among a benchmark's other output, which may print a header for each result.

use super::{Cause, Entries, Entry};
use crate::{
    Error, Result,
    input::table::{Column, Table},
};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// The text is gone through once for each.
const MAX_HEADERS: usize = 16;

/// The names in a line that may be a header, without what hipblaslt-bench puts in front.
pub(super) fn names(line: &str) -> impl Iterator<Item = &str> {
    unnumbered(line).split(SEPARATORS).map(|name| name.trim_matches(|c: char| !c.is_ascii_alphanumeric()))
}

/// Drops the `[0]:` of the first solution.
fn unnumbered(line: &str) -> &str {
    let numbered = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']'));
    numbered.map_or(line, |(_, rest)| rest.trim_start_matches(':'))
}

/// One row of such a table.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    table: &'a Table,
    index: usize,
}

impl<'a> Row<'a> {
    /// `None` if there is no such column, or the cell is empty.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.filled(name).map(|column| self.table.text(self.index, column))
    }

    pub fn text(self, name: &str) -> Result<&'a str> {
        Ok(self.table.text(self.index, self.table.require(name)?))
    }

    pub fn size(self, name: &str) -> Result<i64> {
        self.table.integer::<i32>(self.index, self.table.require(name)?).map(i64::from)
    }

    pub fn size_or(self, name: &str, default: i64) -> Result<i64> {
        self.filled(name).map_or(Ok(default), |_| self.size(name))
    }

    fn filled(self, name: &str) -> Option<Column> {
        self.table.filled(self.index, self.table.column(name))
    }
}

/// Gives each distinct problem a weight of 1. Every header names the `required` columns, which hold no numbers.
pub(super) fn read(
    text: &str,
    source: &str,
    is_header: fn(&str) -> bool,
    required: &[&str],
    entry: fn(Row, &mut Entries) -> Result<Result<Entry, Cause>>,
) -> Result<Entries> {
    let (mut entries, mut headers) = (Entries::new(source), Vec::new());
    for header in text.lines().filter(|line| is_header(line)).map(|line| unnumbered(line).trim_end()) {
        if headers.contains(&header) {
            continue;
        } else if headers.len() == MAX_HEADERS {
            return Err(Error::input(format!("it has more than {MAX_HEADERS} different headers")).at(source));
        }
        headers.push(header);
        let table = Table::parse(source, &only_under(header, text, is_header), required)?;
        for row in (0..table.len()).map(|index| Row { table: &table, index }) {
            let place = format!("line {}", table.line(row.index));
            let is_problem = required.iter().all(|name| row.get(name).is_some());
            match if is_problem {
                entry(row, &mut entries)?
            } else {
                Err("a row that names no problem".into())
            } {
                Ok(entry) => entries.add_once(entry, place)?,
                Err(cause) => entries.leave_out(cause, place),
            }
        }
    }
    Ok(entries)
}

/// The text with all lines blank but one header and its rows, so that errors name the right line.
fn only_under(header: &str, text: &str, is_header: fn(&str) -> bool) -> String {
    let separator = header.chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',');
    // Prose has a few commas at most, and a row that is cut short is for the table's reader to refuse.
    let least = (header.matches(separator).count() / 2).clamp(1, 4);
    let (mut kept, mut is_under, mut is_first) = (String::new(), false, true);
    for line in text.lines() {
        if is_header(line) {
            is_under = unnumbered(line).trim_end() == header;
            if is_under && std::mem::take(&mut is_first) {
                kept += header;
            }
        } else if is_under && is_row(line, separator, least) {
            kept += line;
        }
        kept.push('\n');
    }
    kept
}

/// A row starts with one word, as a sentence or a command does not.
fn is_row(line: &str, separator: char, least_separators: usize) -> bool {
    let first = line.split(separator).next().unwrap_or("").trim();
    line.matches(separator).count() >= least_separators && !first.contains(' ')
}
