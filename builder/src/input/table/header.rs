//! Finds a table's header among titles and comments, and with it the separator.

use std::borrow::Cow;

use super::writer::unescaped;
use crate::{
    Error, Result,
    support::{closest, files::UNKNOWN_CHARACTER},
};

/// At the ends of a cell, the last of these was most likely a no-break space.
const INVISIBLE: [char; 4] = ['\u{feff}', '\u{200b}', '\u{1a}', UNKNOWN_CHARACTER];
/// The header must be within this many lines, not counting comments and blank ones.
const MAX_TITLE_LINES: usize = 100;
/// With the limit on a file's size, this bounds the memory that short rows under a wide header take.
const MAX_COLUMNS: usize = 1000;

/// What stands between cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Separator(u8);

impl Separator {
    const SPACES: Self = Self(b' ');
    const ALL: [Self; 5] = [Self(b','), Self(b';'), Self(b'\t'), Self(b'|'), Self::SPACES];

    pub fn is_comma(self) -> bool {
        self.0 == b','
    }

    pub fn count(self, text: &str) -> usize {
        text.bytes().filter(|&byte| byte == self.0).count()
    }

    /// Makes runs of spaces into single separators, and keeps a row that starts with a spreadsheet's error from
    /// passing for a comment.
    pub fn prepare(self, text: &str) -> Cow<'_, str> {
        let mut text = Cow::from(text);
        for error in ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"] {
            if text.starts_with(error) || text.contains(&format!("\n{error}")) {
                let quoted = |line: &str| {
                    line.strip_prefix(error).map_or(line.into(), |rest| format!("\"{error}\"{rest}"))
                };
                text = text.split_inclusive('\n').map(quoted).collect();
            }
        }
        if self != Self::SPACES {
            return text;
        }
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
    }

    pub fn reader(self, prepared: &str) -> csv::Reader<&[u8]> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(self.0).terminator(csv::Terminator::Any(b'\n')).comment(Some(b'#'));
        builder.has_headers(false).flexible(true).from_reader(prepared.as_bytes())
    }

    fn split(self, line: &str) -> Vec<String> {
        let prepared = self.prepare(line);
        let record = self.reader(&prepared).records().next().and_then(|record| record.ok());
        record.iter().flatten().map(|name| clean(name).to_owned()).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub names: Vec<String>,
    pub separator: Separator,
    /// Counted from 1.
    pub line: u32,
}

impl Header {
    /// The header of a table that was not CSV.
    pub fn of_names(names: Vec<String>) -> Result<Self> {
        Self { names, separator: Separator(b','), line: 1 }.validated()
    }

