//! Extremely randomised trees that predict every configuration's regret at once.
//!
//! One tree grown on a thousand noisy timings has ragged borders. The forest's are smooth, and it can label
//! as many shapes as the one tree needs in order to follow them.

use rand::{RngExt, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    dataset::Example,
    matrix::{Matrix, add, variance_gain},
    samples::{Samples, Test},
};

const TREES: usize = 32;
/// Each tree sees a random sample of at most this many examples, so that it stays in the cache.
const MOST_EXAMPLES: usize = 5000;
/// Random tests that compete for each split.
const TRIES: usize = 24;
/// A node with fewer examples is a leaf.
const LEAST_SPLIT: usize = 3;
/// Splits attend to log regrets up to about this.
const SPLIT_SCALE: f32 = 0.1;
/// Leaves average log regrets softened at this scale, so that one disaster does not decide a whole region.
const VALUE_SCALE: f32 = 1.0;

pub(super) struct Forest {
    roots: Vec<usize>,
    nodes: Vec<Node>,
    /// A row for each leaf: the mean of [`Targets::values`].
    leaves: Matrix,
    /// For each configuration, the column of `leaves` that says how often it was legal.
    legality: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Node {
    /// The children are at `children` and `children + 1`.
    Split {
        test: Test,
        children: u32,
    },
    Leaf(u32),
}

/// Maps a log regret into `0..1`. Whether a configuration is 3 or 5 times too slow changes no decision,
/// so splits should not be spent on it.
pub(super) fn soften(regret: f32, scale: f32) -> f32 {
    if regret.is_finite() { regret / (regret + scale) } else { 1.0 }
}

/// A row for each example: its weight, then weighted values.
struct Targets {
    /// Softened regrets, which decide the splits.
    soft: Matrix,
    /// Regrets, with 0 where illegal; then a 1 for legal, once for each distinct pattern of legality.
    values: Matrix,
    legality: Vec<usize>,
}

impl Targets {
    fn new(examples: &[Example], configs: &[usize]) -> Self {
        let mut patterns = vec![vec![true; examples.len()]];
        let mut legality = Vec::new();
        for &config in configs {
            let pattern: Vec<bool> =
                examples.iter().map(|example| example.regrets[config].is_finite()).collect();
            let index = patterns.iter().position(|known| *known == pattern).unwrap_or(patterns.len());
            patterns.extend((index == patterns.len()).then_some(pattern));
            // The pattern of a configuration that is always legal is the weight itself.
            legality.push(if index == 0 { 0 } else { configs.len() + index });
        }
        let mut soft = Matrix::zeros(examples.len(), 1 + configs.len());
        let mut values = Matrix::zeros(examples.len(), configs.len() + patterns.len());
        for (row, example) in examples.iter().enumerate() {
            let best = configs.iter().map(|&config| example.regrets[config]).fold(f32::MAX, f32::min);
            let regrets = || configs.iter().map(|&config| example.regrets[config] - best);
            let legal = patterns[1..].iter().map(|pattern| f32::from(u8::from(pattern[row])));
            let known = regrets().map(|regret| {
                if regret.is_finite() { VALUE_SCALE * soften(regret, VALUE_SCALE) } else { 0.0 }
            });
            soft.set_weighted(row, example.weight, regrets().map(|regret| soften(regret, SPLIT_SCALE)));
            values.set_weighted(row, example.weight, known.chain(legal));
        }
        Self { soft, values, legality }
    }
}

impl Forest {
    /// Learns the regrets of `configs`, against the best of them. `samples` starts with the `examples`.
    pub fn of_regrets(
        samples: &Samples,
        examples: &[Example],
        configs: &[usize],
        rng: &mut ChaCha8Rng,
    ) -> Self {
        Self::grow(samples, &Targets::new(examples, configs), rng)
    }

    /// Learns any numbers. `values` has a row for each of the first samples: its weight, then weighted values.
    pub fn of_values(samples: &Samples, values: Matrix, rng: &mut ChaCha8Rng) -> Self {
        let legality = vec![0; values.columns() - 1];
        Self::grow(samples, &Targets { soft: values.clone(), values, legality }, rng)
    }

