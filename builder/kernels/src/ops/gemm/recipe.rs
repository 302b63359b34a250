//! The launches of a tiled product: of a GEMM, or of one within another operation.

use kernelpack::{
    DType,
    format::{Attribute, Expr, Memory, Value, Var, gemm as call, gemm::Variant},
};

use super::{Config, Split, parameters::Arguments, space::GENERAL_WEIGHTS_TILING, tensor_maps};
use crate::{
    launch::{
        divisor::DivisorArgument,
        draft::{Draft, constant, is_multiple, of, operand},
        work::Tiled,
    },
    ops::{
        kernel_id::KernelId,
        recipe::{Formula, Recipe, RecipeBuilder, Task},
    },
    tiled::{
        blueprint::Blueprint,
        counter,
        epilogue::destination::{Destination, Matrices},
        groups::Groups,
        loader::{Transfer, gather},
        main_loop::block_scales,
        reduction,
        scheduler::{Grid, Order, Tiling},
        weights,
    },
};

/// A part with fewer K steps spends more on filling its pipeline and on its sums than it saves.
const MIN_STEPS_PER_PART: i64 = 4;
/// With more waves, a convolution gains nothing by splitting its last, and a copy of its input may need all the workspace.
const MOST_SPLIT_WAVES: i64 = 32;

/// An operand of a product.
pub(crate) enum Matrix {
    /// With a number that has no low bit which the address of any row lacks.
    Dense(Matrices, Expr),
    Gathered(Box<Gathered>),
}

/// A convolution's input. Its guards are the convolution's to add.
pub(crate) struct Gathered {
    pub arguments: gather::Arguments,
    pub images: Value,
    /// Those that each pixel of a group has in memory. Its geometry may have more, which read as zeros.
    pub stored_channels: Value,
}

/// Those of a transposed convolution. Each has `m` by `n` sums, of at most `k` terms.
pub(crate) struct Phases {
    pub count: Value,
    pub mean_k: Expr,
}

/// `batch` times `groups` products of the same sizes.
pub(crate) struct Product {
    pub m: Value,
    pub n: Value,
    pub k: Value,
    pub batch: Value,
    pub groups: Value,
    pub phases: Option<Phases>,
    pub operands: [Matrix; 2],
    pub destination: Destination,
    pub output_bytes: Expr,
    pub requests: Requests,
}

/// What the caller of a GEMM can ask for or promise, each as 0 or 1. By default, nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requests {
    is_batch_invariant: Value,
    has_constant_weights: Value,
    has_fast_accumulation: Value,
}

impl Product {
    fn phase_count(&self) -> Value {
        self.phases.as_ref().map_or(constant(1), |phases| phases.count)
    }

