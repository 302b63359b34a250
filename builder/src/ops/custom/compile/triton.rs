//! A step that is a `@triton.jit` function: what Triton is told of its arguments, and how it then takes them.

use std::{collections::BTreeMap, sync::Arc};

use kernelpack::{Capability, DType};
use rayon::prelude::*;

use super::{Abi, Passing};
use crate::{
    Result,
    input::array::element,
    ops::custom::{
        declaration::{Argument, Declaration, Parameter, Role, Step},
        divisibility::Pattern,
        formula::Tunable,
        python::Value,
    },
    support::{Digest, files},
    toolchain::triton::{self, Description, Setting, Specialisation},
};

pub(in crate::ops::custom) const CLUSTER_OPTION: &str = "num_ctas";

pub(in crate::ops::custom) struct Function {
    pub request: triton::Function,
    pub parameters: Vec<triton::Parameter>,
    /// The names of Triton's own keywords.
    pub options: Vec<String>,
    /// Those of its decorator, which may ask what GPU they are for. All have the same keys.
    pub configurations: BTreeMap<Capability, Vec<Vec<Setting>>>,
    /// Of Triton's version, and of the user's modules.
    pub digest: Digest,
}

/// A function, and the parameter that gets each of a step's.
#[derive(Clone)]
pub(in crate::ops::custom) struct Call {
    pub function: Arc<Function>,
    pub parameters: Vec<triton::Parameter>,
}

/// What Triton may assume of an argument.
enum Known {
    Nothing,
    Divisible,
    Value(Value),
}

impl Function {
    pub fn read(request: triton::Function, capabilities: &[Capability]) -> Result<Self> {
        let mut texts = vec![files::read_text(&request.file)?];
        let describe = |capability: &Capability| request.describe(capability.number());
        let descriptions = capabilities.par_iter().map(describe).collect::<Result<Vec<_>>>()?;
        for description in &descriptions {
            // The order of paths depends on where the folders are.
            let mut own =
                description.files.iter().map(|file| files::read_text(file)).collect::<Result<Vec<_>>>()?;
            own.sort();
            texts.extend(own.into_iter().chain([description.version.clone(), description.key.clone()]));
        }
        let lists = with_same_keys(&descriptions);
        let digest = Digest::of(&(&texts, &lists));
        let Description { parameters, options, .. } =
            descriptions.into_iter().next().expect("a group has a GPU");
        Ok(Self {
            request,
            parameters,
            options,
            configurations: capabilities.iter().copied().zip(lists).collect(),
            digest,
        })
    }
}

/// Each GPU's configurations, with a value for every key that any has. Every `triton.Config` has `num_ctas`, which
/// counts only if some has more than one.
fn with_same_keys(descriptions: &[Description]) -> Vec<Vec<Vec<Setting>>> {
    let mut keys = Vec::new();
    for Setting { name, value, .. } in descriptions.iter().flat_map(|one| one.configurations.iter().flatten())
    {
        if !keys.contains(&name) && (name != CLUSTER_OPTION || *value != 1) {
            keys.push(name);
        }
    }
    let complete = |description: &Description, own: &[Setting]| {
        let setting = |&key: &&String| {
            let found = own.iter().chain(&description.defaults).find(|one| one.name == *key).cloned();
            found.unwrap_or(Setting { name: key.clone(), value: "None".into(), python: "None".into() })
        };
        keys.iter().map(setting).collect()
    };
    descriptions.iter().map(|one| one.configurations.iter().map(|own| complete(one, own)).collect()).collect()
}

