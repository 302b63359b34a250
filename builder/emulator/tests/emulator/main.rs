//! The emulator through its public interface.

mod blocks;
mod case;
mod clusters;
mod corpus;
mod counters;
mod hazards;
mod instructions;
mod language;
mod limits;
mod mutations;
mod snippet;
mod tensor_memory;
mod tensors;
mod unwritten;

use kernelpack_emulator::Gpu;

const H100: Gpu =
    Gpu { capability: (9, 0), multiprocessors: 132, shared_bytes_per_block: 232_448, memory_bytes: 80 << 30 };
const B200: Gpu = Gpu { capability: (10, 0), multiprocessors: 148, ..H100 };
