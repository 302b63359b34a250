//! The epilogue of a gated product, `C = activation(gate) * up`. The tile's columns are pairs of a gate and an up sum.
//!
//! Each pair is joined in registers, so only outputs pass through shared memory. One loop over slabs serves all cases.

use super::{
    Epilogue, ROW_BYTES,
    activation::Activator,
    corner::Corner,
    default_output,
    destination::alpha,
    output::{Finish, Output},
    sides::SideValues,
    staging::Staging,
};
use crate::{
    ptx::{self, Mut, Reg, Scalar, comment},
    tiled::{
        blueprint::Blueprint,
        sums::{Run, Slab, Spread, Sums},
    },
};

/// A warp's sums in one turn of the loop: for each lane, pairs enough to hide the latency of an exponential.
const SLAB_SUMS: u32 = 32 * 2 * 16;

/// Whether each sum has its partner in the same lane, or in a neighbour with which it can trade.
pub fn has_pairs(blueprint: &Blueprint) -> bool {
    let Spread { solid: [_, columns], period: [_, period], .. } = blueprint.spread();
    blueprint.math.uses_tensor_cores() || (period >= 2 && columns >= 2 * period)
}

/// Whether a gated blueprint is worth timing. Rows of outputs that are shorter than a sector waste the rest of it,
/// which only a few rows, or the odd ones of swapped operands, are worth.
pub fn is_promising(blueprint: &Blueprint) -> bool {
    staging(blueprint).row_bytes() >= 32 || blueprint.block.m <= 32 || blueprint.spread().is_transposed
}

/// The shared memory that one warp needs for its outputs.
pub fn room_bytes(blueprint: &Blueprint) -> u32 {
    staging(blueprint).bytes()
}

/// A slab of sums.
fn slab(blueprint: &Blueprint) -> Slab {
    blueprint.spread().slab(SLAB_SUMS, 2 * ROW_BYTES / default_output(blueprint).bytes())
}

/// Its outputs.
fn staging(blueprint: &Blueprint) -> Staging {
    let Slab { rows, columns } = slab(blueprint);
    Staging { slab: Slab { rows, columns: columns / 2 }, dtype: default_output(blueprint) }
}

pub fn finish<T: Finish>(epilogue: &Epilogue, sums: &Sums<T>, biases: &SideValues, corner: Corner) {
    let (blueprint, values) = (epilogue.blueprint, sums.bits_as::<T::Real>());
    let output = Output::<T> { input: blueprint.dtype, packing: blueprint.packing(), alpha: alpha().load() };
    biases.add_as_biases(&values, output.alpha, epilogue.room);
    super::for_each_slab("gate a slab", &values, slab(blueprint), corner, |current, corner| {
        let (gates, ups) = match current.runs[0].sums.len() {
            1 => trade(current, if blueprint.spread().is_transposed { 4 } else { 1 }),
            _ => separate(current),
        };
        Activator::load(output.packing).apply(&gates.registers());
        gates.registers().iter().zip(ups).for_each(|(gate, up)| gate.set(gate.get() * up));
        epilogue.store_slab(&output, &gates, staging(blueprint), corner.of_pairs());
        ptx::sync_warp();
    });
}

/// The gates, at the places of their outputs, and the up sums. Each run is whole pairs.
fn separate<R: Scalar>(sums: &Sums<R>) -> (Sums<R>, Vec<Reg<R>>) {
    let gates = |run: &Run<R>| Run {
        row: run.row,
        column: run.column / 2,
        sums: run.sums.iter().step_by(2).copied().collect(),
    };
    let ups = Mut::all(&sums.registers()).into_iter().skip(1).step_by(2).collect();
    (Sums { runs: sums.runs.iter().map(gates).collect(), lane: [sums.lane[0], sums.lane[1] / 2] }, ups)
}

/// The same where a lane has only gates or only up sums, and the lane that differs in `bit` has their partners. Of
/// every two runs, the lane with the gates finishes the first, and the other the second.
fn trade<R: Scalar>(sums: &Sums<R>, bit: u32) -> (Sums<R>, Vec<Reg<R>>) {
    comment("trade half of the sums with the lane that has the next column");
    let ([row, column], (twos, _)) = (sums.lane, sums.runs.as_chunks::<2>());
    let (parity, [first, second]) = (column % 2, &twos[0]);
    let lane = [
        parity.mul_add(second.row - first.row, row),
        parity.mul_add((second.column - first.column) / 2, column / 2),
    ];
    let has_gates = parity.eq(0);
    let pair = |two: &[Run<R>; 2]| {
        let [first, second] = two.each_ref().map(|run| run.sums[0].get());
        let theirs = has_gates.select::<R>(second, first).butterfly(bit);
        let gate = Mut::new(has_gates.select::<R>(first, theirs));
        let run = Run { row: two[0].row, column: two[0].column / 2, sums: vec![gate] };
        (run, has_gates.select::<R>(theirs, second))
    };
    let (runs, ups) = twos.iter().map(pair).unzip();
    (Sums { runs, lane }, ups)
}
