//! f64 arithmetic that rounds towards zero, down or up.
//!
//! The host rounds to nearest. Integers then tell on which side of that result the exact one lies.

use std::cmp::Ordering;

use crate::numbers::Rounding;

/// A finite value as an integer and a power of two.
fn split(value: f64) -> (i128, i32) {
    let (field, fraction) = ((value.to_bits() >> 52 & 0x7FF) as i32, i128::from(value.to_bits() % (1 << 52)));
    let magnitude = if field == 0 { fraction } else { fraction | 1 << 52 };
    (if value < 0.0 { -magnitude } else { magnitude }, field.max(1) - 1075)
}

/// The sign of `a * b + c + d`, exactly.
fn sign_of(a: f64, b: f64, c: f64, d: f64) -> Ordering {
    let ((a, a_power), (b, b_power)) = (split(a), split(b));
    let mut terms = [(a * b, a_power + b_power), split(c), split(d)];
    terms.sort_by_key(|&(_, power)| power);
    // The sum is rounded down to the unit of each next term, so what it loses is positive and below that unit.
    let (mut sum, mut unit, mut has_lost) = (0i128, terms[0].1, false);
    for (term, power) in terms {
        let shift = (power - unit).min(120);
        has_lost |= sum >> shift << shift != sum;
        (sum, unit) = ((sum >> shift) + term, power);
    }
    sum.cmp(&0).then(has_lost.cmp(&false))
}

impl Rounding {
    /// Moves the nearest result by one step if it is on the wrong side. `exact` compares the exact one with it.
    pub fn correct(self, nearest: f64, exact: impl FnOnce() -> Ordering) -> f64 {
        let exact = if nearest.is_finite() { exact() } else { 0f64.total_cmp(&nearest) };
        match (self, exact) {
            (Self::Down, Ordering::Less) => nearest.next_down(),
            (Self::Up, Ordering::Greater) => nearest.next_up(),
            (Self::Zero, Ordering::Less) if nearest > 0.0 => nearest.next_down(),
            (Self::Zero, Ordering::Greater) if nearest < 0.0 => nearest.next_up(),
            _ => nearest,
        }
    }

    pub fn multiply_add(self, a: f64, b: f64, c: f64) -> f64 {
        // An exact zero is negative only when rounding down.
        let nearest = if self == Self::Down { -(-a).mul_add(b, -c) } else { a.mul_add(b, c) };
        match [a, b, c].into_iter().all(f64::is_finite) {
            true => self.correct(nearest, || sign_of(a, b, c, -nearest)),
            false => nearest,
        }
    }

    pub fn multiply(self, a: f64, b: f64) -> f64 {
        self.multiply_add(a, b, 0f64.copysign(a * b))
    }

    pub fn divide(self, a: f64, b: f64) -> f64 {
        match a.is_finite() && b.is_finite() && b != 0.0 {
            true => self.correct(a / b, || sign_of(-(a / b), b.abs(), a * b.signum(), 0.0)),
            false => a / b,
        }
    }

    pub fn square_root(self, a: f64) -> f64 {
        let nearest = a.sqrt();
        if nearest.is_finite() {
            self.correct(nearest, || sign_of(-nearest, nearest, a, 0.0))
        } else {
            nearest
        }
    }
}
