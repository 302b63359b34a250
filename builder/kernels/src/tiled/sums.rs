//! Where a main loop leaves its sums, as the epilogue sees it.

use std::collections::BTreeMap;

use crate::ptx::{Mut, Reg, Scalar};

/// Sums of one thread that are neighbours in a row of the output.
#[derive(Clone)]
pub struct Run<T> {
    /// Where the run starts in the warp's tile, besides the lane's own offset.
    pub row: u32,
    pub column: u32,
    pub sums: Vec<Mut<T>>,
}

/// How a warp's sums are spread over its lanes. Each pair is rows and columns.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// From its first sum to its last.
    pub span: [u32; 2],
    /// The rectangles without gaps that this consists of.
    pub solid: [u32; 2],
    /// After so much the lanes' pattern repeats.
    pub period: [u32; 2],
    /// Whether the tensor cores' blocks of 8 by 8 lie on their side: a lane's two sums are then in one column.
    pub is_transposed: bool,
}

impl Spread {
    /// A warp's tile without gaps.
    pub fn solid(tile: [u32; 2], period: [u32; 2]) -> Self {
        Self { span: tile, solid: tile, period, is_transposed: false }
    }

    /// The largest slab of at most so many elements and columns, or one period if that is more.
    pub fn slab(self, elements: u32, most_columns: u32) -> Slab {
        let ([rows, columns], [period_rows, period_columns]) = (self.solid, self.period);
        let columns = (1 << columns.trailing_zeros()).min(most_columns).min(elements / period_rows);
        let columns = columns.max(period_columns);
        let heights = (period_rows..=elements / columns).step_by(period_rows as usize);
        Slab { rows: heights.filter(|height| rows % height == 0).max().unwrap_or(period_rows), columns }
    }
}

/// The part of a warp's tile that passes through shared memory at one time. Its columns are a power of two.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    pub rows: u32,
    pub columns: u32,
}

impl Slab {
    pub fn elements(self) -> u32 {
        self.rows * self.columns
    }
}

/// A thread's sums, in registers.
#[derive(Clone)]
pub struct Sums<T> {
    pub runs: Vec<Run<T>>,
    /// The lane's own offset from each run's row and column.
    pub lane: [Reg<u32>; 2],
}

impl<T: Scalar> Sums<T> {
    /// Zeros in the tensor cores' blocks of 8 by 8, which start at these rows and columns. A lane holds row
    /// `lane / 4` of each, and two columns from `lane % 4 * 2` on.
    pub fn in_blocks(blocks: impl Iterator<Item = (u32, u32)>, lane: Reg<u32>) -> Self {
        let zeros = || vec![Mut::new(T::default()), Mut::new(T::default())];
        let runs = blocks.map(|(row, column)| Run { row, column, sums: zeros() }).collect();
        Self { runs, lane: [lane / 4, lane % 4 * 2] }
    }

    /// All of them, run by run.
    pub fn registers(&self) -> Vec<Mut<T>> {
        self.runs.iter().flat_map(|run| &run.sums).copied().collect()
    }

    /// The same registers, with each in a run of its own.
    pub fn singly(&self) -> Self {
        let split = |&Run { row, column, ref sums }: &Run<T>| {
            (column..).zip(sums.clone()).map(move |(column, sum)| Run { row, column, sums: vec![sum] })
        };
        Self { runs: self.runs.iter().flat_map(split).collect(), lane: self.lane }
    }

    /// The same registers, with rows and columns exchanged.
    pub fn transposed(&self) -> Self {
        let runs = self.singly().runs.into_iter().map(|run| Run { row: run.column, column: run.row, ..run });
        Self { runs: runs.collect(), lane: [self.lane[1], self.lane[0]] }
    }

    /// The same registers, for values of another type of the same width.
    pub fn bits_as<U: Scalar>(&self) -> Sums<U> {
        let convert = |&Run { row, column, ref sums }: &Run<T>| Run {
            row,
            column,
            sums: sums.iter().map(|sum| sum.bits_as()).collect(),
        };
        Sums { runs: self.runs.iter().map(convert).collect(), lane: self.lane }
    }

    /// Each slab's first row and column, and its runs, which count from there. All slabs have the same pattern.
    pub fn slabs(&self, slab: Slab) -> Vec<([u32; 2], Self)> {
        let mut slabs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in &self.runs {
            let (row, column) = (run.row % slab.rows, run.column % slab.columns);
            let runs = slabs.entry([run.row - row, run.column - column]).or_default();
            runs.push(Run { row, column, sums: run.sums.clone() });
        }
        slabs.into_iter().map(|(start, runs)| (start, Self { runs, lane: self.lane })).collect()
    }

    /// The runs that have each value of a key, such as their row.
    pub fn grouped(&self, key: impl Fn(&Run<T>) -> u32) -> BTreeMap<u32, Vec<&Run<T>>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.runs.iter().for_each(|run| groups.entry(key(run)).or_default().push(run));
        groups
    }
}
