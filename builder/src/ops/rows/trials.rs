//! The problems on which a row kernel is verified, and their indices.

use std::fmt::Debug;

use kernelpack::{
    ArgMax, DType, Embedding, Gate, Norm, Problem, Quantize, Rope, Scales, Softmax,
    format::{Call, operands, rows::*},
};
use kernelpack_kernels::rows::Layer;
use rand::{RngExt, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::RowLayer;
use crate::{
    Result,
    device::{Device, LaunchBundle},
    operation::{
        Check, Scrutiny,
        draws::{self, Draws},
    },
};

/// The most rows and columns: of rows that share a warp, of those that take a few, and of those that are split.
const SIZES: [[usize; 2]; 3] = [[40, 24], [6, 600], [4, 18_000]];
/// So little shared memory that a short row is too long for it.
const CRAMPED_BYTES: u32 = 1500;

trait AnyProblem: Problem + Debug {}

impl<P: Problem + Debug> AnyProblem for P {}

/// A problem of any layer.
#[derive(Debug)]
pub(super) struct Trial(Box<dyn AnyProblem>);

impl Trial {
    pub fn of(problem: impl Problem + Debug + 'static) -> Self {
        Self(Box::new(problem))
    }
}

// SAFETY: it is one of the runtime's problems.
unsafe impl Problem for Trial {
    fn lower(&self, call: &mut Call) -> kernelpack::Result<()> {
        self.0.lower(call)
    }
}

pub(super) fn verify(
    operation: &RowLayer,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
) -> Result<usize> {
    let [short, middle, long] =
        SIZES.map(|sizes| move |draws: &mut Draws| Some(draw(operation, sizes, draws)));
    if !operation.layer.reduces() {
        return Ok(draws::verify(operation, bundle, device, scrutiny, short)?
            + draws::verify(operation, bundle, device, scrutiny, middle)?);
    }
    let count = draws::verify(operation, bundle, device, Scrutiny { is_thorough: false, ..scrutiny }, long)?;
    let shorter =
        [short, middle].map(|draw| draws::verify_if_legal(operation, bundle, device, scrutiny, draw));
    Ok(count + shorter.into_iter().sum::<Result<usize>>()?)
}

fn draw(&RowLayer { layer, dtype, .. }: &RowLayer, most: [usize; 2], draws: &mut Draws) -> Check<Trial> {
    let (rows, columns, alignment) = (draws.about(most[0]), draws.grains(most[1]), draws.alignment());
    let [input, output, second] = [(); 3].map(|()| columns + draws.grain * draws.pick(&[0, 1, 3]));
    let mut flip = || draws.pick(&[false, true]);
    let [is_cramped, extremes, has_bias, has_residual, has_sum, has_halves] = [(); 6].map(|()| flip());
    let trial = match layer {
        Layer::RmsNorm | Layer::LayerNorm => {
            let norm = if layer == Layer::RmsNorm { Norm::rms } else { Norm::layer }(dtype, rows, columns);
            let norm = norm.leading_dimensions(input, output).residual_leading_dimension(second);
            Trial::of(norm.epsilon(draws.pick(&[1e-5, 0.25])).alignment(alignment))
        }
        Layer::Softmax => Trial::of(
            Softmax::new(dtype, rows, columns).leading_dimensions(input, output).alignment(alignment),
        ),
        Layer::ArgMax => {
            Trial::of(ArgMax::new(dtype, rows, columns).leading_dimension(input).alignment(alignment))
        }
        Layer::Gate => {
            let (new, input): (fn(_, _, _, _) -> _, _) =
                if has_halves { (Gate::halves, input + columns) } else { (Gate::new, input) };
            let gate: Gate = new(dtype, rows, columns, draws.pick(&GATE_ACTIVATIONS));
            Trial::of(gate.leading_dimensions(input, output).alignment(alignment))
        }
        Layer::Embedding => {
            let embedding = Embedding::new(dtype, rows, [draws.about(20), columns]);
            Trial::of(embedding.leading_dimensions(input, output).alignment(alignment))
        }
        Layer::Quantize(to) => {
            let quantize =
                Quantize::new(dtype, rows, columns, to).scales(draws.pick(&[Scales::Rows, Scales::Groups]));
            Trial::of(quantize.leading_dimensions(input, output).alignment(alignment))
        }
        Layer::Rope => Trial::of(draw_rope(dtype, most == SIZES[0], draws).alignment(alignment)),
    };
    let is_norm = matches!(layer, Layer::RmsNorm | Layer::LayerNorm);
    Check {
        // A longer row would always have a NaN.
        extremes: extremes && most == SIZES[0] && matches!(layer, Layer::Softmax | Layer::ArgMax),
        offset: (alignment % 16) as usize / dtype.bytes() as usize,
        shared_bytes: if is_cramped || most == SIZES[2] { CRAMPED_BYTES } else { u32::MAX },
        ..Check::new(trial)
    }
    .with(operands::BIAS, is_norm && has_bias)
    .with(operands::RESIDUAL, is_norm && has_residual)
    .with(operands::SUM, is_norm && has_sum)
}

/// Its caches, and its page table, may end before its tables do, or after them.
fn draw_rope(dtype: DType, is_paged: bool, draws: &mut Draws) -> Rope {
    let (batch, tokens, heads, kv_heads) = (draws.about(4), draws.about(9), draws.about(3), draws.about(2));
    let pairs = draws.grains(20);
    let dim = 2 * pairs + draws.grain * draws.pick(&[0, 0, 1, 2]);
    let rope = Rope::new(dtype, [batch, tokens, heads, dim], [draws.about(20), pairs]);
    let gaps = [(); 2].map(|()| draws.grain * draws.pick(&[0, 1]));
    let rope = rope.token_strides((heads + 2 * kv_heads) * dim + gaps[0], heads * dim + gaps[1]);
    let rope = rope.interleaved(draws.pick(&[false, true])).wide_tables(draws.pick(&[false, true]));
    match is_paged {
        true => rope.paged_cache(kv_heads, [draws.about(16), draws.about(5)], draws.about(5)),
        false if draws.pick(&[false, true]) => rope.cache(kv_heads, draws.about(20)),
        false => rope,
    }
}

/// See [`BuiltIn::indices`](crate::operation::BuiltIn::indices). No two tokens share a slot, where either could win.
pub(super) fn indices(
    layer: Layer,
    call: &Call,
    place: u8,
    rng: Option<&mut ChaCha8Rng>,
) -> Option<Vec<i32>> {
    let count = call.operands[usize::from(place)]?.elements as usize;
    let (limit, run) = match (layer, place) {
        (Layer::Embedding, operands::INDICES) => (ENTRIES, 1),
        (Layer::Rope, operands::INDICES) => (ENTRIES, call.frame.get(SEQUENCE_TOKENS) as usize),
        (Layer::Rope, operands::PAGE_TABLE) => (CACHE_PAGES, count),
        _ => return None,
    };
    let limit = call.frame.get(limit) as i32;
    let Some(rng) = rng else { return Some((0..limit).cycle().take(count).collect()) };
    // No two of a run are the same, unless they are out of range.
    let mut indices = Vec::new();
    while indices.len() < count {
        let mut distinct = Vec::from_iter(0..limit.max(run as i32));
        indices.extend_from_slice(distinct.partial_shuffle(rng, run).0);
    }
    let hostile = [-1, limit, limit.saturating_add(1), i32::MIN, i32::MAX, 1 << 29];
    for index in &mut indices {
        *index =
            hostile.get(rng.random_range(0..4 * hostile.len() as u32) as usize).copied().unwrap_or(*index);
    }
    Some(indices)
}
