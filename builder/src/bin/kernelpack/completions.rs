//! `kernelpack completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use kernelpack_builder::Result;

use crate::{Cli, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(kernelpack completions bash)
  kernelpack completions zsh > ~/.zfunc/_kernelpack
  kernelpack completions fish > ~/.config/fish/completions/kernelpack.fish")]
pub struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "kernelpack", &mut script);
    output::bytes(&script)
}
