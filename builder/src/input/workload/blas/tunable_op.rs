//! PyTorch's TunableOp: its results, and its lists of untuned calls.
//!
//! A line starts like `GemmStridedBatchedTunableOp_Half_TN,tn_128_64_32_B_12_ld_32_32_128`.

use super::{Cause, Entries, Product, count, input_type, is_transposed, number, shortened};
use crate::{Result, support::files::Opened};

const MARK: &str = "TunableOp_";

pub(super) fn is_result(line: &str) -> bool {
    let mut cells = cells(line);
    cells.next().is_some_and(|first| first.contains(MARK) || first == "Validator")
}

/// No cell that is read holds a separator or a quote, whichever a spreadsheet has chosen.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    let is_between = |c: char| c.is_whitespace() || ",;|\"\u{feff}\u{fffd}".contains(c);
    line.split(is_between).filter(|cell| !cell.is_empty())
}

pub(super) fn read(file: Opened, source: &str) -> Result<Entries> {
    let mut entries = Entries::new(source);
    file.for_each_line(|line, text| {
        let mut cells = cells(text);
        let Some(first) = cells.next().filter(|first| *first != "Validator" && !first.starts_with('#'))
        else {
            return Ok(());
        };
        let call = first.split_once(MARK).ok_or_else(|| "a line that names no operator".into());
        count(
            &mut entries,
            call.and_then(|(name, types)| product(name, types, cells.next().unwrap_or(""))),
            line,
        )
    })?;
    Ok(entries)
}

fn product(name: &str, types: &str, parameters: &str) -> Result<Product, Cause> {
    if !["Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm"].contains(&name) {
        return Err(format!("`{}TunableOp`", shortened(name)));
    }
    // A scaled product names the types of A, B and C. The transpositions come last.
    let types = types.replace("Float8_", "").replace("Float4_", "");
    let types = Vec::from_iter(types.rsplit_once('_').map_or("", |(types, _)| types).split('_'));
    let dtype = input_type(types[0], types.get(1).unwrap_or(&types[0]))?;

    let words = Vec::from_iter(parameters.split('_'));
    let size = |at: usize, name| number(name, words.get(at).copied());
    let sizes = [size(1, "m")?, size(2, "n")?, size(3, "k")?];
    let (a, b) = words[0].split_at_checked(1).unwrap_or_default();
    Ok(Product {
        batch: if name == "GemmStridedBatched" { size(5, "B")? } else { 1 },
        scales: (name == "ScaledGemm").then_some("rows"),
        ..Product::column_major(sizes, [is_transposed(a)?, is_transposed(b)?], Some(dtype))
    })
}