    /// The rows and columns of A or B as it is stored.
    pub(super) fn stored(&self, blueprint: &Blueprint, side: usize) -> (Value, Value) {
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
            residual: Some(matrices(call::RESIDUAL, call::LD_RESIDUAL, call::STRIDE_RESIDUAL)),
            biases: [call::ROW_BIAS, call::BIAS].map(|place| Some(operand(place))),
            bias_type: call::BIAS_TYPE.into(),
            scaled_side: constant(0),
            device_factors: call::DEVICE_FACTORS.map(|place| Some(operand(place))),
            factor_type: call::FACTOR_TYPE.into(),
            has_pointer_arrays: call::HAS_POINTER_ARRAYS.into(),
        };
        let size_if = |dtype: &DType| of(call::OUTPUT_TYPE).equals(*dtype as i64) * constant(dtype.bytes());
        let mut recipe = RecipeBuilder::new(self, KernelId::Gemm(self.blueprint));
        let product = Product {
            m: call::M.into(),
            n: if self.blueprint.is_gated() { recipe.draft.value(of(call::N) * 2) } else { call::N.into() },
            k: call::K.into(),
            batch: call::BATCH.into(),
            groups: constant(1),
            phases: None,
            operands: [
                Matrix::Dense(matrices(call::A, call::LDA, call::STRIDE_A), of(call::ALIGN_A)),
                Matrix::Dense(matrices(call::B, call::LDB, call::STRIDE_B), of(call::ALIGN_B)),
            ],
            destination,
            output_bytes: self.blueprint.outputs().iter().map(size_if).fold(of(0), |sum, size| size + sum),
            requests: Requests {
                is_batch_invariant: call::IS_BATCH_INVARIANT.into(),
                has_constant_weights: call::HAS_CONSTANT_WEIGHTS.into(),
                has_fast_accumulation: call::HAS_FAST_ACCUMULATION.into(),
            },
        };
        self.add_product(&mut recipe, &product);
        recipe.finish()
    }

    /// Adds the guards and the step that compute a product with this configuration.
    pub(crate) fn add_product(&self, recipe: &mut RecipeBuilder, product: &Product) {
        let (draft, blueprint) = (&mut recipe.draft, &self.blueprint);
        self.add_guards(draft, product);
        let (tiling, destination) = (self.tiling(draft, product), product.destination);
        let has_constant_weights = product.requests.has_constant_weights;
        let mut arguments = Arguments { tiling, destination, has_constant_weights, ..Arguments::default() };
        for (side, operand) in product.operands.iter().enumerate() {
            match operand {
                Matrix::Dense(matrices, _) => arguments.operands[side] = Some(*matrices),
                Matrix::Gathered(input) => arguments.gather = input.arguments,
            }
        }
        match blueprint.variant {
            Variant::Quantized(_) => arguments.weights = weights::loader::Arguments::new(draft),
            Variant::BlockScaled => arguments.block_scales = block_scales::Arguments::new(draft, blueprint),
            Variant::Plain | Variant::Gated | Variant::Scaled | Variant::Grouped => {}
        }
        if blueprint.transfer == Transfer::Tma {
            arguments.maps = tensor_maps::all(draft, blueprint, product);
        }
        let (grid, cluster) = self.grid(draft, &tiling);
        let dependent = blueprint.is_dependent.then_some(Attribute::DependentLaunch(constant(1)));
        recipe.launch(Task {
            kernel: KernelId::Gemm(*blueprint),
            grid,
            block: [blueprint.threads(), 1].map(constant),
            shared_bytes: constant(blueprint.shared_bytes()),
            attributes: cluster
                .map(|[x, y]| Attribute::Cluster([x, y, constant(1)]))
                .into_iter()
                .chain(dependent)
                .collect(),
            parameters: arguments.of(blueprint),
            formula: Some(Formula::Tiled(
                blueprint.traits(),
                tiling.into(),
                sizes(blueprint, product).into(),
            )),
        });
    }

    /// The blocks of the grid along x and y, and those of a cluster.
    fn grid(&self, draft: &mut Draft, tiling: &Tiling) -> ([Value; 2], Option<[Value; 2]>) {
        let (sharers, one) = (self.blueprint.cluster_blocks(), constant(1));
        if tiling.in_clusters {
            return (
                [draft.value(tiling.whole_tiles + tiling.split_tiles), tiling.parts],
                Some([one, tiling.parts]),
            );
        }
        let items = match self.blueprint.grid {
            Grid::BlockPerItem => of(tiling.work_items),
            Grid::Persistent => self.wave(self.blueprint.resident_blocks()).lesser(tiling.work_items),
        };
        match sharers {
            1 => ([draft.value(items), one], None),
            _ => ([draft.value(items * constant(sharers)), one], Some([constant(sharers), one])),
        }
    }

    /// The work items that run at once, with so many blocks on each multiprocessor.
    fn wave(&self, blocks: u32) -> Expr {
        match self.blueprint.cluster_blocks() {
            1 => Var::MULTIPROCESSORS * constant(blocks),
            sharers => (Var::MULTIPROCESSORS / constant(sharers)).greater(1) * constant(blocks),
        }
    }

    fn tiling(&self, draft: &mut Draft, product: &Product) -> Tiling {
        let (&Product { m, n, k, batch, groups, .. }, blueprint) = (product, &self.blueprint);
        let [tiles_m, tiles_n] = [(m, 0), (n, 1)].map(|(size, side)| {
            of(size).ceil_div(constant(blueprint.extent(side) * blueprint.cluster[side]))
        });
        let row_groups = row_groups(blueprint);
        let tiles_m = row_groups.map_or(tiles_m, |groups| groups.most_tiles(m, blueprint.block.m));
        let [tiles_m, tiles_n] = [tiles_m, tiles_n * product.phase_count()].map(|tiles| draft.value(tiles));
        let product_tiles = draft.value(tiles_m * tiles_n);
        let tiles = draft.value(product_tiles * batch * groups);
        let band = draft.value(of(tiles_m).lesser(constant(self.band.div_ceil(blueprint.cluster[0]))));
        let order = Order {
            groups: blueprint.gather.map(|_| DivisorArgument::new(draft, groups)).unwrap_or_default(),
            product_tiles: DivisorArgument::new(draft, product_tiles),
            band_tiles: DivisorArgument::new(draft, band * tiles_n),
            band_rows: [of(band), tiles_m % of(band).greater(1)]
                .map(|rows| DivisorArgument::new(draft, rows)),
        };
        let (whole_tiles, work_items, parts) = (tiles, tiles, constant(1));
        let row_groups = row_groups.unwrap_or_default();
        let whole =
            Tiling { m, n, k, row_groups, order, band, whole_tiles, work_items, parts, ..Tiling::default() };

        let (candidates, wanted) = match self.split {
            Split::None => return whole,
            Split::Ways(ways) | Split::Cluster(ways) => (tiles, of(constant(ways.min(counter::MAX_PARTS)))),
            Split::Fill { blocks, waves } => {
                let is_worthwhile = match blueprint.gather {
                    Some(_) => of(tiles).less_than(self.wave(blocks) * MOST_SPLIT_WAVES),
                    None => of(1),
                };
                let last_wave = draft.value(tiles % self.wave(blocks) * is_worthwhile);
                let filling = self.wave(blocks) * constant(waves) / of(last_wave).greater(1);
                (last_wave, filling.lesser(constant(counter::MAX_PARTS)))
            }
        };
        // Parts are whole K steps, and none is empty.
        let step = constant(blueprint.block.k);
        let deepest = k / (i64::from(blueprint.block.k) * MIN_STEPS_PER_PART);
        let part_k = draft.value(of(k).ceil_div(wanted.lesser(deepest).greater(1) * step).greater(1) * step);
        let parts = draft.value(of(k).ceil_div(part_k));
        let split_tiles = draft.value(of(1).less_than(parts) * candidates);
        let whole_tiles = draft.value(tiles - split_tiles);
        let split_items = draft.value(split_tiles * parts);
        let work_items = draft.value(split_items + whole_tiles);
        let in_clusters = matches!(self.split, Split::Cluster(_));
        let bytes = split_items * constant(reduction::part_bytes(blueprint));
        let workspace = (!in_clusters).then(|| draft.reserve(Memory::Workspace, bytes));
        let per_split_tiles = DivisorArgument::new(draft, split_tiles);
        Tiling {
            whole_tiles,
            split_tiles,
            per_split_tiles,
            parts,
            part_k,
            work_items,
            workspace,
            in_clusters,
            ..whole
        }
    }

    fn add_guards(&self, draft: &mut Draft, product: &Product) {
        let (blueprint, requests) = (&self.blueprint, product.requests);
        if blueprint.has_coarse_sums {
            draft.guard(of(requests.has_fast_accumulation));
        }
        if matches!(blueprint.variant, Variant::Plain | Variant::Gated)
            && !blueprint.takes_pointer_arrays()
            && product.destination.has_pointer_arrays != constant(0)
        {
            draft.guard(of(product.destination.has_pointer_arrays).equals(0));
        }
        // Whether the workspace suffices depends on m, and so does whether a narrow tile spans A.
        let depends_on_m = matches!(self.split, Split::Ways(_) | Split::Fill { .. })
            || blueprint.most_extents()[0].is_some();
        if depends_on_m && requests.is_batch_invariant != constant(0) {
            draft.guard(of(requests.is_batch_invariant).equals(0));
        }
        // Expanding weights takes nearly all the instructions that a multiprocessor can issue while they arrive, and the
        // kernels for one row need half. So one row is left to those, and to the configuration that takes everything.
        let is_general =
            [blueprint.block, blueprint.warps] == GENERAL_WEIGHTS_TILING && self.split == Split::None;
        if blueprint.has_rival_for_one_row() && !is_general {
            draft.guard(of(1).less_than(product.m + requests.is_batch_invariant));
        }
        for (side, operand) in product.operands.iter().enumerate() {
            let element_bytes = blueprint.tiles()[side].element_bytes();
            let (width, (_, columns)) = (blueprint.load_bytes[side], product.stored(blueprint, side));
            // The runtime has checked all that quantised weights need.
            let (Matrix::Dense(_, alignment), None) = (operand, blueprint.weights()) else { continue };
            draft.guard(if width == element_bytes { of(1) } else { is_multiple(alignment.clone(), width) });
            if let Some(most) = blueprint.most_extents()[side] {
                draft.guard(of(columns).at_most(constant(most)));
            }
            if blueprint.transfer != Transfer::Tma && !blueprint.is_async(side) {
                // A load into registers cannot stop within a vector.
                draft.guard(is_multiple(columns, width / element_bytes));
            }
        }
        if blueprint.grid == Grid::Persistent {
            // A block counts its work items in 31 bits.
            let [rows, columns] = [(product.m, 0), (product.n, 1)]
                .map(|(size, side)| of(size).ceil_div(constant(blueprint.extent(side))));
            let rows =
                row_groups(blueprint).map_or(rows, |groups| groups.most_tiles(product.m, blueprint.block.m));
            draft.guard((rows * columns * product.batch).less_than(1 << 27));
        }
    }
}

