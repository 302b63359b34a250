//! Copies of a convolution's input and weights that a product can read in whole vectors: channels last, and padded
//! with zeros to 16 bytes. The input's copy is made in the workspace, and that of the weights in the preparation.
//!
//! Filters are images too, whose pixels are the taps, so one kernel copies both. A thread gathers one vector, element by
//! element. The lanes of a warp cover whole sectors on both sides, so no shared memory is needed.

use kernelpack::{
    DType, TensorLayout,
    format::{Expr, Memory, Pointer, Value, conv as call, operands},
};

use crate::{
    launch::{
        draft::{Draft, constant, of, operand},
        geometry::{Geometry, WINDOW},
        parameters::KernelParameters,
        work::Streaming,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, RecipeBuilder, Task},
    },
    ptx::{self, Axis, Bounds, GlobalAddress, Mut, Param, Ptx, Reg, Word, comment},
    streaming::VECTOR_BYTES,
    tiled::phase::{PERIOD, TapSet},
};

/// A block's threads along a row of the copy, at most, and its rows.
const LANES: u32 = 4;
const ROWS: u32 = 64;
/// With longer pixels than this, padding each wastes little, and a copy of whole rows is too large.
const MOST_UNFOLDED_PIXEL_BYTES: u32 = 32;

const SOURCE: Param<u64> = Param::new("source");
const TARGET: Param<u64> = Param::new("target");
const IMAGES: Param<u32> = Param::new("images");
/// Of one image: in the source, and the rows that the copy has for them.
const PIXELS: Param<u32> = Param::new("pixels");
const IMAGE_ROWS: Param<u32> = Param::new("image_rows");
const GROUPS: Param<u32> = Param::new("groups");
const GROUP_CHANNELS: Param<u32> = Param::new("group_channels");
/// The source's elements from pixel to pixel, and from channel to channel.
const STEPS: [Param<u32>; 2] = [Param::new("pixel_step"), Param::new("channel_step")];
/// For [`Order::WindowRows`], all along the width: the source's extent, the copy's, and the window's geometry.
#[rustfmt::skip]
const UNFOLDING: [Param<u32>; 6] = [
    Param::new("width"), Param::new("windows"), Param::new("taps"), Param::new("stride"), Param::new("padding"),
    Param::new("dilation"),
];
/// For [`Order::Phases`]: a group's filters, and the source's elements from one to the next.
const GROUP_FILTERS: Param<u32> = Param::new("group_filters");
const FILTER_STEP: Param<u32> = Param::new("filter_step");

/// What a convolution's operands are copied into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Repack {
    /// Pixels, with the channels of each group padded.
    Channels,
    /// For few channels: a pixel for each row of each window, with all of that row's taps as its channels.
    Rows,
}

/// What a row of the copy holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Order {
    /// One pixel.
    Pixels,
    /// One row of one window.
    WindowRows,
    /// One tap of a transposed convolution's filter. The taps of a phase follow each other.
    Phases,
}

/// All that decides a repacking kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    order: Order,
    element_bytes: u32,
}

/// The values of the parameters above.
#[derive(Clone, Copy, Default)]
struct Arguments {
    source: Pointer,
    target: Pointer,
    images: Value,
    pixels: Value,
    image_rows: Value,
    groups: Value,
    steps: [Value; 2],
    unfolding: [Value; 6],
    filter_step: Value,
}

/// The copies that one configuration makes.
pub(super) struct Repacking {
    order: Order,
    dtype: DType,
    layout: TensorLayout,
    /// The convolution that gives the same results from the copies.
    pub geometry: Geometry,
}

