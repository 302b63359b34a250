//! From one block's costs to the time of a launch: waves, memory bandwidth and split-K.

use kernelpack_kernels::{Math, Schedule, Tile, Traits, Transfer};
use kernelpack_profiles::GpuSpec;

use super::{
    Author, Constants, Workload,
    block::{BlockCost, Ends},
    hand_set::{self, LAUNCH_US, SECOND_LAUNCH_US, ours},
    hardware::{LINE_BYTES, VECTOR_BYTES, WARP},
    machine, overlap,
    reduction::Partial,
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
    /// Whether the next tile is multiplied during an epilogue.
    takes_turns: bool,
    /// The blocks that one fetch of A, and of B, serves.
    sharers: [f64; 2],
    /// Those among which such a tile is divided, so that less of it comes to each.
    holders: [f64; 2],
    /// What a stage's way back to its producers adds to the latency of its next tile.
    release_latency: f64,
    /// The outputs of a tile that TMA still stores while the warps go on.
    buffered_bytes: f64,
    /// Of one such byte, relative to one in a whole line.
    store_cost: f64,
    /// The wait for the first instructions and the first tile.
    start: f64,
    launch_us: f64,
    partial: Partial,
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
    /// Into or out of its multiprocessor, and what it asks of L2 itself. Multicast makes the second less.
    port_bytes: f64,
    l2_bytes: f64,
    dram_bytes: f64,
}

/// How memory feeds the blocks of a launch.
struct Feed {
    in_flight: f64,
    /// The idle time of a K step that waits for its tile.
    step_idle: f64,
    ends: Ends,
    /// The idle time between one block's last product and its successor's first.
    changeover: f64,
    /// The share of all blocks that have a successor.
    followed: f64,
    step_port_bytes: f64,
    step_l2_bytes: f64,
    tile_dram_bytes: f64,
}

