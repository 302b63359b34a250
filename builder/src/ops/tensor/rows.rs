//! The shapes of a profile's tensor groups: inline tables, CSV files and suites. All have the same keys.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kernelpack::{Algorithm, Conv, DType, TensorLayout, Transform};
use kernelpack_profiles::Suite;

use super::{Kind, Signature, TensorProblem, group::Reduction};
use crate::{
    Error, Result,
    input::{
        table::{Column, Columns, Table},
        toml::Node,
    },
    operation::Shape,
    pipeline::profile::{
        MAX_SHAPES, MAX_SIZE, MAX_WEIGHT, {self},
    },
};

/// What a key holds.
#[derive(Clone, Copy)]
enum Form {
    /// A number. In a profile, a list or a range of them makes a shape for each.
    Count,
    /// One number, or one for each dimension.
    Geometry,
    Flag,
    Type,
}

const REQUIRED_COLUMNS: [&str; 2] = ["channels", "size"];
const BETWEEN_AXES: [char; 6] = ['x', 'X', '×', crate::support::files::UNKNOWN_CHARACTER, ',', ' '];
const RANKS: RangeInclusive<usize> = 1..=3;

fn keys(kind: Kind) -> Vec<(&'static str, Form)> {
    use Form::*;
    let window = ["window", "stride", "padding", "dilation"].map(|key| (key, Geometry));
    let own = match kind {
        Kind::Conv => [
            &[("filters", Count), ("groups", Count)][..],
            &window,
            &[("upsample", Geometry), ("prepared", Flag), ("winograd", Flag)],
        ]
        .concat(),
        Kind::Transform => vec![("to", Type), ("transpose", Flag)],
        _ => window.to_vec(),
    };
    [vec![("batch", Count), ("channels", Count), ("size", Geometry)], own].concat()
}

#[derive(Clone, Debug)]
struct Row {
    /// By key. A flag is 0 or 1, and a type is its number.
    values: BTreeMap<&'static str, Vec<usize>>,
    weight: f64,
    /// A table's row may be for one reduction, type or layout only.
    reduction: Option<Kind>,
    dtype: Option<DType>,
    layout: Option<TensorLayout>,
    /// Where a table has it.
    place: Option<String>,
}

impl Default for Row {
    fn default() -> Self {
        Self { values: BTreeMap::new(), weight: 1.0, reduction: None, dtype: None, layout: None, place: None }
    }
}

impl Row {
    fn get(&self, key: &str) -> Option<&[usize]> {
        self.values.get(key).map(Vec::as_slice)
    }

    fn require(&self, key: &str, example: &str) -> Result<&[usize]> {
        self.get(key)
            .ok_or_else(|| Error::input(format!("`{key}` is missing; add, say, `{key} = {example}`")))
    }

    fn applies_to(&self, signature: Signature) -> bool {
        self.reduction.is_none_or(|kind| kind == signature.kind)
            && self.dtype.is_none_or(|dtype| dtype == signature.dtype)
            && self.layout.is_none_or(|layout| layout == signature.layout)
    }

    /// Its problem; or two, since `prepared` and `transpose` go both ways unless they are given.
    fn problems(&self, signature: Signature) -> Result<Vec<TensorProblem>> {
        let Signature { kind, dtype, layout } = signature;
        let given = |key, default: &'static [usize]| self.get(key).unwrap_or(default);
        let (channels, size) = (self.require("channels", "64")?[0], self.require("size", "[56, 56]")?);
        let input = [&[given("batch", &[1])[0], channels], size].concat();
        let (padding, dilation) = (given("padding", &[0]), given("dilation", &[1]));
        Ok(match kind {
            Kind::Conv => {
                let conv = Conv::new(dtype, layout, &input, &self.weight_shape(channels, size.len())?);
                let conv = conv
                    .stride(given("stride", &[1]))
                    .padding(padding)
                    .dilation(dilation)
                    .upsample(given("upsample", &[1]));
                let conv = match self.get("winograd") {
                    Some([0]) => conv.forbid(Algorithm::Winograd),
                    Some(_) => conv.permit(Algorithm::Winograd),
                    None => conv,
                };
                let variant = |&flag: &usize| if flag == 0 { conv } else { conv.prepared() }.into();
                given("prepared", &[0, 1]).iter().map(variant).collect()
            }
            Kind::Transform => {
                let to = self.get("to").map_or(dtype, |number| DType::ALL[number[0]]);
                let layouts =
                    given("transpose", &[1, 0]).iter().map(|&flag| [layout, signature.other_layout()][flag]);
                layouts
                    .map(|to_layout| Transform::new(dtype, layout, &input).to(to, to_layout).into())
                    .collect()
            }
            _ => {
                let pool = signature.pool(&input).padding(padding).dilation(dilation);
                let pool = self.get("window").map_or(pool, |window| pool.window(window));
                vec![self.get("stride").map_or(pool, |stride| pool.stride(stride)).into()]
            }
        })
    }

