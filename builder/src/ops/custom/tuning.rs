//! The candidates of one table. Each is compiled, and compared with the reference, when it is first wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use kernelpack::{
    Gpu, Source,
    format::{Configuration, Frame, Value as Lowered},
};
use rayon::prelude::*;

use super::{
    Custom, Declared,
    coverage::Cover,
    python::Value,
    space::{Row, Space},
    testing::Tester,
};
use crate::{
    Error, Result,
    device::{Device, Emulator, LaunchBundle},
    input::table,
    operation::{Candidate, Operation, Tuning},
    support::{Progress, lock},
    toolchain::ptxas::Assembler,
};

/// The warp instructions after which a block of a trial counts as endless.
const STEP_LIMIT: u64 = 1 << 24;
/// A block's registers on every GPU since Kepler, and the unit in which a warp gets them.
const BLOCK_REGISTERS: u32 = 65_536;
const REGISTER_GRAIN: u32 = 256;

/// A configuration is named by its position among those that meet the restrictions.
pub(super) struct Compiler<'a> {
    pub(super) custom: &'a Custom,
    pub(super) declared: &'a Declared,
    pub(super) gpu: Gpu,
    source: Source,
    assembler: Option<&'a Assembler>,
    /// Each with its configuration, which tells where it is legal without a compiler.
    pub(super) rows: Vec<(Row, Configuration)>,
    /// Or why it was rejected.
    pub(super) tried: BTreeMap<usize, Result<Candidate, String>>,
    /// Those that [`Tuning::confirm`] has looked at.
    confirmed: BTreeSet<usize>,
    /// A call that the required configurations leave out, and why.
    gap: Option<String>,
    progress: &'a Progress,
}

impl<'a> Compiler<'a> {
    /// Lists the configurations, and settles the operation's required ones on this GPU.
    pub fn new(
        custom: &'a Custom,
        gpu: Gpu,
        source: Source,
        assembler: Option<&'a Assembler>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let declared = custom.declared()?;
        let (declaration, scope) = (&declared.declaration, &declared.declaration.scope);
        let Space { rows, is_whole } =
            match declared.imported.get(&gpu).filter(|_| source == Source::Imported) {
                Some(imported) => Space {
                    rows: imported.rows().filter(|row| declared.permits(row, &gpu)).cloned().collect(),
                    is_whole: true,
                },
                None => Space::new(
                    scope,
                    declaration.listing.on(gpu.capability),
                    &declaration.restrictions,
                    &declared.values,
                )?,
            };
        if !is_whole && !rows.is_empty() {
            let (name, count) = (custom.signature(), rows.len());
            progress.note(format_args!(
                "{name}: the space is too large to list, so the search is among a sample of {count}"
            ));
        }
        let first = rows.first().cloned();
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
            let message = "found no values of the tunables that meet the restrictions, the guards and the limits of a block";
            let refused = |row: Row| {
                let guard = declaration.program.failed_guard(&declared.values_of(&row), None)?;
                Some(guard.error(format_args!("{message}; this guard refuses `{}`", scope.params(&row))))
            };
            return Err(first.and_then(refused).unwrap_or_else(|| scope.place.error(message)));
        }
        let (tried, confirmed) = Default::default();
        let mut tuning =
            Self { custom, declared, gpu, source, assembler, rows, tried, confirmed, gap: None, progress };
        tuning.replace(&[]).map(|()| tuning)
    }

    /// Once it is compiled, its own shared memory counts too.
    pub(super) fn admits(&self, index: usize, frame: &Frame) -> bool {
        self.candidate(index)
            .map_or(&self.rows[index].1, |one| &one.recipe.configuration)
            .admit(&mut frame.clone())
    }

    fn record(&mut self, index: usize, outcome: Result<Candidate>) -> Result<()> {
        match outcome {
            Err(error) if error.is_bad_input() => return Err(error),
            outcome => self.tried.insert(index, outcome.map_err(|error| error.to_string())),
        };
        Ok(())
    }

    /// Does something for each of some configurations, in parallel, and says how far it is.
    fn each<T: Send>(&self, doing: &str, indices: &[usize], work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let (started, signature) = (AtomicUsize::new(1), self.custom.signature());
        let one = |&index: &usize| {
            let (number, params) = (started.fetch_add(1, Relaxed), self.params(index));
            self.progress
                .working_on(format_args!("{signature}: {doing} {number} of {}, {params}", indices.len()));
            work(index)
        };
        indices.par_iter().with_max_len(1).map(one).collect()
    }

    fn vet(&self, row: &Row) -> Result<Candidate> {
        let candidate = self.custom.compile(row, &self.gpu)?;
        self.emulate(&candidate, Tester::verify_small).map(|()| candidate)
    }

    /// The emulator judges first even where a GPU times: it finds a stray access that a GPU would forgive.
    /// There it leaves races, and kernels that it cannot read, to the GPU.
    fn emulate(
        &self,
        candidate: &Candidate,
        verify: fn(&Tester, &LaunchBundle, &Device) -> Result<usize>,
    ) -> Result<()> {
        let (tester, bundle) = (self.custom.tester()?, LaunchBundle::generate(&candidate.recipe));
        if tester.is_unverified(&bundle.ptx(), &self.gpu) {
            return Ok(());
        }
        let mut emulator = Emulator::new(self.gpu);
        emulator.options.step_limit = STEP_LIMIT;
        if self.source == Source::Measured {
            if tester.check_emulated(&bundle.ptx(), &emulator).is_err() {
                return Ok(());
            }
            emulator.options.hazards = false;
        }
        verify(tester, &bundle, &Device::Emulated(emulator)).map(drop)
    }

    fn assemble(&self, candidate: &Candidate) -> Result<()> {
        let Some(assembler) = self.assembler else { return Ok(()) };
        let LaunchBundle { configuration, kernels, .. } = LaunchBundle::generate(&candidate.recipe);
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
}

