//! The rows of a CSV file whose columns are an operation's keys.

use std::{cmp::Reverse, path::Path};

use kernelpack::format::{Form, KeyDefault, ShapeKey};
use rustc_hash::FxHashMap;

use super::{Choice, Findings, Origin, RANKS, Row, SIZE, ShapeFormat};
use crate::{
    Result,
    input::table::{Column, Columns, Table},
    operation::{
        Catalogue, Values,
        sizes::{self, MAX_SHAPES},
    },
    support::files::UNKNOWN_CHARACTER,
};

const BETWEEN_AXES: [char; 6] = ['x', 'X', '×', UNKNOWN_CHARACTER, ',', ' '];
const BRACKETS: [char; 4] = ['(', ')', '[', ']'];

/// A file is for the kind that knows most of its columns, and then for the one that misses fewest. Among equals,
/// the file's name decides, as the recorder gives it. Failing that, it is for all that have the very same keys.
pub(crate) fn kinds_of_table<'k>(
    source: &str,
    text: &str,
    kinds: &[&'k Catalogue],
) -> Result<Vec<(&'k Catalogue, Table)>> {
    let read = |kind: &'k Catalogue| Ok((kind, Table::parse(source, text, kind.shapes.header)?));
    let tables = kinds.iter().copied().filter(|kind| Table::has_header(text, kind.shapes.header)).map(read);
    let fit = |(kind, table): &(&Catalogue, Table)| {
        let has = |name| Columns::of(table).optional(name) != Ok(None);
        let (found, lacking): (Vec<&ShapeKey>, Vec<_>) =
            kind.shapes.keys.iter().partition(|key| has(key.name));
        (
            Reverse(found.len() + kind.shapes.choices.iter().filter(|choice| has(choice.column)).count()),
            lacking.iter().filter(|key| matches!(key.default, KeyDefault::Required { .. })).count(),
            Path::new(source).file_stem().is_none_or(|stem| stem != kind.shapes.name),
        )
    };
    let mut tables = tables.collect::<Result<Vec<_>>>()?;
    // Without any kind's header, the first says what is missing.
    let Some(best) = tables.iter().min_by_key(|one| fit(one)) else { return Ok(vec![read(kinds[0])?]) };
    let best = (fit(best), best.0.shapes.keys);
    tables.retain(|one| (fit(one), one.0.shapes.keys) == best);
    Ok(tables)
}

impl ShapeFormat {
    /// A user's table, and the notes on it.
    pub(super) fn read_table(
        &self,
        table: &Table,
        findings: &mut Findings,
    ) -> Result<(Vec<Row>, Vec<String>)> {
        let (source, mut columns) = (table.source(), Columns::of(table));
        let rows = self.read_rows(&mut columns)?;
        let mut notes = Vec::from_iter(self.note_on_sizes(table));
        if let Some(output) =
            columns.output_type().filter(|_| self.has_types && rows.iter().all(|row| row.dtype.is_none()))
        {
            let name = table.name(output);
            let cause = format!(
                "{source}: `{name}` is BLAS's name for the output's type; call it `dtype` if it is the inputs'"
            );
            notes.push(findings.untyped.insert(cause).clone());
        }
        if self.choices.iter().any(|choice| choice.is_transposition) && table.column("lda").is_some() {
            notes.push(format!(
                "{source} has `lda`, as BLAS's column-major calls do, but is read as row-major; if it is column-major, \
                 swap the names of `m` and `n`, and of `trans_a` and `trans_b`"
            ));
        }
        notes.extend(columns.finish()?);
        Ok((rows, notes))
    }

    /// The note on a user's table that has a bare number as a `size`. The recorder means what it writes.
    pub fn note_on_sizes(&self, table: &Table) -> Option<String> {
        let is_recorded = ["dtype", "layout", "count"].iter().all(|name| table.column(name).is_some());
        let column = table.column(SIZE).filter(|_| self.has_image_size() && !is_recorded)?;
        let is_bare = |&row: &usize| {
            !table.text(row, column).contains(BRACKETS)
                && read_cell(table, row, column, Form::Geometry).is_ok_and(|numbers| numbers.len() == 1)
        };
        let mut rows = (0..table.len()).filter(is_bare);
        let first = rows.next()?;
        let (place, size) = (table.place(first), table.text(first, column));
        let others = match rows.count() {
            0 => String::new(),
            count => format!(", here and in {count} more of the rows"),
        };
        Some(format!(
            "{place}: a `size` of one number means one dimension{others}; write {size}x{size} for two, or [{size}] for \
             one without this note"
        ))
    }

