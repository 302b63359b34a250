//! Timings from the cost model.

use std::collections::BTreeMap;

use kernelpack::format::Frame;
use kernelpack_kernels::Traits;
use kernelpack_profiles::GpuSpec;
use rayon::prelude::*;

use super::{Record, Request, Timer, from_ms};
use crate::{
    Result,
    digest::Digest,
    model::{Constants, KernelCost},
    operation::{Candidate, Operation},
};

/// The cost model for one operation on one GPU.
#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    operation: &'a dyn Operation,
    gpu: &'a GpuSpec,
    constants: Constants,
}

impl<'a> Model<'a> {
    pub fn new(operation: &'a dyn Operation, gpu: &'a GpuSpec) -> Self {
        Self { operation, gpu, constants: Constants::default() }
    }

    /// Changes whenever the timings may, so that a log's older ones are not taken for this model's.
    pub fn digest(&self) -> Digest {
        Digest::of(&(env!("CARGO_PKG_VERSION"), self.constants.to_toml(), self.gpu))
    }

    pub fn cost(&self, traits: &Traits) -> Option<KernelCost> {
        KernelCost::new(self.gpu, traits, &self.constants)
    }

    /// Estimates candidates on one call, in milliseconds; `None` for one that is not legal or cannot run.
    pub fn on(&self, frame: &Frame) -> impl FnMut(&Candidate, Option<&KernelCost>) -> Option<f64> + use<> {
        let (mut frame, workload) = (*frame, self.operation.workload(frame));
        move |candidate, cost| {
            let cost = cost.filter(|_| candidate.admit(&mut frame))?;
            Some(cost.estimate_ms(&workload, candidate.recipe.schedule(&frame)))
        }
    }

    /// As [`Model::on`], for a list in which the candidates of a kernel stand together.
    pub fn estimates(&self, frame: &Frame, candidates: &[&Candidate]) -> Vec<Option<f64>> {
        let (mut estimate, mut estimates) = (self.on(frame), Vec::with_capacity(candidates.len()));
        for family in candidates.chunk_by(|a, b| a.traits == b.traits) {
            let cost = self.cost(&family[0].traits);
            estimates.extend(family.iter().map(|candidate| estimate(candidate, cost.as_ref())));
        }
        estimates
    }
}

impl Timer for Model<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([("model".into(), self.digest().to_string())])
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        let time = |request: &Request| -> Vec<_> {
            let estimates = self.estimates(&request.call.frame, &request.candidates);
            estimates.into_iter().map(|estimate| estimate.and_then(from_ms)).collect()
        };
        let times: Vec<_> = requests.par_iter().map(time).collect();
        times.iter().enumerate().try_for_each(|(request, times)| record(request, times))
    }
}
