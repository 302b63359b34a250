//! Products that resemble a profile's, as an application's other calls would.

use kernelpack::Layout;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::operation::{
    Shape,
    shape::{VECTOR_BYTES, jittered},
};

/// The chance that a size stays as it is.
const KEEP_CHANCE: f64 = 0.25;
/// The chance that m, which counts tokens or pixels, becomes any number; and that n does, as a vocabulary's size is.
const ANY_CHANCES: [f64; 2] = [0.4, 0.06];
/// The chance that an aligned size becomes a round one, as a model's widths are.
const ROUND_CHANCE: f64 = 0.5;
/// A size changes by up to this many doublings.
const OCTAVES: f64 = 1.3;

/// A and B stay as aligned as they are, and a single product stays single.
pub(super) fn shape(layout: Layout, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
    let &[m, n, k, batch] = shape else { return shape.to_vec() };
    let any_m = if layout.a_transposed() { 0.0 } else { ANY_CHANCES[0] };
    let any_n = if layout.b_transposed() { ANY_CHANCES[1] } else { 0.0 };
    let batch = if batch > 1 { size(batch, 1.0, rng) } else { batch };
    vec![size(m, any_m, rng), size(n, any_n, rng), size(k, 0.0, rng), batch]
}

fn size(old: i64, any_chance: f64, rng: &mut ChaCha8Rng) -> i64 {
    if old <= 0 || rng.random_bool(KEEP_CHANCE) {
        return old;
    }
    let new = libm::round(old as f64 * libm::exp2(OCTAVES * (rng.random::<f64>() - rng.random::<f64>())))
        .max(1.0) as i64;
    if rng.random_bool(any_chance) {
        return new;
    }
    if old % VECTOR_BYTES != 0 {
        return jittered(old, rng);
    }
    // A round size is 4, 5, 6 or 7 times a power of two.
    let grain = if rng.random_bool(ROUND_CHANCE) { (1 << new.ilog2()) / 4 } else { 0 }.max(VECTOR_BYTES);
    ((new + grain / 2) / grain).max(1) * grain
}
