//! The direct kernel of a transposed convolution. A thread has one output, and loops over the taps that reach it.

use kernelpack::format::conv as call;

use super::{
    Kernel,
    config::{SOURCE, THREADS, WEIGHT},
    loops::GROUP_FILTERS,
    store::{self, Outputs},
};
use crate::{
    launch::{
        divisor::Divisor,
        draft::{Draft, constant, of},
        geometry::{CHANNELS, GROUP_CHANNELS, Geometry, INPUT, INPUT_PIXELS, OUTPUT_PIXELS, WINDOW},
    },
    ptx::{self, Axis, GlobalAddress, Mut, Reg, comment},
    streaming::{
        Launch, SECTOR_BYTES,
        grid::{self, TableCoords},
    },
    tiled::{
        epilogue::output::Finish,
        phase::{FirstTap, PERIOD, input_step},
    },
};

pub const REGISTERS: u32 = 48;
/// The output's extents.
const EXTENTS: [Divisor; 3] = [Divisor::new("extent_d"), Divisor::new("extent_h"), Divisor::new("extent_w")];

pub fn launch(kernel: Kernel, draft: &mut Draft) -> Launch {
    let (pixels, filters) = (call::BATCH * call::OUTPUT_PIXELS, of(call::FILTERS));
    let table = if kernel.channels_last() { [pixels, filters] } else { [filters, pixels] };
    let (parameters, grid) = grid::deal(draft, table, THREADS);
    let parameters =
        (0..3).fold(parameters, |all, axis| all.divisor(draft, EXTENTS[axis], call::OUTPUT[axis]));
    let parameters =
        parameters.divisor(draft, GROUP_FILTERS, call::GROUP_FILTERS).ints(PERIOD, call::TAP_PERIOD);

    let taps = || of(call::TAPS).ceil_div(call::STRIDE[0] * call::STRIDE[1] * call::STRIDE[2]);
    let products = call::BATCH * call::INPUT_PIXELS * call::FILTERS * call::GROUP_CHANNELS * call::TAPS;
    // With channels last, the lanes of each group read their own sectors.
    let fetched = match kernel.channels_last() {
        true => constant(SECTOR_BYTES) / of(call::GROUP_FILTERS).greater(1) + constant(kernel.dtype.bytes()),
        false => of(constant(kernel.dtype.bytes() + 1)),
    };
    Launch {
        grid,
        block: [THREADS, 1],
        shared_bytes: constant(0),
        parameters: Geometry::default().add_to(parameters),
        registers: REGISTERS,
        // Finding the first taps takes some 15 divisions.
        instructions: taps() * (call::GROUP_CHANNELS * 12 + 20)
            + constant(350 + store::instructions(kernel, 1)),
        round_trips: taps() * call::GROUP_CHANNELS + 1,
        unique_bytes: kernel.unique_bytes(),
        sector_bytes: products * fetched + store::output_bytes(),
    }
}

pub fn body<T: Finish>(kernel: Kernel) {
    let coords = TableCoords::along(Axis::X);
    ptx::when(coords.exists, || {
        comment("find the pixel and the filter");
        let (row, column) = (coords.row.narrow(), coords.column);
        let (pixel, filter) = if kernel.channels_last() { (row, column) } else { (column, row) };
        let (line, x) = EXTENTS[2].div_rem(pixel);
        let (plane, y) = EXTENTS[1].div_rem(line);
        let (image, z) = EXTENTS[0].div_rem(plane);
        let sum = sum::<T>(kernel, image, [z, y, x], filter);
        let pixel = if kernel.channels_last() { pixel } else { pixel - image * OUTPUT_PIXELS.load() };
        store::store(kernel, &[sum], &Outputs { image, filter, pixel: |_| (pixel, coords.exists) });
    });
}

fn sum<T: Finish>(kernel: Kernel, image: Reg<u32>, at: [Reg<u32>; 3], filter: Reg<u32>) -> Reg<T> {
    let (dtype, one, taps) =
        (kernel.dtype, Reg::new(1), WINDOW[0].load() * WINDOW[1].load() * WINDOW[2].load());
    // In elements: from pixel to pixel and from channel to channel in the input, and likewise for taps and filters.
    let ([pixel_step, channel_step], [tap_step, filter_step]) = match kernel.channels_last() {
        true => ([CHANNELS.load(), one], [GROUP_FILTERS.load(), one]),
        false => ([one, INPUT_PIXELS.load()], [one, taps]),
    };
    let ((group, in_group), channel_weights) = (GROUP_FILTERS.div_rem(filter), taps * GROUP_FILTERS.load());
    let first_channel = group * GROUP_CHANNELS.load();
    let image = image.wide_mul_add(INPUT_PIXELS.load(), 0) * CHANNELS.load().widen();
    let input = first_channel.wide_mul_add(channel_step, image);
    let weights = first_channel.wide_mul_add(channel_weights, (in_group * filter_step).widen());

    comment("sum over the taps and the channels");
    let (axes, sum) =
        ([0, 1, 2].map(|axis| (FirstTap::of(axis, at[axis]), input_step(axis))), Mut::new(T::default()));
    for_each_tap(&axes, [Reg::new(0); 2], &|[tap, pixel]| {
        let (input, weights) = (pixel.wide_mul_add(pixel_step, input), tap.wide_mul_add(tap_step, weights));
        let channel = Mut::new(0);
        ptx::repeat(|| {
            let [input, weight] = [(SOURCE, input, channel_step), (WEIGHT, weights, channel_weights)].map(
                |(array, first, step)| {
                    let address = GlobalAddress::of_element(
                        array.load(),
                        channel.get().wide_mul_add(step, first),
                        dtype,
                    );
                    T::unpack(dtype, &address.read(dtype.bytes()), 1)[0]
                },
            );
            sum.add_product(input, weight);
            channel.increase(1);
            channel.get().lt(GROUP_CHANNELS.load())
        });
    });
    sum.get()
}

/// Visits the index of each tap that joins the output to an input pixel, with that pixel's. `axes` are the last few,
/// each with its [`input_step`], and `outer` has both indices along the others.
fn for_each_tap(axes: &[(FirstTap, Reg<u32>)], outer: [Reg<u32>; 2], visit: &dyn Fn([Reg<u32>; 2])) {
    let [(first, step), inner @ ..] = axes else { return visit(outer) };
    let axis = 3 - axes.len();
    let (tap, pixel) = (Mut::new(first.tap), Mut::new(first.input));
    ptx::when(first.exists, || {
        ptx::repeat(|| {
            let (window, extent) = (WINDOW[axis].load(), INPUT[axis].load());
            let indices = [outer[0].mul_add(window, tap), outer[1].mul_add(extent, pixel)];
            ptx::when(pixel.get().lt(extent), || for_each_tap(inner, indices, visit));
            tap.increase(PERIOD[axis].load());
            pixel.increase(*step);
            tap.get().lt(window)
        });
    });
}
