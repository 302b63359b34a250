//! A team's walk along a row, or along a part of one.
//!
//! The members take turns at the row's vectors. Each keeps its own in shared memory for the later passes, so that
//! takes no barrier. Only the end of a row that is too long for that is read again.

use kernelpack::format::{Expr, Memory, Op, Pointer, Value, Var, rows as call};

use super::{Kernel, Layer};
use crate::{
    launch::{
        draft::{Draft, constant, of},
        parameters::KernelParameters,
        work::Streaming,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, Task},
    },
    ptx::{self, Axis, GlobalAddress, Mut, Number, Param, Reg, SharedAddress, Word, predicated},
    streaming::{in_sectors, team::Team},
};

pub const MAX_TEAM: u32 = 1024;
/// Small teams share a block of this many threads.
const LEAST_THREADS: u32 = 128;
/// The threads for a part of a row, and the most parts: each thread of the second launch reads one part's result.
const SPLIT_TEAM: u32 = 256;
/// Two words.
const PART_BYTES: u32 = 8;
/// A team's loads cover at least a line of the cache.
const LINE_BYTES: u32 = 128;
/// Shared memory starts with the room of two reductions, of two values at most.
const REDUCTION_BYTES: u32 = 2 * Team::REDUCTION_BYTES;
const KEPT_OFFSET: u32 = 2 * REDUCTION_BYTES;

const ROWS: Param<u32> = Param::new("rows");
pub const COLUMNS: Param<u32> = Param::new("columns");
const PART_COLUMNS: Param<u32> = Param::new("part_columns");
const KEPT_COLUMNS: Param<u32> = Param::new("kept_columns");
const PARTS: Param<u32> = Param::new("parts");
/// Where the first launch of a split row leaves each part's result, and where the second finds it. Else null.
const PARTS_OUT: Param<u64> = Param::new("parts_out");
const PARTS_IN: Param<u64> = Param::new("parts_in");

const TEAM: Team = Team(Axis::X);

/// The loads that a thread has in flight.
pub fn loads_at_once(kernel: Kernel) -> u32 {
    if kernel.is_scalar() { 8 } else { 4 }
}

/// One launch.
#[derive(Clone, Copy)]
struct Layout {
    team: Value,
    /// In a block.
    teams: Value,
    /// The blocks that work on each row.
    blocks: Value,
    parts: Value,
    part_columns: Value,
    kept_columns: Value,
    parts_out: Option<Pointer>,
    parts_in: Option<Pointer>,
}

/// The launch that gives each row to one team.
pub fn whole_rows(kernel: Kernel, draft: &mut Draft, loads: u32) -> Task {
    let vectors = call::COLUMNS / constant(kernel.vector);
    let least = vectors.clone().lesser(constant((LINE_BYTES / kernel.vector_bytes()).min(32)));
    let wanted = vectors.ceil_div(constant(loads)).greater(least).greater(1).lesser(constant(MAX_TEAM));
    let team = draft.value(of(2).binary(Op::Pow, wanted.binary(Op::CeilLog, of(2))));
    let teams = draft.value(of(constant(LEAST_THREADS)).ceil_div(team));
    let kept_columns = match kernel.layer {
        Layer::ArgMax => constant(0),
        _ => draft.value(((room_columns(kernel) / teams) & -i64::from(kernel.vector)).lesser(call::COLUMNS)),
    };
    let (one, part_columns) = (constant(1), call::COLUMNS.into());
    Layout {
        team,
        teams,
        blocks: one,
        parts: one,
        part_columns,
        kept_columns,
        parts_out: None,
        parts_in: None,
    }
    .task(kernel, draft)
}

/// The two launches that spread each row over several blocks.
pub fn split_rows(kernel: Kernel, draft: &mut Draft, loads: u32) -> [Task; 2] {
    let grain = i64::from(SPLIT_TEAM * kernel.vector) * i64::from(loads);
    // The second launch of a softmax reads the row again, so one that fits on a multiprocessor stays there.
    let shortest = if kernel.layer == Layer::ArgMax { of(grain) } else { room_columns(kernel) };
    draft.guard(shortest.less_than(call::COLUMNS));
    let part_columns = draft.value(of(call::COLUMNS).ceil_div(grain * i64::from(SPLIT_TEAM)) * grain);
    let parts = draft.value(of(call::COLUMNS).ceil_div(part_columns));
    let results = Some(draft.reserve(Memory::Workspace, call::ROWS * parts * constant(PART_BYTES)));
    let first = Layout {
        team: constant(SPLIT_TEAM),
        teams: constant(1),
        blocks: parts,
        parts,
        part_columns,
        kept_columns: constant(0),
        parts_out: results,
        parts_in: None,
    };
    let blocks = if kernel.layer == Layer::ArgMax { constant(1) } else { parts };
    [first, Layout { blocks, parts_out: None, parts_in: results, ..first }].map(|one| one.task(kernel, draft))
}

