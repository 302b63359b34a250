//! Runs a stack of nineteen 3x3 convolutions, as in super-resolution networks, once with each
//! algorithm that can take them and once with the tree's choices.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, value_parser};
use cudarc::driver::CudaSlice;
use half::f16;
use kernelpack::{Activation, Algorithm, Conv, DType, Pack, TensorLayout, cudarc_0_19::Operands};
use kernelpack_tests::session::{Number, Result, Session};

const LAYERS: usize = 19;
/// The channels between two layers. The image has one, and so has the result.
const WIDTH: usize = 64;

/// Times a stack of nineteen 3x3 convolutions with each algorithm, and with the tree's choices.
#[derive(Parser)]
struct Args {
    /// The image's side, in pixels
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u16).range(1..=4096))]
    size: u16,
    /// f32 or f16
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// nchw or nhwc
    #[arg(long, default_value = "nchw")]
    layout: TensorLayout,
    /// A time is the least of so many runs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// A pack that you trust, in place of the shipped ones
    #[arg(long)]
    pack: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.dtype {
        DType::F32 => compare::<f32>(&args),
        DType::F16 => compare::<f16>(&args),
        other => Err(format!("the type is {other}; expected f32 or f16").into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn compare<T: Number>(args: &Args) -> Result<()> {
    let session = match &args.pack {
        // SAFETY: whoever names a pack on the command line trusts it, as its help says.
        Some(path) => unsafe { Session::with_packs(&[Pack::open(path)?])? },
        None => Session::open()?,
    };
    let stack = Stack::<T>::new(&session, args.layout, args.size.into())?;
    let mut out = io::stdout().lock();
    writeln!(out, "{}\n{:12}{:>10}{:>14}", session.describe()?, "algorithm", "ms", "checksum")?;
    let forced = [Algorithm::Implicit, Algorithm::Precomputed, Algorithm::Winograd, Algorithm::Direct];
    for algorithm in forced.map(Some).into_iter().chain([None]) {
        let (ms, result) = stack.run(algorithm, args.runs)?;
        // Each place has its own factor, so that pixels in the wrong place show too.
        let checksum: f64 = result
            .iter()
            .zip((1..=251).cycle())
            .map(|(value, factor)| f64::from(value.abs()) * f64::from(factor))
            .sum();
        writeln!(out, "{:12}{ms:10.3}{checksum:14.6e}", algorithm.map_or("tree", Algorithm::name))?;
    }
    Ok(())
}

/// The image and the layers, on the GPU.
struct Stack<'a, T> {
    session: &'a Session,
    image: CudaSlice<T>,
    layers: Vec<(Conv, CudaSlice<T>)>,
}

impl<'a, T: Number> Stack<'a, T> {
    fn new(session: &'a Session, layout: TensorLayout, size: usize) -> Result<Self> {
        // Noise between -1 and 1.
        let mut noise =
            (0u32..).map(|n| n.wrapping_mul(n).wrapping_mul(2_654_435_761) as f32 / 2f32.powi(31) - 1.0);
        let mut draw = |shape: [usize; 4], scale: f32| {
            let values: Vec<_> =
                noise.by_ref().take(shape.iter().product()).map(|value| value * scale).collect();
            session.upload(&values, &shape, layout)
        };
        let layer = |index: usize| {
            let (is_first, is_last) = (index == 0, index == LAYERS - 1);
            let [channels, filters] = [is_first, is_last].map(|is_end| if is_end { 1 } else { WIDTH });
            let conv = Conv::new(T::DTYPE, layout, &[1, channels, size, size], &[filters, channels, 3, 3])
                .padding(&[1])
                .activation(if is_last { Activation::Identity } else { Activation::Relu })
                .workspace_limit(usize::MAX);
            // He's scale keeps the values' size from layer to layer.
            Ok((conv, draw([filters, channels, 3, 3], (6.0 / (9 * channels) as f32).sqrt())?))
        };
        let layers = (0..LAYERS).map(layer).collect::<Result<_>>()?;
        Ok(Self { session, image: draw([1, 1, size, size], 1.0)?, layers })
    }

    /// The time in milliseconds, and the result.
    fn run(&self, forced: Option<Algorithm>, runs: u32) -> Result<(f32, Vec<f32>)> {
        let (Session { kernels, stream }, pixels) = (self.session, self.image.len());
        let prepare = |(conv, weights): &(Conv, CudaSlice<T>)| {
            kernels.prepare_conv(stream, &forced.map_or(*conv, |algorithm| conv.force(algorithm)), weights)
        };
        let convs = self.layers.iter().map(prepare).collect::<kernelpack::Result<Vec<_>>>()?;
        let mut workspace = self.session.workspace(convs.iter().map(|conv| conv.plan()))?;
        let (mut read, mut written) =
            (stream.alloc_zeros::<T>(WIDTH * pixels)?, stream.alloc_zeros(WIDTH * pixels)?);
        let mut result = stream.alloc_zeros::<T>(pixels)?;

        let times = self.session.time(runs, 1, |_| {
            for (index, (conv, (_, weights))) in convs.iter().zip(&self.layers).enumerate() {
                let input = if index == 0 { &self.image } else { &read };
                let output = if index == LAYERS - 1 { &mut result } else { &mut written };
                kernels.launch_conv(
                    stream,
                    conv,
                    Operands::new(input, weights, output).workspace(&mut workspace),
                )?;
                std::mem::swap(&mut read, &mut written);
            }
            Ok(())
        })?;
        Ok((times[0], self.session.download(&result, &[1, 1, pixels], TensorLayout::Nchw)?))
    }
}
