//! Where a convolution's window finds its input.
//!
//! As a matrix, the input has a row for each output *pixel* and a column for each *term*: a tap of
//! the window and a channel. An element's address is the pixel's offset plus the term's. Whether it
//! is padding is one AND of their masks, which have a bit for each tap along each dimension.
//!
//! Coordinates in the padding wrap around, so one unsigned comparison checks both ends.

use crate::{
    launch::geometry::{
        CHANNELS, DILATION, GROUP_CHANNELS, INPUT, INPUT_PIXELS, OUTPUT, PADDING, STRIDE, WINDOW,
    },
    ptx::{self, Mut, Reg},
    tiled::phase::Phase,
};

/// The most that a window's extents may add up to, for its masks to fit a word.
pub const MASK_BITS: u32 = 31;
/// The bit that every pixel's mask has, and the mask of a term that does not exist.
pub const NEVER: u32 = 1 << MASK_BITS;

/// A pixel's or a term's part of where an element is: an offset in elements, modulo 2^32, and a mask.
#[derive(Clone, Copy)]
pub struct OffsetAndMask {
    pub offset: Reg<u32>,
    /// For a pixel, the taps that fall into the padding. For a term, its own.
    pub mask: Reg<u32>,
}

/// The window over an input in one layout.
#[derive(Clone, Copy)]
pub struct Window {
    pub channels_last: bool,
    /// In a transposed convolution, that whose window this is.
    pub phase: Option<Phase>,
}

impl Window {
    /// The input coordinates of the first tap, for a pixel of one output.
    pub fn corner(self, pixel: Reg<u32>) -> [Reg<u32>; 3] {
        let (line, x) = pixel.div_rem(OUTPUT[2].load());
        let (z, y) = line.div_rem(OUTPUT[1].load());
        [(0, z), (1, y), (2, x)].map(|(axis, at)| match self.phase {
            None => at * STRIDE[axis].load() - PADDING[axis].load(),
            Some(phase) => at + phase.corner[axis],
        })
    }

    fn taps(self, axis: usize) -> Reg<u32> {
        self.phase.map_or_else(|| WINDOW[axis].load(), |phase| phase.taps.counts[axis])
    }

    fn dilation(self, axis: usize) -> Reg<u32> {
        self.phase.map_or_else(|| DILATION[axis].load(), |phase| phase.dilation[axis])
    }

    /// The index of a pixel in one input.
    pub fn flatten([z, y, x]: [Reg<u32>; 3]) -> Reg<u32> {
        z.mul_add(INPUT[1].load(), y).mul_add(INPUT[2].load(), x)
    }

    /// The offsets and masks of some pixels of one output.
    pub fn pixels(self, pixels: &[Reg<u32>]) -> Vec<OffsetAndMask> {
        let corners: Vec<_> = pixels.iter().map(|pixel| self.corner(*pixel)).collect();
        let masks: Vec<_> = pixels.iter().map(|_| Mut::new(NEVER)).collect();
        let bit = Mut::new(1);
        for axis in 0..3 {
            let tap = Mut::new(0);
            ptx::repeat(|| {
                let (shift, size) = (tap.get() * self.dilation(axis), INPUT[axis].load());
                for (corner, mask) in corners.iter().zip(&masks) {
                    mask.set((corner[axis] + shift).lt(size).select(*mask, mask.get() | bit));
                }
                bit.set(bit.get() << 1);
                tap.increase(1);
                tap.get().lt(self.taps(axis))
            });
        }
        let part = |(corner, mask): (&[Reg<u32>; 3], &Mut<u32>)| OffsetAndMask {
            offset: if self.channels_last {
                Self::flatten(*corner) * CHANNELS.load()
            } else {
                Self::flatten(*corner)
            },
            mask: mask.get(),
        };
        corners.iter().zip(&masks).map(part).collect()
    }

    /// The ranges of a term's digits, from the fastest. The slowest has none.
    pub fn radices<T>(self, group_channels: T, [depth, height, width]: [T; 3]) -> [T; 3] {
        if self.channels_last { [group_channels, width, height] } else { [width, height, depth] }
    }

    fn own_radices(self) -> [Reg<u32>; 3] {
        self.radices(GROUP_CHANNELS.load(), [0, 1, 2].map(|axis| self.taps(axis)))
    }

    /// The term with this index along k.
    pub fn term(self, k: Reg<u32>) -> Term {
        Term { window: self, digits: self.digits(k).map(Mut::new) }
    }

    /// Those of a place along k, or of a distance.
    pub fn digits(self, k: Reg<u32>) -> [Reg<u32>; 4] {
        let mut rest = k;
        let [a, b, c] = self.own_radices().map(|radix| {
            let digit;
            (rest, digit) = rest.div_rem(radix);
            digit
        });
        [a, b, c, rest]
    }
}

/// A place along k as a number in mixed radix, so that moving on takes no division.
pub struct Term {
    window: Window,
    digits: [Mut<u32>; 4],
}

impl Term {
    /// Adds a number with these digits.
    pub fn advance(&self, step: [Reg<u32>; 4]) {
        self.digits.iter().zip(step).for_each(|(digit, step)| digit.increase(step));
        for (pair, radix) in self.digits.windows(2).zip(self.window.own_radices()) {
            ptx::predicated(pair[0].get().ge(radix), || {
                pair[0].decrease(radix);
                pair[1].increase(1);
            });
        }
    }

    /// The channel within the group, and the tap along depth, height and width.
    pub fn place(&self) -> (Reg<u32>, [Reg<u32>; 3]) {
        let [a, b, c, d] = self.digits.map(Mut::get);
        if self.window.channels_last { (a, [d, c, b]) } else { (d, [c, b, a]) }
    }

    /// How far the tap lies from the window's corner.
    pub fn shift(&self) -> [Reg<u32>; 3] {
        let (_, taps) = self.place();
        [0, 1, 2].map(|axis| taps[axis] * self.window.dilation(axis))
    }

    pub fn offset_and_mask(&self) -> OffsetAndMask {
        let ((channel, [z, y, x]), pixel) = (self.place(), Window::flatten(self.shift()));
        let (depth, height) = (self.window.taps(0), self.window.taps(1));
        OffsetAndMask {
            offset: match self.window.channels_last {
                true => pixel.mul_add(CHANNELS.load(), channel),
                false => channel.mul_add(INPUT_PIXELS.load(), pixel),
            },
            mask: z.bit() | (y + depth).bit() | (x + (depth + height)).bit(),
        }
    }
}
