//! The small problems on which a configuration is verified.
//!
//! They are as ragged and as misaligned as its guards allow, and just large enough to fill its pipeline, to
//! cross tiles and to split. Three in a row take the three paths through the epilogue.

mod epilogue;

use std::cmp::Reverse;

use kernelpack::{
    Gemm, Gpu, Scales,
    format::{Call, gemm as var, gemm::Variant},
};
use kernelpack_kernels::{Recipe, Tile};

use self::epilogue::{Epilogue, Path};
use super::{Product, quantized};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle},
    operation::{Check, Operation, Scrutiny},
};

/// For a configuration of another release, whose parameters mean nothing to this one.
const USUAL_BLOCK: Tile = Tile { m: 128, n: 128, k: 64 };
const USUAL_STAGES: u32 = 4;
/// A rare kind of split is worth at most this many multiply-adds of emulation.
const RARE_SPLIT_PRODUCTS: u64 = 32 << 20;
/// The parts of a split sum that are added in one go. More need a second level.
const FAN_IN: u64 = 8;
/// A size that is a multiple of this, and an alignment in bytes, that suit every kernel.
const SMOOTH: usize = 16;
/// A multiple of each period with which turns go through their choices.
const TURNS: usize = 3600;

/// A problem, measured in a kernel's tiles.
#[derive(Clone, Copy, Debug)]
struct TiledProblem {
    /// Along m, n and k.
    tiles: [usize; 3],
    batch: usize,
    multiprocessors: u32,
    /// What each size is a multiple of, then the alignment in bytes of A, B and C.
    grains: [usize; 6],
    /// Whether n ends with a tile.
    is_whole_along_n: bool,
    requests: Requests,
    epilogue: Epilogue,
    /// Decides the data.
    turn: usize,
}

/// As in [`Gemm`].
#[derive(Clone, Copy, Debug)]
struct Requests {
    batch_invariant: bool,
    constant_weights: bool,
    fast_accumulation: bool,
    pointer_arrays: bool,
    /// In a product with scales, whether B's may be others than the usual ones.
    any_scales: bool,
}

/// How much of a configuration a legal trial runs.
#[derive(Clone, Copy, Debug, Default)]
struct Reach {
    launches: usize,
    is_split: bool,
    /// Whether one launch has both whole and split tiles.
    is_mixed: bool,
    has_two_levels: bool,
}

struct Verifier<'a> {
    product: Product,
    bundle: &'a LaunchBundle,
    gpu: Gpu,
    block: [usize; 3],
    stages: usize,
    recipe: Option<Recipe>,
    /// That of the kernels, which may be an earlier release's.
    revision: u16,
}

/// One problem is enough for launch arguments; a thorough look at a kernel takes three.
pub(super) fn verify(
    product: Product,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
) -> Result<usize> {
    let verifier = Verifier::new(product, bundle, device.gpu());
    let trials = verifier.trials(scrutiny);
    if trials.is_empty() {
        return Err(Error::failed("it is legal for none of the small problems that it could be verified on"));
    }
    for &trial in &trials {
        verifier.check(trial).verify(&product, bundle, device, trial.multiprocessors)?;
    }
    Ok(trials.len())
}

impl<'a> Verifier<'a> {
    fn new(product: Product, bundle: &'a LaunchBundle, gpu: Gpu) -> Self {
        let config = product.config(&bundle.configuration.params).ok();
        let traits = config.map(|config| config.blueprint.traits());
        let (block, stages) =
            traits.map_or((USUAL_BLOCK, USUAL_STAGES), |traits| (traits.block, traits.stages));
        let recipe = config
            .map(|config| config.recipe())
            .filter(|recipe| recipe.configuration == bundle.configuration.unverified());
        let block = product.output_tile(block);
        let block = [block.m, block.n, block.k].map(|size| size as usize);
        let revision = bundle.contract(product.schema(), product.signature()).revision;
        Self { product, bundle, gpu, block, stages: stages as usize, recipe, revision }
    }

