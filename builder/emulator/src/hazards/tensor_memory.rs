//! The records of uses of tensor memory. All of them are asynchronous, and all take lanes by the sixteen.

use std::ops::Range;

use super::{Monitor, Queue};
use crate::FaultKind;
use crate::error::Outcome;
use crate::lanes::{WARP, each};
use crate::machine::{TENSOR_COLUMNS, TENSOR_LANES};
use crate::syntax::Type;

/// The lanes of one column that have one list of records.
pub const CELL_LANES: usize = 16;
const CELLS_PER_COLUMN: usize = TENSOR_LANES / CELL_LANES;

/// What two products must have in common to write their sums in the order of their issue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pipeline {
    pub first_column: u16,
    /// M, N and K.
    pub shape: [u16; 3],
    pub sums: Type,
}

/// What an instruction does with tensor memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Load,
    Store,
    Copy,
    /// `tcgen05.mma` reads its first operand.
    Operand,
    /// It writes its sums, and perhaps adds to them.
    Sums {
        adds: bool,
        pipeline: Pipeline,
    },
    Free,
}

impl Touch {
    fn writes(self) -> bool {
        !matches!(self, Self::Load | Self::Operand)
    }

    fn queue(self) -> Queue {
        match self {
            Self::Load | Self::Free => Queue::TensorLoads,
            Self::Store => Queue::TensorStores,
            Self::Copy | Self::Operand | Self::Sums { .. } => Queue::TensorCores,
        }
    }

    /// Whether it comes after an earlier one of the same thread with no wait between them.
    fn follows(self, earlier: Self) -> bool {
        match (earlier, self) {
            (Self::Sums { pipeline: first, .. }, Self::Sums { pipeline, .. }) => first == pipeline,
            (Self::Copy | Self::Operand, Self::Sums { .. }) | (Self::Copy, Self::Operand) => true,
            _ => false,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Load => "tcgen05.ld",
            Self::Store => "tcgen05.st",
            Self::Copy => "tcgen05.cp",
            Self::Operand | Self::Sums { .. } => "tcgen05.mma",
            Self::Free => "tcgen05.dealloc",
        }
    }
}

/// A rectangle of one block's tensor memory.
#[derive(Clone)]
pub struct Area {
    pub rank: usize,
    /// One bit for each [`CELL_LANES`].
    pub cells: u32,
    pub columns: Range<usize>,
}

impl Area {
    /// All lanes.
    pub fn whole(rank: usize, columns: Range<usize>) -> Self {
        Self { rank, cells: (1 << CELLS_PER_COLUMN) - 1, columns }
    }

    fn index(&self, column: usize, cell: usize) -> usize {
        (self.rank * TENSOR_COLUMNS + column) * CELLS_PER_COLUMN + cell
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.columns.clone().flat_map(|column| each(self.cells).map(move |cell| (column, cell)))
    }
}

#[derive(Clone, Copy)]
pub struct TensorRecord {
    touch: Touch,
    agent: usize,
    time: u32,
    line: u32,
}

fn is_written(records: &[TensorRecord]) -> bool {
    records.iter().any(|record| record.touch.writes())
}

impl Monitor {
    /// Nothing has written what was just allocated.
    pub fn allocate_tensor_memory(&mut self, area: &Area) {
        let ranks = self.threads / self.threads_per_block;
        self.tensor_cells.resize(ranks * TENSOR_COLUMNS * CELLS_PER_COLUMN, Vec::new());
        area.places().for_each(|(column, cell)| self.tensor_cells[area.index(column, cell)].clear());
    }

    /// A load of what is not is no fault yet, since compilers load ahead of a loop that may not run.
    pub fn is_tensor_memory_written(&self, rank: usize, column: usize, lane: usize) -> bool {
        is_written(&self.tensor_cells[Area::whole(rank, 0..0).index(column, lane / CELL_LANES)])
    }

    /// Checks a use against those on record, and records it. One thread speaks for a warp-wide instruction.
    pub fn touch_tensor_memory(&mut self, touch: Touch, thread: usize, area: &Area, line: u32) -> Outcome {
        let new =
            TensorRecord { touch, agent: self.agent(Some(touch.queue()), thread), time: self.now, line };
        for (column, cell) in area.places() {
            let (index, address) = (area.index(column, cell), ((cell * CELL_LANES) << 16 | column) as u64);
            let is_in_flight = |old: &&TensorRecord| {
                (touch.writes() || old.touch.writes())
                    && !(old.agent == new.agent && touch.follows(old.touch))
                    && !self.knows(thread, Some(old.touch.queue()), old.agent, old.time)
            };
            if let Some(old) = self.tensor_cells[index].iter().find(is_in_flight) {
                let message = format!(
                    "the {} at line {} may still be using this tensor memory: no wait for it comes before this {}",
                    old.touch.name(),
                    old.line,
                    touch.name()
                );
                return Err(FaultKind::InFlight.at(thread % WARP, address, message));
            }
            let records = &mut self.tensor_cells[index];
            match touch {
                Touch::Operand | Touch::Sums { adds: true, .. } if !is_written(records) => {
                    let message = format!("nothing wrote this tensor memory before this {}", touch.name());
                    return Err(FaultKind::Unwritten.at(thread % WARP, address, message));
                }
                // The other block of a pair has yet to free it.
                Touch::Free => continue,
                Touch::Load | Touch::Operand => {
                    records.retain(|old| (old.touch, old.agent) != (touch, new.agent))
                }
                Touch::Store | Touch::Copy | Touch::Sums { .. } => records.clear(),
            }
            records.push(new);
        }
        Ok(())
    }
}
