//! Quantised weights, and their preparation on the host: from the way that a checkpoint stores them to the `layout`
//! that every kernel reads.

mod gguf;
mod integers;
pub mod layout;
mod row;

use std::fmt;

pub use self::integers::GptqVersion;
use self::layout::{Encoding, K_LIMIT, LANE_PAIRS, Plane, RUN_TERMS, STRIP_ROWS, Strips, UNIT_TERMS};
use crate::{
    error::{Error, Result},
    types::WeightFormat,
};

/// The levels of neighbouring terms.
type Run = [u8; RUN_TERMS as usize];
/// Those of a unit, row by row.
type Unit = [[Run; 2]; STRIP_ROWS as usize];

impl WeightFormat {
    /// Whether it is one of GGUF's, whose blocks hold their own factors.
    pub const fn is_gguf(self) -> bool {
        gguf::block_size(self).is_some()
    }
}

/// A format, with the terms along k that share their factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantization {
    format: WeightFormat,
    group_size: u64,
}

impl Quantization {
    /// One of GGUF's formats, which have blocks of their own. For `u4` and `u8` it takes groups of 128.
    pub const fn new(format: WeightFormat) -> Self {
        let group_size = if let Some((terms, _)) = gguf::block_size(format) { terms } else { 128 };
        Self { format, group_size: group_size as u64 }
    }

    /// 4 bits, with a scale and a zero point for each so many of k: a multiple of 32, or all of k.
    pub const fn u4(group_size: usize) -> Self {
        Self { format: WeightFormat::U4, group_size: group_size as u64 }
    }

    /// 8 bits, likewise.
    pub const fn u8(group_size: usize) -> Self {
        Self { format: WeightFormat::U8, group_size: group_size as u64 }
    }

    /// Any format, with a group size if one is given. One of GGUF's takes none but that of its blocks.
    pub fn with_group_size(format: WeightFormat, group_size: Option<usize>) -> Result<Self> {
        match (group_size, gguf::block_size(format)) {
            (Some(size), None) => Ok(Self { format, group_size: size as u64 }),
            (Some(size), Some((block, _))) if size != block => {
                Err(invalid(format_args!("{format} has blocks of {block}, and no groups of {size}")))
            }
            _ => Ok(Self::new(format)),
        }
    }

    /// The format.
    pub const fn format(self) -> WeightFormat {
        self.format
    }

    /// The size of its groups, or of its blocks. It must divide k.
    pub const fn group_size(self) -> usize {
        self.group_size as usize
    }

    /// How many [words](QuantizedWeights::words) weights of `[n, k]` take.
    pub fn words(self, [n, k]: [usize; 2]) -> Result<usize> {
        self.check(n as u64, k as u64)?;
        let strips = Strips::new(self, n as u64, k as u64);
        Ok((strips.count * strips.words) as usize)
    }

    /// Refuses sizes that no such weights have.
    pub(crate) fn check(self, n: u64, k: u64) -> Result<()> {
        let Self { format, group_size } = self;
        let refuse = |parameter, value, rule| Err(Error::InvalidProblem { parameter, value, rule });
        if n >= 1 << 31 {
            refuse("n", n, "below 2^31")
        } else if k >= K_LIMIT {
            refuse("k", k, "below 2^19 beside quantised weights")
        } else if group_size == 0 || !(group_size.is_multiple_of(RUN_TERMS.into()) || group_size == k) {
            refuse("the group size", group_size, "a multiple of 32, or all of k")
        } else if !k.is_multiple_of(group_size) {
            Err(Error::UndividedK { k, format, group_size })
        } else if !k.is_multiple_of(8) {
            refuse("k", k, "a multiple of 8 beside quantised weights")
        } else {
            Ok(())
        }
    }
}

impl From<WeightFormat> for Quantization {
    fn from(format: WeightFormat) -> Self {
        Self::new(format)
    }
}

