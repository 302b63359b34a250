//! A convolution as one product: implicit, precomputed, or plain for a 1x1 window. A transposed one is implicit.

use kernelpack::{
    DType, TensorLayout,
    format::{Expr, Memory, Pointer, Value, Var, conv as call, operands},
};

use super::{
    repack::{Repack, Repacking},
    tables,
};
use crate::{
    launch::{
        draft::{Draft, constant, is_multiple, of, operand},
        geometry::Geometry,
    },
    ops::{
        gemm::{self, Gathered, Matrix, Phases, Product, Requests},
        recipe::RecipeBuilder,
    },
    streaming::VECTOR_BYTES,
    tiled::{
        blueprint::Blueprint,
        epilogue::destination::{Destination, Matrices},
        loader::{
            gather::{self, Gather, Pixels, Share},
            window::MASK_BITS,
        },
    },
};

/// The output and the residual as matrices: one of pixels by channels, or for each image one of
/// channels by pixels.
pub(super) fn destination(draft: &mut Draft, layout: TensorLayout) -> Destination {
    let channels_are_rows = layout == TensorLayout::Nchw;
    let channel_elements = if channels_are_rows { call::OUTPUT_PIXELS.into() } else { constant(1) };
    let offset_bytes = draft.value(call::FIRST_OUTPUT_CHANNEL * channel_elements * call::OUTPUT_BYTES);
    let mut matrices = |start, channels: Var| match channels_are_rows {
        true => {
            Matrices { start, leading: channel_elements, stride: draft.value(channels * channel_elements) }
        }
        false => Matrices { start, leading: channels.into(), stride: constant(0) },
    };
    let c =
        matrices(Pointer { memory: Memory::Operand(operands::OUTPUT), offset_bytes }, call::OUTPUT_CHANNELS);
    let residual = matrices(operand(operands::RESIDUAL), call::FILTERS);
    let steps = match channels_are_rows {
        true => of(call::OUTPUT_PIXELS),
        false => call::FIRST_OUTPUT_CHANNEL | call::OUTPUT_CHANNELS | call::GROUP_FILTERS,
    };
    Destination {
        c: Some(c),
        addend: Some(residual),
        alignment: draft.value(((steps * call::OUTPUT_BYTES) | call::ALIGN_OUTPUT) & 31),
        output_type: call::OUTPUT_TYPE.into(),
        biases: [channels_are_rows, !channels_are_rows]
            .map(|is_there| is_there.then(|| operand(operands::BIAS))),
        bias_type: call::OUTPUT_TYPE.into(),
        scaled_side: if channels_are_rows {
            call::HAS_FILTER_SCALES.into()
        } else {
            draft.argument(call::HAS_FILTER_SCALES * 2)
        },
        activation: Some(call::ACTIVATION),
        ..Destination::default()
    }
}

/// Whether each of these variables, none of which is below 1, is 1.
pub(super) fn all_one(vars: impl IntoIterator<Item = Var>) -> Expr {
    vars.into_iter().map(of).reduce(|all, var| all | var).unwrap_or(of(1)).equals(1)
}

/// Whether the input is a matrix as it stands, as that of a 1x1 window at stride 1 is.
pub fn is_pointwise() -> Expr {
    let ones = [call::TAPS, call::GROUPS].into_iter().chain(call::STRIDE).chain(call::UPSAMPLE);
    all_one(ones).and(of(call::INPUT_PIXELS).equals(call::OUTPUT_PIXELS))
}

/// The input and the weights as a product reads them: the caller's, or copies.
struct Sources {
    input: Pointer,
    weights: Pointer,
    /// For each of the two, a number with no low bit that its address lacks.
    alignments: [Value; 2],
    geometry: Geometry,
    has_channels_last: bool,
}

impl Sources {
    fn new(
        recipe: &mut RecipeBuilder,
        layout: TensorLayout,
        blueprint: &Blueprint,
        repack: Option<Repack>,
    ) -> Self {
        let mut sources = Self {
            input: operand(operands::INPUT),
            weights: operand(operands::WEIGHT),
            alignments: [call::ALIGN_INPUT, call::ALIGN_WEIGHT].map(Value::Var),
            geometry: Geometry::default(),
            has_channels_last: layout == TensorLayout::Nhwc || repack.is_some(),
        };
        let is_transposed = blueprint.pixels == Pixels::Phases;
        if repack.is_none() && !is_transposed {
            return sources;
        }
        let repacking =
            Repacking::new(&mut recipe.draft, repack.unwrap_or(Repack::Channels), blueprint.dtype, layout);
        sources.weights =
            if is_transposed { repacking.transposed_weights(recipe) } else { repacking.weights(recipe) };
        sources.alignments[1] = constant(VECTOR_BYTES);
        if repack.is_some() {
            (sources.input, sources.geometry) = (repacking.input(recipe), repacking.geometry);
            sources.alignments[0] = constant(VECTOR_BYTES);
        }
        sources
    }

    /// A number with no low bit that the address of any row of so many elements lacks, in the input or in the weights.
    fn alignment(&self, operand: usize, row_elements: Value, dtype: DType) -> Expr {
        match self.alignments[operand] {
            copied @ Value::Const(_) => of(copied),
            own => (row_elements * constant(dtype.bytes())) | own,
        }
    }
}

