//! The epilogue of a transposed convolution, where neighbouring rows of a tile are pixels a stride apart.
//!
//! The sums pass through shared memory as they are, a slab at a time. A few lanes then share each row, find its pixel
//! once, and write it as pieces: vectors of channels where those are last, and else single elements.

use super::{
    Epilogue,
    corner::Corner,
    default_output,
    output::{Finish, Output},
    pieces::Piece,
    rolled_slab,
    staging::Staging,
};
use crate::{
    ptx::{self, Mut, comment},
    tiled::{
        phase::{self, HAS_CHANNELS_LAST, Phase},
        scheduler::N,
        sums::Sums,
    },
};

/// So many vectors side by side fill two sectors, and so many channels leave a warp eight neighbouring pixels.
const LANES_IN_ROW: u32 = 4;
/// The pieces that share one pass through the epilogue's branches: single elements, and vectors.
const BATCH: [u32; 2] = [4, 2];

pub fn write<T: Finish>(epilogue: &Epilogue, phase: Phase, sums: &Sums<T>, corner: Corner) {
    let (blueprint, room) = (epilogue.blueprint, epilogue.room);
    let output = Output::<T>::new(blueprint.dtype, blueprint.packing());
    let staging = Staging { slab: rolled_slab(blueprint), dtype: T::DTYPE };
    let (slabs, stage) = (sums.bits_as().slabs(staging.slab), staging.by_runs(&output, sums.lane));
    let vector = (16 / default_output(blueprint).bytes()).min(staging.slab.columns);
    let takes_vectors =
        HAS_CHANNELS_LAST.load().ne(0) & output.takes_vectors(vector) & (N.load() % vector).eq(0);
    let (index, start) = (Mut::new(0), [Mut::new(0), Mut::new(0)]);
    ptx::repeat(|| {
        comment("scatter a slab");
        ptx::switch(index.get(), 0..slabs.len(), &|number| {
            let (place, values) = &slabs[number];
            start.iter().zip(place).for_each(|(start, place)| start.set(*place));
            stage(values, room);
        });
        ptx::sync_warp();
        let slab = StagedSlab {
            epilogue,
            output: &output,
            staging,
            phase,
            corner: corner.moved(start.map(Mut::get)),
        };
        ptx::either(takes_vectors, || slab.write(vector), || slab.write(1));
        ptx::sync_warp();
        index.increase(1);
        index.get().lt(slabs.len() as u32)
    });
}

struct StagedSlab<'a, T: Finish> {
    epilogue: &'a Epilogue<'a>,
    output: &'a Output<T>,
    staging: Staging,
    phase: Phase,
    corner: Corner,
}

impl<T: Finish> StagedSlab<'_, T> {
    /// In pieces of so many elements.
    fn write(&self, width: u32) {
        let Self { staging, corner, epilogue: &Epilogue { lane, room, .. }, .. } = *self;
        let lanes = (staging.slab.columns / width).min(LANES_IN_ROW);
        let batch = (staging.slab.columns / (lanes * width)).min(BATCH[usize::from(width > 1)]);
        let (rows, columns) =
            (corner.left[0].min(staging.slab.rows), corner.left[1].min(staging.slab.columns));
        let (row, has_channels_last) = (Mut::new(lane / lanes), HAS_CHANNELS_LAST.load().ne(0));
        ptx::when(row.get().lt(rows) & columns.ne(0), || {
            ptx::repeat(|| {
                let (pixel, column) =
                    (self.phase.pixel(corner.at[0] + row.get()), Mut::new(lane % lanes * width));
                let in_all = pixel.image.mul_add(phase::whole_pixels(), pixel.index);
                let piece = |number: u32| {
                    let at = column.get() + number * lanes * width;
                    let filter = corner.at[1] + at;
                    Piece {
                        row: has_channels_last.select(in_all, filter),
                        column: has_channels_last.select(filter, pixel.index),
                        is_inside: pixel.exists & at.lt(columns),
                        sums: T::from_words(&staging.read(room, [row.get(), at], width)),
                    }
                };
                ptx::repeat(|| {
                    self.output.write(pixel.image, &Vec::from_iter((0..batch).map(piece)));
                    column.increase(batch * lanes * width);
                    column.get().lt(columns)
                });
                row.increase(32 / lanes);
                row.get().lt(rows)
            });
        });
    }
}
