//! Joins the parts of rows whose keys were split, divides by the softmax's sums, and stores the result.
//!
//! Warps join theirs in shared memory. Blocks write theirs to the workspace, and the last to arrive joins them all.
//! Either way the order is fixed.

use super::{
    fragments::{Fragments, QUAD, across_quad, lane_rows},
    kernel::Kernel,
    parameters::{DIM, OUTPUT, SPLITS, WORKSPACE},
    share::{Share, ThreadCoords},
    softmax::Softmax,
};
use crate::{
    ptx::{
        self, Atomic, Axis, GlobalAddress, Mut, NamedBarrier, Reg, Scalar, SharedAddress, comment, predicated,
    },
    tiled::counter::{COUNTER_BYTES, Counter},
};

/// The number of the multiplying warps' barrier.
pub const BARRIER: u32 = 1;
/// The f32 values of one access, and their size.
const VECTOR: u32 = 4;
const VECTOR_BYTES: u32 = 4 * VECTOR;
/// The parts that a thread asks for before it joins the first.
const PARTS_IN_FLIGHT: u32 = 8;

pub fn barrier(kernel: &Kernel) -> NamedBarrier {
    NamedBarrier { number: BARRIER.into(), threads: kernel.multiplying_threads() }
}

/// What the warps that split the keys need.
pub fn shared_bytes(kernel: &Kernel) -> u32 {
    (kernel.warps[1] - 1) * kernel.warps[0] * warp_bytes(kernel)
}

/// A lane's sums, and the top and the total of each of its rows.
fn warp_bytes(kernel: &Kernel) -> u32 {
    32 * 4 * kernel.warp_tile()[0] / 8 * (kernel.dim / QUAD + 2)
}

/// One block's part in the workspace.
pub fn part_bytes(kernel: &Kernel) -> u32 {
    kernel.tile[0] * row_bytes(kernel)
}

/// A row's sums there, and then its top and its total.
fn row_bytes(kernel: &Kernel) -> u32 {
    4 * kernel.dim + VECTOR_BYTES
}

/// Some columns of a row, over some of its keys.
struct Part {
    top: Reg<f32>,
    total: Reg<f32>,
    sums: Vec<Reg<f32>>,
}

/// The same, while further parts join it.
struct Joined {
    top: Mut<f32>,
    total: Mut<f32>,
    sums: Vec<Mut<f32>>,
}

impl Joined {
    fn add(&self, softmax: &Softmax, parts: &[Part]) {
        let top = parts.iter().fold(self.top.get(), |top, part| top.max(part.top));
        let own = || [&self.total].into_iter().chain(&self.sums);
        let factor = softmax.factor(self.top.get(), top);
        own().for_each(|sum| sum.set(sum.get() * factor));
        for part in parts {
            let factor = softmax.factor(part.top, top);
            own()
                .zip([&part.total].into_iter().chain(&part.sums))
                .for_each(|(sum, &theirs)| sum.add_product(theirs, factor));
        }
        self.top.set(top);
    }
}

/// A thread that is done with its keys. No thread of the block reads the tiles any more.
pub struct Output<'a> {
    pub kernel: &'a Kernel,
    pub share: &'a Share,
    pub at: ThreadCoords,
    pub softmax: &'a Softmax,
    pub sums: &'a Fragments,
}

