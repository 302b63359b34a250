//! Rotary position embedding.

use kernelpack::{DType, Rope, TensorLayout::Nchw, format::rows::ROPE_SCHEMA};
use pyo3::prelude::*;

use super::{Object, require_float};
use crate::{
    call::{Call, Operand, place},
    error::{Result, raise},
    plans::Recent,
};

thread_local!(static PLANS: Recent<Rope> = Recent::default());

/// Turns each pair `(a, b)` of a head's values into `(a cos - b sin, a sin + b cos)`, at its token's position.
///
/// `input` is `[batch, tokens, heads, dim]`, `cos` and `sin` are float32 `[positions, pairs]`, and `positions` is int32
/// `[batch, tokens]`. Value `i` is paired with `i + pairs`, or `2i` with `2i + 1` if they are `interleaved`. Values
/// behind the pairs are copied. A token whose position is not in the tables gives zeros, and is not cached.
/// `wide_tables` are `[positions, 2 * pairs]`, with a column for each rotated value.
///
/// With two caches of `[batch, capacity, kv_heads, dim]`, the input has query, key and value heads, in that order.
/// The result has the queries. The rotated keys and the plain values go to their positions in the caches. With an int32
/// `page_table` of `[batch, pages of a sequence]`, the caches are `[pages, page_size, kv_heads, dim]`.
#[pyfunction]
#[pyo3(signature = (
    input, cos, sin, positions, *, out = None, interleaved = false, wide_tables = false, key_cache = None,
    value_cache = None, page_table = None, stream = None,
))]
pub fn rope<'py>(
    input: &Object<'py>,
    cos: &Object,
    sin: &Object,
    positions: &Object,
    out: Option<&Object<'py>>,
    interleaved: bool,
    wide_tables: bool,
    key_cache: Option<&Object>,
    value_cache: Option<&Object>,
    page_table: Option<&Object>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let (input, positions) = (call.operand("input", input)?, call.operand("positions", positions)?);
    let (cos, sin, out) = (call.operand("cos", cos)?, call.operand("sin", sin)?, call.given_output(out)?);
    let (keys, values) = (call.optional("key_cache", key_cache)?, call.optional("value_cache", value_cache)?);
    let page_table = call.optional("page_table", page_table)?;

    let dtype = require_float(&input)?;
    let [batch, tokens, all_heads, dim] = input.require_axes("batch, tokens, heads, dim")?;
    positions.require_indices(&[batch, tokens])?;
    let tables = cos.require_axes::<2>("positions, pairs")?;
    [&cos, &sin].into_iter().try_for_each(|table| table.require_dense(DType::F32, &tables))?;
    let pairs = match tables[1] {
        columns if !wide_tables => columns,
        columns if columns % 2 == 0 => columns / 2,
        columns => raise!(PyValueError, "`cos` has {columns} columns, but a wide table has pairs of them"),
    };
    let [slabs, slots, kv_heads, _] = match (&keys, &values) {
        (Some(keys), Some(values)) => {
            let [pages, slots, kv_heads, _] = keys.require_axes("batch or pages, slots, kv_heads, dim")?;
            let shape = [if page_table.is_some() { pages } else { batch }, slots, kv_heads, dim];
            [keys, values].into_iter().try_for_each(|cache| cache.require_dense(dtype, &shape))?;
            shape
        }
        (None, None) if page_table.is_none() => [0; 4],
        _ => raise!(PyValueError, "a cache needs both `key_cache` and `value_cache`"),
    };
    let Some(heads) = all_heads.checked_sub(2 * kv_heads) else {
        raise!(PyValueError, "`input` has {all_heads} heads, but the two caches take {kv_heads} each");
    };

    let shape = [batch, tokens, heads, dim];
    let out = call.output(out, dtype, &shape, Nchw)?;
    let mut problem = Rope::new(dtype, shape, [tables[0], pairs])
        .interleaved(interleaved)
        .wide_tables(wide_tables)
        .token_strides(token_stride(&input)?, token_stride(&out.operand)?);
    if let Some(table) = &page_table {
        let [_, table_pages] = table.require_axes("batch, pages of a sequence")?;
        table.require_indices(&[batch, table_pages])?;
        problem = problem.paged_cache(kv_heads, [slabs, slots], table_pages);
    } else if keys.is_some() {
        problem = problem.cache(kv_heads, slots);
    }
    let [keys, values, page_table] = [&keys, &values, &page_table].map(Option::as_ref);
    let others = [Some(&input), Some(&cos), Some(&sin), Some(&positions), keys, values, page_table];
    call.launch(&PLANS, &problem, &place(&ROPE_SCHEMA, &out.operand, &others)?)?;
    call.finish(out)
}

/// Of an array of `[batch, tokens, heads, dim]`.
fn token_stride(Operand { name, view, .. }: &Operand) -> Result<usize> {
    let (tokens, values) = view.shape.split_at(2);
    match view.leading_dimension(tokens.iter().product(), values.iter().product()) {
        Some(stride) => Ok(stride),
        None => raise!(
            PyValueError,
            "`{name}` has {view}, but its tokens must be contiguous, evenly spaced and apart; make it contiguous"
        ),
    }
}
