//! What the fitter learns from: shapes, configurations, and a timing for each pair.

use std::collections::BTreeSet;

use kernelpack::format::Frame;

use super::{Features, Tiling, features::value_of};
use crate::{Error, Result};

/// The log regret of a shape that no chosen configuration can run. It outweighs any real slowdown.
pub(super) const UNSERVED: f32 = 10.0;

/// The timings behind one dispatch table.
#[derive(Clone, Debug)]
pub struct Dataset {
    /// What the tree may ask about a shape.
    pub features: Features,
    /// The configurations. A leaf of the fitted tree holds indices into this list.
    pub configs: Vec<Config>,
    /// The shapes that were timed.
    pub shapes: Vec<Shape>,
    /// Configurations that come first outside the swept range; the timings rank the rest. Name a general one
    /// here when the sweep is narrow, since what is robust for `m <= 8` is slow for `m = 2048`.
    pub outside: Vec<usize>,
}

/// A kernel with its tunable launch arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// Its kernel, as an index into [`Pool::kernel_bytes`]. Only kernels count against budgets.
    pub kernel: usize,
    /// One bit for each thing that a caller may be unable to give: a workspace, a level of alignment, leave
    /// to use an algorithm. A leaf goes on until every combination is served, so it ranks a configuration
    /// after another one only if it lacks one of the other's needs.
    pub needs: u32,
    /// Keep it whatever the budget, and put it in the robust ranking: the general fallback.
    pub forced: bool,
    /// It is there for misaligned calls. An aligned one gets it only if no other is legal, whatever the timings say.
    pub is_narrow: bool,
    /// How it cuts up the result, if a leaf may choose it by that.
    pub tiling: Option<Tiling>,
}

/// One problem and its timings.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// The problem's variables, which the features read.
    pub frame: Frame,
    /// How much it matters, relative to the other shapes of its dataset. Finite and not negative.
    pub weight: f64,
    /// Keep its fastest configuration's kernel whatever the budget.
    pub pinned: bool,
    /// It is another shape with its rows less aligned or with more allowed, and so teaches nothing more about sizes.
    pub variant: bool,
    /// One for each of [`Dataset::configs`].
    pub timings: Vec<Timing>,
}

/// How one configuration fared on one shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    /// It took this long, in any unit that is the same for the whole shape.
    Time(f64),
    /// A guard refuses the shape. The runtime skips to the next in the leaf, so ranking it first is free.
    Illegal,
    /// It would be launched, but failed or was never timed. It counts as the slowest one that ran, and as
    /// at least twice the fastest.
    Failed,
}

/// Datasets that draw on the same kernels, such as one signature on several GPUs.
#[derive(Clone, Debug)]
pub struct Pool {
    /// What each kernel adds to the pack.
    pub kernel_bytes: Vec<u64>,
    /// The most kernels to keep. Forced and pinned kernels count, but are kept even beyond it.
    pub max_kernels: usize,
    /// Each counts equally, however many shapes it has.
    pub datasets: Vec<Dataset>,
}

impl Timing {
    /// The time, if it ran.
    pub fn time(self) -> Option<f64> {
        match self {
            Self::Time(time) if time.is_finite() && time > 0.0 => Some(time),
            _ => None,
        }
    }
}

impl Shape {
    /// A shape of weight 1 that is not pinned.
    pub fn new(frame: Frame, timings: Vec<Timing>) -> Self {
        Self { frame, weight: 1.0, pinned: false, variant: false, timings }
    }

    /// Its fastest configuration, if any ran. The first wins a tie.
    pub fn winner(&self) -> Option<usize> {
        let timed = self.timings.iter().enumerate().filter_map(|(config, t)| Some((config, t.time()?)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(config, _)| config)
    }

    /// The log of each configuration's time over the best; infinite where it is illegal.
    fn regrets(&self) -> Option<Vec<f32>> {
        let times = || self.timings.iter().filter_map(|timing| timing.time());
        let best = times().reduce(f64::min)?;
        let failed = times().fold(2.0 * best, f64::max);
        let regret = |timing: &Timing| match timing {
            Timing::Illegal => f32::INFINITY,
            _ => libm::logf((timing.time().unwrap_or(failed) / best) as f32).min(UNSERVED),
        };
        Some(self.timings.iter().map(regret).collect())
    }
}

/// A shape on which something ran, ready for learning.
#[derive(Clone)]
pub(super) struct Example<'a> {
    /// An index into [`Dataset::shapes`].
    pub shape: usize,
    pub frame: &'a Frame,
    /// The weights of a dataset's examples sum to 1.
    pub weight: f32,
    /// By configuration; see [`Shape::regrets`].
    pub regrets: Vec<f32>,
}

