//! `kernelpack init`.

use std::path::{Path, PathBuf};

use kernelpack::DType;
use kernelpack_builder::{Context, Error, Result, dtype, files, gpu, init, profile};
use serde_json::json;

use crate::{
    destination,
    output::{self, Output},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack init
  kernelpack init app.toml --gpu l4,h100
  kernelpack init app.toml --from resnet50.onnx --dtype f16 --dim batch=1,8,64
  kernelpack init app.toml --from config.json --from cublas.log")]
pub struct Args {
    /// The profile to write; an existing file is never replaced
    #[arg(default_value = "kernelpack.toml")]
    profile: PathBuf,

    /// The GPUs to tune for: names, or paths of specifications
    #[arg(long = "gpu", default_value = "a100", value_delimiter = ',', value_name = "GPUS")]
    gpus: Vec<String>,

    /// Take the operations and shapes from a file: an ONNX model, a Hugging Face config.json, TunableOp's results, a log
    /// of cuBLAS or cuBLASLt, the CSV of hipblaslt-bench or of CUTLASS's profiler, a list of shapes, or a kernel's
    /// T1 file; may be repeated
    #[arg(long = "from", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The type to run a model in, and that of shapes which have none [default: the model's own; f16]
    #[arg(long, requires = "files", value_parser = dtype::parse)]
    dtype: Option<DType>,

    /// The values of a size that the model leaves open, such as batch or tokens; may be repeated
    #[arg(long = "dim", requires = "files", value_name = "NAME=SIZES", value_parser = dim)]
    dims: Vec<(String, Vec<i64>)>,
}

fn dim(text: &str) -> Result<(String, Vec<i64>)> {
    let size = |size: &str| size.trim().parse::<i32>().ok().filter(|&size| size >= 0).map(i64::from);
    let parsed = text.split_once('=').and_then(|(name, sizes)| {
        Some((name.trim().into(), sizes.split(',').map(size).collect::<Option<_>>()?))
    });
    parsed.ok_or_else(|| Error::input("write a name and whole numbers, such as batch=1,8,64"))
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let path = args.profile.display().to_string();
    destination::check(&args.profile, &args.files)?;
    if args.profile.is_file() && !files::is_stream(&args.profile) {
        return Err(Error::input("it exists already; name another file").at(path));
    }
    // A profile's paths start from its own folder, and should hold in every checkout.
    let absolute = std::path::absolute(&args.profile).or_input(&path)?;
    let spell = |gpu: &String| {
        let (given, name) = (Path::new(gpu.trim()), gpu::load_gpu(gpu.trim())?.name);
        let file = std::path::absolute(given).ok().filter(|file| file.is_file());
        let relative = file.and_then(|file| pathdiff::diff_paths(&file, absolute.parent()?).or(Some(file)));
        Ok(relative.map_or(name, |file| file.display().to_string()))
    };
    let gpus = args.gpus.iter().map(spell).collect::<Result<Vec<_>>>()?;
    let (text, advice) = if args.files.is_empty() {
        (profile::starter(&gpus), "Put your shapes in it")
    } else {
        let specs = args.gpus.iter().map(|gpu| gpu::load_gpu(gpu.trim())).collect::<Result<Vec<_>>>()?;
        let dims = args.dims.into_iter().collect();
        let draft = init::Draft::read(
            &args.files,
            &dims,
            args.dtype,
            &specs,
            absolute.parent().unwrap_or(&absolute),
        )?;
        draft.notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
        (draft.profile(&gpus), "Delete the groups that your application does not call")
    };
    profile::Profile::parse(&args.profile, &text)?;
    files::write_text(&args.profile, &text)?;
    let next = format_args!("Wrote {path}. {advice}, then: kernelpack build {path} -o kernels.kpack");
    output.result(&json!({ "path": path }), next)
}
