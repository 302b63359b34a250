//! A GEMM on the command line: by its sizes for `explain` and `dump`, and by its arrays for `run`.

use std::path::PathBuf;

use kernelpack::{
    DType, Gemm, Layout, Pack,
    format::{Call, gemm as var},
};

use super::{Product, reference, scaled};
use crate::{
    Error, Result,
    input::array::Array,
    operation::{self, Arrays, Flags, factor},
    ops::activation::ActivationFlags,
};

/// The most that `--offset` and `--pad` may be.
const MAX_SLACK_ELEMENTS: usize = 1 << 20;

/// C = activation(alpha A B + beta C + bias + row_bias + residual)
#[derive(clap::Args)]
pub(super) struct BySizes {
    /// The sizes, and optionally the batch
    #[arg(long, value_name = "M,N,K[,BATCH]", value_parser = shape)]
    shape: [usize; 4],
    /// The type of A and B
    #[arg(long)]
    dtype: DType,
    /// Take the batch as arrays of pointers to its matrices
    #[arg(long)]
    pointer_arrays: bool,
    #[command(flatten)]
    settings: Settings,
}

/// C = activation(alpha scale_a scale_b A B + beta C + bias + row_bias + residual), on arrays as they are stored
#[derive(clap::Args)]
pub(super) struct ByArrays {
    /// A, as [m, k], or [k, m] if it is transposed; a third axis in front is a batch
    #[arg(long, value_name = "A.npy")]
    a: PathBuf,

    /// B, as [k, n], or [n, k] if it is transposed
    #[arg(long, value_name = "B.npy")]
    b: PathBuf,

    /// The old C, as [m, n]
    #[arg(long, value_name = "C.npy")]
    c: Option<PathBuf>,

    /// The bias, as [n]
    #[arg(long, value_name = "BIAS.npy")]
    bias: Option<PathBuf>,

    /// A bias for each row, as [m]
    #[arg(long, value_name = "BIAS.npy")]
    row_bias: Option<PathBuf>,

    /// A matrix to add, shaped as C is; one that is [m, n] serves a whole batch
    #[arg(long, value_name = "RESIDUAL.npy")]
    residual: Option<PathBuf>,

    /// A factor of A, which the kernel reads from device memory
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = factor)]
    scale_a: Option<f64>,

    /// Likewise for B
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = factor)]
    scale_b: Option<f64>,

    /// The scales of an 8-bit A, as [m, 1], or with a column for each 128 of k
    #[arg(long, value_name = "SCALES.npy", conflicts_with = "scale_a")]
    a_scales: Option<PathBuf>,

    /// Likewise for B, as [n, 1]; it may have a row for each 128 of n
    #[arg(long, value_name = "SCALES.npy", conflicts_with = "scale_b")]
    b_scales: Option<PathBuf>,

    /// A factor of an e4m3 output, after the activation
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = factor)]
    scale_c: Option<f64>,

    /// Convert A and B to this type [default: the type that both have]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    settings: Settings,
}

/// All about a GEMM but its sizes, its type and its data.
#[derive(Clone, Copy, clap::Args)]
struct Settings {
    /// Whether A and B are stored transposed: NN, NT, TN or TT
    #[arg(long, default_value = "NN")]
    layout: Layout,

    /// The type of C [default: that of A and B; s32 for s8; bf16 for fp8, and with scales for rows]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    /// The type of both biases, which may be f32 beside f16 or bf16 [default: that of C; f32 for s8]
    #[arg(long, value_name = "DTYPE")]
    bias_dtype: Option<DType>,

    /// The factor of the product
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = factor)]
    alpha: f64,

    /// The factor of the old C
    #[arg(long, default_value_t = 0.0, allow_hyphen_values = true, value_parser = factor)]
    beta: f64,

    #[command(flatten)]
    activation: ActivationFlags,

    /// Give each row the same bits, whatever m and the batch are
    #[arg(long)]
    batch_invariant: bool,

    /// Declare that no running work writes B, so that a kernel may fetch it early
    #[arg(long)]
    constant_weights: bool,

    /// Permit fp8 products to be summed without promotion to f32
    #[arg(long)]
    fast_accumulation: bool,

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

