//! The shapes of a group: lists, products and CSV files.

use crate::{
    Result,
    input::{table::Columns, toml::Node},
    operation::Shape,
    ops::custom::formula::Scope,
    pipeline::profile::{
        MAX_SHAPES, MAX_WEIGHT, {self},
    },
};

type Weighted = Vec<(Shape, f64)>;

pub(super) fn read(list: Node, scope: &Scope) -> Result<Weighted> {
    let names: Vec<_> = scope.dimensions.iter().map(|(name, _)| name.as_str()).collect();
    let items = list.items()?;
    let is_one_shape = names.len() > 1 && items.iter().all(|item| item.as_number().is_some());
    let mut shapes = Vec::new();
    for item in if is_one_shape { vec![list] } else { items } {
        match (item.is_table(), item.as_text()) {
            (true, _) => shapes.extend(product(item, &names)?),
            (_, Some(_)) => {
                shapes.extend(profile::listed(item, &names, |columns| read_rows(columns, &names))?)
            }
            _ => shapes.push((one(item, &names)?, 1.0)),
        }
        if shapes.len() > MAX_SHAPES {
            return Err(item.error(format_args!("with these there are more than {MAX_SHAPES} shapes")));
        }
    }
    if shapes.is_empty() { Err(list.error("this lists no shape with any work in it")) } else { Ok(shapes) }
}

pub(super) fn one(list: Node, names: &[&str]) -> Result<Shape> {
    let shape = list.items()?.into_iter().map(profile::size).collect::<Result<Shape>>()?;
    if shape.len() == names.len() {
        Ok(shape)
    } else {
        Err(list.error(format_args!("a shape is [{}]", names.join(", "))))
    }
}

/// Every combination of the sizes that a table gives for each dimension.
fn product(table: Node, names: &[&str]) -> Result<Weighted> {
    let entries = table.entries()?;
    let get = |key: &str| entries.iter().find(|(name, _)| *name == key).map(|(_, node)| *node);
    if let Some((key, node)) = entries.iter().find(|(key, _)| !names.contains(key) && *key != "weight") {
        return Err(node.error(crate::input::toml::unknown_key(key, &[names, &["weight"]].concat())));
    }
    let mut shapes = vec![Shape::new()];
    for name in names {
        let sizes =
            profile::sizes(get(name).ok_or_else(|| table.error(format_args!("`{name}` is missing")))?)?;
        if shapes.len() * sizes.len() > MAX_SHAPES {
            return Err(table.error(format_args!("this makes more than {MAX_SHAPES} shapes")));
        }
        shapes =
            shapes.iter().flat_map(|shape| sizes.iter().map(|size| [shape, &[*size][..]].concat())).collect();
    }
    let weight = get("weight").filter(|_| !names.contains(&"weight"));
    let weight = weight.map_or(Ok(1.0), |node| node.number(1.0 / MAX_WEIGHT..=MAX_WEIGHT))?;
    Ok(shapes.into_iter().map(|shape| (shape, weight)).collect())
}

/// Rows with a size or a weight of 0 are left out: a record of real calls may well have them.
fn read_rows(columns: &mut Columns, names: &[&str]) -> Result<Weighted> {
    let sizes = names.iter().map(|name| columns.require(name)).collect::<Result<Vec<_>>>()?;
    let (table, weight) = (columns.table, columns.optional("weight")?);
    let mut shapes = Weighted::new();
    for row in 0..table.len() {
        let shape =
            sizes.iter().map(|&column| profile::size_in(table, row, column)).collect::<Result<_>>()?;
        shapes.push((
            shape,
            table.filled(row, weight).map_or(Ok(1.0), |column| profile::weight(table, row, column))?,
        ));
    }
    shapes.retain(|(shape, weight)| *weight > 0.0 && !shape.contains(&0));
    Ok(shapes)
}
