//! Visits the taps of a sliding window, several at a time so that their loads overlap.
//!
//! Coordinates in the padding wrap around, so one unsigned comparison checks both ends.

use std::ops::Range;

use kernelpack::format::{Expr, Var, pool as call};

use super::team::Team;
use crate::launch::divisor::Divisor;
use crate::{
    launch::{
        draft::{Draft, constant, of},
        geometry::{CHANNELS, DILATION, INPUT, INPUT_PIXELS, PADDING, STRIDE},
        parameters::KernelParameters,
    },
    ptx::{self, Mut, Param, Reg},
};

pub const OUTPUT: [Divisor; 3] =
    [Divisor::new("output_d"), Divisor::new("output_h"), Divisor::new("output_w")];
pub const WINDOW: [Divisor; 3] =
    [Divisor::new("window_d"), Divisor::new("window_h"), Divisor::new("window_w")];
pub const TAPS: Param<u32> = Param::new("taps");

/// The taps of any window that are visited together.
const BATCH: u32 = 4;

/// What a kernel knows of its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Taps {
    /// Nothing: it loops.
    Any,
    /// That it is a square of this side without dilation, in two dimensions. All taps are one batch.
    Square(u32),
}

/// The window of one output pixel.
pub struct WindowOrigin {
    pub image: Reg<u32>,
    /// The first tap's coordinates, along [`Taps::axes`].
    pub corner: Vec<Reg<u32>>,
}

/// One of its taps.
pub struct Tap {
    pub index: Reg<u32>,
    /// How far it lies from the corner.
    pub shift: Vec<Reg<u32>>,
    /// The last batch may be short.
    exists: Option<Reg<bool>>,
}

impl Taps {
    /// Of depth, height and width, those that can be longer than 1.
    pub fn axes(self) -> Range<usize> {
        if self == Self::Any { 0..3 } else { 1..3 }
    }

    /// The side of a square, or 0.
    pub fn side(self) -> u32 {
        if let Self::Square(side) = self { side } else { 0 }
    }

    pub fn batch(self) -> u32 {
        if self == Self::Any { BATCH } else { self.side().pow(2) }
    }

    /// The batches that each member of a team visits.
    pub fn batches(self, team: u32) -> Expr {
        of(call::TAPS).ceil_div(constant(self.batch() * team))
    }

    pub fn guard(self, draft: &mut Draft) {
        if let Self::Square(side) = self {
            (1..3).for_each(|axis| draft.guard(of(call::WINDOW[axis]).equals(constant(side))));
            let depth = call::INPUT[0] | call::OUTPUT[0] | call::WINDOW[0];
            draft.guard((depth | call::DILATION[1] | call::DILATION[2]).equals(1));
        }
    }

    /// Adds the geometry, whose variables pooling and convolution share.
    pub fn add_to(self, draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
        self.add_with_window(draft, parameters, call::WINDOW)
    }

    /// The same, where other variables have the extents that are looped over.
    pub fn add_with_window(
        self,
        draft: &mut Draft,
        parameters: KernelParameters,
        window: [Var; 3],
    ) -> KernelParameters {
        let parameters =
            parameters.ints([CHANNELS, INPUT_PIXELS, TAPS], [call::CHANNELS, call::INPUT_PIXELS, call::TAPS]);
        self.axes().fold(parameters, |parameters, axis| {
            let names = [INPUT, STRIDE, PADDING, DILATION].map(|list| list[axis]);
            let values = [call::INPUT, call::STRIDE, call::PADDING, call::DILATION].map(|list| list[axis]);
            parameters.ints(names, values).divisor(draft, OUTPUT[axis], call::OUTPUT[axis]).divisor(
                draft,
                WINDOW[axis],
                window[axis],
            )
        })
    }

    /// The window of a pixel, counted through all outputs.
    pub fn origin(self, pixel: Reg<u32>) -> WindowOrigin {
        let mut origin = WindowOrigin { image: pixel, corner: Vec::new() };
        for axis in self.axes().rev() {
            let at;
            (origin.image, at) = OUTPUT[axis].div_rem(origin.image);
            origin.corner.insert(0, at * STRIDE[axis].load() - PADDING[axis].load());
        }
        origin
    }

    /// The index of a pixel in one input.
    pub fn flatten(self, at: &[Reg<u32>]) -> Reg<u32> {
        self.axes().zip(at).skip(1).fold(at[0], |index, (axis, at)| index.mul_add(INPUT[axis].load(), *at))
    }

    /// The input's size along each axis.
    pub fn extents(self) -> Vec<Reg<u32>> {
        self.axes().map(|axis| INPUT[axis].load()).collect()
    }

    /// Calls `visit` on each batch. A team's members take turns along any window but a square.
    pub fn for_batches(self, team: Option<Team>, visit: impl FnOnce(&[Tap])) {
        if let Self::Square(side) = self {
            let tap = |index: u32| Tap {
                index: Reg::new(index),
                shift: vec![Reg::new(index / side), Reg::new(index % side)],
                exists: None,
            };
            return visit(&(0..side * side).map(tap).collect::<Vec<_>>());
        }
        let (first, step) =
            team.map_or_else(|| (Reg::new(0), Reg::new(1)), |team| (team.member(), team.size()));
        let next = Mut::new(first);
        ptx::repeat(|| {
            let tap = |number: u32| {
                let index = step.mul_add(number, next);
                let (line, x) = WINDOW[2].div_rem(index);
                let (z, y) = WINDOW[1].div_rem(line);
                let shift = [z, y, x].into_iter().zip(DILATION).map(|(at, dilation)| at * dilation.load());
                Tap { index, shift: shift.collect(), exists: Some(index.lt(TAPS.load())) }
            };
            visit(&(0..BATCH).map(tap).collect::<Vec<_>>());
            next.add_product(step, BATCH);
            next.get().lt(TAPS.load())
        });
    }
}

impl Tap {
    /// Its coordinates in one window, and whether those are within the extents and `wanted` holds.
    pub fn at(
        &self,
        origin: &WindowOrigin,
        extents: &[Reg<u32>],
        wanted: Reg<bool>,
    ) -> (Vec<Reg<u32>>, Reg<bool>) {
        let at: Vec<_> =
            origin.corner.iter().zip(&self.shift).map(|(corner, shift)| *corner + *shift).collect();
        let within = at.iter().zip(extents).map(|(at, extent)| at.lt(*extent));
        let is_inside = self.exists.into_iter().chain(within).fold(wanted, |all, holds| all & holds);
        (at, is_inside)
    }
}
