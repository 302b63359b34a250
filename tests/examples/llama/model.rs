//! A Llama-style model on the GPU, whatever file it came from.

use cudarc::driver::CudaSlice;
use half::{bf16, f16};
use kernelpack_tests::session::Number;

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
    pub end_tokens: Vec<u32>,
}

/// `x W^T + bias`.
pub struct Linear<T> {
    /// `[outputs, inputs]`.
    pub shape: [usize; 2],
    pub weight: CudaSlice<T>,
    pub bias: Option<CudaSlice<T>>,
}

pub struct Layer<T> {
    pub attention_norm: CudaSlice<T>,
    /// The outputs are the queries, the keys and the values, in that order.
    pub qkv: Linear<T>,
    pub attention_output: Linear<T>,
    pub mlp_norm: CudaSlice<T>,
    /// The rows of the two weights alternate, as a gated GEMM takes them.
    pub gate_up: CudaSlice<T>,
    pub down: Linear<T>,
}

pub struct Model<T> {
    pub config: Config,
    /// A row of weights for each token.
    pub embedding: Linear<T>,
    pub layers: Vec<Layer<T>>,
    pub final_norm: CudaSlice<T>,
    /// What gives the logits, unless the embedding does that too.
    pub head: Option<Linear<T>>,
}
