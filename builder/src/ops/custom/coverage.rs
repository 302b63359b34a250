//! The configurations that a table keeps whatever their timings, so that every call that can run does.

use std::{cmp::Reverse, collections::BTreeMap};

use kernelpack::format::{Configuration, Frame};
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{
    tuning::Compiler,
    witnesses::{self, Witness},
};
use crate::{
    Error, Result,
    operation::{Operation, Shape, Tuning, refusal},
    support::Digest,
};

/// The failures in a row after which the fault is taken to be the source's, and not some tunables'.
const PATIENCE: usize = 24;
/// The listed shapes, and the witnesses, by which configurations are ranked for how much they take.
const PROBED_SHAPES: usize = 32;
const PROBED_WITNESSES: usize = 256;
/// The calls that are drawn for all sets of guards together, and for one.
const DRAWS: usize = 1 << 19;
const DRAWS_EACH: usize = 1 << 12;
/// The most configurations that are kept only for calls that the profile does not list.
const MOST_ADDED: usize = 32;

pub(super) struct Cover {
    /// The first takes as much as any, since it is what the pack falls back on.
    pub kept: Vec<usize>,
    /// A call that some configuration is legal for, though none of those, and why.
    pub gap: Option<String>,
}

impl Compiler<'_> {
    /// Working configurations that between them take every listed shape, and every other call that is found to
    /// be legal for any.
    pub(super) fn cover(&mut self) -> Result<Cover> {
        let listed: Vec<_> = self.custom.tests.listed.iter().filter_map(|shape| self.frame(shape)).collect();
        let base = listed.first().copied().unwrap_or_default();
        let classes = self.classes();
        let mut open = self.witnesses(&classes, &base);
        let (awkward, spread) = (self.awkward_frames(&listed)?, spread(&open, &base));

        // Neighbours tend to fail together, so equals are tried in a mixed order.
        let mut ranking: Vec<usize> = (0..self.rows.len()).collect();
        ranking.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
        let taken = [self.taken(&classes, &awkward), self.taken(&classes, &spread)];
        ranking.sort_by_key(|&index| {
            (Reverse((taken[0][index], taken[1][index])), self.rows[index].1.guards.len())
        });

        let mut kept = vec![self.first_that_works(&ranking)?];
        for frame in &listed {
            if !kept.iter().any(|&index| self.admits(index, frame)) {
                let legal = self.legal_among(&ranking, frame);
                if legal.is_empty() {
                    return Err(self.refusal(ranking[0], frame));
                }
                kept.push(
                    self.first_that_works(&legal).map_err(|error| error.at(self.custom.describe(frame)))?,
                );
            }
        }

        let (most, mut gap, mut failures) = (kept.len() + MOST_ADDED, None, 0);
        loop {
            open.retain(|one| !kept.iter().any(|&index| self.admits(index, &one.frame(&base))));
            let Some(frame) = open.first().map(|witness| witness.frame(&base)) else { break };
            let mut legal = self.legal_among(&ranking, &frame);
            let Some(&first) = legal.first() else {
                open.remove(0);
                continue;
            };
            let call = refusal::describe_call(self.custom, &self.rows[first].1.guards, &frame);
            if kept.len() == most || failures == MOST_ADDED {
                let params = self.params(first);
                gap.get_or_insert(format!(
                    "{call}, which `{params}` takes: {MOST_ADDED} at most are kept for that"
                ));
                break;
            }
            let taken = self.taken(&classes, &self::spread(&open, &base));
            legal.sort_by_key(|&index| Reverse(taken[index]));
            match self.first_that_works(&legal) {
                Ok(index) if self.admits(index, &frame) => kept.push(index),
                Err(error) if error.is_bad_input() => return Err(error),
                outcome => {
                    let cause = self.cause(legal[0]).filter(|_| outcome.is_err());
                    gap = gap.or(cause.map(|cause| format!("{call}: {cause}")));
                    failures += 1;
                    // What only the rejected are legal for would fare no better.
                    let hopeful = classes
                        .iter()
                        .filter_map(|class| class.iter().find(|&&one| self.cause(one).is_none()));
                    let hopeful: Vec<_> = hopeful.collect();
                    open.remove(0);
                    open.retain(|one| hopeful.iter().any(|&&index| self.admits(index, &one.frame(&base))));
                }
            }
        }
        Ok(Cover { kept, gap })
    }

    fn frame(&self, shape: &Shape) -> Option<Frame> {
        Some(self.custom.call(shape, &self.gpu).ok()?.frame)
    }

    /// The configurations in groups that are legal for the same calls.
    fn classes(&self) -> Vec<Vec<usize>> {
        let key = |(_, Configuration { guards, derived, steps, .. }): &(_, Configuration)| {
            Digest::of(&(guards, derived, steps))
        };
        let mut classes = BTreeMap::<Digest, Vec<usize>>::new();
        for (index, key) in self.rows.par_iter().map(key).collect::<Vec<_>>().into_iter().enumerate() {
            classes.entry(key).or_default().push(index);
        }
        classes.into_values().collect()
    }

    /// Calls that some configuration is legal for, the plainest first.
    fn witnesses(&self, classes: &[Vec<usize>], base: &Frame) -> Vec<Witness> {
        let (custom, draws) = (self.custom, (DRAWS / classes.len()).min(DRAWS_EACH));
        let of = |class: &Vec<usize>| {
            witnesses::find(&self.rows[class[0]].1, &custom.interface, &custom.tests.listed, base, draws)
        };
        let mut all: Vec<_> = classes.par_iter().flat_map_iter(of).collect();
        all.par_sort_unstable();
        all.dedup();
        all
    }

    /// Some listed calls, and those that are misaligned, ragged or far larger.
    fn awkward_frames(&self, listed: &[Frame]) -> Result<Vec<Frame>> {
        let dimensions = self.custom.interface.dimensions.iter().enumerate();
        let larger = dimensions.filter(|(_, one)| one.compiled.is_none()).filter_map(|(axis, _)| {
            let mut shape = self.custom.tests.listed.iter().max_by_key(|shape| shape[axis])?.clone();
            shape[axis] = shape[axis].checked_mul(64)?;
            self.frame(&shape)
        });
        let mut frames = self.custom.tester()?.awkward_frames(&self.gpu);
        frames.extend(listed.iter().step_by(listed.len() / PROBED_SHAPES + 1).copied().chain(larger));
        Ok(frames)
    }

    /// For each configuration, how many of some calls it takes.
    fn taken(&self, classes: &[Vec<usize>], frames: &[Frame]) -> Vec<usize> {
        let count = |class: &Vec<usize>| frames.iter().filter(|frame| self.admits(class[0], frame)).count();
        let mut taken = vec![0; self.rows.len()];
        for (class, count) in classes.iter().zip(classes.par_iter().map(count).collect::<Vec<_>>()) {
            class.iter().for_each(|&index| taken[index] = count);
        }
        taken
    }

    fn legal_among(&self, ranking: &[usize], frame: &Frame) -> Vec<usize> {
        ranking.iter().copied().filter(|&index| self.admits(index, frame)).collect()
    }

    /// Says that no configuration takes a listed shape, and what keeps this one from it.
    fn refusal(&self, index: usize, frame: &Frame) -> Error {
        let (declaration, (row, configuration)) = (&self.declared.declaration, &self.rows[index]);
        let (shape, params) = (self.custom.describe(frame), &configuration.params);
        let cause = refusal::cause(configuration, frame, self.custom.names.variables);
        let message = format!("no configuration takes {shape}; `{params}` does not, since {cause}");
        match declaration.program.failed_guard(&self.declared.values_of(row), Some(frame)) {
            Some(guard) => guard.error(message),
            None => declaration.scope.place.error(message),
        }
    }

    /// A rejected configuration's parameters, and why it was.
    fn cause(&self, index: usize) -> Option<String> {
        Some(format!("`{}`: {}", self.params(index), self.tried.get(&index)?.as_ref().err()?))
    }

    /// `ranking` is not empty. If its best all fail, the rest get a chance too.
    fn first_that_works(&mut self, ranking: &[usize]) -> Result<usize> {
        let (best, rest) = ranking.split_at(ranking.len().min(PATIENCE / 2));
        for &index in best.iter().chain(rest.iter().step_by(rest.len() / (PATIENCE / 2) + 1)) {
            self.confirm(&[index])?;
            if self.candidate(index).is_some() {
                return Ok(index);
            }
        }
        let (count, cause) = (self.rejected().len(), self.cause(ranking[0]).unwrap_or_default());
        Err(Error::failed(format!("none of the {count} configurations that were tried works; {cause}")))
    }
}

fn spread(witnesses: &[Witness], base: &Frame) -> Vec<Frame> {
    witnesses.iter().step_by(witnesses.len() / PROBED_WITNESSES + 1).map(|one| one.frame(base)).collect()
}
