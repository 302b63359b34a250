//! Makes numbers of a lane's share of a unit.
//!
//! No integer is converted. A level's bits are put into the fraction of a *magic* power of two, at the place that is
//! worth 1, and subtracting the magic number and the zero point then leaves the exact difference.

use std::collections::BTreeMap;

use kernelpack::{
    DType, WeightFormat,
    format::weights::{Encoding, LANE_PAIRS, RUN_TERMS, UNIT_TERMS},
};

use super::format::{F32_MAGIC, Factor, Factors, LANE_ROWS, LaneFactors, Zero};
use crate::ptx::{Halves, Packing, Reg, Scalar, Val, Word};

/// The terms of a slice: those of one instruction of the tensor cores.
pub const SLICE_TERMS: u32 = 16;
pub const UNIT_SLICES: u32 = UNIT_TERMS / SLICE_TERMS;
pub const RUN_SLICES: u32 = RUN_TERMS / SLICE_TERMS;

fn fraction_bits(dtype: DType) -> u32 {
    if dtype == DType::F16 { 10 } else { 7 }
}

/// A lane's levels of one unit. Its slices are expanded in straight-line code.
pub struct Levels {
    encoding: Encoding,
    words: Vec<Word>,
    /// By the word's number, and how far it was moved down.
    shifted: BTreeMap<(u32, i32), Word>,
}

impl Levels {
    pub fn new(format: WeightFormat, words: &[Word]) -> Self {
        Self { encoding: Encoding::of(format), words: words.into(), shifted: BTreeMap::new() }
    }

    /// Whether a type's fraction has room for one.
    pub fn fit(format: WeightFormat, dtype: DType) -> bool {
        Encoding::of(format).bits() <= fraction_bits(dtype)
    }

    /// About those that read all, and put them into halves.
    pub fn instructions(format: WeightFormat, dtype: DType) -> u32 {
        let planes = Encoding::of(format).planes.len() as u32;
        planes + LANE_PAIRS * (2 * planes - 1) + if dtype == DType::F16 { 4 } else { 12 }
    }

    /// The bit of a half at which a row's levels are put. The second row's lie a nibble higher, and can stay there in f16.
    fn place(encoding: Encoding, dtype: DType, row: usize) -> u32 {
        if encoding.bits() + 4 <= fraction_bits(dtype) { 4 * row as u32 } else { 0 }
    }

    /// The magic number of a row.
    pub fn magic(encoding: Encoding, dtype: DType, row: usize) -> i32 {
        1 << (fraction_bits(dtype) - Self::place(encoding, dtype, row))
    }

    /// A slice as the tensor cores take their first operand, with the magic number still added.
    pub fn biased(&mut self, slice: u32, dtype: DType) -> [Word; 4] {
        [0, 1, 2, 3].map(|index| {
            let row = index as usize % LANE_ROWS;
            let (at, magic) =
                (Self::place(self.encoding, dtype, row), Self::magic(self.encoding, dtype, row));
            self.within(Halves::bits(dtype, magic), 4 * slice + index, [0, at], 0x1_0001)
        })
    }

    /// One of a pair's levels, less a zero point. An `f32` is long enough for it to stay where it is in its half.
    fn single(&mut self, pair: u32, half: u32, zero: u32) -> Reg<f32> {
        let at = self.encoding.planes().next().map_or(0, |lowest| lowest.place(pair).1);
        let magic = F32_MAGIC / (1 << at) as f32;
        self.within(magic.to_bits(), pair, [16 * half, at], 1).bits_as::<f32>() - (magic + zero as f32)
    }

    /// `magic` with a pair's levels from the bit `at` on. The words are read from the bit `from` on, and `halves` has
    /// a 1 where each wanted half starts.
    fn within(&mut self, magic: u32, pair: u32, [from, at]: [u32; 2], halves: u32) -> Word {
        let mut level = Val::Const(magic);
        for plane in self.encoding.planes() {
            let ((word, shift), to) = (plane.place(pair), at + plane.lower_bits);
            let (number, down) = (plane.lower_bits + word, (from + shift) as i32 - to as i32);
            let word = self.words[number as usize];
            let moved = || if down < 0 { word << down.unsigned_abs() } else { word >> down.unsigned_abs() };
            let moved = *self.shifted.entry((number, down)).or_insert_with(moved);
            level = moved.masked_or((((1 << plane.bits) - 1) << to) * halves, level).into();
        }
        let Val::Reg(level) = level else { unreachable!("every format has a plane") };
        level
    }
}

impl Factors {
    /// In `f32`: what a level is multiplied by, and what is then added. The level has a `bias` beside its zero point.
    pub fn affine(self, bits: u32, bias: f32) -> (Reg<f32>, Reg<f32>) {
        let scale = self.scale.to_f32();
        let negated = match self.zero {
            Zero::Fixed(zero) => Reg::new(-bias - zero as f32),
            Zero::Stored(word) => {
                word.masked_or((1 << bits) - 1, (-F32_MAGIC).to_bits()).bits_as() + (F32_MAGIC - bias)
            }
        };
        (scale, self.offset.map_or_else(|| negated * scale, |offset| negated.mul_add(scale, offset.to_f32())))
    }

