//! Strategies that walk from a configuration to its neighbours, which differ from it in one parameter.

use serde::{Deserialize, Serialize};

use super::run::{Run, Scored, Stop, Stopped};
use crate::{Result, support::within};

/// Options of the `annealing` strategy. At temperature `t`, a step that is `1 + t` times slower is taken
/// about one time in three.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Annealing {
    /// It starts from the fastest of this many random configurations.
    pub initial: usize,
    /// The temperature at the start of a cycle.
    pub hot: f64,
    /// The temperature at its end.
    pub cold: f64,
    /// Evaluations in a cycle. The next one starts from the fastest configuration so far.
    pub cycle: usize,
}

impl Default for Annealing {
    fn default() -> Self {
        Self { initial: 12, hot: 0.1, cold: 0.01, cycle: 50 }
    }
}

impl Annealing {
    pub(super) fn validate(&self) -> Result<()> {
        within("initial", self.initial, 1..=10_000)?;
        within("hot", self.hot, 1e-6..=100.0)?;
        within("cold", self.cold, 1e-6..=self.hot)?;
        within("cycle", self.cycle, 1..=1_000_000)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        loop {
            let mut current = run.population(self.initial)?[0];
            for step in 0..self.cycle {
                let temperature = self.hot * libm::pow(self.cold / self.hot, step as f64 / self.cycle as f64);
                current = match run.new_neighbour(current.point) {
                    Some(neighbour) => {
                        let next = run.time(neighbour)?;
                        metropolis(run, current, next, temperature)
                    }
                    None => hop(run, current.point, 2)?,
                };
            }
        }
    }
}

/// Options of the `basin-hopping` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BasinHopping {
    /// It starts from the fastest of this many random configurations.
    pub initial: usize,
    /// How many parameters a hop draws afresh.
    pub hop: usize,
    /// A descent ends after this many neighbours in a row were no faster.
    pub patience: usize,
    /// A basin that is `1 + temperature` times slower is kept about one time in three.
    pub temperature: f64,
}

impl Default for BasinHopping {
    fn default() -> Self {
        Self { initial: 12, hop: 3, patience: 20, temperature: 0.05 }
    }
}

impl BasinHopping {
    pub(super) fn validate(&self) -> Result<()> {
        within("initial", self.initial, 1..=10_000)?;
        within("hop", self.hop, 1..=100)?;
        within("patience", self.patience, 1..=10_000)?;
        within("temperature", self.temperature, 1e-6..=100.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        let start = run.population(self.initial)?[0];
        let mut basin = self.descend(run, start)?;
        loop {
            let landing = hop(run, basin.point, self.hop)?;
            let next = self.descend(run, landing)?;
            basin = metropolis(run, basin, next, self.temperature);
        }
    }

    fn descend(&self, run: &mut Run, mut current: Scored) -> Result<Scored, Stop> {
        let mut misses = 0;
        while misses < self.patience
            && let Some(neighbour) = run.new_neighbour(current.point)
        {
            let next = run.time(neighbour)?;
            (current, misses) = if next.time < current.time { (next, 0) } else { (current, misses + 1) };
        }
        Ok(current)
    }
}

/// Times a new point that is like `from`, but for `axes` random parameters.
fn hop(run: &mut Run, from: usize, axes: usize) -> Result<Scored, Stop> {
    run.check_budget()?;
    let mut position = run.space.position(from);
    for _ in 0..axes {
        let axis = run.below(position.len());
        position[axis] = run.uniform();
    }
    run.time_near(&position)
}

/// Always moves to a faster point, and sometimes to a slower one. It never stays on a failure.
fn metropolis(run: &mut Run, current: Scored, next: Scored, temperature: f64) -> Scored {
    let moves =
        next.time <= current.time || run.uniform() < libm::pow(current.time / next.time, 1.0 / temperature);
    if moves { next } else { current }
}
