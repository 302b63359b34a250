//! The points that a tree is grown on: the timed shapes and jittered copies of them, with binned features.

use std::collections::BTreeSet;

use kernelpack::format::{Course, Feature, Frame, Var};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{
    dataset::Example,
    features::{Features, value_of},
};

/// A feature has at most this many bins, so a split has one fewer thresholds to choose from.
pub(super) const BINS: usize = 64;
/// Bin edges are quantiles of this many shapes, half of them jittered.
const PROBES: usize = 2048;
/// The chance that a copy keeps a size as it is.
const KEEP_CHANCE: f64 = 0.2;
/// The standard deviation of the log of the factor by which a size changes.
const LOG_SPREAD: f64 = 0.4;

/// One operation of the planner. That is twice what it takes in a loop, where all is in the CPU's caches.
const OPERATION_MS: f32 = 8e-6;
/// A call counts as no shorter than a launch. And however long it is, an operation must gain something.
const CALL_MS: [f32; 2] = [4e-3, 80e-3];

/// The first samples are the examples themselves, in order.
#[derive(Default)]
pub(super) struct Samples {
    /// The features that tell the samples apart.
    features: Vec<Binned>,
    /// Row-major: a bin for each sample and feature.
    bins: Vec<u8>,
    pub weights: Vec<f32>,
    /// The time of each with its best configuration, if a model tells.
    pub best_ms: Vec<f32>,
    /// By [`Features::extents`].
    pub courses: Vec<Option<Course>>,
    /// By [`Features::alignment`].
    pub are_aligned: Vec<bool>,
    /// By [`Features::kind`].
    pub kinds: Vec<i64>,
}

struct Binned {
    feature: Feature,
    /// Bin `b` holds the values above `edges[b - 1]` and up to `edges[b]`.
    edges: Vec<i64>,
    operations: f32,
}

impl Samples {
    /// The examples and `copies` copies of each. Where `copy` makes none, the example stands again. `visit` is
    /// shown each sample in turn.
    pub fn around(
        features: &Features,
        examples: &[Example],
        copies: usize,
        copy: impl Fn(&Frame, &mut ChaCha8Rng) -> Option<Frame>,
        mut visit: impl FnMut(&Frame),
        rng: &mut ChaCha8Rng,
    ) -> Self {
        let mut draw =
            |frame: &Frame, is_copy: bool| is_copy.then(|| copy(frame, rng)).flatten().unwrap_or(*frame);
        let probe = |index: usize| draw(examples[index * examples.len() / PROBES].frame, index % 2 == 1);
        let probes: Vec<Frame> = (0..PROBES).map(probe).collect();
        let mut samples = Self { features: bin_features(&features.list, &probes), ..Self::default() };
        for round in 0..=copies {
            for example in examples {
                let frame = &draw(example.frame, round > 0);
                samples.bins.extend(samples.features.iter().map(|feature| feature.bin(frame)));
                samples.weights.push(example.weight / (copies + 1) as f32);
                samples.courses.push(
                    features.extents.as_ref().and_then(|[m, n, batch]| Course::new(m, n, batch, frame)),
                );
                samples.are_aligned.push(
                    features.alignment.as_ref().is_some_and(|(bytes, most)| value_of(bytes, frame) > *most),
                );
                samples.kinds.push(features.kind.as_ref().map_or(0, |kind| value_of(kind, frame)));
                visit(frame);
            }
        }
        samples
    }

    pub fn rows(&self) -> Vec<&[u8]> {
        (0..self.len() as u32).map(|sample| self.row(sample)).collect()
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn feature_count(&self) -> usize {
        self.features.len()
    }

    pub fn row(&self, sample: u32) -> &[u8] {
        &self.bins[sample as usize * self.features.len()..][..self.features.len()]
    }

    /// The bins of any frame.
    pub fn bin(&self, frame: &Frame) -> impl Iterator<Item = u8> {
        self.features.iter().map(|feature| feature.bin(frame))
    }

    /// A test in the runtime's terms: `feature <= threshold`.
    pub fn spell(&self, test: Test) -> (&Feature, i64) {
        let Binned { feature, edges, .. } = &self.features[usize::from(test.feature)];
        (feature, edges[usize::from(test.bin)])
    }

    /// What a feature costs the runtime's walk.
    pub fn operations(&self, feature: usize) -> f32 {
        self.features[feature].operations
    }

    /// What one operation of the planner adds to a sample's log time.
    pub fn operation_share(&self, sample: usize) -> f32 {
        let [least, most] = CALL_MS;
        OPERATION_MS / self.best_ms.get(sample).map_or(most, |ms| ms.clamp(least, most))
    }

    /// How many tests a feature allows.
    pub fn thresholds(&self, feature: usize) -> usize {
        self.features[feature].edges.len()
    }

    /// Reorders `rows` so that those that pass `test` come first, and returns the two parts.
    pub fn partition<'a>(&self, rows: &'a mut [u32], test: Test) -> (&'a mut [u32], &'a mut [u32]) {
        let mut passed = 0;
        for index in 0..rows.len() {
            let passes = test.holds(self.row(rows[index]));
            rows.swap(passed, index);
            passed += usize::from(passes);
        }
        rows.split_at_mut(passed)
    }
}

