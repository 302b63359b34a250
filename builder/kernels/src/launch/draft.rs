//! What the runtime works out for each call before it launches: guards, derived values and scratch memory.

use kernelpack::format::{Expr, Memory, Pointer, Value, Var};

/// Each piece of scratch memory starts as an allocation does.
const SCRATCH_ALIGNMENT: i64 = 256;

/// Those expressions of a configuration, while they are being written.
#[derive(Default)]
pub(crate) struct Draft {
    pub guards: Vec<Expr>,
    pub derived: Vec<Expr>,
    /// A bit for each of those that more than a kernel reads.
    pub shared: u64,
    pub workspace_bytes: Value,
    pub prepared_bytes: Value,
}

impl Draft {
    /// Has the runtime compute `expr` once for each call, and returns where it will be.
    pub fn value(&mut self, expr: Expr) -> Value {
        let value = self.argument(expr);
        if let Value::Var(Var(number)) = value {
            self.shared |= number.checked_sub(Var::FIRST_DERIVED.0).map_or(0, |index| 1 << index);
        }
        value
    }

    /// The same for what only a kernel or another such value reads. A cost model can then do without it.
    pub fn argument(&mut self, expr: Expr) -> Value {
        let derived = &mut self.derived;
        expr.as_value().unwrap_or_else(|| {
            let index = derived.iter().position(|known| *known == expr).unwrap_or_else(|| {
                derived.push(expr);
                derived.len() - 1
            });
            Var(Var::FIRST_DERIVED.0 + index as u8).into()
        })
    }

    /// Makes the configuration legal only where `condition` is not 0. Put the cheap and the often
    /// false ones first.
    pub fn guard(&mut self, condition: Expr) {
        let condition = self.spelled_out(&condition);
        if !matches!(condition.as_value(), Some(Value::Const(value)) if value != 0) {
            self.guards.push(condition);
        }
    }

    /// Guards run before anything is derived.
    fn spelled_out(&self, expr: &Expr) -> Expr {
        expr.substitute(&|value| match value {
            Value::Var(var) if var >= Var::FIRST_DERIVED => {
                self.spelled_out(&self.derived[usize::from(var.0 - Var::FIRST_DERIVED.0)])
            }
            _ => value.into(),
        })
    }

    /// Reserves so many bytes of the workspace, or of the prepared data.
    pub fn reserve(&mut self, memory: Memory, bytes: Expr) -> Pointer {
        let used = *self.size_of(memory);
        let offset_bytes = self.value((used + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT);
        *self.size_of(memory) = self.value(bytes + offset_bytes);
        Pointer { memory, offset_bytes }
    }

    fn size_of(&mut self, memory: Memory) -> &mut Value {
        match memory {
            Memory::Workspace | Memory::AlignedWorkspace => &mut self.workspace_bytes,
            Memory::Prepared => &mut self.prepared_bytes,
            Memory::Operand(_) => panic!("an operand is the caller's"),
        }
    }
}

/// A variable or a number as an expression, to call methods on.
pub(crate) fn of(value: impl Into<Value>) -> Expr {
    value.into().into()
}

pub(crate) fn constant(value: u32) -> Value {
    Value::Const(value.into())
}

/// Whether `value` is a multiple of a power of two.
pub(crate) fn is_multiple(value: impl Into<Expr>, power_of_two: u32) -> Expr {
    if power_of_two == 1 { of(1) } else { (value.into() & constant(power_of_two - 1)).equals(0) }
}

/// `value` where `condition` is not 0, and else 0.
pub(crate) fn zero_unless(condition: impl Into<Expr>, value: impl Into<Expr>) -> Expr {
    condition.into().and(value)
}

/// `value`, or `fallback` where that is 0.
pub(crate) fn replace_zero(value: impl Into<Expr>, fallback: impl Into<Expr>) -> Expr {
    value.into().or(fallback)
}

/// The start of an operand.
pub(crate) fn operand(index: u8) -> Pointer {
    Memory::Operand(index).into()
}
