//! The shapes of a profile: lists, products, ranges, CSV files and suites.

use kernelpack::{DType, Layout};

use super::Product;
use crate::{
    Result,
    input::{
        table::{Columns, Table},
        toml::Node,
    },
    operation::Shape,
    pipeline::profile::{
        MAX_SHAPES, MAX_WEIGHT, {self},
    },
};

const SIZES: [&str; 3] = ["m", "n", "k"];
const KEYS: [&str; 7] = ["m", "n", "k", "batch", "weight", "suite", "csv"];

#[derive(Clone, Copy)]
struct Row {
    sizes: [i64; 4],
    weight: f64,
    /// A table's row may be for one type or one layout only.
    dtype: Option<DType>,
    layout: Option<Layout>,
}

impl Row {
    fn new(sizes: [i64; 4]) -> Self {
        Self { sizes, weight: 1.0, dtype: None, layout: None }
    }
}

/// Weighted shapes, in the profile's order.
#[derive(Default)]
pub(super) struct Shapes(Vec<Row>);

impl Shapes {
    pub fn read(list: Node) -> Result<Self> {
        let items = list.items()?;
        let is_one_shape = list.is_list() && items.iter().all(|item| item.as_number().is_some());
        let mut rows = Vec::new();
        for item in if is_one_shape { vec![list] } else { items } {
            rows.extend(read_item(item)?);
            if rows.len() > MAX_SHAPES {
                return Err(item.error(format_args!("with these there are more than {MAX_SHAPES} shapes")));
            }
        }
        Ok(Self(rows))
    }

    /// Those that apply to a type and layout.
    pub fn of(&self, product: Product) -> impl Iterator<Item = (Shape, f64)> {
        let applies = move |row: &&Row| {
            row.dtype.is_none_or(|dtype| dtype == product.dtype)
                && row.layout.is_none_or(|l| l == product.layout)
        };
        self.0.iter().filter(applies).map(|row| (row.sizes.to_vec(), row.weight))
    }

    /// The type and the layout of each row, where it has them.
    pub fn meant_for(&self) -> impl Iterator<Item = (Option<DType>, Option<Layout>)> {
        self.0.iter().map(|row| (row.dtype, row.layout))
    }

    pub fn all(&self) -> impl Iterator<Item = (Shape, f64)> {
        self.0.iter().map(|row| (row.sizes.to_vec(), row.weight))
    }
}

/// The weighted shapes of a list: all of them, or those that apply to one type and layout.
pub(crate) fn listed(table: &Table, product: Option<Product>) -> Result<Vec<(Shape, f64)>> {
    let mut columns = Columns::of(table);
    let shapes = Shapes(read_rows(&mut columns)?);
    columns.finish()?;
    Ok(product.map_or_else(|| shapes.all().collect(), |product| shapes.of(product).collect()))
}

fn read_item(item: Node) -> Result<Vec<Row>> {
    if let Some(name) = item.as_text() {
        let is_file = name.contains(['.', '/', '\\']);
        return if is_file { read_file(item) } else { read_suite(item) };
    }
    if item.is_list() {
        let sizes = item.items()?.into_iter().map(profile::size).collect::<Result<Vec<_>>>()?;
        return match sizes[..] {
            [m, n, k] => Ok(vec![Row::new([m, n, k, 1])]),
            [m, n, k, batch] => Ok(vec![Row::new([m, n, k, batch])]),
            _ => Err(item.error("a shape is [m, n, k] or [m, n, k, batch]")),
        };
    }
    if !item.is_table() {
        return Err(
            item.expected("shapes such as [m, n, k], { m = .., n = .., k = .. }, a suite or a CSV file")
        );
    }
    read_inline_table(item)
}

fn read_inline_table(item: Node) -> Result<Vec<Row>> {
    let fields = item.table(&KEYS)?;
    let has_sizes = KEYS[..4].iter().any(|key| fields.get(key).is_some());
    let mut rows = match (fields.get("suite"), fields.get("csv"), has_sizes) {
        (Some(name), None, false) => read_suite(name)?,
        (None, Some(path), false) => read_file(path)?,
        (None, None, _) => {
            let [m, n, k] = SIZES.map(|key| profile::sizes(fields.require(key, "[1024, 4096]")?));
            let axes = [m?, n?, k?, fields.read("batch", profile::sizes)?.unwrap_or(vec![1])];
            let count = axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.len()));
            if count > MAX_SHAPES {
                return Err(item.error(format_args!("this makes {count} shapes; the limit is {MAX_SHAPES}")));
            }
            let combination = |mut index: usize| {
                Row::new(axes.each_ref().map(|axis| {
                    let size = axis[index % axis.len()];
                    index /= axis.len();
                    size
                }))
            };
            (0..count).map(combination).collect()
        }
        _ => return Err(item.error("give only one of a `suite`, a `csv` file, and sizes")),
    };
    let weight = fields.read("weight", |node| node.number(1.0 / MAX_WEIGHT..=MAX_WEIGHT))?;
    rows.iter_mut().for_each(|row| row.weight *= weight.unwrap_or(1.0));
    Ok(rows)
}

fn read_suite(name: Node) -> Result<Vec<Row>> {
    let suite = profile::suite(name, "gemm")?;
    read_rows(&mut Columns::of(&Table::parse(suite.name, suite.csv, &SIZES)?))
}

fn read_file(path: Node) -> Result<Vec<Row>> {
    profile::listed(path, &SIZES, read_rows)
}

/// Rows with a size or a weight of 0 are left out: a record of real calls may well have them.
fn read_rows(columns: &mut Columns) -> Result<Vec<Row>> {
    let [m, n, k] = SIZES.map(|name| columns.require(name));
    let (table, sizes, layout) = (columns.table, [m?, n?, k?], columns.layout()?);
    let [batch, dtype, weight] = ["batch", "dtype", "weight"].map(|name| columns.optional(name));
    let optional = [batch?, dtype?, weight?];

    let mut rows = Vec::new();
    for row in 0..table.len() {
        let [batch, dtype, weight] = optional.map(|column| table.filled(row, column));
        let size = |column| profile::size_in(table, row, column);
        let [m, n, k] = sizes.map(size);
        rows.push(Row {
            sizes: [m?, n?, k?, batch.map_or(Ok(1), size)?],
            weight: weight.map_or(Ok(1.0), |column| profile::weight(table, row, column))?,
            dtype: dtype.map(|column| table.parsed(row, column)).transpose()?,
            layout: layout.read(table, row)?,
        });
    }
    rows.retain(|row| row.weight > 0.0 && !row.sizes.contains(&0));
    Ok(rows)
}
