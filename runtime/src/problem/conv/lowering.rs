//! Checks a convolution, and turns it into a call.

use super::{Conv, variables::*};
use crate::{
    error::{Error, Result},
    format::Var,
    problem::{
        Call, Problem, check, operands, output_type,
        revision::{Additions, later_activations},
        size,
        window::{Geometry, greatest_divisor},
    },
    types::{Algorithm, DType},
};

/// Raise the revision in [`SCHEMA`] with each.
const ADDITIONS: Additions =
    Additions { activations: &later_activations(IMAGE_MODELS_REVISION), ..Additions::NONE };

#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub filters: u64,
    groups: u64,
}

impl Conv {
    pub(super) fn geometry(&self) -> Result<(Geometry, Channels)> {
        const RANK: &str = "the number of the weight's dimensions";
        let (extents, window) = self.weight.split_shape(RANK)?;
        let has_rank = window.len() == self.window.spatial()?.1.len();
        check(has_rank, RANK, window.len() as u64 + 2, "that of the input's")?;
        if let (Some(padding), None) = (self.window.output_padding, self.transposed_groups) {
            check(
                false,
                "the output padding",
                padding.first(),
                "left out unless the convolution is transposed",
            )?;
        }
        let geometry = self.window.fit(window)?;
        check(geometry.channels > 0, "the number of channels", geometry.channels, "at least 1")?;
        let channels = match self.transposed_groups {
            None => Channels::of_weight(geometry.channels, extents)?,
            Some(groups) => {
                for axis in geometry.axes {
                    check(
                        axis.upsample == 1,
                        "the upsampling",
                        axis.upsample,
                        "1 in a transposed convolution",
                    )?;
                }
                Channels::of_transposed_weight(geometry.channels, extents, groups)?
            }
        };
        Ok((geometry, channels))
    }

    fn lower_operands(
        &self,
        call: &mut Call,
        geometry: &Geometry,
        channels: Channels,
        output: DType,
    ) -> Result<()> {
        let (Geometry { batch, input_pixels, taps, output_pixels, .. }, filters) =
            (*geometry, channels.filters);
        let [first, total] = self.slice.unwrap_or([0, filters]);
        let fits = first.saturating_add(filters) <= size("the output's channels", total)?;
        check(fits, "the output's first channel", first, "such that all filters fit into its channels")?;
        call.set(FIRST_OUTPUT_CHANNEL, first);
        call.set(OUTPUT_CHANNELS, total);

        let input = self.dtype.storage();
        let tensors = [
            (ALIGN_INPUT, operands::INPUT, input, [batch, geometry.channels, input_pixels]),
            (ALIGN_WEIGHT, operands::WEIGHT, input, [filters, geometry.channels / channels.groups, taps]),
            (ALIGN_OUTPUT, operands::OUTPUT, output, [batch, total, output_pixels]),
        ];
        for ((var, place, dtype, extents), address) in tensors.into_iter().zip(self.alignments) {
            let alignment = call.require(place, dtype, extents, address)?;
            call.set(var, alignment);
        }
        if output != DType::S32 {
            call.allow_bias_and_scales(output.bias(), filters);
        }
        if self.has_filter_scales {
            if output != DType::S8 {
                return Err(Error::InvalidEpilogue { rule: "a scale for each filter needs an s8 output" });
            }
            call.allow(operands::WEIGHT_SCALE, DType::F32, filters);
        }
        call.allow(operands::RESIDUAL, output, batch * output_pixels * filters);
        Ok(())
    }
}

impl Channels {
    fn of_weight(channels: u64, [filters, group_channels]: [u64; 2]) -> Result<Self> {
        let divides = group_channels > 0 && channels.is_multiple_of(group_channels);
        check(divides, "the weight's second extent", group_channels, "a divisor of the input's channels")?;
        let (filters, groups) = (size("the number of filters", filters)?, channels / group_channels);
        check(filters.is_multiple_of(groups), "the number of filters", filters, "a multiple of the groups")?;
        Ok(Self { filters, groups })
    }

