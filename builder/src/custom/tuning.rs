//! The candidates of one table. Each is compiled, and compared with the reference, when it is first wanted.

use std::{cmp::Reverse, collections::BTreeMap, sync::PoisonError};

use kernelpack::{
    Gpu, Source,
    format::{Configuration, Frame, Value as Lowered},
};
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{
    Custom, Declared,
    python::Value,
    space::{Row, Space},
};
use crate::{
    Error, Result,
    device::{Device, Emulator, Specimen},
    operation::{Candidate, Operation, Shape, describe_shape},
    progress::Progress,
    ptxas::Assembler,
    table,
};

/// The failures in a row after which the fault is taken to be the source's, and not some tunables'.
const PATIENCE: usize = 24;
/// The listed shapes by which configurations are ranked for how much they take.
const PROBED_SHAPES: usize = 32;
/// The warp instructions after which a block of a trial counts as endless.
const STEP_LIMIT: u64 = 1 << 24;
/// A block's registers on every GPU since Kepler, and the unit in which a warp gets them.
const BLOCK_REGISTERS: u32 = 65_536;
const REGISTER_GRAIN: u32 = 256;

/// A configuration is named by its position among those that meet the restrictions.
pub(crate) struct Tuning<'a> {
    custom: &'a Custom,
    declared: &'a Declared,
    gpu: Gpu,
    source: Source,
    assembler: Option<&'a Assembler>,
    /// Each with its configuration, which tells where it is legal without a compiler.
    rows: Vec<(Row, Configuration)>,
    /// Or why it was rejected.
    tried: BTreeMap<usize, Result<Candidate, String>>,
}

impl<'a> Tuning<'a> {
    /// Lists the configurations, and settles the operation's required ones on this GPU.
    pub fn new(
        custom: &'a Custom,
        gpu: Gpu,
        source: Source,
        assembler: Option<&'a Assembler>,
        progress: &Progress,
    ) -> Result<Self> {
        let declared = custom.declared()?;
        let (declaration, scope) = (&declared.declaration, &declared.declaration.scope);
        let Space { rows, is_whole } = match custom.imported(&gpu).filter(|_| source == Source::Imported) {
            Some(imported) => Space {
                rows: imported.rows().filter(|row| declared.permits(row)).cloned().collect(),
                is_whole: true,
            },
            None => Space::new(scope, &declaration.restrictions, &declared.values)?,
        };
        if !is_whole && !rows.is_empty() {
            let (name, count) = (custom.signature(), rows.len());
            progress.note(format_args!(
                "{name}: the space is too large to list, so the search is among a sample of {count}"
            ));
        }
        let configure = |row: Row| {
            let configuration = declaration.configure(
                &declaration.program,
                scope.params(&row),
                &declared.values_of(&row),
                &[],
            );
            configuration
                .map_err(|error| error.at(format_args!("with {}", scope.params(&row))))
                .map(|one| one.map(|one| (row, one)))
        };
        let rows: Vec<_> = rows.into_par_iter().map(configure).collect();
        let rows: Vec<_> = rows.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        if rows.is_empty() {
            return Err(scope.place.error("found no values of the tunables that meet the restrictions, the guards and the limits of a block"));
        }
        let mut tuning = Self { custom, declared, gpu, source, assembler, rows, tried: BTreeMap::new() };
        tuning.replace(&[]).map(|()| tuning)
    }

    /// Rejects configurations that have failed while they were timed, and settles the required ones anew.
    pub fn replace(&mut self, failed: &[&Candidate]) -> Result<()> {
        for outcome in self.tried.values_mut() {
            if outcome.as_ref().is_ok_and(|own| failed.iter().any(|one| one.params() == own.params())) {
                *outcome = Err("it failed on some shape while it was timed".into());
            }
        }
        let required = self.cover()?;
        self.declared.required.lock().unwrap_or_else(PoisonError::into_inner).insert(self.gpu, required);
        Ok(())
    }

