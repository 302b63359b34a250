//! Columns whose cells read as numbers but are names, such as the versions `1.1` and `1.10`.

use rustc_hash::FxHashMap;

use super::{Column, Table, Value};

impl Table {
    /// Whether a cell is a number that would lose something if it were written back as one.
    pub(super) fn is_spelt_as_label(&self, row: usize, column: Column) -> bool {
        let text = self.text(row, column);
        if text.len() <= MOST_DIGITS
            && !text.starts_with('0')
            && text.bytes().all(|byte| byte.is_ascii_digit())
        {
            return false;
        }
        let plain = self.plain(row, column);
        plain.parse().is_ok_and(f64::is_finite) && is_unusual(&plain)
    }

    /// Whether such a cell is the same number as a different one in its column.
    pub(super) fn has_clashing_labels(&self, column: Column) -> bool {
        let spelling = |row| Some((self.value(row, column).ok()?, self.plain(row, column)));
        let labels = (0..self.len()).filter(|&row| self.is_spelt_as_label(row, column));
        let labels: FxHashMap<Value, _> = labels.filter_map(spelling).collect();
        let clashes = |(value, text)| labels.get(&value).is_some_and(|label| *label != text);
        !labels.is_empty() && (0..self.len()).filter_map(spelling).any(clashes)
    }
}

/// A whole number of more digits may be neither an `i64` nor an exact `f64`.
const MOST_DIGITS: usize = 18;

/// `1.10`, `01`, `+1`, `1e3` and long hashes are. Programs write `64.0` and `1e-05`, and mean the numbers.
fn is_unusual(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    match (digits.as_bytes(), digits.split_once(['e', 'E']), digits.split_once('.')) {
        ([b'+', ..] | [b'0', b'0'..=b'9', ..], ..) => true,
        (_, Some((_, exponent)), _) => !exponent.starts_with(['+', '-']),
        (_, _, Some((_, fraction))) => fraction.ends_with('0') && fraction.contains(|digit| digit != '0'),
        _ => number.parse::<i64>().is_err(),
    }
}
