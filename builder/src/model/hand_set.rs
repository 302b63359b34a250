//! Every number of the model that is neither fitted nor a size of the `hardware`.
//!
//! A fit cannot move these. Each says where it comes from, and "A guess" where no source or measurement is on
//! record. A *slot* is one instruction of one warp. The numbers at the top apply to any kernel, those in
//! [`ours`] only to the builder's, and those in [`triton`] only to the rows of a table of Triton's.

// A launch.

/// The time of an empty launch on a busy stream. The shortest measured cuBLAS calls take 1.7 to 2.5 µs.
pub const LAUNCH_US: f64 = 1.5;
/// The gap between two dependent launches on one stream, with the second one's start and end. A guess.
pub const SECOND_LAUNCH_US: f64 = 2.0;
/// The least time from the start of one block to the next, on all of a Hopper GPU. Measured with an elementwise kernel.
pub const HOPPER_BLOCK_NS: f64 = 1.2;

// Clusters.

/// Cycles to reach another block's shared memory. Measured on Hopper by Luo and others, "Benchmarking and
/// Dissecting the Nvidia Hopper GPU Architecture via Microbenchmarking" (2024).
pub const CLUSTER_LATENCY_CYCLES: f64 = 180.0;
/// What each multiprocessor reads from there when all do. From the same paper's 3.3 TB/s.
pub const CLUSTER_BYTES_PER_CYCLE: f64 = 16.0;
/// The processing clusters of a chip with 132 multiprocessors, as clusters of blocks see them; 8 are in none. This
/// gives what `cuOccupancyMaxActiveClusters` said on an H100, for 3 to 8 blocks and 1 to 3 on a multiprocessor.
pub const H100_GPC_MULTIPROCESSORS: [u64; 8] = [8, 16, 16, 16, 16, 16, 18, 18];
/// Those of each on any other chip. A guess.
pub const GPC_MULTIPROCESSORS: u64 = 16;

// A warp and a block.

/// Cycles between two multiply-adds on one accumulator, with a share of a shared load's latency. A guess.
pub const FMA_LATENCY_CYCLES: f64 = 8.0;
/// The same for tensor-core instructions. A guess, used for every generation.
pub const MMA_LATENCY_CYCLES: f64 = 33.0;
/// The most elements that one shared load of a scalar loop brings. From our generator, and assumed of Triton.
pub const FMA_VECTOR_ELEMENTS: f64 = 4.0;
/// The bytes of each lane's load that one wavefront serves in such a loop, where lanes share addresses. A guess.
pub const FMA_WAVEFRONT_LANE_BYTES: f64 = 8.0;
/// Slots for each byte that is loaded alone and packed into a word: three `prmt` for four.
pub const BYTE_PACKING_SLOTS: f64 = 0.75;
/// Slots around each `wgmma`, for its descriptors. A guess.
pub const WGMMA_SLOTS: f64 = 4.0;
/// The fp8 products that tensor cores sum before that moves to f32. From our generator, and assumed of Triton.
pub const PROMOTED_TERMS: f64 = 128.0;
/// What each warp adds to a barrier. A guess.
pub const BARRIER_CYCLES_PER_WARP: f64 = 2.0;
/// The share of a barrier that shows when a `wgmma` is still running during it. A guess.
pub const OVERLAPPED_BARRIER_SHARE: f64 = 0.25;
/// A multiprocessor's cycles for one warp's store, with its address and bounds. A guess.
pub const STORE_CYCLES: f64 = 3.0;
/// A scheduler's cycles for a warp's exponential or reciprocal. The CUDA programming guide's table of throughputs has
/// 16 results per cycle and multiprocessor, from Volta on.
pub const SPECIAL_FUNCTION_CYCLES: f64 = 8.0;
/// What a multiprocessor's first instruction cache holds, taken as 32 KiB of 16 bytes each on every GPU.
pub const NEAR_CACHE_INSTRUCTIONS: f64 = 2048.0;
/// The same for its second, of 128 KiB.
pub const FAR_CACHE_INSTRUCTIONS: f64 = 8192.0;
/// The cost of an instruction that misses the second, relative to one that misses the first. A guess.
pub const FAR_MISS_FACTOR: f64 = 4.0;
/// What an instruction adds that streams in from L2, when a multiprocessor first runs a kernel. A guess.
pub const COLD_INSTRUCTION_CYCLES: f64 = 1.0;

// Memory.

