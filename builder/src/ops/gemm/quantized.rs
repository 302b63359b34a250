//! The kind of products with quantised weights, its flags, and the weights that it is tried on.

use std::path::PathBuf;

use half::f16;
use kernelpack::{
    DType, Gemm, Pack, Quantization, QuantizedWeights, WeightFormat,
    format::{
        Call, gemm as var,
        gemm::Variant,
        weights::{Encoding, STRIP_ROWS},
    },
};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{
    Product, flags,
    shared_flags::{Files, Settings},
};
use crate::{
    Error, Result,
    input::array::{Array, element},
    operation::{self, Arrays, Catalogue, Choice, Flags, ShapeFormat, Subcommand, reference::Inputs},
};

/// Random weights repeat after at most so many strips: a prime, so that no two tiles are alike.
const MOST_STRIPS: usize = 37;

const FORMAT: Choice = Choice {
    list: "formats",
    column: "format",
    parse: |text| Ok(text.parse::<WeightFormat>()?.name()),
    is_transposition: false,
};

pub(in crate::ops) static QUANTIZED_KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&var::QUANTIZED_SCHEMA, &["m", "n", "k"], &[FORMAT]),
    takes: |dtype| !Variant::Quantized(WeightFormat::U4).outputs(dtype).is_empty(),
    operations: |dtype| Product::all(dtype, WeightFormat::ALL.iter().copied().map(Variant::Quantized)),
    by_sizes: &[Subcommand::new::<BySizes>("quantized-gemm")],
    by_arrays: &[Subcommand::new::<ByArrays>("quantized-gemm")],
};

/// A times transposed weights that are quantised
#[derive(clap::Args)]
struct BySizes {
    /// The sizes, and optionally the groups that the M rows are cut into
    #[arg(long, value_name = "M,N,K[,GROUPS]", value_parser = flags::shape)]
    shape: [usize; 4],
    /// q4_0, q8_0, q4_k, q5_k, q6_k, u4 or u8
    // `dump` has a `--format` of its own.
    #[arg(long, value_name = "FORMAT")]
    weight_format: WeightFormat,
    /// The type of A
    #[arg(long, default_value = "f16")]
    dtype: DType,
    #[command(flatten)]
    settings: Settings,
}

/// A times transposed weights that are quantised, which this prepares
#[derive(clap::Args)]
struct ByArrays {
    /// The bytes of a GGUF tensor as [n, bytes of a row], or for u4 and u8 the values as [n, k]
    #[arg(long, value_name = "WEIGHTS.npy")]
    weights: PathBuf,

    /// q4_0, q8_0, q4_k, q5_k, q6_k, u4 or u8
    #[arg(long, alias = "weight-format")]
    format: WeightFormat,

    /// For u4 and u8, as [n, groups along k]. A weight is (value - zero) * scale
    #[arg(long, value_name = "SCALES.npy", requires = "zeros")]
    scales: Option<PathBuf>,

    /// The zero points, likewise
    #[arg(long, value_name = "ZEROS.npy", requires = "scales")]
    zeros: Option<PathBuf>,

    /// Cut A into groups at these rows. The weights, scales and zero points then have an axis for those in front
    #[arg(long, value_name = "OFFSETS.npy")]
    offsets: Option<PathBuf>,

    #[command(flatten)]
    files: Files,
}

impl Flags for BySizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let [m, n, k, groups] = self.shape;
        let gemm = Gemm::new(self.dtype, m, n, k).quantized(usual(self.weight_format, k));
        operation::lower(&self.settings.apply(if groups == 1 { gemm } else { gemm.grouped(groups) }))
    }
}

impl Flags for ByArrays {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (a, weights, format) = (self.files.read_a()?, Array::read(&self.weights)?, self.format);
        let [groups, n, _] = match self.offsets {
            Some(_) => weights.axes("groups, n, a row")?,
            None => weights.axes("n, a row").map(|[n, row]| [1, n, row])?,
        };
        let factors = Array::read_optional(&self.scales)?.zip(Array::read_optional(&self.zeros)?);
        let (quantization, words) = match (factors, format.is_gguf()) {
            (None, true) => from_gguf(format, &weights, [groups, n, a.k])?,
            (Some(factors), false) => from_values(format, &weights, factors, [groups, n, a.k])?,
            (Some(_), true) => {
                return Err(Error::input(format!(
                    "{format} has its scales in its blocks; leave out --scales and --zeros"
                )));
            }
            (None, false) => return Err(Error::input(format!("{format} needs --scales and --zeros"))),
        };
        let b =
            Array { shape: vec![words.len()], values: words.into_iter().map(f64::from).collect(), ..weights };
        let gemm = Gemm::new(a.dtype, a.m, n, a.k).quantized(quantization);
        self.files.arrays((a, b), (gemm, n), self.offsets.as_ref().map(|path| (groups, path)))
    }
}

fn bytes(array: &Array) -> Result<Vec<u8>> {
    array.check_fits(DType::U8).map(|()| array.values.iter().map(|&value| value as u8).collect())
}

/// One group's share of an array's values.
fn share<T>(all: &[T], group: usize, groups: usize) -> &[T] {
    &all[all.len() / groups * group..][..all.len() / groups]
}

/// The words of each group's weights, one after the other.
fn joined(
    weights: &Array,
    groups: usize,
    prepare: impl Fn(usize) -> kernelpack::Result<QuantizedWeights>,
) -> Result<Vec<u32>> {
    let each = (0..groups).map(|group| prepare(group).map(|one| one.words().to_vec()));
    Ok(each.collect::<Result<Vec<_>, _>>().map_err(|cause| weights.error(cause))?.concat())
}

