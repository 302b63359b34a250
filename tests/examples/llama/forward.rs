//! One pass through the model: from some tokens to the likeliest next one.

use std::slice;

use cudarc::driver::CudaSlice;
use kernelpack::{
    Activation, ArgMax, Attention, DType, Embedding, Gate, Gemm, Layout, Norm, Problem, Rope,
    cudarc_0_19::Operands,
};
use kernelpack_tests::session::{Result, Session};

use crate::model::{Config, Float, GateUp, Linear, Model, Table, Weight};

/// All that a pass reads and writes beside the weights. Its place in the text is here too, on the device, so the
/// same launches serve any place.
pub struct State<T> {
    /// The tokens to read. The pass leaves its choice in the first.
    pub tokens: CudaSlice<i32>,
    pub positions: CudaSlice<i32>,
    /// The length of the text with those tokens.
    pub length: CudaSlice<i32>,
    pub logits: CudaSlice<f32>,
    /// The most tokens in a text.
    capacity: usize,
    /// Each layer's keys and values.
    caches: Vec<[CudaSlice<T>; 2]>,
    cos: CudaSlice<f32>,
    sin: CudaSlice<f32>,
    activations: Activations<T>,
    workspace: CudaSlice<u8>,
}

/// Each has a row for each token of a pass. All layers use the same.
struct Activations<T> {
    /// The residual stream in front of a layer, and between its two blocks.
    stream: [CudaSlice<T>; 2],
    /// What the last block adds to that. The next norm does the adding.
    update: CudaSlice<T>,
    normed: CudaSlice<T>,
    qkv: CudaSlice<T>,
    queries: CudaSlice<T>,
    attended: CudaSlice<T>,
    gate_up: CudaSlice<T>,
    gated: CudaSlice<T>,
}

impl<T: Float> State<T> {
    /// For passes of up to `rows` tokens.
    pub fn new(session: &Session, model: &Model<T>, rows: usize, capacity: usize) -> Result<Self> {
        let (stream, config) = (&session.stream, &model.config);
        let (queries, keys) = (config.heads * config.head_size, config.kv_heads * config.head_size);
        let matrix = |columns: usize| stream.alloc_zeros(rows * columns);
        let is_stacked = model.layers.iter().any(|layer| matches!(layer.gate_up, GateUp::Stacked(_)));
        let cache = || stream.alloc_zeros(capacity * keys);
        // Angles are taken in f64, since an f32 has few bits left for the fraction of a late one.
        let table = |function: fn(f64) -> f64| {
            let row = |position| {
                config.rope_frequencies.iter().map(move |step| function(step * position as f64) as f32)
            };
            stream.clone_htod(&(0..capacity).flat_map(row).collect::<Vec<_>>())
        };
        Ok(Self {
            tokens: stream.alloc_zeros(rows)?,
            positions: stream.alloc_zeros(rows)?,
            length: stream.alloc_zeros(1)?,
            logits: stream.alloc_zeros(config.vocabulary)?,
            capacity,
            caches: model.layers.iter().map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            cos: table(f64::cos)?,
            sin: table(f64::sin)?,
            activations: Activations {
                stream: [matrix(config.hidden)?, matrix(config.hidden)?],
                update: matrix(config.hidden)?,
                normed: matrix(config.hidden)?,
                qkv: matrix(queries + 2 * keys)?,
                queries: matrix(queries)?,
                attended: matrix(queries)?,
                gate_up: matrix(if is_stacked { 2 * config.intermediate } else { 1 })?,
                gated: matrix(config.intermediate)?,
            },
            workspace: stream.alloc_zeros(Gemm::DEFAULT_WORKSPACE_BYTES)?,
        })
    }

    /// Gives the next pass its tokens' rows, if their table is on the host. Otherwise the pass looks them up itself.
    pub fn embed(&mut self, session: &Session, model: &Model<T>, tokens: &[u32]) -> Result<()> {
        let Table::Host(row) = &model.embedding else { return Ok(()) };
        let rows = tokens.iter().map(|token| row(*token as usize)).collect::<Result<Vec<_>>>()?;
        Ok(session.stream.memcpy_htod(&rows.concat(), &mut self.activations.stream[0])?)
    }
}