    fn grow(samples: &Samples, targets: &Targets, rng: &mut ChaCha8Rng) -> Self {
        let leaves = Matrix::zeros(0, targets.values.columns());
        let mut forest =
            Self { roots: Vec::new(), nodes: Vec::new(), leaves, legality: targets.legality.clone() };
        let mut rows: Vec<u32> = (0..targets.values.rows() as u32).collect();
        for _ in 0..TREES {
            forest.roots.push(forest.nodes.len());
            forest.nodes.push(Node::Leaf(0));
            let seen = if rows.len() > MOST_EXAMPLES {
                rows.partial_shuffle(rng, MOST_EXAMPLES).0
            } else {
                &mut rows[..]
            };
            let mut pending = vec![(forest.nodes.len() - 1, seen)];
            while let Some((node, rows)) = pending.pop() {
                let Some(test) = random_split(samples, &targets.soft, rows, rng) else {
                    forest.nodes[node] = forest.leaf(&targets.values, rows);
                    continue;
                };
                let children = forest.nodes.len();
                forest.nodes[node] = Node::Split { test, children: children as u32 };
                forest.nodes.extend([Node::Leaf(0); 2]);
                let (left, right) = samples.partition(rows, test);
                pending.extend([(children, left), (children + 1, right)]);
            }
        }
        forest
    }

    fn leaf(&mut self, values: &Matrix, rows: &[u32]) -> Node {
        let (leaf, sum) = (self.leaves.push_zeros(), values.sum(rows));
        let weight = sum[0][0].max(f32::MIN_POSITIVE);
        for (mean, sum) in self.leaves.row_mut(leaf).iter_mut().zip(sum.as_flattened()) {
            *mean = sum / weight;
        }
        Node::Leaf(leaf as u32)
    }

    /// For each row of bins, each configuration's expected regret; infinite where it is probably illegal.
    pub fn predict(&self, rows: &[&[u8]]) -> Matrix {
        let mut sums = Matrix::zeros(rows.len(), self.leaves.columns());
        for &root in &self.roots {
            for (row, bins) in rows.iter().enumerate() {
                add(sums.padded_mut(row), self.leaves.padded(self.walk(root, bins)));
            }
        }
        let mut regrets = Matrix::zeros(rows.len(), self.legality.len());
        for row in 0..rows.len() {
            let sum = sums.row(row);
            for (config, regret) in regrets.row_mut(row).iter_mut().enumerate() {
                let legal = sum[self.legality[config]];
                *regret = if 2.0 * legal > sum[0] { sum[1 + config] / legal } else { f32::INFINITY };
            }
        }
        regrets
    }

    fn walk(&self, mut node: usize, bins: &[u8]) -> usize {
        loop {
            match self.nodes[node] {
                Node::Split { test, children } => node = children as usize + usize::from(!test.holds(bins)),
                Node::Leaf(leaf) => return leaf as usize,
            }
        }
    }
}

/// The best of a few tests, each of a random feature at a random threshold.
fn random_split(samples: &Samples, soft: &Matrix, rows: &[u32], rng: &mut ChaCha8Rng) -> Option<Test> {
    if rows.len() < LEAST_SPLIT || samples.feature_count() == 0 {
        return None;
    }
    let (mut least, mut most) = (samples.row(rows[0]).to_vec(), samples.row(rows[0]).to_vec());
    for &row in rows {
        for ((least, most), &bin) in least.iter_mut().zip(&mut most).zip(samples.row(row)) {
            (*least, *most) = (bin.min(*least), bin.max(*most));
        }
    }
    let varying: Vec<usize> = (0..least.len()).filter(|&feature| least[feature] < most[feature]).collect();
    let total = soft.sum(rows);
    let (mut left, mut passed) = (total.clone(), vec![0; rows.len()]);
    let (mut best, mut best_gain) = (None, 0.0);
    for _ in 0..TRIES.min(2 * varying.len()) {
        let feature = varying[rng.random_range(0..varying.len() as u32) as usize];
        let test = Test { feature: feature as u16, bin: rng.random_range(least[feature]..most[feature]) };
        // Gathered without a branch, which would be mispredicted half of the time.
        let mut count = 0;
        for &row in rows {
            passed[count] = row;
            count += usize::from(test.holds(samples.row(row)));
        }
        soft.sum_into(&passed[..count], &mut left);
        let gain = variance_gain(&left, &total);
        if gain > best_gain {
            (best, best_gain) = (Some(test), gain);
        }
    }
    best
}
