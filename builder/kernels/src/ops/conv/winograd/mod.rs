//! Winograd's minimal filtering for 3x3 windows, after Lavin and Gray, "Fast Algorithms for
//! Convolutional Neural Networks" (2016).
//!
//! The output is cut into square tiles. Each input patch and each filter is transformed into as many
//! values as the patch has pixels. Values in the same position make up a *plane*; one product for each
//! plane sums over the channels, and a last transform turns each tile's sums into outputs.

mod kernels;

use kernelpack::{
    DType, TensorLayout,
    format::{Expr, Memory, Value, conv as call},
};

use self::kernels::{Arguments, THREADS};
use super::product::{all_one, destination};
use crate::{
    launch::{
        draft::{Draft, constant, of},
        work::Streaming,
    },
    ops::{
        gemm::{self, Matrix, Product, Requests},
        kernel_id::KernelId,
        recipe::{Formula, RecipeBuilder, Task},
    },
    tiled::epilogue::destination::{Destination, Matrices},
};

/// The sides of the output tiles for a type. F(4x4) would lose too many of a half's bits.
pub(super) fn tiles(dtype: DType) -> &'static [u32] {
    match dtype {
        DType::F32 => &[2, 4],
        DType::F16 => &[2],
        _ => &[],
    }
}

/// What is transformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    Filter,
    Input,
    Output,
}

/// One of the three transform kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transform {
    stage: Stage,
    tile: u32,
    dtype: DType,
    layout: TensorLayout,
}

impl Transform {
    /// The side of an input patch.
    fn patch(self) -> u32 {
        self.tile + 2
    }

    /// The type of the planes that this kernel writes or reads.
    fn plane_type(self) -> DType {
        if self.stage == Stage::Output { DType::F32 } else { self.dtype }
    }

    /// Reserves the planes, of so many rows and columns, and launches a thread for each element of one.
    fn task(self, draft: &mut Draft, [rows, columns]: [Value; 2], arguments: Arguments) -> (Matrices, Task) {
        let (planes, element_bytes) = (self.patch().pow(2), self.plane_type().bytes());
        let elements = draft.value(rows * columns);
        draft.guard(of(elements).less_than(1 << 31));
        // Rows are padded to whole vectors, so that the products copy at full width.
        let leading = draft.value((columns + 7) & -8);
        let stride = draft.value(rows * leading);
        let memory = if self.stage == Stage::Filter { Memory::Prepared } else { Memory::Workspace };
        let start = draft.reserve(memory, stride * constant(planes * element_bytes));
        let matrices = Matrices { start, leading, stride };

        let blocks = draft.value(of(elements).ceil_div(constant(THREADS)));
        let task = Task {
            kernel: KernelId::Winograd(self),
            grid: [blocks, constant(1)],
            block: [THREADS, 1].map(constant),
            shared_bytes: constant(0),
            attributes: Vec::new(),
            parameters: Arguments { planes: Some(matrices), elements, columns, ..arguments }.parameters(self),
            formula: Some(Formula::Streaming(self.work(blocks, elements).into())),
        };
        (matrices, task)
    }

    fn work(self, blocks: Value, threads: Value) -> Streaming<Expr> {
        let (planes, is_strided) = (self.patch().pow(2), self.layout == TensorLayout::Nchw);
        // The tensor's elements for each thread: its own, those that it asks for, and their spacing.
        let (own, asked, spacing) = match self.stage {
            Stage::Filter => (9, 9, if is_strided { 8 } else { 1 }),
            Stage::Input => (self.tile.pow(2), planes, if is_strided { self.tile } else { 1 }),
            Stage::Output => (self.tile.pow(2), self.tile.pow(2), 1),
        };
        let bytes = |elements: u32| {
            threads * constant(planes * self.plane_type().bytes() + elements * self.dtype.bytes())
        };
        Streaming {
            blocks: of(blocks),
            threads: of(constant(THREADS)),
            registers: of(constant(planes + 32)),
            instructions: of(constant(100 + planes * (8 + self.patch()))),
            round_trips: of(1),
            unique_bytes: bytes(own),
            sector_bytes: bytes(asked * spacing),
        }
    }
}

pub(super) fn add(recipe: &mut RecipeBuilder, layout: TensorLayout, tile: u32, config: &gemm::Config) {
    let (draft, dtype) = (&mut recipe.draft, config.blueprint.dtype);
    draft.guard(
        of(call::TAPS).equals(9).and(of(call::WINDOW[1]).equals(3)).and(of(call::WINDOW[2]).equals(3)),
    );
    let flat = [call::GROUPS, call::INPUT[0], call::OUTPUT[0], call::STRIDE[1], call::STRIDE[2]];
    draft.guard(all_one(flat.into_iter().chain(call::DILATION).chain(call::UPSAMPLE)));
    draft.guard(of(call::PADDING[0]).equals(0));

    let [tiles_y, tiles_x] = [1, 2].map(|axis| draft.value(of(call::OUTPUT[axis]).ceil_div(constant(tile))));
    let tiles = draft.value(tiles_y * tiles_x * call::BATCH);
    let arguments =
        Arguments { tiles_y, tiles_x, destination: destination(draft, layout), ..Arguments::default() };
    let (channels, filters) = (call::CHANNELS.into(), call::FILTERS.into());
    // Whichever is contiguous in the tensors is so in the planes.
    let in_order =
        |channels| if layout == TensorLayout::Nhwc { [tiles, channels] } else { [channels, tiles] };
    let mut transform = |stage, shape| Transform { stage, tile, dtype, layout }.task(draft, shape, arguments);
    let (weights, filter_task) = transform(Stage::Filter, [filters, channels]);
    let (patches, input_task) = transform(Stage::Input, in_order(channels));
    let (sums, output_task) = transform(Stage::Output, in_order(filters));

    let [weights, patches] = [weights, patches].map(|planes| Matrix::Dense(planes, of(16)));
    let [m, n] = in_order(filters);
    let product = Product {
        m,
        n,
        k: channels,
        batch: constant((tile + 2).pow(2)),
        groups: constant(1),
        phases: None,
        operands: if layout == TensorLayout::Nhwc { [patches, weights] } else { [weights, patches] },
        destination: Destination {
            c: Some(sums),
            alignment: constant(16),
            output_type: constant(DType::F32 as u32),
            ..Destination::default()
        },
        output_bytes: of(4),
        requests: Requests::default(),
    };
    recipe.prepare(filter_task);
    recipe.launch(input_task);
    config.add_product(recipe, &product);
    recipe.launch(output_task);
}
