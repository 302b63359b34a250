//! The code of a warpgroup that multiplies its part of each output tile.

use kernelpack::format::{gemm::Variant, weights::STRIP_ROWS};

use super::{Oriented, WARPGROUP_WARPS, promotes};
use crate::{
    ptx::{self, Descriptor, Mut, Packing, Reg, Scalar, SharedAddress, Wgmma, WgmmaA, Word},
    tiled::{
        blueprint::Blueprint,
        loader::tma::{BOX_ROW_BYTES, Boxes},
        main_loop::block_scales::BlockScales,
        pipeline::specialised::{Ring, Turn},
        sums::Sums,
        tile::{Swizzle, Swizzled},
        weights::{expansion::SLICE_TERMS, reader::UnitReader},
    },
};

/// Each pair is for the tall operand, and the wide one.
pub struct Warpgroup {
    blueprint: Blueprint,
    oriented: Oriented,
    tiles: [Boxes; 2],
    /// In the first stage: each tile, and this warpgroup's part of it.
    starts: [SharedAddress; 2],
    descriptors: [Descriptor; 2],
    fragments: Option<Fragments>,
    instruction: Wgmma,
    warp: Reg<u32>,
    lane: Reg<u32>,
}

/// How a tall operand comes into registers.
enum Fragments {
    Transposed(Transposer),
    Expanded(UnitReader),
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
        let fragments = oriented.is_in_registers.then(|| {
            let [position, _] = oriented.warp_origin(warp);
            match blueprint.weights() {
                Some(tile) => Fragments::Expanded(UnitReader::new(tile, position, [Reg::new(0); 2], lane)),
                None => Fragments::Transposed(Transposer::new(tiles[0], position, lane)),
            }
        });
        let transposed = tiles.map(|boxes| !boxes.tile.k_major);
        let instruction = Wgmma { dtype: blueprint.dtype, n: oriented.part[1], transposed };
        Self {
            blueprint: *blueprint,
            oriented,
            tiles,
            starts,
            descriptors,
            fragments,
            instruction,
            warp,
            lane,
        }
    }

    /// Multiplies a turn's stages of a producer's ring.
    pub fn consume<T: Scalar>(&self, ring: Ring, turn: &Turn<'_>) -> Sums<T> {
        let (sums, promotes) = (self.zeros(), promotes(&self.blueprint));
        if promotes || self.fragments.is_some() {
            // Each step reuses the last one's registers, and so waits for it.
            let coarse = promotes.then(|| self.zeros());
            let scales = (self.blueprint.variant == Variant::BlockScaled).then(|| self.scales(&sums, turn));
            ring.consume(turn, |stage, _| {
                self.start_multiplying(coarse.as_ref().unwrap_or(&sums), stage, coarse.is_none());
                scales.iter().for_each(BlockScales::advance);
                Wgmma::wait(0);
                if self.fragments.is_some() {
                    // One lane's release must follow the loads of all.
                    ptx::sync_warp();
                }
                ring.release(stage, self.lane, None);
                let parts = coarse.iter().flat_map(Sums::registers);
                match &scales {
                    Some(scales) => scales.add(&self.in_output(sums.clone()), parts),
                    None => sums.registers().iter().zip(parts).for_each(|(sum, part)| sum.increase(part)),
                }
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

    fn scales<T: Scalar>(&self, sums: &Sums<T>, Turn { work, .. }: &Turn<'_>) -> BlockScales {
        let origin = self.oriented.turn(self.oriented.warp_origin(self.warp));
        let order = [work.first_k, work.first_k + self.blueprint.block.k];
        BlockScales::new(&self.blueprint, work, (&self.in_output(sums.clone()), origin), order)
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
        let stage_bytes = self.blueprint.stage_bytes();
        let [a, b] = self.descriptors.map(|first| first.step(stage, stage_bytes));
        let slices = (0..wide.tile.depth).step_by((Wgmma::K_BYTES / wide.tile.element_bytes()) as usize);
        let places: Vec<_> = slices.flat_map(|k| self.rows().map(move |row| (row, k))).collect();
        let fragments = self.fragments.as_ref().map(|from| {
            let start = self.starts[0] + stage * stage_bytes;
            match from {
                Fragments::Transposed(transposer) => transposer.read(start, &places),
                Fragments::Expanded(reader) => {
                    let stage = reader.within(start);
                    let mut units = reader
                        .units(&Vec::from_iter(self.rows().flat_map(|row| stage.unit(row / STRIP_ROWS))));
                    let expand = |&(row, k): &(u32, u32)| {
                        units[(row / Wgmma::M) as usize].fragment(
                            k / SLICE_TERMS,
                            self.blueprint.dtype,
                            Packing::Paired,
                        )
                    };
                    places.iter().map(expand).collect()
                }
            }
        });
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