/// The weights of a linear layer, `[n, k]`, in the order in which a [quantised GEMM](crate::Gemm::quantized) reads them.
///
/// They are still quantised, and about as large as in the checkpoint. The order is the same for every GPU, pack and
/// release, and for `f16` and `bf16`. Upload the [words](QuantizedWeights::words), and drop both this and the original.
///
/// ```
/// use kernelpack::{DType, Gemm, QuantizedWeights, WeightFormat};
///
/// // One row of one block: its scale is 2, and its levels are 9 and 6.
/// let tensor = [[0x00, 0x40].as_slice(), &[0x69; 16]].concat();
/// let weights = QuantizedWeights::from_gguf(WeightFormat::Q4_0, [1, 32], &tensor)?;
/// assert_eq!(weights.row(0), Some([[2.0; 16], [-4.0; 16]].concat()));
/// let gemm = Gemm::new(DType::F16, 5, 1, 32).quantized(weights.quantization());
/// # Ok::<(), kernelpack::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct QuantizedWeights {
    quantization: Quantization,
    sizes: [usize; 2],
    words: Vec<u32>,
}

/// Weights as a checkpoint has them. It is asked only for rows, runs and groups that there are.
trait Source {
    fn levels(&self, row: usize, run: usize) -> Run;

    /// A run's half of its unit's word of factors.
    fn run_factors(&self, row: usize, run: usize) -> u16;

    fn record(&self, row: usize, group: usize) -> u32;
}

impl QuantizedWeights {
    /// From a tensor's bytes as a GGUF file has them: `n` rows, each with the blocks of `k` weights.
    pub fn from_gguf(format: WeightFormat, sizes @ [n, k]: [usize; 2], bytes: &[u8]) -> Result<Self> {
        let (block_terms, block_bytes) = gguf::block_size(format)
            .ok_or_else(|| invalid(format_args!("{format} is no format of GGUF's")))?;
        Quantization::new(format).check(n as u64, k as u64)?;
        let row_bytes = k / block_terms * block_bytes;
        if Some(bytes.len()) != n.checked_mul(row_bytes) {
            let given = bytes.len();
            return Err(invalid(format_args!(
                "they are {given} bytes, but [{n}, {k}] in {format} is {n} rows of {row_bytes}"
            )));
        }
        let blocks = gguf::Blocks { format, bytes, row_bytes, block_terms, block_bytes };
        match blocks.first_damaged() {
            Some(block) => Err(invalid(format_args!(
                "block {block} has a factor that is not finite; is the format {format}?"
            ))),
            None => Ok(Self::arrange(format.into(), sizes, &blocks)),
        }
    }

    /// The bytes of one row of `k` weights in a GGUF file. `None` unless the format is GGUF's, and its blocks divide k.
    pub fn gguf_row_bytes(format: WeightFormat, k: usize) -> Option<usize> {
        let (terms, bytes) = gguf::block_size(format).filter(|(terms, _)| k.is_multiple_of(*terms))?;
        (k / terms).checked_mul(bytes)
    }

    /// From [words](QuantizedWeights::words) that were kept.
    pub fn from_words(
        quantization: Quantization,
        sizes @ [n, k]: [usize; 2],
        words: Vec<u32>,
    ) -> Result<Self> {
        match (words.len(), quantization.words(sizes)?) {
            (given, needed) if given == needed => Ok(Self { quantization, sizes, words }),
            (given, needed) => {
                Err(invalid(format_args!("they are {given} words, but [{n}, {k}] takes {needed}")))
            }
        }
    }

    /// What to tell [`Gemm::quantized`](crate::Gemm::quantized).
    pub fn quantization(&self) -> Quantization {
        self.quantization
    }

    /// n and k.
    pub fn sizes(&self) -> [usize; 2] {
        self.sizes
    }

