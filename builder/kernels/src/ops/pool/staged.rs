//! Windows read from shared memory.
//!
//! A block writes one run of the output. All that it needs lies in one run of the input: whole
//! *slices*, which are the steps along the slowest spatial axis. It copies that run in aligned
//! vectors, so neither the rows' length nor the stride costs any sectors.

use kernelpack::format::{Expr, pool as call};

use super::{
    Config, Kernel,
    config::{SOURCE, TARGET},
    reducer::Reducer,
    window::{self, Window},
};
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, of, replace_zero},
        geometry::{CHANNELS, DILATION, INPUT_PIXELS},
        parameters::KernelParameters,
    },
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, SharedAddress, comment, predicated},
    streaming::{
        Launch, SECTOR_BYTES, VECTOR_BYTES,
        taps::{Taps, WINDOW},
    },
};

const ELEMENTS: Param<u32> = Param::new("elements");
const BLOCK_ELEMENTS: Param<u32> = Param::new("block_elements");
/// Only with channels last.
const PIXEL_ELEMENTS: Divisor = Divisor::new("pixel_elements");
const OUTPUT_SLICE_ELEMENTS: Divisor = Divisor::new("output_slice_elements");
const INPUT_SLICE_BYTES: Param<u32> = Param::new("input_slice_bytes");
/// The geometry along the slowest axis.
const OUTPUT_SLICES: Divisor = Divisor::new("output_slices");
const INPUT_SLICES: Param<u32> = Param::new("input_slices");
const SLICE_PACE: Param<u64> = Param::new("slice_pace");
const SLICE_PADDING: Param<u32> = Param::new("slice_padding");
const SLICE_REACH: Param<u32> = Param::new("slice_reach");

/// With more, too few blocks would share a multiprocessor to hide their copies.
const MAX_RUN_BYTES: i64 = 40 << 10;
/// The vectors that a thread has in flight.
const COPIES: u32 = 4;
/// The taps along a line of a window that are visited together. The usual pyramid has lines of 5, 9 and 13.
const LINE_BATCH: u32 = 5;

/// The outputs that share the work of a loop over the taps. A square has none, and a small tensor is done sooner if
/// each thread has only one.
fn unroll(taps: Taps) -> u32 {
    if taps == Taps::Any { 2 } else { 1 }
}

pub fn launch(config: &Config, draft: &mut Draft) -> Launch {
    let Config { kernel, outputs, rank, .. } = *config;
    let (axis, taps) = (3 - rank as usize, kernel.taps);
    let threads = (outputs / unroll(taps)).min(256);
    (0..axis).for_each(|slower| draft.guard((call::INPUT[slower] | call::OUTPUT[slower]).equals(1)));
    if taps == Taps::Any {
        // A batch may run past the end of its line, and must not wrap around into the image.
        draft.guard(of(call::DILATION[2]).less_than(1 << 28));
    }
    let elements = draft.value(call::BATCH * call::CHANNELS * call::OUTPUT_PIXELS);
    draft.guard(of(elements).less_than(1 << 31));

    let (input, output) = (call::INPUT[axis], call::OUTPUT[axis]);
    let stride = draft.value(replace_zero(call::STRIDE[axis], of(input).ceil_div(output)));
    let slice = |extents: &[_]| extents.iter().fold(kernel.pixel_elements(), |size, extent| size * *extent);
    let slice_bytes = draft.value(slice(&call::INPUT[axis + 1..]) * constant(kernel.dtype.bytes()));
    let slice_outputs = draft.value(slice(&call::OUTPUT[axis + 1..]).greater(1));
    // Paces may fall one slice short of an adaptive window, at either end of the run.
    let slack = window::is_adaptive();
    let reach = draft.value((call::LONGEST_WINDOW[axis] - 1) * call::DILATION[axis] + 1 + slack.clone());
    // From each output slice to the next the window moves by at most its stride, and further into a new image.
    let steps = draft.value(of(constant(outputs - 1)).ceil_div(slice_outputs));
    let skipped = of(steps).ceil_div(output) * (input - output * stride).greater(0);
    let run_bytes = draft.value((steps * stride + reach + skipped + slack) * slice_bytes);
    draft.guard(of(run_bytes).at_most(MAX_RUN_BYTES));

    let mut parameters = KernelParameters::default()
        .ints([ELEMENTS, BLOCK_ELEMENTS], [elements, constant(outputs)])
        .ints([INPUT_SLICE_BYTES, SLICE_REACH], [slice_bytes, reach])
        .ints([INPUT_SLICES, SLICE_PADDING], [input, call::PADDING[axis]])
        .long(SLICE_PACE, draft.argument(window::pace(axis)))
        .divisor(draft, OUTPUT_SLICE_ELEMENTS, slice_outputs)
        .divisor(draft, OUTPUT_SLICES, output);
    if kernel.channels_last() {
        parameters = parameters.divisor(draft, PIXEL_ELEMENTS, call::CHANNELS);
    }

    let blocks = draft.value(of(elements).ceil_div(constant(outputs)));
    let (input_bytes, output_bytes) =
        (kernel.tensor_bytes(call::INPUT_PIXELS), kernel.tensor_bytes(call::OUTPUT_PIXELS));
    // Runs overlap by a window, and by the slice that two blocks share.
    let copied = (input_bytes.clone() + blocks * reach * slice_bytes).lesser(blocks * run_bytes);
    let round_trips =
        copied.clone().ceil_div(of(blocks).greater(1) * constant(threads * COPIES * VECTOR_BYTES));
    let per_output = tap_instructions(kernel) + window::instructions(taps) + 30;
    Launch {
        grid: [blocks, constant(1)],
        block: [threads, 1],
        shared_bytes: draft.value(run_bytes + constant(SECTOR_BYTES)),
        parameters: window::add_to(kernel, draft, parameters),
        registers: 40,
        instructions: per_output * constant(outputs / threads)
            + round_trips.clone() * constant(11 * COPIES)
            + 75,
        round_trips,
        unique_bytes: input_bytes + output_bytes.clone(),
        sector_bytes: copied + output_bytes,
    }
}