impl Repacking {
    pub fn new(draft: &mut Draft, repack: Repack, dtype: DType, layout: TensorLayout) -> Self {
        let (own, vector) = (Geometry::default(), i64::from(VECTOR_BYTES / dtype.bytes()));
        let padded = |elements: Expr| (elements + (vector - 1)) & -vector;
        let (order, geometry) = match repack {
            Repack::Channels => {
                let group_channels = draft.value(padded(of(call::GROUP_CHANNELS)));
                let channels = draft.value(group_channels * call::GROUPS);
                (Order::Pixels, Geometry { group_channels, channels, ..own })
            }
            Repack::Rows => {
                draft.guard(of(call::CHANNELS).at_most(constant(MOST_UNFOLDED_PIXEL_BYTES / dtype.bytes())));
                draft.guard(
                    of(1).less_than(call::WINDOW[2]).and((call::GROUPS | call::UPSAMPLE[2]).equals(1)),
                );
                draft.guard((call::INPUT_PIXELS * call::CHANNELS).less_than(1 << 31));
                let along_width = |[depth, height, _]: [Value; 3], width| [depth, height, width];
                let (zero, one, channels) =
                    (constant(0), constant(1), draft.value(padded(call::WINDOW[2] * call::CHANNELS)));
                let geometry = Geometry {
                    input: along_width(own.input, own.output[2]),
                    window: along_width(own.window, one),
                    stride: along_width(own.stride, one),
                    padding: along_width(own.padding, zero),
                    extra_padding: along_width(own.extra_padding, zero),
                    dilation: along_width(own.dilation, one),
                    channels,
                    group_channels: channels,
                    input_pixels: draft.value(call::INPUT[0] * call::INPUT[1] * call::OUTPUT[2]),
                    taps: draft.value(call::WINDOW[0] * call::WINDOW[1]),
                    ..own
                };
                (Order::WindowRows, geometry)
            }
        };
        // Kernels count a pixel's channels and a filter's weights in 31 bits.
        draft.guard((geometry.taps * geometry.group_channels).greater(geometry.channels).less_than(1 << 31));
        Self { order, dtype, layout, geometry }
    }

    /// Adds the step that copies the input, and returns where to.
    pub fn input(&self, recipe: &mut RecipeBuilder) -> Pointer {
        let own = Geometry::default();
        let arguments = Arguments {
            source: operand(operands::INPUT),
            images: call::BATCH.into(),
            pixels: own.input_pixels,
            image_rows: self.geometry.input_pixels,
            groups: call::GROUPS.into(),
            steps: self.steps(own.input_pixels, own.channels),
            unfolding: [own.input, own.output, own.window, own.stride, own.padding, own.dilation]
                .map(|all| all[2]),
            ..Arguments::default()
        };
        let (target, task) = self.task(&mut recipe.draft, self.order, Memory::Workspace, arguments);
        recipe.launch(task);
        target
    }

    /// Adds the preparation that copies the weights, and returns where to.
    pub fn weights(&self, recipe: &mut RecipeBuilder) -> Pointer {
        let (width, zero, one) = (call::WINDOW[2].into(), constant(0), constant(1));
        let steps = self.steps(call::TAPS.into(), call::GROUP_CHANNELS.into());
        let arguments =
            Arguments { steps, unfolding: [width, one, width, zero, zero, one], ..self.filters() };
        self.prepare(recipe, self.order, arguments)
    }

    /// The same for those of a transposed convolution, whose slowest axis is the channels.
    pub fn transposed_weights(&self, recipe: &mut RecipeBuilder) -> Pointer {
        let [tap_step, filter_step] = self.steps(call::TAPS.into(), call::GROUP_FILTERS.into());
        let steps = [tap_step, recipe.draft.argument(call::TAPS * call::GROUP_FILTERS)];
        self.prepare(recipe, Order::Phases, Arguments { steps, filter_step, ..self.filters() })
    }

    fn filters(&self) -> Arguments {
        Arguments {
            source: operand(operands::WEIGHT),
            images: call::FILTERS.into(),
            pixels: call::TAPS.into(),
            image_rows: self.geometry.taps,
            groups: constant(1),
            ..Arguments::default()
        }
    }

    fn prepare(&self, recipe: &mut RecipeBuilder, order: Order, arguments: Arguments) -> Pointer {
        let (target, task) = self.task(&mut recipe.draft, order, Memory::Prepared, arguments);
        recipe.prepare(task);
        target
    }

    /// [`STEPS`] in a dense image.
    fn steps(&self, pixels: Value, channels: Value) -> [Value; 2] {
        if self.layout == TensorLayout::Nhwc { [channels, constant(1)] } else { [constant(1), pixels] }
    }

