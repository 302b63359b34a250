//! Quantised weights without tensor cores. A lane keeps the share that it would give those: four columns of its warp's 32,
//! over a quarter of k. It multiplies them by every row of A, and at the end the four lanes of each column add up.

use kernelpack::{Gpu, format::weights::UNIT_TERMS};

use super::{LANE_COLUMNS, QUAD_COLUMNS, Strips, total_of_quads, weight_registers};
use crate::{
    config::{Unfit, require},
    ptx::{Mut, Reg, Scalar, SharedAddress, Tile, Word},
    tiled::{
        blueprint::Blueprint,
        main_loop::{Emit, MainLoop, Math, Needs, ThreadCoords},
        pipeline::uniform::{Multiplier, Pipeline},
        space::powers_of_two,
        sums::{Spread, Sums},
        tile::{OperandTile, Swizzle},
        weights::expansion::{SLICE_TERMS, UNIT_SLICES},
    },
};

/// [`Math::Fma`] beside quantised weights.
pub struct ExpandingFma;

impl ExpandingFma {
    /// That of a warp with so many rows.
    pub fn math(rows: u32) -> Math {
        Math::Fma { thread_m: rows, thread_n: LANE_COLUMNS as u32 }
    }
}

impl MainLoop for ExpandingFma {
    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        super::validate(blueprint)?;
        let warp = blueprint.warp_tile();
        require(
            warp.n == QUAD_COLUMNS && warp.m.is_power_of_two() && blueprint.math == Self::math(warp.m),
            "beside quantised weights a warp has 32 columns, and a thread 4 of those and all its rows",
        )
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        let rows = blueprint.warp_tile().m;
        Needs {
            features: Vec::new(),
            sum_registers: rows * LANE_COLUMNS as u32,
            // Two slices of A, and as many of the weights, with their factors.
            working_registers: 2 * 2 * rows + 10 * LANE_COLUMNS as u32 + weight_registers(blueprint),
            spread: Spread::solid([rows, QUAD_COLUMNS], [1, QUAD_COLUMNS]),
        }
    }

    fn variants(&self, general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
        let of_warp = |m| Blueprint {
            math: Self::math(m),
            block: Tile { m, n: QUAD_COLUMNS, k: UNIT_TERMS },
            ..general
        };
        super::variants(gpu, powers_of_two(1, 16).filter(|_| !general.math.uses_tensor_cores()).map(of_warp))
    }

    fn is_promising(&self, blueprint: &Blueprint) -> bool {
        super::is_promising(blueprint)
    }
}

impl<T: Scalar> Emit<T> for ExpandingFma {
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
        let (coords, [a, _]) = (ThreadCoords::new(blueprint, pipeline.thread), blueprint.tiles());
        let (quarter, rows) = (coords.lane % 4, 0..blueprint.warp_tile().m);
        let warp = Warp {
            a,
            own_a: a.lane_offset(coords.row, quarter.mul_add(2, coords.k)),
            strips: Strips::new(blueprint, coords),
            parts: rows.map(|_| [0.0; LANE_COLUMNS].map(Mut::new)).collect(),
        };
        pipeline.run(steps, &warp);
        total_of_quads(&warp.parts, coords.lane)
    }
}

struct Warp {
    a: OperandTile,
    /// The lane's first byte of A's tile. All lanes read from one row, so that needs no swizzle.
    own_a: Reg<u32>,
    strips: Strips,
    /// For each row, and each of the lane's columns.
    parts: Vec<[Mut<f32>; LANE_COLUMNS]>,
}

impl Multiplier for Warp {
    fn swizzles(&self) -> [Swizzle; 2] {
        [Swizzle::NONE; 2]
    }

    fn slices(&self) -> u32 {
        UNIT_SLICES
    }

    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_> {
        let own = tiles[0] + self.own_a;
        Box::new(move |slice| {
            let places = (0..self.parts.len() as u32).flat_map(|row| [(row, 0), (row, SLICE_TERMS / 2)]);
            let a = places.flat_map(|(row, k)| (own + self.a.offset(row, slice * SLICE_TERMS + k)).load(4));
            [a.collect(), self.strips.read(tiles[1], slice)]
        })
    }

    fn multiply(&self, slice: u32, [a, weights]: &[Vec<Word>; 2]) {
        let (dtype, mut columns) = (self.a.dtype, Vec::new());
        self.strips.for_each(weights, |_, unit| {
            let pairs = unit.values(slice);
            columns.extend([[pairs[0], pairs[2]].concat(), [pairs[1], pairs[3]].concat()]);
        });
        for (parts, words) in self.parts.iter().zip(a.chunks(2)) {
            for (term, value) in f32::unpack(dtype, words, 4).into_iter().enumerate() {
                parts.iter().zip(&columns).for_each(|(part, column)| part.add_product(value, column[term]));
            }
        }
    }
}