    fn weight_shape(&self, channels: usize, rank: usize) -> Result<Vec<usize>> {
        let (window, groups) =
            (self.require("window", "3")?, self.get("groups").map_or(1, |groups| groups[0]));
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(Error::input(format!("{channels} channels cannot be divided into {groups} groups")));
        }
        let window = if window.len() == 1 { window.repeat(rank) } else { window.to_vec() };
        Ok([vec![self.require("filters", "64")?[0], channels / groups], window].concat())
    }

    fn shapes(&self, signature: Signature) -> Result<Vec<(Shape, f64)>> {
        let problems = self.problems(signature)?;
        let weight = self.weight / problems.len() as f64;
        problems.iter().map(|problem| Ok((signature.shape_of(problem)?, weight))).collect()
    }
}

/// Weighted shapes in the profile's order, each with the item that gave it.
#[derive(Default)]
pub(super) struct Rows<'a>(Vec<(Row, Node<'a>)>);

impl<'a> Rows<'a> {
    pub fn read(list: Node<'a>, kind: Kind) -> Result<Self> {
        let mut rows = Vec::new();
        for item in list.items()? {
            let own = match item.as_text() {
                Some(name) if name.contains(['.', '/', '\\']) => read_file(item, kind)?,
                Some(_) => read_suite(profile::suite(item, kind.group())?, kind)?,
                None if item.is_table() => read_inline_table(item, kind)?,
                None => {
                    return Err(item.expected(
                        "shapes such as { channels = 64, size = [56, 56], .. }, a suite or a CSV file",
                    ));
                }
            };
            rows.extend(own.into_iter().map(|row| (row, item)));
            if rows.len() > MAX_SHAPES {
                return Err(item.error(format_args!("with these there are more than {MAX_SHAPES} shapes")));
            }
        }
        Ok(Self(rows))
    }

    /// The type of each, where it has one.
    pub fn types(&self) -> impl Iterator<Item = Option<DType>> {
        self.0.iter().map(|(row, _)| row.dtype)
    }

    /// The signature of each that is for only one. `kind` is that of its group.
    pub fn signatures(&self, kind: Kind) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(move |(row, _)| {
            let kind = if kind.is_pooling() { row.reduction? } else { kind };
            Some(Signature { kind, dtype: row.dtype?, layout: row.layout? }.name())
        })
    }

    /// Those that apply to a signature.
    pub fn of(&self, signature: Signature) -> Result<Vec<(Shape, f64)>> {
        let mut shapes = Vec::new();
        for (row, item) in &self.0 {
            if row.applies_to(signature) {
                let at_its_place = |error: Error| item.error(row.place.iter().fold(error, Error::at));
                shapes.extend(row.shapes(signature).map_err(at_its_place)?);
            }
        }
        Ok(shapes)
    }
}

/// The problems of a built-in suite, one for each of its rows; none if it has no such operation.
pub fn suite(name: &str, kind: Kind, dtype: DType, layout: TensorLayout) -> Result<Vec<TensorProblem>> {
    let is_meant = |suite: &&Suite| suite.operation == kind.group() && suite.name.eq_ignore_ascii_case(name);
    let rows = Suite::all().iter().find(is_meant).map(|suite| read_suite(suite, kind)).transpose()?;
    rows.iter().flatten().map(|row| Ok(row.problems(Signature { kind, dtype, layout })?[0])).collect()
}

/// One weighted shape for each row of a list that applies to a signature.
pub(crate) fn listed(table: &Table, signature: Signature) -> Result<Vec<(Shape, f64)>> {
    let first = |row: &Row| match row.shapes(signature) {
        Ok(mut shapes) => Ok((shapes.swap_remove(0).0, row.weight)),
        Err(error) => Err(row.place.iter().fold(error, Error::at)),
    };
    let mut columns = Columns::of(table);
    let rows = read_rows(&mut columns, signature.kind)?;
    columns.finish()?;
    rows.iter().filter(|row| row.applies_to(signature)).map(first).collect()
}

