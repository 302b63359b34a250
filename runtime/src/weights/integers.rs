//! Reads `u4` and `u8` weights: as plain arrays, and as GPTQ and AWQ pack them.

use std::array;

use super::{
    Quantization, QuantizedWeights, Run, Source, invalid,
    layout::{Encoding, RUN_TERMS},
};
use crate::{error::Result, types::WeightFormat};

/// How a GPTQ checkpoint stores its zero points: its `checkpoint_format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GptqVersion {
    /// `gptq`, the default: each is stored as one less.
    V1,
    /// `gptq_v2`: they are stored as they are.
    V2,
}

/// The place of each of eight columns among the nibbles of AWQ's words.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// Weights that functions of a row, and of a term or a group, give.
struct Integers<L, Z, S> {
    format: WeightFormat,
    k: usize,
    level: L,
    zero: Z,
    scale: S,
}

impl<L, Z, S> Source for Integers<L, Z, S>
where
    L: Fn(usize, usize) -> u8,
    Z: Fn(usize, usize) -> u8,
    S: Fn(usize, usize) -> f32,
{
    fn levels(&self, row: usize, run: usize) -> Run {
        let level = |term| if term < self.k { (self.level)(row, term) } else { 0 };
        array::from_fn(|at| level(run * RUN_TERMS as usize + at))
    }

    fn run_factors(&self, _: usize, _: usize) -> u16 {
        0
    }

    /// The top 24 bits of the scale, and the zero point. One of 4 bits is in both nibbles.
    fn record(&self, row: usize, group: usize) -> u32 {
        let copies = if self.format == WeightFormat::U4 { 0x11 } else { 1 };
        (self.scale)(row, group).to_bits() & !0xff | (u32::from((self.zero)(row, group)) * copies)
    }
}

fn at<T: Copy + Default>(values: &[T], index: usize) -> T {
    values.get(index).copied().unwrap_or_default()
}

/// The `index`th field of so many bits in a word.
fn field(word: i32, index: usize, bits: usize) -> u8 {
    (word >> (index * bits) & ((1 << bits) - 1)) as u8
}

/// Refuses an array that does not have the two extents.
fn require_shape<T>(name: &str, values: &[T], [rows, columns]: [usize; 2]) -> Result<()> {
    match Some(values.len()) == rows.checked_mul(columns) {
        true => Ok(()),
        false => Err(invalid(format_args!(
            "`{name}` has {} values, but must be [{rows}, {columns}]",
            values.len()
        ))),
    }
}

impl Quantization {
    /// The bits of a level and the groups of a row, once the sizes and the scales are known to be fit.
    fn check_integers(self, [n, k]: [usize; 2], scales: &[f32]) -> Result<(usize, usize)> {
        if self.format.is_gguf() {
            return Err(invalid(format_args!("{} comes as the bytes of a GGUF file", self.format)));
        }
        self.check(n as u64, k as u64)?;
        match scales.iter().position(|scale| !scale.is_finite()) {
            Some(index) => Err(invalid(format_args!("scale {index} is not finite"))),
            None => Ok((Encoding::of(self.format).bits() as usize, k / self.group_size())),
        }
    }
}

impl QuantizedWeights {
    /// The weights `(value - zero) * scale`, from `[n, k]` values with one in each byte. `scales` and `zeros` are
    /// `[n, k / group size]`. A scale is cut to 16 significant bits, which hold every `f16` and `bf16`. A kernel may
    /// round it to the type of A, so it must be within that type's normal range.
    pub fn from_values(
        quantization: Quantization,
        sizes @ [n, k]: [usize; 2],
        values: &[u8],
        scales: &[f32],
        zeros: &[u8],
    ) -> Result<Self> {
        let (bits, groups) = quantization.check_integers(sizes, scales)?;
        require_shape("values", values, sizes)?;
        require_shape("scales", scales, [n, groups])?;
        require_shape("zeros", zeros, [n, groups])?;
        for (name, all) in [("values", values), ("zeros", zeros)] {
            if let Some(most) = all.iter().max().filter(|most| usize::from(**most) >> bits != 0) {
                return Err(invalid(format_args!("`{name}` holds {most}, which is more than {bits} bits")));
            }
        }
        let source = Integers {
            format: quantization.format,
            k,
            level: |row, term| at(values, row * k + term),
            zero: |row, group| at(zeros, row * groups + group),
            scale: |row, group| at(scales, row * groups + group),
        };
        Ok(Self::arrange(quantization, sizes, &source))
    }

    /// From the tensors of a GPTQ layer with `n` outputs and `k` inputs: `qweight` is `[k * bits / 32, n]`, `qzeros`
    /// `[groups, n * bits / 32]`, and `scales` `[groups, n]`.
    ///
    /// Give `g_idx` if the layer has one. It is an error if that reorders the inputs, as it does with `desc_act`.
    pub fn from_gptq(
        quantization: Quantization,
        sizes @ [n, k]: [usize; 2],
        [qweight, qzeros]: [&[i32]; 2],
        scales: &[f32],
        g_idx: Option<&[i32]>,
        version: GptqVersion,
    ) -> Result<Self> {
        let (bits, groups) = quantization.check_integers(sizes, scales)?;
        let (per_word, shift) = (32 / bits, (32 / bits).ilog2());
        let zero_words = n.div_ceil(per_word);
        require_shape("qweight", qweight, [k / per_word, n])?;
        require_shape("qzeros", qzeros, [groups, zero_words])?;
        require_shape("scales", scales, [groups, n])?;
        if let Some(g_idx) = g_idx {
            require_shape("g_idx", g_idx, [1, k])?;
            if g_idx.iter().zip(0..).any(|(&group, term)| group as usize != term / quantization.group_size())
            {
                return Err(invalid(
                    "`g_idx` reorders the inputs; quantise without `desc_act`, or with `static_groups`",
                ));
            }
        }
        let zero = |row: usize, group| {
            let stored = field(at(qzeros, group * zero_words + row / per_word), row % per_word, bits);
            field(i32::from(stored) + i32::from(version == GptqVersion::V1), 0, bits)
        };
        let source = Integers {
            format: quantization.format,
            k,
            level: |row, term: usize| {
                field(at(qweight, (term >> shift) * n + row), term & (per_word - 1), bits)
            },
            zero,
            scale: |row, group| at(scales, group * n + row),
        };
        Ok(Self::arrange(quantization, sizes, &source))
    }

    /// From the tensors of a 4-bit AWQ layer with `n` outputs and `k` inputs, in AWQ's usual `gemm` version: `qweight`
    /// is `[k, n / 8]`, `qzeros` `[groups, n / 8]`, and `scales` `[groups, n]`.
    pub fn from_awq(
        group_size: usize,
        sizes @ [n, k]: [usize; 2],
        [qweight, qzeros]: [&[i32]; 2],
        scales: &[f32],
    ) -> Result<Self> {
        let quantization = Quantization::u4(group_size);
        let ((bits, groups), words) = (quantization.check_integers(sizes, scales)?, n.div_ceil(8));
        require_shape("qweight", qweight, [k, words])?;
        require_shape("qzeros", qzeros, [groups, words])?;
        require_shape("scales", scales, [groups, n])?;
        let nibble = |all, row: usize, line: usize| {
            field(at(all, line * words + row / 8), at(&AWQ_NIBBLES, row % 8), bits)
        };
        let source = Integers {
            format: quantization.format,
            k,
            level: |row, term| nibble(qweight, row, term),
            zero: |row, group| nibble(qzeros, row, group),
            scale: |row, group| at(scales, group * n + row),
        };
        Ok(Self::arrange(quantization, sizes, &source))
    }
}
