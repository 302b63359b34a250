//! Runs the clusters of a launch on rayon, in a seeded order.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::error::Trap;
use crate::hazards::{Releases, find_race};
use crate::lanes::{WARP, array};
use crate::machine::{Multiprocessor, WARPGROUP};
use crate::memory::Memory;
use crate::program::{Instruction, Program};
use crate::turns::Turns;
use crate::{Attributes, Counters, Error, Fault, Gpu, Launch, Options};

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
    /// The blocks of a cluster along x, y and z.
    pub cluster: [u32; 3],
    /// Whether the launch or the kernel gave that size.
    pub is_cluster_explicit: bool,
    pub is_dependent: bool,
    /// The clusters of the blocks that the options choose.
    chosen: Option<Vec<[u32; 3]>>,
    pub order: Turns,
    releases: Mutex<Releases>,
}

impl<'a> Grid<'a> {
    pub fn new(
        program: &'a Program,
        launch: &'a Launch<'a>,
        attributes: Attributes,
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
        let (cluster, is_dependent) = (attributes.cluster.unwrap_or([1; 3]), attributes.is_dependent);
        let chosen = options.blocks.as_ref().map(|blocks| {
            let mut seen = BTreeSet::new();
            let clusters = blocks.iter().map(|block| array(|axis| block[axis] / cluster[axis]));
            clusters.filter(|&cluster| seen.insert(cluster)).collect()
        });
        let (order, releases) = Default::default();
        Self {
            program,
            launch,
            options,
            gpu,
            memory,
            params,
            variables,
            cluster,
            is_cluster_explicit: attributes.cluster.is_some(),
            is_dependent,
            chosen,
            order,
            releases,
        }
    }

    pub fn releases(&self) -> MutexGuard<'_, Releases> {
        self.releases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn threads(&self) -> usize {
        self.launch.block.iter().product::<u32>() as usize
    }

    /// The blocks of a cluster.
    pub fn ranks(&self) -> usize {
        self.cluster.iter().product::<u32>() as usize
    }

    /// Warps are numbered through a cluster, with so many for each block that no warpgroup lies in two.
    pub fn warps_per_rank(&self) -> usize {
        self.threads().div_ceil(WARP).next_multiple_of(if self.ranks() > 1 { WARPGROUP } else { 1 })
    }

    /// The clusters along x, y and z.
    pub fn clusters(&self) -> [u32; 3] {
        array(|axis| self.launch.grid[axis] / self.cluster[axis])
    }

    /// The index in the grid of a cluster's block.
    pub fn block(&self, cluster: [u32; 3], rank: usize) -> [u32; 3] {
        let within = coordinates(rank as u64, self.cluster);
        array(|axis| cluster[axis] * self.cluster[axis] + within[axis])
    }

    /// The clusters that run.
    pub fn turns(&self) -> u64 {
        match &self.chosen {
            Some(chosen) => chosen.len() as u64,
            None => self.clusters().into_iter().map(u64::from).product(),
        }
    }

    /// The cluster that has this place in the seeded order.
    pub fn cluster_at(&self, turn: u64) -> [u32; 3] {
        let index = shuffled(turn, self.turns(), self.options.seed);
        match &self.chosen {
            Some(chosen) => chosen[index as usize],
            None => coordinates(index, self.clusters()),
        }
    }

    /// Gives a trap its place. Its lane counts from `warp`, which is numbered through the cluster.
    pub fn fault(&self, turn: u64, warp: usize, pc: usize, trap: Trap) -> Box<Fault> {
        let Trap { kind, lane, address, message } = trap;
        let Instruction { line, opcode, .. } = &self.program.instructions[pc];
        let (kernel, opcode) = (self.program.name.clone(), opcode.to_string());
        let block = self.block(self.cluster_at(turn), warp / self.warps_per_rank());
        let thread = coordinates((warp % self.warps_per_rank() * WARP + lane) as u64, self.launch.block);
        Box::new(Fault { kind, kernel, line: *line, opcode, block, thread, address, message })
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

/// Runs every cluster. Of several faults, the one earliest in the seeded order is reported, however threads race.
pub fn run(grid: &Grid) -> Result<Counters, Error> {
    let count = grid.turns();
    let work = |_| {
        let (mut multiprocessor, mut logs) = (None, Vec::new());
        while let Some(turn) = grid.order.take(count) {
            match multiprocessor.get_or_insert_with(|| Multiprocessor::new(grid)).run(turn.number) {
                Ok(log) => logs.extend(log),
                Err(fault) => {
                    grid.order.stop();
                    return Err((turn.number, fault));
                }
            }
        }
        Ok((multiprocessor.as_ref().map(Multiprocessor::counters).unwrap_or_default(), logs))
    };
    let workers = count.min(rayon::current_num_threads() as u64) as usize;
    let results: Vec<Result<_, _>> = (0..workers).into_par_iter().map(work).collect();
    if let Some((_, fault)) = results.iter().filter_map(|r| r.as_ref().err()).min_by_key(|(turn, _)| *turn) {
        return Err(Error::Fault(fault.clone()));
    }
    let (mut counters, mut logs) =
        (Counters { blocks: count * grid.ranks() as u64, ..Counters::default() }, Vec::new());
    for (counted, logged) in results.into_iter().flatten() {
        counters += &counted;
        logs.extend(logged);
    }
    find_race(grid, logs, &grid.releases()).map_or(Ok(counters), |fault| Err(Error::Fault(fault)))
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
