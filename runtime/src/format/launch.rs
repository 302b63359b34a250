//! A step of a configuration: a kernel with its geometry and its arguments, or a memset.

use serde::{Deserialize, Serialize};

use super::{Interface, TensorMap, Value, require};
use crate::error::Result;

/// The most parameters of one kernel.
pub const MAX_ARGUMENTS: usize = 72;
/// The most tensor maps in a launch, those in structs included.
pub const MAX_TENSOR_MAPS: usize = 16;
/// The most bytes of the structs and tensor maps that are parameters of one kernel.
pub const MAX_AGGREGATE_BYTES: usize = 4096;
/// The most floating-point arguments of a built-in operation.
pub const MAX_SCALARS: usize = 4;

/// One piece of work for the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Runs a kernel, unless its grid is empty.
    Launch(Launch),
    /// Sets this many bytes at the start of the workspace to zero.
    ZeroWorkspace(Value),
    /// Sets this many bytes from a pointer on to zero, as far as the call uses that buffer.
    Zero(Pointer, Value),
}

/// A kernel with its geometry and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// An index into the pack's kernels.
    pub kernel: u32,
    /// Blocks along x, y and z.
    pub grid: [Value; 3],
    /// Threads along x, y and z.
    pub block: [Value; 3],
    /// Dynamic shared memory.
    pub shared_bytes: Value,
    /// One for each parameter of the kernel. The members of a struct follow it.
    pub arguments: Vec<Argument>,
    /// Each kind at most once. A launch with any needs Hopper or later.
    #[serde(default)]
    pub attributes: Vec<Attribute>,
}

/// What a launch asks of the driver beyond a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attribute {
    /// The blocks of a cluster along x, y and z. Each must divide the grid's.
    Cluster([Value; 3]),
    /// Unless the value is 0, the kernel may start before the one in front of it ends, and waits for that itself.
    DependentLaunch(Value),
}

/// What is passed for one kernel parameter, or for one member of a struct.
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
    /// A struct by value. Its members are the next arguments, so that decoding never recurses; none is a struct.
    Struct {
        /// Its size. What no member covers is zero.
        bytes: u16,
        /// Where each member starts.
        offsets: Vec<u16>,
    },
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
    /// The operand that the table's [`Contract`](super::Contract) has in this place.
    Operand(u8),
    /// The scratch memory of the steps.
    #[default]
    Workspace,
    /// What the preparation writes. Unless the caller keeps it, it follows the workspace.
    Prepared,
    /// The workspace from its first multiple of 256 bytes on. Its size must allow for what that passes over.
    AlignedWorkspace,
}

impl From<Memory> for Pointer {
    fn from(memory: Memory) -> Self {
        Self { memory, offset_bytes: Value::Const(0) }
    }
}

/// Whether a value is a constant, or a variable that has been set.
pub(super) type IsKnown<'a> = &'a dyn Fn(&Value) -> bool;

impl Pointer {
    pub(super) fn is_defined(&self, is_known: IsKnown) -> bool {
        is_known(&self.offset_bytes)
            && !matches!(self.memory, Memory::Operand(index) if usize::from(index) >= Interface::MAX_BUFFERS)
    }
}

impl Step {
    /// Where the step sets bytes to zero, and how many.
    pub fn zeroes(&self) -> Option<(Pointer, Value)> {
        match *self {
            Self::Launch(_) => None,
            Self::ZeroWorkspace(bytes) => Some((Memory::Workspace.into(), bytes)),
            Self::Zero(start, bytes) => Some((start, bytes)),
        }
    }

    /// Whether the step is given a pointer into this buffer.
    pub(crate) fn uses(&self, memory: Memory) -> bool {
        match self {
            Self::Launch(launch) => launch.arguments.iter().any(|one| one.memory() == Some(memory)),
            Self::ZeroWorkspace(_) => memory == Memory::Workspace,
            Self::Zero(start, _) => memory == start.memory,
        }
    }

    pub(super) fn validate(&self, kernels: usize, is_known: IsKnown) -> Result<()> {
        if let Self::Launch(launch) = self {
            launch.validate(kernels, is_known)?;
        }
        let is_defined = |(start, bytes): (Pointer, Value)| start.is_defined(is_known) && is_known(&bytes);
        require(self.zeroes().is_none_or(is_defined), "a memset's size or place is undefined")
    }
}