pub(super) fn add(
    recipe: &mut RecipeBuilder,
    layout: TensorLayout,
    config: &gemm::Config,
    repack: Option<Repack>,
) {
    let blueprint = &config.blueprint;
    if blueprint.gather.is_none() {
        recipe.draft.guard(is_pointwise());
    }
    let sources = Sources::new(recipe, layout, blueprint, repack);
    let Geometry { taps, group_channels, .. } = sources.geometry;
    let terms = recipe.draft.value(taps * group_channels);
    let (input, geometry) = match blueprint.gather {
        Some(kind) => gathered(recipe, layout, blueprint, kind, &sources),
        None => (dense(&mut recipe.draft, layout, blueprint.dtype, &sources), sources.geometry),
    };
    let draft = &mut recipe.draft;
    // Only a gathering kernel steps through the weights by group.
    let stride =
        if blueprint.gather.is_some() { draft.value(call::GROUP_FILTERS * terms) } else { constant(0) };
    let weights = Matrices { start: sources.weights, leading: terms, stride };
    let weights = Matrix::Dense(weights, sources.alignment(1, terms, blueprint.dtype));

    let (filters, pixels) = (call::GROUP_FILTERS.into(), geometry.output_pixels);
    let is_transposed = blueprint.pixels == Pixels::Phases;
    let (m, n, batch, operands) = match layout == TensorLayout::Nhwc || is_transposed {
        true => (draft.value(call::BATCH * pixels), filters, constant(1), [input, weights]),
        false => (filters, pixels, call::BATCH.into(), [weights, input]),
    };
    let phases = is_transposed.then(|| {
        let count = draft.value(call::STRIDE[0] * call::STRIDE[1] * call::STRIDE[2]);
        draft.guard(((n + constant(blueprint.block.n)) * count).less_than(1 << 31));
        Phases { count, mean_k: of(terms).ceil_div(count) }
    });
    let product = Product {
        m,
        n,
        k: draft.value(geometry.taps * geometry.group_channels),
        batch,
        groups: call::GROUPS.into(),
        phases,
        operands,
        destination: destination(draft, layout),
        output_bytes: of(call::OUTPUT_BYTES),
        requests: Requests::default(),
    };
    config.add_product(recipe, &product);
}

/// The input of a 1x1 convolution.
fn dense(draft: &mut Draft, layout: TensorLayout, dtype: DType, sources: &Sources) -> Matrix {
    let Geometry { channels, input_pixels, .. } = sources.geometry;
    let leading = if sources.has_channels_last { channels } else { input_pixels };
    let stride =
        if layout == TensorLayout::Nhwc { constant(0) } else { draft.value(channels * input_pixels) };
    Matrix::Dense(Matrices { start: sources.input, leading, stride }, sources.alignment(0, leading, dtype))
}

/// The input, and the geometry by which the kernel goes through it.
fn gathered(
    recipe: &mut RecipeBuilder,
    layout: TensorLayout,
    blueprint: &Blueprint,
    kind: Gather,
    sources: &Sources,
) -> (Matrix, Geometry) {
    let (draft, share, mut geometry) = (&mut recipe.draft, blueprint.gather_share(), sources.geometry);
    let stored_channels = geometry.group_channels;
    if share.vector() > 1 {
        // A vector lies within one tap.
        draft.guard(is_multiple(sources.alignment(0, stored_channels, blueprint.dtype), share.width_bytes));
    }
    let mut window = geometry.window.map(of);
    if share.pixels == Pixels::Phases {
        // The largest phase has so many pixels, and the fullest so many taps.
        geometry.output =
            [0, 1, 2].map(|axis| draft.value(of(call::OUTPUT[axis]).ceil_div(call::STRIDE[axis])));
        geometry.output_pixels = draft.value(geometry.output[0] * geometry.output[1] * geometry.output[2]);
        window = [0, 1, 2].map(|axis| of(call::WINDOW[axis]).ceil_div(call::TAP_PERIOD[axis]));
        geometry.taps = draft.value(window[0].clone() * window[1].clone() * window[2].clone());
    }
    if kind != Gather::General {
        draft.guard(all_one(call::UPSAMPLE));
    }
    let mut is_volume = constant(0);
    match kind {
        Gather::General => {}
        Gather::Counted | Gather::Tabled => guard_offsets(draft, share, &geometry, window),
        Gather::Im2col => {
            // A tile that ran on into the next group would be stored there.
            draft.guard(of(call::GROUPS).equals(1));
            let step = i64::from(blueprint.block.k);
            geometry.group_channels = draft.value((stored_channels + (step - 1)) & -step);
            draft.guard((geometry.taps * geometry.group_channels).less_than(1 << 31));
            let depth = (call::INPUT[0] | call::WINDOW[0] | call::OUTPUT[0]) + call::PADDING[0];
            is_volume = draft.argument(of(1).less_than(depth));
        }
    }
    let mut arguments = gather::Arguments::new(draft, kind, share, sources.input, geometry);
    (arguments.is_volume, arguments.has_channels_last) =
        (is_volume, constant((layout == TensorLayout::Nhwc).into()));
    if kind == Gather::Tabled {
        let k = draft.value(geometry.taps * geometry.group_channels);
        arguments.tables = tables::add(recipe, layout, k, share.vector());
    }
    (Matrix::Gathered(Gathered { arguments, images: call::BATCH.into(), stored_channels }.into()), geometry)
}

/// The masks of a window with these extents must fit a word, and so must the offsets within one tile.
fn guard_offsets(draft: &mut Draft, share: Share, geometry: &Geometry, [depth, height, width]: [Expr; 3]) {
    let images_in_tile = match share.pixels {
        Pixels::Rows | Pixels::Phases => {
            (constant(share.tile.extent) / geometry.output_pixels + 2).lesser(call::BATCH)
        }
        Pixels::Columns => of(1),
    };
    draft.guard((depth + height + width).at_most(constant(MASK_BITS)));
    draft.guard((images_in_tile * geometry.input_pixels * geometry.channels).at_most(1 << 32));
}
