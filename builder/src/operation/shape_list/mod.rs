//! The one reader of shapes: lists of sizes, inline tables, files and suites. An operation's keys drive it.

mod draft;
mod foreign;
mod tables;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use kernelpack::{
    DType,
    format::{Form, KeyDefault, Schema, ShapeKey, SignatureParts},
};
use kernelpack_profiles::Suite;

pub(crate) use self::tables::kinds_of_table;
use super::{
    BuiltIn, Shape, Values,
    sizes::{self, MAX_SHAPES, MAX_SIZE, MAX_WEIGHT},
};
use crate::{
    Error, Result,
    input::{
        table::{Columns, Table},
        toml::Node,
        workload::{Dims, ShapeFile},
    },
    support::{closest, files},
};

const SIZE: &str = "size";
const RANKS: RangeInclusive<usize> = 1..=3;

/// How the shapes of a kind of operation are written.
pub struct ShapeFormat {
    /// That of its groups, and of its suites' operation.
    pub name: &'static str,
    pub keys: &'static [ShapeKey],
    /// The keys that every table has a column for.
    pub header: &'static [&'static str],
    /// Whether a table's row may be for only one type.
    pub has_types: bool,
    /// Where a size may be 0, as a radius may: the keys for which a file's row then counts, and is no empty call.
    pub zero_sizes: Option<&'static [&'static str]>,
    /// It may also be for only one of each of these.
    pub choices: &'static [Choice],
    /// What to tell someone who gives `weight` a list, where that may be meant as a tensor's shape.
    pub weight_advice: Option<&'static str>,
}

/// A part of a signature besides the type, such as the layout.
pub struct Choice {
    /// The key of a group that lists the wanted ones.
    pub list: &'static str,
    pub column: &'static str,
    /// From any spelling to the signature's.
    pub parse: fn(&str) -> Result<&'static str>,
    /// Whether the columns `trans_a` and `trans_b` can stand for it.
    pub is_transposition: bool,
}

#[derive(Clone)]
struct Row {
    values: Values,
    weight: f64,
    dtype: Option<DType>,
    /// For each of the format's choices.
    parts: Vec<Option<&'static str>>,
    /// Where a file has it.
    place: Option<String>,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// Written for kernelpack, so that a shape which cannot be used is a mistake.
    Own,
    /// Another library's log or benchmark.
    Log,
    Model,
}

/// What files say besides their rows.
#[derive(Default)]
pub(crate) struct Findings {
    /// The groups that they have calls for, each with the first such file.
    pub groups: BTreeMap<&'static str, String>,
    /// Why rows have no type, though their file names one.
    pub untyped: Option<String>,
}

/// Weighted shapes in the order of their text, each with the item of a profile that gave it.
#[derive(Default)]
pub(crate) struct ShapeList<'a> {
    rows: Vec<(Row, Option<Node<'a>>)>,
    pub findings: Findings,
}

impl<'a> ShapeList<'a> {
    pub fn read(list: Node<'a>, format: &ShapeFormat) -> Result<Self> {
        let items = list.items()?;
        let is_one_shape = format.has_plain_sizes()
            && format.keys.len() > 1
            && items.iter().all(|item| item.as_number().is_some());
        let (mut rows, mut findings) = (Vec::new(), Findings::default());
        for item in if is_one_shape { vec![list] } else { items } {
            rows.extend(format.read_item(item, &mut findings)?.into_iter().map(|row| (row, Some(item))));
            if rows.len() > MAX_SHAPES {
                return Err(item.error(format_args!("with these there are more than {MAX_SHAPES} shapes")));
            }
        }
        Ok(Self { rows, findings })
    }

    /// With the notes on how it was read.
    pub fn from_table(table: &Table, format: &ShapeFormat) -> Result<(Self, Vec<String>)> {
        let mut findings = Findings::default();
        let (rows, notes) = format.read_table(table, &mut findings)?;
        Ok((Self { findings, ..Self::of_rows(rows) }, notes))
    }

    fn of_rows(rows: Vec<Row>) -> Self {
        Self { rows: rows.into_iter().map(|row| (row, None)).collect(), findings: Findings::default() }
    }

    pub fn append(&mut self, other: Self) {
        self.rows.extend(other.rows);
    }

    /// The type of each row, where it has one.
    pub fn types(&self) -> impl Iterator<Item = Option<DType>> {
        self.rows.iter().map(|(row, _)| row.dtype)
    }

