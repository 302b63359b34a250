//! Reading a configuration's line of `key=value` words.

use std::{collections::BTreeMap, str::FromStr};

use super::Unfit;

/// Why a line is not a configuration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ParseError {
    #[error("`{0}` is not of the form `key=value`")]
    NotAField(String),
    #[error("`{0}` is no parameter of such a configuration")]
    UnknownKey(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("`{key}` is missing; it looks like `{key}={example}`")]
    Missing { key: &'static str, example: &'static str },
    #[error("`{key}={given}` is not understood; it looks like `{key}={example}`")]
    Malformed { key: &'static str, given: String, example: &'static str },
    #[error(transparent)]
    Invalid(#[from] Unfit),
}

/// The fields of a line that are not yet taken.
pub(crate) struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    /// Has `read` take the fields of a line, and refuses any that it leaves.
    pub fn parse<T>(
        line: &'a str,
        read: impl FnOnce(&mut Self) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        let mut fields = Self(BTreeMap::new());
        for word in line.split_whitespace() {
            let (key, value) = word.split_once('=').ok_or_else(|| ParseError::NotAField(word.to_owned()))?;
            if fields.0.insert(key, value).is_some() {
                return Err(ParseError::Repeated(key.to_owned()));
            }
        }
        let result = read(&mut fields)?;
        fields.0.into_keys().next().map_or(Ok(result), |key| Err(ParseError::UnknownKey(key.to_owned())))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn take_if_given<T>(
        &mut self,
        key: &'static str,
        example: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, ParseError> {
        self.has(key).then(|| self.take(key, example, parse)).transpose()
    }

    pub fn take<T>(
        &mut self,
        key: &'static str,
        example: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, ParseError> {
        let given = self.0.remove(key).ok_or(ParseError::Missing { key, example })?;
        parse(given).ok_or_else(|| ParseError::Malformed { key, given: given.to_owned(), example })
    }
}

/// `N` numbers from 1 to 65,535 with `x` between them.
pub(crate) fn numbers<const N: usize>(text: &str) -> Option<[u32; N]> {
    let number = |text: &str| text.parse::<u16>().ok().filter(|number| *number > 0).map(u32::from);
    text.split('x').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub(crate) fn number(text: &str) -> Option<u32> {
    numbers(text).map(|[number]| number)
}

pub(crate) fn named<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// The value that a table gives this name.
pub(crate) fn listed<T: Copy>(table: &[(T, &str)], text: &str) -> Option<T> {
    table.iter().find(|(_, name)| *name == text).map(|(value, _)| *value)
}
