//! The blueprints that are worth timing. Each main loop lists its own, and prunes them by its own rules.

use kernelpack::{DType, Gpu, Layout, format::gemm::Variant};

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

/// The block and the warps of the general kernel for quantised weights on tensor cores.
pub(super) const GENERAL_WEIGHTS_TILING: [Tile; 2] =
    [Tile { m: 16, n: 64, k: 128 }, Tile { m: 1, n: 2, k: 2 }];

impl Blueprint {
    /// The general kernel of another variant than this general kernel's.
    pub fn general_as(self, variant: Variant, gpu: &Gpu) -> Self {
        if variant.weights().is_none() {
            return Self { variant, ..self };
        }
        // Such weights are aligned, so it can be a good one for the few rows that they are mostly used with.
        let [block, warps] = GENERAL_WEIGHTS_TILING;
        let (math, block) = match self.math.uses_tensor_cores() {
            true => (self.math, block),
            false => (Math::expanding_fma(4), Tile { m: 4, ..block }),
        };
        let (transfer, stages) =
            if gpu.capability.major >= 8 { (Transfer::Async, 4) } else { (Transfer::Staged, 2) };
        let is_dependent = gpu.capability.major >= 9;
        Self { variant, math, transfer, stages, block, warps, load_bytes: [16; 2], is_dependent, ..self }
    }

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
            variant: Variant::Plain,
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
