//! A configuration: when it is legal, and what it launches.

use serde::{Deserialize, Serialize};

use super::{Expr, Frame, Interface, Value, Var, require};
use crate::error::Result;

/// The most arguments of one launch.
pub const MAX_ARGUMENTS: usize = 64;
/// The most tensor maps among them.
pub const MAX_TENSOR_MAPS: usize = 4;
/// The most dimensions of a tensor map.
pub const MAX_RANK: usize = 5;
/// The most floating-point arguments of a built-in operation.
pub const MAX_SCALARS: usize = 4;

/// One way to do an operation. It says all that the runtime needs, which knows no kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// The tunable parameters, as one line of `name=value`.
    pub params: String,
    /// Conditions on the call that must all be non-zero.
    pub guards: Vec<Expr>,
    /// Values that the steps use, stored from [`Var::FIRST_DERIVED`] on. Each may read the earlier
    /// ones. A call for which one overflows is not legal.
    pub derived: Vec<Expr>,
    /// The scratch memory that the steps need, in bytes.
    pub workspace_bytes: Value,
    /// What runs on each call, in order.
    pub steps: Vec<Step>,
    /// The size of what the preparation leaves for the steps.
    pub prepared_bytes: Value,
    /// What runs before the steps, and may run once for many calls. It has no workspace.
    pub preparation: Vec<Step>,
}

/// One piece of work for the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Runs a kernel, unless its grid is empty.
    Launch(Launch),
    /// Sets this many bytes at the start of the workspace to zero.
    ZeroWorkspace(Value),
}

/// A kernel with its geometry and its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into the pack's kernels.
    pub kernel: u32,
    /// Blocks along x, y and z.
    pub grid: [Value; 3],
    /// Threads along x, y and z.
    pub block: [Value; 3],
    /// Dynamic shared memory.
    pub shared_bytes: Value,
    /// One for each parameter of the kernel.
    pub arguments: Vec<Argument>,
}

/// What is passed for one kernel parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    /// An integer that fits 32 bits, signed or not.
    Int32(Value),
    /// A 64-bit integer.
    Int64(Value),
    /// The call's scalar with this index, as `f32`.
    ScalarF32(u8),
    /// The call's scalar with this index, as `f64`.
    ScalarF64(u8),
    /// A device address.
    Pointer(Pointer),
    /// A `CUtensorMap`, by value.
    TensorMap(Box<TensorMap>),
    /// So many of a value's low bytes, up to 8, whatever they mean.
    Bits(Value, u8),
}

/// A place in one of a call's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    /// The buffer. If that is an optional operand and absent, the pointer is null.
    pub memory: Memory,
    /// How far into it.
    pub offset_bytes: Value,
}

/// One of a call's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    /// The operand with this index.
    Operand(u8),
    /// The scratch memory of the steps.
    #[default]
    Workspace,
    /// What the preparation writes. Unless the caller keeps it, it follows the workspace.
    Prepared,
}

impl From<Memory> for Pointer {
    fn from(memory: Memory) -> Self {
        Self { memory, offset_bytes: Value::Const(0) }
    }
}

/// The arguments of `cuTensorMapEncodeTiled`, innermost dimension first. Reads outside the tensor
/// give zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap {
    /// The tensor's first element.
    pub start: Pointer,
    /// A `CUtensorMapDataType`.
    pub data_type: u32,
    /// A `CUtensorMapSwizzle`.
    pub swizzle: u32,
    /// Elements along each dimension.
    pub sizes: Vec<Value>,
    /// Bytes between neighbours along each dimension but the first.
    pub stride_bytes: Vec<Value>,
    /// Elements along each dimension that one copy moves.
    pub box_sizes: Vec<u32>,
}

/// The memory of one call, besides its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Needs {
    pub workspace_bytes: u64,
    /// What the caller keeps between calls.
    pub prepared_bytes: u64,
    /// If each call prepares for itself, where in the workspace it does.
    pub prepared_at: Option<u64>,
}

impl Configuration {
    /// The most derived values. They leave the frame's last variable alone.
    pub const MAX_DERIVED: usize = Frame::LEN - 1 - Var::FIRST_DERIVED.0 as usize;

