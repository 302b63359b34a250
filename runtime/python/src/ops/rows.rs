//! The layers that treat each row by itself. A row is an array's last axis.

use std::cell::OnceCell;

use kernelpack::{
    ArgMax, DType, Embedding, Gate, Norm, Quantize, Scales, Softmax,
    TensorLayout::Nchw,
    format::{operands, rows::*},
};
use pyo3::prelude::*;

use super::{Object, requested_type, require_float};
use crate::{
    call::{Call, Operand, place},
    error::{Result, raise},
    plans::Recent,
    view::{Axes, Tuple, View},
};

thread_local! {
    static NORMS: Recent<Norm> = Recent::default();
    static SOFTMAXES: Recent<Softmax> = Recent::default();
    static ARG_MAXES: Recent<ArgMax> = Recent::default();
    static GATES: Recent<Gate> = Recent::default();
    static QUANTIZATIONS: Recent<Quantize> = Recent::default();
    static EMBEDDINGS: Recent<Embedding> = Recent::default();
}

/// `x / sqrt(mean(x * x) + epsilon) * weight + bias` over the last axis, where `x` is `input + residual`.
///
/// `x` is also written to `sum`, if that is given. It may be the residual itself.
#[pyfunction]
#[pyo3(signature = (
    input, weight, *, out = None, bias = None, residual = None, sum = None, epsilon = 1e-5, stream = None,
))]
pub fn rms_norm<'py>(
    input: &Object<'py>,
    weight: &Object,
    out: Option<&Object<'py>>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    sum: Option<&Object>,
    epsilon: f64,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    norm(Norm::rms, input, weight, out, bias, residual, sum, epsilon, stream)
}

/// As `rms_norm`, of `x - mean(x)`.
#[pyfunction]
#[pyo3(signature = (
    input, weight, *, out = None, bias = None, residual = None, sum = None, epsilon = 1e-5, stream = None,
))]
pub fn layer_norm<'py>(
    input: &Object<'py>,
    weight: &Object,
    out: Option<&Object<'py>>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    sum: Option<&Object>,
    epsilon: f64,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    norm(Norm::layer, input, weight, out, bias, residual, sum, epsilon, stream)
}

fn norm<'py>(
    describe: fn(DType, usize, usize) -> Norm,
    input: &Object<'py>,
    weight: &Object,
    out: Option<&Object<'py>>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    sum: Option<&Object>,
    epsilon: f64,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, weight) = (call.operand("input", input)?, call.operand("weight", weight)?);
    let (bias, out) = (call.optional("bias", bias)?, call.given_output(out)?);
    let (residual, sum) = (call.optional("residual", residual)?, call.optional("sum", sum)?);
    let (dtype, rows) = (require_float(&input)?, Rows::of(&input)?);
    bias.iter().chain([&weight]).try_for_each(|vector| vector.require_vector(rows.columns))?;
    let out = call.output(out, dtype, &input.view.shape, Nchw)?;

    let mut problem = describe(dtype, rows.count, rows.columns)
        .epsilon(epsilon)
        .leading_dimensions(rows.leading, Rows::of(&out.operand)?.leading);
    if let Some(first) = residual.as_ref().or(sum.as_ref()) {
        first.require_shape(&input.view.shape)?;
        sum.iter().try_for_each(|sum| require_alike(sum, first))?;
        problem = problem.residual_leading_dimension(Rows::of(first)?.leading);
    }
    // A residual that is also the sum is the one input that may overlap an output.
    let (updated, residual) = match (&residual, &sum) {
        (Some(residual), Some(sum)) if residual.view.address == sum.view.address => (Some(residual), None),
        (residual, _) => (None, residual.as_ref()),
    };
    let others = [Some(&input), Some(&weight), bias.as_ref(), residual, sum.as_ref()];
    let mut buffers = place(&NORM_SCHEMA, &out.operand, &others)?;
    if let Some(updated) = updated {
        buffers.set(operands::RESIDUAL, updated.view.buffer());
    }
    call.launch(&NORMS, &problem, &buffers)?;
    call.finish(out)
}