    fn trials(&self, scrutiny: Scrutiny) -> Vec<TiledProblem> {
        let bytes = self.bundle.configuration.params.bytes();
        let turn =
            bytes.fold(scrutiny.seed as usize % TURNS, |turn, byte| (31 * turn + usize::from(byte)) % TURNS);
        let deep = self.deep(self.trial([2, 1, self.stages + 2], 1, turn));
        // A kernel that pairs its tiles gets whole pairs along both axes here, and a lone tile in the batch.
        let wide = self.shrunk(self.trial([3, 2, 1], 1, turn + 1));
        let batched = self.shrunk(self.trial([1, 1, 2], 2, turn + 2));
        let is_split = deep.and_then(|deep| self.reach(deep)).is_some_and(|reach| reach.is_split);
        let trials = if is_split { [deep, wide, batched] } else { [wide, deep, batched] };
        let count = if scrutiny.is_thorough { trials.len() } else { 1 };
        trials.into_iter().flatten().take(count).map(|trial| self.roughened(trial)).collect()
    }

    /// Three turns in a row have each hint both on and off.
    fn trial(&self, tiles: [usize; 3], batch: usize, turn: usize) -> TiledProblem {
        let requests = Requests {
            // It may rule out a split, which the batch is not there to reach.
            batch_invariant: batch > 1 && turn / 4 % 2 == 1 && self.revision >= var::RESIDUAL_REVISION,
            constant_weights: turn % 2 == 1,
            fast_accumulation: turn / 2 % 2 == 1,
            pointer_arrays: turn / 5 % 2 == 1
                && self.revision >= var::INDIRECTION_REVISION
                && self.product.is_plain(),
            any_scales: true,
        };
        let epilogue = Epilogue::draw(self.product, turn).of_revision(self.revision);
        let (multiprocessors, grains) = (1, [SMOOTH; 6]);
        TiledProblem {
            tiles,
            batch,
            multiprocessors,
            grains,
            is_whole_along_n: false,
            requests,
            epilogue,
            turn,
        }
    }

    /// The trial, or else the nearest one that is legal: a flatter one, or one with even tiles for clusters.
    fn shrunk(&self, trial: TiledProblem) -> Option<TiledProblem> {
        let [m, n, k] = trial.tiles;
        let even = [m.next_multiple_of(2), n.next_multiple_of(2), k];
        let shapes = [[m, n, k], [1, m.max(n), k], [m.max(n), 1, k], [1, 1, k], even];
        let mut options = shapes.into_iter().flat_map(|tiles| {
            // A cluster may need a multiprocessor for each of its blocks.
            [1, 2, 8].into_iter().flat_map(move |least| {
                let multiprocessors = trial.multiprocessors.max(least);
                trial.requests.or_others().map(|requests| TiledProblem {
                    tiles,
                    multiprocessors,
                    requests,
                    ..trial
                })
            })
        });
        options.find(|&trial| self.reach(trial).is_some())
    }

    /// The cheapest trial, at least as deep as `least`, that reaches the most of the configuration.
    fn deep(&self, least: TiledProblem) -> Option<TiledProblem> {
        let mut options = Vec::new();
        for (tiles, multiprocessors) in [(2, 1), (2, 4), (3, 1), (3, 2), (5, 1), (9, 1), (2, 20)] {
            for steps in [0, 9, 17, 33, 41, 65].map(|steps| least.tiles[2].max(steps)) {
                options.extend(self.shrunk(TiledProblem {
                    tiles: [tiles, 1, steps],
                    multiprocessors,
                    ..least
                }));
            }
        }
        options.into_iter().min_by_key(|trial| {
            let products: u64 = trial.tiles.iter().chain(&self.block).map(|&size| size as u64).product();
            let Reach { launches, is_split, is_mixed, has_two_levels } =
                self.reach(*trial).unwrap_or_default();
            // A small problem is seldom both, so they take turns to come first.
            let mut rare =
                [is_mixed, has_two_levels].map(|is_reached| is_reached && products <= RARE_SPLIT_PRODUCTS);
            rare.rotate_left(least.turn / 3 % 2);
            (Reverse((launches, is_split, rare)), products)
        })
    }

