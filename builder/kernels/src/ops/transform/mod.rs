//! Changes of layout and type. The input's type picks the kernel, and the output's is an argument.
//!
//! Every configuration has two launches, of which one is empty: `flat` if the elements keep their
//! order, and `tiles` if channels and pixels change places.

mod convert;
mod flat;
mod tiles;

use std::{fmt, str::FromStr};

use kernelpack::{
    DType, Gpu, TensorLayout, Transform,
    format::{Expr, transform as call},
};

use super::{
    kernel_id::KernelId,
    recipe::{Recipe, RecipeBuilder, Task},
};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, named, number},
        require_all,
    },
    launch::draft::{Draft, constant, is_multiple, of},
    ptx::{Bounds, Ptx},
    streaming::{self, Launch, VECTOR_BYTES},
};

/// The elements that a block moves.
const BLOCK_ELEMENTS: [u32; 2] = [2048, 4096];

/// All that decides a transform kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    transposes: bool,
    /// The elements of one load, and of one store.
    vector: u32,
    dtype: DType,
}

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    dtype: DType,
    layout: TensorLayout,
    vector: u32,
    block_elements: u32,
}

/// Four elements are at most one store of any type but `f64`, and two of those are one load.
fn vectors(dtype: DType) -> [u32; 2] {
    [1, (VECTOR_BYTES / dtype.bytes()).min(4)]
}

/// The candidates for an input's type and layout, in families that share their kernels. The first is
/// the [`required`] one. There are none for a type that cannot be converted.
pub fn space(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Vec<Config>> {
    let family =
        |vector| BLOCK_ELEMENTS.map(|block_elements| Config { dtype, layout, vector, block_elements });
    vectors(dtype)
        .map(family)
        .into_iter()
        .filter(|family| family[0].check(gpu).is_ok())
        .map(Vec::from)
        .collect()
}

/// What every table keeps: one configuration that takes any valid problem.
pub fn required(dtype: DType, layout: TensorLayout, gpu: &Gpu) -> Vec<Config> {
    space(dtype, layout, gpu).into_iter().flatten().take(1).collect()
}

impl Kernel {
    /// The loads that a thread has in flight.
    fn loads(self) -> u32 {
        (16 / self.vector).min(8)
    }

    /// The threads that move so many elements.
    fn threads(self, elements: u32) -> u32 {
        elements / (self.loads() * self.vector)
    }

    fn launch(self, draft: &mut Draft, layout: TensorLayout, block_elements: u32) -> Launch {
        let launch = match self.transposes {
            true => tiles::launch(self, draft, layout, block_elements),
            false => flat::launch(self, draft, block_elements),
        };
        Launch { parameters: convert::add_to(launch.parameters), ..launch }
    }

    /// The size of both tensors.
    fn moved_bytes(self) -> Expr {
        (call::OUTPUT_BYTES + constant(self.dtype.bytes())) * elements()
    }

    pub(crate) fn generate(self) -> Ptx {
        let Self { transposes, vector, dtype } = self;
        let entry = format!("{}_{dtype}_x{vector}", if transposes { "transpose" } else { "convert" });
        // Two of the largest blocks leave a thread 64 registers, in which a transposition of single f64s spills.
        let blocks = if transposes && vector == 1 && dtype == DType::F64 { 1 } else { 2 };
        let bounds = Bounds { threads: self.threads(BLOCK_ELEMENTS[1]), blocks };
        let launch = |draft: &mut Draft| self.launch(draft, TensorLayout::Nchw, BLOCK_ELEMENTS[1]);
        let body = match (transposes, dtype) {
            (true, DType::F64) => tiles::body::<f64>,
            (true, _) => tiles::body::<f32>,
            (false, DType::F64) => flat::body::<f64>,
            (false, _) => flat::body::<f32>,
        };
        streaming::kernel(entry, bounds, launch, || body(self))
    }
}

fn elements() -> Expr {
    call::BATCH * call::CHANNELS * call::PIXELS
}

impl Config {
    /// The input's type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The input's layout.
    pub fn layout(&self) -> TensorLayout {
        self.layout
    }

    fn kernel(&self, transposes: bool) -> Kernel {
        Kernel { transposes, vector: self.vector, dtype: self.dtype }
    }

    /// The kernel that changes the layout.
    pub fn main_kernel(&self) -> KernelId {
        KernelId::Transform(self.kernel(true))
    }

    /// Checks that the configuration runs on the GPU. A valid one runs on any.
    pub fn check(&self, _gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()
    }

    fn validate(&self) -> Result<(), Unfit> {
        require_all([
            (Transform::TYPES.contains(&self.dtype), "a transform takes f16, bf16, f32, f64 and s8"),
            (vectors(self.dtype).contains(&self.vector), "a vector has 1 or 4 elements, or 1 or 2 of f64"),
            (BLOCK_ELEMENTS.contains(&self.block_elements), "a block has 2048 or 4096 elements"),
        ])
    }

    /// The launches of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = RecipeBuilder::new(self, self.main_kernel());
        if self.vector > 1 {
            recipe.draft.guard(is_multiple(call::ALIGN_INPUT, self.vector * self.dtype.bytes()));
            let store_bytes = (call::OUTPUT_BYTES * constant(self.vector)).lesser(constant(VECTOR_BYTES));
            recipe.draft.guard(store_bytes.at_most(of(call::ALIGN_OUTPUT)));
        }
        for kernel in [true, false].map(|transposes| self.kernel(transposes)) {
            let launch = kernel.launch(&mut recipe.draft, self.layout, self.block_elements);
            recipe.launch(Task::streaming(KernelId::Transform(kernel), launch));
        }
        recipe.finish()
    }

    /// The tunables as numbers, for a search.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        vec![("vector", self.vector.into()), ("block", self.block_elements.into())]
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, layout, vector, block_elements } = self;
        write!(f, "transform={dtype} tensors={layout} vector={vector} block={block_elements}")
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        Fields::parse(line, |fields| {
            let config = Self {
                dtype: fields.take("transform", "f32", named)?,
                layout: fields.take("tensors", "nchw|nhwc", named)?,
                vector: fields.take("vector", "1|4", number)?,
                block_elements: fields.take("block", "2048|4096", number)?,
            };
            config.validate()?;
            Ok(config)
        })
    }
}
