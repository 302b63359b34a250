//! From one block's costs to the time of a launch: waves, memory bandwidth and split-K.

use kernelpack_kernels::{Schedule, Tile, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Constants, Quirks, Workload,
    block::BlockCost,
    machine::{self, WARP},
    overlap,
    traffic::{Front, Reader},
};

/// The time of an empty launch on a busy stream. The shortest cuBLAS calls take 1.7 to 2.5 µs.
const LAUNCH_US: f64 = 1.5;
/// The gap between two dependent launches on one stream, with the second one's start and end.
const SECOND_LAUNCH_US: f64 = 2.0;
/// The clock starts to fall before a kernel as a whole reaches the power limit.
const POWER_LEAK: f64 = 0.05;
/// The energy of a byte from DRAM, relative to one from L2.
const DRAM_ENERGY: f64 = 4.0;
/// The parts of one element that the reduction has in flight.
const REDUCTION_LOADS: f64 = 64.0;
/// Cycles to add one part, with a share of passing it through shared memory.
const REDUCTION_PART_CYCLES: f64 = 10.0;
/// A multiprocessor's cycles for one warp's store, with its address and bounds.
const STORE_CYCLES: f64 = 3.0;

/// All that the model knows about one kernel on one GPU. Times are kept in cycles.
#[derive(Clone, Copy, Debug)]
pub struct KernelCost {
    tile: Tile,
    block: BlockCost,
    reader: Reader,
    resident: u64,
    multiprocessors: u64,
    persistent: bool,
    uses_tensor_maps: bool,
    accumulator_bytes: f64,
    /// The time in which the power limit supplies a unit of a block's energy.
    cycles_per_energy: f64,
    l2_latency: f64,
    dram_latency: f64,
    cycles_per_port_byte: f64,
    cycles_per_l2_byte: f64,
    cycles_per_dram_byte: f64,
    /// The roofline: what the datasheet allows.
    least_cycles_per_product: f64,
    least_cycles_per_byte: f64,
    cycles_per_us: f64,
    constants: Constants,
}

/// What one block of a launch costs, in cycles of each resource.
#[derive(Clone, Copy)]
struct Demand {
    busy: f64,
    idle: f64,
    energy: f64,
    l2_bytes: f64,
    dram_bytes: f64,
}

/// What all the blocks of a launch have in common.
struct Shared {
    /// The idle time of a K step that waits for its tile.
    step_idle: f64,
    /// The idle time between one block's last product and its successor's first.
    changeover: f64,
    step_l2_bytes: f64,
    step_dram_bytes: f64,
}

/// How a block's sums leave it.
#[derive(Clone, Copy)]
struct Store {
    bytes: f64,
    vector_bytes: f64,
    dram_bytes: f64,
}

impl KernelCost {
    /// `None` if the kernel cannot run on this GPU: it lacks an instruction, or a block does not fit.
    pub fn new(gpu: &GpuSpec, traits: &Traits, constants: &Constants) -> Option<Self> {
        Self::with_quirks(gpu, traits, Quirks::default(), constants)
    }

    pub(super) fn with_quirks(
        gpu: &GpuSpec,
        traits: &Traits,
        quirks: Quirks,
        constants: &Constants,
    ) -> Option<Self> {
        let Traits { block, warps, stages, load_bytes: [load_a, load_b], .. } = *traits;
        let first_sm = match traits.transfer {
            Transfer::Staged => 0,
            Transfer::Async => 80,
            Transfer::Tma => 90,
        };
        let counts = [block.m, block.n, block.k, warps.m, warps.n, warps.k, stages, load_a, load_b];
        if gpu.sm() < first_sm || counts.contains(&0) {
            return None;
        }
        let rate = machine::math_rate(gpu, traits.math, traits.dtype)?;
        let resident = machine::resident_blocks(gpu, traits)?;
        let block_cost = BlockCost::new(gpu, traits, quirks, rate, resident, constants);
        let (multiprocessors, cycles_per_ns) =
            (f64::from(gpu.multiprocessors), f64::from(gpu.clock_mhz) * 1e-3);
        let l2_bytes_per_cycle = constants.l2_bytes_per_cycle * machine::l2_width(gpu, resident);
        let least_cycles_per_byte = cycles_per_ns / f64::from(gpu.dram_gb_per_s);
        Some(Self {
            tile: block,
            block: block_cost,
            reader: Reader::new(gpu, traits, quirks, constants),
            resident: resident.into(),
            multiprocessors: gpu.multiprocessors.into(),
            persistent: traits.persistent,
            uses_tensor_maps: traits.transfer == Transfer::Tma,
            accumulator_bytes: traits.dtype.accumulator().bytes().into(),
            cycles_per_energy: machine::power_slowdown(gpu, traits.math) * constants.math_power
                / multiprocessors,
            l2_latency: constants.l2_latency_ns * cycles_per_ns,
            dram_latency: constants.dram_latency_ns * cycles_per_ns,
            cycles_per_port_byte: 1.0 / constants.port_bytes_per_cycle.max(l2_bytes_per_cycle),
            cycles_per_l2_byte: 1.0 / (l2_bytes_per_cycle * multiprocessors),
            cycles_per_dram_byte: least_cycles_per_byte / constants.dram_efficiency,
            least_cycles_per_product: 1.0 / (rate * multiprocessors),
            least_cycles_per_byte,
            cycles_per_us: gpu.clock_mhz.into(),
            constants: *constants,
        })
    }