    fn of_transposed_weight(channels: u64, [first, group_filters]: [u64; 2], groups: u64) -> Result<Self> {
        check(first == channels, "the weight's first extent", first, "the number of the input's channels")?;
        let divides = groups > 0 && channels.is_multiple_of(groups);
        check(divides, "the number of groups", groups, "a divisor of the input's channels")?;
        Ok(Self { filters: size("the number of filters", group_filters.saturating_mul(groups))?, groups })
    }
}

// SAFETY: `lower` requires of each buffer all that the problem touches.
unsafe impl Problem for Conv {
    fn at(self, &[input, weight, output, ..]: &[u64; crate::problem::MAX_OPERANDS]) -> Self {
        self.alignments(input, weight, output)
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        match self.transposed_groups {
            None => call.begin(&SCHEMA, Self::signature(self.dtype, self.layout)),
            Some(_) => call.begin(&TRANSPOSED_SCHEMA, Self::transposed_signature(self.dtype, self.layout)),
        }
        let (geometry, channels @ Channels { filters, groups }) = self.geometry()?;
        size("the number of weights in a filter", geometry.taps * (geometry.channels / groups))?;
        size("the batch times the groups", geometry.batch * groups)?;
        let activation = self.activation.function;
        let output = output_type(self.dtype, self.output, [self.alpha, 0.0], activation)?;
        self.lower_operands(call, &geometry, channels, output)?;

        call.scalars = self.activation.scalars(self.alpha, 1.0)?;
        geometry.lower(call);
        geometry.lower_extra_padding(call, EXTRA_PADDING);
        geometry.set_each(call, UPSAMPLE, |axis| axis.upsample);
        let needed =
            ADDITIONS.product(self.dtype, output, activation).max(ADDITIONS.any_algorithm(self.algorithms));
        let is_later = geometry.is_uneven() || self.has_filter_scales;
        let needed = needed.max(if is_later { IMAGE_MODELS_REVISION } else { 1 });
        if self.transposed_groups.is_some() {
            size("the number of weights for one channel", geometry.taps * (filters / groups))?;
            geometry.set_each(call, OUTPUT_PADDING, |axis| axis.output_padding);
            geometry.set_each(call, TAP_PERIOD, |axis| {
                axis.stride / greatest_divisor(axis.stride, axis.dilation)
            });
            // Its first revision has all that this one of the convolution has.
            call.needs_revision(needed.saturating_sub(IMAGE_MODELS_REVISION - 1));
        } else {
            call.needs_revision(needed);
        }
        let own = [
            (FILTERS, filters),
            (GROUPS, groups),
            (GROUP_CHANNELS, geometry.channels / groups),
            (GROUP_FILTERS, filters / groups),
            (OUTPUT_TYPE, output as u64),
            (OUTPUT_BYTES, output.bytes().into()),
            (ACTIVATION, activation as u64),
            (HAS_FILTER_SCALES, self.has_filter_scales.into()),
            (ALGORITHMS, self.algorithms),
            (Var::IS_PREPARED, self.is_prepared.into()),
            (Var::WORKSPACE_LIMIT, self.workspace_limit),
        ];
        own.into_iter().for_each(|(var, value)| call.set(var, value));
        Ok(())
    }
}

impl Call {
    /// Leaves a convolution only the direct algorithm, if it permits that among others. Direct kernels yield most layers
    /// to a product, but are all that a GPU can run of a later generation's table.
    pub(crate) fn narrow_to_direct(&mut self) -> bool {
        let (permitted, direct) = (self.frame.get(ALGORITHMS), 1 << Algorithm::Direct as u32);
        let is_convolution = self.schema.is_some() && self.signature.starts_with("conv");
        let narrows = is_convolution && permitted & direct != 0 && permitted != direct;
        if narrows {
            self.frame.set(ALGORITHMS, direct);
        }
        narrows
    }
}
