//! The `kernelpack` command: parses arguments and prints. The work is in the library.
//!
//! Each subcommand is a file with its `Args` and a `run`.

mod calibrate;
mod estimate;
mod fit;
mod output;
mod search;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use kernelpack_builder::Result;

use crate::output::Output;

/// Tunes GPU kernels offline, and packs them with a decision tree that picks one for each shape.
#[derive(Parser)]
#[command(name = "kernelpack", version)]
struct Cli {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Choose kernels and fit a decision tree on a table of timings
    Fit(fit::Args),
    /// Replay a search strategy on a table of timings
    Search(search::Args),
    /// Add the cost model's time to each row of a table
    Estimate(estimate::Args),
    /// Refit the cost model's constants to timings
    Calibrate(calibrate::Args),
}

fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Fit(args) => fit::run(args, output),
        Command::Search(args) => search::run(args, output),
        Command::Estimate(args) => estimate::run(args, output),
        Command::Calibrate(args) => calibrate::run(args, output),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match run(cli.command, Output::new(cli.json)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error}"));
            ExitCode::from(error.exit_status())
        }
    }
}
