//! Times a pack on the attached GPU, beside NVIDIA's libraries and two textbook kernels.
//!
//! All contenders run on one [`TimingHarness`](crate::device::harness::TimingHarness), so they get the same data, the same check and the
//! same method as a sweep's candidates.

mod comparison;
mod epilogue;
mod order;
mod print;
mod results;
mod roofline;
mod shapes;
mod twins;
mod vendor;

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    path::PathBuf,
    slice,
    time::{Duration, Instant},
};

use kernelpack::{
    Gpu, Pack, Planner, Source,
    driver::Launcher,
    format::{Call, Configuration, Filter, Var},
};
use kernelpack_kernels::baseline::{self, Kernel};
use kernelpack_profiles::GpuSpec;
use serde::{Deserialize, Serialize};

use self::{
    comparison::Comparison,
    order::KnownShapes,
    vendor::{CublasLt, Cudnn, Folders},
};
pub use self::{
    epilogue::Epilogue,
    print::{Drafts, Format},
    results::{Benchmark, Contender, Problem, Speedup, Timed},
    shapes::Lists,
};
use crate::{
    Error, Result,
    device::{Attached, LaunchBundle, Session},
    input::gpu::properties,
    operation::{Lowered, Operation, Shape},
    ops,
    pack::dispatch,
    support::Progress,
};

/// A signature is given up after this many of its problems have failed to run.
const MOST_FAULTS: usize = 3;

/// What a pack is timed beside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Rival {
    /// cuBLASLt and cuDNN
    Vendor,
    /// The pack's own half-precision GEMM, beside a quantised, scaled or grouped one
    Plain,
    /// Tiles of 16 by 16 in shared memory
    Tiled,
    /// A thread for each output, or the reference of a user's operation
    Naive,
    /// Nothing
    None,
}

/// What is timed, and for how long.
#[derive(Clone, Debug)]
pub struct Options {
    /// Built-in suites, or the paths of CSV files. Without these, `gemms` and `sizes`, each table's own samples.
    pub suites: Vec<String>,
    /// The m, n, k and batch of further products.
    pub gemms: Vec<[usize; 4]>,
    /// Problems of users' operations, each with a size for every dimension.
    pub sizes: Vec<Vec<u32>>,
    /// As in a [`Filter`].
    pub signatures: Vec<String>,
    /// One configuration, in place of the pack's choice.
    pub params: Option<String>,
    /// What every call does after its sums. Signatures that cannot are left out.
    pub epilogue: Option<Epilogue>,
    /// The rivals.
    pub against: Vec<Rival>,
    /// The only folders to look for the libraries in, if there are any.
    pub libraries: Vec<PathBuf>,
    /// The GPU's peaks. By default, those of the built-in GPU that it is.
    pub roofline: Option<GpuSpec>,
    /// Samples of each contender. Long calls get fewer, and unstable ones more.
    pub rounds: usize,
    /// The most shapes of one signature.
    pub max_problems: usize,
    /// No problem starts after this, except the first.
    pub time_limit: Option<Duration>,
}

/// One signature, and its shapes.
struct Workload {
    operation: Box<dyn Operation>,
    configurations: Vec<Configuration>,
    /// With their weights.
    shapes: Vec<(Shape, f64)>,
}

/// A signature's calls, and what launches them.
struct Series<'a> {
    workload: &'a Workload,
    calls: Vec<Call>,
    /// In place of the pack's.
    own: Option<Launcher<&'a Session>>,
    baselines: Vec<(Contender, Launcher<&'a Session>)>,
}

/// How far a run has got. A kernel's fault ruins the GPU for its process, and another can go on from here.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    turns_taken: usize,
    elapsed: Duration,
    /// By series and call.
    problems: Vec<((usize, usize), Problem)>,
    /// Each with its series.
    faults: Vec<(usize, String)>,
}

