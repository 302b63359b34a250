//! The combinations of tunables that meet the restrictions, found without visiting those that do not.
//!
//! The walk gives one tunable a value at a time. A restriction is evaluated as soon as all its names have
//! values, and before that its bounds may show that none would do.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::Capability;
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{
    formula::{Formula, Scope},
    python::{Bounds, Fault, Tree, Value},
};
use crate::Result;

/// The most combinations that are listed. A search times far fewer.
const MAX_ROWS: usize = 1 << 15;
/// Those that are drawn from a space with more.
const SAMPLED_ROWS: usize = 1 << 14;
/// The values that a listing may try, and then a sample: a few seconds' worth. Long restrictions make one count
/// as several.
const MAX_STEPS: u64 = 30_000_000;
const WORK_PER_STEP: u64 = 8;
/// A draw starts afresh after so many, so that one barren corner does not take all the time.
const STEPS_PER_DRAW: u64 = 10_000;

/// For each tunable, the position of its value.
pub(super) type Row = Vec<u16>;

/// A list of configurations: the only rows that the first tunables may have, on each GPU. Any others combine with those.
#[derive(Default)]
pub(super) struct Listing(pub BTreeMap<Capability, Vec<Row>>);

pub(super) struct Space {
    /// In ascending order.
    pub rows: Vec<Row>,
    /// Whether these are all, and not a sample.
    pub is_whole: bool,
}