impl Output<'_> {
    pub fn finish(&self) {
        let Self { kernel, softmax, .. } = *self;
        if kernel.is_dependent {
            ptx::let_next_launch_start();
        }
        softmax.totals.iter().for_each(|total| total.set(across_quad(total.get(), |a, b| a + b)));
        let joined = |index| Joined {
            top: softmax.tops[index],
            total: softmax.totals[index],
            sums: self.sums.row(index),
        };
        let rows = Vec::from_iter((0..self.sums.rows()).map(joined));
        if kernel.warps[1] > 1 {
            self.join_warps(&rows);
        }
        let through_workspace = || {
            let tile_bytes = SPLITS.load().mul_add(part_bytes(kernel), COUNTER_BYTES);
            let counter =
                GlobalAddress::new(WORKSPACE.load()).plus_product(ptx::block_index(Axis::X), tile_bytes);
            let parts = counter + COUNTER_BYTES;
            self.write_part(&rows, parts.plus_product(ptx::block_index(Axis::Y), part_bytes(kernel)));
            ptx::when(self.is_last(counter), || self.join_blocks(parts));
        };
        ptx::either(SPLITS.load().gt(1), through_workspace, || self.store_rows(&rows));
    }

    /// The first warp along the keys gets the others' parts, as they lie in their registers.
    fn join_warps(&self, rows: &[Joined]) {
        comment("join the warps' parts");
        let (kernel, ThreadCoords { thread, lane, key_warp, .. }) = (self.kernel, self.at);
        let (row_warps, pair_bytes) = (kernel.warps[0], 32 * 8);
        let room = SharedAddress::start() + (thread / 32 % row_warps).mul_add(warp_bytes(kernel), lane * 8);
        let room_of = |key_warp: Reg<u32>| room + (key_warp - 1) * (row_warps * warp_bytes(kernel));
        let values = |row: &Joined| Mut::all(&[&[row.top, row.total], &row.sums[..]].concat());
        ptx::when(key_warp.ne(0), || {
            let (own, words) =
                (room_of(key_warp), f32::to_words(&Vec::from_iter(rows.iter().flat_map(values))));
            words.chunks(2).zip(0..).for_each(|(pair, index)| (own + index * pair_bytes).store(8, pair));
        });
        barrier(kernel).sync();
        ptx::when(key_warp.eq(0), || {
            let other = Mut::new(1);
            ptx::repeat(|| {
                let theirs = room_of(other.get());
                let mut pairs = (0..).map(|index| f32::from_words(&(theirs + index * pair_bytes).load(8)));
                for row in rows {
                    let values = Vec::from_iter(pairs.by_ref().take(1 + row.sums.len() / 2).flatten());
                    row.add(
                        self.softmax,
                        &[Part { top: values[0], total: values[1], sums: values[2..].into() }],
                    );
                }
                other.increase(1);
                other.get().lt(kernel.warps[1])
            });
        });
        // The room is used once more.
        barrier(kernel).sync();
    }

    /// Emits `body` for those of the lane's rows that exist, if its warp has their joined sums.
    fn for_each_row(&self, rows: &[Joined], body: impl Fn(Reg<u32>, &Joined)) {
        for (row, joined) in lane_rows(self.kernel, self.at.first_row, self.at.lane).zip(rows) {
            ptx::when(row.lt(self.share.rows) & self.at.key_warp.eq(0), || body(row, joined));
        }
    }

    fn store_rows(&self, rows: &[Joined]) {
        comment("store the output");
        let first_column = self.sums.first_column(self.at.lane);
        self.for_each_row(rows, |row, joined| self.store(row, joined, first_column, self.sums.run));
    }

    /// Stores a row's runs of adjacent columns, of which a thread has every fourth from `first_column` on.
    fn store(&self, row: Reg<u32>, Joined { total, sums, .. }: &Joined, first_column: Reg<u32>, run: u32) {
        let (kernel, bytes) = (self.kernel, self.kernel.dtype.bytes());
        // A row that saw no key has sums of 0.
        let factor = total.get().eq(0.0).select(0.0, total.get().recip());
        let to = self.share.row_in(OUTPUT, kernel, row).plus_product(first_column, bytes);
        let (columns, vector) = (DIM.load().saturating_sub(first_column), run.min(kernel.vector));
        for (sums, index) in sums.chunks(vector as usize).zip((0..).step_by(vector as usize)) {
            let column = index / run * QUAD * run + index % run;
            let values = Vec::from_iter(sums.iter().map(|sum| sum.get() * factor));
            let words = f32::pack(kernel.dtype, &values, kernel.packing());
            predicated(columns.gt(column), || (to + column * bytes).store(vector * bytes, &words));
        }
    }

    fn write_part(&self, rows: &[Joined], part: GlobalAddress) {
        comment("write the block's part");
        let (kernel, run) = (self.kernel, self.sums.run);
        let first_column = self.sums.first_column(self.at.lane);
        self.for_each_row(rows, |row, joined| {
            let to = part.plus_product(row, row_bytes(kernel));
            let (own, statistics) =
                (to.plus_product(first_column, 4), f32::to_words(&Mut::all(&[joined.top, joined.total])));
            for (sums, index) in joined.sums.chunks(run as usize).zip(0..) {
                (own + index * QUAD * run * 4).store(4 * run, &f32::to_words(&Mut::all(sums)));
            }
            predicated(first_column.eq(0), || (to + 4 * kernel.dim).store(8, &statistics));
        });
    }

    /// Counts the block's part in, and returns whether all are there.
    fn is_last(&self, counter: GlobalAddress) -> Reg<bool> {
        comment("count the part in");
        let (kernel, answer) = (self.kernel, SharedAddress::start());
        barrier(kernel).sync();
        ptx::when(self.at.thread.lt(32), || {
            let is_last = Counter::open(Atomic(counter), self.at.lane).arrive(
                Reg::new(1),
                SPLITS.load(),
                kernel.target(),
            );
            let word = is_last.select(1, 0);
            predicated(self.at.lane.eq(0), || answer.store(4, &[word]));
        });
        barrier(kernel).sync();
        answer.load(4)[0].ne(0)
    }

    /// Each thread takes a vector of a row at a time, over all parts.
    fn join_blocks(&self, parts: GlobalAddress) {
        comment("join the blocks' parts");
        let (kernel, lanes) = (self.kernel, self.kernel.dim / VECTOR);
        let (row, column) = (Mut::new(self.at.thread / lanes), self.at.thread % lanes * VECTOR);
        let join_row = || {
            let sums = (0..VECTOR).map(|_| Mut::new(0.0)).collect();
            let (joined, first) =
                (Joined { top: Mut::new(f32::MIN), total: Mut::new(0.0), sums }, Mut::new(0));
            let own = parts.plus_product(row.get(), row_bytes(kernel));
            ptx::repeat(|| {
                let from = own.plus_product(first.get(), part_bytes(kernel));
                let (sums, left) = (from.plus_product(column, 4), SPLITS.load() - first);
                let load = |index: u32| {
                    let (exists, offset) = (left.gt(index), index * part_bytes(kernel));
                    let statistics =
                        f32::from_words(&(from + offset + 4 * kernel.dim).load_from_l2_if(exists, 8));
                    let sums = f32::from_words(&(sums + offset).load_from_l2_if(exists, VECTOR_BYTES));
                    Part { top: exists.select(statistics[0], f32::MIN), total: statistics[1], sums }
                };
                joined.add(self.softmax, &Vec::from_iter((0..PARTS_IN_FLIGHT).map(load)));
                first.increase(PARTS_IN_FLIGHT);
                first.get().lt(SPLITS.load())
            });
            self.store(row.get(), &joined, column, VECTOR);
            row.increase(kernel.multiplying_threads() / lanes);
            row.get().lt(self.share.rows)
        };
        ptx::when(row.get().lt(self.share.rows), || ptx::repeat(join_row));
    }
}
