//! All that the logs know about one subject.

use std::collections::{BTreeMap, BTreeSet};

use super::{Finish, Time};
use crate::{digest::Digest, operation::Shape};

#[derive(Debug, Default)]
pub(crate) struct Timings {
    /// By content, so a kernel that has changed is another configuration.
    numbers: BTreeMap<Digest, u32>,
    params: Vec<String>,
    first: BTreeMap<Shape, BTreeMap<u32, Time>>,
    /// The finalists' latest round and their time in it. Kept apart, so that a search that is resumed sees the
    /// times that it saw before, and takes the same path.
    finals: BTreeMap<Shape, BTreeMap<u32, (u32, Time)>>,
    failed: BTreeSet<u32>,
    pub finishes: BTreeSet<Finish>,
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
    pub fn first(&self, shape: &[i64]) -> &BTreeMap<u32, Time> {
        self.first.get(shape).unwrap_or(const { &BTreeMap::new() })
    }

    /// Each finalist's latest round and time.
    pub fn finals(&self, shape: &[i64]) -> &BTreeMap<u32, (u32, Time)> {
        self.finals.get(shape).unwrap_or(const { &BTreeMap::new() })
    }

    /// Whether it has failed on any shape.
    pub fn has_failed(&self, config: u32) -> bool {
        self.failed.contains(&config)
    }

    /// How many configurations have.
    pub fn failed_count(&self) -> usize {
        self.failed.len()
    }

    /// Each configuration's time on a shape as it stands after all rounds.
    pub fn latest(&self, shape: &[i64]) -> impl Fn(u32) -> Time + use<'_> {
        let (first, finals) = (self.first(shape), self.finals(shape));
        move |config| {
            let first = (*first.get(&config)?)?;
            finals.get(&config).map_or(Some(first), |&(_, time)| time)
        }
    }

    /// Every shape, configuration and latest time.
    pub(super) fn all(&self) -> impl Iterator<Item = (&[i64], &str, Time)> {
        self.first.iter().flat_map(move |(shape, times)| {
            let latest = self.latest(shape);
            times.keys().map(move |&config| (&shape[..], &self.params[config as usize][..], latest(config)))
        })
    }

    /// Round 0 has first timings. Of two in one round, a failure counts, else the shorter: other work can only
    /// add time.
    pub fn extend(&mut self, shape: &[i64], round: u32, times: impl Iterator<Item = (u32, Time)> + Clone) {
        self.failed.extend(times.clone().filter(|(_, time)| time.is_none()).map(|(config, _)| config));
        if round == 0 {
            let known = self.first.entry(shape.to_vec()).or_default();
            for (config, time) in times {
                known.entry(config).and_modify(|earlier| *earlier = time.min(*earlier)).or_insert(time);
            }
            return;
        }
        let known = self.finals.entry(shape.to_vec()).or_default();
        for (config, time) in times {
            let earlier = known.entry(config).or_insert((round, time));
            if round > earlier.0 || round == earlier.0 && time < earlier.1 {
                *earlier = (round, time);
            }
        }
    }
}
