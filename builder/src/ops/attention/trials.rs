//! The small problems on which a configuration is verified, with lengths, offsets and pages that may be out of range.

use kernelpack::{
    Attention,
    format::{Call, attention::*},
};
use kernelpack_kernels::attention::Config;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::FusedAttention;
use crate::{
    Error, Result,
    device::{Device, LaunchBundle},
    operation::{Check, Scrutiny, draws},
};

/// Each takes its own path through a kernel. The first two are enough for a launch's arguments.
#[derive(Clone, Copy, PartialEq)]
enum Scene {
    /// Few queries, on a cache whose lengths are on the device, and with multiprocessors to spare.
    Decoding,
    /// More than a tile of rows, from one buffer with gaps.
    Prompt,
    Window,
    Masked,
    Paged,
    Packed,
}

const SCENES: [Scene; 6] =
    [Scene::Decoding, Scene::Prompt, Scene::Window, Scene::Masked, Scene::Paged, Scene::Packed];
/// Numbers that no list on the device should hold.
const STRAY: [i32; 4] = [-1, i32::MIN, i32::MAX, 1 << 20];

/// What a problem should fill.
#[derive(Clone, Copy)]
struct Room {
    dim: usize,
    rows: usize,
    keys: usize,
    vector: usize,
}

impl Room {
    /// A kernel that this release does not know gets small, aligned heads, which every kernel takes.
    fn of(params: &str) -> Self {
        let sizes = params.parse().map_or([64, 64, 64, 8], |Config { kernel, .. }| {
            [kernel.dim, kernel.tile[0], kernel.tile[1], kernel.vector]
        });
        let [dim, rows, keys, vector] = sizes.map(|size| size as usize);
        Self { dim, rows, keys, vector }
    }
}

pub(super) fn verify(
    operation: FusedAttention,
    bundle: &LaunchBundle,
    device: &Device,
    scrutiny: Scrutiny,
) -> Result<usize> {
    let (configuration, mut gpu, mut count) = (&bundle.configuration, device.gpu(), 0);
    let mut rng = ChaCha8Rng::seed_from_u64(scrutiny.seed_for(&configuration.params));
    for &scene in &SCENES[..if scrutiny.is_thorough { SCENES.len() } else { 2 }] {
        let check = draw(operation, scene, Room::of(&configuration.params), &mut rng);
        gpu.multiprocessors = if scene == Scene::Decoding { 40 } else { rng.random_range(1..=12) };
        if configuration.admit(&mut Call::new(&check.problem, &gpu).map_err(Error::failed)?.frame) {
            check.verify(&operation, bundle, device, gpu.multiprocessors)?;
            count += 1;
        }
    }
    draws::require_some(count)
}

fn draw(
    FusedAttention(dtype): FusedAttention,
    scene: Scene,
    room: Room,
    rng: &mut ChaCha8Rng,
) -> Check<Attention> {
    let mut between = |least: usize, most: usize| rng.random_range(least as u32..=most as u32) as usize;
    let dim = room.dim - room.vector * between(0, 3) * between(0, 1);
    let (batch, kv_heads) = match scene {
        Scene::Prompt | Scene::Window => (1, between(1, 2)),
        Scene::Masked => (2, between(1, 2)),
        Scene::Decoding | Scene::Paged | Scene::Packed => (3, between(1, 2)),
    };
    let group = between(1, 5);
    let queries = match scene {
        Scene::Prompt | Scene::Window => between(room.rows + 1, room.rows + 20).div_ceil(group),
        _ => between(1, 7),
    };
    let most_tiles = if scene == Scene::Decoding && room.keys <= 32 { 11 } else { 4 };
    let keys = match scene {
        Scene::Masked | Scene::Packed => between(1, 2 * room.keys),
        _ => queries + between(3 * room.keys, most_tiles * room.keys),
    };
    let (heads, address) = (kv_heads * group, (room.vector * dtype.bytes() as usize) as u64);
    // A few keys decide each row. With the sharper scale, a tile's scores often pass all before them.
    let scale = [6.0, 20.0][between(0, 1)] / (dim as f64).sqrt();
    let problem = Attention::new(dtype, batch, queries, keys, heads, dim).kv_heads(kv_heads).scale(scale);
    let problem = problem.alignments(address, address, address, address);
    let problem = match scene {
        Scene::Decoding => problem.causal(),
        Scene::Prompt => {
            let strides = |gap: usize| [0, (heads + 2 * kv_heads) * dim + gap * room.vector, dim];
            let problem = problem.query_strides(strides(0)).key_strides(strides(1)).value_strides(strides(2));
            [problem, problem.causal()][between(0, 1)].output_strides(strides(3))
        }
        Scene::Window => [problem, problem.causal(), problem.causal_from_start()][between(0, 2)]
            .window(between(1, keys))
            .heads_first(),
        Scene::Masked => {
            let [batch, heads, queries] = [batch, heads, queries].map(|size| [1, size, size][between(0, 2)]);
            let problem =
                [problem, problem.softcap(1.5), problem.scale(-0.3).causal_from_start()][between(0, 2)];
            problem.mask([batch, heads, queries, keys])
        }
        Scene::Paged => {
            let page_size = [1, 7, 16, 256][between(0, 3)];
            problem.causal().paged(2 * keys.div_ceil(page_size), page_size).packed_queries(2 * queries + 1)
        }
        Scene::Packed => problem.packed_queries(2 * queries + 1).packed_keys(2 * keys).softcap(2.0),
    };
    let has_lengths =
        matches!(scene, Scene::Decoding | Scene::Paged) || between(0, 3) == 0 && scene != Scene::Prompt;
    Check { seed: rng.random(), ..Check::new(problem) }.with(KEY_LENGTHS, has_lengths)
}

/// See [`BuiltIn::indices`](crate::operation::BuiltIn::indices).
pub(super) fn indices(call: &Call, place: u8, rng: Option<&mut ChaCha8Rng>) -> Option<Vec<i32>> {
    let (count, size) =
        (call.operands[usize::from(place)]?.elements as i32, |var| call.frame.get(var) as i32);
    let most = match place {
        KEY_LENGTHS | KEY_OFFSETS => size(KEYS),
        QUERY_OFFSETS => size(QUERIES),
        PAGE_TABLE => (size(KEY_SLABS) - 1).max(0),
        _ => return None,
    };
    let Some(rng) = rng else {
        // A sequence's pages lie far apart, as in a cache that has been in use.
        let per_sequence = (count / size(BATCH).max(1)).max(1);
        let ordinary = |index: i32| match place {
            KEY_LENGTHS => most,
            PAGE_TABLE => index % per_sequence * size(BATCH) + index / per_sequence,
            _ => index * most,
        };
        return Some((0..count).map(ordinary).collect());
    };
    if matches!(place, KEY_LENGTHS | PAGE_TABLE) {
        let draw = |_| {
            if rng.random_ratio(1, 6) {
                *STRAY.choose(rng).expect("it is not empty")
            } else {
                rng.random_range(0..=most)
            }
        };
        return Some((0..count).map(draw).collect());
    }
    // Offsets never fall here, since two sequences would then write the same rows.
    let mut offset = rng.random_range(-2..=2);
    let next = |_| {
        let length = rng.random_range(0..=most + 1);
        offset += length;
        offset - length
    };
    Some((0..count).map(next).collect())
}
