//! Pooling.

use kernelpack::{DType, Pool, TensorLayout, Transform, format::pool::SCHEMA};
use pyo3::prelude::*;

use super::{
    Object,
    image::{Geometry, common_layout, require_image},
};
use crate::{
    call::{Call, place},
    dtype,
    error::{Result, raise},
    plans::Recent,
};

thread_local!(static PLANS: Recent<Pool> = Recent::default());

/// The maximum over a sliding window, or over each whole image without one, with PyTorch's meaning.
///
/// `input` is `[N, C, ...]`, contiguous or channels-last. The stride is the window by default. With `padding_end`,
/// `padding` is only for the start.
#[pyfunction]
#[pyo3(signature = (
    input, window = None, *, out = None, stride = None, padding = Geometry::all(0), padding_end = None,
    dilation = Geometry::all(1), ceil_mode = false, stream = None,
))]
pub fn max_pool<'py>(
    input: &Object<'py>,
    window: Option<Geometry>,
    out: Option<&Object<'py>>,
    stride: Option<Geometry>,
    padding: Geometry,
    padding_end: Option<Geometry>,
    dilation: Geometry,
    ceil_mode: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    pool(input, out, [window, stride, padding_end], stream, |dtype, layout, shape| {
        Pool::max(dtype, layout, shape).padding(&padding.0).dilation(&dilation.0).ceil_mode(ceil_mode)
    })
}

/// The average, as in `max_pool`. Without `count_include_pad`, it divides by the positions inside the image.
#[pyfunction]
#[pyo3(signature = (
    input, window = None, *, out = None, stride = None, padding = Geometry::all(0), padding_end = None,
    ceil_mode = false, count_include_pad = true, stream = None,
))]
pub fn avg_pool<'py>(
    input: &Object<'py>,
    window: Option<Geometry>,
    out: Option<&Object<'py>>,
    stride: Option<Geometry>,
    padding: Geometry,
    padding_end: Option<Geometry>,
    ceil_mode: bool,
    count_include_pad: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    pool(input, out, [window, stride, padding_end], stream, |dtype, layout, shape| {
        let pool = Pool::average(dtype, layout, shape);
        pool.padding(&padding.0).ceil_mode(ceil_mode).exclude_padding(!count_include_pad)
    })
}

/// The maximum over as many windows as give the output the spatial extents `size`, with PyTorch's meaning.
#[pyfunction]
#[pyo3(signature = (input, size, *, out = None, stream = None))]
pub fn adaptive_max_pool<'py>(
    input: &Object<'py>,
    size: Geometry,
    out: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    pool(input, out, [None, None, None], stream, |dtype, layout, shape| {
        Pool::max(dtype, layout, shape).adaptive(&size.0)
    })
}

/// The average, as in `adaptive_max_pool`.
#[pyfunction]
#[pyo3(signature = (input, size, *, out = None, stream = None))]
pub fn adaptive_avg_pool<'py>(
    input: &Object<'py>,
    size: Geometry,
    out: Option<&Object<'py>>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    pool(input, out, [None, None, None], stream, |dtype, layout, shape| {
        Pool::average(dtype, layout, shape).adaptive(&size.0)
    })
}

fn pool<'py>(
    input: &Object<'py>,
    out: Option<&Object<'py>>,
    [window, stride, padding_end]: [Option<Geometry>; 3],
    stream: Option<&Object>,
    describe: impl FnOnce(DType, TensorLayout, &[usize]) -> Pool,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, out) = (call.operand("input", input)?, call.given_output(out)?);
    require_image(&input)?;
    if !Transform::TYPES.contains(&input.view.dtype) {
        raise!(PyTypeError, "`input` is {}, which kernelpack cannot pool", dtype::name(input.view.dtype));
    }
    let images = [Some(&input), out.as_ref().map(|out| &out.operand)];
    let layout = common_layout(&images, out.is_some(), |image, layout| image.view.is_in(layout))?;

    let problem = describe(input.view.dtype, layout, &input.view.shape);
    let problem = window.map_or(problem, |window| problem.window(&window.0));
    let problem = stride.map_or(problem, |stride| problem.stride(&stride.0));
    let problem = padding_end.map_or(problem, |padding| problem.padding_end(&padding.0));
    let out = call.output(out, input.view.dtype, &problem.output_shape()?, layout)?;
    call.launch(&PLANS, &problem, &place(&SCHEMA, &out.operand, &[Some(&input)])?)?;
    call.finish(out)
}
