//! `kernelpack calibrate`: refits the cost model's constants to timings.

use std::path::{Path, PathBuf};

use kernelpack_builder::{
    Error, Result, files,
    model::{Samples, calibrate, load_gpu},
    table::{TIME_COLUMN, Table},
};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kernelpack calibrate --table a100=a.csv --table h100=h.csv -o constants.toml"
)]
pub struct Args {
    /// A GPU and a table of timings on it, with the columns that `estimate` takes and time_ms
    #[arg(long = "table", value_name = "GPU=TABLE", required = true)]
    tables: Vec<String>,

    /// Where to write the constants
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let sets = args.tables.iter().map(|table| read_table(table)).collect::<Result<Vec<_>>>()?;
    let calibration = calibrate(&sets)?;
    let header = "# The cost model's constants, as `kernelpack calibrate` fitted them.\n";
    files::write_text(&args.output, &format!("{header}{}", calibration.constants.to_toml()))?;

    let mut text = String::from("on the quarter of the problems that the fit did not see:\n");
    let mut held_out = Vec::new();
    for (name, accuracy) in args.tables.iter().zip(&calibration.held_out) {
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
    Samples::from_table(&table, load_gpu(gpu)?)
}
