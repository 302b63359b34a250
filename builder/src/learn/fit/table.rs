//! Any table of timings as the fitter's input.

use std::collections::BTreeSet;

use kernelpack::format::{Expr, Frame, Tree, Var};

use super::{Config, Dataset, Features, Pool, Product, Shape, Timing};
use crate::{
    Error, Result,
    input::table::{self, Table, Timings, Value},
};

/// Numbers that are not whole are kept in millionths.
const FRACTION: f64 = 1e6;
/// More sizes than this are not paired, since pairs grow with the square.
const MOST_PAIRED: usize = 8;
/// Every pair takes memory, so a table that lacks most of its pairs may have at most this many.
const MOST_SPARSE_PAIRS: usize = 20_000_000;

/// A table of timings, ready to fit. Each configuration is a kernel of its own.
#[derive(Clone, Debug)]
pub struct TableData {
    /// The table's shapes and configurations, in the order of the dataset's.
    pub timings: Timings,
    encoding: Encoding,
    /// One dataset. Every kernel counts as one byte.
    pub pool: Pool,
    /// The pairs of a shape and a configuration that have no row.
    pub missing_pairs: usize,
}

impl TableData {
    /// Reads the timings in a table.
    ///
    /// Repeated rows give their median. A pair without a row counts as a failure, since nothing says that the
    /// configuration would refuse the shape. A shape's weight is that of its first row.
    pub fn new(
        table: &Table,
        shape_columns: &[&str],
        weight_column: Option<&str>,
        multiprocessors: Option<u32>,
        max_kernels: usize,
    ) -> Result<Self> {
        let weights = weight_column.map(|name| table.require(name)).transpose()?;
        let timings = Timings::new(table, shape_columns, weights.as_slice())?;
        let encoding = Encoding::new(&timings).map_err(|error| error.at(table.source()))?;
        let (shape_count, config_count) = (timings.shapes.len(), timings.configs.len());
        let (medians, pairs) = (timings.medians(), shape_count.saturating_mul(config_count));
        if pairs > MOST_SPARSE_PAIRS.max(2 * medians.len()) {
            let cause = format!(
                "{shape_count} shapes by {config_count} configurations, but few pairs have a row; name every \
                 shape column, and time the same configurations on all shapes"
            );
            return Err(Error::input(cause).at(table.source()));
        }
        let untimed = |shape: &Vec<Value>| {
            Shape::new(encoding.frame(shape).unwrap_or_default(), vec![Timing::Failed; config_count])
        };
        let mut shapes: Vec<_> = timings.shapes.iter().map(untimed).collect();
        for row in &medians {
            shapes[row.shape].timings[row.config] = row.time_ms.map_or(Timing::Failed, Timing::Time);
        }
        if let Some(column) = weights {
            for (row, timing) in timings.rows.iter().enumerate().rev() {
                let weight = table.number(row, column)?.filter(|weight| *weight >= 0.0);
                shapes[timing.shape].weight =
                    weight.ok_or_else(|| table.error(row, column, "a weight is a number, 0 or more"))?;
            }
        }
        let configs =
            (0..timings.configs.len()).map(|kernel| Config { kernel, ..Config::default() }).collect();
        let dataset =
            Dataset { features: encoding.features(multiprocessors), configs, shapes, outside: Vec::new() };
        let pool =
            Pool { kernel_bytes: vec![1; timings.configs.len()], max_kernels, datasets: vec![dataset] };
        Ok(Self { timings, encoding, pool, missing_pairs: pairs - medians.len() })
    }

    /// What a tree that was fitted on this table chooses for each row of another, which has the shape columns.
    pub fn choose(&self, tree: &Tree, shapes: &Table) -> Result<Vec<Choice>> {
        let columns: Vec<_> =
            self.timings.shape_columns.iter().map(|name| shapes.require(name)).collect::<Result<_>>()?;
        let choose = |row: usize| {
            let mut shape = Vec::new();
            for (&column, (_, kind)) in columns.iter().zip(&self.encoding.columns) {
                let label = shapes.shape_label(row, column);
                let is_known = matches!(kind, Kind::Category(known) if known.binary_search(&label).is_ok());
                shape.push(if is_known { label } else { shapes.shape_value(row, column)? });
                if !matches!(kind, Kind::Category(_)) && matches!(shape.last(), Some(Value::Text(_))) {
                    return Err(shapes.error(
                        row,
                        column,
                        format_args!("`{}` is not a number", shapes.text(row, column)),
                    ));
                }
            }
            let leaf = self.encoding.frame(&shape).and_then(|frame| tree.walk(&frame, |_| {}));
            let first = leaf.into_iter().flatten().chain(&tree.robust).next();
            let config = first.ok_or_else(|| Error::input("the tree ranks no configuration"))?;
            Ok(Choice { config: usize::from(*config), in_range: leaf.is_some() })
        };
        (0..shapes.len()).map(choose).collect()
    }
}

/// A tree's choice for one shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// An index into [`Timings::configs`].
    pub config: usize,
    /// False if the shape is unlike the timed ones, and got the robust configuration.
    pub in_range: bool,
}

/// Turns the cells of a shape into variables: the first column is `Var(0)`, and so on.
#[derive(Clone, Debug)]
pub(crate) struct Encoding {
    columns: Vec<(String, Kind)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    /// Whole numbers that are all above 0.
    Size,
    /// Other whole numbers, such as a flag or a padding.
    Whole,
    Fraction,
    /// The variable is an index into these.
    Category(Vec<Value>),
}

