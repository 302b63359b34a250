//! Rows as a profile's groups, with a range wherever one size varies among rows that are otherwise alike.

use std::collections::BTreeMap;

use kernelpack::{
    DType, Gpu,
    format::{Form, KeyDefault, ShapeKey, SignatureParts},
};

use super::{Origin, Row, ShapeList};
use crate::operation::{Catalogue, sizes};

/// The keys that grow with an application's input. Any other becomes a range only if it has many values.
const VARYING: [&str; 6] = ["m", "rows", "tokens", "queries", "keys", "batch"];
/// More values than this are not listed beside their range.
const FEW: usize = 8;

/// Shapes that are every combination of some values of each count.
struct Item {
    /// For each key: the values of a count, or the numbers of any other form.
    numbers: Vec<Vec<usize>>,
    weight: f64,
}

impl ShapeList<'_> {
    /// Gives a type to the rows that have none.
    pub fn fill_types(&mut self, dtype: DType) -> bool {
        self.rows.iter_mut().fold(false, |any, (row, _)| {
            let lacks = row.dtype.is_none();
            row.dtype.get_or_insert(dtype);
            any | lacks
        })
    }

    /// The text of a group for each type and layout, and the signatures that none of the GPUs has kernels for.
    pub fn draft(&self, kind: &Catalogue, gpus: &[Gpu]) -> (Vec<String>, Vec<String>) {
        let (format, mut alike) = (&kind.shapes, BTreeMap::<_, Vec<&Row>>::new());
        for (row, dtype) in self.rows.iter().filter_map(|(row, _)| Some((row, row.dtype?))) {
            alike.entry((dtype, &row.parts)).or_default().push(row);
        }
        let (mut groups, mut lacking) = (Vec::new(), Vec::new());
        for ((dtype, parts), rows) in alike {
            let operations = if (kind.takes)(dtype) { (kind.operations)(dtype) } else { Vec::new() };
            let mut own = operations.iter().filter(|one| rows[0].is_for(SignatureParts::of(one.signature())));
            if !own.any(|operation| gpus.iter().any(|gpu| operation.suits(gpu))) {
                lacking.push(format!("{}/{dtype}", format.name));
                continue;
            }
            let mut lines = vec![format!("[[{}]]", format.name), format!("types = [\"{dtype}\"]")];
            let chosen =
                format.choices.iter().zip(parts).filter_map(|(choice, part)| Some((choice.list, (*part)?)));
            lines.extend(chosen.map(|(list, part)| format!("{list} = [\"{part}\"]")));
            // A log has only the calls of one run.
            lines.extend(rows.iter().all(|row| row.origin != Origin::Model).then(|| "widen = true".into()));
            lines.push("shapes = [".into());
            lines.extend(
                items(&rows, format.keys).iter().map(|item| format!("    {},", item.spell(format.keys))),
            );
            groups.push(lines.join("\n") + "\n]\n");
        }
        lacking.dedup();
        (groups, lacking)
    }
}

fn items(rows: &[&Row], keys: &[ShapeKey]) -> Vec<Item> {
    let mut items = Vec::from_iter(
        rows.iter().map(|row| Item { numbers: row.values.numbers.clone(), weight: row.weight }),
    );
    let varying = VARYING.iter().filter_map(|name| keys.iter().position(|key| key.name == *name));
    // A model's weights are only a guess at how it is used.
    let is_counted = rows.iter().all(|row| row.origin != Origin::Model);
    for index in varying {
        items = joined(items, index, 1, is_counted);
    }
    // Only a product's other sizes take any value: the keys of a growing cache are its n or its k.
    for index in (0..keys.len()).filter(|&index| ["n", "k"].contains(&keys[index].name)) {
        items = joined(items, index, FEW + 1, is_counted);
    }
    items
}

/// Joins items that differ only in one count, where there are at least so many. The order of the first ones stays.
fn joined(items: Vec<Item>, index: usize, least: usize, is_counted: bool) -> Vec<Item> {
    let mut series = BTreeMap::<_, (usize, Vec<Item>)>::new();
    for (order, item) in items.into_iter().enumerate() {
        let mut others = item.numbers.clone();
        let is_set = std::mem::take(&mut others[index]).iter().any(|&size| size > 0);
        series.entry((others, is_set)).or_insert((order, Vec::new())).1.push(item);
    }
    let join = |mut items: Vec<Item>| {
        if items.len() < least {
            return items;
        }
        let mut numbers = items[0].numbers.clone();
        numbers[index] = items.iter().flat_map(|item| item.numbers[index].clone()).collect();
        numbers[index].sort_unstable();
        numbers[index].dedup();
        // A range spreads its weight evenly, so a size that is called more than all others keeps an item of its own.
        let total = |items: &[Item]| items.iter().map(|item| item.weight).sum::<f64>();
        let half = total(&items) / 2.0;
        let mut kept = Vec::from_iter(items.extract_if(.., |item| is_counted && item.weight > half));
        kept.extend((!items.is_empty()).then(|| Item { numbers, weight: total(&items) }));
        kept
    };
    BTreeMap::from_iter(series.into_values()).into_values().flat_map(join).collect()
}

impl Item {
    fn spell(&self, keys: &[ShapeKey]) -> String {
        let (mut fields, mut shapes) = (Vec::new(), 1.0);
        for (key, numbers) in keys.iter().zip(&self.numbers) {
            let is_default = match key.default {
                KeyDefault::Value(value) => numbers.iter().all(|&own| own as i64 == value),
                _ => false,
            };
            let value = match (key.form, &numbers[..]) {
                _ if is_default => continue,
                (_, []) | (Form::Count, [0]) => continue,
                (Form::Count, [size]) => size.to_string(),
                (Form::Count, sizes) => {
                    let (text, count) = range(sizes);
                    shapes *= count as f64;
                    text
                }
                (Form::Geometry, _) => format!("{numbers:?}"),
                (Form::Flag, _) => (numbers[0] != 0).to_string(),
                (Form::Type, _) => format!("\"{}\"", DType::ALL[numbers[0]]),
            };
            fields.push(format!("{} = {value}", key.name));
        }
        // Each of the shapes gets this weight. Three digits say all that matters.
        let weight = (self.weight / shapes).clamp(1.0 / sizes::MAX_WEIGHT, sizes::MAX_WEIGHT);
        let weight = format!("{weight:.2e}").parse().unwrap_or(weight);
        fields.extend((weight != 1.0).then(|| format!("weight = {weight}")));
        format!("{{ {} }}", fields.join(", "))
    }
}

/// The text for ascending sizes, and how many it stands for.
fn range(sizes: &[usize]) -> (String, usize) {
    let (from, to) = (sizes[0], sizes[sizes.len() - 1]);
    let mut spaced = sizes::spaced(from as u64, to as u64, None, None);
    spaced.dedup();
    let range = format!("{{ from = {from}, to = {to} }}");
    let others =
        Vec::from_iter(sizes.iter().filter(|&&size| !spaced.contains(&(size as i64))).map(usize::to_string));
    match others.len() {
        count @ 1..=FEW => (format!("[{range}, {}]", others.join(", ")), spaced.len() + count),
        _ => (range, spaced.len()),
    }
}
