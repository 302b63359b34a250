//! What the flags of the scaled, the grouped and the quantised product share.

use std::path::PathBuf;

use kernelpack::{DType, Gemm, format::gemm as var};

use crate::{Result, input::array::Array, operation::Arrays, ops::activation::ActivationFlags};

/// All about such a product but its sizes, its types and its data.
#[derive(Clone, Copy, clap::Args)]
pub(super) struct Settings {
    /// The type of C [default: that of A; bf16 from 8 bits]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    #[command(flatten)]
    activation: ActivationFlags,

    /// Give each row the same bits, whatever m is
    #[arg(long)]
    batch_invariant: bool,

    /// The most workspace that the plan may ask for
    #[arg(long, value_name = "BYTES", default_value_t = Gemm::DEFAULT_WORKSPACE_BYTES)]
    workspace: usize,
}

impl Settings {
    pub fn apply(self, gemm: Gemm) -> Gemm {
        let gemm = self.activation.apply(gemm, Gemm::activation, Gemm::clamp, Gemm::leaky_relu);
        let gemm = self.out_dtype.map_or(gemm, |dtype| gemm.output(dtype));
        gemm.batch_invariant(self.batch_invariant).workspace_limit(self.workspace)
    }
}

/// The files of a product whose rows may be groups, but for its weights and its offsets.
#[derive(clap::Args)]
pub(super) struct Files {
    /// A, as [m, k]
    #[arg(long, value_name = "A.npy")]
    a: PathBuf,

    /// The bias, as [n], or [groups, n]
    #[arg(long, value_name = "BIAS.npy")]
    bias: Option<PathBuf>,

    /// A matrix to add, as [m, n]
    #[arg(long, value_name = "RESIDUAL.npy")]
    residual: Option<PathBuf>,

    /// Convert A to this type [default: its own]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    settings: Settings,
}

/// The A of those.
pub(super) struct Activations {
    pub array: Array,
    pub dtype: DType,
    pub m: usize,
    pub k: usize,
}

impl Files {
    pub fn read_a(&self) -> Result<Activations> {
        let array = Array::read(&self.a)?;
        let [m, k] = array.axes("m, k")?;
        let dtype = self
            .dtype
            .or(array.dtype)
            .ok_or_else(|| array.error("its type is none of a GEMM's; give --dtype"))?;
        Ok(Activations { array, dtype, m, k })
    }

    /// The call with all its operands. `groups` has the number that B has, and the file of their offsets.
    pub fn arrays(
        self,
        (a, b): (Activations, Array),
        (gemm, n): (Gemm, usize),
        groups: Option<(usize, &PathBuf)>,
    ) -> Result<Arrays> {
        let (output, count) = ([a.m, n], groups.map(|(count, _)| count));
        let gemm = self.settings.apply(count.map_or(gemm, |count| gemm.grouped(count)));
        let offsets = groups.map(|(_, path)| Array::read(path)).transpose()?;
        let mut arrays = Arrays::new(&gemm, output.into(), 0)?;
        let is_tidy =
            |all: &[f64]| all.is_sorted() && all.first() == Some(&0.0) && all.last() == Some(&(a.m as f64));
        if offsets.as_ref().is_some_and(|offsets| !is_tidy(&offsets.values)) {
            arrays
                .notes
                .push(format!("the offsets do not rise from 0 to {}; rows that no group has are zeros", a.m));
        }
        let zeros = count.map(|_| Array {
            name: "C".into(),
            dtype: None,
            shape: output.into(),
            values: vec![0.0; a.m * n],
        });
        arrays
            .with(var::A, a.array, None)?
            .with(var::B, b, None)?
            .with(var::C, zeros, None)?
            .with(var::OFFSETS, offsets, Some(&[count.unwrap_or(0) + 1]))?
            .with(
                var::BIAS,
                Array::read_optional(&self.bias)?,
                Some(&Vec::from_iter(count.into_iter().chain([n]))),
            )?
            .with(var::RESIDUAL, Array::read_optional(&self.residual)?, Some(&output))
    }
}
