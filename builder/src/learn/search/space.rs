//! The legal configurations, as points on a grid with holes.

use std::collections::{BTreeSet, HashMap};

use crate::{Error, Result, input::table::Value};

/// The configurations among which a search chooses. Whatever is not listed breaks a restriction.
#[derive(Clone, Debug)]
pub struct Space {
    axes: Vec<Axis>,
    /// Row-major: each point's level on each axis.
    levels: Vec<u32>,
    /// Only looked up, never iterated, so its order cannot reach a result.
    points: HashMap<Box<[u32]>, usize>,
}

/// A parameter that takes more than one value.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    /// In ascending order.
    pub values: Vec<Value>,
}

impl Axis {
    /// Whether neighbouring levels are more alike than distant ones.
    pub fn is_ordered(&self) -> bool {
        self.values.iter().all(|value| value.as_f64().is_some())
    }

    /// A level's place in `0..=1`.
    pub fn position(&self, level: u32) -> f64 {
        f64::from(level) / (self.values.len() - 1) as f64
    }
}

impl Space {
    /// A point for each row of parameter values; a search names points by their row. Numbers are ordered,
    /// text is a category, and a parameter that never changes is dropped.
    ///
    /// # Errors
    /// If the rows differ in length, or two are the same.
    pub fn new(rows: &[impl AsRef<[Value]>]) -> Result<Self> {
        let rows: Vec<&[Value]> = rows.iter().map(AsRef::as_ref).collect();
        let width = rows.first().map_or(0, |row| row.len());
        if let Some(odd) = rows.iter().position(|row| row.len() != width) {
            return Err(Error::input(format!(
                "configuration {odd} has {} parameters, not {width}",
                rows[odd].len()
            )));
        }
        let axis = |column: usize| {
            let mut values = BTreeSet::new();
            values.extend(rows.iter().map(|row| &row[column]));
            (values.len() > 1).then(|| (column, Axis { values: values.into_iter().cloned().collect() }))
        };
        let (columns, axes): (Vec<_>, Vec<_>) = (0..width).filter_map(axis).unzip();
        let mut space = Self { axes, levels: Vec::new(), points: HashMap::with_capacity(rows.len()) };
        for (point, row) in rows.iter().enumerate() {
            let level = |(&column, axis): (&usize, &Axis)| {
                axis.values.partition_point(|value| *value < row[column]) as u32
            };
            let levels: Box<[u32]> = columns.iter().zip(&space.axes).map(level).collect();
            space.levels.extend_from_slice(&levels);
            if let Some(twin) = space.points.insert(levels, point) {
                return Err(Error::input(format!(
                    "configurations {twin} and {point} have the same parameters"
                )));
            }
        }
        Ok(space)
    }

    /// The number of configurations.
    pub fn len(&self) -> usize {
        self.points.len()
    }

    /// Whether there is no configuration.
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(super) fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub(super) fn levels(&self, point: usize) -> &[u32] {
        &self.levels[point * self.axes.len()..][..self.axes.len()]
    }

    pub(super) fn find(&self, levels: &[u32]) -> Option<usize> {
        self.points.get(levels).copied()
    }

    /// A point's place in the unit cube.
    pub(super) fn position(&self, point: usize) -> Vec<f64> {
        self.axes.iter().zip(self.levels(point)).map(|(axis, &level)| axis.position(level)).collect()
    }

    /// The legal points that differ from `point` on one axis.
    pub(super) fn neighbours(&self, point: usize) -> Vec<usize> {
        (0..self.axes.len()).flat_map(|axis| self.line(point, axis)).collect()
    }

    /// The legal points that are one level from `point` on each of two axes.
    pub(super) fn diagonals(&self, point: usize) -> Vec<usize> {
        let pairs = (0..self.axes.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let moves = pairs.flat_map(|axes| [(-1, -1), (-1, 1), (1, -1), (1, 1)].map(|steps| (axes, steps)));
        let reach = |((a, b), (a_step, b_step)): ((usize, usize), (i32, i32))| {
            let mut levels = self.levels(point).to_vec();
            (levels[a], levels[b]) =
                (levels[a].checked_add_signed(a_step)?, levels[b].checked_add_signed(b_step)?);
            self.find(&levels)
        };
        moves.filter_map(reach).collect()
    }

    /// The legal points that differ from `point` on this axis alone.
    pub(super) fn line(&self, point: usize, axis: usize) -> impl Iterator<Item = usize> {
        let mut levels = self.levels(point).to_vec();
        let on_line = (0..self.axes[axis].values.len() as u32).filter_map(move |level| {
            levels[axis] = level;
            self.find(&levels)
        });
        on_line.filter(move |&other| other != point)
    }

    /// The point nearest to a place in the unit cube, among those that `eligible` accepts.
    pub(super) fn nearest(&self, position: &[f64], eligible: impl Fn(usize) -> bool) -> Option<usize> {
        let places = || self.axes.iter().zip(position);
        let rounded: Vec<u32> =
            places().map(|(axis, at)| libm::round(at * (axis.values.len() - 1) as f64) as u32).collect();
        if let Some(point) = self.find(&rounded).filter(|&point| eligible(point)) {
            return Some(point);
        }
        let squares = |(axis, at): (&Axis, &f64)| -> Vec<f64> {
            (0..axis.values.len() as u32)
                .map(|level| axis.position(level) - at)
                .map(|gap| gap * gap)
                .collect()
        };
        let squares: Vec<_> = places().map(squares).collect();
        let distance =
            |point| self.levels(point).iter().zip(&squares).map(|(&level, axis)| axis[level as usize]).sum();
        let distances =
            (0..self.len()).filter(|&point| eligible(point)).map(|point| (point, distance(point)));
        distances.min_by(|a: &(_, f64), b| a.1.total_cmp(&b.1)).map(|(point, _)| point)
    }
}
