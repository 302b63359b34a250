//! The one reader of CSV input: tables of timings and lists of shapes, as people really save them.
//!
//! [`Table`] gives cells by column name, with errors that name the file, line and column.
//! [`Timings`] splits a table into shapes, configurations and times. Kernel Tuner's files are tables too.

mod columns;
mod header;
mod join;
mod kernel_tuner;
mod labels;
mod number;
mod summaries;
#[cfg(test)]
mod tests;
mod timings;
mod value;
mod writer;

use std::{borrow::Cow, fmt::Display, path::Path, str::FromStr, sync::OnceLock};

use kernelpack::DType;

pub(crate) use self::{
    columns::{Columns, LayoutColumns},
    writer::Writer,
};
use self::{header::Header, number::Mark};
pub use self::{
    kernel_tuner::TunerResults,
    timings::{TimedRow, Timings},
    value::Value,
};
use crate::{Context, Error, Result, support::files};

/// The column that holds a timing in milliseconds.
pub const TIME_COLUMN: &str = "time_ms";
/// The column that says where a timing came from.
pub const SOURCE_COLUMN: &str = "timing_source";

/// Short rows under a wide header take more memory than their text does.
const MAX_CELLS: usize = 250_000_000;

/// A column of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column(usize);

/// A header and rows of text cells.
#[derive(Debug)]
pub struct Table {
    source: String,
    header: Header,
    /// All cells end to end, row by row; `bounds` has each one's start, and the last one's end.
    cells: String,
    bounds: Vec<u32>,
    /// Each row's line in the file.
    lines: Vec<u32>,
    /// The first row and the name of each further file.
    appended: Vec<(usize, String)>,
    decimal_mark: OnceLock<Option<Mark>>,
    /// For each column, whether it holds labels.
    has_labels: Vec<OnceLock<bool>>,
    notes: Vec<String>,
    is_lossy: bool,
}

impl Table {
    /// Reads a file, which may be gzipped. The header is the first line that names all `required` columns.
    ///
    /// Cells are separated by commas, semicolons, tabs, bars or spaces. Lines above the header, blank
    /// rows, repeated headers and lines that start with `#` are skipped, and so are rows of totals, with a
    /// [note](Table::notes). JSON is read as [`TunerResults`].
    pub fn read(path: &Path, required: &[&str]) -> Result<Self> {
        Self::parse(&path.display().to_string(), &files::read_text(path)?, required)
    }

    /// As [`Table::read`], from text. Errors name it as `source`.
    pub fn parse(source: &str, text: &str, required: &[&str]) -> Result<Self> {
        if text.len() as u64 > files::MAX_TEXT_BYTES {
            return Err(Error::input("the table is too large; split it").at(source));
        }
        if text.trim_start().starts_with('{') {
            let table = TunerResults::parse(text).map_err(|error| error.at(source))?.into_table(source)?;
            return required.iter().try_for_each(|name| table.require(name).map(drop)).map(|()| table);
        }
        let (header, body) = Header::find(text, required).map_err(|error| error.at(source))?;
        let mut table = Self::under(source, header);
        table.cells.reserve(body.len());
        let mut body = table.header.separator.prepare(body);
        if !body.ends_with('\n') {
            body.to_mut().push('\n');
        }
        table.read_rows(&body)?;
        let mut table = table.without_summaries(required)?;
        table.is_lossy = text.contains(files::UNKNOWN_CHARACTER);
        table.notes.extend(table.is_lossy.then(|| {
            format!("{source} is not in UTF-8, so its accents and signs are not told apart; save it as `CSV UTF-8`")
        }));
        Ok(table)
    }

    /// Whether some of its text could not be read, and would be lost if it were written back.
    pub fn is_lossy(&self) -> bool {
        self.is_lossy
    }

    /// Whether a line of a text names all of these columns.
    pub(crate) fn has_header(text: &str, required: &[&str]) -> bool {
        Header::find(text, required).is_ok()
    }

