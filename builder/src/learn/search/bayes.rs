//! Bayesian optimisation: a Gaussian process says what to time next.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use serde::{Deserialize, Serialize};

use super::{
    process::{Belief, Process},
    run::{Run, Stop, Stopped},
};
use crate::{Result, support::within};

/// How a prediction and its uncertainty become one measure of promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Acquisition {
    /// Expected improvement.
    Ei,
    /// Probability of improvement.
    Poi,
    /// Upper confidence bound.
    Ucb,
    /// One of those three for each evaluation, more often the one whose choices were fast.
    Portfolio,
}

/// Options of the `bayes` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bayes {
    /// Random configurations to time before the model is asked. A warm start takes their place.
    pub initial: usize,
    /// What to maximise.
    pub acquisition: Acquisition,
    /// For `ei` and `poi`: the least gain that counts as an improvement. Scores run from 0 to 1.
    pub margin: f32,
    /// For `ucb`: the standard deviations of optimism.
    pub optimism: f32,
}

impl Default for Bayes {
    fn default() -> Self {
        Self { initial: 10, acquisition: Acquisition::Ei, margin: 0.0, optimism: 2.0 }
    }
}

impl Bayes {
    pub(super) fn validate(&self) -> Result<()> {
        within("initial", self.initial, 1..=10_000)?;
        within("margin", self.margin, 0.0..=1.0)?;
        within("optimism", self.optimism, 0.0..=100.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        const MEMBERS: [Acquisition; 3] = [Acquisition::Ei, Acquisition::Poi, Acquisition::Ucb];
        let mut process = start(run, self.initial)?;
        let mut credits = [1.0; 3];
        loop {
            process.update(run)?;
            let member = MEMBERS
                .iter()
                .position(|&member| member == self.acquisition)
                .unwrap_or_else(|| draw(run, credits));
            let point = suggest(run, &mut process, |belief| self.promise(MEMBERS[member], belief), |_| true);
            let timed = run.time(point.ok_or(Stop::Finished)?)?;
            let slower = run.history().iter().filter(|other| other.time > timed.time).count();
            let standing = slower as f64 / run.history().len() as f64;
            credits[member] = 0.7 * credits[member] + 0.3 * standing;
        }
    }

    fn promise(&self, acquisition: Acquisition, belief: Belief) -> f32 {
        let lead = belief.lead - self.margin;
        match acquisition {
            // The probability grows with this, which cannot underflow.
            Acquisition::Poi => lead / belief.deviation,
            Acquisition::Ucb => belief.lead + self.optimism * belief.deviation,
            Acquisition::Ei | Acquisition::Portfolio => expected_improvement(Belief { lead, ..belief }),
        }
    }
}

/// An index, with a chance that grows with its credit and is never 0.
fn draw(run: &mut Run, credits: [f64; 3]) -> usize {
    let chances = credits.map(|credit| 0.05 + credit * credit);
    let ticket = run.uniform() * chances.iter().sum::<f64>();
    usize::from(ticket >= chances[0]) + usize::from(ticket >= chances[0] + chances[1])
}

pub(super) fn expected_improvement(Belief { lead, deviation, .. }: Belief) -> f32 {
    let z = lead / deviation;
    if z < -4.0 {
        // Next to nothing, and lost to rounding below; this keeps such points in order, after all others.
        return z;
    }
    lead * 0.5 * libm::erfcf(-z * FRAC_1_SQRT_2) + deviation * libm::expf(-0.5 * z * z) / TAU.sqrt()
}

/// Times `initial` random points, unless a warm start has timed some.
pub(super) fn start<'a>(run: &mut Run<'a>, initial: usize) -> Result<Process<'a>, Stop> {
    if run.history().is_empty() {
        run.population(initial)?;
    }
    Ok(Process::new(run))
}

/// The most promising untimed point that `wanted` accepts: the pool's best, then uphill through neighbours.
pub(super) fn suggest(
    run: &Run,
    process: &mut Process,
    promise: impl Fn(Belief) -> f32,
    wanted: impl Fn(usize) -> bool,
) -> Option<usize> {
    let rate = |belief: Belief| (belief.point, promise(belief));
    let higher = |a: (usize, f32), b: (usize, f32)| if b.1 > a.1 { b } else { a };
    let mut best = process.beliefs(&wanted).map(rate).reduce(higher)?;
    loop {
        let beliefs = process.admit(run, &run.space.neighbours(best.0));
        let next = beliefs.into_iter().filter(|belief| wanted(belief.point)).map(rate).fold(best, higher);
        if next.0 == best.0 {
            return Some(best.0);
        }
        best = next;
    }
}
