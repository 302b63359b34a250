//! The logs of cuBLAS, which has a line for each argument, and of cuBLASLt, which has one for each call.
//! hipBLASLt's trace is written as cuBLASLt's is.

use super::{Cause, Entries, Product, count, input_type, is_transposed, number, shortened};
use crate::{Result, support::files::Opened};

const CALL: &str = "I! cuBLAS";
/// Functions that compute nothing.
const HOUSEKEEPING: [&str; 7] = ["Create", "Destroy", "Set", "Get", "Logger", "Init", "Xerbla"];
#[rustfmt::skip]
const ARGUMENTS: [&str; 11] =
    ["transa", "transb", "trans", "m", "n", "k", "batchCount", "Atype", "Btype", "computeType", "MathMode"];

pub(super) fn is_logged(line: &str) -> bool {
    line.contains(CALL) || line.contains("[cublasLt]") || line.contains("[HIPBLASLT]")
}

pub(super) fn read(file: Opened, source: &str) -> Result<Entries> {
    // At its highest level cuBLASLt logs a call twice, and the search for its algorithm too.
    let (mut calls, mut untraced) = (Entries::new(source), Entries::new(source));
    let mut open: Option<Call> = None;
    file.for_each_line(|line, text| {
        if text.contains("Adesc=[") {
            // cuBLAS passes its products on, to functions such as `cublasLtHSHMatmul`.
            let is_passed_on = open.is_some() && !text.contains("[cublasLtMatmul]");
            let is_first = text.contains("[Trace]") && !is_passed_on;
            return count(if is_first { &mut calls } else { &mut untraced }, lt_product(text), line);
        }
        if let Some((_, heading)) = text.split_once(CALL) {
            return open.replace(Call::new(heading, line)).map_or(Ok(()), |call| call.finish(&mut calls));
        }
        if let Some((call, (_, argument))) = open.as_mut().zip(text.split_once("i!")) {
            call.read(argument);
        }
        Ok(())
    })?;
    open.map_or(Ok(()), |call| call.finish(&mut calls))?;
    if calls.calls.is_empty() && !untraced.calls.is_empty() {
        return Ok(untraced);
    } else if calls.calls.is_empty() {
        calls.notes.push(
            "cuBLAS logs its calls with CUBLAS_LOGINFO_DBG=1, and cuBLASLt with CUBLASLT_LOG_LEVEL=2".into(),
        );
    }
    Ok(calls)
}

/// A call of cuBLAS, as far as it has been read.
struct Call {
    /// Without `cublas` in front.
    function: String,
    line: usize,
    /// For each of [`ARGUMENTS`].
    values: [Option<String>; ARGUMENTS.len()],
}

impl Call {
    /// From ` (v12.4) function cublasStatus_t cublasSgemm_v2(cublasHandle_t, ...) called:`.
    fn new(heading: &str, line: usize) -> Self {
        let declaration = heading.split_once("function").map_or("", |(_, rest)| rest);
        let name = declaration.split('(').next().and_then(|head| head.split_whitespace().next_back());
        let function = name.unwrap_or("").trim_start_matches("cublas").to_owned();
        Self { function, line, values: Default::default() }
    }

