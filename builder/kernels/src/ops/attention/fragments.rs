//! A warp's tile of scores or of sums, in its registers.

use crate::ptx::{self, Mut, Reg, Scalar, Word};

use super::kernel::{Instruction, Kernel};

/// The lanes that share a row.
pub const QUAD: u32 = 4;

/// As tensor cores hold sums: lane `4 g + t` has every eighth row from `g` on, and of each the `t`th *run* of adjacent
/// columns in every four. A run is two columns long, or four in the sums of scalar instructions.
pub struct Fragments {
    /// By blocks of 16 rows, then by pairs of the lane's columns, then by the block's two rows.
    registers: Vec<Mut<f32>>,
    pub columns: u32,
    pub run: u32,
}

impl Fragments {
    /// A warp's scores, and its sums.
    pub fn zeros(kernel: &Kernel) -> [Self; 2] {
        let ([rows, keys], run) =
            (kernel.warp_tile(), if kernel.instruction == Instruction::Fma { 4 } else { 2 });
        [(keys, 2), (kernel.dim, run)].map(|(columns, run)| Self {
            registers: (0..rows * columns / 32).map(|_| Mut::new(0.0)).collect(),
            columns,
            run,
        })
    }

    /// In the order of `wgmma`.
    pub fn registers(&self) -> &[Mut<f32>] {
        &self.registers
    }

    /// How many a lane has.
    pub fn rows(&self) -> usize {
        self.registers.len() / (self.columns / QUAD) as usize
    }

    /// A lane's values in its `index`th row.
    pub fn row(&self, index: usize) -> Vec<Mut<f32>> {
        let block =
            self.registers.chunks(self.columns as usize / 2).nth(index / 2).expect("the lane has the row");
        block.chunks(2).skip(index % 2).step_by(2).flatten().copied().collect()
    }

    /// How far a lane's `index`th column is from its first.
    pub fn column(&self, index: usize) -> u32 {
        index as u32 / self.run * QUAD * self.run + index as u32 % self.run
    }

    /// The lane's first column.
    pub fn first_column(&self, lane: Reg<u32>) -> Reg<u32> {
        lane % QUAD * self.run
    }

    /// The sums of one `mma.sync`: the 16 rows and 8 columns from these on.
    pub fn block(&self, row: u32, column: u32) -> &[Mut<f32>] {
        &self.registers[(row * self.columns / 32 + column / 2) as usize..][..4]
    }

    /// The 16 rows and 16 columns from these on, rounded, as the first operand of a tensor core.
    pub fn operand(&self, kernel: &Kernel, row: u32, column: u32) -> Vec<Word> {
        let values = [column, column + 8].map(|column| Mut::all(self.block(row, column))).concat();
        f32::pack(kernel.dtype, &values, kernel.packing())
    }

    /// Multiplies each row by its factor. Often all of a warp's are 1.
    pub fn scale(&self, factors: &[Reg<f32>]) {
        let changes =
            factors.iter().map(|factor| factor.ne(1.0)).reduce(|a, b| a | b).expect("a lane has rows");
        ptx::when(changes.in_any_lane(), || {
            for (index, &factor) in factors.iter().enumerate() {
                self.row(index).into_iter().for_each(|value| value.set(value.get() * factor));
            }
        });
    }
}

/// The rows of the block's tile that a lane has, if its warp's start at `first_row`.
pub fn lane_rows(
    kernel: &Kernel,
    first_row: Reg<u32>,
    lane: Reg<u32>,
) -> impl Iterator<Item = Reg<u32>> + use<> {
    let first = first_row + lane / QUAD;
    (0..kernel.warp_tile()[0]).step_by(8).map(move |row| first + row)
}

/// Combines the values of the lanes that share a row. Each gets the same result.
pub fn across_quad(value: Reg<f32>, combine: impl Fn(Reg<f32>, Reg<f32>) -> Reg<f32>) -> Reg<f32> {
    [1, 2].into_iter().fold(value, |value, bits: u32| combine(value, value.butterfly(bits)))
}
