//! One table's timings: what the logs hold is recalled, and the rest is timed and logged.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::Call;
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use crate::{
    Result,
    device::Specimen,
    digest::Digest,
    fit::Timing,
    log::{Timings, Writer},
    operation::Candidate,
    timing::{Request, Timer},
};

pub(super) struct Ledger<'a> {
    pub timings: Timings,
    /// Without one, only the logs can answer.
    pub timer: Option<Box<dyn Timer + 'a>>,
    pub writer: Option<&'a mut Writer>,
    /// The cost model's digest, if the timings are its.
    pub model: Option<Digest>,
    /// The digest of each kernel's PTX.
    pub kernels: &'a mut BTreeMap<KernelId, Digest>,
    /// How many timings were taken, not recalled.
    pub taken: usize,
}

impl Ledger<'_> {
    /// What each candidate's timings are filed under: all that decides them, but for the shape and the GPU.
    pub fn keys(&mut self, candidates: &[&Candidate]) -> Vec<Digest> {
        let kernels = candidates.iter().flat_map(|candidate| &candidate.recipe.kernels);
        let new: BTreeSet<_> = kernels.filter(|kernel| !self.kernels.contains_key(kernel)).collect();
        let digest = |kernel: &KernelId| (*kernel, Digest::of_bytes([&Specimen::kernel(kernel).ptx[..]]));
        self.kernels.par_extend(new.into_par_iter().map(digest));
        let key = |candidate: &&Candidate| {
            let kernels: Vec<_> =
                candidate.recipe.kernels.iter().map(|kernel| &self.kernels[kernel]).collect();
            let model = self.model.as_ref().map(|model| (model, format!("{:?}", candidate.traits)));
            Digest::of(&(&candidate.recipe.configuration, kernels, model))
        };
        candidates.iter().map(key).collect()
    }

    /// Each candidate on each shape. What is legal but has no time, for whatever reason, has failed.
    pub fn time(
        &mut self,
        shapes: &[(&[i64], &Call)],
        candidates: &[&Candidate],
    ) -> Result<Vec<Vec<Timing>>> {
        let keys = self.keys(candidates);
        let numbers = keys.iter().zip(candidates).map(|(key, one)| self.timings.number(key, one.params()));
        let numbers: Vec<u32> = numbers.collect();
        let legal = |(_, call): &(&[i64], &Call)| -> Vec<usize> {
            let mut frame = call.frame;
            (0..candidates.len()).filter(|&index| candidates[index].admit(&mut frame)).collect()
        };
        let legal: Vec<_> = shapes.par_iter().map(legal).collect();

        let Self { timings, timer, writer, taken, .. } = self;
        let untimed = |((shape, _), legal): (&(&[i64], _), &Vec<usize>)| -> Vec<usize> {
            let known = timings.of(shape);
            legal.iter().copied().filter(|&index| !known.contains_key(&numbers[index])).collect()
        };
        let untimed: Vec<_> = shapes.iter().zip(&legal).map(untimed).collect();
        let request = |(&(_, call), untimed): (&(_, _), &Vec<usize>)| Request {
            call,
            candidates: untimed.iter().map(|&index| candidates[index]).collect(),
        };
        let requests: Vec<_> = shapes.iter().zip(&untimed).map(request).collect();
        if let Some(timer) = timer {
            timer.time(&requests, &mut |row, times| {
                let (shape, timed) = (shapes[row].0, untimed[row].iter().zip(times));
                *taken += times.len();
                timings.extend(shape, timed.clone().map(|(&index, &time)| (numbers[index], time)));
                let lines = timed.map(|(&index, &time)| (&keys[index], candidates[index].params(), time));
                writer
                    .as_mut()
                    .filter(|_| !times.is_empty())
                    .map_or(Ok(()), |writer| writer.times(shape, lines))
            })?;
        }

        let timings = &*timings;
        let row = |((shape, _), legal): (&(&[i64], _), &Vec<usize>)| {
            let (known, mut row) = (timings.of(shape), vec![Timing::Illegal; candidates.len()]);
            for &index in legal {
                let time = known.get(&numbers[index]).copied().flatten();
                row[index] =
                    time.map_or(Timing::Failed, |nanoseconds| Timing::Time(nanoseconds.get() as f64));
            }
            row
        };
        Ok(shapes.par_iter().zip(&legal).map(row).collect())
    }
}