    /// Whether some row is for this signature and no other.
    pub fn singles_out(&self, signature: &str) -> bool {
        let (mut rows, signature) = (self.rows.iter(), SignatureParts::of(signature));
        rows.any(|(row, _)| row.dtype.is_some() && !row.parts.contains(&None) && row.is_for(signature))
    }

    /// The shapes of the rows that are for an operation, or of `every_row`. A row's shapes share its weight.
    pub fn of(&self, operation: &dyn BuiltIn, every_row: bool) -> Result<Vec<(Shape, f64)>> {
        let share = |(shapes, weight): (Vec<Shape>, f64)| {
            let weight = weight / shapes.len() as f64;
            shapes.into_iter().map(move |shape| (shape, weight))
        };
        Ok(self.by_row(operation, every_row)?.into_iter().flat_map(share).collect())
    }

    /// Those shapes, with each row's together.
    pub fn by_row(&self, operation: &dyn BuiltIn, every_row: bool) -> Result<Vec<(Vec<Shape>, f64)>> {
        let signature = SignatureParts::of(operation.signature());
        self.convert(|row| every_row || row.is_for(signature), |values| operation.shape(values))
    }

    /// Each row's numbers in the order of the keys, for a format that has plain sizes and no choices.
    pub fn sizes(&self) -> Result<Vec<(Shape, f64)>> {
        let rows =
            self.convert(|_| true, |values| Ok(values.numbers.iter().map(|size| size[0] as i64).collect()))?;
        Ok(rows.into_iter().map(|(mut shapes, weight)| (shapes.swap_remove(0), weight)).collect())
    }

    fn convert(
        &self,
        is_wanted: impl Fn(&Row) -> bool,
        shape: impl Fn(&Values) -> Result<Shape>,
    ) -> Result<Vec<(Vec<Shape>, f64)>> {
        let convert = |(row, item): &(Row, Option<Node>)| {
            let shapes = row.with_defaults().and_then(|all| all.iter().map(&shape).collect());
            let at_row = |error| row.place.iter().fold(error, Error::at);
            let at_item = |error| item.iter().fold(error, |error, item| item.error(error));
            Ok((shapes.map_err(at_row).map_err(at_item)?, row.weight))
        };
        self.rows.iter().filter(|(row, _)| is_wanted(row)).map(convert).collect()
    }
}

impl Row {
    fn is_for(&self, signature: SignatureParts) -> bool {
        self.dtype.is_none_or(|dtype| dtype.name() == signature.dtype)
            && self.parts.iter().flatten().all(|part| signature.iter().any(|own| own == *part))
    }

    /// More than one if it leaves out a key that then goes both ways.
    fn with_defaults(&self) -> Result<Vec<Values>> {
        let mut all = vec![self.values.clone()];
        for (index, ShapeKey { name, default, .. }) in self.values.keys.iter().enumerate() {
            let defaults = match default {
                _ if !self.values.numbers[index].is_empty() => continue,
                KeyDefault::OfProblem | KeyDefault::Unset => continue,
                KeyDefault::Required { example } => {
                    return Err(Error::input(format!("`{name}` is missing; add, say, `{name} = {example}`")));
                }
                KeyDefault::Value(value) => std::slice::from_ref(value),
                KeyDefault::Each(values) => values,
            };
            let defaults = Vec::from_iter(defaults.iter().map(|&value| vec![value as usize]));
            all = product(&all, &defaults, |values| &mut values.numbers[index]);
        }
        Ok(all)
    }
}

/// Each of `all` with each of the `choices` in one place.
fn product<T: Clone>(all: &[T], choices: &[Vec<usize>], place: impl Fn(&mut T) -> &mut Vec<usize>) -> Vec<T> {
    let with = |(one, choice): (&T, &Vec<usize>)| {
        let mut one = one.clone();
        place(&mut one).clone_from(choice);
        one
    };
    all.iter().flat_map(|one| choices.iter().map(move |choice| (one, choice))).map(with).collect()
}

