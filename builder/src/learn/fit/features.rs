//! The questions that a tree may ask. Each takes a few integer operations, since a walk asks about ten.

use kernelpack::format::{Expr, Feature, Frame, Var};

use super::dataset::UNSERVED;

/// Ratios are in 1,024ths, and fills in hundredths.
const RATIO: i64 = 1024;
const PERCENT: i64 = 100;

/// With [`Features::shuns_outliers`], the log regret beyond this counts so many times more.
const OUTLYING_REGRET: f32 = 0.3;
const OUTLIER_PRICE: f32 = 5.0;

/// What a tree may ask about a shape.
#[derive(Clone, Debug, Default)]
pub struct Features {
    /// The candidates; a tree keeps those that it uses. Of two that are equally good, the earlier wins.
    pub list: Vec<Feature>,
    /// The variables that are sizes. The fitter fills the gaps between the timed values, the tree's ranges are
    /// of these, and held-out shapes differ in these from all that the tree has seen.
    pub sizes: Vec<Var>,
    /// The rows, the columns and the batch of the result, if a leaf may let the configurations'
    /// [tilings](super::Config::tiling) race.
    pub extents: Option<[Feature; 3]>,
    /// A feature, and the value above which a call is aligned and must get no
    /// [narrow](super::Config::is_narrow) configuration from a leaf.
    pub alignment: Option<(Feature, i64)>,
    /// Numbers the kinds of call from 0 on, the most usual first. Each has kernels of its own, and so gets a subtree of its
    /// own: a leaf that has seen no call of a kind would not rank those.
    pub kind: Option<Feature>,
    /// Whether a large regret counts for more than its share of the mean. That suits an operation whose rare kinds of
    /// call each need a kernel or a leaf of their own, and are many times slower without.
    pub shuns_outliers: bool,
}

/// An operation seen as `batch` matrix products. A convolution gives those of its implicit GEMM.
#[derive(Clone, Debug)]
pub struct Product {
    /// Rows of the result.
    pub m: Expr,
    /// Columns of the result.
    pub n: Expr,
    /// The length of each sum.
    pub k: Expr,
    /// The number of products.
    pub batch: Expr,
    /// The GPU's multiprocessors, if known.
    pub multiprocessors: Option<Expr>,
}

impl Features {
    /// What the fitter minimises in place of a log regret.
    pub(super) fn loss(&self, regret: f32) -> f32 {
        match self.shuns_outliers && regret < UNSERVED {
            // Running slowly stays better than not running.
            true => {
                (regret + OUTLIER_PRICE * (regret - OUTLYING_REGRET).max(0.0)).min((UNSERVED + regret) / 2.0)
            }
            false => regret,
        }
    }

    /// Adds one feature, such as a flag.
    pub fn add(&mut self, name: impl Into<String>, expr: impl Into<Expr>) {
        self.list.push(Feature { name: name.into(), expr: expr.into() });
    }

    /// Adds a variable that is a size.
    pub fn add_size(&mut self, name: &str, var: Var) {
        self.sizes.push(var);
        self.add(name, var);
    }

    /// Adds the power of two, up to 16, that divides `value`.
    pub fn add_alignment(&mut self, name: impl Into<String>, value: Expr) {
        self.add(name, ((value.clone() * -1) & value).lesser(16));
    }

    /// Adds the product and the ratio of two sizes.
    pub fn add_pair(&mut self, (a_name, a): (&str, Expr), (b_name, b): (&str, Expr)) {
        self.add(format!("{a_name} * {b_name}"), a.clone() * b.clone());
        self.add(format!("{a_name} / {b_name}, in 1024ths"), a * RATIO / b);
    }

    /// Adds what decides between tilings of a matrix product: its proportions, and for the usual tile sizes
    /// how many tiles there are, how full they are, and how full the waves of them are.
    pub fn add_product(&mut self, product: &Product) {
        let Product { m, n, k, batch, multiprocessors } = product;
        let [m, n, k, batch] = [m, n, k, batch].map(|expr| || expr.clone());
        self.add("outputs", m() * n() * batch());
        self.add("multiply-adds", m() * n() * k() * batch());
        self.add("min(m, n)", m().lesser(n()));
        self.add("max(m, n)", m().greater(n()));
        self.add("m / n, in 1024ths", m() * RATIO / n());
        self.add_pair(("m", m()), ("k", k()));
        self.add_pair(("n", n()), ("k", k()));
        self.add("outputs / k, in 1024ths", m() * n() * batch() * RATIO / k());
        for (name, size) in [("m", m()), ("n", n()), ("k", k())] {
            for tile in [32, 64, 128] {
                self.add(
                    format!("{name} padded to {tile}, in %"),
                    ((size.clone() + (tile - 1)) & -tile) * PERCENT / size.clone(),
                );
            }
        }
        for (rows, columns) in [(32, 32), (16, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256)] {
            let tiles = || m().ceil_div(rows) * n().ceil_div(columns) * batch();
            self.add(format!("{rows}x{columns} tiles"), tiles());
            if let Some(multiprocessors) = multiprocessors {
                let idle = tiles() * -1 % multiprocessors.clone();
                self.add(
                    format!("idle places in the last wave of {rows}x{columns} tiles, in % of them"),
                    idle * PERCENT / tiles(),
                );
            }
        }
    }
}

/// A feature without a value counts as the largest. The runtime takes the robust ranking for such a call.
pub(super) fn value_of(feature: &Feature, frame: &Frame) -> i64 {
    feature.expr.eval(frame).unwrap_or(i64::MAX)
}
