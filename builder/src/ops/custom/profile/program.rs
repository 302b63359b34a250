//! The steps of a group, and those of its reference.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use kernelpack::format::Target;

use super::{
    arguments::Listed,
    triton::{self, Functions},
    tunables::read_value,
};
use crate::{
    Error, Result,
    input::toml::{Fields, Node},
    operation::Shape,
    ops::custom::{
        compile::{self, BLOCK_NAMES, Code, Options, Setting, Source, triton::CLUSTER_OPTION},
        declaration::{Argument, Parameter, Program, Role, Step},
        divisibility,
        formula::{Formula, Reads, Scope},
        python::Value,
    },
    support::{Digest, suggestion},
};

/// Those of a step, and then those that only the group has. A group with one step is that step.
pub(super) const KEYS: [&str; 13] = [
    "source",
    "ptx",
    "entry",
    "grid",
    "block",
    "cluster",
    "shared_bytes",
    "arguments",
    "constexprs",
    "guards",
    "compiler",
    "include",
    "flags",
];
pub(super) const STEP_KEYS: &[&str] = KEYS.split_at(9).0;
const MAX_STEPS: usize = 16;

/// The configurations of a source in which its headers are looked for when the profile is read, at most.
const TRACED: usize = 16;

/// Flags whose paths would start at the current folder.
const INCLUDE_FLAGS: [&str; 6] =
    ["-I", "--include-path", "-include", "--pre-include", "-isystem", "--system-include"];
/// No warning is shown anyway, and one of them tells of a redefined tunable.
const QUIET_FLAGS: [&str; 2] = ["-w", "--disable-warnings"];

pub(super) struct Reader<'a> {
    scope: &'a Scope,
    arguments: &'a [Argument],
    /// What a step takes unless it names others.
    parameters: &'a [Parameter],
    options: Options,
    /// Each tunable and each compiled-in dimension, with the values that it takes.
    choices: Vec<(&'a str, Vec<Value>)>,
    /// The group's own, for the steps that name none.
    code: Option<Origin>,
    sources: BTreeMap<PathBuf, Arc<Source>>,
    functions: Functions<'a>,
}

/// What `source` or `ptx` names.
#[derive(Clone)]
enum Origin {
    Code(Code),
    /// Which function is read from it depends on the step.
    Python(PathBuf),
}

/// Text that is pasted into a source. It must end where its line does.
pub(super) fn one_line(node: Node<'_>) -> Result<&str> {
    Some(node.text()?).filter(|text| is_one_line(text)).ok_or_else(|| {
        node.error("this goes into the source, so it must be one line without a comment, `\\`, `#`, `;` or a backtick")
    })
}

pub(super) fn is_one_line(text: &str) -> bool {
    let breaks_out = |c: char| c.is_control() || "\\#;`".contains(c);
    !(text.is_empty() || text.contains(breaks_out) || text.contains("/*") || text.contains("//"))
}

impl<'a> Reader<'a> {
    /// `shapes` has the profile's.
    pub fn new(
        scope: &'a Scope,
        arguments: &'a [Argument],
        parameters: &'a [Parameter],
        group: &Fields,
        shapes: &[&Shape],
        functions: Functions<'a>,
    ) -> Result<Self> {
        let items = |key| Ok::<_, Error>(group.read(key, Node::items)?.unwrap_or_default().into_iter());
        let folder = |item: Node| {
            Some(item.path()?)
                .filter(|path| path.is_dir())
                .ok_or_else(|| item.error("there is no such folder"))
        };
        let flag = |item: Node| {
            match item.text()? {
            text if INCLUDE_FLAGS.iter().any(|flag| text.starts_with(flag)) => {
                Err(item.error("list folders under `include`, and include files from the source, so that their paths start at the profile"))
            }
            text if !text.starts_with('-') || text.contains(char::is_control) => {
                Err(item.error("a flag starts with `-` and holds its own value, as `--maxrregcount=64` does"))
            }
            text => Ok(text.to_owned()),
        }
        };
        let mut options = Options {
            compiler: group.read("compiler", Node::deserialize)?.unwrap_or_default(),
            include: items("include")?.map(folder).collect::<Result<_>>()?,
            flags: items("flags")?.map(flag).collect::<Result<_>>()?,
        };
        options.flags.retain(|flag| !QUIET_FLAGS.contains(&flag.as_str()));
        let tunables = scope.tunables.iter().map(|one| (one.name.as_str(), one.values.clone()));
        let compiled = scope.dimensions.iter().enumerate().filter(|(_, (_, is_compiled))| *is_compiled);
        let compiled = compiled.map(|(axis, (name, _))| {
            let sizes: BTreeSet<_> = shapes.iter().map(|shape| shape[axis]).collect();
            (name.as_str(), sizes.into_iter().map(Value::Integer).collect())
        });
        let (choices, sources) = (tunables.chain(compiled).collect(), BTreeMap::new());
        let mut reader =
            Self { scope, arguments, parameters, options, choices, code: None, sources, functions };
        reader.code = reader.code(group)?;
        Ok(reader)
    }

