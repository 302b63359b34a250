//! Quantisation. A team's row is a *run*: those elements of one of the matrix's rows that share a scale.

use kernelpack::{
    DType,
    format::{operands, rows as call},
};

use super::{
    INPUT, Kernel, OUTPUT,
    walk::{COLUMNS, Walk},
};
use crate::{
    launch::{
        divisor::Divisor,
        draft::{Draft, operand},
        parameters::KernelParameters,
    },
    ptx::{GlobalAddress, Mut, Param, Reg, Scalar, comment, predicated},
};

const SCALES: Param<u64> = Param::new("scales");
const RUNS: Divisor = Divisor::new("runs");
const ROW_COLUMNS: Param<u32> = Param::new("row_columns");
/// The bits of 2^-100. Neither a scale nor its reciprocal leaves the normal numbers.
const LEAST_MAGNITUDE: u32 = (127 - 100) << 23;

pub fn add_to(draft: &mut Draft, parameters: KernelParameters) -> KernelParameters {
    parameters
        .pointer(SCALES, operand(operands::SCALES))
        .divisor(draft, RUNS, call::RUNS)
        .int(ROW_COLUMNS, call::ROW_COLUMNS)
}

pub fn body(kernel: Kernel, dtype: DType) {
    let (mut walk, bytes) = (Walk::new(kernel), kernel.vector_bytes());
    let (row, run) = RUNS.div_rem(walk.row);
    let first = run * COLUMNS.load();
    walk.end = walk.end.min(ROW_COLUMNS.load() - first);
    let input = kernel.at(kernel.row(INPUT, row), first);

    comment("find the greatest magnitude");
    // As integers, magnitudes have the same order, and a NaN is the greatest.
    let own = Mut::new(LEAST_MAGNITUDE);
    walk.scan([input], |column, [words]| {
        walk.keep(column, &words);
        let magnitudes = kernel.unpack(&words).into_iter().map(|x| x.bits_as::<u32>() & 0x7fff_ffff);
        own.set(magnitudes.fold(own.get(), Reg::max));
    });
    let [top] = walk.reduce(0, [own.get()], |a, b| a.max(b)).map(Reg::bits_as::<f32>);

    comment("scale and store");
    let greatest = call::greatest(dtype) as f32;
    let (scale, factor) = (top / greatest, Reg::new(greatest) / top);
    let place = GlobalAddress::new(SCALES.load()).plus_product(walk.row, 4);
    predicated(walk.is_leader(), || place.store(4, &[scale.bits_as()]));
    let output =
        GlobalAddress::new(row.wide_mul_add(OUTPUT.leading.load(), OUTPUT.start.load())) + first.widen();
    walk.revisit(
        |column| kernel.at(input, column).load(bytes),
        |column, values| {
            let scaled = Vec::from_iter(values.into_iter().map(|x| x * factor));
            (output + column.widen()).store(kernel.vector, &f32::pack(dtype, &scaled, kernel.isa.packing()));
        },
    );
}
