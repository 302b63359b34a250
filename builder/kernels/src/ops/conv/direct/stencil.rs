//! The direct kernel for one window and stride. A thread keeps a tile of output pixels in registers,
//! and loads each pixel of the patch under it once.

use kernelpack::format::{Expr, conv as call};

use super::{
    Kernel,
    config::{Role, SOURCE, Stencil, THREADS},
    loops::GROUP_FILTERS,
    store::{self, Outputs},
    weights,
};
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, of},
        geometry::{CHANNELS, GROUP_CHANNELS, INPUT, INPUT_PIXELS, OUTPUT, PADDING},
        parameters::KernelParameters,
    },
    ops::conv::product::all_one,
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, Scalar, Word, comment},
    streaming::{Launch, SECTOR_BYTES, taps::Taps, team::Team},
    tiled::epilogue::output::Finish,
};

/// The tiles, times the vectors of filters.
const WORK_ITEMS: Param<u32> = Param::new("seats");
const FILTER_VECTORS: Divisor = Divisor::new("filter_vectors");
const TILES: [Divisor; 2] = [Divisor::new("tiles_y"), Divisor::new("tiles_x")];

/// With more channels and more filters than this in a group, a product reuses far more.
pub const FEW: i64 = 4;
/// More staged weights would cost a block more to copy than to use.
const MAX_STAGED_BYTES: i64 = 24 << 10;

/// The rows and columns of a thread's outputs. With channels first, a warp's lanes lie along a row.
fn tile(kernel: Kernel, stencil: Stencil) -> [u32; 2] {
    if kernel.channels_last() { [2, 4 / stencil.stride] } else { [8 / stencil.stride, 1] }
}

/// The input pixels under them.
fn patch(kernel: Kernel, stencil: Stencil) -> [u32; 2] {
    tile(kernel, stencil).map(|outputs| (outputs - 1) * stencil.stride + stencil.side)
}

/// For the weights, the sums, a few rows of the patch, and addresses.
pub fn registers(kernel: Kernel, stencil: Stencil) -> u32 {
    let ([rows, columns], [_, patch_columns]) = (tile(kernel, stencil), patch(kernel, stencil));
    let values = stencil.side.pow(2) * kernel.vector()
        + rows * columns * kernel.filters()
        + if kernel.channels_last() { 2 } else { 4 } * patch_columns * kernel.channels();
    (32 + values * kernel.sum_bytes() / 4).min(255)
}

fn guard(kernel: Kernel, stencil: Stencil, draft: &mut Draft) {
    match kernel.role {
        Role::Filter => draft.guard(of(call::GROUP_CHANNELS).lesser(call::GROUP_FILTERS).at_most(FEW)),
        Role::Depthwise => {}
        Role::FewChannels => {
            draft.guard(
                of(call::CHANNELS).at_most(FEW).and(weights::staged_bytes(kernel).at_most(MAX_STAGED_BYTES)),
            );
        }
        Role::FewFilters => draft.guard(of(call::FILTERS).at_most(FEW)),
    }
    Taps::Square(stencil.side).guard(draft);
    (1..3).for_each(|axis| draft.guard(of(call::STRIDE[axis]).equals(constant(stencil.stride))));
    draft.guard(all_one(call::UPSAMPLE).and(of(call::PADDING[0]).equals(0)));
    // A pixel's size in bytes is kept in 32 bits.
    draft.guard(of(call::CHANNELS).less_than(1 << 28));
}

