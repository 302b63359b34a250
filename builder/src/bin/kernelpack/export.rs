//! `kernelpack export`.

use std::path::PathBuf;

use kernelpack_builder::{Result, export, files, log::Log};

use crate::{destination, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack export a100.log l4.log -o timings.csv
  kernelpack export a100.log --signature gemm/f16/NT -o timings.csv.gz")]
pub struct Args {
    /// Logs of `sweep`
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// The CSV file to write; gzipped if its name ends in .gz
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    filter: crate::filter::Args,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    destination::check(&args.output, &args.logs)?;
    let exported = export::to_csv(&Log::read(&args.logs)?, &args.filter.into())?;
    files::write_text(&args.output, &exported.csv)?;
    let (path, shape) = (args.output.display(), exported.shape_columns.join(","));
    output.result(
        &exported,
        format_args!("Wrote {path}: {} timings. Its shape columns are {shape}", exported.rows),
    )
}