struct Walk<'a> {
    scope: &'a Scope,
    listed: &'a [Row],
    /// Each tunable in the order of the walk, with the restrictions that read it and whether it is their last.
    levels: Vec<(usize, Vec<(&'a Formula, bool)>)>,
    /// For each level, the steps that one value takes.
    costs: Vec<u64>,
    values: Vec<Value>,
    bounds: Vec<Option<Bounds>>,
    row: Row,
    found: Vec<Row>,
    /// The walk ends when it has found this many rows, or has no steps left.
    wanted: usize,
    steps: u64,
    /// Shuffles each tunable's values.
    rng: Option<ChaCha8Rng>,
}

impl Listing {
    /// Empty if there is no list.
    pub fn on(&self, gpu: Capability) -> &[Row] {
        self.0.range(..=gpu).next_back().or(self.0.first_key_value()).map_or(&[], |(_, rows)| rows)
    }

    pub fn has(&self, row: &Row, gpu: Capability) -> bool {
        self.0.is_empty() || self.on(gpu).iter().any(|listed| row.starts_with(listed))
    }
}

impl Space {
    /// `values` has those of the compiled-in dimensions.
    pub fn new(scope: &Scope, listed: &[Row], restrictions: &[Formula], values: &[Value]) -> Result<Self> {
        let is_fixed =
            |formula: &&Formula| formula.tree.names().iter().all(|&name| name >= scope.tunables.len());
        for fixed in restrictions.iter().filter(is_fixed) {
            if fixed.eval(values)?.truth() != Some(true) {
                return Ok(Self { rows: Vec::new(), is_whole: true });
            }
        }
        let mut walk = Walk { listed, ..Walk::new(scope, restrictions, values) };
        let is_whole = walk.descend(0, None)?;
        if !is_whole {
            walk.sample()?;
        }
        walk.found.sort();
        Ok(Self { rows: walk.found, is_whole })
    }
}

/// About how long an expression takes: its operations, and the items of the fixed lists that it builds.
fn work(tree: &Tree) -> u64 {
    let items = match tree.names().is_empty().then(|| tree.eval(&[])) {
        Some(Ok(Value::List(items))) => items.len() as u64,
        _ => 0,
    };
    1 + items + tree.children().iter().map(work).sum::<u64>()
}

impl<'a> Walk<'a> {
    fn new(scope: &'a Scope, restrictions: &'a [Formula], values: &[Value]) -> Self {
        let count = scope.tunables.len();
        let tunables_of = |formula: &Formula| Vec::from_iter(formula.tree.names().range(..count).copied());
        let mut open: Vec<_> = restrictions.iter().map(|formula| (formula, tunables_of(formula))).collect();
        let (mut left, mut levels) = (BTreeSet::from_iter(0..count), Vec::new());
        // The restriction that is nearest to being decided says which tunable is next.
        while let Some(&any) = left.first() {
            let combinations = |names: &&Vec<usize>| {
                names
                    .iter()
                    .fold(1, |all: usize, &name| all.saturating_mul(scope.tunables[name].values.len()))
            };
            let undecided = open.iter().map(|(_, names)| names).filter(|names| !names.is_empty());
            let next = undecided.min_by_key(combinations).map_or(any, |names| names[0]);
            let mut readers = Vec::new();
            for (formula, names) in open.iter_mut().filter(|(_, names)| names.contains(&next)) {
                names.retain(|&name| name != next);
                readers.push((*formula, names.is_empty()));
            }
            left.remove(&next);
            levels.push((next, readers));
        }
        let cost = |readers: &[(&Formula, bool)]| {
            (readers.iter().map(|(formula, _)| work(&formula.tree)).sum::<u64>() / WORK_PER_STEP).max(1)
        };
        let range =
            |values: &[Value]| Bounds::of(values.iter().map(Value::as_f64).collect::<Option<Vec<_>>>()?);
        let ranges = scope.tunables.iter().map(|tunable| range(&tunable.values));
        Self {
            scope,
            listed: &[],
            costs: levels.iter().map(|(_, readers)| cost(readers)).collect(),
            levels,
            values: values.to_vec(),
            bounds: ranges.chain(values[count..].iter().map(|value| Bounds::of(value.as_f64()))).collect(),
            row: vec![0; count],
            found: Vec::new(),
            wanted: MAX_ROWS + 1,
            steps: MAX_STEPS,
            rng: None,
        }
    }

    /// Whether it saw all below this level. A restriction's `fault` counts only where no other restriction
    /// refuses the row, so that `b != 0` protects `a % b == 0`.
    fn descend(&mut self, level: usize, fault: Option<(&'a Formula, Fault)>) -> Result<bool> {
        let Some(&(tunable, _)) = self.levels.get(level) else {
            self.found.push(self.row.clone());
            return match fault {
                None => Ok(self.found.len() < self.wanted),
                Some((formula, Fault { span, cause })) => {
                    let cause = format!("{cause}, with {}", self.scope.params(&self.row));
                    Err(formula.report(Fault { span, cause }))
                }
            };
        };
        let (choices, all) = (&self.scope.tunables[tunable].values, self.bounds[tunable]);
        let mut order: Vec<usize> = (0..choices.len()).collect();
        self.rng.iter_mut().for_each(|rng| order.shuffle(rng));
        let mut goes_on = true;
        for position in order {
            goes_on &= self.steps > 0;
            if !goes_on {
                break;
            }
            self.steps = self.steps.saturating_sub(self.costs[level]);
            self.row[tunable] = position as u16;
            self.values[tunable] = choices[position].clone();
            self.bounds[tunable] = Bounds::of(choices[position].as_f64());
            let mut fault = fault.clone();
            if self.may_be_listed(level) && self.passes(level, &mut fault) {
                goes_on = self.descend(level + 1, fault)?;
            }
        }
        self.bounds[tunable] = all;
        Ok(goes_on)
    }

    fn may_be_listed(&self, level: usize) -> bool {
        let agrees = |listed: &Row| {
            let mut chosen = self.levels[..=level].iter().map(|&(tunable, _)| tunable);
            chosen.all(|tunable| listed.get(tunable).is_none_or(|&position| position == self.row[tunable]))
        };
        self.listed.first().is_none_or(|one| self.levels[level].0 >= one.len())
            || self.listed.iter().any(agrees)
    }

    fn passes(&self, level: usize, fault: &mut Option<(&'a Formula, Fault)>) -> bool {
        self.levels[level].1.iter().all(|&(formula, is_decided)| match is_decided {
            false => formula.tree.may_hold(&self.bounds),
            true => match formula.tree.eval(&self.values) {
                Ok(value) => value.truth() == Some(true),
                Err(found) => {
                    fault.get_or_insert((formula, found));
                    true
                }
            },
        })
    }

    /// Replaces what was found, which all lies in one corner, with rows from all over the space.
    fn sample(&mut self) -> Result<()> {
        let corner = std::mem::take(&mut self.found);
        let (mut drawn, mut steps) = (BTreeSet::new(), 0);
        (self.rng, self.wanted) = (Some(ChaCha8Rng::seed_from_u64(0)), 1);
        let per_draw = (STEPS_PER_DRAW * self.costs.iter().max().unwrap_or(&1)).min(MAX_STEPS);
        while drawn.len() < SAMPLED_ROWS && steps < MAX_STEPS {
            self.steps = per_draw;
            self.descend(0, None)?;
            steps += per_draw - self.steps;
            drawn.extend(self.found.pop());
        }
        drawn.extend(corner.into_iter().take(SAMPLED_ROWS - drawn.len()));
        self.found.extend(drawn);
        Ok(())
    }
}

impl Scope {
    /// A row as one line of `name=value`.
    pub fn params(&self, row: &[u16]) -> String {
        let pairs = self.tunables.iter().zip(row);
        let pairs: Vec<_> =
            pairs.map(|(one, &at)| format!("{}={}", one.name, one.values[usize::from(at)])).collect();
        if pairs.is_empty() { "untuned".into() } else { pairs.join(" ") }
    }

    /// The inverse of [`Scope::params`]. A value may have spaces in it, as `unsigned int` does.
    pub fn row(&self, params: &str) -> Option<Row> {
        let (mut row, mut rest) = (Row::new(), params);
        for tunable in &self.tunables {
            let value = rest.trim_start().strip_prefix(&tunable.name)?.strip_prefix('=')?;
            let after = |(at, known): (usize, &Value)| Some((at, value.strip_prefix(&known.to_string())?));
            let (at, after) =
                tunable.values.iter().enumerate().filter_map(after).min_by_key(|one| one.1.len())?;
            row.push(at as u16);
            rest = after;
        }
        (self.params(&row) == params).then_some(row)
    }
}
