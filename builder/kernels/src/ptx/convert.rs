//! Between elements in memory and numbers in registers.

use kernelpack::DType;

use super::{
    Feature, Number, Reg, Word,
    function::{Braces, compute, emit, require},
};

/// How two `f32` become a word of halves. Both ways give the same bits, but for those of a NaN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// With instructions that every GPU has.
    Portable,
    /// With one instruction, from Ampere on.
    Paired,
}

/// A type that sums are kept in.
pub trait Scalar: Number {
    /// Its name as an element type.
    const DTYPE: DType;

    /// The first `count` elements of type `dtype` in some words.
    fn unpack(dtype: DType, words: &[Word], count: u32) -> Vec<Reg<Self>>;

    /// Values as elements of type `dtype`, rounded to nearest even. Those of 8 bits saturate.
    fn pack(dtype: DType, values: &[Reg<Self>], packing: Packing) -> Vec<Word>;

    /// The bits of values.
    fn to_words(values: &[Reg<Self>]) -> Vec<Word> {
        Self::pack(Self::DTYPE, values, Packing::Portable)
    }

    /// The bits of what `combine` makes of each pair of values with these bits.
    fn pairwise(a: &[Word], b: &[Word], combine: fn(Reg<Self>, Reg<Self>) -> Reg<Self>) -> Vec<Word> {
        let pairs = Self::from_words(a).into_iter().zip(Self::from_words(b));
        Self::to_words(&pairs.map(|(a, b)| combine(a, b)).collect::<Vec<_>>())
    }

    /// The values with these bits.
    fn from_words(words: &[Word]) -> Vec<Reg<Self>> {
        Self::unpack(Self::DTYPE, words, words.len() as u32 * 4 / Self::DTYPE.bytes())
    }
}

impl Scalar for f32 {
    const DTYPE: DType = DType::F32;

    fn unpack(dtype: DType, words: &[Word], count: u32) -> Vec<Reg<f32>> {
        let element = |index: usize| match dtype {
            DType::F32 => words[index].bits_as(),
            DType::Bf16 if index.is_multiple_of(2) => (words[index / 2] << 16).bits_as(),
            DType::Bf16 => (words[index / 2] & 0xffff_0000).bits_as(),
            DType::F16 => {
                let halves = [Reg::<u16>::fresh(), Reg::fresh()];
                emit(&["mov.b32"], &[&Braces(&halves), &words[index / 2]]);
                compute(&["cvt.f32.f16"], &[&halves[index % 2]])
            }
            DType::S8 => signed_byte(words, index).to_f32(),
            _ => panic!("{dtype} is not summed in f32 by scalar instructions"),
        };
        (0..count as usize).map(element).collect()
    }

    fn pack(dtype: DType, values: &[Reg<f32>], packing: Packing) -> Vec<Word> {
        let word = |values: &[Reg<f32>]| {
            let (low, high) = (values[0], values[values.len() - 1]);
            match (dtype, packing) {
                (DType::F32, _) => low.bits_as(),
                (DType::F16 | DType::Bf16, Packing::Paired) => {
                    require(Feature::Conversions);
                    compute(&["cvt.rn", &format!("{dtype}x2"), "f32"], &[&high, &low])
                }
                (DType::F16, Packing::Portable) => {
                    let halves = [low, high].map(|value| compute::<u16>(&["cvt.rn.f16.f32"], &[&value]));
                    compute(&["mov.b32"], &[&Braces(&halves)])
                }
                (DType::Bf16, Packing::Portable) => round_to_bf16(low).permute(round_to_bf16(high), 0x7632),
                (DType::S8, _) => {
                    let saturate = |value: &Reg<f32>| value.round_to_i32().max(-128).min(127).bits_as();
                    join_bytes(&values.iter().map(saturate).collect::<Vec<_>>())
                }
                (DType::E4m3 | DType::E5m2, _) => {
                    require(Feature::Fp8Conversions);
                    let two = |two: &[Reg<f32>]| {
                        compute::<u16>(
                            &["cvt.rn.satfinite", &format!("{dtype}x2"), "f32"],
                            &[&two[two.len() - 1], &two[0]],
                        )
                    };
                    let halves = Vec::from_iter(values.chunks(2).map(two));
                    compute(&["mov.b32"], &[&Braces(&[halves[0], halves[halves.len() - 1]])])
                }
                _ => panic!("f32 is not written as {dtype}"),
            }
        };
        values.chunks(4 / dtype.bytes() as usize).map(word).collect()
    }
}