    /// Lowers each grain as far as the trial still reaches as much, and as its path through the epilogue allows.
    fn roughened(&self, mut trial: TiledProblem) -> TiledProblem {
        let reach = self.reach(trial).unwrap_or_default();
        let reaches_as_much =
            |other: &TiledProblem| self.reach(*other).is_some_and(|other| other.includes(reach));
        let path = trial.epilogue.path;
        if path == Path::StraightLine && trial.tiles[1] == 1 {
            trial = Some(TiledProblem { is_whole_along_n: true, ..trial })
                .filter(reaches_as_much)
                .unwrap_or(trial);
        }
        for knob in 0..trial.grains.len() - usize::from(path != Path::Unaligned) {
            let lowered = [1, 2, 4, 8].into_iter().map(|grain| {
                let mut lowered = trial;
                lowered.grains[knob] = grain;
                lowered
            });
            trial = { lowered }.find(reaches_as_much).unwrap_or(trial);
        }
        trial
    }

    /// `None` if the trial is not legal.
    fn reach(&self, trial: TiledProblem) -> Option<Reach> {
        let mut gpu = self.gpu;
        gpu.multiprocessors = trial.multiprocessors;
        let (configuration, mut frame) =
            (&self.bundle.configuration, Call::new(&self.check(trial).problem, &gpu).ok()?.frame);
        configuration.admit(&mut frame).then_some(())?;
        let running =
            configuration.launches().filter(|launch| launch.grid.iter().all(|size| frame.get(*size) > 0));
        let schedule = self.recipe.as_ref().map(|recipe| recipe.schedule(&frame));
        let split = schedule.filter(|schedule| schedule.split_tiles > 0);
        Some(Reach {
            launches: running.count(),
            // Without a recipe, only its workspace tells.
            is_split: split.is_some() || frame.get(configuration.workspace_bytes) > 0,
            is_mixed: split.is_some_and(|schedule| schedule.whole_tiles > 0),
            has_two_levels: split.is_some_and(|schedule| schedule.splits > FAN_IN),
        })
    }

    /// The m, n and k of a trial.
    fn sizes(&self, TiledProblem { tiles, grains, is_whole_along_n, .. }: TiledProblem) -> [usize; 3] {
        let [m, n, k] = [0, 1, 2].map(|axis| {
            let block = self.block[axis];
            let short = if tiles[axis] == 1 { 1 } else { block * 3 / 8 };
            // Some kernels take no more than one tile, which may be narrower than a grain.
            let grain = grains[axis].min(block);
            let size = multiple_below(tiles[axis] * block - short, grain, SMOOTH);
            // Rounding down must not lose a narrow last tile.
            size.max(((tiles[axis] - 1) * block + 1).next_multiple_of(grain))
        });
        // A second block of B's scales needs more columns than a few narrow tiles have.
        let more_n = if self.product.variant == Variant::BlockScaled { Scales::BLOCK } else { 0 };
        [m, more_n + if is_whole_along_n { tiles[1] * self.block[1] } else { n }, k]
    }

    /// The problem with what its variant leaves open, and its k: the next that is valid.
    fn of_variant(&self, trial: TiledProblem, [m, n, k]: [usize; 3]) -> (Gemm, usize) {
        use Scales::*;
        fn in_turn<T: Copy>(turn: usize, choices: &[T]) -> T {
            choices[turn % choices.len()]
        }
        let (TiledProblem { batch, turn, requests, .. }, usual) = (trial, self.product.of_sizes([m, n, k]));
        // The most groups take a second turn of the search for a tile's.
        let groups = in_turn(turn, &[3, 1, 7, 150, 2]);
        let gemm = match self.product.variant {
            Variant::Plain | Variant::Gated => usual.batch(batch),
            Variant::Scaled => usual.batch(batch).scales(
                in_turn(turn, &[Rows, Rows, Rows, Tensor]),
                in_turn(turn, &[Rows, Rows, Tensor, Rows, Rows]),
            ),
            Variant::BlockScaled => {
                let [a, b] = in_turn(
                    turn,
                    &[[Groups, Blocks], [Groups, Groups], [Rows, Blocks], [Blocks, Rows], [Groups, Tensor]],
                );
                usual.batch(batch).scales(a, if requests.any_scales { b } else { Blocks })
            }
            Variant::Grouped => usual.grouped(groups),
            Variant::Quantized(format) => {
                let quantization =
                    quantized::with_groups_of(format, in_turn(turn, &[32, 128, 96, k.next_multiple_of(8)]));
                let k = k.next_multiple_of(quantization.group_size());
                let gemm = Gemm::new(self.product.dtype, m, n, k).quantized(quantization);
                return (if turn / 2 % 2 == 1 { gemm.grouped(groups) } else { gemm }, k);
            }
        };
        (gemm, k)
    }

