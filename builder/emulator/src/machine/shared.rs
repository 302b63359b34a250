//! The shared memory of a cluster's blocks.

use crate::FaultKind;
use crate::error::Outcome;

/// The first address. It suits every swizzle, and fails a kernel that takes its shared memory to start at 0.
pub const SHARED_START: u32 = 1024;

/// Sixteen aligned bytes: the most that a lane accesses at once, and the unit that swizzles move.
pub type Chunk = [u32; 4];

/// An address carries its block's rank from this bit up, as on a GPU. Compilers rely on that.
const RANK_SHIFT: u32 = 24;

#[inline(always)]
pub fn rank_of(address: u32) -> usize {
    (address >> RANK_SHIFT) as usize
}

/// The same place in the block of this rank.
#[inline(always)]
pub fn in_block(address: u32, rank: usize) -> u32 {
    address % (1 << RANK_SHIFT) + ((rank as u32) << RANK_SHIFT)
}

/// Numbers the chunks of all blocks.
#[inline(always)]
pub fn chunk_index(address: u32, chunks_per_block: usize) -> usize {
    rank_of(address) * chunks_per_block + in_block(address, 0) as usize / 16
}

pub struct Shared {
    chunks: Vec<Chunk>,
    pub chunks_per_block: usize,
    ranks: usize,
    /// Of one block.
    bytes: u32,
}

impl Shared {
    pub fn new(bytes: u32, ranks: usize) -> Self {
        let chunks_per_block = (SHARED_START + bytes).div_ceil(16) as usize;
        Self { chunks: vec![[!0; 4]; chunks_per_block * ranks], chunks_per_block, ranks, bytes }
    }

    pub fn poison(&mut self) {
        self.chunks.fill([!0; 4]);
    }

    /// The block that an address of the cluster is in, or the nearest to it.
    pub fn owner(&self, address: u64) -> usize {
        (address >> RANK_SHIFT).min(self.ranks as u64 - 1) as usize
    }

    /// Checks that an access is aligned, and inside the block of this rank. `align` is a power of two.
    #[inline(always)]
    pub fn check(&self, rank: usize, lane: usize, address: u64, bytes: u32, align: u32) -> Outcome<u32> {
        let offset = address.wrapping_sub(in_block(SHARED_START, rank).into());
        if offset.saturating_add(bytes.into()) > self.bytes.into() {
            return Err(FaultKind::OutOfBounds.at(lane, address, self.describe(rank, address, bytes)));
        }
        if address as u32 & (align - 1) != 0 {
            return Err(FaultKind::Misaligned.at(
                lane,
                address,
                format!("this shared access needs a multiple of {align}"),
            ));
        }
        Ok(address as u32)
    }

    #[cold]
    fn describe(&self, rank: usize, address: u64, bytes: u32) -> String {
        let (offset, owner) =
            (address.wrapping_sub(in_block(SHARED_START, rank).into()) as i64, self.owner(address));
        if owner == rank {
            format!("{bytes} bytes at offset {offset} of {} bytes of shared memory", self.bytes)
        } else {
            format!("this has to be in the shared memory of the block of rank {rank}, not {owner}")
        }
    }

    /// The chunk that holds an address.
    #[inline(always)]
    pub fn chunk(&self, address: u32) -> &Chunk {
        &self.chunks[chunk_index(address, self.chunks_per_block)]
    }

    /// Eight chunks in a row, which is how a warp holds an 8 x 16-byte matrix.
    #[inline(always)]
    pub fn matrix(&self, addresses: &[u32; 8]) -> super::Row {
        let mut matrix = [0; 32];
        matrix
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(addresses)
            .for_each(|(row, &address)| *row = *self.chunk(address));
        matrix
    }

    /// Stores the first `bytes` of `data` at an aligned address, and returns what the chunk held.
    #[inline(always)]
    pub fn store(&mut self, address: u32, bytes: u32, data: Chunk) -> Chunk {
        let chunk = &mut self.chunks[chunk_index(address, self.chunks_per_block)];
        let (before, word) = (*chunk, address as usize / 4 % 4);
        match bytes {
            16 => *chunk = data,
            8 => chunk[word & 2..][..2].copy_from_slice(&data[..2]),
            _ => {
                let shift = address % 4 * 8;
                let mask = u32::MAX >> (32 - 8 * bytes) << shift;
                chunk[word] = chunk[word] & !mask | data[0] << shift & mask;
            }
        }
        before
    }
}