impl Argument {
    /// A struct of so many bytes, with each member after its offset, as the arguments that spell it.
    pub fn structure(bytes: u16, members: impl IntoIterator<Item = (u16, Self)>) -> Vec<Self> {
        let (offsets, mut arguments): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        arguments.insert(0, Self::Struct { bytes, offsets });
        arguments
    }

    /// Its size.
    #[inline]
    pub fn bytes(&self) -> usize {
        match *self {
            Self::Int32(_) | Self::ScalarF32(_) => 4,
            Self::Int64(_) | Self::ScalarF64(_) | Self::Pointer(_) => 8,
            Self::TensorMap(_) => TensorMap::BYTES,
            Self::Bits(_, bytes) => bytes.into(),
            Self::Struct { bytes, .. } => bytes.into(),
        }
    }

    /// The room that a struct or a tensor map takes, so that the next is aligned as a map must be. Else 0.
    #[inline]
    pub(crate) fn aggregate_bytes(&self) -> usize {
        if matches!(self, Self::Struct { .. } | Self::TensorMap(_)) {
            self.bytes().next_multiple_of(64)
        } else {
            0
        }
    }

    fn memory(&self) -> Option<Memory> {
        match self {
            Self::Pointer(pointer) => Some(pointer.memory),
            Self::TensorMap(map) => Some(map.start.memory),
            Self::Int32(_)
            | Self::Int64(_)
            | Self::ScalarF32(_)
            | Self::ScalarF64(_)
            | Self::Bits(..)
            | Self::Struct { .. } => None,
        }
    }

    fn is_defined(&self, is_known: IsKnown) -> bool {
        match self {
            Self::Int32(value) | Self::Int64(value) => is_known(value),
            Self::Bits(value, bytes) => is_known(value) && *bytes <= 8,
            Self::ScalarF32(index) | Self::ScalarF64(index) => usize::from(*index) < MAX_SCALARS,
            Self::Pointer(pointer) => pointer.is_defined(is_known),
            Self::TensorMap(map) => map.is_defined(is_known),
            Self::Struct { bytes, .. } => *bytes > 0,
        }
    }
}

impl Attribute {
    /// Every value that a call decides.
    pub fn values_mut(&mut self) -> &mut [Value] {
        match self {
            Self::Cluster(blocks) => blocks,
            Self::DependentLaunch(is_allowed) => std::slice::from_mut(is_allowed),
        }
    }
}

impl Launch {
    fn validate(&self, kernels: usize, is_known: IsKnown) -> Result<()> {
        let maps = self.arguments.iter().filter(|argument| matches!(argument, Argument::TensorMap(_)));
        let mut geometry = self.grid.iter().chain(&self.block).chain([&self.shared_bytes]);
        require((self.kernel as usize) < kernels, "a launch is of a missing kernel")?;
        require(geometry.all(is_known), "a launch's geometry is undefined")?;
        require(maps.count() <= MAX_TENSOR_MAPS, "a launch has too many tensor maps")?;
        require(
            self.arguments.iter().all(|one| one.is_defined(is_known)),
            "a launch's argument is undefined",
        )?;
        for (index, mut attribute) in self.attributes.iter().copied().enumerate() {
            let is_alike =
                |other: &Attribute| std::mem::discriminant(other) == std::mem::discriminant(&attribute);
            require(!self.attributes.iter().take(index).any(is_alike), "a launch repeats an attribute")?;
            require(attribute.values_mut().iter().all(is_known), "a launch's attribute is undefined")?;
        }
        self.validate_parameters()
    }

    fn validate_parameters(&self) -> Result<()> {
        let (mut arguments, mut count, mut aggregate_bytes) = (self.arguments.iter(), 0, 0);
        while let Some(parameter) = arguments.next() {
            (count, aggregate_bytes) = (count + 1, aggregate_bytes + parameter.aggregate_bytes());
            require(count <= MAX_ARGUMENTS, "a launch has too many arguments")?;
            let Argument::Struct { bytes, offsets } = parameter else { continue };
            for &offset in offsets {
                let member = arguments.next().filter(|member| !matches!(member, Argument::Struct { .. }));
                let fits =
                    member.is_some_and(|member| usize::from(offset) + member.bytes() <= (*bytes).into());
                require(fits, "a struct's member is missing, or lies outside it")?;
            }
        }
        require(aggregate_bytes <= MAX_AGGREGATE_BYTES, "a launch's structs are too large")
    }
}
