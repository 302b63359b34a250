//! Softmax and arg-max. Each sums a row up in two words, the first of which is its maximum, so a long row can be split.

use std::f32::consts::LOG2_E;

use super::{INPUT, Kernel, OUTPUT, walk::Walk};
use crate::ptx::{GlobalAddress, Mut, Reg, comment, predicated};

/// `exp(x - top)`. Scaling x before the subtraction would lose the last bits of a large one.
fn power(x: Reg<f32>, top: Reg<f32>) -> Reg<f32> {
    ((x - top) * LOG2_E).exp2()
}

pub fn softmax(kernel: Kernel) {
    let (walk, bytes) = (Walk::new(kernel), kernel.vector_bytes());
    let input = kernel.row(INPUT, walk.row);

    comment("sum the powers below a running maximum");
    // A finite start keeps a run of -inf from making a NaN.
    let [own_top, own_sum] = [f32::MIN, 0.0].map(Mut::new);
    walk.gather([own_top.bits_as(), own_sum.bits_as()], || {
        walk.scan([input], |column, [words]| {
            walk.keep(column, &words);
            let values = kernel.unpack(&words);
            let top = values.iter().fold(own_top.get(), |top, &x| top.max(x));
            let earlier = own_sum.get() * power(own_top.get(), top);
            own_sum.set(values.into_iter().fold(earlier, |sum, x| sum + power(x, top)));
            own_top.set(top);
        });
    });
    let [top] = walk.reduce(0, [own_top.get()], |a, b| a.max(b));
    let [sum] = walk.reduce(1, [own_sum.get() * power(own_top.get(), top)], |a, b| a + b);

    comment("divide and store");
    walk.conclude([top.bits_as(), sum.bits_as()], || {
        let (scale, output) = (sum.recip(), kernel.row(OUTPUT, walk.row));
        walk.revisit(
            |column| kernel.at(input, column).load(bytes),
            |column, values| {
                let words = kernel.pack(values.into_iter().map(|x| power(x, top) * scale));
                kernel.at(output, column).store(bytes, &words);
            },
        );
    });
}

/// Whether `x` is the greater, where a NaN is greater than any number.
fn beats(x: Reg<f32>, top: Reg<f32>) -> Reg<bool> {
    !top.ge(x) & top.eq(top)
}

pub fn arg_max(kernel: Kernel) {
    let walk = Walk::new(kernel);
    let input = kernel.row(INPUT, walk.row);

    comment("find this thread's first maximum");
    // Where nothing beats -inf, the row's first column is the answer.
    let (own_top, own_column) = (Mut::new(f32::NEG_INFINITY), Mut::new(0));
    walk.gather([own_top.bits_as(), own_column], || {
        walk.scan([input], |column, [words]| {
            for (x, offset) in kernel.unpack(&words).into_iter().zip(0..) {
                let wins = beats(x, own_top.get());
                own_column.set(wins.select(column + offset, own_column));
                own_top.set(wins.select(x, own_top));
            }
        });
    });
    let [top] = walk.reduce(0, [own_top.get()], |a, b| beats(b, a).select(b, a));
    let [column] = walk.reduce(1, [beats(top, own_top.get()).select(u32::MAX, own_column)], |a, b| a.min(b));

    comment("store");
    walk.conclude([top.bits_as(), column], || {
        let output = GlobalAddress::new(OUTPUT.start.load()).plus_product(walk.row, 4);
        predicated(walk.is_leader(), || output.store(4, &[column]));
    });
}
