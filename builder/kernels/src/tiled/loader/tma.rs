//! Tiles through the tensor memory accelerator, which swizzles them and fills ragged edges with zeros.

use kernelpack::DType;

use crate::{
    ptx::{Descriptor, Mbarrier, Reg, SharedAddress, TensorMap},
    tiled::{blueprint::Blueprint, tile::OperandTile},
};

/// The width of the hardware's swizzle, and so of a box.
pub const BOX_ROW_BYTES: u32 = 128;
/// A map's strides are below this.
pub const STRIDE_LIMIT_BYTES: i64 = 1 << 40;

/// A tile as TMA writes it and `wgmma` reads it. If its rows run along k they are 128 bytes long,
/// and it is one box. Otherwise it is cut into boxes of 128 bytes along m or n, one after the other.
#[derive(Clone, Copy)]
pub struct Boxes {
    pub tile: OperandTile,
    /// The blocks that need the tile. Each loads its share of every box's rows for all of them.
    sharers: u32,
}

impl Boxes {
    /// Those of A and of B. Blocks that are neighbours along n share A.
    pub fn of(blueprint: &Blueprint) -> [Self; 2] {
        [0, 1].map(|side| Self { tile: blueprint.tiles()[side], sharers: blueprint.cluster[1 - side] })
    }

    /// Those of a tile that no other block needs.
    pub fn unshared(tile: OperandTile) -> Self {
        Self { tile, sharers: 1 }
    }

    /// Of what one instruction copies: the elements along a row, the rows, and one matrix of the batch.
    pub fn sizes(self) -> [u32; 3] {
        [BOX_ROW_BYTES / self.tile.element_bytes(), self.box_bytes() / BOX_ROW_BYTES / self.sharers, 1]
    }

    fn box_bytes(self) -> u32 {
        self.tile.bytes() / self.tile.row_bytes() * BOX_ROW_BYTES
    }

    /// Starts to copy the tile from a position along m or n, a k and a matrix. `rank` is the block's in its cluster.
    pub fn load(
        self,
        map: TensorMap,
        to: SharedAddress,
        from: [Reg<u32>; 3],
        rank: Reg<u32>,
        done: Mbarrier,
    ) {
        let to = self.own_share(to, rank);
        for (at, index) in self.shares(from, rank).zip(0..) {
            map.load(to + index * self.box_bytes(), &at, done, self.multicast());
        }
    }

    /// The same through an im2col map, from the coordinates of this block's [first row](Boxes::first_row) and a tap's offsets.
    pub fn load_pixels(
        self,
        map: TensorMap,
        to: SharedAddress,
        (at, offsets): (&[Reg<u32>], &[Reg<u32>]),
        rank: Reg<u32>,
        done: Mbarrier,
    ) {
        map.load_shifted(self.own_share(to, rank), at, offsets, done, self.multicast());
    }

    /// Where this block's share of a box starts, if the box does in this row.
    pub fn first_row(self, row: Reg<u32>, rank: Reg<u32>) -> Reg<u32> {
        if self.sharers > 1 { rank.mul_add(self.sizes()[1], row) } else { row }
    }

    fn own_share(self, start: SharedAddress, rank: Reg<u32>) -> SharedAddress {
        if self.sharers > 1 { start + rank * (self.box_bytes() / self.sharers) } else { start }
    }

    fn multicast(self) -> Option<u16> {
        (self.sharers > 1).then_some((1 << self.sharers) - 1)
    }

    /// Starts to bring the same into L2.
    pub fn prefetch(self, map: TensorMap, from: [Reg<u32>; 3], rank: Reg<u32>) {
        self.shares(from, rank).for_each(|at| map.prefetch_box(&at));
    }

    /// The coordinates of this block's share of each box.
    fn shares(
        self,
        [position, k, batch]: [Reg<u32>; 3],
        rank: Reg<u32>,
    ) -> impl Iterator<Item = [Reg<u32>; 3]> {
        let (column, row) = if self.tile.k_major { (k, position) } else { (position, k) };
        let (columns, row) = (self.sizes()[0], self.first_row(row, rank));
        (0..self.tile.row_bytes() / BOX_ROW_BYTES).map(move |index| [column + index * columns, row, batch])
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

/// A `CUtensorMapDataType`. With `TFLOAT32`, TMA rounds to nearest what `wgmma` would truncate. Otherwise it only moves
/// the bits, so other types go as unsigned integers.
pub fn data_type(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 6,
        DType::Bf16 => 9,
        DType::Tf32 => 11,
        _ => dtype.bytes().ilog2(),
    }
}

/// A `CUtensorMapSwizzle` for rows of so many elements: none for 16 bytes, and then one for each doubling.
pub fn swizzle(row_elements: u32, dtype: DType) -> u32 {
    (row_elements * dtype.bytes() / 16).ilog2()
}
