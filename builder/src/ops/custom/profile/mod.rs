//! A profile's `[[custom]]` groups.

mod arguments;
mod program;
mod trials;
mod triton;
mod tunables;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kernelpack::format::{
    Constant, Dimension, Expr, Interface, KeyDefault, Name, Op, Parameter, ShapeKey, Target, Var,
};
use kernelpack_profiles::GpuSpec;

use self::{program::Reader, triton::Functions};
use super::{
    Custom, Declared,
    compile::parse_target,
    declaration::{Argument, Declaration, Role},
    divisibility,
    formula::{Formula, GPU_NAMES, Reads, Scope},
    imported,
    python::{Tree, Value},
    space::Listing,
    testing,
};
use crate::{
    Result,
    input::{
        gpu::properties,
        toml::{Fields, Node},
    },
    learn::fit::Features,
    operation::{Shape, ShapeFormat, ShapeList, group, group::Request},
    support::Digest,
};

const KEYS: [&str; 16] = [
    "name",
    "dimensions",
    "compiled",
    "shapes",
    "pinned",
    "tunables",
    "configurations",
    "restrictions",
    "features",
    "reference",
    "expected",
    "unverified",
    "imported",
    "target",
    "max_kernels",
    "steps",
];

/// The most sets of compiled-in values. Each has its own search, kernels and tables.
const MAX_VARIANTS: usize = 256;
/// The dimensions whose products and ratios a tree may ask about.
const PAIRED_DIMENSIONS: usize = 4;
/// All the constant memory that a module has.
const CONSTANT_BYTES: i64 = 64 << 10;

/// What the groups ask for: one request for each operation and each set of its compiled-in values.
pub(super) fn read_groups<'a>(list: Node<'a>, gpus: &[GpuSpec]) -> Result<Vec<Request<'a>>> {
    let (mut requests, mut names) = (Vec::new(), Vec::new());
    for group in list.items()? {
        let fields = group.table(&[&KEYS[..], &program::KEYS].concat())?;
        let name = new_name(fields.require("name", r#""my_kernel""#)?, &mut names)?;
        requests.extend(read_group(group, &fields, &name, gpus)?);
    }
    Ok(requests)
}

fn read_group<'a>(
    group: Node<'a>,
    fields: &Fields<'a>,
    name: &str,
    gpus: &[GpuSpec],
) -> Result<Vec<Request<'a>>> {
    let target = fields.read("target", read_target)?;
    let capabilities = gpus.iter().map(|gpu| properties(gpu).capability);
    let capabilities: BTreeSet<_> =
        capabilities.filter(|&gpu| target.is_none_or(|one| one.ptx_runs_on(gpu))).collect();
    let no_gpu = || {
        fields.get("target").unwrap_or(group).error("none of the profile's GPUs runs code for this target")
    };
    let oldest = *capabilities.first().ok_or_else(no_gpu)?;
    // Each capability has kernels of its own, so each gets the whole budget.
    let max_kernels = group::max_kernels(fields)? * if target.is_some() { 1 } else { capabilities.len() };

    let own = capabilities.iter().map(|&capability| Target::plain(capability));
    let targets = target.map_or_else(|| own.collect(), |target| vec![target]);
    let mut functions = Functions::new(name, &targets);
    let (mut scope, listing, declared) = read_scope(fields, &mut functions)?;

    let pinned = fields.read("pinned", |list| read_shapes(list, &scope))?.unwrap_or_default();
    let mut shapes = match fields.get("imported").is_none() && pinned.is_empty() {
        true => read_shapes(fields.require("shapes", "[[1024], [65536]]")?, &scope)?,
        false => fields.read("shapes", |list| read_shapes(list, &scope))?.unwrap_or_default(),
    };
    if !functions.is_empty() {
        scope.tunables.push(divisibility::tunable(&scope, shapes.iter().chain(&pinned)));
    }
    let imported = fields.read("imported", |list| imported::read(list, &scope, gpus))?.unwrap_or_default();
    shapes.extend(imported.values().flat_map(|one| one.times.keys()).map(|shape| (shape.clone(), 1.0)));
    let features = read_features(fields.get("features"), &scope)?;

    let all_shapes: Vec<_> = shapes.iter().chain(&pinned).map(|(shape, _)| shape).collect();
    let declaration = Arc::new(read_declaration(fields, scope, listing, &declared, &all_shapes, functions)?);
    let scope = &declaration.scope;

    let variant_of = |shape: &Shape| {
        Vec::from_iter(shape.iter().zip(&scope.dimensions).map(|(&size, one)| one.1.then_some(size)))
    };
    let variants: BTreeSet<_> = all_shapes.into_iter().map(variant_of).collect();
    if variants.len() > MAX_VARIANTS {
        return Err(group.error(format_args!(
            "the compiled-in dimensions take {} sets of values; the limit is {MAX_VARIANTS}",
            variants.len()
        )));
    }
    let request = |compiled: Vec<Option<i64>>| {
        let (is_own, values) = (|shape: &Shape| variant_of(shape) == compiled, scope.values(&compiled));
        let interface = interface(name, &declaration, &compiled, &values)?;
        let is_wanted = |(shape, _): &&(Shape, f64)| is_own(shape) && !testing::is_empty(&interface, shape);
        let [shapes, pinned] =
            [&shapes, &pinned].map(|all| Vec::from_iter(all.iter().filter(is_wanted).cloned()));
        if shapes.is_empty() && pinned.is_empty() {
            return Ok(None);
        }
        let own = shapes.iter().chain(&pinned).map(|(shape, _)| shape.clone()).collect();
        let tests = trials::read(fields, &declaration, &declared.listed, &interface, &values, own)?;
        let declared = Declared {
            declaration: declaration.clone(),
            features: all_features(&interface, &features, &values)?,
            values,
            oldest,
            imported: imported.iter().filter_map(|(gpu, all)| Some((*gpu, all.of(is_own)?))).collect(),
            required: BTreeMap::new().into(),
        };
        let operation = Box::new(Custom::new(interface, tests, Some(declared)));
        let pinned = pinned.into_iter().map(|(shape, _)| shape).collect();
        Ok(Some(Request {
            operation,
            group,
            named_at: None,
            shapes,
            pinned,
            max_kernels,
            misaligned: false,
            activated: false,
            widen: None,
        }))
    };
    let requests =
        variants.into_iter().map(request).filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    match requests.is_empty() {
        true => Err(group.error("every shape leaves the outputs empty, so there is nothing to tune")),
        false => Ok(requests),
    }
}

