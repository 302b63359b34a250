//! A group's `tunables`, and its list of `configurations`.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::Capability;

use super::{check_name, program};
use crate::{
    Result,
    input::toml::{Fields, Node},
    ops::custom::{
        compile::triton::Function,
        formula::{Scope, Tunable},
        python::{Tree, Value},
        space::{Listing, Row},
    },
    toolchain::triton::Setting,
};

const MAX_TUNABLES: usize = 64;
const MAX_CONFIGURATIONS: usize = 1024;

/// Each key with its value, and with what Triton gets for that if it is something else.
type Configuration = Vec<(String, Value, Option<String>)>;
type Lists = BTreeMap<Capability, Vec<Configuration>>;

/// The keys of the configurations come first. Those of an `inherited` Triton function count unless the group
/// lists its own. A key of those that is under `tunables` too gets its values there.
pub(super) fn read(
    group: &Fields,
    inherited: Option<&Function>,
    scope: &Scope,
    taken: &mut Vec<String>,
) -> Result<(Vec<Tunable>, Listing)> {
    let free = group.read("tunables", Node::entries)?.unwrap_or_default();
    let place = group.get("configurations").or(group.get("source")).unwrap_or(group.node());
    let lists = match (group.get("configurations"), inherited) {
        (Some(list), _) if list.as_text().is_none() => {
            Lists::from([(Capability::new(0, 0), read_list(list)?)])
        }
        (Some(list), None) => return Err(list.error("only a Triton file has such a list; write it out here")),
        (_, inherited) => inherited.map(|function| inherit(function, &free)).unwrap_or_default(),
    };
    let (mut tunables, listing) = tabulate(&lists).map_err(|cause| place.error(cause))?;
    tunables.iter().try_for_each(|tunable| check_name(&tunable.name, place, taken))?;
    for (name, list) in free {
        check_name(name, list, taken)?;
        let python =
            list.items()?.into_iter().filter_map(|item| Some((read_value(item).ok()?, as_python(item)?)));
        tunables.push(Tunable {
            name: name.into(),
            values: read_values(list, scope)?,
            python: python.collect(),
        });
        if tunables.len() > MAX_TUNABLES {
            return Err(list.error(format_args!("an operation has {MAX_TUNABLES} tunables at most")));
        }
    }
    Ok((tunables, listing))
}

/// Only `true` and `false` are something else there.
pub(super) fn as_python(value: Node) -> Option<String> {
    value.flag().ok().map(|flag| if flag { "True" } else { "False" }.into())
}

/// Without the keys that are `free`.
fn inherit(function: &Function, free: &[(&str, Node)]) -> Lists {
    let setting = |Setting { name, value, python }: &Setting| {
        let number = value.as_i64().map(Value::Integer).or(value.as_f64().map(Value::Real));
        let value = number.unwrap_or_else(|| Value::Text(value.as_str().unwrap_or_default().into()));
        free.iter().all(|(own, _)| own != name).then(|| (name.clone(), value, Some(python.clone())))
    };
    let list =
        |list: &Vec<Vec<Setting>>| list.iter().map(|one| one.iter().filter_map(setting).collect()).collect();
    function.configurations.iter().map(|(gpu, own)| (*gpu, list(own))).collect()
}

fn read_list(list: Node) -> Result<Vec<Configuration>> {
    let setting = |(key, value): (&str, Node)| Ok((key.to_owned(), read_value(value)?, as_python(value)));
    list.items()?.into_iter().map(|item| item.entries()?.into_iter().map(setting).collect()).collect()
}

/// A tunable for each key, with the values that it has anywhere.
fn tabulate(lists: &Lists) -> Result<(Vec<Tunable>, Listing), String> {
    let Some(first) = lists.values().flatten().next() else { return Ok(Default::default()) };
    if first.len() > MAX_TUNABLES || lists.values().any(|list| list.len() > MAX_CONFIGURATIONS) {
        return Err(format!("a list has {MAX_CONFIGURATIONS} configurations of {MAX_TUNABLES} keys at most"));
    }
    let mut tunables: Vec<_> = first
        .iter()
        .map(|(key, ..)| Tunable { name: key.clone(), values: Vec::new(), python: Vec::new() })
        .collect();
    let mut row = |(number, one): (usize, &Configuration)| {
        let position = |Tunable { name, values, python }: &mut Tunable| {
            let (_, value, own) = one.iter().find(|(key, ..)| key == name)?;
            let position =
                values.iter().position(|known| spelled(known) == spelled(value)).unwrap_or(values.len());
            if position == values.len() {
                values.push(value.clone());
                python.extend(own.clone().map(|own| (value.clone(), own)));
            }
            Some(position as u16)
        };
        let row =
            tunables.iter_mut().map(position).collect::<Option<Row>>().filter(|_| one.len() == first.len());
        row.ok_or_else(|| format!("configuration {number} has other keys than the first"))
    };
    let rows = |(gpu, list): (&Capability, &Vec<_>)| {
        Ok((*gpu, (1..).zip(list).map(&mut row).collect::<Result<_, _>>()?))
    };
    let listing = Listing(lists.iter().map(rows).collect::<Result<_, String>>()?);
    Ok((tunables, listing))
}

/// The same for equal numbers.
fn spelled(value: &Value) -> String {
    value.as_f64().map_or(value.to_string(), |number| number.to_string())
}

/// A list of values, or an expression that gives one, such as `range(32, 257, 32)`.
fn read_values(list: Node, scope: &Scope) -> Result<Vec<Value>> {
    let values = match list.as_text() {
        None => list.items()?.into_iter().map(read_value).collect::<Result<_>>()?,
        Some(text) => {
            let place = scope.place.of(list).narrowed_to(text);
            match Tree::parse(text, &[]).and_then(|tree| tree.eval(&[])) {
                Ok(Value::List(items)) if items.iter().all(is_plain) => items.to_vec(),
                Err(fault) if text.contains(['(', '[']) => {
                    return Err(place.error_within(fault.span, fault.cause));
                }
                _ => {
                    return Err(
                        list.error("give a list, or an expression for one, such as \"range(32, 257, 32)\"")
                    );
                }
            }
        }
    };
    let mut seen = BTreeSet::new();
    match values.iter().find(|value| !seen.insert(spelled(value))) {
        Some(twin) => Err(list.error(format_args!("{twin} is listed twice"))),
        None if (1..=u16::MAX.into()).contains(&values.len()) => Ok(values),
        None => Err(list.error(format_args!("a tunable has from 1 to {} values", u16::MAX))),
    }
}

fn is_plain(value: &Value) -> bool {
    value.as_f64().is_some() || matches!(value, Value::Text(text) if program::is_one_line(text))
}

pub(super) fn read_value(node: Node) -> Result<Value> {
    match (node.as_text(), node.as_integer(), node.as_number()) {
        (Some(_), ..) => Ok(Value::Text(program::one_line(node)?.into())),
        (_, Some(integer), _) => Ok(Value::Integer(integer)),
        (.., Some(real)) if real.is_finite() => Ok(Value::Real(real)),
        _ => node.flag().map(Value::from).map_err(|_| node.expected("numbers, `true`, `false` or text")),
    }
}