    /// The steps that run a kernel, and after them those of the preparation.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().chain(&self.preparation).filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            Step::ZeroWorkspace(_) => None,
        })
    }

    /// Changes the index of every kernel, as moving the configuration into a pack must.
    pub fn renumber_kernels(&mut self, mut new_index: impl FnMut(u32) -> u32) {
        for step in self.steps.iter_mut().chain(&mut self.preparation) {
            if let Step::Launch(launch) = step {
                launch.kernel = new_index(launch.kernel);
            }
        }
    }

    /// Whether the configuration is legal for the call. If so, its derived values are in `frame`.
    #[inline]
    pub fn admit(&self, frame: &mut Frame) -> bool {
        if !self.guards.iter().all(|guard| guard.eval(frame).is_some_and(|value| value != 0)) {
            return false;
        }
        for (expr, index) in self.derived.iter().zip(Var::FIRST_DERIVED.0..=u8::MAX) {
            let Some(value) = expr.eval(frame) else { return false };
            frame.set(Var(index), value);
        }
        self.fits_workspace(frame)
            && self.limits().all(|(value, most)| (0..=frame.get(most)).contains(&frame.get(value)))
    }

    /// Each size of a launch that a GPU limits, with the most that it may be.
    pub(super) fn limits(&self) -> impl Iterator<Item = (Value, Value)> {
        let [long, short] = [i32::MAX.into(), u16::MAX.into()].map(Value::Const);
        self.launches().flat_map(move |&Launch { grid: [x, y, z], shared_bytes, .. }| {
            [(shared_bytes, Var::SHARED_BYTES.into()), (x, long), (y, short), (z, short)]
        })
    }

    #[inline]
    pub(crate) fn fits_workspace(&self, frame: &Frame) -> bool {
        self.memory(frame)
            .is_some_and(|memory| memory.workspace_bytes <= frame.get(Var::WORKSPACE_LIMIT) as u64)
    }

    /// What the caller must provide for an admitted call.
    #[inline]
    pub(crate) fn memory(&self, frame: &Frame) -> Option<Needs> {
        let [scratch, prepared] = [self.workspace_bytes, self.prepared_bytes].map(|bytes| frame.get(bytes));
        let (scratch, prepared) = (u64::try_from(scratch).ok()?, u64::try_from(prepared).ok()?);
        Some(if prepared == 0 || frame.get(Var::IS_PREPARED) != 0 {
            Needs { workspace_bytes: scratch, prepared_bytes: prepared, prepared_at: None }
        } else {
            let at = scratch.next_multiple_of(256);
            Needs { workspace_bytes: at.checked_add(prepared)?, prepared_bytes: 0, prepared_at: Some(at) }
        })
    }

    pub(crate) fn validate(&self, kernels: usize) -> Result<()> {
        let first = usize::from(Var::FIRST_DERIVED.0);
        let known_after = |derived: usize| move |var: Var| usize::from(var.0) < first + derived;
        require(self.derived.len() <= Self::MAX_DERIVED, "a configuration derives too many values")?;
        require(self.guards.iter().all(|guard| guard.reads_only(&known_after(0))), "a guard reads ahead")?;
        for (index, expr) in self.derived.iter().enumerate() {
            require(expr.reads_only(&known_after(index)), "a derived value reads ahead")?;
        }
        let known = |value: &Value| Expr::from(*value).reads_only(&known_after(self.derived.len()));
        require(
            known(&self.workspace_bytes) && known(&self.prepared_bytes),
            "a workspace size is undefined",
        )?;
        require(
            !self.preparation.iter().any(|step| step.uses(Memory::Workspace)),
            "a preparation has a workspace",
        )?;
        self.steps.iter().chain(&self.preparation).try_for_each(|step| match step {
            Step::Launch(launch) => launch.validate(kernels, &known),
            Step::ZeroWorkspace(bytes) => require(known(bytes), "a memset's size is undefined"),
        })
    }
}

impl Step {
    /// Whether the step is given a pointer into this buffer.
    pub(crate) fn uses(&self, memory: Memory) -> bool {
        let Self::Launch(launch) = self else { return memory == Memory::Workspace };
        launch.arguments.iter().any(|argument| match argument {
            Argument::Pointer(pointer) => pointer.memory == memory,
            Argument::TensorMap(map) => map.start.memory == memory,
            _ => false,
        })
    }
}

impl Launch {
    fn validate(&self, kernels: usize, known: &impl Fn(&Value) -> bool) -> Result<()> {
        let maps = self.arguments.iter().filter(|argument| matches!(argument, Argument::TensorMap(_)));
        let mut geometry = self.grid.iter().chain(&self.block).chain([&self.shared_bytes]);
        let points = |Pointer { memory, offset_bytes }: &Pointer| {
            known(offset_bytes)
                && !matches!(memory, Memory::Operand(index) if usize::from(*index) >= Interface::MAX_BUFFERS)
        };
        let is_defined = |argument: &Argument| match argument {
            Argument::Int32(value) | Argument::Int64(value) => known(value),
            Argument::Bits(value, bytes) => known(value) && *bytes <= 8,
            Argument::ScalarF32(index) | Argument::ScalarF64(index) => usize::from(*index) < MAX_SCALARS,
            Argument::Pointer(pointer) => points(pointer),
            Argument::TensorMap(map) => {
                points(&map.start)
                    && map.sizes.len() <= MAX_RANK
                    && map.sizes.len() == map.box_sizes.len()
                    && map.sizes.len() == map.stride_bytes.len() + 1
                    && map.sizes.iter().chain(&map.stride_bytes).all(known)
            }
        };
        require((self.kernel as usize) < kernels, "a launch is of a missing kernel")?;
        require(geometry.all(known), "a launch's geometry is undefined")?;
        require(self.arguments.len() <= MAX_ARGUMENTS, "a launch has too many arguments")?;
        require(maps.count() <= MAX_TENSOR_MAPS, "a launch has too many tensor maps")?;
        require(self.arguments.iter().all(is_defined), "a launch's argument is undefined")
    }
}
