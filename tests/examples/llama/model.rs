//! A Llama-style model on the GPU, whatever file it came from.

use std::sync::Arc;

use cudarc::driver::CudaSlice;
use half::{bf16, f16};
use kernelpack::{DType, Quantization};
use kernelpack_tests::session::{Number, Result};

/// The type of a model's weights, activations and cache.
pub trait Float: Number {
    fn nearest(value: f32) -> Self;
}

impl Float for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

/// The values that a file stores as bf16, f16 or else f32, rounded to `T`.
pub fn decode<T: Float>(bytes: &[u8], stored: DType) -> Vec<T> {
    fn each<T: Float, const N: usize>(bytes: &[u8], element: impl Fn([u8; N]) -> f32) -> Vec<T> {
        bytes.as_chunks().0.iter().map(|bytes| T::nearest(element(*bytes))).collect()
    }
    match stored {
        DType::Bf16 => each(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        DType::F16 => each(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
        _ => each(bytes, f32::from_le_bytes),
    }
}

/// All about a model but its weights.
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    /// The width of the gate, and that of what it gates.
    pub intermediate: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// The most tokens in a text.
    pub context: usize,
    /// How many keys a query sees, unless it sees all before it.
    pub window: Option<usize>,
    pub norm_epsilon: f64,
    /// Radians from one position to the next, for each pair of a head's values.
    pub rope_frequencies: Vec<f64>,
    /// Whether such a pair is two neighbours, and not one value of each half.
    pub has_interleaved_pairs: bool,
    pub end_tokens: Vec<u32>,
}

pub enum Weight<T> {
    Plain(Arc<CudaSlice<T>>),
    Quantized(Quantization, CudaSlice<u32>),
}

/// `x W^T + bias`.
pub struct Linear<T> {
    /// `[outputs, inputs]`.
    pub shape: [usize; 2],
    pub weight: Weight<T>,
    pub bias: Option<CudaSlice<T>>,
}

/// The first half of a feed-forward block.
pub enum GateUp<T> {
    /// The rows of the two weights alternate, as a gated GEMM takes them.
    Interleaved(CudaSlice<T>),
    /// The outputs are the gate's, and then those that it gates.
    Stacked(Vec<Linear<T>>),
}

/// A row of values for each token.
pub enum Table<T> {
    Device(Arc<CudaSlice<T>>),
    /// A quantised table stays on the host, which expands only the rows that are asked for.
    Host(Box<dyn Fn(usize) -> Result<Vec<T>>>),
}

pub struct Layer<T> {
    pub attention_norm: CudaSlice<T>,
    /// The outputs are the queries, the keys and the values, in that order. It is one layer, unless their formats differ.
    pub qkv: Vec<Linear<T>>,
    pub attention_output: Linear<T>,
    pub mlp_norm: CudaSlice<T>,
    pub gate_up: GateUp<T>,
    pub down: Linear<T>,
}

pub struct Model<T> {
    pub config: Config,
    pub embedding: Table<T>,
    pub layers: Vec<Layer<T>>,
    pub final_norm: CudaSlice<T>,
    /// What gives the logits.
    pub head: Linear<T>,
}
