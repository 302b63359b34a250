//! Small shapes that are like a profile's, for a configuration to be tried on.

use crate::operation::Shape;

/// The most elements in all the buffers of a trial.
const SMALL_ELEMENTS: u64 = 1 << 15;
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
    let change = |shape: &Shape, size: &dyn Fn(usize, i64) -> i64| {
        let mut shape = shape.clone();
        free.iter().for_each(|&axis| shape[axis] = size(axis, shape[axis]));
        shape
    };
    let shrink = |mut shape: Shape| {
        while elements(&shape).is_some_and(|elements| elements > SMALL_ELEMENTS) {
            let Some(&axis) = free.iter().filter(|&&axis| shape[axis] > 1).max_by_key(|&&axis| shape[axis])
            else {
                break;
            };
            shape[axis] = (shape[axis] + 1) / 2;
        }
        shape
    };
    let ragged = |shape: &Shape| {
        change(shape, &|axis, size| if size > 8 { (size - 3 - 2 * (axis as i64 % 2)) | 1 } else { size })
    };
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
        .chain(first.iter().map(|shape| change(shape, &|_, _| 1)))
        .chain(rest.iter().flat_map(|shape| [ragged(shape), shape.clone()]));
    for shape in all.filter(|shape| elements(shape).is_some()) {
        shapes.extend(Some(shape).filter(|shape| !shapes.contains(shape)));
    }
    shapes
}