impl Call {
    /// The arguments whose address or value a call must make a multiple of 16.
    pub fn divisible<'a>(
        &self,
        declaration: &'a Declaration,
        step: &Step,
        values: &[Value],
    ) -> Result<Vec<&'a Argument>> {
        let known = self.known(declaration, step, values)?.into_iter();
        Ok(known
            .filter_map(|(argument, known)| matches!(known, Known::Divisible).then_some(argument))
            .collect())
    }

    /// The entry's name, the PTX, and how to launch it.
    pub(super) fn compile(
        &self,
        declaration: &Declaration,
        step: &Step,
        values: &[Value],
        capability: Capability,
    ) -> Result<(String, String, Abi)> {
        let known = self.known(declaration, step, values)?;
        let mut arguments = BTreeMap::new();
        for (parameter, (argument, known)) in self.parameters.iter().zip(&known) {
            let (r#type, is_divisible) = (spelled_type(argument, values)?, matches!(known, Known::Divisible));
            let constant = if let Known::Value(value) = known { to_json(value) } else { None };
            arguments.insert(parameter.name.as_str(), triton::Argument { r#type, is_divisible, constant });
        }
        let names = declaration.scope.names().into_iter().zip(values);
        let python = |(index, (name, value))| {
            let own =
                declaration.scope.tunables.get(index).and_then(|tunable: &Tunable| tunable.python_of(value));
            (name, own.or_else(|| Some(to_json(value)?.to_string())))
        };
        let settings = names.enumerate().map(python).collect();
        let specialisation = Specialisation { capability: capability.number(), settings, arguments };
        let kernel = self.function.request.compile(&self.function.digest, &specialisation);
        let kernel =
            kernel.map_err(|error| if error.is_bad_input() { step.place.error(error) } else { error })?;

        let mut maps = kernel.maps.into_iter();
        let passing = known.iter().map(|(argument, known)| match (known, &argument.tensor) {
            (Known::Value(_), _) => Passing::CompiledIn,
            (_, Some(_)) => Passing::Descriptor { map: maps.next(), flags: kernel.descriptor_flags },
            (_, None) => Passing::AsDeclared,
        });
        let abi = Abi { passing: passing.collect(), launch: Some(kernel.launch), ..Abi::default() };
        Ok((kernel.entry, kernel.ptx, abi))
    }

    fn known<'a>(
        &self,
        declaration: &'a Declaration,
        step: &Step,
        values: &[Value],
    ) -> Result<Vec<(&'a Argument, Known)>> {
        let pattern = Pattern::of(&declaration.scope, values);
        let of = |(given, parameter): (&Parameter, &triton::Parameter)| {
            let Parameter::Argument(index) = given else {
                return Err(step.place.error("Triton takes no struct; pass its members"));
            };
            let argument = &declaration.arguments[*index];
            let open = "is a constexpr, so it cannot depend on the call; list the dimensions that it reads under \
                        `compiled`, or make it a tunable and say in `guards` where each value holds";
            let known = known(argument, parameter, &pattern, values)?;
            Ok((
                argument,
                known.ok_or_else(|| step.place.error(format_args!("`{}` {open}", parameter.name)))?,
            ))
        };
        step.parameters.iter().zip(&self.parameters).map(of).collect()
    }
}

/// As Triton's launcher would find it, but that only a constant counts as 1. `None` for a constexpr without a value.
fn known(
    argument: &Argument,
    parameter: &triton::Parameter,
    pattern: &Pattern,
    values: &[Value],
) -> Result<Option<Known>> {
    let is_divisible = match &argument.role {
        Role::Derived(formula) => match formula.eval(values)? {
            value if parameter.is_constexpr => return Ok(to_json(&value).map(|_| Known::Value(value))),
            _ if !element::is_integer(argument.dtype) => false,
            one @ Value::Integer(1) if parameter.is_specialised => return Ok(Some(Known::Value(one))),
            _ => pattern.has(&formula.lower(values)?),
        },
        _ if parameter.is_constexpr => return Ok(None),
        Role::Buffer(..) => argument.tensor.is_none() && pattern.has_buffers(),
        Role::Scratch { .. } => argument.tensor.is_none(),
        Role::Scalar(_) | Role::Constant(_) => false,
    };
    Ok(Some(if is_divisible && parameter.is_aligned { Known::Divisible } else { Known::Nothing }))
}

fn spelled_type(argument: &Argument, values: &[Value]) -> Result<String> {
    let element = match argument.dtype {
        DType::E4m3 => "fp8e4nv".into(),
        DType::E5m2 => "fp8e5".into(),
        DType::Bf16 => "bf16".into(),
        other => other.name().replace('f', "fp").replace('s', "i"),
    };
    Ok(match (&argument.tensor, &argument.role) {
        (Some(tensor), _) => format!("tensordesc<{element}{:?}>", tensor.box_sizes(values)?),
        (None, Role::Buffer(..) | Role::Scratch { .. }) => format!("*{element}"),
        (None, _) => element,
    })
}

/// `None` if it is not known before the call.
fn to_json(value: &Value) -> Option<serde_json::Value> {
    match value {
        Value::Integer(integer) => Some((*integer).into()),
        Value::Real(real) => Some((*real).into()),
        Value::Text(text) => Some((**text).into()),
        Value::List(_) | Value::Open(_) | Value::Ratio(_) => None,
    }
}