impl Kind {
    fn of<'a>(values: impl Iterator<Item = &'a Value>) -> Self {
        let values: BTreeSet<&Value> = values.collect();
        if values.iter().any(|value| matches!(value, Value::Text(_))) {
            Self::Category(values.into_iter().cloned().collect())
        } else if values.iter().any(|value| matches!(value, Value::Real(_))) {
            Self::Fraction
        } else if values.iter().all(|value| matches!(value, Value::Integer(1..))) {
            Self::Size
        } else {
            Self::Whole
        }
    }
}

impl Encoding {
    pub fn new(timings: &Timings) -> Result<Self> {
        let most = usize::from(Var::FIRST_DERIVED.0);
        if timings.shape_columns.len() > most {
            return Err(Error::input(format!("a shape may have at most {most} columns")));
        }
        let kind = |column: usize| Kind::of(timings.shapes.iter().map(|shape| &shape[column]));
        let columns =
            timings.shape_columns.iter().enumerate().map(|(column, name)| (name.clone(), kind(column)));
        Ok(Self { columns: columns.collect() })
    }

    /// `None` if a cell is of a category that was not timed.
    pub fn values(&self, shape: &[Value]) -> Option<Vec<i64>> {
        let encode = |((_, kind), value): (&(String, Kind), &Value)| match (kind, value) {
            (Kind::Category(known), _) => Some(known.binary_search(value).ok()? as i64),
            (Kind::Fraction, _) => Some(libm::round(value.as_f64()? * FRACTION) as i64),
            (_, Value::Integer(integer)) => Some(*integer),
            _ => Some(libm::round(value.as_f64()?) as i64),
        };
        self.columns.iter().zip(shape).map(encode).collect()
    }

    fn frame(&self, shape: &[Value]) -> Option<Frame> {
        let mut frame = Frame::default();
        self.variables().zip(self.values(shape)?).for_each(|((var, ..), value)| frame.set(var, value));
        Some(frame)
    }

    fn variables(&self) -> impl Iterator<Item = (Var, &str, &Kind)> {
        self.columns.iter().enumerate().map(|(column, (name, kind))| (Var(column as u8), name.as_str(), kind))
    }

    fn find(&self, wanted: &str, kinds: &[Kind]) -> Option<Expr> {
        let found = self
            .variables()
            .find(|(_, name, kind)| name.eq_ignore_ascii_case(wanted) && kinds.contains(kind));
        found.map(|(var, ..)| var.into())
    }

    fn features(&self, multiprocessors: Option<u32>) -> Features {
        let mut features = Features::default();
        for (var, name, kind) in self.variables() {
            match kind {
                Kind::Size => features.add_size(name, var),
                Kind::Whole => features.add(name, var),
                Kind::Fraction => features.add(format!("{name}, in millionths"), var),
                Kind::Category(known) => {
                    for (index, value) in known.iter().enumerate() {
                        features.add(format!("{name} is {value}"), Expr::from(var).equals(index as i64));
                    }
                }
            }
        }
        let sizes: Vec<(&str, Expr)> = self
            .variables()
            .filter(|(.., kind)| **kind == Kind::Size)
            .map(|(var, name, _)| (name, var.into()))
            .collect();
        for (name, size) in &sizes {
            features.add_alignment(format!("alignment of {name}"), size.clone());
        }
        match ["m", "n", "k"].map(|name| self.find(name, &[Kind::Size])) {
            [Some(m), Some(n), Some(k)] => {
                let batch = self.find("batch", &[Kind::Size]).unwrap_or(1.into());
                let multiprocessors = multiprocessors.map(|count| i64::from(count).into());
                self.add_gemm(&mut features, &Product { m, n, k, batch, multiprocessors });
            }
            _ => add_generic(&mut features, &sizes),
        }
        features
    }

    /// Loads are as wide as the contiguous extent of a matrix allows, and `trans_a` and `trans_b` say which
    /// extent that is.
    fn add_gemm(&self, features: &mut Features, product: &Product) {
        let Product { m, n, k, .. } = product;
        let extent =
            |flag: &str, plain: &Expr, transposed: &Expr| match self.find(flag, &[Kind::Whole, Kind::Size]) {
                Some(flag) => flag.and(transposed.clone()).or(plain.clone()),
                None => plain.clone(),
            };
        features.add_alignment("alignment of A's rows", extent("trans_a", k, m));
        features.add_alignment("alignment of B's rows", extent("trans_b", n, k));
        features.add_product(product);
    }
}

fn add_generic(features: &mut Features, sizes: &[(&str, Expr)]) {
    let paired = &sizes[..sizes.len().min(MOST_PAIRED)];
    for (index, first) in paired.iter().enumerate() {
        for second in &paired[index + 1..] {
            features.add_pair(first.clone(), second.clone());
        }
    }
    if let Some(volume) = sizes.iter().map(|(_, size)| size.clone()).reduce(|a, b| a * b) {
        features.add("product of the sizes", volume);
    }
}

impl Timings {
    /// A configuration as `name=value` pairs.
    pub fn describe(&self, config: usize) -> String {
        let cells = self.config_columns.iter().zip(&self.configs[config]);
        cells.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    /// One row for each pair that has any, by shape and then configuration, with the median of its times.
    pub fn medians(&self) -> Vec<table::TimedRow> {
        let mut rows = self.rows.clone();
        rows.sort_by_key(|row| (row.shape, row.config));
        let median = |repeats: &[table::TimedRow]| {
            let mut times: Vec<f64> = repeats.iter().filter_map(|row| row.time_ms).collect();
            times.sort_by(f64::total_cmp);
            let time_ms = times.get(times.len() / 2).map(|high| high.midpoint(times[(times.len() - 1) / 2]));
            table::TimedRow { time_ms, ..repeats[0] }
        };
        rows.chunk_by(|a, b| (a.shape, a.config) == (b.shape, b.config)).map(median).collect()
    }
}
