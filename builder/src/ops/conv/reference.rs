//! A convolution in f64.

use std::ops::Range;

use kernelpack::{
    Activation, Algorithm, DType,
    format::{Call, Var, conv::*, operands},
};

use super::{Convolution, bit};
use crate::{
    operation::reference::{self, Epilogue, Inputs, Output, View, remembering},
    ops::tensor::{
        self,
        window::{self, Tap},
    },
};

/// No input of a check or a timing is larger.
const INPUT_LIMIT: f64 = 2.0;

pub(super) fn convolution<'a>(
    Convolution { dtype, layout }: Convolution,
    call: &'a Call,
    inputs: Inputs<'a>,
) -> Output<'a> {
    let (frame, get) = (&call.frame, |var: Var| call.frame.get(var) as usize);
    let [input, weight, residual, whole] = [
        [BATCH, INPUT_PIXELS, CHANNELS],
        [FILTERS, TAPS, GROUP_CHANNELS],
        [BATCH, OUTPUT_PIXELS, FILTERS],
        [BATCH, OUTPUT_PIXELS, OUTPUT_CHANNELS],
    ]
    .map(|extents| tensor::view(layout, frame, extents));
    let [_, taps, channels] = weight.extents;
    let (activation, output) = (Activation::ALL[get(ACTIVATION)], DType::ALL[get(OUTPUT_TYPE)]);
    let epilogue = Epilogue { inputs, dtype, alpha: call.scalars[usize::from(ALPHA)], activation, output };

    // A direct convolution keeps all of a tf32, and Winograd's transforms round more.
    let seen = if inputs.algorithm == Some(Algorithm::Direct) { dtype.storage() } else { dtype };
    let may_be_winograd = taps == 9 && frame.get(ALGORITHMS) & bit(Algorithm::Winograd) != 0;
    let off_by_norm = match inputs.algorithm.map_or(may_be_winograd, |one| one == Algorithm::Winograd) {
        false => None,
        true if dtype == DType::F16 => Some(INPUT_LIMIT / 256.0),
        true => Some(INPUT_LIMIT * 16.0 * reference::summing_error(dtype, channels * taps)),
    };

    // Both are by channel and tap.
    let weights = remembering(move |filter| {
        let index = |term| weight.index([filter, term % taps, term / taps]);
        (0..channels * taps).map(|term| inputs.value(seen, operands::WEIGHT, index(term))).collect()
    });
    let line = Box::new(move |[image, pixel]: [usize; 2], filters: Range<usize>| {
        let window = window::taps(frame, UPSAMPLE.map(|var| frame.get(var)), pixel);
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
            epilogue.finish(&patch(filter / get(GROUP_FILTERS)), &weights, residual.as_slice(), filter, off)
        };
        filters.map(convolved).collect()
    });
    let view =
        View { extents: residual.extents, start: whole.index([0, 0, get(FIRST_OUTPUT_CHANNEL)]), ..whole };
    Output { place: operands::OUTPUT, axes: tensor::AXES, view, line }
}
