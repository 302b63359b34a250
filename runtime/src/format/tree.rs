//! The decision tree that ranks configurations for a call.

use serde::{Deserialize, Serialize};

use super::{Expr, Frame, Race, Var, require};
use crate::error::Result;

/// A tree over features of a call. It knows nothing of legality: a leaf ranks configurations, as
/// indices into its table's, and the first legal one runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// What the splits test. Only those on the path are evaluated.
    pub features: Vec<Feature>,
    /// The root first; a child stands after its parent. Empty if there was too little to learn from.
    pub nodes: Vec<Node>,
    /// The calls that the tree was fitted on.
    pub ranges: Vec<Range>,
    /// The ranking for all other calls, and for those that a leaf has nothing legal for.
    pub robust: Vec<u16>,
}

/// A number that is derived from a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    /// What a person would call it.
    pub name: String,
    /// How it is computed.
    pub expr: Expr,
}

/// A question, or an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    /// Is the feature at most the threshold?
    Split {
        /// An index into [`Tree::features`].
        feature: u16,
        /// The greatest value that goes to `low`.
        threshold: i64,
        /// The next node if it is.
        low: u16,
        /// The next node if it is not.
        high: u16,
    },
    /// Configurations, the best first.
    Leaf(Vec<u16>),
    /// A leaf with a ranking for each of a few tilings.
    Race(Race),
}

/// The values of one variable that a tree can be trusted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    /// The variable.
    pub var: Var,
    /// Its least value.
    pub min: i64,
    /// Its greatest value.
    pub max: i64,
}

impl Range {
    /// Whether the call lies within the range.
    #[inline]
    pub fn contains(&self, frame: &Frame) -> bool {
        (self.min..=self.max).contains(&frame.get(self.var))
    }
}

/// One split on the path of a call.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    /// What was tested.
    pub feature: &'a Feature,
    /// Its value for the call.
    pub value: i64,
    /// What it was compared with.
    pub threshold: i64,
}

impl Tree {
    /// A tree that gives every call the same ranking.
    pub fn robust_only(robust: Vec<u16>) -> Self {
        Self { features: Vec::new(), nodes: Vec::new(), ranges: Vec::new(), robust }
    }

    /// The ranking for a call, telling `visit` of each split on the way. `None` means that the tree
    /// has no opinion: it is empty, the call is out of range, or a feature overflows.
    #[inline]
    pub fn walk<'a>(&'a self, frame: &Frame, visit: impl FnMut(Turn<'a>)) -> Option<&'a [u16]> {
        self.ranking_at(self.leaf(frame, visit)?, frame)
    }

    /// The node at which that walk ends.
    #[inline]
    pub fn leaf<'a>(&'a self, frame: &Frame, mut visit: impl FnMut(Turn<'a>)) -> Option<&'a Node> {
        let value = |feature: usize, threshold| {
            let feature = self.features.get(feature)?;
            feature.expr.eval(frame).inspect(|&value| visit(Turn { feature, value, threshold }))
        };
        self.covers(frame).then(|| self.descend(value))?
    }

    /// The ranking that one of the leaves has for a call.
    #[inline]
    pub(crate) fn ranking_at<'a>(&self, leaf: &'a Node, frame: &Frame) -> Option<&'a [u16]> {
        match leaf {
            Node::Leaf(ranking) => Some(ranking),
            Node::Race(race) => race.winning_ranking(&self.features, frame),
            Node::Split { .. } => None,
        }
    }

    /// Whether the call is in range.
    #[inline]
    pub(crate) fn covers(&self, frame: &Frame) -> bool {
        self.ranges.iter().all(|range| range.contains(frame))
    }

    /// The leaf that the features lead to. `value` is given a feature's index and its threshold.
    #[inline(always)]
    pub(crate) fn descend(&self, mut value: impl FnMut(usize, i64) -> Option<i64>) -> Option<&Node> {
        let mut node = self.nodes.first()?;
        loop {
            match *node {
                Node::Leaf(_) | Node::Race(_) => return Some(node),
                Node::Split { feature, threshold, low, high } => {
                    node = if value(feature.into(), threshold)? <= threshold {
                        self.nodes.get(usize::from(low))?
                    } else {
                        // Not rare, but this keeps the choice a branch, so that the next question need not wait for it.
                        std::hint::cold_path();
                        self.nodes.get(usize::from(high))?
                    };
                }
            }
        }
    }

    /// All configurations in the order in which the runtime tries them for a call.
    pub fn ranking<'a>(&'a self, frame: &Frame) -> impl Iterator<Item = u16> + use<'a> {
        self.walk(frame, |_| {}).unwrap_or_default().iter().chain(&self.robust).copied()
    }

    pub(crate) fn validate(&self, configurations: usize) -> Result<()> {
        let of_call = |var: Var| var < Var::FIRST_DERIVED;
        let ranks = |ranking: &[u16]| ranking.iter().all(|&index| usize::from(index) < configurations);
        require(self.features.iter().all(|f| f.expr.reads_only(&of_call)), "a feature reads no variable")?;
        require(self.ranges.iter().all(|range| of_call(range.var)), "a range is of no variable")?;
        require(!self.robust.is_empty() && ranks(&self.robust), "a tree has no robust ranking")?;
        let mut counts = vec![0; configurations];
        check_repeats(&self.robust, &mut counts)?;
        let mut check_leaf = |ranking: &[u16]| {
            require(ranks(ranking), "a leaf ranks a missing configuration")?;
            check_repeats(ranking, &mut counts)
        };
        self.nodes.iter().enumerate().try_for_each(|(index, node)| match node {
            Node::Leaf(ranking) => check_leaf(ranking),
            Node::Race(Race { rows, columns, batch, entrants }) => {
                let has_sizes = usize::from(*rows.max(columns).max(batch)) < self.features.len();
                require(has_sizes && !entrants.is_empty(), "a race lacks sizes or entrants")?;
                entrants.iter().try_for_each(|entrant| check_leaf(&entrant.ranking))
            }
            Node::Split { feature, low, high, .. } => {
                let follows = |child: &u16| (index + 1..self.nodes.len()).contains(&usize::from(*child));
                require(follows(low) && follows(high), "a tree has a cycle or a missing node")?;
                require(usize::from(*feature) < self.features.len(), "a split tests a missing feature")
            }
        })
    }
}

/// Planning evaluates a configuration's guards each time it is ranked, so repeats multiply the work.
/// `counts` has a zero for each configuration, and has again after a ranking that passes.
fn check_repeats(ranking: &[u16], counts: &mut [u8]) -> Result<()> {
    const MAX_REPEATS: u8 = 16;
    for &index in ranking {
        if let Some(count) = counts.get_mut(usize::from(index)) {
            *count += 1;
            require(*count <= MAX_REPEATS, "a ranking repeats a configuration over and over")?;
        }
    }
    for &index in ranking {
        if let Some(count) = counts.get_mut(usize::from(index)) {
            *count = 0;
        }
    }
    Ok(())
}