impl ShapeFormat {
    pub const fn of(schema: &Schema, header: &'static [&'static str], choices: &'static [Choice]) -> Self {
        Self {
            name: schema.name,
            keys: schema.keys,
            header,
            has_types: true,
            zero_sizes: None,
            choices,
            weight_advice: None,
        }
    }

    /// Whether a shape is a few numbers, as a GEMM's is. Those can stand in a list, and suit any type and layout.
    pub fn has_plain_sizes(&self) -> bool {
        self.keys.iter().all(|key| key.form == Form::Count)
    }

    fn least_size(&self) -> u64 {
        self.zero_sizes.is_none().into()
    }

    pub fn suites(&self) -> impl Iterator<Item = &'static Suite> + Clone {
        Suite::all().iter().filter(|suite| suite.operation == self.name)
    }

    /// Whether `size` is an image's. Elsewhere one number stands for all dimensions, so it is easily meant so here.
    fn has_image_size(&self) -> bool {
        self.keys.iter().any(|key| key.name == SIZE && key.form == Form::Geometry)
    }

    fn empty_row(&self) -> Row {
        let values = Values { keys: self.keys, numbers: vec![Vec::new(); self.keys.len()] };
        Row {
            values,
            weight: 1.0,
            dtype: None,
            parts: vec![None; self.choices.len()],
            place: None,
            origin: Origin::Own,
        }
    }

    fn read_item(&self, item: Node, findings: &mut Findings) -> Result<Vec<Row>> {
        let is_sizes = item.is_list() || item.as_number().is_some();
        match item.as_text() {
            Some(name) if name.contains(['.', '/', '\\']) || self.suites().next().is_none() => {
                self.read_file(item, &Dims::new(), findings)
            }
            Some(_) => self.read_suite(item),
            None if item.is_table() => self.read_inline_table(item, findings),
            None if is_sizes && self.has_plain_sizes() => self.read_sizes(item).map(|row| vec![row]),
            None => {
                let example = |key: &ShapeKey| match key.default {
                    KeyDefault::Required { example } if self.header.contains(&key.name) => {
                        Some(format!("{} = {example}", key.name))
                    }
                    _ => None,
                };
                let table = Vec::from_iter(self.keys.iter().filter_map(example)).join(", ");
                let list = if self.has_plain_sizes() {
                    format!("[{}], ", self.header.join(", "))
                } else {
                    String::new()
                };
                Err(item
                    .expected(format_args!("shapes such as {list}{{ {table}, .. }}, a suite or a CSV file")))
            }
        }
    }

    fn read_sizes(&self, list: Node) -> Result<Row> {
        let (items, mut row) = (list.items()?, self.empty_row());
        for (numbers, item) in row.values.numbers.iter_mut().zip(&items) {
            numbers.push(sizes::size_from(self.least_size(), *item)? as usize);
        }
        let lengths = self.header.len()..=self.keys.len();
        if lengths.contains(&items.len()) {
            return Ok(row);
        }
        let names = Vec::from_iter(self.keys.iter().map(|key| key.name));
        let forms = Vec::from_iter(lengths.map(|length| format!("[{}]", names[..length].join(", "))));
        Err(list.error(format_args!("a shape is {}", forms.join(" or "))))
    }

    /// Its keys replace those of the suite or the file that it names.
    fn read_inline_table(&self, item: Node, findings: &mut Findings) -> Result<Vec<Row>> {
        let names = Vec::from_iter(self.keys.iter().map(|key| key.name));
        let fields = item.table(&[&names[..], &["weight", "suite", "csv", "file", "dims"]].concat())?;
        // A user's dimension may have one of those names.
        let other = |key| fields.get(key).filter(|_| !names.contains(&key));
        let has_sizes = self.has_plain_sizes() && names.iter().any(|key| fields.get(key).is_some());
        let file = match (other("file"), other("csv"), other("dims")) {
            (Some(_), Some(second), _) => {
                return Err(second.error("`csv` is another name for `file`; give one"));
            }
            (None, None, Some(dims)) => {
                return Err(dims.error("`dims` is for a model; add, say, `file = \"model.onnx\"`"));
            }
            (file, csv, _) => file.or(csv),
        };
        let dims = other("dims").map(read_dims).transpose()?.unwrap_or_default();
        let mut rows = match (other("suite"), file, has_sizes) {
            (None, None, _) => vec![self.empty_row()],
            (Some(name), None, false) => self.read_suite(name)?,
            (None, Some(path), false) => self.read_file(path, &dims, findings)?,
            (.., true) => {
                return Err(
                    item.error("give only one of a `suite`, a `file`, and sizes; a model takes `dims`")
                );
            }
            _ => return Err(item.error("give only one of a `suite` and a `file`")),
        };
        let choices = self
            .keys
            .iter()
            .map(|key| fields.read(key.name, |node| read_choices(node, key.form, self.least_size())));
        let choices = choices.collect::<Result<Vec<_>>>()?;
        if let Some(node) = fields.get(SIZE).filter(|_| self.has_image_size()) {
            node.note(node.as_number().map(|size| {
                format!(
                    "{}: `size = {size}` means one dimension; write [{size}, {size}] for two, or [{size}] for one \
                     without this note",
                    node.line()
                )
            }));
        }
        let count = choices.iter().flatten().map(Vec::len).fold(rows.len(), usize::saturating_mul);
        if count > MAX_SHAPES {
            return Err(item.error(format_args!("this makes {count} shapes; the limit is {MAX_SHAPES}")));
        }
        for (index, choices) in choices.into_iter().enumerate().filter_map(|(index, all)| Some((index, all?)))
        {
            rows = product(&rows, &choices, |row| &mut row.values.numbers[index]);
        }
        if let Some((list, advice)) = other("weight").filter(|node| node.is_list()).zip(self.weight_advice) {
            return Err(list.error(format_args!("`weight` is how much a shape matters; {advice}")));
        }
        let weight = other("weight").map_or(Ok(1.0), |node| node.number(1.0 / MAX_WEIGHT..=MAX_WEIGHT))?;
        rows.iter_mut().for_each(|row| row.weight *= weight);
        Ok(rows)
    }

    fn read_suite(&self, name: Node) -> Result<Vec<Row>> {
        let given = name.text()?;
        let suite = self.suites().find(|suite| suite.name.eq_ignore_ascii_case(given));
        let unknown = || name.error(unknown_suite(given, self.suites(), "sizes, or the path of a CSV file"));
        let suite = suite.ok_or_else(unknown)?;
        self.read_rows(&mut Columns::of(&Table::parse(suite.name, suite.csv, self.header)?))
    }

    fn read_file(&self, path: Node, dims: &Dims, findings: &mut Findings) -> Result<Vec<Row>> {
        let file = path.path()?;
        // No other tool knows a user's operation.
        let contents = match self.has_types {
            true => ShapeFile::read(&file, dims),
            false => files::read_text(&file).map(ShapeFile::Table),
        };
        let read = contents.and_then(|contents| match contents {
            _ if !dims.is_empty() && !contents.is_model() => {
                Err(Error::input("it is no model, so it has no `dims` to set"))
            }
            ShapeFile::Table(text) => {
                self.read_table(&Table::parse(&file.display().to_string(), &text, self.header)?, findings)
            }
            ShapeFile::Foreign(entries) => {
                self.read_entries(&entries, findings).map(|rows| (rows, entries.notes))
            }
        });
        let (rows, notes) = read.map_err(|error| path.error(error))?;
        notes.into_iter().for_each(|note| path.note(Some(note)));
        if rows.is_empty() {
            Err(path.error("this file lists no shape with any work in it"))
        } else {
            Ok(rows)
        }
    }
}