/// Those that take in one window.
fn tap_instructions(kernel: Kernel) -> Expr {
    let per_tap = Reducer { kernel, width: 1 }.instructions();
    if let Taps::Square(side) = kernel.taps {
        return of(constant(side * side * (per_tap + 2)));
    }
    let [depth, height, width] = call::LONGEST_WINDOW;
    let batches = of(width).ceil_div(constant(LINE_BATCH));
    depth * height * (batches * constant(LINE_BATCH * (per_tap + 4) + 2) + 6)
}

pub fn body(kernel: Kernel) {
    comment("find the runs of the output and the input");
    let first = ptx::block_index(Axis::X) * BLOCK_ELEMENTS.load();
    let end = (first + BLOCK_ELEMENTS.load()).min(ELEMENTS.load());
    let run = [slice_address(first, Reg::new(0)), slice_address(end - 1, SLICE_REACH.load())];
    let origin = run[0] & !u64::from(SECTOR_BYTES - 1);
    copy(origin, run.map(|address| (address - origin).narrow()), kernel.dtype.bytes());
    ptx::sync_block();

    // Where the tensor would start in shared memory, modulo 2^32.
    let tensor = SharedAddress::start() + (SOURCE.load() - origin).narrow();
    let (next, threads) = (Mut::new(first + ptx::thread_index(Axis::X)), ptx::block_size(Axis::X));
    let unroll = unroll(kernel.taps);
    ptx::repeat(|| {
        let outputs: Vec<_> = (0..unroll).map(|number| threads.mul_add(number, next)).collect();
        reduce(kernel, tensor, &outputs, end);
        next.add_product(threads, unroll);
        next.get().lt(end)
    });
}

/// The address of the input slice that lies `shift` past the corner of an output's window, or of the
/// nearest end of its image.
fn slice_address(output: Reg<u32>, shift: Reg<u32>) -> Reg<u64> {
    let (image, slice) = OUTPUT_SLICES.div_rem(OUTPUT_SLICE_ELEMENTS.div_rem(output).0);
    let slices = INPUT_SLICES.load();
    let at =
        (window::paces(slice, SLICE_PACE.load()) + shift).saturating_sub(SLICE_PADDING.load()).min(slices);
    image.wide_mul_add(slices, at.widen()).mul_add(INPUT_SLICE_BYTES.load().widen(), SOURCE.load())
}