/// The L1 cache that is left beside the most shared memory. The A100's, used for every GPU.
pub const LEAST_L1_BYTES: u32 = 28 << 10;
/// A wider tile has no mask in its main loop, and reads the edge again in place of rows past it. In elements.
/// From our generator, and assumed of Triton.
pub const MASKED_EXTENT: f64 = 16.0;
/// A shorter run of addresses costs DRAM no more than one of this length, a sector. A guess.
pub const SHORTEST_RUN_BYTES: f64 = 32.0;
/// Blocks drift apart more the more of them share a multiprocessor, up to so many. Chosen on Triton's timings.
pub const DRIFT_MOST_BLOCKS: f64 = 3.0;
/// What is taken off that count, since a lone block drifts far less. Chosen on the same.
pub const DRIFT_BLOCKS_OFFSET: f64 = 0.7;
/// They drift with the fourth root of the waves, up to so many. Chosen on the same.
pub const DRIFT_MOST_WAVES: f64 = 256.0;

// Power.

/// The share by which the clock falls before a kernel as a whole reaches the power limit. A guess.
pub const POWER_LEAK: f64 = 0.05;
/// The energy of a byte from DRAM, relative to one from L2. A guess.
pub const DRAM_ENERGY: f64 = 4.0;
/// The energy of a cycle of shared memory, relative to one of saturated tensor cores. A guess.
pub const SHARED_ENERGY: f64 = 0.14;
/// Scalar math is slowed by the square of the tensor cores' slowdown, over this. Measured cuBLAS in f32 runs
/// at full speed on an A100, and loses more than the tensor cores do on a T4 or an L4.
pub const FMA_POWER_DIVISOR: f64 = 1.2;

// How generations differ.

/// What L2 delivers per clock and multiprocessor on Hopper and data-centre Blackwell, relative to the A100's.
/// Neighbours' requests for one line are served together. A guess.
pub const HOPPER_L2_WIDTH: f64 = 1.3;
/// The same with one block on each multiprocessor, since such blocks keep in step. A guess.
pub const HOPPER_L2_WIDTH_IN_STEP: f64 = 1.7;
/// The same on all other GPUs. A guess.
pub const OTHER_L2_WIDTH: f64 = 0.65;
/// Cycles for a wavefront of shared memory on Turing, whose path is half as wide as the others'.
pub const TURING_WAVEFRONT_CYCLES: f64 = 2.0;
/// The share of the tensor cores' peak that `mma.sync` reaches on Hopper, which keeps it for `wgmma`. `probe` measured
/// 0.63 on an H100.
pub const HOPPER_MMA_SHARE: f64 = 0.62;
/// The same on data-centre Blackwell, which keeps it for `tcgen05`. A guess.
pub const BLACKWELL_MMA_SHARE: f64 = 0.25;
/// What is left of either share for fp8, which those GPUs widen to f16.
pub const WIDENED_FP8_SHARE: f64 = 0.5;
/// The share of Hopper's f64 peak that Ampere's `m8n8k4` reaches. `probe` measured 0.55.
pub const HOPPER_F64_MMA_SHARE: f64 = 0.5;

/// What only the builder's own kernels reach.
pub mod ours {
    use kernelpack::Activation;

