//! Multiplying with `wgmma`, which only Hopper has. Four warps are a warpgroup, and read the stages in place.
//!
//! The instruction's first operand is *tall*, with 64 positions, and its second is *wide*, with any multiple of 8.
//! A is the tall one if a warpgroup's warps lie along m. If they lie along n the operands are swapped, so that m
//! can be the odd size, and the sums come out transposed.

mod space;
mod warpgroup;

use kernelpack::{DType, Gpu, Layout};

use self::warpgroup::Warpgroup;
use super::{Emit, Instruction, MainLoop, Math, Needs, is_fp8, swap_if};
use crate::{
    config::{Unfit, require},
    ptx::{self, Feature, Mut, Reg, Scalar, SharedAddress, WARPGROUP_THREADS, Wgmma, comment},
    tiled::{
        blueprint::Blueprint,
        loader::{Transfer, tma::BOX_ROW_BYTES},
        pipeline::{
            specialised::{Consumer, Ring},
            uniform::{Pipeline, ROUNDED_VECTORS},
        },
        sums::{Spread, Sums},
        tile::Swizzle,
    },
};

const WARPGROUP_WARPS: u32 = WARPGROUP_THREADS / 32;
/// The positions of the tall operand that one warp has in an instruction.
const WARP_ROWS: u32 = Wgmma::M / WARPGROUP_WARPS;

/// [`Math::Wgmma`].
pub struct WgmmaLoop;

/// A blueprint's tile as the instruction sees it. Each pair is for the tall operand, and the wide one.
#[derive(Clone, Copy)]
struct Oriented {
    is_swapped: bool,
    /// The warpgroups along each.
    groups: [u32; 2],
    /// One warpgroup's positions.
    part: [u32; 2],
    /// Whether the tall operand passes through registers. Only so can it be expanded, or transposed in tf32.
    is_in_registers: bool,
}

impl Oriented {
    fn new(blueprint: &Blueprint) -> Self {
        let Blueprint { block, warps, dtype, .. } = *blueprint;
        let is_swapped = warps.m < WARPGROUP_WARPS;
        let ([tall_warps, wide_warps], [tall, wide]) =
            (swap_if(is_swapped, [warps.m, warps.n]), swap_if(is_swapped, [block.m, block.n]));
        let groups = [tall_warps.div_ceil(WARPGROUP_WARPS), wide_warps];
        let is_in_registers = blueprint.weights().is_some()
            || (dtype == DType::Tf32 && !blueprint.tiles()[usize::from(is_swapped)].k_major);
        Self { is_swapped, groups, part: [tall / groups[0], wide / groups[1]], is_in_registers }
    }

    /// Takes a pair for m and n to one for the tall and the wide operand, and back.
    fn turn<T>(self, pair: [T; 2]) -> [T; 2] {
        swap_if(self.is_swapped, pair)
    }

    /// Where the part of a tile's `group`th warpgroup starts, in units of parts.
    fn place(self, group: Reg<u32>) -> [Reg<u32>; 2] {
        [group % self.groups[0], group / self.groups[0]]
    }

    /// Where the positions of a tile's `warp`th warp start.
    fn warp_origin(self, warp: Reg<u32>) -> [Reg<u32>; 2] {
        let [tall, wide] = self.place(warp / WARPGROUP_WARPS);
        [tall.mul_add(self.part[0], warp % WARPGROUP_WARPS * WARP_ROWS), wide * self.part[1]]
    }
}

/// Whether the tensor cores sum only one step of fp8, which is then added in f32.
fn promotes(blueprint: &Blueprint) -> bool {
    is_fp8(blueprint.dtype) && !blueprint.has_coarse_sums
}

impl Instruction for WgmmaLoop {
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
}

impl MainLoop for WgmmaLoop {
    fn validate(&self, blueprint: &Blueprint) -> Result<(), Unfit> {
        let Blueprint { dtype, block, warps, transfer, .. } = *blueprint;
        require(!matches!(dtype, DType::F32 | DType::F64), "wgmma multiplies neither f32 nor f64")?;
        require(
            warps.m.max(warps.n) >= 4 && warps.k == 1,
            "warpgroups are 4 warps along m or n, and do not split k",
        )?;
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
        let oriented @ Oriented { part: [tall, wide], .. } = Oriented::new(blueprint);
        require(
            blueprint.weights().is_none() || (oriented.is_swapped && transfer == Transfer::Tma),
            "quantised weights come through TMA, and a warpgroup's four warps lie along them",
        )?;
        require(tall % Wgmma::M == 0 && wide % 8 == 0, "a warpgroup's tile is a multiple of 64 by one of 8")?;
        require(dtype != DType::S8 || wide <= 24 || wide % 16 == 0, "from 32 on, s8 needs a multiple of 16")?;
        let [tall_tile, wide_tile] = oriented.turn(blueprint.tiles());
        let transposes = |extent: u32| dtype.bytes() == 2 && extent >= 64;
        require(
            (tall_tile.k_major || transposes(tall) || oriented.is_in_registers)
                && (wide_tile.k_major || transposes(wide)),
            "wgmma transposes 16-bit types in parts of at least 64, and tf32 on the side of a warpgroup's four warps",
        )
    }

    fn needs(&self, blueprint: &Blueprint) -> Needs {
        let oriented @ Oriented { part: [tall, wide], .. } = Oriented::new(blueprint);
        let working_registers = match (blueprint.dtype, blueprint.transfer) {
            _ if oriented.is_in_registers => tall * BOX_ROW_BYTES / (4 * WARPGROUP_THREADS),
            (DType::Tf32, Transfer::Async) => 4 * ROUNDED_VECTORS,
            _ => 0,
        };
        Needs {
            features: vec![Feature::Wgmma],
            sum_registers: if promotes(blueprint) { 2 } else { 1 } * blueprint.sum_words_per_thread(),
            working_registers,
            spread: Spread {
                span: oriented.turn([tall - Wgmma::M + WARP_ROWS, wide]),
                solid: oriented.turn([WARP_ROWS, wide]),
                period: [8, 8],
                is_transposed: oriented.is_swapped,
            },
        }
    }

    fn warp_origin(&self, blueprint: &Blueprint, warp: Reg<u32>) -> [Reg<u32>; 2] {
        let oriented = Oriented::new(blueprint);
        oriented.turn(oriented.warp_origin(warp))
    }

    fn variants(&self, general: Blueprint, gpu: &Gpu) -> Vec<Blueprint> {
        space::variants(general, gpu)
    }

    fn is_promising(&self, blueprint: &Blueprint) -> bool {
        space::is_promising(blueprint)
    }
}

impl<T: Scalar> Emit<T> for WgmmaLoop {
    /// The last step may still be reading its stage, so copies run one stage less ahead than for other loops.
    fn uniform(&self, blueprint: &Blueprint, pipeline: &Pipeline<'_>, steps: Reg<u32>) -> Sums<T> {
        let group = Warpgroup::new(blueprint, ptx::warp_uniform(pipeline.thread / 32), pipeline.thread % 32);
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
        group.in_output(sums)
    }

    fn consumer(
        &self,
        blueprint: &Blueprint,
        ring: Ring,
        warp: Reg<u32>,
        lane: Reg<u32>,
    ) -> Option<Consumer<T>> {
        let group = Warpgroup::new(blueprint, warp, lane);
        Some(Box::new(move |turn| group.in_output(group.consume(ring, turn))))
    }
}
