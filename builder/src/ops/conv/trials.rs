//! A convolution to verify a configuration on: just large enough to fill its pipeline, to cross tiles and to split.

use kernelpack::{Activation, Algorithm, Conv, DType, TensorLayout, format::operands};
use kernelpack_kernels::{
    Tile,
    conv::{Config, Method},
    gemm::Split,
};
use rand::RngExt;

use super::Convolution;
use crate::{device::LaunchBundle, operation::Check, ops::tensor::draws::Draws};

/// For a kernel without tiles, in pixels, filters and terms.
const USUAL_EXTENT: Tile = Tile { m: 160, n: 40, k: 60 };

/// The most pixels, filters and terms that it takes to exercise a configuration.
pub(super) fn extent(bundle: &LaunchBundle, layout: TensorLayout) -> Tile {
    let method = bundle.configuration.params.parse().map(|config: Config| config.method);
    let Ok(Method::Product(product) | Method::Winograd(_, product)) = method else { return USUAL_EXTENT };
    let traits = product.blueprint.traits();
    let Tile { m, n, k } = traits.block;
    let (pixels, filters) = if layout == TensorLayout::Nhwc { (m, n) } else { (n, m) };
    // A sum is split only into parts of four steps or more.
    let steps = if product.split == Split::None { traits.stages + 3 } else { 12 };
    Tile { m: 2 * pixels, n: filters * 5 / 4, k: k * steps }
}

/// A convolution and the length of its sums. `None` if the geometry is impossible.
fn problem(
    Convolution { dtype, layout }: Convolution,
    extent: Tile,
    draws: &mut Draws,
) -> Option<(Conv, usize)> {
    let [pixels, filters, terms] = [extent.m, extent.n, extent.k].map(|size| size as usize);
    let (any_rank, any_groups) = (draws.pick(&[1, 2, 2, 3]), draws.pick(&[1, 1, 2, 3]));
    let has_tiles = extent != USUAL_EXTENT;
    // Most direct kernels take only one square window, at one stride.
    let is_stencil = !has_tiles && draws.rng.random();
    let (rank, window, is_plain) = match if is_stencil { 2 } else { draws.rng.random_range(0..8) } {
        0 => (any_rank, vec![1; any_rank], true),
        1 => (2, vec![3; 2], true),
        2 => (2, vec![draws.pick(&[3, 3, 5, 7]); 2], false),
        _ => (any_rank, draws.each(any_rank, &[1, 2, 3, 3, 4]), false),
    };
    let taps: usize = window.iter().product();
    // Winograd sums over the channels alone.
    let channels = draws.grains(if is_plain { terms } else { terms.div_ceil(taps) });
    let filters = draws.grains(filters);
    let (groups, channels, filters) = match draws.rng.random_range(0..4) {
        0 if !has_tiles => (draws.grains(24), 1, draws.pick(&[1, 1, 1, 2])),
        1 if !has_tiles => (1, draws.pick(&[1, 2, 3, 4]), filters),
        2 if !has_tiles => (1, channels, draws.pick(&[1, 2, 3, 4])),
        _ => (if is_plain { 1 } else { any_groups }, channels, filters),
    };
    let mut geometry = |choices: &[usize]| {
        if is_plain || draws.rng.random_bool(0.3) { vec![1; rank] } else { draws.each(rank, choices) }
    };
    let (stride, dilation, upsample) = match is_stencil {
        true => (vec![draws.pick(&[1, 2]); 2], vec![1; 2], vec![1; 2]),
        false => (geometry(&[1, 2, 2, 3]), geometry(&[1, 1, 2]), geometry(&[1, 1, 1, 2, 3])),
    };
    let padding = draws.each(rank, if is_plain && taps == 1 { &[0] } else { &[0, 1, 1, 2] });
    let batch = draws.pick(if has_tiles && groups > 1 { &[1, 1, 2] } else { &[1, 2, 3] });
    let images = if layout == TensorLayout::Nhwc { batch } else { 1 };
    let outputs = draws.image(rank, pixels / images);
    let input = (0..rank).map(|axis| {
        let reach = (outputs[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1;
        reach.saturating_sub(2 * padding[axis]).div_ceil(upsample[axis]).max(1)
    });
    let input: Vec<_> = [batch, groups * channels].into_iter().chain(input).collect();
    let weight = [&[groups * filters, channels][..], &window].concat();
    let (first, after) = (draws.pick(&[0, 0, 3 * draws.grain]), draws.pick(&[0, 0, draws.grain]));
    let conv = Conv::new(dtype, layout, &input, &weight)
        .stride(&stride)
        .padding(&padding)
        .dilation(&dilation)
        .upsample(&upsample)
        .output_channels(first, first + groups * filters + after)
        .alignments(draws.alignment(), draws.alignment(), draws.alignment())
        .permit(Algorithm::Winograd);
    conv.output_shape().ok()?;
    Some((if draws.rng.random() { conv.prepared() } else { conv }, taps * channels))
}

pub(super) fn draw(operation: Convolution, extent: Tile, draws: &mut Draws) -> Option<Check<Conv>> {
    let (conv, terms) = problem(operation, extent, draws)?;
    let (dtype, offset) = (operation.dtype, draws.pick(&[0, 0, 1]));
    let (output, residual) = (draws.pick(dtype.outputs()), draws.rng.random());
    if output == DType::S32 {
        let conv = conv.output(output).alpha(draws.pick(&[1.0, -3.0]));
        return Some(Check { offset, ..Check::new(conv) }.with(operands::RESIDUAL, residual));
    }
    // Results of about 1 keep an activation from saturating, as results of about 50 do for s8.
    let alpha = if dtype == DType::S8 { 0.01 } else { 1.5 } / libm::sqrt(terms as f64);
    let conv = conv.output(output).alpha(alpha).activation(draws.pick(Activation::ALL));
    let check = Check { offset, ..Check::new(conv) }.with(operands::RESIDUAL, residual);
    let optional = [operands::BIAS, operands::INPUT_SCALE, operands::WEIGHT_SCALE];
    Some(optional.into_iter().fold(check, |check, place| check.with(place, draws.rng.random())))
}
