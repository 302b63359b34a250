//! Which output tile a block works on, and which part of its sum.
//!
//! Work items are numbered: first the whole tiles, then each part of the split ones. Splitting all
//! tiles is classic split-K. Splitting only those of the last wave keeps every multiprocessor busy
//! to the end, as stream-K does, and no block ever waits for another.

use kernelpack::format::{Frame, Pointer, Value};

use super::traits::Schedule;
use crate::{
    launch::parameters::KernelParameters,
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, Val, comment},
};

pub const M: Param<u32> = Param::new("m");
pub const N: Param<u32> = Param::new("n");
pub const K: Param<u32> = Param::new("k");
/// The products for each matrix of the batch: a convolution's groups, and else 1.
pub const GROUPS: Param<u32> = Param::new("groups");
pub const TILES_M: Param<u32> = Param::new("tiles_m");
pub const TILES_N: Param<u32> = Param::new("tiles_n");
/// At least 1, and at most `TILES_M`.
pub const BAND: Param<u32> = Param::new("band");
pub const WHOLE_TILES: Param<u32> = Param::new("whole_tiles");
pub const SPLIT_TILES: Param<u32> = Param::new("split_tiles");
/// The length of each part but the last: a multiple of the K step.
pub const PART_K: Param<u32> = Param::new("part_k");
pub const WORKSPACE: Param<u64> = Param::new("workspace");
/// A slot of the workspace holds one part's sums, for as much of a tile as the problem can fill.
pub const SLOT_ROWS: Param<u32> = Param::new("slot_rows");
/// A multiple of [`SLOT_ALIGNMENT`].
pub const SLOT_COLUMNS: Param<u32> = Param::new("slot_columns");

/// All work items, for a persistent grid.
pub const WORK_ITEMS: Param<u32> = Param::new("work_items");

/// Elements that a slot's rows are padded to, so that they hold whole vectors.
pub const SLOT_ALIGNMENT: u32 = 8;

/// The values of the parameters above for one call, and what follows from them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tiling {
    pub m: Value,
    pub n: Value,
    pub k: Value,
    pub groups: Value,
    pub tiles_m: Value,
    pub tiles_n: Value,
    pub band: Value,
    pub whole_tiles: Value,
    pub split_tiles: Value,
    /// Of each split tile.
    pub parts: Value,
    pub part_k: Value,
    pub work_items: Value,
    pub workspace: Option<Pointer>,
    pub slot_rows: Value,
    pub slot_columns: Value,
}

impl Tiling {
    pub fn add_to(&self, parameters: KernelParameters) -> KernelParameters {
        parameters
            .ints([M, N, K, GROUPS], [self.m, self.n, self.k, self.groups])
            .ints([TILES_M, TILES_N, BAND], [self.tiles_m, self.tiles_n, self.band])
            .ints([WHOLE_TILES, SPLIT_TILES, PART_K], [self.whole_tiles, self.split_tiles, self.part_k])
            .ints([SLOT_ROWS, SLOT_COLUMNS], [self.slot_rows, self.slot_columns])
            .pointer(WORKSPACE, self.workspace)
    }

    pub fn schedule(&self, frame: &Frame) -> Schedule {
        let values = [self.whole_tiles, self.split_tiles, self.parts, self.band];
        let [whole_tiles, split_tiles, splits, band] = values.map(|value| frame.get(value).unsigned_abs());
        Schedule { whole_tiles, split_tiles, splits, band }
    }
}

/// An output tile.
#[derive(Clone, Copy)]
pub struct Place {
    pub batch: Reg<u32>,
    pub group: Reg<u32>,
    /// Its first row in its product's output.
    pub row: Reg<u32>,
    /// Its first column there.
    pub column: Reg<u32>,
}

impl Place {
    /// The start of one matrix of the batch, for a kernel that has neither tiles nor groups.
    pub fn origin(batch: Reg<u32>) -> Self {
        let zero = Reg::new(0);
        Self { batch, group: zero, row: zero, column: zero }
    }

    /// Tiles are walked in bands of a few rows, column by column. The blocks that run at one time
    /// then cover a near square, and find each other's operands in L2.
    pub fn of_tile(tile: Reg<u32>, rows: impl Into<Val<u32>>, columns: impl Into<Val<u32>>) -> Self {
        let (tiles_m, tiles_n, band) = (TILES_M.load(), TILES_N.load(), BAND.load());
        let (product, in_matrix) = tile.div_rem(tiles_m * tiles_n);
        let (batch, group) = product.div_rem(GROUPS.load());
        let (band_index, in_band) = in_matrix.div_rem(band * tiles_n);
        let first_row = band_index * band;
        let (tile_n, row_in_band) = in_band.div_rem(band.min(tiles_m - first_row));
        Self { batch, group, row: (first_row + row_in_band) * rows.into(), column: tile_n * columns.into() }
    }
}

/// One work item.
#[derive(Clone, Copy)]
pub struct WorkItem {
    pub place: Place,
    pub first_k: Reg<u32>,
    /// The number of terms to sum. It is 0 only if the problem's k is.
    pub depth: Reg<u32>,
    /// Whether the sums go to the workspace, and not to C.
    pub is_part: Reg<bool>,
    /// Their slot there.
    pub slot: Reg<u32>,
}

impl WorkItem {
    fn new(index: Reg<u32>, rows: u32, columns: u32) -> Self {
        let (k, whole_tiles, part_k) = (K.load(), WHOLE_TILES.load(), PART_K.load());
        let is_part = index.ge(whole_tiles);
        let slot = index.saturating_sub(whole_tiles);
        // Neighbours take the same part of different tiles, which share operands.
        let (part, split_tile) = slot.div_rem(SPLIT_TILES.load().max(1));
        let first_k = part * part_k;
        Self {
            place: Place::of_tile(index.min(whole_tiles) + split_tile, rows, columns),
            first_k,
            depth: is_part.select(part_k.min(k - first_k), k),
            is_part,
            slot,
        }
    }
}

/// How work items are dealt out to blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Grid {
    /// Each has a block of its own.
    BlockPerItem,
    /// Blocks take them in turn. There are no more blocks than items, or than the GPU holds at once.
    Persistent,
}

impl Grid {
    /// Emits `body` for each of this block's work items, in tiles of so many rows and columns.
    pub(crate) fn for_each_item(self, [rows, columns]: [u32; 2], body: impl FnOnce(&WorkItem)) {
        let first = ptx::block_index(Axis::X);
        match self {
            Self::BlockPerItem => body(&WorkItem::new(first, rows, columns)),
            Self::Persistent => {
                let index = Mut::new(first);
                ptx::repeat(|| {
                    comment("find the next tile");
                    body(&WorkItem::new(index.get(), rows, columns));
                    index.increase(ptx::grid_size(Axis::X));
                    index.get().lt(WORK_ITEMS.load())
                });
            }
        }
    }
}

/// The address of an element of a slot.
pub fn slot_address(slot: Reg<u32>, element: Reg<u32>, sum_bytes: u32) -> GlobalAddress {
    let start = slot.wide_mul_add(SLOT_ROWS.load() * SLOT_COLUMNS.load() * sum_bytes, WORKSPACE.load());
    GlobalAddress::new(element.wide_mul_add(sum_bytes, start))
}
