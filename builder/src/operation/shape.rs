//! A shape, by its variables and by its keys, and the sizes that a sweep derives from a profile's.

use kernelpack::{
    DType, Problem,
    format::{Feature, Form, Frame, Schema, ShapeKey, Var},
};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::{Error, Result};

/// The widest access of any kernel.
pub const VECTOR_BYTES: i64 = 16;

/// A value for each of an operation's [`Names::shape`] variables.
pub type Shape = Vec<i64>;

/// The variables of an operation's calls.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    pub variables: &'static [&'static str],
    /// Those that make up a shape.
    pub shape: &'static [Var],
}

impl Names {
    pub const fn of(schema: &Schema) -> Self {
        Self { variables: schema.variables, shape: schema.shape }
    }

    pub fn name(self, var: Var) -> &'static str {
        self.variables.get(usize::from(var.0)).unwrap_or(&"a variable")
    }

    /// A tree's [gate](crate::learn::fit::Features::alignment) on a variable that holds an alignment in bytes.
    pub fn alignment_gate(self, var: Var) -> (Feature, i64) {
        (Feature { name: self.name(var).into(), expr: var.into() }, VECTOR_BYTES - 1)
    }

    /// A call's shape.
    pub fn sizes(self, frame: &Frame) -> Shape {
        self.shape.iter().map(|&var| frame.get(var)).collect()
    }

    /// A problem's shape.
    pub fn sizes_of(self, problem: &impl Problem) -> Result<Shape> {
        super::lower(problem).map(|call| self.sizes(&call.frame))
    }

    /// Gives a shape from an earlier release the variables that were added since. For each, 0 means what it did then.
    pub fn complete(self, shape: &mut Shape) {
        shape.resize(shape.len().max(self.shape.len()), 0);
    }

    /// A frame that has only the shape's variables.
    pub fn frame(self, shape: &[i64]) -> Frame {
        let mut frame = Frame::default();
        self.shape.iter().zip(shape).for_each(|(&var, &value)| frame.set(var, value));
        frame
    }

    /// Such as `m=64 n=32 k=8 batch=1`.
    pub fn describe(self, frame: &Frame) -> String {
        Vec::from_iter(self.shape.iter().map(|&var| format!("{}={}", self.name(var), frame.get(var))))
            .join(" ")
    }
}

/// A shape as a profile writes it. A flag is 0 or 1, and a type is its number.
#[derive(Clone, Debug)]
pub struct Values {
    pub(super) keys: &'static [ShapeKey],
    /// For each key; empty where it is left out.
    pub(super) numbers: Vec<Vec<usize>>,
}

impl Values {
    /// Those of a shape from a pack or a log, which need not be [complete](Names::complete).
    pub fn of(schema: &Schema, shape: &[i64]) -> Result<Self> {
        let frame = Names::of(schema).frame(shape);
        let read =
            |key: &ShapeKey| Vec::from_iter(key.place.read(&frame).into_iter().map(|value| value as usize));
        let is_valid = |key: &ShapeKey| key.form != Form::Type || read(key)[0] < DType::ALL.len();
        match shape.len() <= schema.shape.len() && schema.keys.iter().all(is_valid) {
            true => Ok(Self { keys: schema.keys, numbers: schema.keys.iter().map(read).collect() }),
            false => Err(Error::input(format!("{shape:?} is no shape of {}", schema.name))),
        }
    }

    /// `None` if the key is left to the problem.
    pub fn get(&self, key: &str) -> Option<&[usize]> {
        Some(self.all(key)).filter(|numbers| !numbers.is_empty())
    }

    pub fn all(&self, key: &str) -> &[usize] {
        self.keys
            .iter()
            .zip(&self.numbers)
            .find(|(own, _)| own.name == key)
            .map_or(&[], |(_, numbers)| numbers)
    }

    /// Of a key that is required, or has a default.
    pub fn one(&self, key: &str) -> usize {
        self.all(key)[0]
    }
}

/// A size of about the same magnitude and the same alignment.
pub fn jittered(size: i64, rng: &mut ChaCha8Rng) -> i64 {
    // Only an odd multiple of a small grain is sure to be no better aligned.
    let grain = 1 << (size | VECTOR_BYTES).trailing_zeros();
    let grains = (size / grain) as f64 * libm::exp2(rng.random_range(-0.75..0.75));
    ((grains.round() as i64).max(1) | i64::from(grain < VECTOR_BYTES)) * grain
}

/// How many alignments there are below a whole vector.
pub fn alignment_levels(dtype: DType) -> usize {
    (VECTOR_BYTES / i64::from(dtype.bytes())).ilog2() as usize
}

/// A slightly smaller size, at one of those alignments. `None` if it is too small for that.
pub fn misaligned(size: i64, dtype: DType, turn: usize) -> Option<i64> {
    let vector = VECTOR_BYTES / i64::from(dtype.bytes());
    (size >= 2 * vector).then(|| size / vector * vector - (1 << (turn % alignment_levels(dtype))))
}
