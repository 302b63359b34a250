//! A slab of finished elements in shared memory, and its ways from there into C.

use std::collections::BTreeMap;

use kernelpack::DType;

use super::{
    corner::Corner,
    destination::{ALIGNMENT, C},
    output::{Finish, Output},
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Reg, SharedAddress, Word, comment, predicated},
    tiled::{
        sums::{Slab, Sums},
        tile::{Swizzle, Swizzled},
    },
};

const VECTOR_BYTES: u32 = 16;

/// How a warp's slabs lie in shared memory: row by row, and swizzled as TMA swizzles rows of that length.
#[derive(Clone, Copy)]
pub struct Staging {
    pub slab: Slab,
    pub dtype: DType,
}

impl Staging {
    pub fn row_bytes(self) -> u32 {
        self.slab.columns * self.dtype.bytes()
    }

    pub fn bytes(self) -> u32 {
        self.slab.rows * self.row_bytes()
    }

    fn swizzle(self) -> Swizzle {
        Swizzle::spreading(8, VECTOR_BYTES, self.row_bytes())
    }

    fn vector_bytes(self) -> u32 {
        self.row_bytes().min(VECTOR_BYTES)
    }

    /// Whether so many columns from `corner` on, as far as C has them, are whole and aligned vectors.
    pub fn takes_vectors(self, corner: Corner, columns: u32) -> Reg<bool> {
        let bytes = corner.left[1].min(columns) * self.dtype.bytes();
        ((ALIGNMENT.load() % VECTOR_BYTES) | (bytes % self.vector_bytes())).eq(0)
    }

    /// Returns what writes a slab of values like these to an address, with a store for each run.
    pub fn by_runs<T: Finish>(
        self,
        output: &Output<T>,
        [row, column]: [Reg<u32>; 2],
    ) -> impl Fn(&Sums<T::Real>, SharedAddress) {
        let bytes = self.dtype.bytes();
        let lane = self.swizzle().for_lane(row.mul_add(self.slab.columns, column) * bytes);
        move |values, start| {
            let mut addresses = lane.within(start);
            for run in &values.runs {
                let address = addresses.at(run.row * self.row_bytes() + run.column * bytes);
                address.store(run.sums.len() as u32 * bytes, &output.pack(self.dtype, &run.sums));
            }
        }
    }

    /// The same with `stmatrix`, for 16-bit elements of the tensor cores' blocks, four blocks at a time.
    pub fn by_blocks<T: Finish>(
        self,
        output: &Output<T>,
        lane: Reg<u32>,
        is_transposed: bool,
    ) -> impl Fn(&Sums<T::Real>, SharedAddress) {
        let across = (self.slab.columns / 8).min(4);
        let row = (lane / 8 / across).mul_add(8, lane % 8);
        let lane = self.swizzle().for_lane(row.mul_add(self.row_bytes(), lane / 8 % across * VECTOR_BYTES));
        move |values, start| {
            let mut blocks: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for run in &values.runs {
                blocks.entry((run.row / 8, run.column / 8)).or_default().extend(&run.sums);
            }
            let mut addresses = lane.within(start);
            for four in Vec::from_iter(blocks).chunks(4) {
                let (row, column) = four[0].0;
                let words: Vec<_> = four.iter().flat_map(|(_, pair)| output.pack(self.dtype, pair)).collect();
                let address = addresses.at(8 * row * self.row_bytes() + column * VECTOR_BYTES);
                ptx::store_matrices(address, &words, is_transposed);
            }
        }
    }

    /// Reads so many elements from a row and a column of the slab at `start`. They are whole vectors, or lie within one.
    pub fn read(self, start: SharedAddress, [row, column]: [Reg<u32>; 2], elements: u32) -> Vec<Word> {
        let (byte, bytes) =
            (row.mul_add(self.slab.columns, column) * self.dtype.bytes(), elements * self.dtype.bytes());
        let vector =
            |at: u32| self.swizzle().for_lane(byte + at).within(start).at(0).load(bytes.min(VECTOR_BYTES));
        (0..bytes).step_by(VECTOR_BYTES as usize).flat_map(vector).collect()
    }

