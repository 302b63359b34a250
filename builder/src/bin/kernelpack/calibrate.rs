//! `kernelpack calibrate`: refits the cost model's constants to timings.

use std::path::{Path, PathBuf};

use kernelpack_builder::{
    Error, Result, files,
    gpu::load_gpu,
    log::Log,
    model::{Samples, calibrate},
    table::{TIME_COLUMN, Table},
};
use serde_json::json;

use crate::{
    destination,
    output::{self, Output},
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kernelpack calibrate --log sweep.log -o constants.toml\n  kernelpack calibrate --table a100=a.csv --table h100=h.csv -o constants.toml"
)]
pub struct Args {
    /// A GPU and a table of timings on it, with the columns that `estimate` takes and time_ms
    #[arg(long = "table", value_name = "GPU=TABLE", required_unless_present = "logs")]
    tables: Vec<String>,

    /// The log of a sweep on a real GPU
    #[arg(long = "log", value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// The specification of a GPU in the logs that is not built in
    #[arg(long = "gpu", value_name = "FILE", requires = "logs")]
    gpus: Vec<String>,

    /// Where to write the constants
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let mut names = args.tables.clone();
    let mut sets = args.tables.iter().map(|table| read_table(table)).collect::<Result<Vec<_>>>()?;
    if !args.logs.is_empty() {
        let gpus = args.gpus.iter().map(|gpu| load_gpu(gpu)).collect::<Result<Vec<_>>>()?;
        for (gpu, samples) in Samples::from_log(&Log::read(&args.logs)?, &gpus)? {
            names.push(format!("the logs' {gpu}"));
            sets.push(samples);
        }
    }
    destination::check(&args.output, &args.logs)?;
    let calibration = calibrate(&sets)?;
    let header = "# The cost model's constants, as `kernelpack calibrate` fitted them.\n";
    files::write_text(&args.output, &format!("{header}{}", calibration.constants.to_toml()))?;

    let mut text = String::from("on the quarter of the problems that the fit did not see:\n");
    let mut held_out = Vec::new();
    for (name, accuracy) in names.iter().zip(&calibration.held_out) {
        text += &format!("  {name}: {}\n", accuracy.map_or("too few problems".into(), |a| a.to_string()));
        held_out.push(json!({ "timings": name, "accuracy": accuracy }));
    }
    output.result(&json!({ "constants": calibration.constants, "held_out": held_out }), text)
}

fn read_table(argument: &str) -> Result<Samples> {
    let Some((gpu, path)) = argument.split_once('=') else {
        return Err(Error::input(format!(
            "`{argument}` names no GPU; write it as in `--table a100={argument}`"
        )));
    };
    let table = Table::read(Path::new(path), &[&Samples::COLUMNS[..], &[TIME_COLUMN]].concat())?;
    output::notes_of(&table);
    Samples::from_table(&table, load_gpu(gpu)?)
}
