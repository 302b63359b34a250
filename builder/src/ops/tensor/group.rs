//! A profile's `[[conv]]`, `[[pool]]` and `[[transform]]` groups.

use std::str::FromStr;

use kernelpack::{DType, TensorLayout, Transform};

use super::{Kind, Signature, rows::Rows};
use crate::{
    Result,
    input::toml::Node,
    pipeline::profile::{Group, Requests},
};

/// An operation of each group.
pub(crate) const GROUPS: [Kind; 3] = [Kind::Conv, Kind::MaxPool, Kind::Transform];

/// An item of a pooling group's `reductions`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reduction(pub Kind);

impl FromStr for Reduction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "max" | "max-pool" => Ok(Self(Kind::MaxPool)),
            "avg" | "average" | "avg-pool" => Ok(Self(Kind::AvgPool)),
            _ => Err(format!("unknown reduction `{text}`; expected max or avg")),
        }
    }
}

/// What the group asks for, one request for each signature.
pub(crate) fn read_group(group: Node<'_>, kind: Kind) -> Result<Requests<'_>> {
    let group = Group::new(group, if kind.is_pooling() { &["reductions"] } else { &[] })?;
    let kinds = match kind.is_pooling() {
        true => group
            .choices("reductions", &[Kind::MaxPool, Kind::AvgPool].map(Reduction))?
            .iter()
            .map(|one| one.0)
            .collect(),
        false => vec![kind],
    };
    let [shapes, pinned] = group.shapes(|list| Rows::read(list, kind))?;
    let takes = |dtype| Transform::TYPES.contains(&dtype) || (kind == Kind::Conv && dtype == DType::Tf32);
    let group = group.with_rows(shapes.types().chain(pinned.types()));
    let types = group.types(takes)?;
    let layouts = group.choices("layouts", TensorLayout::ALL)?;

    let mut requests = Vec::new();
    for (kind, &(dtype, named_at)) in
        kinds.into_iter().flat_map(|kind| types.iter().map(move |pair| (kind, pair)))
    {
        for &layout in &layouts {
            let signature = Signature { kind, dtype, layout };
            let lists = [shapes.of(signature)?, pinned.of(signature)?];
            if !group.follows_rows() || lists.iter().any(|list| !list.is_empty()) {
                requests.push(group.request(signature, named_at, lists)?);
            }
        }
    }
    Ok((requests, shapes.signatures(kind).chain(pinned.signatures(kind)).collect()))
}
