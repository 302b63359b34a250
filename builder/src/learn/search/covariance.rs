//! How alike two configurations are, with a weight for each way in which they can differ.
//!
//! The covariance is `exp(-sum of weight * distance)`. Every parameter has a term for being different at all,
//! since one value is often special. A number also has one for how far apart the values are, and one for the
//! powers of two that divide them: on a GPU, 64 is more like 128 than like 80.

use super::{
    linear::{Cholesky, dot},
    space::{Axis, Space},
};
use crate::input::table::Value;

// The weights that are expected before any timing. Each has a log-normal prior with a spread of 1 around these.
const NUMBER_DIFFERS: f32 = 0.05;
const CATEGORY_DIFFERS: f32 = 0.2;
const ALONG: f32 = 0.3;
const TWOS: f32 = 0.1;
const ESTIMATE: f32 = 1.0;
const NOISE: f32 = 0.01;

/// Learning goes on from where it last stopped, so a few steps in the logs of the weights are enough.
const STEPS: usize = 6;
const FIRST_STEP: f32 = 0.4;

pub(super) struct Covariance<'a> {
    space: &'a Space,
    terms: Vec<Term>,
    /// The logs of the terms' weights, and last that of the noise.
    logs: Vec<f32>,
    /// What those are expected to be, before any timing.
    expected: Vec<f32>,
    weights: Vec<f32>,
}

enum Term {
    Differs {
        axis: usize,
    },
    /// With a coordinate in `0..=1` for each level.
    Along {
        axis: usize,
        coordinates: Vec<f32>,
    },
    /// With a coordinate in `0..=1` for each point: how well the warm start thinks of it.
    Estimate(Vec<f32>),
}

impl<'a> Covariance<'a> {
    pub fn new(space: &'a Space, ranking: &[usize]) -> Self {
        let mut terms = Vec::new();
        for (index, axis) in space.axes().iter().enumerate() {
            let levels = axis.values.len() as u32;
            let ordered = axis.is_ordered() && levels > 2;
            terms.push((
                Term::Differs { axis: index },
                if ordered { NUMBER_DIFFERS } else { CATEGORY_DIFFERS },
            ));
            if ordered {
                let coordinates = (0..levels).map(|level| axis.position(level) as f32).collect();
                terms.push((Term::Along { axis: index, coordinates }, ALONG));
            }
            terms.extend(twos(axis).map(|coordinates| (Term::Along { axis: index, coordinates }, TWOS)));
        }
        if !ranking.is_empty() {
            let mut coordinates = vec![0.0; space.len()];
            for (rank, &point) in ranking.iter().enumerate() {
                coordinates[point] = libm::log1pf(rank as f32) / libm::log1pf(space.len() as f32);
            }
            terms.push((Term::Estimate(coordinates), ESTIMATE));
        }
        let (terms, mut weights): (Vec<_>, Vec<f32>) = terms.into_iter().unzip();
        weights.push(NOISE);
        let logs: Vec<f32> = weights.iter().map(|&weight| libm::logf(weight)).collect();
        Self { space, terms, expected: logs.clone(), logs, weights }
    }

    /// The share of a timing's variance that nothing explains.
    pub fn noise(&self) -> f32 {
        self.weights[self.terms.len()] + 1e-3
    }

    fn distances(&self, a: usize, b: usize) -> impl Iterator<Item = f32> {
        let (a_levels, b_levels) = (self.space.levels(a), self.space.levels(b));
        self.terms.iter().map(move |term| match term {
            Term::Differs { axis } => f32::from(u8::from(a_levels[*axis] != b_levels[*axis])),
            Term::Along { axis, coordinates } => {
                gap(coordinates[a_levels[*axis] as usize], coordinates[b_levels[*axis] as usize])
            }
            Term::Estimate(coordinates) => gap(coordinates[a], coordinates[b]),
        })
    }

