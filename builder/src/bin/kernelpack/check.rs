//! `kernelpack check`.

use std::path::PathBuf;

use kernelpack_builder::{Error, Result, inspect, profile::Profile, stale};

use crate::output::{Output, note};

#[derive(clap::Args)]
#[command(
    after_help = "A stale pack with measured timings is only a warning: it still runs, and needs a GPU to renew.

Example:
  kernelpack check app.toml kernels.kpack"
)]
pub struct Args {
    /// The profile that the pack should be from
    profile: PathBuf,

    /// The pack
    pack: PathBuf,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let staleness = stale::check(&Profile::read(&args.profile)?, &inspect::open(&args.pack)?)?;
    let (pack, causes) = (args.pack.display(), staleness.causes.join("; "));
    if causes.is_empty() {
        return output.result(&staleness, format_args!("{pack} is up to date"));
    }
    output.result(&staleness, format_args!("{pack} is stale: {causes}"))?;
    if !staleness.is_measured {
        return Err(Error::failed(format!("build {pack} again from {}", args.profile.display())));
    }
    note("warning: its timings are measured, so it stays until a GPU renews it");
    Ok(())
}
