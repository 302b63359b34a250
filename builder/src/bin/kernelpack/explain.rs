//! `kernelpack explain`.

use kernelpack_builder::Result;

use crate::{output::Output, problem::Query};

#[derive(clap::Args)]
#[command(after_help = "Example:
  kernelpack explain kernels.kpack gemm --shape 16,4096,4096 --layout NT --dtype f16 --gpu a100")]
pub struct Args {
    #[command(flatten)]
    query: Query,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let explanation = args.query.decide()?.explain()?;
    output.result(&explanation, &explanation)
}
