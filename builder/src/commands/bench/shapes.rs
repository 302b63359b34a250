//! The shapes that each signature is timed on.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use kernelpack::format::{KeyDefault, ShapeKey};
use kernelpack_kernels::baseline::Operation;
use kernelpack_profiles::Suite;

use crate::{
    Error, Result,
    input::table::{Columns, Table},
    operation::{BuiltIn, Catalogue, Shape, ShapeList, unknown_suite},
    ops,
    support::files,
};

/// Lists of shapes for any operations.
pub struct Lists {
    lists: Vec<List>,
    gemms: Vec<Shape>,
}

struct List {
    kind: &'static Catalogue,
    table: Table,
    /// Whether its rows are timed in every layout. A record of calls says which matter.
    is_for_all: bool,
    /// On the sizes in a user's file.
    note: Option<String>,
}

impl Lists {
    /// Each of `suites` is the name of a built-in one, or the path of a CSV file.
    pub fn read(suites: &[String], gemms: &[[usize; 4]]) -> Result<Self> {
        let (kinds, mut lists) =
            (Vec::from_iter(ops::kinds().into_iter().filter_map(|kind| kind.catalogue())), Vec::new());
        for given in suites {
            let before = lists.len();
            for &kind in &kinds {
                for suite in kind.shapes.suites().filter(|suite| suite.name.eq_ignore_ascii_case(given)) {
                    let table = Table::parse(suite.name, suite.csv, kind.shapes.header)?;
                    let is_for_all = kind.shapes.has_plain_sizes() && table.column("dtype").is_none();
                    lists.push(List { kind, table, is_for_all, note: None });
                }
            }
            if lists.len() == before {
                lists.extend(read_file(given, &kinds)?);
            }
        }
        let gemms =
            gemms.iter().map(|sizes| sizes.map(|size| i64::try_from(size).unwrap_or(i64::MAX)).to_vec());
        Ok(Self { lists, gemms: gemms.collect() })
    }

    /// What the tables' reader had to say.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.lists.iter().flat_map(|list| list.table.notes().iter().chain(&list.note))
    }

    /// Whether nothing is listed at all.
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.gemms.is_empty()
    }

    /// One shape for each row, and each shape once, with the sum of its weights.
    pub fn of(&self, operation: &dyn BuiltIn) -> Result<Vec<(Shape, f64)>> {
        let gemms = self.gemms.iter().filter(|_| matches!(operation.routine(), Some(Operation::Gemm(_))));
        let mut listed: Vec<_> = gemms.map(|shape| (shape.clone(), 1.0)).collect();
        for list in self.lists.iter().filter(|list| list.kind.find(operation.signature()).is_some()) {
            let rows =
                ShapeList::from_table(&list.table, &list.kind.shapes)?.by_row(operation, list.is_for_all)?;
            listed.extend(rows.into_iter().map(|(mut shapes, weight)| (shapes.swap_remove(0), weight)));
        }
        let mut weights = BTreeMap::<_, f64>::new();
        listed.iter().for_each(|(shape, weight)| *weights.entry(shape.clone()).or_default() += weight);
        Ok(listed.iter().filter_map(|(shape, _)| weights.remove_entry(shape)).collect())
    }
}

/// A file is for the kind that knows most of its columns, and then for the one that misses fewest. Among equals,
/// the file's name decides, as the recorder gives it. Failing that, it is for all that have the very same keys.
fn read_file(given: &str, kinds: &[&'static Catalogue]) -> Result<Vec<List>> {
    if !given.contains(['.', '/', '\\']) && !Path::new(given).is_file() {
        return Err(Error::input(unknown_suite(given, Suite::all().iter(), "the path of a CSV file")));
    }
    let text = files::read_text(Path::new(given))?;
    let read = |kind: &'static Catalogue| {
        let table = Table::parse(given, &text, kind.shapes.header)?;
        Ok(List { kind, note: kind.shapes.note_on_sizes(&table), table, is_for_all: false })
    };
    let lists = kinds.iter().copied().filter(|kind| Table::has_header(&text, kind.shapes.header)).map(read);
    let fit = |List { kind, table, .. }: &List| {
        let has = |name| Columns::of(table).optional(name) != Ok(None);
        let (found, lacking): (Vec<&ShapeKey>, Vec<_>) =
            kind.shapes.keys.iter().partition(|key| has(key.name));
        (
            Reverse(found.len() + kind.shapes.choices.iter().filter(|choice| has(choice.column)).count()),
            lacking.iter().filter(|key| matches!(key.default, KeyDefault::Required { .. })).count(),
            Path::new(given).file_stem().is_none_or(|stem| stem != kind.shapes.name),
        )
    };
    let mut lists = lists.collect::<Result<Vec<_>>>()?;
    // Without any kind's header, the first says what is missing.
    let Some(best) = lists.iter().min_by_key(|list| fit(list)) else { return Ok(vec![read(kinds[0])?]) };
    let best = (fit(best), best.kind.shapes.keys);
    lists.retain(|list| (fit(list), list.kind.shapes.keys) == best);
    Ok(lists)
}
