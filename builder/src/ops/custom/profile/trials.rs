//! What a group says about testing: data, tolerances and expected arrays.

use kernelpack::{
    DType,
    format::{Access, Interface, Op},
};

use super::arguments::Listed;
use crate::{
    Result,
    input::{
        array::Array,
        toml::{Fields, Node},
    },
    operation::{Shape, sizes},
    ops::custom::{
        declaration::{Declaration, Role},
        formula::{Reads, Scope},
        python::Value,
        testing::{self, Data, Example, Number, Tests, Tolerance, encode},
    },
    support::files,
};

/// An array travels in the pack.
const MAX_ELEMENTS: usize = 1 << 20;

struct Reader<'a> {
    scope: &'a Scope,
    interface: &'a Interface,
    values: &'a [Value],
}

/// The tests of one signature, but for the reference kernel.
pub(super) fn read(
    group: &Fields,
    declaration: &Declaration,
    arguments: &[Listed],
    interface: &Interface,
    values: &[Value],
    mut listed: Vec<Shape>,
) -> Result<Tests> {
    testing::sort(interface, &mut listed);
    let (reader, mut tests) =
        (Reader { scope: &declaration.scope, interface, values }, Tests { listed, ..Tests::default() });
    for (name, dtype) in reader.provided() {
        let get =
            |key| arguments.iter().find(|argument| argument.name == name).and_then(|one| one.fields.get(key));
        tests.data.push(get("data").map_or(Ok(Data::Random), |node| reader.data(node, dtype))?);
        tests.tolerances.push(get("tolerance").map_or(Ok(Tolerance::usual(dtype)), tolerance)?);
    }
    for (position, parameter) in interface.parameters.iter().enumerate() {
        let argument = declaration.arguments.iter().find(|one| one.name == parameter.name.as_str());
        if let Some(Role::Buffer(_, _, length)) = argument.map(|one| &one.role)
            && length.reads_tunables(&declaration.scope)
        {
            tests.compared.insert(position, length.lower_extreme(Op::Min, &declaration.scope, values)?);
        }
    }
    tests.may_be_unverified = group.read("unverified", Node::flag)?.unwrap_or(false);
    for item in group.read("expected", Node::items)?.unwrap_or_default() {
        tests.examples.extend(reader.example(item)?);
    }
    if declaration.reference.is_none() && tests.examples.is_empty() {
        let advice = "add a `reference` kernel, or `expected` arrays";
        return Err(group
            .node()
            .error(format_args!("nothing tells the right results of {}; {advice}", interface.signature)));
    }
    Ok(tests)
}

/// One number is both the absolute and the relative part.
fn tolerance(node: Node) -> Result<Tolerance> {
    let part = |node: Node| node.number(0.0..=1e9);
    if !node.is_table() {
        return part(node).map(|both| Tolerance { absolute: both, relative: both });
    }
    let fields = node.table(&["absolute", "relative"])?;
    let part = |key| fields.read(key, part).map(Option::unwrap_or_default);
    Ok(Tolerance { absolute: part("absolute")?, relative: part("relative")? })
}

/// The bytes of a `.npy` file as a type. `elements` is how many it must have.
fn array(path: Node, dtype: DType, elements: Option<u64>) -> Result<Vec<u8>> {
    let file = path.path()?;
    files::count_as_read(&file);
    let array = Array::read(&file).and_then(|array| array.check_fits(dtype).map(|()| array));
    let values = array.map_err(|error| path.error(error))?.values;
    match (values.len(), elements) {
        (count, Some(needed)) if count as u64 != needed => {
            Err(path.error(format_args!("this has {count} elements, but the shape makes it {needed}")))
        }
        (1..=MAX_ELEMENTS, _) => Ok(encode(dtype, values)),
        (count, _) => {
            Err(path.error(format_args!("this has {count} elements; a pack takes from 1 to {MAX_ELEMENTS}")))
        }
    }
}

