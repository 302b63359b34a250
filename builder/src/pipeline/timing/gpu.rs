//! Timings from an attached GPU, whatever the candidates do to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use kernelpack::{
    Source,
    format::{Argument, Call, Step, Value},
};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use super::{
    Ahead, GpuWorker, Model, Outcome, Record, Request, Timer, from_ms,
    service::{Order, Reply},
    worker::Answer,
};
use crate::{
    Error, Result,
    device::{LaunchBundle, harness::Samples},
    operation::{Candidate, Operation},
    support::{Digest, Progress},
};

/// A call that takes so many times its rival's time, or else its estimate, on top of the timeout, has hung.
const HUNG_RATIO: f64 = 100.0;
/// With neither to go by, the timeout is this many times as long.
const BLIND_TIMEOUTS: u32 = 4;
/// Or the table's longest wait so far, if that is longer: a busy host is slow, and the stand-in slower than its clock.
const LONGEST_WAITS: u32 = 4;
/// Once this many of a kernel's candidates have each cost a worker, the others are not tried, unless no
/// table can do without that kernel.
const MOST_FATAL_FAILURES: usize = 2;

pub(super) struct GpuTimer<'t, 'a> {
    pub operation: &'t dyn Operation,
    pub worker: &'t mut GpuWorker<'a>,
    /// Without one, the driver compiles the PTX.
    pub ahead: Option<Ahead<'t>>,
    pub model: Model<'t>,
    pub timeout: Duration,
    /// The end of the table's time.
    pub deadline: Option<Instant>,
    /// For an order that was carried out.
    pub longest_wait: Duration,
    pub progress: &'t Progress,
    /// The parameters of those that have failed. One that cost a worker has its kernel, and does not run again.
    pub failed: BTreeMap<String, Option<KernelId>>,
    /// By parameters, those of the request at hand that are yet to be loaded.
    pub packs: BTreeMap<String, Result<Vec<u8>>>,
}

impl GpuTimer<'_, '_> {
    /// Makes packs with nothing but one candidate. That takes longer than timing a short call does.
    fn packer(&self) -> impl Fn(&Candidate) -> Result<Vec<u8>> + Sync {
        let (Self { operation, ahead, progress, .. }, gpu) = (self, self.worker.attached.gpu());
        move |candidate| {
            let mut bundle = LaunchBundle::generate(&candidate.recipe);
            if let Some(ahead) = ahead {
                for (id, kernel) in candidate.recipe.kernels.iter().zip(&mut bundle.kernels) {
                    ahead.add_cubin(id, kernel, progress)?;
                }
            }
            Ok(bundle.planner(operation.signature(), operation.contract(), gpu)?.packs()[0]
                .as_bytes()
                .to_vec())
        }
    }

