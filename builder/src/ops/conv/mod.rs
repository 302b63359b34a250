//! Convolution, and its transpose. A shape always has three spatial dimensions, as a lowered call does.

mod features;
mod flags;
mod nearby;
mod reference;
mod trials;

use kernelpack::{
    Activation, Algorithm, Conv, DType, Gpu, TensorLayout, Transform,
    format::{Call, Contract, Frame, Schema, Var, conv::*},
};
use kernelpack_kernels::{
    KernelId, Traits, baseline,
    conv::{self, Config, Signature},
};
use rand_chacha::ChaCha8Rng;

use self::flags::{ByArrays, BySizes, Forward, Transposed};
use super::tensor::{self, window};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::{Features, Tiling},
    operation::{
        self, BuiltIn, Candidate, Catalogue, Check, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values, draws,
        reference::{Inputs, Output},
        shape::alignment_levels,
    },
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: shape_format(&SCHEMA),
    takes,
    operations: |dtype| operations(dtype, false),
    by_sizes: &[Subcommand::new::<BySizes<Forward>>("conv")],
    by_arrays: &[Subcommand::new::<ByArrays<Forward>>("conv")],
};

pub(super) static TRANSPOSED_KIND: Catalogue = Catalogue {
    shapes: shape_format(&TRANSPOSED_SCHEMA),
    takes,
    operations: |dtype| operations(dtype, true),
    by_sizes: &[Subcommand::new::<BySizes<Transposed>>("conv-transpose")],
    by_arrays: &[Subcommand::new::<ByArrays<Transposed>>("conv-transpose")],
};

const fn shape_format(schema: &Schema) -> ShapeFormat {
    ShapeFormat {
        weight_advice: Some("`filters` and `window` give the filters' shape"),
        ..ShapeFormat::of(schema, tensor::HEADER, &[tensor::LAYOUT])
    }
}

fn takes(dtype: DType) -> bool {
    Transform::TYPES.contains(&dtype) || dtype == DType::Tf32
}

fn operations(dtype: DType, is_transposed: bool) -> Vec<Box<dyn BuiltIn>> {
    let operation = |&layout| Box::new(Convolution(Signature { dtype, layout, is_transposed })) as _;
    TensorLayout::ALL.iter().map(operation).collect()
}

/// Of one image in [`Convolution::ordinary`], at least.
const ORDINARY_OUTPUTS: u32 = 128 * 28 * 28;

#[derive(Clone, Copy, Debug)]
struct Convolution(Signature);

impl Convolution {
    fn schema(self) -> &'static Schema {
        if self.0.is_transposed { &TRANSPOSED_SCHEMA } else { &SCHEMA }
    }

    fn problem(self, values: &Values) -> Result<Conv> {
        let Signature { dtype, layout, is_transposed } = self.0;
        let [batch, channels, filters, groups] =
            ["batch", "channels", "filters", "groups"].map(|key| values.one(key));
        let (size, window) = (values.all("size"), values.all("window"));
        let (whole, grouped, word) =
            if is_transposed { (channels, filters, "filters") } else { (filters, channels, "channels") };
        if groups == 0 || !grouped.is_multiple_of(groups) {
            return Err(Error::input(format!("{grouped} {word} cannot be divided into {groups} groups")));
        }
        let window = if window.len() == 1 { window.repeat(size.len()) } else { window.to_vec() };
        let (input, weight) =
            ([&[batch, channels], size].concat(), [vec![whole, grouped / groups], window].concat());
        let conv = match is_transposed {
            true => Conv::transposed(dtype, layout, &input, &weight, groups)
                .output_padding(values.all("output_padding")),
            false => Conv::new(dtype, layout, &input, &weight).upsample(values.all("upsample")),
        };
        let conv =
            conv.stride(values.all("stride")).padding(values.all("padding")).dilation(values.all("dilation"));
        let conv = values.get("padding_end").map_or(conv, |padding| conv.padding_end(padding));
        let conv = values.get("winograd").map_or(conv, |flag| allow(conv, Algorithm::Winograd, flag != [0]));
        Ok(if values.one("prepared") == 0 { conv } else { conv.prepared() })
    }

    fn ordinary(self, batch: usize) -> Shape {
        let (Signature { dtype, layout, is_transposed }, input) = (self.0, tensor::ordinary_input(batch));
        let conv = match is_transposed {
            true => Conv::transposed(dtype, layout, &input, &[128, 128, 4, 4], 1).stride(&[2]),
            false => Conv::new(dtype, layout, &input, &[128, 128, 3, 3]),
        };
        self.names().sizes_of(&conv.padding(&[1])).unwrap_or_default()
    }
}

fn signature(Signature { dtype, layout, is_transposed }: Signature) -> &'static str {
    if is_transposed { Conv::transposed_signature(dtype, layout) } else { Conv::signature(dtype, layout) }
}

fn allow(conv: Conv, algorithm: Algorithm, is_allowed: bool) -> Conv {
    if is_allowed { conv.permit(algorithm) } else { conv.forbid(algorithm) }
}

