//! Which group of rows a tile belongs to, where each group has a B of its own.
//!
//! The host cannot see the groups' offsets, so it launches as many rows of tiles as any offsets could need. Each warp then
//! counts the groups' tiles until it comes to its own. A tile beyond the last does nothing.

use std::array;

use kernelpack::format::{Expr, Frame, Pointer, Value};

use super::{blueprint::Blueprint, scheduler::M};
use crate::{
    launch::{
        draft::{constant, of},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, comment},
};

const OFFSETS: Param<u64> = Param::new("offsets");
/// 0 where the rows are not grouped.
const GROUPS: Param<u32> = Param::new("row_groups");
/// With these, one turn of the search covers the experts of most models.
const LANE_GROUPS: usize = 4;
/// Those of a turn.
pub const SEARCH_INSTRUCTIONS: u32 = 130;

/// What a launch passes for those.
#[derive(Clone, Copy, Debug, Default)]
pub struct Groups {
    pub offsets: Option<Pointer>,
    pub count: Value,
}

impl Groups {
    pub fn add_to(self, parameters: KernelParameters) -> KernelParameters {
        parameters.pointer(OFFSETS, self.offsets).int(GROUPS, self.count)
    }

    /// The most groups of so many rows that are not empty.
    pub fn occupied(self, rows: Value) -> Expr {
        of(self.count).lesser(rows).greater(1)
    }

    /// The most rows of tiles that they can need: each may end with a tile that has a single row.
    pub fn most_tiles(self, rows: Value, tile_rows: u32) -> Expr {
        (self.occupied(rows) * constant(tile_rows - 1) + rows) / constant(tile_rows)
    }

    /// How many of a launch's `tiles` have rows, if each group's last tile is half full.
    pub fn expected(self, frame: &Frame, rows: Value, tile_rows: u32, tiles: u64) -> u64 {
        let [count, rows, tile] =
            [self.count, rows, constant(tile_rows)].map(|value| frame.get(value) as u128);
        let occupied = count.min(rows);
        if occupied <= 1 {
            return tiles;
        }
        let (most, expected) =
            ((rows + occupied * (tile - 1)) / tile, (rows + occupied * (tile - 1) / 2) / tile);
        (u128::from(tiles) * expected.max(occupied)).div_ceil(most) as u64
    }
}

/// A tile's group.
#[derive(Clone, Copy)]
pub struct Segment {
    pub group: Reg<u32>,
    /// The row at which it ends.
    pub end: Reg<u32>,
}

/// The first row and the group of the tile that would start in this `row` if no tile were ragged, and whether there is
/// one. All lanes of the warp must come here.
pub fn locate(blueprint: &Blueprint, row: Reg<u32>) -> (Reg<u32>, Segment, Reg<bool>) {
    let (tile_rows, rows, groups) = (blueprint.block.m, M.load(), GROUPS.load());
    let (first_row, group, end, exists) =
        (Mut::new(row), Mut::new(0), Mut::new(rows), Mut::<bool>::new(true));
    ptx::when(groups.ne(0), || {
        comment("find the tile's group");
        if blueprint.is_dependent {
            ptx::wait_for_earlier_launches();
        }
        let (lane, wanted) = (ptx::thread_index(Axis::X) % 32, row / tile_rows);
        let offset = |index: Reg<u32>| {
            let word = GlobalAddress::new(OFFSETS.load()).plus_product(index.min(groups), 4).load(4)[0];
            word.bits_as::<i32>().max(0).bits_as::<u32>().min(rows)
        };
        // The groups and the tiles in front of this turn's. `end` is where those end.
        let (passed_groups, passed_tiles) = (Mut::new(0), Mut::new(0));
        end.set(offset(Reg::new(0)));
        ptx::repeat(|| {
            let own = lane.mul_add(LANE_GROUPS as u32, passed_groups);
            let ends: [_; LANE_GROUPS] = array::from_fn(|index| offset(own + (index as u32 + 1)));
            // An offset counts as no less than any before it, so no two groups overlap.
            let highest =
                running(ends.into_iter().fold(end.get(), Reg::max), |own, earlier, _| own.max(earlier));
            let (mut bounds, mut tiles) =
                (vec![lane.eq(0).select(end, highest.of_earlier_lane(1))], vec![Reg::new(0)]);
            for (index, end) in ends.into_iter().enumerate() {
                bounds.push(bounds[index].max(end));
                tiles.push(tiles[index] + (bounds[index + 1] - bounds[index]).div_ceil(tile_rows));
            }
            let sum = |own, earlier, distance| own + lane.ge(distance).select(earlier, 0);
            let total = running(tiles[LANE_GROUPS], sum) + passed_tiles;

            // Each lane answers as if it had the tile. The first that has come far enough does.
            let among_own = wanted + tiles[LANE_GROUPS] - total;
            let answer = |index: usize| {
                [
                    own + index as u32,
                    (among_own - tiles[index]).mul_add(tile_rows, bounds[index]),
                    bounds[index + 1],
                ]
            };
            let answers = (1..LANE_GROUPS).fold(answer(0), |earlier, index| {
                let (is_later, later) = (among_own.ge(tiles[index]), answer(index));
                array::from_fn(|part| is_later.select(later[part], earlier[part]))
            });
            let holder = wanted.ge(total).count_lanes().min(31);
            for (result, answer) in
                [group, first_row, end, passed_tiles].into_iter().zip(answers.into_iter().chain([total]))
            {
                result.set(answer.of_lane(holder));
            }
            exists.set(wanted.lt(passed_tiles));
            passed_groups.increase(32 * LANE_GROUPS as u32);
            !exists.get() & passed_groups.get().lt(groups)
        });
    });
    (first_row.get(), Segment { group: group.get(), end: end.get() }, exists.get())
}

/// What `combine` makes of each lane's value and those of all earlier ones. It is told how far back the second is from.
fn running(value: Reg<u32>, combine: impl Fn(Reg<u32>, Reg<u32>, u32) -> Reg<u32>) -> Reg<u32> {
    [1, 2, 4, 8, 16]
        .into_iter()
        .fold(value, |own, distance| combine(own, own.of_earlier_lane(distance), distance))
}
