//! The attention kernels that are worth timing.

use kernelpack::{DType, Gpu};

use super::{
    config::Config,
    kernel::{Instruction, Kernel},
};

/// The tile, the warps and the stages.
type Tiling = ([u32; 2], [u32; 2], u32);

/// A warp with 32 rows reads K and V from shared memory half as often as one with 16.
const PREFILL: [Tiling; 5] = [
    ([128, 64], [4, 1], 2),
    ([128, 32], [4, 1], 2),
    ([128, 64], [8, 1], 2),
    ([64, 64], [4, 1], 2),
    ([64, 32], [4, 1], 2),
];
/// With few rows, the warps split the keys.
const DECODING: [Tiling; 4] =
    [([16, 64], [1, 4], 4), ([16, 64], [1, 4], 2), ([16, 32], [1, 2], 4), ([16, 32], [1, 2], 2)];
const WGMMA: [Tiling; 2] = [([128, 128], [8, 1], 4), ([128, 64], [8, 1], 4)];
const SCALAR: [Tiling; 3] = [([64, 32], [4, 1], 2), ([32, 32], [2, 2], 2), ([16, 32], [1, 4], 2)];

/// The candidates for a type, in families that share a kernel. The first of each needs no workspace.
pub fn space(dtype: DType, gpu: &Gpu) -> Vec<Vec<Config>> {
    let general = general(dtype);
    let on = |instruction, vector, tilings: &[Tiling]| {
        let is_dependent = instruction >= Instruction::Mma && gpu.capability.major >= 9;
        let kernels = tilings.iter().flat_map(|&(tile, warps, stages)| {
            [64, 128, 256].map(|dim| Kernel {
                instruction,
                dim,
                tile,
                warps,
                stages,
                vector,
                is_dependent,
                dtype,
            })
        });
        Vec::from_iter(kernels.filter(|kernel| kernel.check(gpu).is_ok()))
    };
    let mma = if gpu.capability.major >= 8 { Instruction::Mma } else { Instruction::SmallMma };
    let mut kernels =
        [on(mma, 8, &PREFILL), on(mma, 8, &DECODING), on(Instruction::Wgmma, 8, &WGMMA)].concat();
    // A step of `wgmma` has fixed waits, so it takes as many keys as the registers hold.
    kernels.retain(|kernel| {
        kernel.instruction != Instruction::Wgmma || kernel.tile[1] == 128 || kernel.dim == 256
    });
    if kernels.is_empty() {
        kernels = on(Instruction::Fma, 4, &SCALAR);
    }
    // For misaligned heads, which are seldom large.
    kernels.extend(on(Instruction::Fma, 1, &SCALAR[1..2]));
    let family = |kernel| [0, 1, 2, 4].map(|fill| Config { kernel, fill }).into();
    general.check(gpu).map_or(Vec::new(), |()| [general].into_iter().chain(kernels).map(family).collect())
}

/// What every table keeps: one configuration that takes any valid problem.
pub fn required(dtype: DType, gpu: &Gpu) -> Vec<Config> {
    Vec::from_iter(general(dtype).check(gpu).ok().map(|()| Config { kernel: general(dtype), fill: 0 }))
}

/// Its three tiles fill the 48 KiB that every GPU gives a block.
fn general(dtype: DType) -> Kernel {
    let (instruction, tile, warps) = (Instruction::Fma, [16, 16], [1, 2]);
    Kernel { instruction, dim: 256, tile, warps, stages: 2, vector: 1, is_dependent: false, dtype }
}
