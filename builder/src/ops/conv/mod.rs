//! Convolution. A shape always has three spatial dimensions, as a lowered call does.

mod flags;
mod reference;
mod trials;

use kernelpack::{
    Algorithm, Conv, DType, Gpu, TensorLayout, Transform,
    format::{Call, Contract, Expr, Frame, Var, conv::*},
};
use kernelpack_kernels::{
    KernelId, Traits, baseline,
    conv::{self, Config},
};
use rand_chacha::ChaCha8Rng;

use super::tensor::{self, draws, window};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::{self, Features},
    operation::{
        self, BuiltIn, Candidate, Catalogue, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
        reference::{Inputs, Output},
        shape::alignment_levels,
    },
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat {
        weight_advice: Some("`filters` and `window` give the filters' shape"),
        ..ShapeFormat::of(&SCHEMA, tensor::HEADER, &[tensor::LAYOUT])
    },
    takes: |dtype| Transform::TYPES.contains(&dtype) || dtype == DType::Tf32,
    operations: |dtype| {
        TensorLayout::ALL.iter().map(|&layout| Box::new(Convolution { dtype, layout }) as _).collect()
    },
    by_sizes: &[Subcommand::new::<flags::BySizes>("conv")],
    by_arrays: &[Subcommand::new::<flags::ByArrays>("conv")],
};

/// Of one image in [`Convolution::ordinary`].
const ORDINARY_OUTPUTS: u32 = 128 * 28 * 28;

#[derive(Clone, Copy, Debug)]
struct Convolution {
    dtype: DType,
    layout: TensorLayout,
}

impl Convolution {
    fn problem(self, values: &Values) -> Result<Conv> {
        let (channels, groups, size, window) =
            (values.one("channels"), values.one("groups"), values.all("size"), values.all("window"));
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(Error::input(format!("{channels} channels cannot be divided into {groups} groups")));
        }
        let window = if window.len() == 1 { window.repeat(size.len()) } else { window.to_vec() };
        let weight = [vec![values.one("filters"), channels / groups], window].concat();
        let conv =
            Conv::new(self.dtype, self.layout, &[&[values.one("batch"), channels], size].concat(), &weight)
                .stride(values.all("stride"))
                .padding(values.all("padding"))
                .dilation(values.all("dilation"))
                .upsample(values.all("upsample"));
        let conv = values.get("padding_end").map_or(conv, |padding| conv.padding_end(padding));
        let conv = values.get("winograd").map_or(conv, |flag| allow(conv, Algorithm::Winograd, flag != [0]));
        Ok(if values.one("prepared") == 0 { conv } else { conv.prepared() })
    }

    fn ordinary(self, batch: usize) -> Shape {
        let conv = Conv::new(self.dtype, self.layout, &tensor::ordinary_input(batch), &[128, 128, 3, 3]);
        self.names().sizes_of(&conv.padding(&[1])).unwrap_or_default()
    }

    /// The product that the implicit algorithm computes.
    fn product(self) -> fit::Product {
        let (m, n, batch): (Expr, Expr, Expr) = match self.layout {
            TensorLayout::Nhwc => (BATCH * OUTPUT_PIXELS, GROUP_FILTERS.into(), GROUPS.into()),
            _ => (GROUP_FILTERS.into(), OUTPUT_PIXELS.into(), BATCH * GROUPS),
        };
        fit::Product {
            m,
            n,
            k: TAPS * GROUP_CHANNELS,
            batch,
            multiprocessors: Some(Var::MULTIPROCESSORS.into()),
        }
    }
}

fn allow(conv: Conv, algorithm: Algorithm, is_allowed: bool) -> Conv {
    if is_allowed { conv.permit(algorithm) } else { conv.forbid(algorithm) }
}

/// An algorithm's bit in [`ALGORITHMS`].
fn bit(algorithm: Algorithm) -> i64 {
    1 << algorithm as u32
}

