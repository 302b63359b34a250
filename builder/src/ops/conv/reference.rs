//! A convolution in f64.

use std::ops::Range;

use kernelpack::{
    Algorithm, DType,
    format::{Call, Frame, Var, conv::*, operands},
};
use kernelpack_kernels::conv::Signature;

use super::{Convolution, bit};
use crate::{
    operation::reference::{self, Activator, Epilogue, Inputs, Output, View, remembering},
    ops::tensor::{
        self,
        window::{self, Tap},
    },
};

/// No input of a check or a timing is larger.
const INPUT_LIMIT: f64 = 2.0;

pub(super) fn convolution<'a>(
    Convolution(Signature { dtype, layout, is_transposed }): Convolution,
    call: &'a Call,
    inputs: Inputs<'a>,
) -> Output<'a> {
    let (frame, get) = (&call.frame, |var: Var| call.frame.get(var) as usize);
    let [input, weight, residual, whole] = [
        [BATCH, INPUT_PIXELS, CHANNELS],
        if is_transposed { [CHANNELS, TAPS, GROUP_FILTERS] } else { [FILTERS, TAPS, GROUP_CHANNELS] },
        [BATCH, OUTPUT_PIXELS, FILTERS],
        [BATCH, OUTPUT_PIXELS, OUTPUT_CHANNELS],
    ]
    .map(|extents| tensor::view(layout, frame, extents));
    let (taps, channels, group_filters) = (get(TAPS), get(GROUP_CHANNELS), get(GROUP_FILTERS));
    let (activation, output) = (Activator::of(call, ACTIVATION), DType::ALL[get(OUTPUT_TYPE)]);
    let (alpha, has_channel_scales) = (call.scalars[usize::from(ALPHA)], get(HAS_FILTER_SCALES) != 0);
    let epilogue = Epilogue { inputs, dtype, alpha, activation, output, has_channel_scales };

    // A direct convolution keeps all of a tf32, and Winograd's transforms round more.
    let seen = if inputs.algorithm == Some(Algorithm::Direct) { dtype.storage() } else { dtype };
    let may_be_winograd =
        !is_transposed && taps == 9 && frame.get(ALGORITHMS) & bit(Algorithm::Winograd) != 0;
    let off_by_norm = match inputs.algorithm.map_or(may_be_winograd, |one| one == Algorithm::Winograd) {
        false => None,
        true if dtype == DType::F16 => Some(INPUT_LIMIT / 256.0),
        true => Some(INPUT_LIMIT * 16.0 * reference::summing_error(dtype, channels * taps)),
    };

    // Both are by channel and tap.
    let weights = remembering(move |filter: usize| {
        let index = |term: usize| match is_transposed {
            true => weight.index([
                filter / group_filters * channels + term / taps,
                term % taps,
                filter % group_filters,
            ]),
            false => weight.index([filter, term % taps, term / taps]),
        };
        (0..channels * taps).map(|term| inputs.value(seen, operands::WEIGHT, index(term))).collect()
    });
    let line = Box::new(move |[image, pixel]: [usize; 2], filters: Range<usize>| {
        let window = match is_transposed {
            true => reaching_taps(frame, pixel),
            false => window::taps(frame, UPSAMPLE.map(|var| frame.get(var)), pixel),
        };
        let value = |term| match window[term % taps] {
            Tap::Inside(pixel) => {
                inputs.value(seen, operands::INPUT, input.index([image, pixel, term / taps]))
            }
            Tap::Padding | Tap::Beyond => 0.0,
        };
        let patch = remembering(|group: usize| {
            (group * channels * taps..(group + 1) * channels * taps).map(value).collect()
        });
        let convolved = |filter| {
            let weights = weights(filter);
            let off =
                off_by_norm.map_or(0.0, |off| off * libm::sqrt(weights.iter().map(|one| one * one).sum()));
            let residual = (inputs.read)(operands::RESIDUAL, residual.index([image, pixel, filter]));
            epilogue.finish(&patch(filter / group_filters), &weights, residual.as_slice(), filter, off)
        };
        filters.map(convolved).collect()
    });
    let view =
        View { extents: residual.extents, start: whole.index([0, 0, get(FIRST_OUTPUT_CHANNEL)]), ..whole };
    Output { place: operands::OUTPUT, axes: tensor::AXES, view, line }
}

/// For each tap of a transposed convolution, the input pixel that it adds to this pixel of the output, if any.
fn reaching_taps(frame: &Frame, pixel: usize) -> Vec<Tap> {
    let [_, height, width] = OUTPUT.map(|var| frame.get(var));
    let (line, x) = (pixel as i64 / width, pixel as i64 % width);
    let place = [line / height, line % height, x];
    (0..3).fold(vec![Tap::Inside(0)], |outer, axis| {
        let [input, window, stride, padding, dilation] =
            [INPUT, WINDOW, STRIDE, PADDING, DILATION].map(|vars| frame.get(vars[axis]));
        let refine = |outer: Tap, tap: i64| match (outer, place[axis] + padding - tap * dilation) {
            (Tap::Inside(line), at) if at % stride == 0 && (0..input).contains(&(at / stride)) => {
                Tap::Inside(line * input as usize + (at / stride) as usize)
            }
            _ => Tap::Padding,
        };
        outer.into_iter().flat_map(|outer| (0..window).map(move |tap| refine(outer, tap))).collect()
    })
}
