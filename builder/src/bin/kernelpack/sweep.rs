//! `kernelpack sweep`.

use std::path::PathBuf;

use kernelpack_builder::{
    Result, inspect,
    progress::Progress,
    sweep::{self, Report, Shard},
};
use serde_json::json;

use crate::{output::Output, pipeline::Pipeline};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack sweep app.toml --timing gpu --log a100.log
  kernelpack sweep app.toml --gpu gpu.toml --time-limit 8m --log new.log
  kernelpack sweep app.toml --shard 0/3 --log shard0.log")]
pub struct Args {
    #[command(flatten)]
    pipeline: Pipeline,

    /// The log to append to; what it holds already is not timed again
    #[arg(long)]
    log: PathBuf,

    /// Sweep only the I-th of N shares of the tables; I counts from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let progress = Progress::on_stderr();
    let (profile, assembler) = (args.pipeline.profile(&progress)?, args.pipeline.assembler()?);
    let (shard, timing) = (args.shard.unwrap_or_default(), args.pipeline.timing);
    let tables = sweep::sweep(
        &profile,
        &args.log,
        shard,
        timing,
        args.pipeline.limits(),
        assembler.as_ref(),
        &progress,
    )?;
    drop(progress);
    let rows =
        tables.iter().map(|Report { subject, shapes, kernels, new_timings, failed, unstable, .. }| {
            let names = [subject.signature.clone(), subject.gpu.clone(), subject.source.to_string()];
            names
                .into_iter()
                .chain([shapes, kernels, new_timings, failed, unstable].map(usize::to_string))
                .collect()
        });
    let text = inspect::columns("signature GPU timings shapes kernels new failed unstable", 3, rows);
    let heading = format!("Swept {} into {}.", inspect::counted(tables.len(), "table"), args.log.display());
    output.result(&json!({ "tables": tables }), format_args!("{heading}\n\n{text}"))
}
