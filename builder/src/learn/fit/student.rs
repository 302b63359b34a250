//! The one tree that ships, grown on the forest's labels and then adjusted to lose the least time.
//!
//! Splitting on lost time from the start stalls, because a good split often pays only two levels further
//! down. So the tree is grown by the variance of the regrets, and then each test is chosen again, given the
//! subtrees below it, by the time that it loses. That step is tree alternating optimisation.

use super::{
    dataset::regret_of,
    forest::soften,
    matrix::{Matrix, Vector, add, variance_gain},
    ranking::serve,
    samples::{BINS, Samples, Test},
};

/// A leaf must take this much off the mean log regret.
const LEAF_PRICE: f32 = 1e-5;
/// So must each operation of a feature, for the calls that evaluate it. This halves the time of a walk.
const OPERATION_PRICE: f32 = 4e-5;
/// Its counterpart in growth: the share of a split's gain that each operation costs.
const OPERATION_DISCOUNT: f32 = 0.04;
/// How often the tree is grown, adjusted and pruned.
const ROUNDS: usize = 2;
/// Passes of adjustment in each round.
const ADJUSTMENTS: usize = 2;
/// Growth attends to log regrets up to about this.
const SPLIT_SCALE: f32 = 0.05;
/// This many samples place a split as well as all of them do.
const SPLIT_SAMPLES: usize = 2000;

pub(super) enum Node {
    /// The first child takes the samples for which the test holds.
    Split(Test, Box<[Node; 2]>),
    /// Columns of the labels, best first.
    Leaf(Vec<usize>),
}

impl Node {
    pub fn leaves(&self) -> usize {
        match self {
            Self::Split(_, children) => children.iter().map(Self::leaves).sum(),
            Self::Leaf(_) => 1,
        }
    }

    fn ranking(&self, bins: &[u8]) -> &[usize] {
        let mut node = self;
        loop {
            match node {
                Self::Split(test, children) => node = &children[usize::from(!test.holds(bins))],
                Self::Leaf(ranking) => return ranking,
            }
        }
    }
}

pub(super) struct Student<'a> {
    samples: &'a Samples,
    /// Each sample's regrets, against the best of them.
    labels: &'a Matrix,
    /// Each sample's weight, then its weighted, softened regrets.
    soft: Matrix,
    /// A row of sums of `soft` for each feature and bin.
    histogram: Matrix,
}

impl<'a> Student<'a> {
    pub fn new(samples: &'a Samples, labels: &'a Matrix) -> Self {
        let mut soft = Matrix::zeros(samples.len(), 1 + labels.columns());
        for (row, &weight) in samples.weights.iter().enumerate() {
            soft.set_weighted(row, weight, labels.row(row).iter().map(|&regret| soften(regret, SPLIT_SCALE)));
        }
        let histogram = Matrix::zeros(samples.feature_count() * BINS, soft.columns());
        Self { samples, labels, soft, histogram }
    }

    pub fn learn(&mut self, max_depth: usize, max_leaves: usize) -> Node {
        let mut rows: Vec<u32> = (0..self.samples.len() as u32).collect();
        let mut root = Node::Leaf(Vec::new());
        for _ in 0..ROUNDS {
            self.grow(&mut root, &mut rows, max_depth);
            for _ in 0..ADJUSTMENTS {
                self.adjust(&mut root, &mut rows);
            }
            self.prune(&mut root, &mut rows);
        }
        if root.leaves() > max_leaves {
            self.cut(&mut root, &mut rows, max_leaves);
            self.adjust(&mut root, &mut rows);
            self.prune(&mut root, &mut rows);
        }
        root
    }

    /// Splits every leaf that loses more than a new leaf costs.
    fn grow(&mut self, node: &mut Node, rows: &mut [u32], depth_left: usize) {
        if let Node::Leaf(_) = node {
            *node = self.leaf(rows);
            let worthwhile = depth_left > 0 && self.loss(node, rows) > 2.0 * LEAF_PRICE;
            if let Some(test) = worthwhile.then(|| self.split_by_variance(rows)).flatten() {
                *node = Node::Split(test, Box::new([Node::Leaf(Vec::new()), Node::Leaf(Vec::new())]));
            }
        }
        if let Node::Split(test, children) = node {
            let (left, right) = self.samples.partition(rows, *test);
            self.grow(&mut children[0], left, depth_left - 1);
            self.grow(&mut children[1], right, depth_left - 1);
        }
    }

    fn split_by_variance(&mut self, rows: &[u32]) -> Option<Test> {
        let rows: Vec<u32> =
            rows.iter().copied().step_by(rows.len().div_ceil(SPLIT_SAMPLES).max(1)).collect();
        self.histogram.clear();
        for &row in &rows {
            let soft = self.soft.padded(row as usize);
            for (feature, &bin) in self.samples.row(row).iter().enumerate() {
                add(self.histogram.padded_mut(feature * BINS + usize::from(bin)), soft);
            }
        }
        let total = self.soft.sum(&rows);
        let mut left = total.clone();
        let (mut best, mut best_gain) = (None, 0.0);
        for feature in 0..self.samples.feature_count() {
            left.fill(Vector::default());
            let discount = 1.0 / (1.0 + OPERATION_DISCOUNT * self.samples.operations(feature));
            for bin in 0..self.samples.thresholds(feature) {
                let sums = self.histogram.padded(feature * BINS + bin);
                if sums[0][0] == 0.0 {
                    continue;
                }
                add(&mut left, sums);
                let gain = variance_gain(&left, &total) * discount;
                if gain > best_gain {
                    (best, best_gain) = (Some(Test { feature: feature as u16, bin: bin as u8 }), gain);
                }
            }
        }
        best
    }

