//! The arguments of convolution, pooling and transforms: with shapes for `explain` and `dump`, and with arrays
//! for `run`.

use std::path::PathBuf;

use kernelpack::{Activation, Algorithm, Conv, DType, Pool, TensorLayout, Transform};
use kernelpack_builder::{
    Error, Result,
    array::Array,
    tensor::{Arrays, TensorProblem},
};

use crate::problem::factor;

/// An operation, with the arguments that give its input and those that give a convolution's other operands.
#[derive(clap::Subcommand)]
pub enum Operation<Input: clap::Args, Operands: clap::Args> {
    /// output = activation(alpha conv(input, weight) + bias + residual), in one to three dimensions
    Conv {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        operands: Operands,
        #[command(flatten)]
        flags: ConvFlags,
    },
    /// The maximum over a sliding window
    MaxPool {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        flags: PoolFlags,
        /// The distance between the window's taps
        #[arg(long, default_value = "1", value_parser = numbers)]
        dilation: Numbers,
    },
    /// The average over a sliding window
    AvgPool {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        flags: PoolFlags,
        /// Divide by the taps inside the input only
        #[arg(long)]
        exclude_padding: bool,
    },
    /// output = scale input, in another layout or type
    Transform {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        flags: TransformFlags,
    },
}

pub type OnShapes = Operation<InputShape, WeightShape>;
pub type OnArrays = Operation<InputFile, ConvFiles>;

/// One value of an argument, where clap would take a `Vec` for many.
type Numbers = Vec<usize>;

fn numbers(text: &str) -> Result<Numbers> {
    let numbers: Result<_, _> = text.split([',', 'x', 'X']).map(|number| number.trim().parse()).collect();
    numbers.map_err(|_| Error::input("write whole numbers with commas between them, such as 3,3"))
}

fn slice(text: &str) -> Result<[usize; 2]> {
    numbers(text)?.try_into().map_err(|_| Error::input("write two numbers, such as 64,256"))
}

#[derive(clap::Args)]
pub struct InputShape {
    /// The input's shape, with the channels second in either layout
    #[arg(long, visible_alias = "input", value_name = "N,C,...", value_parser = numbers)]
    shape: Numbers,

    /// The input's type
    #[arg(long)]
    dtype: DType,

    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct WeightShape {
    /// The weight's shape, with the channels of a group second in either layout
    #[arg(long, value_name = "K,C/GROUPS,...", value_parser = numbers)]
    weight: Numbers,
}

#[derive(clap::Args)]
pub struct InputFile {
    /// The input, as [N, C, ...] for nchw and [N, ..., C] for nhwc
    #[arg(long, value_name = "INPUT.npy")]
    input: PathBuf,

    /// Convert the inputs to this type [default: the input's]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub struct ConvFiles {
    /// The weight, as [K, C/groups, ...] for nchw and [K, ..., C/groups] for nhwc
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
}

#[derive(Clone, Copy, clap::Args)]
struct Place {
    /// How the tensors are stored: nchw or nhwc
    #[arg(long, default_value = "nchw")]
    layout: TensorLayout,

    /// Put every operand N elements past an aligned address
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    offset: u32,
}

#[derive(clap::Args)]
pub struct ConvFlags {
    /// The window's step. A geometry is one number, or one for each dimension
    #[arg(long, default_value = "1", value_parser = numbers)]
    stride: Numbers,

    /// The zeros on both sides of the input
    #[arg(long, default_value = "0", value_parser = numbers)]
    padding: Numbers,

    /// The distance between the window's taps
    #[arg(long, default_value = "1", value_parser = numbers)]
    dilation: Numbers,

    /// Repeat each pixel of the input so many times first
    #[arg(long, default_value = "1", value_parser = numbers)]
    upsample: Numbers,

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

    /// relu, elu, sigmoid, silu or gelu
    #[arg(long, default_value = "identity", hide_default_value = true)]
    activation: Activation,

    /// Allow only this one: implicit, precomputed, winograd, direct or gemm
    #[arg(long, conflicts_with_all = ["forbid", "permit"])]
    algorithm: Option<Algorithm>,

    /// Rule these algorithms out
    #[arg(long, value_name = "ALGORITHMS", value_delimiter = ',')]
    forbid: Vec<Algorithm>,

    /// Let these compete too; all do by default, but winograd only in f32
    #[arg(long, value_name = "ALGORITHMS", value_delimiter = ',')]
    permit: Vec<Algorithm>,

    /// Compute filter transforms and offset tables beforehand, as for many calls
    #[arg(long)]
    prepared: bool,

    /// The most workspace that the plan may ask for
    #[arg(long, value_name = "BYTES", default_value_t = Conv::DEFAULT_WORKSPACE_BYTES)]
    workspace: usize,
}

#[derive(clap::Args)]
pub struct PoolFlags {
    /// The window: one number, or one for each dimension [default: the whole image]
    #[arg(long, value_parser = numbers)]
    window: Option<Numbers>,

    /// Its step [default: the window]
    #[arg(long, value_parser = numbers)]
    stride: Option<Numbers>,

    /// The padding on both sides of the input
    #[arg(long, default_value = "0", value_parser = numbers)]
    padding: Numbers,

    /// Let the last window hang over the end
    #[arg(long)]
    ceil_mode: bool,
}

#[derive(clap::Args)]
pub struct TransformFlags {
    /// The output's layout [default: the input's]
    #[arg(long, value_name = "LAYOUT")]
    out_layout: Option<TensorLayout>,

