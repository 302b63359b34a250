//! A change of layout and type.

mod flags;

use std::ops::Range;

use kernelpack::{
    Activation, DType, Gpu, TensorLayout, Transform,
    format::{Call, Contract, Frame, operands, transform::*},
};
use kernelpack_kernels::{
    KernelId,
    transform::{self, Config},
};
use rand_chacha::ChaCha8Rng;

use self::flags::TransformFlags;
use super::tensor::{
    self,
    flags::{InputFile, InputShape},
};
use crate::{
    Error, Result,
    device::{
        Device, LaunchBundle,
        harness::{Expected, TimingData},
    },
    learn::fit::Features,
    operation::{
        self, BuiltIn, Candidate, Catalogue, Check, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
        draws::{self, Draws},
        reference::{Inputs, Output, epsilon},
    },
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&SCHEMA, tensor::HEADER, &[tensor::LAYOUT]),
    takes: |dtype| Transform::TYPES.contains(&dtype),
    operations: |dtype| {
        TensorLayout::ALL.iter().map(|&layout| Box::new(Conversion { dtype, layout }) as _).collect()
    },
    by_sizes: &[Subcommand::new::<TransformFlags<InputShape>>("transform")],
    by_arrays: &[Subcommand::new::<TransformFlags<InputFile>>("transform")],
};

/// The transforms from one type and layout.
#[derive(Clone, Copy, Debug)]
struct Conversion {
    dtype: DType,
    layout: TensorLayout,
}

impl Conversion {
    fn output_layout(self, transposes: bool) -> TensorLayout {
        if (self.layout == TensorLayout::Nhwc) == transposes {
            TensorLayout::Nchw
        } else {
            TensorLayout::Nhwc
        }
    }

    fn of(self, input: &[usize], to: DType, transposes: bool) -> Transform {
        Transform::new(self.dtype, self.layout, input).to(to, self.output_layout(transposes))
    }

    fn problem(self, values: &Values) -> Transform {
        let input = [&[values.one("batch"), values.one("channels")], values.all("size")].concat();
        let to = values.get("to").map_or(self.dtype, |number| DType::ALL[number[0]]);
        self.of(&input, to, values.one("transpose") != 0)
    }

    /// A small problem to verify on.
    fn draw(self, draws: &mut Draws) -> Transform {
        let to = draws.pick(Transform::TYPES);
        let scale = if to == DType::S8 && self.dtype != to { 90.0 } else { draws.pick(&[1.0, -0.3]) };
        let transform = self.of(&draws.tensor(self.layout, 1, 200), to, draws.pick(&[false, true, true]));
        transform.scale(scale).alignments(draws.alignment(), draws.alignment())
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Conversion {
    fn signature(&self) -> &str {
        Transform::signature(self.dtype, self.layout)
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn contract(&self) -> Contract {
        SCHEMA.contract()
    }

    fn names(&self) -> Names {
        Names::of(&SCHEMA)
    }

    fn describe(&self, frame: &Frame) -> String {
        let [batch, channels, size, transpose, to] = SHAPE.map(|var| frame.get(var));
        format!(
            "batch={batch} channels={channels} size={size} to={} transpose={transpose}",
            DType::ALL[to as usize]
        )
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.problem(&Values::of(&SCHEMA, shape)?), gpu).map_err(Error::input)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        self.names().sizes(&tensor::nearby(self.names(), shape, &[PIXELS], rng))
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let mut frame = self.names().frame(shape);
        tensor::misalign(&mut frame, self.dtype, self.layout, PIXELS, turn)?;
        tensor::changed(self, &frame, shape)
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        tensor::varying_axes(self.names(), &[PIXELS])
    }

    fn yardsticks(&self) -> Vec<Shape> {
        Vec::from_iter(self.names().sizes_of(&self.of(&tensor::ordinary_input(16), self.dtype, true)))
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        transform::required(self.dtype, self.layout, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        transform::space(self.dtype, self.layout, gpu).iter().map(|family| family[0].main_kernel()).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        let family = transform::space(self.dtype, self.layout, gpu)
            .into_iter()
            .find(|family| family[0].main_kernel() == *kernel);
        family.iter().flatten().map(candidate).collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        operation::require_own(self, Transform::signature(config.dtype(), config.layout()))?;
        config.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        let sizes = [BATCH, CHANNELS, PIXELS];
        let mut features = tensor::features(self.names(), &sizes, &[TRANSPOSES, OUTPUT_BYTES], &sizes[1..]);
        features.add("elements", BATCH * CHANNELS * PIXELS);
        features
    }

    fn restrictions(&self) -> Vec<Restriction> {
        Restriction::usual(&[ALIGN_INPUT, ALIGN_OUTPUT], self.dtype.bytes())
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        draws::verify(self, bundle, device, scrutiny, |draws| Some(Check::new(self.draw(draws))))
    }
}

impl BuiltIn for Conversion {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values))
    }

    fn outputs<'a>(&self, Call { frame, scalars, .. }: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        let layouts = [self.layout, self.output_layout(frame.get(TRANSPOSES) != 0)];
        let [input, view] = layouts.map(|layout| tensor::view(layout, frame, [BATCH, PIXELS, CHANNELS]));
        let (from, to) = (self.dtype, DType::ALL[frame.get(OUTPUT_TYPE) as usize]);
        let expected = move |at| {
            let value = scalars[usize::from(SCALE)] * inputs.value(from, operands::INPUT, input.index(at));
            Expected::stored(
                value,
                2.0 * epsilon(from).min(epsilon(to)) * value.abs(),
                Activation::Identity,
                to,
            )
        };
        let line = move |[image, pixel]: [usize; 2], channels: Range<usize>| {
            channels.map(|channel| expected([image, pixel, channel])).collect()
        };
        vec![Output { place: operands::OUTPUT, axes: tensor::AXES, view, line: Box::new(line) }]
    }
}
