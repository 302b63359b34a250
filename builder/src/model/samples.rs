//! Launches to put to the model, with their timings where known, and how well it does on them.

use std::{collections::BTreeMap, fmt};

use kernelpack::{Activation, DType, Layout};
use kernelpack_kernels::{Schedule, Tile, Traits};
use kernelpack_profiles::GpuSpec;
use serde::Serialize;

use super::{Author, Constants, KernelCost, Workload, hand_set::triton::BAND, triton::TritonKernel};
use crate::{
    Result,
    input::table::{self, Column, TIME_COLUMN, Table},
};

/// One launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// An index into `kernels`.
    kernel: usize,
    /// Launches with the same number compete for the same problem.
    pub problem: usize,
    workload: Workload,
    schedule: Schedule,
    pub time_ms: Option<f64>,
}

/// Launches on one GPU, timed in one way.
#[derive(Clone, Debug)]
pub struct Samples {
    gpu: GpuSpec,
    kernels: Vec<(Traits, Author)>,
    problems: BTreeMap<(DType, Layout, Workload), usize>,
    pub(super) samples: Vec<Sample>,
}

/// How estimates compare with timings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Accuracy {
    /// Problems with at least one timing.
    pub problems: usize,
    /// The geometric mean over problems of the time of the model's first choice over the best time.
    pub regret: f64,
    /// The largest such ratio.
    pub worst_regret: f64,
    /// The median over launches of `|estimate / time - 1|`.
    pub median_error: f64,
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { problems, regret, worst_regret, median_error } = self;
        let percent = median_error * 100.0;
        write!(
            f,
            "regret {regret:.4} (worst {worst_regret:.2}) on {problems} problems, median error {percent:.1}%"
        )
    }
}

impl Samples {
    /// The columns that [`Samples::from_table`] needs.
    pub const COLUMNS: [&str; 8] = ["m", "n", "k", "block_m", "block_n", "block_k", "stages", "warps"];

    pub(crate) fn new(gpu: GpuSpec) -> Self {
        Self { gpu, kernels: Vec::new(), problems: BTreeMap::new(), samples: Vec::new() }
    }

    /// Adds one of the builder's own kernels, and returns its number.
    pub(crate) fn add_kernel(&mut self, traits: Traits) -> usize {
        self.kernels.push((traits, Author::Ours));
        self.kernels.len() - 1
    }

    /// Adds a launch. Its time is `None` if it failed or is unknown.
    pub(crate) fn push(
        &mut self,
        kernel: usize,
        workload: Workload,
        schedule: Schedule,
        time_ms: Option<f64>,
    ) {
        let (next, Traits { dtype, layout, .. }) = (self.problems.len(), self.kernels[kernel].0);
        let problem = *self.problems.entry((dtype, layout, workload)).or_insert(next);
        self.samples.push(Sample { kernel, problem, workload, schedule, time_ms });
    }

    /// One launch for each row of a table of Triton's matrix products on dense operands.
    ///
    /// Besides [`Samples::COLUMNS`] it may have `dtype` (else f16), `layout` or `trans_a` and `trans_b`
    /// (else `NN`), `batch`, `split_k`, `group_m` and `time_ms`. A column such as `eff_block_m`, which
    /// says what really ran, takes the place of `block_m`.
    pub fn from_table(table: &Table, gpu: GpuSpec) -> Result<Self> {
        let columns = Columns::find(table)?;
        let mut samples = Self::new(gpu);
        let mut known = BTreeMap::new();
        for row in 0..table.len() {
            let (triton, workload, schedule) = columns.launch(table, row)?;
            let kernel = *known.entry(triton).or_insert_with(|| {
                samples.kernels.push((triton.traits(&samples.gpu), triton.author()));
                samples.kernels.len() - 1
            });
            let time_ms = columns.time.map(|column| table.time_ms(row, column)).transpose()?.flatten();
            samples.push(kernel, workload, schedule, time_ms);
        }
        Ok(samples)
    }

    /// The modelled time of each launch, or `None` where its kernel cannot run.
    pub fn estimates_ms(&self, constants: &Constants) -> Vec<Option<f64>> {
        let costs: Vec<_> = self
            .kernels
            .iter()
            .map(|(traits, author)| KernelCost::with_author(&self.gpu, traits, *author, constants))
            .collect();
        let estimate =
            |s: &Sample| costs[s.kernel].as_ref().map(|cost| cost.estimate_ms(&s.workload, s.schedule));
        self.samples.iter().map(estimate).collect()
    }

    /// `None` without any timing.
    pub fn accuracy(&self, constants: &Constants) -> Option<Accuracy> {
        let mut errors = Vec::new();
        // For each problem: the least estimate, the time that goes with it, and the least time.
        let mut choices = BTreeMap::<usize, [f64; 3]>::new();
        for (sample, estimate) in self.samples.iter().zip(self.estimates_ms(constants)) {
            let (Some(time), estimate) = (sample.time_ms, estimate.unwrap_or(f64::INFINITY)) else {
                continue;
            };
            errors.push((estimate / time - 1.0).abs());
            let [least, chosen, best] = choices.entry(sample.problem).or_insert([estimate, time, time]);
            if estimate < *least {
                (*least, *chosen) = (estimate, time);
            }
            *best = best.min(time);
        }
        errors.sort_by(f64::total_cmp);
        let regrets = choices.values().map(|[_, chosen, best]| chosen / best);
        Some(Accuracy {
            median_error: *errors.get(errors.len() / 2)?,
            problems: choices.len(),
            regret: libm::exp(regrets.clone().map(libm::log).sum::<f64>() / choices.len() as f64),
            worst_regret: regrets.fold(1.0, f64::max),
        })
    }