/// The softmax over the last axis, with PyTorch's meaning.
#[pyfunction]
#[pyo3(signature = (input, *, out = None, stream = None))]
pub fn softmax<'py>(
    input: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, out) = (call.operand("input", input)?, call.given_output(out)?);
    let (dtype, rows) = (require_float(&input)?, Rows::of(&input)?);
    let out = call.output(out, dtype, &input.view.shape, Nchw)?;
    let problem = Softmax::new(dtype, rows.count, rows.columns)
        .leading_dimensions(rows.leading, Rows::of(&out.operand)?.leading);
    call.launch(&SOFTMAXES, &problem, &place(&SOFTMAX_SCHEMA, &out.operand, &[Some(&input)])?)?;
    call.finish(out)
}

/// The index of the greatest value along the last axis, as int32: the first of equal ones, and a NaN before any number.
#[pyfunction]
#[pyo3(signature = (input, *, out = None, stream = None))]
pub fn argmax<'py>(
    input: &Object<'py>,
    out: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, out) = (call.operand("input", input)?, call.given_output(out)?);
    let (dtype, rows) = (require_float(&input)?, Rows::of(&input)?);
    let out = call.output(out, DType::S32, rows.outer, Nchw)?;
    out.operand.require_contiguous()?;
    let problem = ArgMax::new(dtype, rows.count, rows.columns).leading_dimension(rows.leading);
    call.launch(&ARG_MAXES, &problem, &place(&ARG_MAX_SCHEMA, &out.operand, &[Some(&input)])?)?;
    call.finish(out)
}

/// `activation(input) * up`: SwiGLU with "silu", and GeGLU with "gelu" (the tanh form) or "gelu-erf".
///
/// Without `up`, the first half of each of the input's rows gates its second half.
#[pyfunction]
#[pyo3(signature = (input, up = None, *, out = None, activation = "silu", stream = None))]
pub fn gate<'py>(
    input: &Object<'py>,
    up: Option<&Object>,
    out: Option<&Object<'py>>,
    activation: &str,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, up, out) = (call.operand("input", input)?, call.optional("up", up)?, call.given_output(out)?);
    let (dtype, rows, activation) = (require_float(&input)?, Rows::of(&input)?, activation.parse()?);
    let (problem, columns) = match (&up, rows.columns) {
        (Some(up), columns) => {
            require_alike(up, &input)?;
            (Gate::new(dtype, rows.count, columns, activation), columns)
        }
        (None, both) if both.is_multiple_of(2) => {
            (Gate::halves(dtype, rows.count, both / 2, activation), both / 2)
        }
        (None, odd) => raise!(PyValueError, "`input` has rows of {odd}, which have no halves; give `up`"),
    };
    let out = call.output(out, dtype, &with_columns(rows.outer, columns), Nchw)?;
    let problem = problem.leading_dimensions(rows.leading, Rows::of(&out.operand)?.leading);
    call.launch(&GATES, &problem, &place(&GATE_SCHEMA, &out.operand, &[Some(&input), up.as_ref()])?)?;
    call.finish(out)
}

/// `table[ids]`, for int32 ids of any shape and a table of two axes. An id that is no row of the table gives zeros.
#[pyfunction]
#[pyo3(signature = (ids, table, *, out = None, stream = None))]
pub fn embedding<'py>(
    ids: &Object<'py>,
    table: &Object,
    out: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(ids.py(), stream)?;
    let (ids, table) = (call.operand("ids", ids)?, call.operand("table", table)?);
    let out = call.given_output(out)?;
    let (dtype, sizes @ [_, columns]) = (require_float(&table)?, table.require_axes("entries, columns")?);
    ids.require_indices(&ids.view.shape)?;
    let out = call.output(out, dtype, &with_columns(&ids.view.shape, columns), Nchw)?;
    let problem = Embedding::new(dtype, ids.view.elements(), sizes)
        .leading_dimensions(Rows::of(&table)?.leading, Rows::of(&out.operand)?.leading);
    let buffers = place(&EMBEDDING_SCHEMA, &out.operand, &[Some(&table), Some(&ids)])?;
    call.launch(&EMBEDDINGS, &problem, &buffers)?;
    call.finish(out)
}

