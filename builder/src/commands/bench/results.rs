//! What a benchmark found.

use std::collections::BTreeMap;

use kernelpack::Source;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Who is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Contender {
    /// The pack's choice, or the given parameters.
    Kernelpack,
    /// Beside a quantised, scaled or grouped product, the pack's plain one of its size.
    Plain,
    /// The first choice of cuBLASLt's heuristic.
    CublasLt,
    /// The fastest of those that it offers.
    CublasLtBest,
    /// The first choice of cuDNN's heuristic.
    Cudnn,
    /// The fastest of the plans that it offers.
    CudnnBest,
    /// Tiles of 16 by 16 in shared memory.
    Tiled,
    /// A thread for each output.
    Naive,
}

impl Contender {
    /// What tables and plots call it.
    pub fn name(self) -> &'static str {
        ["kernelpack", "plain", "cuBLASLt", "cuBLASLt best", "cuDNN", "cuDNN best", "tiled", "naive"]
            [self as usize]
    }
}

impl From<Contender> for &str {
    fn from(contender: Contender) -> Self {
        contender.name()
    }
}

impl TryFrom<String> for Contender {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        use Contender::*;
        let all = [Kernelpack, Plain, CublasLt, CublasLtBest, Cudnn, CudnnBest, Tiled, Naive];
        all.into_iter().find(|contender| contender.name() == name).ok_or(name)
    }
}

/// A whole run.
#[derive(Clone, Debug, Serialize)]
pub struct Benchmark {
    /// `measured`, or `emulated` on the stand-in driver.
    pub timing_source: Source,
    /// The GPU, the driver, the libraries and the roofline, in words.
    pub environment: BTreeMap<&'static str, String>,
    /// By signature, in the order of the lists.
    pub problems: Vec<Problem>,
    /// For each signature and rival, over its problems.
    pub speedups: Vec<Speedup>,
    /// The problems that the time limit or a fault left out, or that the GPU has no room or no legal
    /// configuration for.
    pub left_out: usize,
    /// The first of the `faults`. In the files of a run that has not ended, the problem that it had got to.
    pub fault: Option<String>,
    /// Each problem that failed to run, and why.
    pub faults: Vec<String>,
}

/// One shape of one signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// Such as `m=64 n=32 k=8 batch=1`.
    pub shape: String,
    /// Two for each multiply-add. `None` for an operation that only moves data.
    pub flop: Option<f64>,
    /// Of each operand once.
    pub bytes: f64,
    /// Ours first.
    pub timings: Vec<Timed>,
}

/// One contender on one problem. Times are of one call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    /// Who.
    pub contender: Contender,
    /// Its parameters or its algorithm.
    pub configuration: String,
    /// The figure that the others are derived from.
    pub median_ms: f64,
    /// The standard deviation.
    pub deviation_ms: f64,
    /// The shortest.
    pub min_ms: f64,
    /// The longest.
    pub max_ms: f64,
    /// The timings that were taken.
    pub samples: usize,
    /// Whether they differ too much to trust.
    pub unstable: bool,
    /// Arithmetic, in 10¹² operations a second.
    pub tflop_per_s: Option<f64>,
    /// [`Problem::bytes`], in 10⁹ bytes a second.
    pub gb_per_s: f64,
    /// The least time that the GPU's specification allows, over this time.
    pub roofline_share: Option<f64>,
    /// This time over ours: above 1, we are faster.
    pub speedup: f64,
    /// How its output differs from the reference, if by more than sums in full precision can.
    pub mismatch: Option<String>,
}

/// Our speed-up over one rival on one signature.
#[derive(Clone, Debug, Serialize)]
pub struct Speedup {
    /// Such as `gemm/f16/NT`.
    pub signature: String,
    /// The rival.
    pub over: Contender,
    /// Those that both ran, and we got right.
    pub problems: usize,
    /// The geometric mean.
    pub geomean: f64,
    /// On our worst problem.
    pub least: f64,
    /// On our best.
    pub most: f64,
}

impl Problem {
    fn our_mismatch(&self) -> Option<&String> {
        self.timings.first()?.mismatch.as_ref()
    }
}

pub(super) fn speedups(problems: &[Problem]) -> Vec<Speedup> {
    let mut ratios = BTreeMap::<_, Vec<f64>>::new();
    for problem in problems.iter().filter(|problem| problem.our_mismatch().is_none()) {
        for timed in problem.timings.iter().skip(1) {
            ratios.entry((&problem.signature, timed.contender)).or_default().push(timed.speedup);
        }
    }
    let summary = |((signature, over), ratios): ((&String, _), Vec<f64>)| Speedup {
        signature: signature.clone(),
        over,
        problems: ratios.len(),
        geomean: libm::exp(ratios.iter().copied().map(libm::log).sum::<f64>() / ratios.len() as f64),
        least: ratios.iter().copied().fold(f64::INFINITY, f64::min),
        most: ratios.iter().copied().fold(0.0, f64::max),
    };
    ratios.into_iter().map(summary).collect()
}

impl Benchmark {
    /// Fails if a library that its operations need is absent, or has timed nothing.
    pub fn require_vendor(&self) -> Result<()> {
        let lack = |library: Contender| {
            let (name, mut timings) = (library.name(), self.problems.iter().flat_map(|one| &one.timings));
            let state = self.environment.get(name)?;
            (!timings.any(|timed| timed.contender == library))
                .then(|| format!("{name} timed nothing ({state})"))
        };
        let lacks: Vec<_> = [Contender::CublasLt, Contender::Cudnn].into_iter().filter_map(lack).collect();
        if lacks.is_empty() { Ok(()) } else { Err(Error::failed(lacks.join("; ")).at("--require-vendor")) }
    }

    /// Fails if there was a fault, nothing was timed, or one of our results is wrong.
    pub fn require_success(&self) -> Result<()> {
        let mut wrong = self.problems.iter().filter_map(|problem| Some((problem, problem.our_mismatch()?)));
        match (&self.fault, wrong.next()) {
            (Some(fault), _) => Err(Error::failed(fault)),
            (_, Some((Problem { signature, shape, .. }, mismatch))) => Err(Error::failed(format!(
                "{} results are wrong, such as {signature} {shape}: {mismatch}",
                1 + wrong.count()
            ))),
            _ if self.problems.is_empty() => Err(Error::failed("nothing was timed")),
            _ => Ok(()),
        }
    }
}
