//! What the pipeline needs to know of an operation. Everything else in it works on lowered calls.

pub(crate) mod params;
pub(crate) mod reference;
pub(crate) mod refusal;

use kernelpack::{
    Gpu, Pack, Problem,
    format::{Call, Frame, Var},
};
use kernelpack_kernels::{KernelId, Pass, Recipe, Traits};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::{
    Result,
    device::{Device, Specimen},
    learn::fit::Features,
    operation::reference::Expected,
    ops::{custom::Custom, gemm::Product, tensor::Signature},
    pipeline::timing::Trial,
};

/// The widest access of any kernel.
pub(crate) const VECTOR_BYTES: i64 = 16;
/// The outputs that are compared before a timing counts.
pub(crate) const SPOT_CHECKS: usize = 24;

/// A value for each of an operation's [`Names::shape`] variables.
pub(crate) type Shape = Vec<i64>;

/// A configuration that a sweep may time.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub recipe: Recipe,
    /// Its place in the search's space.
    pub parameters: Vec<i64>,
    /// Of its tiled kernel, if it has one.
    pub traits: Option<Traits>,
}

impl Candidate {
    pub fn new(recipe: Recipe, parameters: Vec<(&str, i64)>) -> Self {
        let parameters = parameters.into_iter().map(|(_, value)| value).collect();
        Self { traits: recipe.traits(), recipe, parameters }
    }

    /// The main kernel. Only that one counts against `max_kernels`.
    pub fn kernel(&self) -> &KernelId {
        &self.recipe.kernels[0]
    }

    pub fn params(&self) -> &str {
        &self.recipe.configuration.params
    }

    /// Whether it is legal for a call. If so, its derived values are in `frame`.
    pub fn admit(&self, frame: &mut Frame) -> bool {
        self.recipe.configuration.admit(frame)
    }

    /// What each launch of an admitted call runs: the preparation too, unless the caller has done that.
    pub fn passes<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = Pass> + 'a {
        self.recipe.passes(frame).filter(|pass| !pass.is_preparation || frame.get(Var::IS_PREPARED) == 0)
    }
}

/// Something that a caller may be unable, or unwilling, to give.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Restriction {
    /// A variable is no more than this.
    AtMost(Var, i64),
    /// A variable lacks these bits.
    Without(Var, i64),
}

impl Restriction {
    /// Each alignment below a whole vector, for each of these variables.
    pub fn alignments(vars: &[Var], element_bytes: u32) -> impl Iterator<Item = Self> {
        let levels = [8, 4, 2, 1].into_iter().filter(move |&bytes| bytes >= element_bytes.into());
        levels.flat_map(move |bytes| vars.iter().map(move |&var| Self::AtMost(var, bytes)))
    }

    /// Whether a call is restricted so already.
    pub fn holds(self, frame: &Frame) -> bool {
        match self {
            Self::AtMost(var, most) => frame.get(var) <= most,
            Self::Without(var, bits) => frame.get(var) & bits == 0,
        }
    }

    pub fn apply(self, frame: &mut Frame) {
        match self {
            Self::AtMost(var, most) => frame.set(var, frame.get(var).min(most)),
            Self::Without(var, bits) => frame.set(var, frame.get(var) & !bits),
        }
    }
}

/// The candidates that share one main kernel.
pub(crate) type Family = Vec<Candidate>;

/// The parts of an operation's calls, by their numbers in a pack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Names {
    pub variables: &'static [&'static str],
    /// The variables that make up a shape.
    pub shape: &'static [Var],
    /// The operand that is written.
    pub output: u8,
}

impl Names {
    /// A call's shape.
    pub fn sizes(self, frame: &Frame) -> Shape {
        self.shape.iter().map(|&var| frame.get(var)).collect()
    }
}

/// An operation with its types and layout fixed: one signature.
pub(crate) trait Operation: Send + Sync {
    /// Itself, if it is a user's.
    fn custom(&self) -> Option<&Custom> {
        None
    }

    fn signature(&self) -> &str;
    fn names(&self) -> Names;
    /// A call's shape, for a person.
    fn describe(&self, frame: &Frame) -> String {
        describe_shape(self.names(), frame)
    }

