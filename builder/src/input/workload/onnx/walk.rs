//! Goes through a graph with fixed sizes of its inputs, and infers those of all else.
//!
//! A model's own record of its inner shapes is often missing, and is used only where inference stops.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    attention, elementwise,
    inputs::Sizes,
    movement, products,
    proto::{Attribute, Declared, Function, Graph, Model, Node},
    rows,
    step::{Outcome, Step},
    tensor::{S64, Tensor},
    windows,
};
use crate::{Error, Result, input::workload::Entry};

const MAX_DEPTH: usize = 32;
/// Functions that call each other can make far more nodes than a file has.
const MAX_NODES: usize = 1_000_000;

/// What has become of a node. The greatest over all sizes is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// An input's shape is not known.
    Unreached,
    /// Its operator is not known, or its inputs do not fit it.
    Stuck,
    Unusable(&'static str),
    NoKernel,
    /// It has a length that depends on the data.
    Guessed,
    Done,
}

/// The tensors of a graph with its subgraphs, or of one call of a function.
#[derive(Default)]
struct Scope<'a> {
    tensors: FxHashMap<&'a str, Tensor>,
    declared: FxHashMap<&'a str, &'a Declared>,
    /// The attributes of the function's caller.
    arguments: Vec<(&'a str, &'a Attribute)>,
    depth: usize,
}

pub(super) struct Walk<'a> {
    functions: FxHashMap<(&'a str, &'a str), &'a Function>,
    version: i64,
    visited: usize,
    pub calls: Vec<(Entry, &'a Node)>,
    /// By each node's address, with the order in which they were first met.
    fates: FxHashMap<*const Node, (usize, &'a Node, Fate)>,
}

impl<'a> Walk<'a> {
    pub fn new(model: &'a Model) -> Self {
        let standard = model.operator_sets.iter().find(|set| ["", "ai.onnx"].contains(&&*set.domain));
        Self {
            functions: model.functions.iter().map(|one| ((&*one.domain, &*one.name), one)).collect(),
            version: standard.map_or(i64::MAX, |set| set.version),
            visited: 0,
            calls: Vec::new(),
            fates: FxHashMap::default(),
        }
    }

    pub fn run(&mut self, graph: &'a Graph, sizes: &Sizes) -> Result<()> {
        let mut scope = Scope::default();
        scope
            .tensors
            .extend(graph.inputs.iter().filter_map(|input| Some((&*input.name, declared(input, sizes)?))));
        self.visited = 0;
        self.graph(graph, &mut scope, sizes)
    }

    /// In the order of the model.
    pub fn fates(&self) -> impl Iterator<Item = (&'a Node, Fate)> {
        BTreeMap::from_iter(self.fates.values().map(|&(order, node, fate)| (order, (node, fate))))
            .into_values()
    }

    fn graph(&mut self, graph: &'a Graph, scope: &mut Scope<'a>, sizes: &Sizes) -> Result<()> {
        scope
            .tensors
            .extend(graph.initializers.iter().filter_map(|one| Some((&*one.name, Tensor::of_stored(one)?))));
        scope.declared.extend(graph.value_info.iter().chain(&graph.outputs).map(|one| (&*one.name, one)));
        graph.nodes.iter().try_for_each(|node| self.node(node, scope, sizes))
    }

    fn node(&mut self, node: &'a Node, scope: &mut Scope<'a>, sizes: &Sizes) -> Result<()> {
        self.visited += 1;
        if self.visited > MAX_NODES || scope.depth > MAX_DEPTH {
            return Err(Error::input(format!(
                "with its functions expanded, it has more than {MAX_NODES} nodes or {MAX_DEPTH} levels"
            )));
        }
        let resolve = |own: &'a Attribute| match &*own.reference {
            "" => Some((&*own.name, own)),
            name => scope
                .arguments
                .iter()
                .find(|(given, _)| *given == name)
                .map(|&(_, value)| (&*own.name, value)),
        };
        let attributes = node.attributes.iter().filter_map(resolve).collect();
        let outputs = match self.functions.get(&(&*node.domain, &*node.operator)) {
            Some(function) => self.function(function, node, attributes, scope, sizes)?,
            None if node.operator == "If" => self.branches(node, scope, sizes)?,
            None => {
                let inputs = node.inputs.iter().map(|name| scope.tensors.get(&**name)).collect();
                let step = Step { node, inputs, attributes, version: self.version };
                let recorded =
                    node.outputs.first().and_then(|name| declared(scope.declared.get(&**name)?, sizes));
                let (outcome, fate) = judge(&step, recorded, sizes);
                let order = self.fates.len();
                let (.., best) = self.fates.entry(node).or_insert((order, node, fate));
                *best = fate.max(*best);
                self.calls.extend(outcome.calls.into_iter().map(|entry| (entry, node)));
                outcome.outputs.into_iter().map(Some).collect()
            }
        };
        let outputs = outputs.into_iter().chain(std::iter::repeat(None));
        for (name, output) in node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            // The two branches of an `If` may use one name.
            match output.or_else(|| declared(scope.declared.get(&**name)?, sizes)) {
                Some(output) => scope.tensors.insert(name, output),
                None => scope.tensors.remove(&**name),
            };
        }
        Ok(())
    }

    fn function(
        &mut self,
        function: &'a Function,
        node: &'a Node,
        mut arguments: Vec<(&'a str, &'a Attribute)>,
        outer: &Scope<'a>,
        sizes: &Sizes,
    ) -> Result<Vec<Option<Tensor>>> {
        arguments.extend(function.defaults.iter().map(|default| (&*default.name, default)));
        let passed = function.inputs.iter().zip(&node.inputs);
        let tensors =
            passed.filter_map(|(own, given)| Some((&**own, outer.tensors.get(&**given)?.clone()))).collect();
        let mut scope = Scope { tensors, arguments, depth: outer.depth + 1, ..Scope::default() };
        function.nodes.iter().try_for_each(|node| self.node(node, &mut scope, sizes))?;
        Ok(function.outputs.iter().map(|name| scope.tensors.get(&**name).cloned()).collect())
    }

    /// Goes through both branches unless the condition is known.
    fn branches(
        &mut self,
        node: &'a Node,
        scope: &mut Scope<'a>,
        sizes: &Sizes,
    ) -> Result<Vec<Option<Tensor>>> {
        let condition = node.inputs.first().and_then(|name| scope.tensors.get(&**name)?.integers()?.pop());
        let skipped = condition.map(|holds| if holds != 0 { "else_branch" } else { "then_branch" });
        let mut outputs = vec![None; node.outputs.len()];
        scope.depth += 1;
        for branch in node.attributes.iter().filter(|branch| Some(&*branch.name) != skipped) {
            let Some(graph) = branch.graph.as_deref() else { continue };
            self.graph(graph, scope, sizes)?;
            for (output, own) in outputs.iter_mut().zip(&graph.outputs).filter(|(output, _)| output.is_none())
            {
                *output = scope.tensors.get(&*own.name).cloned();
            }
        }
        scope.depth -= 1;
        Ok(outputs)
    }
}

