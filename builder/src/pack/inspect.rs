//! What is in a pack, for people and for tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use indicatif::DecimalBytes;
use kernelpack::{
    Pack, Source,
    format::{Node, Regret, Span, Table, Tree, TunedGpu, Verified},
};
use serde::Serialize;

use crate::{
    Error, Result,
    support::text::{columns, counted},
};

const UNKNOWN_REGRET: &str = "Regret is not known with only one size, or with no rival timed beside the kernels that a table must have.";

/// Opens a pack, and checks every checksum and table.
pub fn open(path: &Path) -> Result<Pack> {
    Pack::open(path).map_err(|error| match error {
        kernelpack::Error::Io { .. } => Error::input(format!("cannot read {error}")),
        _ => Error::input(error).at(path.display()),
    })
}

/// A pack at a glance.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The size of the file.
    pub bytes: u64,
    /// The compressed bytes of the `tables`, of the `PTX`, and of each target's cubins.
    pub bytes_by_part: BTreeMap<String, u64>,
    /// The builder's version, a digest of the profile, and the assembler's version.
    pub notes: BTreeMap<String, String>,
    /// The GPUs that it was tuned for.
    pub gpus: Vec<TunedGpu>,
    /// Its dispatch tables.
    pub tables: Vec<TableSummary>,
    /// Its kernels.
    pub kernels: Vec<KernelSummary>,
}

/// One dispatch table.
#[derive(Clone, Debug, Serialize)]
pub struct TableSummary {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// The name of its GPU.
    pub gpu: String,
    /// Where its timings came from.
    pub source: Source,
    /// The shapes that were timed.
    pub swept_shapes: u32,
    /// The shapes that have a configuration of their own.
    pub pinned_shapes: usize,
    /// The main kernels that it can choose.
    pub kernels: usize,
    /// The parameters of each configuration.
    pub configurations: Vec<String>,
    /// How many of those the build verified on a real GPU. A pack of format 1 does not say.
    pub verified_on_gpu: usize,
    /// How many were packed unchecked, on the profile's word.
    pub unverified: usize,
    /// 0 if it asks nothing: there were too few shapes for a tree, or one ranking suits them all.
    pub leaves: usize,
    /// The chosen time over the best that is known, on shapes that the fit had not seen. `None` if nothing
    /// was timed beside the kernels that the table must have, or too few shapes were.
    pub held_out_regret: Option<Regret>,
}

/// One kernel.
#[derive(Clone, Debug, Serialize)]
pub struct KernelSummary {
    /// Its name, as a profiler shows it.
    pub entry: String,
    /// The target of its PTX.
    pub target: String,
    /// The targets of its cubins.
    pub cubins: Vec<String>,
}

impl TableSummary {
    fn new(signature: &str, gpu: &TunedGpu, table: Table) -> Self {
        let count = |place| table.configurations.iter().filter(|one| one.verified == place).count();
        Self {
            signature: signature.to_owned(),
            gpu: gpu.name.clone(),
            source: table.source,
            swept_shapes: table.swept_shapes,
            pinned_shapes: table.pins.len(),
            kernels: main_kernels(&table),
            verified_on_gpu: count(Verified::OnGpu),
            unverified: count(Verified::No),
            leaves: leaves(&table.tree),
            held_out_regret: table.held_out_regret,
            configurations: table.configurations.into_iter().map(|one| one.params).collect(),
        }
    }

    fn cells(&self) -> Vec<String> {
        let counts = [
            self.swept_shapes as usize,
            self.pinned_shapes,
            self.kernels,
            self.configurations.len(),
            self.leaves,
        ];
        let regrets = regret_cells(self.held_out_regret);
        let names = [self.signature.clone(), self.gpu.clone(), self.source.to_string()];
        names.into_iter().chain(counts.map(|count| count.to_string())).chain(regrets).collect()
    }
}

/// What timings from a source can tell, as a sentence.
pub(crate) fn meaning(source: Source) -> String {
    let meaning = match source {
        Source::Measured => "were taken on a real GPU",
        Source::Modelled => {
            "are the cost model's: their regret says how well the tree learned the model,\nand nothing \
             about speed on a GPU"
        }
        Source::Emulated => "are from the emulator's counters, and say nothing about speed on a GPU",
        _ => "were taken by another tool",
    };
    format!("The {source} timings {meaning}.")
}

pub(crate) fn regret_cells(regret: Option<Regret>) -> [String; 3] {
    let figures = regret.map(|regret| [regret.geomean, regret.p95, regret.worst]);
    [0, 1, 2]
        .map(|at| figures.map_or(["not known", "-", "-"][at].into(), |figures| format!("{:.3}", figures[at])))
}

pub(crate) fn main_kernels(table: &Table) -> usize {
    let kernels = table.configurations.iter().filter_map(|one| one.main_kernel());
    kernels.collect::<BTreeSet<_>>().len()
}

