//! The one runner of a call on the user's arrays.

use std::path::PathBuf;

use kernelpack::{
    DType, Plan, Planner, Problem,
    format::{Call, Operand, operands::OUTPUT},
};

use super::reference::View;
use crate::{
    Error, Result,
    device::{Device, HostBuffer, Launched},
    input::array::Array,
};

/// A call with its operands, as they are stored.
#[derive(Clone, Debug)]
pub struct Arrays {
    pub call: Call,
    /// What the user should know of them.
    pub notes: Vec<String>,
    /// Where the elements go of each operand that has gaps, by its place.
    pub strided: Vec<(u8, View)>,
    /// Those of a user's operation, which its call does not list.
    own_operands: Vec<Operand>,
    /// The name and the bytes of each of its `__constant__` symbols.
    pub constants: Vec<(String, Vec<u8>)>,
    given: Vec<(u8, Array)>,
    /// The place and the shape of each output that is wanted, the main one first.
    outputs: Vec<(u8, Vec<usize>)>,
    /// Where the user wants those after the first.
    pub further_paths: Vec<PathBuf>,
    /// Elements by which every operand lies past an aligned address.
    offset: usize,
}

impl Arrays {
    /// With no operand yet.
    pub fn new(problem: &impl Problem, output_shape: Vec<usize>, offset: usize) -> Result<Self> {
        if output_shape.iter().copied().fold(1, usize::saturating_mul) > Array::MAX_ELEMENTS {
            return Err(Error::input(format!("the output, {output_shape:?}, has more than 2^30 elements")));
        }
        let (notes, strided, own_operands, constants, given, further_paths) = Default::default();
        let (call, outputs) = (super::lower(problem)?, vec![(OUTPUT, output_shape)]);
        Ok(Self { call, notes, strided, own_operands, constants, given, outputs, further_paths, offset })
    }

    /// For a call that lists no operands. The main output is that in this `place`.
    pub fn with_operands(mut self, operands: Vec<Operand>, place: u8) -> Self {
        (self.own_operands, self.outputs[0].0) = (operands, place);
        self
    }

    fn operand(&self, place: u8) -> Option<Operand> {
        let place = usize::from(place);
        self.own_operands.get(place).copied().or_else(|| *self.call.operands.get(place)?)
    }

    /// Adds an operand, if there is one. It must have the `shape`, if there is one.
    pub fn with(
        mut self,
        place: u8,
        array: impl Into<Option<Array>>,
        shape: Option<&[usize]>,
    ) -> Result<Self> {
        let Some(array): Option<Array> = array.into() else { return Ok(self) };
        shape.map_or(Ok(()), |needed| array.require_shape(needed))?;
        let refusal = || match self.call.operands[usize::from(OUTPUT)].map(|output| output.dtype) {
            Some(DType::S32) => array.error("s32 output is exact, so it takes no bias, residual or scale"),
            output => {
                array.error(format_args!("{} output does not take it", output.map_or("this", DType::name)))
            }
        };
        array.check_fits(self.operand(place).ok_or_else(refusal)?.dtype)?;
        self.given.push((place, array));
        Ok(self)
    }

    /// Adds an operand that is one number, if there is one.
    pub fn with_scalar(self, place: u8, name: &str, value: Option<f64>) -> Result<Self> {
        let array = |value| Array { name: name.into(), dtype: None, shape: vec![1], values: vec![value] };
        self.with(place, value.map(array), None)
    }

    /// Asks for a further output, if there is a file to write it to.
    pub fn with_output(mut self, place: u8, shape: &[usize], path: Option<PathBuf>) -> Self {
        self.outputs.extend(path.is_some().then(|| (place, shape.to_vec())));
        self.further_paths.extend(path);
        self
    }

    /// Runs a plan of the call. It returns all of the array that it writes into, and then the further outputs.
    pub fn run(&self, device: &Device, planner: Planner, plan: &Plan) -> Result<(Vec<Array>, Vec<Launched>)> {
        let count =
            if self.own_operands.is_empty() { self.call.operands.len() } else { self.own_operands.len() };
        let mut buffers = (0..count as u8).map(|place| self.buffer(place)).collect::<Result<Vec<_>>>()?;
        let launches = device.execute_with(planner, plan, &mut buffers, &self.constants)?;
        let array = |(place, shape): &(u8, Vec<usize>)| {
            let output = buffers[usize::from(*place)].as_ref().zip(self.operand(*place));
            let (buffer, operand) = output.ok_or_else(|| Error::failed("there is no output"))?;
            let values = self.view(*place, operand.elements).indices().map(|at| buffer.get(at)).collect();
            Ok(Array { name: operand.name.into(), dtype: Some(operand.dtype), shape: shape.clone(), values })
        };
        Ok((self.outputs.iter().map(array).collect::<Result<_>>()?, launches))
    }

    fn view(&self, place: u8, elements: u64) -> View {
        self.strided
            .iter()
            .find(|(own, _)| *own == place)
            .map_or(View::flat(elements as usize), |(_, view)| *view)
    }

    fn buffer(&self, place: u8) -> Result<Option<HostBuffer>> {
        let array = self.given.iter().find(|(own, _)| *own == place).map(|(_, array)| array);
        let is_used = array.is_some() || self.outputs.iter().any(|(own, _)| *own == place);
        let operand = self.operand(place).filter(|one| is_used || !one.optional);
        let Some(operand) = operand else { return Ok(None) };
        if operand.elements > 2 * Array::MAX_ELEMENTS as u64 {
            return Err(Error::input(format!(
                "with its padding, {} has more than 2^31 elements",
                operand.name
            )));
        }
        let mut buffer = HostBuffer::poisoned(&operand, self.offset);
        let values = array.into_iter().flat_map(|array| &array.values);
        self.view(place, operand.elements)
            .indices()
            .zip(values)
            .for_each(|(at, &value)| buffer.set(at, value));
        Ok(Some(buffer))
    }
}
