//! The description of a rotary position embedding.

use super::{INPUT, Matrix, OUTPUT, Rows, require_indices, signatures, variables::*};
use crate::{
    error::Result,
    problem::{Call, MAX_OPERANDS, Problem, check, operands, size},
    types::DType,
};

/// Rotary position embedding, in `f16`, `bf16` or `f32`: turns each pair `(a, b)` of a head's values into
/// `(a cos - b sin, a sin + b cos)`, by that pair's angle at the token's position.
///
/// The cosines and the sines are two `f32` tables, and the positions are an `i32` for each token, on the device. Values
/// behind the pairs are copied. A token whose position is not in the tables gives zeros, and is not cached.
///
/// ```
/// use kernelpack::{DType, Rope};
///
/// // One new token in each of 8 sequences, from a fused QKV buffer with 32 + 8 + 8 heads.
/// let rope = Rope::new(DType::Bf16, [8, 1, 32, 128], [8192, 64]).cache(8, 4096);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rope {
    /// A row for each token of the batch, and the columns of one head.
    rows: Rows,
    batch: u64,
    tokens: u64,
    heads: u64,
    positions: u64,
    pairs: u64,
    is_interleaved: bool,
    has_wide_tables: bool,
    cache: Option<Cache>,
}

/// One without a page table has a page for each sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cache {
    heads: u64,
    pages: u64,
    slots: u64,
    table_pages: Option<u64>,
}

impl Rope {
    /// For an input and an output of shape `[batch, tokens, heads, dim]`, and tables of shape `[positions, pairs]`.
    /// Value `i` of a head is paired with value `i + pairs`, as in Llama's checkpoints on Hugging Face.
    pub const fn new(dtype: DType, [batch, tokens, heads, dim]: [usize; 4], tables: [usize; 2]) -> Self {
        let [positions, pairs] = tables;
        Self {
            rows: Rows::new(dtype, batch.saturating_mul(tokens), dim),
            batch: batch as u64,
            tokens: tokens as u64,
            heads: heads as u64,
            positions: positions as u64,
            pairs: pairs as u64,
            is_interleaved: false,
            has_wide_tables: false,
            cache: None,
        }
    }

    /// Pairs value `2i` with value `2i + 1` instead, as GPT-J does.
    pub const fn interleaved(self, is_interleaved: bool) -> Self {
        Self { is_interleaved, ..self }
    }

    /// Takes tables of shape `[positions, 2 * pairs]`, as PyTorch's models keep them. Each value of a head then has the
    /// cosine and the sine in its own column, whether or not its partner's are the same.
    pub const fn wide_tables(self, has_wide_tables: bool) -> Self {
        Self { has_wide_tables, ..self }
    }

    /// Elements from one token to the next. By default tokens have no gaps.
    pub const fn token_strides(self, input: usize, output: usize) -> Self {
        Self { rows: self.rows.strided(input, output), ..self }
    }

    /// Takes a fused QKV buffer, in which each token's queries are followed by `kv_heads` keys and as many values.
    /// The rotated queries go to the output. The rotated keys and the plain values go to the token's position in two
    /// caches of shape `[batch, capacity, kv_heads, dim]`, unless that lies outside them.
    pub const fn cache(self, kv_heads: usize, capacity: usize) -> Self {
        let cache =
            Cache { heads: kv_heads as u64, pages: self.batch, slots: capacity as u64, table_pages: None };
        Self { cache: Some(cache), ..self }
    }

    /// The same for caches of shape `[pages, slots, kv_heads, dim]`, with an `i32` page table of shape
    /// `[batch, table_pages]`. A position past the table, or in a page that the caches lack, is not cached.
    pub const fn paged_cache(self, kv_heads: usize, [pages, slots]: [usize; 2], table_pages: usize) -> Self {
        let (heads, table_pages) = (kv_heads as u64, Some(table_pages as u64));
        Self { cache: Some(Cache { heads, pages: pages as u64, slots: slots as u64, table_pages }), ..self }
    }

    alignment_method!();

    fn lower_cache(&self, call: &mut Call, Cache { heads, pages, slots, table_pages }: Cache) -> Result<()> {
        check(heads > 0, "the number of key heads", heads, "at least 1")?;
        call.set(KV_HEADS, heads);
        call.set(CACHE_PAGES, size("the number of pages", pages)?);
        call.set(PAGE_SLOTS, size("the capacity of a sequence or a page", slots)?);
        let Rows { dtype, columns, address, .. } = self.rows;
        for place in [operands::KEY_CACHE, operands::VALUE_CACHE] {
            call.require(place, dtype, [pages * slots, heads, columns], address)?;
        }
        let Some(table_pages) = table_pages else { return Ok(()) };
        check(table_pages > 0, "the number of a sequence's pages", table_pages, "at least 1")?;
        call.set(TABLE_PAGES, size("the number of a sequence's pages", table_pages)?);
        require_indices(call, operands::PAGE_TABLE, self.batch.saturating_mul(table_pages))
    }
}

// SAFETY: `lower` requires of each buffer all that the problem touches, and the kernels check each position and page.
unsafe impl Problem for Rope {
    fn at(self, addresses: &[u64; MAX_OPERANDS]) -> Self {
        Self { rows: self.rows.at(addresses), ..self }
    }

    fn lower(&self, call: &mut Call) -> Result<()> {
        let Self { ref rows, heads, positions, pairs, .. } = *self;
        rows.begin(call, &ROPE_SCHEMA, signatures!("rope"))?;
        check(pairs <= rows.columns / 2, "the number of pairs", pairs, "at most half of a head's size")?;
        rows.align_to(call, pairs);
        call.set(HEADS, size("the number of heads", heads)?);
        call.set(SEQUENCE_TOKENS, size("the number of tokens", self.tokens)?);
        call.set(ENTRIES, size("the number of positions", positions)?);
        call.set(PAIRS, pairs);
        call.set(IS_INTERLEAVED, self.is_interleaved.into());
        if self.has_wide_tables {
            call.set(HAS_WIDE_TABLES, 1);
            call.needs_revision(WIDE_TABLES_REVISION);
        }

        let kv_heads = size("the number of key heads", self.cache.map_or(0, |cache| cache.heads))?;
        let width = size("the number of a token's values", (heads + 2 * kv_heads) * rows.columns)?;
        let input = Matrix(INPUT.0, INPUT.1, "the token stride of the input");
        rows.require_matrix(call, input, [rows.rows, width], rows.input)?;
        let output = Matrix(OUTPUT.0, OUTPUT.1, "the token stride of the output");
        rows.require_matrix(call, output, [rows.rows, heads * rows.columns], rows.output)?;
        require_indices(call, operands::INDICES, rows.rows)?;
        let angles = [positions, pairs, if self.has_wide_tables { 2 } else { 1 }];
        for place in [operands::COS, operands::SIN] {
            call.require(place, DType::F32, angles, rows.address)?;
        }
        self.cache.map_or(Ok(()), |cache| self.lower_cache(call, cache))
    }
}
