//! Numbers as spreadsheets write them: a decimal point or comma, and digits in groups of three.

use crate::support::files::UNKNOWN_CHARACTER;

/// What separates a number's whole part from its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }

    pub fn char(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }
}

/// Reads a finite number, or gives `None` for other text. `file_mark` settles the likes of `1,024`.
pub(super) fn parse(text: &str, file_mark: impl Fn() -> Option<Mark>) -> Result<Option<f64>, String> {
    // A point that is not followed by exactly three digits cannot be grouping thousands.
    if let Ok(number) = text.parse::<f64>()
        && (!matches!(text.as_bytes(), [_, .., b'.', _, _, _]) || file_mark() == Some(Mark::Point))
    {
        return Ok(Some(number).filter(|number| number.is_finite()));
    }
    match (read(text, Mark::Point), read(text, Mark::Comma)) {
        (Some(point), Some(comma)) if point != comma => match file_mark() {
            Some(Mark::Point) => Ok(Some(point)),
            Some(Mark::Comma) => Ok(Some(comma)),
            None => Err(format!(
                "`{text}` could be {point} or {comma}; use one decimal mark and no thousands separator, \
                 and write a fraction with more or fewer than three digits"
            )),
        },
        (point, comma) => Ok(point.or(comma)),
    }
}

/// The decimal mark that a cell gives away, by being a number under only one of them.
pub(super) fn evident_mark(text: &str) -> Option<Mark> {
    if !text.bytes().any(|byte| byte == b'.' || byte == b',') {
        return None;
    }
    match (read(text, Mark::Point), read(text, Mark::Comma)) {
        (Some(_), None) => Some(Mark::Point),
        (None, Some(_)) => Some(Mark::Comma),
        _ => None,
    }
}

/// The mark that some of the cells give away, and none contradicts.
pub(super) fn agreed_mark<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Mark> {
    let mut marks = cells.filter_map(evident_mark);
    marks.next().filter(|&first| marks.all(|mark| mark == first))
}

/// Whether a cell is text in a file with this mark, though its like might pass for numbers: `128,64`, `128_256`.
pub(super) fn is_label(text: &str, mark: Mark) -> bool {
    let is_plain = text.parse::<f64>().is_ok() || is_missing(text);
    !is_plain && (text.contains('_') || read(text, mark).is_none())
}

/// Whether a cell stands for no value. Tuners write an infinite time for a failure.
pub(super) fn is_missing(text: &str) -> bool {
    let names =
        ["", "-", "\u{2013}", "\u{2014}", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "infinity"];
    names.iter().any(|name| name.eq_ignore_ascii_case(text))
}

fn read(text: &str, mark: Mark) -> Option<f64> {
    let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(magnitude) => (-1.0, magnitude),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == mark.char()) {
        return None;
    }
    let magnitude = match text.split_once(mark.char()) {
        None if !text.contains(groups_digits) => text.parse(),
        Some((whole, _)) if mark == Mark::Point && !whole.contains(groups_digits) => text.parse(),
        Some((whole, fraction)) => format!("{}.{fraction}", ungrouped(whole)?).parse(),
        None => ungrouped(text)?.parse::<f64>(),
    };
    magnitude.ok().filter(|magnitude| magnitude.is_finite()).map(|magnitude| sign * magnitude)
}

fn groups_digits(c: char) -> bool {
    matches!(
        c,
        '.' | ',' | '_' | ' ' | '\'' | '\u{2019}' | '\u{a0}' | '\u{2009}' | '\u{202f}' | UNKNOWN_CHARACTER
    )
}

/// The digits of a whole number, if any separators in it stand between thousands.
fn ungrouped(whole: &str) -> Option<String> {
    let groups: Vec<_> = whole.split(groups_digits).collect();
    let (first, rest) = groups.split_first()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let grouped = rest.is_empty() || leads && rest.iter().all(|group| group.len() == 3);
    Some(groups.concat()).filter(|digits| grouped && digits.bytes().all(|byte| byte.is_ascii_digit()))
}
