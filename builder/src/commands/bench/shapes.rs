//! The shapes that each signature is timed on.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use kernelpack_profiles::Suite;

use crate::{
    Error, Result,
    input::table::{Columns, Table},
    operation::Shape,
    ops::{
        gemm::{
            Product, {self},
        },
        tensor::{
            Kind, Signature, {self},
        },
    },
    support::{closest, files},
};

/// Lists of shapes, each with the operation that it is for.
pub(super) struct Lists {
    tables: Vec<(&'static str, Table, Layouts)>,
    gemms: Vec<Shape>,
}

/// Which layouts a list's GEMMs are timed in.
#[derive(Clone, Copy, PartialEq)]
enum Layouts {
    All,
    /// A record of calls says which matter.
    AsListed,
}

impl Lists {
    /// Each of `suites` is the name of a built-in one, or the path of a CSV file.
    pub fn read(suites: &[String], gemms: &[[usize; 4]]) -> Result<Self> {
        let mut tables = Vec::new();
        for given in suites {
            let named: Vec<_> =
                Suite::all().iter().filter(|suite| suite.name.eq_ignore_ascii_case(given)).collect();
            for suite in &named {
                let table = Table::parse(suite.name, suite.csv, columns(suite.operation))?;
                let layouts = if table.column("dtype").is_some() { Layouts::AsListed } else { Layouts::All };
                tables.push((suite.operation, table, layouts));
            }
            if named.is_empty() {
                tables.push(read_file(given)?);
            }
        }
        let gemms =
            gemms.iter().map(|sizes| sizes.map(|size| i64::try_from(size).unwrap_or(i64::MAX)).to_vec());
        Ok(Self { tables, gemms: gemms.collect() })
    }

    /// What the tables' reader had to say.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().flat_map(|(_, table, _)| table.notes())
    }

    /// Whether nothing is listed at all.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.gemms.is_empty()
    }

    /// Each shape once, with the sum of its weights.
    pub fn of(&self, signature: &str) -> Result<Vec<(Shape, f64)>> {
        let (product, tensor) = (Product::from_signature(signature), Signature::parse(signature).ok());
        let gemms = self.gemms.iter().filter(|_| product.is_some());
        let mut listed: Vec<_> = gemms.map(|shape| (shape.clone(), 1.0)).collect();
        for (operation, list, layouts) in &self.tables {
            listed.extend(match (product, tensor) {
                (Some(product), _) if *operation == "gemm" => {
                    gemm::listed(list, Some(product).filter(|_| *layouts == Layouts::AsListed))?
                }
                (_, Some(tensor)) if *operation == tensor.kind.group() => tensor::listed(list, tensor)?,
                _ => Vec::new(),
            });
        }
        let mut weights = BTreeMap::<_, f64>::new();
        listed.iter().for_each(|(shape, weight)| *weights.entry(shape.clone()).or_default() += weight);
        Ok(listed.iter().filter_map(|(shape, _)| weights.remove_entry(shape)).collect())
    }
}

fn columns(operation: &str) -> &'static [&'static str] {
    if operation == "gemm" { &["m", "n", "k"] } else { &["channels", "size"] }
}

/// Its columns tell which operation a file is for.
fn read_file(given: &str) -> Result<(&'static str, Table, Layouts)> {
    if !given.contains(['.', '/', '\\']) && !Path::new(given).is_file() {
        let names = Vec::from_iter(Suite::all().iter().map(|suite| suite.name).collect::<BTreeSet<_>>());
        let advice = match closest(given, names.iter().copied()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("there are {}; or give the path of a CSV file", names.join(", ")),
        };
        return Err(Error::input(format!("unknown suite `{given}`; {advice}")));
    }
    let text = files::read_text(Path::new(given))?;
    if !Table::has_header(&text, columns("conv")) {
        return Ok(("gemm", Table::parse(given, &text, columns("gemm"))?, Layouts::AsListed));
    }
    let table = Table::parse(given, &text, columns("conv"))?;
    let kind = match ["filters", "to", "transpose"].map(|name| Columns::of(&table).optional(name) != Ok(None))
    {
        [true, ..] => Kind::Conv,
        [_, false, false] => Kind::MaxPool,
        _ => Kind::Transform,
    };
    Ok((kind.group(), table, Layouts::AsListed))
}