/// Each dimension is a required key.
fn read_shapes(list: Node, scope: &Scope) -> Result<Vec<(Shape, f64)>> {
    let header: &[_] =
        Vec::from_iter(scope.dimensions.iter().map(|(name, _)| Name::new(name).as_str())).leak();
    let compiled = header.iter().zip(&scope.dimensions).filter(|(_, (_, is_compiled))| *is_compiled);
    let compiled = Vec::from_iter(compiled.map(|(&name, _)| name)).leak();
    let key = |(&name, var)| ShapeKey::count(name, Var(var), KeyDefault::Required { example: "1024" });
    let keys = Vec::from_iter(header.iter().zip(Interface::FIRST_DIMENSION.0..).map(key)).leak();
    let format = ShapeFormat {
        name: "custom",
        keys,
        header,
        has_types: false,
        zero_sizes: Some(compiled),
        choices: &[],
        weight_advice: None,
    };
    ShapeList::read(list, &format)?.sizes()
}

/// A name that is fit for C, Python and Rust, and is not `taken`.
fn new_name(node: Node, taken: &mut Vec<String>) -> Result<String> {
    let name = node.text()?.to_owned();
    check_name(&name, node, taken).map(|()| name)
}

fn check_name(name: &str, node: Node, taken: &mut Vec<String>) -> Result<()> {
    if !Name::is_identifier(name) || Tree::is_keyword(name) {
        let rule = "use up to 64 letters, digits and `_`, with a letter first, and no word that Python or Rust reserves";
        return Err(node.error(format_args!("{name:?} cannot be a name; {rule}")));
    }
    if taken.iter().any(|other| other == name) {
        return Err(node.error(format_args!("the name `{name}` is taken")));
    }
    taken.push(name.into());
    Ok(())
}