/// Follows a change of the channels from `old`: a depthwise convolution stays one, and other groups forbid it.
fn keep_groups(frame: &mut Frame, old: i64) {
    match (frame.get(GROUPS), frame.get(CHANNELS)) {
        (1, _) => {}
        (groups, channels) if groups == old => {
            frame.set(FILTERS, frame.get(FILTERS) / groups * channels);
            frame.set(GROUPS, channels);
        }
        _ => frame.set(CHANNELS, old),
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Convolution {
    fn signature(&self) -> &str {
        Conv::signature(self.dtype, self.layout)
    }

    fn contract(&self) -> Contract {
        SCHEMA.contract()
    }

    fn names(&self) -> Names {
        Names::of(&SCHEMA)
    }

    fn describe(&self, frame: &Frame) -> String {
        window::describe(&SCHEMA, frame)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        let (conv, algorithms) =
            (self.problem(&Values::of(&SCHEMA, shape)?)?, self.names().frame(shape).get(ALGORITHMS));
        let conv =
            Algorithm::ALL.iter().fold(conv, |conv, &one| allow(conv, one, algorithms & bit(one) != 0));
        Call::new(&conv, gpu).map_err(Error::input)
    }

    fn flop(&self, call: &Call) -> Option<f64> {
        let factors = [BATCH, OUTPUT_PIXELS, FILTERS, GROUP_CHANNELS, TAPS];
        Some(factors.iter().fold(2.0, |product, &var| product * call.frame.get(var) as f64))
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        let old = self.names().frame(shape);
        let filters: &[Var] = if old.get(GROUPS) == 1 { &[FILTERS] } else { &[] };
        let mut frame = tensor::nearby(self.names(), shape, &[&INPUT, filters].concat(), rng);
        keep_groups(&mut frame, old.get(CHANNELS));
        self.names().sizes(&frame)
    }

    /// Some shapes are left only the implicit algorithm instead, so that a caller without a workspace gets a tuned
    /// kernel too.
    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let mut frame = self.names().frame(shape);
        if turn % 5 < 2 {
            frame.set(ALGORITHMS, bit(Algorithm::Implicit));
        } else {
            // The weights are as aligned as the channels in either layout.
            let is_channels_turn = (turn / alignment_levels(self.dtype)).is_multiple_of(2);
            let (layout, channels) =
                (if is_channels_turn { TensorLayout::Nhwc } else { self.layout }, frame.get(CHANNELS));
            tensor::misalign(&mut frame, self.dtype, layout, INPUT[2], turn)?;
            keep_groups(&mut frame, channels);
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
        conv::required(self.dtype, self.layout, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        conv::space(self.dtype, self.layout, gpu).iter().map(|family| family[0].main_kernel()).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        let family = match kernel {
            // There are hundreds of these, and few of the others.
            KernelId::Gemm(blueprint) => Some(conv::family(self.layout, *blueprint)),
            _ => conv::space(self.dtype, self.layout, gpu)
                .into_iter()
                .find(|family| family[0].main_kernel() == *kernel),
        };
        family.iter().flatten().map(candidate).collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        operation::require_own(self, Conv::signature(config.dtype(), config.layout))?;
        config.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        let mut features = tensor::features(
            self.names(),
            &[GROUP_CHANNELS, GROUP_FILTERS, GROUPS, BATCH, OUTPUT_PIXELS],
            &[TAPS, WINDOW[2], STRIDE[2], DILATION[2], UPSAMPLE[2], Var::IS_PREPARED],
            &[GROUP_CHANNELS, GROUP_FILTERS, OUTPUT_PIXELS],
        );
        features.add("Winograd is permitted", (ALGORITHMS & bit(Algorithm::Winograd)).lesser(1));
        features.add_product(&self.product());
        features
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let usual = Restriction::usual(&[ALIGN_INPUT, ALIGN_WEIGHT, ALIGN_OUTPUT], self.dtype.bytes());
        usual
            .into_iter()
            .chain(Algorithm::ALL.iter().map(|&one| Restriction::Without(ALGORITHMS, bit(one))))
            .collect()
    }

    fn advice_on_refusal(&self) -> Option<&'static str> {
        Some("no permitted algorithm takes it within the workspace limit. `implicit` takes every problem")
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        let extent = trials::extent(bundle, self.layout);
        draws::verify((self, self.layout), bundle, device, scrutiny, |draws| {
            trials::draw(*self, extent, draws)
        })
    }
}

impl BuiltIn for Convolution {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values)?)
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::convolution(*self, call, inputs)]
    }

    fn routine(&self) -> Option<baseline::Operation> {
        Some(baseline::Operation::Conv(self.layout))
    }
}
