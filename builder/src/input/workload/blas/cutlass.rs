//! The CSV of CUTLASS's profiler, in which each operand has a type and a layout, such as `f16:column`.

use kernelpack::DType;

use super::{
    Cause, Entries, Entry, Product, input_type,
    sections::{self, Row},
    shortened,
};
use crate::Result;

const KIND: &str = "OperationKind";

pub(super) fn is_header(line: &str) -> bool {
    sections::has_name(line, KIND)
        || sections::has_name(line, "operation_kind") && sections::has_name(line, "provider")
}

pub(super) fn read(text: &str, source: &str) -> Result<Entries> {
    sections::read(text, source, is_header, &[KIND], |row, entries| {
        match row.text(KIND)?.to_ascii_lowercase().as_str() {
            "gemm" => Ok(gemm(row)?.map(|product| product.entry(entries))),
            "conv2d" => convolution(row, &["h", "w"], &["r", "s"], &["p", "q"]),
            "conv3d" => convolution(row, &["d", "h", "w"], &["t", "r", "s"], &["z", "p", "q"]),
            kind => Ok(Err(format!("`{}`", shortened(kind)))),
        }
    })
}

/// The type and the layout.
fn operand(text: &str) -> (&str, String) {
    let (dtype, layout) = text.split_once(':').unwrap_or((text, ""));
    (dtype, layout.to_ascii_lowercase())
}

/// Tensor cores multiply f32 as tf32.
fn computed_type(row: Row, a: &str, b: &str) -> Result<DType, Cause> {
    let is_on_tensor_cores = row.get("op_class").is_some_and(|class| class.eq_ignore_ascii_case("tensorop"));
    input_type(a, b).map(|dtype| if dtype == DType::F32 && is_on_tensor_cores { DType::Tf32 } else { dtype })
}

fn gemm(row: Row) -> Result<Result<Product, Cause>> {
    let output = row.get("D").map_or_else(|| row.text("C"), Ok)?;
    let [a, b, c] = [row.text("A")?, row.text("B")?, output].map(operand);
    let (sizes, batch) = ([row.size("m")?, row.size("n")?, row.size("k")?], row.size_or("batch_count", 1)?);
    let is_row_major = |layout: &str| match layout {
        "row" | "t" => Ok(true),
        "column" | "col" | "n" => Ok(false),
        _ => Err(format!("matrices in the layout `{}`", shortened(layout))),
    };
    Ok(computed_type(row, a.0, b.0).and_then(|dtype| {
        let is_row_major = [is_row_major(&a.1)?, is_row_major(&b.1)?, is_row_major(&c.1)?];
        Ok(Product { sizes, batch, dtype: Some(dtype), is_row_major, scales: None })
    }))
}

/// The arguments name the columns of the input's, the window's and the output's extents.
fn convolution(row: Row, input: &[&str], window: &[&str], output: &[&str]) -> Result<Result<Entry, Cause>> {
    let sizes = |names: &[&str]| names.iter().map(|name| row.size(name)).collect::<Result<Vec<_>>>();
    let each = |name: &str, default| {
        input.iter().map(|axis| row.size_or(&format!("{name}_{axis}"), default)).collect::<Result<Vec<_>>>()
    };
    let (stride, padding, dilation) = (each("stride", 1)?, each("pad", 0)?, each("dilation", 1)?);
    let (input, window, channels, filters) = (sizes(input)?, sizes(window)?, row.size("c")?, row.size("k")?);

    let [(a, layout), (b, _)] = [row.text("Activation")?, row.text("Filter")?].map(operand);
    let dtype = match computed_type(row, a, b) {
        Ok(dtype) if ["nhwc", "ndhwc"].contains(&layout.as_str()) => dtype,
        Ok(_) => return Ok(Err(format!("tensors in the layout `{}`", shortened(&layout)))),
        Err(cause) => return Ok(Err(cause)),
    };
    let entry = match row.text("conv_kind")?.to_ascii_lowercase().as_str() {
        "fprop" => {
            Entry::new("conv", dtype).size("channels", channels).size("filters", filters).axes("size", &input)
        }
        // The input's gradient is the transposed convolution of the output's.
        "dgrad" => {
            let output = sizes(output)?;
            let reached = |axis: usize| {
                let span = dilation[axis].saturating_mul(window[axis] - 1) + 1 - 2 * padding[axis];
                ((output[axis] - 1) * stride[axis]).saturating_add(span)
            };
            let rest = Vec::from_iter((0..input.len()).map(|axis| input[axis].saturating_sub(reached(axis))));
            let entry =
                Entry::new("conv-transpose", dtype).size("channels", filters).size("filters", channels);
            entry.axes("size", &output).axes("output_padding", &rest)
        }
        kind => return Ok(Err(format!("`{}`", shortened(kind)))),
    };
    let entry = entry
        .choice("layout", "nhwc")
        .size("batch", row.size("n")?)
        .size("groups", row.size_or("g", 1)?.max(1));
    Ok(Ok(entry
        .axes("window", &window)
        .axes("stride", &stride)
        .axes("padding", &padding)
        .axes("dilation", &dilation)))
}