    fn check(&self, trial: TiledProblem) -> Check<Gemm> {
        let TiledProblem { grains, requests, epilogue, turn, .. } = trial;
        let (Product { dtype, layout, .. }, [m, n, k]) = (self.product, self.sizes(trial));
        let (gemm, k) = self.of_variant(trial, [m, n, k]);
        let columns =
            [if layout.a_transposed() { m } else { k }, if layout.b_transposed() { k } else { n }, n];
        let [lda, ldb, ldc] = [0, 1, 2].map(|matrix| {
            let bytes = [dtype, dtype, epilogue.output][matrix].bytes() as usize;
            let grain = grains[3 + matrix].div_ceil(bytes);
            multiple_below(columns[matrix] + 2 * grain, grain, SMOOTH / bytes)
        });
        let [a, b, c] = [3, 4, 5].map(|knob| grains[knob] as u64);
        let gemm = gemm
            .leading_dimensions(lda, ldb, ldc)
            .alignments(a, b, c)
            .batch_invariant(requests.batch_invariant)
            .constant_weights(requests.constant_weights)
            .fast_accumulation(requests.fast_accumulation);
        // SAFETY: a check makes the arrays itself, with the addresses of its own matrices.
        let gemm = if requests.pointer_arrays { unsafe { gemm.pointer_arrays() } } else { gemm };
        Check { seed: turn as u64, ..epilogue.check(gemm, dtype, [m, n, k], ldc) }
    }
}

impl Requests {
    /// These, and then what a configuration that refuses them may take: some are legal only with a hint.
    fn or_others(self) -> [Self; 5] {
        let strided = Self { pointer_arrays: false, any_scales: false, ..self };
        let lenient = Self { batch_invariant: false, ..strided };
        let fast = Self { fast_accumulation: true, ..lenient };
        [self, strided, lenient, fast, Self { constant_weights: !self.constant_weights, ..fast }]
    }
}

impl Reach {
    fn includes(self, other: Self) -> bool {
        self.launches >= other.launches
            && self.is_split >= other.is_split
            && self.is_mixed >= other.is_mixed
            && self.has_two_levels >= other.has_two_levels
    }
}

