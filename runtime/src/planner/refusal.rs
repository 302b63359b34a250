//! Puts into words a problem that a table cannot take.

use super::binding::Bound;
use crate::{
    error::Error,
    format::{Interface, Var},
    problem::Call,
};

/// For a table that does not [understand](Bound::understands) a call.
#[cold]
pub(super) fn outdated(bound: &Bound, call: &Call, given: u32) -> Error {
    call.outdated(&bound.table.contract, bound.unlisted(call, given))
}

#[cold]
pub(crate) fn none_is_legal(bound: &Bound, Call { schema, signature, frame, .. }: &Call) -> Error {
    let interface = bound.pack.directory().interface(signature).map(|(_, interface)| interface);
    let built_in = schema.map(|schema| owned(schema.variables));
    let names = built_in.or(interface.map(own_names)).unwrap_or_default();
    let size = |var: &Var| Some(format!("{}={}", names.get(usize::from(var.0))?, frame.get(*var)));
    let sizes: Vec<_> = bound.table.shape.iter().filter_map(size).collect();

    // Only a user's guards are in the caller's own words.
    let last = bound.table.tree.robust.last().and_then(|&index| bound.configuration(index));
    let mut guards = interface.and(last).into_iter().flat_map(|configuration| &configuration.guards);
    let unmet = guards.find(|guard| guard.eval(frame).is_none_or(|value| value == 0));
    Error::NoConfiguration {
        signature,
        sizes: if sizes.is_empty() { "this problem".into() } else { sizes.join(" ") },
        guard: unmet.map(|guard| guard.render(&names)),
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

/// The variables of a user's operation, as its profile spells them.
fn own_names(interface: &Interface) -> Vec<String> {
    let mut names = owned(&Var::COMMON_NAMES);
    names.extend(interface.dimensions.iter().map(|dimension| dimension.name.to_string()));
    names.resize(Interface::FIRST_ALIGNMENT.0.into(), String::new());
    names.extend(interface.buffers().map(|(buffer, ..)| format!("align_{}", buffer.name)));
    names.resize(Interface::FIRST_SCALAR.0.into(), String::new());
    let scalars = interface.parameters.iter().filter(|parameter| parameter.buffer.is_none());
    names.extend(scalars.map(|scalar| scalar.name.to_string()));
    names
}
