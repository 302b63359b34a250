//! What changed between two packs: choices, size and expected time.
//!
//! Times come from the samples that each table keeps, so they have the source of the packs' own timings.

mod print;

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    Pack, Source,
    format::{Contents, Sample},
};
use serde::Serialize;

use crate::{
    Error, Result,
    pack::{
        dispatch::{self, Dispatch},
        inspect,
    },
};

/// Something in the old pack and in the new one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Pair<T> {
    /// In the old pack.
    pub old: T,
    /// In the new pack.
    pub new: T,
}

/// The differences between two packs.
#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    /// Whether they have the same bytes.
    pub identical: bool,
    /// Their sizes.
    pub bytes: Pair<u64>,
    /// Their kernels.
    pub kernels: Pair<usize>,
    /// The notes that differ, such as the assembler's version.
    pub notes: BTreeMap<String, Pair<Option<String>>>,
    /// The geometric mean of [`TableDiff::time_ratio`] over the tables of each source, unchanged ones too.
    pub time_ratio: BTreeMap<Source, f64>,
    /// The tables that choose the same code in the same way.
    pub unchanged_tables: usize,
    /// The others.
    pub tables: Vec<TableDiff>,
}

/// One signature on one GPU, which is matched by its properties.
#[derive(Clone, Debug, Serialize)]
pub struct TableDiff {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// The name of its GPU.
    pub gpu: String,
    /// `None` unless the old pack has it.
    pub old: Option<Side>,
    /// `None` unless the new pack has it.
    pub new: Option<Side>,
    /// The sample shapes and pins of both, on which their choices were compared.
    pub compared_shapes: usize,
    /// New over old, as a weighted geometric mean over the samples that both have. A shape that runs the same
    /// code counts as 1, whatever noise its timings had. `None` if the sources differ, or no sample is shared.
    pub time_ratio: Option<f64>,
    /// The compared shapes that get another configuration or other code, the greatest change in time first.
    pub choices: Vec<ChoiceDiff>,
}

/// A table in one pack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Side {
    /// Where its timings came from.
    pub source: Source,
    /// The main kernels that it can choose.
    pub kernels: usize,
    /// The geometric mean of its held-out regret.
    pub regret: Option<f64>,
}

/// One shape's choices.
#[derive(Clone, Debug, Serialize)]
pub struct ChoiceDiff {
    /// Such as `m=64 n=32 k=8 batch=1`.
    pub shape: String,
    /// `None` where no configuration is legal. If they are the same, the kernel's code changed.
    pub params: Pair<Option<String>>,
    /// New over old, if both tables timed it in the same way.
    pub time_ratio: Option<f64>,
}

impl Diff {
    /// Compares two packs, and checks every byte of both.
    pub fn new(old: &Pack, new: &Pack) -> Result<Self> {
        let expand =
            |pack: &Pack, name| dispatch::contents(pack).map_err(|error| Error::input(error).at(name));
        let contents = Pair { old: expand(old, "the old pack")?, new: expand(new, "the new pack")? };
        let (olds, news) = (Dispatch::all(old, &contents.old), Dispatch::all(new, &contents.new));
        let removed = olds.iter().filter(|old| twin(old, &news).is_none());
        let mut tables: Vec<_> = removed.map(|old| TableDiff::lone(old, false)).collect();
        let (mut unchanged_tables, mut ratios) = (0, BTreeMap::<Source, Vec<_>>::new());
        for new in &news {
            let ratios = ratios.entry(new.table.source).or_default();
            match twin(new, &olds) {
                None => tables.push(TableDiff::lone(new, true)),
                Some(old) if is_unchanged(old, new) => {
                    unchanged_tables += 1;
                    ratios.push((1.0, 1.0));
                }
                Some(old) => {
                    let table = TableDiff::new(old, new);
                    ratios.extend(table.time_ratio.map(|ratio| (1.0, ratio)));
                    tables.push(table);
                }
            }
        }
        tables.sort_by(|a, b| (&a.signature, &a.gpu).cmp(&(&b.signature, &b.gpu)));
        Ok(Self {
            identical: old.as_bytes() == new.as_bytes(),
            bytes: Pair { old: old.as_bytes().len() as u64, new: new.as_bytes().len() as u64 },
            kernels: Pair { old: contents.old.kernels.len(), new: contents.new.kernels.len() },
            notes: changed_notes(&contents),
            time_ratio: ratios
                .into_iter()
                .filter_map(|(source, all)| Some((source, geomean(&all)?)))
                .collect(),
            unchanged_tables,
            tables,
        })
    }

    /// Fails if a table of the old pack takes more than `limit` times as long in the new one, or may.
    pub fn require_time_ratio(&self, limit: f64) -> Result<()> {
        let complaint = |table: &TableDiff| {
            let what = match (table.old?, table.new, table.time_ratio) {
                (.., Some(ratio)) if ratio <= limit => return None,
                (.., Some(ratio)) => format!("takes {ratio:.4}"),
                (_, None, _) => "is gone".into(),
                (old, Some(new), _) if old.source != new.source => {
                    format!("went from {} to {} timings, which do not compare", old.source, new.source)
                }
                _ => "has no shape that both packs timed".into(),
            };
            Some(format!("{} on {} {what}", table.signature, table.gpu))
        };
        let complaints: Vec<_> = self.tables.iter().filter_map(complaint).collect();
        match complaints.is_empty() {
            true => Ok(()),
            false => Err(Error::failed(format!(
                "a table may take {limit} times as long at most, but {}",
                complaints.join("; ")
            ))),
        }
    }
}

