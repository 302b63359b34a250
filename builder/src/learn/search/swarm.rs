//! Strategies that move particles through the unit cube. A particle times the nearest untimed configuration,
//! so a swarm that has converged goes on to search around its centre.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use super::run::{Run, Stopped};
use crate::{Result, support::within};

/// Options of the `pso` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pso {
    /// The number of particles.
    pub population: usize,
    /// The share of its velocity that a particle keeps.
    pub inertia: f64,
    /// The pull towards the particle's own best place.
    pub cognitive: f64,
    /// The pull towards the swarm's best place.
    pub social: f64,
    /// The chance that a move also draws one parameter afresh, which keeps the swarm from settling too soon.
    pub turbulence: f64,
}

impl Default for Pso {
    fn default() -> Self {
        Self { population: 16, inertia: 0.5, cognitive: 2.0, social: 1.5, turbulence: 0.3 }
    }
}

impl Pso {
    pub(super) fn validate(&self) -> Result<()> {
        within("population", self.population, 1..=10_000)?;
        within("inertia", self.inertia, 0.0..=1.0)?;
        within("cognitive", self.cognitive, 0.0..=10.0)?;
        within("social", self.social, 0.0..=10.0)?;
        within("turbulence", self.turbulence, 0.0..=1.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        let mut own_bests = run.population(self.population)?;
        let mut best = own_bests[0];
        let mut positions: Vec<_> = own_bests.iter().map(|first| run.space.position(first.point)).collect();
        let mut push = |position: &Vec<f64>| position.iter().map(|_| run.uniform() - 0.5).collect();
        let mut velocities: Vec<Vec<f64>> = positions.iter().map(&mut push).collect();
        loop {
            for ((position, velocity), own_best) in
                positions.iter_mut().zip(&mut velocities).zip(&mut own_bests)
            {
                let [own_goal, swarm_goal] = [*own_best, best].map(|goal| run.space.position(goal.point));
                for (axis, (at, speed)) in position.iter_mut().zip(velocity).enumerate() {
                    *speed = self.inertia * *speed
                        + self.cognitive * run.uniform() * (own_goal[axis] - *at)
                        + self.social * run.uniform() * (swarm_goal[axis] - *at);
                    *at = (*at + *speed).clamp(0.0, 1.0);
                }
                if !position.is_empty() && run.uniform() < self.turbulence {
                    let axis = run.below(position.len());
                    position[axis] = run.uniform();
                }
                let found = run.time_near(position)?;
                for record in [&mut *own_best, &mut best] {
                    if found.time < record.time {
                        *record = found;
                    }
                }
            }
        }
    }
}

/// Options of the `firefly` strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Firefly {
    /// The number of fireflies.
    pub population: usize,
    /// The share of the way that a firefly moves towards a brighter one close by.
    pub attraction: f64,
    /// How fast attraction fades with the mean squared distance on an axis.
    pub absorption: f64,
    /// The median random step, as a share of an axis. Steps are Cauchy distributed: most are short, and a few
    /// cross the whole axis.
    pub randomness: f64,
}

impl Default for Firefly {
    fn default() -> Self {
        Self { population: 16, attraction: 1.0, absorption: 1.5, randomness: 0.05 }
    }
}

impl Firefly {
    pub(super) fn validate(&self) -> Result<()> {
        within("population", self.population, 1..=10_000)?;
        within("attraction", self.attraction, 0.0..=2.0)?;
        within("absorption", self.absorption, 0.0..=1000.0)?;
        within("randomness", self.randomness, 0.0..=2.0)
    }

    pub(super) fn drive(&self, run: &mut Run) -> Stopped {
        let mut swarm = run.population(self.population)?;
        loop {
            for index in 0..swarm.len() {
                // The swarm is sorted, so those before it are brighter. The brightest only wanders.
                let brighter = swarm[run.below(index.max(1))];
                let [from, towards] = [swarm[index], brighter].map(|one| run.space.position(one.point));
                let position = self.fly(run, &from, &towards);
                let found = run.time_near(&position)?;
                if found.time <= swarm[index].time {
                    swarm[index] = found;
                }
            }
            swarm.sort_by(|a, b| a.time.total_cmp(&b.time));
        }
    }

    fn fly(&self, run: &mut Run, from: &[f64], towards: &[f64]) -> Vec<f64> {
        let squared: f64 = from.iter().zip(towards).map(|(a, b)| (a - b) * (a - b)).sum();
        let pull = self.attraction * libm::exp(-self.absorption * squared / from.len().max(1) as f64);
        let step = |(a, b): (&f64, &f64)| {
            (a + pull * (b - a) + self.randomness * libm::tan(PI * (run.uniform() - 0.5))).clamp(0.0, 1.0)
        };
        from.iter().zip(towards).map(step).collect()
    }
}
