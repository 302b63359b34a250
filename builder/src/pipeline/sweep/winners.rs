//! The search for each of some shapes' fastest configuration, where timings are too dear to try them all.

use std::collections::BTreeSet;

use kernelpack_kernels::KernelId;

use super::{
    cache::{Problem, is_hopeless},
    deadline::Deadline,
    screening::{Estimates, KernelSpace},
    table::TableSweep,
};
use crate::{
    Error, Result,
    input::table::Value,
    learn::{
        fit::Timing,
        search::{self, WarmStart},
    },
    operation::{Candidate, Family},
};

/// A search starts from the winners of this many of the nearest shapes.
pub(super) const NEIGHBOURS: usize = 3;
/// Shapes whose estimates are held at once.
const SCANNED_SHAPES: usize = 32;
/// The share of a table's remaining time that the searches get. The rest is for timing the winners on every shape.
const SEARCH_SHARE: f64 = 0.5;
/// A search goes on beyond its share of that until it has left its warm start behind: few shapes that are
/// searched well find more than many on which only the model's favourites are timed.
const LEAST_EVALUATIONS: usize = 16;
/// A shape gets one long shot for every so many of its search's evaluations.
const EVALUATIONS_PER_LONG_SHOT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
struct CandidateIndex {
    /// In the shortlist.
    kernel: usize,
    /// In that kernel's family.
    variant: usize,
}

/// One legal candidate on one shape.
struct Point<'a> {
    place: CandidateIndex,
    parameters: &'a [i64],
    estimate: f64,
}

/// One shape's search.
struct ShapeSearch<'a> {
    shortlist: &'a [KernelId],
    problem: Problem<'a>,
    points: Vec<Point<'a>>,
    /// Those that have a time.
    timed: Vec<(CandidateIndex, Candidate)>,
}

impl TableSweep<'_, '_> {
    /// The kernels that win on the pinned shapes and on some others.
    pub fn winners(&mut self, space: &KernelSpace) -> Result<BTreeSet<KernelId>> {
        let searched = self.searched();
        let (mut winners, mut left) = (Vec::<(&[i64], CandidateIndex)>::new(), searched.len());
        let (mut end, mut long_shots) = (self.deadline.part(SEARCH_SHARE), space.long_shots.clone());
        for entries in searched.chunks(SCANNED_SHAPES) {
            let calls = entries.iter().map(|entry| self.call(entry)).collect::<Result<Vec<_>>>()?;
            let frames: Vec<_> = calls.iter().map(|call| call.frame).collect();
            let parameters = |family: Family| Vec::from_iter(family.into_iter().map(|one| one.parameters));
            let families =
                space.scan(&space.shortlist, &frames, |family, estimates| (parameters(family), estimates));
            for (index, (entry, call)) in entries.iter().zip(&calls).enumerate() {
                // However late it is, one shape is searched.
                if !winners.is_empty() && end.stops_work() {
                    break;
                }
                let (done, all) = (searched.len() - left, searched.len());
                self.progress.working_on(format_args!("{}: searched {done} of {all} shapes", self.subject));
                let nearest =
                    search::nearest_shapes(&entry.shape, winners.iter().map(|won| won.0), NEIGHBOURS);
                let hints: Vec<_> = nearest.into_iter().map(|neighbour| winners[neighbour].1).collect();
                let (problem, mut share) = ((&entry.shape[..], call), end.part(1.0 / left as f64));
                let points = points(&families, index);
                let mut search =
                    ShapeSearch { shortlist: &space.shortlist, problem, points, timed: Vec::new() };
                self.run_search(&mut search, &hints, &mut share)?;
                self.try_long_shots(&mut search, &mut long_shots)?;
                winners.extend(self.winner(&search)?.map(|place| (&entry.shape[..], place)));
                end.inherit(&share);
                left -= 1;
            }
        }
        self.deadline.inherit(&end);
        self.searched_shapes = winners.len();
        Ok(winners.into_iter().map(|(_, place)| space.shortlist[place.kernel]).collect())
    }

