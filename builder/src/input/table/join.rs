//! Several files as one table, and what must not be mixed in one.

use std::path::PathBuf;

use kernelpack::Source;

use super::{
    Column, TIME_COLUMN, Table,
    kernel_tuner::{NAME_COLUMNS, SIZE_COLUMNS},
};
use crate::{Error, Result};

impl Table {
    /// Reads tables of timings that have the same columns, in any order, as one.
    pub fn read_timings(paths: &[PathBuf], shape_columns: &[&str]) -> Result<Self> {
        let required = [shape_columns, &[TIME_COLUMN]].concat();
        let mut tables = paths.iter().map(|path| Self::read(path, &required)).collect::<Result<Vec<_>>>()?;
        if tables.len() <= 1 {
            return tables.pop().ok_or_else(|| Error::input("name a table of timings"));
        }
        let names = tables[0].header.names.clone();
        for name in &names {
            if tables.iter().any(|table| table.column(name).is_some_and(|column| table.has_labels(column))) {
                for table in &mut tables {
                    table.column(name).inspect(|column| table.has_labels[column.0] = true.into());
                }
            }
        }
        // Each file has a decimal mark of its own, so all are respelt.
        let mut whole = Self::from_rows(&tables[0].source, names, std::iter::empty())?;
        tables.iter().try_for_each(|table| whole.append(table))?;
        Ok(whole)
    }

    fn append(&mut self, other: &Self) -> Result<()> {
        let mut lacking = other.columns().filter(|&column| self.column(other.name(column)).is_none());
        if let Some(extra) = lacking.next() {
            let cause = format!("it has a column `{}`, which {} lacks", other.name(extra), self.source);
            return Err(Error::input(cause).at(&other.source));
        }
        let named = |name: &String| (!name.is_empty()).then(|| other.require(name)).transpose();
        let columns = self.header.names.iter().map(named).collect::<Result<Vec<_>>>()?;
        self.notes.extend_from_slice(&other.notes);
        self.appended.push((self.len(), other.source.clone()));
        for row in 0..other.len() {
            columns
                .iter()
                .flatten()
                .try_for_each(|&column| other.numeric_unless_label(row, column).map(drop))?;
            let cell = |column: &Option<Column>| column.map_or("".into(), |column| other.plain(row, column));
            self.push_cells(columns.iter().map(cell), other.lines[row])?;
        }
        Ok(())
    }

    /// The columns of Kernel Tuner's problem size, which are a cache's shape unless others are named.
    pub fn problem_size_columns(&self) -> Vec<&'static str> {
        SIZE_COLUMNS.into_iter().filter(|name| self.column(name).is_some()).collect()
    }

    /// Refuses timings of several problems, kernels or GPUs that the shape columns would take for repeats.
    pub(super) fn refuse_mixture(&self, shape: &[Column], time: Column) -> Result<()> {
        let described = SIZE_COLUMNS.iter().chain(&NAME_COLUMNS).filter_map(|name| self.column(name));
        for column in described.filter(|column| *column > time && !shape.contains(column)) {
            if let Some(row) = (1..self.len()).find(|&row| self.text(row, column) != self.text(0, column)) {
                let (this, first) = (self.text(row, column), self.text(0, column));
                let cause =
                    format!("`{this}` is not `{first}`, as in the first row; make this a shape column");
                return Err(self.error(row, column, cause));
            }
        }
        Ok(())
    }

    /// What the column `timing_source` says, as `kernelpack export` writes it. Without one, they are imported.
    pub fn timing_source(&self) -> Result<Source> {
        let Some(column) = self.column(super::SOURCE_COLUMN).filter(|_| !self.is_empty()) else {
            return Ok(Source::Imported);
        };
        let first: Source = self.parsed(0, column)?;
        for row in 1..self.len() {
            if self.parsed::<Source>(row, column)? != first {
                return Err(self.error(
                    row,
                    column,
                    format_args!("the first row is {first}, and sources do not mix"),
                ));
            }
        }
        Ok(first)
    }
}
