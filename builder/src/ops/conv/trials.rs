//! A convolution to verify a configuration on: just large enough to fill its pipeline, to cross tiles and to split.

use kernelpack::{Activation, Algorithm, Conv, DType, TensorLayout, format::operands};
use kernelpack_kernels::{
    Tile,
    conv::{Config, Method, Repack, Signature},
    gemm::Split,
};
use rand::RngExt;

use super::Convolution;
use crate::{
    device::LaunchBundle,
    operation::{Check, draws::Draws},
};

/// The most that it takes to exercise a configuration.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pixels: usize,
    filters: usize,
    terms: usize,
    has_tiles: bool,
    has_few_channels: bool,
}

impl Extent {
    const WITHOUT_TILES: Self =
        Self { pixels: 160, filters: 40, terms: 60, has_tiles: false, has_few_channels: false };

    pub fn of(bundle: &LaunchBundle) -> Self {
        let Ok(config @ Config { method: Method::Product(product) | Method::Winograd(_, product), .. }) =
            bundle.configuration.params.parse()
        else {
            return Self::WITHOUT_TILES;
        };
        let traits = product.blueprint.traits();
        let (Tile { m, n, k }, [along_m, along_n]) = (traits.block, traits.cluster);
        let has_pixel_rows = config.layout == TensorLayout::Nhwc || config.is_transposed();
        let (pixels, filters) =
            if has_pixel_rows { (m * along_m, n * along_n) } else { (n * along_n, m * along_m) };
        // A sum is split only into parts of four steps or more.
        let steps = if product.split == Split::None { traits.stages + 3 } else { 12 };
        let [pixels, filters, terms] = [2 * pixels, filters * 5 / 4, k * steps].map(|size| size as usize);
        Self {
            pixels,
            filters,
            terms,
            has_tiles: true,
            has_few_channels: config.repack == Some(Repack::Rows),
        }
    }
}

/// The padding behind the input is as in front in half of the problems.
fn with_padding(conv: Conv, start: &[usize], draws: &mut Draws) -> Conv {
    let end = if draws.rng.random() { start.to_vec() } else { draws.each(start.len(), &[0, 1, 2]) };
    conv.padding(start).padding_end(&end)
}

