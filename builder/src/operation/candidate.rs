//! A configuration that a sweep may time, and what may keep a caller from it.

use kernelpack::format::{Frame, Var};
use kernelpack_kernels::{KernelId, Pass, Recipe, Traits};

/// A configuration that a sweep may time.
#[derive(Clone, Debug)]
pub struct Candidate {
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

    /// Whether it is legal for a call. If so, `frame` has what its passes need.
    pub fn admit(&self, frame: &mut Frame) -> bool {
        self.recipe.admit_work(frame)
    }

    /// What each launch of an admitted call runs: the preparation too, unless the caller has done that.
    pub fn passes<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = Pass> + 'a {
        self.recipe.passes(frame).filter(|pass| !pass.is_preparation || frame.get(Var::IS_PREPARED) == 0)
    }
}

/// Something that a caller may be unable, or unwilling, to give.
#[derive(Clone, Copy, Debug)]
pub enum Restriction {
    /// A variable is no more than this.
    AtMost(Var, i64),
    /// A variable lacks these bits.
    Without(Var, i64),
    /// A variable is no less than this.
    AtLeast(Var, i64),
}

impl Restriction {
    /// Each alignment below a whole vector, for each of these variables; and having no workspace.
    pub fn usual(alignments: &[Var], element_bytes: u32) -> Vec<Self> {
        let levels = [8, 4, 2, 1].into_iter().filter(move |&bytes| bytes >= element_bytes.into());
        let levels = levels.flat_map(|bytes| alignments.iter().map(move |&var| Self::AtMost(var, bytes)));
        levels.chain([Self::AtMost(Var::WORKSPACE_LIMIT, 0)]).collect()
    }

    /// Whether a call is restricted so already.
    pub fn holds(self, frame: &Frame) -> bool {
        match self {
            Self::AtMost(var, most) => frame.get(var) <= most,
            Self::Without(var, bits) => frame.get(var) & bits == 0,
            Self::AtLeast(var, least) => frame.get(var) >= least,
        }
    }

    pub fn apply(self, frame: &mut Frame) {
        match self {
            Self::AtMost(var, most) => frame.set(var, frame.get(var).min(most)),
            Self::Without(var, bits) => frame.set(var, frame.get(var) & !bits),
            Self::AtLeast(var, least) => frame.set(var, frame.get(var).max(least)),
        }
    }
}

/// The candidates that share one main kernel.
pub type Family = Vec<Candidate>;
