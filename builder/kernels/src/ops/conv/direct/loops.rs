//! The direct kernel for any window. A thread has one output pixel, and loops over taps and channels.

use kernelpack::format::conv as call;

use super::{
    Kernel,
    config::{Role, SOURCE, THREADS, WEIGHT},
    store::{self, Outputs},
};
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, of},
        geometry::{CHANNELS, GROUP_CHANNELS, INPUT_PIXELS, OUTPUT_PIXELS},
    },
    ptx::{self, Axis, GlobalAddress, Mut, Reg, comment},
    streaming::{
        Launch, SECTOR_BYTES,
        grid::{self, TableCoords},
        taps::{TAPS, Tap, Taps},
    },
    tiled::epilogue::output::Finish,
};

pub const GROUP_FILTERS: Divisor = Divisor::new("group_filters");
const UPSAMPLE: [Divisor; 3] =
    [Divisor::new("upsample_d"), Divisor::new("upsample_h"), Divisor::new("upsample_w")];

pub fn registers(kernel: Kernel) -> u32 {
    if kernel.vector() == 1 { 64 } else { 96 }
}

pub fn launch(kernel: Kernel, draft: &mut Draft) -> Launch {
    let (vector, element_bytes, taps) = (kernel.vector(), kernel.dtype.bytes(), Taps::Any);
    let (pixels, filters) = (call::BATCH * call::OUTPUT_PIXELS, call::FILTERS / constant(vector));
    let threads = pixels.clone() * filters.clone();
    let table = if kernel.channels_last() { [pixels, filters] } else { [filters, pixels] };
    let (parameters, grid) = grid::deal(draft, table, THREADS);
    let parameters =
        (0..3).fold(parameters, |all, axis| all.divisor(draft, UPSAMPLE[axis], call::UPSAMPLE[axis]));
    let parameters = parameters
        .divisor(draft, GROUP_FILTERS, call::GROUP_FILTERS)
        .ints([GROUP_CHANNELS, OUTPUT_PIXELS], [call::GROUP_CHANNELS, call::OUTPUT_PIXELS]);

    // What one thread's loads add to the warp's sectors, for one tap of one channel.
    let sector = constant(SECTOR_BYTES);
    let fetched = match kernel.channels_last() {
        true => {
            let sharing = of(call::GROUP_FILTERS).lesser(32).greater(1);
            let input =
                (call::GROUP_CHANNELS * constant(vector * element_bytes)).lesser(sector).ceil_div(sharing);
            // Each filter that the warp has is another sector.
            let weights = (call::FILTERS / constant(vector)).lesser(32) * constant(vector);
            input + weights
        }
        false => (call::STRIDE[2] * constant(element_bytes)).lesser(sector) + 1,
    };
    let per_channel = 5 + vector * if element_bytes < 4 { 7 } else { 5 };
    let per_batch = (call::GROUP_CHANNELS * constant(per_channel) + 42) * constant(taps.batch());
    Launch {
        grid,
        block: [THREADS, 1],
        shared_bytes: constant(0),
        parameters: taps.add_to(draft, parameters),
        registers: registers(kernel),
        instructions: taps.batches(1) * per_batch + constant(50 + store::instructions(kernel, 1)),
        round_trips: taps.batches(1) * call::GROUP_CHANNELS + 1,
        unique_bytes: kernel.unique_bytes(),
        sector_bytes: threads * call::TAPS * call::GROUP_CHANNELS * fetched + store::output_bytes(),
    }
}

pub fn body<T: Finish>(kernel: Kernel) {
    let coords = TableCoords::along(Axis::X);
    ptx::when(coords.exists, || {
        comment("find the pixel and the filters");
        let (row, column) = (coords.row.narrow(), coords.column);
        let (pixel, filter) =
            if kernel.channels_last() { (row, column * kernel.vector()) } else { (column, row) };
        let (image, sums) = sum::<T>(kernel, pixel, filter, coords.exists);
        let pixel = if kernel.channels_last() { pixel } else { pixel - image * OUTPUT_PIXELS.load() };
        store::store(kernel, &sums, &Outputs { image, filter, pixel: |_| (pixel, coords.exists) });
    });
}

/// The image of a pixel, and the pixel's sums.
fn sum<T: Finish>(
    kernel: Kernel,
    pixel: Reg<u32>,
    filter: Reg<u32>,
    exists: Reg<bool>,
) -> (Reg<u32>, Vec<Reg<T>>) {
    let (dtype, vector, taps) = (kernel.dtype, kernel.vector(), Taps::Any);
    let (origin, group_channels, one) = (taps.origin(pixel), GROUP_CHANNELS.load(), Reg::new(1));
    // In elements: from pixel to pixel and from channel to channel, in the input and in a filter.
    let ([pixel_step, channel_step], [tap_step, weight_step]) = match kernel.channels_last() {
        true => ([CHANNELS.load(), one], [group_channels, one]),
        false => ([one, INPUT_PIXELS.load()], [one, TAPS.load()]),
    };
    let image = origin.image.wide_mul_add(INPUT_PIXELS.load(), 0) * CHANNELS.load().widen();
    let first = (GROUP_FILTERS.div_rem(filter).0 * group_channels).wide_mul_add(channel_step, image);
    let filter_starts: Vec<_> =
        (0..vector).map(|at| (filter + at).wide_mul_add(TAPS.load() * group_channels, 0)).collect();
    let extents: Vec<_> =
        taps.extents().into_iter().zip(UPSAMPLE).map(|(size, factor)| size * factor.load()).collect();

    comment("sum over the taps and the channels");
    let sums: Vec<_> = (0..vector).map(|_| Mut::new(T::default())).collect();
    taps.for_batches(None, |batch| {
        let locate = |tap: &Tap| {
            let (at, is_inside) = tap.at(&origin, &extents, exists);
            let stored: Vec<_> =
                at.into_iter().zip(UPSAMPLE).map(|(at, factor)| factor.div_rem(at).0).collect();
            (taps.flatten(&stored).wide_mul_add(pixel_step, first), tap.index * tap_step, is_inside)
        };
        let (places, channel): (Vec<_>, _) = (batch.iter().map(locate).collect(), Mut::new(0));
        let add_channel = || {
            let load = |&(input, term, is_inside): &(Reg<u64>, Reg<u32>, Reg<bool>)| {
                let read = |array, index, count: u32| {
                    GlobalAddress::of_element(array, index, dtype).read_if(is_inside, count * dtype.bytes())
                };
                let term = channel.get().mul_add(weight_step, term).widen();
                let weights: Vec<_> =
                    filter_starts.iter().map(|start| read(WEIGHT.load(), *start + term, 1)).collect();
                (read(SOURCE.load(), channel.get().wide_mul_add(channel_step, input), vector), weights)
            };
            for (inputs, weights) in places.iter().map(load).collect::<Vec<_>>() {
                for ((sum, input), weight) in sums.iter().zip(T::unpack(dtype, &inputs, vector)).zip(weights)
                {
                    sum.add_product(input, T::unpack(dtype, &weight, 1)[0]);
                }
            }
        };
        if kernel.role == Role::Depthwise {
            return add_channel();
        }
        ptx::repeat(|| {
            add_channel();
            channel.increase(1);
            channel.get().lt(group_channels)
        });
    });
    (origin.image, Mut::all(&sums))
}