    /// Returns the header and the text below it.
    pub fn find<'a>(text: &'a str, required: &[&str]) -> Result<(Self, &'a str)> {
        let mut likeliest: Option<((usize, usize), Self)> = None;
        let (mut offset, mut titles) = (0, 0);
        for (line, content) in (1..).zip(text.split_inclusive('\n')) {
            offset += content.len();
            let below = &text[offset..];
            for header in Self::readings(line, content, below, required) {
                let found = header.count(required);
                if found == required.len() && !Self::follows(below, required) {
                    return Ok((header.validated()?, below));
                }
                let score = (found, header.names.len());
                if !is_prose(content) && likeliest.as_ref().is_none_or(|(best, _)| score > *best) {
                    likeliest = Some((score, header));
                }
            }
            titles += usize::from(!is_prose(content));
            if titles == MAX_TITLE_LINES {
                break;
            }
        }
        let wanted = required.join(", ");
        let missing = likeliest.and_then(|((found, _), header)| {
            let error =
                header.missing(required.iter().find(|name| header.position(name).is_none())?, required);
            let is_cut_short = found == 0 && titles == MAX_TITLE_LINES;
            Some(if is_cut_short {
                error.at(format_args!("in the first {MAX_TITLE_LINES} lines"))
            } else {
                error
            })
        });
        Err(missing.unwrap_or_else(|| Error::input(format!("there is no header; it must name {wanted}"))))
    }

    /// A line as a header, with each separator that it might have.
    fn readings(line: u32, content: &str, below: &str, required: &[&str]) -> impl Iterator<Item = Self> {
        // numpy's `savetxt` writes the header as a comment.
        let (names, is_prose) = (clean(content).strip_prefix('#').unwrap_or(content), is_prose(content));
        let separators = Separator::ALL.into_iter().filter(move |_| !(is_prose && required.is_empty()));
        let headers =
            separators.map(move |separator| Self { names: separator.split(names), separator, line });
        headers.filter(move |header| {
            header.separator != Separator::SPACES
                || (!is_prose || only_names(content, required)) && header.fits(below)
        })
    }

    /// Whether the next line names the columns too, so that this one was a title which mentions them.
    fn follows(below: &str, required: &[&str]) -> bool {
        let next = below.lines().find(|line| !is_prose(line)).filter(|_| !required.is_empty());
        let is_header = |one: Self| {
            one.count(required) == required.len() && one.names.iter().all(|name| name.parse::<f64>().is_err())
        };
        next.is_some_and(|line| Self::readings(0, line, "", required).any(is_header))
    }

    fn count(&self, wanted: &[&str]) -> usize {
        wanted.iter().filter(|name| self.position(name).is_some()).count()
    }

    /// Whether the next line is a row of this header. A title can hold the columns' names as words.
    fn fits(&self, below: &str) -> bool {
        let next = below.lines().map(clean).find(|line| !line.is_empty() && !line.starts_with('#'));
        next.is_none_or(|line| line.split_whitespace().count() == self.names.len())
    }

    fn validated(self) -> Result<Self> {
        let error = |cause: String| Err(Error::input(cause).at(format_args!("line {}", self.line)));
        if self.names.len() > MAX_COLUMNS {
            return error(format!("{} columns, and at most {MAX_COLUMNS} are read", self.names.len()));
        }
        for (index, name) in self.names.iter().enumerate() {
            if !name.is_empty() && self.names[..index].contains(name) {
                return error(format!("two columns are called `{name}`; rename or remove one"));
            }
        }
        Ok(self)
    }

    /// The exact spelling comes first, since a convolution's table may have both `k` and `K`.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.names.iter().position(|own| own == name);
        exact.or_else(|| self.names.iter().position(|own| same_name(own, name)))
    }

    pub fn is_repeated_by<'a>(&self, mut cells: impl Iterator<Item = &'a str>) -> bool {
        self.names.iter().all(|name| cells.next().is_some_and(|cell| cell.eq_ignore_ascii_case(name)))
    }

    /// As [`Header::position`], but there must be exactly one.
    pub fn require(&self, name: &str) -> Result<usize> {
        let first = self.position(name).ok_or_else(|| self.missing(name, &[]))?;
        match (first + 1..self.names.len()).find(|&other| same_name(&self.names[other], name)) {
            Some(second) if self.names[first] != name => Err(self.ambiguous(name, [first, second])),
            _ => Ok(first),
        }
    }

    pub fn ambiguous(&self, name: &str, columns: [usize; 2]) -> Error {
        let [first, second] = columns.map(|column| &self.names[column]);
        Error::input(format!(
            "line {}: both `{first}` and `{second}` could be `{name}`; rename or remove one",
            self.line
        ))
    }

    /// No column that is one of the `others` is suggested.
    fn missing(&self, name: &str, others: &[&str]) -> Error {
        let names = self.names.iter().map(String::as_str).filter(|name| !name.is_empty());
        let advice = match closest(
            name,
            names.clone().filter(|own| !others.iter().any(|other| same_name(own, other))),
        ) {
            Some(close) => format!("is `{close}` meant to be it?"),
            None => format!("it has {}", names.take(30).collect::<Vec<_>>().join(", ")),
        };
        Error::input(format!("line {}: the header has no column `{name}`; {advice}", self.line))
    }
}

fn is_prose(line: &str) -> bool {
    clean(line).is_empty() || clean(line).starts_with('#')
}

/// Whether a comment is a list of the required names, and not a sentence that mentions them.
fn only_names(comment: &str, required: &[&str]) -> bool {
    comment.trim_start_matches('#').split_whitespace().count() == required.len()
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(a).next().is_some() && letters(a).eq(letters(b))
}

/// Drops spaces, invisible marks, quotes that a space after the separator hid from the CSV reader, and the
/// apostrophe before a formula.
#[inline]
pub(super) fn clean(cell: &str) -> &str {
    if let [b'0'..=b'z', .., b'0'..=b'z'] | [b'0'..=b'z'] = cell.as_bytes() {
        return cell;
    }
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || INVISIBLE.contains(&c));
    unescaped(cell.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).map_or(cell, str::trim))
}

/// An empty cell, or a rule or fence of a Markdown table.
pub(super) fn is_filler(cell: &str) -> bool {
    cell.is_empty() || cell.len() >= 3 && cell.bytes().all(|byte| b"-:=`".contains(&byte))
}
