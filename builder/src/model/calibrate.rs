//! Fits the constants to timings, by damped Gauss-Newton steps on reweighted log errors.

use rayon::prelude::*;

use super::{Accuracy, Constants, Samples, Workload, constants::PRIORS};
use crate::{Error, Result};

const COUNT: usize = PRIORS.len();
const MAX_STEPS: usize = 30;
/// A larger set is thinned by whole problems. More would only cost time and memory.
const MAX_SAMPLES: usize = 100_000;
/// A log error beyond this counts in proportion, not squared, so that outliers do not steer the fit.
const OUTLIER: f64 = 0.05;
/// The weight of a problem's common error, against that of the differences that decide its ranking.
const LEVEL_WEIGHT: f64 = 0.15;
/// A launch's weight falls with this power of how far behind the best it is.
const CONTENDER_POWER: f64 = 4.0;
/// What a launch weighs however far behind it is, against 1 for the best.
const LEAST_WEIGHT: f64 = 0.03;
/// The pull of the priors. It decides the constants about which the timings say nothing.
const PRIOR_WEIGHT: f64 = 2e-5;

/// Unbounded coordinates of the constants, where 0 is the middle of a prior's range. Then comes, for
/// each set, the log of the microseconds that its way of timing adds: events cost more than graphs.
type Point = Vec<f64>;

/// The result of a fit.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// Rounded to four digits.
    pub constants: Constants,
    /// For each set of samples, on the problems that the fit did not see.
    pub held_out: Vec<Option<Accuracy>>,
}

/// Fits the constants to sets of timings, which count equally. A quarter of the sizes is held out.
///
/// The fit starts from the priors, so the same timings always give the same constants.
pub fn calibrate(sets: &[Samples]) -> Result<Calibration> {
    let fitted: Vec<_> = sets.iter().map(fitted_part).collect();
    if fitted.iter().all(|set| set.samples.is_empty()) {
        return Err(Error::input("there are too few timings to fit; give more problems, with `time_ms`"));
    }
    let mut point = likeliest(sets.len());
    let mut damping = 1e-3;
    for _ in 0..MAX_STEPS {
        let Some(better) = step(&fitted, &point, &mut damping) else { break };
        point = better;
    }
    let constants = Constants::from_values(constants_at(&point).values().map(four_digits));
    let held_out = sets.iter().map(|set| set.filtered(is_held_out).accuracy(&constants)).collect();
    Ok(Calibration { constants, held_out })
}

fn fitted_part(set: &Samples) -> Samples {
    let mut part = set.filtered(|workload| !is_held_out(workload));
    let stride = part.samples.len().div_ceil(MAX_SAMPLES);
    part.samples = part
        .samples
        .chunk_by(|a, b| a.problem == b.problem)
        .step_by(stride.max(1))
        .flatten()
        .copied()
        .collect();
    part
}

/// By size alone, so that no other type or layout of a held-out problem is fitted.
fn is_held_out(&Workload { m, n, k, .. }: &Workload) -> bool {
    let mix = |hash: u64, size: u64| (hash.rotate_left(29) ^ size).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [m, n, k].into_iter().fold(0, mix) >> 62 == 0
}

fn four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

fn constants_at(point: &Point) -> Constants {
    Constants::from_values(std::array::from_fn(|i| {
        PRIORS[i].least * libm::pow(PRIORS[i].most / PRIORS[i].least, 1.0 / (1.0 + libm::exp(-point[i])))
    }))
}

fn likeliest(sets: usize) -> Point {
    let constants = (0..COUNT).map(|i| {
        libm::log(
            libm::log(PRIORS[i].likely / PRIORS[i].least) / libm::log(PRIORS[i].most / PRIORS[i].likely),
        )
    });
    constants.chain(vec![0.0; sets]).collect()
}

/// The log of estimate over time, for each sample of each set.
fn log_errors(sets: &[Samples], point: &Point) -> Vec<Vec<f64>> {
    let constants = constants_at(point);
    let of_set = |(set, &log_overhead): (&Samples, &f64)| {
        let overhead_ms = libm::exp(log_overhead) * 1e-3;
        let pairs = set.estimates_ms(&constants).into_iter().zip(&set.samples);
        pairs
            .map(|(estimate, sample)| {
                estimate.zip(sample.time_ms).map_or(0.0, |(e, t)| libm::log((e + overhead_ms) / t))
            })
            .collect()
    };
    sets.iter().zip(&point[COUNT..]).map(of_set).collect()
}

/// The weights of one step's least-squares problem.
struct Weights(Vec<ProblemWeights>);

struct ProblemWeights {
    set: usize,
    first: usize,
    /// Each launch's share of the problem's common error.
    shares: Vec<f64>,
    /// Square roots of the weights of each launch's own error, then of the common one.
    roots: Vec<f64>,
}

