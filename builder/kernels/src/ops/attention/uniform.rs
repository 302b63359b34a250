//! The kernel in which every warp copies and multiplies.
//!
//! Tiles of K and V alternate in a ring of stages. Each product starts the copy into the stage that the one before it read.

use super::{
    kernel::{Instruction, Kernel},
    loader::Loader,
    output::Output,
    parameters::{K, V},
    products::Products,
    share::{Share, ThreadCoords, TileKind},
    softmax::Softmax,
};
use crate::ptx::{self, Mut, Reg, SharedAddress, comment};

pub fn emit(kernel: &Kernel) {
    let at = ThreadCoords::new(kernel);
    if kernel.is_dependent {
        ptx::wait_for_earlier_launches();
    }
    let share = Share::new(kernel);
    ptx::when(share.rows.ne(0), || attend(kernel, &share, at));
}

fn attend(kernel: &Kernel, share: &Share, at: ThreadCoords) {
    let (loader, products) = (Loader::new(kernel, *share, at.thread), Products::new(kernel, at));
    let ([query_bytes, stage_bytes], pairs, keys) = (kernel.tile_bytes(), kernel.stages / 2, kernel.tile[1]);
    let (queries, is_async) = (SharedAddress::start(), kernel.instruction == Instruction::Mma);
    let ring = queries + query_bytes;
    let first_key = Mut::new(share.first_tile(kernel));
    let start_copies = |share: Share, source, to, tiles_ahead: u32, during| {
        comment("start to load a stage");
        let (key, is_whole) =
            (first_key.get() - (tiles_ahead * keys) as i32, tiles_ahead == 0 && during == TileKind::Interior);
        let copies = loader.with(share).keys(source, to, key, during, is_whole);
        if is_async {
            ptx::commit_copies();
        }
        copies
    };
    let wait = |stages_in_flight| {
        if is_async {
            ptx::wait_for_copies(stages_in_flight);
        }
        ptx::sync_block();
    };

    let parked = share.park(kernel, at.thread);
    loader.queries(queries);
    let [k, v] = [K, V].map(|tensor| loader.source(tensor));
    for (stage, source) in (0..kernel.stages - 1).zip([k, v].into_iter().cycle()) {
        loader.finish(start_copies(*share, source, ring + stage * stage_bytes, stage / 2, TileKind::Edge));
    }
    let (softmax, sums, pair) = (Softmax::new(kernel), products.zero_sums(), Mut::new(0));
    let pair_after = |steps: u32| -> Reg<u32> { (pair.get() + steps) % pairs };
    let stages_of = |pair: Reg<u32>| if pairs > 1 { ring + pair * (2 * stage_bytes) } else { ring };
    let own = |kind| if kind == TileKind::Edge { parked() } else { *share };
    share.for_each_tile(kernel, first_key, softmax.are_plain, &|kind| {
        let (current, previous) = (stages_of(pair.get()), stages_of(pair_after(pairs - 1)));
        wait(kernel.stages - 2);
        let copies = start_copies(own(kind), v, previous + stage_bytes, pairs - 1, kind);
        let scores = products.scores(queries, current);
        loader.finish(copies);
        if kind == TileKind::Edge {
            softmax.mask(kernel, &parked(), &scores, first_key.get());
        }
        let factors = softmax.raise_tops(&scores, kind);
        sums.scale(&factors);
        wait(kernel.stages - 2);
        let copies = start_copies(own(kind), k, current, pairs, kind);
        softmax.weigh(&scores, &factors, kind);
        products.add_values(&sums, &scores, current + stage_bytes);
        loader.finish(copies);
        pair.set(pair_after(1));
    });
    wait(0);
    Output { kernel, share: &parked(), at: ThreadCoords::new(kernel), softmax: &softmax, sums: &sums }.finish();
}
