//! What every strategy shares: the budget, the record of what was timed, and where to start.

use std::time::Instant;

use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{Budget, Evaluation, Space};
use crate::{Error, Result};

/// Why a strategy must return. Strategies loop for ever, and leave through `?`.
pub(super) enum Stop {
    /// The budget is spent, or nothing is left to time.
    Finished,
    Aborted(Error),
}

/// The result of a strategy, which ends only by being stopped.
pub(super) type Stopped = Result<std::convert::Infallible, Stop>;

/// A point and its time, which is infinite if it failed.
#[derive(Clone, Copy)]
pub(super) struct Scored {
    pub point: usize,
    pub time: f64,
}

pub(super) struct Run<'a> {
    pub space: &'a Space,
    rng: ChaCha8Rng,
    /// The warm start's order of all points, or nothing.
    pub ranking: Vec<usize>,
    objective: &'a mut dyn FnMut(usize) -> Result<Option<f64>>,
    budget: Budget,
    started: Instant,
    /// By point.
    times: Vec<Option<f64>>,
    history: Vec<Scored>,
    /// Every point in random order, taken from the end.
    shuffled: Vec<usize>,
}

impl<'a> Run<'a> {
    pub fn new(
        space: &'a Space,
        budget: Budget,
        seed: u64,
        ranking: Vec<usize>,
        objective: &'a mut dyn FnMut(usize) -> Result<Option<f64>>,
    ) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut shuffled: Vec<usize> = (0..space.len()).collect();
        shuffled.shuffle(&mut rng);
        let (times, history) = (vec![None; space.len()], Vec::new());
        Self { space, rng, ranking, objective, budget, started: Instant::now(), times, history, shuffled }
    }

    /// Times a point, or recalls its time at no cost.
    pub fn time(&mut self, point: usize) -> Result<Scored, Stop> {
        self.check_budget()?;
        if let Some(time) = self.times[point] {
            return Ok(Scored { point, time });
        }
        let time = (self.objective)(point).map_err(Stop::Aborted)?;
        let time = time.filter(|time| time.is_finite() && *time > 0.0).unwrap_or(f64::INFINITY);
        self.times[point] = Some(time);
        self.history.push(Scored { point, time });
        Ok(Scored { point, time })
    }

    /// A time budget always allows one evaluation.
    pub fn check_budget(&self) -> Result<(), Stop> {
        let late = |seconds: f64| !self.history.is_empty() && self.started.elapsed().as_secs_f64() >= seconds;
        let allowance = self.budget.evaluations.unwrap_or(usize::MAX).min(self.space.len());
        let spent = self.history.len() >= allowance || self.budget.seconds.is_some_and(late);
        if spent { Err(Stop::Finished) } else { Ok(()) }
    }

    /// Times a random point that is still untimed.
    pub fn time_random(&mut self) -> Result<Scored, Stop> {
        while let Some(point) = self.shuffled.pop() {
            if self.is_new(point) {
                return self.time(point);
            }
        }
        Err(Stop::Finished)
    }

    /// Up to `count` random untimed points.
    pub fn sample(&mut self, count: usize) -> Vec<usize> {
        self.shuffled.retain(|&point| self.times[point].is_none());
        self.shuffled.partial_shuffle(&mut self.rng, count).0.to_vec()
    }

    /// Times the untimed point nearest to a place in the unit cube.
    pub fn time_near(&mut self, position: &[f64]) -> Result<Scored, Stop> {
        let point = self.space.nearest(position, |point| self.is_new(point)).ok_or(Stop::Finished)?;
        self.time(point)
    }

    /// A random untimed point that differs from `point` on one axis. Each axis is as likely as any other,
    /// however many levels it has.
    pub fn new_neighbour(&mut self, point: usize) -> Option<usize> {
        let mut axes: Vec<usize> = (0..self.space.axes().len()).collect();
        axes.shuffle(&mut self.rng);
        axes.into_iter().find_map(|axis| {
            let line: Vec<usize> = self.space.line(point, axis).filter(|&other| self.is_new(other)).collect();
            (!line.is_empty()).then(|| line[self.below(line.len())])
        })
    }

    /// The `count` fastest points so far, after timing random ones until there are that many.
    pub fn population(&mut self, count: usize) -> Result<Vec<Scored>, Stop> {
        while self.history.len() < count {
            self.time_random()?;
        }
        let mut fastest = self.fastest_first();
        fastest.truncate(count);
        Ok(fastest)
    }

    pub fn fastest_first(&self) -> Vec<Scored> {
        let mut sorted = self.history.clone();
        sorted.sort_by(|a, b| a.time.total_cmp(&b.time));
        sorted
    }

    pub fn history(&self) -> &[Scored] {
        &self.history
    }

    pub fn is_new(&self, point: usize) -> bool {
        self.times[point].is_none()
    }

    /// A number in `0..count` that does not depend on the width of `usize`.
    pub fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count as u64) as usize
    }

    /// A number in `0..1`.
    pub fn uniform(&mut self) -> f64 {
        self.rng.random()
    }

    pub fn into_trials(self) -> Vec<Evaluation> {
        let trial = |scored: &Scored| Evaluation {
            config: scored.point,
            time: scored.time.is_finite().then_some(scored.time),
        };
        self.history.iter().map(trial).collect()
    }
}