    /// The GEMM's B. In a [grouped](crate::Gemm::grouped) one, each group's words follow the last's. Where n is a multiple
    /// of 16, two such matrices after each other are also one with the rows of both.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    fn strips(quantization: Quantization, [n, k]: [usize; 2]) -> Strips {
        Strips::new(quantization, n as u64, k as u64)
    }

    fn arrange(quantization: Quantization, sizes @ [n, k]: [usize; 2], source: &impl Source) -> Self {
        let (encoding, strips) = (Encoding::of(quantization.format), Self::strips(quantization, sizes));
        let (runs, mut words) =
            (k.div_ceil(RUN_TERMS as usize), vec![0; (strips.count * strips.words) as usize]);
        let first_rows = (0..n).step_by(STRIP_ROWS as usize);
        for (strip, first) in words.chunks_mut(strips.words.max(1) as usize).zip(first_rows) {
            let rows = first..n.min(first + STRIP_ROWS as usize);
            let set_factors = |words: &mut [u32], of_row: &dyn Fn(usize) -> u32| {
                for (row, at) in rows.clone().zip(0..) {
                    words
                        .get_mut(layout::factor_word(at) as usize)
                        .into_iter()
                        .for_each(|word| *word = of_row(row));
                }
            };
            let (units, records) = strip.split_at_mut(strips.records_start as usize);
            for (unit, run) in units.chunks_mut(encoding.unit_words() as usize).zip((0..).step_by(2)) {
                let (own_runs, mut levels) = (run..runs.min(run + 2), Unit::default());
                for (levels, row) in levels.iter_mut().zip(rows.clone()) {
                    levels
                        .iter_mut()
                        .zip(own_runs.clone())
                        .for_each(|(levels, run)| *levels = source.levels(row, run));
                }
                let (planes, factors) = unit.split_at_mut(encoding.level_words() as usize);
                encoding.planes().for_each(|plane| deal_out(plane, &levels, planes));
                let both = |row| {
                    own_runs
                        .clone()
                        .rfold(0, |word, run| word << 16 | u32::from(source.run_factors(row, run)))
                };
                set_factors(factors, &both);
            }
            for (record, group) in records.chunks_mut(STRIP_ROWS as usize).zip(0..) {
                set_factors(record, &|row| source.record(row, group));
            }
        }
        Self { quantization, sizes, words }
    }
}

impl fmt::Debug for QuantizedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} weights in {:?}", self.sizes, self.quantization)
    }
}

/// Writes one plane of a unit.
fn deal_out(plane: Plane, levels: &Unit, unit: &mut [u32]) {
    /// With its bits known, the compiler unrolls the loop over a lane's pairs.
    fn of_bits<const BITS: usize>(lower_bits: u32, levels: &[[u8; 2]], unit: &mut [u32]) {
        let plane = Plane { bits: BITS as u32, lower_bits };
        for lane in 0..32 {
            let mut words = [0; BITS];
            for pair in 0..LANE_PAIRS {
                let ((row, term), (word, shift)) = (layout::pair_start(lane, pair), plane.place(pair));
                let [low, high] =
                    levels.get((row * UNIT_TERMS + term) as usize / 2).copied().unwrap_or_default();
                let bits =
                    (u32::from(low) | u32::from(high) << 16) >> lower_bits & (((1 << BITS) - 1) * 0x1_0001);
                words.get_mut(word as usize).into_iter().for_each(|word| *word |= bits << shift);
            }
            for (word, index) in words.into_iter().zip(0..) {
                unit.get_mut(plane.word(lane, index) as usize).into_iter().for_each(|place| *place = word);
            }
        }
    }
    let write = match plane.bits {
        1 => of_bits::<1>,
        2 => of_bits::<2>,
        4 => of_bits::<4>,
        _ => of_bits::<8>,
    };
    write(plane.lower_bits, levels.as_flattened().as_flattened().as_chunks().0, unit);
}

/// The value of an `f16`. The crate that would give it is an optional dependency.
fn half_to_f32(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff) << 13);
    match bits & 0x7c00 {
        0x7c00 => f32::from_bits(sign | magnitude | f32::INFINITY.to_bits()),
        // The exponents' biases differ by 112.
        _ => f32::from_bits(sign | magnitude) * f32::from_bits((127 + 112) << 23),
    }
}

fn invalid(cause: impl ToString) -> Error {
    Error::InvalidWeights { cause: cause.to_string() }
}
