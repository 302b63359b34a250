//! What the groups of all built-in operations have in common.

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use kernelpack::DType;

use super::Request;
use crate::{
    Result,
    input::toml::{Fields, Node},
    operation::{Operation, Shape},
};

const KEYS: [&str; 7] = ["types", "layouts", "shapes", "pinned", "max_kernels", "misaligned", "widen"];
const DEFAULT_MAX_KERNELS: u64 = 8;
const MAX_KERNELS: u64 = 256;
/// A long prompt. The tree is trusted for twice as much.
const DEFAULT_WIDEN: i64 = 4096;

/// What a group asks for, and the signatures that its rows are for, which it may not ask for.
pub(crate) type Requests<'a> = (Vec<Request<'a>>, BTreeSet<&'static str>);

/// A group such as `[[gemm]]`.
pub(crate) struct Group<'a> {
    node: Node<'a>,
    fields: Fields<'a>,
    /// The types that its rows name, and `None` if one names none.
    row_types: BTreeSet<Option<DType>>,
}

impl<'a> Group<'a> {
    pub fn new(node: Node<'a>, own_keys: &[&'static str]) -> Result<Self> {
        Ok(Self { node, fields: node.table(&[&KEYS, own_keys].concat())?, row_types: BTreeSet::new() })
    }

    /// The group, once its shapes are read and each row's type is known.
    pub fn with_rows(self, types: impl Iterator<Item = Option<DType>>) -> Self {
        Self { row_types: types.collect(), ..self }
    }

    /// Its types, each with the place that names it. `all` stands for those that the operation `takes`. So does
    /// no list at all if each of its rows has a type; the group then [follows them](Group::follows_rows).
    pub fn types(&self, takes: impl Fn(DType) -> bool) -> Result<Vec<(DType, Option<Node<'a>>)>> {
        let allowed: Vec<DType> = DType::BUILT_IN.iter().copied().filter(|&dtype| takes(dtype)).collect();
        let all = allowed.iter().map(|&dtype| (dtype, None)).collect();
        if self.follows_rows() && self.row_types.iter().all(|dtype| dtype.is_some_and(&takes)) {
            return Ok(all);
        }
        let list = self.fields.require("types", r#"["f16", "f32"]"#)?;
        if is_all(list)? {
            return Ok(all);
        }
        let named = |item: Node<'a>| match item.parsed()? {
            dtype if takes(dtype) => Ok((dtype, Some(item))),
            DType::S32 => Err(item.error("s32 is only an output type; s8 gives it")),
            dtype => {
                let names: Vec<_> = allowed.iter().map(|dtype| dtype.name()).collect();
                Err(item
                    .error(format_args!("this operation takes no {dtype}; it takes {}", names.join(", "))))
            }
        };
        let mut types = list.items()?.into_iter().map(named).collect::<Result<Vec<_>>>()?;
        let mut seen = BTreeSet::new();
        types.retain(|(dtype, _)| seen.insert(*dtype));
        Ok(types)
    }

    /// Whether it asks only for the signatures that it has rows for.
    pub fn follows_rows(&self) -> bool {
        self.fields.get("types").is_none()
    }

    /// The values of a list that stands for `all` unless it is given.
    pub fn choices<T: Copy + PartialEq + FromStr<Err: Display>>(
        &self,
        key: &str,
        all: &[T],
    ) -> Result<Vec<T>> {
        match self.fields.get(key) {
            Some(list) if !is_all(list)? => {
                let named = list.items()?.into_iter().map(Node::parsed).collect::<Result<Vec<T>>>()?;
                Ok(all.iter().copied().filter(|one| named.contains(one)).collect())
            }
            _ => Ok(all.to_vec()),
        }
    }

    /// Its shapes, and its pinned ones. It must have one or the other.
    pub fn shapes<T: Default>(&self, read: impl Fn(Node<'a>) -> Result<T>) -> Result<[T; 2]> {
        let pinned = self.fields.read("pinned", &read)?;
        let shapes = match pinned {
            Some(_) => self.fields.read("shapes", &read)?.unwrap_or_default(),
            None => read(self.fields.require("shapes", r#""general""#)?)?,
        };
        Ok([shapes, pinned.unwrap_or_default()])
    }

    pub fn request(
        &self,
        operation: impl Operation + 'static,
        named_at: Option<Node<'a>>,
        [shapes, pinned]: [Vec<(Shape, f64)>; 2],
    ) -> Result<Request<'a>> {
        let max_kernels = self.fields.read("max_kernels", |node| node.integer(1..=MAX_KERNELS))?;
        Ok(Request {
            operation: Box::new(operation),
            group: self.node,
            named_at,
            shapes,
            pinned: pinned.into_iter().map(|(shape, _)| shape).collect(),
            max_kernels: max_kernels.unwrap_or(DEFAULT_MAX_KERNELS) as usize,
            misaligned: self.fields.read("misaligned", Node::flag)?.unwrap_or(true),
            widen: self.widen()?,
        })
    }

    /// A recording, in which every row has a type, is widened unless the group says otherwise.
    fn widen(&self) -> Result<Option<i64>> {
        match self.fields.get("widen") {
            None => Ok((!self.row_types.contains(&None)).then_some(DEFAULT_WIDEN)),
            Some(size) if size.as_number().is_some() => super::size(size).map(Some),
            Some(flag) => match flag.flag() {
                Ok(is_on) => Ok(is_on.then_some(DEFAULT_WIDEN)),
                Err(_) => Err(flag.expected("`true`, `false` or the greatest size")),
            },
        }
    }
}

fn is_all(list: Node) -> Result<bool> {
    Ok(list.items()?.iter().all(|item| item.as_text().is_some_and(|text| text.eq_ignore_ascii_case("all"))))
}
