//! The tiled kernels: a scheduler, loaders, a main loop and the epilogue, put together.

use kernelpack::DType;

use super::parameters::{Arguments, MAPS, OPERANDS, WORK_ITEMS};
use crate::{
    ptx::{self, Axis, Bounds, Mma, Mut, Ptx, Reg, SharedAddress, comment},
    tiled::{
        blueprint::Blueprint,
        epilogue::{
            Epilogue,
            output::{Finish, Output},
        },
        loader::{Loader, Panel, dense::Dense, gather, tma::Boxes},
        main_loop::{
            Multiplier, Sums, ThreadCoords,
            fma::WarpFma,
            mma::WarpMma,
            pipeline::{Feed, Pipeline},
            wgmma::{Position, Ring, WARPGROUP_THREADS, Warpgroup},
        },
        scheduler::{self, WorkItem},
        traits::{Math, Transfer},
    },
};

/// Three warpgroups start with 168 registers each. What the producer gives up, the consumers take.
const LAUNCH_REGISTERS: u32 = 168;
const PRODUCER_REGISTERS: u32 = 40;
const CONSUMER_REGISTERS: u32 = 232;

pub fn generate(blueprint: &Blueprint) -> Ptx {
    fn body<T: Finish>(blueprint: &Blueprint) {
        if blueprint.transfer == Transfer::Tma {
            specialised::<T>(blueprint)
        } else {
            pipelined::<T>(blueprint)
        }
    }
    let parameters = Arguments::default().main(blueprint).declarations;
    let bounds = Bounds { threads: blueprint.threads(), blocks: blueprint.resident_blocks() };
    ptx::kernel(blueprint.entry(), parameters, bounds, || match blueprint.dtype.accumulator() {
        DType::F64 => body::<f64>(blueprint),
        DType::S32 => body::<i32>(blueprint),
        _ => body::<f32>(blueprint),
    })
}

/// One work item for each block, whose threads all both copy and multiply.
fn pipelined<T: Finish>(blueprint: &Blueprint) {
    let Blueprint { dtype, block, warps, stages, load_bytes, .. } = *blueprint;

    comment("find this block's tile");
    let thread = ptx::thread_index(Axis::X);
    let work = WorkItem::new(ptx::block_index(Axis::X), block.m, block.n);
    let steps = work.depth.div_ceil(block.k).max(1);

    comment("find this thread's vectors of A and B");
    let loaders = [0, 1].map(|side| loader(blueprint, side, &work, steps, thread));
    let feeds = [0, 1].map(|side| Feed {
        tile: blueprint.tiles()[side],
        width_bytes: load_bytes[side],
        is_async: blueprint.is_async(side),
        loader: &*loaders[side],
    });
    let sums =
        multiply::<T>(blueprint, &Pipeline { feeds, stages, thread, threads: blueprint.threads() }, steps);

    let epilogue =
        Epilogue { slab: blueprint.slab(), staging: SharedAddress::start(), thread, team_warps: warps.k };
    epilogue.run(&sums, &work, &Output::new(dtype, blueprint.packing()));
}

fn loader(
    blueprint: &Blueprint,
    side: usize,
    work: &WorkItem,
    steps: Reg<u32>,
    thread: Reg<u32>,
) -> Box<dyn Loader> {
    let (first, size) = [(work.place.row, scheduler::M), (work.place.column, scheduler::N)][side];
    let last_tile_k = (steps - 1) * blueprint.block.k;
    let last_tile_depth = work.depth - last_tile_k;
    let panel =
        Panel { first, remaining: size.load() - first, first_k: work.first_k, last_tile_k, last_tile_depth };
    if let Some(kind) = blueprint.gather_of(side) {
        return gather::loader(kind, blueprint.gather_share(), panel, work.place, thread);
    }
    let (operand, tile) = (OPERANDS[side], blueprint.tiles()[side]);
    let index = if blueprint.gather.is_some() { work.place.group } else { work.place.batch };
    let matrix =
        index.widen().mul_add(operand.stride.load() * u64::from(tile.element_bytes), operand.start.load());
    let width_bytes = blueprint.load_bytes[side];
    Box::new(Dense::new(
        tile,
        width_bytes,
        panel,
        (matrix, operand.leading.load()),
        thread,
        blueprint.threads(),
    ))
}