    /// The call that is timed for a shape.
    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call>;
    /// A small change to a shape that leaves its rows less aligned. Each `turn` makes another kind.
    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape>;
    /// A shape of about the same size and the same alignment.
    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape;
    /// Ordinary shapes, the largest first. Outside a narrow sweep, the kernel that suits these comes first.
    fn yardsticks(&self) -> Vec<Shape> {
        Vec::new()
    }
    /// The places in a shape that may grow with an application's input, alone or together.
    fn varying_axes(&self) -> Vec<Vec<usize>> {
        Vec::new()
    }
    /// Shapes with about so many whole and ragged tiles of a kernel, and a sum that fills its pipeline many
    /// times. The first that is legal counts.
    fn crowded(&self, _traits: &Traits, _tiles: u32) -> Vec<Shape> {
        Vec::new()
    }

    /// The kernel that takes every valid problem. `None` if the GPU lacks the type.
    fn general(&self, gpu: &Gpu) -> Option<KernelId>;
    /// Whether it has kernels for a GPU.
    fn suits(&self, gpu: &Gpu) -> bool {
        self.general(gpu).is_some()
    }
    /// Every kernel that is worth a try.
    fn space(&self, gpu: &Gpu) -> Vec<KernelId>;
    /// The candidates of one of those kernels. The first needs no workspace.
    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family;
    /// What a table keeps whatever the budget, each in its kernel's family. The first is the general kernel's
    /// first, and the others let a caller force an algorithm.
    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        self.general(gpu)
            .into_iter()
            .filter_map(|kernel| self.family(&kernel, gpu).into_iter().next())
            .collect()
    }
    /// The candidate that a line of parameters names, if it runs on the GPU.
    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate>;

    fn features(&self) -> Features;
    /// At most 32.
    fn restrictions(&self) -> Vec<Restriction>;

    /// Some elements of the output, and their right values for inputs that `read` gives by operand and index.
    fn spot_checks(
        &self,
        call: &Call,
        read: &dyn Fn(u8, usize) -> Option<f64>,
    ) -> Result<Vec<(usize, Expected)>>;
    /// What a timed call's buffers hold, and what is checked before its time counts.
    fn trial(&self, call: &Call) -> Result<Trial> {
        Trial::random(self, call)
    }
    /// Compares a configuration with the reference on small problems, and returns how many there were.
    /// A `thorough` look tries the kernel in every way; a quick one, the launch arguments.
    fn verify(&self, specimen: &Specimen, device: &Device, thorough: bool) -> Result<usize>;
}

/// The operation that a table is for, unless this builder has none such.
pub(crate) fn for_signature(signature: &str) -> Option<Box<dyn Operation>> {
    match Product::from_signature(signature) {
        Some(product) => Some(Box::new(product)),
        None => Some(Box::new(Signature::parse(signature).ok()?)),
    }
}

/// As [`for_signature`], for a table of a pack, which may be of the pack's own operation.
pub(crate) fn for_table(pack: &Pack, signature: &str) -> Result<Box<dyn Operation>> {
    let unknown = || crate::Error::input(format!("this kernelpack does not know {signature}; update it"));
    match Custom::from_pack(pack, signature)? {
        Some(custom) => Ok(Box::new(custom)),
        None => for_signature(signature).ok_or_else(unknown),
    }
}

/// A size of about the same magnitude and the same alignment.
pub(crate) fn jittered(size: i64, rng: &mut ChaCha8Rng) -> i64 {
    // Only an odd multiple of a small grain is sure to be no better aligned.
    let grain = 1 << (size | VECTOR_BYTES).trailing_zeros();
    let grains = (size / grain) as f64 * libm::exp2(rng.random_range(-0.75..0.75));
    ((grains.round() as i64).max(1) | i64::from(grain < VECTOR_BYTES)) * grain
}

/// A call that is lowered already, as a problem to plan.
pub(crate) struct Lowered<'a>(pub &'a Call);

// SAFETY: the call is what one of the runtime's problems was lowered to.
unsafe impl Problem for Lowered<'_> {
    fn lower(&self, call: &mut Call) -> kernelpack::Result<()> {
        *call = *self.0;
        Ok(())
    }
}

/// Such as `m=64 n=32 k=8 batch=1`.
pub(crate) fn describe_shape(names: Names, frame: &Frame) -> String {
    let sizes =
        names.shape.iter().map(|var| format!("{}={}", names.variables[usize::from(var.0)], frame.get(*var)));
    sizes.collect::<Vec<_>>().join(" ")
}
