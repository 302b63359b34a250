//! A convolution on the command line: by its shapes for `explain` and `dump`, and by its arrays for `run`.

use std::path::PathBuf;

use kernelpack::{
    Algorithm, Conv, DType, Pack,
    format::{Call, operands},
};

use crate::{
    Error, Result,
    input::array::Array,
    operation::{self, Arrays, Flags, factor},
    ops::{
        activation::ActivationFlags,
        tensor::flags::{Input, InputFile, InputShape, Numbers, numbers, shape_of, stored},
    },
};

/// The flags that only one direction of convolution has.
pub(super) trait Direction: clap::Args {
    /// The problem, with those flags applied.
    fn conv(&self, input: &InputShape, weight: &[usize], groups: usize) -> Result<Conv>;
}

/// output = activation(alpha conv(input, weight) + bias + residual), in one to three dimensions
#[derive(clap::Args)]
pub(super) struct Forward {
    /// Repeat each pixel of the input so many times first
    #[arg(long, default_value = "1", value_parser = numbers)]
    upsample: Numbers,
}

/// The transpose of a convolution, in which each input pixel adds its window to the output
#[derive(clap::Args)]
pub(super) struct Transposed {
    /// The pixels that are added to the output's end
    #[arg(long, default_value = "0", value_parser = numbers)]
    output_padding: Numbers,
}

#[derive(clap::Args)]
pub(super) struct BySizes<D: Direction> {
    #[command(flatten)]
    input: InputShape,
    /// The weight's shape in either layout: K,C/GROUPS,... or, if transposed, C,K/GROUPS,...
    #[arg(long, value_name = "SHAPE", value_parser = numbers)]
    weight: Numbers,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    direction: D,
}

#[derive(clap::Args)]
pub(super) struct ByArrays<D: Direction> {
    #[command(flatten)]
    input: InputFile,
    /// The weight, as [K, C/groups, ...] for nchw and [K, ..., C/groups] for nhwc. If transposed, K and C change places
    #[arg(long, value_name = "WEIGHT.npy")]
    weight: PathBuf,

    /// The bias, as [K]
    #[arg(long, value_name = "BIAS.npy")]
    bias: Option<PathBuf>,

    /// What is added before the activation, in the output's shape
    #[arg(long, value_name = "RESIDUAL.npy")]
    residual: Option<PathBuf>,

    /// The tensor whose other channels are kept [default: zeros]
    #[arg(long, value_name = "TENSOR.npy", requires = "output_channels")]
    into: Option<PathBuf>,

    /// A factor of the input, which the kernel reads from device memory
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = factor)]
    scale_input: Option<f64>,

    /// Likewise for the weight
    #[arg(long, value_name = "SCALE", allow_hyphen_values = true, value_parser = factor)]
    scale_weight: Option<f64>,

    /// For s8, a factor for each filter in its place, as [K]
    #[arg(long, value_name = "SCALES.npy", conflicts_with = "scale_weight")]
    filter_scales: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    direction: D,
}

#[derive(clap::Args)]
struct Settings {
    /// The window's step. A geometry is one number, or one for each dimension
    #[arg(long, default_value = "1", value_parser = numbers)]
    stride: Numbers,

    /// The zeros on both sides of the input or, if transposed, what is cut off both sides of the output
    #[arg(long, default_value = "0", value_parser = numbers)]
    padding: Numbers,

    /// That at the end, where it differs; --padding is then for the start
    #[arg(long, value_parser = numbers)]
    padding_end: Option<Numbers>,

    /// The distance between the window's taps
    #[arg(long, default_value = "1", value_parser = numbers)]
    dilation: Numbers,

    /// The groups that the channels fall into
    #[arg(long, default_value_t = 1)]
    groups: usize,

    /// Write the channels from FIRST on, of a tensor that has TOTAL
    #[arg(long, value_name = "FIRST,TOTAL", value_parser = slice)]
    output_channels: Option<[usize; 2]>,

    /// The output's type [default: the input's; s32 for s8]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    /// The factor of the sums
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = factor)]
    alpha: f64,

    #[command(flatten)]
    activation: ActivationFlags,

    /// Allow only this one: implicit, precomputed, winograd, direct or gemm
    #[arg(long, conflicts_with_all = ["forbid", "permit"])]
    algorithm: Option<Algorithm>,

    /// Rule these algorithms out
    #[arg(long, value_name = "ALGORITHMS", value_delimiter = ',')]
    forbid: Vec<Algorithm>,

    /// Let these compete too; all do by default, but winograd only in f32
    #[arg(long, value_name = "ALGORITHMS", value_delimiter = ',')]
    permit: Vec<Algorithm>,

    /// Repack or transform the filters, and compute offset tables, beforehand, as for many calls
    #[arg(long)]
    prepared: bool,

    /// The most workspace that the plan may ask for [default: 512 MiB; no limit if transposed]
    #[arg(long, value_name = "BYTES")]
    workspace: Option<usize>,
}

