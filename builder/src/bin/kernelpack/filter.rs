//! The arguments that narrow a command to some dispatch tables.

use kernelpack_builder::{filter::Filter, gpu};

#[derive(clap::Args)]
#[group(id = "filter")]
pub struct Args {
    /// Only the tables of this GPU: a name, or the path of a specification
    #[arg(long)]
    gpu: Option<String>,

    /// Only the tables whose signature has these parts, such as gemm/f16/NT or f16; may be repeated
    #[arg(long = "signature", value_name = "PARTS")]
    signatures: Vec<String>,
}

impl From<Args> for Filter {
    fn from(Args { gpu, signatures }: Args) -> Self {
        Self { gpu: gpu.map(|given| gpu::load_gpu(&given).map_or(given, |spec| spec.name)), signatures }
    }
}
