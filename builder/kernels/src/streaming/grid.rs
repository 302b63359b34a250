//! Deals a table of any size out to a grid, row by row.
//!
//! Along x the grid covers a chunk of rows that is small enough for 32-bit indices. Only a table of
//! more than 2^30 cells has further chunks, along y.

use kernelpack::format::{Expr, Value};

use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, of},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, Param, Reg},
};

const ROWS: Param<u64> = Param::new("seat_rows");
const COLUMNS: Divisor = Divisor::new("seat_columns");
const CHUNK_ROWS: Param<u32> = Param::new("chunk_rows");

/// The parameters and the grid for a table with fewer than 2^31 columns.
pub fn deal(draft: &mut Draft, [rows, columns]: [Expr; 2], per_block: u32) -> (KernelParameters, [Value; 2]) {
    let (rows, columns) = (draft.value(rows), draft.value(columns));
    let chunk_rows = draft.value((of(1 << 30) / of(columns).greater(1)).lesser(rows).greater(1));
    let grid = [(chunk_rows * columns).ceil_div(constant(per_block)), of(rows).ceil_div(chunk_rows)];
    let parameters = KernelParameters::default().long(ROWS, rows).int(CHUNK_ROWS, chunk_rows);
    (parameters.divisor(draft, COLUMNS, columns), grid.map(|blocks| draft.value(blocks)))
}

/// A thread's cell of the table.
pub struct TableCoords {
    pub row: Reg<u64>,
    pub column: Reg<u32>,
    pub exists: Reg<bool>,
}

impl TableCoords {
    /// This thread's, where a block's cells lie along one of its axes.
    pub fn along(axis: Axis) -> Self {
        let index = ptx::block_index(Axis::X).mul_add(ptx::block_size(axis), ptx::thread_index(axis));
        let ((in_chunk, column), chunk_rows) = (COLUMNS.div_rem(index), CHUNK_ROWS.load());
        let row = ptx::block_index(Axis::Y).wide_mul_add(chunk_rows, in_chunk.widen());
        Self { row, column, exists: in_chunk.lt(chunk_rows) & row.lt(ROWS.load()) }
    }

    /// Its number, row by row.
    pub fn index(&self) -> Reg<u64> {
        self.row.mul_add(COLUMNS.load().widen(), self.column.widen())
    }
}
