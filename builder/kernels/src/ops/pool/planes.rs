//! Global pooling with channels first, where a window is one run of memory.
//!
//! A team loads the aligned vectors that its run touches, and masks its neighbours' elements. A vector that would
//! reach past either end of the tensor is read by elements.

use kernelpack::{DType, format::pool as call};

use super::{
    Config, Kernel,
    config::{AMPLE_THREADS, SOURCE, TARGET},
    reducer::Reducer,
};
use crate::{
    launch::{
        draft::{Draft, constant, of},
        geometry::INPUT_PIXELS,
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, SharedAddress, Word, comment, predicated},
    streaming::{
        Launch, VECTOR_BYTES,
        team::{Team, thread_in_block},
    },
};

const PLANES: Param<u32> = Param::new("planes");
/// The vectors that a thread has in flight.
const UNROLL: u32 = 2;
/// Teams below this size are for small planes, or for many.
const SMALL_TEAM: u32 = 128;

pub fn launch(config: &Config, draft: &mut Draft) -> Launch {
    let Config { kernel, outputs, team, .. } = *config;
    let (reducer, vector) = (Reducer { kernel, width: 1 }, kernel.vector());
    draft.guard(of(call::OUTPUT_PIXELS).equals(1));
    for axis in (0..3).rev() {
        let is_dense = (call::PADDING[axis] + call::DILATION[axis]).equals(1);
        draft.guard(of(call::WINDOW[axis]).equals(call::INPUT[axis]).and(is_dense));
    }
    let planes = draft.value(call::BATCH * call::CHANNELS);
    draft.guard(of(planes).less_than(1 << 31));
    if team < SMALL_TEAM {
        // It would take too many turns, unless there are so many planes that the GPU is busy anyway.
        let is_busy = of(constant(AMPLE_THREADS / 16 / team)).at_most(planes);
        draft.guard(of(call::INPUT_PIXELS).at_most(constant(16 * vector * team)).or(is_busy));
    }

    let plane_bytes = call::INPUT_PIXELS * constant(kernel.dtype.bytes());
    let is_ragged = ((plane_bytes | call::ALIGN_INPUT) % constant(VECTOR_BYTES)).lesser(1);
    let vectors = of(call::INPUT_PIXELS).ceil_div(constant(vector)) + is_ragged;
    let round_trips = vectors.clone().ceil_div(constant(UNROLL * team));
    let output_bytes = kernel.tensor_bytes(1);
    Launch {
        grid: [draft.value(of(planes).ceil_div(constant(outputs))), constant(1)],
        block: [team, outputs],
        shared_bytes: constant(outputs * team * reducer.partial_bytes()),
        parameters: KernelParameters::default().int(PLANES, planes).int(INPUT_PIXELS, call::INPUT_PIXELS),
        registers: 32,
        instructions: round_trips.clone() * constant(UNROLL * (8 + vector * (reducer.instructions() + 1)))
            + constant(50 + 10 * team.ilog2()),
        round_trips,
        unique_bytes: kernel.tensor_bytes(call::INPUT_PIXELS) + output_bytes.clone(),
        sector_bytes: vectors * planes * constant(VECTOR_BYTES) + output_bytes,
    }
}

