//! The main loops whose warps expand quantised weights in their registers. Each warp has one unit of each of its strips
//! in a K step: it reads those with the step's first slice of A, and expands a slice just before it multiplies it.
//! The loop for one `row` is the exception.
//!
//! `wgmma` takes its expanded operand from registers as it takes any other, and so has no loop here.

mod fma;
mod mma;
mod row;

use std::cell::RefCell;

use kernelpack::{
    Gpu,
    format::weights::{STRIP_ROWS, UNIT_TERMS},
};

pub use self::{fma::ExpandingFma, mma::ExpandingMma, row::OneRow};
use super::ThreadCoords;
use crate::{
    config::{Unfit, require_all},
    ptx::{Mut, Reg, Scalar, SharedAddress, Tile, Word, comment},
    tiled::{
        blueprint::Blueprint,
        space::{MAX_REGISTERS, pairs, pipelines, powers_of_two},
        sums::{Run, Sums},
        weights::{expansion::Unit, format::LaneFactors, reader::UnitReader},
    },
};

/// The columns of a warp in which the four lanes of each *quad* have parts of the same sums, and those of one lane.
const QUAD_COLUMNS: u32 = 32;
const LANE_COLUMNS: usize = 4;

/// Adds up such parts, row by row, so that each lane keeps one column.
fn total_of_quads<T: Scalar>(parts: &[[Mut<f32>; LANE_COLUMNS]], lane: Reg<u32>) -> Sums<T> {
    comment("add up the parts of each four lanes");
    let (is_odd, is_upper) = ((lane & 1).ne(0), (lane & 2).ne(0));
    let trade = |keeps_second: Reg<bool>, [first, second]: [Reg<f32>; 2], lanes: u32| {
        keeps_second.select::<f32>(second, first) + keeps_second.select::<f32>(first, second).butterfly(lanes)
    };
    let total = |(parts, row): (&[Mut<f32>; LANE_COLUMNS], u32)| {
        let [a, b, c, d] = parts.map(Mut::get);
        let sum = trade(is_upper, [[a, b], [c, d]].map(|two| trade(is_odd, two, 1)), 2);
        Run { row, column: 0, sums: vec![Mut::new(sum).bits_as()] }
    };
    Sums {
        runs: parts.iter().zip(0..).map(total).collect(),
        lane: [Reg::new(0), (lane % 4).mul_add(8, lane / 4)],
    }
}

/// A warp's weights.
struct Strips {
    reader: UnitReader,
    count: u32,
    /// Those of the K step that is being written.
    units: RefCell<Vec<Unit>>,
}

impl Strips {
    fn new(blueprint: &Blueprint, coords: ThreadCoords) -> Self {
        let tile = blueprint.weights().expect("its weights are quantised");
        let reader = UnitReader::new(tile, coords.column, [coords.k; 2], coords.lane);
        Self { reader, count: blueprint.warp_tile().n / STRIP_ROWS, units: RefCell::default() }
    }

    fn read(&self, tile: SharedAddress, slice: u32) -> Vec<Word> {
        let stage = (slice == 0).then(|| self.reader.within(tile));
        stage.iter().flat_map(|stage| (0..self.count).flat_map(|strip| stage.unit(strip))).collect()
    }

    /// Visits each strip's unit, given what was read for a slice.
    fn for_each(&self, words: &[Word], mut visit: impl FnMut(usize, &mut Unit)) {
        if !words.is_empty() {
            self.units.replace(self.reader.units(words));
        }
        self.units.borrow_mut().iter_mut().enumerate().for_each(|(strip, unit)| visit(strip, unit));
    }
}

/// The registers of a warp's units, and of their factors. The next units take the place of those that are used up.
fn weight_registers(blueprint: &Blueprint) -> u32 {
    let unit = blueprint.weights().map_or(0, |tile| tile.encoding().bits() + LaneFactors::words(tile.format));
    blueprint.warp_tile().n / STRIP_ROWS * (unit + 3)
}

fn validate(blueprint: &Blueprint) -> Result<(), Unfit> {
    let warp = blueprint.warp_tile();
    require_all([
        (warp.k == UNIT_TERMS, "a warp's K step of quantised weights is 64"),
        (warp.n.is_multiple_of(STRIP_ROWS), "a warp has whole strips of 16 quantised rows"),
    ])
}

/// Blocks of 4 or 8 warps that each have one of these tiles, in every arrangement, with each way to feed them.
fn variants(gpu: &Gpu, of_warp: impl IntoIterator<Item = Blueprint>) -> Vec<Blueprint> {
    let cuts =
        pairs(pairs([1, 2], powers_of_two(1, 8)), powers_of_two(1, 8)).map(|((m, n), k)| Tile { m, n, k });
    let cuts = Vec::from_iter(cuts.filter(|warps| matches!(warps.m * warps.n * warps.k, 4 | 8)));
    let tilings = pairs(of_warp, cuts).map(|(one, warps)| {
        let block = Tile { m: one.block.m * warps.m, n: one.block.n * warps.n, k: one.block.k * warps.k };
        Blueprint { block, warps, ..one }
    });
    tilings.flat_map(|tiling| pipelines(tiling, gpu)).collect()
}

fn is_promising(blueprint: &Blueprint) -> bool {
    let Blueprint { block, warps, .. } = *blueprint;
    let rules = [
        // A spill in the main loop costs more than any tile gains.
        blueprint.registers() <= MAX_REGISTERS,
        // A larger stage leaves no room for a third.
        blueprint.stage_bytes() <= 48 << 10,
        // Warps along m each expand the same weights, which only many rows pay for.
        warps.m == 1 || blueprint.warp_tile().m >= 64,
        // Splitting k within the block is for tiles too small to give every warp a good part.
        warps.k == 1 || block.m * block.n <= 64 * 64,
        block.n <= 256,
    ];
    !rules.contains(&false)
}