impl Pool {
    pub(super) fn validate(&self) -> Result<()> {
        let kernels = self.kernel_bytes.len();
        for dataset in &self.datasets {
            dataset.validate()?;
            if let Some(config) = dataset.configs.iter().find(|config| config.kernel >= kernels) {
                return Err(Error::input(format!("kernel {} is not in a pool of {kernels}", config.kernel)));
            }
        }
        Ok(())
    }
}

impl Dataset {
    pub(super) fn validate(&self) -> Result<()> {
        let count = self.configs.len();
        let refuse = |cause: String| Err(Error::input(cause));
        if count > u16::MAX.into() {
            return refuse(format!("there are {count} configurations; a tree can rank {}", u16::MAX));
        }
        if let Some(config) = self.outside.iter().find(|&&config| config >= count) {
            return refuse(format!("configuration {config} is not among the {count} of the dataset"));
        }
        for (index, Shape { weight, timings, .. }) in self.shapes.iter().enumerate() {
            if timings.len() != count {
                return refuse(format!(
                    "shape {index} has {} timings for {count} configurations",
                    timings.len()
                ));
            }
            if !(0.0..1e300).contains(weight) {
                return refuse(format!(
                    "shape {index} has the weight {weight:e}; it must be from 0 to 1e300"
                ));
            }
        }
        Ok(())
    }

    /// Shapes that agree in this are twins, such as one size in two layouts. Without size variables, every
    /// feature counts.
    pub(super) fn size_of(&self, frame: &Frame) -> Vec<i64> {
        match &self.features.sizes[..] {
            [] => self.features.list.iter().map(|feature| value_of(feature, frame)).collect(),
            sizes => sizes.iter().map(|&var| frame.get(var)).collect(),
        }
    }

    pub(super) fn examples(&self) -> Vec<Example<'_>> {
        self.examples_where(|_| true)
    }

    pub(super) fn examples_where(&self, keep: impl Fn(&Shape) -> bool) -> Vec<Example<'_>> {
        let usable = self.shapes.iter().enumerate().filter(|(_, shape)| shape.weight > 0.0 && keep(shape));
        let shapes: Vec<_> =
            usable.filter_map(|(index, shape)| Some((index, shape, shape.regrets()?))).collect();
        let total: f64 = shapes.iter().map(|(_, shape, _)| shape.weight).sum();
        shapes
            .into_iter()
            .map(|(index, shape, regrets)| Example {
                shape: index,
                frame: &shape.frame,
                weight: (shape.weight / total) as f32,
                regrets,
            })
            .collect()
    }

    /// Makes illegal on each example the narrow configurations that one of `rivals` keeps from it. The forced ones
    /// stay, since a budget may keep no rival.
    pub(super) fn rule_out_narrow(&self, examples: &mut [Example], rivals: impl Fn(&Config) -> bool) {
        for Example { regrets, .. } in examples {
            let is_rival =
                |(config, regret): (&Config, &f32)| !config.is_narrow && regret.is_finite() && rivals(config);
            if self.configs.iter().zip(&*regrets).any(is_rival) {
                let narrow =
                    self.configs.iter().zip(regrets).filter(|(config, _)| config.is_narrow && !config.forced);
                narrow.for_each(|(_, regret)| *regret = f32::INFINITY);
            }
        }
    }

    /// The kernels that no budget may drop.
    pub(super) fn forced_kernels(&self) -> BTreeSet<usize> {
        let winners = self.shapes.iter().filter(|shape| shape.pinned).filter_map(Shape::winner);
        self.forced_configs().chain(winners).map(|config| self.configs[config].kernel).collect()
    }

    pub(super) fn forced_configs(&self) -> impl Iterator<Item = usize> {
        (0..self.configs.len()).filter(|config| self.configs[*config].forced || self.outside.contains(config))
    }
}

/// The log regret of the first legal configuration of a ranking.
pub(super) fn regret_of(ranking: impl IntoIterator<Item = usize>, regrets: &[f32]) -> f32 {
    ranking.into_iter().map(|config| regrets[config]).find(|regret| regret.is_finite()).unwrap_or(UNSERVED)
}
