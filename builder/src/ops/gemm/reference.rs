//! A GEMM in f64.

use kernelpack::{
    Activation, DType, Layout,
    format::{Call, Var, gemm as var},
};

use super::Product;
use crate::operation::reference::{Epilogue, Inputs, Output, View, remembering};

/// A, B and C by batch, row and column, as they are multiplied. With an alpha of 0, k is 0 too.
pub(super) fn matrices(layout: Layout, call: &Call) -> [View; 3] {
    let get = |var: Var| call.frame.get(var) as usize;
    let [m, n, k, batch] = var::SHAPE.map(get);
    let matrices = |rows, columns, transposed, leading, stride| {
        let extents = if transposed { [batch, columns, rows] } else { [batch, rows, columns] };
        View { extents, strides: [get(stride), get(leading), 1], start: 0 }.transposed_if(transposed)
    };
    [
        matrices(m, k, layout.a_transposed(), var::LDA, var::STRIDE_A),
        matrices(k, n, layout.b_transposed(), var::LDB, var::STRIDE_B),
        matrices(m, n, false, var::LDC, var::STRIDE_C),
    ]
}

pub(super) fn product<'a>(Product { dtype, layout }: Product, call: &Call, inputs: Inputs<'a>) -> Output<'a> {
    let ([a, b, c], get) = (matrices(layout, call), |var: Var| call.frame.get(var) as usize);
    let ([alpha, beta], k) =
        ([var::ALPHA, var::BETA].map(|index| call.scalars[usize::from(index)]), get(var::K));
    let (activation, output) = (Activation::ALL[get(var::ACTIVATION)], DType::ALL[get(var::OUTPUT_TYPE)]);
    let epilogue = Epilogue { inputs, dtype, alpha, activation, output };
    let column = remembering(move |(matrix, j)| {
        (0..k).map(|l| inputs.value(dtype, var::B, b.index([matrix, l, j]))).collect()
    });
    let line = Box::new(move |[matrix, i]: [usize; 2], columns: std::ops::Range<usize>| {
        let row = Vec::from_iter((0..k).map(|l| inputs.value(dtype, var::A, a.index([matrix, i, l]))));
        let old =
            |j| if beta == 0.0 { 0.0 } else { beta * inputs.value(output, var::C, c.index([matrix, i, j])) };
        columns.map(|j| epilogue.finish(&row, &column((matrix, j)), old(j), j, 0.0)).collect()
    });
    Output { place: var::C, axes: "batch, row and column", view: c, line }
}
