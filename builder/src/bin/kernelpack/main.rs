//! The `kernelpack` command: parses arguments and prints. The work is in the library.
//!
//! Each subcommand is a file with its `Args` and a `run`.

mod bench;
mod build;
mod calibrate;
mod check;
mod completions;
mod destination;
mod diff;
mod dump;
mod estimate;
mod explain;
mod export;
mod filter;
mod fit;
mod fixtures;
mod init;
mod inspect;
mod merge;
mod output;
mod pipeline;
mod probe;
mod problem;
mod profile;
mod report;
mod run;
mod search;
mod sweep;
mod toolchain;
mod trim;
mod verify;

use std::{env, process::ExitCode};

use clap::{Parser, Subcommand};
use kernelpack_builder::{Error, Result};

use crate::output::Output;

/// A sweep makes and drops millions of small recipes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Tunes GPU kernels offline, and packs them with a decision tree that picks one for each shape.
#[derive(Parser)]
#[command(
    name = "kernelpack",
    version,
    after_help = "Examples:
  kernelpack init app.toml --gpu a100
  kernelpack build app.toml -o kernels.kpack
  kernelpack report kernels.kpack

The exit status is 0, 1 for a failed run or gate, or 2 for bad input."
)]
struct Cli {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented profile to start from
    Init(init::Args),
    /// Tune for a profile, and write a verified pack
    Build(build::Args),
    /// Only take the timings, into a log that `build` can use anywhere
    Sweep(sweep::Args),
    /// Show a pack's GPUs, tables, sizes, timing sources and regret
    Inspect(inspect::Args),
    /// Write an HTML page: which kernel wins where, the trees, regret, and size against speed
    Report(report::Args),
    /// Show how two packs differ in choices, size and expected time
    Diff(diff::Args),
    /// Show what a pack chooses for one problem, and why
    Explain(explain::Args),
    /// Print the PTX, the cubin or the parameters of that choice
    Dump(dump::Args),
    /// Run one call on .npy files, on a GPU or the emulator
    Run(run::Args),
    /// Compare every configuration of a pack with a reference
    Verify(verify::Args),
    /// Time a pack on the GPU, beside cuBLASLt, cuDNN and two textbook kernels
    Bench(bench::Args),
    /// Tell whether a pack is stale: its profile has changed, or its kernels would
    Check(check::Args),
    /// Write the timings in logs as CSV
    Export(export::Args),
    /// Choose kernels and fit a decision tree on a table of timings
    Fit(fit::Args),
    /// Replay a search strategy on a table of timings
    Search(search::Args),
    /// Add the cost model's time to each row of a table
    Estimate(estimate::Args),
    /// Refit the cost model's constants to timings
    Calibrate(calibrate::Args),
    /// Join packs, with no logs and no GPU
    Merge(merge::Args),
    /// Keep only some tables of a pack, and their kernels
    Trim(trim::Args),
    /// Write the attached GPU's specification, with measured bandwidth and math rates
    Probe(probe::Args),
    /// Run the emulator's fixtures on the attached GPU
    Fixtures(fixtures::Args),
    /// Install NVIDIA's pinned ptxas, NVRTC and headers into the user's cache
    Toolchain(toolchain::Args),
    /// Time kernels for the command that started this process
    #[command(hide = true)]
    TimingWorker { ordinal: usize },
    /// Verify kernels for the command that started this process
    #[command(hide = true)]
    VerifyingWorker { ordinal: usize },
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
}

fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args, output),
        Command::Report(args) => report::run(args, output),
        Command::Diff(args) => diff::run(args, output),
        Command::Bench(args) => bench::run(args, output),
        Command::Completions(args) => completions::run(args),
        Command::Build(args) => build::run(args, output),
        Command::Sweep(args) => sweep::run(args, output),
        Command::Inspect(args) => inspect::run(args, output),
        Command::Explain(args) => explain::run(args, output),
        Command::Dump(args) => dump::run(args, output),
        Command::Run(args) => run::run(args, output),
        Command::Verify(args) => verify::run(args, output),
        Command::Check(args) => check::run(args, output),
        Command::Export(args) => export::run(args, output),
        Command::Fit(args) => fit::run(args, output),
        Command::Search(args) => search::run(args, output),
        Command::Estimate(args) => estimate::run(args, output),
        Command::Calibrate(args) => calibrate::run(args, output),
        Command::Merge(args) => merge::run(args, output),
        Command::Trim(args) => trim::run(args, output),
        Command::Probe(args) => probe::run(args, output),
        Command::Fixtures(args) => fixtures::run(args, output),
        Command::Toolchain(args) => toolchain::run(args, output),
        Command::TimingWorker { ordinal } => kernelpack_builder::timing::serve(ordinal),
        Command::VerifyingWorker { ordinal } => kernelpack_builder::verify::serve(ordinal),
    }
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|refusal| {
        if refusal.use_stderr() {
            let (text, is_json) = (refusal.to_string(), env::args_os().any(|argument| argument == "--json"));
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            // Standard error gets the cause in any case.
            let _ = Output::new(is_json).finish(Some(&Error::input(cause)));
        }
        refusal.exit()
    });
    let output = Output::new(cli.json);
    let outcome = run(cli.command, output);
    let printed = output.finish(outcome.as_ref().err());
    match outcome.and(printed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error}"));
            ExitCode::from(error.exit_status())
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// clap lets it take the global one's place, and then panics over its type.
    #[test]
    fn no_subcommand_has_a_flag_like_a_global_one_above_it() {
        fn check(command: &clap::Command, above: &[&clap::Arg]) {
            for (own, global) in
                command.get_arguments().flat_map(|own| above.iter().map(move |one| (own, one)))
            {
                assert!(
                    own.get_id() != global.get_id() && own.get_long() != global.get_long(),
                    "{command} {own:?}"
                );
            }
            let globals = command.get_arguments().filter(|one| one.is_global_set());
            let above = Vec::from_iter(above.iter().copied().chain(globals));
            command.get_subcommands().for_each(|one| check(one, &above));
        }
        check(&super::Cli::command(), &[]);
    }
}