/// The complaint about a name that none of these suites has. `otherwise` is what else may be given.
pub(crate) fn unknown_suite(
    given: &str,
    suites: impl Iterator<Item = &'static Suite>,
    otherwise: &str,
) -> String {
    let names = Vec::from_iter(suites.map(|suite| suite.name).collect::<BTreeSet<_>>());
    let advice = match closest(given, names.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("there are {}; or give {otherwise}", names.join(", ")),
    };
    format!("unknown suite `{given}`; {advice}")
}

fn read_dims(table: Node) -> Result<Dims> {
    let values = |node: Node| match node.as_integer() {
        // A cache may be empty.
        Some(0) => Ok(vec![0]),
        _ => sizes::sizes(1, node),
    };
    table.entries()?.into_iter().map(|(name, node)| Ok((name.to_owned(), values(node)?))).collect()
}

/// In a profile, a list or a range of counts or of types makes a shape for each.
fn read_choices(node: Node, form: Form, least: u64) -> Result<Vec<Vec<usize>>> {
    Ok(match form {
        Form::Count => sizes::sizes(least, node)?.into_iter().map(|size| vec![size as usize]).collect(),
        Form::Geometry if !RANKS.contains(&node.items()?.len()) => {
            return Err(node.error("there are three spatial dimensions at most"));
        }
        Form::Geometry => {
            let numbers = node.items()?.into_iter().map(|number| Ok(number.integer(0..=MAX_SIZE)? as usize));
            vec![numbers.collect::<Result<_>>()?]
        }
        Form::Flag => vec![vec![node.flag()?.into()]],
        Form::Type => {
            node.items()?.into_iter().map(|item| Ok(vec![item.dtype()? as usize])).collect::<Result<_>>()?
        }
    })
}