/// The elements that a block can keep.
fn room_columns(kernel: Kernel) -> Expr {
    (Var::SHARED_BYTES - constant(KEPT_OFFSET)).greater(0) / constant(kernel.dtype.bytes())
}

impl Layout {
    fn task(self, kernel: Kernel, draft: &mut Draft) -> Task {
        let grid = [draft.value(of(call::ROWS).ceil_div(self.teams)), self.blocks];
        let parameters = KernelParameters::default()
            .ints([ROWS, COLUMNS], [call::ROWS, call::COLUMNS])
            .ints([PART_COLUMNS, KEPT_COLUMNS, PARTS], [self.part_columns, self.kept_columns, self.parts])
            .pointer(PARTS_OUT, self.parts_out)
            .pointer(PARTS_IN, self.parts_in);
        Task {
            kernel: KernelId::Rows(kernel),
            grid,
            block: [self.team, self.teams],
            shared_bytes: draft.value(kernel.bytes(self.kept_columns * self.teams) + constant(KEPT_OFFSET)),
            attributes: Vec::new(),
            parameters: kernel.parameters(draft, parameters),
            formula: Some(Formula::Streaming(self.work(kernel, grid).into())),
        }
    }

    /// Without a bias or a residual.
    fn work(self, kernel: Kernel, [x, y]: [Value; 2]) -> Streaming<Expr> {
        // The instructions for each element in the first pass and in the others, how many those are, and the reductions.
        let (first, later, passes, reductions) = match kernel.layer {
            Layer::RmsNorm => (2, 3, 1, 1),
            Layer::LayerNorm => (2, 7, 2, 3),
            Layer::Softmax => (5, 5, 1, 2),
            Layer::ArgMax => (6, 0, 0, 2),
            Layer::Quantize(_) => (3, 4, 1, 1),
            Layer::Gate | Layer::Embedding | Layer::Rope => unreachable!("{} reduces nothing", kernel.layer),
        };
        let scans = i64::from(self.parts_in.is_none());
        let passes = if self.parts_out.is_some() { 0 } else { passes };
        let (writes, has_weights) =
            (passes.min(1), matches!(kernel.layer, Layer::RmsNorm | Layer::LayerNorm));
        let for_each_vector =
            i64::from(kernel.vector) * (scans * first + writes * later) + 13 * (scans + passes);
        let vectors = || of(self.part_columns).ceil_div(self.team * constant(kernel.vector));
        let rounds = of(self.team).binary(Op::CeilLog, of(2));
        let row_bytes = || in_sectors(kernel.bytes(call::COLUMNS));
        let read_again = || kernel.bytes(call::COLUMNS - self.kept_columns) * passes;
        let vectors_again =
            (self.part_columns - self.kept_columns).ceil_div(self.team * constant(kernel.vector));
        // What is read again counts half: much of it is still in L2.
        Streaming {
            blocks: x * y,
            threads: self.team * self.teams,
            registers: of(48),
            instructions: vectors() * for_each_vector + (rounds * 6 + 10) * reductions + 70,
            round_trips: vectors().ceil_div(constant(loads_at_once(kernel))) * scans
                + vectors_again * passes / 2
                + (1 - scans),
            unique_bytes: kernel.bytes(call::ROWS * call::COLUMNS) * (scans + writes)
                + call::ROWS * read_again() / 2,
            sector_bytes: call::ROWS
                * (row_bytes() * (scans + writes + i64::from(has_weights)) + read_again()),
        }
    }
}

/// A thread's share of a row. One past the last row has no columns, and still takes part in reductions.
pub struct Walk {
    kernel: Kernel,
    pub row: Reg<u32>,
    exists: Reg<bool>,
    /// Its columns are `first`, `first + step` and so on, below `end`.
    pub first: Reg<u32>,
    pub step: Reg<u32>,
    pub end: Reg<u32>,
    kept_columns: Reg<u32>,
    kept: SharedAddress,
}

