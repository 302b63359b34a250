//! The poolings that are worth timing.

use kernelpack::{DType, Gpu, TensorLayout};

use super::{Config, Kernel, Reduction, config::Walk};
use crate::streaming::{Isa, taps::Taps};

/// The candidates for a signature on a GPU, in families that share their kernel. The first is the
/// [`required`] one. There are none for a type that cannot be pooled.
pub fn space(reduction: Reduction, dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Vec<Config>> {
    let gains = dtype.bytes() == 2 || (dtype == DType::F32 && reduction == Reduction::Max);
    let isa = Isa::best(gpu, gains);
    let mut families = Vec::new();
    for walk in [Walk::Elements, Walk::Vectors, Walk::Staged, Walk::Planes] {
        for taps in [Taps::Any, Taps::Square(2), Taps::Square(3)] {
            let mut family = family(Kernel { walk, taps, reduction, layout, dtype, isa });
            family.retain(|config| config.check(gpu).is_ok());
            families.extend(Some(family).filter(|family| !family.is_empty()));
        }
    }
    families
}

/// What every table keeps: one configuration that takes any valid problem.
pub fn required(reduction: Reduction, dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Config> {
    space(reduction, dtype, layout, gpu).into_iter().flatten().take(1).collect()
}

fn family(kernel: Kernel) -> Vec<Config> {
    let blocks: &[(u32, u32)] = match kernel.walk {
        Walk::Staged => &[(128, 1), (512, 1), (2048, 1)],
        Walk::Planes => &[(64, 4), (32, 8), (16, 32), (2, 128), (1, 512)],
        // A team lies across the channels' sectors, so a block keeps at least two vectors of them.
        _ if kernel.channels_last() => &[(128, 1), (32, 4), (16, 16), (8, 64), (2, 256)],
        _ => &[(128, 1), (8, 32), (1, 512)],
    };
    let with_ranks = |&(outputs, team)| (1..=3).map(move |rank| Config { kernel, outputs, team, rank });
    blocks.iter().flat_map(with_ranks).collect()
}
