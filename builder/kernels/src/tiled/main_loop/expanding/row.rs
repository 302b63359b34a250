//! One row of A times quantised weights, on `mma.sync`, in half the instructions that expanding the weights takes.
//!
//! The instruction has room for eight rows. Here each of those is one *run* of 32 terms, and zeros elsewhere, so a warp's
//! K step of 256 leaves each run's sum apart. The tensor cores can then multiply bare levels, and the factors are applied
//! to the sums: `Σ a (level · scale + addend) = scale · Σ a level + addend · Σ a`. All of that is in `f32`.

use std::cell::RefCell;

use kernelpack::{
    DType, Gpu, WeightFormat,
    format::weights::{Encoding, RUN_TERMS, UNIT_TERMS},
};

use super::{LANE_COLUMNS, QUAD_COLUMNS, total_of_quads};
use crate::{
    config::{Unfit, require},
    ptx::{self, Feature, Halves, Mma, Mut, Reg, Scalar, SharedAddress, Tile, Word, comment},
    tiled::{
        blueprint::Blueprint,
        main_loop::{
            Emit, MainLoop, Needs, ThreadCoords,
            mma::{BLOCK, instruction},
        },
        pipeline::uniform::{Multiplier, Pipeline},
        sums::{Spread, Sums},
        tile::{Swizzle, Swizzled},
        weights::{
            expansion::{Levels, RUN_SLICES, SLICE_TERMS, UNIT_SLICES},
            format::{LANE_ROWS, LaneFactors},
            reader::UnitReader,
        },
    },
};

/// A warp's K step.
const DEPTH: u32 = BLOCK * RUN_TERMS;
const UNITS: u32 = DEPTH / UNIT_TERMS;
const STRIPS: usize = LANE_COLUMNS / LANE_ROWS;
const RUN_BYTES: u32 = 2 * RUN_TERMS;

/// `Math::Mma` beside quantised weights, in a tile of one row.
pub struct OneRow;

impl OneRow {
    /// About a lane's in a K step, but for the products.
    pub fn instructions(format: WeightFormat, dtype: DType) -> u32 {
        let factors = 4 * (6 + 4 * LaneFactors::sets(format) as u32);
        STRIPS as u32 * (UNITS * Levels::instructions(format, dtype) + factors) + 4 * BLOCK
    }
}

impl MainLoop for OneRow {
    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        let (warp, dtype) = (blueprint.warp_tile(), blueprint.dtype);
        require(
            warp.n == QUAD_COLUMNS && warp.k == DEPTH,
            "with one row, a warp has 32 columns and 256 of k",
        )?;
        require(
            blueprint.weights().is_some_and(|tile| Levels::fit(tile.format, dtype)),
            "a level of 8 bits is no bf16",
        )
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        let format = blueprint.variant.weights();
        let strip = format.map_or(0, |one| {
            2 * Encoding::of(one).bits() + LaneFactors::words(one) + 4 * LaneFactors::sets(one) as u32
        });
        Needs {
            features: vec![Feature::MatrixLoads, instruction(blueprint).feature],
            sum_registers: LANE_COLUMNS as u32,
            working_registers: STRIPS as u32 * strip + 32,
            spread: Spread::solid([1, QUAD_COLUMNS], [1, QUAD_COLUMNS]),
        }
    }

    fn variants(&self, general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
        let one = Blueprint { block: Tile { m: 1, n: QUAD_COLUMNS, k: DEPTH }, ..general };
        super::variants(gpu, general.math.uses_tensor_cores().then_some(one))
    }

    fn is_promising(&self, blueprint: &Blueprint) -> bool {
        super::is_promising(blueprint)
    }
}

impl<T: Scalar> Emit<T> for OneRow {
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
        let (ThreadCoords { lane, column, k, .. }, tile) = (
            ThreadCoords::new(blueprint, pipeline.thread),
            blueprint.weights().expect("it has validated them"),
        );
        let swizzle = Swizzle::spreading(BLOCK, 16, RUN_BYTES);
        let zeros = || [0.0; 4].map(Mut::new);
        let warp = Warp {
            instruction: instruction(blueprint),
            format: tile.format,
            swizzle,
            // Each eight lanes name a quarter of every run.
            own_a: swizzle.for_lane((lane % BLOCK).mul_add(RUN_BYTES, (lane / BLOCK).mul_add(16, k * 2))),
            own_run: lane / 4,
            // A lane's sums are those of one unit's two runs.
            reader: UnitReader::new(tile, column, [k, (lane % 4).mul_add(UNIT_TERMS, k)], lane),
            a: RefCell::default(),
            parts: [(); STRIPS].map(|()| (0..LaneFactors::sets(tile.format)).map(|_| zeros()).collect()),
            sums: zeros(),
        };
        pipeline.run(steps, &warp);
        total_of_quads(&[warp.sums], lane)
    }
}

