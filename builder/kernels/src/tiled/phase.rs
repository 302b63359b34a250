//! A transposed convolution as ordinary ones, none of which multiplies the zeros between pixels.
//!
//! Output pixels that lie a whole number of strides apart are a *phase*. The same taps reach all of them, one in every
//! *period*, and those taps are a smaller window that slides over the input a pixel at a time, backwards. Each phase has
//! its own columns of tiles, so that the blocks which fill one part of the output run together.

use kernelpack::format::{Value, conv as call};

use super::scheduler::{N, WorkItem};
use crate::{
    launch::{
        geometry::{DILATION, GROUP_CHANNELS, OUTPUT, OUTPUT_PIXELS, PADDING, STRIDE, WINDOW, per_dimension},
        parameters::KernelParameters,
    },
    ptx::{self, Mut, Param, Reg, comment},
};

pub const PERIOD: [Param<u32>; 3] = per_dimension!("period");
/// Of the whole output. [`OUTPUT`] is that of the largest phase.
const WHOLE_OUTPUT: [Param<u32>; 3] = per_dimension!("whole_output");
pub const HAS_CHANNELS_LAST: Param<u32> = Param::new("has_channels_last");

pub fn add_to(parameters: KernelParameters, has_channels_last: Value) -> KernelParameters {
    parameters
        .ints(PERIOD, call::TAP_PERIOD)
        .ints(WHOLE_OUTPUT, call::OUTPUT)
        .int(HAS_CHANNELS_LAST, has_channels_last)
}

/// The taps of one phase. A repacked filter has them together, in row-major order.
#[derive(Clone, Copy)]
pub struct TapSet {
    pub counts: [Reg<u32>; 3],
    /// The filter's taps in front of them.
    pub start: Reg<u32>,
}

impl TapSet {
    /// The set whose first tap is this, which lies within the first period.
    pub fn from_tap(first: [Reg<u32>; 3]) -> Self {
        let [z, y, x] = [0, 1, 2].map(|axis| {
            let (least, longer) = WINDOW[axis].load().div_rem(PERIOD[axis].load());
            let count = least + first[axis].lt(longer).select(1, 0);
            (count, first[axis].mul_add(least, first[axis].min(longer)))
        });
        let (height, width) = (WINDOW[1].load(), WINDOW[2].load());
        Self {
            counts: [z.0, y.0, x.0],
            start: z.0.mul_add(y.0.mul_add(x.1, y.1 * width), z.1 * height * width),
        }
    }

    /// The place in the filter of the set's tap with these indices.
    pub fn place(self, [z, y, x]: [Reg<u32>; 3]) -> Reg<u32> {
        z.mul_add(self.counts[1], y).mul_add(self.counts[2], x) + self.start
    }
}

#[derive(Clone, Copy)]
pub struct Phase {
    /// Its first pixel in an output.
    origin: [Reg<u32>; 3],
    /// Where there are none, a count is 1 all the same, and the sum is empty.
    pub taps: TapSet,
    /// The input pixel under the first tap of the first pixel, and the step to the next tap's. Both wrap around.
    pub corner: [Reg<u32>; 3],
    pub dilation: [Reg<u32>; 3],
}

/// Where one of a phase's pixels lies in the whole output.
pub struct OutputPixel {
    pub image: Reg<u32>,
    pub index: Reg<u32>,
    /// A phase may be a pixel shorter than the largest.
    pub exists: Reg<bool>,
}

impl Phase {
    /// The phase of a work item whose tiles are so wide, and that item as a part of the phase's own product.
    pub fn of(work: &WorkItem, tile_columns: u32) -> (Self, WorkItem) {
        comment("find the phase, and its taps");
        let (number, column) = work.place.column.div_rem(N.load().div_ceil(tile_columns) * tile_columns);
        let (line, x) = number.div_rem(STRIDE[2].load());
        let (z, y) = line.div_rem(STRIDE[1].load());
        let origin = [z, y, x];
        let axes = [0, 1, 2].map(|axis| FirstTap::of(axis, origin[axis]));
        let taps = TapSet::from_tap(axes.map(|first| first.tap));
        let terms = taps.counts.into_iter().fold(GROUP_CHANNELS.load(), |terms, count| terms * count);
        let terms = (axes[0].exists & axes[1].exists & axes[2].exists).select(terms, 0);
        let phase = Self {
            origin,
            taps: TapSet { counts: taps.counts.map(|count| count.max(1)), ..taps },
            corner: axes.map(|first| first.input),
            dilation: [0, 1, 2].map(input_step),
        };
        let mut work = WorkItem { depth: work.depth.min(terms.saturating_sub(work.first_k)), ..*work };
        work.place.column = column;
        (phase, work)
    }

    /// The pixel in a row of the phase's product.
    pub fn pixel(self, row: Reg<u32>) -> OutputPixel {
        let (image, in_image) = row.div_rem(OUTPUT_PIXELS.load());
        let (line, x) = in_image.div_rem(OUTPUT[2].load());
        let (z, y) = line.div_rem(OUTPUT[1].load());
        let at =
            [(0, z), (1, y), (2, x)].map(|(axis, at)| at.mul_add(STRIDE[axis].load(), self.origin[axis]));
        let [depth, height, width] = WHOLE_OUTPUT.map(Param::load);
        OutputPixel {
            image,
            index: at[0].mul_add(height, at[1]).mul_add(width, at[2]),
            exists: at[0].lt(depth) & at[1].lt(height) & at[2].lt(width),
        }
    }
}

/// The pixels of one whole output.
pub fn whole_pixels() -> Reg<u32> {
    WHOLE_OUTPUT[0].load() * WHOLE_OUTPUT[1].load() * WHOLE_OUTPUT[2].load()
}

/// The first tap that reaches an output pixel along an axis: where `pixel + padding = input * stride + tap * dilation`.
#[derive(Clone, Copy)]
pub struct FirstTap {
    pub exists: Reg<bool>,
    pub tap: Reg<u32>,
    /// It wraps around in front of the input.
    pub input: Reg<u32>,
}

impl FirstTap {
    pub fn of(axis: usize, pixel: Reg<u32>) -> Self {
        let (stride, end) = (STRIDE[axis].load(), WINDOW[axis].load().min(PERIOD[axis].load()));
        let (strides, wanted) = (pixel + PADDING[axis].load()).div_rem(stride);
        let (tap, back) = (Mut::new(u32::MAX), Mut::new(0));
        ptx::repeat(|| {
            tap.increase(1);
            let (whole, rest) = (tap.get() * DILATION[axis].load()).div_rem(stride);
            back.set(whole);
            tap.get().lt(end) & rest.ne(wanted)
        });
        Self { exists: tap.get().lt(end), tap: tap.get(), input: strides - back }
    }
}

/// From the input pixel under one tap to that under the tap a period later. It is negative, and wraps around.
pub fn input_step(axis: usize) -> Reg<u32> {
    Reg::new(0) - DILATION[axis].load() / (STRIDE[axis].load() / PERIOD[axis].load())
}
