//! One problem: every contender is checked, and then timed.

use std::{cell::RefCell, collections::BTreeSet};

use kernelpack::{
    Buffer, Plan,
    driver::Launcher,
    format::{Call, operands::PREPARED},
};
use kernelpack_kernels::baseline::Operation as Routine;
use kernelpack_profiles::GpuSpec;

use super::{
    epilogue::Epilogue,
    results::{Contender, Problem, Timed},
    roofline,
    vendor::{Algorithm, CublasLt, Cudnn, Direction},
};
use crate::{
    Error, Result,
    device::{
        Memory, Session, harness,
        harness::{Samples, TimingHarness},
    },
    operation::{Lowered, Operation},
    support::Progress,
};

/// Beyond a cube of side 4,096, one call of the naive kernel takes about a second.
const MOST_BASELINE_FLOP: f64 = (1_u64 << 37) as f64;
/// A library's algorithms get this many samples each, to find the best.
const SCREENING_ROUNDS: usize = 3;

type Queue<'a> = Box<dyn Fn(&[Option<Buffer>]) -> Result<()> + 'a>;

/// What all problems are timed with.
pub(super) struct Comparison<'a> {
    pub session: &'a Session,
    pub cublaslt: Option<CublasLt>,
    pub cudnn: Option<Cudnn>,
    pub roofline: Option<GpuSpec>,
    pub rounds: usize,
    pub epilogue: Option<Epilogue>,
    /// cuDNN makes its tables and transforms its filters in every call, so beside it we do too.
    pub times_preparation: bool,
    pub progress: &'a Progress,
    /// A library that lacks a type refuses every problem of it, and that is told once.
    pub refusals: RefCell<BTreeSet<String>>,
}

/// A contender that is known to run.
struct Runner<'a> {
    configuration: String,
    queue: Queue<'a>,
    mismatch: Option<String>,
}

impl<'a> Runner<'a> {
    /// Fails if it cannot be launched. One with a wrong result can be timed all the same.
    fn check(harness: &TimingHarness, configuration: String, queue: Queue<'a>) -> Result<Self> {
        let _range = NvtxRange::new(&format!("check {configuration}"));
        let mismatch = harness.check(&queue).err().map(|error| error.to_string());
        if mismatch.is_some() {
            harness.race(&[&queue], 1)?;
        }
        Ok(Self { configuration, queue, mismatch })
    }
}