    /// What sizes and options cost a prologue when they are known only at run time. Counted in machine code.
    pub const GENERALITY_SLOTS: f64 = 150.0;
    /// What one `cvt.rna.tf32` becomes. Counted in machine code.
    pub const ROUNDING_SLOTS: f64 = 2.0;
    /// The least share of a K step that passes before the next tile is asked for. A guess.
    pub const LEAST_COPY_DELAY: f64 = 0.25;
    /// A K step's first so many slices issue its copies. From the generator.
    pub const COPYING_SLICES: f64 = 2.0;
    /// The barriers at which warps that split k add their sums. From the generator.
    pub const SPLIT_K_BARRIERS: f64 = 1.0;
    /// What a producer warpgroup keeps for each thread. The consumers get the rest. From the generator.
    pub const PRODUCER_REGISTERS: f64 = 40.0;
    /// Slots for each sum in an epilogue without options: through TMA, by the threads' own vectors, and in the rolled
    /// loop. Counted on the emulator.
    pub const TMA_EPILOGUE_SLOTS: f64 = 1.0;
    pub const VECTOR_EPILOGUE_SLOTS: f64 = 2.0;
    pub const ROLLED_EPILOGUE_SLOTS: f64 = 9.0;
    /// What the rolled loop takes where C's rows are not aligned. Counted in the same way.
    pub const RAGGED_EPILOGUE_SLOTS: f64 = 15.0;
    /// An activation's slots for each sum, and how many of them are special functions. From the generator.
    pub fn activation_slots(activation: Activation) -> (f64, f64) {
        match activation {
            Activation::Identity => (0.0, 0.0),
            Activation::Relu | Activation::Relu6 | Activation::Clamp => (2.0, 0.0),
            Activation::Silu | Activation::Gelu => (8.0, 2.0),
            // The others also leave a GEMM's straight-line code.
            Activation::LeakyRelu | Activation::HardSwish => (ROLLED_EPILOGUE_SLOTS + 3.0, 0.0),
            Activation::Elu => (ROLLED_EPILOGUE_SLOTS + 10.0, 1.0),
            Activation::Sigmoid => (ROLLED_EPILOGUE_SLOTS + 9.0, 2.0),
            _ => (ROLLED_EPILOGUE_SLOTS + 22.0, 2.0),
        }
    }
    /// What a warp's buffers for TMA's stores hold. It waits for the rest of its outputs to leave. From the generator.
    pub const STORE_BUFFER_BYTES: f64 = 4096.0;
    /// Slots for each register of a tf32 operand that passes through registers: a load and a selection.
    pub const TRANSPOSING_SLOTS: f64 = 2.0;
    /// The most parts of a split tile that one block adds. From the generator.
    pub const REDUCTION_FAN_IN: u64 = 8;
    /// The words of those that a thread has on their way. From the generator.
    pub const REDUCTION_WORDS_IN_FLIGHT: f64 = 32.0;
    /// The barriers of a cluster that adds its parts. From the generator.
    pub const CLUSTER_BARRIERS: f64 = 2.0;
    /// Trips to memory before TMA's first tile arrives: one for the tensor map, and one for the tile. A dependent launch
    /// makes the first while the launch in front still runs.
    pub const TMA_FIRST_ROUND_TRIPS: f64 = 2.0;
}

/// What only Triton's kernels reach. They shape the fit, but enter no estimate of our kernels.
pub mod triton {
    /// What its loops take beyond ours. It brings the fitted `loop_slots` near the 18 to 24 of our machine code.
    pub const EXTRA_LOOP_SLOTS: f64 = 46.0;
    /// Slots for each element of a B in bytes, which is read back, converted and stored again.
    pub const WIDENING_SLOTS: f64 = 3.0;
    /// Wavefronts for one load of a B without a swizzle in a scalar loop: every lane meets the same bank.
    pub const UNSWIZZLED_WAVEFRONTS: f64 = 32.0;
    /// The most adjacent columns that a thread of a scalar loop holds. Assumed.
    pub const MOST_THREAD_COLUMNS: u32 = 4;
    /// Registers for each `cp.async` of a thread: a pointer.
    pub const ASYNC_COPY_REGISTERS: u32 = 2;
    /// Those for each other copy, with its data. A guess.
    pub const STAGED_COPY_REGISTERS: u32 = 3;
    /// Those for the loop's bookkeeping. A guess.
    pub const OTHER_REGISTERS: u32 = 24;
    /// Rows of tiles in a band, unless a table says: `GROUP_M` in Triton's tutorial and in PyTorch's template.
    pub const BAND: u64 = 8;
}

/// What only attention reaches. Slots are from the generator, unless they say otherwise.
pub mod attention {
    /// For each score of a lane: its maximum, exponent, exponential and sum, and half a conversion.
    pub const SCORE_SLOTS: f64 = 4.5;
    /// What it takes more in a tile at an edge, with a soft cap, and with a mask.
    pub const EDGE_SLOTS: f64 = 4.0;
    pub const SOFTCAP_SLOTS: f64 = 5.0;
    pub const MASK_SLOTS: f64 = 7.0;
    /// What a copy takes more where it has to find its page.
    pub const PAGED_COPY_SLOTS: f64 = 8.0;
    /// The wait for a page's number, which is mostly in L1. A guess.
    pub const PAGE_TABLE_CYCLES: f64 = 60.0;
    /// To find a block's rows and keys, and to start its first copies.
    pub const FIXED_SLOTS: f64 = 450.0;
    /// For each of a lane's outputs.
    pub const STORE_SLOTS: f64 = 3.5;
    /// The wavefronts of a scalar kernel's load of 16 bytes, which lanes share. A guess.
    pub const SCALAR_LOAD_WAVEFRONTS: f64 = 2.0;
    /// The parts of a split row that a thread has on their way.
    pub const PARTS_IN_FLIGHT: u64 = 8;
}
