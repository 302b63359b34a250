//! Reads the blocks of GGUF's formats.

use super::{Run, Source, half_to_f32, layout::RUN_TERMS};
use crate::types::WeightFormat;

const RUN: usize = RUN_TERMS as usize;

/// The terms and the bytes of a block in a file. `None` for a format that GGUF does not have.
pub(super) const fn block_size(format: WeightFormat) -> Option<(usize, usize)> {
    match format {
        WeightFormat::Q4_0 => Some((32, 18)),
        WeightFormat::Q8_0 => Some((32, 34)),
        WeightFormat::Q4K => Some((256, 144)),
        WeightFormat::Q5K => Some((256, 176)),
        WeightFormat::Q6K => Some((256, 210)),
        WeightFormat::U4 | WeightFormat::U8 => None,
    }
}

/// A tensor's bytes, which are whole rows.
pub(super) struct Blocks<'a> {
    pub format: WeightFormat,
    pub bytes: &'a [u8],
    pub row_bytes: usize,
    pub block_terms: usize,
    pub block_bytes: usize,
}

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn bytes<const N: usize>(self, at: usize) -> [u8; N] {
        self.0.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }

    /// So many `bits` from the bit `shift` on, of each of a run's bytes.
    fn field(self, at: usize, shift: usize, bits: u32) -> Run {
        self.bytes(at).map(|byte: u8| byte >> shift & ((1 << bits) - 1))
    }

    /// The scale and the minimum of a run, in 6 bits each. The last four runs' are spread over the first four's bytes.
    fn scale_and_minimum(self, run: usize) -> [u8; 2] {
        let [scale, _, _, _, minimum, _, _, _, both] = self.bytes(4 + run % 4);
        match run {
            ..4 => [scale & 63, minimum & 63],
            _ => [both & 15 | scale >> 6 << 4, both >> 4 | minimum >> 6 << 4],
        }
    }

    /// Its `f16` factors. The second is 0 where it has only one.
    fn factors(self, format: WeightFormat) -> [u16; 2] {
        let half = |at| u16::from_le_bytes(self.bytes(at));
        match format {
            WeightFormat::Q4K | WeightFormat::Q5K => [half(0), half(2)],
            WeightFormat::Q6K => [half(208), 0],
            WeightFormat::Q4_0 | WeightFormat::Q8_0 | WeightFormat::U4 | WeightFormat::U8 => [half(0), 0],
        }
    }
}

fn joined(mut low: Run, high: Run) -> Run {
    low.iter_mut().zip(high).for_each(|(level, high)| *level |= high << 4);
    low
}

impl Blocks<'_> {
    /// The block that has a run, and the run's place in it.
    fn block(&self, row: usize, run: usize) -> (Block<'_>, usize) {
        let (is_small, in_row) = (self.block_terms == RUN, |block: usize| block * self.block_bytes);
        let (at, run) = if is_small { (in_row(run), 0) } else { (in_row(run / 8), run % 8) };
        (Block(self.bytes.get(row * self.row_bytes + at..).unwrap_or_default()), run)
    }

    /// The first block with a factor that is infinite or NaN.
    pub fn first_damaged(&self) -> Option<usize> {
        let is_damaged =
            |block| Block(block).factors(self.format).iter().any(|one| !half_to_f32(*one).is_finite());
        self.bytes.chunks(self.block_bytes).position(is_damaged)
    }
}

impl Source for Blocks<'_> {
    fn levels(&self, row: usize, run: usize) -> Run {
        let (block, run) = self.block(row, run);
        match self.format {
            WeightFormat::Q4_0 => {
                let (bytes, mut levels) = (block.bytes::<16>(2), [0; RUN]);
                let nibbles = [bytes.map(|byte| byte & 15), bytes.map(|byte| byte >> 4)];
                levels.copy_from_slice(nibbles.as_flattened());
                levels
            }
            WeightFormat::Q8_0 => block.bytes(2).map(|signed: u8| signed ^ 128),
            WeightFormat::Q4K => block.field(16 + run / 2 * RUN, run % 2 * 4, 4),
            WeightFormat::Q5K => {
                joined(block.field(48 + run / 2 * RUN, run % 2 * 4, 4), block.field(16, run, 1))
            }
            WeightFormat::Q6K => joined(
                block.field((run / 4 * 2 + run % 2) * RUN, run / 2 % 2 * 4, 4),
                block.field(128 + run / 4 * RUN, run % 4 * 2, 2),
            ),
            WeightFormat::U4 | WeightFormat::U8 => [0; RUN],
        }
    }

    fn run_factors(&self, row: usize, run: usize) -> u16 {
        let (block, run) = self.block(row, run);
        u16::from_le_bytes(match self.format {
            WeightFormat::Q4K | WeightFormat::Q5K => block.scale_and_minimum(run),
            WeightFormat::Q6K => block.bytes(192 + 2 * run).map(|signed: u8| signed ^ 128),
            WeightFormat::Q4_0 | WeightFormat::Q8_0 | WeightFormat::U4 | WeightFormat::U8 => block.bytes(0),
        })
    }

    fn record(&self, row: usize, group: usize) -> u32 {
        let [first, second] = self.block(row, group * self.block_terms / RUN).0.factors(self.format);
        // A minimum is subtracted. The runs of q6_k have two scales instead, with one factor.
        let second = if self.format == WeightFormat::Q6K { first } else { second ^ 0x8000 };
        u32::from(first) | u32::from(second) << 16
    }
}
