//! A block's shared memory.

use crate::FaultKind;
use crate::error::Outcome;

/// The first address. It suits every swizzle, and fails a kernel that takes its shared memory to start at 0.
pub const SHARED_START: u32 = 1024;

/// Sixteen aligned bytes: the most that a lane accesses at once, and the unit that swizzles move.
pub type Chunk = [u32; 4];

pub struct Shared {
    chunks: Vec<Chunk>,
    end: u32,
}

impl Shared {
    pub fn new(bytes: u32) -> Self {
        let end = SHARED_START + bytes;
        Self { chunks: vec![[!0; 4]; end.div_ceil(16) as usize], end }
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn poison(&mut self) {
        self.chunks.fill([!0; 4]);
    }

    /// Checks bounds and alignment; `align` is a power of two.
    #[inline(always)]
    pub fn check(&self, lane: usize, address: u64, bytes: u32, align: u32) -> Outcome<u32> {
        if address < SHARED_START.into() || address.saturating_add(bytes.into()) > self.end.into() {
            let (offset, size) = (address.wrapping_sub(SHARED_START.into()) as i64, self.end - SHARED_START);
            let message = format!("{bytes} bytes at offset {offset} of {size} bytes of shared memory");
            return Err(FaultKind::OutOfBounds.at(lane, address, message));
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

    /// The chunk that holds an address.
    #[inline(always)]
    pub fn chunk(&self, address: u32) -> &Chunk {
        &self.chunks[address as usize / 16]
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

    /// The word that holds an address.
    #[inline(always)]
    pub fn word(&self, address: u32) -> u32 {
        self.chunks.as_flattened()[address as usize / 4]
    }

    /// Stores the first `bytes` of `data` at an aligned address, and returns what the chunk held.
    #[inline(always)]
    pub fn store(&mut self, address: u32, bytes: u32, data: Chunk) -> Chunk {
        let chunk = &mut self.chunks[address as usize / 16];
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
