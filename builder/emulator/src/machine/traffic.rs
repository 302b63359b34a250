//! Counts the bank conflicts and the sectors of one instruction of one warp.

use crate::Counts;
use crate::lanes::{Lanes, WARP, each};

const BANK_BYTES: u32 = 4;
const PASS_BYTES: u32 = 128;
const SECTOR_BYTES: u64 = 32;

impl Counts {
    /// Shared memory serves 128 bytes in a pass: a whole warp of words, half a warp of 8-byte accesses, or a
    /// quarter of 16-byte ones. Lanes of one pass conflict when they want different words of a bank.
    pub(crate) fn add_shared(&mut self, addresses: &[u32; WARP], lanes: Lanes, bytes: u32) {
        let unit = bytes.max(BANK_BYTES).trailing_zeros();
        let width = PASS_BYTES >> unit;
        for pass in 0..WARP as u32 / width {
            let lanes = lanes & u32::MAX >> (32 - width) << (pass * width);
            let (mut wanted, mut clash) = ([0; WARP], false);
            for lane in each(lanes) {
                let word = addresses[lane] >> unit;
                let earlier = std::mem::replace(&mut wanted[(word & (width - 1)) as usize % WARP], word);
                // No address is 0, since shared memory starts above it.
                clash |= earlier != 0 && earlier != word;
            }
            self.shared_requests += u64::from(lanes != 0);
            if clash {
                self.bank_conflicts +=
                    deepest_bank(each(lanes).map(|lane| addresses[lane] >> unit), width) - 1;
            }
        }
    }

    /// Counts accesses, each an address and a size, that do not cross a sector. It reorders them.
    pub(crate) fn add_global(&mut self, accesses: &mut [(u64, u32)]) {
        accesses.sort_unstable();
        let mut previous = u64::MAX;
        for &(address, bytes) in accesses.iter() {
            self.global_sectors += u64::from(address / SECTOR_BYTES != previous / SECTOR_BYTES);
            self.global_bytes += if address == previous { 0 } else { bytes.into() };
            previous = address;
        }
    }

    /// Counts one contiguous run of a bulk copy.
    pub(crate) fn add_global_run(&mut self, address: u64, bytes: u64) {
        self.global_sectors += (address + bytes).div_ceil(SECTOR_BYTES) - address / SECTOR_BYTES;
        self.global_bytes += bytes;
    }
}

/// The most distinct words that fall in one bank.
fn deepest_bank(words: impl Iterator<Item = u32>, banks: u32) -> u64 {
    let (mut seen, mut count, mut depths) = ([0; WARP], 0, [0; WARP]);
    for word in words {
        if !seen[..count].contains(&word) {
            seen[count] = word;
            count += 1;
            depths[(word % banks) as usize] += 1;
        }
    }
    depths.into_iter().max().unwrap_or(1)
}
