//! The Triton functions that a group names, and which of its arguments each of their parameters gets.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use kernelpack::format::Target;

use super::{
    program::{STEP_KEYS, one_line},
    tunables::as_python,
};
use crate::{
    Result,
    input::toml::{Fields, Node},
    ops::custom::{
        compile::triton::{Call, Function},
        compile::{Code, words},
        declaration::{Argument, Parameter, Program},
        formula::Scope,
    },
    support::{Digest, suggestion},
    toolchain::triton,
};

/// Those that have been read. Each takes a run of Python.
pub(super) struct Functions<'a> {
    /// The group's, which is a step's entry by default.
    name: &'a str,
    /// All that the group's kernels are compiled for.
    pub targets: &'a [Target],
    /// The Python that gives the group's `configurations`, and the function whose they are.
    list: Option<(String, PathBuf, String)>,
    /// The group's dimensions and tunables.
    names: Vec<String>,
    known: BTreeMap<triton::Function, Arc<Function>>,
}

pub(super) fn is_python(source: Node) -> bool {
    source.as_text().is_some_and(|path| path.to_lowercase().ends_with(".py"))
}

impl<'a> Functions<'a> {
    pub fn new(name: &'a str, targets: &'a [Target]) -> Self {
        Self { name, targets, list: None, names: Vec::new(), known: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.known.values().map(|function| function.digest.clone())
    }

    pub fn entry<'s>(&'s self, step: &Fields<'s>) -> Result<&'s str> {
        Ok(step.read("entry", one_line)?.unwrap_or(self.name))
    }

    /// That of the first step which has one. Its configurations are the group's.
    pub fn first(&mut self, group: &Fields, scope: &Scope) -> Result<Option<Arc<Function>>> {
        let tunables =
            group.read("tunables", Node::entries)?.unwrap_or_default().into_iter().map(|(name, _)| name);
        self.names = scope.names().into_iter().chain(tunables).map(String::from).collect();
        let items = group.read("steps", Node::items)?.unwrap_or_default();
        let steps = items.into_iter().map(|item| item.table(STEP_KEYS)).collect::<Result<Vec<_>>>()?;
        for step in steps.iter().chain(steps.is_empty().then_some(group)) {
            let source = step.get("source").or(step.get("ptx")).or(group.get("source"));
            if let Some(file) = source.filter(|source| is_python(*source)).map(Node::path).transpose()? {
                let (list, entry) = (group.get("configurations").and_then(Node::as_text), self.entry(step)?);
                self.list = list.map(|list| (list.into(), file.clone(), entry.into()));
                return self.read(file, step).map(Some);
            }
        }
        Ok(None)
    }

    pub fn read(&mut self, file: PathBuf, step: &Fields) -> Result<Arc<Function>> {
        if let Some(stray) = ["block", "cluster", "shared_bytes"].iter().find_map(|key| step.get(key)) {
            return Err(stray
                .error("Triton decides this, from `num_warps`, `num_ctas` and `num_stages`; leave it out"));
        }
        let name = self.entry(step)?.to_owned();
        let list = self.list.as_ref().filter(|(_, own, entry)| (own, entry) == (&file, &name));
        let constexprs = step.read("constexprs", Node::entries)?.unwrap_or_default().into_iter();
        let request = triton::Function {
            configurations: list.map(|(list, ..)| list.clone()),
            constexprs: constexprs
                .map(|(name, node)| Ok((name.into(), python(node)?)))
                .collect::<Result<_>>()?,
            shadowed: self.names.clone(),
            file,
            name,
        };
        if !self.known.contains_key(&request) {
            let capabilities = Vec::from_iter(self.targets.iter().map(|target| target.capability));
            let place = step.get("source").or(step.get("entry")).unwrap_or(step.node());
            let function =
                Function::read(request.clone(), &capabilities).map_err(|error| place.error(error))?;
            self.known.insert(request.clone(), function.into());
        }
        Ok(self.known[&request].clone())
    }
}

/// A text is Python already.
fn python(node: Node) -> Result<String> {
    match (node.as_text(), node.as_integer(), node.as_number(), as_python(node)) {
        (Some(text), ..) => Ok(text.into()),
        (_, Some(integer), ..) => Ok(integer.to_string()),
        (_, _, Some(real), _) => Ok(format!("float('{real}')")),
        (.., Some(flag)) => Ok(flag),
        _ => Err(node.expected("a number, `true`, `false`, or Python in quotes")),
    }
}

/// As in a call in Python: the `named` arguments go to the first parameters, and the others get those of their own names.
pub(super) fn bind(
    function: Arc<Function>,
    named: Option<Vec<Parameter>>,
    arguments: &[Argument],
    place: Node,
) -> Result<(Call, Vec<Parameter>)> {
    let (mut named, mut given, mut parameters) = (named.into_iter().flatten(), Vec::new(), Vec::new());
    for parameter in &function.parameters {
        let own =
            arguments.iter().position(|argument| argument.name == parameter.name).map(Parameter::Argument);
        let own = own.filter(|_| !function.request.constexprs.contains_key(&parameter.name));
        if let Some(one) = named.next().or(own) {
            given.push(one);
            parameters.push(parameter.clone());
        }
    }
    match named.next() {
        Some(_) => Err(place.error(format_args!("this function has only {} parameters", parameters.len()))),
        None => Ok((Call { function, parameters }, given)),
    }
}

/// Triton would refuse a keyword that it does not know, such as `num_warp`. Here that would only tune nothing.
pub(super) fn refuse_idle_tunables(group: &Fields, program: &Program) -> Result<()> {
    let functions = program
        .steps
        .iter()
        .map(|step| if let Code::Triton(call) = &step.code { Some(&call.function) } else { None });
    let Some(functions) = functions.collect::<Option<Vec<_>>>() else { return Ok(()) };
    let known =
        functions.iter().flat_map(|one| one.parameters.iter().map(|one| &one.name).chain(&one.options));
    let (known, text) =
        (Vec::from_iter(known.map(String::as_str)), group.node().deserialize::<toml::Table>()?.to_string());
    for (name, list) in group.read("tunables", Node::entries)?.unwrap_or_default() {
        if !known.contains(&name) && words(&text).filter(|word| *word == name).count() == 1 {
            let advice = suggestion(name, known);
            return Err(list
                .error(format_args!("nothing reads `{name}`: no parameter, option or expression{advice}")));
        }
    }
    Ok(())
}
