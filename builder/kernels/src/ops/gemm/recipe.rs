//! The launches of a tiled product: of a GEMM, or of one within another operation.

use kernelpack::{
    DType,
    format::{Expr, Memory, TensorMap, Value, Var, conv, gemm as call},
};

use super::{Config, Split, parameters::Arguments, reducer};
use crate::{
    launch::{
        draft::{Draft, constant, is_multiple, of, operand, replace_zero, zero_unless},
        work::Tiled,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, Recipe, RecipeBuilder, Task},
    },
    tiled::{
        blueprint::Blueprint,
        epilogue::{
            destination::{Destination, Matrices},
            output::vector_elements,
        },
        loader::{Transfer, gather, tma::Boxes},
        scheduler::{Grid, SLOT_ALIGNMENT, Tiling},
    },
};

/// A part with fewer K steps spends more on filling its pipeline and on its sums than it saves.
const MIN_STEPS_PER_PART: i64 = 4;
/// A tensor map's strides are below this.
const TMA_STRIDE_LIMIT_BYTES: i64 = 1 << 40;
/// `CU_TENSOR_MAP_SWIZZLE_128B`.
const TMA_SWIZZLE: u32 = 3;

/// An operand of a product.
pub(crate) enum Matrix {
    /// With a number that has no low bit which the address of any row lacks.
    Dense(Matrices, Expr),
    /// A convolution's input, with its size in bytes. Its guards are the convolution's to add.
    Gathered(Box<gather::Arguments>, Expr),
}

/// `batch` times `groups` products of the same sizes.
pub(crate) struct Product {
    pub m: Value,
    pub n: Value,
    pub k: Value,
    pub batch: Value,
    pub groups: Value,
    pub operands: [Matrix; 2],
    pub destination: Destination,
    pub output_bytes: Expr,
}

impl Product {
    /// The rows and columns of A or B as it is stored.
    fn stored(&self, blueprint: &Blueprint, side: usize) -> (Value, Value) {
        let extent = [self.m, self.n][side];
        if blueprint.tiles()[side].k_major { (extent, self.k) } else { (self.k, extent) }
    }
}

impl Config {
    /// The launches of this configuration as a GEMM. No code is generated yet.
    pub fn recipe(&self) -> Recipe {
        let matrices = |index, leading: Var, stride: Var| Matrices {
            start: operand(index),
            leading: leading.into(),
            stride: stride.into(),
        };
        let c = matrices(call::C, call::LDC, call::STRIDE_C);
        let destination = Destination {
            c: Some(c),
            addend: Some(c),
            alignment: call::ALIGN_C.into(),
            output_type: call::OUTPUT_TYPE.into(),
            activation: Some(call::ACTIVATION),
            ..Destination::default()
        };
        let size_if = |dtype: &DType| of(call::OUTPUT_TYPE).equals(*dtype as i64) * constant(dtype.bytes());
        let product = Product {
            m: call::M.into(),
            n: call::N.into(),
            k: call::K.into(),
            batch: call::BATCH.into(),
            groups: constant(1),
            operands: [
                Matrix::Dense(matrices(call::A, call::LDA, call::STRIDE_A), of(call::ALIGN_A)),
                Matrix::Dense(matrices(call::B, call::LDB, call::STRIDE_B), of(call::ALIGN_B)),
            ],
            destination,
            output_bytes: self
                .blueprint
                .dtype
                .outputs()
                .iter()
                .map(size_if)
                .fold(of(0), |sum, size| size + sum),
        };
        let mut recipe = RecipeBuilder::new(self, KernelId::Gemm(self.blueprint));
        self.add_product(&mut recipe, &product);
        recipe.finish()
    }

