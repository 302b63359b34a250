//! `kernelpack verify`.

use std::{path::PathBuf, time::Duration};

use kernelpack_builder::{Error, Result, device::Attached, inspect, progress::Progress, verify};

use crate::{output::Output, pipeline};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kernelpack verify kernels.kpack")]
pub struct Args {
    /// The pack. It is code: verify only one that you would run
    pack: PathBuf,

    /// Use the emulator, with its hazard checks, even where there is a GPU
    #[arg(long)]
    emulate: bool,

    /// Start no more configurations after this long, such as 90s
    #[arg(long, value_name = "TIME", value_parser = pipeline::duration)]
    time_limit: Option<Duration>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let (pack, progress) = (inspect::open(&args.pack)?, Progress::on_stderr());
    inspect::Summary::new(&pack).map_err(|error| error.at(args.pack.display()))?;
    let no_gpu =
        |cause: &Error| progress.note(format_args!("emulating the PTX, since there is no GPU: {cause}"));
    let attached = if args.emulate { None } else { Attached::open().inspect_err(no_gpu).ok() };
    let verification =
        verify::verify_within(&pack, attached.as_ref(), args.time_limit.unwrap_or(Duration::MAX), &progress)?;
    drop(progress);
    output.result(&verification, &verification)?;
    verification.require_success()
}