    /// Makes, side by side, the packs that the worker lacks and that need not wait for the assembler.
    fn pack_ahead<'c>(&mut self, candidates: impl Iterator<Item = &'c Candidate>) {
        let has_cubin = |kernel| self.ahead.as_ref().is_none_or(|ahead| ahead.has_cubin(kernel));
        let is_due = |one: &&'c Candidate| {
            self.worker.id(one.params()).is_none() && one.recipe.kernels.iter().all(has_cubin)
        };
        let (due, pack) = (Vec::from_iter(candidates.filter(is_due)), self.packer());
        let packs = due.into_par_iter().map(move |one| (one.params().to_owned(), pack(one))).collect();
        self.packs = packs;
    }

    /// Does nothing if the worker has the candidate already.
    fn load(&mut self, candidate: &Candidate) -> Answer {
        if self.worker.id(candidate.params()).is_some() {
            return Ok(Ok(Reply::Done));
        }
        match self.packs.remove(candidate.params()).unwrap_or_else(|| self.packer()(candidate)) {
            Ok(pack) => self.worker.load(candidate.params(), pack),
            Err(error) => Ok(Ok(Reply::Failed { cause: error.to_string(), is_fatal: false })),
        }
    }

    /// Gives the worker the call and the candidates that it lacks, and then the order.
    fn attempt(&mut self, request: &Request, order: &dyn Fn(Vec<u32>) -> Order) -> Answer {
        self.worker.make_room(
            request.candidates.iter().filter(|one| self.worker.id(one.params()).is_none()).count(),
        )?;
        match self.worker.stage(request.call, || self.operation.timing_data(request.call))? {
            Ok(Reply::Done) => {}
            Ok(Reply::Failed { cause, .. }) => return Err(Error::failed(cause).at("cannot set up a call")),
            other => return Ok(other),
        }

        for candidate in &request.candidates {
            match self.load(candidate)? {
                Ok(Reply::Done) => {}
                other => return Ok(other),
            }
        }
        let ids = request.candidates.iter().filter_map(|one| self.worker.id(one.params())).collect();
        let started = Instant::now();
        let answer = self.worker.ask(order(ids), self.patience(request))?;
        if answer.is_ok() {
            self.longest_wait = self.longest_wait.max(started.elapsed() / request.candidates.len() as u32);
        }
        Ok(answer)
    }

    /// How long a request may take before it has hung.
    fn patience(&self, Request { call, candidates, rival_ms }: &Request) -> Duration {
        let is_real = self.worker.attached.source() == Source::Measured;
        let estimate_ms = || *self.model.estimates(&call.frame, candidates).first().filter(|_| is_real)?;
        let (timeout, call_ms) = match rival_ms.or_else(estimate_ms) {
            Some(call_ms) => (self.timeout, call_ms),
            None => (self.timeout * BLIND_TIMEOUTS, 0.0),
        };
        let each = Duration::from_secs_f64(HUNG_RATIO * call_ms / 1e3).max(self.longest_wait * LONGEST_WAITS);
        timeout + each * candidates.len() as u32
    }

    /// A hang or a crash is tried once more: a scheduler's signal or a paused machine looks just the same.
    fn run(&mut self, request: &Request, order: &dyn Fn(Vec<u32>) -> Order) -> Result<Reply> {
        let mut answer = self.attempt(request, order)?;
        if let Err(loss) = &answer {
            self.progress
                .note(format_args!("{}: {loss}; trying again with a new worker", self.describe(request)));
            answer = self.attempt(request, order)?;
        }
        Ok(answer.unwrap_or_else(|loss| Reply::Failed { cause: loss.to_string(), is_fatal: true }))
    }

    fn describe(&self, request: &Request) -> String {
        let params: Vec<_> = request.candidates.iter().map(|one| format!("`{}`", one.params())).collect();
        format!("{} on {}", params.join(" and "), self.operation.names().describe(&request.call.frame))
    }

    fn screen(
        &mut self,
        call: &Call,
        candidate: &Candidate,
        rival_ms: Option<f64>,
    ) -> Result<Option<Outcome>> {
        let fatal_failures =
            self.failed.values().filter(|kernel| kernel.as_ref() == Some(candidate.kernel())).count();
        let required = || self.operation.required(&self.worker.attached.gpu());
        let is_general = || required().first().is_some_and(|general| general.kernel() == candidate.kernel());
        let is_required = || required().iter().any(|one| one.params() == candidate.params());
        if fatal_failures >= MOST_FATAL_FAILURES && !is_general()
            || matches!(self.failed.get(candidate.params()), Some(Some(_)))
            || self.is_late() && !is_required()
        {
            return Ok(None);
        }
        let request = Request { call, candidates: vec![candidate], rival_ms };
        match self.run(&request, &|ids| Order::Screen { id: ids[0], rival_ms })? {
            Reply::Found(samples) => Ok(samples.first().map(outcome)),
            Reply::NoRoom | Reply::Done => Ok(None),
            Reply::Failed { cause, is_fatal } => {
                let fatal_kernel = is_fatal.then_some(*candidate.kernel());
                if self.failed.insert(candidate.params().to_owned(), fatal_kernel).is_none() {
                    self.progress.note(format_args!("{} failed: {cause}", self.describe(&request)));
                }
                Ok(Some(Outcome { time: None, spread: None, cause: Some(cause) }))
            }
        }
    }
}