fn multiply<T: Finish>(blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
    comment("find this thread's operands in shared memory, and clear its sums");
    let (dtype, tiles, warp_tile, thread) =
        (blueprint.dtype, blueprint.tiles(), blueprint.warp_tile(), pipeline.thread);
    let coords = || ThreadCoords::new(thread, blueprint.warps, warp_tile);
    let multiplier: Box<dyn Multiplier<T>> = match blueprint.math {
        Math::Fma { thread_m, thread_n } => {
            Box::new(WarpFma::new(dtype, tiles, warp_tile, [thread_m, thread_n], coords()))
        }
        Math::Mma => {
            // A kernel without `cp.async` serves Turing too, so it keeps to Turing's instructions.
            let instruction = Mma::new(dtype, blueprint.transfer == Transfer::Staged);
            Box::new(WarpMma::new(instruction, tiles, warp_tile, coords()))
        }
        Math::Wgmma => {
            let group = ptx::warp_uniform(thread / WARPGROUP_THREADS);
            let group =
                Warpgroup::new(tiles.map(Boxes::of), dtype, blueprint.warpgroup_tile(), group, thread);
            return pipeline.run_warpgroups(steps, &group);
        }
    };
    pipeline.run(steps, &*multiplier);
    multiplier.into_sums()
}

/// Persistent blocks on Hopper, whose first warps multiply while one thread of the last one copies.
fn specialised<T: Finish>(blueprint: &Blueprint) {
    let start = SharedAddress::start();
    let staging = start + blueprint.ring_bytes();
    let barriers = staging + blueprint.staging_bytes();
    let ring = Ring { tiles: blueprint.tiles().map(Boxes::of), stages: blueprint.stages, start, barriers };
    let consumer_threads = 32 * blueprint.multiplying_warps();

    let thread = ptx::thread_index(Axis::X);
    let position = ring.init(thread, blueprint.multiplying_warps());
    let group = ptx::warp_uniform(thread / WARPGROUP_THREADS);
    let limit_registers = |count| {
        if blueprint.moves_registers() {
            ptx::limit_registers(LAUNCH_REGISTERS, count);
        }
    };
    let producer = || {
        comment("producer");
        limit_registers(PRODUCER_REGISTERS);
        ptx::when(thread.eq(consumer_threads), || {
            for_each_work_item(blueprint, |work| produce(ring, &position, work))
        });
    };
    let consumers = || {
        comment("consumers");
        limit_registers(CONSUMER_REGISTERS);
        let group = Warpgroup::new(ring.tiles, blueprint.dtype, blueprint.warpgroup_tile(), group, thread);
        let epilogue = Epilogue { slab: blueprint.slab(), staging, thread, team_warps: 1 };
        let output = Output::new(blueprint.dtype, blueprint.packing());
        for_each_work_item(blueprint, |work| {
            let sums = ring.consume::<T>(&group, &position, work.depth.div_ceil(blueprint.block.k));
            epilogue.run(&sums, work, &output);
        });
    };
    ptx::either(group.eq(consumer_threads / WARPGROUP_THREADS), producer, consumers);
}

/// The grid has no more blocks than there are work items, and they take those in turn.
fn for_each_work_item(blueprint: &Blueprint, body: impl FnOnce(&WorkItem)) {
    let index = Mut::new(ptx::block_index(Axis::X));
    ptx::repeat(|| {
        comment("find the next tile");
        body(&WorkItem::new(index.get(), blueprint.block.m, blueprint.block.n));
        index.increase(ptx::grid_size(Axis::X));
        index.get().lt(WORK_ITEMS.load())
    });
}

fn produce(ring: Ring, position: &Position, work: &WorkItem) {
    let (maps, places) = (MAPS.map(|parameter| parameter.map()), [work.place.row, work.place.column]);
    let batches: [Reg<u32>; 2] =
        OPERANDS.map(|operand| operand.stride.load().eq(0).select(0, work.place.batch));
    let (k, end) = (Mut::new(work.first_k), work.first_k + work.depth);
    ptx::repeat(|| {
        comment("load a stage");
        ring.produce(position, |tiles, full| {
            for side in 0..2 {
                ring.tiles[side].load(maps[side], tiles[side], [places[side], k.get(), batches[side]], full);
            }
        });
        k.increase(ring.tiles[0].tile.depth);
        k.get().lt(end)
    });
}