/// A lone leaf is no tree: it only keeps the ranking inside the swept range apart from that outside.
pub(crate) fn leaves(tree: &Tree) -> usize {
    let leaves = tree.nodes.iter().filter(|node| !matches!(node, Node::Split { .. })).count();
    if leaves > 1 || matches!(tree.nodes[..], [Node::Race(_)]) { leaves } else { 0 }
}

impl Summary {
    /// Expands the whole pack, and so checks every byte of it.
    pub fn new(pack: &Pack) -> Result<Self> {
        let (directory, contents) = (pack.directory(), pack.contents().map_err(Error::input)?);
        let mut parts: BTreeMap<u32, String> =
            directory.tables.iter().map(|t| (t.section, "tables".into())).collect();
        for kernel in &directory.kernels {
            let cubins =
                kernel.cubins.iter().map(|(target, span)| (span.section, format!("{target} cubins")));
            let Span { section, .. } = kernel.ptx;
            parts.extend(cubins.chain([(section, "PTX".into())]));
        }
        let mut bytes_by_part = BTreeMap::new();
        for (section, part) in parts {
            *bytes_by_part.entry(part).or_default() +=
                u64::from(directory.sections[section as usize].stored_bytes);
        }
        let kernels = directory.kernels.iter().map(|kernel| KernelSummary {
            entry: kernel.entry.clone(),
            target: kernel.target.to_string(),
            cubins: kernel.cubins.iter().map(|(target, _)| target.to_string()).collect(),
        });
        let tables = contents.tables.into_iter();
        let tables = tables
            .map(|(name, gpu, table)| TableSummary::new(&name, &directory.gpus[usize::from(gpu)], table));
        Ok(Self {
            bytes: pack.as_bytes().len() as u64,
            bytes_by_part,
            notes: contents.notes,
            gpus: contents.gpus,
            tables: tables.collect(),
            kernels: kernels.collect(),
        })
    }

    /// Fails if a table's held-out regret is above the limit, or unknown.
    pub fn require_regret(&self, limit: f64) -> Result<()> {
        let complaint = |table: &TableSummary| match table.held_out_regret {
            Some(regret) if regret.geomean <= limit => None,
            Some(regret) => Some(format!("{} on {} has {:.4}", table.signature, table.gpu, regret.geomean)),
            None => Some(format!("that of {} on {} is not known", table.signature, table.gpu)),
        };
        let complaints: Vec<_> = self.tables.iter().filter_map(complaint).collect();
        if complaints.is_empty() {
            return Ok(());
        }
        let why = if self.has_unknown_regret() { format!(". {UNKNOWN_REGRET}") } else { String::new() };
        Err(Error::failed(format!(
            "held-out regret may be {limit} at most, but {}{why}",
            complaints.join("; ")
        )))
    }

    fn has_unknown_regret(&self) -> bool {
        self.tables.iter().any(|table| table.held_out_regret.is_none())
    }

    fn write_legend(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Regret is the chosen configuration's time over the best that is known, on held-out shapes:"
        )?;
        writeln!(f, "its geometric mean, 95th percentile and worst case.")?;
        if self.has_unknown_regret() {
            writeln!(f, "{UNKNOWN_REGRET}")?;
        }
        if self.tables.iter().any(|table| table.leaves == 0) {
            writeln!(
                f,
                "A table with 0 leaves has one robust ranking: it had too few shapes for a tree, or needs none."
            )?;
        }
        for TableSummary { signature, gpu, unverified, .. } in
            self.tables.iter().filter(|table| table.unverified > 0)
        {
            writeln!(
                f,
                "UNVERIFIED: nothing has checked {} of {signature} on {gpu}.",
                counted(*unverified, "configuration")
            )?;
        }
        for source in self.tables.iter().map(|table| table.source).collect::<BTreeSet<_>>() {
            writeln!(f, "{}", meaning(source))?;
        }
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.bytes_by_part.iter().map(|(part, bytes)| format!("{part} {}", DecimalBytes(*bytes)));
        let (size, parts) = (DecimalBytes(self.bytes), parts.collect::<Vec<_>>().join(", "));
        let (kernels, tables) = (counted(self.kernels.len(), "kernel"), counted(self.tables.len(), "table"));
        writeln!(f, "{size} with {kernels} in {tables} ({parts})")?;
        let notes: Vec<_> = self.notes.iter().map(|(key, value)| format!("{key} {value}")).collect();
        writeln!(f, "Made from: {}", notes.join(", "))?;
        self.gpus.iter().try_for_each(|gpu| writeln!(f, "For {}: {}", gpu.name, gpu.properties))?;

        let header = "signature GPU timings shapes pinned kernels configs leaves regret p95 worst";
        let rows = self.tables.iter().map(TableSummary::cells);
        writeln!(f, "\n{}", columns(header, 3, rows))?;
        self.write_legend(f)
    }
}