/// The pipeline's slices are units here.
struct Warp {
    instruction: Mma,
    format: WeightFormat,
    swizzle: Swizzle,
    own_a: Swizzled,
    /// The one of which the lane has terms of A.
    own_run: Reg<u32>,
    reader: UnitReader,
    /// Those terms, in the K step that is being written.
    a: RefCell<Vec<Word>>,
    /// For each strip and each set of a run's factors: the step's sums of two rows of weights by two runs.
    parts: [Vec<[Mut<f32>; 4]>; STRIPS],
    sums: [Mut<f32>; LANE_COLUMNS],
}

impl Warp {
    /// Turing's instruction takes half a slice.
    fn add_slice(&self, sums: &[Mut<f32>], weights: &[Word], a: &[Word]) {
        let chunks = (2 * self.instruction.shape.k / SLICE_TERMS) as usize;
        weights
            .chunks(2 * chunks)
            .zip(a.chunks(chunks))
            .for_each(|(weights, a)| self.instruction.multiply(sums, weights, a));
    }

    fn apply_factors(&self, words: &[Word]) {
        comment("apply the factors to each run's sum");
        let (dtype, encoding, sets) =
            (self.instruction.dtype, Encoding::of(self.format), LaneFactors::sets(self.format));
        let totals = Vec::from_iter((0..sets).map(|_| [0.0; 4].map(Mut::new)));
        for (a, total) in self.a.borrow().chunks(2).zip(totals.iter().cycle()) {
            self.add_slice(total, &[Halves::constant(dtype, 1).word; 4], a);
        }
        let strips = words.chunks(words.len() / STRIPS).zip(&self.parts).zip(self.sums.chunks(LANE_ROWS));
        for ((words, parts), sums) in strips {
            let factors = LaneFactors::new(self.format, words);
            for (row, run) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                for (set, one) in factors.decode(row, run as u32, false).into_iter().enumerate() {
                    let (scale, addend) =
                        one.affine(encoding.bits(), Levels::magic(encoding, dtype, row) as f32);
                    sums[row].increase(
                        parts[set][2 * row + run].get().mul_add(scale, totals[set][run].get() * addend),
                    );
                }
            }
        }
    }
}

impl Multiplier for Warp {
    fn swizzles(&self) -> [Swizzle; 2] {
        [self.swizzle, Swizzle::NONE]
    }

    fn slices(&self) -> u32 {
        UNITS
    }

    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_> {
        let weights = self.reader.within(tiles[1]);
        Box::new(move |unit| {
            let strips = 0..STRIPS as u32;
            // What else a step needs comes with the first unit, and with the last.
            let others = match unit {
                0 => ptx::load_matrices(self.own_a.within(tiles[0]).at(0), 4, false),
                _ if unit + 1 == UNITS => strips.clone().flat_map(|strip| weights.factors(strip)).collect(),
                _ => Vec::new(),
            };
            [others, strips.flat_map(|strip| weights.levels(strip, unit)).collect()]
        })
    }

    fn multiply(&self, unit: u32, [others, levels]: &[Vec<Word>; 2]) {
        if unit == 0 {
            self.a.replace(others.clone());
            self.parts.iter().flatten().flatten().for_each(|part| part.set(0.0));
        }
        let mut strips =
            Vec::from_iter(levels.chunks(levels.len() / STRIPS).map(|words| Levels::new(self.format, words)));
        for run in 0..UNIT_SLICES / RUN_SLICES {
            let is_own = self.own_run.eq(unit * UNIT_SLICES / RUN_SLICES + run);
            let a = Vec::from_iter(self.a.borrow().iter().map(|word| is_own.select(*word, 0)));
            for (a, half) in a.chunks(2).zip(0..) {
                for (levels, parts) in strips.iter_mut().zip(&self.parts) {
                    let biased = levels.biased(run * RUN_SLICES + half, self.instruction.dtype);
                    self.add_slice(&parts[half as usize % parts.len()], &biased, a);
                }
            }
        }
        if unit + 1 == UNITS {
            self.apply_factors(others);
        }
    }
}
