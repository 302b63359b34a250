//! The shapes that a table is timed on, and which of them get a closer look.

use std::collections::BTreeSet;

use kernelpack::{
    Activation, Gpu,
    format::{Call, Frame},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::widen::widened;
use crate::{
    Result,
    input::gpu::properties,
    operation::{Operation, Shape},
    pipeline::profile::{Job, Profile},
};

/// The weight of the misaligned variants together, beside that of the profile's shapes. A call that falls to
/// the general kernel takes some times as long, so they win about the last kernel of an ordinary budget.
const MISALIGNED_WEIGHT: f64 = 0.05;
/// Enough for every level of alignment on every operand.
const LEAST_MISALIGNED: usize = 12;
/// The weight of the widened shapes together, beside that of the profile's. They span many more sizes.
const WIDENED_WEIGHT: f64 = 0.5;
/// Enough for a model's layers at every doubling of a prompt.
const LEAST_WIDENED: usize = 96;
/// The weight of the permitted shapes together, beside that of the profile's: enough to win a kernel or two. The
/// activated ones have the same, since about one of a transformer's five products has an activation.
const REPEATED_WEIGHT: f64 = 0.2;
/// Enough for a tree to tell where either matters.
const LEAST_REPEATED: usize = 96;
/// The weight of an added shape, beside the median of the profile's. They crowd where the choice is close.
const ADDED_WEIGHT: f64 = 0.5;

/// Why a shape is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Listed,
    Pinned,
    Misaligned,
    /// It continues sizes that vary among the listed shapes.
    Widened,
    /// A listed shape again, with the operation's [permission](Operation::permission). The two share their timings.
    Permitted,
    /// A listed shape again, with GELU. It has the other's timings, slowed as much as the cost model expects.
    Activated,
    /// The tree was unsure there.
    Added,
}

#[derive(Clone, Debug)]
pub(crate) struct SweepShape {
    pub shape: Shape,
    pub weight: f64,
    pub origin: Origin,
}

impl SweepShape {
    /// The call that is timed.
    pub fn call(&self, operation: &dyn Operation, gpu: &Gpu) -> Result<Call> {
        let mut call = operation.call(&self.shape, gpu)?;
        operation
            .permission()
            .filter(|_| self.origin == Origin::Permitted)
            .inspect(|&var| call.frame.set(var, 1));
        Ok(call)
    }

    /// Changes that call's frame into the one which the shape stands for.
    pub fn activate(&self, operation: &dyn Operation, mut frame: Frame) -> Frame {
        if let (Some(var), Origin::Activated) = (operation.activation(), self.origin) {
            frame.set(var, Activation::Gelu as i64);
        }
        frame
    }
}

/// The profile's shapes, then their misaligned variants, the widened ones, and those that are repeated.
pub(super) fn entries(profile: &Profile, job: &Job) -> Vec<SweepShape> {
    let listed = job.shapes.iter().map(|(shape, wanted)| SweepShape {
        shape: shape.clone(),
        weight: wanted.weight,
        origin: if wanted.pinned { Origin::Pinned } else { Origin::Listed },
    });
    let mut entries: Vec<_> = listed.collect();
    let (listed, listed_weight) = (entries.len(), entries.iter().map(|entry| entry.weight).sum::<f64>());
    if job.misaligned {
        let count = (listed / 8).max(LEAST_MISALIGNED);
        let originals = sample(entries.iter(), count);
        let turns = originals.iter().cycle().take(count).enumerate();
        let variants = turns.filter_map(|(turn, original)| job.operation.misalign(&original.shape, turn));
        let variants: BTreeSet<_> = variants.filter(|shape| !job.shapes.contains_key(shape)).collect();
        let weight = MISALIGNED_WEIGHT * listed_weight / count as f64;
        let variant = |shape| SweepShape { shape, weight, origin: Origin::Misaligned };
        entries.extend(variants.into_iter().map(variant));
    }
    let mut wider = widened(job, &properties(&profile.gpus[job.gpus[0]]));
    wider.retain(|shape| entries[listed..].iter().all(|variant| variant.shape != *shape));
    let alike: Vec<_> =
        wider.into_iter().map(|shape| SweepShape { shape, weight: 1.0, origin: Origin::Widened }).collect();
    let drawn = sample(alike.iter(), listed.max(LEAST_WIDENED));
    let weight = WIDENED_WEIGHT * listed_weight / drawn.len() as f64;
    entries.extend(drawn.into_iter().map(|entry| SweepShape { weight, ..entry }));
    let repeats =
        [(Origin::Permitted, job.operation.permission().is_some()), (Origin::Activated, job.activated)];
    for (origin, _) in repeats.into_iter().filter(|&(_, is_wanted)| is_wanted && job.max_kernels > 1) {
        let originals = sample(entries[..listed].iter(), (listed / 4).max(LEAST_REPEATED));
        let repeat =
            |entry: SweepShape| SweepShape { weight: REPEATED_WEIGHT * entry.weight, origin, ..entry };
        entries.extend(originals.into_iter().map(repeat));
    }
    entries
}

/// Gives shapes that were added to a job's their weight.
pub(super) fn added(job: &Job, shapes: &[Shape]) -> Vec<SweepShape> {
    let mut weights: Vec<f64> = job.shapes.values().map(|wanted| wanted.weight).collect();
    weights.sort_by(f64::total_cmp);
    let weight = ADDED_WEIGHT * weights[weights.len() / 2];
    shapes.iter().map(|shape| SweepShape { shape: shape.clone(), weight, origin: Origin::Added }).collect()
}

