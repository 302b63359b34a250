//! What each format's factors mean. A weight is `(level - zero) * scale + offset`.

use kernelpack::{
    DType, WeightFormat,
    format::weights::{Encoding, UNIT_TERMS},
};

use crate::ptx::{Halves, Reg, Scalar, Word};

/// Those of a strip in which a lane has weights.
pub const LANE_ROWS: usize = 2;
/// The `f32` whose last place is 1.
pub const F32_MAGIC: f32 = (1 << 23) as f32;

/// The level that stands for 0.
#[derive(Clone, Copy)]
pub enum Zero {
    Fixed(u32),
    /// In the low byte. One of 4 bits is in both its nibbles.
    Stored(Word),
}

/// A factor, in whichever type it came.
#[derive(Clone, Copy)]
pub enum Factor {
    /// The low or the high one of two `f16`.
    Half(Halves, usize),
    Single(Reg<f32>),
}

impl Factor {
    pub fn to_f32(self) -> Reg<f32> {
        match self {
            Self::Half(both, index) => f32::unpack(DType::F16, &[both.word], 2)[index],
            Self::Single(value) => value,
        }
    }
}

/// Those of some neighbouring weights in a row.
#[derive(Clone, Copy)]
pub struct Factors {
    pub zero: Zero,
    pub scale: Factor,
    pub offset: Option<Factor>,
}

/// A lane's words of one unit's factors, and then of its records.
pub struct LaneFactors {
    format: WeightFormat,
    words: Vec<Word>,
}

impl LaneFactors {
    pub fn new(format: WeightFormat, words: &[Word]) -> Self {
        Self { format, words: words.into() }
    }

    /// The records that a unit needs.
    pub fn records(format: WeightFormat) -> u32 {
        Encoding::of(format).record_terms.map_or(0, |terms| UNIT_TERMS.div_ceil(terms))
    }

    pub fn words(format: WeightFormat) -> u32 {
        (u32::from(Encoding::of(format).has_unit_factors) + Self::records(format)) * LANE_ROWS as u32
    }

    /// The sets of factors in a run of 32 terms.
    pub fn sets(format: WeightFormat) -> usize {
        if format == WeightFormat::Q6K { 2 } else { 1 }
    }

    /// Those of one row's first run, or its second. `in_halves` if they will be rounded to 16 bits.
    pub fn decode(&self, row: usize, run: u32, in_halves: bool) -> Vec<Factors> {
        let (own, records) =
            self.words.split_at(if Encoding::of(self.format).has_unit_factors { LANE_ROWS } else { 0 });
        let record = || records[(run as usize * LANE_ROWS + row) % records.len()];
        let symmetric = |zero, scale| Factors { zero: Zero::Fixed(zero), scale, offset: None };
        let own_half = || Factor::Half(Halves { dtype: DType::F16, word: own[row] }, run as usize);
        let products = |bias| bytes_times_halves(own[row], run, bias, record(), in_halves);
        match self.format {
            WeightFormat::Q4_0 => vec![symmetric(8, own_half())],
            WeightFormat::Q8_0 => vec![symmetric(128, own_half())],
            WeightFormat::Q4K | WeightFormat::Q5K => {
                let [scale, offset] = products(0);
                vec![Factors { offset: Some(offset), ..symmetric(0, scale) }]
            }
            WeightFormat::Q6K => products(128).map(|scale| symmetric(32, scale)).into(),
            WeightFormat::U4 | WeightFormat::U8 => {
                // Beside a half's last place, the zero point's bits are too small to count.
                let scale = if in_halves { record() } else { record() & !0xff };
                vec![Factors {
                    zero: Zero::Stored(record()),
                    scale: Factor::Single(scale.bits_as()),
                    offset: None,
                }]
            }
            other => panic!("there is no kernel for {other}"),
        }
    }
}

/// The two bytes in a half of a word, each less a `bias`, times the two `f16` of another.
fn bytes_times_halves(bytes: Word, half: u32, bias: u32, halves: Word, in_halves: bool) -> [Factor; 2] {
    if in_halves {
        // With a byte as its fraction, 1024 becomes 1024 plus that byte.
        let (dtype, magic) = (DType::F16, Reg::new(Halves::bits(DType::F16, 1024)));
        let biased = Halves { dtype, word: bytes.permute(magic, 0x5150 + half * 0x0202) };
        let products =
            (biased + Halves::constant(dtype, -1024 - bias as i32)) * Halves { dtype, word: halves };
        return [0, 1].map(|index| Factor::Half(products, index));
    }
    let factors = f32::unpack(DType::F16, &[halves], 2);
    [0, 1].map(|index| {
        let byte = bytes.permute(Reg::new(F32_MAGIC.to_bits()), 0x7440 + 2 * half + index);
        Factor::Single((byte.bits_as::<f32>() - (F32_MAGIC + bias as f32)) * factors[index as usize])
    })
}
