//! `kernelpack init`.

use std::path::{Path, PathBuf};

use kernelpack_builder::{Context, Error, Result, files, gpu, profile};
use serde_json::json;

use crate::{destination, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack init
  kernelpack init app.toml --gpu l4,h100")]
pub struct Args {
    /// The profile to write; an existing file is never replaced
    #[arg(default_value = "kernelpack.toml")]
    profile: PathBuf,

    /// The GPUs to tune for: names, or paths of specifications
    #[arg(long = "gpu", default_value = "a100", value_delimiter = ',', value_name = "GPUS")]
    gpus: Vec<String>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let path = args.profile.display().to_string();
    destination::check(&args.profile, [])?;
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
    let text = profile::starter(&args.gpus.iter().map(spell).collect::<Result<Vec<_>>>()?);
    profile::Profile::parse(&args.profile, &text)?;
    files::write_text(&args.profile, &text)?;
    let next =
        format_args!("Wrote {path}. Put your shapes in it, then: kernelpack build {path} -o kernels.kpack");
    output.result(&json!({ "path": path }), next)
}
