//! A GEMM in f64.

use kernelpack::{
    DType,
    format::{Call, Var, gemm as var, gemm::Variant},
};

use super::{Product, grouped, quantized, scaled};
use crate::{
    device::harness::Expected,
    operation::{
        reference::{Activator, Epilogue, Inputs, Output, View, remembering, unpromoted_error},
        shape::VECTOR_BYTES,
    },
};

/// A, B, C or the residual, by batch, row and column. A and B are as they are multiplied, and with an alpha of 0, k is 0
/// too. The matrices that an array of pointers names follow each other in one buffer, all aligned alike.
pub(super) fn matrix(product: Product, call: &Call, place: u8) -> View {
    let (layout, get) = (product.layout, |var: Var| call.frame.get(var) as usize);
    let [m, n, k, batch] = var::SHAPE.map(get);
    let (sums, weights) = (n * product.sums_per_output() as usize, batch * get(var::GROUPS).max(1));
    let ([count, rows, columns], transposed, leading, stride) = match place {
        var::A => ([batch, m, k], layout.a_transposed(), var::LDA, var::STRIDE_A),
        var::B => ([weights, k, sums], layout.b_transposed(), var::LDB, var::STRIDE_B),
        var::C => ([batch, m, n], false, var::LDC, var::STRIDE_C),
        _ => ([batch, m, n], false, var::LD_RESIDUAL, var::STRIDE_RESIDUAL),
    };
    let extents = if transposed { [count, columns, rows] } else { [count, rows, columns] };
    let stride = match get(var::HAS_POINTER_ARRAYS) == 1 && place != var::RESIDUAL {
        true => (extents[1] * get(leading)).next_multiple_of(VECTOR_BYTES as usize),
        false => get(stride),
    };
    View { extents, strides: [stride, get(leading), 1], start: 0 }.transposed_if(transposed)
}

pub(super) fn product<'a>(product: Product, call: &'a Call, inputs: Inputs<'a>) -> Output<'a> {
    let [a, b, c, residual] =
        [var::A, var::B, var::C, var::RESIDUAL].map(|place| matrix(product, call, place));
    let (get, Product { dtype, variant, .. }) = (|var: Var| call.frame.get(var) as usize, product);
    let factor = |index: u8| {
        let index = usize::from(index);
        (inputs.read)(var::DEVICE_FACTORS[index], 0)
            .filter(|_| product.is_plain())
            .unwrap_or(call.scalars[index])
    };
    let ([alpha, beta], [n, k]) = ([var::ALPHA, var::BETA].map(factor), [var::N, var::K].map(get));
    let (activation, output) = (Activator::of(call, var::ACTIVATION), DType::ALL[get(var::OUTPUT_TYPE)]);
    let (may_be_unpromoted, groups) = (get(var::HAS_FAST_ACCUMULATION) != 0, grouped::rows(call, inputs));
    // Scales that change along k are in the terms. Others stay out, so that a sum of integers is exact.
    let scale_in = move |own: Variant| {
        move |side, row, term| if variant == own { scaled::scale(call, inputs, side, row, term) } else { 1.0 }
    };
    let (scale, row_scale) = (scale_in(Variant::BlockScaled), scale_in(Variant::Scaled));
    let column = remembering(move |(matrix, j)| match variant.weights() {
        Some(format) => quantized::row(format, call, inputs, matrix, j).into(),
        None => {
            (0..k).map(|l| inputs.value(dtype, var::B, b.index([matrix, l, j])) * scale(1, j, l)).collect()
        }
    });
    let line = Box::new(move |[matrix, i]: [usize; 2], columns: std::ops::Range<usize>| {
        let old = |j| inputs.value(output, var::C, c.index([matrix, i, j]));
        let Some(group) = groups.iter().position(|rows| rows.contains(&i)) else {
            return columns.map(|j| Expected::exactly(old(j))).collect();
        };
        let is_hidden = |place| variant.takes_scales() && matches!(place, var::SCALE_A | var::SCALE_B);
        let read = |place, index| if is_hidden(place) { None } else { (inputs.read)(place, index) };
        let epilogue = Epilogue {
            inputs: Inputs { read: &read, ..inputs },
            dtype,
            alpha,
            activation,
            output,
            has_channel_scales: false,
        };
        let row = Vec::from_iter(
            (0..k).map(|l| inputs.value(dtype, var::A, a.index([matrix, i, l])) * scale(0, i, l)),
        );
        let optional = |place, index| (inputs.read)(place, index).unwrap_or(0.0);
        let row_bias = optional(var::ROW_BIAS, i);
        let finished = |j| {
            let column = column((matrix + group, j));
            let addends = [
                if beta == 0.0 { 0.0 } else { beta * old(j) },
                row_bias,
                optional(var::RESIDUAL, residual.index([matrix, i, j])),
            ];
            let off = match variant.weights() {
                Some(_) => quantized::rounding_error(dtype, &row, &column),
                None if may_be_unpromoted => unpromoted_error(&row, &column),
                None => 0.0,
            };
            let alpha = alpha * row_scale(0, i, 0) * row_scale(1, j, 0);
            let sum = Epilogue { alpha, ..epilogue }.sum(&row, &column, &addends, group * n + j, off);
            match output {
                DType::E4m3 => Expected::saturated(
                    sum,
                    activation,
                    (inputs.read)(var::SCALE_C, 0).unwrap_or(1.0),
                    output,
                ),
                _ => Expected::stored(sum[0], sum[1], activation, output),
            }
        };
        let gated = |j: usize| {
            let [gate, up] =
                [2 * j, 2 * j + 1].map(|j| epilogue.sum(&row, &column((matrix, j)), &[], j, 0.0));
            Expected::gated(gate, up, activation, output)
        };
        columns.map(|j| if product.is_gated() { gated(j) } else { finished(j) }).collect()
    });
    Output { place: var::C, axes: "batch, row and column", view: c, line }
}
