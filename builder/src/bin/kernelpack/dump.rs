//! `kernelpack dump`.

use std::io::{self, IsTerminal};

use kernelpack_builder::{Error, Result, device::LaunchBundle};
use serde_json::json;

use crate::{
    output::{self, Output},
    problem::Query,
};

#[derive(clap::Args)]
#[command(after_help = "Example:
  kernelpack dump kernels.kpack gemm --shape 4096,4096,4096 --dtype f16 --gpu a100 --format cubin > gemm.cubin")]
pub struct Args {
    #[command(flatten)]
    query: Query,

    /// What to print of the chosen configuration
    #[arg(long, global = true, default_value = "ptx", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The main kernel's PTX
    Ptx,
    /// Its machine code, as an ELF file
    Cubin,
    /// The line that `--params` takes
    Params,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let decision = args.query.decide()?;
    let LaunchBundle { configuration, kernels, .. } = decision.bundle()?;
    let kernel =
        kernels.first().ok_or_else(|| Error::input("the chosen configuration launches no kernel"))?;
    let (entry, params) = (&kernel.entry, &configuration.params);
    match args.format {
        Format::Params => output.result(&json!({ "entry": entry, "params": params }), params),
        Format::Ptx => {
            let ptx = String::from_utf8_lossy(&kernel.ptx);
            output.result(&json!({ "entry": entry, "params": params, "ptx": ptx }), &ptx)
        }
        Format::Cubin => {
            let lacking =
                format!("the pack has no cubin of {entry} for this GPU; `--format ptx` gives its PTX");
            let cubin =
                kernel.cubins_for(decision.planner.gpu().capability).next().ok_or(Error::input(lacking))?;
            if output.is_json() {
                let hex: String = cubin.iter().map(|byte| format!("{byte:02x}")).collect();
                output.result(&json!({ "entry": entry, "params": params, "cubin_hex": hex }), "")
            } else if io::stdout().is_terminal() {
                Err(Error::input("a cubin is binary; send it to a file with `> kernel.cubin`"))
            } else {
                output::bytes(cubin)
            }
        }
    }
}
