//! What the tree of a convolution's table may ask.

use kernelpack::{
    Algorithm, TensorLayout,
    format::{Expr, Feature, Var, conv::*},
};
use kernelpack_kernels::{
    Traits,
    conv::{self, Config, Method},
    gemm::Split,
};

use super::{Convolution, bit};
use crate::{
    learn::fit::{Features, Product, Tiling},
    operation::{Candidate, Operation},
    ops::tensor,
};

/// Direct kernels take so many filters, and the rows of a window are repacked for so many channels of a half.
const FEW_FILTERS: i64 = 4;
const FEW_CHANNELS: i64 = 16;

pub(super) fn of(operation: Convolution) -> Features {
    let mut features = tensor::features(
        operation.names(),
        &[GROUP_CHANNELS, GROUP_FILTERS, GROUPS, BATCH, OUTPUT_PIXELS],
        &[TAPS, WINDOW[2], STRIDE[2], DILATION[2], UPSAMPLE[2], Var::IS_PREPARED],
        &[GROUP_CHANNELS, GROUP_FILTERS, OUTPUT_PIXELS],
    );
    features.add("Winograd is permitted", (ALGORITHMS & bit(Algorithm::Winograd)).lesser(1));
    features.kind = Some(Feature { name: "kind of layer".into(), expr: kind(operation) });
    features.add("input elements", BATCH * INPUT_PIXELS * CHANNELS);
    features.add("weights", FILTERS * GROUP_CHANNELS * TAPS);
    features.add("input pixels / output pixels, in 16ths", INPUT_PIXELS * 16 / OUTPUT_PIXELS);
    features.add("min(group_channels, group_filters)", Expr::from(GROUP_CHANNELS).lesser(GROUP_FILTERS));
    features.add("terms", TAPS * GROUP_CHANNELS);
    let product = product(operation);
    features.add_product(&product);
    let Product { m, n, batch, .. } = product;
    let named = |(name, expr): (&str, Expr)| Feature { name: name.into(), expr };
    features.extents = Some([("rows", m), ("columns", n), ("products", batch)].map(named));
    features
}

/// 0 for most layers, 1 for a plain product, 2 for few channels, 3 for a depthwise layer, 4 for few filters, and 5 with
/// upsampling. A plain product is always 1, and any other layer that is of several kinds has the greatest.
fn kind(Convolution(signature): Convolution) -> Expr {
    let has_few_filters = || Expr::from(GROUP_FILTERS).at_most(FEW_FILTERS);
    let narrow = (has_few_filters() * 3 + has_few_filters().and(Expr::from(GROUPS).equals(1)))
        .greater(Expr::from(GROUP_CHANNELS).at_most(FEW_CHANNELS) * 2);
    if signature.is_transposed {
        return narrow;
    }
    let upsampling = Expr::from(1).less_than(UPSAMPLE[0] | UPSAMPLE[1] | UPSAMPLE[2]) * 5;
    (ALGORITHMS & bit(Algorithm::Gemm)).and(conv::is_pointwise()).or(upsampling.or(narrow))
}

/// The product that the implicit algorithm computes.
fn product(Convolution(signature): Convolution) -> Product {
    let (phases, terms) = (STRIDE[0] * STRIDE[1] * STRIDE[2], TAPS * GROUP_CHANNELS);
    let (m, n, k, batch): (Expr, Expr, Expr, Expr) = match signature.layout {
        _ if signature.is_transposed => {
            let pixels = (BATCH * OUTPUT_PIXELS).ceil_div(phases.clone());
            (pixels, GROUP_FILTERS.into(), terms.ceil_div(phases.clone()), phases * GROUPS)
        }
        TensorLayout::Nhwc => (BATCH * OUTPUT_PIXELS, GROUP_FILTERS.into(), terms, GROUPS.into()),
        _ => (GROUP_FILTERS.into(), OUTPUT_PIXELS.into(), terms, BATCH * GROUPS),
    };
    Product { m, n, k, batch, multiprocessors: Some(Var::MULTIPROCESSORS.into()) }
}

/// How a candidate cuts up that product, if it computes it.
pub(super) fn tiling(candidate: &Candidate) -> Option<Tiling> {
    let Ok(Config { method: Method::Product(product), .. }) = candidate.params().parse() else { return None };
    let Traits { block, cluster, .. } = candidate.traits?;
    let parts = match product.split {
        Split::None => Some(1),
        Split::Ways(ways) | Split::Cluster(ways) => Some(ways),
        Split::Fill { .. } => None,
    };
    Some(Tiling { tile: [block.m, block.n], cluster, parts })
}
