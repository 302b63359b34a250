//! The second launch of split-K: adds the parts of each split tile in a fixed order, and runs the
//! epilogue on them.
//!
//! `blockIdx.x` is the tile. `blockIdx.y` and `threadIdx.x` pick a piece of it, which the *adders*
//! along `threadIdx.y` share: a tiny tile in hundreds of parts still has many loads in flight.

use kernelpack::DType;

use super::parameters::{Arguments, PARTS, TILE_COLUMNS, TILE_ROWS};
use crate::{
    ptx::{self, Axis, Bounds, Mut, Packing, Ptx, Reg, Scalar, SharedAddress, comment},
    tiled::{
        epilogue::output::{Finish, Output, Piece},
        scheduler::{self, Place},
    },
};

pub const PIECES_PER_BLOCK: u32 = 32;
pub const MAX_ADDERS: u32 = 16;
/// The parts that an adder loads at once.
pub const UNROLL: u32 = 4;
/// The main kernel writes a slot in vectors of this size, up to the last that starts inside C.
const VECTOR_BYTES: u32 = 16;

pub fn generate(dtype: DType) -> Ptx {
    let parameters = Arguments::default().reducer(dtype, [0; 2]).declarations;
    let bounds = Bounds { threads: PIECES_PER_BLOCK * MAX_ADDERS, blocks: 1 };
    ptx::kernel(format!("gemm_{dtype}_reduce"), parameters, bounds, || match dtype.accumulator() {
        DType::F64 => body::<f64>(dtype),
        DType::S32 => body::<i32>(dtype),
        _ => body::<f32>(dtype),
    })
}

fn body<T: Finish>(dtype: DType) {
    comment("find this thread's piece");
    let output = Output::<T>::new(dtype, Packing::Portable);
    let width = output.vector_elements();
    let (tile, tile_columns) = (ptx::block_index(Axis::X), TILE_COLUMNS.load());
    let place = Place::of_tile(scheduler::WHOLE_TILES.load() + tile, TILE_ROWS.load(), tile_columns);
    let element = ptx::block_index(Axis::Y).mul_add(PIECES_PER_BLOCK, ptx::thread_index(Axis::X)) * width;
    let (row, column) = element.div_rem(scheduler::SLOT_COLUMNS.load());
    let rows = (scheduler::M.load() - place.row).min(scheduler::SLOT_ROWS.load());
    let columns = (scheduler::N.load() - place.column).min(tile_columns);
    let inside = row.lt(rows).select(columns.saturating_sub(column).min(width), 0);

    let sums = add_own_parts::<T>(tile, element, width, inside);
    let (adder, piece_bytes) = (ptx::thread_index(Axis::Y), width * T::DTYPE.bytes());
    let own =
        SharedAddress::start() + adder.mul_add(PIECES_PER_BLOCK, ptx::thread_index(Axis::X)) * piece_bytes;
    let values = || sums.iter().map(|sum| sum.get()).collect::<Vec<_>>();
    own.store(piece_bytes, &T::to_words(&values()));
    ptx::sync_block();

    ptx::when(adder.eq(0), || {
        comment("add the other adders' sums");
        let (other, adders) = (Mut::new(1), ptx::block_size(Axis::Y));
        ptx::when(adders.gt(1), || {
            ptx::repeat(|| {
                add(&sums, &(own + other.get() * (PIECES_PER_BLOCK * piece_bytes)).load(piece_bytes));
                other.increase(1);
                other.get().lt(adders)
            });
        });
        comment("scale, activate and store");
        let vector =
            || T::finish(&output, place, &[Piece { row, column, is_inside: inside.ne(0), sums: values() }]);
        let elements = || {
            let piece =
                |(sum, at)| Piece { row, column: column + at, is_inside: inside.gt(at), sums: vec![sum] };
            T::finish(&output, place, &values().into_iter().zip(0u32..).map(piece).collect::<Vec<_>>());
        };
        ptx::either(output.takes_vectors(width) & (inside % width).eq(0), vector, elements);
    });
}

/// The sum of every part that falls to this adder, for a piece with `inside` elements in C.
fn add_own_parts<T: Scalar>(tile: Reg<u32>, element: Reg<u32>, width: u32, inside: Reg<u32>) -> Vec<Mut<T>> {
    comment("add this thread's share of the parts");
    let (sum_bytes, per_vector) = (T::DTYPE.bytes(), VECTOR_BYTES / T::DTYPE.bytes());
    let (parts, tiles, adders) = (PARTS.load(), scheduler::SPLIT_TILES.load(), ptx::block_size(Axis::Y));
    let sums: Vec<_> = (0..width).map(|_| Mut::new(T::default())).collect();
    let part = Mut::new(ptx::thread_index(Axis::Y));
    ptx::repeat(|| {
        let load = |_| {
            let (exists, address) = (
                part.get().lt(parts),
                scheduler::slot_address(part.get().mul_add(tiles, tile), element, sum_bytes),
            );
            part.increase(adders);
            let vector =
                |first: u32| (address + first * sum_bytes).load_if(exists & inside.gt(first), VECTOR_BYTES);
            (0..width).step_by(per_vector as usize).flat_map(vector).collect()
        };
        let loaded: Vec<Vec<_>> = (0..UNROLL).map(load).collect();
        loaded.iter().for_each(|words| add(&sums, words));
        part.get().lt(parts)
    });
    sums
}

fn add<T: Scalar>(sums: &[Mut<T>], words: &[ptx::Word]) {
    sums.iter().zip(T::from_words(words)).for_each(|(sum, value)| sum.increase(value));
}
