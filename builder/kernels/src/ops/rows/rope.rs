//! Rotary embedding. A thread has two vectors of one head, which hold whole pairs: the same place in each half of the
//! rotated part, or else neighbours.

use kernelpack::format::{Expr, operands, rows as call};

use super::{INPUT, Kernel, OUTPUT, cells};
use crate::{
    launch::{
        divisor::Divisor,
        draft::{Draft, constant, of, operand},
        parameters::KernelParameters,
    },
    ptx::{self, GlobalAddress, Mut, Param, Reg, Scalar, comment, predicated},
};

const TABLES: [Param<u64>; 2] = [Param::new("cos"), Param::new("sin")];
const KEY_CACHE: Param<u64> = Param::new("key_cache");
const VALUE_CACHE: Param<u64> = Param::new("value_cache");
const PAGE_TABLE: Param<u64> = Param::new("page_table");
const DIM: Param<u32> = Param::new("dim");
const PAIRS: Param<u32> = Param::new("pairs");
const IS_INTERLEAVED: Param<u32> = Param::new("is_interleaved");
const HAS_WIDE_TABLES: Param<u32> = Param::new("has_wide_tables");
const HEADS: Param<u32> = Param::new("heads");
const KV_HEADS: Param<u32> = Param::new("kv_heads");
const CACHE_PAGES: Param<u32> = Param::new("cache_pages");
const SEQUENCE_PAGES: Param<u32> = Param::new("sequence_pages");
const HEAD_CELLS: Divisor = Divisor::new("head_cells");
const SEQUENCE_TOKENS: Divisor = Divisor::new("sequence_tokens");
const PAGE_SLOTS: Divisor = Divisor::new("page_slots");

/// Those of the queries, the keys and the values.
pub fn heads() -> Expr {
    call::KV_HEADS * 2 + call::HEADS
}

pub fn head_cells(kernel: Kernel) -> Expr {
    of(call::COLUMNS).ceil_div(constant(2 * kernel.vector))
}

pub fn add_to(kernel: Kernel, draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    cells::add_indices(parameters)
        .pointer(TABLES[0], operand(operands::COS))
        .pointer(TABLES[1], operand(operands::SIN))
        .pointer(KEY_CACHE, operand(operands::KEY_CACHE))
        .pointer(VALUE_CACHE, operand(operands::VALUE_CACHE))
        .pointer(PAGE_TABLE, operand(operands::PAGE_TABLE))
        .ints([DIM, PAIRS], [call::COLUMNS, call::PAIRS])
        .ints([IS_INTERLEAVED, HAS_WIDE_TABLES], [call::IS_INTERLEAVED, call::HAS_WIDE_TABLES])
        .ints([HEADS, KV_HEADS, CACHE_PAGES], [call::HEADS, call::KV_HEADS, call::CACHE_PAGES])
        .int(SEQUENCE_PAGES, draft.argument(of(call::TABLE_PAGES).greater(1)))
        .divisor(draft, HEAD_CELLS, head_cells(kernel))
        .divisor(draft, SEQUENCE_TOKENS, call::SEQUENCE_TOKENS)
        .divisor(draft, PAGE_SLOTS, call::PAGE_SLOTS)
}

