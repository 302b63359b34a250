//! A benchmark as a workbook. Text is written as a string, so none becomes a formula or a link.

use rust_xlsxwriter::{Format, Workbook, XlsxError};

use super::{COLUMNS, Cell};
use crate::commands::bench::{Benchmark, Speedup};

pub(super) fn bytes(benchmark: &Benchmark) -> Result<Vec<u8>, XlsxError> {
    let (mut workbook, source) = (Workbook::new(), benchmark.timing_source.name());
    let speedup = |one: &Speedup| {
        let names = [&one.signature, one.over.name()].map(Cell::text);
        let numbers = [one.problems as f64, one.geomean, one.least, one.most].map(Cell::number);
        names.into_iter().chain(numbers).chain([Cell::text(source)]).collect()
    };
    let columns = ["signature", "over", "problems", "geomean", "least", "most", "timing_source"];
    add_sheet(&mut workbook, "Timings", &COLUMNS, benchmark.rows())?;
    add_sheet(&mut workbook, "Speed-ups", &columns, benchmark.speedups.iter().map(speedup))?;
    let facts = benchmark.environment.iter().map(|(name, value)| vec![Cell::text(name), Cell::text(value)]);
    add_sheet(&mut workbook, "Environment", &["what", "value"], facts)?;
    workbook.save_to_buffer()
}

fn add_sheet(
    workbook: &mut Workbook,
    name: &str,
    header: &[&str],
    rows: impl Iterator<Item = Vec<Cell>>,
) -> Result<(), XlsxError> {
    let (sheet, mut last) = (workbook.add_worksheet().set_name(name)?, 0);
    let (bold, decimals) = (Format::new().set_bold(), Format::new().set_num_format("0.0000"));
    sheet.write_row_with_format(0, 0, header.iter().copied(), &bold)?.set_freeze_panes(1, 0)?;
    for (row, cells) in (1..).zip(rows) {
        last = row;
        for (column, cell) in (0..).zip(cells) {
            match cell {
                Cell::Text(text) => sheet.write_string(row, column, text)?,
                Cell::Number(number) if number.fract() == 0.0 => sheet.write_number(row, column, number)?,
                Cell::Number(number) => sheet.write_number_with_format(row, column, number, &decimals)?,
                Cell::Empty => continue,
            };
        }
    }
    sheet.autofilter(0, 0, last, header.len() as u16 - 1)?.autofit();
    Ok(())
}
