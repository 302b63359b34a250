//! A dispatch table: the choices for one signature on one GPU.

use serde::{Deserialize, Serialize};

use super::{Configuration, Contract, Node, Tree, Var, require};
use crate::{error::Result, types::Source};

/// One tree, the configurations that it ranks, and how good it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// What its kernels were built to take.
    pub contract: Contract,
    /// All that the tree and the pins can choose.
    pub configurations: Vec<Configuration>,
    /// Ranks them for a call.
    pub tree: Tree,
    /// The variables that make up a shape.
    pub shape: Vec<Var>,
    /// Shapes that get their own best configuration, where it is legal, whatever the tree says.
    pub pins: Vec<Pin>,
    /// Where the timings came from.
    pub source: Source,
    /// The number of shapes that were timed.
    pub swept_shapes: u32,
    /// What the tree loses on shapes that it was not fitted on, if there were enough to tell.
    pub held_out_regret: Option<Regret>,
    /// More of what the timings showed, for reports. The runtime does not read it.
    pub evidence: Evidence,
    /// Names what the table was built from, so that a later build can reuse it. The runtime does not read it.
    pub fingerprint: Option<String>,
}

/// What a report needs of a table's timings, so that it can be made from the pack alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// For each hundredth of the held-out shapes, from the best served on, the thousandths of time that it loses.
    pub losses: Vec<u16>,
    /// A configuration of each kernel, those that buy most first. Beside it stands the regret of a perfect
    /// choice among that kernel and those before it.
    pub ladder: Vec<(u16, f32)>,
    /// Some of the profile's shapes, which stand for all.
    pub samples: Vec<Sample>,
}

/// A shape that was timed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// A value for each of [`Table::shape`].
    pub shape: Vec<i64>,
    /// How much it matters beside the other samples.
    pub weight: f32,
    /// The time of the configuration that the table chooses for it.
    pub nanoseconds: f32,
}

/// An exact shape and its configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// A value for each of [`Table::shape`].
    pub shape: Vec<i64>,
    /// An index into [`Table::configurations`].
    pub configuration: u16,
}

/// The chosen configuration's time over the best one's, so 1 is perfect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regret {
    /// The geometric mean.
    pub geomean: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The greatest.
    pub worst: f64,
}

impl Table {
    /// The most variables in a shape.
    pub const MAX_SHAPE_LEN: usize = 32;

    pub(super) fn validate(&self, kernels: usize) -> Result<()> {
        self.validate_choices(self.configurations.len())?;
        self.configurations
            .iter()
            .try_for_each(|configuration| configuration.validate(kernels, &self.contract))
    }

    /// Checks all but the configurations, of which there are `count`.
    pub(super) fn validate_choices(&self, count: usize) -> Result<()> {
        let pin_is_whole =
            |pin: &Pin| pin.shape.len() == self.shape.len() && usize::from(pin.configuration) < count;
        require(count <= u16::MAX.into(), "a table has too many configurations")?;
        require(self.shape.len() <= Self::MAX_SHAPE_LEN, "a shape has too many variables")?;
        require(self.shape.iter().all(|var| *var < Var::FIRST_DERIVED), "a shape has an unknown variable")?;
        require(self.pins.iter().all(pin_is_whole), "a pinned shape is malformed")?;
        let is_known = |&(configuration, _): &(u16, f32)| usize::from(configuration) < count;
        require(self.evidence.ladder.iter().all(is_known), "the evidence names a missing configuration")?;
        let is_whole = |sample: &Sample| sample.shape.len() == self.shape.len();
        require(self.evidence.samples.iter().all(is_whole), "a sample shape is malformed")?;
        self.tree.validate(count)
    }

    /// Makes rankings, pins and evidence name each configuration by its new position, and forget those without one.
    pub(super) fn renumber_choices(&mut self, positions: &[Option<u16>]) {
        let renumber = |index: &mut u16| {
            positions.get(usize::from(*index)).copied().flatten().map(|new| *index = new).is_some()
        };
        for node in &mut self.tree.nodes {
            match node {
                Node::Leaf(ranking) => ranking.retain_mut(renumber),
                Node::Race(race) => race.entrants.iter_mut().for_each(|one| one.ranking.retain_mut(renumber)),
                Node::Split { .. } => {}
            }
        }
        self.tree.robust.retain_mut(renumber);
        self.pins.retain_mut(|pin| renumber(&mut pin.configuration));
        self.evidence.ladder.retain_mut(|(configuration, _)| renumber(configuration));
    }
}
