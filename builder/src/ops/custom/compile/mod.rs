//! From a step of a user's operation to its kernel.
//!
//! An error that is bad input ends the build. Any other is the failure of one candidate.

mod ptx;
mod source;
pub(super) mod triton;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use kernelpack::format::{Expr, Target, TensorMap, Value as Lowered};
use kernelpack_kernels::Ptx;

use self::ptx::Module;
pub(super) use self::{
    ptx::{code, parse_target},
    source::Source,
};
use super::{
    declaration::{Argument, Declaration, Parameter, Role, Step},
    formula::{Formula, Scope},
    python::Value,
};
pub(super) use crate::toolchain::compiler::Options;
use crate::{
    Error, Result,
    input::array::element,
    support::{files, lock},
    toolchain::triton::{Launch, Map},
};

pub(super) const BLOCK_NAMES: [&str; 3] = ["block_size_x", "block_size_y", "block_size_z"];
const GRID_NAMES: [&str; 3] = ["grid_size_x", "grid_size_y", "grid_size_z"];
/// The files that one pattern of ready PTX is taken to name, at most.
const MAX_READY_FILES: usize = 1 << 16;

/// Where a step's PTX comes from.
#[derive(Clone)]
pub(super) enum Code {
    Source(Arc<Source>),
    /// A folder, and a path from there in which `{name}` stands for a tunable's value.
    Ready(PathBuf, String),
    Triton(triton::Call),
}

/// What only compiling tells of how to launch a step.
#[derive(Default)]
pub(super) struct Abi {
    pub static_shared_bytes: u64,
    /// For each of its parameters.
    pub passing: Vec<Passing>,
    /// Triton's.
    pub launch: Option<Launch>,
}

/// How a kernel takes a parameter.
pub(super) enum Passing {
    /// It has not been compiled yet.
    Undecided,
    AsDeclared,
    /// Though it has a `map`, as a plain reference does.
    Pointer,
    CompiledIn,
    /// As one of Triton's, with the map that it chose or else with so many flags.
    Descriptor {
        map: Option<Map>,
        flags: usize,
    },
}

/// A name, and its value as text.
pub(super) type Setting<'a> = (&'a str, String);

/// The names whose values are known before a call.
fn settings<'a>(scope: &'a Scope, values: &[Value]) -> Vec<Setting<'a>> {
    let known = scope.names().into_iter().zip(values).filter(|(_, value)| value.truth().is_some());
    known.map(|(name, value)| (name, value.to_string())).collect()
}

/// A pattern with each `{name}` replaced by its value.
fn fill(pattern: &str, settings: &[Setting]) -> String {
    settings
        .iter()
        .fold(pattern.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
}

/// Ready PTX is read only once it is wanted, which is too late to keep an output from taking its place.
pub(super) fn count_ready_as_read(folder: &Path, pattern: &str, choices: &[(&str, Vec<Value>)]) {
    let mut paths = BTreeSet::from([pattern.to_owned()]);
    for (name, values) in choices.iter().filter(|(name, _)| pattern.contains(&format!("{{{name}}}"))) {
        let filled =
            paths.iter().flat_map(|path| values.iter().map(|one| fill(path, &[(name, one.to_string())])));
        paths = filled.take(MAX_READY_FILES).collect();
    }
    paths.iter().for_each(|path| files::count_as_read(&folder.join(path)));
}

/// Compiles a step for some values of the names, and holds the result against the declaration.
pub(super) fn compile(
    declaration: &Declaration,
    signature: &str,
    step: &Step,
    values: &[Value],
    target: Target,
) -> Result<(&'static Ptx, Abi)> {
    let settings = settings(&declaration.scope, values);
    let (entry, text, abi) = match &step.code {
        Code::Source(source) => {
            let defines = defines(declaration, source, step, &settings, values);
            let (entry, text) =
                source.compile(&substitute(&step.entry, &settings), &defines, target, &step.place)?;
            (entry, text, None)
        }
        Code::Ready(folder, pattern) => {
            let text = files::read_text(&folder.join(fill(pattern, &settings))).map_err(Error::failed)?;
            (fill(&step.entry, &settings), text, None)
        }
        Code::Triton(call) => {
            let (entry, text, abi) = call.compile(declaration, step, values, target.capability)?;
            (entry, text, Some(abi))
        }
    };
    let module = Module::read(&text, &entry).map_err(|cause| step.place.error(cause))?;
    let declared = || {
        let passing = passing(&module, &step.parameters, &declaration.arguments);
        let passing = passing.map_err(|cause| step.place.error(format_args!("`{}` {cause}", step.entry)))?;
        Ok::<_, Error>(Abi { passing, ..Abi::default() })
    };
    let abi = Abi { static_shared_bytes: module.static_shared_bytes, ..abi.map_or_else(declared, Ok)? };
    for argument in &declaration.arguments {
        if let Role::Constant(length) = &argument.role {
            check_constant(&module, argument, length, &declaration.scope, values)?;
        }
    }
    // A module has one copy of each constant, so two operations must never come to share a module.
    let text = format!("// {signature}\n{}", module.text);
    Ok((keep(Ptx { entry, text, target: module.target, cuda: module.cuda }), abi))
}

/// Kernels are named by reference, so each different one is kept for the rest of the process.
fn keep(ptx: Ptx) -> &'static Ptx {
    static KEPT: Mutex<BTreeSet<&'static Ptx>> = Mutex::new(BTreeSet::new());
    let mut kept = lock(&KEPT);
    let ptx = kept.get(&ptx).copied().unwrap_or_else(|| Box::leak(Box::new(ptx)));
    kept.insert(ptx);
    ptx
}

