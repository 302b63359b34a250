//! What each main loop costs one warp in one K step, without its copies.

use kernelpack::DType;
use kernelpack_kernels::{Math, Traits, Transfer};

use super::{
    Author,
    hand_set::{self, ours, triton},
    hardware::{self, TENSOR_K_BYTES, TENSOR_TILE, WARP, WARP_VECTOR_BYTES, WAVEFRONT_BYTES},
    machine,
    warp::{Counter, Work},
};

/// All that the rest of the model knows of a main loop.
pub(super) struct LoopCost {
    /// The products with their shared loads.
    pub work: Work,
    /// Multiply-adds of the warp.
    products: f64,
    /// The length of their longest dependent chain.
    pub dependent_cycles: f64,
    /// The sums that one thread takes through the epilogue.
    pub sums: f64,
    /// A thread's instructions that wait for all of a step's products: those that move coarse sums of fp8 to f32, or
    /// that load the next operand into the same registers.
    pub after_drain: f64,
    pub reads: Reads,
}

/// How a main loop reads a stage.
#[derive(Clone, Copy)]
pub(super) enum Reads {
    /// Into registers, in so many slices of k.
    Slices(f64),
    /// By instructions that run on while the warp does something else.
    InPlace,
    /// The same, by those of a thread that does nothing else. No warp of the tile waits for a stage.
    Apart,
}

impl LoopCost {
    /// `scheduler_rate` is in multiply-adds per cycle.
    pub fn new(counter: &Counter<'_>, scheduler_rate: f64) -> Self {
        let mut cost = match counter.traits.math {
            Math::Fma { thread_m, thread_n } => counter.fma(thread_m.into(), thread_n.into()),
            Math::Mma => counter.mma(),
            Math::Wgmma => counter.wgmma(),
            Math::Tcgen05 => counter.tcgen05(),
            Math::Mma884 => counter.quad_pairs(),
        };
        // What a variant adds to a step works on registers, so beside `wgmma` it waits for the last step's products.
        let added = f64::from(counter.traits.variant_instructions[1]);
        cost.work.other_slots += added;
        cost.after_drain += added;
        if let Some(bits) = counter.traits.weight_bits {
            let [_, n, k] = counter.warp_tile([1, 1]);
            cost.work.shared_cycles += n * k * f64::from(bits) / 8.0 / WAVEFRONT_BYTES;
        }
        let math_cycles = (cost.products / scheduler_rate).max(cost.work.math_slots);
        cost.work.math_cycles = math_cycles / counter.constants.math_efficiency;
        if matches!(cost.reads, Reads::InPlace) && cost.after_drain > 0.0 {
            // Its own products, and the work on its registers, take turns.
            cost.dependent_cycles =
                cost.dependent_cycles.max(cost.work.math_cycles) + counter.constants.drain_cycles;
        }
        cost.work.shared_cycles *= machine::wavefront_cycles(counter.gpu);
        cost
    }
}

