//! `kernelpack report`.

use std::path::PathBuf;

use kernelpack_builder::{Result, files, inspect, report};
use serde_json::json;

use crate::{destination, filter, output::Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack report kernels.kpack
  kernelpack report ampere.kpack --gpu a100 --signature gemm/f16 -o a100.html")]
pub struct Args {
    /// The pack
    pack: PathBuf,

    /// The page to write [default: the pack's name, with .html]
    #[arg(short, long, value_name = "HTML")]
    output: Option<PathBuf>,

    #[command(flatten)]
    filter: filter::Args,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let pack = inspect::open(&args.pack)?;
    let path = args.output.unwrap_or_else(|| args.pack.with_extension("html"));
    destination::check(&path, [&args.pack])?;
    let title = args.pack.file_name().unwrap_or_default().to_string_lossy();
    let page =
        report::html(&pack, &title, &args.filter.into()).map_err(|error| error.at(args.pack.display()))?;
    files::write_text(&path, &page)?;
    let path = path.display().to_string();
    output.result(&json!({ "path": path, "bytes": page.len() }), format_args!("Wrote {path}"))
}
