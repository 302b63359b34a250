//! `kernelpack inspect`.

use std::path::PathBuf;

use kernelpack_builder::{
    Result,
    inspect::{self, KernelSummary, Summary},
    text,
};

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack inspect kernels.kpack
  kernelpack inspect kernels.kpack --kernels --json")]
pub struct Args {
    /// The pack
    pack: PathBuf,

    /// Also list the kernels, with their images
    #[arg(long)]
    kernels: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let summary = Summary::new(&inspect::open(&args.pack)?).map_err(|error| error.at(args.pack.display()))?;
    let mut text = format!("{}: {summary}", args.pack.display());
    if args.kernels {
        let row = |KernelSummary { entry, target, cubins }: &_| {
            vec![entry.clone(), target.clone(), cubins.join(" ")]
        };
        text = format!("{text}\n{}", text::columns("kernel PTX cubins", 3, summary.kernels.iter().map(row)));
    }
    output.result(&summary, text)
}
