//! The tiled kernels: a scheduler, loaders, a pipeline, a main loop and the epilogue, put together.

use kernelpack::DType;

use super::parameters::{Arguments, MAPS, OPERANDS};
use crate::{
    ptx::{self, Axis, Bounds, Mut, Ptx, Reg, SharedAddress, WARPGROUP_THREADS, comment},
    tiled::{
        blueprint::Blueprint,
        epilogue::{
            Epilogue, Store,
            output::{Finish, Output},
        },
        loader::{Loader, Panel, dense::Dense, gather, tma::Boxes},
        pipeline::{
            Roles,
            specialised::{Position, Ring},
            uniform::{Feed, Pipeline},
        },
        scheduler::{self, WorkItem},
    },
};

/// Three warpgroups start with 168 registers each. What the producer gives up, the consumers take.
const LAUNCH_REGISTERS: u32 = 168;
const PRODUCER_REGISTERS: u32 = 40;
const CONSUMER_REGISTERS: u32 = 232;

pub fn generate(blueprint: &Blueprint) -> Ptx {
    fn body<T: Finish>(blueprint: &Blueprint) {
        match blueprint.roles {
            Roles::Uniform => uniform::<T>(blueprint),
            Roles::Specialised => specialised::<T>(blueprint),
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

/// A block whose threads all both copy and multiply.
fn uniform<T: Finish>(blueprint: &Blueprint) {
    let Blueprint { dtype, block, stages, load_bytes, grid, .. } = *blueprint;

    comment("find this block's tile");
    let thread = ptx::thread_index(Axis::X);
    grid.for_each_item([block.m, block.n], |work| {
        let steps = work.depth.div_ceil(block.k).max(1);

        comment("find this thread's vectors of A and B");
        let loaders = [0, 1].map(|side| loader(blueprint, side, work, steps, thread));
        let feeds = [0, 1].map(|side| Feed {
            tile: blueprint.tiles()[side],
            width_bytes: load_bytes[side],
            is_async: blueprint.is_async(side),
            loader: &*loaders[side],
        });
        let pipeline = Pipeline { feeds, stages, thread, threads: blueprint.threads() };

        comment("find this thread's operands in shared memory, and clear its sums");
        let sums = blueprint.math.emitter::<T>().uniform(blueprint, &pipeline, steps);

        let epilogue = epilogue(blueprint, SharedAddress::start(), thread);
        epilogue.run(&*sums, work, &Output::new(dtype, blueprint.packing()));
    });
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
        index.widen().mul_add(operand.stride.load() * u64::from(tile.element_bytes()), operand.start.load());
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

/// A block whose first warpgroups multiply while one thread of its last warp copies.
fn specialised<T: Finish>(blueprint: &Blueprint) {
    let Blueprint { dtype, block, stages, grid, .. } = *blueprint;
    let start = SharedAddress::start();
    let barriers = start + blueprint.staging_offset() + blueprint.staging_bytes();
    let ring = Ring { tiles: blueprint.tiles().map(Boxes::of), stages, start, barriers };
    let consumer_threads = blueprint.consumer_threads();

    let thread = ptx::thread_index(Axis::X);
    let position = ring.init(thread, blueprint.multiplying_warps());
    let warpgroup = ptx::warp_uniform(thread / WARPGROUP_THREADS);
    let limit_registers = |count| {
        if blueprint.moves_registers() {
            ptx::limit_registers(LAUNCH_REGISTERS, count);
        }
    };
    let producer = || {
        comment("producer");
        limit_registers(PRODUCER_REGISTERS);
        ptx::when(thread.eq(consumer_threads), || {
            grid.for_each_item([block.m, block.n], |work| produce(ring, &position, work))
        });
    };
    let consumers = || {
        comment("consumers");
        limit_registers(CONSUMER_REGISTERS);
        let consumer = blueprint.math.emitter::<T>().consumer(blueprint, ring, warpgroup, thread);
        let multiply = consumer.expect("a main loop that takes a producer has a consumer");
        let (epilogue, output) =
            (epilogue(blueprint, start, thread), Output::new(dtype, blueprint.packing()));
        grid.for_each_item([block.m, block.n], |work| {
            let sums = multiply(&position, work.depth.div_ceil(block.k));
            epilogue.run(&*sums, work, &output);
        });
    };
    ptx::either(warpgroup.eq(consumer_threads / WARPGROUP_THREADS), producer, consumers);
}

/// `shared` is the start of shared memory.
fn epilogue(blueprint: &Blueprint, shared: SharedAddress, thread: Reg<u32>) -> Epilogue {
    let staging = shared + blueprint.staging_offset();
    match blueprint.store {
        Store::Slabs => Epilogue { slab: blueprint.slab(), staging, thread, team_warps: blueprint.warps.k },
    }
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
