//! The small problems on which a configuration is verified.
//!
//! They are as ragged and as misaligned as its guards allow, and just large enough to fill its pipeline, to
//! cross tiles and to split.

use kernelpack::{
    Activation, DType, Gemm, Gpu,
    format::{Call, gemm as var},
};
use kernelpack_kernels::{Recipe, Tile};

use super::Product;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle},
    operation::{Check, Scrutiny},
};

/// For a configuration of another release, whose parameters mean nothing to this one.
const USUAL_BLOCK: Tile = Tile { m: 128, n: 128, k: 64 };
const USUAL_STAGES: u32 = 4;
/// A launch with both whole and split tiles is worth at most this many multiply-adds of emulation.
const MIXED_LAUNCH_PRODUCTS: u64 = 32 << 20;
/// A size that is a multiple of this, and an alignment in bytes, that suit every kernel.
const SMOOTH: usize = 16;

/// A problem, measured in a kernel's tiles.
#[derive(Clone, Copy, Debug)]
struct TiledProblem {
    /// Along m, n and k.
    tiles: [usize; 3],
    batch: usize,
    multiprocessors: u32,
    /// What each size is a multiple of, then the alignment in bytes of A, B and C.
    grains: [usize; 6],
    /// Decides the epilogue.
    turn: usize,
}

struct Verifier<'a> {
    product: Product,
    bundle: &'a LaunchBundle,
    gpu: Gpu,
    block: [usize; 3],
    recipe: Option<Recipe>,
}

/// One problem is enough for launch arguments; a thorough look at a kernel takes three.
pub(super) fn verify(
    product: Product,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
) -> Result<usize> {
    let params = &bundle.configuration.params;
    let config = product.config(params).ok();
    let traits = config.map(|config| config.blueprint.traits());
    let (block, stages) = traits.map_or((USUAL_BLOCK, USUAL_STAGES), |traits| (traits.block, traits.stages));
    let recipe = config
        .map(|config| config.recipe())
        .filter(|recipe| recipe.configuration == bundle.configuration.unverified());
    let block = [block.m, block.n, block.k].map(|size| size as usize);
    let verifier = Verifier { product, bundle, gpu: device.gpu(), block, recipe };

    let first_turn = params
        .bytes()
        .fold(scrutiny.seed as usize % 3600, |turn: usize, byte| (31 * turn + usize::from(byte)) % 3600);
    let trial =
        |tiles, batch, turn| TiledProblem { tiles, batch, multiprocessors: 1, grains: [SMOOTH; 6], turn };
    let deep = verifier.deep(trial([2, 1, stages as usize + 2], 1, first_turn));
    let wide = verifier.shrunk(trial([3, 2, 1], 1, first_turn + 1));
    let batched = verifier.shrunk(trial([1, 1, 2], 2, first_turn + 2));
    let mut trials = match bundle.configuration.launches().count() {
        1 => [wide, deep, batched],
        _ => [deep, wide, batched],
    }
    .into_iter()
    .flatten()
    .collect::<Vec<_>>();
    trials.truncate(if scrutiny.is_thorough { 3 } else { 1 });
    if trials.is_empty() {
        return Err(Error::failed("it is legal for none of the small problems that it could be verified on"));
    }
    for trial in trials.iter().map(|&trial| verifier.roughened(trial)) {
        verifier.check(trial).verify(&product, bundle, device, trial.multiprocessors)?;
    }
    Ok(trials.len())
}

