//! The tensor maps through which TMA reads A and B, and writes C.

use kernelpack::{
    DType,
    format::{Expr, TensorMap, Value},
};

use super::Product;
use crate::{
    launch::draft::{Draft, constant, is_multiple, of, replace_zero, zero_unless},
    tiled::{
        blueprint::Blueprint,
        epilogue::{destination::Matrices, straight_slab},
        loader::tma::Boxes,
    },
};

/// A map's strides are below this.
const STRIDE_LIMIT_BYTES: i64 = 1 << 40;
/// Its coordinates are signed, and those of a cluster's last tile lie this far past the problem at most.
const COORDINATE_LIMIT: i64 = (1 << 31) - 512;

/// Those of A, B and C, with their guards.
pub(super) fn all(
    draft: &mut Draft,
    blueprint: &Blueprint,
    product: &Product,
    [a, b]: [Matrices; 2],
) -> Vec<TensorMap> {
    // A map cannot be empty.
    draft.guard(of(product.k));
    draft.guard(of(product.m).greater(product.n).less_than(COORDINATE_LIMIT));
    let mut input = |side: usize, matrices| {
        let ((rows, columns), boxes) = (product.stored(blueprint, side), Boxes::of(blueprint)[side]);
        map(draft, matrices, boxes.tile.dtype, [of(columns), of(rows), of(product.batch)], boxes.sizes())
    };
    let inputs = [input(0, a), input(1, b)];

    let (destination, slab, dtype) =
        (product.destination, straight_slab(blueprint), blueprint.dtype.outputs()[0]);
    // Where the kernel cannot use it, the map is left empty: a driver would refuse it.
    let is_used =
        is_multiple(destination.alignment, 16).and(of(destination.output_type).equals(dtype as i64));
    let sizes = [zero_unless(is_used, product.n), of(product.m), of(product.batch)];
    let output = destination.c.map(|c| map(draft, c, dtype, sizes, [slab.columns, slab.rows, 1]));
    inputs.into_iter().chain(output).collect()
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
    // `CUtensorMapDataType`. With `TFLOAT32`, TMA rounds to nearest what `wgmma` would truncate.
    // Otherwise it only moves the bits, so other types go as unsigned integers.
    let data_type = match dtype {
        DType::F16 => 6,
        DType::Bf16 => 9,
        DType::Tf32 => 11,
        _ => dtype.bytes().ilog2(),
    };
    // `CUtensorMapSwizzle`: none for rows of 16 bytes, and then one for each doubling.
    let swizzle = (box_sizes[0] * dtype.bytes() / 16).ilog2();
    let sizes: Vec<Value> = [columns, rows, batch].map(|size| draft.argument(size)).into();
    TensorMap::tiled(matrices.start, data_type, swizzle, sizes, vec![row_bytes, matrix_bytes], &box_sizes)
}
