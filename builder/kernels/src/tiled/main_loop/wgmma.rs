//! Multiplying with `wgmma`, which only Hopper has. Four warps are a warpgroup, and read the stages in place.

use kernelpack::{DType, Gpu, Layout};

use super::{Emit, MainLoop, Math, Needs, ThreadCoords, is_fp8, mma::zeroed_blocks};
use crate::{
    config::{Unfit, require},
    ptx::{
        self, Descriptor, Feature, Mut, Reg, Scalar, SharedAddress, Tile, WARPGROUP_THREADS, Wgmma, comment,
    },
    tiled::{
        blueprint::Blueprint,
        loader::{
            Transfer,
            tma::{BOX_ROW_BYTES, Boxes},
        },
        pipeline::{
            Roles,
            specialised::{Consumer, Position, Ring},
            uniform::{Pipeline, ROUNDED_VECTORS},
        },
        scheduler::Grid,
        space::{pairs, powers_of_two},
        sums::{RegisterSums, Slab, Sums},
        tile::{OperandTile, Swizzle},
    },
};

/// The rows of an instruction's output that one warp holds.
const WARP_ROWS: u32 = 16;

/// [`Math::Wgmma`].
pub struct WgmmaLoop;

fn warpgroup_tile(blueprint: &Blueprint) -> Tile {
    Tile { m: blueprint.warp_tile().m * 4, ..blueprint.warp_tile() }
}

impl MainLoop for WgmmaLoop {
    fn name(&self) -> String {
        "wgmma".into()
    }

    fn parse(&self, text: &str) -> Option<Math> {
        (text == "wgmma").then_some(Math::Wgmma)
    }

    fn uses_tensor_cores(&self) -> bool {
        true
    }

    fn takes_producer(&self) -> bool {
        true
    }

    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        let Blueprint { dtype, block, warps, transfer, .. } = *blueprint;
        require(!matches!(dtype, DType::F32 | DType::F64), "wgmma multiplies neither f32 nor f64")?;
        require(warps.m >= 4 && warps.k == 1, "warpgroups are 4 warps along m, and do not split k")?;
        require(blueprint.multiplying_warps() <= 8, "there are one or two consumer warpgroups")?;
        require(block.k * dtype.bytes() == BOX_ROW_BYTES, "a K step is one swizzled row of 128 bytes")?;
        require(blueprint.load_bytes == [16, 16], "wgmma needs rows that are aligned to 16 bytes")?;
        require(block.m <= 256 && block.n <= 256, "a box has at most 256 rows")?;
        let is_fed = match transfer {
            Transfer::Staged => false,
            Transfer::Async => blueprint.layout == Layout::NT && blueprint.stages >= 3 && !is_fp8(dtype),
            Transfer::Tma => true,
        };
        require(is_fed, "without TMA, wgmma needs cp.async, layout NT, at least 3 stages, and no fp8")?;
        let part = warpgroup_tile(blueprint);
        require(part.m >= Wgmma::M && part.n >= 8, "a warpgroup's tile is at least 64 by 8")?;
        let is_readable =
            |(tile, extent): (OperandTile, u32)| tile.k_major || (tile.element_bytes() == 2 && extent >= 64);
        require(
            blueprint.tiles().into_iter().zip([part.m, part.n]).all(is_readable),
            "wgmma transposes only 16-bit types, in parts of at least 64",
        )
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        // fp8 has a second set, for the coarse sums of one step.
        let sets_of_sums = if is_fp8(blueprint.dtype) { 2 } else { 1 };
        let rounds_in_place = blueprint.dtype == DType::Tf32 && blueprint.transfer != Transfer::Tma;
        Needs {
            features: vec![Feature::Wgmma],
            threads: 32 * blueprint.multiplying_warps(),
            shared_bytes: blueprint.ring_bytes(),
            sum_registers: sets_of_sums * blueprint.sum_words_per_thread(),
            working_registers: if rounds_in_place { 4 * ROUNDED_VECTORS } else { 0 },
            slab: Slab::new([WARP_ROWS, blueprint.warp_tile().n], [8, 8], blueprint.sum_bytes()),
        }
    }

    fn variants(&self, general: Blueprint, _gpu: &Gpu) -> Vec<Blueprint> {
        if !general.math.uses_tensor_cores() {
            return Vec::new();
        }
        let (transfer, roles, grid) = match general.gather {
            None => (Transfer::Tma, Roles::Specialised, Grid::Persistent),
            Some(_) => (Transfer::Async, Roles::Uniform, Grid::BlockPerItem),
        };
        let tiles = pairs(powers_of_two(64, 256), powers_of_two(8, 256));
        let choices = pairs(pairs(tiles, [(1, 1), (2, 1), (1, 2)]), [3, 4, 5, 6, 8]);
        let variants = choices.map(|(((m, n), (groups_m, groups_n)), stages)| Blueprint {
            math: Math::Wgmma,
            transfer,
            roles,
            grid,
            block: Tile { m, n, k: BOX_ROW_BYTES / general.dtype.bytes() },
            warps: Tile { m: 4 * groups_m, n: groups_n, k: 1 },
            load_bytes: [16; 2],
            stages,
            ..general
        });
        variants.collect()
    }

    fn is_promising(&self, &Blueprint { block, warps, .. }: &Blueprint) -> bool {
        // Two consumers side by side both read all of A, which only pays if A is one instruction high.
        warps.n == 1 || (block.m == 64 && block.n >= 128)
    }
}

