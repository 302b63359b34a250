//! `kernelpack estimate`: the cost model on each row of a table.

use std::path::PathBuf;

use kernelpack_builder::{
    Result, files,
    gpu::load_gpu,
    model::{Accuracy, Constants, Samples},
    table::Table,
};
use serde::Serialize;

use crate::{
    destination,
    output::{self, Output},
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  kernelpack estimate kernels.csv --gpu a100 -o estimates.csv")]
pub struct Args {
    /// CSV with m, n, k, block_m, block_n, block_k, stages and warps; optionally dtype, layout (or
    /// trans_a and trans_b), batch, split_k, group_m, and time_ms to compare with
    table: PathBuf,

    /// A built-in GPU, or the path of a specification
    #[arg(long)]
    gpu: String,

    /// Where to write the table with the column estimate_ms
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Constants from `kernelpack calibrate`, in place of the built-in ones
    #[arg(long, value_name = "FILE")]
    constants: Option<PathBuf>,
}

#[derive(Serialize)]
struct Summary {
    source: &'static str,
    rows: usize,
    cannot_run: usize,
    accuracy: Option<Accuracy>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let constants = args.constants.as_deref().map(Constants::read).transpose()?.unwrap_or_default();
    let gpu = load_gpu(&args.gpu)?;
    // The table itself may be the output: it keeps its cells, and gains a column.
    destination::check(&args.output, [])?;
    let table = Table::read(&args.table, &Samples::COLUMNS)?;
    output::notes_of(&table);
    destination::check_for_copy(&args.output, &table, &args.table)?;
    let samples = Samples::from_table(&table, gpu)?;
    let estimates = samples.estimates_ms(&constants);
    let cells = |row: usize| vec![estimates[row].map(|ms| (ms as f32).to_string()).unwrap_or_default()];
    files::write_text(&args.output, &table.to_csv_with(&["estimate_ms"], cells)?)?;

    let cannot_run = estimates.iter().filter(|estimate| estimate.is_none()).count();
    let summary =
        Summary { source: "modelled", rows: table.len(), cannot_run, accuracy: samples.accuracy(&constants) };
    let mut text =
        format!("{} rows modelled; {cannot_run} cannot run on {} and are left empty", summary.rows, args.gpu);
    if let Some(accuracy) = summary.accuracy {
        text += &format!("\nagainst time_ms: {accuracy}");
    }
    output.result(&summary, text)
}