impl Tuning for Compiler<'_> {
    fn replace(&mut self, failed: &[&Candidate]) -> Result<()> {
        for outcome in self.tried.values_mut() {
            if outcome.as_ref().is_ok_and(|own| failed.iter().any(|one| one.params() == own.params())) {
                *outcome = Err("it failed on some shape while it was timed".into());
            }
        }
        let Cover { kept, gap } = self.cover()?;
        let required = kept.into_iter().filter_map(|index| self.candidate(index).cloned()).collect();
        self.gap = gap;
        lock(&self.declared.required).insert(self.gpu, required);
        Ok(())
    }

    fn caveats(&self, pool: &[Candidate], max_kernels: usize) -> Result<Vec<String>> {
        let required = lock(&self.declared.required);
        let kernels = required.values().flatten().map(Candidate::kernel).collect::<BTreeSet<_>>().len();
        let over = (kernels > max_kernels).then(|| {
            format!("it keeps at least {kernels} kernels, though `max_kernels` allows {max_kernels}: for some sizes, each is the only one that is legal")
        });
        let gap = self.gap.as_ref().map(|gap| format!("the pack will refuse some calls, such as {gap}"));
        let bundles: Vec<_> = pool.iter().map(|one| LaunchBundle::generate(&one.recipe)).collect();
        let is_unverified = |bundle: &&LaunchBundle| self.custom.is_unverified(&bundle.ptx(), &self.gpu);
        let untimed = bundles.iter().find(is_unverified).filter(|_| self.source == Source::Emulated).map(|_| {
            "what the emulator cannot run is not timed either, and counts as a second; tune on a GPU, or import timings".into()
        });
        Ok(over.into_iter().chain(gap).chain(untimed).chain(self.custom.caveats(&bundles)?).collect())
    }

    fn find(&self, params: &str) -> Option<usize> {
        self.rows.iter().position(|(_, configuration)| configuration.params == params)
    }

    fn legal(&self, frame: &Frame) -> Vec<usize> {
        let mut legal: Vec<_> = (0..self.rows.len()).filter(|&index| self.admits(index, frame)).collect();
        // As Triton would, a search takes each configuration with as much assumed as the call allows.
        if let Some(last) = self.declared.declaration.scope.divisibility() {
            legal.dedup_by_key(|index| &self.rows[*index].0[..last]);
        }
        legal
    }

    fn point(&self, index: usize) -> Vec<table::Value> {
        let cell = |value: &Value| {
            value.as_f64().map_or_else(|| table::Value::Text(value.to_string().into()), table::Value::from)
        };
        self.declared.values_of(&self.rows[index].0)[..self.rows[index].0.len()].iter().map(cell).collect()
    }

    fn params(&self, index: usize) -> &str {
        &self.rows[index].1.params
    }

    fn is_tried(&self, index: usize) -> bool {
        self.tried.contains_key(&index)
    }

    fn candidate(&self, index: usize) -> Option<&Candidate> {
        self.tried.get(&index)?.as_ref().ok()
    }

    fn rejected(&self) -> Vec<(&str, &str)> {
        self.tried
            .iter()
            .filter_map(|(&index, outcome)| Some((self.params(index), outcome.as_ref().err()?.as_str())))
            .collect()
    }

    fn prepare(&mut self, indices: &[usize]) -> Result<()> {
        let new: Vec<_> = indices.iter().copied().filter(|index| !self.is_tried(*index)).collect();
        let outcomes = self.each("compiling", &new, |index| (index, self.vet(&self.rows[index].0)));
        outcomes.into_iter().try_for_each(|(index, outcome)| self.record(index, outcome))
    }

    fn confirm(&mut self, indices: &[usize]) -> Result<()> {
        self.prepare(indices)?;
        let new: Vec<_> = indices.iter().copied().filter(|&index| self.confirmed.insert(index)).collect();
        let refusal = |index: usize| {
            let candidate = self.candidate(index)?;
            let outcome =
                self.assemble(candidate).and_then(|()| self.emulate(candidate, Tester::verify_large));
            Some((index, outcome.err()?))
        };
        let refusals = self.each("checking", &new, refusal);
        refusals.into_iter().flatten().try_for_each(|(index, error)| self.record(index, Err(error)))
    }
}
