//! Rows whose vectors are independent, and so go to a thread each: the launch, the gate and the embedding.

use kernelpack::format::{Pointer, operands, rows as call};

use super::{INPUT, Kernel, Layer, Matrix, OUTPUT, rope};
use crate::{
    launch::{
        draft::{Draft, constant, of, operand},
        parameters::KernelParameters,
    },
    ops::{kernel_id::KernelId, recipe::Task},
    ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, comment},
    streaming::{
        Launch,
        grid::{self, TableCoords},
    },
    tiled::epilogue::activation,
};

/// The sizes of a block.
pub const THREADS: [u32; 2] = [128, 512];

/// The up projection: a buffer of its own, or else null, and the input from its second half on.
const UP: Param<u64> = Param::new("up");
const SECOND_HALF: Param<u64> = Param::new("second_half");
const ACTIVATION: Param<u32> = Param::new("activation");
const INDICES: Param<u64> = Param::new("indices");
const ENTRIES: Param<u32> = Param::new("entries");

pub fn task(kernel: Kernel, draft: &mut Draft, threads: u32) -> Task {
    let (vectors, row_bytes) = (call::COLUMNS / constant(kernel.vector), || kernel.bytes(call::COLUMNS));
    // The cells of a row and the bytes that they move, a thread's instructions, and its waits for memory.
    let (cells, moved, instructions, round_trips) = match kernel.layer {
        Layer::Gate => (vectors, row_bytes() * 3, 40 + 11 * kernel.vector, 1),
        Layer::Embedding => (vectors, row_bytes() * 2, 30, 2),
        Layer::Rope => (
            rope::heads() * rope::head_cells(kernel),
            rope::heads() * row_bytes() * 2,
            80 + 7 * kernel.vector,
            2,
        ),
        Layer::RmsNorm | Layer::LayerNorm | Layer::Softmax | Layer::ArgMax | Layer::Quantize(_) => {
            unreachable!("{} walks", kernel.layer)
        }
    };
    let (layout, grid) = grid::deal(draft, [call::ROWS.into(), cells], threads);
    let angle_bytes = (call::HEADS + call::KV_HEADS) * call::PAIRS * 8;
    let launch = Launch {
        grid,
        block: [threads, 1],
        shared_bytes: constant(0),
        parameters: kernel.parameters(draft, layout),
        registers: 40,
        instructions: of(constant(instructions)),
        round_trips: of(round_trips),
        unique_bytes: call::ROWS * (moved.clone() + call::PAIRS * 8),
        sector_bytes: call::ROWS * (moved + angle_bytes),
    };
    Task::streaming(KernelId::Rows(kernel), launch)
}

/// Runs `body` with this thread's row and cell, if it has one.
pub fn with_cell(body: impl FnOnce(Reg<u32>, Reg<u32>)) {
    let TableCoords { row, column, exists } = TableCoords::along(Axis::X);
    ptx::when(exists, || body(row.narrow(), column));
}

pub fn add_gate(kernel: Kernel, draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    let second_half =
        Pointer { offset_bytes: draft.argument(kernel.bytes(call::COLUMNS)), ..operand(operands::INPUT) };
    parameters
        .pointer(UP, operand(operands::WEIGHT))
        .pointer(SECOND_HALF, second_half)
        .int(ACTIVATION, call::ACTIVATION)
}

pub fn gate(kernel: Kernel) {
    with_cell(|row, cell| {
        comment("load");
        let (column, bytes) = (cell * kernel.vector, kernel.vector_bytes());
        let [own, second_half] =
            [UP, SECOND_HALF].map(|start| kernel.row(Matrix { start, ..INPUT }, row).bits());
        let up = GlobalAddress::new(UP.load().ne(0).select(own, second_half));
        let [gates, ups] = [kernel.row(INPUT, row), up].map(|row| kernel.at(row, column).load(bytes));
        let gates = Vec::from_iter(kernel.unpack(&gates).into_iter().map(Mut::new));
        activation::apply_gate(ACTIVATION.load(), &gates);

        comment("multiply and store");
        let products = gates.iter().zip(kernel.unpack(&ups)).map(|(gate, up)| gate.get() * up);
        kernel.at(kernel.row(OUTPUT, row), column).store(bytes, &kernel.pack(products));
    });
}

/// Adds the parameters of [`entry`].
pub fn add_indices(parameters: KernelParameters) -> KernelParameters {
    parameters.pointer(INDICES, operand(operands::INDICES)).int(ENTRIES, call::ENTRIES)
}

/// A row's id or position, and whether the table has it. Without its sign, a negative one is too large.
pub fn entry(row: Reg<u32>) -> (Reg<u32>, Reg<bool>) {
    let index = GlobalAddress::new(INDICES.load()).plus_product(row, 4).load(4)[0];
    (index, index.lt(ENTRIES.load()))
}

pub fn embedding(kernel: Kernel) {
    with_cell(|row, cell| {
        comment("copy the row that the id names");
        let ((id, exists), column, bytes) = (entry(row), cell * kernel.vector, kernel.vector_bytes());
        let words = kernel.at(kernel.row(INPUT, id), column).load_if(exists, bytes);
        kernel.at(kernel.row(OUTPUT, row), column).store(bytes, &words);
    });
}