/// Parses `--shape`.
pub fn shape(text: &str) -> Result<[usize; 4]> {
    let sizes: Result<Vec<usize>, _> = text.split([',', 'x', 'X']).map(|size| size.trim().parse()).collect();
    match sizes.as_deref() {
        Ok(&[m, n, k]) => Ok([m, n, k, 1]),
        Ok(&[m, n, k, batch]) => Ok([m, n, k, batch]),
        _ => Err(Error::input("write three or four whole numbers, such as 16,4096,4096")),
    }
}

impl Settings {
    /// The problem with these sizes. `shared` says whether one A, and one B, serves the whole batch.
    fn gemm(&self, dtype: DType, [m, n, k, batch]: [usize; 4], shared: [bool; 2]) -> Result<Gemm> {
        for (name, value) in [("offset", self.offset), ("pad", self.pad)] {
            if value > MAX_SLACK_ELEMENTS {
                return Err(Error::input(format!(
                    "the {name} is {value}, and may be {MAX_SLACK_ELEMENTS} at most"
                )));
            }
        }
        let output = self.out_dtype.or(dtype.outputs().first().copied()).unwrap_or(dtype);
        let stored = [
            if self.layout.a_transposed() { (k, m) } else { (m, k) },
            if self.layout.b_transposed() { (n, k) } else { (k, n) },
            (m, n),
        ];
        let [lda, ldb, ldc] = stored.map(|(_, columns)| columns.saturating_add(self.pad));
        let stride = |matrix: usize, leading| match shared.get(matrix) {
            Some(true) => 0,
            _ => stored[matrix].0.saturating_mul(leading),
        };
        let address = |dtype: DType| self.offset as u64 * u64::from(dtype.bytes());
        let gemm = (self.activation.apply(
            Gemm::new(dtype, m, n, k),
            Gemm::activation,
            Gemm::clamp,
            Gemm::leaky_relu,
        ))
        .layout(self.layout)
        .output(output)
        .alpha(self.alpha)
        .beta(self.beta)
        .batch(batch)
        .leading_dimensions(lda, ldb, ldc)
        .batch_strides(stride(0, lda), stride(1, ldb), stride(2, ldc))
        .alignments(address(dtype), address(dtype), address(output))
        .batch_invariant(self.batch_invariant)
        .constant_weights(self.constant_weights)
        .fast_accumulation(self.fast_accumulation)
        .workspace_limit(self.workspace);
        Ok(self.bias_dtype.map_or(gemm, |dtype| gemm.bias_type(dtype)))
    }
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let gemm = self.settings.gemm(self.dtype, self.shape, [false; 2])?;
        // SAFETY: a problem that is given by its sizes is never launched.
        operation::lower(&if self.pointer_arrays { unsafe { gemm.pointer_arrays() } } else { gemm })
    }
}

