//! All that the logs know about one subject.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
};

use super::{Finish, Time};
use crate::{operation::Shape, support::Digest};

#[derive(Debug, Default)]
pub(crate) struct Timings {
    /// By content, so a kernel that has changed is another configuration.
    numbers: BTreeMap<Digest, u32>,
    params: Vec<String>,
    first: BTreeMap<Shape, Row>,
    /// The latest round of each shape's finalists. Kept apart, so that a search that is resumed sees the
    /// times that it saw before, and takes the same path.
    finals: BTreeMap<Shape, Round>,
    failed: BTreeSet<u32>,
    pub finishes: BTreeSet<Finish>,
}

/// The first timings of one shape. A table has millions, so each takes only its 12 bytes.
#[derive(Debug, Default)]
pub(crate) struct Row {
    /// In ascending order.
    configs: Vec<u32>,
    times: Vec<Time>,
}

/// Finalists that were timed together.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Round {
    pub number: u32,
    pub times: BTreeMap<u32, Time>,
}

impl Row {
    /// `None` if it was not timed.
    pub fn get(&self, config: u32) -> Option<Time> {
        self.configs.binary_search(&config).ok().map(|at| self.times[at])
    }

    pub fn count(&self) -> usize {
        self.configs.len()
    }

    pub fn best(&self) -> Time {
        self.times.iter().copied().flatten().min()
    }

    /// Of two timings, a failure counts, else the shorter: other work can only add time.
    fn extend(&mut self, times: impl Iterator<Item = (u32, Time)>) {
        let mut all: Vec<_> =
            self.configs.iter().copied().zip(self.times.iter().copied()).chain(times).collect();
        all.sort();
        all.dedup_by_key(|(config, _)| *config);
        (self.configs, self.times) = all.into_iter().unzip();
    }
}

impl Timings {
    /// The configuration's number here; a new one if it is unknown.
    pub fn number(&mut self, key: &Digest, params: &str) -> u32 {
        *self.numbers.entry(key.clone()).or_insert_with(|| {
            self.params.push(params.to_owned());
            self.params.len() as u32 - 1
        })
    }

    /// Each configuration's first timing.
    pub fn first(&self, shape: &[i64]) -> &Row {
        self.first.get(shape).unwrap_or(const { &Row { configs: Vec::new(), times: Vec::new() } })
    }

    pub fn forget(&mut self, shape: &[i64]) {
        self.first.remove(shape);
    }

    pub fn finals(&self, shape: &[i64]) -> Option<&Round> {
        self.finals.get(shape)
    }

    /// Whether it has failed on any shape.
    pub fn has_failed(&self, config: u32) -> bool {
        self.failed.contains(&config)
    }

    /// How many configurations have.
    pub fn failed_count(&self) -> usize {
        self.failed.len()
    }

    /// Each configuration's time on a shape, with the finals taken into account. If the GPU had slowed down by
    /// then, they count only by their ratios: the winner must not fall behind those that were timed just once.
    pub fn latest(&self, shape: &[i64]) -> impl Fn(u32) -> Time + use<'_> {
        let (first, finals) = (self.first(shape), self.finals(shape).map(|round| &round.times));
        let best_then = finals.into_iter().flatten().filter_map(|(config, _)| first.get(*config)?).min();
        let best_now = finals.into_iter().flatten().filter_map(|(_, time)| *time).min();
        let scale = best_then
            .zip(best_now)
            .map_or(1.0, |(then, now)| (then.get() as f64 / now.get() as f64).min(1.0));
        move |config| {
            let once = first.get(config)??;
            let Some(&again) = finals.and_then(|finals| finals.get(&config)) else { return Some(once) };
            NonZeroU64::new((again?.get() as f64 * scale).round() as u64)
        }
    }

    /// How many first timings there are.
    pub fn count(&self) -> usize {
        self.first.values().map(Row::count).sum()
    }

    /// The least time on a shape among the parameters that count, whatever has become of its configuration.
    pub fn best(&self, shape: &[i64], counts: impl Fn(&str) -> bool) -> Time {
        let configs =
            self.first(shape).configs.iter().copied().filter(|&config| counts(&self.params[config as usize]));
        configs.filter_map(self.latest(shape)).min()
    }

    /// The parameters of each configuration that has a time on some shape.
    pub fn timed(&self) -> impl Iterator<Item = &str> {
        let timed = self
            .first
            .values()
            .flat_map(|row| row.configs.iter().zip(&row.times))
            .filter(|(_, time)| time.is_some());
        timed.map(|(&config, _)| &self.params[config as usize][..])
    }

    /// Every shape, configuration and latest time.
    pub(super) fn all(&self) -> impl Iterator<Item = (&[i64], &str, Time)> {
        self.first.iter().flat_map(move |(shape, times)| {
            let latest = self.latest(shape);
            times
                .configs
                .iter()
                .map(move |&config| (&shape[..], &self.params[config as usize][..], latest(config)))
        })
    }

    /// Round 0 has first timings.
    pub fn extend(&mut self, shape: &[i64], round: u32, times: impl Iterator<Item = (u32, Time)> + Clone) {
        self.failed.extend(times.clone().filter(|(_, time)| time.is_none()).map(|(config, _)| config));
        if round == 0 {
            return self.first.entry(shape.to_vec()).or_default().extend(times);
        }
        let (round, known) =
            (Round { number: round, times: times.collect() }, self.finals.entry(shape.to_vec()).or_default());
        if round > *known {
            *known = round;
        }
    }
}