    fn under(source: &str, header: Header) -> Self {
        let (cells, lines, appended, decimal_mark) = Default::default();
        let has_labels = vec![OnceLock::new(); header.names.len()];
        Self {
            source: source.to_owned(),
            header,
            cells,
            bounds: vec![0],
            lines,
            appended,
            decimal_mark,
            has_labels,
            notes: Vec::new(),
            is_lossy: false,
        }
    }

    /// A table of cells whose numbers have decimal points. Its lines are the numbers of its rows.
    fn from_rows(source: &str, names: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Result<Self> {
        let mut table = Self::under(source, Header::of_names(names).map_err(|error| error.at(source))?);
        table.decimal_mark = Some(Mark::Point).into();
        (1..).zip(rows).try_for_each(|(line, cells)| table.push_cells(cells.iter(), line))?;
        Ok(table)
    }

    /// Adds a row, which has a cell for each column.
    fn push_cells(&mut self, cells: impl Iterator<Item = impl AsRef<str>>, line: u32) -> Result<()> {
        for cell in cells {
            self.cells.push_str(cell.as_ref());
            self.bounds.push(self.cells.len() as u32);
        }
        self.lines.push(line);
        if self.cells.len() as u64 > files::MAX_TEXT_BYTES || self.bounds.len() > MAX_CELLS {
            return Err(Error::input("the table is too large; split it").at(&self.source));
        }
        Ok(())
    }

    fn read_rows(&mut self, body: &str) -> Result<()> {
        let mut reader = self.header.separator.reader(body);
        let mut record = csv::StringRecord::new();
        while reader.read_record(&mut record).or_input(&self.source)? {
            // A record's own position is that of the blank lines and comments before it; its end is exact.
            let last_line = self.header.line + reader.position().line() as u32 - 1;
            if record.as_slice().contains('\n') {
                self.refuse_swallowed_rows(&record, last_line)?;
            }
            self.push_row(&record, last_line)?;
        }
        Ok(())
    }

    /// A quoted cell may span lines, but lines with as many cells as the header are rows behind a stray quote.
    fn refuse_swallowed_rows(&self, record: &csv::StringRecord, end_line: u32) -> Result<()> {
        let inner_lines = record.as_slice().split('\n').skip(1);
        if inner_lines.clone().all(|line| self.header.separator.count(line) + 1 < self.header.names.len()) {
            return Ok(());
        }
        let line = end_line - inner_lines.filter(|line| !line.is_empty()).count() as u32;
        Err(Error::input(format!("{}: line {line}: a quote is opened and not closed", self.source)))
    }

    fn push_row(&mut self, record: &csv::StringRecord, line: u32) -> Result<()> {
        let width = self.header.names.len();
        let mut cells = record.iter().map(header::clean);
        let starts_with_digit = record.as_slice().starts_with(|c: char| c.is_ascii_digit());
        if !starts_with_digit
            && (cells.clone().all(header::is_filler) || self.header.is_repeated_by(cells.clone()))
        {
            return Ok(());
        }
        self.push_cells((0..width).map(|_| cells.next().unwrap_or("")), line)?;
        if cells.any(|cell| !cell.is_empty()) {
            let cause = format!(
                "{} cells under a header of {width}; put quotes around a cell that holds the separator",
                record.len()
            );
            return Err(self.row_error(self.len() - 1, cause));
        }
        Ok(())
    }

    /// The name of the file, as errors give it.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// What the user should know of how it was read, such as the rows that were left out as totals.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether there is only a header.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The columns that have a name, from left to right.
    pub fn columns(&self) -> impl Iterator<Item = Column> + Clone {
        (0..self.header.names.len()).map(Column).filter(|&column| !self.name(column).is_empty())
    }

    /// A column's name, as the file spells it.
    pub fn name(&self, column: Column) -> &str {
        &self.header.names[column.0]
    }

    /// Finds a column. Letter case and punctuation do not count: `Time (ms)` is `time_ms`.
    pub fn column(&self, name: &str) -> Option<Column> {
        self.header.position(name).map(Column)
    }

    /// Finds a column, or says which ones there are.
    pub fn require(&self, name: &str) -> Result<Column> {
        self.header.require(name).map(Column).map_err(|error| error.at(&self.source))
    }

    /// A cell without its surrounding spaces.
    #[inline]
    pub fn text(&self, row: usize, column: Column) -> &str {
        let cell = row * self.header.names.len() + column.0;
        &self.cells[self.bounds[cell] as usize..self.bounds[cell + 1] as usize]
    }

    /// The column, unless there is none or the row's cell in it is empty.
    pub(crate) fn filled(&self, row: usize, column: Option<Column>) -> Option<Column> {
        column.filter(|&column| !self.text(row, column).is_empty())
    }

    /// A whole number that fits `T`. `4096.0`, `4,096` and `4.096e3` are whole numbers.
    pub fn integer<T: TryFrom<i64>>(&self, row: usize, column: Column) -> Result<T> {
        let error =
            |cause: &str| self.error(row, column, format_args!("`{}` {cause}", self.text(row, column)));
        match self.value_by(Self::numeric, row, column)? {
            Value::Integer(integer) => T::try_from(integer).map_err(|_| error("is out of range")),
            _ if self.text(row, column).is_empty() => Err(self.error(row, column, "the cell is empty")),
            _ => Err(error("is not a whole number")),
        }
    }

    /// A finite number, with a decimal point or comma. `None` for an empty cell, `NaN`, `N/A` and their like.
    pub fn number(&self, row: usize, column: Column) -> Result<Option<f64>> {
        let text = self.text(row, column);
        match self.numeric(row, column)? {
            None if !number::is_missing(text) => {
                Err(self.error(row, column, format_args!("`{text}` is not a number")))
            }
            number => Ok(number),
        }
    }

    /// A cell that says `1`, `true`, `yes` or `T`, or their opposite.
    pub fn flag(&self, row: usize, column: Column) -> Result<bool> {
        let text = self.text(row, column);
        let among = |names: [&str; 4]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
        match self.numeric(row, column)? {
            Some(1.0) => Ok(true),
            Some(0.0) => Ok(false),
            _ if among(["true", "yes", "t", "y"]) => Ok(true),
            _ if among(["false", "no", "f", "n"]) => Ok(false),
            _ => Err(self.error(row, column, format_args!("`{text}` is neither 0 nor 1"))),
        }
    }

    /// A cell as any type that parses from text, such as a type's or a layout's name.
    pub fn parsed<T: FromStr<Err: Display>>(&self, row: usize, column: Column) -> Result<T> {
        self.text(row, column).parse().map_err(|cause| self.error(row, column, cause))
    }

    /// A type, in [any tool's spelling](super::dtype::parse).
    pub fn dtype(&self, row: usize, column: Column) -> Result<DType> {
        super::dtype::parse(self.text(row, column)).map_err(|cause| self.error(row, column, cause))
    }

    /// A cell as a number if it is one, else as text. Among labels such as `128,64`, so is `128,128`.
    #[inline]
    pub fn value(&self, row: usize, column: Column) -> Result<Value> {
        self.value_by(Self::numeric_unless_label, row, column)
    }

    #[inline]
    fn value_by(
        &self,
        numeric: impl Fn(&Self, usize, Column) -> Result<Option<f64>>,
        row: usize,
        column: Column,
    ) -> Result<Value> {
        let text = self.text(row, column);
        if let Ok(integer) = text.parse() {
            return Ok(Value::Integer(integer));
        }
        Ok(numeric(self, row, column)?.map_or_else(|| Value::Text(text.into()), Value::from))
    }

    /// As [`Table::value`], with one spelling for a category: `FP16` gives `f16`, and `nt` gives `NT`.
    /// Other text is put in lower case.
    pub fn shape_value(&self, row: usize, column: Column) -> Result<Value> {
        Ok(self.value_by(Self::numeric, row, column)?.into_category(self.name(column)))
    }

    /// As [`Table::shape_value`], in a column of labels.
    pub(crate) fn shape_label(&self, row: usize, column: Column) -> Value {
        Value::Text(self.plain(row, column).to_lowercase().into())
    }

    fn numeric(&self, row: usize, column: Column) -> Result<Option<f64>> {
        number::parse(self.text(row, column), || self.decimal_mark())
            .map_err(|cause| self.error(row, column, cause))
    }

    fn numeric_unless_label(&self, row: usize, column: Column) -> Result<Option<f64>> {
        match self.text(row, column).parse::<f64>() {
            Err(_) if self.has_labels(column) => Ok(None),
            _ => self.numeric(row, column),
        }
    }

    /// Only the times can show that the comma in `128,64` is a decimal mark.
    fn has_labels(&self, column: Column) -> bool {
        *self.has_labels[column.0].get_or_init(|| {
            let has_commas = self.times().any(|time| time.contains(','));
            let mark = has_commas.then(|| self.decimal_mark()).flatten().unwrap_or(Mark::Point);
            self.cells_of(column).any(|cell| number::is_label(cell, mark))
        })
    }

    fn times(&self) -> impl Iterator<Item = &str> + Clone {
        self.column(TIME_COLUMN).into_iter().flat_map(|column| self.cells_of(column))
    }

    fn cells_of(&self, column: Column) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(move |row| self.text(row, column))
    }