fn declared(declared: &Declared, sizes: &Sizes) -> Option<Tensor> {
    let (element, axes) = declared.tensor()?;
    Tensor::new(element, sizes.shape(&declared.name, axes)?)
}

/// `recorded` is what the model itself says of the first output.
fn judge(step: &Step, recorded: Option<Tensor>, sizes: &Sizes) -> (Outcome, Fate) {
    let mut given =
        (0..step.inputs.len()).filter(|&place| step.is_given(place)).map(|place| step.input(place));
    let is_constant = given.clone().all(|input| input.is_some_and(|input| input.is_constant));
    let inferred = [windows::outcome, products::outcome, attention::outcome, rows::outcome]
        .into_iter()
        .find_map(|outcome| outcome(step))
        .or_else(|| movement::outputs(step).map(Outcome::of_all))
        .or_else(|| elementwise::output(step).map(Outcome::of));
    let Some(mut outcome) = inferred else {
        return match (guessed(step, sizes), recorded) {
            (_, Some(output)) if given.all(|input| input.is_some()) => (Outcome::of(output), Fate::NoKernel),
            (Some(output), None) => (Outcome::of(output), Fate::Guessed),
            (_, None) if given.all(|input| input.is_some()) => (Outcome::of_all(Vec::new()), Fate::Stuck),
            _ => (Outcome::of_all(Vec::new()), Fate::Unreached),
        };
    };
    outcome.outputs.iter_mut().for_each(|output| output.is_constant = is_constant);
    let is_work = !is_constant
        && !movement::VIEWS.contains(&step.operator())
        && outcome.outputs.first().is_some_and(|output| output.is_float() && output.values.is_none());
    let fate = match outcome.obstacle {
        Some(obstacle) => Fate::Unusable(obstacle),
        None if outcome.calls.is_empty() && is_work => Fate::NoKernel,
        None => Fate::Done,
    };
    (outcome, fate)
}

/// The output of an operator whose length depends on the data.
fn guessed(step: &Step, sizes: &Sizes) -> Option<Tensor> {
    let input = step.input(0)?;
    match step.operator() {
        "Range" => input.like(vec![sizes.tokens]),
        "NonZero" => Tensor::new(S64, vec![input.rank() as i64, input.elements()]),
        _ => None,
    }
}
