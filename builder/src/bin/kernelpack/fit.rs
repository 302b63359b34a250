//! `kernelpack fit`: the packs' own fitter on any table of timings.

use std::{fmt, path::PathBuf};

use kernelpack::{
    Source,
    format::{Regret, Tree},
};
use kernelpack_builder::{
    Context, Result, files,
    fit::{self, Options, TableData},
    gpu::load_gpu,
    table::{Table, Value},
};
use serde::Serialize;

use crate::{
    destination,
    output::{self, Output},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernelpack fit timings.csv --shape m,n,k --gpu a100 --predict shapes.csv -o chosen.csv
  kernelpack fit cache_*.json --max-kernels 4")]
pub struct Args {
    /// CSV files with shape columns, configuration columns and `time_ms`, or Kernel Tuner's files
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<PathBuf>,

    /// The columns that describe a shape; a text column is a category [default: Kernel Tuner's problem size]
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    shape: Vec<String>,

    /// The GPU that was timed, by name or specification, so that the tree can ask about waves
    #[arg(long)]
    gpu: Option<String>,

    /// The most configurations to keep
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    max_kernels: u16,

    /// A column that says how often each shape runs
    #[arg(long, value_name = "COLUMN")]
    weight: Option<String>,

    /// The most splits on a path
    #[arg(long, default_value_t = Options::default().max_depth, value_name = "N")]
    max_depth: usize,

    /// The most leaves
    #[arg(long, default_value_t = Options::default().max_leaves, value_name = "N")]
    max_leaves: usize,

    /// The folds for held-out regret, or 0 to skip it
    #[arg(long, default_value_t = Options::default().folds, value_name = "N")]
    folds: usize,

    /// Seeds the fitter and the folds
    #[arg(long, default_value_t = Options::default().seed)]
    seed: u64,

    /// A CSV file of shapes to choose configurations for
    #[arg(long, requires = "output", value_name = "SHAPES")]
    predict: Option<PathBuf>,

    /// Where to write those shapes with their configurations
    #[arg(short, long, requires = "predict", value_name = "OUT")]
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    timing_source: Source,
    shapes: usize,
    configurations: usize,
    config_columns: Vec<String>,
    kernels: Vec<Vec<Value>>,
    #[serde(skip)]
    descriptions: Vec<String>,
    nodes: usize,
    /// Of a perfect choice among the kernels.
    kernel_regret: f64,
    fitted_regret: Option<Regret>,
    held_out_regret: Option<Regret>,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let mut shape: Vec<&str> = args.shape.iter().map(|name| name.trim()).collect();
    let gpu = args.gpu.as_deref().map(load_gpu).transpose()?;
    if let Some(path) = &args.output {
        destination::check(path, &args.tables)?;
    }
    let table = Table::read_timings(&args.tables, &shape)?;
    let timing_source = table.timing_source()?;
    if shape.is_empty() {
        shape = table.problem_size_columns();
    }
    if shape.is_empty() {
        output::note("note: without --shape, all rows are taken to be of one problem");
    }
    let wanted = args.predict.as_ref().map(|path| Table::read(path, &shape)).transpose()?;
    wanted.iter().chain([&table]).for_each(output::notes_of);
    if let (Some(wanted), Some(path), Some(copy)) = (&wanted, &args.predict, &args.output) {
        destination::check_for_copy(copy, wanted, path)?;
    }
    let multiprocessors = gpu.map(|gpu| gpu.multiprocessors);
    let data =
        TableData::new(&table, &shape, args.weight.as_deref(), multiprocessors, args.max_kernels.into())?;
    let mut options = Options {
        max_depth: args.max_depth,
        max_leaves: args.max_leaves,
        seed: args.seed,
        ..Options::default()
    };

    data.timings.warning(&table).inspect(|warning| output::note(format_args!("note: {warning}")));
    if data.missing_pairs > 0 {
        output::note(format_args!(
            "note: {} pairs of shape and configuration have no row, and count as failures",
            data.missing_pairs
        ));
    }
    let selection = fit::select(std::slice::from_ref(&data.pool), None)?;
    let (dataset, kernels) = (&data.pool.datasets[0], &selection.kernels[0]);
    let tree = fit::fit(dataset, kernels, &options).or_input(table.source())?;
    if tree.nodes.is_empty() {
        output::note(format_args!(
            "note: a tree needs at least {} distinct sizes, so every shape gets one robust configuration",
            fit::LEAST_SIZES
        ));
    }
    let mut held_out_regret = None;
    if args.folds > 0 {
        options.folds = args.folds;
        held_out_regret = fit::summarise(&fit::held_out(&data.pool, data.pool.max_kernels, &options)?[0]);
    }
    if let Some((wanted, path)) = wanted.zip(args.output) {
        files::write_text(&path, &predict(&table, &data, &tree, &wanted)?)?;
    }
    let report = Report {
        timing_source,
        shapes: dataset.shapes.len(),
        configurations: dataset.configs.len(),
        config_columns: data.timings.config_columns.clone(),
        kernels: kernels.iter().map(|&kernel| data.timings.configs[kernel].clone()).collect(),
        descriptions: kernels.iter().map(|&kernel| data.timings.describe(kernel)).collect(),
        nodes: tree.nodes.len(),
        kernel_regret: selection.chosen.regret,
        fitted_regret: fit::summarise(&fit::score(&tree, dataset)),
        held_out_regret,
    };
    output.result(&report, &report)
}

fn predict(table: &Table, data: &TableData, tree: &Tree, wanted: &Table) -> Result<String> {
    let choices = data.choose(tree, wanted)?;
    let outside = choices.iter().filter(|choice| !choice.in_range).count();
    if outside > 0 && !tree.nodes.is_empty() {
        output::note(format_args!(
            "note: {outside} of {} shapes are out of the timed range, and get the robust configuration",
            choices.len()
        ));
    }
    let names: Vec<&str> = data.timings.config_columns.iter().map(String::as_str).collect();
    let spellings = data.timings.spellings(table)?;
    wanted.to_csv_with(&names, |row| spellings[choices[row].config].clone())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shapes, configurations, nodes, timing_source, .. } = self;
        writeln!(
            f,
            "{shapes} shapes, {} of {configurations} configurations, {nodes} nodes",
            self.kernels.len()
        )?;
        self.descriptions.iter().try_for_each(|kernel| writeln!(f, "  {kernel}"))?;
        writeln!(f, "{:<30}geomean     p95   worst", format!("regret ({timing_source} timings)"))?;
        writeln!(f, "{:<30}{:>7.4}", "  a perfect choice of these", self.kernel_regret)?;
        for (name, regret) in
            [("the tree on its shapes", self.fitted_regret), ("held out", self.held_out_regret)]
        {
            if let Some(Regret { geomean, p95, worst }) = regret {
                writeln!(f, "  {name:<28}{geomean:>7.4}{p95:>8.3}{worst:>8.2}")?;
            }
        }
        Ok(())
    }
}