    /// The blocks that one multiprocessor holds at once.
    pub fn resident_blocks(&self) -> u32 {
        self.resident as u32
    }

    /// The modelled time of one call, from a cold L2. Never below [`KernelCost::roofline_ms`].
    pub fn estimate_ms(&self, workload: &Workload, schedule: Schedule) -> f64 {
        let cycles = self.cycles(workload, schedule).max(self.roofline_cycles(workload));
        (LAUNCH_US + cycles / self.cycles_per_us) * 1e-3
    }

    /// The time that this kernel's math instruction and DRAM need at their peaks, whichever is longer.
    pub fn roofline_ms(&self, workload: &Workload) -> f64 {
        self.roofline_cycles(workload) / self.cycles_per_us * 1e-3
    }

    fn roofline_cycles(&self, workload: &Workload) -> f64 {
        let outputs = outputs(workload);
        let bytes = self.reader.input_bytes(workload) + outputs * f64::from(workload.out_bytes);
        (outputs * workload.k as f64 * self.least_cycles_per_product).max(bytes * self.least_cycles_per_byte)
    }

    fn cycles(&self, workload: &Workload, schedule: Schedule) -> f64 {
        let Schedule { whole_tiles, split_tiles, .. } = schedule;
        let tiles = whole_tiles as f64 + split_tiles as f64;
        if tiles == 0.0 || outputs(workload) == 0.0 {
            return 0.0;
        }
        let steps = workload.k.div_ceil(self.tile.k.into());
        let splits = schedule.splits.max(1);
        let split_blocks = split_tiles.saturating_mul(splits);
        let shared = self.shared(
            workload,
            schedule,
            tiles * steps.max(1) as f64,
            whole_tiles.saturating_add(split_blocks),
        );

        let tile_outputs = outputs(workload) / tiles;
        let out_bytes = tile_outputs * f64::from(workload.out_bytes);
        let vector_bytes = workload.align_bytes[2].clamp(1, 16).max(workload.out_bytes).into();
        let output = Store { bytes: out_bytes, vector_bytes, dram_bytes: out_bytes };
        // A tensor map is itself fetched from memory before the first tile can be.
        let fetches = if self.uses_tensor_maps { 2.0 } else { 1.0 };
        let first_tile = fetches * (self.l2_latency + self.dram_latency)
            + shared.step_l2_bytes * self.cycles_per_port_byte;
        let mut cycles = first_tile + self.block.ends_idle + self.block.first_fetch;
        if whole_tiles > 0 {
            cycles += self.waves(whole_tiles, self.demand(&shared, steps as f64, output));
        }
        if split_tiles > 0 {
            let bytes = tile_outputs * self.accumulator_bytes;
            let misses = self.reader.misses(bytes * split_blocks as f64);
            let partial = Store { bytes, vector_bytes: 16.0, dram_bytes: bytes * misses };
            // Parts beyond the last K step read nothing, so the others carry all of the traffic.
            let part_steps = steps.div_ceil(splits) as f64;
            let shared = Shared {
                step_dram_bytes: shared.step_dram_bytes * steps as f64
                    / (part_steps * splits as f64).max(1.0),
                ..shared
            };
            cycles += self.waves(split_blocks, self.demand(&shared, part_steps, partial));
            cycles += self.reduction(split_tiles as f64, splits as f64, partial, output);
        }
        cycles
    }

