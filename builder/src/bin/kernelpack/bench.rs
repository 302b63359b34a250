//! `kernelpack bench`.

use std::{convert::Infallible, io, path::PathBuf, time::Duration};

use kernelpack_builder::{
    Context, Error, Result,
    bench::{self, Checkpoint, Drafts, Epilogue, Format, Options, Rival},
    files, gpu, inspect,
    ops::gemm,
    progress::Progress,
};

use crate::{
    destination,
    output::{self, Output},
    pipeline,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack bench kernels.kpack
  kernelpack bench kernels.kpack --suite headline --against vendor --require-vendor --time-limit 60 -o bench.csv
  kernelpack bench kernels.kpack --suite llm --signature f16 --time-limit 120 -o llm.xlsx -o llm.svg
  kernelpack bench kernels.kpack --suite resnet --signature conv --epilogue bias,residual,relu
  kernelpack bench kernels.kpack --shape 4096,4096,4096 --shape 16,4096,11008 --against vendor
  kernelpack bench kernels.kpack --signature custom/axpy --sizes 1000000")]
pub struct Args {
    /// The pack
    pack: PathBuf,

    /// A built-in suite, a CSV file, a model or a log; may be repeated [default: shapes that the pack was tuned on]
    #[arg(long = "suite", value_name = "NAME")]
    suites: Vec<String>,

    /// A GEMM, which is timed in each of the pack's types and layouts; may be repeated
    #[arg(long = "shape", value_name = "M,N,K[,BATCH]", value_parser = gemm::shape)]
    gemms: Vec<[usize; 4]>,

    /// A problem of the pack's own operations, with a size for each dimension; may be repeated
    #[arg(long, value_name = "SIZES", value_parser = sizes)]
    sizes: Vec<Vec<u32>>,

    /// Only the signatures that have these parts, such as gemm/f16/NT or f16; may be repeated
    #[arg(long = "signature", value_name = "PARTS")]
    signatures: Vec<String>,

    /// Time this configuration, as `dump --format params` prints it, and not the pack's choice
    #[arg(long)]
    params: Option<String>,

    /// Time fused layers: any of `bias`, `residual` and one activation, such as bias,relu
    #[arg(long, value_name = "PARTS")]
    epilogue: Option<Epilogue>,

    /// What to time beside it
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "vendor,plain,tiled,naive",
        ignore_case = true,
        value_name = "RIVALS"
    )]
    against: Vec<Rival>,

    /// Look for cuBLASLt and cuDNN only in this folder; may be repeated
    #[arg(long, value_name = "FOLDER")]
    libraries: Vec<PathBuf>,

    /// Fail, after writing the results, if a library that the operations need is absent or has timed nothing
    #[arg(long)]
    require_vendor: bool,

    /// The GPU whose peaks are the roofline: a name, or the path of a specification [default: the attached one]
    #[arg(long)]
    gpu: Option<String>,

    /// Samples of each contender
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..=1000), value_name = "N")]
    rounds: u16,

    /// The most shapes of each signature, the most telling first
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    max_problems: Option<u32>,

    /// Start no problem after this time, such as 90 or 5m
    #[arg(long, value_parser = pipeline::duration, value_name = "TIME")]
    time_limit: Option<Duration>,

    /// A .csv, .xlsx, .svg or .json file to write, and to keep up to date during the run; may be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    outputs: Vec<PathBuf>,

    /// Go on from the checkpoint on standard input
    #[arg(long, hide = true)]
    resume: bool,
}

fn sizes(text: &str) -> Result<Vec<u32>> {
    let sizes = text.split(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>();
    sizes.ok_or_else(|| Error::input("write whole numbers, such as 4096,128"))
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let Args { suites, gemms, signatures, params, epilogue, against, libraries, time_limit, .. } = args;
    if args.require_vendor && !against.contains(&Rival::Vendor) {
        return Err(Error::input("--require-vendor needs `vendor` in --against"));
    }
    let inputs: Vec<_> = suites.iter().map(PathBuf::from).chain([args.pack.clone()]).collect();
    let with_format = |path: PathBuf| {
        destination::check(&path, &inputs)?;
        Format::of(&path).map(|format| (path, format))
    };
    let outputs = args.outputs.into_iter().map(with_format).collect::<Result<Vec<_>>>()?;
    let options = Options {
        suites,
        gemms,
        sizes: args.sizes,
        signatures,
        params,
        epilogue,
        against,
        libraries,
        roofline: args.gpu.as_deref().map(gpu::load_gpu).transpose()?,
        rounds: args.rounds.into(),
        max_problems: args.max_problems.map_or(usize::MAX, |most| most as usize),
        time_limit,
    };
    let checkpoint = match args.resume {
        true => serde_json::from_reader(io::stdin().lock()).or_failed("cannot go on after the fault")?,
        false => Checkpoint::default(),
    };
    let (pack, drafts) = (inspect::open(&args.pack)?, Drafts::new(&outputs));
    let (benchmark, rest) = bench::bench(&pack, &options, checkpoint, &drafts, &Progress::on_stderr())?;
    drop(drafts);
    if let Some(Err(cause)) = rest.map(|checkpoint| resume(&checkpoint, args.resume)) {
        output::note(format_args!("note: cannot go on after the fault: {cause}"));
    }
    output.result(&benchmark, &benchmark)?;
    for (path, format) in outputs.iter().filter(|_| !benchmark.problems.is_empty()) {
        files::write_atomic(path, &benchmark.to_bytes(*format)?)?;
    }
    benchmark.require_success()?;
    if args.require_vendor { benchmark.require_vendor() } else { Ok(()) }
}

/// Replaces this process with one that goes on from the checkpoint, and so gets a working GPU.
#[cfg(unix)]
fn resume(checkpoint: &Checkpoint, has_flag: bool) -> io::Result<Infallible> {
    use std::{env, io::Seek, os::unix::process::CommandExt, process::Command};

    let mut file = tempfile::tempfile()?;
    serde_json::to_writer(io::BufWriter::new(&file), checkpoint)?;
    file.rewind()?;
    let mut arguments: Vec<_> = env::args_os().skip(1).collect();
    if let Some(command) = arguments.iter().position(|argument| argument == "bench").filter(|_| !has_flag) {
        arguments.insert(command + 1, "--resume".into());
    }
    Err(Command::new(env::current_exe()?).args(arguments).stdin(file).exec())
}

#[cfg(not(unix))]
fn resume(_: &Checkpoint, _: bool) -> io::Result<Infallible> {
    Err(io::ErrorKind::Unsupported.into())
}