pub fn body(kernel: Kernel) {
    let (reducer, team) = (Reducer { kernel, width: 1 }, Team(Axis::X));
    let (vector, element_bytes) = (kernel.vector(), kernel.dtype.bytes());

    comment("find the plane");
    let (pixels, first_plane) = (INPUT_PIXELS.load(), ptx::block_index(Axis::X) * ptx::block_size(Axis::Y));
    let plane = first_plane + ptx::thread_index(Axis::Y);
    let run = Run::of(kernel, plane, pixels);

    comment("reduce it");
    let (partial, neutral) = (reducer.start(), Mut::all(&reducer.neutral()));
    let (next, step) = (Mut::new(team.member().mul_add(vector, run.first_vector)), team.size() * vector);
    ptx::repeat(|| {
        let load = |number: u32| {
            let at = step.mul_add(number, next);
            let address = GlobalAddress::new(at.wide_mul_add(element_bytes, run.start));
            (at - run.first, address.read_if(at.lt(run.end), VECTOR_BYTES))
        };
        for (pixel, words) in (0..UNROLL).map(load).collect::<Vec<_>>() {
            for index in 0..vector {
                let is_own = (pixel + index).lt(run.in_vectors);
                let own = element(kernel.dtype, &words, index).into_iter().zip(&neutral);
                reducer.add(
                    &partial,
                    &own.map(|(word, neutral)| is_own.select(word, *neutral)).collect::<Vec<_>>(),
                );
            }
        }
        next.add_product(step, UNROLL);
        next.get().lt(run.end)
    });
    run.for_ragged(team, |at| {
        let address = GlobalAddress::new(at.wide_mul_add(element_bytes, run.start));
        reducer.add(&partial, &address.read(element_bytes));
    });
    team.reduce(&partial, |a, b| reducer.combine(a, b));

    comment("hand the results to neighbouring threads, which store whole sectors");
    let (thread, bytes) = (thread_in_block(), reducer.partial_bytes());
    let own = SharedAddress::start() + thread * bytes;
    predicated(team.member().eq(0), || own.store(bytes, &Mut::all(&partial)));
    ptx::sync_block();
    let plane = first_plane + thread;
    ptx::when(thread.lt(ptx::block_size(Axis::Y)) & plane.lt(PLANES.load()), || {
        let partial = (SharedAddress::start() + thread * team.size() * bytes).load(bytes);
        let address = GlobalAddress::new(plane.wide_mul_add(element_bytes, TARGET.load()));
        address.store(element_bytes, &reducer.finish(&partial, Some(pixels)));
    });
}

/// Where a plane lies, in elements from the aligned address at or in front of it.
struct Run {
    start: Reg<u64>,
    /// Those in front of the plane, and its own. A plane past the last has none.
    foreign: Reg<u32>,
    pixels: Reg<u32>,
    /// The first vector that lies within the tensor.
    first_vector: Reg<u32>,
    /// The range of the plane's elements that are in such vectors, and its length.
    first: Reg<u32>,
    end: Reg<u32>,
    in_vectors: Reg<u32>,
}

impl Run {
    fn of(kernel: Kernel, plane: Reg<u32>, pixels: Reg<u32>) -> Self {
        let (vector, element_bytes, planes) = (kernel.vector(), kernel.dtype.bytes(), PLANES.load());
        let before = plane.wide_mul_add(pixels, 0);
        let address = before.mul_add(u64::from(element_bytes), SOURCE.load());
        let foreign = address.narrow() % VECTOR_BYTES / element_bytes;
        let first_vector = before.lt(foreign.widen()).select(vector, 0);
        let exists = plane.lt(planes);
        let whole_vectors = (planes - plane).wide_mul_add(pixels, foreign.widen()) & !u64::from(vector - 1);
        let end = exists.select(whole_vectors.min((foreign + pixels).widen()).narrow(), 0);
        let first = foreign.max(first_vector);
        Self {
            start: address & !u64::from(VECTOR_BYTES - 1),
            foreign,
            pixels: exists.select(pixels, 0),
            first_vector,
            first,
            end,
            in_vectors: end.saturating_sub(first),
        }
    }

    /// Has the team visit the plane's other elements. Only the tensor's first and last planes can have any.
    fn for_ragged(&self, team: Team, visit: impl FnOnce(Reg<u32>)) {
        let (next, ragged) = (Mut::new(team.member()), self.pixels - self.in_vectors);
        ptx::when(next.get().lt(ragged), || {
            comment("the tensor's ragged ends");
            ptx::repeat(|| {
                let at = self.foreign + next.get();
                visit(at.lt(self.first).select(at, at + self.in_vectors));
                next.increase(team.size());
                next.get().lt(ragged)
            });
        });
    }
}

/// One element of a vector, as if it had been loaded alone, but for the bits above it.
fn element(dtype: DType, words: &[Word], index: u32) -> Vec<Word> {
    let byte = index * dtype.bytes();
    let words = words.iter().skip(byte as usize / 4).take(dtype.bytes().div_ceil(4) as usize);
    words.map(|word| *word >> (byte % 4 * 8)).collect()
}
