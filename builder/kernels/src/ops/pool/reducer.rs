//! A pooling's arithmetic. A *partial* is the result over some taps so far, as untyped words.

use kernelpack::DType;

use super::{Kernel, Reduction};
use crate::{
    ptx::{self, Float, Mut, Reg, Scalar, Word},
    streaming::Isa,
};

/// Reduces so many elements side by side.
#[derive(Clone, Copy)]
pub struct Reducer {
    pub kernel: Kernel,
    pub width: u32,
}

impl Reducer {
    /// Whether halves stay as they are loaded, two in a word. Else a partial has the type of sums.
    fn is_packed(self) -> bool {
        let Kernel { reduction, dtype, isa, .. } = self.kernel;
        reduction == Reduction::Max && isa == Isa::Ampere && dtype.bytes() == 2
    }

    pub fn element_bytes(self) -> u32 {
        self.width * self.kernel.dtype.bytes()
    }

    pub fn partial_bytes(self) -> u32 {
        match self.is_packed() {
            true => self.element_bytes().max(4),
            false => self.width * self.kernel.dtype.accumulator().bytes(),
        }
    }

    /// The instructions that take one tap in, after its address is known.
    pub fn instructions(self) -> u32 {
        let Kernel { reduction, dtype, isa, .. } = self.kernel;
        let words = self.element_bytes().div_ceil(4);
        let compares = reduction == Reduction::Max && isa == Isa::Pascal && dtype != DType::S8;
        let each = u32::from(dtype.bytes() < 4) + if compares { 3 } else { 1 };
        1 + words + if self.is_packed() { words } else { self.width * each }
    }

    /// Elements that change no result, to stand for the padding.
    pub fn neutral(self) -> Vec<Mut<u32>> {
        let pattern: &[u32] = match (self.kernel.reduction, self.kernel.dtype) {
            (Reduction::Average, _) => &[0],
            (_, DType::F16) => &[0xfc00_fc00],
            (_, DType::Bf16) => &[0xff80_ff80],
            (_, DType::F32) => &[0xff80_0000],
            (_, DType::F64) => &[0, 0xfff0_0000],
            _ => &[0x8080_8080],
        };
        pattern
            .iter()
            .cycle()
            .take(self.element_bytes().div_ceil(4) as usize)
            .map(|word| Mut::new(*word))
            .collect()
    }

    /// The partial over no taps.
    pub fn start(self) -> Vec<Mut<u32>> {
        self.widen(&Mut::all(&self.neutral())).into_iter().map(Mut::new).collect()
    }

    /// Takes in one tap's elements.
    pub fn add(self, partial: &[Mut<u32>], elements: &[Word]) {
        let combined = self.combine(&Mut::all(partial), &self.widen(elements));
        partial.iter().zip(combined).for_each(|(word, combined)| word.set(combined));
    }

    fn widen(self, elements: &[Word]) -> Vec<Word> {
        match self.kernel.dtype {
            DType::S8 => i32::to_words(&i32::unpack(DType::S8, elements, self.width)),
            dtype if dtype.bytes() == 2 && !self.is_packed() => {
                f32::to_words(&f32::unpack(dtype, elements, self.width))
            }
            _ => elements.to_vec(),
        }
    }

    /// The partial over the taps of two.
    pub fn combine(self, a: &[Word], b: &[Word]) -> Vec<Word> {
        let Kernel { reduction, dtype, isa, .. } = self.kernel;
        match (reduction, dtype) {
            (Reduction::Average, DType::S8) => i32::pairwise(a, b, |a, b| a + b),
            (Reduction::Average, DType::F64) => f64::pairwise(a, b, |a, b| a + b),
            (Reduction::Average, _) => f32::pairwise(a, b, |a, b| a + b),
            (_, DType::S8) => i32::pairwise(a, b, |a, b| a.max(b)),
            (_, DType::F64) => f64::pairwise(a, b, greater_or_nan),
            _ if isa == Isa::Pascal => f32::pairwise(a, b, greater_or_nan),
            _ => a.iter().zip(b).map(|(a, b)| ptx::max_or_nan(dtype, *a, *b)).collect(),
        }
    }

    /// The output's elements. `count` is what an average divides by.
    pub fn finish(self, partial: &[Word], count: Option<Reg<u32>>) -> Vec<Word> {
        let Kernel { reduction, dtype, isa, .. } = self.kernel;
        let count = count.filter(|_| reduction == Reduction::Average).map(Reg::bits_as::<i32>);
        let values = match dtype {
            _ if count.is_none() && (self.is_packed() || dtype.bytes() >= 4) => return partial.to_vec(),
            DType::F64 => {
                return f64::to_words(&divide(f64::from_words(partial), count.map(Reg::<i32>::to_f64)));
            }
            DType::S8 => i32::from_words(partial).into_iter().map(Reg::to_f32).collect(),
            _ => f32::from_words(partial),
        };
        let values = match count.map(Reg::to_f32) {
            // Rounding to a half hides the reciprocal's error.
            Some(count) if dtype.bytes() == 2 => {
                let reciprocal = count.recip();
                values.into_iter().map(|value| value * reciprocal).collect()
            }
            count => divide(values, count),
        };
        f32::pack(dtype, &values, isa.packing())
    }
}

/// The plain `max` would drop a NaN.
fn greater_or_nan<T: Float>(a: Reg<T>, b: Reg<T>) -> Reg<T> {
    (b.gt(a) | b.ne(b)).select(b, a)
}

fn divide<T: Float>(values: Vec<Reg<T>>, count: Option<Reg<T>>) -> Vec<Reg<T>> {
    values.into_iter().map(|value| count.map_or(value, |count| value / count)).collect()
}