/// Its keys replace those of the suite or the file that it names.
fn read_inline_table(item: Node, kind: Kind) -> Result<Vec<Row>> {
    let names: Vec<_> =
        keys(kind).into_iter().map(|(key, _)| key).chain(["weight", "suite", "csv"]).collect();
    let fields = item.table(&names)?;
    let mut rows = match (fields.get("suite"), fields.get("csv")) {
        (Some(name), None) => read_suite(profile::suite(name, kind.group())?, kind)?,
        (None, Some(path)) => read_file(path, kind)?,
        (None, None) => vec![Row::default()],
        _ => return Err(item.error("give only one of a `suite` and a `csv` file")),
    };
    for (key, form) in keys(kind) {
        let Some(choices) = fields.read(key, |node| read_choices(node, form))? else { continue };
        if rows.len().saturating_mul(choices.len()) > MAX_SHAPES {
            return Err(item.error(format_args!("this makes more than {MAX_SHAPES} shapes")));
        }
        let with = |(mut row, choice): (Row, &Vec<usize>)| {
            row.values.insert(key, choice.clone());
            row
        };
        rows = rows
            .iter()
            .flat_map(|row| choices.iter().map(|choice| (row.clone(), choice)))
            .map(with)
            .collect();
    }
    if let Some(list) = fields.get("weight").filter(|node| node.is_list()) {
        return Err(list
            .error("`weight` is how much a shape matters; `filters` and `window` give the filters' shape"));
    }
    let weight = fields.read("weight", |node| node.number(1.0 / MAX_WEIGHT..=MAX_WEIGHT))?;
    rows.iter_mut().for_each(|row| row.weight *= weight.unwrap_or(1.0));
    Ok(rows)
}

fn read_choices(node: Node, form: Form) -> Result<Vec<Vec<usize>>> {
    Ok(match form {
        Form::Count => profile::sizes(node)?.into_iter().map(|size| vec![size as usize]).collect(),
        Form::Geometry if !RANKS.contains(&node.items()?.len()) => {
            return Err(node.error("there are three spatial dimensions at most"));
        }
        Form::Geometry => {
            let numbers = node.items()?.into_iter().map(|number| Ok(number.integer(0..=MAX_SIZE)? as usize));
            vec![numbers.collect::<Result<_>>()?]
        }
        Form::Flag => vec![vec![node.flag()?.into()]],
        Form::Type => node
            .items()?
            .into_iter()
            .map(|item| Ok(vec![item.parsed::<DType>()? as usize]))
            .collect::<Result<_>>()?,
    })
}

fn read_suite(suite: &Suite, kind: Kind) -> Result<Vec<Row>> {
    read_rows(&mut Columns::of(&Table::parse(suite.name, suite.csv, &REQUIRED_COLUMNS)?), kind)
}

fn read_file(path: Node, kind: Kind) -> Result<Vec<Row>> {
    profile::listed(path, &REQUIRED_COLUMNS, |columns| read_rows(columns, kind))
}

/// Rows with a batch or a weight of 0 are left out: a record of real calls may well have them.
fn read_rows(columns: &mut Columns, kind: Kind) -> Result<Vec<Row>> {
    let table = columns.table;
    let reduction = if kind.is_pooling() { columns.optional("reduction")? } else { None };
    let (dtype, layout, weight) =
        (columns.optional("dtype")?, columns.optional("layout")?, columns.optional("weight")?);
    let columns = keys(kind).into_iter().map(|(key, form)| Ok((key, form, columns.optional(key)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;

    let mut rows = Vec::new();
    for row in 0..table.len() {
        let filled = |column| table.filled(row, column);
        let cells = columns.iter().filter_map(|&(key, form, column)| {
            Some(read_cell(table, row, filled(column)?, form).map(|values| (key, values)))
        });
        rows.push(Row {
            values: cells.collect::<Result<_>>()?,
            weight: filled(weight).map_or(Ok(1.0), |column| profile::weight(table, row, column))?,
            reduction: filled(reduction)
                .map(|column| table.parsed(row, column).map(|Reduction(kind)| kind))
                .transpose()?,
            dtype: filled(dtype).map(|column| table.parsed(row, column)).transpose()?,
            layout: filled(layout).map(|column| table.parsed(row, column)).transpose()?,
            place: Some(table.place(row)),
        });
    }
    rows.retain(|row| row.weight > 0.0 && row.get("batch") != Some(&[0]));
    Ok(rows)
}

fn read_cell(table: &Table, row: usize, column: Column, form: Form) -> Result<Vec<usize>> {
    let text = table.text(row, column);
    Ok(match form {
        Form::Flag => vec![table.flag(row, column)?.into()],
        Form::Type => vec![table.parsed::<DType>(row, column)? as usize],
        Form::Geometry if text.contains([',', ' ']) && table.integer::<i64>(row, column).is_ok() => {
            let several = text.replace([',', ' '], "x");
            let cause =
                format_args!("`{text}` could be one number or several; write {several}, or plain digits");
            return Err(table.error(row, column, cause));
        }
        Form::Geometry if text.contains(BETWEEN_AXES) || text.contains(['(', '[']) => {
            let numbers =
                text.trim_matches(['(', ')', '[', ']']).split(BETWEEN_AXES).filter(|one| !one.is_empty());
            let numbers = numbers.map(|number| number.parse().ok()).collect::<Option<Vec<_>>>();
            let refusal = format_args!("`{text}` is not one to three whole numbers, such as 56x56");
            numbers
                .filter(|all| RANKS.contains(&all.len()))
                .ok_or_else(|| table.error(row, column, refusal))?
        }
        _ => vec![table.integer(row, column)?],
    })
}