    fn shared(&self, workload: &Workload, schedule: Schedule, all_steps: f64, blocks: u64) -> Shared {
        let capacity = self.resident * self.multiprocessors;
        let grid = [workload.m.div_ceil(self.tile.m.into()), workload.n.div_ceil(self.tile.n.into())];
        let parts = if schedule.whole_tiles == 0 { schedule.splits.max(1) } else { 1 };
        let first_front = (capacity as f64 / blocks as f64).min(1.0);
        // Blocks start in step, and stay so unless they compete for a multiprocessor.
        let disorder =
            (self.resident.min(3) as f64 - 0.7) * first_front.max(1.0 / 256.0).sqrt().sqrt().recip();
        let front = Front {
            drift: disorder * self.constants.drift,
            grid: grid.map(|tiles| tiles as f64),
            tiles: capacity as f64 / parts as f64,
            band: schedule.band.max(1) as f64,
        };
        let (dram_bytes, miss_share) = self.reader.dram(workload, front);
        let step_dram_bytes = dram_bytes / all_steps;
        let step_l2_bytes = self.reader.l2_step_bytes(workload);

        let latency =
            self.l2_latency + self.dram_latency * miss_share + step_l2_bytes * self.cycles_per_port_byte;
        let arrival = (latency + self.block.copy_delay) / self.block.in_flight;
        let step_idle =
            overlap(self.block.step_alone, arrival, self.constants.latency_leak) - self.block.step_busy;
        // A persistent block has its next tile on the way during an epilogue.
        let changeover = if self.persistent { self.block.ends_idle } else { self.block.ends_idle + latency };
        Shared { step_idle, changeover: changeover * (1.0 - first_front), step_l2_bytes, step_dram_bytes }
    }

    fn demand(&self, shared: &Shared, steps: f64, store: Store) -> Demand {
        let block = &self.block;
        // The tiles that the prologue asked for arrive together with the first.
        let waiting_steps = (steps - block.in_flight).max(0.0);
        let loop_idle =
            waiting_steps * shared.step_idle + (steps - waiting_steps) * (block.step_alone - block.step_busy);
        let store_instructions = store.bytes / (store.vector_bytes * f64::from(WARP));

        Demand {
            busy: steps * block.step_busy + block.ends_busy + store_instructions * STORE_CYCLES,
            idle: loop_idle + shared.changeover + store.bytes * self.cycles_per_port_byte,
            energy: steps
                * (block.step_energy
                    + (shared.step_l2_bytes + DRAM_ENERGY * shared.step_dram_bytes)
                        * self.constants.l2_byte_energy),
            l2_bytes: steps * shared.step_l2_bytes + store.bytes,
            dram_bytes: steps * shared.step_dram_bytes + store.dram_bytes,
        }
    }

    fn waves(&self, blocks: u64, demand: Demand) -> f64 {
        let capacity = self.resident * self.multiprocessors;
        let (full, rest) = (blocks / capacity, blocks % capacity);
        // Both are worked out even if one is empty: side by side they take no longer than one.
        let waves = [(capacity, self.resident), (rest, rest.div_ceil(self.multiprocessors))];
        let [full_wave, last_wave] =
            waves.map(|(blocks, resident)| self.wave(blocks as f64, resident as f64, demand));
        full as f64 * full_wave + if rest > 0 { last_wave } else { 0.0 }
    }

    /// The time of `blocks` that run together, with `resident` of them on the busiest multiprocessor.
    #[inline]
    fn wave(&self, blocks: f64, resident: f64, demand: Demand) -> f64 {
        let Constants { block_leak, memory_leak, .. } = self.constants;
        let others = (resident - 1.0) * demand.busy;
        let work = demand.busy + overlap(demand.idle, others, block_leak);
        let work = overlap(work, blocks * demand.energy * self.cycles_per_energy, POWER_LEAK);
        let l2 =
            demand.l2_bytes * (blocks * self.cycles_per_l2_byte).max(resident * self.cycles_per_port_byte);
        let dram = blocks * demand.dram_bytes * self.cycles_per_dram_byte;
        overlap(work, overlap(l2, dram, memory_leak), memory_leak)
    }

    /// The second launch of split-K: it reads all parts back, and adds them in order.
    fn reduction(&self, tiles: f64, splits: f64, partial: Store, output: Store) -> f64 {
        let l2 = tiles * (splits * partial.bytes + output.bytes) * self.cycles_per_l2_byte;
        let dram = tiles * (splits * partial.dram_bytes + output.dram_bytes) * self.cycles_per_dram_byte;
        let chain = (2.0 + splits / REDUCTION_LOADS) * self.l2_latency
            + splits.min(REDUCTION_LOADS) * REDUCTION_PART_CYCLES;
        SECOND_LAUNCH_US * self.cycles_per_us + chain + l2.max(dram)
    }
}

fn outputs(workload: &Workload) -> f64 {
    workload.m as f64 * workload.n as f64 * workload.batch as f64
}
