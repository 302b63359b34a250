//! The larger calls that a recording lets one expect. One that has prompts of 1 and of 5 tokens will meet 2,000.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::Gpu;

use crate::{
    operation::{Operation, Shape},
    pipeline::profile::Job,
};

/// A widened call has at most this many elements in all of its operands.
const MOST_ELEMENTS: u64 = 1 << 27;

/// Shapes beyond the job's own, along the sizes that vary among those, up to the job's `widen`.
pub(super) fn widened(job: &Job, gpu: &Gpu) -> BTreeSet<Shape> {
    let Some(most) = job.widen else { return BTreeSet::new() };
    let is_affordable = |shape: &Shape| {
        let call = job.operation.call(shape, gpu);
        call.is_ok_and(|call| {
            call.operands.iter().flatten().map(|one| one.elements).fold(0, u64::saturating_add)
                <= MOST_ELEMENTS
        })
    };
    let series = series(job.operation.as_ref(), job.shapes.keys());
    let shapes = series.iter().flat_map(|series| series.continued(most).take_while(is_affordable));
    shapes.filter(|shape| !job.shapes.contains_key(shape)).collect()
}

/// Shapes that are alike but along some axes.
struct Series<'a> {
    axes: Vec<usize>,
    shapes: Vec<&'a Shape>,
}

/// A series along two axes, such as the queries and the keys of a prompt, counts only if it ends in a shape that
/// has none along one.
fn series<'a>(operation: &dyn Operation, shapes: impl Iterator<Item = &'a Shape> + Clone) -> Vec<Series<'a>> {
    let mut all = Vec::new();
    for axes in operation.varying_axes() {
        let mut alike = BTreeMap::<Shape, Vec<&Shape>>::new();
        for shape in shapes.clone() {
            let others = shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            alike.entry(others.map(|(_, &size)| size).collect()).or_default().push(shape);
        }
        let series = alike.into_values().map(|shapes| Series { axes: axes.clone(), shapes });
        all.extend(series.filter(|series| axes.iter().all(|&axis| series.varies(axis))));
    }
    let simple = all.iter().filter(|series| series.axes.len() == 1);
    let explained: BTreeSet<&Shape> = simple.flat_map(|series| series.shapes.clone()).collect();
    all.retain(|series| series.axes.len() == 1 || !explained.contains(series.last()));
    all
}

impl Series<'_> {
    fn varies(&self, axis: usize) -> bool {
        self.shapes.iter().any(|shape| shape[axis] != self.shapes[0][axis])
    }

    fn last(&self) -> &Shape {
        let extent =
            |shape: &&&Shape| self.axes.iter().fold(1, |all: i64, &axis| all.saturating_mul(shape[axis]));
        self.shapes.iter().max_by_key(extent).expect("a series has shapes")
    }

    /// Doubles the last shape again and again. Where a size has been odd, it is odd every other time.
    fn continued(&self, most: i64) -> impl Iterator<Item = Shape> {
        let doubled = move |doublings: u32| {
            let mut shape = self.last().clone();
            for &axis in &self.axes {
                let is_odd = doublings.is_multiple_of(2) && self.shapes.iter().any(|one| one[axis] % 2 == 1);
                shape[axis] = shape[axis] << doublings | i64::from(is_odd);
            }
            shape
        };
        (1..32).map(doubled).take_while(move |shape| self.axes.iter().any(|&axis| shape[axis] <= most))
    }
}
