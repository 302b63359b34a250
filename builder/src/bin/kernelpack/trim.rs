//! `kernelpack trim`.

use std::path::PathBuf;

use kernelpack_builder::{
    Result, files,
    inspect::{self, Summary},
    stale, trim,
};

use crate::{destination, filter, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack trim ampere.kpack --signature gemm -o gemm.kpack
  kernelpack trim ampere.kpack --gpu a10 --signature f16/NT --signature conv/f16/nhwc -o app.kpack")]
pub struct Args {
    /// The pack to take tables from
    pack: PathBuf,

    /// The pack to write
    #[arg(short, long, value_name = "PACK")]
    output: PathBuf,

    #[command(flatten)]
    filter: filter::Args,

    /// Replace an output that has measured timings, even if some are lost
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    destination::check_for_pack(&args.output, [&args.pack])?;
    let pack = trim::trim(&inspect::open(&args.pack)?, &args.filter.into())
        .map_err(|error| error.at(args.pack.display()))?;
    if !args.force
        && let Some(old) = destination::existing_pack(&args.output)?
    {
        stale::keep_measured(&old, &stale::sources(&pack)?, "name another file, or allow it with --force")?;
    }
    let summary = Summary::new(&pack)?;
    files::write_atomic(&args.output, pack.as_bytes())?;
    output.result(&summary, format_args!("Wrote {}: {summary}", args.output.display()))
}
