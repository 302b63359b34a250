//! From a main loop's sums to elements in memory: `C = activation(alpha * sums + biases + beta * addend + residual)`.
//!
//! Each warp finishes its own sums, in the registers where they are. It then sorts the elements into rows in shared
//! memory, a slab at a time, so that global accesses use whole sectors. The common cases are straight-line code. All
//! others share one loop over slabs, which keeps every type and activation in every kernel at little cost in size.
//! Both do the same arithmetic in the same order, and so give the same bits.
//!
//! Kernels without tiles store [`pieces`]. So does a transposed convolution, whose rows [`scatter`] over the output.
//! A [`gate`] makes one output of every two columns.

pub mod activation;
mod addend;
mod corner;
pub mod destination;
mod factor;
pub mod gate;
pub mod output;
pub mod pieces;
mod scatter;
mod sides;
mod staging;

use kernelpack::{DType, Scales, format::gemm::Variant};

use self::{
    activation::{Activator, Common},
    addend::{Addends, Columns},
    corner::Corner,
    destination::{ALIGNMENT, DEVICE_FACTORS, MAP_C, OUTPUT_SCALE, OUTPUT_TYPE},
    factor::Factor,
    output::{Finish, Output, for_type, scale, scales_of_kind},
    sides::SideValues,
    staging::Staging,
};
use super::{
    blueprint::Blueprint,
    phase::Phase,
    reduction::Reduction,
    scheduler::{Grid, WorkItem},
    sums::{Run, Slab, Sums},
};
use crate::ptx::{self, Mut, Reg, Scalar, SharedAddress, comment};

/// The longest row that TMA swizzles, and a whole line of global memory.
const ROW_BYTES: u32 = 128;
/// Straight-line code fills one buffer of this size while another is on its way out.
const BUFFER_BYTES: u32 = 2048;
/// A warp's sums in one turn of the rolled loop.
pub const ROLLED_BYTES: u32 = 2048;

/// How a block's outputs reach global memory in the common cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Store {
    /// Through the loop over slabs that serves all cases.
    Rolled,
    /// In straight-line code, by the threads' own stores.
    Vectors,
    /// In straight-line code, by `stmatrix` and TMA.
    Tma,
}

fn default_output(blueprint: &Blueprint) -> DType {
    blueprint.outputs()[0]
}

/// The output types that have straight-line code. They are equally wide.
pub fn straight_outputs(blueprint: &Blueprint) -> &'static [DType] {
    // Which of the two halves a model is in does not follow from its 8-bit type.
    &blueprint.outputs()[..if blueprint.variant.takes_scales() { 2 } else { 1 }]
}

fn has_straight_output(blueprint: &Blueprint) -> Reg<bool> {
    let each = straight_outputs(blueprint).iter().map(|dtype| OUTPUT_TYPE.load().eq(*dtype as u32));
    each.reduce(|one, other| one | other).expect("there is a usual output")
}

/// The slabs of straight-line code. With TMA, each is one box.
pub fn straight_slab(blueprint: &Blueprint) -> Slab {
    let bytes = default_output(blueprint).bytes();
    blueprint.spread().slab(BUFFER_BYTES / bytes, ROW_BYTES / bytes)
}

fn rolled_slab(blueprint: &Blueprint) -> Slab {
    blueprint
        .spread()
        .slab(ROLLED_BYTES / blueprint.sum_bytes(), ROW_BYTES / default_output(blueprint).bytes())
}

/// The shared memory that one warp needs.
pub fn room_bytes(blueprint: &Blueprint) -> u32 {
    let (sum_bytes, warp) = (blueprint.sum_bytes(), blueprint.warp_tile());
    let biases = 32 * sides::per_lane(blueprint).into_iter().max().unwrap_or(0) * sum_bytes;
    let outputs = warp.m * warp.n * default_output(blueprint).bytes();
    let straight = match blueprint.store() {
        Store::Rolled => 0,
        _ if outputs <= BUFFER_BYTES => outputs,
        _ => 2 * BUFFER_BYTES,
    };
    // The hardware's swizzle repeats every 1,024 bytes.
    let alignment = if blueprint.store() == Store::Tma { 1024 } else { ROW_BYTES };
    let rolled = match blueprint.is_gated() {
        true => gate::room_bytes(blueprint),
        false => rolled_slab(blueprint).elements() * sum_bytes,
    };
    rolled.max(biases).max(straight).next_multiple_of(alignment)
}

/// The registers that a thread holds for the epilogue during the main loop.
pub fn held_registers(blueprint: &Blueprint) -> u32 {
    let arrays = if blueprint.variant == Variant::Scaled { 2 } else { 1 };
    arrays * sides::per_lane(blueprint).into_iter().sum::<u32>() * blueprint.sum_bytes() / 4
}

/// Fetches C's tensor map, unless the launch has left it empty: see `ops::gemm::tensor_maps`.
pub fn prefetch_map(blueprint: &Blueprint) {
    if blueprint.store() != Store::Tma {
        return;
    }
    let is_used = (ALIGNMENT.load() % 16).eq(0) & has_straight_output(blueprint);
    ptx::when(is_used, || MAP_C.map().prefetch());
}

