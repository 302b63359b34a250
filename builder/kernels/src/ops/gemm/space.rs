//! The blueprints that are worth timing. Each rule that prunes gives its reason.

use kernelpack::{DType, Gpu, Layout};

use crate::{
    ptx::Tile,
    tiled::{
        blueprint::Blueprint,
        loader::tma::BOX_ROW_BYTES,
        traits::{Math, Transfer},
    },
};

/// The most registers that a thread can have.
const MAX_REGISTERS: u32 = 255;

/// The candidate kernels for a signature on a GPU, in a fixed order. Among them is
/// [`Blueprint::general`]. There are none if the GPU lacks the type.
pub fn space(dtype: DType, layout: Layout, gpu: &Gpu) -> Vec<Blueprint> {
    let general = Blueprint::general(dtype, layout, gpu);
    if general.check(gpu).is_err() {
        return Vec::new();
    }
    let mut space: Vec<_> = variants(general, gpu)
        .filter(|blueprint| blueprint.check(gpu).is_ok() && is_promising(blueprint))
        .chain([general])
        .collect();
    space.sort();
    space.dedup();
    space
}

/// Every tiling and pipeline of a general kernel, valid or not.
pub(crate) fn variants(general: Blueprint, gpu: &Gpu) -> impl Iterator<Item = Blueprint> {
    let mut tilings = Vec::new();
    if general.math == Math::Mma {
        tilings.extend(mma_tilings(general));
    }
    // Scalar f64 keeps up on skinny problems, and does not pad them to 16 rows.
    if general.math != Math::Mma || general.dtype == DType::F64 {
        tilings.extend(fma_tilings(general));
    }
    let on_warpgroups = wgmma_kernels(general).filter(move |_| general.math == Math::Mma);
    tilings.into_iter().flat_map(|tiling| pipelines(tiling, gpu)).chain(on_warpgroups)
}

impl Blueprint {
    /// The kernel that every table keeps: it takes any valid problem, and its 32 KiB of shared memory
    /// fit any later GPU. If this fails [`Blueprint::check`], the GPU lacks the type.
    pub fn general(dtype: DType, layout: Layout, gpu: &Gpu) -> Self {
        let sm = gpu.capability.number();
        let has_tensor_cores = match dtype {
            _ if gpu.lacks_tensor_cores(dtype) => false,
            DType::F16 | DType::S8 => sm >= 75,
            DType::Bf16 => sm >= 80,
            // Other GPUs have the instruction, but run it no faster than scalar code.
            DType::F64 => matches!(sm, 80 | 90 | 100),
            DType::F32 => false,
            _ => true,
        };
        let width = dtype.bytes();
        let transfer = if sm >= 80 && width >= 4 { Transfer::Async } else { Transfer::Staged };
        let (math, warps, k) = match has_tensor_cores {
            true => (Math::Mma, Tile { m: 2, n: 2, k: 1 }, if width <= 2 { 32 } else { 16 }),
            false => {
                (Math::Fma { thread_m: 4, thread_n: 4 }, Tile { m: 4, n: 2, k: 1 }, (32 / width).max(16))
            }
        };
        let stages = if transfer == Transfer::Async && width == 4 { 3 } else { 2 };
        Self {
            gather: None,
            math,
            transfer,
            dtype,
            block: Tile { m: 64, n: 64, k },
            warps,
            load_bytes: [width; 2],
            stages,
            layout,
        }
    }
}

fn powers_of_two(from: u32, to: u32) -> impl Iterator<Item = u32> + Clone {
    (from.ilog2()..=to.ilog2()).map(|exponent| 1 << exponent)
}

fn pairs<A: Copy, B>(
    first: impl IntoIterator<Item = A>,
    second: impl IntoIterator<Item = B> + Clone,
) -> impl Iterator<Item = (A, B)> {
    first.into_iter().flat_map(move |a| second.clone().into_iter().map(move |b| (a, b)))
}

/// Of the ways to cut `m` by `n` into `parts` parts of at least `least`, the squarest: it reads the
/// fewest operands for each product.
fn squarest_cut([m, n]: [u32; 2], parts: u32, least: [u32; 2]) -> Option<[u32; 2]> {
    let cuts = powers_of_two(1, parts).map(|along_m| [along_m, parts / along_m]);
    cuts.filter(|cut| m / cut[0] >= least[0] && n / cut[1] >= least[1])
        .min_by_key(|cut| m / cut[0] + n / cut[1])
}

/// Warps across the output, and along k. Four give each scheduler one; beyond eight, registers run out.
const WARP_COUNTS: [(u32, u32); 7] = [(1, 1), (4, 1), (8, 1), (2, 2), (4, 2), (1, 4), (2, 4)];

fn mma_tilings(base: Blueprint) -> impl Iterator<Item = Blueprint> {
    let tiles = pairs(powers_of_two(16, 256), powers_of_two(8, 256));
    pairs(pairs(tiles, WARP_COUNTS), powers_of_two(32, 512)).filter_map(
        move |(((m, n), (across, along_k)), k_bytes)| {
            let [warps_m, warps_n] = squarest_cut([m, n], across, [16, 8])?;
            let (block, warps) =
                (Tile { m, n, k: k_bytes / base.dtype.bytes() }, Tile { m: warps_m, n: warps_n, k: along_k });
            Some(Blueprint { math: Math::Mma, block, warps, ..base })
        },
    )
}

