//! Windows read in place. Each output element, or vector of channels, has a thread or a team.

use kernelpack::format::pool as call;

use super::{
    Config, Kernel,
    config::{AMPLE_THREADS, SOURCE, TARGET},
    reducer::Reducer,
    window::{self, Window},
};
use crate::{
    launch::{
        draft::{Draft, constant, is_multiple, of},
        geometry::{CHANNELS, INPUT_PIXELS},
    },
    ptx::{self, Axis, GlobalAddress, Mut, Reg, comment},
    streaming::{
        Launch,
        grid::{self, TableCoords},
        in_sectors,
        taps::{Tap, Taps},
        team::Team,
    },
};

pub fn launch(config: &Config, draft: &mut Draft) -> Launch {
    let Config { kernel, outputs, team, .. } = *config;
    let (reducer, taps) = (Reducer { kernel, width: kernel.vector() }, kernel.taps);
    if reducer.width > 1 {
        draft.guard(is_multiple(call::CHANNELS, reducer.width));
        draft.guard(is_multiple(call::ALIGN_INPUT | call::ALIGN_OUTPUT, reducer.element_bytes()));
    }
    if team > 1 {
        // A team that is mostly idle only takes the place of others.
        draft.guard(of(constant(team / 4)).at_most(call::TAPS));
        // So does one that spends more on combining than on loading, once the GPU is full.
        let windows = call::BATCH * call::CHANNELS * call::OUTPUT_PIXELS / constant(reducer.width);
        draft.guard(
            of(constant(2 * team)).at_most(call::TAPS).or(windows.at_most(constant(AMPLE_THREADS / team))),
        );
    }
    let (table, block) = match kernel.channels_last() {
        true => {
            ([call::BATCH * call::OUTPUT_PIXELS, call::CHANNELS / constant(reducer.width)], [outputs, team])
        }
        false => ([call::BATCH * call::CHANNELS, of(call::OUTPUT_PIXELS)], [team, outputs]),
    };
    let (parameters, grid) = grid::deal(draft, table, outputs);

    // The pixels that a warp reads at once are a window's taps in a team, and else a stride apart.
    let spacing = if team > 1 { of(call::DILATION[2]) } else { of(call::INPUT[2]).ceil_div(call::OUTPUT[2]) };
    let pixel_bytes = kernel.pixel_elements() * constant(kernel.dtype.bytes());
    let fetched = (pixel_bytes.clone() * spacing).lesser(in_sectors(pixel_bytes.clone()));
    let (read, written) = (call::OUTPUT_PIXELS * call::TAPS, kernel.tensor_bytes(call::OUTPUT_PIXELS));
    let per_tap = reducer.instructions() + if taps == Taps::Any { 26 } else { 6 };
    Launch {
        grid,
        block,
        shared_bytes: constant(if team > 1 { outputs * team * reducer.partial_bytes() } else { 0 }),
        parameters: window::add_to(kernel, draft, parameters),
        registers: 24 + (taps.batch() * reducer.element_bytes().max(4) + reducer.partial_bytes()) / 4,
        instructions: taps.batches(team) * constant(taps.batch() * per_tap)
            + window::instructions(taps)
            + constant(50 + 14 * team.ilog2()),
        round_trips: taps.batches(team),
        unique_bytes: kernel.tensor_bytes(read.clone().lesser(call::INPUT_PIXELS)) + written.clone(),
        sector_bytes: kernel.tensor_bytes(read) / pixel_bytes.greater(1) * fetched + written,
    }
}

pub fn body(kernel: Kernel) {
    let (reducer, taps) = (Reducer { kernel, width: kernel.vector() }, kernel.taps);
    let bytes = reducer.element_bytes();
    // Along x lies whatever is contiguous: the channels, or the window's taps.
    let team = Team(if kernel.channels_last() { Axis::Y } else { Axis::X });

    comment("find the window");
    let coords = TableCoords::along(team.across());
    let Window { origin, ends, count } =
        Window::of(kernel, if kernel.channels_last() { coords.row.narrow() } else { coords.column });
    let (first, pixel_step) = match kernel.channels_last() {
        true => {
            let vectors = CHANNELS.load() / reducer.width;
            let pixel = origin.image.wide_mul_add(INPUT_PIXELS.load(), 0);
            (pixel.mul_add(vectors.widen(), coords.column.widen()), vectors)
        }
        false => (coords.row * INPUT_PIXELS.load().widen(), Reg::new(1)),
    };

    comment("reduce its taps");
    let (partial, source) = (reducer.start(), SOURCE.load());
    taps.for_batches(Some(team), |batch| {
        let load = |tap: &Tap| {
            let ((at, is_inside), elements) = (tap.at(&origin, &ends, coords.exists), reducer.neutral());
            let index = taps.flatten(&at).wide_mul_add(pixel_step, first);
            GlobalAddress::new(index.mul_add(u64::from(bytes), source))
                .reread_if(is_inside, bytes, &elements);
            Mut::all(&elements)
        };
        let loaded: Vec<_> = batch.iter().map(load).collect();
        loaded.iter().for_each(|elements| reducer.add(&partial, elements));
    });
    if taps == Taps::Any {
        team.reduce(&partial, |a, b| reducer.combine(a, b));
    }

    comment("store");
    ptx::when(coords.exists & team.member().eq(0), || {
        let elements = reducer.finish(&Mut::all(&partial), count);
        GlobalAddress::new(coords.index().mul_add(u64::from(bytes), TARGET.load())).store(bytes, &elements);
    });
}
