//! Finds the columns that a reader wants under the names that people give them, so that none is dropped unseen.

use kernelpack::Layout;

use super::{Column, Table, header::same_name};
use crate::{Error, Result};

/// Each name, and the others that mean the same.
const ALIASES: [(&str, &[&str]); 9] = [
    ("batch", &["batch_size", "batch_count", "batches", "b"]),
    ("dtype", &["type", "data_type"]),
    ("weight", &["count", "calls"]),
    ("filters", &["out_channels"]),
    ("groups", &["group"]),
    ("window", &["kernel_size", "window_size"]),
    ("stride", &["strides"]),
    ("padding", &["pad", "pads"]),
    ("dilation", &["dilations"]),
];
/// What the inputs' type is called where the output's has a column too.
#[rustfmt::skip]
const INPUT_TYPES: [&str; 9] =
    ["a_type", "a_dtype", "type_a", "dtype_a", "in_type", "in_dtype", "dtype_in", "input_type", "input_dtype"];
/// BLAS's name for the type of the output D, which is `dtype` but for its punctuation.
const OUTPUT_TYPE: [&str; 2] = ["d_type", "d type"];
/// The names that a slip in is refused. Add none: a file that was read would then be refused.
#[rustfmt::skip]
const MISSPELT: [&str; 15] = [
    "batch", "dtype", "layout", "weight", "reduction", "filters", "groups", "window", "stride", "padding", "dilation",
    "upsample", "prepared", "winograd", "transpose",
];

/// The columns of a table that no one has asked for yet.
pub(crate) struct Columns<'a> {
    pub table: &'a Table,
    left: Vec<Column>,
    /// What was asked for and not found.
    lacking: Vec<&'static str>,
}

impl<'a> Columns<'a> {
    pub fn of(table: &'a Table) -> Self {
        Self { table, left: table.columns().collect(), lacking: Vec::new() }
    }

    pub fn require(&mut self, name: &str) -> Result<Column> {
        self.table.require(name).inspect(|found| self.left.retain(|column| column != found))
    }

    /// The column of this very name, else the only one that has it in another spelling or has an alias of it.
    pub fn optional(&mut self, name: &'static str) -> Result<Option<Column>> {
        let table = self.table;
        let aliases = ALIASES.iter().filter(|(own, _)| *own == name).flat_map(|(_, aliases)| *aliases);
        let means_it =
            |column: &Column| aliases.clone().chain([&name]).any(|one| same_name(table.name(*column), one));
        let mut found: Vec<_> = self.left.iter().copied().filter(means_it).collect();
        if let Some(&exact) = found.iter().find(|&&column| table.name(column) == name) {
            found = vec![exact];
        }
        match found[..] {
            [] => self.lacking.push(name),
            [only] => self.left.retain(|column| *column != only),
            [first, second, ..] => {
                return Err(table.header.ambiguous(name, [first.0, second.0]).at(table.source()));
            }
        }
        Ok(found.pop())
    }

    /// The column of the inputs' type. An output's stays among those that are not read.
    pub fn input_type(&mut self) -> Result<Option<Column>> {
        let (table, output) = (self.table, self.output_type());
        self.left.retain(|&column| Some(column) != output);
        let mut found = self.optional("dtype")?;
        if found.is_none() {
            // `input_type` may as well say `image`.
            let has_types = |&column: &Column| table.is_empty() || table.dtype(0, column).is_ok();
            found = INPUT_TYPES.iter().filter_map(|name| table.column(name)).find(has_types);
            self.left.retain(|&column| Some(column) != found);
        }
        self.left.extend(output);
        Ok(found)
    }

    pub fn output_type(&self) -> Option<Column> {
        let is_output = |&column: &Column| OUTPUT_TYPE.contains(&&*self.table.name(column).to_lowercase());
        self.table.columns().find(is_output)
    }

    /// The columns that give a GEMM's layout.
    pub fn layout(&mut self) -> Result<LayoutColumns> {
        Ok(LayoutColumns([self.optional("layout")?, self.optional("trans_a")?, self.optional("trans_b")?]))
    }

    /// The table's notes, and one on the columns that are left. One that is a slip away from a lacking one is an error.
    pub fn finish(self) -> Result<Option<String>> {
        let (source, left) = (self.table.source(), self.left.iter().map(|&column| self.table.name(column)));
        let output = self.output_type().map(|column| self.table.name(column));
        for given in left.clone().filter(|&name| Some(name) != output) {
            let spelling = given.to_lowercase();
            let is_meant = |name: &&&str| {
                MISSPELT.contains(name)
                    && spelling.get(..1) == name.get(..1)
                    && strsim::damerau_levenshtein(&spelling, name) == 1
            };
            if let Some(name) = self.lacking.iter().find(is_meant) {
                return Err(Error::input(format!("is the column `{given}` meant to be `{name}`? Rename it"))
                    .at(source));
            }
        }
        let left: Vec<_> = left.map(|name| format!("`{name}`")).collect();
        let mut notes = self.table.notes().to_vec();
        notes.extend(
            (!left.is_empty()).then(|| format!("{source}: these columns are not read: {}", left.join(", "))),
        );
        Ok((!notes.is_empty()).then(|| notes.join("; ")))
    }
}

/// A column `layout`, or else `trans_a` and `trans_b`.
pub(crate) struct LayoutColumns([Option<Column>; 3]);

impl LayoutColumns {
    /// `None` where the row does not say.
    pub fn read(&self, table: &Table, row: usize) -> Result<Option<Layout>> {
        match self.0.map(|column| table.filled(row, column)) {
            [Some(layout), ..] => table.parsed(row, layout).map(Some),
            [None, None, None] => Ok(None),
            [None, a, b] => {
                let [a, b] = [a, b].map(|column| column.map_or(Ok(false), |column| table.flag(row, column)));
                Ok(Some(Layout::new(a?, b?)))
            }
        }
    }
}