fn slice(text: &str) -> Result<[usize; 2]> {
    numbers(text)?.try_into().map_err(|_| Error::input("write two numbers, such as 64,256"))
}

impl Direction for Forward {
    fn conv(
        &self,
        InputShape { shape, dtype, place }: &InputShape,
        weight: &[usize],
        groups: usize,
    ) -> Result<Conv> {
        if let ([_, channels, ..], [_, each, ..]) = (&shape[..], weight)
            && each.checked_mul(groups) != Some(*channels)
        {
            return Err(Error::input(format!(
                "in layout {} the input has {channels} channels and a filter {each}, which does not fit --groups {groups}",
                place.layout
            )));
        }
        Ok(Conv::new(*dtype, place.layout, shape, weight).upsample(&self.upsample))
    }
}

impl Direction for Transposed {
    fn conv(
        &self,
        InputShape { shape, dtype, place }: &InputShape,
        weight: &[usize],
        groups: usize,
    ) -> Result<Conv> {
        Ok(Conv::transposed(*dtype, place.layout, shape, weight, groups).output_padding(&self.output_padding))
    }
}

impl Settings {
    fn conv(&self, direction: &impl Direction, input: &InputShape, weight: &[usize]) -> Result<Conv> {
        let (conv, dtype) = (direction.conv(input, weight, self.groups)?, &input.dtype);
        let output = self.out_dtype.or(dtype.outputs().first().copied()).unwrap_or(*dtype);
        let conv = (self.activation.apply(conv, Conv::activation, Conv::clamp, Conv::leaky_relu))
            .stride(&self.stride)
            .padding(&self.padding)
            .dilation(&self.dilation)
            .output(output)
            .alpha(self.alpha)
            .alignments(input.address(*dtype), input.address(*dtype), input.address(output));
        let conv = self.workspace.map_or(conv, |bytes| conv.workspace_limit(bytes));
        let conv = self.padding_end.as_ref().map_or(conv, |padding| conv.padding_end(padding));
        let conv = self.output_channels.map_or(conv, |[first, total]| conv.output_channels(first, total));
        let conv = self.permit.iter().copied().fold(conv, Conv::permit);
        let conv = self.forbid.iter().copied().fold(conv, Conv::forbid);
        let conv = self.algorithm.into_iter().fold(conv, Conv::force);
        Ok(if self.prepared { conv.prepared() } else { conv })
    }
}

impl<D: Direction> Flags for BySizes<D> {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        operation::lower(&self.settings.conv(&self.direction, &self.input, &self.weight)?)
    }
}

impl<D: Direction> Flags for ByArrays<D> {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (weight, layout) = (Array::read(&self.weight)?, self.input.place.layout);
        let ([mut own, mut whole], mut filters) = (Default::default(), 0);
        let arrays = self.input.read(|input| {
            let conv = self.settings.conv(&self.direction, input, &shape_of(&weight, layout)?)?;
            let conv = if self.filter_scales.is_some() { conv.filter_scales() } else { conv };
            let mut shape = conv.output_shape().map_err(Error::input)?;
            (own, filters) = (stored(shape.clone(), layout), shape[1]);
            shape[1] = self.settings.output_channels.map_or(shape[1], |[_, total]| total);
            whole = stored(shape, layout);
            Ok((conv, Vec::clone(&whole)))
        })?;
        let zeros = || Array {
            name: "zeros".into(),
            dtype: None,
            shape: whole.clone(),
            values: vec![0.0; whole.iter().product()],
        };
        let destination = Array::read_optional(&self.into)?.or_else(|| (own != whole).then(zeros));
        arrays
            .with(operands::WEIGHT, weight, None)?
            .with(operands::BIAS, Array::read_optional(&self.bias)?, Some(&[filters]))?
            .with(operands::RESIDUAL, Array::read_optional(&self.residual)?, Some(&own))?
            .with(operands::OUTPUT, destination, Some(&whole))?
            .with(operands::WEIGHT_SCALE, Array::read_optional(&self.filter_scales)?, Some(&[filters]))?
            .with_scalar(operands::INPUT_SCALE, "a scale", self.scale_input)?
            .with_scalar(operands::WEIGHT_SCALE, "a scale", self.scale_weight)
    }
}