/// Runs the benchmark from a checkpoint, and updates the `drafts` as it goes. It returns another checkpoint if a
/// fault stops it short.
pub fn bench(
    pack: &Pack,
    options: &Options,
    mut run: Checkpoint,
    drafts: &Drafts,
    progress: &Progress,
) -> Result<(Benchmark, Option<Checkpoint>)> {
    let (start, workloads) = (Instant::now(), workloads(pack, options, progress)?);
    let attached = Attached::open().map_err(|error| error.at("there is no GPU to benchmark on"))?;
    let (session, gpu) = (attached.session()?, attached.gpu());
    let launcher =
        Launcher::new(Planner::on_demand(slice::from_ref(pack), gpu).map_err(Error::failed)?, &session);
    let all_series = all_series(&workloads, launcher.planner(), &session, options, progress)?;
    let (comparison, mut environment) = comparison(&attached, &session, &all_series, options, progress);
    environment.insert("pack", format!("its match with the GPU is {}", launcher.planner().gpu_match()));
    let (turns, source) = (turns(&all_series, options.max_problems)?, attached.source());
    let results = |run: &Checkpoint| run.results(source, &environment, turns.len());

    progress.stage("Timing", turns.len().saturating_sub(run.turns_taken));
    while let Some(&(series, call)) = turns.get(run.turns_taken) {
        if run.turns_taken > 0
            && options.time_limit.is_some_and(|limit| run.elapsed + start.elapsed() >= limit)
        {
            progress
                .note(format_args!("the time limit leaves out {} problems", turns.len() - run.turns_taken));
            break;
        }
        run.turns_taken += 1;
        if run.faults.iter().filter(|fault| fault.0 == series).count() >= MOST_FAULTS {
            continue;
        }
        let Series { workload, calls, own, baselines } = &all_series[series];
        let name =
            format!("{} {}", calls[call].signature, comparison.describe(&*workload.operation, &calls[call]));
        progress.working_on(&name);
        drafts.update(Benchmark { fault: Some(format!("{name}: the run stopped here")), ..results(&run) });
        let ours = own.as_ref().unwrap_or(&launcher);
        let twins = workload.operation.twins(&calls[call]);
        let timed =
            comparison.time(&*workload.operation, &calls[call], ours, baselines).and_then(|mut problem| {
                if let Some((problem, twins)) = problem.as_mut().zip(twins) {
                    problem.timings.extend(comparison.time_twins(
                        twins,
                        &options.against,
                        &launcher,
                        problem.timings[0].median_ms,
                    )?);
                }
                Ok(problem)
            });
        match timed.and_then(|problem| session.synchronize().map(|()| problem)) {
            Ok(Some(problem)) => {
                progress.note(format_args!("{problem} ({source})"));
                run.problems.push(((series, call), problem));
            }
            Ok(None) => {}
            Err(error) => {
                progress.note(format_args!("FAILED {name}: {error}"));
                run.faults.push((series, error.at(name).to_string()));
                if session.synchronize().is_err() && run.turns_taken < turns.len() {
                    run.elapsed += start.elapsed();
                    drafts.update(results(&run));
                    return Ok((results(&run), Some(run)));
                }
            }
        }
        progress.step();
    }
    Ok((results(&run), None))
}

impl Checkpoint {
    fn results(
        &self,
        source: Source,
        environment: &BTreeMap<&'static str, String>,
        turns: usize,
    ) -> Benchmark {
        let in_order: BTreeMap<_, _> = self.problems.iter().cloned().collect();
        let problems: Vec<_> = in_order.into_values().collect();
        let faults: Vec<_> = self.faults.iter().map(|(_, fault)| fault.clone()).collect();
        Benchmark {
            timing_source: source,
            environment: environment.clone(),
            speedups: results::speedups(&problems),
            left_out: turns.saturating_sub(problems.len()),
            problems,
            fault: faults.first().cloned(),
            faults,
        }
    }
}

/// The series and the call of each problem, in the order of the run.
fn turns(all_series: &[Series], max_problems: usize) -> Result<Vec<(usize, usize)>> {
    let (known, mut rankings) = (KnownShapes::new()?, Vec::new());
    for Series { workload, calls, .. } in all_series {
        let ranking = known.rank(workload, calls)?;
        rankings.push((&*workload.operation, ranking.into_iter().take(max_problems).collect()));
    }
    Ok(order::interleave(&rankings))
}

