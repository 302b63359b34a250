//! `kernelpack toolchain`.

use std::path::PathBuf;

use kernelpack_builder::{
    Error, Result,
    ptxas::Assembler,
    text,
    toolchain::{self, Part, Toolchain},
};
use serde_json::json;

use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack toolchain install
  PIP_INDEX_URL=https://mirror.example/simple kernelpack toolchain install
  kernelpack toolchain show")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch what is missing with pip, under its settings, and check it against pinned hashes
    Install {
        /// Take NVIDIA's wheels from this folder, and use no network
        #[arg(long, value_name = "FOLDER")]
        wheels: Option<PathBuf>,
    },
    /// Show what is installed, and which ptxas the builder would use
    Show,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let toolchain = Toolchain::in_cache()?;
    if let Action::Install { wheels } = args.action {
        if let Some(wheels) = wheels.as_ref().filter(|wheels| !wheels.is_dir()) {
            return Err(Error::input("it is not a folder").at(wheels.display()));
        }
        if toolchain.parts().iter().any(|part| !part.installed) {
            output::note(format_args!("Installing CUDA {} from NVIDIA's wheels.", toolchain::VERSION));
        }
        toolchain.install(wheels.as_deref())?;
    }
    let (parts, assembler) = (toolchain.parts(), Assembler::find()?);
    let row = |Part { name, path, installed }: &Part| {
        let state = if *installed { "installed" } else { "missing" };
        vec![(*name).to_owned(), state.to_owned(), path.display().to_string()]
    };
    let used = match &assembler {
        Some(found) => format!("The builder uses ptxas {} at {}.", found.version(), found.path().display()),
        None => "The builder finds no ptxas; run `kernelpack toolchain install`.".to_owned(),
    };
    let assembler = assembler.map(|found| json!({ "version": found.version(), "path": found.path() }));
    output.result(
        &json!({ "parts": parts, "assembler": assembler }),
        format_args!("{}{used}", text::columns("part state path", 3, parts.iter().map(row))),
    )
}
