//! A table's share of `--time-limit`, and the shares of that which its phases get.

use std::time::{Duration, Instant};

/// When some work should stop, if ever, and whether any has.
#[derive(Debug, Default)]
pub(super) struct Deadline {
    at: Option<Instant>,
    was_met: bool,
}

impl Deadline {
    pub fn after(limit: Option<Duration>) -> Self {
        Self { at: limit.and_then(|limit| Instant::now().checked_add(limit)), was_met: false }
    }

    /// A deadline for so much of the time that is left. Meeting it does not count as meeting this one.
    pub fn part(&self, share: f64) -> Self {
        Self::after(self.left(share))
    }

    /// So much of the time that is left.
    pub fn left(&self, share: f64) -> Option<Duration> {
        self.at.map(|at| at.saturating_duration_since(Instant::now()).mul_f64(share.min(1.0)))
    }

    pub fn instant(&self) -> Option<Instant> {
        self.at
    }

    pub fn is_set(&self) -> bool {
        self.at.is_some()
    }

    /// Whether the time is up. If so, the work that asks counts as cut short.
    pub fn stops_work(&mut self) -> bool {
        self.stops_work_leaving(Duration::ZERO)
    }

    /// As [`Deadline::stops_work`], for work that must leave some time for what follows.
    pub fn stops_work_leaving(&mut self, reserve: Duration) -> bool {
        let has_passed = self.left(1.0).is_some_and(|left| left <= reserve);
        self.was_met |= has_passed;
        has_passed
    }

    pub fn has_cut_short(&self) -> bool {
        self.was_met
    }

    /// Counts the work as cut short if a part of it was, and nothing later makes up for that.
    pub fn inherit(&mut self, part: &Self) {
        self.was_met |= part.was_met;
    }
}
