//! A warp's biases and scales, which have a value for each row or for each column. Each lane loads a few, and they are
//! shared out through shared memory. Biases, and a scaled product's scales, are loaded before the main loop.

use kernelpack::DType;

use super::{
    activation::Real,
    corner::Corner,
    destination::{BIAS_TYPE, BIASES, OUTPUT_TYPE},
    output::for_type,
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Param, Reg, SharedAddress, comment},
    tiled::{blueprint::Blueprint, sums::Sums},
};

/// The values for the warp's rows, and for its columns, as they are stored. A lane has every 32nd, or zeros.
pub struct SideValues {
    words: [Vec<Vec<Mut<u32>>>; 2],
    type_parameter: Param<u32>,
    types: Vec<DType>,
    lane: Reg<u32>,
}

/// How many values a lane holds for the rows, and for the columns. A convolution has none along its pixels, and a
/// gated product none for its rows.
pub fn per_lane(blueprint: &Blueprint) -> [u32; 2] {
    [0, 1].map(|side| {
        let has_none = blueprint.gather_of(side).is_some() || (blueprint.is_gated() && side == 0);
        if has_none { 0 } else { blueprint.spread().span[side].div_ceil(32) }
    })
}

impl SideValues {
    /// Starts the loads, and waits for none.
    pub fn fetch_biases(blueprint: &Blueprint, warp: Corner, lane: Reg<u32>) -> Self {
        comment("fetch the biases");
        let outputs = blueprint.outputs().iter().filter(|output| **output != DType::S32);
        let mut types: Vec<_> = outputs.map(|output| output.bias()).collect();
        // Any half may have its biases in f32.
        types.extend((blueprint.dtype.bytes() == 2).then_some(DType::F32));
        types.dedup();
        // A convolution's bias has the type that goes with its output.
        let type_parameter = if blueprint.gather.is_some() { OUTPUT_TYPE } else { BIAS_TYPE };
        let arrays = if blueprint.is_gated() { [BIASES[1].load(); 2] } else { BIASES.map(Param::load) };
        let column = warp.earlier_biases.map_or(warp.at[1], |earlier| earlier + warp.at[1]);
        let mut own = warp;
        own.at[1] = column;
        Self::fetch(blueprint, own, lane, arrays, (type_parameter, types))
    }

    /// The same for arrays of `f32` scales, each of which may be null.
    pub fn fetch_scales(blueprint: &Blueprint, warp: Corner, lane: Reg<u32>, arrays: [Reg<u64>; 2]) -> Self {
        Self::fetch(blueprint, warp, lane, arrays, (OUTPUT_TYPE, vec![DType::F32]))
    }

    /// Multiplies each value by the scales that those arrays have for its row and its column.
    pub fn apply_as_scales<R: Real>(&self, arrays: [Reg<u64>; 2], values: &Sums<R>, room: SharedAddress) {
        let bytes = R::DTYPE.bytes();
        for side in (0..2).filter(|&side| !self.words[side].is_empty()) {
            ptx::when(arrays[side].ne(0), || {
                comment("scale the sums of each row or column");
                let (own, single) =
                    (self.share::<R>(side, room) + values.lane[side] * bytes, values.singly());
                for (at, runs) in single.grouped(|run| [run.row, run.column][side]) {
                    let scale = R::from_words(&(own + at * bytes).load(bytes))[0];
                    runs.iter().flat_map(|run| &run.sums).for_each(|value| value.set(value.get() * scale));
                }
                ptx::sync_warp();
            });
        }
    }

    /// The arrays have the one of the types that the parameter names.
    fn fetch(
        blueprint: &Blueprint,
        warp: Corner,
        lane: Reg<u32>,
        arrays: [Reg<u64>; 2],
        (type_parameter, types): (Param<u32>, Vec<DType>),
    ) -> Self {
        let zeros = |_| (0..blueprint.sum_bytes() / 4).map(|_| Mut::new(0)).collect();
        let words: [Vec<Vec<_>>; 2] = per_lane(blueprint).map(|count| (0..count).map(zeros).collect());
        for side in (0..2).filter(|&side| !words[side].is_empty()) {
            ptx::when(arrays[side].ne(0), || {
                let (first, left) = (warp.at[side] + lane, warp.left[side].saturating_sub(lane));
                for_type(type_parameter, &types, &|dtype| {
                    let start = GlobalAddress::new(first.wide_mul_add(dtype.bytes(), arrays[side]));
                    for (words, at) in words[side].iter().zip((0..).step_by(32)) {
                        (start + at * dtype.bytes()).reload_if(left.gt(at), dtype.bytes(), words);
                    }
                });
            });
        }
        Self { words, type_parameter, types, lane }
    }

    /// `values = alpha * values + biases`. The warp's `room` in shared memory is free again afterwards.
    pub fn add_as_biases<R: Real>(&self, values: &Sums<R>, alpha: Reg<R>, room: SharedAddress) {
        let (bytes, is_scaled) = (R::DTYPE.bytes(), alpha.ne(R::from_f64(1.0)));
        if self.words[1].is_empty() {
            ptx::when(is_scaled, || {
                values.registers().iter().for_each(|value| value.set(value.get() * alpha))
            });
        } else {
            ptx::when(is_scaled | BIASES[1].load().ne(0), || {
                comment("scale, and add the columns' bias");
                let own = self.share::<R>(1, room) + values.lane[1] * bytes;
                for (column, runs) in values.grouped(|run| run.column) {
                    let biases =
                        R::from_words(&(own + column * bytes).load(runs[0].sums.len() as u32 * bytes));
                    let pairs = runs.iter().flat_map(|run| run.sums.iter().zip(&biases));
                    pairs.for_each(|(value, bias)| value.scale_and_add(alpha, *bias));
                }
                ptx::sync_warp();
            });
        }
        if !self.words[0].is_empty() {
            ptx::when(BIASES[0].load().ne(0), || {
                comment("add the rows' bias");
                let own = self.share::<R>(0, room) + values.lane[0] * bytes;
                for (row, runs) in values.grouped(|run| run.row) {
                    let bias = R::from_words(&(own + row * bytes).load(bytes))[0];
                    runs.iter().flat_map(|run| &run.sums).for_each(|value| value.increase(bias));
                }
                ptx::sync_warp();
            });
        }
    }

    /// Leaves one side's values in `room`, as numbers, for all lanes to read.
    fn share<R: Real>(&self, side: usize, room: SharedAddress) -> SharedAddress {
        let bytes = R::DTYPE.bytes();
        let own = room + self.lane * bytes;
        for_type(self.type_parameter, &self.types, &|dtype| {
            for (words, at) in self.words[side].iter().zip((0..).step_by(32)) {
                (own + at * bytes).store(bytes, &R::to_words(&R::unpack(dtype, &Mut::all(words), 1)));
            }
        });
        ptx::sync_warp();
        room
    }
}
