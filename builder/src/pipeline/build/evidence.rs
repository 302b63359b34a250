//! The little of a table's timings that goes into the pack, for `report` and `diff`.

use kernelpack::format::{Sample, Tree, Var};

use super::tables::pinned_column;
use crate::{
    learn::fit::{self, Score, Timing},
    pipeline::sweep::{Origin, Swept},
};

/// They take about 15 bytes each for a GEMM.
const SAMPLES: usize = 24;

pub(super) fn losses(scores: &[Score]) -> Vec<u16> {
    fit::percentiles(scores).into_iter().map(|regret| ((regret - 1.0) * 1e3).round() as u16).collect()
}

/// `columns` has the sweep's column for each of the table's configurations. Empty if regret is not known.
pub(super) fn ladder(swept: &Swept, columns: &[u16]) -> Vec<(u16, f32)> {
    let scores = swept.handicaps().into_iter().flatten().zip(&swept.dataset.shapes).enumerate();
    let scores = scores.map(|(shape, (regret, own))| Score { shape, weight: own.weight, regret });
    let Some(handicap) = fit::summarise(&Vec::from_iter(scores)) else { return Vec::new() };
    let kernels: Vec<_> = columns.iter().map(|&at| swept.dataset.configs[usize::from(at)].kernel).collect();
    let rung = |(kernel, regret): (usize, f64)| {
        Some((kernels.iter().position(|&other| other == kernel)? as u16, (regret * handicap.geomean) as f32))
    };
    fit::ladder(&swept.dataset, &kernels).into_iter().filter_map(rung).collect()
}

/// Draws shapes by their weights. A shape's luck depends on its sizes alone, so that packs from alike profiles
/// have most of their samples in common. `tree` and `kept` name the sweep's columns.
pub(super) fn samples(swept: &Swept, variables: &[Var], tree: &Tree, kept: &[usize]) -> Vec<Sample> {
    let sample = |shape: &fit::Shape| {
        let mut ranking = tree.ranking(&shape.frame).map(usize::from);
        let chosen = match shape.pinned {
            true => pinned_column(swept, shape, kept)?,
            false => ranking.find(|&column| shape.timings[column] != Timing::Illegal)?,
        };
        let Timing::Time(time) = shape.timings[chosen] else { return None };
        let sizes: Vec<_> = variables.iter().map(|&var| shape.frame.get(var)).collect();
        let priority = shape.weight / luck(&sizes);
        Some((priority, Sample { shape: sizes, weight: shape.weight as f32, nanoseconds: time as f32 }))
    };
    let shapes = swept.dataset.shapes.iter().zip(&swept.origins);
    let listed = shapes.filter(|(_, origin)| matches!(origin, Origin::Listed | Origin::Pinned));
    let mut drawn: Vec<_> = listed.filter_map(|(shape, _)| sample(shape)).collect();
    drawn.sort_by(|a, b| b.0.total_cmp(&a.0));
    // A light shape takes on the weight of those that are left out.
    let least = drawn.get(SAMPLES).map_or(0.0, |(priority, _)| *priority as f32);
    let reweigh = |(_, sample): (f64, Sample)| Sample { weight: sample.weight.max(least), ..sample };
    let mut samples: Vec<_> = drawn.into_iter().take(SAMPLES).map(reweigh).collect();
    samples.sort_by(|a, b| a.shape.cmp(&b.shape));
    samples
}

/// Above 0, and at most 1.
fn luck(sizes: &[i64]) -> f64 {
    let mix = |hash: u64, size: &i64| {
        (hash.rotate_left(29) ^ size.cast_unsigned()).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    ((sizes.iter().chain(&[0, 0]).fold(1, mix) >> 32) + 1) as f64 / (1_u64 << 32) as f64
}