/// Rounds each row to int8 or 8-bit floats, and gives those and their float32 scales, for `scaled_matmul`.
///
/// A scale is the greatest magnitude over the type's: of a row, or `in_groups` of each 128 of it. The scales have the
/// input's shape, with 1 or the number of groups last. They are written to `scales`, if that is given.
#[pyfunction]
#[pyo3(signature = (input, dtype = None, *, in_groups = false, out = None, scales = None, stream = None))]
pub fn quantize<'py>(
    input: &Object<'py>,
    dtype: Option<&Object>,
    in_groups: bool,
    out: Option<&Object<'py>>,
    scales: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<(Object<'py>, Object<'py>)> {
    let (py, new_scales) = (input.py(), OnceCell::new());
    let mut call = Call::new(py, stream)?;
    let (input, out) = (call.operand("input", input)?, call.given_output(out)?);
    let given_scales = call.optional("scales", scales)?;
    let (output, rows) = (requested_type(dtype, &out)?.unwrap_or(DType::S8), Rows::of(&input)?);
    let kind = if in_groups { Scales::Groups } else { Scales::Rows };
    let shape = with_columns(rows.outer, kind.shape(rows.count, rows.columns)[1]);
    let (object, scales) = match scales.zip(given_scales) {
        Some(given) => given,
        None => {
            let array =
                Bound::new(py, call.allocate(View::dense("scales", DType::F32, &shape, Nchw)?.into())?)?;
            let object = new_scales.get_or_init(|| array.into_any());
            (object, call.operand("scales", object)?)
        }
    };
    scales.require_dense(DType::F32, &shape)?;
    let out = call.output(out, output, &input.view.shape, Nchw)?;
    let problem = Quantize::new(require_float(&input)?, rows.count, rows.columns, output)
        .scales(kind)
        .leading_dimensions(rows.leading, Rows::of(&out.operand)?.leading);
    call.launch(
        &QUANTIZATIONS,
        &problem,
        &place(&QUANTIZE_SCHEMA, &out.operand, &[Some(&input), Some(&scales)])?,
    )?;
    Ok((call.finish(out)?, object.clone()))
}

/// An array as a matrix, whose rows are its last axis.
pub(super) struct Rows<'a> {
    /// The extents of the other axes.
    pub outer: &'a [usize],
    pub count: usize,
    pub columns: usize,
    pub leading: usize,
}

impl<'a> Rows<'a> {
    pub fn of(Operand { name, view, .. }: &'a Operand) -> Result<Self> {
        let Some((&columns, outer)) = view.shape.split_last() else {
            raise!(PyValueError, "`{name}` has shape {}, but must have an axis", Tuple(&view.shape));
        };
        let count = outer.iter().product();
        match view.leading_dimension(count, columns) {
            Some(leading) => Ok(Self { outer, count, columns, leading }),
            None => raise!(
                PyValueError,
                "`{name}` has {view}, but its rows must be contiguous, evenly spaced and apart; make it contiguous"
            ),
        }
    }
}

/// For two arrays that a kernel walks with one stride.
fn require_alike(one: &Operand, other: &Operand) -> Result<()> {
    one.require_shape(&other.view.shape)?;
    if !one.view.has_strides(&other.view.strides) {
        let (given, needed) = (Tuple(&one.view.strides), Tuple(&other.view.strides));
        raise!(
            PyValueError,
            "`{}` has strides {given}, but must have those of `{}`, {needed}",
            one.name,
            other.name
        );
    }
    Ok(())
}

pub(super) fn with_columns(outer: &[usize], columns: usize) -> Axes {
    outer.iter().copied().chain([columns]).collect()
}
