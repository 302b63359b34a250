//! What BLAS libraries log and their benchmarks print. Their matrices are column-major unless they say otherwise.

mod cublas;
mod cutlass;
mod hipblaslt;
mod sections;
mod tunable_op;

use std::fmt::Display;

use kernelpack::{DType, Layout};

use super::{Entries, Entry};
use crate::{
    Result,
    input::{dtype, table::Table},
    support::files::Opened,
};

const CONVERTED: &str =
    "its column-major products are turned row-major: m and n change places, and so do A and B";

#[derive(Clone, Copy)]
pub(super) enum Format {
    Cublas,
    TunableOp,
    HipblasltCommands,
    HipblasltResults,
    Cutlass,
}

impl Format {
    /// That of a file which starts with this text. A log may stand among an application's own output.
    pub fn of(start: &str) -> Option<Self> {
        let has = |is_its_line: fn(&str) -> bool| {
            start.lines().any(|line| !line.trim_start().starts_with('#') && is_its_line(line))
        };
        // A command's `-m`, `-n` and `-k` would pass for a header.
        let before = start
            .split_inclusive('\n')
            .take_while(|line| line.starts_with('#') || !hipblaslt::is_command(line));
        let before_commands = &start[..before.map(str::len).sum()];
        if has(hipblaslt::is_header) {
            Some(Self::HipblasltResults)
        } else if has(cutlass::is_header) {
            Some(Self::Cutlass)
        } else if Table::has_header(before_commands, &["m", "n", "k"]) {
            None
        } else if has(hipblaslt::is_command) {
            Some(Self::HipblasltCommands)
        } else if has(cublas::is_logged) {
            Some(Self::Cublas)
        } else {
            has(tunable_op::is_result).then_some(Self::TunableOp)
        }
    }

    pub fn read(self, file: Opened, source: &str) -> Result<Entries> {
        match self {
            Self::Cublas => cublas::read(file, source),
            Self::TunableOp => tunable_op::read(file, source),
            Self::HipblasltCommands => hipblaslt::read_commands(file, source),
            Self::HipblasltResults => hipblaslt::read_results(&file.into_text()?, source),
            Self::Cutlass => cutlass::read(&file.into_text()?, source),
        }
    }
}

/// Why a call is left out.
type Cause = String;

/// C = A B as its source states it: A is m by k, and B is k by n.
struct Product {
    sizes: [i64; 3],
    batch: i64,
    dtype: Option<DType>,
    /// For A, B and C.
    is_row_major: [bool; 3],
    /// `rows` or `blocks`, where 8-bit inputs have scales.
    scales: Option<&'static str>,
}

impl Product {
    /// The transpose of a column-major matrix is row-major.
    fn column_major(sizes: [i64; 3], [trans_a, trans_b]: [bool; 2], dtype: Option<DType>) -> Self {
        Self { sizes, batch: 1, dtype, is_row_major: [trans_a, trans_b, false], scales: None }
    }

    /// Where f32 may be multiplied as tf32.
    fn allow_tf32(mut self, is_allowed: bool) -> Self {
        self.dtype =
            self.dtype.map(|dtype| if is_allowed && dtype == DType::F32 { DType::Tf32 } else { dtype });
        self
    }

    /// A column-major C is the row-major product of B's transpose and A's.
    fn entry(&self, entries: &mut Entries) -> Entry {
        let ([m, n, k], [a, b, c]) = (self.sizes, self.is_row_major);
        let (sizes, layout) =
            if c { ([m, n, k], Layout::new(!a, !b)) } else { ([n, m, k], Layout::new(b, a)) };
        if !c && !entries.notes.iter().any(|note| note == CONVERTED) {
            entries.notes.push(CONVERTED.into());
        }
        let is_scaled = layout == Layout::NT && self.dtype.is_some_and(|dtype| dtype.bytes() == 1);
        let entry = match self.scales.filter(|_| is_scaled) {
            Some(scales) => Entry::product("scaled-gemm", self.dtype, sizes).choice("scales", scales),
            None => Entry::product("gemm", self.dtype, sizes).choice("layout", layout.name()),
        };
        entry.size("batch", self.batch)
    }
}

/// Counts one call of a log, or says why not.
fn count(entries: &mut Entries, call: Result<Product, Cause>, line: usize) -> Result<()> {
    match call {
        Ok(product) => {
            let entry = product.entry(entries);
            entries.add(entry, 1.0, format_args!("line {line}"))
        }
        Err(cause) => {
            entries.leave_out(cause, format_args!("line {line}"));
            Ok(())
        }
    }
}

/// The one type of A and B.
fn input_type(a: &str, b: &str) -> Result<DType, Cause> {
    match [a, b].map(dtype::parse) {
        [Ok(a), Ok(b)] if a == b && !a.outputs().is_empty() => Ok(a),
        _ if a == b => Err(format!("inputs in `{}`", shortened(a))),
        _ => Err(format!("`{}` times `{}`", shortened(a), shortened(b))),
    }
}

/// Takes `N`, `T` or `C` at the end of any spelling, such as `CUBLAS_OP_T`.
fn is_transposed(operation: &str) -> Result<bool, Cause> {
    match operation.rsplit('_').next() {
        Some("N" | "n") => Ok(false),
        Some("T" | "t" | "C" | "c") => Ok(true),
        _ => Err(format!("the unknown transposition `{}`", shortened(operation))),
    }
}

fn number(name: impl Display, text: Option<&str>) -> Result<i64, Cause> {
    text.and_then(|text| text.parse().ok())
        .ok_or_else(|| format!("a call without a whole number for `{name}`"))
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(60)]
}