impl Flags for ByArrays {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (a, b, Settings { layout, beta, offset, pad, .. }) =
            (Array::read(&self.a)?, Array::read(&self.b)?, self.settings);
        let common = a.dtype.filter(|dtype| a.dtype == b.dtype && !dtype.outputs().is_empty());
        let unclear =
            format!("{} and {} have no type in common that can be multiplied; give --dtype", a.name, b.name);
        let dtype = self.dtype.or(common).ok_or(Error::input(unclear))?;
        let (c, bias) = (Array::read_optional(&self.c)?, Array::read_optional(&self.bias)?);
        let (row_bias, residual) =
            (Array::read_optional(&self.row_bias)?, Array::read_optional(&self.residual)?);
        let (sizes @ [m, n, k, batch], shared) = sizes(&a, &b, layout)?;
        if c.is_none() && beta != 0.0 {
            return Err(Error::input(format!("beta is {beta}, so the old C is needed; give --c")));
        }
        let output = &[batch, m, n][3 - a.shape.len().max(b.shape.len())..];
        let (a_kind, a_scales) = scaled::of_array(Array::read_optional(&self.a_scales)?, m, k)?;
        let (b_kind, b_scales) = scaled::of_array(Array::read_optional(&self.b_scales)?, n, k)?;
        let mut gemm = match a_scales.is_some() || b_scales.is_some() {
            true => {
                let settings =
                    Settings { out_dtype: self.settings.out_dtype.or(Some(DType::Bf16)), ..self.settings };
                settings.gemm(dtype, sizes, shared)?.scales(a_kind, b_kind)
            }
            false => self.settings.gemm(dtype, sizes, shared)?,
        };
        let is_residual_shared = residual.as_ref().is_some_and(|residual| residual.shape.len() == 2);
        if residual.is_some() {
            gemm = gemm.residual_leading_dimension(n.saturating_add(pad));
        }
        if is_residual_shared {
            gemm = gemm.residual_batch_stride(0);
        }
        let mut arrays = Arrays::new(&gemm, output.into(), offset)?;
        if row_bias.is_some() {
            // So an old pack is refused as bad input, before anything runs.
            arrays.call.needs_revision(var::RESIDUAL_REVISION);
        }
        if c.is_some() && beta == 0.0 {
            arrays.notes.push("beta is 0, so the values of --c are not read; give --beta to add them".into());
        }
        let places = [
            (var::A, layout.a_transposed()),
            (var::B, layout.b_transposed()),
            (var::C, false),
            (var::RESIDUAL, false),
        ];
        let stored = |place| reference::matrix(Product::plain(dtype, layout), &arrays.call, place);
        arrays.strided =
            places.map(|(place, transposed)| (place, stored(place).transposed_if(transposed))).into();
        arrays
            .with(var::A, a, None)?
            .with(var::B, b, None)?
            .with(var::C, c, Some(output))?
            .with(var::BIAS, bias, Some(&[n]))?
            .with(var::ROW_BIAS, row_bias, Some(&[m]))?
            .with(var::RESIDUAL, residual, Some(if is_residual_shared { &sizes[..2] } else { output }))?
            .with(var::SCALE_A, a_scales, None)?
            .with(var::SCALE_B, b_scales, None)?
            .with_scalar(var::SCALE_C, "the scale of C", self.scale_c)?
            .with_scalar(var::SCALE_A, "the scale of A", self.scale_a)?
            .with_scalar(var::SCALE_B, "the scale of B", self.scale_b)
    }
}

/// The m, n, k and batch of two arrays, and whether each is one matrix for the whole batch.
fn sizes(a: &Array, b: &Array, layout: Layout) -> Result<([usize; 4], [bool; 2])> {
    let (a_batch, m, k) = matrix_shape(a, layout.a_transposed())?;
    let (b_batch, b_k, n) = matrix_shape(b, layout.b_transposed())?;
    let disagree = |what| {
        Error::input(format!("{} is {:?} and {} is {:?}, so {what}", a.name, a.shape, b.name, b.shape))
    };
    if k != b_k {
        let advice = "arrays are given as they are stored, and --layout says which are transposed";
        return Err(disagree(format!(
            "in layout {layout} one has k = {k} and the other k = {b_k}; {advice}"
        )));
    }
    let batch = match (a_batch, b_batch) {
        (1, batch) | (batch, 1) => batch,
        (batch, other) if batch == other => batch,
        _ => return Err(disagree("their batches differ; only a batch of one matrix is shared".into())),
    };
    Ok(([m, n, k, batch], [a_batch == 1, b_batch == 1]))
}

/// Batch, rows and columns, as the matrix is multiplied.
fn matrix_shape(array: &Array, transposed: bool) -> Result<(usize, usize, usize)> {
    let (batch, rows, columns) = match array.shape[..] {
        [rows, columns] => (1, rows, columns),
        [batch, rows, columns] => (batch, rows, columns),
        _ => {
            let cause = format!("its shape is {:?}; a matrix has two axes, and a batch three", array.shape);
            return Err(array.error(cause));
        }
    };
    Ok(if transposed { (batch, columns, rows) } else { (batch, rows, columns) })
}
