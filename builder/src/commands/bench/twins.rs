//! The rivals of an operation that no library has, such as a quantised product: the plain ones of its size.
//!
//! They have operands of their own, so they are timed after it and not in turns with it.

use kernelpack::driver::Launcher;

use super::{
    Rival,
    comparison::Comparison,
    results::{Contender, Timed},
};
use crate::{
    Error, Result,
    device::Session,
    operation::{Operation, Twins},
};

impl Comparison<'_> {
    /// Those that are wanted, with their times over `ours_ms`. Each needs its table in the pack.
    pub fn time_twins(
        &self,
        twins: Twins,
        against: &[Rival],
        pack: &Launcher<&Session>,
        ours_ms: f64,
    ) -> Result<Vec<Timed>> {
        let time = |operation: &dyn Operation| {
            let plain = operation.call(&twins.shape, &pack.planner().gpu())?;
            // An exact product of s8 has no epilogue, and so is no rival of a fused one.
            let Ok(call) = self.epilogue.map_or(Ok(plain), |epilogue| epilogue.fuse(operation, plain)) else {
                return Ok(Vec::new());
            };
            let timings =
                self.time(operation, &call, pack, &[])?.map(|problem| problem.timings).unwrap_or_default();
            let of_twin = |timed: Timed| Timed {
                contender: if timed.contender == Contender::Kernelpack {
                    Contender::Plain
                } else {
                    timed.contender
                },
                configuration: format!("{}: {}", operation.signature(), timed.configuration),
                speedup: timed.median_ms / ours_ms,
                ..timed
            };
            Ok::<_, Error>(Vec::from_iter(timings.into_iter().map(of_twin)))
        };
        let (wants_own, is_same) =
            (against.contains(&Rival::Plain), twins.vendor.signature() == twins.own.signature());
        let mut timings = if wants_own { time(&*twins.own)? } else { Vec::new() };
        if self.cublaslt.is_some() && !(wants_own && is_same) {
            timings.truncate(1);
            timings.extend(time(&*twins.vendor)?.into_iter().skip(1));
        }
        Ok(timings)
    }
}
