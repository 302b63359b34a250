//! The kernel that writes the offsets and masks of a precomputed convolution.

use kernelpack::{
    TensorLayout,
    format::{Memory, Pointer, Value, conv as call},
};

use crate::{
    launch::{
        draft::{constant, of},
        geometry::{Geometry, OUTPUT_PIXELS},
        parameters::KernelParameters,
        work::Streaming,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, RecipeBuilder, Task},
    },
    ptx::{self, Axis, Bounds, GlobalAddress, Param, Ptx, comment},
    tiled::loader::{
        gather::{ENTRY_BYTES, TABLES},
        window::{OffsetAndMask, Window},
    },
};

const THREADS: u32 = 128;
const TERM_ENTRIES: Param<u32> = Param::new("term_entries");
/// The terms that share an entry, since they are copied as one vector.
const VECTOR: Param<u32> = Param::new("vector");

fn parameters(tables: [Pointer; 2], term_entries: Value, vector: u32) -> KernelParameters {
    let own = KernelParameters::default().pointer(TABLES[0], tables[0]).pointer(TABLES[1], tables[1]);
    Geometry::default().add_to(own.int(TERM_ENTRIES, term_entries).int(VECTOR, constant(vector)))
}

/// Prepares the tables for `k` terms, and returns where they will be.
pub(super) fn add(recipe: &mut RecipeBuilder, layout: TensorLayout, k: Value, vector: u32) -> [Pointer; 2] {
    let draft = &mut recipe.draft;
    let entries = [call::OUTPUT_PIXELS.into(), draft.value(k / constant(vector))];
    let tables = entries.map(|entries| draft.reserve(Memory::Prepared, entries * constant(ENTRY_BYTES)));
    let blocks = draft.value(of(entries[0]).greater(entries[1]).ceil_div(constant(THREADS)));
    let bytes = (entries[0] + entries[1]) * constant(ENTRY_BYTES);
    let work = Streaming {
        blocks: of(blocks),
        threads: of(constant(THREADS)),
        registers: of(24),
        instructions: of(220),
        round_trips: of(0),
        unique_bytes: bytes.clone(),
        sector_bytes: bytes,
    };
    recipe.prepare(Task {
        kernel: KernelId::GatherTables(layout),
        grid: [blocks, constant(1)],
        block: [THREADS, 1].map(constant),
        shared_bytes: constant(0),
        attributes: Vec::new(),
        parameters: parameters(tables, entries[1], vector),
        formula: Some(Formula::Streaming(work.into())),
    });
    tables
}

pub(crate) fn generate(layout: TensorLayout) -> Ptx {
    let parameters = parameters(Default::default(), Value::default(), 1).declarations;
    ptx::kernel(format!("conv_tables_{layout}"), parameters, Bounds { threads: THREADS, blocks: 1 }, || {
        let window = Window { channels_last: layout == TensorLayout::Nhwc, phase: None };
        let index = ptx::block_index(Axis::X).mul_add(THREADS, ptx::thread_index(Axis::X));
        let store = |table: Param<u64>, OffsetAndMask { offset, mask }| {
            GlobalAddress::new(index.wide_mul_add(ENTRY_BYTES, table.load()))
                .store(ENTRY_BYTES, &[offset, mask]);
        };
        comment("a pixel's entry");
        ptx::when(index.lt(OUTPUT_PIXELS.load()), || store(TABLES[0], window.pixels(&[index])[0]));
        comment("a term's entry");
        ptx::when(index.lt(TERM_ENTRIES.load()), || {
            store(TABLES[1], window.term(index * VECTOR.load()).offset_and_mask())
        });
    })
}
