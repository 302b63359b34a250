//! The search for each of some shapes' fastest configuration, where timings are too dear to try them all.

use std::{collections::BTreeSet, time::Duration};

use kernelpack::format::Call;
use kernelpack_kernels::KernelId;

use super::{
    ledger::is_hopeless,
    shapes,
    survey::{Estimates, Space},
    table::TableSweep,
};
use crate::{
    Error, Result,
    fit::Timing,
    operation::Family,
    search::{self, WarmStart},
    table::Value,
};

/// A search starts from the winners of this many of the nearest shapes.
const NEIGHBOURS: usize = 3;
/// Shapes whose estimates are held at once.
const SCANNED_SHAPES: usize = 32;
/// The share of a table's remaining time that is kept for timing the winners on every shape.
const KEPT_FOR_THE_POOL: f64 = 0.6;

/// A candidate, as the positions of its kernel in the shortlist and of itself in that family.
type Place = (usize, usize);

/// One legal candidate on one shape.
struct Point<'a> {
    place: Place,
    parameters: &'a [i64],
    estimate: f64,
}

impl TableSweep<'_, '_> {
    /// The kernels that win on the pinned shapes and on some others.
    pub fn winners(&mut self, space: &Space) -> Result<BTreeSet<KernelId>> {
        let searched = shapes::searched(self.entries, self.profile.effort.searched_shapes);
        let mut winners: Vec<(&[i64], Place)> = Vec::new();
        let reserve = self.deadline.left(KEPT_FOR_THE_POOL).unwrap_or_default();
        for entries in searched.chunks(SCANNED_SHAPES) {
            let calls = entries.iter().map(|entry| self.call(&entry.shape)).collect::<Result<Vec<_>>>()?;
            let frames: Vec<_> = calls.iter().map(|call| call.frame).collect();
            let parameters = |family: Family| Vec::from_iter(family.into_iter().map(|one| one.parameters));
            let families =
                space.scan(&space.shortlist, &frames, |family, estimates| (parameters(family), estimates));
            for (index, (entry, call)) in entries.iter().zip(&calls).enumerate() {
                let (done, all) = (winners.len(), searched.len());
                self.progress.working_on(format_args!("{}: searched {done} of {all} shapes", self.subject));
                let nearest =
                    search::nearest_shapes(&entry.shape, winners.iter().map(|won| won.0), NEIGHBOURS);
                let hints: Vec<Place> = nearest.into_iter().map(|neighbour| winners[neighbour].1).collect();
                let winner =
                    self.search(space, (&entry.shape, call), &points(&families, index), &hints, reserve)?;
                winners.extend(winner.map(|place| (&entry.shape[..], place)));
            }
        }
        Ok(winners.into_iter().map(|(_, (kernel, _))| space.shortlist[kernel]).collect())
    }

    fn search(
        &mut self,
        space: &Space,
        shape: (&[i64], &Call),
        points: &[Point],
        hints: &[Place],
        reserve: Duration,
    ) -> Result<Option<Place>> {
        if points.is_empty() || self.deadline.has_less_than(reserve) {
            return Ok(None);
        }
        let row = |point: &Point| Vec::from_iter(point.parameters.iter().copied().map(Value::Integer));
        let rows = search::Space::new(&points.iter().map(row).collect::<Vec<_>>())?;
        let warm = WarmStart {
            estimates: points.iter().map(|point| point.estimate).collect(),
            winners: hints
                .iter()
                .filter_map(|hint| points.iter().position(|point| point.place == *hint))
                .collect(),
        };
        let (mut tried, mut is_late) = (Vec::new(), false);
        let outcome = self.profile.effort.search.run(&rows, &warm, |row| {
            is_late = self.deadline.has_less_than(reserve);
            if is_late {
                return Err(Error::failed("the time limit ends the search"));
            }
            let (kernel, variant) = points[row].place;
            let candidate = self
                .job
                .operation
                .family(&space.shortlist[kernel], &self.subject.properties)
                .swap_remove(variant);
            let Timing::Time(time) = self.ledger.time(&[shape], &[&candidate])?[0][0] else {
                return Ok(None);
            };
            tried.push((points[row].place, candidate));
            Ok(Some(time))
        });
        if !is_late {
            outcome?;
        }
        let times = self
            .ledger
            .compare(&[shape], &tried.iter().map(|(_, candidate)| candidate).collect::<Vec<_>>())?;
        let timed = times[0].iter().zip(&tried).filter_map(|(timing, (place, _))| match timing {
            Timing::Time(time) => Some((*time, *place)),
            _ => None,
        });
        Ok(timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, place)| place))
    }
}

/// Of families with their candidates' parameters and estimates, the points that are legal on one call, and not
/// hopeless.
fn points(families: &[(Vec<Vec<i64>>, Estimates)], call: usize) -> Vec<Point<'_>> {
    let points = families.iter().enumerate().flat_map(|(kernel, (parameters, estimates))| {
        let variants = parameters.iter().zip(&estimates[call]).enumerate();
        variants.filter_map(move |(variant, (parameters, estimate))| {
            Some(Point { place: (kernel, variant), parameters, estimate: (*estimate)? })
        })
    });
    let mut points: Vec<_> = points.collect();
    let best = points.iter().map(|point| point.estimate).fold(f64::INFINITY, f64::min);
    points.retain(|point| !is_hopeless(point.estimate, best));
    points
}