    /// The output's type [default: the input's]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    /// The factor of every value
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = factor)]
    scale: f64,
}

impl InputShape {
    fn address(&self, dtype: DType) -> u64 {
        u64::from(self.place.offset) * u64::from(dtype.bytes())
    }
}

impl ConvFlags {
    fn conv(&self, input: &InputShape, weight: &[usize]) -> Result<Conv> {
        let (InputShape { shape, dtype, place }, groups) = (input, self.groups);
        if let ([_, channels, ..], [_, each, ..]) = (&shape[..], weight)
            && each.checked_mul(groups) != Some(*channels)
        {
            return Err(Error::input(format!(
                "in layout {} the input has {channels} channels and a filter {each}, which does not fit --groups {groups}",
                place.layout
            )));
        }
        let output = self.out_dtype.or(dtype.outputs().first().copied()).unwrap_or(*dtype);
        let conv = Conv::new(*dtype, place.layout, shape, weight)
            .stride(&self.stride)
            .padding(&self.padding)
            .dilation(&self.dilation)
            .upsample(&self.upsample)
            .output(output)
            .alpha(self.alpha)
            .activation(self.activation)
            .alignments(input.address(*dtype), input.address(*dtype), input.address(output))
            .workspace_limit(self.workspace);
        let conv = self.output_channels.map_or(conv, |[first, total]| conv.output_channels(first, total));
        let conv = self.permit.iter().copied().fold(conv, Conv::permit);
        let conv = self.forbid.iter().copied().fold(conv, Conv::forbid);
        let conv = self.algorithm.into_iter().fold(conv, Conv::force);
        Ok(if self.prepared { conv.prepared() } else { conv })
    }
}

impl PoolFlags {
    fn pool(&self, new: fn(DType, TensorLayout, &[usize]) -> Pool, input: &InputShape) -> Pool {
        let address = input.address(input.dtype);
        let pool = new(input.dtype, input.place.layout, &input.shape).alignments(address, address);
        let pool = self.window.as_ref().map_or(pool, |window| pool.window(window));
        let pool = self.stride.as_ref().map_or(pool, |stride| pool.stride(stride));
        pool.padding(&self.padding).ceil_mode(self.ceil_mode)
    }
}

impl<Input: clap::Args, Operands: clap::Args> Operation<Input, Operands> {
    fn parts(&self) -> (&Input, Option<&Operands>) {
        match self {
            Self::Conv { input, operands, .. } => (input, Some(operands)),
            Self::MaxPool { input, .. } | Self::AvgPool { input, .. } | Self::Transform { input, .. } => {
                (input, None)
            }
        }
    }

    /// The problem, and the shape of its output.
    fn on(&self, input: &InputShape, weight: &[usize]) -> Result<(TensorProblem, Vec<usize>)> {
        let pooling = |pool: Pool| (pool.into(), pool.output_shape());
        let (problem, shape) = match self {
            Self::Conv { flags, .. } => {
                flags.conv(input, weight).map(|conv| (conv.into(), conv.output_shape()))?
            }
            Self::MaxPool { flags, dilation, .. } => pooling(flags.pool(Pool::max, input).dilation(dilation)),
            Self::AvgPool { flags, exclude_padding, .. } => {
                pooling(flags.pool(Pool::average, input).exclude_padding(*exclude_padding))
            }
            Self::Transform { flags, .. } => {
                let (InputShape { shape, dtype, place }, to) =
                    (input, flags.out_dtype.unwrap_or(input.dtype));
                let transform = Transform::new(*dtype, place.layout, shape)
                    .to(to, flags.out_layout.unwrap_or(place.layout))
                    .scale(flags.scale)
                    .alignments(input.address(*dtype), input.address(to));
                (transform.into(), Ok(shape.clone()))
            }
        };
        Ok((problem, shape.map_err(Error::input)?))
    }
}

impl OnShapes {
    pub fn problem(&self) -> Result<TensorProblem> {
        let (input, weight) = self.parts();
        self.on(input, weight.map_or(&[], |weight| &weight.weight)).map(|(problem, _)| problem)
    }
}

impl OnArrays {
    pub fn read(&self) -> Result<(TensorProblem, Arrays)> {
        let (InputFile { input, dtype, place }, files) = self.parts();
        let read = |path: fn(&ConvFiles) -> Option<&PathBuf>| {
            files.and_then(path).map(|path| Array::read(path)).transpose()
        };
        let (input, weight) = (Array::read(input)?, read(|files| Some(&files.weight))?);
        let own = input.dtype.filter(|dtype| !dtype.outputs().is_empty());
        let dtype = dtype
            .or(own)
            .ok_or_else(|| Error::input("no kernel takes its type; give --dtype").at(&input.name))?;
        let shape = InputShape { shape: input.tensor_shape(place.layout)?, dtype, place: *place };
        let weight_shape = weight.as_ref().map(|weight| weight.tensor_shape(place.layout)).transpose()?;
        let (problem, output_shape) = self.on(&shape, &weight_shape.unwrap_or_default())?;
        let output_layout = match self {
            Self::Transform { flags, .. } => flags.out_layout.unwrap_or(place.layout),
            _ => place.layout,
        };
        let arrays = Arrays {
            input,
            weight,
            bias: read(|files| files.bias.as_ref())?,
            residual: read(|files| files.residual.as_ref())?,
            destination: read(|files| files.into.as_ref())?,
            scales: files.map_or([None; 2], |files| [files.scale_input, files.scale_weight]),
            output: (output_shape, output_layout),
            offset: place.offset as usize,
        };
        Ok((problem, arrays))
    }
}