pub fn body(kernel: Kernel) {
    cells::with_cell(|token, cell| {
        comment("find this thread's two vectors, and load them");
        let (Kernel { vector, dtype, .. }, bytes) = (kernel, kernel.vector_bytes());
        let ((head, in_head), dim, pairs) = (HEAD_CELLS.div_rem(cell), DIM.load(), PAIRS.load());
        let (pair, first_value) = (in_head * vector, HEADS.load() + KV_HEADS.load());
        let (is_value, is_interleaved) = (head.ge(first_value), IS_INTERLEAVED.load().ne(0));
        let turns = pair.lt(pairs) & !is_value;
        let is_apart = turns & !is_interleaved;
        let first = is_apart.select(pair, pair * 2);
        let columns = [first, first + is_apart.select(pairs, vector)];
        let exist = columns.map(|column| column.lt(dim));
        let (source, words) =
            (kernel.at(kernel.row(INPUT, token), head * dim), [(); 2].map(|()| ptx::zeros(bytes)));
        (0..2).for_each(|i| kernel.at(source, columns[i]).reload_if(exist[i], bytes, &words[i]));
        let (position, is_known) = cells::entry(token);

        comment("find their place in the output or in a cache");
        let (target, is_stored) =
            (Mut::new(kernel.at(kernel.row(OUTPUT, token), head * dim).bits()), Mut::new(true));
        ptx::when(head.ge(HEADS.load()), || {
            let (slot, exists) = slot(token, position, is_known);
            let (cache, first_head) = (
                is_value.select(VALUE_CACHE.load(), KEY_CACHE.load()),
                is_value.select(first_value, HEADS.load()),
            );
            let element = slot.mul_add((KV_HEADS.load() * dim).widen(), ((head - first_head) * dim).widen());
            target.set(GlobalAddress::of_element(cache, element, dtype).bits());
            is_stored.set(exists);
        });

        comment("rotate");
        ptx::when(turns & is_known, || {
            let turn = |width: Reg<u32>, columns: &[Reg<u32>]| {
                let angles = TABLES.map(|table| {
                    let load = |column: &Reg<u32>| {
                        let angle = position.wide_mul_add(width, column.widen());
                        f32::from_words(
                            &GlobalAddress::of_element(table.load(), angle, f32::DTYPE).load(4 * vector),
                        )
                    };
                    Vec::from_iter(columns.iter().flat_map(load))
                });
                let apart = || rotate(kernel, &words, &angles, |i, n| [i, i + n]);
                let neighbours = || rotate(kernel, &words, &angles, |i, _| [2 * i, 2 * i + 1]);
                // Two single elements are one pair either way.
                if vector == 1 { apart() } else { ptx::either(is_interleaved, neighbours, apart) }
            };
            ptx::either(HAS_WIDE_TABLES.load().ne(0), || turn(pairs * 2, &columns), || turn(pairs, &[pair]));
        });

        comment("store");
        predicated(!is_known, || words.iter().flatten().for_each(|word| word.set(0)));
        for i in 0..2 {
            let target = kernel.at(GlobalAddress::new(target.get()), columns[i]);
            predicated(is_stored.get() & exist[i], || target.store(bytes, &Mut::all(&words[i])));
        }
    });
}

/// A token's slot among all of a cache's, and whether there is one.
fn slot(token: Reg<u32>, position: Reg<u32>, is_known: Reg<bool>) -> (Reg<u64>, Reg<bool>) {
    let ((sequence, _), (own_page, slot)) = (SEQUENCE_TOKENS.div_rem(token), PAGE_SLOTS.div_rem(position));
    let (table, pages, slots) = (PAGE_TABLE.load(), SEQUENCE_PAGES.load(), PAGE_SLOTS.load());
    let (is_listed, page) = (is_known & own_page.lt(pages) & slot.lt(slots), Mut::new(sequence));
    let entry = GlobalAddress::new(table) + sequence.wide_mul_add(pages, own_page.widen()) * 4;
    entry.reload_if(is_listed & table.ne(0), 4, &[page]);
    (page.get().wide_mul_add(slots, slot.widen()), is_listed & page.get().lt(CACHE_PAGES.load()))
}

/// `places` says where pair `i` of `n` is among the values of both vectors. There is an angle for each pair, or for each value.
fn rotate(
    kernel: Kernel,
    words: &[Vec<Mut<u32>>; 2],
    [cos, sin]: &[Vec<Reg<f32>>; 2],
    places: fn(usize, usize) -> [usize; 2],
) {
    let mut values = Vec::from_iter(words.iter().flat_map(|words| kernel.unpack(&Mut::all(words))));
    let pairs = kernel.vector as usize;
    for pair in 0..pairs {
        let [first, second] = places(pair, pairs);
        let (a, b) = (values[first], values[second]);
        let [i, j] = if cos.len() == pairs { [pair; 2] } else { [first, second] };
        (values[first], values[second]) = (a * cos[i] - b * sin[i], a.mul_add(sin[j], b * cos[j]));
    }
    for (words, values) in words.iter().zip(values.chunks(pairs)) {
        Mut::set_all(words, kernel.pack(values.iter().copied()));
    }
}
