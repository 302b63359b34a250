//! Which kernel wins where: the table's choices on slices through its shapes.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use kernelpack::format::Sample;
use maud::{Markup, html};

use super::legend::{self, Legend};
use crate::{learn::fit::RANGE_MARGIN, pack::dispatch::Dispatch};

/// The most cells along an axis.
const MOST_TICKS: usize = 30;
/// A caption names every size of a shape that has no more than this.
const SHORT_SHAPE: usize = 6;
/// The side of a slice, and the room for labels left of it and under it.
const SIDE: f64 = 270.0;
const LEFT: f64 = 60.0;
const BELOW: f64 = 38.0;

/// One of the shape's sizes, and the values that it is drawn at.
struct Axis {
    /// Places in the shape. Sizes that are mostly equal, as an image's height and width are, move together.
    indices: Vec<usize>,
    name: String,
    ticks: Vec<i64>,
}

/// Up to three slices. The sizes that vary most are the axes, and the others are those of an ordinary sample.
pub(super) fn slices(dispatch: &Dispatch, legend: &Legend) -> Markup {
    let Some(base) = ordinary(&dispatch.table.evidence.samples) else { return html! {} };
    let mut groups = varying(dispatch);
    groups.sort_by_key(|group| Reverse(dispatch.sampled(group[0]).len()));
    groups.truncate(3);
    groups.sort_unstable();
    let axes: Vec<_> = groups.into_iter().map(|indices| Axis::new(dispatch, indices)).collect();
    let (rows, columns, shapes) = match &axes[..] {
        [] => return html! {},
        [only] => (None, only, vec![base.to_vec()]),
        [rows, columns] => (Some(rows), columns, vec![base.to_vec()]),
        [rows, columns, depth, ..] => {
            let mut sizes = Vec::from([1, 3, 5].map(|sixth| depth.ticks[sixth * depth.ticks.len() / 6]));
            sizes.dedup();
            (Some(rows), columns, sizes.into_iter().map(|size| depth.at(base, size)).collect())
        }
    };
    html! {
        h3 { "Which kernel wins where" }
        div.slices { @for shape in &shapes { (Slice { dispatch, legend, shape, rows, columns }.draw()) } }
    }
}