/// What the source sees as macros. Any step's template argument is none, since the template's parameter usually has its
/// name; but a source for Kernel Tuner gets all that it would get there.
fn defines<'a>(
    declaration: &Declaration,
    source: &Source,
    step: &Step,
    settings: &[Setting<'a>],
    values: &[Value],
) -> Vec<Setting<'a>> {
    let is_set = |name: &str| settings.iter().any(|(known, _)| *known == name);
    let is_for_tuner = source.mentions("kernel_tuner") || BLOCK_NAMES.into_iter().any(is_set);
    let steps = declaration.program.steps.iter().chain([step]);
    let arguments: Vec<_> =
        steps.filter_map(|step| step.entry.split_once('<')).flat_map(|(_, list)| words(list)).collect();
    let is_macro = |(name, _): &&Setting| is_for_tuner || !arguments.contains(name);
    let mut defines: Vec<_> = settings.iter().filter(is_macro).cloned().collect();
    for (names, extents) in
        [(BLOCK_NAMES, &step.block), (GRID_NAMES, &step.grid)].into_iter().filter(|_| is_for_tuner)
    {
        for (axis, name) in names.into_iter().enumerate().filter(|(_, name)| !is_set(name)) {
            let extent = extents.get(axis).map_or(Ok(1.into()), |formula| formula.lower(values));
            if let Some(Lowered::Const(extent)) = extent.ok().as_ref().and_then(Expr::as_value) {
                defines.push((name, extent.to_string()));
            }
        }
    }
    defines
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word(c)).filter(|word| !word.is_empty())
}

/// An entry with the value of each name among its template arguments.
fn substitute(entry: &str, settings: &[Setting]) -> String {
    let (name, arguments) = entry.split_at(entry.find('<').unwrap_or(entry.len()));
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_word(c));
        let value = settings.iter().find(|(name, _)| *name == word).map_or(word, |(_, value)| value);
        [value, &piece[word.len()..]].concat()
    };
    name.to_owned() + &arguments.split_inclusive(|c| !is_word(c)).map(replace).collect::<String>()
}

/// Holds the entry's parameters against those that it is given.
fn passing(module: &Module, given: &[Parameter], arguments: &[Argument]) -> Result<Vec<Passing>, String> {
    if module.parameters.len() != given.len() {
        let names: Vec<_> = given.iter().map(|one| one.name(arguments)).collect();
        let (takes, given) = (module.parameters.len(), names.len());
        return Err(format!("takes {takes} arguments, but is given {given}: {}", names.join(", ")));
    }
    let check = |(number, (taken, given)): (usize, (&ptx::Parameter, &Parameter))| {
        let (bytes, is_float, what, passing) = match given {
            Parameter::Struct(own) => {
                (own.bytes.into(), None, format!("a struct of {} bytes", own.bytes), Passing::AsDeclared)
            }
            Parameter::Argument(index) => match &arguments[*index] {
                Argument { tensor: Some(_), .. } if taken.bytes == TensorMap::BYTES as u64 => {
                    return Ok(Passing::AsDeclared);
                }
                Argument { role: Role::Buffer(..) | Role::Scratch { .. }, .. } => {
                    (8, Some(false), "a pointer".into(), Passing::Pointer)
                }
                Argument { dtype, .. } => {
                    let is_float = Some(!element::is_integer(*dtype));
                    (dtype.bytes().into(), is_float, format!("a scalar {dtype}"), Passing::AsDeclared)
                }
            },
        };
        match taken.bytes == bytes && taken.is_float.zip(is_float).is_none_or(|(theirs, ours)| theirs == ours)
        {
            true => Ok(passing),
            false => {
                Err(format!("takes {taken} as argument {number}, but `{}` is {what}", given.name(arguments)))
            }
        }
    };
    (1..).zip(module.parameters.iter().zip(given)).map(check).collect()
}

/// A module may lack the symbol, as one step of several does. One that the setter would miss is an error.
fn check_constant(
    module: &Module,
    argument: &Argument,
    length: &Formula,
    scope: &Scope,
    values: &[Value],
) -> Result<()> {
    let Argument { name, dtype, .. } = argument;
    let needed = length.most_elements(scope, values)? as u64 * u64::from(dtype.bytes());
    let mangled = format!("{}{name}", name.len());
    for (symbol, bytes) in &module.constants {
        if symbol == name && *bytes < needed {
            return Err(
                length.error(format_args!("this makes {needed} bytes, but the symbol `{name}` has {bytes}"))
            );
        }
        if symbol.starts_with("_Z") && symbol.trim_end_matches('E').ends_with(&mangled) {
            return Err(length
                .error(format_args!("`{name}` must be declared outside any namespace, and not `static`")));
        }
    }
    Ok(())
}
