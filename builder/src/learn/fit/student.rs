//! The one tree that ships, grown on the teacher's labels and then adjusted to lose the least time.
//!
//! Splitting on lost time from the start stalls, because a good split often pays only two levels further
//! down. So the tree is grown by the variance of the regrets, and then each test is chosen again, given the
//! subtrees below it, by the time that it loses. That step is tree alternating optimisation.

use super::{
    dataset::regret_of,
    forest::soften,
    matrix::{Matrix, Vector, add, variance_gain},
    race::{Race, Track},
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

/// What an entrant of a race costs, in leaves.
const ENTRANT_LEAVES: f32 = 0.5;

/// About as long as so many operations take: a split's branch, the start of a race, and each entrant.
const BRANCH_OPERATIONS: f32 = 2.0;
const RACE_OPERATIONS: f32 = 4.0;
const ENTRANT_OPERATIONS: f32 = 2.0;

pub(super) enum Node {
    Split {
        test: Test,
        /// The first takes the samples for which the test holds.
        children: Box<[Node; 2]>,
        /// What would stand here without the split, as of the last pruning.
        stump: Leaf,
    },
    Leaf(Leaf),
}

#[derive(Clone)]
pub(super) enum Leaf {
    /// Columns of the labels, best first.
    Ranking(Vec<usize>),
    Race(Race),
}

impl Node {
    const EMPTY: Self = Self::Leaf(Leaf::Ranking(Vec::new()));

    pub fn leaves(&self) -> usize {
        match self {
            Self::Split { children, .. } => children.iter().map(Self::leaves).sum(),
            Self::Leaf(_) => 1,
        }
    }

    fn leaf_for(&self, bins: &[u8]) -> &Leaf {
        let mut node = self;
        loop {
            match node {
                Self::Split { test, children, .. } => node = &children[usize::from(!test.holds(bins))],
                Self::Leaf(leaf) => return leaf,
            }
        }
    }

    fn stump(&self) -> &Leaf {
        let (Self::Split { stump: leaf, .. } | Self::Leaf(leaf)) = self;
        leaf
    }
}

pub(super) struct Student<'a> {
    pub samples: &'a Samples,
    /// Each sample's regrets, against the best of them.
    pub labels: &'a Matrix,
    pub track: &'a Track,
    /// Each sample's weight, then its weighted, softened regrets.
    soft: Matrix,
    /// A row of sums of `soft` for each feature and bin.
    histogram: Matrix,
}

impl<'a> Student<'a> {
    pub fn new(samples: &'a Samples, labels: &'a Matrix, track: &'a Track) -> Self {
        let mut soft = Matrix::zeros(samples.len(), 1 + labels.columns());
        for (row, &weight) in samples.weights.iter().enumerate() {
            soft.set_weighted(row, weight, labels.row(row).iter().map(|&regret| soften(regret, SPLIT_SCALE)));
        }
        let histogram = Matrix::zeros(samples.feature_count() * BINS, soft.columns());
        Self { samples, labels, track, soft, histogram }
    }

    pub fn learn(&mut self, rows: &mut [u32], max_depth: usize, max_leaves: usize) -> Node {
        let mut root = Node::EMPTY;
        for round in 0..ROUNDS {
            self.grow(&mut root, rows, max_depth);
            if self.track.is_open() && round == 0 {
                // Races first, or the splits would be adjusted to do their work.
                self.prune(&mut root, rows);
            }
            for _ in 0..ADJUSTMENTS {
                self.adjust(&mut root, rows);
            }
            self.prune(&mut root, rows);
        }
        if root.leaves() > max_leaves {
            self.cut(&mut root, rows, max_leaves);
            self.adjust(&mut root, rows);
            self.prune(&mut root, rows);
        }
        root
    }

