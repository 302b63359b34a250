//! The kernel in which every warp copies and multiplies.
//!
//! Tiles of K and V alternate in a ring of stages. Each product starts the copy into the stage that the one before it read.

use super::{
    fragments::Fragments,
    kernel::{Instruction, Kernel},
    loader::Loader,
    output::Output,
    parameters::{K, PAGE_TABLE, V},
    products::Products,
    share::{Share, ThreadCoords, TileKind},
    softmax::Softmax,
};
use crate::ptx::{self, Mut, SharedAddress, comment};

pub fn emit(kernel: &Kernel) {
    let at = ThreadCoords::new(kernel);
    if kernel.is_dependent {
        ptx::wait_for_earlier_launches();
    }
    let share = Share::new(kernel);
    ptx::when(share.rows.ne(0), || attend(kernel, share, at));
}

fn attend(kernel: &Kernel, share: Share, at: ThreadCoords) {
    let (loader, products) = (Loader::new(kernel, share, at.thread), Products::new(kernel, at));
    let ([query_bytes, stage_bytes], pairs, keys) = (kernel.tile_bytes(), kernel.stages / 2, kernel.tile[1]);
    let (queries, is_async) = (SharedAddress::start(), kernel.instruction == Instruction::Mma);
    let (ring, first_key) = (queries + query_bytes, Mut::new(share.first_tile(kernel)));
    let start_copies = |loader: Loader<'_>, source, to, tiles_ahead: u32, kind| {
        comment("start to load a stage");
        let copies = loader.keys(source, to, first_key.get() - (tiles_ahead * keys) as i32, kind);
        if is_async {
            ptx::commit_copies();
        }
        copies
    };
    let wait = |stages_in_flight| {
        if is_async {
            ptx::wait_for_copies(stages_in_flight);
        }
        // Each warp leaves the interior loop when its own scores ask for that.
        if kernel.has_interior_loop() { ptx::sync_block_from_anywhere() } else { ptx::sync_block() }
    };

    let parked = share.park(kernel, at.thread);
    loader.queries(queries);
    let [k, v] = [K, V].map(|tensor| loader.source(tensor));
    for (stage, source) in (0..kernel.stages - 1).zip([k, v].into_iter().cycle()) {
        loader.finish(start_copies(loader, source, ring + stage * stage_bytes, stage / 2, TileKind::Edge));
    }

    let (softmax, [scores, sums], pair) = (Softmax::new(kernel), Fragments::zeros(kernel), Mut::new(0));
    let pair_after = |steps: u32| (pair.get() + steps) % pairs;
    let stages = |steps| if pairs > 1 { ring + pair_after(steps) * (2 * stage_bytes) } else { ring };
    let loader_for = |kind| if kind == TileKind::Edge { loader.with(parked()) } else { loader };
    let multiply_keys = |kind| {
        wait(kernel.stages - 2);
        let copies = start_copies(loader_for(kind), v, stages(pairs - 1) + stage_bytes, pairs - 1, kind);
        products.find_scores(&scores, queries, stages(0));
        loader.finish(copies);
    };
    let multiply_values = |kind| {
        wait(kernel.stages - 2);
        let copies = start_copies(loader_for(kind), k, stages(0), pairs, kind);
        softmax.weigh(&scores, kind);
        products.add_values(&sums, &scores, stages(0) + stage_bytes);
        loader.finish(copies);
        pair.set(pair_after(1));
        first_key.decrease(keys as i32);
    };
    let has_tile = || share.has_tile(kernel, first_key.get());
    ptx::when(has_tile(), || {
        ptx::repeat(|| {
            multiply_keys(TileKind::Edge);
            if kernel.has_interior_loop() {
                // The loop stops at any tile that is not followed by a whole one.
                let (key, least) =
                    (first_key.get(), share.common_keys.start.max(share.keys.start + keys as i32));
                let goes_on = || key.ge(least) & softmax.fits(&scores);
                ptx::when(share.is_common(kernel, key) & PAGE_TABLE.load().eq(0) & goes_on(), || {
                    comment("interior loop");
                    ptx::repeat(|| {
                        multiply_values(TileKind::Interior);
                        multiply_keys(TileKind::Interior);
                        goes_on()
                    });
                });
            }
            softmax.mask(kernel, &parked(), &scores, first_key.get());
            sums.scale(&softmax.raise_tops(&scores));
            multiply_values(TileKind::Edge);
            has_tile()
        });
    });
    wait(0);
    Output { kernel, share: &parked(), at: ThreadCoords::new(kernel), softmax: &softmax, sums: &sums }
        .finish();
}
