//! A spreadsheet's rows of totals, subtotals and averages, which are no shapes.
//!
//! Such a row is told by its numbers. A real shape can be the sum of others too, so one is only left out if
//! something else marks it, and always with a note.

use super::{Column, TIME_COLUMN, Table, header::same_name};
use crate::Result;

/// Columns that a spreadsheet may sum, though no reader requires them.
const SUPPORTING: [&str; 8] = ["batch", "filters", "window", "stride", "padding", "weight", "count", "calls"];
/// What spreadsheets and people call such a row. A word may have more in front, as `subtotal` has.
#[rustfmt::skip]
const LABELS: &[&str] = &[
    "total", "totals", "totale", "totali", "totales", "totaux", "totaal", "totalt", "summe", "summa",
    "suma", "somme", "somma", "soma", "gesamt", "ergebnis", "razem", "celkem", "összesen", "yhteensä", "toplam", "σύνολο",
    "итог", "итого", "всего", "сумма", "разом", "合計", "合计", "总计", "總計", "小計", "小计", "総計", "합계", "소계", "∑",
    "mittelwert", "durchschnitt", "moyenne", "promedio", "média", "gemiddelde",
    "średnia", "среднее", "平均", "平均值", "평균",
];
/// These may also name a layer or an operation.
const DOUBTFUL_LABELS: &[&str] = &["sum", "sums", "σ", "average", "avg", "mean", "media"];
/// Their numbers are not checked, so such a row is only mentioned.
const STATISTICS: &[&str] = &["max", "maximum", "min", "minimum", "median", "count", "stdev"];
/// Fewer columns than this agree by chance too often.
const CONVINCING_COLUMNS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Mean,
}

/// What is to be done with a row, in the order of how much that is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Keep,
    Mention,
    Refuse,
    LeaveOut,
}

/// One column of some rows.
#[derive(Clone, Copy, Default)]
struct Tally {
    numbers: usize,
    filled: usize,
    sum: f64,
    first: f64,
    varies: bool,
    has_fractions: bool,
}

/// The rows that another may sum up.
#[derive(Clone)]
struct Block {
    rows: usize,
    first_row: usize,
    tallies: Vec<Tally>,
    /// Whether each row is a multiple of the first, as cubes are. All columns then agree if one does.
    is_proportional: bool,
}

struct Finder<'a> {
    table: &'a Table,
    /// The required ones come first.
    columns: Vec<Column>,
    required: usize,
    time: Option<Column>,
}

impl Table {
    /// Leaves out the rows that sum up others in the `required` columns, and refuses one that may.
    pub(super) fn without_summaries(mut self, required: &[&str]) -> Result<Self> {
        let mut columns: Vec<_> = required.iter().filter_map(|name| self.column(name)).collect();
        let required = columns.len();
        let supporting = SUPPORTING.iter().filter_map(|name| self.column(name));
        columns.extend(Vec::from_iter(supporting.filter(|column| !columns.contains(column))));
        let finder = Finder { table: &self, columns, required, time: self.column(TIME_COLUMN) };

        let (mut notes, mut left_out) = (Vec::new(), Vec::new());
        for (row, verdict) in finder.verdicts() {
            let cause = "this looks like a row of totals or averages";
            match verdict {
                Verdict::Refuse => {
                    let advice =
                        "if it is, delete it or label it `Total`; if it is a shape, make it the second row";
                    return Err(self.row_error(row, format_args!("{cause}; {advice}")));
                }
                Verdict::LeaveOut => {
                    notes.push(format!("{}: a row of totals or averages is left out", self.place(row)));
                    left_out.push(row);
                }
                _ => notes.push(format!("{}: {cause}, but is read; delete it if it is one", self.place(row))),
            }
        }
        if !left_out.is_empty() {
            let mut kept = Self::under(&self.source, self.header.clone());
            for row in (0..self.len()).filter(|row| left_out.binary_search(row).is_err()) {
                let cells = (0..self.header.names.len()).map(|column| self.text(row, Column(column)));
                kept.push_cells(cells, self.lines[row])?;
            }
            // The rows that are left out may be all that shows the mark.
            kept.decimal_mark = self.decimal_mark;
            self = kept;
        }
        self.notes = notes;
        Ok(self)
    }
}

