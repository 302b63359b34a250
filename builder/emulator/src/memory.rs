//! Global memory: sparse, bounded to the byte, and shared by the blocks that run at once.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::error::{Error, require};

const PAGE_BYTES: u64 = 1 << 16;
/// Each allocation has 2^40 addresses to itself, so a stray index cannot land in a neighbour.
const REGION_BITS: u32 = 40;
const REGIONS_PER_DEVICE: u64 = 1 << 18;
/// Where an allocation starts in its region: aligned to no more than the driver promises, and just below
/// a multiple of 2^32, so that pointer arithmetic which drops a carry fails.
const START: u64 = (1 << 38) - 256;
const LARGEST_BYTES: u64 = 1 << 39;
/// Fresh memory is NaN in every floating-point type.
const POISON: u64 = !0;

/// Equal for the addresses of one allocation, and for no others.
pub fn region_of(address: u64) -> u64 {
    address >> REGION_BITS
}

struct Page {
    /// The eight bytes that repeat through the page until something is stored in it.
    background: u64,
    words: OnceLock<Box<[AtomicU32]>>,
}

impl Page {
    fn of(background: u64) -> Self {
        Self { background, words: OnceLock::new() }
    }

    #[inline]
    fn background_word(&self, index: usize) -> u32 {
        (self.background >> (index % 2 * 32)) as u32
    }
}

pub struct Allocation {
    start: u64,
    bytes: u64,
    pages: Box<[Page]>,
}

impl Allocation {
    #[inline]
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        bytes <= self.bytes && address.wrapping_sub(self.start) <= self.bytes - bytes
    }

    #[inline]
    fn page(&self, address: u64) -> (&Page, usize) {
        let offset = address - self.start;
        (&self.pages[(offset / PAGE_BYTES) as usize], (offset % PAGE_BYTES / 4) as usize)
    }

    /// The word that holds `address`, and those after it in its page.
    #[inline]
    fn words(&self, address: u64) -> &[AtomicU32] {
        let (page, index) = self.page(address);
        let count = self.bytes.min(PAGE_BYTES).div_ceil(4) as usize;
        &page.words.get_or_init(|| (0..count).map(|i| page.background_word(i).into()).collect())[index..]
    }

    /// Reads whole words of one page, starting with the one that holds `address`.
    #[inline]
    pub fn load_words(&self, address: u64, values: &mut [u32]) {
        let (page, index) = self.page(address);
        match page.words.get() {
            Some(words) => {
                values.iter_mut().zip(&words[index..]).for_each(|(v, word)| *v = word.load(Relaxed))
            }
            None => values.iter_mut().zip(index..).for_each(|(v, i)| *v = page.background_word(i)),
        }
    }

    /// Stores 1 or 2 aligned bytes, while another block may be storing the rest of the word.
    #[inline]
    fn store_narrow(&self, address: u64, bytes: u32, value: u32) {
        let shift = address % 4 * 8;
        let mask = ((1 << (8 * bytes)) - 1) << shift;
        self.words(address)[0].update(Relaxed, Relaxed, |word| word & !mask | value << shift & mask);
    }

    /// Stores the first 1, 2, 4, 8 or 16 bytes of `data` at an address aligned to that size.
    #[inline]
    pub fn store(&self, address: u64, bytes: u32, data: [u32; 4]) {
        if bytes < 4 {
            return self.store_narrow(address, bytes, data[0]);
        }
        let words = &self.words(address)[..bytes as usize / 4];
        words.iter().zip(data).for_each(|(word, value)| word.store(value, Relaxed));
    }

    pub fn read(&self, mut address: u64, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let mut word = [0];
            self.load_words(address, &mut word);
            let (word, skip) = (word[0].to_le_bytes(), address as usize % 4);
            let (now, later) = bytes.split_at_mut(bytes.len().min(4 - skip));
            match <&mut [u8; 4]>::try_from(&mut *now) {
                Ok(whole) => *whole = word,
                Err(_) => now.copy_from_slice(&word[skip..skip + now.len()]),
            }
            address += now.len() as u64;
            bytes = later;
        }
    }

    pub fn write(&self, mut address: u64, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            let step = match bytes.first_chunk() {
                Some(&word) if address.is_multiple_of(4) => {
                    self.words(address)[0].store(u32::from_le_bytes(word), Relaxed);
                    4
                }
                _ => {
                    self.store_narrow(address, 1, byte.into());
                    1
                }
            };
            address += step as u64;
            bytes = &bytes[step..];
        }
    }

    /// Repeats eight bytes, as they would lie at a multiple of 8. Whole pages take no memory.
    fn fill(&mut self, address: u64, bytes: u64, pattern: u64) {
        let (mut offset, end) = (address - self.start, address - self.start + bytes);
        while offset < end {
            let page_end = (offset / PAGE_BYTES * PAGE_BYTES + PAGE_BYTES).min(self.bytes);
            if offset.is_multiple_of(PAGE_BYTES) && page_end <= end {
                self.pages[(offset / PAGE_BYTES) as usize] = Page::of(pattern);
            } else {
                let part: Vec<u8> =
                    (offset..end.min(page_end)).map(|i| (pattern >> (i % 8 * 8)) as u8).collect();
                self.write(self.start + offset, &part);
            }
            offset = page_end;
        }
    }
}