/// An algorithm's bit in [`ALGORITHMS`].
fn bit(algorithm: Algorithm) -> i64 {
    1 << algorithm as u32
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Convolution {
    fn signature(&self) -> &str {
        signature(self.0)
    }

    fn dtype(&self) -> DType {
        self.0.dtype
    }

    fn contract(&self) -> Contract {
        self.schema().contract()
    }

    fn names(&self) -> Names {
        Names::of(self.schema())
    }

    fn first_shape_len(&self) -> usize {
        if self.0.is_transposed { TRANSPOSED_SHAPE.len() } else { SHAPE.len() - EXTRA_PADDING.len() }
    }

    fn describe(&self, frame: &Frame) -> String {
        window::describe(self.schema(), frame)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        let mut conv = self.problem(&Values::of(self.schema(), shape)?)?;
        if self.schema().shape.contains(&ALGORITHMS) {
            let algorithms = self.names().frame(shape).get(ALGORITHMS);
            conv =
                Algorithm::ALL.iter().fold(conv, |conv, &one| allow(conv, one, algorithms & bit(one) != 0));
        }
        Call::new(&conv, gpu).map_err(Error::input)
    }

    fn flop(&self, call: &Call) -> Option<f64> {
        let pixels = if self.0.is_transposed { INPUT_PIXELS } else { OUTPUT_PIXELS };
        let factors = [BATCH, pixels, FILTERS, GROUP_CHANNELS, TAPS];
        Some(factors.iter().fold(2.0, |product, &var| product * call.frame.get(var) as f64))
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        nearby::shape(*self, shape, rng)
    }

    /// Some shapes are left only the implicit algorithm instead, so that a caller without a workspace gets a tuned
    /// kernel too.
    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let mut frame = self.names().frame(shape);
        if turn % 5 < 2 {
            frame.set(ALGORITHMS, bit(Algorithm::Implicit));
        } else {
            // The weights are as aligned as the channels in either layout.
            let is_channels_turn = (turn / alignment_levels(self.0.dtype)).is_multiple_of(2);
            let (layout, channels) =
                (if is_channels_turn { TensorLayout::Nhwc } else { self.0.layout }, frame.get(CHANNELS));
            tensor::misalign(&mut frame, self.0.dtype, layout, INPUT[2], turn)?;
            nearby::keep_groups(&mut frame, channels);
        }
        tensor::changed(self, &frame, shape)
    }

    fn yardsticks(&self) -> Vec<Shape> {
        vec![self.ordinary(16)]
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        tensor::varying_axes(self.names(), &INPUT)
    }

    fn crowded(&self, traits: &Traits, tiles: u32) -> Vec<Shape> {
        vec![self.ordinary((tiles * traits.block.m * traits.block.n).div_ceil(ORDINARY_OUTPUTS) as usize)]
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        conv::required(self.0, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        conv::space(self.0, gpu).iter().map(|family| family[0].main_kernel()).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        conv::family(self.0, kernel, gpu).iter().map(candidate).collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        operation::require_own(self, signature(config.signature()))?;
        config.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        features::of(*self)
    }

    fn tiling(&self, candidate: &Candidate, _: &Gpu) -> Option<Tiling> {
        features::tiling(candidate)
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let usual = Restriction::usual(&[ALIGN_INPUT, ALIGN_WEIGHT, ALIGN_OUTPUT], self.0.dtype.bytes());
        usual
            .into_iter()
            .chain(Algorithm::ALL.iter().map(|&one| Restriction::Without(ALGORITHMS, bit(one))))
            // Most kernels also refuse upsampling or a huge window, and many refuse groups, so each leaf needs one that does not.
            .chain(
                [(UPSAMPLE[2], 2), (GROUPS, 2), (WINDOW[1], 32)]
                    .map(|(var, least)| Restriction::AtLeast(var, least)),
            )
            .collect()
    }

    fn advice_on_refusal(&self) -> Option<&'static str> {
        Some(match self.0.is_transposed {
            true => {
                "no permitted algorithm takes it within the workspace limit. `direct` takes every problem"
            }
            false => {
                "no permitted algorithm takes it within the workspace limit. `implicit` takes every problem"
            }
        })
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        let extent = trials::Extent::of(bundle);
        draws::verify(self, bundle, device, scrutiny, |draws| {
            // Some configurations leave a problem to another algorithm where that is permitted.
            let check = trials::draw(*self, extent, draws)?;
            Some(Check {
                problem: bundle.configuration.algorithm.into_iter().fold(check.problem, Conv::force),
                ..check
            })
        })
    }

    fn routine(&self) -> Option<baseline::Operation> {
        let routine =
            if self.0.is_transposed { baseline::Operation::ConvTranspose } else { baseline::Operation::Conv };
        Some(routine(self.0.layout))
    }

    fn activated(&self, activation: Activation) -> Result<(Call, Var)> {
        let (dtype, layout, ones) = (self.0.dtype, self.0.layout, &[1; 3]);
        let conv = match self.0.is_transposed {
            true => Conv::transposed(dtype, layout, ones, ones, 1),
            false => Conv::new(dtype, layout, ones, ones),
        };
        Ok((operation::lower(&conv.activation(activation))?, ACTIVATION))
    }
}

impl BuiltIn for Convolution {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values)?)
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::convolution(*self, call, inputs)]
    }
}
