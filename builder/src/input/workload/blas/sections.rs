//! Tables among a benchmark's other output, which may print a header for each result.

use super::{Cause, Entries, Entry};
use crate::{
    Error, Result,
    input::table::{Column, Table},
};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// The text is gone through once for each.
const MAX_HEADERS: usize = 16;

/// Whether a line has this name as a cell. Letter case, spaces and quotes do not count.
pub(super) fn has_name(line: &str, name: &str) -> bool {
    let is_it = |cell: &str| {
        let letters = cell.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        letters.map(|byte| byte.to_ascii_lowercase()).eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    unnumbered(line).split(SEPARATORS).any(is_it)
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
            let read = match required.iter().all(|name| row.get(name).is_some()) {
                true => entry(row, &mut entries)?,
                false => Err("a row that names no problem".into()),
            };
            match read {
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
    let separators = header.matches(separator).count();
    let (mut kept, mut is_under, mut is_first) = (String::new(), false, true);
    for line in text.lines() {
        if is_header(line) {
            is_under = unnumbered(line).trim_end() == header;
            if is_under && std::mem::take(&mut is_first) {
                kept += header;
            }
        } else if is_under && is_row(line, separator, separators) {
            kept += line;
        }
        kept.push('\n');
    }
    kept
}

/// A row that is cut short is for the table's reader to refuse. It starts with one word, as a sentence does not.
fn is_row(line: &str, separator: char, in_header: usize) -> bool {
    let (first, own) = (line.split(separator).next().unwrap_or("").trim(), line.matches(separator).count());
    own >= in_header || own > 1 && !first.contains(' ')
}
