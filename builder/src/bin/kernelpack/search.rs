//! `kernelpack search`: replays a search strategy on a table of timings.

use std::{fmt::Write, path::PathBuf};

use kernelpack::format::Regret;
use kernelpack_builder::{
    Error, Result,
    fit::{Score, summarise},
    search::{Budget, Evaluation, Replay, Replayed, Search, Strategy},
    table::{TIME_COLUMN, Table, Timings},
};
use serde_json::{Map, Value, json};

use crate::output::{Output, note, notes_of};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack search space.csv --strategy bayes --option acquisition=ucb --budget 100
  kernelpack search cache.json.gz --strategy brute_force")]
pub struct Args {
    /// CSV files with configuration columns and `time_ms`, or Kernel Tuner's files
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<PathBuf>,

    /// default, exhaustive, random, bayes, pso, firefly, basin-hopping, annealing, genetic, or Kernel Tuner's name
    #[arg(long, default_value = "default")]
    strategy: String,

    /// An option of the strategy, such as acquisition=ucb; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE")]
    options: Vec<String>,

    /// The most configurations to time for each shape
    #[arg(long, value_name = "N")]
    budget: Option<usize>,

    /// The most wall-clock time for each shape
    #[arg(long)]
    seconds: Option<f64>,

    /// The same seed gives the same search
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// The columns that describe a shape, if the table has several; each is searched in turn
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    shape: Vec<String>,

    /// Start from the ranking in this column, such as `estimate_ms`
    #[arg(long, value_name = "COLUMN")]
    estimates: Option<String>,

    /// Start from the winners of this many similar shapes
    #[arg(long, default_value_t = 0, requires = "shape", value_name = "N")]
    neighbours: usize,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let search = Search {
        strategy: Strategy::parse(&args.strategy, &args.options)?,
        budget: Budget { evaluations: args.budget, seconds: args.seconds },
        seed: args.seed,
    };
    search.validate()?;
    let shape: Vec<&str> = args.shape.iter().map(|name| name.trim()).collect();
    let table = Table::read_timings(&args.tables, &shape)?;
    notes_of(&table);
    let source = table.timing_source()?;
    let replay = Replay::new(&table, &shape, args.estimates.as_deref())?;
    replay.timings.warning(&table).inspect(|warning| note(format_args!("note: {warning}")));
    let results = replay.run(&search, args.neighbours)?;

    let score =
        |(shape, result): (usize, &Replayed)| Some(Score { shape, weight: 1.0, regret: result.regret? });
    let scores: Vec<Score> = results.iter().enumerate().filter_map(score).collect();
    let regret =
        summarise(&scores).ok_or_else(|| Error::input("every configuration failed").at(table.source()))?;
    let evaluations: usize = results.iter().map(|result| result.outcome.trials.len()).sum();
    let possible: usize = results.iter().map(|result| result.space_size).sum();
    let mut report = json!({
        "timing_source": source, "search": search, "shapes": results.len(),
        "evaluations": evaluations, "possible": possible, "regret": regret,
    });
    let mut text = format!("{evaluations} of {possible} timings ({source})");
    if let [only] = &results[..] {
        let spell = |trial: &Evaluation| spell(&replay.timings, trial);
        report["evaluated"] = only.outcome.trials.iter().map(spell).collect();
        report["best"] = only.outcome.best().as_ref().map(spell).into();
        text += &describe(&replay.timings, only.outcome.best(), regret.worst);
    } else {
        let Regret { geomean, p95, worst } = regret;
        let _ = write!(
            text,
            " on {} shapes\nregret: geomean {geomean:.4}, p95 {p95:.3}, worst {worst:.2}",
            results.len()
        );
    }
    output.result(&report, text)
}

fn spell(timings: &Timings, trial: &Evaluation) -> Value {
    let cells = timings.config_columns.iter().zip(&timings.configs[trial.config]);
    let mut object: Map<_, _> = cells.map(|(name, value)| (name.clone(), json!(value))).collect();
    object.insert(TIME_COLUMN.into(), trial.time.into());
    object.into()
}

fn describe(timings: &Timings, best: Option<Evaluation>, regret: f64) -> String {
    let Some(Evaluation { config, time: Some(time) }) = best else { return "\nall of them failed".into() };
    format!("\nbest: {}\n{time} ms, {regret:.3} times the best in the table", timings.describe(config))
}
