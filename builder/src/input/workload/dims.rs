//! The sizes that a model leaves open.

use std::collections::BTreeMap;

use crate::{Error, Result, support::closest};

/// A model is gone through once for each combination.
const MAX_COMBINATIONS: usize = 1024;

/// The values that the user gives to such sizes, by name.
pub type Dims = BTreeMap<String, Vec<i64>>;

/// Refuses a name that the model does not have.
pub(super) fn require_known(dims: &Dims, known: &[&str]) -> Result<()> {
    let Some(given) = dims.keys().find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
    let advice = match closest(given, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "all of its sizes are fixed".into(),
        None => format!("it has {}", known.join(", ")),
    };
    Err(Error::input(format!("the model has no open size `{given}`; {advice}")))
}

/// Every way to give each name one of its values.
pub(super) fn combinations(dims: &Dims) -> Result<Vec<BTreeMap<&str, i64>>> {
    let count = dims.values().map(Vec::len).fold(1, usize::saturating_mul);
    if count > MAX_COMBINATIONS {
        return Err(Error::input(format!(
            "`dims` makes {count} combinations; the limit is {MAX_COMBINATIONS}"
        )));
    }
    let mut all = vec![BTreeMap::new()];
    for (name, values) in dims {
        let pairs = all.iter().flat_map(|one| values.iter().map(move |&value| (one, value)));
        all = pairs.map(|(one, value)| one.clone().into_iter().chain([(&**name, value)]).collect()).collect();
    }
    Ok(all)
}

/// Such as `batch = [1, 8], tokens = [32]`.
pub(super) fn describe(dims: &Dims) -> String {
    Vec::from_iter(dims.iter().map(|(name, values)| format!("{name} = {values:?}"))).join(", ")
}
