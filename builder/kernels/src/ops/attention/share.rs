//! A block's share of the problem: its rows, and the keys that they see.
//!
//! Every length and offset from the device is clamped here, before it can become an address.

use super::{kernel::Kernel, parameters::*};
use crate::ptx::{self, Axis, GlobalAddress, Mut, Param, Reg, SharedAddress, comment};

/// A thread's place among those that multiply.
#[derive(Clone, Copy)]
pub struct ThreadCoords {
    pub thread: Reg<u32>,
    pub lane: Reg<u32>,
    /// Its warp's place along the keys.
    pub key_warp: Reg<u32>,
    /// Where its warp starts in the block's tile.
    pub first_row: Reg<u32>,
    pub first_key: Reg<u32>,
}

impl ThreadCoords {
    pub fn new(kernel: &Kernel) -> Self {
        let (thread, [rows, keys], [row_warps, key_warps]) =
            (ptx::thread_index(Axis::X), kernel.warp_tile(), kernel.warps);
        let warp = ptx::warp_uniform(thread) / 32;
        let key_warp = if key_warps > 1 { warp / row_warps } else { Reg::new(0) };
        Self {
            thread,
            lane: thread % 32,
            key_warp,
            first_row: warp % row_warps * rows,
            first_key: key_warp * keys,
        }
    }
}

/// Keys of a sequence, from `start` up to `end`.
#[derive(Clone, Copy)]
pub struct Keys {
    pub start: Reg<i32>,
    pub end: Reg<i32>,
}

impl Keys {
    /// Those among the others, as a range that does not run backwards.
    pub fn within(self, others: Self) -> Self {
        let start = self.start.max(others.start);
        Self { start, end: self.end.min(others.end).max(start) }
    }

    /// Whether the key at each distance from `first` is one of these.
    pub fn contain_from(self, first: Reg<i32>) -> impl Fn(u32) -> Reg<bool> {
        let [from, count] = [first, self.end].map(|key| (key - self.start).bits_as::<u32>());
        move |distance| (from + distance).lt(count)
    }
}

/// The two ways through a tile of keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TileKind {
    /// The common case, in straight-line code: no mask, no rescaling, and no page table.
    Interior,
    /// Any tile.
    Edge,
}

/// The same in every thread of a block.
#[derive(Clone, Copy)]
pub struct Share {
    pub sequence: Reg<u32>,
    pub kv_head: Reg<u32>,
    /// Where the sequence starts in packed tensors.
    pub first_query_token: Reg<u32>,
    pub first_key_token: Reg<u32>,
    /// Among the rows of the sequence and key head, in which the heads of a query are neighbours.
    first_row: Reg<u32>,
    /// Those of the tile that exist.
    pub rows: Reg<u32>,
    /// The own key of the sequence's first query.
    diagonal: Reg<i32>,
    /// Those that any of the rows sees, as far as they fall to this block.
    pub keys: Keys,
    /// Those among them that all rows see.
    pub common_keys: Keys,
}

impl Share {
    pub const PARKED_BYTES: u32 = 32;

    pub fn new(kernel: &Kernel) -> Self {
        comment("find the block's rows and keys");
        let (key_head, tile) = ROW_TILES.div_rem(ptx::block_index(Axis::X));
        let (sequence, kv_head) = KV_HEADS.div_rem(key_head);
        let (first_query_token, queries) = span(QUERY_OFFSETS, sequence, QUERIES, QUERY_TOKENS);
        let (first_key_token, keys) = span(KEY_OFFSETS, sequence, KEYS, KEY_TOKENS);
        let (lengths, length) = (KEY_LENGTHS.load(), Mut::new(keys));
        GlobalAddress::new(lengths).plus_product(sequence, 4).reload_if(lengths.ne(0), 4, &[length]);
        let length = length.get().bits_as::<i32>().max(0).min(keys.bits_as());

        // The last rows see most keys, and so go first.
        let first_row = (ROW_TILES.load() - tile - 1) * kernel.tile[0];
        let rows = (queries * GROUP.load()).saturating_sub(first_row).min(kernel.tile[0]);
        let diagonal = IS_FROM_START.load().ne(0).select(0, length - queries.bits_as::<i32>());
        let seen_by_row = |row| seen_by(diagonal, GROUP.div_rem(first_row + row).0);
        let (first, last) = (seen_by_row(Reg::new(0)), seen_by_row(rows.max(1) - 1));
        let any = Keys { start: first.start, end: last.end }.within(Keys { start: Reg::new(0), end: length });
        let keys = own_part(any, kernel.tile[1]);
        let common_keys = Keys { start: last.start, end: first.end }.within(keys);
        Self {
            sequence,
            kv_head,
            first_query_token,
            first_key_token,
            first_row,
            rows,
            diagonal,
            keys,
            common_keys,
        }
    }