/// How a block's sums leave it.
#[derive(Clone, Copy)]
struct Store {
    bytes: f64,
    /// Those that the threads store themselves, and those that they wait for.
    by_threads: f64,
    awaited: f64,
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
        let constants = &constants.for_transfer(traits.transfer);
        let resident = machine::resident_blocks(gpu, traits)?;
        let rate = machine::math_rate(gpu, traits.math, traits.dtype)?;
        let block_cost = BlockCost::new(gpu, traits, author, constants)?;
        let multiprocessors = f64::from(gpu.multiprocessors);
        let cycles_per_ns = f64::from(gpu.clock_mhz) * 1e-3;
        let [l2_latency, dram_latency] =
            [constants.l2_latency_ns, constants.dram_latency_ns].map(|ns| ns * cycles_per_ns);
        let fetches = match traits.transfer {
            Transfer::Staged | Transfer::Async => 1.0,
            Transfer::Tma => ours::TMA_FIRST_ROUND_TRIPS - f64::from(traits.is_dependent),
        };
        let release_latency = if traits.cluster == [1, 1] { 0.0 } else { hand_set::CLUSTER_LATENCY_CYCLES };
        let warps = f64::from(traits.warps.m * traits.warps.n);
        let row_bytes = traits.block.n / traits.warps.n
            * traits.dtype.outputs().first().map_or(4, |output| output.bytes());
        let stores_whole_lines = row_bytes.is_multiple_of(LINE_BYTES as u32);
        let l2_bytes_per_cycle = constants.l2_bytes_per_cycle * machine::l2_width(gpu, resident);
        let least_cycles_per_byte = cycles_per_ns / f64::from(gpu.dram_gb_per_s);
        Some(Self {
            tile: traits.block,
            block: block_cost,
            reader: Reader::new(gpu, traits, author, constants),
            resident: resident.into(),
            multiprocessors: gpu.multiprocessors.into(),
            persistent: traits.persistent,
            takes_turns: traits.consumers > 1 || traits.math == Math::Tcgen05,
            holders: traits.holders().map(f64::from),
            sharers: [traits.cluster[1], traits.cluster[0]].map(f64::from),
            release_latency,
            buffered_bytes: if traits.transfer == Transfer::Tma {
                warps * ours::STORE_BUFFER_BYTES
            } else {
                0.0
            },
            // A cluster meets before its first load, and before it ends.
            start: fetches * (l2_latency + dram_latency) + block_cost.first_fetch + 2.0 * release_latency,
            launch_us: if traits.is_dependent { constants.dependent_launch_us } else { LAUNCH_US },
            store_cost: if stores_whole_lines { 1.0 } else { constants.narrow_store_cost },
            partial: Partial::new(traits, constants),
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
        (self.launch_us + cycles / self.cycles_per_us) * 1e-3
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
        let Schedule { whole_tiles, split_tiles, splits, in_clusters, .. } = schedule;
        let tiles = whole_tiles as f64 + split_tiles as f64;
        if tiles == 0.0 || outputs(workload) == 0.0 {
            return 0.0;
        }
        let steps = workload.k.div_ceil(self.tile.k.into());
        let feed = self.feed(workload, schedule, steps.max(1) as f64);

        let bytes = outputs(workload) / tiles * f64::from(workload.out_bytes);
        let buffered = if is_ragged(workload) { 0.0 } else { self.buffered_bytes };
        let by_threads = if buffered > 0.0 { 0.0 } else { bytes };
        let cost = if buffered > 0.0 { self.store_cost } else { 1.0 };
        let awaited = (bytes - buffered.min(bytes) * feed.followed) * cost;
        let output = Store { bytes: bytes * cost, by_threads, awaited, dram_bytes: bytes };
        // The last block's idle end is in no changeover.
        let mut cycles = self.start + feed.ends.idle + feed.step_port_bytes * self.cycles_per_port_byte;
        if whole_tiles > 0 {
            cycles += self.waves(whole_tiles, 1, self.demand(&feed, steps as f64, 1.0, output));
        }
        if split_tiles > 0 {
            let (blocks, splits) = (split_tiles.saturating_mul(splits.max(1)), splits.max(1));
            let part = |store| self.demand(&feed, steps.div_ceil(splits) as f64, splits as f64, store);
            cycles += match in_clusters {
                true => self.in_clusters(blocks, splits, part(output.share(splits as f64))),
                false => {
                    let bytes = self.partial.bytes;
                    let dram_bytes = bytes * self.reader.misses(bytes * blocks as f64);
                    let partial = Store { bytes, by_threads: bytes, awaited: bytes, dram_bytes };
                    self.waves(blocks, 1, part(partial))
                        + self.reduction(split_tiles, splits, partial, output)
                }
            };
        }
        cycles
    }

    fn feed(&self, workload: &Workload, schedule: Schedule, steps: f64) -> Feed {
        let Schedule { whole_tiles, split_tiles, splits, band, in_clusters } = schedule;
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
        let whole_share = workload.k as f64 / (steps * f64::from(self.tile.k));
        let [a_bytes, b_bytes] = self.reader.l2_step_bytes(workload).map(|bytes| bytes * whole_share);
        let step_port_bytes = a_bytes / self.holders[0] + b_bytes / self.holders[1];

        let block = &self.block;
        let latency =
            self.l2_latency + self.dram_latency * miss_share + step_port_bytes * self.cycles_per_port_byte;
        let in_flight = block.in_flight.min(block.most_in_flight / resident);
        let arrival = (latency + self.release_latency + block.copy_delay) / in_flight;
        // Of the blocks that share a tile, one applies the activation.
        let (plain, more) =
            (block.ends[usize::from(is_ragged(workload))], block.activating(workload.activation));
        let finishing = (whole_tiles + split_tiles) / blocks;
        let ends = Ends { busy: plain.busy + more.busy * finishing, idle: plain.idle + more.idle };
        // A persistent block has its next tile on the way during an epilogue.
        let changeover = if self.persistent && !in_clusters { ends.idle } else { ends.idle + latency };
        Feed {
            in_flight,
            step_idle: overlap(block.step_alone, arrival, self.constants.latency_leak) - block.step_busy,
            ends,
            changeover,
            followed: 1.0 - 1.0 / waves,
            step_port_bytes,
            step_l2_bytes: a_bytes / self.sharers[0] + b_bytes / self.sharers[1],
            tile_dram_bytes: dram_bytes / (whole_tiles + split_tiles),
        }
    }

    /// The demand of a block that sums one of a tile's `parts`, in `steps` K steps.
    fn demand(&self, feed: &Feed, steps: f64, parts: f64, store: Store) -> Demand {
        let block = &self.block;
        // The tiles that the prologue asked for arrive together with the first.
        let waiting = (steps - feed.in_flight).max(0.0);
        let loop_idle = waiting * feed.step_idle + (steps - waiting) * (block.step_alone - block.step_busy);
        let store_instructions = store.by_threads / f64::from(VECTOR_BYTES * WARP);
        let (l2_bytes, dram_bytes) = (steps * feed.step_l2_bytes, feed.tile_dram_bytes / parts);
        let traffic_energy = (l2_bytes + hand_set::DRAM_ENERGY * dram_bytes) * self.constants.l2_byte_energy;
        let (loop_busy, ends_busy) =
            (steps * block.step_busy, feed.ends.busy + store_instructions * hand_set::STORE_CYCLES);
        let storing = store.awaited * self.cycles_per_port_byte;
        // Where another tile follows, it is multiplied meanwhile, as another block's would be.
        let (main_loop, between) = (loop_busy + loop_idle, ends_busy + feed.changeover + storing);
        let hidden = match self.takes_turns {
            true => main_loop + between - overlap(main_loop, between, self.constants.block_leak),
            false => 0.0,
        };
        Demand {
            busy: loop_busy + ends_busy - hidden * feed.followed,
            idle: loop_idle + feed.changeover * feed.followed + storing,
            energy: steps * block.step_energy + traffic_energy,
            port_bytes: steps * feed.step_port_bytes + store.bytes,
            l2_bytes: l2_bytes + store.bytes,
            dram_bytes: dram_bytes + store.dram_bytes,
        }
    }

    /// The time of so many blocks, in clusters of so many.
    fn waves(&self, blocks: u64, cluster: u64, demand: Demand) -> f64 {
        let room = |resident| machine::clustered_blocks(self.multiprocessors, resident, cluster);
        let capacity = room(self.resident);
        let (full, rest) = (blocks / capacity, blocks % capacity);
        let busiest =
            (rest.div_ceil(self.multiprocessors)..self.resident).find(|&resident| room(resident) >= rest);
        // Both are worked out even if one is empty: side by side they take no longer than one.
        let waves = [(capacity, self.resident), (rest, busiest.unwrap_or(self.resident))];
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
        // What arrives by another block's multicast waits in no queue of this one, but must fit through its port.
        overlap(work, overlap(l2, dram, memory_leak), memory_leak)
            .max(resident * demand.port_bytes * self.cycles_per_port_byte)
    }

    /// The time of blocks in clusters of `parts`, each of which adds up its tile.
    fn in_clusters(&self, blocks: u64, parts: u64, part: Demand) -> f64 {
        let idle = part.idle + self.partial.within_cluster(parts as f64);
        self.waves(blocks, parts, Demand { idle, ..part })
    }

    /// After their parts, the blocks that arrive last read all of them back, add them in order, and store the tiles.
    fn reduction(&self, tiles: u64, parts: u64, partial: Store, output: Store) -> f64 {
        let one = self.partial.through_workspace(parts, self.l2_latency, self.cycles_per_port_byte)
            + output.bytes * self.cycles_per_port_byte;
        let in_turn = tiles.div_ceil(self.multiprocessors * self.resident) as f64;
        let (tiles, parts) = (tiles as f64, parts as f64);
        let l2 = tiles * (parts * partial.bytes + output.bytes) * self.cycles_per_l2_byte;
        let dram = tiles * (parts * partial.dram_bytes + output.dram_bytes) * self.cycles_per_dram_byte;
        overlap(in_turn * one, l2.max(dram), self.constants.memory_leak)
    }
}

impl Store {
    fn share(self, parts: f64) -> Self {
        let [bytes, by_threads, awaited, dram_bytes] =
            [self.bytes, self.by_threads, self.awaited, self.dram_bytes].map(|all| all / parts);
        Self { bytes, by_threads, awaited, dram_bytes }
    }
}

/// Whether C's rows are not all aligned for vectors.
fn is_ragged(workload: &Workload) -> bool {
    workload.align_bytes[2] < VECTOR_BYTES
}

fn outputs(workload: &Workload) -> f64 {
    workload.m as f64 * workload.n as f64 * workload.batch as f64
}
