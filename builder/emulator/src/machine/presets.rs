//! What a warp starts with.

use std::cmp::Ordering;

use super::{SHARED_START, in_block};
use crate::grid::{Grid, coordinates};
use crate::lanes::{WARP, array};
use crate::program::{Preset, Special};
use crate::syntax::Type;

const REGISTER_FILE: u32 = 65_536;

/// The registers that each thread starts with, as far as the kernel's directives tell.
pub fn register_budget(grid: &Grid) -> u32 {
    let limits = grid.program.limits;
    let block = limits.max_block.or(limits.required_block).unwrap_or(grid.launch.block);
    let threads = block.into_iter().fold(limits.min_blocks.unwrap_or(1), u32::saturating_mul);
    limits.max_registers.unwrap_or(REGISTER_FILE / threads.max(1)).min(256) / 8 * 8
}

/// `warp` counts from the start of the block.
pub fn preset_values(
    preset: Preset,
    grid: &Grid,
    cluster: [u32; 3],
    rank: usize,
    warp: usize,
) -> (Type, [u64; WARP]) {
    let shared = |offset: u64| (Type::B64, [u64::from(in_block(SHARED_START, rank)) + offset; WARP]);
    let special = |special, lane: usize| match special {
        Special::Thread(axis) => coordinates((warp * WARP + lane) as u64, grid.launch.block)[axis],
        Special::BlockExtent(axis) => grid.launch.block[axis],
        Special::Block(axis) => grid.block(cluster, rank)[axis],
        Special::GridExtent(axis) => grid.launch.grid[axis],
        Special::Cluster(axis) => cluster[axis],
        Special::ClusterCount(axis) => grid.clusters()[axis],
        Special::BlockInCluster(axis) => coordinates(rank as u64, grid.cluster)[axis],
        Special::ClusterExtent(axis) => grid.cluster[axis],
        Special::Rank => rank as u32,
        Special::RankCount => grid.ranks() as u32,
        Special::Lane => lane as u32,
        Special::Warp => warp as u32,
        Special::LaneMask([below, equal, above]) => (0..WARP).fold(0, |mask, other| {
            let chosen = match other.cmp(&lane) {
                Ordering::Less => below,
                Ordering::Equal => equal,
                Ordering::Greater => above,
            };
            mask | u32::from(chosen) << other
        }),
        Special::Multiprocessor => {
            let ([x, y, z], [width, height, _]) =
                (grid.block(cluster, rank).map(u64::from), grid.launch.grid.map(u64::from));
            ((x + width * (y + height * z)) % u64::from(grid.gpu.multiprocessors.max(1))) as u32
        }
        Special::Multiprocessors => grid.gpu.multiprocessors,
        Special::DynamicSharedBytes => grid.launch.shared_bytes,
        Special::SharedBytes => grid.program.static_shared_bytes + grid.launch.shared_bytes,
        Special::IsClusterExplicit => u32::from(grid.is_cluster_explicit).wrapping_neg(),
    };
    match preset {
        Preset::Word(value) => (Type::B32, [value.into(); WARP]),
        Preset::Wide(value) => (Type::B64, [value; WARP]),
        Preset::Variable(index) => (Type::B64, [grid.variables[index]; WARP]),
        Preset::Shared(offset) => shared(offset),
        Preset::DynamicShared => shared(grid.program.static_shared_bytes.into()),
        Preset::Special(which @ (Special::Thread(_) | Special::Lane | Special::LaneMask(_))) => {
            (Type::B32, array(|lane| special(which, lane).into()))
        }
        Preset::Special(which) => (Type::B32, [special(which, 0).into(); WARP]),
    }
}
