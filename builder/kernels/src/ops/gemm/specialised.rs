//! The kernel whose first warpgroups multiply while one thread of its last warp copies.

use super::parameters::{HAS_CONSTANT_WEIGHTS, MAPS, OPERANDS};
use crate::{
    ptx::{self, Axis, Mut, NamedBarrier, Reg, SharedAddress, WARPGROUP_THREADS, comment},
    tiled::{
        blueprint::Blueprint,
        epilogue::{self, Epilogue, output::Finish},
        loader::{im2col, tma::Boxes},
        pipeline::{
            Roles,
            specialised::{CONSUMER_REGISTERS, LAUNCH_REGISTERS, PRODUCER_REGISTERS, Position, Ring, Turn},
        },
        scheduler::{self, WorkItem},
    },
};

pub fn emit<T: Finish>(blueprint: &Blueprint) {
    let (start, thread) = (SharedAddress::start(), ptx::thread_index(Axis::X));
    let is_producer = thread.eq(blueprint.consumer_threads());
    ptx::when(is_producer, || {
        comment("fetch the tensor maps");
        for (side, map) in MAPS.into_iter().enumerate() {
            match blueprint.gather_of(side) {
                None => map.map().prefetch(),
                Some(_) => im2col::prefetch_map(map),
            }
        }
        epilogue::prefetch_map(blueprint);
    });
    let (tiles, barriers) = (Boxes::of(blueprint), start + blueprint.barrier_offset());
    let ring = Ring { tiles, stages: blueprint.stages, start, barriers, blocks: blueprint.cluster_blocks() };
    let position = ring.init(thread, blueprint.multiplying_warps());

    let warp = ptx::warp_uniform(thread / 32);
    let limit_registers = |count| {
        if blueprint.moves_registers() {
            ptx::limit_registers(LAUNCH_REGISTERS, count);
        }
    };
    let producer = || {
        comment("producer");
        limit_registers(PRODUCER_REGISTERS);
        let produce = if blueprint.gather.is_some() { produce_windows } else { produce };
        let produce = |work: &WorkItem| produce(blueprint, ring, &position, work);
        let finish = || {
            if blueprint.is_dependent {
                ptx::let_next_launch_start();
            }
            ring.close(&position);
        };
        if blueprint.variant.takes_groups() {
            // It takes a warp to find a tile's group.
            ptx::when(warp.eq(blueprint.consumer_threads() / 32), || {
                scheduler::for_each_item(blueprint, |work| {
                    ptx::when(is_producer, || produce(work));
                    ptx::sync_warp();
                });
                ptx::when(is_producer, finish);
            });
        } else {
            ptx::when(is_producer, || {
                scheduler::for_each_item(blueprint, produce);
                finish();
            });
        }
    };
    let consumers = || {
        comment("consumers");
        limit_registers(CONSUMER_REGISTERS);
        consume::<T>(blueprint, ring, &position, warp, thread % 32);
    };
    ptx::either(warp.ge(blueprint.consumer_threads() / 32), producer, consumers);
}

fn produce(blueprint: &Blueprint, ring: Ring, position: &Position, work: &WorkItem) {
    let (maps, places) = (MAPS.map(|parameter| parameter.map()), [work.place.row, work.place.column]);
    let batches = [0, 1].map(|side| OPERANDS[side].stride.load().eq(0).select(0, work.place.matrix(side)));
    let (rank, step) = (scheduler::rank(blueprint), blueprint.block.k);
    let for_each_step = |depth, body: &dyn Fn(_)| for_each_step(work.first_k, depth, step, body);
    if blueprint.is_dependent {
        ptx::when(work.is_first, || {
            ptx::when(HAS_CONSTANT_WEIGHTS.load().ne(0), || {
                comment("bring the first weights into L2, while the launch in front is still running");
                let depth = work.depth.min(ring.stages * step);
                for_each_step(depth, &|k| match blueprint.weights() {
                    Some(weights) => weights.prefetch(maps[1], [places[1], k, batches[1]]),
                    None => ring.tiles[1].prefetch(maps[1], [places[1], k, batches[1]], rank),
                });
            });
            ptx::wait_for_earlier_launches();
        });
    }
    for_each_step(work.depth, &|k| {
        comment("load a stage");
        ring.produce(position, |tiles, full| {
            for side in 0..2 {
                let from = [places[side], k, batches[side]];
                match blueprint.weights().filter(|_| side == 1) {
                    Some(weights) => weights.load(maps[side], tiles[side], from, full),
                    None => ring.tiles[side].load(maps[side], tiles[side], from, rank, full),
                }
            }
        });
    });
}

fn produce_windows(blueprint: &Blueprint, ring: Ring, position: &Position, work: &WorkItem) {
    let walk = im2col::Walk::new(blueprint, MAPS.map(|parameter| parameter.map()), work);
    if blueprint.is_dependent {
        ptx::when(work.is_first, ptx::wait_for_earlier_launches);
    }
    for_each_step(work.first_k, work.depth, blueprint.block.k, &|_| {
        comment("load a stage");
        ring.produce(position, |tiles, full| walk.load(tiles, full));
    });
}

fn for_each_step(first_k: Reg<u32>, depth: Reg<u32>, step: u32, body: &dyn Fn(Reg<u32>)) {
    let (k, end) = (Mut::new(first_k), first_k + depth);
    ptx::repeat(|| {
        body(k.get());
        k.increase(step);
        k.get().lt(end)
    });
}

fn consume<T: Finish>(
    blueprint: &Blueprint,
    ring: Ring,
    position: &Position,
    warp: Reg<u32>,
    lane: Reg<u32>,
) {
    let room = ring.start + blueprint.ring_bytes() + warp * blueprint.staging_bytes();
    let epilogue = Epilogue { blueprint, warp: warp % blueprint.multiplying_warps(), lane, room };
    let consumer = blueprint.emitter::<T>().consumer(blueprint, ring, epilogue.warp, lane);
    let multiply = consumer.expect("a main loop that takes a producer has a consumer");
    let steps = |work: &WorkItem| work.depth.div_ceil(blueprint.block.k);
    if blueprint.is_dependent {
        ptx::wait_for_earlier_launches();
    }
    if blueprint.roles == Roles::PingPong {
        let group = warp / blueprint.multiplying_warps();
        let turn_of =
            |group: Reg<u32>| NamedBarrier { number: (group + 1).into(), threads: 2 * WARPGROUP_THREADS };
        let is_own = Mut::new(group.eq(0));
        scheduler::for_each_item(blueprint, |work| {
            let pass_on = || ptx::when(work.has_next, || turn_of(group ^ 1).arrive());
            let take_turn = || {
                comment("wait until the other consumer has started its last step");
                ptx::when(!work.is_first, || turn_of(group).sync());
                multiply(&Turn { position, work, steps: steps(work), pass_on: &pass_on })
            };
            ptx::either(
                is_own.get(),
                || epilogue.around(work, take_turn),
                || ring.skip(position, steps(work)),
            );
            is_own.set(!is_own.get());
        });
    } else {
        scheduler::for_each_item(blueprint, |work| {
            epilogue.around(work, || multiply(&Turn { position, work, steps: steps(work), pass_on: &|| {} }));
        });
    }
    epilogue.drain();
}
