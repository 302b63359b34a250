//! The timings in sweep logs, as samples for the model.

use std::collections::{BTreeMap, btree_map::Entry};

use kernelpack::Source;
use kernelpack_kernels::{Pass, Work};
use kernelpack_profiles::GpuSpec;

use super::Samples;
use crate::{
    Error, Result,
    log::{Log, Subject},
    operation,
    profile::properties,
};

impl Samples {
    /// The timings that a log has from real GPUs, in one set for each GPU's name.
    ///
    /// A name is looked up in `own_gpus`, and then among the built-in ones. Modelled and emulated
    /// timings say nothing about a GPU, and are left out.
    pub fn from_log(log: &Log, own_gpus: &[GpuSpec]) -> Result<BTreeMap<String, Self>> {
        let mut sets = BTreeMap::new();
        let mut timings = log.timings().peekable();
        while let Some(&(subject, ..)) = timings.peek() {
            let of_subject = std::iter::from_fn(|| timings.next_if(|(other, ..)| *other == subject));
            if !matches!(subject.source, Source::Measured | Source::Imported) {
                of_subject.for_each(drop);
                continue;
            }
            let gpu = specification(subject, own_gpus)?;
            let samples = sets.entry(subject.gpu.clone()).or_insert_with(|| Self::new(gpu.clone()));
            let times = of_subject
                .filter_map(|(_, shape, params, ns)| Some((shape, params, ns?.get() as f64 * 1e-6)));
            samples.add_logged(subject, times).map_err(|error| error.at(subject))?;
        }
        if sets.is_empty() {
            return Err(Error::input("the logs hold no timings from a real GPU; sweep with `--timing gpu`"));
        }
        Ok(sets)
    }

    fn add_logged<'a>(
        &mut self,
        subject: &Subject,
        times: impl Iterator<Item = (&'a [i64], &'a str, f64)>,
    ) -> Result<()> {
        let operation = operation::for_signature(&subject.signature)
            .ok_or_else(|| Error::input("this kernelpack does not know the operation"))?;
        let mut candidates = BTreeMap::new();
        for (shape, params, time_ms) in times {
            let (candidate, kernel) = match candidates.entry(params) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let candidate = operation.candidate(params, &subject.properties)?;
                    let kernel = candidate.traits.map(|traits| self.add_kernel(traits));
                    new.insert((candidate, kernel))
                }
            };
            let mut frame = operation.call(shape, &subject.properties)?.frame;
            let Some(kernel) = kernel.filter(|_| candidate.admit(&mut frame)) else { continue };
            // The constants are those of tiled kernels, so a call that runs others too teaches nothing.
            if let [Pass { work: Work::Tiled(_, schedule, sizes), .. }] =
                Vec::from_iter(candidate.passes(&frame))[..]
            {
                self.push(kernel, sizes.into(), schedule, Some(time_ms));
            }
        }
        Ok(())
    }
}

fn specification<'a>(subject: &Subject, own_gpus: &'a [GpuSpec]) -> Result<&'a GpuSpec> {
    let fits = |gpu: &&GpuSpec| gpu.name == subject.gpu && properties(gpu) == subject.properties;
    own_gpus.iter().chain(GpuSpec::all()).find(fits).ok_or_else(|| {
        Error::input("no known GPU has this name and these properties; give its specification with `--gpu`")
            .at(subject)
    })
}
