//! `kernelpack check`.

use std::path::PathBuf;

use kernelpack_builder::{Error, Result, inspect, profile::parse_bytes, stale};

use crate::{
    output::{Output, note},
    profile::ProfileArgs,
};

#[derive(clap::Args)]
#[command(
    after_help = "A stale pack with measured timings is only a warning, unless --strict: it still runs, and needs a GPU to renew.
Give the flags that `build` was given. Check a merged pack once for each of its parts.

Examples:
  kernelpack check app.toml kernels.kpack
  kernelpack check app.toml kernels.kpack --gpu new.toml"
)]
pub struct Args {
    #[command(flatten)]
    profile: ProfileArgs,

    /// The pack that should be from it
    pack: PathBuf,

    /// The limit that `build` was given; overrides the profile
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    max_bytes: Option<u64>,

    /// Fail for a stale pack even if its timings are measured
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let mut profile = args.profile.read()?;
    profile.max_bytes = args.max_bytes.or(profile.max_bytes);
    let staleness = stale::check(&profile, &inspect::open(&args.pack)?)?;
    let (pack, causes) = (args.pack.display(), staleness.causes.join("; "));
    if !staleness.stale {
        return output.result(&staleness, format_args!("{pack} is up to date"));
    }
    output.result(&staleness, format_args!("{pack} is stale: {causes}"))?;
    if args.strict || !staleness.is_measured {
        return Err(Error::failed(format!("build {pack} again from {}", args.profile.path.display())));
    }
    note("warning: its timings are measured, so it stays until a GPU renews it");
    Ok(())
}
