//! The tensor maps through which TMA reads A and B, and writes C.

use kernelpack::{
    DType,
    format::{Expr, TensorMap, Traversal, Value},
};

use super::{Gathered, Matrix, Product, recipe::row_groups};
use crate::{
    launch::draft::{Draft, constant, is_multiple, of, replace_zero, zero_unless},
    tiled::{
        blueprint::Blueprint,
        epilogue::{Store, destination::Matrices, straight_outputs, straight_slab},
        loader::tma::{Boxes, STRIDE_LIMIT_BYTES, data_type, swizzle},
    },
};

/// Its coordinates are signed, and those of a cluster's last tile lie this far past the problem at most.
const COORDINATE_LIMIT: i64 = (1 << 31) - 512;

/// An im2col map's corners lie within so many pixels of the image's: in two spatial dimensions, and in three. Its
/// offsets may be twice as large.
const CORNER_LIMITS: [i64; 2] = [128, 16];
const MOST_ELEMENT_STRIDE: i64 = 8;

/// Those of A, of each part of B, and of C, and last any of a volume, with their guards.
pub(super) fn all(draft: &mut Draft, blueprint: &Blueprint, product: &Product) -> Vec<TensorMap> {
    // A map cannot be empty.
    draft.guard(of(product.k));
    draft.guard(of(product.m).greater(product.n).less_than(COORDINATE_LIMIT));
    let mut volume = None;
    let matrices_of_b = row_groups(blueprint).map_or(of(product.batch), |groups| of(groups.count).greater(1));
    let inputs = [0, 1].map(|side| {
        if let (Matrix::Dense(matrices, _), Some(tile), 1) =
            (&product.operands[side], blueprint.weights(), side)
        {
            let count = draft.argument(matrices_of_b.clone());
            return tile.maps(draft, matrices.start, product.n, count);
        }
        let ((rows, columns), boxes) = (product.stored(blueprint, side), Boxes::of(blueprint)[side]);
        let (matrices, sizes) = match (&product.operands[side], &product.operands[1 - side]) {
            (Matrix::Gathered(input), _) => {
                let [flat, deep] = im2col(draft, input, boxes);
                volume = Some(deep);
                return vec![flat];
            }
            // The weights are a matrix of filters by channels for each tap.
            (Matrix::Dense(weights, _), Matrix::Gathered(input)) => {
                let channels = input.stored_channels;
                (
                    Matrices { stride: channels, ..*weights },
                    [channels, rows, input.arguments.geometry.taps].map(of),
                )
            }
            (Matrix::Dense(matrices, _), Matrix::Dense(..)) => {
                (*matrices, [of(columns), of(rows), [of(product.batch), matrices_of_b.clone()][side].clone()])
            }
        };
        vec![map(draft, matrices, boxes.tile.dtype, sizes, boxes.sizes())]
    });

    let (destination, slab, dtype) = (product.destination, straight_slab(blueprint), blueprint.outputs()[0]);
    // Where the kernel cannot use it, the map is left empty: a driver would refuse it.
    let is_type =
        straight_outputs(blueprint).iter().map(|dtype| of(destination.output_type).equals(*dtype as i64));
    let is_used = is_multiple(destination.alignment, 16).and(is_type.reduce(Expr::or).unwrap_or(of(0)));
    let sizes = [zero_unless(is_used, product.n), of(product.m), of(product.batch)];
    let stored_by_tma = destination.c.filter(|_| blueprint.store() == Store::Tma);
    let output = stored_by_tma.map(|c| map(draft, c, dtype, sizes, [slab.columns, slab.rows, 1]));
    inputs.into_iter().flatten().chain(output).chain(volume).collect()
}

/// The input's maps in two spatial dimensions and in three, of which one is left empty.
fn im2col(draft: &mut Draft, input: &Gathered, boxes: Boxes) -> [TensorMap; 2] {
    let (geometry, is_volume, dtype) =
        (input.arguments.geometry, input.arguments.is_volume, boxes.tile.dtype);
    let span = |axis: usize| (geometry.window[axis] - 1) * geometry.dilation[axis];
    let padding_end = |axis: usize| geometry.padding[axis] + geometry.extra_padding[axis];
    let farthest = |axis: usize| span(axis).greater(geometry.padding[axis]).greater(padding_end(axis) + 1);
    let limit = of(CORNER_LIMITS[0]) - is_volume * (CORNER_LIMITS[0] - CORNER_LIMITS[1]);
    draft.guard(farthest(0).greater(farthest(1)).greater(farthest(2)).at_most(limit));
    let [depth, height, width] = geometry.stride;
    draft.guard((depth * is_volume).greater(height).greater(width).at_most(MOST_ELEMENT_STRIDE));
    let pixel_bytes = geometry.channels * constant(dtype.bytes());
    draft.guard((pixel_bytes.clone() * geometry.input_pixels).less_than(STRIDE_LIMIT_BYTES));

    let mut stride_bytes = vec![draft.argument(pixel_bytes)];
    for axis in (0..3).rev() {
        stride_bytes.push(draft.argument(stride_bytes[2 - axis] * geometry.input[axis]));
    }
    [(2, of(is_volume).equals(0)), (3, of(is_volume))].map(|(rank, is_used)| {
        let axes = (3 - rank..3).rev();
        let channels = draft.argument(zero_unless(is_used, input.stored_channels));
        let spatial = |values: [Value; 3], first, last| {
            [first].into_iter().chain(axes.clone().map(move |axis| values[axis])).chain([last]).collect()
        };
        let [row, pixels, _] = boxes.sizes();
        let traversal = Traversal::Im2col {
            lower_corner: axes.clone().map(|axis| draft.argument(of(0) - geometry.padding[axis])).collect(),
            upper_corner: axes.clone().map(|axis| draft.argument(padding_end(axis) - span(axis))).collect(),
            channels: constant(row),
            pixels: constant(pixels),
        };
        let (sizes, strides) =
            (spatial(geometry.input, channels, input.images), stride_bytes[..=rank].to_vec());
        TensorMap {
            traversal,
            element_strides: spatial(geometry.stride, constant(1), constant(1)),
            ..TensorMap::tiled(
                input.arguments.input,
                data_type(dtype),
                swizzle(row, dtype),
                sizes,
                strides,
                &[],
            )
        }
    })
}

/// Of so many columns, rows and matrices. An operand that the batch shares has one matrix.
fn map(
    draft: &mut Draft,
    matrices: Matrices,
    dtype: DType,
    [columns, rows, batch]: [Expr; 3],
    box_sizes: [u32; 3],
) -> TensorMap {
    let element_bytes = constant(dtype.bytes());
    draft.guard(of(matrices.stride).less_than(STRIDE_LIMIT_BYTES / i64::from(dtype.bytes())));
    // The leading dimension of a single row may be anything, and so may the stride of a single matrix. But each
    // must be aligned.
    let row_bytes = draft.argument((matrices.leading * element_bytes + 15) & -16);
    let matrix_bytes = draft.argument(replace_zero(matrices.stride * element_bytes, row_bytes));
    let batch = replace_zero(zero_unless(matrices.stride, batch), 1);
    let sizes: Vec<Value> = [columns, rows, batch].map(|size| draft.argument(size)).into();
    let (data_type, swizzle) = (data_type(dtype), swizzle(box_sizes[0], dtype));
    TensorMap::tiled(matrices.start, data_type, swizzle, sizes, vec![row_bytes, matrix_bytes], &box_sizes)
}