pub fn launch(kernel: Kernel, stencil: Stencil, draft: &mut Draft, team: u32) -> Launch {
    guard(kernel, stencil, draft);
    let tile = tile(kernel, stencil);
    let tiles = [0, 1].map(|axis| draft.value(of(call::OUTPUT[axis + 1]).ceil_div(constant(tile[axis]))));
    let filter_vectors = draft.value(call::FILTERS / constant(kernel.filters()));
    let work_items = draft.value(call::BATCH * tiles[0] * tiles[1] * filter_vectors);
    draft.guard(of(work_items).less_than(1 << 31));

    let sizes = [call::CHANNELS, call::GROUP_CHANNELS, call::INPUT_PIXELS];
    let mut parameters = (KernelParameters::default().int(WORK_ITEMS, work_items))
        .ints([CHANNELS, GROUP_CHANNELS, INPUT_PIXELS], sizes)
        .divisor(draft, FILTER_VECTORS, filter_vectors);
    for axis in 1..3 {
        parameters = parameters
            .ints(
                [INPUT, OUTPUT, PADDING].map(|list| list[axis]),
                [call::INPUT, call::OUTPUT, call::PADDING].map(|list| list[axis]),
            )
            .divisor(draft, TILES[axis - 1], tiles[axis - 1]);
    }
    let pixels = tile[0] * tile[1];
    let (parameters, shared_bytes, staging_trips) = match kernel.role {
        Role::Filter => (parameters.divisor(draft, GROUP_FILTERS, call::GROUP_FILTERS), of(0), of(0)),
        Role::Depthwise => (parameters, of(0), of(0)),
        Role::FewChannels => {
            (weights::add_staging(draft, parameters), weights::staged_bytes(kernel), weights::staging_trips())
        }
        Role::FewFilters => (parameters, of(constant(THREADS * pixels * kernel.sum_bytes())), of(0)),
    };
    let passes = of(call::GROUP_CHANNELS).ceil_div(constant(kernel.channels() * team));
    let (per_pass, fetched) = pass_cost(kernel, stencil);
    let once = 40 + store::instructions(kernel, pixels) + 24 * team.ilog2();
    Launch {
        grid: [draft.value(of(work_items).ceil_div(constant(THREADS / team))), constant(1)],
        block: if kernel.role == Role::FewFilters { [team, THREADS / team] } else { [THREADS, 1] },
        shared_bytes: draft.value(shared_bytes),
        parameters,
        registers: registers(kernel, stencil),
        instructions: passes.clone() * constant(per_pass) + staging_trips.clone() * 60 + constant(once),
        // The registers hold about half of a patch at a time.
        round_trips: passes.clone() * 2 + staging_trips + 1,
        unique_bytes: kernel.unique_bytes(),
        sector_bytes: passes * work_items * constant(team) * fetched + store::output_bytes(),
    }
}

/// A thread's instructions for one pass over its patch, and what that adds to its warp's sectors.
fn pass_cost(kernel: Kernel, stencil: Stencil) -> (u32, Expr) {
    let ([rows, columns], [patch_rows, patch_columns]) = (tile(kernel, stencil), patch(kernel, stencil));
    let (taps, loads, bytes) = (stencil.side.pow(2), patch_rows * patch_columns, kernel.dtype.bytes());
    let converts = u32::from(bytes < 4);
    let per_load = 2 + u32::from(kernel.channels_last()) + (kernel.channels() * bytes).div_ceil(4);
    let instructions = taps * (rows * columns * kernel.vector() + 1 + converts * kernel.vector())
        + loads * (per_load + converts * kernel.channels())
        + 4 * patch_rows;
    let vector_bytes = kernel.vector() * bytes;
    let fetched = match kernel.role {
        // A row of lanes starts anywhere in a sector.
        Role::Filter => of(constant(loads * (bytes * stencil.stride + 1) + taps)),
        Role::Depthwise => of(constant(loads * vector_bytes + taps * SECTOR_BYTES)),
        Role::FewChannels => {
            of(constant(loads * SECTOR_BYTES * kernel.vector())) / of(call::FILTERS).greater(1)
        }
        Role::FewFilters => of(constant(loads * vector_bytes + taps * vector_bytes / 2)),
    };
    (instructions, fetched)
}

/// A thread's tile and filters.
struct StencilCoords {
    image: Reg<u32>,
    filter: Reg<u32>,
    /// The tile's first output pixel.
    y: Reg<u32>,
    x: Reg<u32>,
}

impl StencilCoords {
    /// Work items are numbered as the output is stored.
    fn new(kernel: Kernel, [rows, columns]: [u32; 2], mut number: Reg<u32>) -> Self {
        let mut digit = |radix: Divisor| {
            let digit;
            (number, digit) = radix.div_rem(number);
            digit
        };
        let fastest = kernel.channels_last().then(|| digit(FILTER_VECTORS));
        let (x, y) = (digit(TILES[1]) * columns, digit(TILES[0]) * rows);
        let filter = fastest.unwrap_or_else(|| digit(FILTER_VECTORS)) * kernel.filters();
        Self { image: number, filter, y, x }
    }
}

