//! The numbers that prepared weights stand for.

use super::{
    Quantization, QuantizedWeights, half_to_f32,
    layout::{self, Encoding, RUN_TERMS, STRIP_ROWS, UNIT_TERMS},
};
use crate::types::WeightFormat;

/// `(level - zero) * scale + offset`, of a term of a unit, from its row's words of factors.
fn weight(format: WeightFormat, level: u32, term: u32, unit: u32, record: u32) -> f32 {
    let own = (unit >> (term / RUN_TERMS * 16)) as u16;
    let [first, second] = own.to_le_bytes().map(f32::from);
    let [low, high] = [record as u16, (record >> 16) as u16].map(half_to_f32);
    let (zero, scale, offset) = match format {
        WeightFormat::Q4_0 => (8, half_to_f32(own), 0.0),
        WeightFormat::Q8_0 => (128, half_to_f32(own), 0.0),
        WeightFormat::Q4K | WeightFormat::Q5K => (0, first * low, second * high),
        WeightFormat::Q6K => (32, (if term % RUN_TERMS < 16 { first } else { second } - 128.0) * low, 0.0),
        WeightFormat::U4 => (record & 0xf, f32::from_bits(record & !0xff), 0.0),
        WeightFormat::U8 => (record & 0xff, f32::from_bits(record & !0xff), 0.0),
    };
    (level as f32 - zero as f32) * scale + offset
}

impl Quantization {
    /// One of the rows of a strip of `k` terms, whose words `read` gives.
    #[doc(hidden)]
    pub fn expand(self, k: usize, row: u32, read: impl Fn(usize) -> u32) -> Vec<f32> {
        let (encoding, strips) = (Encoding::of(self.format), QuantizedWeights::strips(self, [1, k]));
        let own_word = layout::factor_word(row) as usize;
        let value = |position: usize| {
            let unit = position / UNIT_TERMS as usize * encoding.unit_words() as usize;
            let term = position as u32 % UNIT_TERMS;
            let (lane, pair) = (row % 8 * 4 + term / 2 % 4, term / 8 * 2 + row / 8);
            let level = encoding.planes().fold(0, |level, plane| {
                let (word, shift) = plane.place(pair);
                let bits = read(unit + plane.word(lane, word) as usize) >> (shift + term % 2 * 16);
                level | (bits & ((1 << plane.bits) - 1)) << plane.lower_bits
            });
            let factors =
                encoding.has_unit_factors.then(|| read(unit + encoding.level_words() as usize + own_word));
            let group = encoding.record_terms.and(position.checked_div(self.group_size()));
            let record = group
                .map(|group| read(strips.records_start as usize + group * STRIP_ROWS as usize + own_word));
            weight(self.format, level, term, factors.unwrap_or(0), record.unwrap_or(0))
        };
        (0..k).map(value).collect()
    }
}

impl QuantizedWeights {
    /// The k weights of a row, such as a token's embedding. `None` if there is no such row.
    pub fn row(&self, row: usize) -> Option<Vec<f32>> {
        let ([n, k], strips) = (self.sizes, Self::strips(self.quantization, self.sizes));
        let strip = (row < n).then(|| row / STRIP_ROWS as usize * strips.words as usize)?;
        let read = |word| self.words.get(strip + word).copied().unwrap_or(0);
        Some(self.quantization.expand(k, row as u32 % STRIP_ROWS, read))
    }
}
