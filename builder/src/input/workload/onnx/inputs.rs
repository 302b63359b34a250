//! The sizes that a model's inputs leave open, and the values that they are given.

use std::collections::{BTreeMap, BTreeSet};

use super::proto::{Axis, Declared};
use crate::{
    Result,
    input::workload::{Dims, dims},
};

/// What an open size most likely is. All of one role vary together.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Batch,
    Tokens,
    /// The length of a cache of keys and values.
    Past,
    /// That and the tokens.
    Total,
    Channels,
    Image,
}

impl Role {
    fn guess(input: &str, symbol: &str, axis: usize, rank: usize) -> Self {
        let symbol = symbol.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| symbol.contains(word));
        match () {
            () if says(&["batch"]) => Self::Batch,
            () if says(&["total"]) || says(&["past"]) && says(&["+"]) => Self::Total,
            () if says(&["past", "cache"]) => Self::Past,
            () if says(&["channel"]) => Self::Channels,
            () if says(&["seq", "token", "len"]) => Self::Tokens,
            () if axis == 0 => Self::Batch,
            () if input.contains("past") => Self::Past,
            () if rank > 3 => Self::Image,
            () => Self::Tokens,
        }
    }

    /// Its name in `dims`, and its values without that.
    fn variable(self) -> Option<(&'static str, &'static [i64])> {
        match self {
            Self::Batch => Some(("batch", &[1, 4, 16])),
            Self::Tokens => Some(("tokens", &[1, 32, 128, 512])),
            Self::Past => Some(("past", &[0, 512])),
            Self::Channels => Some(("channels", &[3])),
            Self::Image => Some(("image", &[224])),
            Self::Total => None,
        }
    }
}

/// A value for each symbol.
pub(super) struct Sizes {
    symbols: BTreeMap<String, i64>,
    /// For a length that depends on the data.
    pub tokens: i64,
}

impl Sizes {
    pub fn shape(&self, tensor: &str, axes: &[Axis]) -> Option<Vec<i64>> {
        let size = |(at, axis): (usize, &Axis)| match axis.size {
            1.. => Some(axis.size),
            _ => self.symbols.get(&symbol(tensor, at, axis)).copied(),
        };
        axes.iter().enumerate().map(size).collect()
    }
}

/// An axis without a name is called after its tensor.
fn symbol(tensor: &str, at: usize, axis: &Axis) -> String {
    if ["", "?", "-1", "None"].contains(&&*axis.symbol) {
        format!("{tensor}_{at}")
    } else {
        axis.symbol.clone()
    }
}

/// Each set of sizes that the model is gone through with, and the note that says so.
pub(super) fn sizes(inputs: &[&Declared], given: &Dims) -> Result<(Vec<Sizes>, Option<String>)> {
    let mut roles = BTreeMap::new();
    for input in inputs {
        let axes = input.tensor().map_or(&[][..], |(_, axes)| axes);
        for (at, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.size <= 0) {
            let role = Role::guess(&input.name, &axis.symbol, at, axes.len());
            roles.entry(symbol(&input.name, at, axis)).or_insert(role);
        }
    }
    let role_names = roles.values().filter_map(|role| Some(role.variable()?.0));
    let known = BTreeSet::from_iter(roles.keys().map(String::as_str).chain(role_names));
    dims::require_known(given, &Vec::from_iter(known))?;

    // A symbol follows its role, unless it has values of its own.
    let (mut dims, mut followers) = (given.clone(), BTreeMap::<_, Vec<_>>::new());
    for (symbol, role) in roles.iter().filter(|(symbol, _)| !given.contains_key(*symbol)) {
        let Some((name, values)) = role.variable() else { continue };
        dims.entry(name.into()).or_insert_with(|| values.to_vec());
        followers.entry(name).or_default().push(format!("`{symbol}`"));
    }
    let bind = |values: &BTreeMap<&str, i64>| {
        let own =
            |symbol: &str, role: Role| values.get(symbol).or_else(|| values.get(role.variable()?.0)).copied();
        let first = |wanted| {
            roles.iter().find(|(_, role)| **role == wanted).and_then(|(symbol, _)| own(symbol, wanted))
        };
        let [tokens, past] = [Role::Tokens, Role::Past].map(first);
        let total = tokens.unwrap_or(1) + past.unwrap_or(0);
        let symbols =
            roles.iter().map(|(symbol, &role)| (symbol.clone(), own(symbol, role).unwrap_or(total)));
        Sizes { symbols: symbols.collect(), tokens: tokens.unwrap_or(128) }
    };
    let meaning = |(name, symbols): (&&str, &Vec<String>)| {
        format!(
            "; {name} stands for {}{}",
            symbols[..symbols.len().min(3)].join(", "),
            if symbols.len() > 3 { " and others" } else { "" }
        )
    };
    let meanings = String::from_iter(followers.iter().map(meaning));
    let note = format!("its open sizes are read with dims = {{ {} }}{meanings}", dims::describe(&dims));
    Ok((dims::combinations(&dims)?.iter().map(bind).collect(), (!dims.is_empty()).then_some(note)))
}