    /// The group's program. Its `arguments` are the declarations, and no step's list of names.
    pub fn program(&mut self, group: &Fields) -> Result<Program> {
        let program = self.steps(group, None)?;
        triton::refuse_idle_tunables(group, &program)?;
        let unused = self.arguments.iter().enumerate().find(|(index, one)| {
            matches!(one.role, Role::Buffer(..) | Role::Scalar(_)) && !program.takes(*index)
        });
        match unused {
            Some((_, argument)) => {
                Err(self.scope.place.error(format_args!("no step takes `{}`", argument.name)))
            }
            None => Ok(program),
        }
    }

    /// The reference's program, and the values that it gives to tunables.
    pub fn reference(&mut self, table: Node) -> Result<(Program, Vec<(usize, Value)>)> {
        let fields = table.table(&[STEP_KEYS, &["guards", "steps", "tunables"]].concat())?;
        let position = |name: &str| self.scope.tunables.iter().position(|tunable| tunable.name == name);
        let setting = |(name, value): (&str, Node)| {
            let tunable = position(name);
            Ok((
                tunable.ok_or_else(|| value.error(format_args!("`{name}` is no tunable")))?,
                read_value(value)?,
            ))
        };
        // A plain kernel assumes nothing, and has no use for clusters.
        let usual = [
            (divisibility::NAME, Value::Text(divisibility::NOTHING.into())),
            (CLUSTER_OPTION, Value::Integer(1)),
        ];
        let usual = usual.into_iter().filter(|_| self.scope.divisibility().is_some());
        let plain = usual.filter_map(|(name, value)| Some(Ok((position(name)?, value))));
        let own = fields.read("tunables", Node::entries)?.unwrap_or_default().into_iter().map(setting);
        let own = plain.chain(own).collect::<Result<_>>()?;
        Ok((self.steps(&fields, fields.get("arguments"))?, own))
    }

    /// The digests of the sources, once those are known to have the constants.
    pub fn finish(self, listed: &[Listed]) -> Result<Vec<Digest>> {
        let constants =
            self.arguments.iter().zip(listed).filter(|(one, _)| matches!(one.role, Role::Constant(_)));
        for (Argument { name, .. }, Listed { node, .. }) in
            constants.filter(|_| !matches!(self.code, Some(Origin::Code(Code::Ready(..)))))
        {
            if !self.sources.is_empty() && !self.sources.values().any(|source| source.may_mention(name)) {
                return Err(node.error(format_args!("no source has a symbol `{name}`")));
            }
        }
        Ok(self
            .sources
            .values()
            .map(|source| source.digest.clone())
            .chain(self.functions.digests())
            .collect())
    }

    fn steps(&mut self, fields: &Fields, names: Option<Node>) -> Result<Program> {
        let guards = self.scope.formulas(fields.get("guards"), Reads::All)?;
        let inherited = self.code(fields)?.or(self.code.clone());
        let Some(list) = fields.get("steps") else {
            return Ok(Program { steps: vec![self.step(fields, inherited, names)?], guards });
        };
        if let Some(stray) = ["entry", "grid", "block", "cluster", "shared_bytes", "constexprs"]
            .iter()
            .find_map(|key| fields.get(key))
            .or(names)
        {
            return Err(stray.error("where there are `steps`, this belongs to one of them"));
        }
        if list.items()?.len() > MAX_STEPS {
            return Err(list.error(format_args!("an operation has {MAX_STEPS} steps at most")));
        }
        let step = |item: Node| {
            let fields = item.table(STEP_KEYS)?;
            let code = self.code(&fields)?.or(inherited.clone());
            self.step(&fields, code, fields.get("arguments"))
        };
        Ok(Program { steps: list.items()?.into_iter().map(step).collect::<Result<_>>()?, guards })
    }

    fn code(&mut self, fields: &Fields) -> Result<Option<Origin>> {
        match (fields.get("source"), fields.get("ptx")) {
            (Some(_), Some(ptx)) => Err(ptx.error("give either `source` or `ptx`")),
            (None, Some(ptx)) => {
                compile::count_ready_as_read(ptx.folder(), ptx.text()?, &self.choices);
                Ok(Some(Origin::Code(Code::Ready(ptx.folder().into(), ptx.text()?.into()))))
            }
            (None, None) => Ok(None),
            (Some(node), None) if triton::is_python(node) => Ok(Some(Origin::Python(node.path()?))),
            (Some(node), None) => {
                let path = node.path()?;
                if !self.sources.contains_key(&path) {
                    let source = Source::read(&path, self.options.clone(), &self.samples());
                    self.sources.insert(path.clone(), source.map_err(|error| node.error(error))?.into());
                }
                Ok(Some(Origin::Code(Code::Source(self.sources[&path].clone()))))
            }
        }
    }

