//! A pooling's configuration, and its one-line spelling.

use std::{fmt, str::FromStr};

use kernelpack::{
    DType, Gpu, TensorLayout, Transform,
    format::{Expr, operands, pool as call},
};

use super::{pixels, planes, staged};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, listed, named, number},
        require_all,
    },
    launch::draft::{Draft, constant, of, operand},
    ops::{
        kernel_id::KernelId,
        recipe::{Recipe, RecipeBuilder, Task},
    },
    ptx::{Bounds, Param, Ptx},
    streaming::{self, Isa, Launch, VECTOR_BYTES, taps::Taps},
};

pub(super) const SOURCE: Param<u64> = Param::new("input");
pub(super) const TARGET: Param<u64> = Param::new("output");
/// About twice as many as the largest GPUs hold at once.
pub(super) const AMPLE_THREADS: u32 = 1 << 19;

/// What is computed of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reduction {
    /// The greatest element, or a NaN if there is one.
    Max,
    /// The mean.
    Average,
}

const REDUCTIONS: [(Reduction, &str); 2] = [(Reduction::Max, "max"), (Reduction::Average, "avg")];

/// How threads reach their windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Walk {
    /// In place, one channel each.
    Elements,
    /// In place, a vector of channels each.
    Vectors,
    Staged,
    Planes,
}

const WALKS: [(Walk, &str); 4] = [
    (Walk::Elements, "elements"),
    (Walk::Vectors, "vectors"),
    (Walk::Staged, "staged"),
    (Walk::Planes, "planes"),
];

/// All that decides a pooling kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    pub(super) walk: Walk,
    pub(super) taps: Taps,
    pub(super) reduction: Reduction,
    pub(super) layout: TensorLayout,
    pub(super) dtype: DType,
    pub(super) isa: Isa,
}

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    pub(super) kernel: Kernel,
    /// The elements, or vectors of them, that a block writes.
    pub(super) outputs: u32,
    /// The threads that share a window.
    pub(super) team: u32,
    /// The most spatial dimensions. A staged run consists of whole steps along the slowest.
    pub(super) rank: u32,
}

impl Kernel {
    /// The elements of one load.
    pub(super) fn vector(self) -> u32 {
        if self.walk == Walk::Elements { 1 } else { VECTOR_BYTES / self.dtype.bytes() }
    }

    pub(super) fn channels_last(self) -> bool {
        self.layout == TensorLayout::Nhwc
    }

    /// The elements from one pixel to the next.
    pub(super) fn pixel_elements(self) -> Expr {
        if self.channels_last() { of(call::CHANNELS) } else { of(1) }
    }

    /// The size of a tensor with so many pixels in an image.
    pub(super) fn tensor_bytes(self, pixels: impl Into<Expr>) -> Expr {
        call::BATCH * call::CHANNELS * pixels * constant(self.dtype.bytes())
    }

    /// A square's loads are all in flight at once, and need the registers of a smaller block.
    fn max_threads(self) -> u32 {
        if self.walk == Walk::Staged || self.taps != Taps::Any { 256 } else { 512 }
    }

    pub(crate) fn generate(self) -> Ptx {
        let Self { walk, taps, reduction, layout, dtype, isa } = self;
        let (reduction, walk) = (REDUCTIONS[reduction as usize].1, WALKS[walk as usize].1);
        let window = if let Taps::Square(side) = taps { format!("_{side}x{side}") } else { String::new() };
        let entry = format!("{reduction}_pool_{dtype}_{layout}_{walk}{window}_{}", isa.name());
        let any = Config { kernel: self, outputs: 64, team: 1, rank: 2 };
        let bounds = Bounds { threads: self.max_threads(), blocks: 2 };
        let body = || match self.walk {
            Walk::Elements | Walk::Vectors => pixels::body(self),
            Walk::Staged => staged::body(self),
            Walk::Planes => planes::body(self),
        };
        streaming::kernel(entry, bounds, |draft| any.launch(draft), body)
    }
}

impl Config {
    /// What is computed.
    pub fn reduction(&self) -> Reduction {
        self.kernel.reduction
    }

    /// The type of both tensors.
    pub fn dtype(&self) -> DType {
        self.kernel.dtype
    }

    /// How they are stored.
    pub fn layout(&self) -> TensorLayout {
        self.kernel.layout
    }