/// All that can be wrong with the input is found here, before a GPU is looked for.
fn workloads(pack: &Pack, options: &Options, progress: &Progress) -> Result<Vec<Workload>> {
    let (lists, contents) =
        (Lists::read(&options.suites, &options.gemms)?, dispatch::contents(pack).map_err(Error::input)?);
    lists.notes().for_each(|note| progress.note(note));
    let filter = options.signatures.iter().fold(Filter::default(), Filter::signature);
    // The first of a signature's tables gives the samples, and all give configurations.
    let mut tables = BTreeMap::<&str, (_, Vec<_>)>::new();
    for (signature, _, table) in contents.tables.iter().filter(|(signature, ..)| filter.takes(signature, ""))
    {
        let (_, configurations) = tables.entry(signature).or_insert((&table.evidence.samples, Vec::new()));
        configurations.extend(table.configurations.iter().cloned());
    }
    if tables.is_empty() {
        let named = contents
            .tables
            .iter()
            .map(|(signature, gpu, _)| (&**signature, &*contents.gpus[usize::from(*gpu)].name));
        return Err(Error::input(Filter::refusal(named)));
    }
    let mut workloads = Vec::new();
    for (signature, (samples, configurations)) in tables {
        let Ok(operation) = ops::for_table(pack, signature).inspect_err(|error| progress.note(error)) else {
            continue;
        };
        let own = options.sizes.iter().filter_map(|sizes| Some((operation.shape_of_sizes(sizes)?, 1.0)));
        let shapes: Vec<_> = match lists.is_empty() && options.sizes.is_empty() {
            true => samples.iter().map(|sample| (sample.shape.clone(), sample.weight.into())).collect(),
            false => lists.for_any(&*operation)?.into_iter().chain(own).collect(),
        };
        match options.epilogue.map_or(Ok(()), |epilogue| epilogue.check(&*operation)) {
            _ if shapes.is_empty() => {}
            Ok(()) => workloads.push(Workload { operation, configurations, shapes }),
            Err(error) => progress.note(format_args!("{signature} is left out: {error}")),
        }
    }
    if workloads.is_empty() {
        return Err(Error::input("none of the shapes is for a signature of the pack that was asked for"));
    }
    Ok(workloads)
}

fn all_series<'a>(
    workloads: &'a [Workload],
    planner: &Planner,
    session: &'a Session,
    options: &Options,
    progress: &Progress,
) -> Result<Vec<Series<'a>>> {
    let (gpu, mut all_series, mut refusal) = (planner.gpu(), Vec::new(), None);
    for workload in workloads {
        let calls = workload.calls(options.epilogue, &gpu)?;
        if calls.iter().any(|call| workload.operation.flop(call) == Some(0.0)) {
            return Err(Error::input("a shape with a size of 0 has nothing to time"));
        }
        let launcher =
            |bundle: LaunchBundle| bundle.planner_for(&calls[0], gpu).map(|own| Launcher::new(own, session));
        let own =
            options.params.as_deref().map(|params| workload.bundle(params.trim(), &planner.packs()[0], &gpu));
        let own = match (own.transpose(), planner.plan(&Lowered(&calls[0]))) {
            (Err(error), _) => {
                refusal = refusal.or(Some(error.at("--params")));
                continue;
            }
            (Ok(None), Err(error @ kernelpack::Error::UnknownSignature { .. })) => {
                progress.note(error);
                continue;
            }
            (Ok(own), _) => own.map(launcher).transpose()?,
        };
        let baselines =
            workload.baselines(options)?.into_iter().map(|(who, bundle)| Ok((who, launcher(bundle)?)));
        let baselines = baselines.collect::<Result<_>>()?;
        all_series.push(Series { workload, calls, own, baselines });
    }
    refusal.filter(|_| all_series.is_empty()).map_or(Ok(all_series), Err)
}

impl Workload {
    fn calls(&self, epilogue: Option<Epilogue>, gpu: &Gpu) -> Result<Vec<Call>> {
        let call = |(shape, _): &(Shape, f64)| {
            let plain = self.operation.call(shape, gpu)?;
            epilogue.map_or(Ok(plain), |epilogue| epilogue.fuse(&*self.operation, plain))
        };
        self.shapes.iter().map(call).collect()
    }

    /// A configuration of the pack or, failing that, one that is generated.
    fn bundle(&self, params: &str, pack: &Pack, gpu: &Gpu) -> Result<LaunchBundle> {
        let packed = |params: &str| self.configurations.iter().find(|one| one.params == params);
        if let Some(configuration) = packed(params) {
            return LaunchBundle::extract(pack, configuration);
        }
        let candidate = self.operation.candidate(params, gpu)?;
        match packed(candidate.params()) {
            Some(packed) => LaunchBundle::extract(pack, packed),
            None => Ok(LaunchBundle::generate(&candidate.recipe)),
        }
    }

