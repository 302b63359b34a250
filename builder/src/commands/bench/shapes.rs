//! The shapes that each signature is timed on.

use std::{collections::BTreeMap, path::Path};

use kernelpack_kernels::baseline::Operation;
use kernelpack_profiles::Suite;

use crate::{
    Error, Result,
    input::{
        table::Table,
        workload::{Dims, Entries, ShapeFile},
    },
    operation::{BuiltIn, Catalogue, Shape, ShapeList, kinds_of_table, unknown_suite},
    ops,
};

/// Lists of shapes for any operations.
pub struct Lists {
    lists: Vec<List>,
    /// Models, and other libraries' logs.
    foreign: Vec<Entries>,
    gemms: Vec<Shape>,
    notes: Vec<String>,
}

struct List {
    kind: &'static Catalogue,
    table: Table,
    /// Whether its rows are timed in every layout. A record of calls says which matter.
    is_for_all: bool,
}

impl Lists {
    /// Each of `suites` is the name of a built-in one, or the path of a file of shapes.
    pub fn read(suites: &[String], gemms: &[[usize; 4]]) -> Result<Self> {
        let gemms =
            gemms.iter().map(|sizes| sizes.map(|size| i64::try_from(size).unwrap_or(i64::MAX)).to_vec());
        let mut all =
            Self { lists: Vec::new(), foreign: Vec::new(), gemms: gemms.collect(), notes: Vec::new() };
        for given in suites {
            let before = all.lists.len();
            for kind in ops::catalogues() {
                for suite in kind.shapes.suites().filter(|suite| suite.name.eq_ignore_ascii_case(given)) {
                    let table = Table::parse(suite.name, suite.csv, kind.shapes.header)?;
                    let is_for_all = kind.shapes.has_plain_sizes() && table.column("dtype").is_none();
                    all.lists.push(List { kind, table, is_for_all });
                }
            }
            if all.lists.len() == before {
                all.read_file(given)?;
            }
        }
        Ok(all)
    }

    fn read_file(&mut self, given: &str) -> Result<()> {
        if !given.contains(['.', '/', '\\']) && !Path::new(given).is_file() {
            return Err(Error::input(unknown_suite(given, Suite::all().iter(), "the path of a CSV file")));
        }
        match ShapeFile::read(Path::new(given), &Dims::new())? {
            ShapeFile::Table(text) => {
                for (kind, table) in kinds_of_table(given, &text, &ops::catalogues())? {
                    self.notes.extend(kind.shapes.note_on_sizes(&table));
                    self.lists.push(List { kind, table, is_for_all: false });
                }
            }
            ShapeFile::Foreign(entries) => {
                self.notes.extend(entries.notes.clone());
                for kind in ops::catalogues() {
                    self.notes.extend(ShapeList::from_entries(&entries, &kind.shapes)?.keep_usable(kind));
                }
                self.foreign.push(entries);
            }
        }
        Ok(())
    }

    /// What the files' readers had to say.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.lists.iter().flat_map(|list| list.table.notes()).chain(&self.notes)
    }

    /// Whether nothing is listed at all.
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.foreign.is_empty() && self.gemms.is_empty()
    }

    /// As [`Lists::of`]. No list is for a user's operation.
    pub(super) fn for_any(&self, operation: &dyn crate::operation::Operation) -> Result<Vec<(Shape, f64)>> {
        ops::built_in(operation.signature()).map_or(Ok(Vec::new()), |built_in| self.of(&*built_in))
    }

    /// One shape for each row, and each shape once, with the sum of its weights.
    pub fn of(&self, operation: &dyn BuiltIn) -> Result<Vec<(Shape, f64)>> {
        let gemms = self.gemms.iter().filter(|_| matches!(operation.routine(), Some(Operation::Gemm(_))));
        let mut listed: Vec<_> = gemms.map(|shape| (shape.clone(), 1.0)).collect();
        let (is_own, mut rows) = (|kind: &Catalogue| kind.find(operation.signature()).is_some(), Vec::new());
        for list in self.lists.iter().filter(|list| is_own(list.kind)) {
            rows.extend(
                ShapeList::from_table(&list.table, &list.kind.shapes)?
                    .0
                    .by_row(operation, list.is_for_all)?,
            );
        }
        for kind in ops::catalogues().into_iter().filter(|kind| is_own(kind)) {
            for entries in &self.foreign {
                let mut list = ShapeList::from_entries(entries, &kind.shapes)?;
                list.free_models(&kind.shapes, true, |choice| !choice.is_transposition);
                list.keep_usable(kind);
                rows.extend(list.by_row(operation, false)?);
            }
        }
        listed.extend(rows.into_iter().map(|(mut shapes, weight)| (shapes.swap_remove(0), weight)));
        let mut weights = BTreeMap::<_, f64>::new();
        listed.iter().for_each(|(shape, weight)| *weights.entry(shape.clone()).or_default() += weight);
        Ok(listed.iter().filter_map(|(shape, _)| weights.remove_entry(shape)).collect())
    }
}
