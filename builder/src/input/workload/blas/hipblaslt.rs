//! What hipblaslt-bench prints, and the commands for it that hipBLASLt logs. rocblas-bench's are alike.

use super::{
    Cause, Entries, Entry, Product, count, input_type, is_transposed, number,
    sections::{self, Row},
};
use crate::{Result, support::files::Opened};

const UNTYPED: &str = "it has no `a_type`, and `d_type` is the output's type, so its rows have no type";

/// A user's own list is row-major, and may have `transA` too. With `trans_a`, it may even have `a_type`.
pub(super) fn is_header(line: &str) -> bool {
    let has = |names: &[&str]| names.iter().any(|name| sections::has_name(line, name));
    let is_certain = || has(&["grouped_gemm", "GroupedGemm", "hipblaslt-Gflops", "rocblas-Gflops"]);
    has(&["transA"]) && (is_certain() || has(&["a_type", "compute_type"]))
        || has(&["trans_a"]) && is_certain()
}

pub(super) fn is_command(line: &str) -> bool {
    (line.contains("hipblaslt-bench ") || line.contains("rocblas-bench "))
        && (line.contains(" -m ") || line.contains(" --sizem "))
}

pub(super) fn read_results(text: &str, source: &str) -> Result<Entries> {
    sections::read(text, source, is_header, &["transA", "transB"], result)
}

fn result(row: Row, entries: &mut Entries) -> Result<Result<Entry, Cause>> {
    if row.size_or("grouped_gemm", 0)? != 0 {
        return Ok(Err("a grouped product".into()));
    }
    let (sizes, batch) = ([row.size("m")?, row.size("n")?, row.size("k")?], row.size_or("batch_count", 1)?);
    let dtype = row.get("a_type").or(row.get("b_type"));
    if dtype.is_none() {
        entries.untyped = Some(UNTYPED.into());
    }
    Ok(product(sizes, batch, dtype, |name| row.get(name)).map(|product| product.entry(entries)))
}

pub(super) fn read_commands(file: Opened, source: &str) -> Result<Entries> {
    let mut entries = Entries::new(source);
    file.for_each_line(|line, text| match is_command(text) && !text.trim_start().starts_with('#') {
        true => count(&mut entries, command(text), line),
        false => Ok(()),
    })?;
    Ok(entries)
}

fn command(line: &str) -> Result<Product, Cause> {
    let words =
        Vec::from_iter(line.split(|c: char| c.is_whitespace() || c == '=').filter(|one| !one.is_empty()));
    let flag = |name: &str| {
        words.iter().position(|word| word.starts_with('-') && word.trim_start_matches('-') == name)
    };
    let value = |name: &str| words.get(flag(name)? + 1).copied();
    let function = value("f").or(value("function")).unwrap_or("matmul");
    if flag("grouped_gemm").is_some() {
        return Err("a grouped product".into());
    } else if function != "matmul" && !function.starts_with("gemm") {
        return Err(format!("`{}`", super::shortened(function)));
    }
    let size = |name: &str| number(name, value(name).or(value(&format!("size{name}"))));
    let is_rocblas = line.contains("rocblas-bench");
    let dtype = value("a_type").or(value("r")).or(value("precision"));
    let dtype = dtype.unwrap_or(if is_rocblas { "f32_r" } else { "f16_r" });
    let setting = |name: &str| match name {
        "transA" => value(name).or(value("transposeA")),
        "transB" => value(name).or(value("transposeB")),
        _ => value(name),
    };
    let batch = number("batch_count", value("batch_count").or(Some("1")))?;
    product([size("m")?, size("n")?, size("k")?], batch, Some(dtype), setting)
}

/// Columns and flags have the same names.
fn product<'a>(
    sizes: [i64; 3],
    batch: i64,
    a_type: Option<&str>,
    setting: impl Fn(&str) -> Option<&'a str>,
) -> Result<Product, Cause> {
    let dtype = a_type.map(|a| input_type(a, setting("b_type").unwrap_or(a))).transpose()?;
    let [a, b] = ["transA", "transB"].map(|name| setting(name).map_or(Ok(false), is_transposed));
    let has_scales = ["scaleA", "scaleB"].iter().any(|name| setting(name).is_some_and(|mode| mode != "0"));
    let product = Product::column_major(sizes, [a?, b?], dtype);
    let is_tf32 = setting("compute_type").is_some_and(|name| name.to_ascii_lowercase().contains("xf32"));
    Ok(Product { batch, scales: has_scales.then_some("rows"), ..product }.allow_tf32(is_tf32))
}
