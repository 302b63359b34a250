//! Scales that change along k. The tensor cores sum one K step of fp8 apart anyway, and that part is scaled as it is added.
//!
//! A thread loads its own scales straight from global memory, one step ahead.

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
    ptx::{GlobalAddress, Mut, Param, Reg, Scalar, comment},
    tiled::{
        blueprint::Blueprint,
        epilogue::destination::SCALES,
        scheduler::{K, M, N, WorkItem},
        sums::Sums,
    },
};

pub const BLOCK: u32 = Scales::BLOCK as u32;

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

/// The rows, and the columns, at which a thread has sums.
fn positions(blueprint: &Blueprint) -> [u32; 2] {
    let spread = blueprint.spread();
    [0, 1].map(|side| spread.span[side] / if spread.is_transposed == (side == 0) { 4 } else { 8 })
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

/// The scales of A, and of B, that a thread loads in each step.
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
    next: Mut<f32>,
}

/// A thread's scales.
pub struct BlockScales {
    /// For A and B, by the row or column of the thread's sums from which on each holds.
    tracks: [BTreeMap<u32, Track>; 2],
    /// Where the step after the next starts, and the distance between steps.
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
                next: Mut::new(1.0),
            };
            let count = if side == 0 || has_column_scales(blueprint) { usize::MAX } else { 1 };
            let places = single.grouped(|run| [run.row, run.column][side]).into_keys().take(count);
            places.map(|at| (at, track(at))).collect()
        });
        let scales = Self { tracks, k: Mut::new(second), depth: blueprint.block.k };
        scales.fetch(first);
        scales
    }

    /// Past the end of k the products are zeros, and any scale will do.
    fn fetch(&self, k: Reg<u32>) {
        for (side, tracks) in self.tracks.iter().enumerate() {
            let array = SCALES[side].load();
            let (exists, start) =
                (array.ne(0) & k.lt(K.load()), (k / BLOCK).wide_mul_add(STEP[side].load() * 4, array));
            for Track { first, next, .. } in tracks.values() {
                GlobalAddress::new(start).plus_product(*first, 4).reload_if(exists, 4, &[next.bits_as()]);
            }
        }
    }

    /// Starts a step.
    pub fn advance(&self) {
        comment("fetch the next step's scales");
        self.tracks.iter().flat_map(BTreeMap::values).for_each(|track| track.present.set(track.next));
        self.fetch(self.k.get());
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