    /// Splits every leaf that loses more than a new leaf costs.
    fn grow(&mut self, node: &mut Node, rows: &mut [u32], depth_left: usize) {
        if let Node::Leaf(leaf) = node {
            if let Leaf::Ranking(_) = leaf {
                *leaf = Leaf::Ranking(self.ranking(rows));
            }
            let worthwhile = depth_left > 0 && self.loss(leaf, rows) > 2.0 * LEAF_PRICE;
            if let Some(test) = worthwhile.then(|| self.split_by_variance(rows)).flatten() {
                let children = Box::new([Node::Leaf(leaf.clone()), Node::Leaf(leaf.clone())]);
                *node = Node::Split { test, children, stump: leaf.clone() };
            }
        }
        if let Node::Split { test, children, .. } = node {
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
            Node::Leaf(leaf) => *leaf = self.best_leaf(leaf, rows).0,
            Node::Split { test, children, .. } => {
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
        let price = OPERATION_PRICE * self.weight(rows) + self.walk_price(rows);
        for (feature, gains) in gains.iter_mut().enumerate() {
            gains[0] = -price * self.samples.operations(feature);
        }
        for &row in rows {
            let [left, right] = children.each_ref().map(|child| child.leaf_for(self.samples.row(row)));
            let gain_if_left = self.row_loss(right, row) - self.row_loss(left, row);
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
        let (leaf, as_leaf) = self.best_leaf(node.stump(), rows);
        if let Node::Split { test, children, stump } = node {
            let price =
                self.walk_price(rows) * (BRANCH_OPERATIONS + self.samples.operations(test.feature.into()));
            let (left, right) = self.samples.partition(rows, *test);
            if left.is_empty() || right.is_empty() {
                *node = std::mem::replace(&mut children[usize::from(left.is_empty())], Node::EMPTY);
                return self.prune(node, rows);
            }
            let as_split = price + self.prune(&mut children[0], left) + self.prune(&mut children[1], right);
            if as_split < as_leaf {
                *stump = leaf;
                return as_split;
            }
        }
        *node = Node::Leaf(leaf);
        as_leaf
    }

    /// Keeps the part of the tree that loses least with at most `leaves` leaves. Raising the price of a leaf
    /// would overshoot, since a subtree whose splits pay only together goes all at once.
    fn cut(&self, node: &mut Node, rows: &mut [u32], leaves: usize) {
        if node.leaves() <= leaves {
            return;
        }
        match (self.least_losses(node, rows)[leaves.max(1) - 1].1, &mut *node) {
            (Some([on_left, on_right]), Node::Split { test, children, .. }) => {
                let (left, right) = self.samples.partition(rows, *test);
                self.cut(&mut children[0], left, on_left);
                self.cut(&mut children[1], right, on_right);
            }
            _ => *node = Node::Leaf(node.stump().clone()),
        }
    }

    /// For at most 1, 2, ... leaves: the least loss of a part of the tree, and the leaves that its children get.
    fn least_losses(&self, node: &Node, rows: &mut [u32]) -> Vec<(f32, Option<[usize; 2]>)> {
        let mut least = vec![(self.loss(node.stump(), rows), None); node.leaves()];
        if let Node::Split { test, children, .. } = node {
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

    fn weight(&self, rows: &[u32]) -> f32 {
        rows.iter().map(|&row| self.samples.weights[row as usize]).sum()
    }

    /// Of one operation on the way of some samples. Races leave little regret to remove, and take time. So where there
    /// can be any, an operation must also pay for its own.
    fn walk_price(&self, rows: &[u32]) -> f32 {
        let price =
            |&row: &u32| self.samples.weights[row as usize] * self.samples.operation_share(row as usize);
        if self.track.is_open() { rows.iter().map(price).sum() } else { 0.0 }
    }

    fn ranking(&self, rows: &[u32]) -> Vec<usize> {
        serve(self.weighted(rows), |regret| regret)
    }

    /// A ranking, a new race or the race that is there: the one whose loss plus price is least, and that sum.
    fn best_leaf(&self, current: &Leaf, rows: &[u32]) -> (Leaf, f32) {
        let walk_price = self.walk_price(rows);
        let entrant_price = ENTRANT_LEAVES * LEAF_PRICE + ENTRANT_OPERATIONS * walk_price;
        let race_price = |entrants: usize| RACE_OPERATIONS * walk_price + entrants as f32 * entrant_price;
        let priced = |leaf: Leaf| {
            let price = if let Leaf::Race(race) = &leaf { race_price(race.entrants()) } else { 0.0 };
            let sum = self.loss(&leaf, rows) + LEAF_PRICE + price;
            (leaf, sum)
        };
        let ranking = self.ranking(rows);
        let plain = priced(Leaf::Ranking(ranking.clone()));
        if plain.1 < LEAF_PRICE + race_price(2) {
            return plain;
        }
        let new = self.track.fit(rows, (&self.samples.weights, self.labels), &ranking, entrant_price);
        let old = if let Leaf::Race(race) = current { Some(race.with_fallback(ranking)) } else { None };
        let races = old.into_iter().chain(new).map(Leaf::Race).map(priced);
        races.fold(plain, |best, next| if next.1 < best.1 { next } else { best })
    }

    /// The weights and labels of some samples.
    pub fn weighted(&self, rows: &[u32]) -> impl Iterator<Item = (f32, &'a [f32])> {
        rows.iter().map(|&row| (self.samples.weights[row as usize], self.labels.row(row as usize)))
    }

    fn loss(&self, leaf: &Leaf, rows: &[u32]) -> f32 {
        rows.iter().map(|&row| self.row_loss(leaf, row)).sum()
    }

    fn row_loss(&self, leaf: &Leaf, row: u32) -> f32 {
        let (winner, ranking) = match leaf {
            Leaf::Ranking(ranking) => (None, ranking),
            Leaf::Race(race) => (Some(self.track.winner(race, row)), &race.fallback),
        };
        let ranking = winner.into_iter().chain(ranking.iter().copied());
        self.samples.weights[row as usize] * regret_of(ranking, self.labels.row(row as usize))
    }
}