    /// Rows with a size, a batch or a weight of 0 are left out: a record of real calls may well have them. In an image's,
    /// only the batch counts as such a size.
    pub(super) fn read_rows(&self, columns: &mut Columns) -> Result<Vec<Row>> {
        let (table, is_needed) = (columns.table, |key: &ShapeKey| self.header.contains(&key.name));
        let find = |key: &ShapeKey| {
            if is_needed(key) { columns.require(key.name).map(Some) } else { columns.optional(key.name) }
        };
        let cells = self.keys.iter().map(find).collect::<Result<Vec<_>>>()?;
        let dtype = if self.has_types { columns.input_type()? } else { None };
        let find = |choice: &Choice| match choice.is_transposition {
            true => Ok((None, Some(columns.layout()?))),
            false => Ok((columns.optional(choice.column)?, None)),
        };
        let choices = self.choices.iter().map(find).collect::<Result<Vec<_>>>()?;
        let (weight, mut rows) = (columns.optional("weight")?, Vec::<Row>::new());
        let sizes = if self.has_image_size() { &[] } else { self.header };
        let counted =
            sizes.iter().chain(&["batch"]).filter(|key| !self.zero_sizes.unwrap_or_default().contains(key));
        let is_empty = |row: &Row| counted.clone().any(|key| row.values.all(key) == [0]);
        // Only a trace is folded. Adding weights in another order could change a shorter list's digest.
        let mut places = (table.len() > MAX_SHAPES).then(FxHashMap::default);
        for row in 0..table.len() {
            let filled = |column| table.filled(row, column);
            let numbers = self.keys.iter().zip(&cells).map(|(key, &column)| {
                let column = if is_needed(key) { column } else { filled(column) };
                column.map_or(Ok(Vec::new()), |column| read_cell(table, row, column, key.form))
            });
            let parts = self.choices.iter().zip(&choices).map(|(choice, (column, transposition))| {
                let parse = |column| {
                    (choice.parse)(table.text(row, column)).map_err(|cause| table.error(row, column, cause))
                };
                match transposition {
                    Some(layout) => Ok(layout.read(table, row)?.map(|layout| layout.name())),
                    None => filled(*column).map(parse).transpose(),
                }
            });
            let mut own = Row {
                values: Values { keys: self.keys, numbers: numbers.collect::<Result<_>>()? },
                weight: filled(weight).map_or(Ok(1.0), |column| sizes::weight(table, row, column))?,
                dtype: filled(dtype).map(|column| table.dtype(row, column)).transpose()?,
                parts: parts.collect::<Result<_>>()?,
                place: None,
                origin: Origin::Own,
            };
            if own.weight == 0.0 || is_empty(&own) {
                continue;
            }
            let place = places.as_mut().map_or(rows.len(), |places| {
                *places
                    .entry((own.values.numbers.clone(), own.dtype, own.parts.clone()))
                    .or_insert(rows.len())
            });
            if let Some(first) = rows.get_mut(place) {
                first.weight += own.weight;
            } else if place == MAX_SHAPES {
                return Err(
                    table.row_error(row, format_args!("too many distinct shapes; the limit is {MAX_SHAPES}"))
                );
            } else {
                own.place = Some(table.place(row));
                rows.push(own);
            }
        }
        Ok(rows)
    }
}

fn read_cell(table: &Table, row: usize, column: Column, form: Form) -> Result<Vec<usize>> {
    let text = table.text(row, column);
    Ok(match form {
        Form::Flag => vec![table.flag(row, column)?.into()],
        Form::Type => vec![table.dtype(row, column)? as usize],
        Form::Geometry if text.contains([',', ' ']) && table.integer::<i64>(row, column).is_ok() => {
            let several = text.replace([',', ' '], "x");
            let cause =
                format_args!("`{text}` could be one number or several; write {several}, or plain digits");
            return Err(table.error(row, column, cause));
        }
        Form::Geometry if text.contains(BETWEEN_AXES) || text.contains(['(', '[']) => {
            let numbers = text.trim_matches(BRACKETS).split(BETWEEN_AXES).filter(|one| !one.is_empty());
            let numbers = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<_>>>();
            let refusal = format_args!("`{text}` is not one to three whole numbers, such as 56x56");
            numbers
                .filter(|all| RANKS.contains(&all.len()))
                .ok_or_else(|| table.error(row, column, refusal))?
        }
        Form::Geometry | Form::Count => vec![sizes::size_in(table, row, column)? as usize],
    })
}
