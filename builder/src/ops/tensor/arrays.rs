//! A convolution, a pooling or a transform on the user's arrays.

use kernelpack::{
    Plan, Planner, TensorLayout,
    format::{Operand, operands},
};

use super::storage::Storage;
use crate::{
    Error, Result,
    device::{Device, HostBuffer, Launched},
    input::array::Array,
};

/// A call's operands, as they are stored.
#[derive(Clone, Debug)]
pub struct Arrays {
    /// `[N, C, ...]` or `[N, ..., C]`.
    pub input: Array,
    /// A convolution's filters, stored as the input is.
    pub weight: Option<Array>,
    /// `[K]`.
    pub bias: Option<Array>,
    /// Of the output's shape.
    pub residual: Option<Array>,
    /// The tensor of which a convolution writes some channels. Without it the others are 0.
    pub destination: Option<Array>,
    /// The scale of the input, and of the weight.
    pub scales: [Option<f64>; 2],
    /// The shape of the problem's output, channels second, and how it is stored.
    pub output: (Vec<usize>, TensorLayout),
    /// Elements by which every operand lies past an aligned address.
    pub offset: usize,
}

impl Array {
    /// Its shape as problems take it, channels second.
    pub fn tensor_shape(&self, layout: TensorLayout) -> Result<Vec<usize>> {
        let mut shape = self.shape.clone();
        if !(3..=5).contains(&shape.len()) {
            return Err(self.error(format_args!(
                "its shape is {shape:?}; a tensor has two axes and one to three spatial ones"
            )));
        }
        if layout == TensorLayout::Nhwc {
            shape[1..].rotate_right(1);
        }
        Ok(shape)
    }
}

impl Arrays {
    /// The shape in which an output with so many channels is stored.
    fn stored_shape(&self, channels: usize) -> Vec<usize> {
        let (mut shape, layout) = self.output.clone();
        shape[1] = channels;
        if layout == TensorLayout::Nhwc {
            shape[1..].rotate_left(1);
        }
        shape
    }

    /// Runs a plan of the problem, and returns all of the tensor that it writes into.
    pub fn run(&self, device: &Device, planner: Planner, plan: &Plan) -> Result<(Array, Vec<Launched>)> {
        let storage = Storage::new(plan.call())?;
        let [own, whole] =
            [self.output.0[1], storage.output.slice[1]].map(|channels| self.stored_shape(channels));
        if whole.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent)) > Array::MAX_ELEMENTS {
            return Err(Error::input(format!("the output, {whole:?}, has more than 2^30 elements")));
        }
        for (array, needed) in
            [(&self.bias, &self.output.0[1..2]), (&self.residual, &own), (&self.destination, &whole)]
        {
            if let Some(array) = array.as_ref().filter(|array| array.shape != needed) {
                return Err(
                    array.error(format_args!("its shape is {:?}, but must be {needed:?}", array.shape))
                );
            }
        }
        let count = whole.iter().product();
        let zeros = (own != whole).then(|| Array {
            name: "zeros".into(),
            dtype: None,
            shape: whole.clone(),
            values: vec![0.0; count],
        });
        let [input_scale, weight_scale] =
            self.scales.map(|scale| scale.map(|scale| Array::scalar("a scale", scale)));
        let arrays = [
            Some(&self.input),
            self.weight.as_ref(),
            self.destination.as_ref().or(zeros.as_ref()),
            self.bias.as_ref(),
            input_scale.as_ref(),
            weight_scale.as_ref(),
            self.residual.as_ref(),
        ];
        let buffers = plan
            .call()
            .operands
            .into_iter()
            .zip(arrays)
            .map(|(operand, array)| buffer(operand, array, self.offset));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let launches = device.execute(planner, plan, &mut buffers)?;
        let output = buffers[usize::from(operands::OUTPUT)]
            .as_ref()
            .ok_or_else(|| Error::failed("there is no output"))?;
        let values = (0..count).map(|at| output.get(at)).collect();
        Ok((
            Array { name: "the output".into(), dtype: Some(storage.output_type), shape: whole, values },
            launches,
        ))
    }
}

fn buffer(operand: Option<Operand>, array: Option<&Array>, offset: usize) -> Result<Option<HostBuffer>> {
    let Some(array) = array else {
        return Ok(operand
            .filter(|operand| !operand.optional)
            .map(|operand| HostBuffer::poisoned(&operand, offset)));
    };
    let operand = operand.ok_or_else(|| array.error("s32 output is exact, so it takes no bias or scale"))?;
    array.check_fits(operand.dtype)?;
    let mut buffer = HostBuffer::poisoned(&operand, offset);
    array.values.iter().enumerate().for_each(|(at, &value)| buffer.set(at, value));
    Ok(Some(buffer))
}
