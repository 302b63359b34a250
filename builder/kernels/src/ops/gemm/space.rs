//! The blueprints that are worth timing. Each main loop lists its own, and prunes them by its own rules.

use kernelpack::{DType, Gpu, Layout};

use crate::{
    ptx::Tile,
    tiled::{
        blueprint::Blueprint,
        loader::{Transfer, gather::Pixels},
        main_loop::Math,
        pipeline::Roles,
        scheduler::Grid,
        space::{is_promising, variants},
    },
};

/// The candidate kernels for a signature on a GPU, in a fixed order. Among them is
/// [`Blueprint::general`]. There are none if the GPU lacks the type.
pub fn space(dtype: DType, layout: Layout, gpu: &Gpu) -> Vec<Blueprint> {
    space_around(Blueprint::general(dtype, layout, gpu), gpu)
}

/// The same for any general kernel, such as a gated one.
pub fn space_around(general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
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
            pixels: Pixels::Rows,
            is_gated: false,
            math,
            transfer,
            roles: Roles::Uniform,
            grid: Grid::BlockPerItem,
            cluster: [1, 1],
            is_dependent: false,
            has_coarse_sums: false,
            dtype,
            block: Tile { m: 64, n: 64, k },
            warps,
            load_bytes: [width; 2],
            stages,
            layout,
        }
    }
}