impl<T: Scalar> Emit<T> for WgmmaLoop {
    /// The last step may still be reading its stage, so copies run one stage less ahead than for other loops.
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Box<dyn Sums<T>> {
        let index = ptx::warp_uniform(pipeline.thread / WARPGROUP_THREADS);
        let group = Warpgroup::new(blueprint, index, pipeline.thread);
        let copiers = pipeline.copiers([Swizzle::WIDE; 2]);
        let (sums, ahead) = (group.zeros(), pipeline.stages - 2);
        pipeline.fill(&copiers, ahead, steps);
        let (reading, writing, remaining) = (Mut::new(0), Mut::new(ahead), Mut::new(steps));
        let tiles_of =
            |stage: Mut<u32>| pipeline.tiles(SharedAddress::start() + stage.get() * pipeline.stage_bytes());

        comment("main loop");
        ptx::repeat(|| {
            ptx::wait_for_copies(ahead - 1);
            if blueprint.dtype == DType::Tf32 {
                comment("round this thread's vectors, which `wgmma` would truncate");
                copiers.iter().zip(tiles_of(reading)).for_each(|(copier, tile)| copier.round_to_tf32(tile));
            }
            ptx::fence_async_proxy();
            ptx::sync_block();
            group.start_multiplying(&sums, reading.get(), true);
            comment("fetch a later tile");
            for (copier, tile) in copiers.iter().zip(tiles_of(writing)) {
                copier.start_next(remaining.get().gt(ahead), tile);
            }
            ptx::commit_copies();
            Wgmma::wait(1);
            for stage in [reading, writing] {
                stage.set(stage.get().eq(pipeline.stages - 1).select(0, stage.get() + 1));
            }
            remaining.decrease(1);
            remaining.get().ne(0)
        });

        comment("drain the pipeline");
        Wgmma::wait(0);
        ptx::wait_for_copies(0);
        ptx::sync_block();
        Box::new(sums)
    }

    fn consumer(
        &self,
        blueprint: &Blueprint,
        ring: Ring,
        warpgroup: Reg<u32>,
        thread: Reg<u32>,
    ) -> Option<Consumer<T>> {
        let group = Warpgroup::new(blueprint, warpgroup, thread);
        Some(Box::new(move |position, steps| Box::new(group.consume(ring, position, steps))))
    }
}

/// A warpgroup that multiplies its part of each output tile.
struct Warpgroup {
    tiles: [Boxes; 2],
    instruction: Wgmma,
    /// The warpgroup's part.
    part: Tile,
    /// Its matrices in the first stage.
    descriptors: [Descriptor; 2],
    coords: ThreadCoords,
}

