//! `kernelpack explain`.

use kernelpack_builder::Result;

use crate::{output::Output, problem::Query};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack explain kernels.kpack gemm --shape 16,4096,4096 --layout NT --dtype f16 --gpu a100
  kernelpack explain kernels.kpack conv --shape 8,64,56,56 --weight 64,64,3,3 --padding 1 --layout nhwc --dtype f16")]
pub struct Args {
    #[command(flatten)]
    query: Query,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let explanation = args.query.decide()?.explain()?;
    output.result(&explanation, &explanation)
}
