//! The `arguments` of a group.

use kernelpack::{
    DType,
    format::{Access, Interface, MAX_AGGREGATE_BYTES, MAX_ARGUMENTS, TensorMap},
};
use serde::Deserialize;

use super::new_name;
use crate::{
    Result,
    input::{
        array::element,
        toml::{Fields, Node},
    },
    ops::custom::{
        declaration::{Argument, Parameter, Role, Struct},
        formula::{Reads, Scope},
        tensor_map::Tensor,
    },
};

const KEYS: [&str; 9] = ["name", "type", "access", "length", "value", "data", "tolerance", "map", "align"];
const STRUCT_KEYS: [&str; 3] = ["name", "members", "align"];
/// That of `CUtensorMap` in CUDA 12.
const MAP_ALIGNMENT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Use {
    In,
    Out,
    #[serde(rename = "inout")]
    InOut,
    Zeroed,
    Scratch,
    ZeroedScratch,
    Constant,
}

/// An argument whose expressions are still unread, since they may name the alignment of any buffer.
pub(super) struct Listed<'a> {
    pub name: String,
    pub node: Node<'a>,
    pub fields: Fields<'a>,
    /// `None` for a scalar.
    access: Option<Use>,
    /// `None` if it is left out.
    dtype: Option<DType>,
}

/// A group's list.
#[derive(Default)]
pub(super) struct Declared<'a> {
    /// With the members of each struct in its place.
    pub listed: Vec<Listed<'a>>,
    /// What a step takes unless it names others.
    pub parameters: Vec<Parameter>,
    names: Vec<String>,
}

/// An argument or a struct, as C lays it out.
#[derive(Default)]
struct Layout {
    bytes: usize,
    alignment: usize,
    /// Each argument after its offset.
    members: Vec<(u16, usize)>,
}

impl Listed<'_> {
    /// Whether it is a buffer of the caller's.
    pub fn is_buffer(&self) -> bool {
        matches!(self.access, Some(Use::In | Use::Out | Use::InOut | Use::Zeroed))
    }

    /// What the pack computes is an `int` by default.
    fn dtype(&self) -> DType {
        self.dtype.unwrap_or(DType::S32)
    }
}

impl<'a> Declared<'a> {
    pub fn read(list: Node<'a>) -> Result<Self> {
        let mut declared = Self::default();
        for node in list.items()? {
            let (name, Layout { bytes, members, .. }) = declared.add(node, false)?;
            match members[..] {
                _ if is_struct(node) => {
                    declared
                        .parameters
                        .push(Parameter::Struct(Struct { name, bytes: bytes as u16, members }.into()));
                }
                [(_, index)] if declared.listed[index].access != Some(Use::Constant) => {
                    declared.parameters.push(Parameter::Argument(index));
                }
                _ => {}
            }
        }
        let listed = &declared.listed;
        let constants = listed.iter().filter(|one| one.access == Some(Use::Constant)).count();
        for (what, count, most) in [
            ("arguments", listed.len(), MAX_ARGUMENTS),
            ("buffers", listed.iter().filter(|one| one.is_buffer()).count(), Interface::MAX_BUFFERS),
            ("constants", constants, Interface::MAX_CONSTANTS),
        ] {
            if count > most {
                return Err(list.error(format_args!("there are {count} {what}; the limit is {most}")));
            }
        }
        if !listed.iter().any(|one| one.is_buffer() && one.access != Some(Use::In)) {
            return Err(list.error("nothing here is written; give the result `access = \"out\"`"));
        }
        Ok(declared)
    }

