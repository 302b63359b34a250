//! One candidate of a sweep: a kernel, and how far its launch splits the keys.

use std::{fmt, str::FromStr};

use kernelpack::format::{Attribute, Expr, Memory, Value, Var, attention as call};

use super::{
    kernel::{Instruction, Kernel},
    output,
    parameters::{self, Division},
};
use crate::{
    config::{
        fields::{Fields, ParseError, listed, named, number, numbers},
        require,
    },
    launch::{
        draft::{Draft, constant, is_multiple, of, replace_zero, zero_unless},
        work::Attending,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, Recipe, RecipeBuilder, Task},
    },
    tiled::counter::COUNTER_BYTES,
};

/// One block joins the parts, and more would keep it longer than they save.
const MAX_SPLITS: i64 = 64;
const MAX_FILL: u32 = 8;

/// One candidate of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    pub kernel: Kernel,
    /// The keys are split until each multiprocessor has up to so many blocks. With 0 they are not, and the launch
    /// needs no workspace.
    pub fill: u32,
}

impl Config {
    /// The launch of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let (kernel, id) = (self.kernel, KernelId::Attention(self.kernel));
        let mut recipe = RecipeBuilder::new(self, id);
        let draft = &mut recipe.draft;
        draft.guard(of(call::DIM).at_most(constant(kernel.dim)));
        if kernel.vector > 1 {
            draft.guard(is_multiple(call::ALIGNMENT, kernel.vector * kernel.dtype.bytes()));
        }
        if kernel.instruction == Instruction::Wgmma {
            // A box must not take in the values of another page or sequence, which may be NaN.
            draft.guard((call::PAGE_SIZE | call::HAS_PACKED_KEYS).equals(0));
            draft.guard(of(call::KEYS));
        }
        let group = call::HEADS / call::KV_HEADS;
        let row_tiles = draft.value((group.clone() * call::QUERIES).ceil_div(constant(kernel.tile[0])));
        let tiles = draft.value(row_tiles * call::KV_HEADS * call::BATCH);
        let splits = self.split(draft, tiles);
        let sizes = Attending {
            key_heads: call::BATCH * call::KV_HEADS,
            group,
            queries: of(call::QUERIES),
            keys: of(call::KEYS),
            dim: of(call::DIM),
            is_causal: of(call::IS_CAUSAL),
            window: of(call::WINDOW),
            has_softcap: of(call::HAS_SOFTCAP),
            has_mask: of(call::HAS_MASK),
            is_paged: of(0).less_than(call::PAGE_SIZE),
            splits: of(splits),
        };
        let parameters = parameters::all(&kernel, draft, Division { row_tiles, splits });
        recipe.launch(Task {
            kernel: id,
            grid: [tiles, splits],
            block: [kernel.threads(), 1].map(constant),
            shared_bytes: constant(kernel.shared_bytes()),
            attributes: Vec::from_iter(
                kernel.is_dependent.then_some(Attribute::DependentLaunch(constant(1))),
            ),
            parameters,
            formula: Some(Formula::Attention(kernel, sizes.into())),
        });
        recipe.finish()
    }

    /// The blocks that share the keys of each of so many tiles of rows. It reserves the room for their parts.
    fn split(&self, draft: &mut Draft, tiles: Value) -> Value {
        if self.fill == 0 {
            return constant(1);
        }
        let seen = replace_zero(zero_unless(call::IS_CAUSAL, call::WINDOW), call::KEYS).lesser(call::KEYS);
        let wanted: Expr = Var::MULTIPROCESSORS * constant(self.fill) / of(tiles).greater(1);
        let most = seen.ceil_div(constant(self.kernel.tile[1])).lesser(MAX_SPLITS);
        let splits = draft.value(wanted.lesser(most).greater(1));
        let tile_bytes = splits * constant(output::part_bytes(&self.kernel)) + constant(COUNTER_BYTES);
        draft.reserve(Memory::Workspace, zero_unless(splits - 1, tile_bytes * tiles));
        splits
    }

    /// The tunables as numbers, for a search.
    pub fn parameters(&self) -> Vec<(&'static str, i64)> {
        let Kernel { instruction, dim, tile: [rows, keys], warps, stages, vector, .. } = self.kernel;
        let all = [
            ("math", instruction as u32),
            ("dim", dim),
            ("rows", rows),
            ("keys", keys),
            ("row_warps", warps[0]),
            ("key_warps", warps[1]),
            ("stages", stages),
            ("vector", vector),
            ("fill", self.fill),
        ];
        all.map(|(name, value)| (name, value.into())).into()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kernel { instruction, dim, tile: [rows, keys], warps, stages, vector, is_dependent, dtype } =
            self.kernel;
        let (math, [row_warps, key_warps]) = (instruction.name(), warps);
        write!(
            f,
            "attention={dtype} math={math} dim={dim} tile={rows}x{keys} warps={row_warps}x{key_warps} "
        )?;
        write!(f, "stages={stages} vector={vector}{}", if is_dependent { " launch=dependent" } else { "" })?;
        if self.fill > 0 { write!(f, " fill={}", self.fill) } else { Ok(()) }
    }
}

impl FromStr for Config {
    type Err = ParseError;

    fn from_str(line: &str) -> Result<Self, ParseError> {
        Fields::parse(line, |fields| {
            let kernel = Kernel {
                dtype: fields.take("attention", "f16", named)?,
                instruction: fields
                    .take("math", "fma|mma75|mma|wgmma", |text| listed(&Instruction::NAMES, text))?,
                dim: fields.take("dim", "128", number)?,
                tile: fields.take("tile", "128x64", numbers)?,
                warps: fields.take("warps", "4x1", numbers)?,
                stages: fields.take("stages", "2", number)?,
                vector: fields.take("vector", "8", number)?,
                is_dependent: fields
                    .take_if_given("launch", "dependent", |text| listed(&[((), "dependent")], text))?
                    .is_some(),
            };
            let fill = fields.take_if_given("fill", "2", number)?.unwrap_or(0);
            kernel.validate()?;
            require(fill <= MAX_FILL, "`fill` is at most 8")?;
            Ok(Self { kernel, fill })
        })
    }
}
