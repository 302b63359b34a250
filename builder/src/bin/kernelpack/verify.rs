//! `kernelpack verify`.

use std::path::PathBuf;

use kernelpack_builder::{Error, Result, device::Attached, inspect, progress::Progress, verify};

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The pack. It is code: verify only one that you would run
    pack: PathBuf,

    /// Use the emulator, with its hazard checks, even where there is a GPU
    #[arg(long)]
    emulate: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let (pack, progress) = (inspect::open(&args.pack)?, Progress::on_stderr());
    inspect::Summary::new(&pack).map_err(|error| error.at(args.pack.display()))?;
    let no_gpu =
        |cause: &Error| progress.note(format_args!("emulating the PTX, since there is no GPU: {cause}"));
    let attached = if args.emulate { None } else { Attached::open().inspect_err(no_gpu).ok() };
    let verification = verify::verify(&pack, attached.as_ref(), &progress)?;
    drop(progress);
    output.result(&verification, &verification)?;
    verification.require_success()
}