/// Up to `count` shapes near the entries, that none of them is. No size lies beyond the entries' extremes.
pub(super) fn proposals(job: &Job, entries: &[SweepShape], count: usize) -> Vec<Shape> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let extremes = |axis: usize| {
        let sizes = entries.iter().map(|entry| entry.shape[axis]);
        sizes.fold((i64::MAX, 0), |(least, most), size| (least.min(size), most.max(size)))
    };
    let extremes: Vec<_> = (0..job.operation.names().shape.len()).map(extremes).collect();
    let mut proposals = BTreeSet::new();
    for _ in 0..count {
        let near = job
            .operation
            .nearby(&entries[rng.random_range(0..entries.len() as u64) as usize].shape, &mut rng);
        proposals.insert(
            near.iter().zip(&extremes).map(|(&size, &(least, most))| size.clamp(least, most)).collect(),
        );
    }
    for entry in entries {
        proposals.remove(&entry.shape);
    }
    proposals.into_iter().collect()
}

/// About `count` entries that stand for all, and the pinned ones.
pub(super) fn searched(entries: &[SweepShape], count: usize) -> Vec<SweepShape> {
    let mut searched = representatives(entries, count);
    searched.retain(|entry| entry.origin != Origin::Pinned);
    searched.extend(entries.iter().filter(|entry| entry.origin == Origin::Pinned).cloned());
    searched
}

/// About `count` entries that stand for all, a quarter of them misaligned: those weigh little, but need
/// kernels of their own.
pub(super) fn representatives(entries: &[SweepShape], count: usize) -> Vec<SweepShape> {
    let of_kind =
        |misaligned| entries.iter().filter(move |entry| (entry.origin == Origin::Misaligned) == misaligned);
    let misaligned = sample(of_kind(true), count / 4);
    [sample(of_kind(false), count - misaligned.len()), misaligned].concat()
}

/// The entries' indices in an order of which any start stands for all: the pinned ones, then a draw by weight.
/// The largest along each axis count as the heaviest, since a table's range ends at what was timed.
pub(super) fn by_urgency(entries: &[SweepShape]) -> Vec<usize> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let heaviest = entries.iter().map(|entry| entry.weight).fold(0.0, f64::max);
    let largest = |axis: usize| Some(&entries.iter().max_by_key(|entry| entry.shape[axis])?.shape);
    let axes = entries.first().map_or(0, |entry| entry.shape.len());
    let largest: BTreeSet<_> = (0..axes).filter_map(largest).collect();
    let priority = |entry: &SweepShape| match entry.origin {
        Origin::Pinned => f64::INFINITY,
        _ => {
            (if largest.contains(&entry.shape) { heaviest } else { entry.weight })
                / (1.0 - rng.random::<f64>())
        }
    };
    let mut drawn: Vec<_> = entries.iter().map(priority).enumerate().collect();
    drawn.sort_by(|a, b| b.1.total_cmp(&a.1));
    drawn.into_iter().map(|(index, _)| index).collect()
}

/// Priority sampling: a heavy entry is sure to be drawn, and a light one takes on the weight of those left out.
fn sample<'a>(entries: impl Iterator<Item = &'a SweepShape>, count: usize) -> Vec<SweepShape> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut drawn: Vec<_> =
        entries.map(|entry| (entry.weight / (1.0 - rng.random::<f64>()), entry)).collect();
    drawn.sort_by(|a, b| b.0.total_cmp(&a.0));
    let threshold = drawn.get(count).map_or(0.0, |(priority, _)| *priority);
    let reweigh =
        |(_, entry): (f64, &SweepShape)| SweepShape { weight: entry.weight.max(threshold), ..entry.clone() };
    drawn.into_iter().take(count).map(reweigh).collect()
}

#[cfg(test)]
mod tests {
    use kernelpack::format::gemm::HAS_FAST_ACCUMULATION;

    use super::*;

    #[test]
    fn an_fp8_table_is_also_swept_with_fast_accumulation() {
        let text = "gpus = 'h100'\n[[gemm]]\ntypes = ['e4m3', 's8']\nlayouts = 'NT'\nshapes = [[64, 64, 64], [512, 512, 512]]";
        let profile = Profile::parse("p.toml".as_ref(), text).unwrap();
        let permitted = |job: &Job| {
            let call =
                |entry: &SweepShape| entry.call(&*job.operation, &properties(&profile.gpus[0])).unwrap();
            let all = entries(&profile, job).into_iter();
            Vec::from_iter(
                all.filter(|entry| call(entry).frame.get(HAS_FAST_ACCUMULATION) == 1)
                    .map(|entry| entry.origin),
            )
        };
        assert_eq!(Vec::from_iter(profile.jobs.iter().map(permitted)), [vec![Origin::Permitted; 2], vec![]]);
    }

    #[test]
    fn a_rare_but_large_shape_comes_early_under_a_time_limit() {
        let entry = |n, weight| SweepShape { shape: vec![1, n], weight, origin: Origin::Listed };
        let layers = (1..=20).map(|n| entry(n, if n <= 2 { 1000.0 } else { 1.0 }));
        let entries: Vec<_> = [entry(49_152, 0.001)].into_iter().chain(layers).collect();
        assert!(by_urgency(&entries)[..4].contains(&0));
    }
}