impl Comparison<'_> {
    /// A problem's shape and its epilogue, for a person.
    pub fn describe(&self, operation: &dyn Operation, call: &Call) -> String {
        let epilogue = self.epilogue.map(|epilogue| format!(" epilogue={epilogue}"));
        operation.describe(&call.frame) + &epilogue.unwrap_or_default()
    }

    /// `None`, and a note, if the problem cannot be timed here. `ours` and `baselines` are for its signature.
    pub fn time<'s>(
        &self,
        operation: &dyn Operation,
        call: &Call,
        ours: &Launcher<&'s Session>,
        baselines: &[(Contender, Launcher<&'s Session>)],
    ) -> Result<Option<Problem>> {
        let (signature, shape) = (call.signature, self.describe(operation, call));
        let _range = NvtxRange::new(&format!("{signature} {shape}"));
        let skip = |why: &str| self.progress.note(format_args!("{signature} {shape} is left out: {why}"));
        let Ok(plan) = ours.planner().plan(&Lowered(call)).inspect_err(|error| skip(&error.to_string()))
        else {
            return Ok(None);
        };
        let (flop, bytes) = (operation.flop(call), roofline::bytes(operation, call));
        let (mut contenders, mut plans) = (vec![Contender::Kernelpack], vec![(ours, plan)]);
        for (contender, launcher) in baselines.iter().filter(|_| flop <= Some(MOST_BASELINE_FLOP)) {
            if let Ok(plan) = launcher.planner().plan(&Lowered(call)) {
                contenders.push(*contender);
                plans.push((launcher, plan));
            }
        }
        // A problem that is far too large is refused before its reference is worked out.
        self.session.free_all();
        let fits = roofline::operand_bytes(operation, call).map(|(_, bytes)| bytes).sum::<f64>()
            <= self.session.spare_bytes()? as f64;
        let harness =
            if fits { TimingHarness::new(self.session, &operation.timing_data(call)?)? } else { None };
        let queues = harness.as_ref().map(|harness| harness.contenders(&plans)).transpose()?.flatten();
        let Some((harness, mut queues)) = harness.as_ref().zip(queues) else {
            skip("it does not fit in the GPU's memory");
            return Ok(None);
        };
        if self.times_preparation && plans[0].1.prepared_bytes() > 0 {
            queues[0] = self.with_preparation(ours, &plans[0].1)?;
        }
        let check = |((launcher, plan), queue): (&(&Launcher<_>, Plan), _)| {
            let params = launcher.planner().params(plan.choice()).unwrap_or_default();
            Runner::check(harness, params.into(), queue).map_err(|error| error.at(params))
        };
        let runners = plans.iter().zip(queues).map(check).collect::<Result<Vec<_>>>()?;
        let own = Vec::from_iter(contenders.into_iter().zip(runners));
        let timings = self.race(harness, operation, call, &own)?;
        Ok(Some(Problem { signature: signature.into(), shape, flop, bytes, timings }))
    }

    /// A prepared plan that is prepared anew in each call.
    fn with_preparation<'p>(&self, launcher: &'p Launcher<&Session>, plan: &'p Plan) -> Result<Queue<'p>> {
        let buffer =
            |bytes| self.session.alloc(bytes as u64).map(|address| Buffer::workspace(address, bytes));
        let (prepared, workspace) = (buffer(plan.prepared_bytes())?, buffer(plan.workspace_bytes())?);
        Ok(Box::new(move |operands| {
            let mut operands = operands.to_vec();
            operands.resize(PREPARED.into(), None);
            operands.push(Some(prepared));
            // SAFETY: whoever times a kernel trusts it, and the buffers were allocated as they are described.
            unsafe {
                launcher.launch_preparation(&(), plan, &operands).map_err(Error::failed)?;
                launcher.launch(&(), plan, &operands, Some(workspace)).map_err(Error::failed)
            }
        }))
    }

    /// We take turns with the library. The baselines run apart: they are far slower, and get fewer samples.
    fn race(
        &self,
        harness: &TimingHarness,
        operation: &dyn Operation,
        call: &Call,
        own: &[(Contender, Runner)],
    ) -> Result<Vec<Timed>> {
        let library = match self.library(harness, operation, call) {
            Ok(library) => library,
            Err(error) => {
                // Only a fault on the GPU fails the problem.
                self.session.synchronize().map_err(|_| error.clone())?;
                let refusal = format!("{}: {error}", call.signature);
                if self.refusals.borrow_mut().insert(refusal.clone()) {
                    self.progress.note(refusal);
                }
                Vec::new()
            }
        };
        let all: Vec<_> = [&own[..1], &library, &own[1..]]
            .into_iter()
            .flatten()
            .map(|(who, runner)| (*who, runner))
            .collect();
        let (close, baselines) = all.split_at(1 + library.len());
        let mut results = Vec::new();
        for field in [close].into_iter().chain(baselines.chunks(1)) {
            let names = Vec::from_iter(field.iter().map(|(contender, _)| contender.name()));
            let _range = NvtxRange::new(&names.join(", "));
            let queues: Vec<harness::Contender> =
                field.iter().map(|(_, runner)| &runner.queue as _).collect();
            results.extend(field.iter().copied().zip(harness.race(&queues, self.rounds)?));
        }
        settle_best(&mut results);
        let ours = results[0].1.median_ms();
        Ok(results.iter().map(|(who, samples)| self.figures(operation, call, *who, samples, ours)).collect())
    }

    /// The library's default, and the fastest of its other algorithms if it has any.
    fn library(
        &self,
        harness: &TimingHarness,
        operation: &dyn Operation,
        call: &Call,
    ) -> Result<Vec<(Contender, Runner<'_>)>> {
        let (dtype, cudnn) = (operation.dtype(), [Contender::Cudnn, Contender::CudnnBest]);
        let (names, algorithms) = match (operation.routine(), &self.cublaslt, &self.cudnn) {
            (Some(Routine::Gemm(layout)), Some(library), _) => {
                ([Contender::CublasLt, Contender::CublasLtBest], library.algorithms(call, dtype, layout))
            }
            (Some(Routine::Conv(layout)), _, Some(library)) => {
                (cudnn, library.convolutions(call, dtype, layout, Direction::Forward))
            }
            (Some(Routine::ConvTranspose(layout)), _, Some(library)) => {
                (cudnn, library.convolutions(call, dtype, layout, Direction::BackwardData))
            }
            (Some(Routine::MaxPool(layout)), _, Some(library)) => {
                (cudnn, library.pooling(call, dtype, layout, true))
            }
            (Some(Routine::AvgPool(layout)), _, Some(library)) => {
                (cudnn, library.pooling(call, dtype, layout, false))
            }
            (Some(Routine::Attention), _, Some(library)) => (cudnn, library.attention(call, dtype)),
            (None, ..) | (Some(Routine::Gemm(_)), None, _) => return Ok(Vec::new()),
            (
                Some(
                    Routine::Conv(_)
                    | Routine::ConvTranspose(_)
                    | Routine::MaxPool(_)
                    | Routine::AvgPool(_)
                    | Routine::Attention,
                ),
                _,
                None,
            ) => {
                return Ok(Vec::new());
            }
        };
        let runners = algorithms.and_then(|algorithms| self.screen(harness, algorithms));
        Ok(names.into_iter().zip(runners.map_err(|error| error.at(names[0].name()))?).collect())
    }

    fn screen<'l>(
        &self,
        harness: &TimingHarness,
        mut algorithms: Vec<Algorithm<'l>>,
    ) -> Result<Vec<Runner<'l>>> {
        // The harness's own scratch memory holds what our plan has prepared.
        let spare_bytes = self.session.spare_bytes()? / 2;
        algorithms.retain(|algorithm| algorithm.workspace_bytes <= spare_bytes);
        let workspace =
            self.session.alloc(algorithms.iter().map(|one| one.workspace_bytes).max().unwrap_or(0))?;
        let (mut timed, mut refusal) = (Vec::new(), Error::failed("it has no algorithm for a problem"));
        for Algorithm { name, queue, .. } in algorithms {
            let runner =
                Runner::check(harness, name.clone(), Box::new(move |operands| queue(operands, workspace)));
            match runner.and_then(|runner| {
                Ok((harness.race(&[&runner.queue], SCREENING_ROUNDS)?[0].median_ms(), runner))
            }) {
                Ok(runs) => timed.push(runs),
                // All that follows a fault fails, and none of it is to blame.
                Err(error) if self.session.synchronize().is_err() => return Err(error.at(name)),
                Err(error) => refusal = error,
            }
        }
        timed.get_mut(1..).ok_or(refusal)?.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(timed.into_iter().take(2).map(|(_, runner)| runner).collect())
    }

    fn figures(
        &self,
        operation: &dyn Operation,
        call: &Call,
        (contender, runner): (Contender, &Runner),
        samples: &Samples,
        ours_ms: f64,
    ) -> Timed {
        let median_ms = samples.median_ms();
        let roofline_ms = self.roofline.as_ref().map(|gpu| roofline::roofline_ms(operation, call, gpu));
        Timed {
            contender,
            configuration: runner.configuration.clone(),
            median_ms,
            deviation_ms: samples.deviation_ms(),
            min_ms: samples.min_ms(),
            max_ms: samples.max_ms(),
            samples: samples.count(),
            unstable: samples.is_unstable(),
            tflop_per_s: operation.flop(call).map(|flop| flop * 1e-9 / median_ms),
            gb_per_s: roofline::bytes(operation, call) * 1e-6 / median_ms,
            roofline_share: roofline_ms.map(|least_ms| least_ms / median_ms),
            speedup: median_ms / ours_ms,
            mismatch: runner.mismatch.clone(),
        }
    }
}

/// A library's best is its default, unless the other algorithm has beaten that in the race.
fn settle_best(results: &mut Vec<((Contender, &Runner), Samples)>) {
    let ((contender, runner), samples) = match results.get(1) {
        Some(default @ ((Contender::CublasLt | Contender::Cudnn, _), _)) => default.clone(),
        _ => return,
    };
    let best = if contender == Contender::CublasLt { Contender::CublasLtBest } else { Contender::CudnnBest };
    let other = results.get(2).is_some_and(|((who, _), _)| *who == best).then(|| results.remove(2));
    let faster = other.filter(|(_, other)| other.median_ms() < samples.median_ms());
    results.insert(2, faster.unwrap_or(((best, runner), samples)));
}

/// An NVTX range, which Nsight's timelines show. It costs nothing without a profiler.
struct NvtxRange;

impl NvtxRange {
    fn new(name: &str) -> Self {
        nvtx::range_push!("{}", crate::commands::chart::printable(name));
        Self
    }
}

impl Drop for NvtxRange {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