    /// From `transa: type=cublasOperation_t; val=CUBLAS_OP_T(1)`, or from the line that ends in the math mode.
    fn read(&mut self, argument: &str) {
        let Some((name, rest)) = argument.trim_start().split_once(':') else { return };
        let (name, before) =
            if name.starts_with("Process=") { ("MathMode", "MathMode=") } else { (name, "val=") };
        if let Some(at) = ARGUMENTS.iter().position(|own| own.eq_ignore_ascii_case(name)) {
            let value = rest.split_once(before).and_then(|(_, value)| value.split('(').next());
            self.values[at] = value.map(|value| value.trim().to_owned());
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values[ARGUMENTS.iter().position(|own| *own == name)?].as_deref()
    }

    fn require(&self, name: &str) -> Result<&str, Cause> {
        self.get(name).ok_or_else(|| format!("a call without `{name}`"))
    }

    fn finish(self, entries: &mut Entries) -> Result<()> {
        match HOUSEKEEPING.iter().any(|start| self.function.starts_with(start)) {
            true => Ok(()),
            false => count(entries, self.product(), self.line),
        }
    }

    fn product(&self) -> Result<Product, Cause> {
        let name = self.function.to_ascii_lowercase();
        let unusable = || format!("`cublas{}`", shortened(&self.function));
        let (letters, rest) =
            name.split_once("gem").filter(|_| !name.contains("grouped")).ok_or_else(unusable)?;
        let dtype = match letters {
            _ if rest.contains("ex") => input_type(self.require("Atype")?, self.require("Btype")?),
            "h" | "hsh" | "hss" => input_type("f16", "f16"),
            "tst" | "tss" => input_type("bf16", "bf16"),
            "s" => input_type("f32", "f32"),
            "d" => input_type("f64", "f64"),
            _ => Err(unusable()),
        }?;
        let size = |name| number(name, self.get(name));
        let transposes = |name| is_transposed(self.require(name)?);
        let (m, n) = (size("m")?, size("n")?);
        let (sizes, transpositions) = match rest.starts_with('v') {
            true if transposes("trans")? => ([n, 1, m], [true, false]),
            true => ([m, 1, n], [false, false]),
            false => ([m, n, size("k")?], [transposes("transa")?, transposes("transb")?]),
        };
        let batch = if rest.contains("batched") { size("batchCount")? } else { 1 };
        let says = |name, word| self.get(name).is_some_and(|value| value.contains(word));
        let is_tf32 =
            says("computeType", "TF32") || says("MathMode", "TF32") && !says("computeType", "PEDANTIC");
        Ok(Product { batch, ..Product::column_major(sizes, transpositions, Some(dtype)) }.allow_tf32(is_tf32))
    }
}

/// A part of a line such as `Adesc=[type=R_16F rows=32 cols=16 ld=32]`. What has its default is not logged.
#[derive(Clone, Copy)]
struct Descriptor<'a>(&'a str);

impl<'a> Descriptor<'a> {
    fn find(line: &'a str, opening: &str) -> Option<Self> {
        Some(Self(line.split_once(opening)?.1.split_once(']')?.0))
    }

    fn get(self, key: &str) -> Option<&'a str> {
        let mut pairs = self.0.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// The rows and columns that are multiplied, and whether those are row-major.
    fn matrix(self, is_transposed: bool) -> Result<([i64; 2], bool), Cause> {
        let [rows, columns] = [number("rows", self.get("rows"))?, number("cols", self.get("cols"))?];
        let is_row_major = match self.get("order").map(|order| order.trim_start_matches("ORDER_")) {
            None | Some("COL") => false,
            Some("ROW") => true,
            Some(order) => return Err(format!("matrices in the order `{}`", shortened(order))),
        };
        Ok((if is_transposed { [columns, rows] } else { [rows, columns] }, is_row_major != is_transposed))
    }
}

fn lt_product(line: &str) -> Result<Product, Cause> {
    let find = |opening| Descriptor::find(line, opening).ok_or("a line that is cut short");
    let (a, b, d) = (find("Adesc=[")?, find("Bdesc=[")?, find("Ddesc=[")?);
    let compute = find("computeDesc=[").or_else(|_| find("operationDesc=["))?;
    let transposes = |key| compute.get(key).map_or(Ok(false), is_transposed);
    let dtype = input_type(a.get("type").unwrap_or(""), b.get("type").unwrap_or(""))?;
    let ([m, k], a_is_row_major) = a.matrix(transposes("transa")?)?;
    let ([inner, n], b_is_row_major) = b.matrix(transposes("transb")?)?;
    let (output, d_is_row_major) = d.matrix(false)?;
    if inner != k || output != [m, n] {
        return Err("matrices whose sizes do not fit each other".into());
    }
    let scales = match compute.get("aScaleMode") {
        Some(mode) if mode.contains("128") => Some("blocks"),
        Some(mode) if mode.contains("UE") => return Err(format!("scales of the kind `{}`", shortened(mode))),
        mode => mode.or(compute.get("aScalePointer")).or(compute.get("bScalePointer")).map(|_| "rows"),
    };
    let batch = d.get("batchCount").or(d.get("batch_count")).or(a.get("batchCount"));
    let product = Product {
        sizes: [m, n, k],
        batch: number("batchCount", batch.or(Some("1")))?,
        dtype: Some(dtype),
        is_row_major: [a_is_row_major, b_is_row_major, d_is_row_major],
        scales,
    };
    Ok(product.allow_tf32(
        compute.get("computeType").is_some_and(|name| name.contains("F32") && name.contains("FAST")),
    ))
}