    /// Adds the guards and the steps that compute a product with this configuration.
    pub(crate) fn add_product(&self, recipe: &mut RecipeBuilder, product: &Product) {
        let (draft, blueprint) = (&mut recipe.draft, &self.blueprint);
        add_guards(draft, blueprint, product);
        let tiling = self.tiling(draft, product);
        let mut arguments = Arguments { tiling, destination: product.destination, ..Arguments::default() };
        for (side, operand) in product.operands.iter().enumerate() {
            match operand {
                Matrix::Dense(matrices, _) => arguments.operands[side] = Some(*matrices),
                Matrix::Gathered(gather, _) => arguments.gather = **gather,
            }
        }
        let blocks = match blueprint.grid {
            Grid::BlockPerItem => tiling.work_items,
            Grid::Persistent => {
                let resident = Var::MULTIPROCESSORS * constant(blueprint.resident_blocks());
                draft.value(resident.lesser(tiling.work_items))
            }
        };
        if blueprint.transfer == Transfer::Tma {
            let operands = arguments.operands.into_iter().flatten().enumerate();
            arguments.maps = operands
                .map(|(side, matrices)| tensor_map(draft, blueprint, product, side, matrices))
                .collect();
        }
        recipe.launch(Task {
            kernel: KernelId::Gemm(*blueprint),
            grid: [blocks, constant(1)],
            block: [blueprint.threads(), 1].map(constant),
            shared_bytes: constant(blueprint.shared_bytes()),
            parameters: arguments.main(blueprint),
            formula: Some(Formula::Tiled(
                blueprint.traits(),
                tiling.into(),
                sizes(blueprint, product).into(),
            )),
        });
        if self.split != Split::None {
            add_reducer(recipe, blueprint, &arguments);
        }
    }

    fn tiling(&self, draft: &mut Draft, product: &Product) -> Tiling {
        let (&Product { m, n, k, batch, groups, .. }, block) = (product, self.blueprint.block);
        let tiles_m = draft.value(of(m).ceil_div(constant(block.m)));
        let tiles_n = draft.value(of(n).ceil_div(constant(block.n)));
        let tiles = draft.value(tiles_m * tiles_n * batch * groups);
        let band = draft.value(of(tiles_m).lesser(constant(self.band)));
        let (whole_tiles, work_items, parts) = (tiles, tiles, constant(1));
        let whole = Tiling {
            m,
            n,
            k,
            groups,
            tiles_m,
            tiles_n,
            band,
            whole_tiles,
            work_items,
            parts,
            ..Tiling::default()
        };

        let (candidates, wanted) = match self.split {
            Split::None => return whole,
            Split::Ways(ways) => (tiles, of(constant(ways))),
            Split::Fill { blocks, waves } => {
                let wave = Var::MULTIPROCESSORS * constant(blocks);
                let last_wave = draft.value(tiles % wave.clone());
                (last_wave, wave * constant(waves) / of(last_wave).greater(1))
            }
        };
        // Parts are whole K steps, and none is empty.
        let deepest = k / (i64::from(block.k) * MIN_STEPS_PER_PART);
        let steps = of(k).ceil_div(wanted.lesser(deepest).greater(1) * constant(block.k));
        let part_k = draft.value(steps.greater(1) * constant(block.k));
        let parts = draft.value(of(k).ceil_div(part_k));
        let split_tiles = draft.value(of(1).less_than(parts) * candidates);
        let whole_tiles = draft.value(tiles - split_tiles);
        let work_items = draft.value(split_tiles * parts + whole_tiles);
        let padded_columns = (n + i64::from(SLOT_ALIGNMENT - 1)) & -i64::from(SLOT_ALIGNMENT);
        let slot_rows = draft.value(of(m).lesser(constant(block.m)));
        let slot_columns = draft.value(padded_columns.lesser(constant(block.n.max(SLOT_ALIGNMENT))));
        let bytes = split_tiles * parts * slot_rows * slot_columns * constant(self.blueprint.sum_bytes());
        let workspace = Some(draft.reserve(Memory::Workspace, bytes));
        Tiling {
            whole_tiles,
            split_tiles,
            parts,
            part_k,
            work_items,
            workspace,
            slot_rows,
            slot_columns,
            ..whole
        }
    }
}

fn add_guards(draft: &mut Draft, blueprint: &Blueprint, product: &Product) {
    for (side, operand) in product.operands.iter().enumerate() {
        let element_bytes = blueprint.tiles()[side].element_bytes();
        let (width, (rows, columns)) = (blueprint.load_bytes[side], product.stored(blueprint, side));
        let Matrix::Dense(matrices, alignment) = operand else { continue };
        draft.guard(if width == element_bytes { of(1) } else { is_multiple(alignment.clone(), width) });
        if let Some(most) = blueprint.most_extents()[side] {
            draft.guard(of(columns).at_most(constant(most)));
        }
        if blueprint.transfer == Transfer::Tma {
            let stride = (rows * matrices.leading).greater(matrices.stride);
            draft.guard(stride.less_than(TMA_STRIDE_LIMIT_BYTES / i64::from(element_bytes) - 16));
        } else if !blueprint.is_async(side) {
            // A load into registers cannot stop within a vector.
            draft.guard(is_multiple(columns, width / element_bytes));
        }
    }
    if blueprint.transfer == Transfer::Tma {
        // A tensor map cannot be empty.
        draft.guard(of(product.k));
    }
    if blueprint.grid == Grid::Persistent {
        // A block counts its work items in 32 bits.
        draft.guard(
            (of(product.m).ceil_div(64) * of(product.n).ceil_div(8) * product.batch).less_than(1 << 30),
        );
    }
}

