//! `kernelpack probe`.

use std::path::PathBuf;

use kernelpack_builder::{Error, Result, device::Attached, files, probe, progress::Progress};

use crate::{destination, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack probe -o gpu.toml
  CUDA_VISIBLE_DEVICES=1 kernelpack probe --name second -o second.toml")]
pub struct Args {
    /// The specification to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What logs and packs call the GPU [default: from the driver's name for it]
    #[arg(long, value_parser = name)]
    name: Option<String>,
}

fn name(text: &str) -> Result<String, kernelpack_profiles::GpuError> {
    kernelpack_profiles::GpuSpec::check_name(text).map(|()| text.to_owned())
}

pub fn run(args: Args, output: Output) -> Result<()> {
    args.output.iter().try_for_each(|path| destination::check(path, []))?;
    let attached =
        Attached::open().map_err(|cause| Error::failed(format!("there is no GPU to probe: {cause}")))?;
    let probed = probe::probe(&attached, args.name.as_deref(), &Progress::on_stderr())?;
    let Some(path) = args.output else { return output.result(&probed, &probed.toml) };
    files::write_text(&path, &probed.toml)?;
    let path = path.display();
    output.result(
        &probed,
        format_args!("{}\nWrote {path}; `--gpu {path}` tunes any profile for this GPU.", probed.toml),
    )
}