    fn run_search(
        &mut self,
        search: &mut ShapeSearch,
        hints: &[CandidateIndex],
        share: &mut Deadline,
    ) -> Result<()> {
        if search.points.is_empty() {
            return Ok(());
        }
        let row = |point: &Point| Vec::from_iter(point.parameters.iter().copied().map(Value::Integer));
        let rows = search::Space::new(&search.points.iter().map(row).collect::<Vec<_>>())?;
        let place_of = |hint: &CandidateIndex| search.points.iter().position(|point| point.place == *hint);
        let warm = WarmStart {
            estimates: search.points.iter().map(|point| point.estimate).collect(),
            winners: hints.iter().filter_map(place_of).collect(),
        };
        let (mut evaluations, mut is_late) = (0, false);
        let outcome = self.profile.effort.search.run(&rows, &warm, |row| {
            is_late = evaluations >= LEAST_EVALUATIONS && share.stops_work() || self.deadline.stops_work();
            if is_late {
                return Err(Error::failed("the time limit ends the search"));
            }
            evaluations += 1;
            self.evaluate(search, search.points[row].place)
        });
        if is_late { Ok(()) } else { outcome.map(drop) }
    }

    /// Times some kernels that the model does not favour, since it may be wrong about a whole kind of them. Those
    /// that have had their turn go to the end of the queue.
    fn try_long_shots(&mut self, search: &mut ShapeSearch, queue: &mut [KernelId]) -> Result<()> {
        let best_of = |kernel: &KernelId| {
            let own = search.points.iter().filter(|point| search.shortlist[point.place.kernel] == *kernel);
            Some((*kernel, own.min_by(|a, b| a.estimate.total_cmp(&b.estimate))?.place))
        };
        let count = search.timed.len().div_ceil(EVALUATIONS_PER_LONG_SHOT);
        let (kernels, places): (Vec<_>, Vec<_>) = queue.iter().filter_map(best_of).take(count).unzip();
        queue.sort_by_key(|kernel| kernels.contains(kernel));
        for place in places {
            if search.timed.iter().all(|(timed, _)| *timed != place) && !self.deadline.stops_work() {
                self.evaluate(search, place)?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, search: &mut ShapeSearch, place: CandidateIndex) -> Result<Option<f64>> {
        let mut family = self.job.operation.family(&search.shortlist[place.kernel], &self.subject.properties);
        let candidate = family.swap_remove(place.variant);
        let Timing::Time(time) = self.cache.time(search.problem, &[&candidate])?[0] else {
            return Ok(None);
        };
        search.timed.push((place, candidate));
        Ok(Some(time))
    }

    /// The fastest, once the closest have been timed again.
    fn winner(&mut self, ShapeSearch { problem, timed, .. }: &ShapeSearch) -> Result<Option<CandidateIndex>> {
        let candidates: Vec<_> = timed.iter().map(|(_, candidate)| candidate).collect();
        let times = self.cache.compare(&[*problem], &candidates)?;
        let times =
            times[0].iter().zip(timed).filter_map(|(timing, (place, _))| Some((timing.time()?, *place)));
        Ok(times.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, place)| place))
    }
}

/// Of families with their candidates' parameters and estimates, the points that are legal on one call, and not
/// hopeless.
fn points(families: &[(Vec<Vec<i64>>, Estimates)], call: usize) -> Vec<Point<'_>> {
    let points = families.iter().enumerate().flat_map(|(kernel, (parameters, estimates))| {
        let variants = parameters.iter().zip(&estimates[call]).enumerate();
        variants.filter_map(move |(variant, (parameters, estimate))| {
            Some(Point { place: CandidateIndex { kernel, variant }, parameters, estimate: (*estimate)? })
        })
    });
    let mut points: Vec<_> = points.collect();
    let best = points.iter().map(|point| point.estimate).fold(f64::INFINITY, f64::min);
    points.retain(|point| !is_hopeless(point.estimate, best));
    points
}
