//! A kernel's parameters beside the arguments that a launch passes for them, so that the two cannot
//! drift apart: the generator and the recipe call the same function.

use kernelpack::format::{Argument, Pointer, Value};

use crate::ptx::{Declaration, Param};

#[derive(Default)]
pub struct KernelParameters {
    pub declarations: Vec<Declaration>,
    pub arguments: Vec<Argument>,
}

impl KernelParameters {
    pub fn add(mut self, declaration: Declaration, argument: Argument) -> Self {
        self.declarations.push(declaration);
        self.arguments.push(argument);
        self
    }

    pub fn int(self, parameter: Param<u32>, value: impl Into<Value>) -> Self {
        self.add(parameter.declaration(), Argument::Int32(value.into()))
    }

    pub fn ints<const N: usize>(self, parameters: [Param<u32>; N], values: [impl Into<Value>; N]) -> Self {
        parameters.into_iter().zip(values).fold(self, |all, (parameter, value)| all.int(parameter, value))
    }

    pub fn long(self, parameter: Param<u64>, value: impl Into<Value>) -> Self {
        self.add(parameter.declaration(), Argument::Int64(value.into()))
    }

    /// `None` passes a null pointer.
    pub fn pointer(self, parameter: Param<u64>, pointer: impl Into<Option<Pointer>>) -> Self {
        self.add(parameter.declaration(), pointer.into().map_or(Argument::Int64(0.into()), Argument::Pointer))
    }
}