    /// The covariance with one point, tabulated so that each other point costs a product over the axes.
    pub fn with(&self, point: usize) -> Column {
        let levels = self.space.levels(point);
        let mut exponents: Vec<Vec<f32>> =
            self.space.axes().iter().map(|axis| vec![0.0; axis.values.len()]).collect();
        let mut estimate = None;
        for (term, &weight) in self.terms.iter().zip(&self.weights) {
            match term {
                Term::Differs { axis } => {
                    for (level, exponent) in exponents[*axis].iter_mut().enumerate() {
                        *exponent += if level == levels[*axis] as usize { 0.0 } else { weight };
                    }
                }
                Term::Along { axis, coordinates } => {
                    for (&coordinate, exponent) in coordinates.iter().zip(&mut exponents[*axis]) {
                        *exponent += weight * gap(coordinate, coordinates[levels[*axis] as usize]);
                    }
                }
                Term::Estimate(coordinates) => estimate = Some((weight, coordinates[point])),
            }
        }
        exponents.iter_mut().flatten().for_each(|exponent| *exponent = libm::expf(-*exponent));
        Column { factors: exponents, estimate }
    }

    pub fn between(&self, column: &Column, other: usize) -> f32 {
        let factors =
            column.factors.iter().zip(self.space.levels(other)).map(|(axis, &level)| axis[level as usize]);
        let product: f32 = factors.product();
        match (column.estimate, self.terms.last()) {
            (Some((weight, own)), Some(Term::Estimate(all))) => {
                product * libm::expf(-weight * gap(own, all[other]))
            }
            _ => product,
        }
    }

    /// Moves the weights towards those under which `values` at `points` are likeliest, by resilient steps.
    pub fn learn(&mut self, points: &[usize], values: &[f32]) {
        let pairs = || (0..points.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let distances: Vec<f32> = pairs().flat_map(|(a, b)| self.distances(points[a], points[b])).collect();
        let mut steps = vec![FIRST_STEP; self.logs.len()];
        let mut previous = vec![0.0; self.logs.len()];
        for _ in 0..STEPS {
            let slopes = self.slopes(&distances, values);
            for (index, &slope) in slopes.iter().enumerate() {
                steps[index] *= if slope * previous[index] < 0.0 { 0.5 } else { 1.1 };
                self.logs[index] += steps[index].copysign(slope);
                self.weights[index] = libm::expf(self.logs[index]);
            }
            previous = slopes;
        }
    }

    /// The slope of the log posterior in each of `logs`. `distances` has each term for each pair of points.
    fn slopes(&self, distances: &[f32], values: &[f32]) -> Vec<f32> {
        let (count, terms) = (values.len(), self.terms.len());
        let covariances: Vec<f32> =
            distances.chunks(terms).map(|pair| libm::expf(-dot(pair, &self.weights[..terms]))).collect();
        let mut factor = Cholesky::default();
        for row in 0..count {
            let start = row * row.saturating_sub(1) / 2;
            factor.push(covariances[start..start + row].to_vec(), self.noise());
        }
        let inverse = factor.inverse();
        let solved: Vec<f32> = inverse.iter().map(|row| dot(row, values)).collect();
        let variance = (dot(&solved, values) / count as f32).max(1e-6);
        let surprise = |a: usize, b: usize| solved[a] * solved[b] / variance - inverse[a][b];

        let mut slopes = vec![0.0; terms];
        let pairs = (0..count).flat_map(|a| (0..a).map(move |b| (a, b)));
        for (((a, b), covariance), pair) in pairs.zip(covariances).zip(distances.chunks(terms)) {
            let pull = surprise(a, b) * covariance;
            slopes.iter_mut().zip(pair).for_each(|(slope, distance)| *slope -= pull * distance);
        }
        slopes.push((0..count).map(|a| surprise(a, a) / 2.0).sum());
        for (index, slope) in slopes.iter_mut().enumerate() {
            *slope = *slope * self.weights[index] - (self.logs[index] - self.expected[index]);
        }
        slopes
    }
}

/// See [`Covariance::with`].
pub(super) struct Column {
    /// By axis and level.
    factors: Vec<Vec<f32>>,
    /// The weight of [`Term::Estimate`], and the point's coordinate.
    estimate: Option<(f32, f32)>,
}

fn gap(a: f32, b: f32) -> f32 {
    (a - b).abs()
}

/// How far each value is from a power of two, by the log of its odd factor. `None` if that says nothing.
fn twos(axis: &Axis) -> Option<Vec<f32>> {
    let odd_part = |value: &Value| match *value {
        Value::Integer(integer @ 1..) => Some(libm::log2f((integer >> integer.trailing_zeros()) as f32)),
        _ => None,
    };
    let logs: Vec<f32> = axis.values.iter().map(odd_part).collect::<Option<_>>()?;
    let most = logs.iter().copied().fold(0.0, f32::max);
    (!logs.is_sorted()).then(|| logs.iter().map(|log| log / most).collect())
}
