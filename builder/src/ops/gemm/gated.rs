//! The kind of gated products, and its flags. All else about them is a GEMM's.

use std::path::PathBuf;

use kernelpack::{
    Activation, DType, Gemm, Pack,
    format::{Call, gemm as var, gemm::Variant},
};

use super::{LAYOUT, Product, flags};
use crate::{
    Error, Result,
    input::array::Array,
    operation::{self, Arrays, Catalogue, Flags, ShapeFormat, Subcommand},
};

pub(in crate::ops) static GATED_KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&var::GATED_SCHEMA, &["m", "n", "k"], &[LAYOUT]),
    takes: |dtype| !Variant::Gated.outputs(dtype).is_empty(),
    operations: |dtype| Product::all(dtype, [Variant::Gated]),
    by_sizes: &[Subcommand::new::<BySizes>("gated-gemm")],
    by_arrays: &[Subcommand::new::<ByArrays>("gated-gemm")],
};

/// C = activation(A Wgate^T) * (A Wup^T)
#[derive(clap::Args)]
struct BySizes {
    /// The sizes, where C is [M, N] and each weight [N, K], and optionally the batch
    #[arg(long, value_name = "M,N,K[,BATCH]", value_parser = flags::shape)]
    shape: [usize; 4],
    /// The type of A, the weights and C
    #[arg(long)]
    dtype: DType,
    #[command(flatten)]
    settings: Settings,
}

/// C = activation(A Wgate^T + gate_bias) * (A Wup^T + up_bias), on two weights, which this interleaves
#[derive(clap::Args)]
struct ByArrays {
    /// A, as [m, k]
    #[arg(long, value_name = "A.npy")]
    a: PathBuf,

    /// The weight whose product is activated, as [n, k]
    #[arg(long, value_name = "WEIGHT.npy")]
    gate: PathBuf,

    /// The other weight, as [n, k]
    #[arg(long, value_name = "WEIGHT.npy")]
    up: PathBuf,

    /// The gate's bias, as [n]
    #[arg(long, value_name = "BIAS.npy", requires = "up_bias")]
    gate_bias: Option<PathBuf>,

    /// The other bias, as [n]
    #[arg(long, value_name = "BIAS.npy", requires = "gate_bias")]
    up_bias: Option<PathBuf>,

    /// Convert the arrays to this type [default: that of A]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    settings: Settings,
}

/// All about a gated GEMM but its sizes, its type and its data.
#[derive(Clone, Copy, clap::Args)]
struct Settings {
    /// silu for SwiGLU, gelu (the tanh form) or gelu-erf for GeGLU, or any other of a GEMM's
    #[arg(long, default_value = "silu")]
    activation: Activation,

    /// Give each row the same bits, whatever m and the batch are
    #[arg(long)]
    batch_invariant: bool,

    /// The most workspace that the plan may ask for
    #[arg(long, value_name = "BYTES", default_value_t = Gemm::DEFAULT_WORKSPACE_BYTES)]
    workspace: usize,
}

impl Settings {
    fn gemm(self, dtype: DType, [m, n, k, batch]: [usize; 4]) -> Gemm {
        let gemm = Gemm::new(dtype, m, n, k).batch(batch).gated(self.activation);
        gemm.batch_invariant(self.batch_invariant).workspace_limit(self.workspace)
    }
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        operation::lower(&self.settings.gemm(self.dtype, self.shape))
    }
}

impl Flags for ByArrays {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (a, gate, up) = (Array::read(&self.a)?, Array::read(&self.gate)?, Array::read(&self.up)?);
        let (&[m, k], &[n, _]) = (&a.shape[..], &gate.shape[..]) else {
            let shapes = format!("{} is {:?} and {} is {:?}", a.name, a.shape, gate.name, gate.shape);
            return Err(Error::input(format!("{shapes}, but they must be [m, k] and [n, k]")));
        };
        let dtype =
            self.dtype.or(a.dtype).ok_or_else(|| a.error("its type is none of a GEMM's; give --dtype"))?;
        let biases = Array::read_optional(&self.gate_bias)?.zip(Array::read_optional(&self.up_bias)?);
        let bias = biases.map(|(gate, up)| interleaved([gate, up], &[n], dtype)).transpose()?;
        Arrays::new(&self.settings.gemm(dtype, [m, n, k, 1]), vec![m, n], 0)?
            .with(var::A, a, None)?
            .with(var::B, interleaved([gate, up], &[n, k], dtype)?, None)?
            .with(var::BIAS, bias, None)
    }
}

/// One array with the rows of two, which must both have the `shape`, and fit the type.
fn interleaved([gate, up]: [Array; 2], shape: &[usize], dtype: DType) -> Result<Array> {
    for array in [&gate, &up] {
        array.require_shape(shape)?;
        array.check_fits(dtype.storage())?;
    }
    let values =
        Gemm::interleave(&gate.values, &up.values, shape[1..].iter().product()).map_err(Error::input)?;
    Ok(Array { shape: [&[2 * shape[0]], &shape[1..]].concat(), values, ..gate })
}
