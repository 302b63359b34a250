//! Scales that change along k. The tensor cores sum one K step of fp8 apart anyway, and that part is scaled as it is added.
//!
//! Scales come straight from global memory. Four lanes that have the same rows each load another of the next four steps'
//! scales, which are neighbours there, and pass them on in turn.

use std::collections::BTreeMap;

use kernelpack::{
    Scales,
    format::{Value, gemm as call},
};

use crate::{
    launch::{
        draft::{Draft, constant, of},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, Scalar, comment},
    tiled::{
        blueprint::Blueprint,
        epilogue::destination::SCALES,
        scheduler::{K, M, N, WorkItem},
        sums::Sums,
    },
};

pub const BLOCK: u32 = Scales::BLOCK as u32;
/// The steps whose scales are loaded together.
const STEPS: u32 = 4;

/// For A and for B. The scale of a row's term is at `row >> ROW_SHIFT` times `LEADING`, plus `term / 128` times `STEP`.
const ROW_SHIFT: [Param<u32>; 2] = [Param::new("scale_shift_a"), Param::new("scale_shift_b")];
const LEADING: [Param<u32>; 2] = [Param::new("ld_scale_a"), Param::new("ld_scale_b")];
const STEP: [Param<u32>; 2] = [Param::new("scale_step_a"), Param::new("scale_step_b")];

/// What a launch passes for those.
#[derive(Clone, Copy, Default)]
pub struct Arguments([[Value; 3]; 2]);

impl Arguments {
    /// With the guard of a kernel that has one scale of B for all of a warp's columns.
    pub fn new(draft: &mut Draft, blueprint: &Blueprint) -> Self {
        let is = |var, scales: Scales| of(var).equals(scales as i64);
        if !has_column_scales(blueprint) {
            draft.guard(is(call::SCALES_B, Scales::Blocks).or(is(call::SCALES_B, Scales::Tensor)));
        }
        Self([call::SCALES_A, call::SCALES_B].map(|var| {
            let step = is(var, Scales::Groups) + is(var, Scales::Blocks);
            let leading = of(call::K).ceil_div(constant(BLOCK)) * step.clone() + is(var, Scales::Rows);
            [is(var, Scales::Blocks) * constant(BLOCK.ilog2()), leading, step]
                .map(|value| draft.argument(value))
        }))
    }

    pub fn add_to(self, parameters: KernelParameters) -> KernelParameters {
        (0..2).fold(parameters, |all, side| {
            all.ints([ROW_SHIFT[side], LEADING[side], STEP[side]], self.0[side])
        })
    }
}

/// Whether four neighbouring lanes have the same rows, or the same columns. If not, every fourth lane has.
fn is_shared_by_quad(blueprint: &Blueprint, side: usize) -> bool {
    blueprint.spread().is_transposed != (side == 0)
}

/// The rows, and the columns, at which a thread has sums.
fn positions(blueprint: &Blueprint) -> [u32; 2] {
    [0, 1].map(|side| blueprint.spread().span[side] / if is_shared_by_quad(blueprint, side) { 8 } else { 4 })
}

/// Whether a thread has so few columns that each can have a scale of its own.
fn has_column_scales(blueprint: &Blueprint) -> bool {
    positions(blueprint)[1] <= 8
}

/// Whether each warp's columns have scales of their own, or else lie within one block.
pub fn fits_blocks(blueprint: &Blueprint) -> bool {
    has_column_scales(blueprint)
        || (blueprint.block.n.is_power_of_two() && blueprint.spread().span[1] <= BLOCK)
}

/// The scales of A, and of B, that a thread needs in each step.
fn counts(blueprint: &Blueprint) -> [u32; 2] {
    let [rows, columns] = positions(blueprint);
    [rows, if has_column_scales(blueprint) { columns } else { 1 }]
}

/// Those together.
pub fn count(blueprint: &Blueprint) -> u32 {
    counts(blueprint).iter().sum()
}

/// Their products.
pub fn products(blueprint: &Blueprint) -> u32 {
    counts(blueprint).iter().product()
}

/// One scale of each step.
struct Track {
    first: Reg<u32>,
    present: Mut<f32>,
    /// That of this lane's step.
    loaded: Mut<f32>,
}

