//! A benchmark as a table, CSV, a workbook and a plot. Each says where its timings came from.

mod drafts;
mod plot;
mod text;
mod workbook;

use std::path::Path;

pub use self::drafts::Drafts;
use super::{Benchmark, Problem, Timed};
use crate::{Context, Error, Result, input::table::Writer};

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A row for each timing.
    Csv,
    /// The same as a workbook, with the speed-ups and the environment.
    Xlsx,
    /// Throughput against size, for each signature.
    Svg,
    /// What `--json` prints.
    Json,
}

impl Format {
    /// By the name's extension.
    pub fn of(path: &Path) -> Result<Self> {
        match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "csv" => Ok(Self::Csv),
            "xlsx" => Ok(Self::Xlsx),
            "svg" => Ok(Self::Svg),
            "json" => Ok(Self::Json),
            _ => Err(Error::input("its name must end in .csv, .xlsx, .svg or .json").at(path.display())),
        }
    }
}

enum Cell {
    Text(String),
    Number(f64),
    Empty,
}

impl Cell {
    fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    /// Empty unless it is finite.
    fn number(number: impl Into<Option<f64>>) -> Self {
        number.into().filter(|number| number.is_finite()).map_or(Self::Empty, Self::Number)
    }
}

#[rustfmt::skip]
const COLUMNS: [&str; 17] = [
    "gpu", "signature", "shape", "contender", "configuration", "time_ms", "deviation_ms", "min_ms", "max_ms", "samples",
    "tflop_per_s", "gb_per_s", "roofline_share", "speedup", "unstable", "check", "timing_source",
];

impl Benchmark {
    /// The contents of a file.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Csv => self.csv(),
            Format::Xlsx => workbook::bytes(self).or_failed("cannot make the workbook"),
            Format::Svg => plot::svg(self).map(String::into_bytes),
            Format::Json => serde_json::to_vec(self).or_failed("cannot write JSON"),
        }
    }

    fn timings(&self) -> impl Iterator<Item = (&Problem, &Timed)> {
        self.problems.iter().flat_map(|problem| problem.timings.iter().map(move |timed| (problem, timed)))
    }

    fn gpu(&self) -> &str {
        self.environment.get("GPU").map_or("", String::as_str)
    }

    /// A cell for each of [`COLUMNS`].
    fn rows(&self) -> impl Iterator<Item = Vec<Cell>> {
        self.timings().map(|(problem, timed)| {
            let names = [
                self.gpu(),
                &problem.signature,
                &problem.shape,
                timed.contender.name(),
                &timed.configuration,
            ];
            let times =
                [timed.median_ms, timed.deviation_ms, timed.min_ms, timed.max_ms, timed.samples as f64];
            let rates = [timed.tflop_per_s, Some(timed.gb_per_s), timed.roofline_share, Some(timed.speedup)];
            let numbers = times.map(Cell::number).into_iter().chain(rates.map(Cell::number));
            let check = timed.mismatch.as_deref().unwrap_or("right");
            let verdicts = [if timed.unstable { "yes" } else { "no" }, check, self.timing_source.name()];
            names.map(Cell::text).into_iter().chain(numbers).chain(verdicts.map(Cell::text)).collect()
        })
    }

    fn csv(&self) -> Result<Vec<u8>> {
        let spell = |cell| match cell {
            Cell::Text(text) => text,
            Cell::Number(number) => (number as f32).to_string(),
            Cell::Empty => String::new(),
        };
        let mut writer = Writer::new();
        writer.row(COLUMNS)?;
        self.rows().try_for_each(|row| writer.row(row.into_iter().map(spell)))?;
        writer.finish().map(String::into_bytes)
    }
}