    fn decimal_mark(&self) -> Option<Mark> {
        *self.decimal_mark.get_or_init(|| self.find_decimal_mark())
    }

    /// The mark that the times give away, else the one that other cells do, else the one that goes with a comma as
    /// the separator. Other cells may be labels, so they cannot turn the mark in a time into one for thousands.
    fn find_decimal_mark(&self) -> Option<Mark> {
        let is_evident = |cell: &str| number::evident_mark(cell).is_some();
        let cells = || self.columns().flat_map(|column| self.cells_of(column));
        if self.times().any(is_evident) {
            number::agreed_mark(self.times())
        } else if cells().any(is_evident) {
            number::agreed_mark(cells())
                .filter(|mark| self.times().all(|time| !time.contains(mark.other().char())))
        } else {
            self.header.separator.is_comma().then_some(Mark::Point)
        }
    }

    /// Bad input in one cell.
    pub fn error(&self, row: usize, column: Column, cause: impl Display) -> Error {
        let place = format!("{}, column `{}`", self.place(row), self.name(column));
        Error::input(cause).at(place)
    }

    /// Bad input in one row.
    pub fn row_error(&self, row: usize, cause: impl Display) -> Error {
        Error::input(cause).at(self.place(row))
    }

    pub(crate) fn line(&self, row: usize) -> u32 {
        self.lines[row]
    }