impl Walk {
    pub fn new(kernel: Kernel) -> Self {
        let (team, part_columns, kept_columns) =
            (ptx::thread_index(Axis::Y), PART_COLUMNS.load(), KEPT_COLUMNS.load());
        let row = ptx::block_index(Axis::X).mul_add(ptx::block_size(Axis::Y), team);
        let (exists, start) = (row.lt(ROWS.load()), ptx::block_index(Axis::Y) * part_columns);
        Self {
            kernel,
            row,
            exists,
            first: TEAM.member().mul_add(kernel.vector, start),
            step: TEAM.size() * kernel.vector,
            end: exists.select(COLUMNS.load().min(start + part_columns), 0),
            kept_columns,
            kept: SharedAddress::start() + team * kept_columns * kernel.dtype.bytes() + KEPT_OFFSET,
        }
    }

    /// The first pass, over some rows side by side. It starts several loads, and then visits each column's words.
    pub fn scan<const N: usize>(&self, rows: [GlobalAddress; N], visit: impl Fn(Reg<u32>, [Vec<Word>; N])) {
        let (kernel, next) = (self.kernel, Mut::new(self.first));
        let at_once = loads_at_once(kernel) / N as u32;
        ptx::repeat(|| {
            let load = |number: u32| {
                let column = self.step.mul_add(number, next);
                let exists = column.lt(self.end);
                (
                    column,
                    exists,
                    rows.map(|row| kernel.at(row, column).load_if(exists, kernel.vector_bytes())),
                )
            };
            for (column, exists, words) in Vec::from_iter((0..at_once).map(load)) {
                ptx::when(exists, || visit(column, words));
            }
            next.add_product(self.step, at_once);
            next.get().lt(self.end)
        });
    }

    /// Keeps a vector for [`Walk::revisit`], if there is room for it.
    pub fn keep(&self, column: Reg<u32>, words: &[Word]) {
        let slot = self.slot(column);
        predicated(column.lt(self.kept_columns), || slot.store(self.kernel.vector_bytes(), words));
    }

    /// A later pass, over the values. `fetch` gives those that were not kept.
    pub fn revisit(
        &self,
        fetch: impl FnOnce(Reg<u32>) -> Vec<Word>,
        visit: impl FnOnce(Reg<u32>, Vec<Reg<f32>>),
    ) {
        let (next, bytes) = (Mut::new(self.first), self.kernel.vector_bytes());
        ptx::when(self.first.lt(self.end), || {
            ptx::repeat(|| {
                let (column, words) = (next.get(), ptx::zeros(bytes));
                ptx::either(
                    column.lt(self.kept_columns),
                    || Mut::set_all(&words, self.slot(column).load(bytes)),
                    || Mut::set_all(&words, fetch(column)),
                );
                visit(column, self.kernel.unpack(&Mut::all(&words)));
                next.increase(self.step);
                next.get().lt(self.end)
            });
        });
    }

    fn slot(&self, column: Reg<u32>) -> SharedAddress {
        self.kept + column * self.kernel.dtype.bytes()
    }

    /// Combines each of one or two values over the team, for every member. `turn` is 0, or 1 for a kernel's second.
    pub fn reduce<T: Number, const N: usize>(
        &self,
        turn: u32,
        values: [Reg<T>; N],
        combine: fn(Reg<T>, Reg<T>) -> Reg<T>,
    ) -> [Reg<T>; N] {
        TEAM.reduce_for_all(values, SharedAddress::start() + turn * REDUCTION_BYTES, combine)
    }

    /// Whether this thread speaks for a team that has a row.
    pub fn is_leader(&self) -> Reg<bool> {
        self.exists & TEAM.member().eq(0)
    }

    /// Has `scan` fill two words. In the second launch of a split row, each member takes those of one part instead.
    pub fn gather(&self, words: [Mut<u32>; 2], scan: impl FnOnce()) {
        let results = PARTS_IN.load();
        ptx::either(results.eq(0), scan, || {
            let (part, address) = (TEAM.member(), self.results(results));
            address.plus_product(part, PART_BYTES).reload_if(part.lt(PARTS.load()), PART_BYTES, &words);
        });
    }

    /// Has `finish` use the team's two words. In the first launch of a split row, they are left for the second.
    pub fn conclude(&self, words: [Word; 2], finish: impl FnOnce()) {
        let results = PARTS_OUT.load();
        ptx::either(results.eq(0), finish, || {
            let address = self.results(results).plus_product(ptx::block_index(Axis::Y), PART_BYTES);
            predicated(self.is_leader(), || address.store(PART_BYTES, &words));
        });
    }

    fn results(&self, workspace: Reg<u64>) -> GlobalAddress {
        GlobalAddress::new(workspace).plus_product(self.row, PARTS.load() * PART_BYTES)
    }
}
