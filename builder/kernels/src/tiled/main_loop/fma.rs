//! Multiplying with scalar multiply-adds, on a tile in each thread's registers. Every GPU can.

use kernelpack::{DType, Gpu};

use super::{Emit, Instruction, MainLoop, Math, Needs, ThreadCoords, serpentine};
use crate::{
    config::{Unfit, fields::numbers, require},
    ptx::{Mut, Reg, Scalar, SharedAddress, Tile, Word},
    tiled::{
        blueprint::Blueprint,
        pipeline::uniform::{Multiplier, Pipeline},
        space::{WARP_COUNTS, pairs, pipelines, powers_of_two, squarest_cut, suits_warps},
        sums::{Run, Spread, Sums},
        tile::{Addresses, OperandTile, Swizzle, Swizzled},
    },
};

/// [`Math::Fma`].
pub struct FmaLoop {
    pub thread_m: u32,
    pub thread_n: u32,
}

impl Instruction for FmaLoop {
    fn name(&self) -> String {
        format!("fma{}x{}", self.thread_m, self.thread_n)
    }

    fn parse(&self, text: &str) -> Option<Math> {
        numbers(text.strip_prefix("fma")?).map(|[thread_m, thread_n]| Math::Fma { thread_m, thread_n })
    }

    fn uses_tensor_cores(&self) -> bool {
        false
    }
}

impl MainLoop for FmaLoop {
    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        let (&Self { thread_m, thread_n }, warp) = (self, blueprint.warp_tile());
        let divides =
            |part: u32, whole: u32| part.is_power_of_two() && whole.is_power_of_two() && part <= whole;
        require(
            !matches!(blueprint.dtype, DType::Tf32 | DType::E4m3 | DType::E5m2),
            "this type needs tensor cores",
        )?;
        require(
            divides(thread_m, warp.m) && divides(thread_n, warp.n),
            "a thread's tile divides its warp's, whose sides are powers of two",
        )?;
        require((warp.m / thread_m) * (warp.n / thread_n) == 32, "a warp's tile is 32 thread tiles")?;
        require(blueprint.block.k * blueprint.dtype.bytes() >= 16, "a K step has at least 16 bytes")?;
        require(warp.k >= slice_depth(blueprint.tiles()), "a warp's K step is at least one shared load")
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        let (&Self { thread_m, thread_n }, warp, [a, b]) = (self, blueprint.warp_tile(), blueprint.tiles());
        let slice_registers = (thread_m + thread_n) * slice_depth([a, b]) * blueprint.sum_bytes() / 4;
        let period = |tile, extent: u32, per_thread| extent / per_thread * group_size(tile, per_thread);
        let periods = [period(a, warp.m, thread_m), period(b, warp.n, thread_n)];
        Needs {
            features: Vec::new(),

            sum_registers: blueprint.sum_words_per_thread(),
            // One slice is multiplied while the next is read.
            working_registers: 2 * slice_registers,
            spread: Spread::solid([warp.m, warp.n], periods),
        }
    }

    fn variants(&self, general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
        // Beside tensor cores, only scalar f64 keeps up: on skinny problems, which it does not pad to 16 rows.
        if general.math.uses_tensor_cores() && general.dtype != DType::F64 {
            return Vec::new();
        }
        let tiles = pairs(powers_of_two(4, 256), powers_of_two(4, 256));
        let tilings = pairs(pairs(tiles, WARP_COUNTS), powers_of_two(8, 128)).filter_map(
            |(((m, n), (across, along_k)), k)| {
                let [warps_m, warps_n] = squarest_cut([m, n], across, [4, 4])?;
                let warp = [m / warps_m, n / warps_n];
                let [lanes_m, lanes_n] = squarest_cut(warp, 32, [2, 2])?;
                let math = Math::Fma { thread_m: warp[0] / lanes_m, thread_n: warp[1] / lanes_n };
                let warps = Tile { m: warps_m, n: warps_n, k: along_k };
                Some(Blueprint { math, block: Tile { m, n, k }, warps, ..general })
            },
        );
        tilings.flat_map(|tiling| pipelines(tiling, gpu)).collect()
    }

    fn is_promising(&self, blueprint: &Blueprint) -> bool {
        // A longer loop falls out of the 32 KiB instruction cache.
        self.thread_m * self.thread_n * blueprint.warp_tile().k <= 2048 && suits_warps(blueprint)
    }
}

impl<T: Scalar> Emit<T> for FmaLoop {
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
        let (coords, thread_tile) =
            (ThreadCoords::new(blueprint, pipeline.thread), [self.thread_m, self.thread_n]);
        let warp =
            WarpFma::new(blueprint.dtype, blueprint.tiles(), blueprint.warp_tile(), thread_tile, coords);
        pipeline.run(steps, &warp);
        warp.sums
    }
}

/// The most elements that one shared load brings.
fn vector_elements(tile: OperandTile) -> u32 {
    (16 / tile.element_bytes()).min(4)
}

/// The terms in a slice. Where k is contiguous, a slice is as deep as one load.
fn slice_depth([a, b]: [OperandTile; 2]) -> u32 {
    if a.k_major || b.k_major { vector_elements(a) } else { 1 }
}

/// How many of a thread's positions are neighbours. The lanes take turns with groups of that size,
/// so that together they read neighbouring vectors, or neighbouring rows.
fn group_size(tile: OperandTile, per_thread: u32) -> u32 {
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
        let bytes = self.load_elements(depth) * self.tile.element_bytes();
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
        let loads = words.chunks((count * self.tile.element_bytes()).div_ceil(4) as usize);
        let values: Vec<_> = loads.flat_map(|words| T::unpack(dtype, words, count)).collect();
        let at = |index, k| if self.tile.k_major { index * depth + k } else { k * self.per_thread + index };
        (0..depth)
            .map(|k| (0..self.per_thread).map(|index| values[at(index, k) as usize]).collect())
            .collect()
    }
}

/// A warp's tile, multiplied by its lanes' own arithmetic units.
struct WarpFma<T> {
    dtype: DType,
    depth: u32,
    slices: u32,
    operands: [Operand; 2],
    /// The thread's tile, row by row.
    sums: Sums<T>,
}

impl<T: Scalar> WarpFma<T> {
    fn new(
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
        let sums = Sums { runs, lane: [lane_row, lane_column] };
        Self { dtype, depth, slices: warp_tile.k / depth, operands: [a, b], sums }
    }
}

impl<T: Scalar> Multiplier for WarpFma<T> {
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
        let sums = self.sums.registers();
        for (a, b) in a.iter().zip(&b) {
            for (row, column) in serpentine(a.len() as u32, b.len() as u32) {
                sums[row * b.len() + column].add_product(a[row], b[column]);
            }
        }
    }
}