/// A warp's way to its outputs.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub blueprint: &'a Blueprint,
    /// Among those that work on one tile.
    pub warp: Reg<u32>,
    pub lane: Reg<u32>,
    /// Its own [`room_bytes`].
    pub room: SharedAddress,
}

impl Epilogue<'_> {
    /// Stores the sums that `multiply` gives for a work item.
    pub fn around<T: Finish>(&self, work: &WorkItem, multiply: impl FnOnce() -> Sums<T>) {
        let corner = self.corner(work);
        let biases = SideValues::fetch_biases(self.blueprint, corner, self.lane);
        let scales = (self.blueprint.variant == Variant::Scaled).then(|| {
            SideValues::fetch_scales(self.blueprint, corner, self.lane, scales_of_kind(Scales::Rows))
        });
        let sums = multiply();
        ptx::when(self.completes(work, &sums, corner), || match self.blueprint.is_gated() {
            true => gate::finish(self, &sums, &biases, corner),
            false => self.finish(&sums, (&biases, scales.as_ref()), corner),
        });
    }

    /// Stores the sums of a work item of one phase.
    pub fn scatter<T: Finish>(&self, work: &WorkItem, phase: Phase, sums: &Sums<T>) {
        let corner = self.corner(work);
        ptx::when(self.completes(work, sums, corner), || scatter::write(self, phase, sums, corner));
    }

    fn corner(&self, work: &WorkItem) -> Corner {
        Corner::new(
            self.blueprint,
            work.place,
            self.blueprint.main_loop().warp_origin(self.blueprint, self.warp),
        )
    }

    /// Adds up split sums. Returns whether this warp then has any to store.
    fn completes<T: Finish>(&self, work: &WorkItem, sums: &Sums<T>, corner: Corner) -> Reg<bool> {
        let Self { blueprint, warp, lane, .. } = *self;
        Reduction { blueprint, sums: sums.registers(), warp, lane }.run(work, corner.is_inside())
    }

    /// Waits until the warp's room is free. A block must do so before it ends.
    pub fn drain(&self) {
        match self.blueprint.store() {
            Store::Tma => {
                ptx::wait_for_store_reads(0);
                ptx::sync_warp();
            }
            // Other lanes may still be reading the last tile's outputs.
            Store::Vectors if self.blueprint.grid == Grid::Persistent => ptx::sync_warp(),
            Store::Vectors | Store::Rolled => {}
        }
    }

    fn finish<T: Finish>(
        &self,
        sums: &Sums<T>,
        (biases, scales): (&SideValues, Option<&SideValues>),
        corner: Corner,
    ) {
        let blueprint = self.blueprint;
        let (alpha, values) = (Factor::<T::Real>::alpha(blueprint), sums.bits_as::<T::Real>());
        let output = Output::<T>::of_tiles(blueprint, alpha.real);
        if blueprint.takes_device_factors() {
            // The host makes the sum empty for an alpha of 0 that it can see. A NaN in A or B must not count.
            ptx::when(DEVICE_FACTORS[0].load().ne(0) & alpha.real.eq(T::Real::default()), || {
                values.registers().iter().for_each(|value| value.set(T::Real::default()))
            });
        }
        self.drain();
        let exact = || {
            let alpha = alpha.whole();
            ptx::when(alpha.ne(1), || {
                sums.bits_as().registers().iter().for_each(|sum| sum.scale_and_add(alpha, 0))
            });
        };
        let real = || {
            if T::DTYPE == DType::S32 {
                sums.registers().into_iter().for_each(|sum| sum.bits_as().set(T::to_real(sum.get())));
            }
            if let Some(scales) = scales {
                scales.apply_as_scales(scales_of_kind(Scales::Rows), &values, self.room);
            } else if let Some(arrays) = output.side_scales() {
                SideValues::fetch_scales(blueprint, corner, self.lane, arrays)
                    .apply_as_scales(arrays, &values, self.room);
            }
            biases.add_as_biases(&values, output.alpha, self.room);
        };
        if blueprint.variant.takes_scales() {
            real()
        } else {
            output.exact_or_real(exact, real)
        }
        let addends = Addends::new(blueprint, corner);
        let rolled = || self.rolled(&output, &values, &addends, corner);
        if blueprint.store() == Store::Rolled {
            return rolled();
        }
        let staging = Staging { slab: straight_slab(blueprint), dtype: default_output(blueprint) };
        let columns = blueprint.spread().span[1];
        let activator = Activator::load(blueprint.packing());
        let common = if blueprint.gather.is_some() { Common::InImages } else { Common::Everywhere };
        let is_common = Mut::new(
            has_straight_output(blueprint)
                & activator.is_common(common)
                & staging.takes_vectors(corner, columns),
        );
        ptx::when(addends.any(), || {
            let takes_runs = addends.are_aligned(values.runs[0].sums.len() as u32, staging.dtype);
            is_common.set(is_common.get() & takes_runs & corner.left[1].ge(columns));
        });
        let straight = || {
            let types = straight_outputs(blueprint);
            for_type(OUTPUT_TYPE, types, &|dtype| addends.add_to(&values, corner, dtype, Columns::AllInside));
            if staging.dtype != DType::S32 {
                activator.apply_common(common, &values.registers());
            }
            for_type(OUTPUT_TYPE, types, &|dtype| {
                self.store_straight(&output, &values, Staging { dtype, ..staging }, corner)
            });
        };
        ptx::either(is_common.get(), straight, rolled);
    }

    fn store_straight<T: Finish>(
        &self,
        output: &Output<T>,
        values: &Sums<T::Real>,
        staging: Staging,
        corner: Corner,
    ) {
        comment("store in straight-line code");
        let has_tma = self.blueprint.store() == Store::Tma;
        let stage: Box<dyn Fn(&_, _)> = match staging.dtype.bytes() {
            2 if has_tma => {
                Box::new(staging.by_blocks(output, self.lane, self.blueprint.spread().is_transposed))
            }
            _ => Box::new(staging.by_runs(output, values.lane)),
        };
        let vectors = (!has_tma).then(|| staging.vectors(corner, self.lane));
        let slabs = values.slabs(staging.slab);
        for (slabs, round) in slabs.chunks((BUFFER_BYTES / staging.bytes()) as usize).zip(0..) {
            let places = (0..).map(|index| self.room + (round % 2 * BUFFER_BYTES + index * staging.bytes()));
            let staged = slabs.iter().zip(places);
            if has_tma && round >= 2 {
                ptx::wait_for_store_reads(1);
                ptx::sync_warp();
            }
            staged.clone().for_each(|((_, values), place)| stage(values, place));
            if let Some(vectors) = &vectors {
                ptx::sync_warp();
                staged.for_each(|((start, _), place)| vectors.copy(place, *start));
                continue;
            }
            ptx::fence_async_proxy();
            ptx::sync_warp();
            ptx::when(self.lane.eq(0), || {
                for (&([row, column], _), place) in staged {
                    MAP_C.map().store(&[corner.at[1] + column, corner.at[0] + row, corner.batch], place);
                }
                ptx::commit_stores();
            });
        }
    }

    fn rolled<T: Finish>(
        &self,
        output: &Output<T>,
        values: &Sums<T::Real>,
        addends: &Addends<T::Real>,
        corner: Corner,
    ) {
        let (slab, types) = (rolled_slab(self.blueprint), self.blueprint.outputs());
        // An fp8 output has a scale, and no addends.
        let added = types.strip_suffix(&[DType::E4m3]).unwrap_or(types);
        for_each_slab("finish any other case, a slab at a time", values, slab, corner, |current, corner| {
            let single = current.singly();
            for_type(OUTPUT_TYPE, added, &|dtype| {
                addends.add_to(&single, corner, dtype, Columns::MayBeRagged)
            });
            Activator::load(output.packing).apply(&current.registers());
            for_type(OUTPUT_TYPE, types, &|dtype| {
                if dtype == DType::E4m3 {
                    let factor = scale::<T::Real>(OUTPUT_SCALE.load());
                    current.registers().iter().for_each(|value| value.set(value.get() * factor));
                }
                self.store_slab(output, current, Staging { slab, dtype }, corner)
            });
            ptx::sync_warp();
        });
    }

    fn store_slab<T: Finish>(
        &self,
        output: &Output<T>,
        values: &Sums<T::Real>,
        staging: Staging,
        corner: Corner,
    ) {
        staging.by_runs(output, values.lane)(values, self.room);
        ptx::sync_warp();
        ptx::either(
            staging.takes_vectors(corner, staging.slab.columns),
            || staging.vectors(corner, self.lane).copy(self.room, [0, 0]),
            || staging.copy_ragged(self.room, corner, self.lane),
        );
    }
}

/// A loop whose `body` gets a copy of each slab that is inside the product, and that slab's corner.
fn for_each_slab<R: Scalar>(
    title: &str,
    values: &Sums<R>,
    slab: Slab,
    corner: Corner,
    body: impl FnOnce(&Sums<R>, Corner),
) {
    let slabs = values.slabs(slab);
    let twin = |run: &Run<_>| Run { sums: run.sums.iter().map(|_| Mut::new(R::default())).collect(), ..*run };
    let current = Sums { runs: slabs[0].1.runs.iter().map(twin).collect(), lane: values.lane };
    let (index, start) = (Mut::new(0), [Mut::new(0), Mut::new(0)]);
    ptx::repeat(|| {
        comment(title);
        ptx::switch(index.get(), 0..slabs.len(), &|number| {
            let (place, values) = &slabs[number];
            start.iter().zip(place).for_each(|(start, place)| start.set(*place));
            current.registers().iter().zip(values.registers()).for_each(|(twin, value)| twin.set(value));
        });
        let corner = corner.moved(start.map(Mut::get));
        ptx::when(corner.is_inside(), || body(&current, corner));
        index.increase(1);
        index.get().lt(slabs.len() as u32)
    });
}