    /// The configurations that are legal for a call.
    pub fn legal(&self, frame: &Frame) -> Vec<usize> {
        (0..self.rows.len()).filter(|&index| self.admits(index, frame)).collect()
    }

    /// A configuration's place in the search's space.
    pub fn point(&self, index: usize) -> Vec<table::Value> {
        let cell = |value: &Value| {
            value.as_f64().map_or_else(|| table::Value::Text(value.to_string().into()), table::Value::from)
        };
        self.declared.values_of(&self.rows[index].0)[..self.rows[index].0.len()].iter().map(cell).collect()
    }

    pub fn params(&self, index: usize) -> &str {
        &self.rows[index].1.params
    }

    pub fn is_tried(&self, index: usize) -> bool {
        self.tried.contains_key(&index)
    }

    /// `None` unless [`Tuning::prepare`] has found it to compile and to be right.
    pub fn candidate(&self, index: usize) -> Option<&Candidate> {
        self.tried.get(&index)?.as_ref().ok()
    }

    /// The parameters of each that was rejected, and why.
    pub fn rejected(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tried
            .iter()
            .filter_map(|(&index, outcome)| Some((self.params(index), outcome.as_ref().err()?.as_str())))
    }

    /// Compiles and checks, in parallel, those that have not been tried.
    pub fn prepare(&mut self, indices: &[usize]) -> Result<()> {
        let new = indices.par_iter().with_max_len(1).filter(|index| !self.tried.contains_key(index));
        let outcomes: Vec<_> = new.map(|&index| (index, self.vet(&self.rows[index].0))).collect();
        outcomes.into_iter().try_for_each(|(index, outcome)| self.record(index, outcome))
    }

    /// As `prepare`, and rejects those that the assembler refuses or that have too many registers to launch.
    /// That takes as long again, so it is for the few that may go into the pack.
    pub fn confirm(&mut self, indices: &[usize]) -> Result<()> {
        self.prepare(indices)?;
        let refusal = |&index: &usize| Some((index, self.assemble(self.candidate(index)?).err()?));
        let refusals: Vec<_> = indices.par_iter().with_max_len(1).filter_map(refusal).collect();
        refusals.into_iter().try_for_each(|(index, error)| self.record(index, Err(error)))
    }

    fn admits(&self, index: usize, frame: &Frame) -> bool {
        self.rows[index].1.admit(&mut frame.clone())
    }

    fn record(&mut self, index: usize, outcome: Result<Candidate>) -> Result<()> {
        match outcome {
            Err(error) if error.is_bad_input() => return Err(error),
            outcome => self.tried.insert(index, outcome.map_err(|error| error.to_string())),
        };
        Ok(())
    }

    /// The emulator judges first even where a GPU times: it finds a stray access that a GPU would forgive.
    /// There it leaves races, and kernels that it cannot read, to the GPU.
    fn vet(&self, row: &Row) -> Result<Candidate> {
        let (candidate, tester) = (self.custom.compile(row, &self.gpu)?, self.custom.tester()?);
        let (specimen, mut emulator) = (Specimen::generate(&candidate.recipe), Emulator::new(self.gpu));
        emulator.options.step_limit = STEP_LIMIT;
        if self.source == Source::Measured {
            let reference = tester
                .tests
                .reference
                .iter()
                .flat_map(|(_, kernels)| kernels)
                .map(|kernel| kernel.ptx.as_bytes());
            if !specimen
                .kernels
                .iter()
                .map(|kernel| &kernel.ptx[..])
                .chain(reference)
                .all(|ptx| emulator.can_read(ptx))
            {
                return Ok(candidate);
            }
            emulator.options.hazards = false;
        }
        tester.verify(&specimen, &Device::Emulated(emulator)).map(|_| candidate)
    }

