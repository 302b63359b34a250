//! A right result, with its tolerance.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An exact result, and how far from it a right kernel may be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    value: f64,
    tolerance: f64,
}

impl Expected {
    /// A value that nothing rounds.
    pub fn exactly(value: f64) -> Self {
        Self { value, tolerance: 0.0 }
    }

    /// A value with a tolerance that the user gave.
    pub fn within(value: f64, tolerance: f64) -> Self {
        Self { value, tolerance }
    }

    /// False for a NaN, and so for an output that is still poison, unless that is expected.
    pub fn accepts(&self, got: f64) -> bool {
        (got - self.value).abs() <= self.tolerance
            || got == self.value
            || (got.is_nan() && self.value.is_nan())
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ± {:.1e}", self.value, self.tolerance)
    }
}
