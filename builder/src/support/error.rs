//! The builder's one error type.

use std::fmt::{self, Display};

/// The result of anything in the builder that can go wrong.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command stopped. The message names the place, the cause and, where known, what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    bad_input: bool,
    message: String,
}

impl Error {
    /// The user gave something that cannot be used: an argument, or a file that is missing or wrong.
    pub fn input(message: impl Display) -> Self {
        Self { bad_input: true, message: message.to_string() }
    }

    /// The input was fine, and the work or a gate failed.
    pub fn failed(message: impl Display) -> Self {
        Self { bad_input: false, message: message.to_string() }
    }

    /// Puts a place in front of the message: a file, a key, or the step that was running.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Whether the user's input is at fault.
    pub fn is_bad_input(&self) -> bool {
        self.bad_input
    }

    /// The status with which the command exits: 2 for bad input, else 1.
    pub fn exit_status(&self) -> u8 {
        if self.bad_input { 2 } else { 1 }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<kernelpack::ParseError> for Error {
    fn from(error: kernelpack::ParseError) -> Self {
        Self::input(error)
    }
}

/// Turns another crate's error into an [`Error`] that reads `place: cause`.
pub trait Context<T> {
    /// Blames the user's input.
    fn or_input(self, place: impl Display) -> Result<T>;

    /// Reports a failed run.
    fn or_failed(self, place: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_input(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Error::input(cause).at(place))
    }

    fn or_failed(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(cause).at(place))
    }
}

/// The name among `known` that `given` is most likely a misspelling of.
pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&given, &name.to_lowercase());
    known
        .into_iter()
        .map(|name| (likeness(name), name))
        .filter(|&(likeness, _)| likeness > 0.55)
        .min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, name)| name)
}

/// The end of a complaint that names the [`closest`], or nothing.
pub(crate) fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(given, known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// serde's complaint of an unknown field or variant, with the likeliest of those that it expected.
pub(crate) fn with_suggestion(complaint: impl Display) -> String {
    let complaint = complaint.to_string();
    let mut names =
        complaint.rsplit_once("unknown ").map_or("", |(_, rest)| rest).split('`').skip(1).step_by(2);
    match names.next().and_then(|given| closest(given, names)) {
        Some(name) => format!("{}; did you mean `{name}`?", complaint.trim_end()),
        None => complaint,
    }
}
