//! Convolutions that resemble a timed one, from which a tree learns what lies between and beside the timed shapes.

use kernelpack::format::{Frame, Var, conv::*};
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::Convolution;
use crate::{
    operation::{Operation, Shape},
    ops::tensor,
};

/// The share of copies that are another kind of layer. A profile has few of each rare kind, and an application may
/// call one of any size.
const OTHER_KINDS: f64 = 0.25;
/// The channels of first and last layers.
const FEW: [i64; 7] = [1, 2, 3, 4, 8, 16, 24];

pub(super) fn shape(operation: Convolution, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
    let names = operation.names();
    let old = names.frame(shape);
    let filters: &[Var] = if old.get(GROUPS) == 1 { &[FILTERS] } else { &[] };
    let mut frame = tensor::nearby(names, shape, &[&INPUT, filters].concat(), rng);
    keep_groups(&mut frame, old.get(CHANNELS));
    if rng.random_bool(OTHER_KINDS) {
        (0..rng.random_range(1..=2)).for_each(|_| change_kind(&mut frame, rng));
    }
    names.sizes(&frame)
}

/// The result may be impossible.
fn change_kind(frame: &mut Frame, rng: &mut ChaCha8Rng) {
    let mut pick = |choices: &[i64]| *choices.choose(rng).expect("there are choices");
    let axes = Vec::from_iter((0..3).filter(|&axis| frame.get(INPUT[axis]) > 1));
    let mut set_each = |vars: [Var; 3], value| axes.iter().for_each(|&axis| frame.set(vars[axis], value));
    match pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8]) {
        0 => set_each(UPSAMPLE, 2),
        1 => set_each(STRIDE, pick(&[1, 2])),
        2 => {
            let side = pick(&[1, 3, 5, 7]);
            set_each(WINDOW, side);
            set_each(PADDING, side / 2);
        }
        // Patches.
        3 => {
            let side = pick(&[2, 4, 8, 16, 32]);
            [(WINDOW, side), (STRIDE, side), (PADDING, 0)]
                .into_iter()
                .for_each(|(vars, value)| set_each(vars, value));
        }
        4 => frame.set(BATCH, pick(&[1, 4, 16, 64])),
        5 => frame.set(GROUPS, pick(&[1, 2, 4, 8, 32])),
        6 => [GROUPS, FILTERS].into_iter().for_each(|var| frame.set(var, frame.get(CHANNELS))),
        7 => frame.set(FILTERS, pick(&FEW) * frame.get(GROUPS)),
        _ => frame.set(CHANNELS, pick(&FEW) * frame.get(GROUPS)),
    }
}

/// Follows a change of the channels from `old`: a depthwise convolution stays one, and other groups forbid it.
pub(super) fn keep_groups(frame: &mut Frame, old: i64) {
    match (frame.get(GROUPS), frame.get(CHANNELS)) {
        (1, _) => {}
        (groups, channels) if groups == old => {
            frame.set(FILTERS, frame.get(FILTERS) / groups * channels);
            frame.set(GROUPS, channels);
        }
        _ => frame.set(CHANNELS, old),
    }
}