fn sizes(blueprint: &Blueprint, product: &Product) -> Tiled<Expr> {
    let element_bytes = blueprint.tiles().map(|tile| constant(tile.element_bytes()));
    let [(align_a, stored_bytes_a), (align_b, stored_bytes_b)] =
        [0, 1].map(|side| match &product.operands[side] {
            Matrix::Dense(Matrices { leading, stride, .. }, _) => {
                let is_shared = blueprint.gather.is_some() || *stride == constant(0);
                let bytes = [product.m, product.n][side] * product.k * product.groups * element_bytes[side];
                ((*leading | *stride) * element_bytes[side], if is_shared { bytes } else { of(0) })
            }
            // A pixel's channels follow each other, and so do the pixels of a line.
            Matrix::Gathered(_, bytes) if side == 0 => {
                (conv::GROUP_CHANNELS * element_bytes[side], bytes.clone())
            }
            Matrix::Gathered(_, bytes) => (of(element_bytes[side]), bytes.clone()),
        });
    let c = product.destination.c.map_or(of(0), |c| c.leading | c.stride);
    Tiled {
        m: of(product.m),
        n: of(product.n),
        k: of(product.k),
        batch: product.batch * product.groups,
        align_a,
        align_b,
        align_c: product.output_bytes.clone() * c,
        output_bytes: product.output_bytes.clone(),
        stored_bytes_a,
        stored_bytes_b,
    }
}

/// Columns, rows and batch of A or B. An operand that the batch shares has one matrix.
fn tensor_map(
    draft: &mut Draft,
    blueprint: &Blueprint,
    product: &Product,
    side: usize,
    matrices: Matrices,
) -> TensorMap {
    let ((rows, columns), tile) = (product.stored(blueprint, side), blueprint.tiles()[side]);
    let element_bytes = constant(tile.element_bytes());
    // The leading dimension of a single row may be anything, but a stride must be aligned.
    let row_bytes = draft.value((matrices.leading * element_bytes + 15) & -16);
    let matrix_bytes = draft.value(replace_zero(matrices.stride * element_bytes, rows * row_bytes));
    let batch_unless_shared = zero_unless(matrices.stride, product.batch);
    // `CUtensorMapDataType`. With `TFLOAT32`, TMA rounds to nearest what `wgmma` would truncate.
    // Otherwise it only moves the bits, so 8-bit types are all `UINT8`.
    let data_type = match tile.dtype {
        DType::F16 => 6,
        DType::Bf16 => 9,
        DType::Tf32 => 11,
        _ => 0,
    };
    let sizes = vec![columns, rows, draft.value(replace_zero(batch_unless_shared, 1))];
    let stride_bytes = vec![row_bytes, matrix_bytes];
    TensorMap::tiled(matrices.start, data_type, TMA_SWIZZLE, sizes, stride_bytes, &Boxes::of(tile).sizes())
}

fn add_reducer(recipe: &mut RecipeBuilder, blueprint: &Blueprint, arguments: &Arguments) {
    let Tiling { split_tiles, parts, slot_rows, slot_columns, .. } = arguments.tiling;
    let draft = &mut recipe.draft;
    let adders =
        draft.value(of(parts).ceil_div(constant(reducer::UNROLL)).lesser(constant(reducer::MAX_ADDERS)));
    let per_block = reducer::PIECES_PER_BLOCK * vector_elements(blueprint.dtype);
    let task = Task {
        kernel: KernelId::Reduce(blueprint.dtype),
        grid: [split_tiles, draft.value((slot_rows * slot_columns).ceil_div(constant(per_block)))],
        block: [constant(reducer::PIECES_PER_BLOCK), adders],
        shared_bytes: draft.value(adders * constant(per_block * blueprint.sum_bytes())),
        parameters: arguments.reducer(blueprint.dtype, [blueprint.block.m, blueprint.block.n]),
        formula: None,
    };
    recipe.launch(task);
}
