//! Brings rows of Q, K and V into shared memory, each from an address of its own.
//!
//! A tile lies there as TMA would write it: in *panels* of 128 bytes of every row, each swizzled.

use super::{
    kernel::{Instruction, Kernel},
    parameters::{DIM, PAGE_SIZE, PAGE_TABLE, PAGES, PAGES_PER_SEQUENCE, Q, Tensor},
    share::{Share, TileKind},
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Reg, Scalar, SharedAddress, Val, Word, comment},
    tiled::{
        loader::tma::BOX_ROW_BYTES,
        tile::{Addresses, Swizzle, Swizzled},
    },
};

/// A lane's view of a tile in shared memory.
pub struct Panels {
    addresses: Addresses,
    rows: u32,
    element_bytes: u32,
}

impl Panels {
    /// For accesses from a row and a column of the lane's own, which lies in the first panel.
    pub fn place(kernel: &Kernel, [row, column]: [Reg<u32>; 2]) -> Swizzled {
        Swizzle::WIDE.for_lane(row.mul_add(BOX_ROW_BYTES, column * kernel.tile_dtype().bytes()))
    }

    pub fn new(kernel: &Kernel, start: SharedAddress, rows: u32, place: Swizzled) -> Self {
        Self { addresses: place.within(start), rows, element_bytes: kernel.tile_dtype().bytes() }
    }

    /// So many rows and columns further. Neither number may share a bit with the lane's own.
    pub fn at(&mut self, row: u32, column: u32) -> SharedAddress {
        self.addresses.at(offset(self.rows, row, column * self.element_bytes))
    }
}

/// The bytes to a place in a tile of so many rows, before the swizzle.
pub fn offset(rows: u32, row: u32, column_bytes: u32) -> u32 {
    (column_bytes / BOX_ROW_BYTES * rows + row) * BOX_ROW_BYTES + column_bytes % BOX_ROW_BYTES
}

/// Where a thread's first vector of a row is. A row that does not exist is not read, and counts as zeros.
type Row = (GlobalAddress, Option<Reg<bool>>);

/// What a thread has on its way where it copies a tile in batches.
pub const WORDS_IN_FLIGHT: u32 = 16;

/// Copies that have been started. Those that pass through registers reach shared memory when they are finished.
#[must_use]
pub struct Copies(Vec<(SharedAddress, Vec<Word>)>);

/// K or V, with a thread's first vector in the block's head: of the sequence's first key, or of the cache's first page.
#[derive(Clone, Copy)]
pub struct Source(Tensor, GlobalAddress);

/// One thread's part in copying: a vector in each panel, of every so many rows.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    kernel: &'a Kernel,
    share: Share,
    first_row: Reg<u32>,
    first_column: Reg<u32>,
    /// Where those are in a tile.
    place: Swizzled,
    /// From one of its rows to the next.
    step: u32,
}

impl<'a> Loader<'a> {
    pub fn new(kernel: &'a Kernel, share: Share, thread: Reg<u32>) -> Self {
        let lanes = panel_columns(kernel) / kernel.vector;
        let (first_row, first_column) = (thread / lanes, thread % lanes * kernel.vector);
        let place = Panels::place(kernel, [first_row, first_column]).kept();
        Self { kernel, share, first_row, first_column, place, step: kernel.multiplying_threads() / lanes }
    }

    /// The same, with another copy of the share.
    pub fn with(self, share: Share) -> Self {
        Self { share, ..self }
    }

    pub fn source(&self, tensor: Tensor) -> Source {
        let (share, bytes) = (self.share, self.kernel.dtype.bytes());
        let slab = PAGE_TABLE.load().eq(0).select(share.sequence, 0);
        let head = tensor.head(bytes, [slab, share.first_key_token, share.kv_head]);
        Source(tensor, head.plus_product(self.first_column, bytes))
    }

    pub fn queries(&self, to: SharedAddress) {
        comment("load the queries");
        let Self { kernel, share, first_column, .. } = *self;
        self.in_batches(kernel.tile[0], self.step, |batch @ &Loader { first_row, .. }| {
            let from = share.row_in(Q, kernel, first_row).plus_product(first_column, kernel.dtype.bytes());
            batch.start(to, kernel.tile[0], vec![(from, Some(first_row.lt(share.rows)))])
        });
    }

    /// Starts to copy the tile from a key on, during a step of this kind.
    pub fn keys(&self, source: Source, to: SharedAddress, first_key: Reg<i32>, during: TileKind) -> Copies {
        // With one pair of stages, an interior step loads the tile that follows, which is whole.
        let is_whole = during == TileKind::Interior && self.kernel.stages == 2;
        let kernel = self.kernel;
        let start = |batch: &Self, rows: u32| {
            let key = first_key + batch.first_row.bits_as::<i32>();
            let distances = Vec::from_iter((0..rows as i32).step_by(self.step as usize));
            let mut rows = self.unpaged(source, key, &distances, is_whole);
            if during == TileKind::Edge {
                rows = self.through_pages(source, key, &distances, rows);
            }
            batch.start(to, kernel.tile[1], rows)
        };
        if kernel.instruction == Instruction::Mma || kernel.prefetches_to_registers() {
            return start(self, kernel.tile[1]);
        }
        let row_words =
            kernel.dim / panel_columns(kernel) * (kernel.vector * kernel.dtype.bytes()).div_ceil(4);
        let rows = (self.step * (WORDS_IN_FLIGHT / row_words).max(1)).min(kernel.tile[1]);
        self.in_batches(kernel.tile[1], rows, |batch| start(batch, rows));
        Copies(Vec::new())
    }