    /// They have no epilogue.
    fn baselines(&self, options: &Options) -> Result<Vec<(Contender, LaunchBundle)>> {
        let (dtype, operation) = (self.operation.dtype(), self.operation.routine());
        let wanted =
            |rival| operation.filter(|_| options.against.contains(&rival) && options.epilogue.is_none());
        let tiled = wanted(Rival::Tiled)
            .and_then(|operation| Some((Contender::Tiled, Kernel::tiled(operation, dtype)?)));
        let naive = wanted(Rival::Naive)
            .and_then(|operation| Some((Contender::Naive, Kernel::naive(operation, dtype)?)));
        let generated = tiled
            .into_iter()
            .chain(naive)
            .map(|(who, kernel)| (who, LaunchBundle::generate(&kernel.recipe())));
        let plain = self.operation.plain_kernel()?.filter(|_| options.against.contains(&Rival::Naive));
        Ok(generated.chain(plain.map(|bundle| (Contender::Naive, bundle))).collect())
    }
}

/// Opens the libraries that the calls need, and describes all that the timings depend on.
fn comparison<'a>(
    attached: &Attached,
    session: &'a Session,
    all_series: &[Series],
    options: &Options,
    progress: &'a Progress,
) -> (Comparison<'a>, BTreeMap<&'static str, String>) {
    let roofline = options.roofline.clone().or_else(|| built_in(attached));
    let is_needed = |for_gemm: bool| {
        let routine = |Series { workload, calls, .. }: &Series| match workload.operation.twins(&calls[0]) {
            Some(twins) => twins.vendor.routine(),
            None => workload.operation.routine(),
        };
        let mut operations = all_series.iter().filter_map(routine);
        options.against.contains(&Rival::Vendor)
            && operations.any(|operation| matches!(operation, baseline::Operation::Gemm(_)) == for_gemm)
    };
    let (folders, driver) = (LazyCell::new(|| Folders::new(&options.libraries)), attached.driver_version());
    let driver_major = driver.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0);
    let cublaslt = is_needed(true).then(|| CublasLt::open(&folders, session, driver_major));
    let cudnn = is_needed(false).then(|| Cudnn::open(&folders, session));

    let peaks =
        |gpu: &GpuSpec| format!("{} at {} MHz and {} GB/s", gpu.name, gpu.clock_mhz, gpu.dram_gb_per_s);
    let mut environment = BTreeMap::from([
        ("GPU", attached.name().to_owned()),
        ("driver", format!("CUDA {driver}")),
        (
            "roofline",
            roofline.as_ref().map_or("unknown; give --gpu what `kernelpack probe` writes".into(), peaks),
        ),
    ]);
    let status = |version: Result<&String, &Error>| version.map_or_else(Error::to_string, String::clone);
    environment
        .extend(cublaslt.iter().map(|opened| ("cuBLASLt", status(opened.as_ref().map(|one| &one.version)))));
    environment.extend(cudnn.iter().map(|opened| ("cuDNN", status(opened.as_ref().map(|one| &one.version)))));
    let (cublaslt, cudnn) = (cublaslt.and_then(Result::ok), cudnn.and_then(Result::ok));
    let paths = cublaslt.iter().map(|one| &one.path).chain(cudnn.iter().map(|one| &one.path));
    let paths: Vec<_> = paths.map(|path| path.display().to_string()).collect();
    environment.extend((!paths.is_empty()).then(|| ("libraries", paths.join(", "))));
    let times_preparation = options.against.contains(&Rival::Vendor);
    if all_series.iter().flat_map(|series| &series.calls).any(|call| call.frame.get(Var::IS_PREPARED) != 0) {
        let place = if times_preparation { "inside the timing, as cuDNN's is" } else { "outside the timing" };
        environment.insert("prepared", format!("the preparation is {place}"));
    }
    // A run that is killed early has told this much.
    environment.iter().for_each(|(name, value)| progress.note(format_args!("{name}: {value}")));
    let (rounds, epilogue, refusals) = (options.rounds, options.epilogue, Default::default());
    let comparison = Comparison {
        session,
        cublaslt,
        cudnn,
        roofline,
        rounds,
        epilogue,
        times_preparation,
        progress,
        refusals,
    };
    (comparison, environment)
}

/// An H100 and an H200 have the same properties, and only the name tells their bandwidths apart.
fn built_in(attached: &Attached) -> Option<GpuSpec> {
    let name = attached.name().to_lowercase().replace(' ', "");
    let alike = GpuSpec::all().iter().filter(|spec| properties(spec) == attached.gpu());
    alike.min_by_key(|spec| !name.contains(&spec.name)).cloned()
}