fn twin<'a, 'b>(table: &Dispatch, among: &'a [Dispatch<'b>]) -> Option<&'a Dispatch<'b>> {
    among
        .iter()
        .find(|other| other.signature == table.signature && other.gpu.properties == table.gpu.properties)
}

fn changed_notes(Pair { old, new }: &Pair<Contents>) -> BTreeMap<String, Pair<Option<String>>> {
    let pair = |key: &String| {
        (key.clone(), Pair { old: old.notes.get(key).cloned(), new: new.notes.get(key).cloned() })
    };
    old.notes.keys().chain(new.notes.keys()).map(pair).filter(|(_, pair)| pair.old != pair.new).collect()
}

fn is_unchanged(old: &Dispatch, new: &Dispatch) -> bool {
    let count = new.table.configurations.len();
    (old.table.source, &old.table.tree, &old.table.pins)
        == (new.table.source, &new.table.tree, &new.table.pins)
        && old.table.configurations.len() == count
        && (0..count as u16).all(|index| runs_alike((old, index), (new, index)))
}

/// Whether two configurations launch the same code in the same way, wherever it lies in their packs.
fn runs_alike(old: (&Dispatch, u16), new: (&Dispatch, u16)) -> bool {
    let [old, new] = [old, new].map(|(dispatch, index)| {
        let mut configuration = dispatch.table.configurations[usize::from(index)].unverified();
        configuration.renumber_kernels(|_| 0);
        (configuration, dispatch.code(index))
    });
    old == new
}

/// Of weights and ratios.
fn geomean(ratios: &[(f64, f64)]) -> Option<f64> {
    let weight: f64 = ratios.iter().map(|(weight, _)| weight).sum();
    let sum: f64 = ratios.iter().map(|&(weight, ratio)| weight * libm::log(ratio)).sum();
    Some(libm::exp(sum / weight)).filter(|mean| mean.is_finite())
}

/// How far a ratio is from 1, either way.
fn magnitude(ratio: Option<f64>) -> f64 {
    ratio.map_or(0.0, |ratio| libm::log(ratio).abs())
}

impl TableDiff {
    fn lone(dispatch: &Dispatch, is_new: bool) -> Self {
        let side = Some(Side::of(dispatch));
        let (old, new) = if is_new { (None, side) } else { (side, None) };
        let (signature, gpu) = (dispatch.signature.to_owned(), dispatch.gpu.name.clone());
        Self { signature, gpu, old, new, compared_shapes: 0, time_ratio: None, choices: Vec::new() }
    }

    fn new(old: &Dispatch, new: &Dispatch) -> Self {
        let tables = [old.table, new.table].into_iter().filter(|table| table.shape == new.table.shape);
        let shapes: BTreeSet<&Vec<i64>> = tables
            .flat_map(|table| {
                let samples = table.evidence.samples.iter().map(|sample| &sample.shape);
                samples.chain(table.pins.iter().map(|pin| &pin.shape))
            })
            .collect();
        let (mut ratios, mut choices) = (Vec::new(), Vec::new());
        for shape in &shapes {
            let (before, after) = (old.choose(shape), new.choose(shape));
            let is_same = before.zip(after).map_or(before == after, |(a, b)| runs_alike((old, a), (new, b)));
            let timed =
                sample(old, shape).zip(sample(new, shape)).filter(|_| old.table.source == new.table.source);
            let time_ratio = timed
                .map(|(old, new)| if is_same { 1.0 } else { f64::from(new.nanoseconds / old.nanoseconds) });
            ratios.extend(timed.map(|(_, new)| f64::from(new.weight)).zip(time_ratio));
            if !is_same {
                let params =
                    |dispatch: &Dispatch, choice: Option<u16>| choice.map(|at| dispatch.params(at).into());
                let params = Pair { old: params(old, before), new: params(new, after) };
                choices.push(ChoiceDiff { shape: new.describe(shape), params, time_ratio });
            }
        }
        choices.sort_by(|a, b| magnitude(b.time_ratio).total_cmp(&magnitude(a.time_ratio)));
        let (old, compared_shapes) = (Some(Side::of(old)), shapes.len());
        Self { old, compared_shapes, time_ratio: geomean(&ratios), choices, ..Self::lone(new, true) }
    }
}

fn sample<'a>(dispatch: &Dispatch<'a>, shape: &[i64]) -> Option<&'a Sample> {
    dispatch.table.evidence.samples.iter().find(|sample| sample.shape == shape)
}

impl Side {
    fn of(Dispatch { table, .. }: &Dispatch) -> Self {
        let regret = table.held_out_regret.map(|regret| regret.geomean);
        Self { source: table.source, kernels: inspect::main_kernels(table), regret }
    }
}