    /// The file and the line of a row.
    pub(crate) fn place(&self, row: usize) -> String {
        let file = self.appended.iter().rfind(|(first, _)| *first <= row);
        format!("{}: line {}", file.map_or(&self.source, |(_, source)| source), self.lines[row])
    }

    /// A cell, with a number respelt only where a reader of plain CSV would misread it.
    fn plain(&self, row: usize, column: Column) -> Cow<'_, str> {
        let text = self.text(row, column);
        match self.numeric_unless_label(row, column) {
            Ok(Some(number)) if text.parse() != Ok(number) => {
                // The digits of `1,10` may be a label's.
                let pointed = Some(text.replace(',', ".")).filter(|pointed| pointed.parse() == Ok(number));
                pointed.unwrap_or_else(|| number.to_string()).into()
            }
            _ => text.into(),
        }
    }

    /// The table as plain CSV with more columns on the right, which replace any of the same name.
    /// `cells` gives a row's new cells.
    pub fn to_csv_with(&self, names: &[&str], mut cells: impl FnMut(usize) -> Vec<String>) -> Result<String> {
        let replaced: Vec<_> = names.iter().filter_map(|name| self.column(name)).collect();
        let kept: Vec<_> = self.columns().filter(|column| !replaced.contains(column)).collect();
        let mut writer = Writer::new();
        writer.row(kept.iter().map(|&column| self.name(column)).chain(names.iter().copied()))?;
        for row in 0..self.len() {
            let own = kept.iter().map(|&column| self.plain(row, column));
            writer.row(own.chain(cells(row).into_iter().map(Cow::from)))?;
        }
        writer.finish()
    }
}