impl Warpgroup {
    /// The stages follow each other from the start of shared memory. `group` is the warpgroup's
    /// index, the same in every lane as far as the assembler can tell.
    fn new(blueprint: &Blueprint, group: Reg<u32>, thread: Reg<u32>) -> Self {
        let (tiles, dtype, part) =
            (blueprint.tiles().map(Boxes::of), blueprint.dtype, warpgroup_tile(blueprint));
        let ([a, b], start) = (tiles, SharedAddress::start());
        let groups_m = a.tile.extent / part.m;
        let (group_m, group_n) = (group % groups_m, group / groups_m);
        let descriptors = [
            a.descriptor(start).step(group_m, a.offset(part.m, 0)),
            b.descriptor(start + a.tile.bytes()).step(group_n, b.offset(part.n, 0)),
        ];
        let row = group_m * part.m + thread % WARPGROUP_THREADS / 32 * WARP_ROWS;
        let coords = ThreadCoords { lane: thread % 32, row, column: group_n * part.n, k: Reg::new(0) };
        let instruction = Wgmma { dtype, n: part.n, transposed: [!a.tile.k_major, !b.tile.k_major] };
        Self { tiles, instruction, part, descriptors, coords }
    }

    /// Multiplies the next `steps` stages of a producer's ring, at least one.
    fn consume<T: Scalar>(&self, ring: Ring, position: &Position, steps: Reg<u32>) -> RegisterSums<T> {
        let (sums, remaining, is_first_lane) = (self.zeros(), Mut::new(steps), self.coords.lane.eq(0));
        if is_fp8(self.instruction.dtype) {
            // Tensor cores sum only one step, which is then added in f32.
            let coarse = self.zeros();
            ring.consume(position, remaining, |stage| {
                self.start_multiplying(&coarse, stage, false);
                Wgmma::wait(0);
                ring.release(stage, is_first_lane);
                sums.registers().iter().zip(coarse.registers()).for_each(|(sum, part)| sum.increase(part));
            });
        } else {
            // One step stays in flight, so a stage is released during the next.
            let previous = Mut::new(0);
            ring.consume(position, remaining, |stage| {
                self.start_multiplying(&sums, stage, true);
                Wgmma::wait(1);
                ring.release(previous.get(), is_first_lane & remaining.get().ne(steps));
                previous.set(stage);
            });
            Wgmma::wait(0);
            ring.release(previous.get(), is_first_lane);
        }
        sums
    }

    /// Sums in the order of the instructions' registers.
    fn zeros<T: Scalar>(&self) -> RegisterSums<T> {
        let rows = (0..self.part.m).step_by(Wgmma::M as usize);
        let pairs = rows.flat_map(|row| (0..self.part.n).step_by(8).map(move |column| (row, column)));
        zeroed_blocks(pairs.flat_map(|(row, column)| [(row, column), (row + 8, column)]), self.coords)
    }

    /// Starts to multiply a stage, as one group of instructions.
    fn start_multiplying<T: Scalar>(&self, sums: &RegisterSums<T>, stage: Reg<u32>, accumulate: bool) {
        let [a_tile, b_tile] = self.tiles;
        let [a, b] =
            self.descriptors.map(|first| first.step(stage, a_tile.tile.bytes() + b_tile.tile.bytes()));
        Wgmma::fence();
        for k in (0..self.part.k).step_by((Wgmma::K_BYTES / a_tile.tile.element_bytes()) as usize) {
            let rows = (0..self.part.m).step_by(Wgmma::M as usize);
            for (sums, row) in sums.registers().chunks(self.part.n as usize / 2).zip(rows) {
                let (a, b) = (a.offset(a_tile.offset(row, k)), b.offset(b_tile.offset(0, k)));
                self.instruction.multiply(sums, a, b, accumulate || k > 0);
            }
        }
        Wgmma::commit();
    }
}