/// The greatest multiple of `grain` up to `most`, but at least one. It is an odd multiple, so no better
/// aligned, unless `grain` is `smooth`.
fn multiple_below(most: usize, grain: usize, smooth: usize) -> usize {
    let grains = (most / grain).max(1);
    grain * if grain < smooth { (grains - 1) | 1 } else { grains }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kernelpack::{
        Activation, Capability, DType, Layout,
        format::{Expr, Var},
    };
    use kernelpack_kernels::gemm::Config;

    use super::*;

    const A100: Gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
    const F16: Product = Product::plain(DType::F16, Layout::NT);

    fn general(product: Product) -> LaunchBundle {
        LaunchBundle::generate(&Config::plain(product.general(&A100)).recipe())
    }

    /// The three problems of a thorough look, for each of many seeds.
    fn looks(verifier: &Verifier) -> Vec<Vec<(Check<Gemm>, Call)>> {
        let lowered =
            |trial| (verifier.check(trial), Call::new(&verifier.check(trial).problem, &A100).unwrap());
        let look =
            |seed| verifier.trials(Scrutiny { is_thorough: true, seed }).into_iter().map(lowered).collect();
        (0..48).map(look).collect()
    }

    fn values(look: &[(Check<Gemm>, Call)], var: Var) -> Vec<i64> {
        BTreeSet::from_iter(look.iter().map(|(_, call)| call.frame.get(var))).into_iter().collect()
    }

    #[test]
    fn a_thorough_look_takes_each_path_through_the_epilogue_and_every_addend() {
        let bundle = general(F16);
        let verifier = Verifier::new(F16, &bundle, A100);
        let path = |(check, call): &(Check<Gemm>, Call)| {
            let get = |var| call.frame.get(var) as usize;
            let is_common = get(var::OUTPUT_TYPE) == DType::F16 as usize
                && Epilogue::COMMON_ACTIVATIONS.contains(&Activation::ALL[get(var::ACTIVATION)])
                && check.offset == 0
                && (!check.optional[usize::from(var::RESIDUAL)] || get(var::LD_RESIDUAL).is_multiple_of(8));
            match get(var::ALIGN_C) {
                16 if is_common && get(var::N) >= verifier.block[1] => Path::StraightLine,
                16 => Path::Rolled,
                _ => Path::Unaligned,
            }
        };
        let has_all = |(check, call): &(Check<Gemm>, Call)| {
            [var::BIAS, var::ROW_BIAS, var::RESIDUAL].iter().all(|&place| check.optional[usize::from(place)])
                && call.scalars[usize::from(var::BETA)] != 0.0
        };
        let looks = looks(&verifier);
        for look in &looks {
            let paths = Vec::from_iter(look.iter().map(path));
            assert!(
                [Path::StraightLine, Path::Rolled, Path::Unaligned].iter().all(|path| paths.contains(path))
            );
            assert!(look.iter().any(has_all));
            assert_eq!(values(look, var::HAS_CONSTANT_WEIGHTS), [0, 1]);
        }
        let all = looks.concat();
        assert_eq!(values(&all, var::ACTIVATION).len(), Activation::ALL.len());
        assert_eq!(values(&all, var::BIAS_TYPE), [DType::F16 as i64, DType::F32 as i64]);
        assert_eq!(values(&all, var::IS_BATCH_INVARIANT), [0, 1]);
        assert_eq!(values(&all, var::HAS_POINTER_ARRAYS), [0, 1]);
        let factors = all.iter().filter_map(|(_, call)| call.operands[usize::from(var::DEVICE_FACTORS[0])]);
        assert_eq!(BTreeSet::from_iter(factors.map(|one| one.dtype)), [DType::F16, DType::F32].into());
    }

    #[test]
    fn fast_accumulation_is_tried_both_ways_unless_a_configuration_needs_it() {
        let (product, mut bundle) = (Product { dtype: DType::E4m3, ..F16 }, general(F16));
        for expected in [&[0, 1][..], &[1]] {
            for look in looks(&Verifier::new(product, &bundle, A100)) {
                assert_eq!((look.len(), &values(&look, var::HAS_FAST_ACCUMULATION)[..]), (3, expected));
            }
            bundle.configuration.guards.push(Expr::from(var::HAS_FAST_ACCUMULATION));
        }
    }

    #[test]
    fn kernels_of_the_first_revision_get_nothing_that_came_later() {
        let (mut bundle, mut contract) = (general(F16), var::SCHEMA.contract());
        contract.revision = 1;
        bundle.contracts = vec![(F16.signature().into(), contract)];
        for (check, call) in looks(&Verifier::new(F16, &bundle, A100)).concat() {
            assert!(call.revision == 1 && !check.optional[usize::from(var::RESIDUAL)..].contains(&true));
        }
    }

    #[test]
    fn narrow_and_odd_tiles_are_crossed() {
        let bundle = general(F16);
        for side in (8..=256).step_by(8) {
            let verifier = Verifier { block: [side, side, 64], ..Verifier::new(F16, &bundle, A100) };
            for (tiles, grain) in
                [1, 2, 3].into_iter().flat_map(|tiles| [1, 8, 16].map(|grain| (tiles, grain)))
            {
                let trial = TiledProblem { grains: [grain; 6], ..verifier.trial([tiles; 3], 1, 0) };
                assert_eq!(verifier.sizes(trial)[0].div_ceil(side), tiles, "{side} in grains of {grain}");
            }
        }
    }

    #[test]
    fn a_small_tile_is_split_beyond_the_fan_in_and_beside_whole_ones() {
        let splits = F16.space(&A100).into_iter().flat_map(|kernel| F16.family(&kernel, &A100));
        let small = splits.filter(|one| one.recipe.configuration.params.contains("split=fill"));
        let products = |Tile { m, n, k }| m * n * k;
        let smallest = small.min_by_key(|one| one.traits.map(|traits| products(traits.block))).unwrap();
        let bundle = LaunchBundle::generate(&smallest.recipe);
        let verifier = Verifier::new(F16, &bundle, A100);
        let first = |seed| verifier.reach(verifier.trials(Scrutiny { is_thorough: false, seed })[0]).unwrap();
        let reached = Vec::from_iter((0..12).map(first));
        assert!(reached.iter().all(|reach| reach.is_split));
        assert!(
            reached.iter().any(|reach| reach.has_two_levels) && reached.iter().any(|reach| reach.is_mixed)
        );
    }
}
