//! Changes of type and layout.

use kernelpack::{TensorLayout, Transform, format::transform::SCHEMA};
use pyo3::prelude::*;

use super::{
    Object,
    image::{common_layout, require_image},
    requested_type,
};
use crate::{
    call::{Call, Operand, place},
    error::{Result, raise},
    plans::Recent,
    view::View,
};

thread_local!(static PLANS: Recent<Transform> = Recent::default());

/// `scale * input`, in another type, another layout, or both. Values are rounded to nearest even, and int8 saturates.
///
/// `layout` is "nchw" for a contiguous result, and "nhwc" for a channels-last one. By default it is the input's.
#[pyfunction]
#[pyo3(signature = (input, *, out = None, dtype = None, layout = None, scale = 1.0, stream = None))]
pub fn transform<'py>(
    input: &Object<'py>,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    layout: Option<&str>,
    scale: f64,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, out) = (call.operand("input", input)?, call.given_output(out)?);
    let (from, layout) = (&**input.view, layout.map(str::parse::<TensorLayout>).transpose()?);
    let output_type = requested_type(dtype, &out)?.unwrap_or(from.dtype);
    if !from.is_dense() {
        raise!(PyValueError, "`input` has {from}, but must have no gaps");
    }
    let out = match (out, layout) {
        (None, None) => call.new_output(View { dtype: output_type, ..from.clone() }.into())?,
        (out, _) => call.output(out, output_type, &from.shape, layout.unwrap_or(TensorLayout::Nchw))?,
    };
    if let Some(layout) = layout.filter(|layout| !out.operand.view.is_in(*layout)) {
        raise!(PyValueError, "`out` has {}, which is not {layout}", out.operand.view);
    }
    let problem = describe(&input, &out.operand)?.scale(scale);
    call.launch(&PLANS, &problem, &place(&SCHEMA, &out.operand, &[Some(&input)])?)?;
    call.finish(out)
}

fn describe(input: &Operand, out: &Operand) -> Result<Transform> {
    let (from, to) = (&input.view, &out.view);
    if to.has_strides(&from.strides) {
        // The elements keep their order, so any array will do as one long row.
        let row = Transform::new(from.dtype, TensorLayout::Nchw, &[1, 1, from.span]);
        return Ok(row.to(to.dtype, TensorLayout::Nchw));
    }
    require_image(input)?;
    let layout = |image| common_layout(&[Some(image)], true, |image, layout| image.view.is_in(layout));
    Ok(Transform::new(from.dtype, layout(input)?, &from.shape).to(to.dtype, layout(out)?))
}
