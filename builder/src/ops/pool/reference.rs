//! A pooling in f64.

use std::ops::Range;

use kernelpack::{
    Activation, DType,
    format::{Frame, operands, pool::*},
};
use kernelpack_kernels::pool::Reduction;

use super::Pooling;
use crate::{
    device::harness::Expected,
    input::array::element,
    operation::reference::{self, Inputs, Output},
    ops::tensor::{
        self,
        window::{self, Span, Tap},
    },
};

pub(super) fn pooling<'a>(
    Pooling { reduction, dtype, layout }: Pooling,
    frame: &'a Frame,
    inputs: Inputs<'a>,
) -> Output<'a> {
    let [input, view] =
        [INPUT_PIXELS, OUTPUT_PIXELS].map(|pixels| tensor::view(layout, frame, [BATCH, pixels, CHANNELS]));
    let line = Box::new(move |[image, pixel]: [usize; 2], channels: Range<usize>| {
        let taps = window::taps_within(frame, pixel, |axis, at| span(frame, axis, at));
        let pooled = |channel| {
            let value = |&tap: &Tap| match tap {
                Tap::Inside(pixel) => {
                    Some(inputs.value(dtype, operands::INPUT, input.index([image, pixel, channel])))
                }
                Tap::Padding | Tap::Beyond => None,
            };
            let values = Vec::from_iter(taps.iter().filter_map(value));
            match reduction {
                Reduction::Max => maximum(&values, dtype),
                Reduction::Average if frame.get(EXCLUDES_PADDING) != 0 => {
                    average(&values, values.len(), dtype)
                }
                Reduction::Average => {
                    average(&values, taps.iter().filter(|&&tap| tap != Tap::Beyond).count(), dtype)
                }
            }
        };
        channels.map(pooled).collect()
    });
    Output { place: operands::OUTPUT, axes: tensor::AXES, view, line }
}

/// The window of the output's coordinate `at`.
fn span(frame: &Frame, axis: usize, at: i64) -> Span {
    let [input, padding, extra, adaptive] =
        [INPUT, PADDING, EXTRA_PADDING, ADAPTIVE].map(|vars| frame.get(vars[axis]));
    let sliding = Span { beyond: input + padding + extra, ..Span::sliding(frame, axis, at) };
    if adaptive == 0 {
        return sliding;
    }
    let (first, end) = (at * input / adaptive, ((at + 1) * input + adaptive - 1) / adaptive);
    Span { first, taps: end - first, ..sliding }
}

fn maximum(values: &[f64], dtype: DType) -> Expected {
    let greater = |most: f64, &value: &f64| if value.is_nan() || value > most { value } else { most };
    Expected::exactly(element::round(dtype, values.iter().fold(f64::NEG_INFINITY, greater)))
}

fn average(values: &[f64], count: usize, dtype: DType) -> Expected {
    let mean = |value: fn(f64) -> f64| values.iter().copied().map(value).sum::<f64>() / count as f64;
    // Bytes add up exactly, but are divided in f32.
    let summing =
        reference::summing_error(if dtype == DType::F64 { dtype } else { DType::F32 }, values.len());
    Expected::stored(mean(|value| value), mean(f64::abs) * summing, Activation::Identity, dtype)
}