    /// As pairs of halves: what takes a row's magic number and the zero point away, the scale, and the offset.
    fn in_halves(self, encoding: Encoding, dtype: DType, row: usize, packing: Packing) -> HalfFactors {
        let pack = |values: &[Reg<f32>]| Halves { dtype, word: f32::pack(dtype, values, packing)[0] };
        let twice = |factor: Factor| match factor {
            Factor::Half(both, index) if both.dtype == dtype => both.twice(index),
            Factor::Half(both, index) => pack(&f32::unpack(both.dtype, &[both.word], 2)).twice(index),
            Factor::Single(value) => pack(&[value]),
        };
        let magic = Levels::magic(encoding, dtype, row);
        let shift = match self.zero {
            Zero::Fixed(zero) => Halves::constant(dtype, -magic - zero as i32),
            Zero::Stored(word) => {
                let mask = ((1 << encoding.bits()) - 1) << Levels::place(encoding, dtype, row);
                Halves { dtype, word: word.masked_or(mask, Halves::bits(dtype, -magic)) }.twice(0)
            }
        };
        (shift, twice(self.scale), self.offset.map(twice))
    }
}

type HalfFactors = (Halves, Halves, Option<Halves>);

/// The sets of factors of the present run, for each of a lane's rows.
struct RunFactors<T>([Vec<T>; LANE_ROWS]);

impl<T: Copy> RunFactors<T> {
    /// Decodes them, if the slice is the first of a run.
    fn update(&mut self, slice: u32, of_row: impl Fn(usize, u32) -> Vec<T>) {
        if slice.is_multiple_of(RUN_SLICES) {
            self.0 = [0, 1].map(|row| of_row(row, slice / RUN_SLICES));
        }
    }

    fn of(&self, slice: u32, pair: usize) -> T {
        let sets = &self.0[pair % LANE_ROWS];
        sets[slice as usize % sets.len()]
    }
}

/// Levels with their factors. The slices are expanded in order.
pub struct Unit {
    levels: Levels,
    factors: LaneFactors,
    halves: RunFactors<HalfFactors>,
    singles: RunFactors<(u32, Reg<f32>, Val<f32>)>,
}

impl Unit {
    pub fn new(levels: Levels, factors: LaneFactors) -> Self {
        Self {
            levels,
            factors,
            halves: RunFactors(Default::default()),
            singles: RunFactors(Default::default()),
        }
    }

    /// About a lane's instructions to read one, and to expand it to halves of a type, or else to `f32`.
    pub fn instructions(format: WeightFormat, halves: Option<DType>) -> u32 {
        let (encoding, records, in_f16) =
            (Encoding::of(format), LaneFactors::records(format), halves == Some(DType::F16));
        let levels = match halves {
            Some(dtype) if Levels::fit(format, dtype) => Levels::instructions(format, dtype) + 2 * LANE_PAIRS,
            _ => LANE_PAIRS * (4 * encoding.planes.len() as u32 + 2 + u32::from(halves.is_some())) + 8,
        };
        let factors = match (encoding.has_unit_factors && records > 0, in_f16) {
            (true, true) => 12,
            (true, false) => 24,
            (false, _) => 4 * records + if in_f16 { 0 } else { 6 },
        };
        levels + factors + LaneFactors::words(format) / LANE_ROWS as u32
    }

    /// A slice as the tensor cores take their first operand.
    pub fn fragment(&mut self, slice: u32, dtype: DType, packing: Packing) -> [Word; 4] {
        let encoding = self.levels.encoding;
        if encoding.bits() > fraction_bits(dtype) {
            return self.values(slice).map(|pair| f32::pack(dtype, &pair, packing)[0]);
        }
        let Self { levels, factors, halves, .. } = self;
        halves.update(slice, |row, run| {
            factors
                .decode(row, run, true)
                .into_iter()
                .map(|set| set.in_halves(encoding, dtype, row, packing))
                .collect()
        });
        let biased = levels.biased(slice, dtype);
        std::array::from_fn(|pair| {
            let (shift, scale, offset) = halves.of(slice, pair);
            let centred = Halves { dtype, word: biased[pair] } + shift;
            offset.map_or_else(|| centred * scale, |offset| centred.mul_add(scale, offset)).word
        })
    }

    /// The same four pairs, as `f32`.
    pub fn values(&mut self, slice: u32) -> [[Reg<f32>; 2]; 4] {
        let (bits, Self { levels, factors, singles, .. }) = (self.levels.encoding.bits(), self);
        let ready = |set: Factors| match set.zero {
            Zero::Fixed(zero) => {
                (zero, set.scale.to_f32(), set.offset.map_or((-0.0).into(), |one| one.to_f32().into()))
            }
            // The addend is exact: a scale has 16 bits, and a zero point 8.
            Zero::Stored(_) => {
                let (scale, addend) = set.affine(bits, 0.0);
                (0, scale, addend.into())
            }
        };
        singles.update(slice, |row, run| factors.decode(row, run, false).into_iter().map(ready).collect());
        std::array::from_fn(|pair| {
            let (zero, scale, addend) = singles.of(slice, pair);
            [0, 1].map(|half| levels.single(4 * slice + pair as u32, half, zero).mul_add(scale, addend))
        })
    }
}
