//! The maximum and the average over a window.
//!
//! The way of counting padding hardly changes a pooling's time, and is no part of its shape.

mod flags;
mod reference;
mod trials;

use kernelpack::{
    DType, Gpu, Pool, TensorLayout, Transform,
    format::{Call, Contract, Frame, pool::*},
};
use kernelpack_kernels::{
    KernelId, baseline,
    pool::{self, Config, Reduction},
};
use rand_chacha::ChaCha8Rng;

use self::flags::{Average, Maximum};
use super::tensor::{
    self,
    flags::{InputFile, InputShape},
    window,
};
use crate::{
    Error, Result,
    device::{Device, LaunchBundle, harness::TimingData},
    learn::fit::Features,
    operation::{
        self, BuiltIn, Candidate, Catalogue, Choice, Family, Names, Operation, Restriction, Scrutiny, Shape,
        ShapeFormat, Subcommand, Values,
        reference::{Inputs, Output},
    },
};

const REDUCTION: Choice = Choice {
    list: "reductions",
    column: "reduction",
    parse: |text| match text.to_lowercase().as_str() {
        "max" | "max-pool" => Ok("max-pool"),
        "avg" | "average" | "avg-pool" => Ok("avg-pool"),
        _ => Err(Error::input(format!("unknown reduction `{text}`; expected max or avg"))),
    },
    is_transposition: false,
};

pub(super) static KIND: Catalogue = Catalogue {
    shapes: ShapeFormat::of(&SCHEMA, tensor::HEADER, &[tensor::LAYOUT, REDUCTION]),
    takes: |dtype| Transform::TYPES.contains(&dtype),
    operations: |dtype| {
        let of = |reduction| {
            TensorLayout::ALL.iter().map(move |&layout| Box::new(Pooling { reduction, dtype, layout }) as _)
        };
        [Reduction::Max, Reduction::Average].into_iter().flat_map(of).collect()
    },
    by_sizes: &[
        Subcommand::new::<Maximum<InputShape>>("max-pool"),
        Subcommand::new::<Average<InputShape>>("avg-pool"),
    ],
    by_arrays: &[
        Subcommand::new::<Maximum<InputFile>>("max-pool"),
        Subcommand::new::<Average<InputFile>>("avg-pool"),
    ],
};

#[derive(Clone, Copy, Debug)]
struct Pooling {
    reduction: Reduction,
    dtype: DType,
    layout: TensorLayout,
}

impl Pooling {
    /// Over each whole image of an input of this shape.
    fn of(self, input: &[usize]) -> Pool {
        match self.reduction {
            Reduction::Max => Pool::max(self.dtype, self.layout, input),
            Reduction::Average => Pool::average(self.dtype, self.layout, input),
        }
    }

    fn problem(self, values: &Values) -> Pool {
        let pool = self.of(&[&[values.one("batch"), values.one("channels")], values.all("size")].concat());
        let pool = values.get("window").map_or(pool, |window| pool.window(window));
        let pool = values.get("stride").map_or(pool, |stride| pool.stride(stride));
        let pool = values.get("padding_end").map_or(pool, |padding| pool.padding_end(padding));
        let pool = values.get("adaptive").map_or(pool, |output| pool.adaptive(output));
        let pool = pool.padding(values.all("padding")).dilation(values.all("dilation"));
        pool.ceil_mode(values.all("ceil_mode") == [1])
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Pooling {
    fn signature(&self) -> &str {
        match self.reduction {
            Reduction::Max => Pool::max_signature(self.dtype, self.layout),
            Reduction::Average => Pool::average_signature(self.dtype, self.layout),
        }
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

    fn first_shape_len(&self) -> usize {
        17
    }

    fn describe(&self, frame: &Frame) -> String {
        window::describe(&SCHEMA, frame)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.problem(&Values::of(&SCHEMA, shape)?), gpu).map_err(Error::input)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        self.names().sizes(&tensor::nearby(self.names(), shape, &INPUT, rng))
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let mut frame = self.names().frame(shape);
        tensor::misalign(&mut frame, self.dtype, self.layout, INPUT[2], turn)?;
        tensor::changed(self, &frame, shape)
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        tensor::varying_axes(self.names(), &INPUT)
    }

    fn yardsticks(&self) -> Vec<Shape> {
        Vec::from_iter(self.names().sizes_of(&self.of(&tensor::ordinary_input(16)).window(&[2])))
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        pool::required(self.reduction, self.dtype, self.layout, gpu).iter().map(candidate).collect()
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        pool::space(self.reduction, self.dtype, self.layout, gpu)
            .iter()
            .map(|family| family[0].main_kernel())
            .collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        let family = pool::space(self.reduction, self.dtype, self.layout, gpu)
            .into_iter()
            .find(|family| family[0].main_kernel() == *kernel);
        family.iter().flatten().map(candidate).collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config: Config = params.parse().map_err(Error::input)?;
        operation::require_own(
            self,
            Self { reduction: config.reduction(), dtype: config.dtype(), layout: config.layout() }
                .signature(),
        )?;
        config.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        let (sizes, others) =
            ([BATCH, CHANNELS, OUTPUT_PIXELS, TAPS], [LONGEST_WINDOW[2], STRIDE[2], OUTPUT[2]]);
        let mut features = tensor::features(self.names(), &sizes, &others, &[CHANNELS, INPUT[2]]);
        features.add("outputs", BATCH * CHANNELS * OUTPUT_PIXELS);
        features.add("outputs * taps", BATCH * CHANNELS * OUTPUT_PIXELS * TAPS);
        features.add("outputs / taps", BATCH * CHANNELS * OUTPUT_PIXELS / TAPS);
        features
    }

    fn restrictions(&self) -> Vec<Restriction> {
        Restriction::usual(&[ALIGN_INPUT, ALIGN_OUTPUT], self.dtype.bytes())
    }

    fn timing_data(&self, call: &Call) -> Result<TimingData> {
        Ok(TimingData::random(self, call))
    }

    fn verify(&self, bundle: &LaunchBundle, device: &Device, scrutiny: Scrutiny) -> Result<usize> {
        trials::verify(*self, bundle, device, scrutiny)
    }

    fn routine(&self) -> Option<baseline::Operation> {
        Some(match self.reduction {
            Reduction::Max => baseline::Operation::MaxPool(self.layout),
            Reduction::Average => baseline::Operation::AvgPool(self.layout),
        })
    }
}

impl BuiltIn for Pooling {
    fn shape(&self, values: &Values) -> Result<Shape> {
        self.names().sizes_of(&self.problem(values))
    }

    fn outputs<'a>(&self, call: &'a Call, inputs: Inputs<'a>) -> Vec<Output<'a>> {
        vec![reference::pooling(*self, &call.frame, inputs)]
    }
}
