//! The arguments that narrow a command to some dispatch tables.

use kernelpack::format::Filter;
use kernelpack_builder::gpu;

#[derive(clap::Args)]
#[group(id = "filter")]
pub struct Args {
    /// Only the tables of this GPU: a name, or the path of a specification; may be repeated
    #[arg(long = "gpu", value_name = "GPU")]
    gpus: Vec<String>,

    /// Only the tables whose signature has these parts, such as gemm/f16/NT or f16; may be repeated
    #[arg(long = "signature", value_name = "PARTS")]
    signatures: Vec<String>,
}

impl From<Args> for Filter {
    fn from(Args { gpus, signatures }: Args) -> Self {
        let names = gpus.into_iter().map(|given| gpu::load_gpu(&given).map_or(given, |spec| spec.name));
        signatures.into_iter().fold(names.fold(Self::default(), Self::gpu), Self::signature)
    }
}
