//! A cell of a column whose type the reader does not know in advance.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use kernelpack::{DType, Layout};
use serde::Serialize;

use super::header::same_name;

/// A number or a word. Numbers sort by size, then labels that read as numbers do, and then other text.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// A whole number, however it was written.
    Integer(i64),
    /// A finite number that is not whole, or too large to be exact.
    Real(f64),
    /// Anything else; empty for an empty cell.
    Text(Box<str>),
}

impl Value {
    /// The number, or the one that a label such as `1.10` reads as.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Integer(integer) => Some(integer as f64),
            Self::Real(real) => Some(real),
            Self::Text(ref text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
        }
    }

    pub(super) fn into_category(self, column_name: &str) -> Self {
        let Self::Text(text) = &self else { return self };
        let name = match (text.parse::<DType>(), text.parse::<Layout>()) {
            (Ok(dtype), _) if column_name.to_lowercase().contains("type") => dtype.name(),
            (_, Ok(layout)) if same_name(column_name, "layout") => layout.name(),
            _ if text.eq_ignore_ascii_case("true") => return Self::Integer(1),
            _ if text.eq_ignore_ascii_case("false") => return Self::Integer(0),
            _ => &text.to_lowercase(),
        };
        Self::Text(name.into())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        let is_exact = number.fract() == 0.0 && number.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64;
        if is_exact { Self::Integer(number as i64) } else { Self::Real(number) }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(real) => real.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => a.cmp(b),
            (Self::Real(a), Self::Real(b)) => a.total_cmp(b),
            (Self::Integer(a), Self::Real(b)) => (*a as f64).total_cmp(b).then(Ordering::Less),
            (Self::Text(a), Self::Text(b)) if a == b => Ordering::Equal,
            (Self::Text(a), Self::Text(b)) => {
                let [ours, theirs] = [self, other].map(|label| label.as_f64().unwrap_or(f64::INFINITY));
                ours.total_cmp(&theirs).then_with(|| a.cmp(b))
            }
            (Self::Integer(_) | Self::Real(_), Self::Text(_)) => Ordering::Less,
            _ => other.cmp(self).reverse(),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Integer(integer) => integer.hash(state),
            Self::Real(real) => real.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}