/// Those of the call, if the kernel takes any.
pub(super) fn row_groups(blueprint: &Blueprint) -> Option<Groups> {
    blueprint
        .variant
        .takes_groups()
        .then_some(Groups { offsets: Some(operand(call::OFFSETS)), count: call::GROUPS.into() })
}

fn sizes(blueprint: &Blueprint, product: &Product) -> Tiled<Expr> {
    // The strides of quantised weights count words.
    let element_bytes =
        [blueprint.dtype.bytes(), blueprint.weights().map_or(blueprint.dtype.bytes(), |_| 4)].map(constant);
    let (extents, k) = (
        [of(product.m), product.n * product.phase_count()],
        product.phases.as_ref().map_or(of(product.k), |all| all.mean_k.clone()),
    );
    let [(align_a, stored_bytes_a), (align_b, stored_bytes_b)] =
        [0, 1].map(|side| match &product.operands[side] {
            Matrix::Dense(Matrices { leading, stride, .. }, _) => {
                let is_shared = blueprint.gather.is_some() || *stride == constant(0);
                let bytes = extents[side].clone() * k.clone() * product.groups * element_bytes[side];
                ((*leading | *stride) * element_bytes[side], if is_shared { bytes } else { of(0) })
            }
            // A pixel's channels follow each other, and so do the pixels of a line.
            Matrix::Gathered(input) => {
                let geometry = input.arguments.geometry;
                let run = if blueprint.tiles()[side].k_major { input.stored_channels } else { constant(1) };
                let elements = input.images * geometry.input_pixels * geometry.channels;
                (run * element_bytes[side], elements * element_bytes[side])
            }
        });
    let c = product.destination.c.map_or(of(0), |c| c.leading | c.stride);
    // With channels first, a phase's outputs are stored one by one.
    let c = match &product.operands[0] {
        Matrix::Gathered(input) if product.phases.is_some() => {
            c | of(input.arguments.has_channels_last).equals(0)
        }
        Matrix::Gathered(_) | Matrix::Dense(..) => c,
    };
    // Groups are seen as a batch of their mean size.
    let ([m, n], batch) = (extents, product.batch * product.groups);
    let (m, batch) = match row_groups(blueprint).map(|groups| groups.occupied(product.m)) {
        Some(occupied) => (m.ceil_div(occupied.clone()), occupied),
        None => (m, batch),
    };
    // A gate has an output for every two sums. That saves about what its activation costs.
    let (output_bytes, activation) = match blueprint.is_gated() {
        true => (product.output_bytes.clone() / 2, None),
        false => (product.output_bytes.clone(), product.destination.activation),
    };
    Tiled {
        m,
        n,
        k,
        batch,
        align_a,
        align_b,
        align_c: product.output_bytes.clone() * c,
        output_bytes,
        activation: activation.map_or(of(0), of),
        stored_bytes_a,
        stored_bytes_b,
    }
}