/// Queues a pass over the first `rows` tokens of the state.
pub fn forward<T: Float>(
    session: &Session,
    model: &Model<T>,
    state: &mut State<T>,
    rows: usize,
) -> Result<()> {
    let Config { vocabulary, hidden, intermediate, heads, kv_heads, head_size, window, .. } = model.config;
    let State { tokens, positions, length, logits, capacity, caches, cos, sin, activations, workspace } =
        state;
    let Activations { stream: [before, between], update, normed, qkv, queries, attended, gate_up, gated } =
        activations;
    let mut queue = Queue { session, workspace };

    let embedding = Embedding::new(T::DTYPE, rows, [vocabulary, hidden]);
    let norm = |rows| Norm::rms(T::DTYPE, rows, hidden).epsilon(model.config.norm_epsilon);
    let rope = Rope::new(T::DTYPE, [1, rows, heads, head_size], [*capacity, head_size / 2])
        .interleaved(model.config.has_interleaved_pairs)
        .cache(kv_heads, *capacity);
    let attention =
        Attention::new(T::DTYPE, 1, rows, *capacity, heads, head_size).kv_heads(kv_heads).causal();
    let attention = window.map_or(attention, |keys| attention.window(keys));
    let swiglu =
        Gemm::new(T::DTYPE, rows, intermediate, hidden).gated(Activation::Silu).constant_weights(true);

    if let Table::Device(table) = &model.embedding {
        queue.run(embedding, Operands::unary(&**table, before).ids(tokens))?;
    }
    for (index, (layer, [keys, values])) in model.layers.iter().zip(caches).enumerate() {
        let operands = match index {
            0 => Operands::new(before, &layer.attention_norm, normed),
            _ => Operands::new(update, &layer.attention_norm, normed).residual(between).sum(before),
        };
        queue.run(norm(rows), operands)?;
        queue.linear(rows, normed, &layer.qkv, qkv)?;
        queue.run(rope, Operands::unary(qkv, queries).rotation(cos, sin, positions).caches(keys, values))?;
        queue.run(attention, Operands::attention(queries, keys, values, attended).kv_lengths(length))?;
        queue.linear(rows, attended, slice::from_ref(&layer.attention_output), update)?;

        queue
            .run(norm(rows), Operands::new(update, &layer.mlp_norm, normed).residual(before).sum(between))?;
        match &layer.gate_up {
            GateUp::Interleaved(weight) => queue.run(swiglu, Operands::new(normed, weight, gated))?,
            GateUp::Stacked(parts) => {
                queue.linear(rows, normed, parts, gate_up)?;
                queue.run(
                    Gate::halves(T::DTYPE, rows, intermediate, Activation::Silu),
                    Operands::unary(gate_up, gated),
                )?;
            }
        }
        queue.linear(rows, gated, slice::from_ref(&layer.down), update)?;
    }

    // Only the last token needs logits.
    let [update, between] = [update, between].map(|matrix| matrix.slice((rows - 1) * hidden..));
    queue.run(norm(1), Operands::new(&update, &model.final_norm, normed).residual(&between))?;
    queue.linear(1, normed, slice::from_ref(&model.head), logits)?;
    queue.run(ArgMax::new(DType::F32, 1, vocabulary), Operands::unary(logits, tokens))
}

struct Queue<'a> {
    session: &'a Session,
    workspace: &'a mut CudaSlice<u8>,
}

impl Queue<'_> {
    /// With a workspace it allocates nothing, so a graph can capture it.
    fn run<'a>(&'a mut self, problem: impl Problem + Clone, operands: Operands<'a>) -> Result<()> {
        let Session { kernels, stream } = self.session;
        Ok(kernels.run(stream, &problem, operands.workspace(self.workspace))?)
    }

    /// The outputs of the parts stand side by side.
    fn linear<T: Float, Out: Float>(
        &mut self,
        rows: usize,
        input: &CudaSlice<T>,
        parts: &[Linear<T>],
        output: &mut CudaSlice<Out>,
    ) -> Result<()> {
        let (width, mut first) = (parts.iter().map(|part| part.shape[0]).sum(), 0);
        for &Linear { shape: [outputs, inputs], ref weight, ref bias } in parts {
            let gemm = Gemm::new(T::DTYPE, rows, outputs, inputs)
                .layout(Layout::NT)
                .leading_dimensions(inputs, inputs, width)
                .output(Out::DTYPE)
                .constant_weights(true);
            let mut columns = output.slice_mut(first..);
            let (gemm, mut operands) = match weight {
                Weight::Plain(values) => (gemm, Operands::new(input, &**values, &mut columns)),
                Weight::Quantized(format, words) => {
                    (gemm.quantized(*format), Operands::new(input, words, &mut columns))
                }
            };
            if let Some(bias) = bias {
                operands = operands.bias(bias);
            }
            self.run(gemm, operands)?;
            first += outputs;
        }
        Ok(())
    }
}