fn fma_tilings(base: Blueprint) -> impl Iterator<Item = Blueprint> {
    let tiles = pairs(powers_of_two(4, 256), powers_of_two(4, 256));
    pairs(pairs(tiles, WARP_COUNTS), powers_of_two(8, 128)).filter_map(
        move |(((m, n), (across, along_k)), k)| {
            let [warps_m, warps_n] = squarest_cut([m, n], across, [4, 4])?;
            let warp = [m / warps_m, n / warps_n];
            let [lanes_m, lanes_n] = squarest_cut(warp, 32, [2, 2])?;
            let math = Math::Fma { thread_m: warp[0] / lanes_m, thread_n: warp[1] / lanes_n };
            Some(Blueprint {
                math,
                block: Tile { m, n, k },
                warps: Tile { m: warps_m, n: warps_n, k: along_k },
                ..base
            })
        },
    )
}

/// A tiling with each way to feed it.
fn pipelines(tiling: Blueprint, gpu: &Gpu) -> impl Iterator<Item = Blueprint> + use<> {
    let has_async_copies = gpu.capability.major >= 8;
    let element = tiling.dtype.bytes();
    // One odd size leaves the other operand aligned, and that may be by far the larger.
    let mixed = [[16, element], [element, 16]];
    powers_of_two(element, 16).map(|width| [width; 2]).chain(mixed).flat_map(move |load_bytes| {
        let (transfer, stages) = match load_bytes {
            [16, 16] if has_async_copies => (Transfer::Async, &[2, 3, 4, 6][..]),
            [a, b] if has_async_copies && a.max(b) >= 4 => (Transfer::Async, &[3, 4][..]),
            _ => (Transfer::Staged, &[2][..]),
        };
        stages.iter().map(move |&stages| Blueprint { transfer, stages, load_bytes, ..tiling })
    })
}

fn wgmma_kernels(base: Blueprint) -> impl Iterator<Item = Blueprint> {
    let tiles = pairs(powers_of_two(64, 256), powers_of_two(8, 256));
    pairs(pairs(tiles, [(1, 1), (2, 1), (1, 2)]), [3, 4, 5, 6, 8]).map(
        move |(((m, n), (groups_m, groups_n)), stages)| Blueprint {
            math: Math::Wgmma,
            transfer: if base.gather.is_some() { Transfer::Async } else { Transfer::Tma },
            block: Tile { m, n, k: BOX_ROW_BYTES / base.dtype.bytes() },
            warps: Tile { m: 4 * groups_m, n: groups_n, k: 1 },
            load_bytes: [16; 2],
            stages,
            ..base
        },
    )
}

pub(crate) fn is_promising(blueprint: &Blueprint) -> bool {
    let Blueprint { block, warps, dtype, .. } = *blueprint;
    let (warp, outputs) = (blueprint.warp_tile(), block.m * block.n);
    if blueprint.math == Math::Wgmma {
        // Two consumers side by side both read all of A, which only pays if A is one instruction high.
        return warps.n == 1 || (block.m == 64 && block.n >= 128);
    }
    let stage_bytes = blueprint.ring_bytes() / blueprint.stages;
    let is_lone_warp = blueprint.multiplying_warps() == 1;
    let least_stage_bytes = if blueprint.math == Math::Mma && !is_lone_warp { 4 << 10 } else { 2 << 10 };
    let loop_length = match blueprint.math {
        Math::Fma { thread_m, thread_n } => thread_m * thread_n * warp.k,
        _ => 0,
    };
    let rules = [
        // A spill in the main loop costs more than any tile gains.
        blueprint.registers() <= MAX_REGISTERS,
        // A row that is shorter than a sector wastes the rest of it, unless it is all of a skinny operand's.
        blueprint.tiles().iter().all(|tile| tile.row_bytes() >= 32 || (!tile.k_major && tile.extent <= 16)),
        // A smaller stage is all barrier, and a larger one leaves no room for a third.
        (least_stage_bytes..=48 << 10).contains(&stage_bytes),
        // A lone warp is for batches of tiny products, which are over in a step or two.
        !is_lone_warp || (outputs <= 32 * 32 && stage_bytes <= 4 << 10 && blueprint.stages <= 3),
        // With a single slice, nothing hides the latency of the barrier.
        blueprint.math != Math::Mma
            || warp.k * dtype.bytes() >= 64
            || blueprint.load_bytes.iter().any(|width| *width < 4),
        // Splitting k within the block is for tiles too small to give every warp a good part.
        warps.k == 1 || outputs <= 64 * 64,
        // A long, thin tile is for a skinny problem, where many blocks matter more than reuse.
        block.m.max(block.n) <= 128 || block.m.min(block.n) >= 64,
        // More copies than this crowd the multiplications out of the issue slots.
        blueprint.copies().iter().sum::<u32>() <= 32,
        // A longer loop falls out of the 32 KiB instruction cache.
        loop_length <= 2048,
    ];
    !rules.contains(&false)
}
