//! Multiplying with scalar multiply-adds, on a tile in each thread's registers.

use kernelpack::DType;

use super::{Multiplier, Run, Sums, ThreadCoords, serpentine};
use crate::{
    ptx::{Mut, Reg, Scalar, SharedAddress, Tile, Word},
    tiled::tile::{Addresses, OperandTile, Swizzle, Swizzled},
};

/// The most elements that one shared load brings.
fn vector_elements(tile: OperandTile) -> u32 {
    (16 / tile.element_bytes).min(4)
}

/// The terms in a slice. Where k is contiguous, a slice is as deep as one load.
pub fn slice_depth([a, b]: [OperandTile; 2]) -> u32 {
    if a.k_major || b.k_major { vector_elements(a) } else { 1 }
}

/// How many of a thread's positions are neighbours. The lanes take turns with groups of that size,
/// so that together they read neighbouring vectors, or neighbouring rows.
pub fn group_size(tile: OperandTile, per_thread: u32) -> u32 {
    if tile.k_major { 1 } else { vector_elements(tile).min(per_thread) }
}

/// How a thread reads its positions of one operand.
struct Operand {
    tile: OperandTile,
    per_thread: u32,
    group: u32,
    /// The lanes along this operand's axis.
    lanes: u32,
    swizzle: Swizzle,
    lane: Swizzled,
}

impl Operand {
    fn new(tile: OperandTile, per_thread: u32, lanes: u32, first: Reg<u32>, first_k: Reg<u32>) -> Self {
        let swizzle =
            if tile.k_major { Swizzle::spreading(lanes.min(8), 16, tile.row_bytes()) } else { Swizzle::NONE };
        let lane = swizzle.for_lane(tile.lane_offset(first, first_k));
        Self { tile, per_thread, group: group_size(tile, per_thread), lanes, swizzle, lane }
    }

    /// The thread's `index`th position, besides the lane's own offset.
    fn position(&self, index: u32) -> u32 {
        index / self.group * self.group * self.lanes + index % self.group
    }

    /// The elements in one load of a slice of this depth.
    fn load_elements(&self, depth: u32) -> u32 {
        if self.tile.k_major { depth } else { self.group }
    }

    /// The words of a slice, in storage order.
    fn read(&self, addresses: &mut Addresses, first_k: u32, depth: u32) -> Vec<Word> {
        let bytes = self.load_elements(depth) * self.tile.element_bytes;
        let rows = if self.tile.k_major { 1 } else { depth };
        let groups = (0..self.per_thread).step_by(self.group as usize);
        let places = (first_k..first_k + rows).flat_map(|k| groups.clone().map(move |index| (index, k)));
        places
            .flat_map(|(index, k)| addresses.at(self.tile.offset(self.position(index), k)).load(bytes))
            .collect()
    }

    /// Those words as numbers: for each term, the value at each position.
    fn values<T: Scalar>(&self, dtype: DType, words: &[Word], depth: u32) -> Vec<Vec<Reg<T>>> {
        let count = self.load_elements(depth);
        let loads = words.chunks((count * self.tile.element_bytes).div_ceil(4) as usize);
        let values: Vec<_> = loads.flat_map(|words| T::unpack(dtype, words, count)).collect();
        let at = |index, k| if self.tile.k_major { index * depth + k } else { k * self.per_thread + index };
        (0..depth)
            .map(|k| (0..self.per_thread).map(|index| values[at(index, k) as usize]).collect())
            .collect()
    }
}

/// A warp's tile, multiplied by its lanes' own arithmetic units.
pub struct WarpFma<T> {
    dtype: DType,
    depth: u32,
    slices: u32,
    operands: [Operand; 2],
    /// The thread's tile, row by row.
    sums: Sums<T>,
}

impl<T: Scalar> WarpFma<T> {
    pub fn new(
        dtype: DType,
        [a, b]: [OperandTile; 2],
        warp_tile: Tile,
        [rows, columns]: [u32; 2],
        coords: ThreadCoords,
    ) -> Self {
        let (lanes_m, lanes_n) = (warp_tile.m / rows, warp_tile.n / columns);
        let lane_row = coords.lane / lanes_n * group_size(a, rows);
        let lane_column = coords.lane % lanes_n * group_size(b, columns);
        let depth = slice_depth([a, b]);
        let a = Operand::new(a, rows, lanes_m, coords.row + lane_row, coords.k);
        let b = Operand::new(b, columns, lanes_n, coords.column + lane_column, coords.k);

        let starts =
            (0..rows).flat_map(|row| (0..columns).step_by(b.group as usize).map(move |column| (row, column)));
        let run = |(row, column)| Run {
            row: a.position(row),
            column: b.position(column),
            sums: (0..b.group).map(|_| Mut::new(T::default())).collect(),
        };
        let runs = starts.map(run).collect();
        let sums = Sums { runs, warp_row: coords.row, warp_column: coords.column, lane_row, lane_column };
        Self { dtype, depth, slices: warp_tile.k / depth, operands: [a, b], sums }
    }
}

impl<T: Scalar> Multiplier<T> for WarpFma<T> {
    fn swizzles(&self) -> [Swizzle; 2] {
        self.operands.each_ref().map(|operand| operand.swizzle)
    }

    fn slices(&self) -> u32 {
        self.slices
    }

    fn reader(&self, tiles: [SharedAddress; 2]) -> Box<dyn FnMut(u32) -> [Vec<Word>; 2] + '_> {
        let mut addresses = [0, 1].map(|side| self.operands[side].lane.within(tiles[side]));
        let depth = self.depth;
        Box::new(move |slice| {
            [0, 1].map(|side| self.operands[side].read(&mut addresses[side], slice * depth, depth))
        })
    }

    fn multiply(&self, _: u32, slice: &[Vec<Word>; 2]) {
        let [a, b] = [0, 1].map(|side| self.operands[side].values::<T>(self.dtype, &slice[side], self.depth));
        let sums: Vec<_> = self.sums.runs.iter().flat_map(|run| &run.sums).collect();
        for (a, b) in a.iter().zip(&b) {
            for (row, column) in serpentine(a.len() as u32, b.len() as u32) {
                sums[row * b.len() + column].add_product(a[row], b[column]);
            }
        }
    }

    fn into_sums(self: Box<Self>) -> Sums<T> {
        self.sums
    }
}
