//! The range check of a numeric option.

use std::{fmt::Debug, ops::RangeInclusive};

use crate::{Error, Result};

/// Refuses an option outside its range. NaN is outside every range.
pub(crate) fn within<T: PartialOrd + Debug>(name: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::input(format!(
        "`{name}` is {value:?}; it must be from {:?} to {:?}",
        range.start(),
        range.end()
    )))
}