impl Reader<'_> {
    /// The parameters, and then the constants.
    fn provided(&self) -> impl Iterator<Item = (&'static str, DType)> {
        let constants = self.interface.constants.iter().map(|one| (one.name.as_str(), one.dtype));
        self.interface.parameters.iter().map(|one| (one.name.as_str(), one.dtype)).chain(constants)
    }

    fn data(&self, node: Node, dtype: DType) -> Result<Data> {
        match node.as_text() {
            Some("random") => Ok(Data::Random),
            Some(_) => array(node, dtype, None).map(Data::Repeated),
            None if node.is_table() => {
                let fields = node.table(&["from", "to", "step"])?;
                let from = fields.read("from", |node| self.number(node))?.unwrap_or(Number::Fixed(0.0));
                match (fields.get("to"), fields.get("step")) {
                    (Some(to), None) => Ok(Data::Uniform(from, self.number(to)?)),
                    (None, Some(step)) => Ok(Data::Sequence(from, self.number(step)?)),
                    _ => Err(node.error("give `to` for random values below it, or `step` for a sequence")),
                }
            }
            None => {
                let number = |item: Node| {
                    item.as_number()
                        .ok_or_else(|| item.expected("numbers, \"random\", a range or a .npy file"))
                };
                let values = node.items()?.into_iter().map(number).collect::<Result<Vec<_>>>()?;
                let array = Array { name: "the data".into(), dtype: None, shape: vec![values.len()], values };
                array.check_fits(dtype).map_err(|error| node.error(error))?;
                Ok(Data::Repeated(encode(dtype, array.values)))
            }
        }
    }

    fn number(&self, node: Node) -> Result<Number> {
        let formula = self.scope.formula(node, Reads::Dimensions)?;
        match formula.eval(self.values)?.as_f64() {
            Some(number) => Ok(Number::Fixed(number)),
            None => formula.lower(self.values).map(Number::OfShape),
        }
    }

    /// `None` if it is for other compiled-in values.
    fn example(&self, table: Node) -> Result<Option<Example>> {
        let Interface { dimensions, parameters, constants, .. } = self.interface;
        let fields = table.table(&["shape", "inputs", "outputs"])?;
        let names: Vec<_> = dimensions.iter().map(|dimension| dimension.name.as_str()).collect();
        let list = fields.require("shape", "[100]")?;
        let shape =
            list.items()?.into_iter().map(|size| sizes::size_from(0, size)).collect::<Result<Shape>>()?;
        if shape.len() != names.len() {
            return Err(list.error(format_args!("a shape is [{}]", names.join(", "))));
        }
        if dimensions
            .iter()
            .zip(&shape)
            .any(|(dimension, size)| dimension.compiled.is_some_and(|own| own != *size))
        {
            return Ok(None);
        }
        let lengths = testing::lengths(self.interface, &shape)
            .ok_or_else(|| table.error("this shape leaves a buffer no length"))?;
        let mut lengths = lengths.into_iter();
        let uses = parameters.iter().map(|one| {
            one.buffer.as_ref().map_or((Access::In, 1), |(access, _)| (*access, lengths.next().unwrap_or(0)))
        });
        let uses = uses.chain(constants.iter().map(|constant| (Access::In, constant.elements.into())));

        let mut inputs = fields.read("inputs", Node::entries)?.unwrap_or_default();
        let mut outputs = fields.require("outputs", r#"{ y = "y.npy" }"#)?.entries()?;
        let mut example = Example { shape, ..Example::default() };
        for (position, ((name, dtype), (access, elements))) in self.provided().zip(uses).enumerate() {
            let take = |entries: &mut Vec<(&str, _)>, key: &str| {
                let found =
                    entries.iter().position(|(given, _)| *given == name).map(|at| entries.remove(at).1);
                found.ok_or_else(|| table.error(format_args!("`{key}` lacks `{name}`")))
            };
            if matches!(access, Access::In | Access::InOut) {
                let node: Node = take(&mut inputs, "inputs")?;
                let data = if node.as_text().is_some() {
                    Data::Repeated(array(node, dtype, Some(elements))?)
                } else {
                    self.data(node, dtype)?
                };
                example.inputs.insert(position, data);
            }
            if access != Access::In {
                example
                    .outputs
                    .insert(position, array(take(&mut outputs, "outputs")?, dtype, Some(elements))?);
            }
        }
        match inputs.iter().chain(&outputs).next() {
            Some((name, node)) => Err(node.error(format_args!("`{name}` is no such argument"))),
            None => Ok(Some(example)),
        }
    }
}
