//! Which of a profile's tables a sweep takes.

use std::str::FromStr;

use kernelpack::format::Filter;

use super::tables;
use crate::{Error, Result, pipeline::profile::Profile};

/// The tables of some signatures, or a share of those.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Parts of signatures, such as `gemm/f16`. With none, every table is taken.
    pub signatures: Vec<String>,
    /// Of the tables that those leave.
    pub shard: Shard,
}

impl Selection {
    /// As indices of their jobs and their GPUs.
    pub(super) fn tables(&self, profile: &Profile) -> Result<Vec<(usize, usize)>> {
        let names =
            |(job, gpu): (usize, usize)| (profile.jobs[job].operation.signature(), &*profile.gpus[gpu].name);
        let taken = |signatures: &[String]| {
            let filter = signatures.iter().fold(Filter::default(), Filter::signature);
            tables(profile).filter(move |&table| filter.takes(names(table).0, names(table).1))
        };
        if let Some(idle) = self.signatures.chunks(1).find(|one| taken(one).next().is_none()) {
            return Err(Error::input(Filter::refusal(tables(profile).map(names))).at(&idle[0]));
        }
        Ok(taken(&self.signatures).skip(self.shard.index).step_by(self.shard.count).collect())
    }
}

/// A share of a profile's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(index, count): (&str, &str)| index.trim().parse().ok().zip(count.trim().parse().ok());
        match text.split_once('/').and_then(parse) {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => Err(Error::input(
                "write I/N, where I counts from 0: the shards of three are 0/3, 1/3 and 2/3",
            )),
        }
    }
}