    /// Lists an argument, or the members of a struct, and returns its name.
    fn add(&mut self, node: Node<'a>, is_member: bool) -> Result<(String, Layout)> {
        let fields = node.table(if is_struct(node) { &STRUCT_KEYS } else { &KEYS })?;
        let name = new_name(fields.require("name", r#""x""#)?, &mut self.names)?;
        let least_alignment = fields.read("align", alignment)?.unwrap_or(1);
        let mut layout = match fields.get("members") {
            Some(list) => self.add_members(list)?,
            None => self.add_argument(name.clone(), fields, is_member)?,
        };
        layout.alignment = layout.alignment.max(least_alignment);
        if is_struct(node) {
            layout.bytes = layout.bytes.next_multiple_of(layout.alignment);
        }
        Ok((name, layout))
    }

    fn add_members(&mut self, list: Node<'a>) -> Result<Layout> {
        let mut whole = Layout::default();
        for node in list.items()? {
            let (_, own) = self.add(node, true)?;
            let start = whole.bytes.next_multiple_of(own.alignment);
            (whole.bytes, whole.alignment) = (start + own.bytes, whole.alignment.max(own.alignment));
            if whole.bytes > MAX_AGGREGATE_BYTES {
                return Err(node.error(format_args!("a struct has {MAX_AGGREGATE_BYTES} bytes at most")));
            }
            whole
                .members
                .extend(own.members.into_iter().map(|(offset, index)| (start as u16 + offset, index)));
        }
        Ok(whole)
    }

    fn add_argument(&mut self, name: String, fields: Fields<'a>, is_member: bool) -> Result<Layout> {
        let access = fields.read("access", Node::deserialize)?.or(fields.get("length").map(|_| Use::In));
        let dtype = fields.read("type", |node| Ok(node.parsed::<DType>()?.storage()))?;
        let one = Listed { name, node: fields.node(), fields, access, dtype };
        if let Some(node) = one.fields.get("align").filter(|_| !is_member) {
            return Err(node.error("`align` is for a struct or its member; an address's goes in `guards`"));
        }
        let (bytes, alignment) = match access {
            Some(Use::Constant) if is_member => {
                return Err(one.node.error("a constant is no member of a struct"));
            }
            Some(_) if one.fields.get("map").is_some() => (TensorMap::BYTES, MAP_ALIGNMENT),
            Some(_) => (size_of::<u64>(), size_of::<u64>()),
            None => (one.dtype().bytes() as usize, one.dtype().bytes() as usize),
        };
        self.listed.push(one);
        Ok(Layout { bytes, alignment, members: vec![(0, self.listed.len() - 1)] })
    }
}

fn is_struct(node: Node) -> bool {
    node.entries().is_ok_and(|entries| entries.iter().any(|(key, _)| key.eq_ignore_ascii_case("members")))
}

fn alignment(node: Node) -> Result<usize> {
    let bytes = Some(node.integer(1..=128)? as usize).filter(|bytes| bytes.is_power_of_two());
    bytes.ok_or_else(|| node.error("an alignment is a power of two"))
}

pub(super) fn read(listed: &[Listed], scope: &Scope) -> Result<Vec<Argument>> {
    let (mut arguments, mut buffers, mut scalars) = (Vec::new(), 0.., 0..Interface::MAX_SCALARS as u8);
    for one @ Listed { name, node, fields, access, .. } in listed {
        let dtype = one.dtype();
        let length = |reads| scope.formula(fields.require("length", r#""n""#)?, reads);
        let mut buffer = |access| {
            Ok::<_, crate::Error>(Role::Buffer(buffers.next().unwrap_or(0), access, length(Reads::Sizes)?))
        };
        let is_known = scope.names().contains(&name.as_str());
        let role = match (access, fields.get("value")) {
            (None, Some(value)) => Role::Derived(scope.formula(value, Reads::All)?),
            (None, None) if is_known => {
                Role::Derived(scope.parse(name, scope.place.of(*node), Reads::All)?)
            }
            (None, None) => Role::Scalar(
                scalars.next().ok_or_else(|| node.error("the caller has too many scalars to give"))?,
            ),
            (Some(_), _) if is_known => return Err(node.error(format_args!("the name `{name}` is taken"))),
            (Some(Use::In), _) => buffer(Access::In)?,
            (Some(Use::Out), _) => buffer(Access::Out)?,
            (Some(Use::InOut), _) => buffer(Access::InOut)?,
            (Some(Use::Zeroed), _) => buffer(Access::Zeroed)?,
            (Some(Use::Constant), _) => Role::Constant(length(Reads::Tunables)?),
            (Some(scratch), _) => {
                Role::Scratch { length: length(Reads::All)?, is_zeroed: *scratch == Use::ZeroedScratch }
            }
        };
        if !matches!(role, Role::Derived(_)) {
            fields.require("type", r#""f32""#)?;
        }
        check_keys(fields, &role)?;
        if matches!(role, Role::Scalar(_)) && element::is_integer(dtype) && fields.get("data").is_none() {
            let advice = "give its `value` as an expression or, if the caller passes it, `data` to test with";
            return Err(node.error(format_args!("`{name}` is no dimension; {advice}")));
        }
        let tensor = fields.read("map", |map| Tensor::read(map, dtype, scope))?;
        arguments.push(Argument { name: name.clone(), dtype, role, tensor });
    }
    Ok(arguments)
}

/// A key that would have no effect is a misunderstanding.
fn check_keys(fields: &Fields, role: &Role) -> Result<()> {
    let takes_data =
        matches!(role, Role::Scalar(_) | Role::Constant(_) | Role::Buffer(_, Access::In | Access::InOut, _));
    let is_output = matches!(role, Role::Buffer(_, access, _) if *access != Access::In);
    let keys = [
        ("value", matches!(role, Role::Derived(_)), "a scalar"),
        ("data", takes_data, "what the caller provides"),
        ("tolerance", is_output, "an output"),
        ("map", matches!(role, Role::Buffer(..) | Role::Scratch { .. }), "a buffer"),
    ];
    let misplaced = keys
        .into_iter()
        .find_map(|(key, applies, owner)| Some((key, fields.get(key).filter(|_| !applies)?, owner)));
    misplaced
        .map_or(Ok(()), |(key, node, owner)| Err(node.error(format_args!("`{key}` is only for {owner}"))))
}
