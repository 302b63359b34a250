//! The layers that treat each row of a matrix by itself.
//!
//! Norms, softmax, arg-max and quantisation reduce a row, so a team of threads takes a `walk` along each. In a gate, an embedding
//! and a rotary embedding, each thread has one of the `cells` of a row.

mod cells;
mod config;
mod maximum;
mod norm;
mod quantize;
mod rope;
mod walk;

use std::fmt;

use kernelpack::{
    DType,
    format::{Expr, operands, rows as call},
};

pub use self::config::{Config, required, space};
use crate::{
    launch::{
        draft::{Draft, constant, operand},
        parameters::KernelParameters,
    },
    ptx::{self, Bounds, GlobalAddress, Param, Ptx, Reg, Scalar, Word},
    streaming::Isa,
};

const INPUT: Matrix = Matrix { start: Param::new("input"), leading: Param::new("ld_input") };
const OUTPUT: Matrix = Matrix { start: Param::new("output"), leading: Param::new("ld_output") };

/// All of a signature but its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the runtime's problems say what they are")]
pub enum Layer {
    RmsNorm,
    LayerNorm,
    Softmax,
    ArgMax,
    Gate,
    Embedding,
    Rope,
    /// To this type.
    Quantize(DType),
}

impl Layer {
    /// Every one.
    pub fn all() -> impl Iterator<Item = Self> {
        let plain = [
            Self::RmsNorm,
            Self::LayerNorm,
            Self::Softmax,
            Self::ArgMax,
            Self::Gate,
            Self::Embedding,
            Self::Rope,
        ];
        plain.into_iter().chain(call::QUANTIZED_TYPES.map(Self::Quantize))
    }

    /// That in a signature, and on the command line.
    pub const fn name(self) -> &'static str {
        match self {
            Self::RmsNorm => "rms-norm",
            Self::LayerNorm => "layer-norm",
            Self::Softmax => "softmax",
            Self::ArgMax => "arg-max",
            Self::Gate => "gate",
            Self::Embedding => "embedding",
            Self::Rope => "rope",
            Self::Quantize(_) => "quantize",
        }
    }

    /// Whether a result depends on the whole row.
    pub fn reduces(self) -> bool {
        matches!(self, Self::RmsNorm | Self::LayerNorm | Self::Softmax | Self::ArgMax | Self::Quantize(_))
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantize(output) => write!(f, "{}-{output}", self.name()),
            _ => f.pad(self.name()),
        }
    }
}

/// All that decides a row kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    layer: Layer,
    /// The elements of one load, and of one store.
    vector: u32,
    dtype: DType,
    isa: Isa,
    /// Whether a launch may start before the one in front of it has ended.
    is_dependent: bool,
}

/// A matrix as a kernel's parameters.
#[derive(Clone, Copy)]
struct Matrix {
    start: Param<u64>,
    leading: Param<u32>,
}

impl Kernel {
    /// Whether it loads single elements, and so takes rows of any alignment.
    pub fn is_scalar(self) -> bool {
        self.vector == 1
    }

    /// Those of a launch, after the `layout` that says which elements a thread has.
    fn parameters(self, draft: &mut Draft, layout: KernelParameters) -> KernelParameters {
        let parameters = layout
            .pointer(INPUT.start, operand(operands::INPUT))
            .pointer(OUTPUT.start, operand(operands::OUTPUT))
            .ints([INPUT.leading, OUTPUT.leading], [call::LD_INPUT, call::LD_OUTPUT]);
        match self.layer {
            Layer::RmsNorm | Layer::LayerNorm => norm::add_to(parameters),
            Layer::Softmax | Layer::ArgMax => parameters,
            Layer::Gate => cells::add_gate(self, draft, parameters),
            Layer::Embedding => cells::add_indices(parameters),
            Layer::Rope => rope::add_to(self, draft, parameters),
            Layer::Quantize(_) => quantize::add_to(draft, parameters),
        }
    }

    pub(crate) fn generate(self) -> Ptx {
        let Self { layer, vector, dtype, .. } = self;
        let entry = format!("{}_{dtype}_x{vector}", layer.to_string().replace('-', "_"));
        let threads = if layer.reduces() { walk::MAX_TEAM } else { cells::THREADS[1] };
        let tasks = Config::plain(self).tasks(&mut Draft::default());
        ptx::kernel(entry, tasks[0].parameters.declarations.clone(), Bounds { threads, blocks: 1 }, || {
            if self.is_dependent {
                ptx::wait_for_earlier_launches();
                // These kernels are short, so the next one's start is worth hiding behind all of this one.
                ptx::let_next_launch_start();
            }
            match layer {
                Layer::RmsNorm | Layer::LayerNorm => norm::body(self),
                Layer::Softmax => maximum::softmax(self),
                Layer::ArgMax => maximum::arg_max(self),
                Layer::Gate => cells::gate(self),
                Layer::Embedding => cells::embedding(self),
                Layer::Rope => rope::body(self),
                Layer::Quantize(output) => quantize::body(self, output),
            }
        })
    }

    fn vector_bytes(self) -> u32 {
        self.vector * self.dtype.bytes()
    }

    fn bytes(self, elements: impl Into<Expr>) -> Expr {
        elements.into() * constant(self.dtype.bytes())
    }

    /// The address of a row's first element.
    fn row(self, Matrix { start, leading }: Matrix, row: Reg<u32>) -> GlobalAddress {
        GlobalAddress::of_element(start.load(), row.wide_mul_add(leading.load(), 0), self.dtype)
    }

    /// The address of a column in that row.
    fn at(self, row: GlobalAddress, column: Reg<u32>) -> GlobalAddress {
        row.plus_product(column, self.dtype.bytes())
    }

    fn unpack(self, words: &[Word]) -> Vec<Reg<f32>> {
        f32::unpack(self.dtype, words, self.vector)
    }

    fn pack(self, values: impl IntoIterator<Item = Reg<f32>>) -> Vec<Word> {
        f32::pack(self.dtype, &Vec::from_iter(values), self.isa.packing())
    }
}
