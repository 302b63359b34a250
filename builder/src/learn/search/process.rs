//! A Gaussian process over the timings so far, with its predictions for a pool of untimed candidates.
//!
//! It models the ranks of the times, so failures and outliers need no special care. A new timing adds one entry
//! to each candidate, and the pool holds only a sample of the space and the surroundings of its good points, so
//! a step's cost does not grow with the space.

use std::collections::BTreeSet;

use super::{
    covariance::{Column, Covariance},
    linear::{Cholesky, dot},
    run::{Run, Scored, Stop},
};

/// The most timings in the model, whose cost grows with their square.
const MOST_MODELLED: usize = 256;
/// The most timings from which the covariance is learnt, at a cost that grows with their cube.
const MOST_LEARNT_FROM: usize = 96;
/// The pool starts with this many random points, this many that the warm start favours, and the neighbours of
/// this many of the fastest.
const RANDOM_CANDIDATES: usize = 500;
const FAVOURED_CANDIDATES: usize = 32;
const CENTRES: usize = 8;

pub(super) struct Process<'a> {
    covariance: Covariance<'a>,
    known: Vec<(Scored, Column)>,
    factor: Cholesky,
    /// `L⁻¹` of the known points' scores.
    solved: Vec<f32>,
    /// The standard deviation of a score, far from all timings.
    scale: f32,
    /// The least score so far.
    best: f32,
    candidates: Vec<Candidate>,
    admitted: BTreeSet<usize>,
    /// How many of the run's timings have been read, and at which count to learn the covariance again.
    read: usize,
    relearn_at: usize,
}

struct Candidate {
    point: usize,
    /// `L⁻¹` of its covariance with the known points.
    solved: Vec<f32>,
    variance: f32,
}

/// What the model expects of an untimed point.
#[derive(Clone, Copy)]
pub(super) struct Belief {
    pub point: usize,
    /// By how much it should beat the best so far; mostly negative.
    pub lead: f32,
    pub deviation: f32,
}

impl<'a> Process<'a> {
    pub fn new(run: &Run<'a>) -> Self {
        Self {
            covariance: Covariance::new(run.space, &run.ranking),
            known: Vec::new(),
            factor: Cholesky::default(),
            solved: Vec::new(),
            scale: 1.0,
            best: 0.0,
            candidates: Vec::new(),
            admitted: BTreeSet::new(),
            read: 0,
            relearn_at: 0,
        }
    }

    /// Takes in the run's new timings, unless the run is over.
    pub fn update(&mut self, run: &mut Run) -> Result<(), Stop> {
        run.check_budget()?;
        self.candidates.retain(|candidate| run.is_new(candidate.point));
        if run.history().len() >= self.relearn_at || self.candidates.is_empty() {
            self.relearn(run);
        } else {
            run.history()[self.read..].iter().for_each(|&timed| self.observe(timed));
        }
        self.read = run.history().len();
        self.solved = scores(&self.known.iter().map(|(timed, _)| *timed).collect::<Vec<_>>());
        self.best = self.solved.iter().copied().fold(0.0, f32::min);
        self.factor.solve(&mut self.solved);
        self.scale = (dot(&self.solved, &self.solved) / self.solved.len() as f32).sqrt().max(1e-3);
        Ok(())
    }

    fn relearn(&mut self, run: &mut Run) {
        let (sorted, count) = (run.fastest_first(), run.history().len());
        self.relearn_at = count + (count / 4).clamp(4, MOST_MODELLED / 4);
        let training = thin(&sorted, MOST_LEARNT_FROM);
        self.covariance
            .learn(&training.iter().map(|timed| timed.point).collect::<Vec<_>>(), &scores(&training));

        (self.known, self.factor) = Default::default();
        (self.candidates, self.admitted) = Default::default();
        thin(&sorted, MOST_MODELLED * 3 / 4).into_iter().for_each(|timed| self.observe(timed));
        let mut pool = run.sample(RANDOM_CANDIDATES);
        pool.extend(run.ranking.iter().copied().filter(|&point| run.is_new(point)).take(FAVOURED_CANDIDATES));
        pool.extend(sorted.iter().take(CENTRES).flat_map(|timed| run.space.neighbours(timed.point)));
        self.admit(run, &pool);
    }

    fn observe(&mut self, timed: Scored) {
        let column = self.covariance.with(timed.point);
        self.factor.push(self.covariances(timed.point), self.covariance.noise());
        for candidate in &mut self.candidates {
            let next =
                self.factor.solve_next(&candidate.solved, self.covariance.between(&column, candidate.point));
            candidate.solved.push(next);
            candidate.variance -= next * next;
        }
        self.known.push((timed, column));
    }

    fn covariances(&self, point: usize) -> Vec<f32> {
        self.known.iter().map(|(_, column)| self.covariance.between(column, point)).collect()
    }

    /// Adds the untimed ones among `points` to the pool, and gives the beliefs about those that were not in it.
    pub fn admit(&mut self, run: &Run, points: &[usize]) -> Vec<Belief> {
        let first = self.candidates.len();
        for &point in points {
            if run.is_new(point) && self.admitted.insert(point) {
                let mut solved = self.covariances(point);
                self.factor.solve(&mut solved);
                self.candidates.push(Candidate { point, variance: 1.0 - dot(&solved, &solved), solved });
            }
        }
        self.candidates[first..].iter().map(|candidate| self.belief(candidate)).collect()
    }

    /// About the candidates that `wanted` accepts.
    pub fn beliefs(&self, wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = Belief> {
        self.candidates
            .iter()
            .filter(move |candidate| wanted(candidate.point))
            .map(|candidate| self.belief(candidate))
    }

    fn belief(&self, candidate: &Candidate) -> Belief {
        Belief {
            point: candidate.point,
            lead: self.best - dot(&candidate.solved, &self.solved),
            deviation: self.scale * candidate.variance.max(1e-6).sqrt(),
        }
    }
}

/// At most `most` of some sorted timings: half are the fastest, and half are spread evenly over the rest.
fn thin(sorted: &[Scored], most: usize) -> Vec<Scored> {
    if sorted.len() <= most {
        return sorted.to_vec();
    }
    let (fastest, rest) = sorted.split_at(most / 2);
    fastest.iter().copied().chain((0..most / 2).map(|index| rest[index * rest.len() / (most / 2)])).collect()
}

/// Ranks, stretched where the times are short, and centred. Equal times share a rank.
fn scores(timings: &[Scored]) -> Vec<f32> {
    let mut times: Vec<f64> = timings.iter().map(|timed| timed.time).collect();
    times.sort_by(f64::total_cmp);
    let score = |timed: &Scored| {
        let rank = times.partition_point(|&time| time < timed.time)
            + times.partition_point(|&time| time <= timed.time);
        (rank as f32 / (2 * times.len()) as f32).sqrt()
    };
    let scores: Vec<f32> = timings.iter().map(score).collect();
    let mean = scores.iter().sum::<f32>() / scores.len() as f32;
    scores.iter().map(|score| score - mean).collect()
}
