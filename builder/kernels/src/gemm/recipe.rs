//! How a configuration is launched, as expressions over the problem.

use kernelpack::{
    DType,
    format::{Configuration, Expr, Frame, Launch, Step, TensorMap, Value, Var, gemm as call},
};

use super::{
    Blueprint, Config, Split,
    parameters::{Signature, Tiling},
    reducer,
};
use crate::{
    KernelId, Math, Schedule, Transfer, epilogue::output::vector_elements, loader::tma::Boxes,
    scheduler::SLOT_ALIGNMENT,
};

/// A part with fewer K steps spends more on filling its pipeline and on its sums than it saves.
const MIN_STEPS_PER_PART: i64 = 4;
/// A tensor map's strides are below this.
const TMA_STRIDE_LIMIT_BYTES: i64 = 1 << 40;
/// `CU_TENSOR_MAP_SWIZZLE_128B`.
const TMA_SWIZZLE: u32 = 3;

/// A configuration in the pack's terms, and the kernels that its launches refer to by index.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The guards, the workspace and the steps.
    pub configuration: Configuration,
    /// The main kernel first.
    pub kernels: Vec<KernelId>,
    tiling: Tiling,
}

impl Recipe {
    /// How the tiles of a call are dealt out. [`Configuration::admit`] must have accepted `frame`.
    pub fn schedule(&self, frame: &Frame) -> Schedule {
        let Tiling { whole_tiles, split_tiles, parts, band, .. } = self.tiling;
        let [whole_tiles, split_tiles, splits, band] =
            [whole_tiles, split_tiles, parts, band].map(|value| frame.get(value).unsigned_abs());
        Schedule { whole_tiles, split_tiles, splits, band }
    }
}

/// The values that a configuration derives from a call.
#[derive(Default)]
struct Derived(Vec<Expr>);

impl Derived {
    /// Has the runtime compute `expr` once, and returns where it will be.
    fn value(&mut self, expr: Expr) -> Value {
        expr.as_value().unwrap_or_else(|| {
            self.0.push(expr);
            Var(Var::FIRST_DERIVED.0 + self.0.len() as u8 - 1).into()
        })
    }
}

fn of(value: impl Into<Value>) -> Expr {
    value.into().into()
}

fn constant(value: u32) -> Value {
    Value::Const(value.into())
}

/// The variables of A or B as it is stored.
struct Stored {
    operand: u8,
    rows: Var,
    columns: Var,
    leading: Var,
    stride: Var,
    alignment: Var,
}

fn stored(blueprint: &Blueprint) -> [Stored; 2] {
    let (a_rows, a_columns) =
        if blueprint.layout.a_transposed() { (call::K, call::M) } else { (call::M, call::K) };
    let (b_rows, b_columns) =
        if blueprint.layout.b_transposed() { (call::N, call::K) } else { (call::K, call::N) };
    [
        Stored {
            operand: call::A,
            rows: a_rows,
            columns: a_columns,
            leading: call::LDA,
            stride: call::STRIDE_A,
            alignment: call::ALIGN_A,
        },
        Stored {
            operand: call::B,
            rows: b_rows,
            columns: b_columns,
            leading: call::LDB,
            stride: call::STRIDE_B,
            alignment: call::ALIGN_B,
        },
    ]
}

impl Config {
    /// The launches of this configuration. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let blueprint = &self.blueprint;
        let mut derived = Derived::default();
        let tiling = self.tiling(&mut derived);
        let mut kernels = vec![KernelId::Gemm(*blueprint)];
        let mut steps = vec![Step::Launch(main_launch(blueprint, &tiling, &mut derived))];
        let mut workspace_bytes = Value::Const(0);
        if self.split != Split::None {
            let slot_elements = derived.value(tiling.slot_rows * tiling.slot_columns);
            let slots = tiling.split_tiles * tiling.parts;
            workspace_bytes = derived.value(slots * slot_elements * constant(blueprint.sum_bytes()));
            kernels.push(KernelId::Reduce(blueprint.dtype));
            steps.push(Step::Launch(reducer_launch(blueprint, &tiling, slot_elements, &mut derived)));
        }
        let (params, guards) = (self.to_string(), guards(blueprint));
        Recipe {
            configuration: Configuration { params, guards, derived: derived.0, workspace_bytes, steps },
            kernels,
            tiling,
        }
    }

    fn tiling(&self, derived: &mut Derived) -> Tiling {
        let block = self.blueprint.block;
        let tiles_m = derived.value(of(call::M).ceil_div(constant(block.m)));
        let tiles_n = derived.value(of(call::N).ceil_div(constant(block.n)));
        let tiles = derived.value(tiles_m * tiles_n * call::BATCH);
        let band = derived.value(of(tiles_m).lesser(constant(self.band)));
        let whole = Tiling {
            tiles_m,
            tiles_n,
            band,
            whole_tiles: tiles,
            work_items: tiles,
            parts: constant(1),
            ..Tiling::BLANK
        };

        let (candidates, wanted) = match self.split {
            Split::None => return whole,
            Split::Ways(ways) => (tiles, of(constant(ways))),
            Split::Fill { blocks, waves } => {
                let wave = Var::MULTIPROCESSORS * constant(blocks);
                let last_wave = derived.value(tiles % wave.clone());
                (last_wave, wave * constant(waves) / of(last_wave).greater(1))
            }
        };
        // Parts are whole K steps, and none is empty.
        let deepest = call::K / (i64::from(block.k) * MIN_STEPS_PER_PART);
        let wanted_k = of(call::K).ceil_div(wanted.lesser(deepest).greater(1) * constant(block.k));
        let part_k = derived.value(wanted_k.greater(1) * constant(block.k));
        let parts = derived.value(of(call::K).ceil_div(part_k));
        let split_tiles = derived.value(of(1).less_than(parts) * candidates);
        let whole_tiles = derived.value(tiles - split_tiles);
        let padded_columns = (call::N + i64::from(SLOT_ALIGNMENT - 1)) & -i64::from(SLOT_ALIGNMENT);
        Tiling {
            whole_tiles,
            split_tiles,
            parts,
            part_k,
            work_items: derived.value(split_tiles * parts + whole_tiles),
            slot_rows: derived.value(of(call::M).lesser(constant(block.m))),
            slot_columns: derived.value(padded_columns.lesser(constant(block.n.max(SLOT_ALIGNMENT)))),
            ..whole
        }
    }
}