    /// Its only kernel.
    pub fn main_kernel(&self) -> KernelId {
        KernelId::Pool(self.kernel)
    }

    /// Checks that the configuration runs on the GPU.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.validate()?;
        self.kernel.isa.check(gpu)
    }

    fn validate(&self) -> Result<(), Unfit> {
        let Self { kernel, outputs, team, rank } = *self;
        let (is_staged, is_square) = (kernel.walk == Walk::Staged, kernel.taps != Taps::Any);
        require_all([
            (Transform::TYPES.contains(&kernel.dtype), "pooling takes f16, bf16, f32, f64 and s8"),
            (kernel.walk != Walk::Vectors || kernel.channels_last(), "`vectors` needs nhwc"),
            (kernel.walk != Walk::Planes || !kernel.channels_last(), "`planes` needs nchw"),
            (
                !is_square
                    || ((2..=3).contains(&kernel.taps.side()) && (is_staged || kernel.walk == Walk::Vectors)),
                "the window is `any`, or 2 or 3 for `vectors` and `staged`",
            ),
            (outputs.is_power_of_two() && team.is_power_of_two(), "outputs and team are powers of two"),
            (team == 1 || !(is_staged || is_square), "`staged` and square windows have teams of 1"),
            (!is_staged || outputs >= 64, "`staged` has at least 64 outputs"),
            (
                is_staged || outputs * team <= kernel.max_threads(),
                "outputs times team is at most 512, or 256 for a square window",
            ),
            (
                if is_square { rank == 2 } else { rank == 3 || (is_staged && rank < 3) },
                "the rank is 2 for a square window, 1 to 3 for `staged`, and else 3",
            ),
        ])
    }

    /// The launch of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let mut recipe = RecipeBuilder::new(self, self.main_kernel());
        let launch = self.launch(&mut recipe.draft);
        recipe.launch(Task::streaming(self.main_kernel(), launch));
        recipe.finish()
    }

    fn launch(&self, draft: &mut Draft) -> Launch {
        self.kernel.taps.guard(draft);
        let launch = match self.kernel.walk {
            Walk::Elements | Walk::Vectors => pixels::launch(self, draft),
            Walk::Staged => staged::launch(self, draft),
            Walk::Planes => planes::launch(self, draft),
        };
        let parameters = (launch.parameters.pointer(SOURCE, operand(operands::INPUT)))
            .pointer(TARGET, operand(operands::OUTPUT));
        Launch { parameters, ..launch }
    }

    /// The tunables as numbers, for a search. All configurations have the same names.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        let Self { kernel, outputs, team, rank } = *self;
        let values = [kernel.walk as u32, kernel.taps.side(), outputs, team, rank];
        ["walk", "window", "outputs", "team", "rank"].into_iter().zip(values.map(i64::from)).collect()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel: Kernel { walk, taps, reduction, layout, dtype, isa }, outputs, team, rank } =
            *self;
        let (reduction, walk) = (REDUCTIONS[reduction as usize].1, WALKS[walk as usize].1);
        let window = if let Taps::Square(side) = taps { side.to_string() } else { "any".to_owned() };
        write!(f, "pool={reduction} dtype={dtype} tensors={layout} isa={} ", isa.name())?;
        write!(f, "walk={walk} window={window} outputs={outputs} team={team} rank={rank}")
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        let taps = |text: &str| if text == "any" { Some(Taps::Any) } else { number(text).map(Taps::Square) };
        Fields::parse(line, |fields| {
            let config = Self {
                kernel: Kernel {
                    reduction: fields.take("pool", "max|avg", |text| listed(&REDUCTIONS, text))?,
                    dtype: fields.take("dtype", "f16", named)?,
                    layout: fields.take("tensors", "nchw|nhwc", named)?,
                    isa: Isa::read(fields)?,
                    walk: fields
                        .take("walk", "elements|vectors|staged|planes", |text| listed(&WALKS, text))?,
                    taps: fields.take("window", "any|2|3", taps)?,
                },
                outputs: fields.take("outputs", "128", number)?,
                team: fields.take("team", "1", number)?,
                rank: fields.take("rank", "1|2|3", number)?,
            };
            config.validate()?;
            Ok(config)
        })
    }
}
