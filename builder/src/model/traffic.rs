//! The bytes that a launch's loads cost L2 and DRAM.

use kernelpack::format::weights::STRIP_ROWS;
use kernelpack_kernels::{Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Author, Constants, Workload,
    hand_set::{MASKED_EXTENT, SHORTEST_RUN_BYTES},
    hardware::{LINE_BYTES, SECTOR_BYTES},
};

/// How a kernel reads A or B.
#[derive(Clone, Copy, Debug)]
struct Operand {
    /// The tile's rows of A, or columns of B.
    extent: f64,
    k_major: bool,
    element_bytes: f64,
    /// Consecutive bytes in each row of a tile as it is stored, and the number of such rows.
    run_bytes: f64,
    runs: f64,
}

/// How a kernel reads memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reader {
    operands: [Operand; 2],
    /// TMA fetches nothing past the edge of m or n.
    skips_edges: bool,
    reusable_l2_bytes: f64,
    request_bytes: f64,
    misalignment: f64,
    /// What a byte costs of an operand whose rows overlap, relative to any other.
    gather_cost: f64,
    short_runs: f64,
    drift_loss: f64,
}

/// The tiles that are being worked on at one time.
#[derive(Clone, Copy)]
pub(super) struct Front {
    /// The tiles of one product, along m and n.
    pub grid: [f64; 2],
    pub tiles: f64,
    pub band: f64,
    /// How far apart the blocks are along k, as a share of it.
    pub drift: f64,
}

impl Reader {
    pub fn new(gpu: &GpuSpec, traits: &Traits, author: Author, constants: &Constants) -> Self {
        let [a_bytes, b_bytes] = author.operand_bytes(traits);
        let operand = |extent: u32, k_major, element_bytes: f64| {
            let (run, runs) = if k_major { (traits.block.k, extent) } else { (extent, traits.block.k) };
            Operand {
                extent: extent.into(),
                k_major,
                element_bytes,
                run_bytes: f64::from(run) * element_bytes,
                runs: runs.into(),
            }
        };
        let mut b = operand(traits.block.n, traits.layout.b_transposed(), b_bytes);
        if traits.weight_bits.is_some() {
            // The rows of a strip of quantised weights are one run.
            (b.run_bytes, b.runs) = (b.run_bytes * f64::from(STRIP_ROWS), b.runs / f64::from(STRIP_ROWS));
        }
        Self {
            operands: [operand(traits.block.m, !traits.layout.a_transposed(), a_bytes), b],
            skips_edges: traits.transfer == Transfer::Tma,
            reusable_l2_bytes: f64::from(gpu.l2_bytes) * constants.l2_share,
            request_bytes: constants.l2_request_bytes,
            misalignment: constants.misalignment,
            gather_cost: if traits.transfer == Transfer::Tma { constants.im2col_cost } else { 1.0 },
            short_runs: constants.short_runs,
            drift_loss: constants.drift_loss,
        }
    }

    /// What one block's tiles of A and of B cost L2 in a K step. A misaligned run touches one more sector and line.
    pub fn l2_step_bytes(&self, workload: &Workload) -> [f64; 2] {
        let k_bytes = self.k_bytes(workload);
        let cost = |index: usize| {
            let Operand { extent, k_major, run_bytes, runs, element_bytes } = self.operands[index];
            let inside = ([workload.m, workload.n][index] as f64).min(extent) / extent;
            let (run_bytes, runs) = match k_major {
                true if extent <= MASKED_EXTENT || self.skips_edges => (run_bytes, runs * inside),
                true => (run_bytes, runs),
                false => (run_bytes * inside, runs),
            };
            let align = f64::from(workload.align_bytes[index]).min(run_bytes);
            let touched = |unit: f64| run_bytes + (unit - align).max(0.0);
            let straddling = if align < SECTOR_BYTES.min(run_bytes) { 1.0 + self.misalignment } else { 1.0 };
            let overlaps = 2.0 * k_bytes[index] < workload.k as f64 * element_bytes;
            runs * straddling
                * if overlaps { self.gather_cost } else { 1.0 }
                * (touched(SECTOR_BYTES) + touched(LINE_BYTES) * (self.request_bytes / LINE_BYTES))
        };
        [cost(0), cost(1)]
    }

    /// The size of A and B in all.
    pub fn input_bytes(&self, workload: &Workload) -> f64 {
        let [a, b] = self.k_bytes(workload);
        (workload.m as f64 * a + workload.n as f64 * b) * workload.batch as f64
    }

    /// What a row of A, and a column of B, takes of memory: less than its length, if it overlaps with others.
    fn k_bytes(&self, workload: &Workload) -> [f64; 2] {
        [0, 1].map(|side| {
            let length = workload.k as f64 * self.operands[side].element_bytes;
            match workload.stored_bytes[side] {
                0 => length,
                bytes => {
                    length.min(bytes as f64 / ([workload.m, workload.n][side] as f64 * workload.batch as f64))
                }
            }
        })
    }

    /// What reading A and B costs DRAM over the whole launch, and the share of K steps that wait for it.
    ///
    /// The tiles of a front walk k together and share their panels. A panel is read again by a later
    /// front unless all that was read in between fits in L2.
    pub fn dram(&self, workload: &Workload, Front { grid, tiles, band, drift }: Front) -> (f64, f64) {
        let k_bytes = self.k_bytes(workload);
        let extents = [workload.m as f64, workload.n as f64];
        let columns = (tiles / band.min(grid[0])).clamp(1.0, grid[1]);
        let rows = (tiles / columns).clamp(1.0, grid[0]);
        let front_a = (rows * self.operands[0].extent).min(extents[0]) * k_bytes[0];
        let front_b = (columns * self.operands[1].extent).min(extents[1]) * k_bytes[1];
        let (front_misses, b_misses) =
            (self.misses(front_a + front_b), self.misses(front_a + extents[1] * k_bytes[1]));

        let lost = self.drift_loss * self.misses(drift * (front_a + front_b));
        let cost = |index: usize, fronts: f64, misses: f64| {
            let fresh = 1.0 + misses * (fronts - 1.0);
            let passes = fresh + lost * (grid[1 - index] - fronts);
            let Operand { k_major, run_bytes, element_bytes, .. } = self.operands[index];

            // Runs that are whole rows follow each other.
            let row_bytes = if k_major { k_bytes[index] } else { extents[index] * element_bytes };
            let shortness = if run_bytes < row_bytes {
                LINE_BYTES / 2.0 / run_bytes.max(SHORTEST_RUN_BYTES)
            } else {
                0.0
            };
            (
                extents[index] * k_bytes[index] * passes * (1.0 + self.short_runs * shortness * shortness),
                fresh / fronts,
            )
        };
        let (a, b) = (cost(0, grid[1] / columns, front_misses), cost(1, grid[0] / rows, b_misses));
        ((a.0 + b.0) * workload.batch as f64, a.1.max(b.1))
    }

    /// The share of a working set that is gone from L2 when it is needed again.
    pub fn misses(&self, bytes: f64) -> f64 {
        let squared = bytes * bytes;
        squared / (squared + self.reusable_l2_bytes * self.reusable_l2_bytes)
    }
}
