//! The shapes that each signature is timed on.

use std::{collections::BTreeSet, path::Path};

use kernelpack::format::Table as DispatchTable;
use kernelpack_profiles::Suite;

use crate::{
    Error, Result, closest, files,
    gemm::{self, Product},
    operation::Shape,
    table::{Columns, Table},
    tensor::{self, Kind, Signature},
};

/// Lists of shapes, each with the operation that it is for.
pub(super) struct Lists {
    tables: Vec<(&'static str, Table, Origin)>,
    gemms: Vec<Shape>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Suite,
    File,
}

impl Lists {
    /// Each of `suites` is the name of a built-in one, or the path of a CSV file.
    pub fn read(suites: &[String], gemms: &[[usize; 4]]) -> Result<Self> {
        let mut tables = Vec::new();
        for given in suites {
            let named: Vec<_> =
                Suite::all().iter().filter(|suite| suite.name.eq_ignore_ascii_case(given)).collect();
            for suite in &named {
                tables.push((
                    suite.operation,
                    Table::parse(suite.name, suite.csv, columns(suite.operation))?,
                    Origin::Suite,
                ));
            }
            if named.is_empty() {
                tables.push(read_file(given)?);
            }
        }
        let gemms =
            gemms.iter().map(|sizes| sizes.map(|size| i64::try_from(size).unwrap_or(i64::MAX)).to_vec());
        Ok(Self { tables, gemms: gemms.collect() })
    }

    /// Each once. If nothing is listed at all, the samples that the signature's table keeps.
    pub fn of(&self, signature: &str, table: &DispatchTable) -> Result<Vec<Shape>> {
        if self.tables.is_empty() && self.gemms.is_empty() {
            return Ok(table.evidence.samples.iter().map(|sample| sample.shape.clone()).collect());
        }
        let (product, tensor) = (Product::from_signature(signature), Signature::parse(signature).ok());
        let mut shapes = if product.is_some() { self.gemms.clone() } else { Vec::new() };
        for (operation, list, origin) in &self.tables {
            // A suite is timed in every layout. A user's record of calls says which layouts matter.
            shapes.extend(match (product, tensor) {
                (Some(product), _) if *operation == "gemm" => {
                    gemm::listed(list, Some(product).filter(|_| *origin == Origin::File))?
                }
                (_, Some(tensor)) if *operation == tensor.kind.group() => tensor::listed(list, tensor)?,
                _ => Vec::new(),
            });
        }
        let mut seen = BTreeSet::new();
        shapes.retain(|shape| seen.insert(shape.clone()));
        Ok(shapes)
    }
}

fn columns(operation: &str) -> &'static [&'static str] {
    if operation == "gemm" { &["m", "n", "k"] } else { &["channels", "size"] }
}

/// Its columns tell which operation a file is for.
fn read_file(given: &str) -> Result<(&'static str, Table, Origin)> {
    if !given.contains(['.', '/', '\\']) && !Path::new(given).is_file() {
        let names = Vec::from_iter(Suite::all().iter().map(|suite| suite.name).collect::<BTreeSet<_>>());
        let advice = match closest(given, names.iter().copied()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("there are {}; or give the path of a CSV file", names.join(", ")),
        };
        return Err(Error::input(format!("unknown suite `{given}`; {advice}")));
    }
    let text = files::read_text(Path::new(given))?;
    let Ok(table) = Table::parse(given, &text, columns("conv")) else {
        return Ok(("gemm", Table::parse(given, &text, columns("gemm"))?, Origin::File));
    };
    let kind = match ["filters", "to", "transpose"].map(|name| Columns::of(&table).optional(name) != Ok(None))
    {
        [true, ..] => Kind::Conv,
        [_, false, false] => Kind::MaxPool,
        _ => Kind::Transform,
    };
    Ok((kind.group(), table, Origin::File))
}

/// At most `most`, spread evenly over the list.
pub(super) fn thinned(shapes: Vec<Shape>, most: usize) -> Vec<Shape> {
    let count = shapes.len().min(most);
    (0..count).map(|turn| shapes[(2 * turn + 1) * shapes.len() / (2 * count)].clone()).collect()
}