/// Copies the bytes from `low` to `high` past `origin` to the same offsets in shared memory.
fn copy(origin: Reg<u64>, [low, high]: [Reg<u32>; 2], element_bytes: u32) {
    let (thread, shared) = (ptx::thread_index(Axis::X), SharedAddress::start());
    let is_whole = |vector: Reg<u32>| vector.ge(low) & high.ge(vector + VECTOR_BYTES);
    let load = |at: Reg<u32>, is_wanted, bytes| {
        let words = GlobalAddress::new(origin + at.widen()).read_if(is_wanted, bytes);
        let address = shared + at;
        move || predicated(is_wanted, || address.store(bytes, &words))
    };

    comment("copy the input's ragged ends by elements");
    let byte = thread * element_bytes;
    let is_head = byte.lt(VECTOR_BYTES);
    let at = is_head.select(low, high - 2 * VECTOR_BYTES) + byte;
    let is_own = (at - low).lt(high - low) & (is_head | (at - low).ge(VECTOR_BYTES));
    let store_end = load(at, is_own & !is_whole(at & !(VECTOR_BYTES - 1)), element_bytes);

    comment("and the rest by vectors");
    let (next, step) = (Mut::new(thread * VECTOR_BYTES), ptx::block_size(Axis::X) * VECTOR_BYTES);
    ptx::repeat(|| {
        let vectors = (0..COPIES).map(|number| step.mul_add(number, next));
        let stores: Vec<_> = vectors.map(|at| load(at, is_whole(at), VECTOR_BYTES)).collect();
        stores.iter().for_each(|store| store());
        next.add_product(step, COPIES);
        next.get().lt(high)
    });
    store_end();
}

/// Computes and stores those of some output elements that come before `end`.
fn reduce(kernel: Kernel, tensor: SharedAddress, outputs: &[Reg<u32>], end: Reg<u32>) {
    let (reducer, taps, bytes) = (Reducer { kernel, width: 1 }, kernel.taps, kernel.dtype.bytes());
    comment("find the windows");
    let extents = taps.extents();
    let mut step_bytes = vec![if kernel.channels_last() { CHANNELS.load() * bytes } else { Reg::new(bytes) }];
    extents[1..].iter().rev().for_each(|extent| step_bytes.insert(0, step_bytes[0] * *extent));
    let window = |output: &Reg<u32>| {
        let (pixel, channel) =
            if kernel.channels_last() { PIXEL_ELEMENTS.div_rem(*output) } else { (*output, Reg::new(0)) };
        let window = Window::of(kernel, pixel);
        let pixel = window.origin.image.mul_add(INPUT_PIXELS.load(), taps.flatten(&window.origin.corner));
        let corner = pixel.mul_add(step_bytes[step_bytes.len() - 1], channel.mul_add(bytes, tensor.bits()));
        (window, corner, output.lt(end), reducer.start())
    };
    let windows: Vec<_> = outputs.iter().map(window).collect();

    comment("reduce their taps");
    for_shifts(taps, |batch| {
        for (window, corner, exists, partial) in &windows {
            let load = |shift: &Vec<Reg<u32>>| {
                let shifts = shift.iter().zip(&step_bytes);
                let address = shifts.fold(*corner, |address, (shift, step)| shift.mul_add(*step, address));
                let (is_inside, element) = (window.reads(shift, *exists), reducer.neutral());
                SharedAddress::new(address).reload_if(is_inside, bytes, &element);
                Mut::all(&element)
            };
            let loaded: Vec<_> = batch.iter().map(load).collect();
            loaded.iter().for_each(|element| reducer.add(partial, element));
        }
    });

    comment("store");
    for ((window, _, exists, partial), output) in windows.iter().zip(outputs) {
        let element = reducer.finish(&Mut::all(partial), window.count);
        let address = GlobalAddress::new(output.wide_mul_add(bytes, TARGET.load()));
        predicated(*exists, || address.store(bytes, &element));
    }
}

/// Calls `visit` on batches of taps, each as its distance from the corner. Those of any window go line by line, so
/// that they share all but their last coordinate.
fn for_shifts(taps: Taps, visit: impl FnOnce(&[Vec<Reg<u32>>])) {
    if taps != Taps::Any {
        return taps
            .for_batches(None, |batch| visit(&Vec::from_iter(batch.iter().map(|tap| tap.shift.clone()))));
    }
    for_taps(0, 1, |z| {
        for_taps(1, 1, |y| {
            for_taps(2, LINE_BATCH, |x| {
                let shift = |number: u32| vec![z, y, DILATION[2].load().mul_add(number, x)];
                visit(&Vec::from_iter((0..LINE_BATCH).map(shift)));
            });
        });
    });
}

/// A loop over every so many taps along an axis, each as its distance from the first.
fn for_taps(axis: usize, step: u32, body: impl FnOnce(Reg<u32>)) {
    let tap = Mut::new(0);
    ptx::repeat(|| {
        body(tap.get() * DILATION[axis].load());
        tap.increase(step);
        tap.get().lt(WINDOW[axis].load())
    });
}
