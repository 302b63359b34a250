//! The distinct calls of a file, and what else it holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use kernelpack::DType;
use rustc_hash::FxHashMap;

use crate::{Error, Result};

/// As many as one signature may have.
const MAX_ENTRIES: usize = 100_000;
/// Further causes are counted as one, since a file may have another in each line.
const MAX_CAUSES: usize = 40;

/// One call, in the words of a profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub group: &'static str,
    pub dtype: Option<DType>,
    /// The other parts of its signature, each under its column's name.
    pub choices: Vec<(&'static str, &'static str)>,
    pub keys: Vec<(&'static str, Vec<i64>)>,
    has_work: bool,
}

impl Entry {
    pub fn new(group: &'static str, dtype: impl Into<Option<DType>>) -> Self {
        Self { group, dtype: dtype.into(), choices: Vec::new(), keys: Vec::new(), has_work: true }
    }

    pub fn product(group: &'static str, dtype: impl Into<Option<DType>>, [m, n, k]: [i64; 3]) -> Self {
        Self::new(group, dtype).size("m", m).size("n", n).size("k", k)
    }

    pub fn rows(group: &'static str, dtype: impl Into<Option<DType>>, rows: i64, columns: i64) -> Self {
        Self::new(group, dtype).size("rows", rows).size("columns", columns)
    }

    pub fn choice(mut self, column: &'static str, name: &'static str) -> Self {
        self.choices.push((column, name));
        self
    }

    /// With a size of 0, the call has no work.
    pub fn size(mut self, key: &'static str, size: i64) -> Self {
        self.has_work &= size != 0;
        self.axes(key, &[size])
    }

    /// Leaves out a key that has its default.
    pub fn size_unless(self, key: &'static str, size: i64, default: i64) -> Self {
        if size == default { self } else { self.size(key, size) }
    }

    pub fn axes(mut self, key: &'static str, numbers: &[i64]) -> Self {
        self.keys.push((key, numbers.to_vec()));
        self
    }

    pub fn flag(self, key: &'static str, is_set: bool) -> Self {
        self.size_unless(key, is_set.into(), 0)
    }
}

/// An entry, with how often it is called and where it first stands.
#[derive(Debug)]
pub(crate) struct Counted {
    pub entry: Entry,
    pub count: f64,
    pub place: String,
}

/// All that a reader has found in a file.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    pub source: String,
    /// In the order of the file.
    pub calls: Vec<Counted>,
    pub notes: Vec<String>,
    /// A model may be run in any type and layout, and its reader covers the sizes that vary.
    pub is_model: bool,
    /// Why some calls have no type.
    pub untyped: Option<String>,
    places: FxHashMap<Entry, usize>,
    left_out: LeftOut,
}

impl Entries {
    pub fn new(source: &str) -> Self {
        Self { source: source.to_owned(), ..Self::default() }
    }

    pub fn add(&mut self, entry: Entry, count: f64, place: impl Display) -> Result<()> {
        let is_in_range = |number: &i64| (0..=i32::MAX.into()).contains(number);
        if let Some(&index) = self.places.get(&entry) {
            self.calls[index].count += count;
        } else if !entry.keys.iter().flat_map(|(_, numbers)| numbers).all(is_in_range) {
            self.leave_out(format_args!("a size that is not from 0 to {}", i32::MAX), place);
        } else if self.calls.len() == MAX_ENTRIES {
            return Err(
                Error::input(format!("it has more than {MAX_ENTRIES} distinct shapes")).at(&self.source)
            );
        } else if entry.has_work {
            self.places.insert(entry.clone(), self.calls.len());
            self.calls.push(Counted { entry, count, place: place.to_string() });
        }
        Ok(())
    }

    /// For a benchmark, which repeats a problem for each kernel that it tries.
    pub fn add_once(&mut self, entry: Entry, place: impl Display) -> Result<()> {
        let count = if self.places.contains_key(&entry) { 0.0 } else { 1.0 };
        self.add(entry, count, place)
    }

    pub fn leave_out(&mut self, what: impl Display, place: impl Display) {
        self.left_out.add(what, place);
    }

    /// The groups that its calls are for, each once.
    pub fn groups(&self) -> BTreeSet<&'static str> {
        self.calls.iter().map(|call| call.entry.group).collect()
    }

    /// Puts the file's name into the notes, and refuses a file that has no call.
    pub(super) fn finish(mut self) -> Result<Self> {
        let left_out = self.left_out.note();
        self.notes.extend(self.untyped.clone().into_iter().chain(left_out));
        if self.calls.is_empty() {
            self.notes.insert(0, "it holds no call that can be used".into());
            return Err(Error::input(self.notes.join("; ")).at(&self.source));
        }
        self.notes.iter_mut().for_each(|note| *note = format!("{}: {note}", self.source));
        Ok(self)
    }
}

/// What cannot be used: for each cause, the first place and the number of them.
#[derive(Debug, Default)]
pub(crate) struct LeftOut(BTreeMap<String, (String, usize)>);

impl LeftOut {
    pub fn add(&mut self, what: impl Display, place: impl Display) {
        let mut what = what.to_string();
        if self.0.len() >= MAX_CAUSES && !self.0.contains_key(&what) {
            what = "others".into();
        }
        self.0.entry(what).or_insert_with(|| (place.to_string(), 0)).1 += 1;
    }

    pub fn note(&self) -> Option<String> {
        let item = |(what, (place, count)): (&String, &(String, usize))| match count {
            1 => format!("{what} ({place})"),
            _ => format!("{what} ({place}, and {} more)", count - 1),
        };
        (!self.0.is_empty())
            .then(|| format!("left out: {}", Vec::from_iter(self.0.iter().map(item)).join("; ")))
    }
}