    /// Reserves the copy, and launches a thread for each of its vectors.
    fn task(&self, draft: &mut Draft, order: Order, memory: Memory, arguments: Arguments) -> (Pointer, Task) {
        let kernel = Kernel { order, element_bytes: self.dtype.bytes() };
        let rows = || arguments.images * arguments.image_rows;
        let vectors = || self.geometry.group_channels / constant(kernel.vector()) * arguments.groups;
        draft.guard(rows().less_than(1 << 31));
        let written_bytes = || rows() * vectors() * constant(VECTOR_BYTES);
        let target = draft.reserve(memory, written_bytes());
        let lanes = draft.value(vectors().lesser(constant(LANES)));
        let blocks = draft.value(rows().ceil_div(constant(ROWS)) * vectors().ceil_div(lanes));

        let read_bytes = arguments.images
            * arguments.pixels
            * arguments.groups
            * call::GROUP_CHANNELS
            * constant(kernel.element_bytes);
        // Each of a thread's loads asks for a sector, which it shares with the lanes of the nearest rows.
        let sharers = if order == Order::Phases || self.layout == TensorLayout::Nhwc { 2 } else { 4 };
        let (once, per_element) = match order {
            Order::Pixels => (85, 4),
            Order::WindowRows => (120, 11),
            Order::Phases => (270, 4),
        };
        let work = Streaming {
            blocks: of(blocks),
            threads: lanes * constant(ROWS),
            registers: of(32),
            instructions: of(constant(once + per_element * kernel.vector())),
            round_trips: of(1),
            unique_bytes: read_bytes + written_bytes(),
            sector_bytes: written_bytes() * constant(1 + 2 * kernel.vector() / sharers),
        };
        let task = Task {
            kernel: KernelId::Repack(kernel),
            grid: [blocks, constant(1)],
            block: [lanes, constant(ROWS)],
            shared_bytes: constant(0),
            attributes: Vec::new(),
            parameters: kernel.parameters(Arguments { target, ..arguments }),
            formula: Some(Formula::Streaming(work.into())),
        };
        (target, task)
    }
}

/// A thread's vector of the copy.
struct VectorCoords {
    image: Reg<u32>,
    /// Its row in that image, and its place in the row.
    row: Reg<u32>,
    vector: Reg<u32>,
    /// The vectors that a row has for each group.
    group_vectors: Reg<u32>,
}

impl Kernel {
    /// The elements in a vector.
    fn vector(self) -> u32 {
        VECTOR_BYTES / self.element_bytes
    }

    fn parameters(self, arguments: Arguments) -> KernelParameters {
        let Arguments { source, target, images, pixels, image_rows, groups, steps, unfolding, filter_step } =
            arguments;
        let parameters = (KernelParameters::default().pointer(SOURCE, source).pointer(TARGET, target))
            .ints([IMAGES, PIXELS, IMAGE_ROWS, GROUPS], [images, pixels, image_rows, groups])
            .int(GROUP_CHANNELS, call::GROUP_CHANNELS)
            .ints(STEPS, steps);
        match self.order {
            Order::Pixels => parameters,
            Order::WindowRows => parameters.ints(UNFOLDING, unfolding),
            Order::Phases => (parameters.ints(WINDOW, call::WINDOW).ints(PERIOD, call::TAP_PERIOD))
                .ints([GROUP_FILTERS, FILTER_STEP], [call::GROUP_FILTERS.into(), filter_step]),
        }
    }

    pub(crate) fn generate(self) -> Ptx {
        let name = ["pixels", "window_rows", "phases"][self.order as usize];
        let (entry, declarations) = (
            format!("repack_{name}_b{}", 8 * self.element_bytes),
            self.parameters(Arguments::default()).declarations,
        );
        ptx::kernel(entry, declarations, Bounds { threads: LANES * ROWS, blocks: 4 }, || self.body())
    }

    fn body(self) {
        comment("find this thread's vector");
        let [_, _, taps, ..] = UNFOLDING;
        let length = if self.order == Order::WindowRows {
            GROUP_CHANNELS.load() * taps.load()
        } else {
            GROUP_CHANNELS.load()
        };
        let (group_vectors, lanes) = (length.div_ceil(self.vector()), ptx::block_size(Axis::X));
        let vectors = group_vectors * GROUPS.load();
        let (band, chunk) = ptx::block_index(Axis::X).div_rem(vectors.div_ceil(LANES));
        let (row, vector) = (
            band.mul_add(ROWS, ptx::thread_index(Axis::Y)),
            chunk.mul_add(lanes, ptx::thread_index(Axis::X)),
        );
        let (image, in_image) = row.div_rem(IMAGE_ROWS.load());
        ptx::when(image.lt(IMAGES.load()) & vector.lt(vectors), || {
            comment("gather its elements");
            let coords = VectorCoords { image, row: in_image, vector, group_vectors };
            let (elements, row) = match self.order {
                Order::Pixels => (self.pixel(&coords), row),
                Order::WindowRows => (self.window_row(&coords), row),
                Order::Phases => (self.transposed_tap(&coords), row - in_image + place_by_phase(in_image)),
            };
            let words: Vec<Word> = match self.element_bytes {
                1 => elements.chunks(4).map(ptx::join_bytes).collect(),
                2 => elements.chunks(2).map(|pair| pair[1].mul_add(1 << 16, pair[0])).collect(),
                _ => elements,
            };
            let index = row.wide_mul_add(vectors, vector.widen());
            GlobalAddress::new(index.mul_add(u64::from(VECTOR_BYTES), TARGET.load()))
                .store(VECTOR_BYTES, &words);
        });
    }

