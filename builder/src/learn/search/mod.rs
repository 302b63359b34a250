//! Finds a fast configuration for one shape without timing them all.
//!
//! A strategy sees the [`Space`] only through one shared record of timings, so none can leave the space, time
//! a configuration twice or overrun its budget.
//!
//! ```
//! use kernelpack_builder::search::{Budget, Search, Space, WarmStart};
//! use kernelpack_builder::table::Value;
//!
//! let tiles: Vec<i64> = (1..=64).map(|step| 8 * step).collect();
//! let space = Space::new(&tiles.iter().map(|&tile| vec![Value::Integer(tile)]).collect::<Vec<_>>())?;
//! let search = Search { budget: Budget::evaluations(20), ..Search::default() };
//! let outcome = search.run(&space, &WarmStart::default(), |config| {
//!     Ok(Some(1.0 + (tiles[config] - 128).abs() as f64))
//! })?;
//! assert_eq!(outcome.best().map(|best| tiles[best.config]), Some(128));
//! # Ok::<(), kernelpack_builder::Error>(())
//! ```

mod bayes;
mod covariance;
mod genetic;
mod hybrid;
mod linear;
mod local;
mod process;
mod replay;
mod run;
mod space;
mod strategy;
mod swarm;
#[cfg(test)]
mod tests;
mod warm;

use serde::{Deserialize, Serialize};

use self::run::{Run, Stop};
pub use self::{
    bayes::{Acquisition, Bayes},
    genetic::Genetic,
    hybrid::Hybrid,
    local::{Annealing, BasinHopping},
    replay::{Replay, Replayed},
    space::Space,
    strategy::Strategy,
    swarm::{Firefly, Pso},
    warm::{WarmStart, nearest_shapes},
};
use crate::{Error, Result};

/// How to search. The default is the default strategy with seed 0 and no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// The strategy and its options.
    pub strategy: Strategy,
    /// When to stop.
    pub budget: Budget,
    /// The same seed and timings give the same search, unless a budget in seconds cuts it short.
    pub seed: u64,
}

/// A search stops at whichever limit it meets first, or when it has timed everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The most configurations to time. One that fails counts too.
    pub evaluations: Option<usize>,
    /// Wall-clock time after which no evaluation starts. The first always does.
    pub seconds: Option<f64>,
}

impl Budget {
    /// A limit on evaluations alone.
    pub fn evaluations(count: usize) -> Self {
        Self { evaluations: Some(count), seconds: None }
    }
}

/// One evaluation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evaluation {
    /// A row of the [`Space`].
    pub config: usize,
    /// `None` if it failed.
    pub time: Option<f64>,
}

/// What a search timed.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// In order, each configuration at most once.
    pub trials: Vec<Evaluation>,
}

impl Outcome {
    /// The fastest trial, unless all failed.
    pub fn best(&self) -> Option<Evaluation> {
        let timed = self.trials.iter().filter_map(|trial| Some((*trial, trial.time?)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(trial, _)| trial)
    }
}

impl Search {
    /// Searches a space. `objective` times one row: `Ok(None)` if that configuration fails, which the search
    /// survives, and `Err` to abandon the search.
    ///
    /// # Errors
    /// If an option or the budget is out of range, `warm` does not fit the space, or `objective` gives one.
    pub fn run(
        &self,
        space: &Space,
        warm: &WarmStart,
        mut objective: impl FnMut(usize) -> Result<Option<f64>>,
    ) -> Result<Outcome> {
        self.validate()?;
        if ![0, space.len()].contains(&warm.estimates.len())
            || warm.winners.iter().any(|&row| row >= space.len())
        {
            return Err(Error::input(format!(
                "the warm start is not for this space of {} configurations",
                space.len()
            )));
        }
        let mut run = Run::new(space, self.budget, self.seed, warm.ranking(), &mut objective);
        match self.strategy.drive(&mut run, &warm.winners) {
            Err(Stop::Aborted(error)) => Err(error),
            Err(Stop::Finished) => Ok(Outcome { trials: run.into_trials() }),
        }
    }

    /// Checks the options and the budget, as [`Search::run`] does first.
    pub fn validate(&self) -> Result<()> {
        if self.budget.evaluations == Some(0) {
            return Err(Error::input("the budget is 0 evaluations; allow at least 1"));
        }
        if let Some(seconds) = self.budget.seconds.filter(|seconds| seconds.is_nan() || *seconds <= 0.0) {
            return Err(Error::input(format!("the budget is {seconds} seconds; it must be above 0")));
        }
        self.strategy.validate()
    }
}
