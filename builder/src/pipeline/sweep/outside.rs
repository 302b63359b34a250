//! What serves the calls that a narrow sweep knows nothing of: what is best for `m <= 8` is slow for `m = 2048`,
//! or not legal there. There are no timings to go by, so the model chooses.

use kernelpack::{Gpu, format::Frame};

use crate::{
    Result,
    learn::fit::{self, Timing},
    operation::{Candidate, Operation, Restriction},
    pipeline::timing::Model,
};

/// The weight of all that lies outside, beside that of the swept shapes. The general kernel takes some times as
/// long there, which outweighs any kernel for those shapes but the first one or two.
const WEIGHT: f64 = 0.1;

/// Ordinary calls that lie outside a sweep.
pub(crate) struct Outside(Vec<Frame>);

impl Outside {
    /// `None` if a swept call is about as large as the operation's first yardstick, and as well aligned.
    pub fn of<'a>(
        operation: &dyn Operation,
        gpu: &Gpu,
        mut swept: impl Iterator<Item = &'a Frame>,
    ) -> Result<Option<Self>> {
        let frames = operation.yardsticks().into_iter().map(|shape| Ok(operation.call(&shape, gpu)?.frame));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let Some(&largest) = frames.first() else { return Ok(None) };
        let (sizes, mut restrictions) = (operation.features().sizes, operation.restrictions());
        restrictions.retain(|restriction| !restriction.holds(&largest));
        let stands_for_it = |frame: &Frame| {
            sizes.iter().all(|&var| 2 * frame.get(var) >= largest.get(var))
                && !restrictions.iter().any(|restriction: &Restriction| restriction.holds(frame))
        };
        Ok((!swept.any(stands_for_it)).then_some(Self(frames)))
    }

    pub fn frames(&self) -> &[Frame] {
        &self.0
    }

    /// One shape that stands for them all, since one configuration will run them all.
    pub fn shape(&self, model: &Model, candidates: &[Candidate], swept_weight: f64) -> fit::Shape {
        let candidates = Vec::from_iter(candidates);
        let estimates: Vec<_> = self.0.iter().map(|frame| model.estimates(frame, &candidates)).collect();
        let timings = (0..candidates.len()).map(|column| overall(estimates.iter().map(|row| row[column])));
        fit::Shape { weight: WEIGHT * swept_weight, ..fit::Shape::new(self.0[0], timings.collect()) }
    }
}

/// The geometric mean of one candidate's times, if it is legal for every call.
pub(super) fn overall(times: impl ExactSizeIterator<Item = Option<f64>>) -> Timing {
    let calls = times.len() as f64;
    times.product::<Option<f64>>().map_or(Timing::Illegal, |all| Timing::Time(libm::pow(all, 1.0 / calls)))
}
