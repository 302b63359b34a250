//! Calls that a configuration is legal for, found from the numbers in its guards.
//!
//! Guards are any arithmetic, so this is a search and no proof. It meets what they usually ask: that a size is a
//! multiple of some number, is below or above one, or equals one or another size.

use std::{cell::RefCell, collections::BTreeSet};

use kernelpack::format::{Configuration, Frame, Interface, Value, Var};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::testing;
use crate::operation::{Shape, shape::VECTOR_BYTES};

/// No GPU holds a call with more elements.
const MAX_ELEMENTS: u64 = 1 << 36;
/// The multiples of a guard's number that are tried. Between them they share no factor with most others.
const FACTORS: [i64; 6] = [1, 2, 3, 5, 7, 11];

/// A call, as far as a guard can tell one from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Witness {
    /// Those that are misaligned sort last, and the others by their size.
    pub is_misaligned: bool,
    pub elements: u64,
    pub shape: Shape,
    alignments: Vec<i64>,
}

impl Witness {
    /// `base` is the frame of any call of the operation on the GPU.
    pub fn frame(&self, base: &Frame) -> Frame {
        let mut frame = *base;
        let sizes = (Interface::FIRST_DIMENSION.0..).zip(&self.shape);
        for (var, &value) in sizes.chain((Interface::FIRST_ALIGNMENT.0..).zip(&self.alignments)) {
            frame.set(Var(var), value);
        }
        frame
    }
}

/// Draws so many calls around the `listed` shapes, and keeps those that the configuration admits.
pub(super) fn find(
    configuration: &Configuration,
    interface: &Interface,
    listed: &[Shape],
    base: &Frame,
    draws: usize,
) -> BTreeSet<Witness> {
    let (numbers, mut rng) = (numbers(configuration, base), ChaCha8Rng::seed_from_u64(0));
    let draw = |_| {
        let mut shape = listed.choose(&mut rng)?.clone();
        for axis in (0..shape.len()).filter(|&axis| interface.dimensions[axis].compiled.is_none()) {
            shape[axis] = size(shape[axis], &shape, &numbers, &mut rng)?;
        }
        let is_misaligned = rng.random_ratio(1, 4);
        let alignments = interface.buffers().map(|(buffer, ..)| match is_misaligned {
            true => (VECTOR_BYTES >> rng.random_range(0..5)).max(buffer.dtype.bytes().into()),
            false => VECTOR_BYTES,
        });
        let alignments = alignments.collect();
        let elements = testing::elements(interface, &shape).filter(|&elements| elements <= MAX_ELEMENTS)?;
        Some(Witness { is_misaligned, elements, shape, alignments })
    };
    (0..draws).filter_map(draw).filter(|witness| configuration.admit(&mut witness.frame(base))).collect()
}

/// The positive constants of the guards, and the GPU's properties.
fn numbers(configuration: &Configuration, base: &Frame) -> Vec<i64> {
    let numbers = RefCell::new(BTreeSet::from([1, base.get(Var::MULTIPROCESSORS).max(1)]));
    for guard in &configuration.guards {
        guard.substitute(&|value| {
            if let Value::Const(number @ 1..) = value {
                numbers.borrow_mut().insert(number);
            }
            value.into()
        });
    }
    numbers.into_inner().into_iter().collect()
}

fn size(listed: i64, others: &[i64], numbers: &[i64], rng: &mut ChaCha8Rng) -> Option<i64> {
    let (a, b, factor) = (*numbers.choose(rng)?, *numbers.choose(rng)?, *FACTORS.choose(rng)?);
    let near = match rng.random_range(0..8) {
        0 => listed,
        1 => *others.choose(rng)?,
        2 => 1 << rng.random_range(0..32),
        3 => rng.random_range(1..=128),
        4 => a.checked_mul(b)?.checked_mul(factor)?,
        5 => a / b,
        _ => a.checked_mul(factor)?,
    };
    let b = *numbers.choose(rng)?;
    let size = match rng.random_range(0..8) {
        0 => near - 1,
        1 => near.checked_add(1)?,
        2 => near.checked_add(b)?,
        3 => near / b * b,
        4 => (near / b * b).checked_add(b)?,
        _ => near,
    };
    (size > 0).then_some(size)
}
