//! TOML values that know where they stand, so that every error can show the place.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fmt::Display,
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use kernelpack::DType;
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use crate::{
    Error, Result,
    support::{closest, with_suggestion},
};

/// The keys outside any table. Put at the end of a file, they would land in its last table.
pub(crate) const TOP_KEYS: [&str; 4] = ["gpus", "max_bytes", "cubins", "constants"];

/// A profile's text, and where it came from.
#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> Document<'a> {
    pub fn parse(self) -> Result<Spanned<DeValue<'a>>> {
        let table = DeTable::parse(self.text).map_err(|error| {
            let is_typeset =
                self.text.get(error.span().unwrap_or_default()).is_some_and(|at| at.contains(['“', '”']));
            let cause =
                if is_typeset { "these are a word processor's quotes; use \"" } else { error.message() };
            self.error(error.span().unwrap_or_default(), cause)
        })?;
        Ok(Spanned::new(0..0, DeValue::Table(table.into_inner())))
    }

    /// What its readers [note](Node::note) goes to `notes`.
    pub fn root(self, value: &'a Spanned<DeValue<'a>>, notes: &'a RefCell<BTreeSet<String>>) -> Node<'a> {
        Node { document: self, key: "a profile", value, notes }
    }

    fn error(self, span: Range<usize>, cause: impl Display) -> Error {
        let (cause, path) = (cause.to_string(), self.path.display().to_string());
        if span == (0..0) || self.text.get(span.clone()).is_none() {
            return Error::input(cause).at(path);
        }
        let snippet = Snippet::source(self.text).path(&path).annotation(AnnotationKind::Primary.span(span));
        // The command puts `error: ` in front.
        let report = [Level::ERROR.no_name().primary_title(&cause).element(snippet)];
        Error::input(Renderer::plain().render(&report))
    }
}

/// Where a value stands, for errors that show only after the profile has been read.
#[derive(Clone)]
pub struct Place {
    file: Arc<(PathBuf, String)>,
    span: Range<usize>,
    /// Whether the span is of exactly the text that [`Place::error_within`] counts in.
    is_verbatim: bool,
}

impl Place {
    /// That of another value in the same profile.
    pub fn of(&self, node: Node) -> Self {
        Self { file: self.file.clone(), span: node.value.span(), is_verbatim: false }
    }

    /// That of a value's text within its quotes, unless escapes make the two differ.
    pub fn narrowed_to(self, text: &str) -> Self {
        let Some(at) = self.file.1.get(self.span.clone()).and_then(|raw| raw.find(text)) else { return self };
        Self { span: self.span.start + at..self.span.start + at + text.len(), is_verbatim: true, ..self }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.error_within(0..self.span.len(), cause)
    }

    /// Bad input, with some bytes of the text underlined.
    pub fn error_within(&self, bytes: Range<usize>, cause: impl Display) -> Error {
        let span = if self.is_verbatim {
            self.span.start + bytes.start..self.span.start + bytes.end
        } else {
            self.span.clone()
        };
        Document { path: &self.file.0, text: &self.file.1 }.error(span, cause)
    }
}

/// A value in a profile.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: Document<'a>,
    /// The key that it, or the list that holds it, stands under.
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
    notes: &'a RefCell<BTreeSet<String>>,
}

impl<'a> Node<'a> {
    /// Bad input, with this value underlined.
    pub fn error(self, cause: impl Display) -> Error {
        self.document.error(self.value.span(), cause)
    }

    /// Tells the user of something that is no error.
    pub fn note(self, text: Option<String>) {
        self.notes.borrow_mut().extend(text);
    }

    /// Such as `p.toml: line 7`.
    pub fn line(self) -> String {
        let before = self.document.text.bytes().take(self.value.span().start);
        format!("{}: line {}", self.document.path.display(), before.filter(|&byte| byte == b'\n').count() + 1)
    }

    /// This copies the profile; [`Place::of`] does not.
    pub fn place(self) -> Place {
        let file = Arc::new((self.document.path.to_owned(), self.document.text.to_owned()));
        Place { file, span: self.value.span(), is_verbatim: false }
    }

    pub fn expected(self, what: impl Display) -> Error {
        self.error(format_args!("`{}` takes {what}, not this {}", self.key, self.value.get_ref().type_str()))
    }