pub struct Memory {
    regions: BTreeMap<u64, Allocation>,
    first_region: u64,
    /// Regions are used in turn, so a freed address stays invalid for a long time.
    turn: u64,
    pub free_bytes: u64,
}

impl Memory {
    pub fn new(bytes: u64, ordinal: u8) -> Self {
        let first_region = u64::from(ordinal % 32) * REGIONS_PER_DEVICE + 1;
        Self { regions: BTreeMap::new(), first_region, turn: 0, free_bytes: bytes }
    }

    pub fn alloc(&mut self, bytes: u64) -> Result<u64, Error> {
        if bytes > self.free_bytes.min(LARGEST_BYTES) || self.regions.len() as u64 == REGIONS_PER_DEVICE {
            return Err(Error::OutOfMemory { requested: bytes, free: self.free_bytes });
        }
        let region = loop {
            let region = self.first_region + self.turn % REGIONS_PER_DEVICE;
            self.turn += 1;
            if !self.regions.contains_key(&region) {
                break region;
            }
        };
        let start = (region << REGION_BITS) + START;
        let pages = (0..bytes.div_ceil(PAGE_BYTES)).map(|_| Page::of(POISON)).collect();
        self.regions.insert(region, Allocation { start, bytes, pages });
        self.free_bytes -= bytes;
        Ok(start)
    }

    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let region = region_of(address);
        let starts_here = self.regions.get(&region).is_some_and(|allocation| allocation.start == address);
        require!(starts_here, "cannot free {address:#x}: no live allocation starts there");
        self.free_bytes += self.regions.remove(&region).map_or(0, |allocation| allocation.bytes);
        Ok(())
    }

    /// The allocation that holds all of these bytes, or a sentence on why none does.
    #[inline]
    pub fn find(&self, address: u64, bytes: u64) -> Result<&Allocation, String> {
        match self.regions.get(&region_of(address)) {
            Some(allocation) if allocation.holds(address, bytes) => Ok(allocation),
            Some(Allocation { start, bytes: size, .. }) => {
                let offset = address.wrapping_sub(*start) as i64;
                Err(format!("{bytes} bytes at offset {offset} of a global allocation of {size} bytes"))
            }
            None => Err(format!("{bytes} bytes outside every live allocation of this device")),
        }
    }

    /// [`Self::find`] for the host's accesses.
    pub fn range(&self, address: u64, bytes: u64) -> Result<&Allocation, Error> {
        self.find(address, bytes).map_err(|why| Error::InvalidValue(format!("address {address:#x}: {why}")))
    }

    pub fn fill(&mut self, address: u64, bytes: u64, pattern: &[u8]) -> Result<(), Error> {
        let length = pattern.len() as u64;
        require!(matches!(length, 1 | 2 | 4 | 8), "a fill pattern has 1, 2, 4 or 8 bytes, not {length}");
        require!(
            (address | bytes).is_multiple_of(length),
            "a fill of {bytes} bytes at {address:#x} is not aligned to its {length}-byte pattern"
        );
        self.range(address, bytes)?;
        let pattern = u64::from_le_bytes(std::array::from_fn(|i| pattern[i % pattern.len()]));
        self.regions.entry(region_of(address)).and_modify(|found| found.fill(address, bytes, pattern));
        Ok(())
    }
}
