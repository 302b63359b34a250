//! The timings in sweep logs, as samples for the model.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use kernelpack::Source;
use kernelpack_kernels::{Pass, Work};
use kernelpack_profiles::GpuSpec;

use crate::{
    Error, Result,
    input::gpu::properties,
    model::Samples,
    ops,
    pipeline::log::{Log, Subject},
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
        let operation = ops::built_in(&subject.signature)
            .ok_or_else(|| Error::input("this kernelpack does not know the operation"))?;
        let (mut candidates, mut launches) = (BTreeMap::new(), BTreeSet::new());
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
                // Several rules for splitting may come to one launch, which was timed once.
                && launches.insert((shape, *candidate.kernel(), time_ms.to_bits()))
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

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use kernelpack_kernels::{Schedule, Tiled, gemm};

    use super::*;
    use crate::{
        model::{Constants, KernelCost, calibrate},
        pipeline::{log::Writer, timing::Outcome},
        support::Digest,
    };

    #[test]
    fn hoppers_constants_are_the_fit_to_its_log_and_choose_better_there_than_the_others() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../profiles/measurements/h100-calibration.log.gz");
        let sets = Samples::from_log(&Log::read(&[path.into()]).unwrap(), &[]).unwrap();
        let sets = Vec::from_iter(sets.into_values());
        let own = Constants::for_gpu(GpuSpec::named("h200").unwrap());
        assert_eq!(calibrate(&sets).unwrap().constants, own, "refit them, as docs/cost-model.md says");
        let [own, others] =
            [own, Constants::default()].map(|constants| sets[0].accuracy(&constants).unwrap());
        println!("{own}\n{others}");
        assert!(own.regret < others.regret && own.median_error < others.median_error, "{own}; {others}");
    }

    #[test]
    fn a_log_gives_the_launches_that_a_gpu_timed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, spec) = (folder.path().join("log"), GpuSpec::named("a100").unwrap());
        let params = "dtype=f16 layout=NT math=mma block=128x128x64 warps=2x2x1 transfer=async stages=3 load=16x16 split=4 band=8";
        let read = |name: &str, source, own_gpus: &[GpuSpec]| {
            let _ = std::fs::remove_file(&path);
            let (writer, _) = Writer::open(&path).unwrap();
            let subject = Subject { gpu: name.into(), ..Subject::new("gemm/f16/NT", spec, source) };
            let outcome = Outcome { time: NonZeroU64::new(30_000), spread: None, cause: None };
            let mut section = writer.begin(0, subject, BTreeMap::new());
            section
                .times(&[256, 256, 8192, 1], 0, [(&Digest::of(&params), params, &outcome)].into_iter())
                .unwrap();
            Samples::from_log(&Log::read(std::slice::from_ref(&path)).unwrap(), own_gpus)
        };

        let samples = &read("a100", Source::Measured, &[]).unwrap()["a100"];
        let traits = params.parse::<gemm::Config>().unwrap().blueprint.traits();
        #[rustfmt::skip]
        let sizes = Tiled {
            m: 256, n: 256, k: 8192, batch: 1, align_a: 8192 * 2, align_b: 8192 * 2, align_c: 256 * 2,
            output_bytes: 2, activation: 0, stored_bytes_a: 0, stored_bytes_b: 0,
        };
        let schedule = Schedule { whole_tiles: 0, split_tiles: 4, splits: 4, band: 8, in_clusters: false };
        let cost = KernelCost::new(spec, &traits, &Constants::default()).unwrap();
        let expected = cost.estimate_ms(&sizes.into(), schedule);
        assert_eq!(samples.estimates_ms(&Constants::default()), [Some(expected)]);
        let error = samples.accuracy(&Constants::default()).unwrap().median_error;
        assert!((error - (expected / 0.03 - 1.0).abs()).abs() < 1e-9);

        let refusal = |name, source| read(name, source, &[]).unwrap_err().to_string();
        assert!(refusal("a100", Source::Modelled).contains("no timings from a real GPU"));
        assert!(refusal("mine", Source::Measured).contains("`--gpu`"));
        let mut mine = spec.clone();
        mine.name = "mine".into();
        assert!(read("mine", Source::Measured, &[mine]).is_ok());
    }
}