    fn source(self, index: Reg<u64>) -> GlobalAddress {
        GlobalAddress::new(index.mul_add(u64::from(self.element_bytes), SOURCE.load()))
    }

    /// A vector of a group's channels from `first` on. The group's first channel has the index `start`.
    fn channels(self, start: Reg<u64>, first: Reg<u32>) -> Vec<Word> {
        let (step, left) = (STEPS[1].load(), GROUP_CHANNELS.load() - first);
        let address = self.source(first.wide_mul_add(step, start));
        let read = |at: u32| {
            address.plus_product(step, at * self.element_bytes).read_if(left.gt(at), self.element_bytes)
        };
        (0..self.vector()).flat_map(read).collect()
    }

    fn pixel(self, coords: &VectorCoords) -> Vec<Word> {
        let (group, vector) = coords.vector.div_rem(coords.group_vectors);
        let pixel = coords.row.wide_mul_add(STEPS[0].load(), image_start(coords.image));
        self.channels(
            (group * GROUP_CHANNELS.load()).wide_mul_add(STEPS[1].load(), pixel),
            vector * self.vector(),
        )
    }

    fn transposed_tap(self, coords: &VectorCoords) -> Vec<Word> {
        let (group, filter) = coords.image.div_rem(GROUP_FILTERS.load());
        let tap = filter.mul_add(FILTER_STEP.load(), coords.row * STEPS[0].load());
        self.channels(
            (group * GROUP_CHANNELS.load()).wide_mul_add(STEPS[1].load(), tap.widen()),
            coords.vector * self.vector(),
        )
    }

    /// An image has fewer than 2^31 elements. A coordinate in the padding wraps around.
    fn window_row(self, coords: &VectorCoords) -> Vec<Word> {
        let [width, windows, taps, stride, padding, dilation] = UNFOLDING.map(Param::load);
        let ([pixel_step, channel_step], channels) = (STEPS.map(Param::load), GROUP_CHANNELS.load());
        let ((line, window), first) = (coords.row.div_rem(windows), coords.vector * self.vector());
        let ((tap, channel), left) = (first.div_rem(channels), taps * channels - first);
        let (x, channel) = (Mut::new(tap.mul_add(dilation, window * stride - padding)), Mut::new(channel));
        let start = self.source(image_start(coords.image) + (line * width * pixel_step).widen());
        let read = |at: u32| {
            let offset = x.get().mul_add(pixel_step, channel.get() * channel_step);
            let words = start
                .plus_product(offset, self.element_bytes)
                .read_if(left.gt(at) & x.get().lt(width), self.element_bytes);
            channel.increase(1);
            ptx::predicated(channel.get().eq(channels), || {
                channel.set(0);
                x.increase(dilation);
            });
            words
        };
        (0..self.vector()).flat_map(read).collect()
    }
}

/// The index of an image's first element in the source.
fn image_start(image: Reg<u32>) -> Reg<u64> {
    image.wide_mul_add(PIXELS.load(), 0) * (GROUP_CHANNELS.load() * GROUPS.load()).widen()
}

/// Where the copy of a filter has the tap with this row-major index.
fn place_by_phase(tap: Reg<u32>) -> Reg<u32> {
    let (line, x) = tap.div_rem(WINDOW[2].load());
    let (z, y) = line.div_rem(WINDOW[1].load());
    let parts = [(0, z), (1, y), (2, x)].map(|(axis, at)| at.div_rem(PERIOD[axis].load()));
    TapSet::from_tap(parts.map(|(_, first)| first)).place(parts.map(|(index, _)| index))
}