pub fn body<T: Finish>(kernel: Kernel) {
    let stencil = kernel.stencil.expect("this is the kernel for a stencil");
    let tile @ [rows, columns] = tile(kernel, stencil);
    let team = (kernel.role == Role::FewFilters).then_some(Team(Axis::X));
    if kernel.role == Role::FewChannels {
        weights::stage::<T>(kernel);
    }

    comment("find the tile and the filters");
    let axis = team.map_or(Axis::X, Team::across);
    let number = ptx::block_index(Axis::X).mul_add(ptx::block_size(axis), ptx::thread_index(axis));
    let (coords, mut exists) = (StencilCoords::new(kernel, tile, number), number.lt(WORK_ITEMS.load()));
    let sums: Vec<_> = (0..rows * columns * kernel.filters()).map(|_| Mut::new(T::default())).collect();

    comment("sum over the channels");
    let channel = Mut::new(team.map_or_else(|| Reg::new(0), |team| team.member() * kernel.channels()));
    ptx::when(exists & channel.get().lt(GROUP_CHANNELS.load()), || {
        let pass = || add_patch(kernel, stencil, &coords, channel.get(), &sums);
        if kernel.role == Role::Depthwise {
            return pass();
        }
        ptx::repeat(|| {
            pass();
            channel.increase(team.map_or_else(|| Reg::new(1), |team| team.size() * kernel.channels()));
            channel.get().lt(GROUP_CHANNELS.load())
        });
    });
    let mut sums = Mut::all(&sums);
    if let Some(team) = team {
        let words: Vec<_> = T::to_words(&sums).into_iter().map(Mut::new).collect();
        team.reduce(&words, |a, b| T::pairwise(a, b, |a, b| a + b));
        (sums, exists) = (T::from_words(&Mut::all(&words)), exists & team.member().eq(0));
    }

    let (height, width) = (OUTPUT[1].load(), OUTPUT[2].load());
    let pixel = |number: Reg<u32>| {
        let (y, x) = (coords.y + number / columns, coords.x + number % columns);
        let line = if kernel.channels_last() { coords.image.mul_add(height, y) } else { y };
        (line.mul_add(width, x), y.lt(height) & x.lt(width))
    };
    ptx::when(exists, || {
        store::store(kernel, &sums, &Outputs { image: coords.image, filter: coords.filter, pixel })
    });
}

/// Adds the products of one channel of the group, or one vector of them, to a tile's sums.
fn add_patch<T: Scalar>(
    kernel: Kernel,
    stencil: Stencil,
    coords: &StencilCoords,
    channel: Reg<u32>,
    sums: &[Mut<T>],
) {
    let (Stencil { side, stride }, [rows, columns]) = (stencil, tile(kernel, stencil));
    let weights = weights::load::<T>(kernel, side * side, coords.filter, channel);
    let load_row = row_loader(kernel, stencil, coords, channel);
    // The tap that joins an output to a pixel of the patch, along one axis.
    let tap = |output: u32, at: u32| at.checked_sub(output * stride).filter(|tap| *tap < side);
    for y in 0..patch(kernel, stencil)[0] {
        for (words, x) in load_row(y).iter().zip(0..) {
            let inputs = T::unpack(kernel.dtype, words, kernel.channels());
            for (sums, pixel) in sums.chunks(kernel.filters() as usize).zip(0..rows * columns) {
                let Some((down, across)) = tap(pixel / columns, y).zip(tap(pixel % columns, x)) else {
                    continue;
                };
                let operands = weights[(down * side + across) as usize].iter().zip(inputs.iter().cycle());
                for ((weight, input), sum) in operands.zip(sums.iter().cycle()) {
                    sum.add_product(*input, *weight);
                }
            }
        }
    }
}

/// What loads a row of a thread's patch, with zeros for the padding.
fn row_loader(
    kernel: Kernel,
    stencil: Stencil,
    coords: &StencilCoords,
    channel: Reg<u32>,
) -> impl Fn(u32) -> Vec<Vec<Word>> {
    let (element_bytes, [height, width]) = (kernel.dtype.bytes(), [1, 2].map(|axis| INPUT[axis].load()));
    let channel = match kernel.role {
        Role::Filter => GROUP_FILTERS.div_rem(coords.filter).0.mul_add(GROUP_CHANNELS.load(), channel),
        Role::Depthwise => coords.filter,
        Role::FewChannels | Role::FewFilters => channel,
    };
    let (pixel_elements, channel_elements) = if kernel.channels_last() {
        (CHANNELS.load(), Reg::new(1))
    } else {
        (Reg::new(1), INPUT_PIXELS.load())
    };
    let image = coords.image.wide_mul_add(INPUT_PIXELS.load(), 0) * CHANNELS.load().widen();
    // Columns count from the padding's start, so that no offset is negative.
    let first =
        channel.wide_mul_add(channel_elements, image) - PADDING[2].load().wide_mul_add(pixel_elements, 0);
    let (start, pixel_bytes) =
        (first.mul_add(u64::from(element_bytes), SOURCE.load()), pixel_elements * element_bytes);
    let (top, left) = (coords.y * stencil.stride - PADDING[1].load(), coords.x * stencil.stride);
    let has_column: Vec<_> =
        (0..patch(kernel, stencil)[1]).map(|x| (left - PADDING[2].load() + x).lt(width)).collect();
    move |y| {
        let (row, has_row) =
            ((top + y).mul_add(width, left).wide_mul_add(pixel_bytes, start), (top + y).lt(height));
        let load = |(has_column, x): (&Reg<bool>, u32)| {
            let address = match kernel.channels_last() {
                true => GlobalAddress::new(pixel_bytes.wide_mul_add(x, row)),
                false => GlobalAddress::new(row) + x * element_bytes,
            };
            address.read_if(has_row & *has_column, kernel.channels() * element_bytes)
        };
        has_column.iter().zip(0..).map(load).collect()
    }
}
