//! The `arguments` of a group.

use kernelpack::{
    DType,
    format::{Access, Interface, MAX_ARGUMENTS},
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
        declaration::{Argument, Role},
        formula::{Reads, Scope},
    },
};

const KEYS: [&str; 7] = ["name", "type", "access", "length", "value", "data", "tolerance"];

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
}

impl Listed<'_> {
    /// Whether it is a buffer of the caller's.
    pub fn is_buffer(&self) -> bool {
        matches!(self.access, Some(Use::In | Use::Out | Use::InOut | Use::Zeroed))
    }
}

pub(super) fn list(list: Node<'_>) -> Result<Vec<Listed<'_>>> {
    let mut names = Vec::new();
    let read = |node| {
        let fields = Node::table(node, &KEYS)?;
        let name = new_name(fields.require("name", r#""x""#)?, &mut names)?;
        let access = fields.read("access", Node::deserialize)?.or(fields.get("length").map(|_| Use::In));
        Ok(Listed { name, node, fields, access })
    };
    let listed = list.items()?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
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
    Ok(listed)
}

pub(super) fn read(listed: &[Listed], scope: &Scope) -> Result<Vec<Argument>> {
    let (mut arguments, mut buffers, mut scalars) = (Vec::new(), 0.., 0..Interface::MAX_SCALARS as u8);
    for Listed { name, node, fields, access } in listed {
        let dtype = fields.require("type", r#""f32""#)?.parsed::<DType>()?.storage();
        let length = |reads| scope.formula(fields.require("length", r#""n""#)?, reads);
        let mut buffer = |access| {
            Ok::<_, crate::Error>(Role::Buffer(
                buffers.next().unwrap_or(0),
                access,
                length(Reads::Dimensions)?,
            ))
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
            (Some(Use::Constant), _) => Role::Constant(length(Reads::Compiled)?),
            (Some(scratch), _) => {
                Role::Scratch { length: length(Reads::All)?, is_zeroed: *scratch == Use::ZeroedScratch }
            }
        };
        check_keys(fields, &role)?;
        if matches!(role, Role::Scalar(_)) && element::is_integer(dtype) && fields.get("data").is_none() {
            let advice = "give its `value` as an expression or, if the caller passes it, `data` to test with";
            return Err(node.error(format_args!("`{name}` is no dimension; {advice}")));
        }
        arguments.push(Argument { name: name.clone(), dtype, role });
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
    ];
    let misplaced = keys
        .into_iter()
        .find_map(|(key, applies, owner)| Some((key, fields.get(key).filter(|_| !applies)?, owner)));
    misplaced
        .map_or(Ok(()), |(key, node, owner)| Err(node.error(format_args!("`{key}` is only for {owner}"))))
}
