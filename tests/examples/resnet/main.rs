//! Classifies an image with a ResNet of any standard depth, and prints each layer's kernel and time.

mod checkpoint;
mod model;
mod network;
mod untrained;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, value_parser};
use half::{bf16, f16};
use kernelpack::{DType, TensorLayout};
use kernelpack_tests::session::{Number, Result, Session, at};

use crate::{checkpoint::Checkpoint, network::Network};

/// Of ImageNet's red, green and blue.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Classifies an image with a ResNet, and prints each layer's kernel and time.
#[derive(Parser)]
struct Args {
    /// A safetensors file with the names of torchvision or timm [default: an untrained ResNet-18]
    weights: Option<PathBuf>,
    /// A square of raw 8-bit RGB pixels [default: a test pattern]
    #[arg(long)]
    image: Option<PathBuf>,
    /// The image's side, in pixels
    #[arg(long, default_value_t = 224, value_parser = value_parser!(u16).range(1..=4096))]
    size: u16,
    /// How many copies of the image go through at once
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    batch: u16,
    /// f16, bf16 or f32
    #[arg(long, default_value = "f16")]
    dtype: DType,
    /// nhwc or nchw
    #[arg(long, default_value = "nhwc")]
    layout: TensorLayout,
    /// A layer's time is the least of so many runs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// A pack that you trust, in place of the shipped ones; may be repeated
    #[arg(long = "pack", value_name = "FILE")]
    packs: Vec<PathBuf>,
    /// Writes the last image's logits to this file, one in a line
    #[arg(long)]
    logits: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.dtype {
        DType::F16 => classify::<f16>(&args),
        DType::Bf16 => classify::<bf16>(&args),
        DType::F32 => classify::<f32>(&args),
        other => Err(format!("the type is {other}; expected f16, bf16 or f32").into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn classify<T: Number>(args: &Args) -> Result<()> {
    let (size, batch) = (usize::from(args.size), usize::from(args.batch));
    let images = image(args.image.as_deref(), size)?.repeat(batch);
    let (bytes, weights) = match &args.weights {
        Some(path) => (fs::read(path).map_err(at(path))?, path.as_path()),
        None => (untrained::resnet18()?, Path::new("the untrained weights")),
    };
    let checkpoint = Checkpoint::new(&bytes).map_err(at(weights))?;

    // SAFETY: whoever names a pack on the command line trusts it, as its help says.
    let session = unsafe { Session::with_files(&args.packs)? };
    let mut network = Network::<T>::new(&session, args.layout, &images, &[batch, 3, size, size])?;
    let logits = model::resnet(&mut network, checkpoint)
        .map_err(|error| format!("cannot build the network of {}: {error}", weights.display()))?;
    let times = network.run(args.runs)?;
    let logits = network.download(logits)?.split_off((batch - 1) * network.shape(logits)[1]);
    if let Some(path) = &args.logits {
        fs::write(path, logits.iter().map(|logit| format!("{logit}\n")).collect::<String>())
            .map_err(at(path))?;
    }

    let mut out = io::stdout().lock();
    writeln!(out, "{}\n{:24}{:18}{:>8}  kernel", session.describe()?, "layer", "output", "ms")?;
    for (layer, ms) in network.layers.iter().zip(&times) {
        let shape = layer.output_shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        writeln!(out, "{:24}{shape:18}{ms:8.3}  {}", layer.name, session.kernel(layer.plan()))?;
    }
    writeln!(out, "{:42}{:8.3}", "total", times.iter().sum::<f32>())?;
    let mut ranking: Vec<_> = logits.iter().enumerate().collect();
    ranking.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    for (class, logit) in ranking.into_iter().take(5) {
        writeln!(out, "class {class}: logit {logit:.3}")?;
    }
    Ok(())
}

/// The image's three planes, normalised as the networks were trained.
fn image(path: Option<&Path>, size: usize) -> Result<Vec<f32>> {
    let length = 3 * size * size;
    let bytes = match path {
        Some(path) => fs::read(path).map_err(at(path))?,
        None => (0..length as u64).map(|index| (index * index / 9973) as u8).collect(),
    };
    if bytes.len() != length {
        return Err(
            format!("the image has {} bytes; {size}x{size} RGB pixels are {length}", bytes.len()).into()
        );
    }
    let plane = |colour: usize| {
        let levels = bytes.iter().skip(colour).step_by(3);
        levels.map(move |level| (f32::from(*level) / 255.0 - MEAN[colour]) / DEVIATION[colour])
    };
    Ok((0..3).flat_map(plane).collect())
}
