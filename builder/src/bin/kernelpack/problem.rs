//! The arguments that describe one call, for `explain`, `dump` and `run`.

use std::path::{Path, PathBuf};

use kernelpack::{Activation, DType, Gemm, Gpu, Layout, Pack};
use kernelpack_builder::{Error, Result, explain::Decision, gemm::Settings, gpu, inspect};

use crate::{output, tensors};

/// A pack, a GPU and a problem that is given by its sizes.
#[derive(clap::Args)]
#[command(
    subcommand_value_name = "OPERATION",
    subcommand_help_heading = "Operations",
    disable_help_subcommand = true
)]
pub struct Query {
    /// The pack
    pack: PathBuf,

    /// The GPU to plan for: a name, or the path of a specification [default: the pack's first]
    #[arg(long, global = true)]
    gpu: Option<String>,

    /// Take this configuration, as `dump --format params` prints it, and not the pack's choice
    #[arg(long, global = true)]
    params: Option<String>,

    #[command(subcommand)]
    operation: Operation,
}

#[derive(clap::Subcommand)]
enum Operation {
    /// C = activation(alpha A B + beta C + bias)
    Gemm {
        /// The sizes, and optionally the batch
        #[arg(long, value_name = "M,N,K[,BATCH]", value_parser = shape)]
        shape: [usize; 4],

        /// The type of A and B
        #[arg(long)]
        dtype: DType,

        #[command(flatten)]
        flags: GemmFlags,
    },
    /// One of the pack's own operations
    Custom {
        /// Its name in the profile
        name: String,

        /// A size for each of its dimensions
        #[arg(long, value_name = "SIZES", value_delimiter = ',', required = true)]
        shape: Vec<usize>,

        /// The bytes that every buffer's address is a multiple of
        #[arg(long, value_name = "BYTES", default_value_t = 16)]
        alignment: u64,
    },
    #[command(flatten)]
    Tensor(Box<tensors::OnShapes>),
}

/// All about a GEMM but its sizes, its type and its data.
#[derive(clap::Args)]
pub struct GemmFlags {
    /// Whether A and B are stored transposed: NN, NT, TN or TT
    #[arg(long, default_value = "NN")]
    layout: Layout,

    /// The type of C [default: that of A and B; s32 for s8, bf16 for fp8]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    /// The factor of the product
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = factor)]
    alpha: f64,

    /// The factor of the old C
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true, value_parser = factor)]
    beta: f64,

    /// relu, elu, sigmoid, silu or gelu
    #[arg(long, default_value = "identity", hide_default_value = true)]
    activation: Activation,

    /// Put every operand N elements past an aligned address
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: usize,

    /// Add N elements to each leading dimension
    #[arg(long, value_name = "N", default_value_t = 0)]
    pad: usize,

    /// The most workspace that the plan may ask for
    #[arg(long, value_name = "BYTES", default_value_t = Gemm::DEFAULT_WORKSPACE_BYTES)]
    workspace: usize,
}

pub fn shape(text: &str) -> Result<[usize; 4]> {
    let sizes: Result<Vec<usize>, _> = text.split([',', 'x', 'X']).map(|size| size.trim().parse()).collect();
    match sizes.as_deref() {
        Ok(&[m, n, k]) => Ok([m, n, k, 1]),
        Ok(&[m, n, k, batch]) => Ok([m, n, k, batch]),
        _ => Err(Error::input("write three or four whole numbers, such as 16,4096,4096")),
    }
}

pub fn factor(text: &str) -> Result<f64> {
    let factor = text.trim().parse().ok().filter(|factor: &f64| factor.is_finite());
    factor.ok_or_else(|| Error::input("write a finite number with a decimal point, such as 0.5"))
}

impl GemmFlags {
    pub fn settings(&self, dtype: DType) -> Settings {
        let Self { layout, out_dtype, alpha, beta, activation, offset, pad, workspace } = *self;
        Settings {
            dtype,
            output: out_dtype,
            layout,
            alpha,
            beta,
            activation,
            offset,
            pad,
            workspace_limit: workspace,
        }
    }
}

impl Query {
    pub fn decide(&self) -> Result<Decision> {
        let pack = inspect::open(&self.pack)?;
        let gpu = match &self.gpu {
            Some(name) => named_gpu(&pack, name)?,
            None => first_gpu(&pack, &self.pack, "planning for", "--gpu")?,
        };
        let params = self.params.as_deref();
        match &self.operation {
            Operation::Gemm { shape, dtype, flags } => {
                Decision::new(&pack, gpu, &flags.settings(*dtype).gemm(*shape, [false; 2])?, params)
            }
            Operation::Custom { name, shape, alignment } => {
                let problem = pack.custom(name, shape).map_err(Error::input)?;
                Decision::new(&pack, gpu, &problem.alignments(std::iter::repeat(*alignment)), params)
            }
            Operation::Tensor(operation) => Decision::new(&pack, gpu, &operation.problem()?, params),
        }
    }
}

/// One of the pack's GPUs by its name there, a built-in one, or a specification.
pub fn named_gpu(pack: &Pack, name_or_path: &str) -> Result<Gpu> {
    match pack.directory().gpus.iter().find(|gpu| gpu.name.eq_ignore_ascii_case(name_or_path.trim())) {
        Some(own) => Ok(own.properties),
        None => gpu::load_gpu(name_or_path).map(|spec| gpu::properties(&spec)),
    }
}

/// Says what it is `doing` with that GPU, and which `flag` picks another.
pub fn first_gpu(pack: &Pack, path: &Path, doing: &str, flag: &str) -> Result<Gpu> {
    let gpu =
        pack.directory().gpus.first().ok_or_else(|| Error::input("it is for no GPU").at(path.display()))?;
    output::note(format_args!("note: {doing} {}, the pack's first GPU; {flag} picks another", gpu.name));
    Ok(gpu.properties)
}
