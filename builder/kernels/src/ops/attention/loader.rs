//! Brings rows of Q, K and V into shared memory, each from an address of its own.
//!
//! A tile lies there as TMA would write it: in *panels* of 128 bytes of every row, each swizzled.

use super::{
    kernel::{Instruction, Kernel},
    parameters::{DIM, PAGE_SIZE, PAGE_TABLE, PAGES, PAGES_PER_SEQUENCE, Q, Tensor},
    share::{Share, TileKind},
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Reg, Scalar, SharedAddress, Word, comment},
    tiled::{
        loader::tma::BOX_ROW_BYTES,
        tile::{Addresses, Swizzle},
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
    pub fn new(kernel: &Kernel, start: SharedAddress, rows: u32, [row, column]: [Reg<u32>; 2]) -> Self {
        let element_bytes = kernel.tile_dtype().bytes();
        let lane = Swizzle::WIDE.for_lane(row.mul_add(BOX_ROW_BYTES, column * element_bytes));
        Self { addresses: lane.within(start), rows, element_bytes }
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

/// Where a row starts in global memory. One that does not exist is not read, and counts as zeros.
type Row = (GlobalAddress, Option<Reg<bool>>);

/// Copies that have been started. Those that pass through registers reach shared memory when they are finished.
#[must_use]
pub struct Copies(Vec<(SharedAddress, Vec<Word>)>);

/// One thread's part in copying: a vector in each panel, of every so many rows.
pub struct Loader<'a> {
    kernel: &'a Kernel,
    share: &'a Share,
    first_row: Reg<u32>,
    first_column: Reg<u32>,
}

impl<'a> Loader<'a> {
    pub fn new(kernel: &'a Kernel, share: &'a Share, thread: Reg<u32>) -> Self {
        let lanes = panel_columns(kernel) / kernel.vector;
        Self { kernel, share, first_row: thread / lanes, first_column: thread % lanes * kernel.vector }
    }

    /// How far each of the thread's rows is from its first, in a tile of so many.
    fn distances(&self, rows: u32) -> impl Iterator<Item = u32> + use<> {
        let step = self.kernel.multiplying_threads() * self.kernel.vector / panel_columns(self.kernel);
        (0..rows).step_by(step as usize)
    }

    pub fn queries(&self, to: SharedAddress) {
        comment("load the queries");
        let (kernel, share) = (self.kernel, self.share);
        let (row, rows) = (Mut::new(self.first_row), kernel.tile[0]);
        let step = self.distances(rows).nth(1).unwrap_or(rows);
        ptx::repeat(|| {
            let source = (share.row_in(Q, kernel, row.get()), Some(row.get().lt(share.rows)));
            self.finish(self.start(to, rows, row.get(), [(0, source)]));
            row.increase(step);
            row.get().lt(rows)
        });
    }

    /// Starts to copy the tile of K or V from a key on, during a step of this kind. If it `is_whole`, all its keys exist.
    pub fn keys(
        &self,
        tensor: Tensor,
        to: SharedAddress,
        first_key: Reg<i32>,
        during: TileKind,
        is_whole: bool,
    ) -> Copies {
        let (share, rows, bytes) = (self.share, self.kernel.tile[1], self.kernel.dtype.bytes());
        let key = first_key + self.first_row.bits_as::<i32>();
        let (exists, key) = (share.keys.contain_from(key), key.bits_as::<u32>());
        let token_bytes = tensor.token_stride.load() * bytes;
        let head = tensor.head(bytes, [share.sequence, share.first_key_token, share.kv_head]);
        let unpaged = |distance| {
            (head.plus_product(key + distance, token_bytes), (!is_whole).then(|| exists(distance)))
        };
        let mut sources = Vec::from_iter(self.distances(rows).map(|distance| (distance, unpaged(distance))));
        if during == TileKind::Edge {
            self.follow_pages(tensor, key, &mut sources);
        }
        self.start(to, rows, self.first_row, sources)
    }

    /// Where the cache is paged, replaces the rows at some distances from a key with those that its table names.
    fn follow_pages(&self, tensor: Tensor, key: Reg<u32>, sources: &mut [(u32, Row)]) {
        let (share, table) = (self.share, PAGE_TABLE.load());
        let replaceable = |(_, (address, exists)): &(u32, Row)| {
            (Mut::new(address.bits()), Mut::new(exists.expect("an edge's keys may not exist")))
        };
        let rows = Vec::from_iter(sources.iter().map(replaceable));
        ptx::when(table.ne(0), || {
            let own = share.sequence.wide_mul_add(PAGES_PER_SEQUENCE.load(), 0).mul_add(4, table);
            for (&(distance, _), (address, exists)) in sources.iter().zip(&rows) {
                let (index, slot) = PAGE_SIZE.div_rem(key + distance);
                let page = GlobalAddress::new(own).plus_product(index, 4).load_if(exists.get(), 4)[0];
                address.set(tensor.head(self.kernel.dtype.bytes(), [page, slot, share.kv_head]).bits());
                exists.set(exists.get() & page.lt(PAGES.load()));
            }
        });
        for ((_, row), (address, exists)) in sources.iter_mut().zip(rows) {
            *row = (GlobalAddress::new(address.get()), Some(exists.get()));
        }
    }

    /// Starts to copy rows into a tile of so many, each to some distance from `first_row`.
    fn start(
        &self,
        to: SharedAddress,
        rows: u32,
        first_row: Reg<u32>,
        sources: impl IntoIterator<Item = (u32, Row)>,
    ) -> Copies {
        let (kernel, element_bytes) = (self.kernel, self.kernel.dtype.bytes());
        let mut tile = Panels::new(kernel, to, rows, [first_row, self.first_column]);
        let (bytes, dim, mut staged) = (kernel.vector * element_bytes, DIM.load(), Vec::new());
        let columns = (0..kernel.dim).step_by(panel_columns(kernel) as usize);
        let columns = Vec::from_iter(columns.map(|column| (column, (self.first_column + column).lt(dim))));
        let own_bytes = (self.first_column * element_bytes).widen();
        for (distance, (row, exists)) in sources {
            let row = row + own_bytes;
            for &(column, is_inside) in &columns {
                let (from, to) = (row + column * element_bytes, tile.at(distance, column));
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