    /// Chooses each test again, from the root down, and then each leaf's ranking.
    fn adjust(&self, node: &mut Node, rows: &mut [u32]) {
        match node {
            Node::Leaf(_) if rows.is_empty() => {}
            Node::Leaf(_) => *node = self.leaf(rows),
            Node::Split(test, children) => {
                *test = self.split_by_loss(*test, children, rows);
                let (left, right) = self.samples.partition(rows, *test);
                self.adjust(&mut children[0], left);
                self.adjust(&mut children[1], right);
            }
        }
    }

    /// The test that best sends each row to the child that serves it better.
    fn split_by_loss(&self, current: Test, children: &[Node; 2], rows: &[u32]) -> Test {
        let mut gains = vec![[0.0_f32; BINS]; self.samples.feature_count()];
        let weight: f32 = rows.iter().map(|&row| self.samples.weights[row as usize]).sum();
        for (feature, gains) in gains.iter_mut().enumerate() {
            gains[0] = -OPERATION_PRICE * weight * self.samples.operations(feature);
        }
        for &row in rows {
            let gain_if_left = self.row_loss(&children[1], row) - self.row_loss(&children[0], row);
            if gain_if_left != 0.0 {
                for (gains, &bin) in gains.iter_mut().zip(self.samples.row(row)) {
                    gains[usize::from(bin) % BINS] += gain_if_left;
                }
            }
        }
        let current_gain: f32 = gains[usize::from(current.feature)][..=usize::from(current.bin)].iter().sum();
        let (mut best, mut best_gain) = (current, current_gain + LEAF_PRICE / 10.0);
        for (feature, gains) in gains.iter().enumerate() {
            let mut gain = 0.0;
            for (bin, step) in gains[..self.samples.thresholds(feature)].iter().enumerate() {
                gain += step;
                if gain > best_gain {
                    (best, best_gain) = (Test { feature: feature as u16, bin: bin as u8 }, gain);
                }
            }
        }
        best
    }

    /// Removes the splits that save less than [`LEAF_PRICE`] for each leaf. Returns loss plus price.
    fn prune(&self, node: &mut Node, rows: &mut [u32]) -> f32 {
        let leaf = self.leaf(rows);
        let as_leaf = self.loss(&leaf, rows) + LEAF_PRICE;
        if let Node::Split(test, children) = node {
            let (left, right) = self.samples.partition(rows, *test);
            if left.is_empty() || right.is_empty() {
                *node = std::mem::replace(&mut children[usize::from(left.is_empty())], leaf);
                return self.prune(node, rows);
            }
            let as_split = self.prune(&mut children[0], left) + self.prune(&mut children[1], right);
            if as_split < as_leaf {
                return as_split;
            }
        }
        *node = leaf;
        as_leaf
    }

    /// Keeps the part of the tree that loses least with at most `leaves` leaves. Raising the price of a leaf
    /// would overshoot, since a subtree whose splits pay only together goes all at once.
    fn cut(&self, node: &mut Node, rows: &mut [u32], leaves: usize) {
        if node.leaves() <= leaves {
            return;
        }
        match (self.least_losses(node, rows)[leaves.max(1) - 1].1, &mut *node) {
            (Some([on_left, on_right]), Node::Split(test, children)) => {
                let (left, right) = self.samples.partition(rows, *test);
                self.cut(&mut children[0], left, on_left);
                self.cut(&mut children[1], right, on_right);
            }
            _ => *node = self.leaf(rows),
        }
    }

    /// For at most 1, 2, ... leaves: the least loss of a part of the tree, and the leaves that its children get.
    fn least_losses(&self, node: &Node, rows: &mut [u32]) -> Vec<(f32, Option<[usize; 2]>)> {
        let mut least = vec![(self.loss(&self.leaf(rows), rows), None); node.leaves()];
        if let Node::Split(test, children) = node {
            let (left, right) = self.samples.partition(rows, *test);
            let right = self.least_losses(&children[1], right);
            for (on_left, (left_loss, _)) in (1..).zip(self.least_losses(&children[0], left)) {
                for (on_right, (right_loss, _)) in (1..).zip(&right) {
                    let best = &mut least[on_left + on_right - 1];
                    if left_loss + right_loss < best.0 {
                        *best = (left_loss + right_loss, Some([on_left, on_right]));
                    }
                }
            }
        }
        least
    }

    fn leaf(&self, rows: &[u32]) -> Node {
        Node::Leaf(serve(self.weighted(rows), |regret| regret))
    }

    /// The weights and labels of some samples.
    pub fn weighted(&self, rows: &[u32]) -> impl Iterator<Item = (f32, &'a [f32])> {
        rows.iter().map(|&row| (self.samples.weights[row as usize], self.labels.row(row as usize)))
    }

    fn loss(&self, node: &Node, rows: &[u32]) -> f32 {
        rows.iter().map(|&row| self.row_loss(node, row)).sum()
    }

    fn row_loss(&self, node: &Node, row: u32) -> f32 {
        let ranking = node.ranking(self.samples.row(row)).iter().copied();
        self.samples.weights[row as usize] * regret_of(ranking, self.labels.row(row as usize))
    }
}