fn guards(blueprint: &Blueprint) -> Vec<Expr> {
    let element_bytes = blueprint.dtype.bytes();
    let mut guards = Vec::new();
    for (side, operand) in stored(blueprint).iter().enumerate() {
        let width = blueprint.load_bytes[side];
        if width == element_bytes {
            continue;
        }
        guards.push(of(constant(width)).at_most(operand.alignment));
        match blueprint.transfer {
            Transfer::Async if blueprint.is_async(side) => {}
            // A load into registers cannot stop within a vector.
            Transfer::Async | Transfer::Staged => {
                guards.push((operand.columns & constant(width / element_bytes - 1)).equals(0))
            }
            Transfer::Tma => {
                let stride = (operand.rows * operand.leading).greater(operand.stride);
                guards.push(stride.less_than(TMA_STRIDE_LIMIT_BYTES / i64::from(element_bytes) - 16));
            }
        }
    }
    if blueprint.transfer == Transfer::Tma {
        // A tensor map cannot be empty, and a persistent block counts its work items in 32 bits.
        guards.push(of(call::K));
        guards.push((of(call::M).ceil_div(64) * of(call::N).ceil_div(8) * call::BATCH).less_than(1 << 30));
    }
    guards
}

fn main_launch(blueprint: &Blueprint, tiling: &Tiling, derived: &mut Derived) -> Launch {
    let (mut blocks, mut maps) = (tiling.work_items, None);
    if blueprint.math == Math::Wgmma {
        blocks = derived.value((Var::MULTIPROCESSORS * constant(blueprint.resident_blocks())).lesser(blocks));
        maps = Some([0, 1].map(|side| tensor_map(blueprint, side, derived)));
    }
    Launch {
        kernel: 0,
        grid: [blocks, constant(1), constant(1)],
        block: [blueprint.threads(), 1, 1].map(constant),
        shared_bytes: constant(blueprint.shared_bytes()),
        arguments: Signature::main(blueprint, tiling, maps).arguments,
    }
}

/// Columns, rows and batch of A or B. An operand that the batch shares has one matrix.
fn tensor_map(blueprint: &Blueprint, side: usize, derived: &mut Derived) -> TensorMap {
    let operand = &stored(blueprint)[side];
    let element_bytes = constant(blueprint.dtype.bytes());
    // The leading dimension of a single row may be anything, but a stride must be aligned.
    let row_bytes = derived.value((operand.leading * element_bytes + 15) & -16);
    let matrix_bytes = derived.value((operand.stride * element_bytes).or(operand.rows * row_bytes));
    let matrices = derived.value(of(operand.stride).and(call::BATCH).or(1));
    TensorMap {
        operand: operand.operand,
        // `CUtensorMapDataType`. TMA only moves the bits, so 8-bit types are all `UINT8`.
        data_type: match blueprint.dtype {
            DType::F16 => 6,
            DType::Tf32 => 7,
            DType::Bf16 => 9,
            _ => 0,
        },
        swizzle: TMA_SWIZZLE,
        sizes: vec![operand.columns.into(), operand.rows.into(), matrices],
        stride_bytes: vec![row_bytes, matrix_bytes],
        box_sizes: Boxes(blueprint.tiles()[side]).sizes().to_vec(),
    }
}

fn reducer_launch(
    blueprint: &Blueprint,
    tiling: &Tiling,
    slot_elements: Value,
    derived: &mut Derived,
) -> Launch {
    let adders = derived
        .value(of(tiling.parts).ceil_div(constant(reducer::UNROLL)).lesser(constant(reducer::MAX_ADDERS)));
    let per_block = reducer::PIECES_PER_BLOCK * vector_elements(blueprint.dtype);
    Launch {
        kernel: 1,
        grid: [
            tiling.split_tiles,
            derived.value(of(slot_elements).ceil_div(constant(per_block))),
            constant(1),
        ],
        block: [constant(reducer::PIECES_PER_BLOCK), adders, constant(1)],
        shared_bytes: derived.value(adders * constant(per_block * blueprint.sum_bytes())),
        arguments: Signature::reducer(blueprint.dtype, tiling, [blueprint.block.m, blueprint.block.n])
            .arguments,
    }
}
