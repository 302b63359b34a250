//! The arithmetic that `mma`, `wgmma` and `tcgen05` share.
//!
//! All are built from one shape, the *core matrix*: 8 rows of 16 bytes along k. In shared memory it is eight
//! chunks. In a warp it is one register, in which lane `4 * r + w` holds word `w` of row `r`. An operand's core
//! matrices go down its rows first, then along k. An accumulator is 8 x 8 tiles, down first and then across, of
//! which lane `4 * r + w` holds columns `2 * w` and `2 * w + 1` of row `r`.

use super::float::canonical;
use crate::decode::{Decoded, Form};
use crate::lanes::{ALL, Lanes, array};
use crate::machine::{Registers, Row};
use crate::numbers::{self, Rounding};
use crate::program::Value;
use crate::syntax::Type::{self, *};

/// The values of eight rows at one k.
pub type Column = [f32; 8];
type Tile = [[f32; 8]; 8];

/// Takes a modifier such as `.m16n8k16`.
pub fn shape(form: &mut Form) -> Decoded<[usize; 3]> {
    let shape = form.modifier(|modifier| {
        let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse::<u16>().ok()?, n.parse().ok()?, k.parse().ok()?].map(usize::from))
    });
    shape.ok_or_else(|| "expected a shape such as .m16n8k16".into())
}

/// Transposes a core matrix of 16-bit elements.
#[inline]
pub fn transpose(matrix: &Row) -> Row {
    array(|word| {
        let (row, pair) = (word / 4, word % 4);
        let element = |from: usize| matrix[4 * from + row / 2] >> (row % 2 * 16) & 0xFFFF;
        element(2 * pair) | element(2 * pair + 1) << 16
    })
}

/// The extent along k of a core matrix.
#[inline(always)]
pub fn depth(ty: Type) -> usize {
    128 / ty.bits() as usize
}

/// Writes the [`depth`] columns of a core matrix. Every input type is exact in f32.
#[inline(always)]
pub fn unpack(matrix: &Row, ty: Type, columns: &mut [Column]) {
    #[inline(always)]
    fn each<const BITS: usize>(matrix: &Row, columns: &mut [Column], value: impl Fn(u32) -> f32) {
        for (word, columns) in columns[..128 / BITS].chunks_exact_mut(32 / BITS).enumerate() {
            let words: [u32; 8] = array(|row| matrix[4 * row + word]);
            for (index, column) in columns.iter_mut().enumerate() {
                *column = array(|row| value(words[row] >> (index * BITS)));
            }
        }
    }
    match ty {
        F16 => each::<16>(matrix, columns, |bits| numbers::F16.value(bits)),
        Bf16 => each::<16>(matrix, columns, |bits| f32::from_bits(bits << 16)),
        // Tensor cores ignore the low 13 bits.
        Tf32 => each::<32>(matrix, columns, |bits| f32::from_bits(bits & !0x1FFF)),
        E4m3 => each::<8>(matrix, columns, |bits| numbers::E4M3.value(bits)),
        E5m2 => each::<8>(matrix, columns, |bits| numbers::E5M2.value(bits)),
        S8 => each::<8>(matrix, columns, |bits| f32::from(bits as i8)),
        U8 => each::<8>(matrix, columns, |bits| f32::from(bits as u8)),
        S4 => each::<4>(matrix, columns, |bits| f32::from((bits << 4) as i8 >> 4)),
        _ => each::<4>(matrix, columns, |bits| f32::from(bits as u8 & 15)),
    }
}

/// The lanes of a tile's even and odd sums that depend only on the given lanes of A's and B's core matrices.
pub fn sums_from(a: Lanes, b: Lanes) -> [Lanes; 2] {
    const FIRST_OF_EACH_ROW: Lanes = 0x1111_1111;
    let [rows, columns] =
        [a, b].map(|lanes| lanes & lanes >> 1 & lanes >> 2 & lanes >> 3 & FIRST_OF_EACH_ROW);
    array(|side| {
        let in_a_row = (0..4).fold(0, |lanes, word| lanes | (columns >> (8 * word + 4 * side) & 1) << word);
        (rows * 15) & (in_a_row * FIRST_OF_EACH_ROW)
    })
}