/// A thread's scales.
pub struct BlockScales {
    /// For A and B, by the row or column of the thread's sums from which on each holds.
    tracks: [BTreeMap<u32, Track>; 2],
    /// For each, the distance between lanes with the same scales.
    lane_distances: [u32; 2],
    /// Which of [`STEPS`] steps this lane loads for, and which comes next.
    own_step: Reg<u32>,
    step: Mut<u32>,
    /// Where the step starts that this lane would load for next, and the distance between steps.
    k: Mut<u32>,
    depth: u32,
}

impl BlockScales {
    /// For `sums` that lie as in C, from the `origin` in the block's tile on. The first two steps start at these k, and each
    /// other a K step after the last.
    pub fn new<T: Scalar>(
        blueprint: &Blueprint,
        work: &WorkItem,
        (sums, origin): (&Sums<T>, [Reg<u32>; 2]),
        [first, second]: [Reg<u32>; 2],
    ) -> Self {
        comment("find this thread's scales");
        let (corner, single) = ([work.place.row, work.place.column], sums.singly());
        let tracks = [0, 1].map(|side| {
            let (own, last) = (corner[side] + origin[side] + sums.lane[side], [M, N][side].load() - 1);
            let track = |at: u32| Track {
                first: (own + at).min(last).shifted_right(ROW_SHIFT[side].load()) * LEADING[side].load(),
                present: Mut::new(1.0),
                loaded: Mut::new(1.0),
            };
            let count = if side == 0 || has_column_scales(blueprint) { usize::MAX } else { 1 };
            let places = single.grouped(|run| [run.row, run.column][side]).into_keys().take(count);
            places.map(|at| (at, track(at))).collect()
        });
        let lane_distances = [0, 1].map(|side| if is_shared_by_quad(blueprint, side) { 1 } else { 4 });
        // So the lanes of a quad all differ, and so do those that are four apart.
        let thread = ptx::thread_index(Axis::X);
        let (own_step, depth) = ((thread ^ (thread / 4)) % STEPS, blueprint.block.k);
        let k = own_step.mul_add(depth, second);
        let scales = Self { tracks, lane_distances, own_step, step: Mut::new(0), k: Mut::new(k), depth };
        let own_k = own_step.eq(0).select(first, k - depth);
        scales.load_if(own_k.lt(K.load()), own_k);
        scales
    }

    /// Past the end of k the products are zeros, and any scale will do, so none need be loaded.
    fn load_if(&self, condition: Reg<bool>, k: Reg<u32>) {
        for (side, tracks) in self.tracks.iter().enumerate() {
            let array = SCALES[side].load();
            let (exists, start) =
                (array.ne(0) & condition, (k / BLOCK).wide_mul_add(STEP[side].load() * 4, array));
            for Track { first, loaded, .. } in tracks.values() {
                GlobalAddress::new(start).plus_product(*first, 4).reload_if(exists, 4, &[loaded.bits_as()]);
            }
        }
    }

    /// Starts a step.
    pub fn advance(&self) {
        comment("take this step's scales, and after the last of four load more");
        let (step, k) = (self.step.get(), self.k.get());
        for (tracks, distance) in self.tracks.iter().zip(self.lane_distances) {
            let to_loader = (step ^ self.own_step) * distance;
            tracks.values().for_each(|track| track.present.set(track.loaded.get().butterfly(to_loader)));
        }
        self.load_if(step.eq(STEPS - 1) & k.lt(K.load()), k);
        self.step.set((step + 1) % STEPS);
        self.k.increase(self.depth);
    }

    /// Adds the step's `parts` to the `sums`, in the order of those.
    pub fn add<T: Scalar>(&self, sums: &Sums<T>, parts: impl IntoIterator<Item = Mut<T>>) {
        let mut products = BTreeMap::new();
        for (run, part) in sums.singly().runs.iter().zip(parts) {
            let [(row, a), (column, b)] = [(0, run.row), (1, run.column)].map(|(side, at)| {
                self.tracks[side].range(..=at).next_back().expect("the first holds from the start")
            });
            let product = *products.entry((row, column)).or_insert_with(|| a.present.get() * b.present);
            run.sums[0].add_product(part.get(), product.bits_as::<T>());
        }
    }
}