    pub fn as_text(self) -> Option<&'a str> {
        self.value.get_ref().as_str().map(str::trim)
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn text(self) -> Result<&'a str> {
        self.as_text().ok_or_else(|| self.expected("text in quotes"))
    }

    /// A path, which is relative to the profile's folder.
    pub fn path(self) -> Result<PathBuf> {
        Ok(self.folder().join(self.text()?))
    }

    /// The profile's folder.
    pub fn folder(self) -> &'a Path {
        self.document.path.parent().unwrap_or(Path::new(""))
    }

    pub fn parsed<T: FromStr<Err: Display>>(self) -> Result<T> {
        self.text()?.parse().map_err(|cause| self.error(cause))
    }

    /// A type, in [any tool's spelling](super::dtype::parse).
    pub fn dtype(self) -> Result<DType> {
        super::dtype::parse(self.text()?).map_err(|cause| self.error(cause))
    }

    pub fn flag(self) -> Result<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("`true` or `false`"))
    }

    pub fn as_integer(self) -> Option<i64> {
        let integer = self.value.get_ref().as_integer()?;
        i64::from_str_radix(integer.as_str(), integer.radix()).ok()
    }

    /// `None` if it is no number.
    pub fn as_number(self) -> Option<f64> {
        match self.value.get_ref() {
            DeValue::Integer(_) => Some(self.as_integer().map_or(f64::INFINITY, |n| n as f64)),
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => None,
        }
    }

    pub fn number(self, allowed: RangeInclusive<f64>) -> Result<f64> {
        let what = format!("a number from {} to {}", allowed.start(), allowed.end());
        let number = self.as_number().ok_or_else(|| self.expected(&what))?;
        Some(number).filter(|number| allowed.contains(number)).ok_or_else(|| self.out_of_range(what))
    }

    /// The range must lie within 2^53.
    pub fn integer(self, allowed: RangeInclusive<u64>) -> Result<u64> {
        let what = format!("a whole number from {} to {}", allowed.start(), allowed.end());
        let number = self.as_number().ok_or_else(|| self.expected(&what))?;
        let whole = Some(number as u64).filter(|&whole| whole as f64 == number && allowed.contains(&whole));
        whole.ok_or_else(|| self.out_of_range(what))
    }

    fn out_of_range(self, what: String) -> Error {
        self.error(format_args!("`{}` takes {what}", self.key))
    }

    /// A text is taken as a name, in any letter case.
    pub fn deserialize<T: DeserializeOwned>(self) -> Result<T> {
        let name = self
            .as_text()
            .map(|text| Spanned::new(self.value.span(), DeValue::String(text.to_lowercase().into())));
        T::deserialize(ValueDeserializer::from(name.unwrap_or_else(|| self.value.clone())))
            .map_err(|error| self.error(with_suggestion(error.message())))
    }

    /// The items of a list that is not empty. Any other value is a list of one.
    pub fn items(self) -> Result<Vec<Self>> {
        match self.value.get_ref().as_array() {
            Some(items) if items.is_empty() => Err(self.error(format_args!("`{}` is empty", self.key))),
            Some(items) => Ok(items.iter().map(|value| Self { value, ..self }).collect()),
            None => Ok(vec![self]),
        }
    }

    /// The keys and values of a table whose keys are the user's own, in the order of the text.
    pub fn entries(self) -> Result<Vec<(&'a str, Self)>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        Ok(entries
            .into_iter()
            .map(|(key, value)| (&**key.get_ref(), Self { key: key.get_ref(), value, ..self }))
            .collect())
    }

    /// A table that has no keys but these. Letter case does not count, and `-` is `_`.
    pub fn table(self, keys: &[&'static str]) -> Result<Fields<'a>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let mut fields = Fields { table: self, values: Vec::new() };
        for (given, value) in table {
            let error = |cause| self.document.error(given.span(), cause);
            let spelling = given.get_ref().to_lowercase().replace('-', "_");
            let Some(&key) = keys
                .iter()
                .find(|key| **key == given.get_ref())
                .or(keys.iter().find(|key| **key == spelling))
            else {
                return Err(error(unknown_key(given.get_ref(), keys)));
            };
            if fields.get(key).is_some() {
                return Err(error(format!("`{key}` is given twice")));
            }
            fields.values.push(Self { key, value, ..self });
        }
        Ok(fields)
    }
}

/// The complaint about a key that is none of these.
pub(crate) fn unknown_key(given: &str, keys: &[&str]) -> String {
    let spelling = given.to_lowercase().replace('-', "_");
    let advice = match closest(&spelling, keys.iter().copied()) {
        _ if TOP_KEYS.contains(&spelling.as_str()) => "it belongs above the first table".into(),
        Some(key) => format!("did you mean `{key}`?"),
        None => format!("the keys here are {}", keys.join(", ")),
    };
    format!("unknown key `{given}`; {advice}")
}

/// The values of a table.
pub struct Fields<'a> {
    table: Node<'a>,
    values: Vec<Node<'a>>,
}

impl<'a> Fields<'a> {
    /// The table itself.
    pub fn node(&self) -> Node<'a> {
        self.table
    }

    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.values.iter().find(|node| node.key == key).copied()
    }

    /// Reads a value, if it is there.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(Node<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// `example` is a value that would do.
    pub fn require(&self, key: &str, example: &str) -> Result<Node<'a>> {
        self.get(key).ok_or_else(|| {
            self.table.error(format_args!("`{key}` is missing; add, say, `{key} = {example}`"))
        })
    }
}
