//! `kernelpack sweep`.

use std::{path::PathBuf, time::Duration};

use indicatif::HumanDuration;
use kernelpack_builder::{
    Result,
    log::Log,
    progress::Progress,
    sweep::{self, Forecast, Report, Selection, Shard},
    text,
};
use serde_json::json;

use crate::{output::Output, pipeline::Pipeline};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack sweep app.toml --timing gpu --log a100.log
  kernelpack sweep app.toml --dry-run
  kernelpack sweep app.toml --gpu gpu.toml --time-limit 8m --log new.log
  kernelpack sweep app.toml --shard 0/3 --log shard0.log")]
pub struct Args {
    #[command(flatten)]
    pipeline: Pipeline,

    /// The log to append to; what it holds already is not timed again
    #[arg(long, required_unless_present = "dry_run")]
    log: Option<PathBuf>,

    /// Only say how many timings it would take on the profile's GPUs, and about how long; needs no GPU
    #[arg(long)]
    dry_run: bool,

    /// Sweep only the tables whose signature has these parts, such as `gemm/f16/NT` or `conv`; may be repeated
    #[arg(long, value_name = "PARTS")]
    signature: Vec<String>,

    /// Sweep only the I-th of N shares of the tables; I counts from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let progress = Progress::on_stderr();
    let (profile, timing) = (args.pipeline.profile(&progress)?, args.pipeline.timing);
    let selection = Selection { signatures: args.signature, shard: args.shard.unwrap_or_default() };
    let Some(log) = args.log.as_ref().filter(|_| !args.dry_run) else {
        let log = Log::read(&Vec::from_iter(args.log.filter(|log| log.exists())))?;
        let tables = sweep::forecast(&profile, log, &selection, timing, &progress)?;
        drop(progress);
        return print_forecast(&tables, args.pipeline.time_limit, output);
    };
    let assembler = args.pipeline.assembler()?;
    let tables = sweep::sweep(
        &profile,
        log,
        &selection,
        timing,
        args.pipeline.limits(),
        assembler.as_ref(),
        &progress,
    )?;
    drop(progress);
    let rows = tables.iter().map(
        |Report { subject, shapes, searched, kernels, new_timings, failed, unstable, .. }| {
            let names = [subject.signature.clone(), subject.gpu.clone(), subject.source.to_string()];
            names
                .into_iter()
                .chain([shapes, searched, kernels, new_timings, failed, unstable].map(usize::to_string))
                .collect()
        },
    );
    let text = text::columns("signature GPU timings shapes searched kernels new failed unstable", 3, rows);
    let heading = format!("Swept {} into {}.", text::counted(tables.len(), "table"), log.display());
    output.result(&json!({ "tables": tables }), format_args!("{heading}\n\n{text}"))
}

fn print_forecast(tables: &[Forecast], time_limit: Option<Duration>, output: Output) -> Result<()> {
    let rows = tables.iter().map(|Forecast { subject, shapes, new_timings, modelled_seconds }| {
        let seconds = modelled_seconds.map_or("not known".into(), |seconds| format!("{seconds:.0}"));
        vec![
            subject.signature.clone(),
            subject.gpu.clone(),
            shapes.to_string(),
            new_timings.to_string(),
            seconds,
        ]
    });
    let timings: usize = tables.iter().map(|table| table.new_timings).sum();
    let seconds = tables.iter().filter_map(|table| table.modelled_seconds).fold(0.0, |sum, one| sum + one);
    let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    let limit = time_limit.filter(|&limit| limit < time).map(HumanDuration);
    let known = tables.iter().filter(|table| table.modelled_seconds.is_some()).count();
    let duration = match (known, HumanDuration(time)) {
        (0, _) => "Their time is not known.".into(),
        (_, time) => format!(
            "{} take about {time}, one table after another. The time is modelled, for this machine's cores.",
            if known == tables.len() { "They" } else { "Those of the built-in operations" }
        ),
    };
    let text = format!(
        "{}\nAbout {timings} timings. {duration}{}",
        text::columns("signature GPU shapes timings seconds", 2, rows),
        limit.map(|limit| format!("\nThe time limit would end it after {limit}.")).unwrap_or_default()
    );
    output.result(&json!({ "tables": tables, "new_timings": timings, "modelled_seconds": seconds }), text)
}