/// The places at which the samples differ, in groups that move together.
fn varying(dispatch: &Dispatch) -> Vec<Vec<usize>> {
    let (samples, mut groups) = (&dispatch.table.evidence.samples, Vec::<Vec<usize>>::new());
    for index in (0..dispatch.table.shape.len()).filter(|&index| dispatch.sampled(index).len() > 1) {
        let moves_with = |group: &&mut Vec<usize>| {
            let is_tied =
                |sample: &&Sample| sample.shape[index] > 1 && sample.shape[index] == sample.shape[group[0]];
            let is_image =
                [group[0], index].map(|at| dispatch.name(dispatch.table.shape[at])) == ["input_h", "input_w"];
            is_image || 3 * samples.iter().filter(is_tied).count() > 2 * samples.len()
        };
        match groups.iter_mut().find(moves_with) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// The sample that has most sizes in common with the others.
fn ordinary(samples: &[Sample]) -> Option<&[i64]> {
    let likeness = |one: &&Sample| {
        samples.iter().flat_map(|other| other.shape.iter().zip(&one.shape)).filter(|(a, b)| a == b).count()
    };
    samples.iter().max_by_key(likeness).map(|sample| &sample.shape[..])
}

impl Axis {
    /// Powers of two and what lies halfway between them, over the swept range.
    fn new(dispatch: &Dispatch, indices: Vec<usize>) -> Self {
        let (var, sampled) = (dispatch.table.shape[indices[0]], dispatch.sampled(indices[0]));
        let range = dispatch.table.tree.ranges.iter().find(|range| range.var == var);
        let swept = range
            .into_iter()
            .flat_map(|range| [range.min.saturating_mul(RANGE_MARGIN), range.max / RANGE_MARGIN]);
        let ends = || swept.clone().chain(sampled.iter().copied());
        let within = ends().min().unwrap_or(1).max(1)..=ends().max().unwrap_or(1);
        let round =
            (0..62).flat_map(|power| [1_i64 << power, 3 << power]).filter(|size| within.contains(size));
        let mut ticks: Vec<i64> = round.collect();
        ticks.sort_unstable();
        if ticks.len() > MOST_TICKS {
            ticks.retain(|tick| tick.count_ones() == 1);
        } else if ticks.len() < 4 {
            ticks = sampled.into_iter().collect();
        }
        let names: Vec<_> = indices.iter().map(|&index| dispatch.name(dispatch.table.shape[index])).collect();
        Self { name: names.join(" = "), indices, ticks }
    }

    fn at(&self, shape: &[i64], size: i64) -> Vec<i64> {
        let mut shape = shape.to_vec();
        self.indices.iter().for_each(|&index| shape[index] = size);
        shape
    }

    /// A few ticks, each with the middle of its cell as a share of the axis.
    fn labels(&self) -> Vec<(f64, String)> {
        let is_round = |(_, tick): &(usize, &i64)| self.ticks.len() <= 7 || tick.count_ones() == 1;
        let round: Vec<_> = self.ticks.iter().enumerate().filter(is_round).collect();
        let label = |&(cell, &tick): &(usize, &i64)| {
            let text = match tick.trailing_zeros() {
                20..64 => format!("{}Mi", tick >> 20),
                14..20 => format!("{}Ki", tick >> 10),
                _ => tick.to_string(),
            };
            ((cell as f64 + 0.5) / self.ticks.len() as f64, text)
        };
        round.iter().step_by(round.len().div_ceil(7).max(1)).map(label).collect()
    }
}

struct Slice<'a> {
    dispatch: &'a Dispatch<'a>,
    legend: &'a Legend,
    shape: &'a [i64],
    rows: Option<&'a Axis>,
    columns: &'a Axis,
}

impl Slice<'_> {
    /// The kernel of each cell, from the top row down.
    fn cells(&self) -> Vec<Vec<Option<usize>>> {
        let row = |shape: Vec<i64>| {
            let choices =
                self.columns.ticks.iter().map(|&size| self.dispatch.choose(&self.columns.at(&shape, size)));
            choices.map(|choice| choice.map(|index| self.legend.kernel(index))).collect()
        };
        match self.rows {
            Some(rows) => rows.ticks.iter().rev().map(|&size| row(rows.at(self.shape, size))).collect(),
            None => vec![row(self.shape.to_vec())],
        }
    }

    fn draw(&self) -> Markup {
        let (cells, height) = (self.cells(), if self.rows.is_some() { SIDE } else { 40.0 });
        let (across, down) = (SIDE / self.columns.ticks.len() as f64, height / cells.len() as f64);
        let regions = regions(&cells);
        let is_drawn =
            |index| self.rows.into_iter().chain([self.columns]).any(|axis| axis.indices.contains(&index));
        // Of a convolution's many sizes, most are 0 or 1, and one is a mask of bits.
        let is_fixed = |index: usize| {
            !is_drawn(index)
                && (self.shape.len() <= SHORT_SHAPE
                    || (2..=i32::MAX.into()).contains(&self.shape[index])
                        && self.dispatch.sampled(index).len() > 1)
        };
        let round = |position: f64| position.round() as i64;
        html! {
            figure {
                svg viewBox={ (-LEFT) " -4 " (LEFT + SIDE + 14.0) " " (height + BELOW + 4.0) } role="img" {
                    rect.invalid width=(SIDE) height=(height) { title { "No such problem, or no configuration takes it" } }
                    g transform=(format!("scale({across:.3} {down:.3})")) {
                        @for (&kernel, (outline, _)) in &regions {
                            path class=(legend::class(kernel)) d=(outline) {
                                title { (legend::letter(kernel)) ": " (self.legend.kernels[kernel].name) }
                            }
                        }
                    }
                    @for (&kernel, &(_, (row, column))) in &regions {
                        text.letter x=(round((column as f64 + 0.5) * across)) y=(round((row as f64 + 0.5) * down + 4.0)) {
                            (legend::letter(kernel))
                        }
                    }
                    @for (share, label) in self.columns.labels() { text x=(round(share * SIDE)) y=(height + 15.0) { (label) } }
                    text.name x=(SIDE / 2.0) y=(height + 32.0) { (self.columns.name) }
                    @if let Some(rows) = self.rows {
                        @for (share, label) in rows.labels() { text.end x="-5" y=(round((1.0 - share) * SIDE + 4.0)) { (label) } }
                        text.name transform={ "translate(" (14.0 - LEFT) " " (SIDE / 2.0) ") rotate(-90)" } { (rows.name) }
                    }
                }
                figcaption { (self.dispatch.describe_axes(self.shape, is_fixed)) }
            }
        }
    }
}

/// For each kernel, the path around its cells, and the row and column of one that lies deep among them.
fn regions(cells: &[Vec<Option<usize>>]) -> BTreeMap<usize, (String, (usize, usize))> {
    let depth = |kernel: usize, (row, column): (usize, usize)| {
        let near = |at: usize| at.saturating_sub(2)..at + 3;
        let around = near(row)
            .filter_map(|row| cells.get(row))
            .flat_map(|row| near(column).filter_map(|at| row.get(at)));
        around.filter(|cell| **cell == Some(kernel)).count()
    };
    let mut regions = BTreeMap::<usize, (String, _)>::new();
    for (row, line) in cells.iter().enumerate() {
        let mut column = 0;
        for run in line.chunk_by(|a, b| a == b) {
            if let Some(kernel) = run[0] {
                let middle = (row, column + run.len() / 2);
                let (outline, deepest) = regions.entry(kernel).or_insert((String::new(), middle));
                let _ = write!(outline, "M{column} {row}h{0}v1h-{0}z", run.len());
                if depth(kernel, middle) > depth(kernel, *deepest) {
                    *deepest = middle;
                }
            }
            column += run.len();
        }
    }
    regions
}
