//! From a main loop's sums to elements in memory.
//!
//! A main loop leaves sums scattered over the lanes. They go through shared memory, a slab at a
//! time, and come back as vectors along rows, so that global accesses use whole sectors. Warps that
//! split k within the block add their sums on the way. All slabs share one copy of the code that
//! follows, which keeps every type and activation in every kernel at little cost in size.

mod activation;
pub mod destination;
pub mod output;

use self::output::{Finish, Output, Piece};
use super::{
    scheduler::{self, WorkItem},
    sums::{Run, Slab, Sums, SumsOrigin},
    tile::Swizzle,
};
use crate::ptx::{self, Mut, Reg, Scalar, SharedAddress, comment, predicated};

/// The sums that a thread takes through the output's uniform branches at once, and so the loads
/// that it has in flight.
const BATCH_BYTES: u32 = 64;
const BATCH_PIECES: u32 = 4;

/// Spreads both the lanes' scattered writes and their reads of 32 bytes each over the banks.
const SWIZZLE: Swizzle = Swizzle::WIDE;

/// How a block's outputs reach global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Store {
    /// By the threads' own stores, after each warp has sorted a slab of its sums in shared memory.
    Slabs,
}

/// A block's way to its output.
pub struct Epilogue {
    pub slab: Slab,
    /// One slab for each warp.
    pub staging: SharedAddress,
    pub thread: Reg<u32>,
    /// The neighbouring warps that hold parts of the same sums, and write them as a team.
    pub team_warps: u32,
}

/// The slab that is in shared memory.
#[derive(Clone, Copy)]
struct Staged {
    /// Where it starts in the block's tile.
    row: Reg<u32>,
    column: Reg<u32>,
    /// How much of it is inside the problem.
    rows: Reg<u32>,
    columns: Reg<u32>,
}

impl Epilogue {
    pub fn run<T: Finish>(&self, sums: &dyn Sums<T>, work: &WorkItem, output: &Output<T>) {
        let (origin, slabs) = (sums.origin(), sums.slab_starts(self.slab));
        let (rows, columns) = (scheduler::M.load() - work.place.row, scheduler::N.load() - work.place.column);
        let (index, row, column) = (Mut::new(0), Mut::new(0), Mut::new(0));
        ptx::repeat(|| {
            comment("stage a slab of sums");
            for (&start @ [first_row, first_column], number) in slabs.iter().zip(0..) {
                ptx::when(index.get().eq(number), || {
                    self.stage(origin, &sums.read(self.slab, start));
                    row.set(origin.warp_row + first_row);
                    column.set(origin.warp_column + first_column);
                });
            }
            self.sync_team();
            let staged = Staged {
                row: row.get(),
                column: column.get(),
                rows: rows.saturating_sub(row.get()).min(self.slab.rows),
                columns: columns.saturating_sub(column.get()).min(self.slab.columns),
            };
            ptx::either(
                work.is_part,
                || self.write_part::<T>(staged, work),
                || self.write(staged, work, output),
            );
            self.sync_team();
            index.increase(1);
            index.get().lt(slabs.len() as u32)
        });
    }

    /// Writes to the workspace, for a later launch to add up.
    fn write_part<T: Scalar>(&self, staged: Staged, work: &WorkItem) {
        comment("store partial sums");
        let (sum_bytes, slot_columns) = (T::DTYPE.bytes(), scheduler::SLOT_COLUMNS.load());
        let width = (16 / sum_bytes).min(self.slab.columns);
        self.for_pieces::<T>(staged, width, |pieces| {
            for piece in pieces {
                let address = scheduler::slot_address(
                    work.slot,
                    piece.row.mul_add(slot_columns, piece.column),
                    sum_bytes,
                );
                let words = T::to_words(&piece.sums);
                predicated(piece.is_inside, || address.store(width * sum_bytes, &words));
            }
        });
    }

    fn write<T: Finish>(&self, staged: Staged, work: &WorkItem, output: &Output<T>) {
        let width = output.vector_elements().min(self.slab.columns);
        let write = |width| self.for_pieces(staged, width, |pieces| T::finish(output, work.place, &pieces));
        let vectors = || {
            comment("scale, activate and store vectors");
            write(width);
        };
        let elements = || {
            comment("the same by elements, for an unaligned or ragged output");
            write(1);
        };
        ptx::either(output.takes_vectors(width) & (staged.columns % width).eq(0), vectors, elements);
    }

    fn sync_team(&self) {
        if self.team_warps == 1 { ptx::sync_warp() } else { ptx::sync_block() }
    }

    fn stage<T: Scalar>(&self, origin: SumsOrigin, runs: &[Run<T>]) {
        let (Slab { rows, columns }, sum_bytes) = (self.slab, T::DTYPE.bytes());
        let lane = origin.lane_row.mul_add(columns, origin.lane_column) * sum_bytes;
        let start = self.staging + self.thread / 32 * self.slab.bytes(sum_bytes);
        let mut addresses = SWIZZLE.for_lane(lane).within(start);
        for run in runs {
            let values: Vec<_> = run.sums.iter().map(|sum| sum.get()).collect();
            let address = addresses.at((run.row % rows * columns + run.column % columns) * sum_bytes);
            address.store(values.len() as u32 * sum_bytes, &T::to_words(&values));
        }
    }

    /// Deals the slab out to the team in pieces of `width` sums, and calls `write` on a few at a time.
    fn for_pieces<T: Scalar>(&self, staged: Staged, width: u32, write: impl FnOnce(Vec<Piece<T>>)) {
        let (sum_bytes, team_threads) = (T::DTYPE.bytes(), 32 * self.team_warps);
        let (slab_bytes, piece_bytes) = (self.slab.bytes(sum_bytes), width * sum_bytes);
        let (per_row, in_slab) = (self.slab.columns / width, slab_bytes / piece_bytes);
        let batch = (BATCH_BYTES / piece_bytes).min(BATCH_PIECES).min(in_slab.div_ceil(team_threads));
        let start = self.staging + self.thread / team_threads * (self.team_warps * slab_bytes);

        let done = Mut::new(0);
        ptx::repeat(|| {
            let first = done.get() + self.thread % team_threads;
            let mut addresses = SWIZZLE.for_lane(first % in_slab * piece_bytes).within(start);
            let piece = |number: u32| {
                let mut read = |warp: u32| {
                    let offsets =
                        (0..piece_bytes).step_by(16).map(|byte| number * team_threads * piece_bytes + byte);
                    let words = offsets
                        .flat_map(|at| (addresses.at(at) + warp * slab_bytes).load(piece_bytes.min(16)));
                    T::from_words(&words.collect::<Vec<_>>())
                };
                let add = |sums: Vec<Reg<T>>, more: Vec<Reg<T>>| {
                    sums.into_iter().zip(more).map(|(a, b)| a + b).collect()
                };
                let own = read(0);
                let sums = (1..self.team_warps).map(read).fold(own, add);
                let index = first + number * team_threads;
                let (row, column) = (index / per_row, index % per_row * width);
                let is_inside = row.lt(staged.rows) & column.lt(staged.columns);
                Piece { row: staged.row + row, column: staged.column + column, is_inside, sums }
            };
            write((0..batch).map(piece).collect());
            done.increase(batch * team_threads);
            done.get().lt(staged.rows * per_row)
        });
    }
}