    fn assemble(&self, candidate: &Candidate) -> Result<()> {
        let Some(assembler) = self.assembler else { return Ok(()) };
        let Specimen { configuration, kernels, .. } = Specimen::generate(&candidate.recipe);
        for launch in configuration.launches() {
            let kernel = &kernels[launch.kernel as usize];
            let assembled =
                assembler.assemble(kernel, Assembler::target(kernel.target, self.gpu.capability))?;
            let registers = assembled.map_or(0, |assembled| assembled.registers);
            let threads = launch
                .block
                .iter()
                .map(|extent| if let Lowered::Const(extent) = extent { *extent as u32 } else { 1 });
            let threads: u32 = threads.product();
            if threads.div_ceil(32) * (32 * registers).next_multiple_of(REGISTER_GRAIN) > BLOCK_REGISTERS {
                return Err(Error::failed(format!(
                    "{threads} threads of {registers} registers each do not fit in a block"
                )));
            }
        }
        Ok(())
    }

    /// Working configurations that between them take every listed shape. The first takes as much as any, also
    /// of calls that are misaligned, ragged or far larger, since it is what the pack falls back on.
    fn cover(&mut self) -> Result<Vec<Candidate>> {
        let frame = |shape: &Shape| Some(self.custom.call(shape, &self.gpu).ok()?.frame);
        let shapes = &self.custom.tests.listed;
        let listed: Vec<_> = shapes.iter().filter_map(frame).collect();
        let dimensions = self.custom.interface.dimensions.iter().enumerate();
        let larger = dimensions.filter(|(_, one)| one.compiled.is_none()).filter_map(|(axis, _)| {
            let mut shape = shapes.iter().max_by_key(|shape| shape[axis])?.clone();
            shape[axis] *= 64;
            frame(&shape)
        });
        let mut probes = self.custom.tester()?.awkward_frames(&self.gpu);
        probes.extend(listed.iter().step_by(listed.len() / PROBED_SHAPES + 1).copied().chain(larger));

        // Neighbours tend to fail together, so equals are tried in a mixed order.
        let mut ranking: Vec<usize> = (0..self.rows.len()).collect();
        ranking.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
        ranking.par_sort_by_cached_key(|&index| {
            (
                Reverse(probes.iter().filter(|frame| self.admits(index, frame)).count()),
                self.rows[index].1.guards.len(),
            )
        });
        let mut cover = vec![self.first_that_works(&ranking)?];
        for frame in &listed {
            if !cover.iter().any(|&index| self.admits(index, frame)) {
                let legal: Vec<_> =
                    ranking.iter().copied().filter(|&index| self.admits(index, frame)).collect();
                let shape = describe_shape(self.custom.names, frame);
                if legal.is_empty() {
                    let cause = "its guards, the range of a scalar, or the limits of a grid or of shared memory refuse it";
                    return Err(self
                        .declared
                        .declaration
                        .scope
                        .place
                        .error(format_args!("no configuration takes {shape}: {cause}")));
                }
                cover.push(self.first_that_works(&legal).map_err(|error| error.at(shape))?);
            }
        }
        Ok(cover.into_iter().filter_map(|index| self.candidate(index).cloned()).collect())
    }

    /// `ranking` is not empty. If its best all fail, the rest get a chance too.
    fn first_that_works(&mut self, ranking: &[usize]) -> Result<usize> {
        let (best, rest) = ranking.split_at(ranking.len().min(PATIENCE / 2));
        for &index in best.iter().chain(rest.iter().step_by(rest.len() / (PATIENCE / 2) + 1)) {
            self.confirm(&[index])?;
            if self.candidate(index).is_some() {
                return Ok(index);
            }
        }
        let (count, params) = (self.rejected().count(), self.params(ranking[0]));
        let cause = self.tried[&ranking[0]].as_ref().err().cloned().unwrap_or_default();
        Err(Error::failed(format!(
            "none of the {count} configurations that were tried works; `{params}`: {cause}"
        )))
    }
}
