//! Where a part of a tile lies in C.

use kernelpack::DType;

use super::destination::{MatrixParams, Strided};
use crate::{
    ptx::{GlobalAddress, Reg},
    tiled::{
        blueprint::Blueprint,
        scheduler::{N, Place},
    },
};

/// An element of C, from which others are counted. Each pair is rows and columns.
#[derive(Clone, Copy)]
pub struct Corner {
    pub batch: Reg<u32>,
    pub at: [Reg<u32>; 2],
    /// How much the problem has from here on.
    pub left: [Reg<u32>; 2],
    /// Where the rows are groups, the biases of the columns that earlier groups have.
    pub earlier_biases: Option<Reg<u32>>,
    takes_pointer_arrays: bool,
}

/// A batch of matrices, in registers.
pub type Loaded = Strided<Reg<u64>, Reg<u32>, Reg<u64>>;

impl Corner {
    /// So far into a block's tile.
    pub fn new(blueprint: &Blueprint, place: Place, [row, column]: [Reg<u32>; 2]) -> Self {
        let (mut at, sizes) = ([place.row + row, place.column + column], [0, 1].map(|side| place.end(side)));
        let left = [0, 1].map(|side| sizes[side].saturating_sub(at[side]));
        if let Some(group) = place.group {
            // Groups follow each other along the filters.
            let side = 1 - blueprint.gathered_side();
            at[side] = group.mul_add(sizes[side], at[side]);
        }
        let earlier_biases = place.segment.map(|segment| segment.group * N.load());
        Self {
            batch: place.batch,
            at,
            left,
            earlier_biases,
            takes_pointer_arrays: blueprint.takes_pointer_arrays(),
        }
    }

    pub fn moved(self, by: [Reg<u32>; 2]) -> Self {
        let left = [0, 1].map(|side| self.left[side].saturating_sub(by[side]));
        Self { at: [0, 1].map(|side| self.at[side] + by[side]), left, ..self }
    }

    /// Where the outputs go in a product whose columns are pairs.
    pub fn of_pairs(self) -> Self {
        let [at, left] = [self.at, self.left].map(|[rows, columns]| [rows, columns / 2]);
        Self { at, left, ..self }
    }

    pub fn is_inside(self) -> Reg<bool> {
        self.left[0].min(self.left[1]).ne(0)
    }

    /// C or the addend, with the start that leads to this corner's matrix.
    pub fn locate(self, matrices: MatrixParams) -> Loaded {
        match self.takes_pointer_arrays {
            true => Loaded { start: matrices.start_for(self.batch, true), ..matrices.load() },
            false => matrices.load(),
        }
    }

    /// This element's twin in C or in an addend.
    pub fn address(self, matrices: Loaded, dtype: DType) -> GlobalAddress {
        let first = self.batch.widen().mul_add(matrices.stride, self.at[1].widen());
        GlobalAddress::of_element(matrices.start, self.at[0].wide_mul_add(matrices.leading, first), dtype)
    }
}
