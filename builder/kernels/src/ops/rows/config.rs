//! The configurations of the row kernels, and those that are worth timing.

use std::{fmt, str::FromStr};

use kernelpack::{
    DType, Gpu,
    format::{Attribute, Target, rows as call},
};

use super::{Kernel, Layer, cells, walk};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, named, number},
        require_all,
    },
    launch::draft::{Draft, constant, is_multiple},
    ops::{
        kernel_id::KernelId,
        recipe::{Recipe, RecipeBuilder, Task},
    },
    streaming::{Isa, VECTOR_BYTES},
};

/// The first GPUs that overlap launches.
const OVERLAPS: Target = Target::new(9, 0);
/// Those that convert to fp8.
const HAS_FP8: Target = Target::new(8, 9);

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    kernel: Kernel,
    spread: Spread,
}

/// How the rows are spread over threads. It changes only a launch's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Spread {
    /// Blocks of so many threads, each with one cell.
    Cells { threads: u32 },
    /// A team for each row, as large as leaves each thread about so many loads.
    Teams { loads: u32 },
    /// Several blocks for each row, likewise. One launch reduces their parts, and a second finishes.
    Split { loads: u32 },
}

/// The candidates for a signature on a GPU, in families that share their kernel. The first is the [`required`] one.
/// There are none for a type that no row operation takes.
pub fn space(layer: Layer, dtype: DType, gpu: &Gpu) -> Vec<Vec<Config>> {
    let rounds =
        dtype.bytes() == 2 && !matches!(layer, Layer::ArgMax | Layer::Embedding | Layer::Quantize(_));
    // A dependent launch costs nothing, so every kernel has it where the GPU does.
    let (isa, is_dependent) = (Isa::best(gpu, rounds), gpu.capability >= OVERLAPS.capability);
    let family = |vector| {
        let kernel = Kernel { layer, vector, dtype, isa, is_dependent };
        Vec::from_iter(spreads(kernel).into_iter().map(|spread| Config { kernel, spread }))
    };
    vectors(dtype).map(family).into_iter().filter(|family| family[0].check(gpu).is_ok()).collect()
}

/// What every table keeps: one configuration that takes any valid problem.
pub fn required(layer: Layer, dtype: DType, gpu: &Gpu) -> Vec<Config> {
    space(layer, dtype, gpu).into_iter().flatten().take(1).collect()
}

fn vectors(dtype: DType) -> [u32; 2] {
    [1, VECTOR_BYTES / dtype.bytes()]
}

/// The first is fair for any problem.
fn spreads(kernel: Kernel) -> Vec<Spread> {
    let at_once = walk::loads_at_once(kernel);
    // A lone row is soonest done with one load in each thread. Many rows pay less for each reduction with more.
    let teams = [at_once, 1, 2 * at_once].map(|loads| Spread::Teams { loads });
    match kernel.layer {
        Layer::RmsNorm | Layer::LayerNorm | Layer::Quantize(_) => teams.into(),
        Layer::Softmax | Layer::ArgMax => {
            [&teams[..], &[1, at_once].map(|loads| Spread::Split { loads })].concat()
        }
        Layer::Gate | Layer::Embedding | Layer::Rope => {
            cells::THREADS.map(|threads| Spread::Cells { threads }).into()
        }
    }
}

impl Spread {
    fn is_split(self) -> bool {
        matches!(self, Self::Split { .. })
    }

    /// Its word in a line of parameters.
    fn field(self) -> (&'static str, u32) {
        match self {
            Self::Cells { threads } => ("threads", threads),
            Self::Teams { loads } => ("loads", loads),
            Self::Split { loads } => ("split_loads", loads),
        }
    }
}

impl Config {
    pub(super) fn plain(kernel: Kernel) -> Self {
        Self { kernel, spread: spreads(kernel)[0] }
    }

    /// What it computes, and in which type.
    pub fn subject(&self) -> (Layer, DType) {
        (self.kernel.layer, self.kernel.dtype)
    }

    /// Its only kernel.
    pub fn main_kernel(&self) -> KernelId {
        KernelId::Rows(self.kernel)
    }

    /// Checks that the configuration runs on the GPU.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()?;
        let gives_fp8 = matches!(self.kernel.layer, Layer::Quantize(output) if output != DType::S8);
        for (is_needed, needed) in [(self.kernel.is_dependent, OVERLAPS), (gives_fp8, HAS_FP8)] {
            if is_needed && gpu.capability < needed.capability {
                return Err(Unfit::Instructions { needed, capability: gpu.capability });
            }
        }
        self.kernel.isa.check(gpu)
    }

    fn validate(&self) -> Result<(), Unfit> {
        let Kernel { layer, vector, dtype, .. } = self.kernel;
        require_all([
            (call::TYPES.contains(&dtype), "a row operation takes f16, bf16 and f32"),
            (vectors(dtype).contains(&vector), "a vector is one element, or 16 bytes of them"),
            (
                !matches!(self.spread, Spread::Cells { threads } if !cells::THREADS.contains(&threads)),
                "a block has 128 or 512 threads",
            ),
            (
                !self.spread.is_split() || matches!(layer, Layer::Softmax | Layer::ArgMax),
                "only softmax and arg-max split a row",
            ),
        ])
    }

    pub(super) fn tasks(&self, draft: &mut Draft) -> Vec<Task> {
        match self.spread {
            Spread::Cells { threads } => vec![cells::task(self.kernel, draft, threads)],
            Spread::Teams { loads } => vec![walk::whole_rows(self.kernel, draft, loads)],
            Spread::Split { loads } => walk::split_rows(self.kernel, draft, loads).into(),
        }
    }

    /// The launches of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = RecipeBuilder::new(self, self.main_kernel());
        if !self.kernel.is_scalar() {
            recipe.draft.guard(is_multiple(call::ALIGNMENT, VECTOR_BYTES));
        }
        for task in self.tasks(&mut recipe.draft) {
            let dependent = self.kernel.is_dependent.then_some(Attribute::DependentLaunch(constant(1)));
            recipe.launch(Task { attributes: Vec::from_iter(dependent), ..task });
        }
        recipe.finish()
    }

    /// The tunables as numbers, for a search.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        vec![
            ("vector", self.kernel.vector.into()),
            ("spread", self.spread.field().1.into()),
            ("split", self.spread.is_split().into()),
        ]
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Kernel { layer, vector, dtype, isa, is_dependent }, (key, value)) =
            (self.kernel, self.spread.field());
        let launch = if is_dependent { " launch=dependent" } else { "" };
        write!(f, "rows={layer} dtype={dtype} isa={} vector={vector} {key}={value}{launch}", isa.name())
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        Fields::parse(line, |fields| {
            let dependent = |text: &str| (text == "dependent").then_some(());
            let kernel = Kernel {
                layer: fields.take("rows", "rms-norm|softmax|rope|..", |text| {
                    Layer::all().find(|layer| layer.to_string() == text)
                })?,
                dtype: fields.take("dtype", "f16", named)?,
                isa: Isa::read(fields)?,
                vector: fields.take("vector", "1|8", number)?,
                is_dependent: fields.take_if_given("launch", "dependent", dependent)?.is_some(),
            };
            let spread = match (kernel.layer.reduces(), fields.has("split_loads")) {
                (false, _) => Spread::Cells { threads: fields.take("threads", "128|512", number)? },
                (true, false) => Spread::Teams { loads: fields.take("loads", "4", number)? },
                (true, true) => Spread::Split { loads: fields.take("split_loads", "4", number)? },
            };
            let config = Self { kernel, spread };
            config.validate()?;
            Ok(config)
        })
    }
}
