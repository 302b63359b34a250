//! The code of a warpgroup that multiplies its part of each output tile.

use super::{Oriented, WARPGROUP_WARPS, promotes};
use crate::{
    ptx::{self, Descriptor, Mut, Reg, Scalar, SharedAddress, Wgmma, WgmmaA, Word},
    tiled::{
        blueprint::Blueprint,
        loader::tma::{BOX_ROW_BYTES, Boxes},
        pipeline::specialised::{Ring, Turn},
        sums::Sums,
        tile::{Swizzle, Swizzled},
    },
};

/// Each pair is for the tall operand, and the wide one.
pub struct Warpgroup {
    oriented: Oriented,
    tiles: [Boxes; 2],
    /// In the first stage: each tile, and this warpgroup's part of it.
    starts: [SharedAddress; 2],
    descriptors: [Descriptor; 2],
    transposer: Option<Transposer>,
    instruction: Wgmma,
    promotes: bool,
    lane: Reg<u32>,
}

impl Warpgroup {
    /// The stages follow each other from the start of shared memory. `warp` counts among those that work on one
    /// tile, and is the same in every lane as far as the assembler can tell.
    pub fn new(blueprint: &Blueprint, warp: Reg<u32>, lane: Reg<u32>) -> Self {
        let (oriented, [a, b], start) =
            (Oriented::new(blueprint), Boxes::of(blueprint), SharedAddress::start());
        let (tiles, starts) = (oriented.turn([a, b]), oriented.turn([start, start + a.tile.bytes()]));
        let place = oriented.place(warp / WARPGROUP_WARPS);
        let descriptors = [0, 1].map(|side| {
            tiles[side].descriptor(starts[side]).step(place[side], tiles[side].offset(oriented.part[side], 0))
        });
        let transposer =
            oriented.is_in_registers.then(|| Transposer::new(tiles[0], oriented.warp_origin(warp)[0], lane));
        let transposed = tiles.map(|boxes| !boxes.tile.k_major);
        let instruction = Wgmma { dtype: blueprint.dtype, n: oriented.part[1], transposed };
        Self {
            oriented,
            tiles,
            starts,
            descriptors,
            transposer,
            instruction,
            promotes: promotes(blueprint),
            lane,
        }
    }

    /// Multiplies a turn's stages of a producer's ring.
    pub fn consume<T: Scalar>(&self, ring: Ring, turn: &Turn<'_>) -> Sums<T> {
        let sums = self.zeros();
        if self.promotes || self.transposer.is_some() {
            // Each step reuses the last one's registers, and so waits for it.
            let coarse = self.promotes.then(|| self.zeros());
            ring.consume(turn, |stage, _| {
                self.start_multiplying(coarse.as_ref().unwrap_or(&sums), stage, coarse.is_none());
                Wgmma::wait(0);
                if self.transposer.is_some() {
                    // One lane's release must follow the loads of all.
                    ptx::sync_warp();
                }
                ring.release(stage, self.lane, None);
                let parts = coarse.iter().flat_map(Sums::registers);
                sums.registers().iter().zip(parts).for_each(|(sum, part)| sum.increase(part));
            });
        } else {
            // One step stays in flight, so a stage is released during the next.
            let previous = Mut::new(0);
            ring.consume(turn, |stage, has_previous| {
                self.start_multiplying(&sums, stage, true);
                Wgmma::wait(1);
                ring.release(previous.get(), self.lane, has_previous);
                previous.set(stage);
            });
            Wgmma::wait(0);
            ring.release(previous.get(), self.lane, None);
        }
        sums
    }

    /// Sums in the order of the instructions' registers, with the tall operand's positions as rows.
    pub fn zeros<T: Scalar>(&self) -> Sums<T> {
        let pairs =
            self.rows().flat_map(|row| (0..self.instruction.n).step_by(8).map(move |column| (row, column)));
        Sums::in_blocks(pairs.flat_map(|(row, column)| [(row, column), (row + 8, column)]), self.lane)
    }

    /// Such sums, by their rows and columns of C.
    pub fn in_output<T: Scalar>(&self, sums: Sums<T>) -> Sums<T> {
        if self.oriented.is_swapped { sums.transposed() } else { sums }
    }

    /// Where each instruction's part of the tall operand starts.
    fn rows(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.oriented.part[0]).step_by(Wgmma::M as usize)
    }

    /// Starts to multiply a stage, as one group of instructions.
    pub fn start_multiplying<T: Scalar>(&self, sums: &Sums<T>, stage: Reg<u32>, accumulate: bool) {
        let [tall, wide] = self.tiles;
        let stage_bytes = tall.tile.bytes() + wide.tile.bytes();
        let [a, b] = self.descriptors.map(|first| first.step(stage, stage_bytes));
        let slices = (0..tall.tile.depth).step_by((Wgmma::K_BYTES / tall.tile.element_bytes()) as usize);
        let places: Vec<_> = slices.flat_map(|k| self.rows().map(move |row| (row, k))).collect();
        let fragments =
            self.transposer.as_ref().map(|from| from.read(self.starts[0] + stage * stage_bytes, &places));
        let registers = sums.registers();
        let instructions = places.iter().zip(registers.chunks(self.instruction.n as usize / 2).cycle());
        Wgmma::fence();
        for (index, (&(row, k), sums)) in instructions.enumerate() {
            let a = match &fragments {
                Some(fragments) => WgmmaA::Registers(&fragments[index]),
                None => WgmmaA::Shared(a.offset(tall.offset(row, k))),
            };
            self.instruction.multiply(sums, a, b.offset(wide.offset(0, k)), accumulate || k > 0);
        }
        Wgmma::commit();
    }
}

/// Reads a warp's fragments of a tf32 tile whose rows run along m or n.
///
/// With `g = lane / 4` and `t = lane % 4`, a lane needs positions `g` and `g + 8` of terms `t` and `t + 4`. The
/// upper half of the lanes reads the second term first, which the swizzle then puts in the other banks.
struct Transposer {
    boxes: Boxes,
    is_upper: Reg<bool>,
    terms: [Swizzled; 2],
}

impl Transposer {
    fn new(boxes: Boxes, first_position: Reg<u32>, lane: Reg<u32>) -> Self {
        let (position, width) = (first_position + lane / 4, boxes.sizes()[0]);
        let in_row = (position / width).mul_add(boxes.offset(width, 0), position % width * 4);
        let term = (lane / 16).mul_add(4, lane % 4);
        let terms = [term, term ^ 4].map(|term| Swizzle::WIDE.for_lane(term.mul_add(BOX_ROW_BYTES, in_row)));
        Self { boxes, is_upper: lane.ge(16), terms }
    }

    /// The fragment at each position and k of the tile at `start`.
    fn read(&self, start: SharedAddress, places: &[(u32, u32)]) -> Vec<[Word; 4]> {
        let mut terms = self.terms.map(|term| term.within(start));
        let fragment = |&(row, k): &(u32, u32)| {
            let [[a, c], [b, d]] = [0, 8].map(|position| {
                let offset = self.boxes.offset(row, k) + position * 4;
                let [first, second] = terms.each_mut().map(|term| term.at(offset).load(4)[0]);
                [self.is_upper.select(second, first), self.is_upper.select(first, second)]
            });
            [a, b, c, d]
        };
        places.iter().map(fragment).collect()
    }
}
