//! Which pixels make up an output's window: an ordinary one, which may reach into the padding, or an adaptive one.

use kernelpack::format::{Expr, pool as call};

use super::{Kernel, Reduction};
use crate::{
    launch::{
        draft::{Draft, of, replace_zero},
        geometry::{DILATION, INPUT, PADDING, STRIDE, per_dimension},
        parameters::KernelParameters,
    },
    ptx::{self, Mut, Param, Reg, comment},
    streaming::taps::{OUTPUT, Taps, WINDOW, WindowOrigin},
};

/// Not 0 if the windows are adaptive. Only a kernel that loops over its taps takes those.
const IS_ADAPTIVE: Param<u32> = Param::new("is_adaptive");
/// See [`pace`].
const PACE: [Param<u64>; 3] = per_dimension!("pace");
const EXCLUDES_PADDING: Param<u32> = Param::new("excludes_padding");
/// The first coordinate that does not count towards an average. Ceil mode can reach past the padding.
const COUNTED_END: [Param<u32>; 3] = per_dimension!("counted_end");

/// What it takes more to find an adaptive window.
const ADAPTING_INSTRUCTIONS: i64 = 42;

/// The pixels from one window's start to the next, with 32 bits after the point. It is rounded down.
pub fn pace(axis: usize) -> Expr {
    replace_zero(call::STRIDE[axis] * (1 << 32), call::INPUT[axis] * (1 << 32) / call::OUTPUT[axis])
}

/// So many paces, rounded down. That is where an adaptive window starts, or one pixel in front of it.
pub fn paces(count: Reg<u32>, pace: Reg<u64>) -> Reg<u32> {
    let [fraction, whole] = pace.halves();
    count.mul_add(whole, count.mul_high(fraction))
}

/// 1 if the windows are adaptive, else 0.
pub fn is_adaptive() -> Expr {
    of(call::ADAPTIVE[2]).lesser(1)
}

/// Those that [`Window::of`] takes more than for a square.
pub fn instructions(taps: Taps) -> Expr {
    if taps == Taps::Any { is_adaptive() * ADAPTING_INSTRUCTIONS + 30 } else { of(0) }
}

/// Adds the geometry.
pub fn add_to(kernel: Kernel, draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    let mut parameters = kernel.taps.add_with_window(draft, parameters, call::LONGEST_WINDOW);
    if kernel.taps == Taps::Any {
        parameters = parameters.int(IS_ADAPTIVE, call::ADAPTIVE[2]);
        parameters = (0..3).fold(parameters, |all, axis| all.long(PACE[axis], draft.argument(pace(axis))));
    }
    if kernel.reduction == Reduction::Average {
        parameters = parameters.int(EXCLUDES_PADDING, call::EXCLUDES_PADDING);
        for axis in kernel.taps.axes() {
            let padding =
                (of(1) - call::EXCLUDES_PADDING) * (call::PADDING[axis] + call::EXTRA_PADDING[axis]);
            parameters = parameters.int(COUNTED_END[axis], draft.argument(padding + call::INPUT[axis]));
        }
    }
    parameters
}

/// The window of one output pixel.
pub struct Window {
    pub origin: WindowOrigin,
    /// Along each axis, the taps below this are to be read. No loop over the taps need stop at the window's end.
    pub ends: Vec<Reg<u32>>,
    /// What an average divides by.
    pub count: Option<Reg<u32>>,
}

impl Window {
    /// That of a pixel, counted through all outputs.
    pub fn of(kernel: Kernel, pixel: Reg<u32>) -> Self {
        let taps = kernel.taps;
        let (origin, ends, inside) = match taps {
            Taps::Square(side) => {
                let origin = taps.origin(pixel);
                let ends: Vec<_> = origin.corner.iter().map(|corner| *corner + side).collect();
                (origin, ends, taps.extents())
            }
            Taps::Any => {
                let (origin, ends) = any(pixel);
                let inside = ends.iter().zip(taps.extents()).map(|(end, extent)| end.min(extent)).collect();
                (origin, ends, inside)
            }
        };
        let count =
            (kernel.reduction == Reduction::Average).then(|| counted_taps(taps, &origin.corner, &ends));
        Self { origin, ends: inside, count }
    }

    /// Whether the tap so far from the corner is to be read, if `wanted` holds.
    pub fn reads(&self, shift: &[Reg<u32>], wanted: Reg<bool>) -> Reg<bool> {
        let within = self.origin.corner.iter().zip(shift).zip(&self.ends);
        within.fold(wanted, |all, ((corner, shift), end)| all & (*corner + *shift).lt(*end))
    }
}

/// A window of any size, and the coordinates just behind its last tap.
fn any(pixel: Reg<u32>) -> (WindowOrigin, Vec<Reg<u32>>) {
    let (line, x) = OUTPUT[2].div_rem(pixel);
    let (slice, y) = OUTPUT[1].div_rem(line);
    let (image, z) = OUTPUT[0].div_rem(slice);
    let place = [z, y, x];
    let spans = [0, 1, 2].map(|axis| {
        let corner = place[axis] * STRIDE[axis].load() - PADDING[axis].load();
        let last = (WINDOW[axis].load() - 1).mul_add(DILATION[axis].load(), corner);
        [corner, last + 1].map(Mut::new)
    });
    ptx::when(IS_ADAPTIVE.load().ne(0), || {
        comment("an adaptive window has a size of its own");
        for (axis, span) in spans.iter().enumerate() {
            span.iter().zip(adapted(axis, place[axis])).for_each(|(bound, adapted)| bound.set(adapted));
        }
    });
    let [corner, ends] = [0, 1].map(|bound| spans.iter().map(|span| span[bound].get()).collect());
    (WindowOrigin { image, corner }, ends)
}

/// `at * input / output` rounded down, and the same for `at + 1` rounded up. Products may wrap around, since every
/// remainder is below twice the output's extent.
fn adapted(axis: usize, at: Reg<u32>) -> [Reg<u32>; 2] {
    let (input, output, pace) = (INPUT[axis].load(), OUTPUT[axis].load(), PACE[axis].load());
    let guess = paces(at, pace);
    let start = (at * input - guess * output).ge(output).select(guess + 1, guess);
    let least_end = start + pace.halves()[1];
    let rest = (at + 1) * input - least_end * output;
    [start, least_end + rest.gt(output).select(2, rest.min(1))]
}

fn counted_taps(taps: Taps, corner: &[Reg<u32>], ends: &[Reg<u32>]) -> Reg<u32> {
    let least = EXCLUDES_PADDING.load().ne(0).select::<i32>(0, i32::MIN);
    let along = |(axis, (corner, end)): (usize, (&Reg<u32>, &Reg<u32>))| {
        end.min(COUNTED_END[axis].load()) - corner.bits_as::<i32>().max(least).bits_as::<u32>()
    };
    taps.axes()
        .zip(corner.iter().zip(ends))
        .map(along)
        .reduce(|all, taps| all * taps)
        .expect("there are axes")
}
