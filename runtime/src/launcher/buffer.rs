//! A launch's buffers, checked against its plan.

use crate::{
    error::{Error, Result},
    format::{Frame, Interface, Memory, Pointer, Var},
    planner::Plan,
    problem::{Operand, operands},
    types::DType,
};

/// What errors call it.
pub(crate) const WORKSPACE: &str = "the workspace";

/// A scale may be padded to the 16 bytes that buffers are aligned to.
const PADDED_SCALE_ELEMENTS: u64 = 4;

/// Device memory that is known only by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    address: u64,
    dtype: DType,
    elements: u64,
}

impl Buffer {
    /// So many elements of a type, from a device address on.
    pub const fn new(address: u64, dtype: DType, elements: usize) -> Self {
        Self { address, dtype: dtype.storage(), elements: elements as u64 }
    }

    /// A workspace, or room for prepared data, of so many bytes. Its address must be a multiple of 16.
    pub const fn workspace(address: u64, bytes: usize) -> Self {
        Self::new(address, DType::U8, bytes)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.elements.saturating_mul(self.dtype.bytes().into())
    }

    /// The device address of the first element.
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The address to pass for an operand, once the buffer is known to suit it.
    fn address_for(buffer: Option<Self>, needed: Option<Operand>, name: &'static str) -> Result<u64> {
        let (buffer, needed) = match (buffer, needed) {
            (Some(buffer), Some(needed)) => (buffer, needed),
            (Some(_), None) => return Err(Error::UnexpectedBuffer { operand: name }),
            (None, Some(Operand { name, optional: false, elements: 1.., .. })) => {
                return Err(Error::MissingBuffer { operand: name });
            }
            (None, _) => return Ok(0),
        };
        let (operand, Self { address, dtype, elements }) = (needed.name, buffer);
        if dtype != needed.dtype {
            Err(Error::WrongType { operand, given: dtype, needed: needed.dtype })
        } else if elements < needed.elements {
            Err(Error::ShortBuffer { operand, given: elements, needed: needed.elements })
        } else if needed.elements > 0 && !address.is_multiple_of(needed.alignment.into()) {
            Err(Error::Misaligned { operand, address, needed: needed.alignment })
        } else {
            Ok(address)
        }
    }
}

/// The checked addresses of one launch of a plan.
pub(crate) struct Addresses {
    operands: [u64; Interface::MAX_BUFFERS],
    pub workspace: u64,
    prepared: u64,
}

impl Addresses {
    /// For a call. `buffers` are in the order of [`operands`].
    pub fn new(plan: &Plan, buffers: &[Option<Buffer>], workspace: Option<Buffer>) -> Result<Self> {
        let mut addresses = Self::of_operands(plan, buffers, |_| true)?;
        addresses.workspace = scratch(workspace, WORKSPACE, plan.needs.workspace_bytes)?;
        if let Some(offset) = plan.needs.prepared_at {
            addresses.prepared = addresses.workspace.wrapping_add(offset);
        }
        Ok(addresses)
    }

    /// For steps that have no workspace, and read only some operands.
    pub fn of_operands(
        plan: &Plan,
        buffers: &[Option<Buffer>],
        is_used: impl Fn(u8) -> bool,
    ) -> Result<Self> {
        let buffer = |index: u8| buffers.get(usize::from(index)).copied().flatten();
        let mut addresses = [0; Interface::MAX_BUFFERS];
        let names = operands::NAMES.into_iter().zip(0..operands::PREPARED);
        for ((address, needed), (name, index)) in addresses.iter_mut().zip(plan.call.operands).zip(names) {
            if is_used(index) {
                *address = Buffer::address_for(buffer(index), needed, name)?;
            }
        }
        let prepared = scratch(buffer(operands::PREPARED), "the prepared data", plan.needs.prepared_bytes)?;
        Ok(Self { operands: addresses, workspace: 0, prepared })
    }

    /// For a call of a user's operation. `buffers` are in the order of its interface.
    pub fn of_custom(
        interface: &Interface,
        plan: &Plan,
        buffers: &[Option<Buffer>],
        workspace: Option<Buffer>,
    ) -> Result<Self> {
        let (frame, mut buffers) = (&plan.call.frame, buffers.iter().copied());
        let mut addresses = [0; Interface::MAX_BUFFERS];
        let places = addresses.iter_mut().zip(Interface::FIRST_ALIGNMENT.0..);
        for ((address, var), (parameter, _, length)) in places.zip(interface.buffers()) {
            let (name, dtype) = (parameter.name.as_str(), parameter.dtype);
            let elements = length.eval(frame).and_then(|length| length.try_into().ok());
            let elements = elements
                .ok_or_else(|| interface.mismatch(format_args!("sizes that give `{name}` a length")))?;
            let alignment = frame.get(Var(var)) as u32;
            let needed = Operand { name, dtype, elements, alignment, optional: false };
            *address = Buffer::address_for(buffers.next().flatten(), Some(needed), name)?;
        }
        let workspace = scratch(workspace, WORKSPACE, plan.needs.workspace_bytes)?;
        Ok(Self { operands: addresses, workspace, prepared: 0 })
    }

    pub fn get(&self, pointer: Pointer, frame: &Frame) -> u64 {
        let start = match pointer.memory {
            Memory::Operand(index) => self.operands.get(usize::from(index)).copied().unwrap_or(0),
            Memory::Workspace => self.workspace,
            Memory::Prepared => self.prepared,
        };
        if start == 0 { 0 } else { start.wrapping_add_signed(frame.get(pointer.offset_bytes)) }
    }
}

/// Refuses a scale that has values which would not count, and if `is_exact`, a bias or a residual too.
///
/// Otherwise those two may be the start of a larger allocation. Their length cannot tell that from a mistake.
pub(crate) fn check_extra_values(plan: &Plan, buffers: &[Option<Buffer>], is_exact: bool) -> Result<()> {
    for ((given, needed), index) in buffers.iter().zip(&plan.call.operands).zip(0..) {
        let Some((given, needed)) = given.zip(*needed) else { continue };
        let rule = match index {
            _ if given.elements <= needed.elements => continue,
            operands::INPUT_SCALE | operands::WEIGHT_SCALE
                if is_exact || given.elements > PADDED_SCALE_ELEMENTS =>
            {
                "one factor scales the whole operand"
            }
            operands::BIAS if is_exact => "there is one for each column or filter",
            operands::RESIDUAL if is_exact => "it has only the channels that are written",
            _ => continue,
        };
        let (operand, given, needed) = (needed.name, given.elements, needed.elements);
        return Err(Error::LongBuffer { operand, given, needed, rule });
    }
    Ok(())
}

/// The address of a buffer, of any type, that must hold so many bytes.
fn scratch(buffer: Option<Buffer>, name: &'static str, bytes: u64) -> Result<u64> {
    let needed = Operand { name, dtype: DType::U8, elements: bytes, alignment: 16, optional: false };
    let buffer = buffer.map(|buffer| Buffer { dtype: DType::U8, elements: buffer.bytes(), ..buffer });
    Buffer::address_for(buffer, Some(needed), name)
}
