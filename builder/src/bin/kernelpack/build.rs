//! `kernelpack build`.

use std::path::PathBuf;

use indicatif::DecimalBytes;
use kernelpack::Source;
use kernelpack_builder::{
    Error, Result,
    build::{self, BudgetCost, Built, Options},
    files, inspect,
    log::Log,
    profile,
    progress::Progress,
    text,
};

use crate::{destination, output::Output, pipeline::Pipeline};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack build profiles/quickstart.toml --timing model -o kernels.kpack
  kernelpack build app.toml --log a100.log --log l4.log --require measured -o kernels.kpack
  kernelpack build app.toml --log a100.log --keep kernels.kpack -o kernels.kpack")]
pub struct Args {
    #[command(flatten)]
    pipeline: Pipeline,

    /// The pack to write; an existing one is replaced only by a whole, verified one
    #[arg(short, long, value_name = "PACK")]
    output: PathBuf,

    /// Take timings from these logs of `sweep`; name the profile before them
    #[arg(long = "log", value_name = "LOG", num_args = 1..)]
    logs: Vec<PathBuf>,

    /// The most that the pack may weigh, such as 4MB; overrides the profile
    #[arg(long, value_name = "SIZE", value_parser = profile::parse_bytes)]
    max_bytes: Option<u64>,

    /// Fail if a table's held-out regret (geometric mean) is above this ratio or is not known, such as 1.05
    #[arg(long, value_name = "RATIO", value_parser = ratio)]
    max_regret: Option<f64>,

    /// Fail unless every table's timings are from this source, such as `measured`
    #[arg(long, value_name = "SOURCE")]
    require: Option<Source>,

    /// Take a GPU's tables from this earlier pack, where the logs have no sweep of today's kernels
    #[arg(long, value_name = "PACK")]
    keep: Option<PathBuf>,

    /// Take from the existing pack the modelled tables that would come out the same, and build only the others
    #[arg(long, conflicts_with = "force")]
    reuse: bool,

    /// Replace an existing pack even if its timings are measured and the new ones are not
    #[arg(long)]
    force: bool,
}

pub fn ratio(text: &str) -> Result<f64> {
    let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0);
    ratio.ok_or_else(|| Error::input("this is a ratio of times, at least 1; write 1.05 for 5%"))
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let progress = Progress::on_stderr();
    let mut profile = args.pipeline.profile(&progress)?;
    profile.max_bytes = args.max_bytes.or(profile.max_bytes);
    destination::check_for_pack(&args.output, &args.logs)?;
    let (log, assembler) = (Log::read(&args.logs)?, args.pipeline.assembler()?);
    if assembler.is_none() && !args.pipeline.no_ptxas {
        progress.note(
            "ptxas was not found, so the pack holds only PTX, which the driver compiles on first use; \
             `kernelpack toolchain install` fetches it",
        );
    }
    let keep = args.keep.as_deref().map(inspect::open).transpose()?;
    let old = if args.force { None } else { destination::existing_pack(&args.output)? };
    let options = Options {
        timing: args.pipeline.timing,
        limits: args.pipeline.limits(),
        assembler: assembler.as_ref(),
        require: args.require,
        keep: keep.as_ref(),
        replaces: old.as_ref(),
        reuses: args.reuse,
    };
    let built = build::build(&profile, log, &options, &progress)?;
    drop(progress);
    if let Some(Err(error)) = args.max_regret.map(|limit| built.summary.require_regret(limit)) {
        return output.result(&built, format_args!("Not written: {}", describe(&built))).and(Err(error));
    }
    files::write_atomic(&args.output, built.pack.as_bytes())?;
    output.result(&built, format_args!("Wrote {}: {}", args.output.display(), describe(&built)))
}

fn describe(Built { summary, budget, reused, verification, .. }: &Built) -> String {
    let cost = budget.map(|BudgetCost { unlimited_bytes, dropped_kernels, slowdown }| {
        let (size, percent) = (DecimalBytes(unlimited_bytes), 100.0 * (slowdown - 1.0));
        format!("Without `max_bytes` it would be {size}: dropping {dropped_kernels} kernels costs {percent:.1}% in time.\n")
    });
    let reuse = (!reused.is_empty()).then(|| {
        format!(
            "The tables of {} are unchanged, and were reused.\n",
            text::counted(reused.len(), "signature")
        )
    });
    let verification = (!verification.configurations.is_empty()).then(|| verification.to_string());
    format!("{summary}{}", [cost, reuse, verification].map(Option::unwrap_or_default).concat())
}
