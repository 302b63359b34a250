//! Operands that tensor cores read from shared memory, as `wgmma` and `tcgen05` describe them.

use super::bulk::swizzle;
use super::fragment::{Column, depth, unpack};
use crate::FaultKind;
use crate::error::Outcome;
use crate::lanes::{array, vectorised};
use crate::machine::{Row, Shared, in_block};
use crate::syntax::Type;

/// Every operand is two core matrices deep.
pub const STEPS: usize = 2;
const MAX_K: usize = 32;
/// Eight positions of an operand along m or n, for the whole of k.
pub type Panel = [Column; MAX_K];

/// How an instruction takes an operand's bytes.
#[derive(Clone, Copy)]
pub struct Format {
    pub ty: Type,
    pub negated: bool,
    /// Whether m or n is contiguous in shared memory, and not k.
    pub transposed: bool,
}

impl Format {
    pub fn k(self) -> usize {
        STEPS * depth(self.ty)
    }

    /// The position along m or n of a byte in one of the chunks that [`Reader::panels`] has listed.
    pub fn position(self, positions: usize, chunk: usize, byte: usize) -> usize {
        match self.transposed {
            true => chunk / 8 * depth(self.ty) % positions + byte / self.ty.bytes() as usize,
            false => chunk / (8 * STEPS) * 8 + chunk % 8,
        }
    }

    /// From core matrices whose rows run along k.
    pub fn panel(self, matrices: [Row; STEPS]) -> Panel {
        let mut panel = [[0.0; 8]; MAX_K];
        for (step, matrix) in matrices.iter().enumerate() {
            self.unpack(matrix, &mut panel[step * depth(self.ty)..]);
        }
        panel
    }

    fn unpack(self, matrix: &Row, columns: &mut [Column]) {
        vectorised(
            #[inline(always)]
            || unpack(matrix, self.ty, columns),
        );
        if self.negated {
            columns[..depth(self.ty)].as_flattened_mut().iter_mut().for_each(|value| *value = -*value);
        }
    }
}

/// Where an operand lies in shared memory. All numbers are bytes.
#[derive(Clone, Copy)]
pub struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The span of the swizzle; 16 without one.
    span: u32,
    /// Whether the swizzle moves 32 bytes at a time, and so repeats after four rows.
    pub has_wide_atoms: bool,
}

impl Descriptor {
    pub fn of_wgmma(bits: u64) -> Outcome<Self> {
        Self::new(bits, [16, 128, 64, 32][(bits >> 62) as usize], false)
    }

    pub fn of_tcgen05(bits: u64) -> Outcome<Self> {
        match (bits >> 46 & 7, bits >> 52 & 0x1FF, bits >> 61) {
            (1, 0, 1) => Self::new(bits, 128, true),
            (1, 0, mode @ (0 | 2 | 4 | 6)) => Self::new(bits, [16, 128, 64, 32][mode as usize / 2], false),
            _ => {
                Err(FaultKind::Undefined
                    .by(0, format!("{bits:#x} is no descriptor of tcgen05 that is emulated")))
            }
        }
    }

    fn new(bits: u64, span: u32, has_wide_atoms: bool) -> Outcome<Self> {
        let field = |shift: u32| ((bits >> shift) as u32 & 0x3FFF) << 4;
        if span != 16 && bits >> 49 & 7 != 0 {
            let message = "a base offset in a swizzled descriptor is not emulated";
            return Err(FaultKind::Undefined.at(0, field(0), message));
        }
        Ok(Self { start: field(0), leading: field(16), stride: field(32), span, has_wide_atoms })
    }

    /// The address of the `chunk`th 16 bytes of a row. Rows run along k, or if `transposed` along m or n.
    #[inline]
    fn address(self, transposed: bool, row: u32, chunk: u32) -> u32 {
        let Self { start, leading, stride, span, has_wide_atoms } = self;
        let group = if has_wide_atoms { 4 } else { 8 };
        let offset = match (span, transposed) {
            (16, false) => row / group * stride + chunk * leading,
            (16, true) => row / group * leading + chunk * stride,
            (_, false) => row / group * stride + chunk * 16,
            (_, true) => row / group * stride + chunk * 16 / span * leading + chunk * 16 % span,
        };
        let address = start + offset + row % group * span;
        if has_wide_atoms { address ^ address >> 2 & 0x60 } else { swizzle(address, span) }
    }
}

/// Reads operands from one block's shared memory, and lists the chunks that it has read.
pub struct Reader<'a> {
    pub shared: &'a Shared,
    pub rank: usize,
    pub chunks: &'a mut Vec<u32>,
}

impl Reader<'_> {
    /// One chunk of each of the `group`th eight rows.
    pub fn matrix(&mut self, from: Descriptor, transposed: bool, group: usize, chunk: usize) -> Outcome<Row> {
        let address = |row| from.address(transposed, (8 * group + row) as u32, chunk as u32);
        let addresses = array(|row| in_block(address(row), self.rank));
        for address in addresses {
            self.shared.check(self.rank, 0, address.into(), 16, 16)?;
        }
        self.chunks.extend(addresses);
        Ok(self.shared.matrix(&addresses))
    }

    /// An operand with so many positions along m or n.
    pub fn panels(&mut self, from: Descriptor, format: Format, positions: usize) -> Outcome<Vec<Panel>> {
        if !format.transposed {
            let panel = |group| {
                Ok(format.panel([self.matrix(from, false, group, 0)?, self.matrix(from, false, group, 1)?]))
            };
            return (0..positions / 8).map(panel).collect();
        }
        let (mut panels, width) = (vec![[[0.0; 8]; MAX_K]; positions / 8], depth(format.ty));
        let mut terms = [[0.0; 8]; MAX_K / STEPS];
        for group in 0..format.k() / 8 {
            for chunk in 0..positions / width {
                format.unpack(&self.matrix(from, true, group, chunk)?, &mut terms);
                for (position, terms) in (chunk * width..).zip(&terms[..width]) {
                    let columns = &mut panels[position / 8][8 * group..];
                    columns.iter_mut().zip(terms).for_each(|(column, &term)| column[position % 8] = term);
                }
            }
        }
        Ok(panels)
    }
}
