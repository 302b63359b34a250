//! Tiles of a matrix with a leading dimension.

use super::{Loader, Panel, Source};
use crate::{
    ptx::{GlobalAddress, Mut, Reg, Val},
    tiled::tile::OperandTile,
};

/// A tile this narrow is mostly outside a skinny problem, so its edge is masked, not clamped.
const MASKED_EXTENT: u32 = 16;

/// Where one of a thread's vectors lies.
struct Vector {
    /// Its row and its first byte within the tile.
    row: Reg<u32>,
    byte: Reg<u32>,
    /// Its address is `cursors[cursor] + leading * row_factor + offset_bytes`.
    cursor: usize,
    row_factor: Val<u32>,
    offset_bytes: u32,
}

/// Loads a dense operand with vectors of one width, which all its rows must be aligned to.
///
/// Past the edge of m or n it reads the edge again, or a row's padding. That only reaches outputs
/// which are never stored, and it leaves the main loop without a mask. The operand's very last row,
/// which may have no padding, is in the last tile, and that is masked to the byte.
pub struct Dense {
    tile: OperandTile,
    width_bytes: u32,
    panel: Panel,
    leading: Reg<u32>,
    cursors: Vec<Mut<u64>>,
    vectors: Vec<Vector>,
}

impl Dense {
    /// `matrix` is the address of the first element, and `leading` the elements from row to row.
    pub fn new(
        tile: OperandTile,
        width_bytes: u32,
        panel: Panel,
        (matrix, leading): (Reg<u64>, Reg<u32>),
        thread: Reg<u32>,
        threads: u32,
    ) -> Self {
        let (element_bytes, per_row) = (tile.element_bytes(), tile.row_bytes() / width_bytes);
        let count = (tile.bytes() / width_bytes).div_ceil(threads);
        let (lane_row, lane_byte) = (thread / per_row, thread % per_row * width_bytes);
        let (first_row, first_column) =
            if tile.k_major { (panel.first, panel.first_k) } else { (panel.first_k, panel.first) };
        let origin = first_row.wide_mul_add(leading, first_column.widen());
        let origin = origin.mul_add(u64::from(element_bytes), matrix);
        let inside = panel.remaining.min(tile.extent);

        let mut cursors = Vec::new();
        let mut vector = |index: u32| {
            let (extra_rows, extra_bytes) =
                (index * threads / per_row, index * threads % per_row * width_bytes);
            let (row, byte) = (lane_row + extra_rows, lane_byte + extra_bytes);
            if tile.k_major {
                if cursors.is_empty() {
                    cursors.push(Mut::new(origin + lane_byte.widen()));
                }
                let row_factor = (row.min(inside - 1) * element_bytes).into();
                Vector { row, byte, cursor: 0, row_factor, offset_bytes: extra_bytes }
            } else {
                if extra_rows == 0 {
                    let clamped = byte.lt(inside * element_bytes).select(byte, 0);
                    cursors
                        .push(Mut::new(leading.wide_mul_add(row * element_bytes, origin + clamped.widen())));
                }
                let cursor = index as usize % cursors.len();
                Vector { row, byte, cursor, row_factor: (extra_rows * element_bytes).into(), offset_bytes: 0 }
            }
        };
        let vectors = (0..count).map(&mut vector).collect();
        Self { tile, width_bytes, panel, leading, cursors, vectors }
    }

    fn address(&self, vector: &Vector, cursor: Reg<u64>) -> GlobalAddress {
        GlobalAddress::new(cursor).plus_product(self.leading, vector.row_factor) + vector.offset_bytes
    }

    /// A cursor, moved by so many elements along k.
    fn moved(&self, cursor: Reg<u64>, terms: Reg<u32>) -> Reg<u64> {
        let bytes = u64::from(self.tile.element_bytes());
        if self.tile.k_major { terms.widen() } else { terms.wide_mul_add(self.leading, 0) }
            .mul_add(bytes, cursor)
    }
}

impl Loader for Dense {
    fn has_holes(&self) -> bool {
        false
    }

    fn last_tile(&self) -> Vec<Source> {
        let Panel { remaining, last_tile_k, last_tile_depth, .. } = self.panel;
        let inside = remaining.min(self.tile.extent);
        let (rows, columns) =
            if self.tile.k_major { (inside, last_tile_depth) } else { (last_tile_depth, inside) };
        let row_bytes = columns * self.tile.element_bytes();
        let cursors: Vec<_> =
            self.cursors.iter().map(|cursor| self.moved(cursor.get(), last_tile_k)).collect();
        let source = |vector: &Vector| Source {
            address: self.address(vector, cursors[vector.cursor]),
            valid_bytes: vector
                .row
                .lt(rows)
                .select(row_bytes.saturating_sub(vector.byte).min(self.width_bytes), 0),
        };
        self.vectors.iter().map(source).collect()
    }

    fn next_tile(&self, exists: Reg<bool>) -> Vec<Source> {
        let whole = exists.select(self.width_bytes, 0);
        // Copies, since the addresses are used after the cursors have moved on.
        let cursors: Vec<Reg<u64>> = self.cursors.iter().map(|cursor| Reg::new(*cursor)).collect();
        let source = |vector: &Vector| Source {
            address: self.address(vector, cursors[vector.cursor]),
            valid_bytes: if self.tile.k_major && self.tile.extent <= MASKED_EXTENT {
                (exists & vector.row.lt(self.panel.remaining)).select(self.width_bytes, 0)
            } else {
                whole
            },
        };
        let sources = self.vectors.iter().map(source).collect();
        for cursor in &self.cursors {
            match self.tile.k_major {
                true => cursor.increase(u64::from(self.tile.row_bytes())),
                false => cursor
                    .set(self.leading.wide_mul_add(self.tile.depth * self.tile.element_bytes(), *cursor)),
            }
        }
        sources
    }
}