impl Scalar for f64 {
    const DTYPE: DType = DType::F64;

    fn unpack(dtype: DType, words: &[Word], count: u32) -> Vec<Reg<f64>> {
        assert_eq!(dtype, DType::F64);
        words.chunks(2).take(count as usize).map(|pair| compute(&["mov.b64"], &[&Braces(pair)])).collect()
    }

    fn pack(dtype: DType, values: &[Reg<f64>], _: Packing) -> Vec<Word> {
        assert_eq!(dtype, DType::F64);
        values.iter().flat_map(|value| value.bits_as::<u64>().halves()).collect()
    }
}

impl Scalar for i32 {
    const DTYPE: DType = DType::S32;

    fn unpack(dtype: DType, words: &[Word], count: u32) -> Vec<Reg<i32>> {
        let element = |index: usize| match dtype {
            DType::S32 => words[index].bits_as(),
            DType::S8 => signed_byte(words, index),
            _ => panic!("{dtype} is not summed in s32"),
        };
        (0..count as usize).map(element).collect()
    }

    fn pack(dtype: DType, values: &[Reg<i32>], _: Packing) -> Vec<Word> {
        assert_eq!(dtype, DType::S32);
        values.iter().map(|value| value.bits_as()).collect()
    }
}

impl Reg<i32> {
    pub fn to_f32(self) -> Reg<f32> {
        compute(&["cvt.rn.f32.s32"], &[&self])
    }

    pub fn to_f64(self) -> Reg<f64> {
        compute(&["cvt.rn.f64.s32"], &[&self])
    }
}

impl Reg<f32> {
    /// The nearest value between the bounds. A NaN stays one.
    pub fn clamp_or_nan(self, [least, most]: [Self; 2]) -> Self {
        require(Feature::NanMaximum);
        compute(&["min.NaN.f32"], &[&compute::<f32>(&["max.NaN.f32"], &[&self, &least]), &most])
    }

    /// The nearest integer, saturated. A NaN gives 0.
    pub fn round_to_i32(self) -> Reg<i32> {
        compute(&["cvt.rni.s32.f32"], &[&self])
    }

    pub fn to_f64(self) -> Reg<f64> {
        compute(&["cvt.f64.f32"], &[&self])
    }
}

impl Reg<f64> {
    pub fn round_to_f32(self) -> Reg<f32> {
        compute(&["cvt.rn.f32.f64"], &[&self])
    }

    /// An `f32` whose last bit is set if any was lost. Rounding that again, to a narrower type, is
    /// the same as rounding once.
    pub fn round_to_odd(self) -> Reg<f32> {
        let truncated: Reg<f32> = compute(&["cvt.rz.f32.f64"], &[&self]);
        (truncated.bits_as::<u32>() | truncated.to_f64().ne(self).select(1, 0)).bits_as()
    }
}

/// The greater of each pair of floats in two words, or a NaN if either is one.
pub fn max_or_nan(dtype: DType, a: Word, b: Word) -> Word {
    require(Feature::NanMaximum);
    compute(&["max.NaN", &format!("{dtype}{}", if dtype.bytes() == 2 { "x2" } else { "" })], &[&a, &b])
}

/// The tf32 nearest to the `f32` with these bits; a tie goes away from zero. Tensor cores would truncate.
pub fn round_to_tf32(word: Word) -> Word {
    require(Feature::Conversions);
    compute(&["cvt.rna.tf32.f32"], &[&word])
}

fn signed_byte(words: &[Word], index: usize) -> Reg<i32> {
    compute(&["bfe.s32"], &[&words[index / 4], &(index % 4 * 8), &8])
}

/// The word that has the low byte of each of one, two or four words.
pub fn join_bytes(bytes: &[Word]) -> Word {
    match *bytes {
        [byte] => byte,
        [low, high] => low.permute(high, 0x0040),
        _ => join_bytes(&bytes[..2]).permute(join_bytes(&bytes[2..]), 0x5410),
    }
}

/// A word whose high half is the nearest bfloat16.
fn round_to_bf16(value: Reg<f32>) -> Word {
    let bits = value.bits_as::<u32>();
    // Just under half a unit rounds to nearest, and the last kept bit breaks a tie towards even.
    let rounded = bits + 0x7fff + ((bits >> 16) & 1);
    value.ne(value).select(0x7fff_0000, rounded)
}