impl Finder<'_> {
    /// The rows that are not simply kept, in order.
    fn verdicts(&self) -> Vec<(usize, Verdict)> {
        let empty = Block {
            rows: 0,
            first_row: 0,
            tallies: vec![Tally::default(); self.columns.len()],
            is_proportional: true,
        };
        // The shapes so far, those since the last subtotal, all rows so far, and the shapes below the first.
        let [mut shapes, mut group, mut all, mut below] = [(); 4].map(|()| empty.clone());
        let (mut verdicts, mut numbers, mut follows_summary) = (Vec::new(), Vec::new(), false);
        for row in 0..self.table.len() {
            self.read(row, &mut numbers);
            let blocks = if all.rows > shapes.rows { &[&shapes, &group, &all][..] } else { &[&shapes] };
            let mut verdict = self.judge(row, &numbers, blocks, follows_summary);
            if verdict == Verdict::Keep && row > 1 {
                if row + 1 == self.table.len() && self.has_label(row, &shapes, LABELS) {
                    // Its numbers may be out of date, filtered or weighted.
                    verdict = Verdict::LeaveOut;
                } else if self.names_statistic(row) {
                    verdict = Verdict::Mention;
                }
            }
            verdicts.extend((verdict != Verdict::Keep).then_some((row, verdict)));
            self.add(&mut all, row, &numbers);
            if verdict != Verdict::LeaveOut {
                if follows_summary {
                    group = empty.clone();
                }
                let blocks = [&mut shapes, &mut group].into_iter().chain((row > 0).then_some(&mut below));
                blocks.for_each(|block| self.add(block, row, &numbers));
            }
            follows_summary = verdict == Verdict::LeaveOut;
        }
        if below.rows > 1 {
            self.read(0, &mut numbers);
            let verdict = self.judge(0, &numbers, &[&below], false);
            verdicts.splice(..0, (verdict > Verdict::Mention).then_some((0, verdict)));
        }
        verdicts
    }

    /// What is wrong with a cell is for its reader to say.
    fn read(&self, row: usize, numbers: &mut Vec<Option<f64>>) {
        numbers.clear();
        numbers.extend(self.columns.iter().map(|&column| self.table.numeric(row, column).ok().flatten()));
    }

    fn add(&self, block: &mut Block, row: usize, numbers: &[Option<f64>]) {
        block.first_row = if block.rows == 0 { row } else { block.first_row };
        block.rows += 1;
        let mut scale = None;
        for (index, (tally, number)) in block.tallies.iter_mut().zip(numbers).enumerate() {
            tally.filled += usize::from(!self.table.text(row, self.columns[index]).is_empty());
            let Some(number) = *number else { continue };
            tally.first = if tally.numbers == 0 { number } else { tally.first };
            tally.numbers += 1;
            tally.sum += number;
            tally.varies |= number != tally.first;
            tally.has_fractions |= number.fract() != 0.0;
            if block.is_proportional && index < self.required && Some(self.columns[index]) != self.time {
                block.is_proportional = *scale.get_or_insert(number / tally.first) == number / tally.first;
            }
        }
    }

    fn judge(
        &self,
        row: usize,
        numbers: &[Option<f64>],
        blocks: &[&Block],
        follows_summary: bool,
    ) -> Verdict {
        let readings = blocks.iter().flat_map(|block| [(block, Aggregate::Sum), (block, Aggregate::Mean)]);
        let readings = readings.filter(|(block, _)| block.rows > 0);
        let verdicts = readings.map(|(block, how)| self.weigh(row, numbers, block, how, follows_summary));
        verdicts.max().unwrap_or(Verdict::Keep)
    }

    /// The evidence that a row is this aggregate of this block.
    fn weigh(
        &self,
        row: usize,
        numbers: &[Option<f64>],
        block: &Block,
        aggregate: Aggregate,
        follows_summary: bool,
    ) -> Verdict {
        let (mut agreeing, mut differs, mut is_no_shape, mut is_round) = (0, false, false, true);
        for (index, (&column, tally)) in self.columns.iter().zip(&block.tallies).enumerate() {
            let (is_required, text) = (index < self.required, self.table.text(row, column));
            let is_size = is_required && Some(column) != self.time;
            match numbers[index] {
                Some(number) if tally.numbers > 0 => {
                    let agrees = tally.gives(aggregate, number, text);
                    differs |= is_required && !agrees;
                    agreeing +=
                        usize::from(agrees && number != 0.0 && (aggregate == Aggregate::Sum || tally.varies));
                    is_no_shape |= is_size && agrees && number.fract() != 0.0 && !tally.has_fractions;
                    is_round &= !is_size || (number as u64).is_power_of_two();
                }
                // A time that cannot be compared is a failure's, or follows only failures.
                _ if !is_size => differs |= is_required,
                // The sum of texts such as 56x56 is 0.
                Some(number) => is_no_shape |= number == 0.0,
                None if text.is_empty() => is_no_shape |= tally.filled == block.rows,
                None => is_no_shape |= tally.numbers == block.rows,
            }
        }
        if differs && !is_no_shape {
            return Verdict::Keep;
        }
        let has_evidence = !differs && agreeing > 0 && block.rows > 1;
        if self.has_label(row, block, LABELS)
            || ((has_evidence || is_no_shape) && self.has_label(row, block, DOUBTFUL_LABELS))
        {
            return Verdict::LeaveOut;
        } else if !has_evidence {
            return Verdict::Keep;
        }
        let is_last = row + 1 == self.table.len();
        let has_gap = self.has_gap(row, block);
        let is_convincing = agreeing >= CONVINCING_COLUMNS && !block.is_proportional;
        match aggregate {
            _ if is_no_shape || (is_convincing && has_gap) => Verdict::LeaveOut,
            Aggregate::Mean if follows_summary && (has_gap || is_last) => Verdict::Refuse,
            Aggregate::Mean if is_last && (is_convincing || has_gap) => Verdict::Refuse,
            Aggregate::Mean => Verdict::Keep,
            Aggregate::Sum if is_convincing || has_gap => Verdict::Refuse,
            // Powers of two often add up to another.
            Aggregate::Sum if is_last && block.rows > 2 && !is_round => Verdict::Refuse,
            Aggregate::Sum if is_last => Verdict::Mention,
            Aggregate::Sum => Verdict::Keep,
        }
    }

    /// Whether a cell names a total. A pooling's `average` does not, nor does a word that the block has too.
    fn has_label(&self, row: usize, block: &Block, labels: &[&str]) -> bool {
        let is_label = |cell: &str| {
            let lower = cell.to_lowercase();
            let mut words = lower.split(|c: char| c.is_whitespace() || ":.()".contains(c));
            words.any(|word| labels.iter().any(|label| word.ends_with(label)))
        };
        self.table.columns().any(|column| {
            let [own, first] = [row, block.first_row].map(|row| self.table.text(row, column));
            own != first
                && !same_name(self.table.name(column), "reduction")
                && is_label(own)
                && !is_label(first)
        })
    }

    /// Whether its first cell is just such a word, in a column that is not of them.
    fn names_statistic(&self, row: usize) -> bool {
        let is_one = |row| STATISTICS.iter().any(|name| same_name(name, self.table.text(row, Column(0))));
        is_one(row) && !is_one(0) && !same_name(self.table.name(Column(0)), "reduction")
    }

    /// Whether it lacks a name or a type that the block's first and last rows have. Notes are often lacking.
    fn has_gap(&self, row: usize, block: &Block) -> bool {
        let others = [block.first_row, row.checked_sub(1).unwrap_or(block.rows)];
        let before_time = self.table.columns().filter(|&column| self.time.is_none_or(|time| column < time));
        { before_time }.any(|column| {
            let is_missing = |row| self.table.text(row, column).is_empty();
            is_missing(row) && !others.into_iter().any(is_missing)
        })
    }
}

impl Tally {
    /// Whether a cell holds this aggregate, to the digits that it shows.
    fn gives(&self, aggregate: Aggregate, number: f64, text: &str) -> bool {
        let half_unit = || {
            let decimals = text.rsplit_once(['.', ',']).filter(|_| number.fract() != 0.0);
            0.5 * libm::exp10(-(decimals.map_or(0, |(_, digits)| digits.len()) as f64))
        };
        match aggregate {
            Aggregate::Sum if !self.has_fractions => number == self.sum,
            // Each term was rounded too.
            Aggregate::Sum => {
                let error = (number - self.sum).abs();
                error <= 0.01 * self.sum.abs() && error <= (self.numbers + 1) as f64 * half_unit() + 1e-9
            }
            Aggregate::Mean => {
                let error = (number - self.sum / self.numbers as f64).abs();
                error <= 0.5 && error <= half_unit() + 1e-9
            }
        }
    }
}