    /// Prepares to copy slabs that count from `corner`, where [`Staging::takes_vectors`].
    pub fn vectors(self, corner: Corner, lane: Reg<u32>) -> Vectors {
        let (width, c) = (self.vector_bytes(), corner.locate(C));
        let per_row = self.row_bytes() / width;
        let own = corner.moved([lane / per_row, lane % per_row * (width / self.dtype.bytes())]);
        Vectors {
            staging: self,
            from: self.swizzle().for_lane(lane * width),
            lane_row: lane / per_row,
            to: own.address(c, self.dtype),
            leading: c.leading,
            left: own.left,
        }
    }

    /// Copies a slab whose rows may start and end anywhere. Each goes in aligned vectors, and its two ends by elements.
    pub fn copy_ragged(self, start: SharedAddress, corner: Corner, lane: Reg<u32>) {
        comment("store rows that are unaligned or ragged");
        let (bytes, c) = (self.dtype.bytes(), corner.locate(C));
        let per_row = (self.row_bytes() / VECTOR_BYTES).max(VECTOR_BYTES / bytes);
        let (rows, length) =
            (corner.left[0].min(self.slab.rows), corner.left[1].min(self.slab.columns) * bytes);
        let (first, row, index) = (corner.address(c, self.dtype), Mut::new(lane / per_row), lane % per_row);
        ptx::when(row.get().lt(rows), || {
            ptx::repeat(|| {
                let to = first.plus_product(c.leading, row.get() * bytes);
                let from = |byte: Reg<u32>| {
                    self.swizzle().for_lane(row.get().mul_add(self.row_bytes(), byte)).within(start).at(0)
                };
                let head = ((Reg::new(0) - to.bits().narrow()) % VECTOR_BYTES).min(length);
                let tail = length - (length - head) % VECTOR_BYTES;
                if self.row_bytes() >= VECTOR_BYTES {
                    let byte = index.mul_add(VECTOR_BYTES, head);
                    ptx::when(byte.lt(tail), || {
                        (to + byte.widen()).store(VECTOR_BYTES, &self.unaligned_vector(from, byte))
                    });
                }
                for (byte, end) in [(index * bytes, head), (index.mul_add(bytes, tail), length)] {
                    ptx::when(byte.lt(end), || (to + byte.widen()).store(bytes, &from(byte).load(bytes)));
                }
                row.increase(32 / per_row);
                row.get().lt(rows)
            });
        });
    }

    /// The 16 bytes of a row from `byte` on.
    fn unaligned_vector(self, address: impl Fn(Reg<u32>) -> SharedAddress, byte: Reg<u32>) -> Vec<Word> {
        let word = |offset: u32| address((byte + offset) & !3).load(4)[0];
        if self.dtype.bytes() >= 4 {
            return [0, 4, 8, 12].map(word).into();
        }
        let (words, bits) = ([0, 4, 8, 12, 15].map(word), byte * 8);
        words.windows(2).map(|pair| pair[0].funnel_shift(pair[1], bits)).collect()
    }
}

/// A lane's way of copying slabs to C in vectors. The lanes run along a row, and then down.
pub struct Vectors {
    staging: Staging,
    from: Swizzled,
    lane_row: Reg<u32>,
    to: GlobalAddress,
    leading: Reg<u32>,
    left: [Reg<u32>; 2],
}

impl Vectors {
    /// Copies the slab at `start`, which lies so far from the corner.
    pub fn copy(&self, start: SharedAddress, [first_row, column]: [u32; 2]) {
        let Staging { slab, dtype } = self.staging;
        let (width, row_bytes) = (self.staging.vector_bytes(), self.staging.row_bytes());
        let (rows_at_once, mut addresses) = (32 * width / row_bytes, self.from.within(start));
        // With no columns left there are no rows either, so that one comparison checks both.
        let rows = self.left[1].gt(column).select(self.left[0], 0);
        let read = |row: u32| {
            let (from, is_inside) = (addresses.at(row * row_bytes), rows.gt(first_row + row));
            if row + rows_at_once <= slab.rows {
                return (row, from.load(width), is_inside);
            }
            let is_staged = self.lane_row.lt(slab.rows - row);
            (row, from.load_if(is_staged, width), is_inside & is_staged)
        };
        let vectors: Vec<_> = (0..slab.rows).step_by(rows_at_once as usize).map(read).collect();
        for (row, words, is_inside) in vectors {
            let to = self.to.plus_product(self.leading, (first_row + row) * dtype.bytes())
                + column * dtype.bytes();
            predicated(is_inside, || to.store(width, &words));
        }
    }
}