/// A convolution, its filters and the length of its sums.
fn forward(
    Signature { dtype, layout, .. }: Signature,
    extent: Extent,
    draws: &mut Draws,
) -> (Conv, usize, usize) {
    let Extent { pixels, filters, terms, has_tiles, has_few_channels } = extent;
    let (any_rank, any_groups) = (draws.pick(&[1, 2, 2, 3]), draws.pick(&[1, 1, 2, 3]));
    // Most direct kernels take only one square window, at one stride.
    let is_stencil = !has_tiles && draws.rng.random();
    let (rank, window, is_plain) = match if is_stencil { 2 } else { draws.rng.random_range(0..8) } {
        0 => (any_rank, vec![1; any_rank], true),
        1 => (2, vec![3; 2], true),
        2 => (2, vec![draws.pick(&[3, 3, 5, 7]); 2], false),
        _ if has_few_channels => (any_rank, draws.each(any_rank, &[2, 3, 7]), false),
        _ => (any_rank, draws.each(any_rank, &[1, 2, 3, 3, 4]), false),
    };
    let taps: usize = window.iter().product();
    // Winograd sums over the channels alone.
    let channels = draws.grains(if is_plain { terms } else { terms.div_ceil(taps) });
    let filters = draws.grains(filters);
    let (groups, channels, filters) = match draws.rng.random_range(0..4) {
        _ if has_few_channels => (1, draws.pick(&[1, 3, 3, 4]), filters),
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
    let outputs = draws.image(layout, rank, pixels / images);
    let input = (0..rank).map(|axis| {
        let reach = (outputs[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1;
        reach.saturating_sub(2 * padding[axis]).div_ceil(upsample[axis]).max(1)
    });
    let input: Vec<_> = [batch, groups * channels].into_iter().chain(input).collect();
    let weight = [&[groups * filters, channels][..], &window].concat();
    let conv =
        Conv::new(dtype, layout, &input, &weight).stride(&stride).dilation(&dilation).upsample(&upsample);
    let conv = if is_plain && taps == 1 { conv } else { with_padding(conv, &padding, draws) };
    (conv.permit(Algorithm::Winograd), groups * filters, taps * channels)
}

/// The same for a transposed one. Its phases differ in their taps, and some may have none.
fn transposed(
    Signature { dtype, layout, .. }: Signature,
    extent: Extent,
    draws: &mut Draws,
) -> (Conv, usize, usize) {
    let (rank, groups, batch) = (draws.pick(&[1, 2, 2, 3]), draws.pick(&[1, 1, 2]), draws.pick(&[1, 2]));
    let strides = &[2, 1, 2, 3][..if rank == 1 { 4 } else { 3 }];
    let (window, stride) = (draws.each(rank, &[1, 2, 3, 3, 4, 5]), draws.each(rank, strides));
    let (dilation, padding) = (draws.each(rank, &[1, 1, 2, 3]), draws.each(rank, &[0, 1, 1, 2]));
    let output_padding =
        Vec::from_iter((0..rank).map(|axis| draws.pick(&[0, stride[axis].max(dilation[axis]) - 1])));
    let taps: usize = window.iter().zip(&stride).map(|(window, stride)| window.div_ceil(*stride)).product();
    let (channels, filters) = (draws.grains(extent.terms.div_ceil(taps)), draws.grains(extent.filters));
    let input =
        [vec![batch, groups * channels], draws.image(layout, rank, extent.pixels / batch / 2)].concat();
    let conv = Conv::transposed(
        dtype,
        layout,
        &input,
        &[&[groups * channels, filters][..], &window].concat(),
        groups,
    );
    let conv = conv.stride(&stride).dilation(&dilation).output_padding(&output_padding);
    (with_padding(conv, &padding, draws), groups * filters, taps * channels)
}

/// `None` if the geometry is impossible.
pub(super) fn draw(
    Convolution(signature): Convolution,
    extent: Extent,
    draws: &mut Draws,
) -> Option<Check<Conv>> {
    let (conv, filters, terms) = if signature.is_transposed {
        transposed(signature, extent, draws)
    } else {
        forward(signature, extent, draws)
    };
    conv.output_shape().ok()?;
    let (first, after) = (draws.pick(&[0, 0, 3 * draws.grain]), draws.pick(&[0, 0, draws.grain]));
    let conv = (conv.output_channels(first, first + filters + after)).alignments(
        draws.alignment(),
        draws.alignment(),
        draws.alignment(),
    );
    let conv = if draws.rng.random() { conv.prepared() } else { conv };

    let (dtype, offset) = (signature.dtype, draws.pick(&[0, 0, 1]));
    let (output, residual) = (draws.pick(dtype.outputs()), draws.rng.random());
    if output == DType::S32 {
        let conv = conv.output(output).alpha(draws.pick(&[1.0, -3.0]));
        return Some(Check { offset, ..Check::new(conv) }.with(operands::RESIDUAL, residual));
    }
    // Results of about 1 keep an activation from saturating, as results of about 50 do for s8.
    let alpha = if dtype == DType::S8 { 0.01 } else { 1.5 } / libm::sqrt(terms as f64);
    let conv = match draws.pick(Activation::ALL) {
        Activation::Clamp => conv.clamp(-0.3, 0.8),
        // Only the first has straight-line code.
        Activation::LeakyRelu => conv.leaky_relu(draws.pick(&[0.2, -1.5])),
        activation => conv.activation(activation),
    };
    let has_filter_scales = output == DType::S8 && draws.rng.random();
    let conv = if has_filter_scales { conv.filter_scales() } else { conv }.output(output).alpha(alpha);
    let check = Check { offset, ..Check::new(conv) }.with(operands::RESIDUAL, residual);
    let check = check.with(operands::WEIGHT_SCALE, has_filter_scales || draws.rng.random());
    let optional = [operands::BIAS, operands::INPUT_SCALE];
    Some(optional.into_iter().fold(check, |check, place| check.with(place, draws.rng.random())))
}
