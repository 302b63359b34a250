//! Runs the blocks of a launch on rayon, in a seeded order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use crate::machine::Multiprocessor;
use crate::memory::Memory;
use crate::program::Program;
use crate::{Counters, Error, Gpu, Launch, Options};

/// What all blocks of a launch share.
pub struct Grid<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch<'a>,
    pub options: &'a Options,
    pub gpu: &'a Gpu,
    pub memory: &'a Memory,
    /// The parameter space.
    pub params: Vec<u8>,
    /// The address of each of the module's variables.
    pub variables: Vec<u64>,
}

impl<'a> Grid<'a> {
    pub fn new(
        program: &'a Program,
        launch: &'a Launch<'a>,
        options: &'a Options,
        gpu: &'a Gpu,
        memory: &'a Memory,
        variables: Vec<u64>,
    ) -> Self {
        let mut params = Vec::new();
        for (place, value) in program.params.iter().zip(launch.params) {
            params.resize(place.start, 0);
            params.extend_from_slice(value);
        }
        Self { program, launch, options, gpu, memory, params, variables }
    }

    pub fn threads(&self) -> usize {
        self.launch.block.iter().product::<u32>() as usize
    }

    fn block_count(&self) -> u64 {
        match &self.options.blocks {
            Some(chosen) => chosen.len() as u64,
            None => self.launch.grid.iter().map(|&extent| u64::from(extent)).product(),
        }
    }

    fn block(&self, turn: u64) -> [u32; 3] {
        let index = shuffled(turn, self.block_count(), self.options.seed);
        match &self.options.blocks {
            Some(chosen) => chosen[index as usize],
            None => coordinates(index, self.launch.grid),
        }
    }
}

/// Splits a linear index, x fastest.
pub fn coordinates(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extents.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

/// Element `index` of a seeded permutation of `0..count`. It takes no memory, since a grid can have 2^62 blocks.
pub fn shuffled(index: u64, count: u64, seed: u64) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mask = count.next_power_of_two() - 1;
    // Reversed, so that even two blocks run out of order with the default seed.
    let mut value = count - 1 - index;
    // Each round permutes `0..=mask`; repeating until the value is in range permutes `0..count`.
    loop {
        let mut key = seed.wrapping_mul(ODD);
        for _ in 0..3 {
            value = value.wrapping_mul(ODD).wrapping_add(key >> 32) & mask;
            value ^= value >> (mask.count_ones() / 2 + 1);
            key = key.wrapping_mul(ODD);
        }
        if value < count {
            return value;
        }
    }
}

/// Runs every block. Of several faults, the one earliest in the seeded order is reported, however threads race.
pub fn run(grid: &Grid) -> Result<Counters, Error> {
    let count = grid.block_count();
    let (next, end) = (AtomicU64::new(0), AtomicU64::new(count));
    let work = |_| {
        let mut multiprocessor = None;
        loop {
            let turn = next.fetch_add(1, Relaxed);
            if turn >= end.load(Relaxed) {
                return Ok(multiprocessor.as_ref().map(Multiprocessor::counters).unwrap_or_default());
            }
            let running = multiprocessor.get_or_insert_with(|| Multiprocessor::new(grid));
            if let Err(fault) = running.run(grid.block(turn), grid.options.seed.wrapping_add(turn)) {
                end.fetch_min(turn, Relaxed);
                return Err((turn, fault));
            }
        }
    };
    let workers = count.min(rayon::current_num_threads() as u64) as usize;
    let results: Vec<Result<Counters, _>> = (0..workers).into_par_iter().map(work).collect();
    if let Some((_, fault)) = results.iter().filter_map(|r| r.as_ref().err()).min_by_key(|(turn, _)| *turn) {
        return Err(Error::Fault(fault.clone()));
    }
    let mut counters = Counters { blocks: count, ..Counters::default() };
    results.iter().flatten().for_each(|part| counters += part);
    Ok(counters)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_order_is_a_permutation(count in 1..600u64, seed: u64) {
            let mut order: Vec<_> = (0..count).map(|turn| super::shuffled(turn, count, seed)).collect();
            order.sort_unstable();
            prop_assert!(order.into_iter().eq(0..count));
        }
    }
}