fn read_scope<'a>(
    fields: &Fields<'a>,
    functions: &mut Functions,
) -> Result<(Scope, Listing, arguments::Declared<'a>)> {
    let declared = arguments::Declared::read(
        fields.require("arguments", r#"[{ name = "x", type = "f32", access = "inout", length = "n" }]"#)?,
    )?;
    let alignments: Vec<_> = declared
        .listed
        .iter()
        .filter(|one| one.is_buffer())
        .map(|one| format!("align_{}", one.name))
        .collect();
    let mut taken = [&GPU_NAMES.map(String::from)[..], &alignments, &[divisibility::NAME.into()]].concat();
    let mut scope =
        Scope { tunables: Vec::new(), dimensions: Vec::new(), alignments, place: fields.node().place() };

    for item in fields.require("dimensions", r#"["n"]"#)?.items()? {
        if scope.dimensions.len() == Interface::MAX_DIMENSIONS {
            return Err(
                item.error(format_args!("an operation has {} dimensions at most", Interface::MAX_DIMENSIONS))
            );
        }
        scope.dimensions.push((new_name(item, &mut taken)?, false));
    }
    for item in fields.read("compiled", Node::items)?.unwrap_or_default() {
        let name = item.text()?;
        let dimension = scope.dimensions.iter_mut().find(|dimension| dimension.0 == name);
        dimension.ok_or_else(|| item.error(format_args!("`{name}` is not among the `dimensions`")))?.1 = true;
    }
    let main = functions.first(fields, &scope)?;
    let (tunables, listing) = tunables::read(fields, main.as_deref(), &scope, &mut taken)?;
    Ok((Scope { tunables, ..scope }, listing, declared))
}

fn read_target(node: Node) -> Result<Target> {
    parse_target(node.text()?).ok_or_else(|| node.error("a target is such as \"sm_80\" or \"sm_90a\""))
}

fn read_declaration(
    fields: &Fields,
    scope: Scope,
    listing: Listing,
    declared: &arguments::Declared,
    shapes: &[&Shape],
    functions: Functions,
) -> Result<Declaration> {
    let arguments = arguments::read(&declared.listed, &scope)?;
    let mut reader = Reader::new(&scope, &arguments, &declared.parameters, fields, shapes, functions)?;
    let program = reader.program(fields)?;
    let reference = fields.read("reference", |table| reader.reference(table))?;
    let digest = Digest::of(&(
        fields.node().deserialize::<toml::Table>()?.to_string(),
        reader.finish(&declared.listed)?,
    ));
    Ok(Declaration {
        restrictions: scope.formulas(fields.get("restrictions"), Reads::Tunables)?,
        target: fields.read("target", read_target)?,
        scope,
        listing,
        arguments,
        program,
        reference,
        digest,
    })
}

fn interface(
    name: &str,
    declaration: &Declaration,
    compiled: &[Option<i64>],
    values: &[Value],
) -> Result<Interface> {
    let dimensions = declaration.scope.dimensions.iter().zip(compiled);
    let dimensions: Vec<_> =
        dimensions.map(|((name, _), &compiled)| Dimension { name: Name::new(name), compiled }).collect();
    let fixed: Vec<_> =
        dimensions.iter().filter_map(|one| Some(format!("{}={}", one.name, one.compiled?))).collect();
    let signature =
        format!("{}{name}{}{}", Interface::PREFIX, if fixed.is_empty() { "" } else { "/" }, fixed.join(","));

    // A length keeps the compiled-in dimensions' names, since one generated function describes all their values.
    let open = declaration.scope.values(&vec![None; compiled.len()]);
    // A caller cannot know which configuration will run.
    let longest = |length: &Formula, values| length.lower_extreme(Op::Max, &declaration.scope, values);
    let (mut parameters, mut constants) = (Vec::new(), Vec::new());
    for Argument { name, dtype, role, .. } in &declaration.arguments {
        let (name, dtype) = (Name::new(name), *dtype);
        match role {
            Role::Scalar(_) => parameters.push(Parameter { name, dtype, buffer: None }),
            Role::Buffer(_, access, length) => {
                let length = longest(length, &open).or_else(|_| longest(length, values))?;
                parameters.push(Parameter { name, dtype, buffer: Some((*access, length)) });
            }
            Role::Constant(length) => {
                let elements = length.most_elements(&declaration.scope, values)?;
                let most = CONSTANT_BYTES / i64::from(dtype.bytes());
                if !(1..=most).contains(&elements) {
                    return Err(length.error(format_args!(
                        "this gives {elements}; a constant has from 1 to {most} elements"
                    )));
                }
                constants.push(Constant { name, dtype, elements: elements as u32 });
            }
            Role::Derived(_) | Role::Scratch { .. } => {}
        }
    }
    Ok(Interface {
        name: Name::new(name),
        signature: Name::new(&signature),
        dimensions,
        parameters,
        constants,
    })
}

fn read_features(table: Option<Node>, scope: &Scope) -> Result<Vec<(String, Formula)>> {
    let entries = table.map(Node::entries).transpose()?.unwrap_or_default();
    entries.into_iter().map(|(name, node)| Ok((name.into(), scope.formula(node, Reads::Call)?))).collect()
}

/// The user's features first, so that they win a tie.
fn all_features(interface: &Interface, own: &[(String, Formula)], values: &[Value]) -> Result<Features> {
    let mut features = Features::default();
    for (name, formula) in own {
        features.add(name, formula.lower(values)?);
    }
    let dimensions = interface.dimensions.iter().zip(Interface::FIRST_DIMENSION.0..);
    let free: Vec<_> = dimensions
        .filter(|(one, _)| one.compiled.is_none())
        .map(|(one, var)| (one.name.as_str(), Var(var)))
        .collect();
    for (index, &(name, var)) in free.iter().enumerate() {
        features.add_size(name, var);
        for &(earlier, other) in free[..index].iter().filter(|_| index < PAIRED_DIMENSIONS) {
            features.add_pair((earlier, other.into()), (name, var.into()));
        }
    }
    if free.len() > 2 {
        features.add(
            "the product of the dimensions",
            free.iter().fold(Expr::from(1), |all, (_, var)| *var * all),
        );
    }
    free.iter()
        .for_each(|&(name, var)| features.add_alignment(format!("the alignment of {name}"), var.into()));
    Ok(features)
}
