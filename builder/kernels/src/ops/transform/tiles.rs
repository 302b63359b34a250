//! A transform that transposes each image, a tile at a time through shared memory.
//!
//! The tile's shape is a launch argument. Where an image has few rows or columns, as one of three
//! colours has, the tile takes them all and grows the other way. That side of it is then a single
//! run of memory, and vectors may cross from one of its lines to the next.

use kernelpack::{
    TensorLayout,
    format::{Value, Var, transform as call},
};

use super::{
    Kernel,
    convert::{self, Exact, Run, SOURCE},
};
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, is_multiple, of},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Param, Reg, SharedAddress, comment},
    streaming::Launch,
};

/// Each along the input's rows, and then its columns.
const IMAGE: [Param<u32>; 2] = [Param::new("rows"), Param::new("columns")];
const TILE: [Divisor; 2] = [Divisor::new("tile_rows"), Divisor::new("tile_columns")];
const TILES: [Divisor; 2] = [Divisor::new("tiles_down"), Divisor::new("tiles_across")];

/// A tile's rows, unless the image is narrow or short.
const USUAL_ROWS: i64 = 64;
/// A side that does not span the image is a multiple of this, and so of a sector in any type.
const SIDE_STEP: i64 = 32;

pub fn launch(kernel: Kernel, draft: &mut Draft, layout: TensorLayout, block_elements: u32) -> Launch {
    let image @ [rows, columns]: [Var; 2] = if layout == TensorLayout::Nchw {
        [call::CHANNELS, call::PIXELS]
    } else {
        [call::PIXELS, call::CHANNELS]
    };
    let room_beside = |side: Value| (constant(block_elements) / side) & -SIDE_STEP;
    let least_rows = draft.value(of(rows).lesser(USUAL_ROWS).greater(1));
    let tile_columns = draft.value(room_beside(least_rows).lesser(columns).greater(1));
    let tile = [draft.value(room_beside(tile_columns).lesser(rows).greater(least_rows)), tile_columns];

    let mut parameters = KernelParameters::default().ints(IMAGE, image);
    let mut blocks = call::TRANSPOSES * call::BATCH;
    let mut takes_vectors = is_multiple(rows * columns, kernel.vector);
    for side in 0..2 {
        let tiles = draft.value(of(image[side]).ceil_div(tile[side]));
        parameters = parameters.divisor(draft, TILE[side], tile[side]).divisor(draft, TILES[side], tiles);
        blocks = blocks * tiles;
        takes_vectors = takes_vectors.and(is_multiple(image[side], kernel.vector).or(of(tiles).equals(1)));
    }
    if kernel.vector > 1 {
        draft.guard(of(call::TRANSPOSES).equals(0).or(takes_vectors));
    }
    Launch {
        grid: [draft.value(blocks), constant(1)],
        block: [kernel.threads(block_elements), 1],
        shared_bytes: constant((block_elements + block_elements / 16) * kernel.dtype.bytes().max(4)),
        parameters,
        registers: if kernel.vector == 1 { 64 } else { 80 },
        instructions: of(constant(40 + kernel.loads() * (24 + 14 * kernel.vector))),
        round_trips: of(1),
        unique_bytes: call::TRANSPOSES * kernel.moved_bytes(),
        sector_bytes: call::TRANSPOSES * kernel.moved_bytes(),
    }
}

/// A block's tile. Its arrays are along the input's rows, and then its columns.
struct BlockTile {
    /// The index of its image's first element.
    image: Reg<u64>,
    start: [Reg<u32>; 2],
    /// How much of it is inside the image.
    inside: [Reg<u32>; 2],
}

impl BlockTile {
    fn of_block() -> Self {
        let (band, across) = TILES[1].div_rem(ptx::block_index(Axis::X));
        let (image, down) = TILES[0].div_rem(band);
        let start = [down * TILE[0].load(), across * TILE[1].load()];
        Self {
            image: image.wide_mul_add(IMAGE[0].load(), 0) * IMAGE[1].load().widen(),
            start,
            inside: [0, 1].map(|side| (IMAGE[side].load() - start[side]).min(TILE[side].load())),
        }
    }

    /// The tensor's index of the tile's element with this number, and whether it exists, where
    /// `fast` is the side that is contiguous.
    fn element(&self, number: Reg<u32>, fast: usize) -> (Reg<u64>, Reg<bool>) {
        let (slow, (line, at)) = (1 - fast, TILE[fast].div_rem(number));
        let first = self.image + (self.start[fast] + at).widen();
        let index = (self.start[slow] + line).wide_mul_add(IMAGE[fast].load(), first);
        (index, line.lt(self.inside[slow]) & at.lt(self.inside[fast]))
    }
}

pub fn body<T: Exact>(kernel: Kernel) {
    let (Kernel { vector, dtype, .. }, value_bytes) = (kernel, T::DTYPE.bytes());
    // The gaps spread both a row and a column of the usual tile over the banks.
    let slot =
        |number: Reg<u32>| SharedAddress::start() + (number + number / 32 + number / 1024 * 2) * value_bytes;
    let (tile, threads, thread) =
        (BlockTile::of_block(), ptx::block_size(Axis::X), ptx::thread_index(Axis::X));
    let numbers: Vec<_> = (0..kernel.loads()).map(|load| threads.mul_add(load, thread) * vector).collect();

    comment("load along the input's rows");
    let load = |number: &Reg<u32>| {
        let (index, exists) = tile.element(*number, 1);
        GlobalAddress::of_element(SOURCE.load(), index, dtype).read_if(exists, vector * dtype.bytes())
    };
    let loaded: Vec<_> = numbers.iter().map(load).collect();
    for (number, words) in numbers.iter().zip(loaded) {
        let first = slot(*number);
        for (value, at) in T::unpack(dtype, &words, vector).into_iter().zip(0u32..) {
            (first + at * value_bytes).store(value_bytes, &T::to_words(&[value]));
        }
    }
    ptx::sync_block();

    comment("gather along its columns");
    let gather = |number: &Reg<u32>| {
        let (index, exists) = tile.element(*number, 0);
        let value = |at: u32| {
            let (column, row) = TILE[0].div_rem(*number + at);
            slot(row.mul_add(TILE[1].load(), column)).load_if(exists, value_bytes)
        };
        Run { index, exists, values: T::from_words(&(0..vector).flat_map(value).collect::<Vec<_>>()) }
    };
    convert::store(&numbers.iter().map(gather).collect::<Vec<_>>());
}
