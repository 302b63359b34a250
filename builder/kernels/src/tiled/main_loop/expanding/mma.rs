//! Quantised weights on `mma.sync`. They are the instruction's first operand, so A may have as few as 8 rows, and the
//! sums come out transposed.

use kernelpack::{DType, Gpu, format::weights::UNIT_TERMS};

use super::{OneRow, Strips, weight_registers};
use crate::{
    config::{Unfit, require},
    ptx::{Feature, Mma, Packing, Reg, Scalar, SharedAddress, Tile, Word},
    tiled::{
        blueprint::Blueprint,
        main_loop::{
            Emit, MainLoop, Needs, ThreadCoords,
            mma::{BLOCK, Operand, instruction},
        },
        pipeline::uniform::{Multiplier, Pipeline},
        space::{pairs, powers_of_two},
        sums::{Spread, Sums},
        tile::Swizzle,
        weights::expansion::{SLICE_TERMS, UNIT_SLICES},
    },
};

/// `Math::Mma` beside quantised weights.
pub struct ExpandingMma;

impl MainLoop for ExpandingMma {
    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        super::validate(blueprint)?;
        let rows = blueprint.warp_tile().m;
        require(
            rows == BLOCK || rows.is_multiple_of(2 * BLOCK),
            "a warp has 8 rows of A, or a multiple of 16",
        )
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        let warp = blueprint.warp_tile();
        Needs {
            features: vec![Feature::MatrixLoads, instruction(blueprint).feature],
            sum_registers: blueprint.sum_words_per_thread(),
            // One slice of A is multiplied while the next is read, as far as the assembler has room.
            working_registers: (2 * warp.m / 4).min(40) + weight_registers(blueprint),
            spread: Spread { is_transposed: true, ..Spread::solid([warp.m, warp.n], [BLOCK; 2]) },
        }
    }

    fn variants(&self, general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
        // With a single strip, reading A would take as many instructions as the tensor cores have.
        let tiles = pairs(powers_of_two(BLOCK, 128), [32, 64]).filter(|_| general.math.uses_tensor_cores());
        let tiles = tiles.map(|(m, n)| Blueprint { block: Tile { m, n, k: UNIT_TERMS }, ..general });
        [super::variants(gpu, tiles), OneRow.variants(general, gpu)].concat()
    }

    fn is_promising(&self, blueprint: &Blueprint) -> bool {
        super::is_promising(blueprint)
    }
}

impl<T: Scalar> Emit<T> for ExpandingMma {
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
        let (coords, tile) = (ThreadCoords::new(blueprint, pipeline.thread), blueprint.warp_tile());
        let [columns, rows] = [tile.n, tile.m].map(|extent| (0..extent).step_by(BLOCK as usize));
        let warp = Warp {
            instruction: instruction(blueprint),
            dtype: blueprint.dtype,
            packing: blueprint.packing(),
            a: Operand::new(blueprint.tiles()[0], tile.m, 1, coords.row, coords),
            strips: Strips::new(blueprint, coords),
            sums: Sums::in_blocks(pairs(columns, rows), coords.lane),
        };
        pipeline.run(steps, &warp);
        warp.sums.transposed()
    }
}

struct Warp<T> {
    instruction: Mma,
    dtype: DType,
    packing: Packing,
    a: Operand,
    strips: Strips,
    /// One run for each block, with the weights along the rows.
    sums: Sums<T>,
}

impl<T: Scalar> Multiplier for Warp<T> {
    fn swizzles(&self) -> [Swizzle; 2] {
        [self.a.swizzle, Swizzle::NONE]
    }

    fn slices(&self) -> u32 {
        UNIT_SLICES
    }

    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_> {
        let mut addresses = self.a.lane.within(tiles[0]);
        Box::new(move |slice| [self.a.read(&mut addresses, slice), self.strips.read(tiles[1], slice)])
    }

    fn multiply(&self, slice: u32, [a, weights]: &[Vec<Word>; 2]) {
        // Turing's instruction takes half a slice.
        let (blocks, chunks) = (self.a.blocks as usize, 2 * self.instruction.shape.k / SLICE_TERMS);
        self.strips.for_each(weights, |strip, unit| {
            let fragment = unit.fragment(slice, self.dtype, self.packing);
            for (weights, first) in fragment.chunks(2 * chunks as usize).zip((0..).step_by(chunks as usize)) {
                for block in 0..blocks {
                    let runs = [2 * strip, 2 * strip + 1]
                        .map(|half| &self.sums.runs[half * blocks + block].sums[..]);
                    self.instruction.multiply(
                        &runs.concat(),
                        weights,
                        &self.a.fragment(a, block, first..first + chunks),
                    );
                }
            }
        });
    }
}
