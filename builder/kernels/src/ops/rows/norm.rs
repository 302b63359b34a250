//! RMS norm and layer norm.
//!
//! Layer norm sums the squares of the distances from the mean, so nothing cancels. It sums the distances too: that is
//! the mean's rounding error, without which a constant row would not give exactly the bias.

use kernelpack::format::{Argument, operands, rows as call};

use super::{
    INPUT, Kernel, Layer, Matrix, OUTPUT,
    walk::{COLUMNS, Walk},
};
use crate::{
    launch::{draft::operand, parameters::KernelParameters},
    ptx::{self, GlobalAddress, Mut, Param, Reg, Word, comment, predicated},
};

const WEIGHT: Param<u64> = Param::new("weight");
const BIAS: Param<u64> = Param::new("bias");
const RESIDUAL: Matrix = Matrix { start: Param::new("residual"), leading: Param::new("ld_residual") };
const SUM: Matrix = Matrix { start: Param::new("sum"), ..RESIDUAL };
const EPSILON: Param<f32> = Param::new("epsilon");

pub fn add_to(parameters: KernelParameters) -> KernelParameters {
    parameters
        .pointer(WEIGHT, operand(operands::WEIGHT))
        .pointer(BIAS, operand(operands::BIAS))
        .pointer(RESIDUAL.start, operand(operands::RESIDUAL))
        .pointer(SUM.start, operand(operands::SUM))
        .int(RESIDUAL.leading, call::LD_SECOND)
        .add(EPSILON.declaration(), Argument::ScalarF32(call::EPSILON))
}

/// The sums of two vectors, rounded to the type.
fn add(kernel: Kernel, vectors: [Vec<Word>; 2]) -> Vec<Word> {
    let [inputs, residuals] = vectors.map(|words| kernel.unpack(&words));
    kernel.pack(inputs.into_iter().zip(residuals).map(|(input, residual)| input + residual))
}

pub fn body(kernel: Kernel) {
    let (walk, bytes, is_centred) =
        (Walk::new(kernel), kernel.vector_bytes(), kernel.layer == Layer::LayerNorm);
    let [input, residual, sum] = [INPUT, RESIDUAL, SUM].map(|matrix| kernel.row(matrix, walk.row));
    let [has_residual, has_sum, has_bias] = [RESIDUAL.start, SUM.start, BIAS].map(|start| start.load().ne(0));

    comment("load the first weights, so that they arrive beside the row");
    let [weights, biases] = [(); 2].map(|()| ptx::zeros(bytes));
    let load_weights = |column: Reg<u32>| {
        let (exists, at) =
            (column.lt(walk.end), |start: Param<u64>| kernel.at(GlobalAddress::new(start.load()), column));
        at(WEIGHT).reload_if(exists, bytes, &weights);
        at(BIAS).reload_if(exists & has_bias, bytes, &biases);
    };
    load_weights(walk.first);

    comment(if is_centred { "sum the row" } else { "sum the row's squares" });
    let total = Mut::new(0.0);
    let visit = |column, words: Vec<Word>| {
        let target = kernel.at(sum, column);
        predicated(has_sum, || target.store(bytes, &words));
        walk.keep(column, &words);
        for x in kernel.unpack(&words) {
            if is_centred { total.increase(x) } else { total.add_product(x, x) }
        }
    };
    ptx::either(
        has_residual,
        || walk.scan([input, residual], |column, vectors| visit(column, add(kernel, vectors))),
        || walk.scan([input], |column, [words]| visit(column, words)),
    );
    let count = COLUMNS.load().bits_as::<i32>().to_f32();
    let [mean] = walk.reduce(0, [total.get()], |a, b| a + b).map(|total| total / count);

    // The sum may have taken the residual's place.
    let source = GlobalAddress::new(has_sum.select(sum.bits(), input.bits()));
    let fetch = |column| {
        let words = Vec::from_iter(kernel.at(source, column).load(bytes).into_iter().map(Mut::new));
        ptx::when(has_residual & !has_sum, || {
            Mut::set_all(&words, add(kernel, [Mut::all(&words), kernel.at(residual, column).load(bytes)]));
        });
        Mut::all(&words)
    };
    let (error, variance) = is_centred.then(|| deviations(&walk, mean, count, fetch)).unzip();

    comment("scale and store");
    let (scale, output) = ((variance.unwrap_or(mean) + EPSILON.load()).rsqrt(), kernel.row(OUTPUT, walk.row));
    walk.revisit(fetch, |column, values| {
        let [weights, biases] = [&weights, &biases].map(|words| kernel.unpack(&Mut::all(words)));
        let centred = values.into_iter().map(|x| error.map_or(x, |error| x - mean - error));
        let results =
            centred.zip(weights).zip(biases).map(|((x, weight), bias)| (x * scale).mul_add(weight, bias));
        kernel.at(output, column).store(bytes, &kernel.pack(results));
        load_weights(column + walk.step);
    });
}

/// What the true mean is beyond the rounded one, and the variance.
fn deviations(
    walk: &Walk,
    mean: Reg<f32>,
    count: Reg<f32>,
    fetch: impl FnOnce(Reg<u32>) -> Vec<Word>,
) -> (Reg<f32>, Reg<f32>) {
    comment("sum the distances from the mean, and their squares");
    let [distances, squares] = [0.0; 2].map(Mut::new);
    walk.revisit(fetch, |_, values| {
        for distance in values.into_iter().map(|x| x - mean) {
            distances.increase(distance);
            squares.add_product(distance, distance);
        }
    });
    let [error, square] =
        walk.reduce(1, [distances.get(), squares.get()], |a, b| a + b).map(|sum| sum / count);
    (error, (square - error * error).max(0.0))
}
