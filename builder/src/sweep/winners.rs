//! The search for each of some shapes' fastest configuration, where timings are too dear to try them all.

use std::collections::BTreeSet;

use kernelpack::format::Call;
use kernelpack_kernels::KernelId;

use super::{
    shapes,
    survey::{Estimates, Space},
    table::TableSweep,
};
use crate::{
    Result,
    fit::Timing,
    operation::Family,
    search::{self, WarmStart},
    table::Value,
};

/// A search starts from the winners of this many of the nearest shapes.
const NEIGHBOURS: usize = 3;
/// Shapes whose estimates are held at once.
const SCANNED_SHAPES: usize = 32;

/// A candidate, as the positions of its kernel in the space and of itself in that family.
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
        for entries in searched.chunks(SCANNED_SHAPES) {
            let calls = entries.iter().map(|entry| self.call(&entry.shape)).collect::<Result<Vec<_>>>()?;
            let frames: Vec<_> = calls.iter().map(|call| call.frame).collect();
            let parameters = |family: Family| Vec::from_iter(family.into_iter().map(|one| one.parameters));
            let families =
                space.scan(&space.kernels, &frames, |family, estimates| (parameters(family), estimates));
            for (index, (entry, call)) in entries.iter().zip(&calls).enumerate() {
                let (done, all) = (winners.len(), searched.len());
                self.progress.working_on(format_args!("{}: searched {done} of {all} shapes", self.subject));
                let nearest =
                    search::nearest_shapes(&entry.shape, winners.iter().map(|won| won.0), NEIGHBOURS);
                let hints: Vec<Place> = nearest.into_iter().map(|neighbour| winners[neighbour].1).collect();
                let winner =
                    self.search(space, (&entry.shape, call), &legal_points(&families, index), &hints)?;
                winners.extend(winner.map(|place| (&entry.shape[..], place)));
            }
        }
        Ok(winners.into_iter().map(|(_, (kernel, _))| space.kernels[kernel]).collect())
    }

    fn search(
        &mut self,
        space: &Space,
        shape: (&[i64], &Call),
        points: &[Point],
        hints: &[Place],
    ) -> Result<Option<Place>> {
        let row = |point: &Point| Vec::from_iter(point.parameters.iter().copied().map(Value::Integer));
        let rows = search::Space::new(&points.iter().map(row).collect::<Vec<_>>())?;
        let warm = WarmStart {
            estimates: points.iter().map(|point| point.estimate).collect(),
            winners: hints
                .iter()
                .filter_map(|hint| points.iter().position(|point| point.place == *hint))
                .collect(),
        };
        let outcome = self.profile.effort.search.run(&rows, &warm, |row| {
            let (kernel, variant) = points[row].place;
            let family = self.job.operation.family(&space.kernels[kernel], &self.subject.properties);
            Ok(match self.ledger.time(&[shape], &[&family[variant]])?[0][0] {
                Timing::Time(time) => Some(time),
                _ => None,
            })
        })?;
        Ok(outcome.best().map(|best| points[best.config].place))
    }
}

/// Of families with their candidates' parameters and estimates, the points that are legal on one call.
fn legal_points(families: &[(Vec<Vec<i64>>, Estimates)], call: usize) -> Vec<Point<'_>> {
    let points = families.iter().enumerate().flat_map(|(kernel, (parameters, estimates))| {
        let variants = parameters.iter().zip(&estimates[call]).enumerate();
        variants.filter_map(move |(variant, (parameters, estimate))| {
            Some(Point { place: (kernel, variant), parameters, estimate: (*estimate)? })
        })
    });
    points.collect()
}
