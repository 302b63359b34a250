//! From one block's costs to the time of a launch: waves, memory bandwidth and split-K.

use kernelpack_kernels::{Schedule, Tile, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Author, Constants, Workload,
    block::BlockCost,
    hand_set::{self, LAUNCH_US, REDUCTION_LOADS, SECOND_LAUNCH_US, ours},
    hardware::{VECTOR_BYTES, WARP},
    machine, overlap,
    traffic::{Front, Reader},
};

/// What a launch takes beyond its own estimate when it must wait for another.
pub(crate) const FURTHER_LAUNCH_MS: f64 = (SECOND_LAUNCH_US - LAUNCH_US) * 1e-3;

/// All that the model knows about one kernel on one GPU. Times are kept in cycles.
#[derive(Clone, Copy, Debug)]
pub struct KernelCost {
    tile: Tile,
    block: BlockCost,
    reader: Reader,
    resident: u64,
    multiprocessors: u64,
    persistent: bool,
    /// The wait for the first instructions and the first tile, and the last block's idle end.
    start: f64,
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

/// How memory feeds the blocks of a launch.
struct Feed {
    in_flight: f64,
    /// The idle time of a K step that waits for its tile.
    step_idle: f64,
    /// The idle time between one block's last product and its successor's first, spread over all blocks.
    changeover: f64,
    step_l2_bytes: f64,
    tile_dram_bytes: f64,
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
        Self::with_author(gpu, traits, Author::Ours, constants)
    }