impl Weights {
    fn new(sets: &[Samples], errors: &[Vec<f64>]) -> Self {
        let mut weights = Vec::new();
        for (set, samples) in sets.iter().enumerate() {
            let problems: Vec<_> = samples.samples.chunk_by(|a, b| a.problem == b.problem).collect();
            let mut first = 0;
            for problem in &problems {
                let times: Vec<_> =
                    problem.iter().filter_map(|sample| sample.time_ms).map(libm::log).collect();
                let weight = 1.0 / (problems.len() * sets.len()) as f64;
                weights.push(ProblemWeights::new(
                    set,
                    first,
                    &times,
                    &errors[set][first..][..times.len()],
                    weight,
                ));
                first += times.len();
            }
        }
        Self(weights)
    }

    fn residuals(&self, errors: &[Vec<f64>], point: &Point) -> Vec<f64> {
        let mut residuals = Vec::new();
        for ProblemWeights { set, first, shares, roots } in &self.0 {
            let errors = &errors[*set][*first..][..shares.len()];
            let common = dot(shares, errors);
            let own = errors.iter().map(|error| error - common);
            residuals.extend(own.chain([common]).zip(roots).map(|(error, root)| error * root));
        }
        residuals.extend(
            point.iter().zip(likeliest(errors.len())).map(|(x, likely)| (x - likely) * PRIOR_WEIGHT.sqrt()),
        );
        residuals
    }
}

impl ProblemWeights {
    /// What matters is the order of the contenders: launches that are fast, or that the model takes for fast.
    fn new(set: usize, first: usize, log_times: &[f64], errors: &[f64], weight: f64) -> Self {
        let log_estimates: Vec<_> = log_times.iter().zip(errors).map(|(time, error)| time + error).collect();
        let [best_time, best_estimate] =
            [log_times, &log_estimates].map(|logs| logs.iter().copied().fold(f64::MAX, f64::min));
        let contends = |(time, estimate): (&f64, &f64)| {
            libm::exp(-CONTENDER_POWER * (time - best_time).min(estimate - best_estimate)) + LEAST_WEIGHT
        };
        let mut shares: Vec<_> = log_times.iter().zip(&log_estimates).map(contends).collect();
        let total: f64 = shares.iter().sum();
        shares.iter_mut().for_each(|share| *share /= total);
        let common = dot(&shares, errors);
        let root = |share: f64, error: f64| (weight * share * OUTLIER / error.abs().max(OUTLIER)).sqrt();
        let own = shares.iter().zip(errors).map(|(&share, error)| root(share, error - common));
        let roots = own.chain([root(LEVEL_WEIGHT, common)]).collect();
        Self { set, first, shares, roots }
    }
}

/// A better point, or `None` once no step gains anything.
fn step(sets: &[Samples], point: &Point, damping: &mut f64) -> Option<Point> {
    const NUDGE: f64 = 0.02;
    let errors = log_errors(sets, point);
    let weights = Weights::new(sets, &errors);
    let residuals_at = |point: &Point| weights.residuals(&log_errors(sets, point), point);
    let residuals = weights.residuals(&errors, point);
    let slopes = |i: usize| -> Vec<f64> {
        let mut nudged = point.clone();
        nudged[i] += NUDGE;
        residuals_at(&nudged).iter().zip(&residuals).map(|(new, old)| (new - old) / NUDGE).collect()
    };
    let jacobian: Vec<_> = (0..point.len()).into_par_iter().map(slopes).collect();
    let project =
        |vector: &Vec<f64>| -> Point { jacobian.iter().map(|slopes| dot(slopes, vector)).collect() };
    let (curvature, gradient): (Vec<_>, _) =
        (jacobian.par_iter().map(project).collect(), project(&residuals));

    while *damping < 1.0 {
        let change = solve(curvature.clone(), gradient.clone(), *damping);
        let candidate = point.iter().zip(change).map(|(x, change)| x - change).collect();
        let new = residuals_at(&candidate);
        if dot(&new, &new) < dot(&residuals, &residuals) * (1.0 - 1e-4) {
            *damping /= 3.0;
            return Some(candidate);
        }
        *damping = (*damping * 5.0).max(1e-5);
    }
    None
}

/// Solves `(matrix + damping) x = right`. The matrix is positive definite, so it needs no pivoting.
fn solve(mut matrix: Vec<Point>, mut right: Point, damping: f64) -> Point {
    let size = right.len();
    (0..size).for_each(|i| matrix[i][i] += damping);
    for pivot in 0..size {
        let pivot_row = matrix[pivot].clone();
        for row in (0..size).filter(|&row| row != pivot) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            matrix[row].iter_mut().zip(&pivot_row).for_each(|(cell, above)| *cell -= factor * above);
            right[row] -= factor * right[pivot];
        }
    }
    (0..size).map(|i| right[i] / matrix[i][i]).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
