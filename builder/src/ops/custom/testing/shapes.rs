//! Small shapes that are like a profile's, for a configuration to be tried on.

use crate::operation::Shape;

/// The most elements in all the buffers of a trial.
pub(super) const SMALL_ELEMENTS: u64 = 1 << 15;
/// The profile's shapes that are shrunk.
const ORIGINALS: usize = 16;
/// What the other dimensions are cut to while one stays long.
const SHORT: i64 = 3;

/// The most telling first: ragged ones, each free dimension at its longest, and all ones. `listed` is in
/// ascending order of `elements`.
pub(super) fn small(
    listed: &[Shape],
    free: &[usize],
    elements: impl Fn(&[i64]) -> Option<u64>,
) -> Vec<Shape> {
    let change = |shape: &Shape, size: &dyn Fn(usize, i64) -> i64| changed(shape, free, size);
    let shrink = |shape: Shape| shrunk(shape, free, SMALL_ELEMENTS, &elements);
    let ragged = |shape: &Shape| ragged(shape, free);
    let long = |&own: &usize| {
        let longest = listed.iter().max_by_key(|shape| shape[own])?;
        Some(shrink(change(longest, &|axis, size| if axis == own { size } else { size.min(SHORT) })))
    };
    let spread = listed.iter().rev().step_by(listed.len() / ORIGINALS + 1);
    let shrunk: Vec<_> = spread.cloned().map(shrink).collect();
    let (first, rest) = shrunk.split_at(shrunk.len().min(1));

    let mut shapes = Vec::new();
    let all = (first.iter().map(ragged).chain(first.iter().cloned()))
        .chain(free.iter().filter_map(long))
        .chain(first.iter().map(|shape| change(shape, &|_, size| size.min(1))))
        .chain(rest.iter().flat_map(|shape| [ragged(shape), shape.clone()]));
    for shape in all.filter(|shape| elements(shape).is_some()) {
        shapes.extend(Some(shape).filter(|shape| !shapes.contains(shape)));
    }
    shapes
}

/// Halves the longest of the `free` dimensions until there are at `most` so many elements.
pub(super) fn shrunk(
    mut shape: Shape,
    free: &[usize],
    most: u64,
    elements: impl Fn(&[i64]) -> Option<u64>,
) -> Shape {
    while elements(&shape).is_some_and(|elements| elements > most) {
        let Some(&axis) = free.iter().filter(|&&axis| shape[axis] > 1).max_by_key(|&&axis| shape[axis])
        else {
            break;
        };
        shape[axis] = (shape[axis] + 1) / 2;
    }
    shape
}

/// A little smaller, with odd sizes, so that no tile divides it.
pub(super) fn ragged(shape: &Shape, free: &[usize]) -> Shape {
    changed(shape, free, &|axis, size| if size > 8 { (size - 3 - 2 * (axis as i64 % 2)) | 1 } else { size })
}

fn changed(shape: &Shape, free: &[usize], size: &dyn Fn(usize, i64) -> i64) -> Shape {
    let mut shape = shape.clone();
    free.iter().for_each(|&axis| shape[axis] = size(axis, shape[axis]));
    shape
}