impl Verifier<'_> {
    /// The trial, or else a flatter one that is legal.
    fn shrunk(&self, trial: TiledProblem) -> Option<TiledProblem> {
        let [m, n, k] = trial.tiles;
        let options = [[m, n, k], [1, m.max(n), k], [m.max(n), 1, k], [1, 1, k]];
        options
            .into_iter()
            .map(|tiles| TiledProblem { tiles, ..trial })
            .find(|&trial| self.reach(trial).is_some())
    }

    /// The cheapest trial, at least as deep as `least`, that reaches the most of the configuration.
    fn deep(&self, least: TiledProblem) -> Option<TiledProblem> {
        let mut options = Vec::new();
        for (tiles, multiprocessors) in [(2, 1), (2, 4), (3, 1), (3, 2), (5, 1), (9, 1)] {
            for steps in [0, 9, 17, 33, 65].map(|steps| least.tiles[2].max(steps)) {
                options.extend(self.shrunk(TiledProblem {
                    tiles: [tiles, 1, steps],
                    multiprocessors,
                    ..least
                }));
            }
        }
        let products = |trial: &TiledProblem| {
            trial.tiles.iter().chain(&self.block).map(|&size| size as u64).product::<u64>()
        };
        options.into_iter().min_by_key(|trial| {
            let (launches, is_mixed) = self.reach(*trial).unwrap_or_default();
            (usize::MAX - launches, !is_mixed || products(trial) > MIXED_LAUNCH_PRODUCTS, products(trial))
        })
    }

    /// Lowers each grain as far as the trial still reaches as much. C stays aligned on every other turn, since
    /// that is another path through the epilogue.
    fn roughened(&self, mut trial: TiledProblem) -> TiledProblem {
        let reach = self.reach(trial);
        for knob in 0..trial.grains.len() - trial.turn % 2 {
            let lowered = [1, 2, 4, 8].into_iter().map(|grain| {
                let mut lowered = trial;
                lowered.grains[knob] = grain;
                lowered
            });
            trial = { lowered }.find(|&lowered| self.reach(lowered) >= reach).unwrap_or(trial);
        }
        trial
    }

    /// How many launches really run, and whether one has both whole and split tiles. `None` if it is not legal.
    fn reach(&self, trial: TiledProblem) -> Option<(usize, bool)> {
        let mut gpu = self.gpu;
        gpu.multiprocessors = trial.multiprocessors;
        let (configuration, mut frame) =
            (&self.bundle.configuration, Call::new(&self.check(trial).problem, &gpu).ok()?.frame);
        configuration.admit(&mut frame).then(|| {
            let running =
                configuration.launches().filter(|launch| launch.grid.iter().all(|size| frame.get(*size) > 0));
            let schedule = self.recipe.as_ref().map(|recipe| recipe.schedule(&frame));
            (
                running.count(),
                schedule.is_some_and(|schedule| schedule.whole_tiles > 0 && schedule.split_tiles > 0),
            )
        })
    }

    fn check(&self, TiledProblem { tiles, batch, grains, turn, .. }: TiledProblem) -> Check<Gemm> {
        let Product { dtype, layout } = self.product;
        let [m, n, k] = [0, 1, 2].map(|axis| {
            let block = self.block[axis];
            let short = if tiles[axis] == 1 { 1 } else { block * 3 / 8 };
            // Some kernels take no more than one tile, which may be narrower than a grain.
            multiple_below(tiles[axis] * block - short, grains[axis].min(block), SMOOTH)
        });
        let output = dtype.outputs()[turn % dtype.outputs().len()];
        let columns =
            [if layout.a_transposed() { m } else { k }, if layout.b_transposed() { k } else { n }, n];
        let [lda, ldb, ldc] = [0, 1, 2].map(|matrix| {
            let bytes = [dtype, dtype, output][matrix].bytes() as usize;
            let grain = grains[3 + matrix].div_ceil(bytes);
            multiple_below(columns[matrix] + 2 * grain, grain, SMOOTH / bytes)
        });
        let gemm = Gemm::new(dtype, m, n, k).layout(layout).output(output).batch(batch);
        let [a, b, c] = [3, 4, 5].map(|knob| grains[knob] as u64);
        let gemm = gemm.leading_dimensions(lda, ldb, ldc).alignments(a, b, c);
        Check { seed: turn as u64, ..with_epilogue(gemm, dtype, output, k, turn) }
    }
}

/// The greatest multiple of `grain` up to `most`, but at least one. It is an odd multiple, so no better
/// aligned, unless `grain` is `smooth`.
fn multiple_below(most: usize, grain: usize, smooth: usize) -> usize {
    let grains = (most / grain).max(1);
    grain * if grain < smooth { (grains - 1) | 1 } else { grains }
}

/// Consecutive turns take each part of the epilogue both ways.
fn with_epilogue(gemm: Gemm, input: DType, output: DType, k: usize, turn: usize) -> Check<Gemm> {
    let beta: f64 = [0.0, 1.0, -0.75][turn % 3];
    if output == DType::S32 {
        return Check::new(gemm.alpha([1.0, -3.0][turn / 2 % 2]).beta(beta.round()));
    }
    // Results of about 1 keep an activation from saturating, as results of about 50 do for s8.
    let alpha = if input == DType::S8 { 0.01 } else { 1.5 } / libm::sqrt(k as f64);
    let activation = Activation::ALL[turn * 5 / 2 % Activation::ALL.len()];
    Check { offset: turn % 5 % 2, ..Check::new(gemm.alpha(alpha).beta(beta).activation(activation)) }
        .with(var::BIAS, turn % 4 < 2)
        .with(var::SCALE_A, turn % 3 == 1)
        .with(var::SCALE_B, !turn.is_multiple_of(3))
}