/// Names what a candidate launches for a call. On one shape, several of a kernel's rules for splitting a sum come
/// to the same, and those are timed once.
fn launches(candidate: &Candidate, call: &Call) -> (Vec<KernelId>, Digest) {
    let (mut frame, configuration) = (call.frame, &candidate.recipe.configuration);
    configuration.admit(&mut frame);
    let mut steps: Vec<Step> =
        configuration.preparation.iter().chain(&configuration.steps).cloned().collect();
    let mut kernels = Vec::new();
    let settle = |value: &mut Value| *value = frame.get(*value).into();
    steps.retain_mut(|step| {
        let launch = match step {
            Step::Launch(launch) => launch,
            Step::Zero(start, bytes) => {
                [&mut start.offset_bytes, bytes].into_iter().for_each(settle);
                return true;
            }
            Step::ZeroWorkspace(bytes) => {
                settle(bytes);
                return true;
            }
        };
        launch.grid.iter_mut().chain(&mut launch.block).chain([&mut launch.shared_bytes]).for_each(settle);
        launch.attributes.iter_mut().flat_map(|attribute| attribute.values_mut()).for_each(settle);
        for argument in &mut launch.arguments {
            match argument {
                Argument::Int32(value) | Argument::Int64(value) | Argument::Bits(value, _) => settle(value),
                Argument::Pointer(pointer) => settle(&mut pointer.offset_bytes),
                Argument::TensorMap(map) => map.values_mut().for_each(settle),
                Argument::ScalarF32(_) | Argument::ScalarF64(_) | Argument::Struct { .. } => {}
            }
        }
        let runs = !launch.grid.contains(&Value::Const(0));
        kernels.extend(runs.then(|| candidate.recipe.kernels[launch.kernel as usize]));
        runs
    });
    (kernels, Digest::of(&steps))
}

fn outcome(samples: &Samples) -> Outcome {
    Outcome { time: from_ms(samples.median_ms()), spread: Some(samples.spread()), cause: None }
}

impl Timer for GpuTimer<'_, '_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("device".into(), self.worker.attached.name().to_owned()),
            ("driver".into(), self.worker.attached.driver_version()),
            ("assembler".into(), self.ahead.as_ref().map_or("the driver's", Ahead::version).to_owned()),
        ])
    }

    fn foresee(&mut self, kernels: &[KernelId]) {
        if let Some(ahead) = &mut self.ahead {
            ahead.foresee(kernels.iter().copied());
        }
    }

    fn is_ready(&mut self, kernel: &KernelId, may_wait: bool) -> bool {
        if !may_wait {
            return self.ahead.as_ref().is_some_and(|ahead| ahead.has_cubin(kernel));
        }
        self.foresee(&[*kernel]);
        // Without a cubin, it is the load that compiles. What goes wrong here does so again when it is timed.
        let family = self.operation.family(kernel, &self.worker.attached.gpu());
        family.first().is_some_and(|first| self.load(first).is_ok())
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        for (index, request) in requests.iter().enumerate() {
            let kernels = request.candidates.iter().flat_map(|candidate| &candidate.recipe.kernels);
            self.foresee(&kernels.copied().collect::<Vec<_>>());
            let (mut outcomes, mut twins, mut rival_ms) = (Vec::new(), BTreeMap::new(), request.rival_ms);
            let all: Vec<_> =
                request.candidates.par_iter().map(|one| (*one, launches(one, request.call))).collect();
            let mut seen = BTreeSet::new();
            self.pack_ahead(all.iter().filter(|(_, launches)| seen.insert(launches)).map(|(one, _)| *one));
            let finished = all.iter().try_for_each(|(candidate, launches)| {
                let twin: &mut Option<Outcome> = twins.entry(launches).or_default();
                if twin.is_none() {
                    *twin = self.screen(request.call, candidate, rival_ms)?;
                }
                let outcome = twin.clone();
                let milliseconds = outcome.as_ref().and_then(|one| one.time).map(|ns| ns.get() as f64 / 1e6);
                rival_ms = rival_ms.into_iter().chain(milliseconds).reduce(f64::min);
                outcomes.push(outcome);
                Ok(())
            });
            record(index, &outcomes).and(finished)?;
        }
        Ok(())
    }

    fn race(&mut self, request: &Request) -> Result<Option<Vec<Outcome>>> {
        match self.run(request, &|ids| Order::Race { ids })? {
            Reply::Found(samples) => Ok(Some(samples.iter().map(outcome).collect())),
            Reply::NoRoom | Reply::Done => Ok(None),
            // One of them fails only now and then. There is no telling which, and none is worth the risk.
            Reply::Failed { cause, .. } => {
                self.progress.note(format_args!("one of {} failed: {cause}", self.describe(request)));
                let cause = Some(format!("it or another finalist failed: {cause}"));
                Ok(Some(vec![Outcome { time: None, spread: None, cause }; request.candidates.len()]))
            }
        }
    }
}