    /// Leaves it in shared memory, and returns what brings it back after a barrier. So it takes none of the
    /// interior loop's registers, and the assembler works out nothing for the edges in front of that loop.
    pub fn park(self, kernel: &Kernel, thread: Reg<u32>) -> impl Fn() -> Self + use<> {
        let place = kernel.parks_share().then(|| SharedAddress::start() + kernel.tiles_end());
        if let Some(place) = place {
            let Self { sequence, kv_head, first_query_token, first_row, rows, diagonal, keys, .. } = self;
            let [diagonal, start, end] = [diagonal, keys.start, keys.end].map(Reg::bits_as);
            let words = [sequence, kv_head, first_query_token, first_row, rows, diagonal, start, end];
            ptx::predicated(thread.eq(0), || place.store(Self::PARKED_BYTES, &words));
        }
        move || {
            let Some(words) = place.map(|place| place.load(Self::PARKED_BYTES)) else { return self };
            let [sequence, kv_head, first_query_token, first_row, rows] =
                std::array::from_fn(|index| words[index]);
            let [diagonal, start, end] = [5, 6, 7].map(|index| words[index].bits_as());
            Self {
                sequence,
                kv_head,
                first_query_token,
                first_row,
                rows,
                diagonal,
                keys: Keys { start, end },
                ..self
            }
        }
    }

    /// The query and the head of one of the tile's rows.
    pub fn locate(&self, row: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
        let (query, member) = GROUP.div_rem(self.first_row + row);
        (query, self.kv_head.mul_add(GROUP.load(), member))
    }

    /// Where a row starts in Q, or in the output.
    pub fn row_in(&self, tensor: Tensor, kernel: &Kernel, row: Reg<u32>) -> GlobalAddress {
        let (query, head) = self.locate(row);
        tensor.head(kernel.dtype.bytes(), [self.sequence, self.first_query_token + query, head])
    }

    /// Those of the block's keys that a query sees.
    pub fn keys_of(&self, query: Reg<u32>) -> Keys {
        seen_by(self.diagonal, query).within(self.keys)
    }

    /// Where the first tile starts. It ends with the block's keys, so only the last tile is ragged: it starts
    /// before them, where there are real keys or none at all, and never where a cache is still unwritten.
    pub fn first_tile(&self, kernel: &Kernel) -> Reg<i32> {
        self.keys.end - kernel.tile[1] as i32
    }

    /// Whether the tile that starts at a key has any of the block's.
    pub fn has_tile(&self, kernel: &Kernel, first_key: Reg<i32>) -> Reg<bool> {
        first_key.gt(self.keys.start - kernel.tile[1] as i32)
    }

    /// Whether every row sees all of that tile.
    pub fn is_common(&self, kernel: &Kernel, first_key: Reg<i32>) -> Reg<bool> {
        first_key.ge(self.common_keys.start) & self.common_keys.end.ge(first_key + kernel.tile[1] as i32)
    }
}

/// What causality and the window leave to a query, whether or not those keys exist.
fn seen_by(diagonal: Reg<i32>, query: Reg<u32>) -> Keys {
    let own = diagonal + query.bits_as::<i32>();
    Keys { start: own + 1 - WINDOW.load().bits_as::<i32>(), end: own + REACH.load().bits_as::<i32>() }
}

/// This block's part of some keys. Parts are whole tiles, counted from the end.
fn own_part(all: Keys, tile: u32) -> Keys {
    let tiles = (all.end - all.start).bits_as::<u32>().div_ceil(tile);
    let length = SPLITS.div_rem(tiles + SPLITS.load() - 1).0 * tile;
    let end = all.end - (length * ptx::block_index(Axis::Y)).bits_as::<i32>();
    Keys { start: end - length.bits_as::<i32>(), end }.within(all)
}

/// Where a sequence starts in a packed tensor of so many `tokens`, and its length. Without offsets, it has the `most`.
fn span(
    offsets: Param<u64>,
    sequence: Reg<u32>,
    most: Param<u32>,
    tokens: Param<u32>,
) -> (Reg<u32>, Reg<u32>) {
    let (offsets, start, length) = (offsets.load(), Mut::new(0), Mut::new(most.load()));
    ptx::when(offsets.ne(0), || {
        let own = GlobalAddress::new(offsets).plus_product(sequence, 4);
        let clamped =
            |bytes: u32| (own + bytes).load(4)[0].bits_as::<i32>().max(0).bits_as::<u32>().min(tokens.load());
        start.set(clamped(0));
        length.set(clamped(4).saturating_sub(start.get()).min(length));
    });
    (start.get(), length.get())
}