fn from_gguf(
    format: WeightFormat,
    weights: &Array,
    [groups, n, k]: [usize; 3],
) -> Result<(Quantization, Vec<u32>)> {
    let all = bytes(weights)?;
    let prepare = |group| QuantizedWeights::from_gguf(format, [n, k], share(&all, group, groups));
    Ok((format.into(), joined(weights, groups, prepare)?))
}

fn from_values(
    format: WeightFormat,
    weights: &Array,
    (scales, zeros): (Array, Array),
    [groups, n, k]: [usize; 3],
) -> Result<(Quantization, Vec<u32>)> {
    let (rows, along_k) =
        (&weights.shape[..weights.shape.len() - 1], scales.shape.last().copied().unwrap_or(0));
    weights.require_shape(&[rows, &[k]].concat())?;
    [&scales, &zeros].into_iter().try_for_each(|array| array.require_shape(&[rows, &[along_k]].concat()))?;
    if along_k == 0 || !k.is_multiple_of(along_k) {
        return Err(
            scales.error(format_args!("it has {along_k} groups in a row, which do not divide k = {k}"))
        );
    }
    let quantization = with_groups_of(format, k / along_k);
    let (values, zeros, scales) =
        (bytes(weights)?, bytes(&zeros)?, Vec::from_iter(scales.values.iter().map(|&scale| scale as f32)));
    let prepare = |group| {
        let (values, zeros) = (share(&values, group, groups), share(&zeros, group, groups));
        QuantizedWeights::from_values(quantization, [n, k], values, share(&scales, group, groups), zeros)
    };
    Ok((quantization, joined(weights, groups, prepare)?))
}

/// The format with groups of this size, unless it has blocks of its own.
pub(super) fn with_groups_of(format: WeightFormat, size: usize) -> Quantization {
    Quantization::with_group_size(format, Some(size)).unwrap_or(format.into())
}

/// With the most usual groups that divide k. A shape leaves their size out, since it hardly changes the time.
pub(super) fn usual(format: WeightFormat, k: usize) -> Quantization {
    with_groups_of(format, [128, 64, 32].into_iter().find(|size| k.is_multiple_of(*size)).unwrap_or(k))
}

fn of_call(format: WeightFormat, call: &Call) -> (Quantization, usize) {
    let [size, k] = [var::GROUP_SIZE, var::K].map(|var| call.frame.get(var) as usize);
    (with_groups_of(format, size), k)
}

/// Some strips of random weights of about 1, prepared as a user's are.
pub(super) fn random_strips(format: WeightFormat, call: &Call, rng: &mut ChaCha8Rng) -> Vec<u32> {
    let ((quantization, k), bits) = (of_call(format, call), Encoding::of(format).bits());
    let n = STRIP_ROWS as usize * (((1 << 16) / k.max(1)).clamp(3, MOST_STRIPS) | 1);
    let groups = n * k / quantization.group_size();
    // The runs of a long block have whole scales too, of about 32.
    let most = if format.is_gguf() && quantization.group_size() > 32 { 32 << bits } else { 1 << (bits - 1) };
    let mut draw_bytes = |count| Vec::from_iter((0..count).map(|_| rng.random::<u8>()));
    let row_bytes = QuantizedWeights::gguf_row_bytes(format, k);
    let (mut bytes, zeros) = (draw_bytes(n * row_bytes.unwrap_or(k)), draw_bytes(groups));
    let mut factor = || f16::from_f64(element::draw(DType::F16, rng) / f64::from(most));
    let prepared = if row_bytes.is_some() {
        let places: &[usize] = match format {
            WeightFormat::Q4K | WeightFormat::Q5K => &[0, 2],
            WeightFormat::Q6K => &[208],
            _ => &[0],
        };
        let block_bytes = bytes.len().checked_div(groups).unwrap_or(1);
        for block in bytes.chunks_mut(block_bytes) {
            places.iter().for_each(|&at| block[at..at + 2].copy_from_slice(&factor().to_le_bytes()));
        }
        QuantizedWeights::from_gguf(format, [n, k], &bytes)
    } else {
        let [values, zeros] =
            [bytes, zeros].map(|all| Vec::from_iter(all.into_iter().map(|byte| byte >> (8 - bits))));
        let scales = Vec::from_iter((0..groups).map(|_| factor().to_f32()));
        QuantizedWeights::from_values(quantization, [n, k], &values, &scales, &zeros)
    };
    prepared.map(|weights| weights.words().to_vec()).unwrap_or_default()
}

/// The weights in one row of a group's B.
pub(super) fn row(format: WeightFormat, call: &Call, inputs: Inputs, group: usize, row: usize) -> Vec<f64> {
    let ([leading, stride], (quantization, k)) =
        ([var::LDB, var::STRIDE_B].map(|var| call.frame.get(var) as usize), of_call(format, call));
    let strip = group * stride + row / STRIP_ROWS as usize * leading;
    let read = |word| inputs.value(DType::U32, var::B, strip + word) as u32;
    quantization.expand(k, row as u32 % STRIP_ROWS, read).into_iter().map(f64::from).collect()
}

/// How far a sum may be off because its weights, and their factors, are rounded to the type of A.
///
/// Those errors are independent of A's signs, so they add up as a norm does. Their worst case would hide a wrong kernel.
pub(super) fn rounding_error(dtype: DType, a: &[f64], weights: &[f64]) -> f64 {
    let greatest = weights.iter().fold(0.0, |most: f64, weight| most.max(weight.abs()));
    2.0 * element::spacing(dtype, 1.0) * greatest * libm::sqrt(a.iter().map(|a| a * a).sum())
}