#[inline(always)]
fn multiply(mut tile: Tile, a: &[Column], b: &[Column]) -> Tile {
    for (a, b) in a.iter().zip(b) {
        for (row, &a) in tile.iter_mut().zip(a) {
            for (sum, &b) in row.iter_mut().zip(b) {
                *sum = a.mul_add(b, *sum);
            }
        }
    }
    tile
}

#[inline(always)]
pub fn half(value: f32) -> u32 {
    numbers::F16.round(value.into(), Rounding::Nearest)
}

/// The type of the sums.
#[derive(Clone, Copy)]
pub struct Accumulator {
    pub ty: Type,
    pub saturates: bool,
    /// Whether an f32 sum keeps only 13 bits of its fraction, as it comes in and as it goes out. Those of fp8
    /// products do on Ada, and in Hopper's `wgmma`: Zhang et al., "SageAttention2" (2024).
    pub is_coarse: bool,
}

impl Accumulator {
    /// The registers that hold a tile.
    pub fn registers(self) -> usize {
        if self.ty == F16 { 1 } else { 2 }
    }

    pub fn register_type(self) -> Type {
        if self.ty == F16 { F16x2 } else { self.ty }
    }

    /// `d = a * b + c` for one tile, with zeros for a missing `c`. Sums run in the order of k, in f32.
    #[inline(always)]
    pub fn update(self, registers: &Registers, c: Option<&[Value]>, a: &[Column], b: &[Column]) -> [Row; 2] {
        let [even, odd] = match c {
            Some(c) => [registers.row(c[0].slot), registers.row(c[c.len() - 1].slot)],
            None => [&[0; 32]; 2],
        };
        let kept = if self.is_coarse { !0x3FF } else { !0 };
        let mut tile = [[0.0; 8]; 8];
        for (lane, pair) in tile.as_flattened_mut().as_chunks_mut().0.iter_mut().enumerate() {
            *pair = match self.ty {
                F32 => [f32::from_bits(even[lane] & kept), f32::from_bits(odd[lane] & kept)],
                F16 => [numbers::F16.value(even[lane]), numbers::F16.value(even[lane] >> 16)],
                // The products of one instruction add up to less than 2^24, so they are exact in f32.
                _ => [0.0; 2],
            };
        }
        let tile = multiply(tile, a, b);
        let sum = |lane: usize, side: usize| tile.as_flattened()[2 * lane + side];
        let single = |value: f32| canonical(f32::from_bits(value.to_bits() & kept));
        let add = |c: u32, sum: f32| self.add(c, sum);
        match self.ty {
            F32 => [array(|lane| single(sum(lane, 0))), array(|lane| single(sum(lane, 1)))],
            F16 => [array(|lane| half(sum(lane, 0)) | half(sum(lane, 1)) << 16), [0; 32]],
            _ => [array(|lane| add(even[lane], sum(lane, 0))), array(|lane| add(odd[lane], sum(lane, 1)))],
        }
    }

    /// The same for a tile with a word for each sum, whatever its type.
    #[inline(always)]
    pub fn update_words(self, c: [[u32; 8]; 8], a: &[Column], b: &[Column]) -> [[u32; 8]; 8] {
        #[inline(always)]
        fn each<T: Copy + Default>(value: impl Fn(usize, usize) -> T) -> [[T; 8]; 8] {
            array(|row| array(|column| value(row, column)))
        }
        let tile = match self.ty {
            F32 => each(|row, column| f32::from_bits(c[row][column])),
            F16 => each(|row, column| numbers::F16.value(c[row][column])),
            _ => [[0.0; 8]; 8],
        };
        let tile = multiply(tile, a, b);
        match self.ty {
            F32 => each(|row, column| canonical(tile[row][column])),
            F16 => each(|row, column| half(tile[row][column])),
            _ => each(|row, column| self.add(c[row][column], tile[row][column])),
        }
    }

    #[inline(always)]
    fn add(self, c: u32, sum: f32) -> u32 {
        match self.saturates {
            true => (c as i32).saturating_add(sum as i32) as u32,
            false => c.wrapping_add(sum as i32 as u32),
        }
    }
}

#[inline(always)]
pub fn store_tile(registers: &mut Registers, dests: &[Value], rows: &[Row; 2]) {
    for (dest, row) in dests.iter().zip(rows) {
        registers.set_row(dest.slot, ALL, row);
    }
}
