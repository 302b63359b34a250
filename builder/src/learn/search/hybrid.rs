//! The default strategy: Bayesian optimisation that local search steers once it stops gaining.
//!
//! Left alone, a Gaussian process spends long on parameters that hardly matter, and misses a better tiling one
//! trade away or in another basin. So some evaluations are confined to such places, and the model only picks
//! the most promising point among them.

use serde::{Deserialize, Serialize};

use super::{
    bayes::{expected_improvement, start, suggest},
    process::Process,
    run::{Run, Stop, Stopped},
};
use crate::{Result, support::within};

/// The share of local steps that change one parameter rather than two.
const LINE_SHARE: f64 = 0.25;

/// Options of the `default` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hybrid {
    /// Random configurations to time before the model is asked. A warm start takes their place.
    pub initial: usize,
    /// Evaluations without a new best after which the search counts as stalled.
    pub patience: usize,
    /// The share of stalled steps that change one or two parameters of the best configuration.
    pub local: f64,
    /// The share of stalled steps that must differ from the best configuration in a random parameter.
    pub escape: f64,
}

impl Default for Hybrid {
    fn default() -> Self {
        Self { initial: 10, patience: 2, local: 0.45, escape: 0.25 }
    }
}

impl Hybrid {
    pub(super) fn validate(&self) -> Result<()> {
        within("initial", self.initial, 1..=10_000)?;
        within("local", self.local, 0.0..=1.0)?;
        within("escape", self.escape, 0.0..=1.0)?;
        within("local + escape", self.local + self.escape, 0.0..=1.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        let mut process = start(run, self.initial)?;
        loop {
            process.update(run)?;
            let point = self
                .steer(run, &mut process)
                .or_else(|| suggest(run, &mut process, expected_improvement, |_| true));
            run.time(point.ok_or(Stop::Finished)?)?;
        }
    }

    /// `None` leaves the step to the model alone.
    fn steer(&self, run: &mut Run, process: &mut Process) -> Option<usize> {
        let (found_at, best) =
            run.history().iter().enumerate().min_by(|a, b| a.1.time.total_cmp(&b.1.time))?;
        if run.history().len() - found_at <= self.patience || best.time.is_infinite() {
            return None;
        }
        let (space, best) = (run.space, best.point);
        let (ticket, axis) = (run.uniform(), run.below(space.axes().len()));
        if ticket < self.local {
            let near = if ticket < self.local * LINE_SHARE {
                space.line(best, axis).collect()
            } else {
                space.diagonals(best)
            };
            process.admit(run, &near);
            suggest(run, process, expected_improvement, |point| near.contains(&point))
        } else if ticket < self.local + self.escape {
            suggest(run, process, expected_improvement, |point| {
                space.levels(point)[axis] != space.levels(best)[axis]
            })
        } else {
            None
        }
    }
}