    /// Copies all rows in a loop, so many at a time. `start` is given a loader that begins at each batch.
    fn in_batches(&self, all_rows: u32, rows: u32, start: impl FnOnce(&Self) -> Copies) {
        let row = Mut::new(self.first_row);
        ptx::repeat(|| {
            let place = Panels::place(self.kernel, [row.get(), self.first_column]);
            self.finish(start(&Self { first_row: row.get(), place, ..*self }));
            row.increase(rows);
            row.get().lt(all_rows)
        });
    }

    /// The rows at some distances from a key. No tile reaches past the block's last key, but one may start before key 0,
    /// so their addresses are counted down from the last.
    fn unpaged(
        &self,
        Source(tensor, head): Source,
        key: Reg<i32>,
        distances: &[i32],
        is_whole: bool,
    ) -> Vec<Row> {
        let token_bytes = tensor.token_stride.load() * self.kernel.dtype.bytes();
        let last = head.plus_product((key + distances[distances.len() - 1]).bits_as(), token_bytes).bits();
        let step_bytes = token_bytes.wide_mul_add(self.step, 0);
        let mut addresses = vec![last];
        (1..distances.len()).for_each(|_| addresses.insert(0, addresses[0] - step_bytes));
        let first_that_exists = self.share.keys.start - key;
        let exists = |&distance: &i32| (!is_whole).then(|| first_that_exists.lt(distance + 1));
        addresses.into_iter().map(GlobalAddress::new).zip(distances.iter().map(exists)).collect()
    }

    /// The same rows as the page table names them, if there is one.
    fn through_pages(
        &self,
        Source(tensor, head): Source,
        key: Reg<i32>,
        distances: &[i32],
        unpaged: Vec<Row>,
    ) -> Vec<Row> {
        let (table, bytes) = (PAGE_TABLE.load(), self.kernel.dtype.bytes());
        let replaceable = |(address, exists): Row| {
            (Mut::new(address.bits()), Mut::new(exists.map_or(true.into(), Val::from)))
        };
        let rows = Vec::from_iter(unpaged.into_iter().map(replaceable));
        ptx::when(table.ne(0), || {
            let pages = self.share.sequence.wide_mul_add(PAGES_PER_SEQUENCE.load(), 0).mul_add(4, table);
            let (page_bytes, token_bytes) =
                (tensor.slab_stride.load() * u64::from(bytes), tensor.token_stride.load() * bytes);
            for (&distance, (address, exists)) in distances.iter().zip(&rows) {
                let (index, slot) = PAGE_SIZE.div_rem((key + distance).bits_as());
                let page = GlobalAddress::new(pages).plus_product(index, 4).load_if(exists.get(), 4)[0];
                address.set(page_bytes.mul_add(page.widen(), head.plus_product(slot, token_bytes).bits()));
                exists.set(exists.get() & page.lt(PAGES.load()));
            }
        });
        rows.into_iter()
            .map(|(address, exists)| (GlobalAddress::new(address.get()), Some(exists.get())))
            .collect()
    }

    /// Starts to copy the thread's rows into a tile of so many.
    fn start(&self, to: SharedAddress, rows: u32, sources: Vec<Row>) -> Copies {
        let (kernel, element_bytes) = (self.kernel, self.kernel.dtype.bytes());
        let mut tile = Panels::new(kernel, to, rows, self.place);
        let (bytes, dim, mut staged) = (kernel.vector * element_bytes, DIM.load(), Vec::new());
        let columns = (0..kernel.dim).step_by(panel_columns(kernel) as usize);
        let columns = Vec::from_iter(columns.map(|column| (column, (self.first_column + column).lt(dim))));
        for ((row, exists), index) in sources.into_iter().zip(0..) {
            for &(column, is_inside) in &columns {
                let (from, to) = (row + column * element_bytes, tile.at(index * self.step, column));
                let is_valid = exists.map_or(is_inside, |exists| exists & is_inside);
                match kernel.instruction {
                    Instruction::Fma | Instruction::SmallMma => {
                        staged.push((to, from.read_if(is_valid, bytes)))
                    }
                    Instruction::Mma | Instruction::Wgmma => {
                        ptx::copy_async(to, from, bytes, is_valid.select(bytes, 0))
                    }
                }
            }
        }
        Copies(staged)
    }

    pub fn finish(&self, Copies(staged): Copies) {
        let Kernel { dtype, vector, .. } = *self.kernel;
        for (to, words) in staged {
            let is_widened = self.kernel.tile_dtype() != dtype;
            let words = if is_widened { f32::to_words(&f32::unpack(dtype, &words, vector)) } else { words };
            to.store(4 * words.len() as u32, &words);
        }
    }
}

pub fn panel_columns(kernel: &Kernel) -> u32 {
    BOX_ROW_BYTES / kernel.tile_dtype().bytes()
}
