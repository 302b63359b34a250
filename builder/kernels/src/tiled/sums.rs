//! Where a main loop leaves its sums, as the epilogue sees it.

use std::collections::BTreeSet;

use crate::ptx::{Mut, Reg, Scalar};

/// Sums of one thread that are neighbours in a row of the output.
#[derive(Clone)]
pub struct Run<T> {
    /// Where the run starts in the warp's tile, besides the lane's own offset.
    pub row: u32,
    pub column: u32,
    pub sums: Vec<Mut<T>>,
}

/// The part of a warp's tile that the epilogue takes at one time.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    pub rows: u32,
    pub columns: u32,
}

impl Slab {
    /// About 4 KiB of a warp's tile, in whole periods of the pattern in which its lanes hold sums.
    pub fn new([rows, columns]: [u32; 2], [period_rows, period_columns]: [u32; 2], sum_bytes: u32) -> Self {
        let elements = 4096 / sum_bytes;
        let columns = columns.min(256 / sum_bytes).min(elements / period_rows).max(period_columns);
        Self { rows: rows.min(elements / columns).max(period_rows), columns }
    }

    pub fn bytes(self, sum_bytes: u32) -> u32 {
        self.rows * self.columns * sum_bytes
    }

    fn start_of<T>(self, run: &Run<T>) -> [u32; 2] {
        [run.row - run.row % self.rows, run.column - run.column % self.columns]
    }
}

/// Where a thread's runs count from.
#[derive(Clone, Copy)]
pub struct SumsOrigin {
    /// Where the warp's tile starts in the block's.
    pub warp_row: Reg<u32>,
    pub warp_column: Reg<u32>,
    /// The lane's own offset.
    pub lane_row: Reg<u32>,
    pub lane_column: Reg<u32>,
}

/// A warp's finished sums. The epilogue asks for a slab at a time, so they need not all be in registers.
pub trait Sums<T> {
    fn origin(&self) -> SumsOrigin;

    /// The row and the column at which each slab starts in the warp's tile.
    fn slab_starts(&self, slab: Slab) -> Vec<[u32; 2]>;

    /// This thread's runs in the slab at `start`. It emits whatever brings them into registers.
    fn read(&self, slab: Slab, start: [u32; 2]) -> Vec<Run<T>>;
}

/// Sums that are in registers throughout.
pub struct RegisterSums<T> {
    pub runs: Vec<Run<T>>,
    pub origin: SumsOrigin,
}

impl<T: Scalar> RegisterSums<T> {
    /// All of them, run by run.
    pub fn registers(&self) -> Vec<Mut<T>> {
        self.runs.iter().flat_map(|run| &run.sums).copied().collect()
    }
}

impl<T: Scalar> Sums<T> for RegisterSums<T> {
    fn origin(&self) -> SumsOrigin {
        self.origin
    }

    fn slab_starts(&self, slab: Slab) -> Vec<[u32; 2]> {
        self.runs.iter().map(|run| slab.start_of(run)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn read(&self, slab: Slab, start: [u32; 2]) -> Vec<Run<T>> {
        self.runs.iter().filter(|run| slab.start_of(run) == start).cloned().collect()
    }
}
