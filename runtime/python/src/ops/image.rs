//! What the operations on images share. A shape is always `[N, C, ...]`, and the strides tell the layout.

use kernelpack::TensorLayout::{self, Nchw, Nhwc};
use pyo3::{exceptions::PyValueError, prelude::*};

use crate::{
    call::Operand,
    error::{Result, raise},
    view::{Axes, Tuple, View, dense_strides},
};

/// One number for all spatial dimensions, or one for each.
pub struct Geometry(pub Axes);

impl Geometry {
    pub fn all(value: usize) -> Self {
        Self(Axes::from_slice(&[value]))
    }
}

impl FromPyObject<'_, '_> for Geometry {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let numbers = object.extract().map(|one| vec![one]).or_else(|_| object.extract::<Vec<i64>>())?;
        let axes = numbers.iter().map(|number| usize::try_from(*number).ok()).collect::<Option<_>>();
        axes.map(Self)
            .ok_or_else(|| PyValueError::new_err(format!("a geometry cannot be negative: {numbers:?}")))
    }
}

pub fn require_image(operand: &Operand) -> Result<()> {
    let (name, shape) = (operand.name, &operand.view.shape);
    if !(3..=5).contains(&shape.len()) {
        raise!(
            PyValueError,
            "`{name}` has shape {}, but must be [N, C, ...] with 1 to 3 more axes",
            Tuple(shape)
        );
    }
    Ok(())
}

/// The layout that all of a call's images are in. `fits` says whether one is in a layout.
///
/// An image of one channel or one pixel is in both. `nhwc` is then the faster, but a new result should be contiguous.
pub fn common_layout(
    images: &[Option<&Operand>],
    has_output: bool,
    fits: impl Fn(&Operand, TensorLayout) -> bool,
) -> Result<TensorLayout> {
    let images = || images.iter().flatten();
    let misfit = |layout| images().find(|image| !fits(image, layout));
    if let Some(Operand { name, view, .. }) = images().find(|image| !fits(image, Nchw) && !fits(image, Nhwc))
    {
        raise!(PyValueError, "`{name}` has {view}, but must be contiguous or channels-last");
    }
    match (misfit(Nchw), misfit(Nhwc)) {
        (Some(last), Some(first)) => raise!(
            PyValueError,
            "`{}` is channels-last, but `{}` is contiguous; `kernelpack.transform` changes a layout",
            last.name,
            first.name
        ),
        (None, None) => Ok(if has_output { Nhwc } else { Nchw }),
        (Some(_), None) => Ok(Nhwc),
        (None, Some(_)) => Ok(Nchw),
    }
}

/// The channels of the dense image of which this is a slice, if it is one.
pub fn channels_of_whole(slice: &View, layout: TensorLayout) -> Option<usize> {
    if slice.is_in(layout) {
        return Some(slice.shape[1]);
    }
    // Some axis outside the channels has a stride that counts them, or the slice would be dense.
    let mut whole = slice.shape.clone();
    whole[1] = 1;
    let per_channel = dense_strides(&whole, layout);
    let counts_channels = |axis: &usize| whole[*axis] > 1 && (*axis == 0 || layout == Nhwc);
    let axis = (0..whole.len()).find(counts_channels)?;
    whole[1] = slice.strides[axis] / per_channel[axis];
    (whole[1] > slice.shape[1] && slice.has_strides(&dense_strides(&whole, layout))).then_some(whole[1])
}
