//! The convolutions that are worth timing.

use kernelpack::{DType, Gpu, TensorLayout};

use super::{Config, Method, config::product_layout, direct, winograd};
use crate::{
    ops::gemm::{self, Split},
    ptx::Tile,
    tiled::{
        blueprint::Blueprint,
        loader::{Transfer, gather::Gather},
        space::{is_promising, variants},
    },
};

/// The candidates for a signature on a GPU, in families that share their main kernel. Among them
/// are the [`required`] ones. There are none if the GPU lacks the type.
pub fn space(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Vec<Config>> {
    let Some(general) = general_product(dtype, layout, gpu) else { return Vec::new() };
    let mut kernels = Vec::new();
    for gather in [None, Some(Gather::General), Some(Gather::Counted), Some(Gather::Tabled)] {
        let base = gathering(general, gather);
        let is_worthwhile =
            |kernel: &Blueprint| kernel.check(gpu).is_ok() && is_promising(kernel) && suits(kernel);
        kernels.extend(variants(base, gpu).filter(is_worthwhile).chain([base]));
    }
    kernels.sort();
    kernels.dedup();
    let direct = direct::space(dtype, layout, gpu).into_iter().map(|family| {
        family.into_iter().map(|config| Config { layout, method: Method::Direct(config) }).collect()
    });
    kernels.into_iter().map(|kernel| family(layout, kernel)).chain(direct).collect()
}

/// What every table keeps. The first takes any valid problem with no workspace. Each of the others
/// takes all that its algorithm can, so that a caller can force it. Winograd comes with both
/// tiles, since the smaller can need almost twice the workspace.
pub fn required(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Config> {
    let Some(general) = general_product(dtype, layout, gpu) else { return Vec::new() };
    let plain = |gather| gemm::Config::plain(gathering(general, gather));
    let products =
        [Some(Gather::General), Some(Gather::Tabled), None].map(|gather| Method::Product(plain(gather)));
    let winograd = winograd::tiles(dtype).iter().map(|tile| Method::Winograd(*tile, plain(None)));
    let direct = Method::Direct(direct::required(dtype, gpu));
    products.into_iter().chain(winograd).chain([direct]).map(|method| Config { layout, method }).collect()
}

fn general_product(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Option<Blueprint> {
    let general = Blueprint::general(dtype, product_layout(layout), gpu);
    (general.check(gpu).is_ok() && !matches!(dtype, DType::E4m3 | DType::E5m2)).then_some(general)
}

/// A gathering thread keeps each of its pixels in registers. With only four warps, those would spill.
fn gathering(general: Blueprint, gather: Option<Gather>) -> Blueprint {
    let warps = if gather.is_some() { Tile { m: 4, n: 2, k: 1 } } else { general.warps };
    Blueprint { gather, warps, ..general }
}

/// Whether a kernel that would do for a GEMM is worth timing on convolutions.
fn suits(kernel: &Blueprint) -> bool {
    let (side, Blueprint { block, load_bytes, stages, .. }) = (kernel.gathered_side(), *kernel);
    let (pixels, filters) = if side == 0 { (block.m, block.n) } else { (block.n, block.m) };
    let rules = [
        // Odd tiles and clusters would multiply the space, and are for the long sums of linear layers.
        (block.m * block.n).is_power_of_two() && kernel.cluster == [1, 1],
        // Even a last layer has dozens of pixels, and the direct kernels take few filters.
        pixels >= 32 && filters >= 16,
        // With channels last, both operands are aligned as the channels are.
        side == 1 || load_bytes[0] == load_bytes[1],
        // Sums over a window are short, so a deeper pipeline would hardly fill.
        stages <= 5 || kernel.transfer == Transfer::Tma,
        // Coordinates are for upsampling and for huge windows: too rare for more than a few tiles.
        kernel.gather != Some(Gather::General) || (kernel.warps.k == 1 && stages <= 4 && filters >= 64),
    ];
    !rules.contains(&false)
}

/// The candidates of a tiled kernel. A dense one serves both 1x1 windows and Winograd, whose batch leaves no
/// need to split k.
pub fn family(layout: TensorLayout, kernel: Blueprint) -> Vec<Config> {
    let plain = gemm::Config::plain(kernel);
    let fills = [(1, 1), (2, 1), (4, 1)].map(|(blocks, waves)| Split::Fill { blocks, waves });
    let products =
        [Split::None].into_iter().chain(fills).map(|split| Method::Product(gemm::Config { split, ..plain }));
    let tiles = winograd::tiles(kernel.dtype).iter().filter(|_| kernel.gather.is_none());
    products
        .chain(tiles.map(|tile| Method::Winograd(*tile, plain)))
        .map(|method| Config { layout, method })
        .collect()
}
