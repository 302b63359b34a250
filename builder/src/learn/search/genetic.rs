//! A steady-state genetic algorithm: each child at once competes with the slowest of the population.

use serde::{Deserialize, Serialize};

use super::run::{Run, Scored, Stopped};
use crate::{Result, support::within};

/// Options of the `genetic` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Genetic {
    /// How many of the fastest configurations may be parents.
    pub population: usize,
    /// A parent is the fastest of this many random members.
    pub tournament: usize,
    /// The chance that a child has one parameter changed. One that was timed before always has.
    pub mutation: f64,
}

impl Default for Genetic {
    fn default() -> Self {
        Self { population: 20, tournament: 3, mutation: 0.3 }
    }
}

impl Genetic {
    pub(super) fn validate(&self) -> Result<()> {
        within("population", self.population, 2..=10_000)?;
        within("tournament", self.tournament, 1..=100)?;
        within("mutation", self.mutation, 0.0..=1.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        let mut population = run.population(self.population)?;
        loop {
            let parents = [self.parent(run, &population), self.parent(run, &population)];
            let mut child = cross(run, parents);
            if !run.is_new(child) || run.uniform() < self.mutation {
                child = run.new_neighbour(child).unwrap_or(child);
            }
            let child = if run.is_new(child) { run.time(child)? } else { run.time_random()? };
            population.insert(population.partition_point(|member| member.time <= child.time), child);
            population.pop();
        }
    }

    /// The population is sorted, so the least index wins.
    fn parent(&self, run: &mut Run, population: &[Scored]) -> usize {
        population[(0..self.tournament).map(|_| run.below(population.len())).min().unwrap_or(0)].point
    }
}

/// Takes each parameter from either parent. If a few tries all break a restriction, gives the first parent.
fn cross(run: &mut Run, parents: [usize; 2]) -> usize {
    let space = run.space;
    let mut attempt = || {
        let levels: Vec<u32> =
            (0..space.axes().len()).map(|axis| space.levels(parents[run.below(2)])[axis]).collect();
        space.find(&levels)
    };
    (0..8).find_map(|_| attempt()).unwrap_or(parents[0])
}
