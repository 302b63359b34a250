//! The views that numpy's syntax takes of an array. None copies.

use pyo3::{
    prelude::*,
    types::{PyBool, PyEllipsis, PySlice, PyTuple},
};

use crate::{
    error::{Result, raise},
    view::{Axes, Tuple, View},
};

/// `view[index]`, for whole numbers, slices that go forwards, `None` and `...`.
pub fn indexed(view: &View, index: &Bound<PyAny>) -> Result<View> {
    let parts = index.cast::<PyTuple>().map_or_else(|_| vec![index.clone()], |parts| parts.iter().collect());
    let named = parts.iter().filter(|part| !part.is_none() && !part.is_instance_of::<PyEllipsis>()).count();
    let Some(mut unnamed) = view.shape.len().checked_sub(named) else {
        raise!(PyIndexError, "there are {named} indices for an array of shape {}", Tuple(&view.shape));
    };
    let mut axes = view.shape.iter().copied().zip(view.strides.iter().copied());
    let (mut kept, mut offset) = (Vec::new(), 0);
    for part in parts {
        if part.is_none() {
            kept.push((1, 0));
        } else if part.is_instance_of::<PyEllipsis>() {
            kept.extend(axes.by_ref().take(std::mem::take(&mut unnamed)));
        } else if let Some((extent, stride)) = axes.next() {
            let (start, axis) = along(&part, extent, stride)?;
            offset += if view.span > 0 { start * stride } else { 0 };
            kept.extend(axis);
        }
    }
    let (shape, strides) = kept.into_iter().chain(axes).unzip();
    let address = view.address + offset as u64 * u64::from(view.dtype.bytes());
    View::new("the view", address, view.dtype, shape, strides)
}

/// Where an index starts along an axis, and the extent and the stride that it leaves of that.
fn along(index: &Bound<PyAny>, extent: usize, stride: usize) -> Result<(usize, Option<(usize, usize)>)> {
    if let Ok(slice) = index.cast::<PySlice>() {
        let range = slice.indices(extent as isize)?;
        return match (range.slicelength, usize::try_from(range.step)) {
            (_, Err(_)) => raise!(PyValueError, "a slice's step is {}, but must be positive", range.step),
            (0, _) => Ok((0, Some((0, stride)))),
            (1, _) => Ok((range.start as usize, Some((1, stride)))),
            (length, Ok(step)) => Ok((range.start as usize, Some((length, stride * step)))),
        };
    }
    match index.extract::<isize>() {
        Ok(number) if !index.is_instance_of::<PyBool>() => Ok((position("index", number, extent)?, None)),
        _ => raise!(PyTypeError, "an index is {index:?}, but must be a whole number, a slice, None or ..."),
    }
}

/// The view with two axes exchanged.
pub fn swapped(view: &View, first: isize, second: isize) -> Result<View> {
    let (mut view, rank) = (view.clone(), view.shape.len());
    let (first, second) = (position("axis", first, rank)?, position("axis", second, rank)?);
    view.shape.swap(first, second);
    view.strides.swap(first, second);
    Ok(view)
}

/// The same elements in another shape, of which one extent may be -1.
pub fn reshaped(view: &View, extents: &[isize]) -> Result<View> {
    let product = |extents: &mut dyn Iterator<Item = usize>| extents.fold(1, usize::saturating_mul);
    let rest =
        view.elements().checked_div(product(&mut extents.iter().filter_map(|&one| one.try_into().ok())));
    let is_open = extents.iter().filter(|one| **one < 0).eq([&-1]);
    let shape: Option<Axes> =
        extents.iter().map(|&one| one.try_into().ok().or(rest.filter(|_| is_open))).collect();
    let Some(shape) = shape.filter(|shape| product(&mut shape.iter().copied()) == view.elements()) else {
        raise!(PyValueError, "an array of shape {} cannot have the shape {extents:?}", Tuple(&view.shape));
    };
    match view.strides_as(&shape) {
        Some(strides) => View::new("the view", view.address, view.dtype, shape, strides),
        None => {
            raise!(PyValueError, "an array with {view} would need a copy to have the shape {}", Tuple(&shape))
        }
    }
}

/// One of so many places. A negative number counts from their end.
fn position(what: &str, number: isize, count: usize) -> Result<usize> {
    match usize::try_from(number).ok().or(count.checked_add_signed(number)) {
        Some(position) if position < count => Ok(position),
        _ => raise!(PyIndexError, "{what} {number} is out of range: there are {count}"),
    }
}
