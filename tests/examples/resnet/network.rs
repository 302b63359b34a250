//! A list of layers on the GPU. Each is planned once, and then only launched.

use cudarc::driver::CudaSlice;
use kernelpack::{
    Activation, Conv, Plan, Pool, TensorLayout,
    cudarc_0_19::{Operands, PreparedConv},
};
use kernelpack_tests::session::{Number, Result, Session};

use crate::checkpoint::Filters;

/// A tensor of the network: its input, or a layer's output.
#[derive(Clone, Copy)]
pub struct Tensor(usize);

/// What a convolution does besides applying its filters.
#[derive(Clone, Copy)]
pub struct Fused {
    pub stride: usize,
    pub residual: Option<Tensor>,
    pub activation: Activation,
}

enum Operation<T> {
    Conv { conv: PreparedConv, weights: CudaSlice<T>, bias: CudaSlice<T>, residual: Option<Tensor> },
    Pool(Plan),
}

pub struct Layer<T> {
    pub name: String,
    pub output_shape: Vec<usize>,
    input: Tensor,
    operation: Operation<T>,
}

impl<T> Layer<T> {
    pub fn plan(&self) -> &Plan {
        match &self.operation {
            Operation::Conv { conv, .. } => conv.plan(),
            Operation::Pool(plan) => plan,
        }
    }
}

pub struct Network<'a, T> {
    session: &'a Session,
    pub layout: TensorLayout,
    input_shape: Vec<usize>,
    pub layers: Vec<Layer<T>>,
    /// The input, and then each layer's output.
    tensors: Vec<CudaSlice<T>>,
}

impl<'a, T: Number> Network<'a, T> {
    pub const INPUT: Tensor = Tensor(0);

    /// With no layers yet, and an input as PyTorch stores it.
    pub fn new(session: &'a Session, layout: TensorLayout, input: &[f32], shape: &[usize]) -> Result<Self> {
        let tensors = vec![session.upload(input, shape, layout)?];
        Ok(Self { session, layout, input_shape: shape.to_vec(), layers: Vec::new(), tensors })
    }

    pub fn shape(&self, tensor: Tensor) -> &[usize] {
        tensor.0.checked_sub(1).map_or(&self.input_shape, |layer| &self.layers[layer].output_shape)
    }

    /// Adds a convolution that is padded to keep the size at stride 1.
    pub fn conv(&mut self, name: &str, input: Tensor, filters: &Filters, fused: Fused) -> Result<Tensor> {
        let Fused { stride, residual, activation } = fused;
        let conv = Conv::new(T::DTYPE, self.layout, self.shape(input), &filters.shape)
            .stride(&[stride])
            .padding(&[filters.shape[2] / 2, filters.shape[3] / 2])
            .activation(activation);
        let shape = conv.output_shape()?;
        if let Some(other) = residual.map(|residual| self.shape(residual)).filter(|other| *other != shape) {
            return Err(format!("`{name}` gives the shape {shape:?}, but its shortcut {other:?}").into());
        }
        let Session { kernels, stream } = self.session;
        let weights = self.session.upload(&filters.weights, &filters.shape, self.layout)?;
        let bias = self.session.upload(&filters.bias, &[1, filters.bias.len(), 1], self.layout)?;
        let conv =
            kernels.prepare_conv(stream, &conv, &weights).map_err(|error| format!("`{name}`: {error}"))?;
        self.add(name, input, shape, Operation::Conv { conv, weights, bias, residual })
    }

    /// Adds a pooling that was described for the shape of `input`.
    pub fn pool(&mut self, name: &str, input: Tensor, pool: Pool) -> Result<Tensor> {
        self.add(name, input, pool.output_shape()?, Operation::Pool(self.session.kernels.plan(&pool)?))
    }

    fn add(
        &mut self,
        name: &str,
        input: Tensor,
        output_shape: Vec<usize>,
        operation: Operation<T>,
    ) -> Result<Tensor> {
        self.tensors.push(self.session.stream.alloc_zeros(output_shape.iter().product())?);
        self.layers.push(Layer { name: name.to_owned(), output_shape, input, operation });
        Ok(Tensor(self.layers.len()))
    }

    /// Runs all layers so many times, and gives the least time of each in milliseconds.
    pub fn run(&mut self, runs: u32) -> Result<Vec<f32>> {
        let Session { kernels, stream } = self.session;
        let mut workspace = self.session.workspace(self.layers.iter().map(Layer::plan))?;
        self.session.time(runs, self.layers.len(), |index| {
            let (layer, (earlier, later)) = (&self.layers[index], self.tensors.split_at_mut(index + 1));
            let (input, output) = (&earlier[layer.input.0], &mut later[0]);
            Ok(match &layer.operation {
                Operation::Conv { conv, weights, bias, residual } => {
                    let mut operands = Operands::new(input, weights, output).bias(bias);
                    if let Some(residual) = residual {
                        operands = operands.residual(&earlier[residual.0]);
                    }
                    kernels.launch_conv(stream, conv, operands.workspace(&mut workspace))
                }
                Operation::Pool(plan) => kernels.launch(stream, plan, Operands::unary(input, output)),
            }?)
        })
    }

    pub fn download(&self, tensor: Tensor) -> Result<Vec<f32>> {
        self.session.download(&self.tensors[tensor.0], self.shape(tensor), self.layout)
    }
}
