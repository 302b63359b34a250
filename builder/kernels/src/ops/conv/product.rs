//! A convolution as one product: implicit, precomputed, or plain for a 1x1 window.

use kernelpack::{
    TensorLayout,
    format::{Expr, Memory, Pointer, Value, Var, conv as call, operands},
};

use super::tables;
use crate::{
    launch::draft::{Draft, constant, is_multiple, of, operand},
    ops::{
        gemm::{self, Matrix, Product, Requests},
        recipe::RecipeBuilder,
    },
    tiled::{
        epilogue::destination::{Destination, Matrices},
        loader::{
            gather::{self, Gather},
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
        activation: Some(call::ACTIVATION),
        ..Destination::default()
    }
}

/// Whether each of these variables, none of which is below 1, is 1.
pub(super) fn all_one(vars: impl IntoIterator<Item = Var>) -> Expr {
    vars.into_iter().map(of).reduce(|all, var| all | var).unwrap_or(of(1)).equals(1)
}

pub(super) fn add(recipe: &mut RecipeBuilder, layout: TensorLayout, config: &gemm::Config) {
    let element_bytes = constant(config.blueprint.dtype.bytes());
    let k = recipe.draft.value(call::TAPS * call::GROUP_CHANNELS);
    let input = match config.blueprint.gather {
        Some(kind) => gathered(recipe, layout, config, kind, k),
        None => dense(&mut recipe.draft, layout, element_bytes),
    };
    let draft = &mut recipe.draft;
    // Only a gathering kernel steps through the weights by group.
    let stride =
        if config.blueprint.gather.is_some() { draft.value(call::GROUP_FILTERS * k) } else { constant(0) };
    let weight = Matrices { start: operand(operands::WEIGHT), leading: k, stride };
    let weight = Matrix::Dense(weight, (k * element_bytes) | call::ALIGN_WEIGHT);

    let (filters, pixels) = (call::GROUP_FILTERS.into(), call::OUTPUT_PIXELS.into());
    let (m, n, batch, operands) = match layout {
        TensorLayout::Nhwc => (draft.value(call::BATCH * pixels), filters, constant(1), [input, weight]),
        _ => (filters, pixels, call::BATCH.into(), [weight, input]),
    };
    let (destination, output_bytes) = (destination(draft, layout), of(call::OUTPUT_BYTES));
    let product = Product {
        m,
        n,
        k,
        batch,
        groups: call::GROUPS.into(),
        operands,
        destination,
        output_bytes,
        requests: Requests::default(),
    };
    config.add_product(recipe, &product);
}

/// The input of a 1x1 convolution is a matrix as it stands.
fn dense(draft: &mut Draft, layout: TensorLayout, element_bytes: Value) -> Matrix {
    draft.guard(all_one([call::TAPS, call::GROUPS].into_iter().chain(call::STRIDE).chain(call::UPSAMPLE)));
    draft.guard(of(call::INPUT_PIXELS).equals(call::OUTPUT_PIXELS));
    let (leading, stride) = match layout {
        TensorLayout::Nhwc => (call::CHANNELS, constant(0)),
        _ => (call::INPUT_PIXELS, draft.value(call::CHANNELS * call::INPUT_PIXELS)),
    };
    let matrices = Matrices { start: operand(operands::INPUT), leading: leading.into(), stride };
    Matrix::Dense(matrices, (leading * element_bytes) | call::ALIGN_INPUT)
}

fn gathered(
    recipe: &mut RecipeBuilder,
    layout: TensorLayout,
    config: &gemm::Config,
    kind: Gather,
    k: Value,
) -> Matrix {
    let (draft, share) = (&mut recipe.draft, config.blueprint.gather_share());
    if share.vector() > 1 {
        // A vector lies within one tap.
        draft.guard(is_multiple(call::GROUP_CHANNELS, share.vector()));
        draft.guard(is_multiple(call::ALIGN_INPUT, share.width_bytes));
    }
    let image_elements = call::INPUT_PIXELS * call::CHANNELS;
    if kind != Gather::General {
        let [depth, height, width] = call::WINDOW;
        let images_in_tile = match layout {
            TensorLayout::Nhwc => (constant(share.tile.extent) / call::OUTPUT_PIXELS + 2).lesser(call::BATCH),
            _ => of(1),
        };
        draft.guard(all_one(call::UPSAMPLE));
        draft.guard((depth + height + width).at_most(constant(MASK_BITS)));
        draft.guard((images_in_tile * image_elements.clone()).at_most(1 << 32));
    }
    let mut arguments = gather::Arguments::new(draft, kind, share);
    if kind == Gather::Tabled {
        arguments.tables = tables::add(recipe, layout, k, share.vector());
    }
    Matrix::Gathered(arguments.into(), image_elements * call::BATCH * constant(share.tile.element_bytes()))
}
