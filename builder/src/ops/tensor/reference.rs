//! Convolution, pooling and transforms in f64.

use std::cell::OnceCell;

use kernelpack::{
    Activation, Algorithm, DType,
    format::{conv, operands, pool, transform},
};

use super::{
    Kind,
    storage::{Storage, Tap},
};
use crate::{
    input::array::element,
    operation::reference::{
        Expected, {self},
    },
};

/// No input of a check or a timing is larger: see [`element::draw`].
const INPUT_LIMIT: f64 = 2.0;

/// The right results of a call whose operands `read` gives by operand and index; `None` for an absent one.
pub(super) struct Reference<'a, Read> {
    storage: Storage<'a>,
    read: Read,
    /// Whose rounding to allow for: Winograd's transforms add some, and a direct convolution keeps all of a tf32.
    algorithm: Option<Algorithm>,
    /// Each filter's weights by channel and tap, once they are needed.
    filters: Vec<OnceCell<Vec<f64>>>,
}

impl<'a, Read: Fn(u8, usize) -> Option<f64>> Reference<'a, Read> {
    pub fn new(storage: Storage<'a>, read: Read, algorithm: Option<Algorithm>) -> Self {
        let filters = if storage.signature.kind == Kind::Conv { storage.output.extents[1] } else { 0 };
        Self { storage, read, algorithm, filters: vec![OnceCell::new(); filters] }
    }

    /// Some channels of one pixel of the output.
    pub fn at(&self, image: usize, pixel: usize, channels: std::ops::Range<usize>) -> Vec<Expected> {
        if self.storage.signature.kind == Kind::Transform {
            return channels.map(|channel| self.transformed([image, channel, pixel])).collect();
        }
        let taps = self.storage.taps(pixel);
        if self.storage.signature.kind != Kind::Conv {
            return channels.map(|channel| self.pooled(image, channel, &taps)).collect();
        }
        let (mut patch, mut patch_group) = (Vec::new(), None);
        let convolved = |filter| {
            let group = filter / self.storage.get(conv::GROUP_FILTERS);
            if patch_group.replace(group) != Some(group) {
                patch = self.patch(image, group, &taps);
            }
            self.convolved([image, filter, pixel], &patch)
        };
        channels.map(convolved).collect()
    }

    /// Rounding changes only tf32, which is stored with more bits than are multiplied.
    fn value(&self, operand: u8, index: usize) -> f64 {
        let (dtype, value) = (self.storage.signature.dtype, (self.read)(operand, index).unwrap_or(f64::NAN));
        let is_rounded = dtype == DType::Tf32 && self.algorithm != Some(Algorithm::Direct);
        if is_rounded { element::round(dtype, value) } else { value }
    }

    fn input(&self, image: usize, channel: usize, tap: Tap) -> Option<f64> {
        let Tap::Inside(pixel) = tap else { return None };
        Some(self.value(operands::INPUT, self.storage.input.index([image, channel, pixel])))
    }

    fn patch(&self, image: usize, group: usize, taps: &[Tap]) -> Vec<f64> {
        let channels = self.storage.get(conv::GROUP_CHANNELS);
        let of_channel =
            |channel| taps.iter().map(move |&tap| self.input(image, channel, tap).unwrap_or(0.0));
        (group * channels..(group + 1) * channels).flat_map(of_channel).collect()
    }

    fn filter(&self, filter: usize) -> &[f64] {
        self.filters[filter].get_or_init(|| {
            let weight = self.storage.weight();
            let [_, channels, taps] = weight.extents;
            let index = |term| weight.index([filter, term / taps, term % taps]);
            (0..channels * taps).map(|term| self.value(operands::WEIGHT, index(term))).collect()
        })
    }

    fn convolved(&self, at: [usize; 3], patch: &[f64]) -> Expected {
        let (storage, weights, dtype) = (&self.storage, self.filter(at[1]), self.storage.signature.dtype);
        let products = patch.iter().zip(weights).map(|(x, w)| x * w);
        let (sum, magnitude) =
            products.fold((0.0, 0.0), |(sum, magnitude), p| (sum + p, magnitude + p.abs()));
        let scale = |operand| (self.read)(operand, 0).unwrap_or(1.0);
        let factor = storage.call.scalars[usize::from(conv::ALPHA)]
            * scale(operands::INPUT_SCALE)
            * scale(operands::WEIGHT_SCALE);
        let residual = (self.read)(operands::RESIDUAL, storage.output.unsliced().index(at));
        let terms =
            [factor * sum, residual.unwrap_or(0.0), (self.read)(operands::BIAS, at[1]).unwrap_or(0.0)];

        let summing = reference::summing_error(dtype, weights.len());
        let transforms = match self.algorithm == Some(Algorithm::Winograd) {
            false => 0.0,
            true if dtype == DType::F16 => INPUT_LIMIT * norm(weights) / 256.0,
            true => INPUT_LIMIT * norm(weights) * 16.0 * summing,
        };
        let error = factor.abs() * (magnitude * summing + transforms)
            + 4.0 * reference::epsilon(dtype) * terms.iter().map(|term| term.abs()).sum::<f64>();
        Expected::stored(
            terms.iter().sum(),
            error,
            Activation::ALL[storage.get(conv::ACTIVATION)],
            storage.output_type,
        )
    }

    fn pooled(&self, image: usize, channel: usize, taps: &[Tap]) -> Expected {
        let dtype = self.storage.output_type;
        let values: Vec<f64> = taps.iter().filter_map(|&tap| self.input(image, channel, tap)).collect();
        if self.storage.signature.kind == Kind::MaxPool {
            let greater = |most: f64, &value: &f64| if value.is_nan() || value > most { value } else { most };
            return Expected::exactly(element::round(dtype, values.iter().fold(f64::NEG_INFINITY, greater)));
        }
        let count = match self.storage.get(pool::EXCLUDES_PADDING) {
            0 => taps.iter().filter(|&&tap| tap != Tap::Beyond).count(),
            _ => values.len(),
        };
        let mean = |value: fn(f64) -> f64| values.iter().copied().map(value).sum::<f64>() / count as f64;
        // Bytes add up exactly, but are divided in f32.
        let summing =
            reference::summing_error(if dtype == DType::F64 { dtype } else { DType::F32 }, values.len());
        Expected::stored(mean(|value| value), mean(f64::abs) * summing, Activation::Identity, dtype)
    }

    fn transformed(&self, at: [usize; 3]) -> Expected {
        let Storage { call, signature, input, output_type, .. } = self.storage;
        let value =
            call.scalars[usize::from(transform::SCALE)] * self.value(operands::INPUT, input.index(at));
        let epsilon = reference::epsilon(signature.dtype).min(reference::epsilon(output_type));
        Expected::stored(value, 2.0 * epsilon * value.abs(), Activation::Identity, output_type)
    }
}

fn norm(weights: &[f64]) -> f64 {
    libm::sqrt(weights.iter().map(|weight| weight * weight).sum())
}
