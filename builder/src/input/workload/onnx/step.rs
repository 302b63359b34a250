//! One node with its inputs, and what it comes to.

use super::{
    proto::{Attribute, Node},
    tensor::Tensor,
};
use crate::input::workload::Entry;

/// With sizes under 2^31, no arithmetic on windows, pads or repeats then overflows.
const MAX_SETTING: i64 = 1 << 24;

pub(super) struct Step<'a> {
    pub node: &'a Node,
    /// `None` for one that is left out or not known.
    pub inputs: Vec<Option<&'a Tensor>>,
    /// With a function's references resolved.
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    /// The version of the standard operators.
    pub version: i64,
}

/// A node's outputs, as far as they are known, and the calls that it makes.
pub(super) struct Outcome {
    pub outputs: Vec<Tensor>,
    pub calls: Vec<Entry>,
    /// What keeps it from being a call, though its operator is one that we have.
    pub obstacle: Option<&'static str>,
}

impl Outcome {
    pub fn of(output: Tensor) -> Self {
        Self::of_all(vec![output])
    }

    pub fn of_all(outputs: Vec<Tensor>) -> Self {
        Self { outputs, calls: Vec::new(), obstacle: None }
    }

    /// Adds a call in the type of `operand`.
    pub fn calling(mut self, operand: &Tensor, mut entry: Entry) -> Self {
        entry.dtype = operand.dtype();
        if entry.dtype.is_none() {
            return self.unusable("in a type that has no kernels");
        }
        self.calls.push(entry);
        self
    }

    pub fn unusable(self, obstacle: &'static str) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }
}

impl<'a> Step<'a> {
    pub fn operator(&self) -> &'a str {
        &self.node.operator
    }

    pub fn input(&self, place: usize) -> Option<&'a Tensor> {
        *self.inputs.get(place)?
    }

    pub fn is_given(&self, place: usize) -> bool {
        self.node.inputs.get(place).is_some_and(|name| !name.is_empty())
    }

    /// `None` unless all are known.
    pub fn all_inputs(&self) -> Option<Vec<&'a Tensor>> {
        self.inputs.iter().copied().collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, attribute)| attribute)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |one| one.integer.clamp(-MAX_SETTING, MAX_SETTING))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.integer(name, 0) != 0
    }

    pub fn text(&self, name: &str) -> &'a [u8] {
        self.attribute(name).map_or(b"", |one| &one.text)
    }

    /// An attribute with `count` numbers that are not negative, which are all `default` without it.
    pub fn each(&self, name: &str, count: usize, default: i64) -> Option<Vec<i64>> {
        let given = self.attribute(name).map(|one| one.integers.clone()).filter(|all| !all.is_empty());
        Some(given.unwrap_or_else(|| vec![default; count]))
            .filter(|all| all.len() == count && all.iter().all(|number| (0..=MAX_SETTING).contains(number)))
    }

    /// A list that older versions have as an attribute, and newer ones as an input. It is empty if it is left out.
    pub fn list(&self, name: &str, place: usize) -> Option<Vec<i64>> {
        match self.attribute(name) {
            Some(attribute) => Some(attribute.integers.clone()),
            None if self.is_given(place) => self.input(place)?.integers(),
            None => Some(Vec::new()),
        }
    }

    /// Such a list of axes of a tensor.
    pub fn axes(&self, place: usize, tensor: &Tensor) -> Option<Vec<usize>> {
        self.list("axes", place)?.into_iter().map(|axis| tensor.axis(axis)).collect()
    }
}