/// Whether a feature's bin is at most `bin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Test {
    pub feature: u16,
    pub bin: u8,
}

impl Test {
    pub fn holds(self, bins: &[u8]) -> bool {
        bins[usize::from(self.feature)] <= self.bin
    }
}

impl Binned {
    fn bin(&self, frame: &Frame) -> u8 {
        let value = value_of(&self.feature, frame);
        self.edges.partition_point(|&edge| edge < value) as u8
    }
}

/// Drops a feature that is constant, that often has no value, or that orders the probes just as an earlier one does.
fn bin_features(features: &[Feature], probes: &[Frame]) -> Vec<Binned> {
    let mut seen = BTreeSet::new();
    let binned = features.iter().take(usize::from(u16::MAX)).filter_map(|feature| {
        let values: Vec<i64> = probes.iter().map(|frame| value_of(feature, frame)).collect();
        let edges = edges(values.clone());
        let bins: Vec<u8> =
            values.iter().map(|value| edges.partition_point(|edge| edge < value) as u8).collect();
        (!edges.is_empty()
            && values.iter().filter(|&&value| value == i64::MAX).count() < PROBES / 100
            && seen.insert(bins))
        .then(|| Binned { feature: feature.clone(), edges, operations: operations(feature) })
    });
    binned.collect()
}

fn operations(feature: &Feature) -> f32 {
    (feature.expr.tokens() / 2) as f32
}

/// Every value if there are few, else quantiles. The largest value is no edge, since nothing lies above it.
fn edges(mut values: Vec<i64>) -> Vec<i64> {
    values.sort_unstable();
    let mut edges: Vec<i64> = (1..BINS).map(|bin| values[bin * values.len() / BINS]).collect();
    values.dedup();
    if values.len() <= BINS {
        edges.clone_from(&values);
    }
    edges.dedup();
    edges.retain(|edge| Some(edge) != values.last());
    edges
}

/// Makes shapes that resemble the timed ones.
pub(super) struct Jitter {
    /// For each size variable, the values that it took, in ascending order.
    sizes: Vec<(Var, Vec<i64>)>,
}

impl Jitter {
    pub fn new(sizes: &[Var], examples: &[Example]) -> Self {
        let values = |var: Var| {
            let distinct: BTreeSet<i64> = examples.iter().map(|example| example.frame.get(var)).collect();
            (var, distinct.into_iter().collect())
        };
        Self { sizes: sizes.iter().copied().map(values).collect() }
    }

    pub fn copy(&self, frame: &Frame, rng: &mut ChaCha8Rng) -> Frame {
        let mut copy = *frame;
        for (var, seen) in &self.sizes {
            let (size, least, most) = (frame.get(*var), seen[0], seen[seen.len() - 1]);
            if size <= 0 || rng.random_bool(KEEP_CHANCE) {
                continue;
            }
            let spread: f64 = (0..3).map(|_| rng.random_range(-1.0..1.0)).sum();
            let target = size as f64 * libm::exp(LOG_SPREAD * spread);
            let size = if rng.random_bool(0.5) {
                nearest(seen, target)
            } else {
                aligned_like(size, target).clamp(least, most)
            };
            copy.set(*var, size);
        }
        copy
    }
}

/// Real sizes recur, as a model's hidden size does, so half of the copies reuse one.
fn nearest(seen: &[i64], target: f64) -> i64 {
    let above = seen.partition_point(|&size| (size as f64) < target).min(seen.len() - 1);
    let below = above.saturating_sub(1);
    seen[if target * target < seen[below] as f64 * seen[above] as f64 { below } else { above }]
}

/// A size near `target` that the same small powers of two divide, so that the copy is as aligned as `size`.
fn aligned_like(size: i64, target: f64) -> i64 {
    let unit = (1_i64 << size.trailing_zeros().min(7)).min(1 << (size / 4).max(1).ilog2());
    let units = (libm::round(target / unit as f64) as i64).max(1);
    let stays_odd = size / unit % 2 == 1 && unit < 16;
    (units | i64::from(stays_odd)).saturating_mul(unit)
}
