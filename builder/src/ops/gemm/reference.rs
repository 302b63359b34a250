//! A GEMM in f64.

use kernelpack::{
    DType,
    format::{Call, Var, gemm as var},
};

use super::Product;
use crate::{
    device::harness::Expected,
    operation::{
        reference::{Activator, Epilogue, Inputs, Output, View, remembering, unpromoted_error},
        shape::VECTOR_BYTES,
    },
};

/// Each operand, in its place, by batch, row and column. A and B are as they are multiplied, and with an alpha of 0,
/// k is 0 too. The matrices that an array of pointers names follow each other in one buffer, all aligned alike.
pub(super) fn matrices(product: Product, call: &Call) -> [View; var::OPERANDS.len()] {
    let (layout, get) = (product.layout, |var: Var| call.frame.get(var) as usize);
    let [m, n, k, batch] = var::SHAPE.map(get);
    let sums = n * product.sums_per_output() as usize;
    let matrices = |rows, columns, transposed, leading, stride| {
        let extents = if transposed { [batch, columns, rows] } else { [batch, rows, columns] };
        let stride = match stride {
            var::STRIDE_A | var::STRIDE_B | var::STRIDE_C if get(var::HAS_POINTER_ARRAYS) == 1 => {
                (extents[1] * get(leading)).next_multiple_of(VECTOR_BYTES as usize)
            }
            _ => get(stride),
        };
        View { extents, strides: [stride, get(leading), 1], start: 0 }.transposed_if(transposed)
    };
    [
        matrices(m, k, layout.a_transposed(), var::LDA, var::STRIDE_A),
        matrices(k, sums, layout.b_transposed(), var::LDB, var::STRIDE_B),
        matrices(m, n, false, var::LDC, var::STRIDE_C),
        View::flat(sums),
        View::flat(1),
        View::flat(1),
        matrices(m, n, false, var::LD_RESIDUAL, var::STRIDE_RESIDUAL),
        View::flat(m),
        View::flat(1),
        View::flat(1),
    ]
}

pub(super) fn product<'a>(product: Product, call: &Call, inputs: Inputs<'a>) -> Output<'a> {
    let ([a, b, c, _, _, _, residual, ..], get) =
        (matrices(product, call), |var: Var| call.frame.get(var) as usize);
    let factor = |index: u8| {
        let index = usize::from(index);
        (inputs.read)(var::DEVICE_FACTORS[index], 0).unwrap_or(call.scalars[index])
    };
    let ([alpha, beta], k, dtype) = ([var::ALPHA, var::BETA].map(factor), get(var::K), product.dtype);
    let (activation, output) = (Activator::of(call, var::ACTIVATION), DType::ALL[get(var::OUTPUT_TYPE)]);
    let epilogue = Epilogue { inputs, dtype, alpha, activation, output, has_channel_scales: false };
    let may_be_unpromoted = get(var::HAS_FAST_ACCUMULATION) != 0;
    let column = remembering(move |(matrix, j)| {
        (0..k).map(|l| inputs.value(dtype, var::B, b.index([matrix, l, j]))).collect()
    });
    let line = Box::new(move |[matrix, i]: [usize; 2], columns: std::ops::Range<usize>| {
        let row = Vec::from_iter((0..k).map(|l| inputs.value(dtype, var::A, a.index([matrix, i, l]))));
        let old =
            |j| if beta == 0.0 { 0.0 } else { beta * inputs.value(output, var::C, c.index([matrix, i, j])) };
        let optional = |place, index| (inputs.read)(place, index).unwrap_or(0.0);
        let row_bias = optional(var::ROW_BIAS, i);
        let finished = |j| {
            let column = column((matrix, j));
            let addends = [old(j), row_bias, optional(var::RESIDUAL, residual.index([matrix, i, j]))];
            let off = if may_be_unpromoted { unpromoted_error(&row, &column) } else { 0.0 };
            epilogue.finish(&row, &column, &addends, j, off)
        };
        let gated = |j: usize| {
            let [gate, up] =
                [2 * j, 2 * j + 1].map(|j| epilogue.sum(&row, &column((matrix, j)), &[], j, 0.0));
            Expected::gated(gate, up, activation, output)
        };
        columns.map(|j| if product.is_gated { gated(j) } else { finished(j) }).collect()
    });
    Output { place: var::C, axes: "batch, row and column", view: c, line }
}
