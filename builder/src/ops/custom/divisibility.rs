//! Which of a Triton kernel's arguments are multiples of 16. Its loads are wide and asynchronous only where it knows.
//!
//! Triton compiles anew for each pattern that it meets. Here a tunable has a value for each pattern among the profile's
//! shapes, and one that assumes nothing.

use std::{cmp::Reverse, collections::BTreeMap};

use kernelpack::format::{self, Expr, Frame, Interface, Var};

use super::{
    formula::{Scope, Tunable},
    python::Value,
};
use crate::operation::{Shape, shape::VECTOR_BYTES};

/// The tunable. Its values are such as `buffers,N,K`, from the one that assumes most to [`NOTHING`].
pub(super) const NAME: &str = "divisible_by_16";
pub(super) const NOTHING: &str = "nothing";
const BUFFERS: &str = "buffers";
/// The rarer ones share a pattern.
const MAX_PATTERNS: usize = 8;
/// An odd size for each dimension. No simple sum or difference of them is a multiple of 16.
const ODD_SIZES: [i64; Interface::MAX_DIMENSIONS] =
    [1009, 2003, 3001, 4007, 5003, 6029, 7013, 8053, 9001, 10_007, 11_003, 12_037];

/// The tunable for a group with these weighted shapes.
pub(super) fn tunable<'a>(scope: &Scope, shapes: impl Iterator<Item = &'a (Shape, f64)>) -> Tunable {
    let mut weights = BTreeMap::<Vec<&str>, f64>::new();
    for (shape, weight) in shapes {
        let sizes = scope.dimensions.iter().zip(shape);
        let divisible = sizes.filter(|((_, is_compiled), size)| !is_compiled && *size % VECTOR_BYTES == 0);
        *weights.entry(divisible.map(|((name, _), _)| name.as_str()).collect()).or_default() += weight;
    }
    let mut patterns = Vec::from_iter(weights);
    patterns.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut patterns: Vec<_> = patterns.into_iter().map(|(names, _)| names).collect();
    let rare = patterns.split_off(patterns.len().min(MAX_PATTERNS - 1));
    let shared =
        rare.into_iter().reduce(|all, one| all.into_iter().filter(|name| one.contains(name)).collect());
    patterns.extend(shared.filter(|shared| !patterns.contains(shared)));
    patterns.sort_by_key(|names| Reverse(names.len()));
    let spelled = patterns.iter().map(|names| [&[BUFFERS], &names[..]].concat().join(","));
    Tunable {
        name: NAME.into(),
        python: Vec::new(),
        values: spelled.chain([NOTHING.into()]).map(|one| Value::Text(one.into())).collect(),
    }
}

/// One value of the tunable.
pub(super) struct Pattern {
    /// A call that has just these multiples. `None` if nothing is assumed.
    example: Option<Frame>,
}

impl Pattern {
    pub fn of(scope: &Scope, values: &[Value]) -> Self {
        let value = scope.divisibility().map(|tunable| values[tunable].to_string());
        let example = value.filter(|value| value != NOTHING).map(|value| {
            let mut frame = Frame::default();
            (0..Interface::FIRST_SCALAR.0).for_each(|var| frame.set(Var(var), 1));
            for ((var, (name, _)), odd) in
                (Interface::FIRST_DIMENSION.0..).zip(&scope.dimensions).zip(ODD_SIZES)
            {
                let is_named = value.split(',').skip(1).any(|one| one == name);
                frame.set(Var(var), if is_named { odd * VECTOR_BYTES } else { odd });
            }
            frame
        });
        Self { example }
    }

    pub fn has_buffers(&self) -> bool {
        self.example.is_some()
    }

    /// Whether to assume it of a number. This is a guess from one call, and a guard then holds every call to it.
    pub fn has(&self, number: &Expr) -> bool {
        let value = match number.as_value() {
            Some(format::Value::Const(value)) => Some(value),
            _ => self.example.as_ref().and_then(|frame| number.eval(frame)),
        };
        value.is_some_and(|value| value % VECTOR_BYTES == 0)
    }
}