impl Counter<'_> {
    fn fma(&self, thread_m: f64, thread_n: f64) -> LoopCost {
        let [m, n, warp_k] = self.warp_tile([1, 1]);
        // Lanes that the warp's tile leaves over take parts of k.
        let k = warp_k * (m * n / (thread_m * thread_n * f64::from(WARP))).min(1.0);
        let mut work = Work { math_slots: thread_m * thread_n * k, ..Work::default() };
        for (side, (extent, k_major)) in
            [thread_m, thread_n].into_iter().zip(self.k_major()).enumerate().take(self.plain_operands())
        {
            let vector = if k_major { k } else { extent }.min(hand_set::FMA_VECTOR_ELEMENTS);
            let vector_bytes = (vector * self.element_bytes).min(hardware::VECTOR_BYTES.into());
            let loads = extent * k * self.element_bytes / vector_bytes;
            let conversions = if self.element_bytes < 4.0 { extent * k } else { 0.0 };
            work.other_slots += loads + conversions;
            let wavefronts = match self.author {
                Author::Triton { .. } if side == 1 && k_major => triton::UNSWIZZLED_WAVEFRONTS,
                Author::Triton { .. } | Author::Ours => {
                    (vector_bytes / hand_set::FMA_WAVEFRONT_LANE_BYTES).max(1.0)
                }
            };
            work.shared_cycles += loads * wavefronts;
        }
        LoopCost {
            work,
            products: m * n * warp_k,
            dependent_cycles: warp_k * hand_set::FMA_LATENCY_CYCLES,
            sums: thread_m * thread_n,
            after_drain: 0.0,
            reads: Reads::Slices(warp_k / hand_set::FMA_VECTOR_ELEMENTS),
        }
    }

    fn mma(&self) -> LoopCost {
        let (Traits { dtype, transfer, .. }, [f64_m, f64_n, f64_k]) = (*self.traits, hardware::F64_MMA_SHAPE);
        let tile @ [m, n, k] = self.warp_tile(match dtype {
            DType::F64 => [f64_m, f64_n],
            _ if self.traits.weight_bits.is_some() => [TENSOR_TILE[1], TENSOR_TILE[0]],
            _ => TENSOR_TILE,
        });
        let instruction_products = match (dtype, transfer) {
            (DType::F64, _) => f64::from(f64_m * f64_n * f64_k),
            // A kernel without `cp.async` keeps to Turing's instructions.
            (DType::F16 | DType::S8, Transfer::Staged) => hardware::TURING_MMA_PRODUCTS,
            _ => f64::from(TENSOR_TILE[0] * TENSOR_TILE[1]) * TENSOR_K_BYTES / self.element_bytes,
        };
        let promotions = match self.author {
            Author::Ours => self.promotions(tile, k.min(hand_set::PROMOTED_TERMS)),
            Author::Triton { .. } => 0.0,
        };
        let rounded = if transfer == Transfer::Tma { 0.0 } else { (m + n) * k };
        let other_slots = promotions + self.rounding_slots(rounded);
        let mut work = Work { math_slots: m * n * k / instruction_products, other_slots, ..Work::default() };
        // Beside quantised weights, a lone row is read once, and then fills the instruction's other rows.
        let rows = if self.traits.weight_bits.is_some() { m.min(self.traits.block.m.into()) } else { m };
        for (extent, k_major) in [rows, n].into_iter().zip(self.k_major()).take(self.plain_operands()) {
            let bytes = extent * k * self.element_bytes;
            // `ldmatrix` transposes only 16-bit elements.
            if self.element_bytes == 2.0 || k_major && self.element_bytes < 8.0 {
                work.other_slots += bytes / WARP_VECTOR_BYTES;
                work.shared_cycles += bytes / WAVEFRONT_BYTES;
            } else {
                let loads = extent * k / f64::from(WARP);
                let packing =
                    if self.element_bytes == 1.0 { hand_set::BYTE_PACKING_SLOTS * loads } else { 0.0 };
                work.other_slots += loads + packing;
                work.shared_cycles += loads.max(bytes / WAVEFRONT_BYTES);
            }
        }
        let slices = k / (TENSOR_K_BYTES / self.element_bytes);
        self.on_tensor_cores(tile, work, promotions, Reads::Slices(slices))
    }

    /// Each instruction reads its rows of A and all of its B from shared memory, once for its four warps.
    fn wgmma(&self) -> LoopCost {
        let (Traits { block, transfer, is_swapped, .. }, [least_m, least_n]) = (*self.traits, TENSOR_TILE);
        let [m, n, k] = self.warp_tile(if is_swapped { [least_n, least_m] } else { TENSOR_TILE });
        let tile @ [m, n, _] = if is_swapped { [n, m, k] } else { [m, n, k] };
        let is_transposed = self.traits.dtype == DType::Tf32 && !self.k_major()[usize::from(is_swapped)];
        let transposing = if is_transposed && self.author == Author::Ours {
            ours::TRANSPOSING_SLOTS * m * k / f64::from(WARP)
        } else {
            0.0
        };
        let (rows_of_instructions, k_bytes) = (m / f64::from(TENSOR_TILE[0]), k * self.element_bytes);
        let instructions =
            rows_of_instructions * libm::ceil(n / hardware::WGMMA_MOST_COLUMNS) * k_bytes / TENSOR_K_BYTES;
        let tall_rows = if self.traits.weight_bits.is_some() { 0 } else { hardware::WGMMA_ROWS };
        let read_bytes = rows_of_instructions * (f64::from(tall_rows) + n) * k_bytes
            / f64::from(hardware::WARPGROUP_WARPS);
        // Unless TMA rounds tf32, the warps read their shares of a stage, round them and store them again.
        let rounds = self.rounds_tf32() && transfer != Transfer::Tma;
        let rounded = if rounds { (f64::from(block.m) + f64::from(block.n)) * k / self.warps } else { 0.0 };
        let rounded_bytes = 2.0 * rounded * self.element_bytes;
        let promotions = self.promotions(tile, hand_set::PROMOTED_TERMS);
        let work = Work {
            math_slots: instructions,
            other_slots: hand_set::WGMMA_SLOTS * instructions
                + promotions
                + transposing
                + self.rounding_slots(rounded)
                + rounded_bytes / WARP_VECTOR_BYTES,
            shared_cycles: (read_bytes + rounded_bytes) / WAVEFRONT_BYTES,
            ..Work::default()
        };
        self.on_tensor_cores(tile, work, promotions + transposing, Reads::InPlace)
    }

    /// Each block reads its part of both operands once. Its warps stand for their shares of the tensor cores.
    fn tcgen05(&self) -> LoopCost {
        let (Traits { block, is_swapped, .. }, holders) = (*self.traits, self.traits.holders());
        let rows = f64::from(block.m / holders[0] + block.n / holders[1]);
        let tile @ [_, _, k] = self.warp_tile([1, 1]);
        let work = Work {
            shared_cycles: rows * k * self.element_bytes / WAVEFRONT_BYTES / self.warps,
            ..Work::default()
        };
        let cost = self.on_tensor_cores(tile, work, 0.0, Reads::Apart);
        let idling =
            f64::from(hardware::TCGEN05_ROWS) / f64::from(if is_swapped { block.n } else { block.m });
        LoopCost { products: cost.products * idling, ..cost }
    }

    /// Two quad pairs need each element, and each reads it for itself: 16 bytes at once along k, and otherwise 8.
    fn quad_pairs(&self) -> LoopCost {
        let tile @ [m, n, k] = self.warp_tile(hardware::QUAD_PAIR_TILE);
        let mut work = Work { math_slots: m * n * k / hardware::QUAD_PAIR_STEP_PRODUCTS, ..Work::default() };
        for (extent, k_major) in [m, n].into_iter().zip(self.k_major()) {
            let bytes = 2.0 * extent * k * self.element_bytes;
            work.other_slots += bytes / WARP_VECTOR_BYTES * if k_major { 1.0 } else { 2.0 };
            work.shared_cycles += bytes / WAVEFRONT_BYTES;
        }
        let slices = k * self.element_bytes / f64::from(hardware::VECTOR_BYTES);
        let cost = self.on_tensor_cores(tile, work, 0.0, Reads::Slices(slices));
        LoopCost { dependent_cycles: k / hardware::QUAD_PAIR_TERMS * hand_set::MMA_LATENCY_CYCLES, ..cost }
    }

    fn on_tensor_cores(&self, [m, n, k]: [f64; 3], work: Work, after_drain: f64, reads: Reads) -> LoopCost {
        let dependent_cycles = k * self.element_bytes / TENSOR_K_BYTES * hand_set::MMA_LATENCY_CYCLES;
        LoopCost {
            work,
            products: m * n * k,
            dependent_cycles,
            sums: m * n / f64::from(WARP),
            after_drain,
            reads,
        }
    }

    /// One warp's m, n and k. Warps beyond what the tile can feed repeat each other's work.
    fn warp_tile(&self, [least_m, least_n]: [u32; 2]) -> [f64; 3] {
        let Traits { block, warps, .. } = *self.traits;
        let share = |extent: u32, warps, least| f64::from(extent.div_ceil(warps).max(least));
        [share(block.m, warps.m, least_m), share(block.n, warps.n, least_n), share(block.k, warps.k, 1)]
    }

    /// How many of A and B are not quantised.
    fn plain_operands(&self) -> usize {
        if self.traits.weight_bits.is_some() { 1 } else { 2 }
    }

    /// Whether A, and B, is contiguous along k.
    fn k_major(&self) -> [bool; 2] {
        [!self.traits.layout.a_transposed(), self.traits.layout.b_transposed()]
    }

    /// Tensor cores sum fp8 coarsely, so each sum moves to f32 every so many `terms`.
    fn promotions(&self, [m, n, k]: [f64; 3], terms: f64) -> f64 {
        let is_fp8 = matches!(self.traits.dtype, DType::E4m3 | DType::E5m2);
        if is_fp8 && !self.traits.has_coarse_sums { m * n / f64::from(WARP) * k / terms } else { 0.0 }
    }

    fn rounds_tf32(&self) -> bool {
        self.traits.dtype == DType::Tf32 && self.author == Author::Ours
    }

    /// What it takes a warp to round so many elements, if it does.
    fn rounding_slots(&self, elements: f64) -> f64 {
        if self.rounds_tf32() { ours::ROUNDING_SLOTS * elements / f64::from(WARP) } else { 0.0 }
    }
}