    pub(super) fn with_author(
        gpu: &GpuSpec,
        traits: &Traits,
        author: Author,
        constants: &Constants,
    ) -> Option<Self> {
        let resident = machine::resident_blocks(gpu, traits)?;
        let rate = machine::math_rate(gpu, traits.math, traits.dtype)?;
        let block_cost = BlockCost::new(gpu, traits, author, constants)?;
        let multiprocessors = f64::from(gpu.multiprocessors);
        let cycles_per_ns = f64::from(gpu.clock_mhz) * 1e-3;
        let [l2_latency, dram_latency] =
            [constants.l2_latency_ns, constants.dram_latency_ns].map(|ns| ns * cycles_per_ns);
        let fetches = match traits.transfer {
            Transfer::Staged | Transfer::Async => 1.0,
            Transfer::Tma => ours::TMA_FIRST_ROUND_TRIPS,
        };
        let l2_bytes_per_cycle = constants.l2_bytes_per_cycle * machine::l2_width(gpu, resident);
        let least_cycles_per_byte = cycles_per_ns / f64::from(gpu.dram_gb_per_s);
        Some(Self {
            tile: traits.block,
            block: block_cost,
            reader: Reader::new(gpu, traits, author, constants),
            resident: resident.into(),
            multiprocessors: gpu.multiprocessors.into(),
            persistent: traits.persistent,
            start: fetches * (l2_latency + dram_latency) + block_cost.ends_idle + block_cost.first_fetch,
            accumulator_bytes: traits.dtype.accumulator().bytes().into(),
            cycles_per_energy: machine::power_slowdown(gpu, traits.math) * constants.math_power
                / multiprocessors,
            l2_latency,
            dram_latency,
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
        let Schedule { whole_tiles, split_tiles, splits, .. } = schedule;
        let tiles = whole_tiles as f64 + split_tiles as f64;
        if tiles == 0.0 || outputs(workload) == 0.0 {
            return 0.0;
        }
        let steps = workload.k.div_ceil(self.tile.k.into());
        let feed = self.feed(workload, schedule, steps.max(1) as f64);

        let tile_outputs = outputs(workload) / tiles;
        let out_bytes = tile_outputs * f64::from(workload.out_bytes);
        let vector_bytes = workload.align_bytes[2].clamp(1, VECTOR_BYTES).max(workload.out_bytes).into();
        let output = Store { bytes: out_bytes, vector_bytes, dram_bytes: out_bytes };
        let mut cycles = self.start + feed.step_l2_bytes * self.cycles_per_port_byte;
        if whole_tiles > 0 {
            cycles += self.waves(whole_tiles, self.demand(&feed, steps as f64, 1.0, output));
        }
        if split_tiles > 0 {
            let (blocks, splits) = (split_tiles.saturating_mul(splits.max(1)), splits.max(1));
            let bytes = tile_outputs * self.accumulator_bytes;
            let dram_bytes = bytes * self.reader.misses(bytes * blocks as f64);
            let partial = Store { bytes, vector_bytes: VECTOR_BYTES.into(), dram_bytes };
            cycles +=
                self.waves(blocks, self.demand(&feed, steps.div_ceil(splits) as f64, splits as f64, partial));
            cycles += self.reduction(split_tiles as f64, splits as f64, partial, output);
        }
        cycles
    }

    fn feed(&self, workload: &Workload, schedule: Schedule, steps: f64) -> Feed {
        let Schedule { whole_tiles, split_tiles, splits, band } = schedule;
        let (whole_tiles, split_tiles, splits) =
            (whole_tiles as f64, split_tiles as f64, splits.max(1) as f64);
        let (blocks, capacity) =
            (whole_tiles + split_tiles * splits, (self.resident * self.multiprocessors) as f64);
        let resident = (blocks / self.multiprocessors as f64).clamp(1.0, self.resident as f64);
        let waves = (blocks / capacity).max(1.0);
        // Blocks start in step. They fall out of it with each wave, and more so where they share a multiprocessor.
        let crowding = resident.min(hand_set::DRIFT_MOST_BLOCKS) - hand_set::DRIFT_BLOCKS_OFFSET;
        let disorder = crowding * waves.min(hand_set::DRIFT_MOST_WAVES).sqrt().sqrt();
        let front = Front {
            grid: [
                workload.m.div_ceil(self.tile.m.into()) as f64,
                workload.n.div_ceil(self.tile.n.into()) as f64,
            ],
            tiles: capacity,
            band: band.max(1) as f64,
            drift: disorder * self.constants.drift,
        };
        let (dram_bytes, miss_share) = self.reader.dram(workload, front);
        // The ragged end of k is masked, and fetches nothing.
        let step_l2_bytes =
            self.reader.l2_step_bytes(workload) * workload.k as f64 / (steps * f64::from(self.tile.k));

        let block = &self.block;
        let latency =
            self.l2_latency + self.dram_latency * miss_share + step_l2_bytes * self.cycles_per_port_byte;
        let in_flight = block.in_flight.min(block.most_in_flight / resident);
        let arrival = (latency + block.copy_delay) / in_flight;
        // A persistent block has its next tile on the way during an epilogue.
        let changeover = if self.persistent { block.ends_idle } else { block.ends_idle + latency };
        Feed {
            in_flight,
            step_idle: overlap(block.step_alone, arrival, self.constants.latency_leak) - block.step_busy,
            changeover: changeover * (1.0 - 1.0 / waves),
            step_l2_bytes,
            tile_dram_bytes: dram_bytes / (whole_tiles + split_tiles),
        }
    }

    /// The demand of a block that sums one of a tile's `parts`, in `steps` K steps.
    fn demand(&self, feed: &Feed, steps: f64, parts: f64, store: Store) -> Demand {
        let block = &self.block;
        // The tiles that the prologue asked for arrive together with the first.
        let waiting = (steps - feed.in_flight).max(0.0);
        let loop_idle = waiting * feed.step_idle + (steps - waiting) * (block.step_alone - block.step_busy);
        let store_instructions = store.bytes / (store.vector_bytes * f64::from(WARP));
        let (l2_bytes, dram_bytes) = (steps * feed.step_l2_bytes, feed.tile_dram_bytes / parts);
        let traffic_energy = (l2_bytes + hand_set::DRAM_ENERGY * dram_bytes) * self.constants.l2_byte_energy;
        Demand {
            busy: steps * block.step_busy + block.ends_busy + store_instructions * hand_set::STORE_CYCLES,
            idle: loop_idle + feed.changeover + store.bytes * self.cycles_per_port_byte,
            energy: steps * block.step_energy + traffic_energy,
            l2_bytes: l2_bytes + store.bytes,
            dram_bytes: dram_bytes + store.dram_bytes,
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
        let work = overlap(work, blocks * demand.energy * self.cycles_per_energy, hand_set::POWER_LEAK);
        let l2 =
            demand.l2_bytes * (blocks * self.cycles_per_l2_byte).max(resident * self.cycles_per_port_byte);
        let dram = blocks * demand.dram_bytes * self.cycles_per_dram_byte;
        overlap(work, overlap(l2, dram, memory_leak), memory_leak)
    }

    /// The second launch of split-K: it reads all parts back, and adds them in order.
    fn reduction(&self, tiles: f64, splits: f64, partial: Store, output: Store) -> f64 {
        let l2 = tiles * (splits * partial.bytes + output.bytes) * self.cycles_per_l2_byte;
        let dram = tiles * (splits * partial.dram_bytes + output.dram_bytes) * self.cycles_per_dram_byte;
        let chain = (hand_set::REDUCTION_ROUND_TRIPS + splits / REDUCTION_LOADS) * self.l2_latency
            + splits.min(REDUCTION_LOADS) * hand_set::REDUCTION_PART_CYCLES;
        SECOND_LAUNCH_US * self.cycles_per_us + chain + l2.max(dram)
    }
}

fn outputs(workload: &Workload) -> f64 {
    workload.m as f64 * workload.n as f64 * workload.batch as f64
}
