//! A kernel's images, and the GPUs that can run them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::gpu::Capability;

/// What code was compiled for, such as `sm_80`, `sm_90a` or `sm_100f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The least capability that runs it.
    pub capability: Capability,
    /// Whether it uses instructions that only this very capability has: the `a` in `sm_90a`.
    pub specific: bool,
    /// Whether it uses instructions that only the later revisions of this architecture share: the `f` in `sm_100f`.
    /// A target is never both.
    #[serde(default)]
    pub family: bool,
}

impl Target {
    /// The target `sm_<major><minor>`.
    pub const fn new(major: u8, minor: u8) -> Self {
        Self::plain(Capability::new(major, minor))
    }

    /// The target of a capability, without a suffix.
    pub const fn plain(capability: Capability) -> Self {
        Self { capability, specific: false, family: false }
    }

    /// The target with a name such as `sm_100f`.
    pub fn parse(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("sm_")?;
        let number: u8 = digits.strip_suffix(['a', 'f']).unwrap_or(digits).parse().ok()?;
        let (specific, family) = (digits.ends_with('a'), digits.ends_with('f'));
        Some(Self { specific, family, ..Self::new(number / 10, number % 10) })
    }

    /// Whether PTX for this target runs on the GPU.
    pub fn ptx_runs_on(self, gpu: Capability) -> bool {
        match (self.specific, self.family) {
            (true, _) => gpu == self.capability,
            (false, true) => self.capability.serves(gpu),
            (false, false) => gpu >= self.capability,
        }
    }

    /// Whether machine code for this target runs on the GPU.
    pub fn cubin_runs_on(self, gpu: Capability) -> bool {
        self.ptx_runs_on(gpu) && self.capability.serves(gpu)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match (self.specific, self.family) {
            (true, _) => "a",
            (false, true) => "f",
            (false, false) => "",
        };
        write!(f, "sm_{}{suffix}", self.capability.number())
    }
}

/// One entry point. An `Image` is its bytes, or where in the pack they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel<Image> {
    /// The name of the entry point.
    pub entry: String,
    /// The `.target` of the PTX.
    pub target: Target,
    /// The oldest CUDA version, as major and minor, whose driver compiles the PTX.
    pub cuda: (u8, u8),
    /// The PTX text.
    pub ptx: Image,
    /// Machine code, in ascending order of target.
    pub cubins: Vec<(Target, Image)>,
}

impl<Image> Kernel<Image> {
    /// The machine code that runs on a GPU, the closest first.
    pub fn cubins_for(&self, gpu: Capability) -> impl Iterator<Item = &Image> {
        self.cubins.iter().rev().filter(move |(target, _)| target.cubin_runs_on(gpu)).map(|(_, image)| image)
    }

    /// The same kernel with each image converted. `convert` is told the target of a cubin.
    pub(crate) fn try_map<'a, T, E>(
        &'a self,
        mut convert: impl FnMut(Option<Target>, &'a Image) -> Result<T, E>,
    ) -> Result<Kernel<T>, E> {
        let ptx = convert(None, &self.ptx)?;
        let cubins = self.cubins.iter().map(|(target, image)| Ok((*target, convert(Some(*target), image)?)));
        let cubins = cubins.collect::<Result<_, E>>()?;
        Ok(Kernel { entry: self.entry.clone(), target: self.target, cuda: self.cuda, ptx, cubins })
    }
}