    /// Configurations in which every value and every target comes up, or an even spread of a long list. Which
    /// headers a source includes may depend on any of them.
    fn samples(&self) -> Vec<(Vec<Setting<'a>>, Target)> {
        let lengths = self.choices.iter().map(|(_, values)| values.len());
        let targets = self.functions.targets;
        let count = lengths.fold(targets.len(), usize::max).min(TRACED);
        let sample = |turn: usize| {
            let place = |length: usize| turn * length / count;
            let settings = self.choices.iter().map(|(name, all)| (*name, all[place(all.len())].to_string()));
            (settings.collect(), targets[place(targets.len())])
        };
        (0..count).map(sample).collect()
    }

    fn step(&mut self, fields: &Fields, origin: Option<Origin>, names: Option<Node>) -> Result<Step> {
        let place = fields.get("entry").or(fields.get("name")).unwrap_or(fields.node());
        let missing = || fields.node().error("`source` is missing; add, say, `source = \"kernel.cu\"`");
        let named = names.map(|list| self.named(list)).transpose()?;
        let (code, parameters, block) = match (origin.ok_or_else(missing)?, fields.get("constexprs")) {
            (Origin::Python(file), _) => {
                let (call, parameters) =
                    triton::bind(self.functions.read(file, fields)?, named, self.arguments, place)?;
                (Code::Triton(call), parameters, Vec::new())
            }
            (Origin::Code(_), Some(stray)) => {
                return Err(stray.error("`constexprs` is for a Triton function"));
            }
            (Origin::Code(code), None) => {
                (code, named.unwrap_or(self.parameters.to_vec()), self.block(fields)?)
            }
        };
        Ok(Step {
            code,
            entry: self.functions.entry(fields)?.into(),
            grid: self.extents(fields.require("grid", r#""ceil_div(n, 256)""#)?)?,
            block,
            cluster: fields.read("cluster", |list| self.cluster(list))?.unwrap_or_default(),
            shared_bytes: fields.read("shared_bytes", |node| self.scope.formula(node, Reads::All))?,
            parameters,
            place: self.scope.place.of(place),
        })
    }

    /// A step may name a struct, or any of its members.
    fn named(&self, list: Node) -> Result<Vec<Parameter>> {
        let plain = (0..self.arguments.len())
            .filter(|&index| !matches!(self.arguments[index].role, Role::Constant(_)));
        let known: Vec<_> = plain.map(Parameter::Argument).chain(self.parameters.iter().cloned()).collect();
        let parameter = |item: Node| {
            let given = item.text()?;
            known.iter().find(|one| one.name(self.arguments) == given).cloned().ok_or_else(|| {
                let advice = suggestion(given, known.iter().map(|one| one.name(self.arguments)));
                item.error(format_args!(
                    "`{given}` is no buffer or scalar among the group's `arguments`{advice}"
                ))
            })
        };
        match list.items()? {
            items if items.len() > kernelpack::format::MAX_ARGUMENTS => Err(list.error("these are too many")),
            items => items.into_iter().map(parameter).collect(),
        }
    }

    fn extents(&self, list: Node) -> Result<Vec<Formula>> {
        let extents = self.scope.formulas(Some(list), Reads::All)?;
        if extents.len() <= 3 { Ok(extents) } else { Err(list.error("give up to three extents: x, y and z")) }
    }

    fn cluster(&self, list: Node) -> Result<Vec<Formula>> {
        match self.functions.targets.iter().find(|target| target.capability.major < 9) {
            Some(old) => Err(list.error(format_args!(
                "clusters need Hopper or later, and this is compiled for {old}; add `target = \"sm_90\"`"
            ))),
            None => self.extents(list),
        }
    }

    /// Without the key, the block is what it would be in Kernel Tuner.
    fn block(&self, fields: &Fields) -> Result<Vec<Formula>> {
        let is_tunable = |name: &&str| self.scope.tunables.iter().any(|tunable| tunable.name == *name);
        if fields.get("block").is_some() || !BLOCK_NAMES.iter().any(is_tunable) {
            return self.extents(fields.require("block", "256")?);
        }
        let extent = |name| {
            self.scope.parse(
                Some(name).filter(is_tunable).unwrap_or("1"),
                self.scope.place.clone(),
                Reads::All,
            )
        };
        BLOCK_NAMES.into_iter().map(extent).collect()
    }
}
