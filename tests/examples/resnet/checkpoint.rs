//! Reads a ResNet's tensors, by the names that torchvision and timm give them.

use std::collections::BTreeSet;

use half::{bf16, f16};
use kernelpack_tests::session::Result;
use safetensors::{Dtype, SafeTensors};

/// PyTorch's default, which a checkpoint does not record.
const BATCH_NORM_EPSILON: f32 = 1e-5;

/// A convolution's parameters.
pub struct Filters {
    /// `[K, C / groups, height, width]`.
    pub shape: Vec<usize>,
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

/// A safetensors file.
pub struct Checkpoint<'a> {
    tensors: SafeTensors<'a>,
    unread: BTreeSet<String>,
}

impl<'a> Checkpoint<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let tensors =
            SafeTensors::deserialize(bytes).map_err(|error| format!("not a safetensors file: {error}"))?;
        let needed = tensors.names().into_iter().filter(|name| !name.ends_with(".num_batches_tracked"));
        Ok(Self { unread: needed.map(str::to_owned).collect(), tensors })
    }

    pub fn has(&self, module: &str) -> bool {
        self.tensors.tensor(&format!("{module}.weight")).is_ok()
    }

    /// A convolution with the batch norm that follows it folded in.
    pub fn folded(&mut self, conv: &str, norm: &str) -> Result<Filters> {
        let (shape, mut weights) = self.take(&format!("{conv}.weight"), 4)?;
        let [scale, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.vector(&format!("{norm}.{part}"), shape[0]));
        let (scale, mut bias, mean, variance) = (scale?, shift?, mean?, variance?);
        for (filter, weights) in weights.chunks_mut(shape[1..].iter().product()).enumerate() {
            let factor = scale[filter] / (variance[filter] + BATCH_NORM_EPSILON).sqrt();
            weights.iter_mut().for_each(|weight| *weight *= factor);
            bias[filter] -= mean[filter] * factor;
        }
        Ok(Filters { shape, weights, bias })
    }

    /// A linear layer, as a 1x1 convolution.
    pub fn linear(&mut self, module: &str) -> Result<Filters> {
        let (shape, weights) = self.take(&format!("{module}.weight"), 2)?;
        let bias = self.vector(&format!("{module}.bias"), shape[0])?;
        Ok(Filters { shape: vec![shape[0], shape[1], 1, 1], weights, bias })
    }

    /// Fails if a tensor is left over: without its layer, the logits would be wrong.
    pub fn finish(self) -> Result<()> {
        self.unread.first().map_or(Ok(()), |name| Err(format!("a standard ResNet has no `{name}`").into()))
    }

    fn vector(&mut self, name: &str, length: usize) -> Result<Vec<f32>> {
        match self.take(name, 1)? {
            (_, values) if values.len() == length => Ok(values),
            (shape, _) => Err(format!("`{name}` has the shape {shape:?}, not [{length}]").into()),
        }
    }

    fn take(&mut self, name: &str, rank: usize) -> Result<(Vec<usize>, Vec<f32>)> {
        let tensor = self.tensors.tensor(name).map_err(|_| format!("`{name}` is missing"))?;
        let (shape, bytes) = (tensor.shape().to_vec(), tensor.data());
        if shape.len() != rank || shape.contains(&0) {
            return Err(
                format!("`{name}` has the shape {shape:?}; expected {rank} extents, none of them 0").into()
            );
        }
        let values = match tensor.dtype() {
            Dtype::F32 => decode(bytes, f32::from_le_bytes),
            Dtype::F16 => decode(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => decode(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            other => return Err(format!("`{name}` has the type {other}; expected F32, F16 or BF16").into()),
        };
        self.unread.remove(name);
        Ok((shape, values))
    }
}

fn decode<const N: usize>(bytes: &[u8], element: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(element).collect()
}
