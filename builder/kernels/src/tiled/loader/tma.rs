//! Tiles through the tensor memory accelerator, which swizzles them and fills ragged edges with zeros.

use crate::{
    ptx::{Descriptor, Mbarrier, Reg, SharedAddress, TensorMap},
    tiled::tile::OperandTile,
};

/// The width of the hardware's swizzle, and so of a box.
pub const BOX_ROW_BYTES: u32 = 128;

/// A tile as TMA writes it and `wgmma` reads it. If its rows run along k they are 128 bytes long,
/// and it is one box. Otherwise it is cut into boxes of 128 bytes along m or n, one after the other.
#[derive(Clone, Copy)]
pub struct Boxes {
    pub tile: OperandTile,
}

impl Boxes {
    pub fn of(tile: OperandTile) -> Self {
        Self { tile }
    }

    /// Elements along a box's rows, its rows, and its one matrix of the batch.
    pub fn sizes(self) -> [u32; 3] {
        let Self { tile } = self;
        [BOX_ROW_BYTES / tile.element_bytes(), tile.bytes() / tile.row_bytes(), 1]
    }

    fn box_bytes(self) -> u32 {
        self.sizes()[1] * BOX_ROW_BYTES
    }

    /// Starts to copy the tile from this position along m or n, and this k.
    pub fn load(
        self,
        map: TensorMap,
        to: SharedAddress,
        [position, k, batch]: [Reg<u32>; 3],
        done: Mbarrier,
    ) {
        let (column, row) = if self.tile.k_major { (k, position) } else { (position, k) };
        for index in 0..self.tile.row_bytes() / BOX_ROW_BYTES {
            let column = column + index * self.sizes()[0];
            map.load(to + index * self.box_bytes(), &[column, row, batch].map(Into::into), done);
        }
    }

    pub fn descriptor(self, start: SharedAddress) -> Descriptor {
        Descriptor::new(start, self.box_bytes())
    }

    /// Bytes to the element at this position and k. Without `k_major`, the position starts a box.
    pub fn offset(self, position: u32, k: u32) -> u32 {
        match self.tile.k_major {
            true => self.tile.offset(position, k),
            false => position / self.sizes()[0] * self.box_bytes() + k * BOX_ROW_BYTES,
        }
    }
}
