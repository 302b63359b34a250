//! The integers that describe one call.

use serde::{Deserialize, Serialize};

/// A place in a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Var(pub u8);

impl Var {
    /// The multiprocessors of the GPU that really runs the call.
    pub const MULTIPROCESSORS: Self = Self(0);
    /// The most shared memory that it gives one block.
    pub const SHARED_BYTES: Self = Self(1);
    /// The most workspace, in bytes, that the caller allows.
    pub const WORKSPACE_LIMIT: Self = Self(2);
    /// 1 if the caller runs a configuration's preparation once and keeps the result, else 0.
    pub const IS_PREPARED: Self = Self(3);
    /// The names of those four, with which the variables of every operation start.
    pub const COMMON_NAMES: [&str; 4] = ["multiprocessors", "shared_bytes", "workspace_limit", "is_prepared"];
    /// The variables of an operation follow those four, and end before this one. From here on
    /// stand the values that the chosen configuration derives from them.
    pub const FIRST_DERIVED: Self = Self(64);
}

/// A constant or a variable: something that takes no arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// A constant.
    Const(i64),
    /// A variable.
    Var(Var),
}

impl Default for Value {
    fn default() -> Self {
        Self::Const(0)
    }
}

impl From<Var> for Value {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Const(value)
    }
}

/// The value of every variable. Those never set are 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame([i64; Frame::LEN]);

impl Frame {
    /// The number of variables.
    pub const LEN: usize = 128;

    /// The value of a variable or a constant.
    #[inline]
    pub fn get(&self, value: impl Into<Value>) -> i64 {
        match value.into() {
            Value::Const(value) => value,
            Value::Var(var) => self.0.get(usize::from(var.0)).copied().unwrap_or(0),
        }
    }

    /// A variable that is known to exist. Wrapping round is cheaper than a check, and as safe.
    #[inline(always)]
    #[allow(clippy::indexing_slicing, reason = "a remainder is in bounds")]
    pub(crate) fn place(&mut self, var: Var) -> &mut i64 {
        &mut self.0[usize::from(var.0) % Self::LEN]
    }

    /// Sets a variable.
    #[inline]
    pub fn set(&mut self, var: Var, value: i64) {
        if let Some(place) = self.0.get_mut(usize::from(var.0)) {
            *place = value;
        }
    }
}

impl Default for Frame {
    fn default() -> Self {
        Self([0; Self::LEN])
    }
}