    /// The launches that `keep` accepts, by their problem's sizes. A problem's launches lie together.
    pub(super) fn filtered(&self, keep: impl Fn(&Workload) -> bool) -> Self {
        let mut filtered = self.clone();
        let runs: Vec<_> = self.estimates_ms(&Constants::default()).iter().map(Option::is_some).collect();
        let usable = self
            .samples
            .iter()
            .zip(runs)
            .filter(|(s, runs)| *runs && s.time_ms.is_some() && keep(&s.workload));
        filtered.samples = usable.map(|(sample, _)| *sample).collect();
        filtered.samples.sort_by_key(|sample| sample.problem);
        filtered
    }
}

struct Columns {
    sizes: [Column; 3],
    /// The block's m, n and k, the stages and the warps.
    config: [Column; 5],
    dtype: Option<Column>,
    layout: table::LayoutColumns,
    batch: Option<Column>,
    splits: Option<Column>,
    band: Option<Column>,
    time: Option<Column>,
}

impl Columns {
    fn find(table: &Table) -> Result<Self> {
        let effective =
            |name: &str| table.column(&format!("eff_{name}")).map_or_else(|| table.require(name), Ok);
        let [m, n, k, block_m, block_n, block_k, stages, warps] = Samples::COLUMNS.map(effective);
        let mut columns = table::Columns::of(table);
        Ok(Self {
            sizes: [m?, n?, k?],
            config: [block_m?, block_n?, block_k?, stages?, warps?],
            dtype: columns.optional("dtype")?,
            layout: columns.layout()?,
            batch: columns.optional("batch")?,
            splits: columns.optional("split_k")?,
            band: columns.optional("group_m")?,
            time: table.column(TIME_COLUMN),
        })
    }

    fn launch(&self, table: &Table, row: usize) -> Result<(TritonKernel, Workload, Schedule)> {
        let count = |column: Column, most: u64| match table.integer(row, column)? {
            count if (1..=most).contains(&count) => Ok(count),
            count => Err(table.error(row, column, format_args!("{count} is not from 1 to {most}"))),
        };
        let optional =
            |column: Option<Column>, default| column.map_or(Ok(default), |column| count(column, 1 << 31));
        let [m, n, k] = self.sizes.map(|column| count(column, 1 << 40));
        let (m, n, k, batch) = (m?, n?, k?, optional(self.batch, 1)?);
        let [block_m, block_n, block_k, stages, warps] =
            self.config.map(|column| count(column, 2048).map(|count| count as u32));
        let block = Tile { m: block_m?, n: block_n?, k: block_k? };
        let ((dtype, byte_b), layout) =
            (self.types(table, row)?, self.layout.read(table, row)?.unwrap_or(Layout::NN));

        let out_bytes = dtype.outputs().first().unwrap_or(&dtype).bytes();
        let align = |elements: u64, bytes: u32| 1 << (elements * u64::from(bytes)).trailing_zeros().min(7);
        let align_a = align(if layout.a_transposed() { m } else { k }, dtype.bytes());
        let align_b =
            align(if layout.b_transposed() { k } else { n }, if byte_b { 1 } else { dtype.bytes() });
        let workload = Workload {
            m,
            n,
            k,
            batch,
            align_bytes: [align_a, align_b, align(n, out_bytes)],
            out_bytes,
            activation: Activation::Identity,
            stored_bytes: [0; 2],
        };

        let tiles =
            m.div_ceil(block.m.into()).saturating_mul(n.div_ceil(block.n.into())).saturating_mul(batch);
        let (splits, band) = (optional(self.splits, 1)?, optional(self.band, BAND)?);
        let (whole_tiles, split_tiles) = if splits > 1 { (0, tiles) } else { (tiles, 0) };
        let align_bytes = [align_a.min(16), align_b.min(16)];
        // A loop of one step is no loop to Triton, and gets a single buffer.
        let stages = if k <= block.k.into() { 1 } else { stages?.min(16) };
        let kernel = TritonKernel { dtype, byte_b, layout, block, stages, warps: warps?, align_bytes };
        Ok((kernel, workload, Schedule { whole_tiles, split_tiles, splits, band, in_clusters: false }))
    }

    /// The type of A, and whether B is in bytes instead, as in `f16xi8`.
    fn types(&self, table: &Table, row: usize) -> Result<(DType, bool)> {
        let Some(column) = self.dtype else { return Ok((DType::F16, false)) };
        let text = table.text(row, column).to_lowercase();
        let wide = ["xi8", "xu8", "xs8"].iter().find_map(|suffix| text.strip_suffix(suffix));
        Ok((wide.unwrap_or(&text).parse().map_err(|cause| table.error(row, column, cause))?, wide.is_some()))
    }
}
