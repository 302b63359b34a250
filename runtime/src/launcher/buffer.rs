//! A launch's buffers, checked against its plan.

use crate::{
    error::{Error, Result},
    format::{Access, Contract, Frame, Interface, Memory, Pointer, Var},
    planner::Plan,
    problem::{
        Operand, operands,
        schema::{OperandSpec, Schema, Surplus},
    },
    types::DType,
};

/// What errors call it.
pub(crate) const WORKSPACE: &str = "the workspace";

/// A scale may be padded to the 16 bytes that buffers are aligned to.
const PADDED_BYTES: u64 = 16;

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

    /// What a call uses of a buffer, once that is known to suit it.
    #[inline]
    fn extent_for(buffer: Option<Self>, needed: Option<Operand>, name: &'static str) -> Result<Extent> {
        let (buffer, needed) = match (buffer, needed) {
            (Some(buffer), Some(needed)) => (buffer, needed),
            (Some(_), None) => return Err(Error::UnexpectedBuffer { operand: name }),
            (None, Some(Operand { name, optional: false, elements: 1.., .. })) => {
                return Err(Error::MissingBuffer { operand: name });
            }
            (None, _) => return Ok(Extent::default()),
        };
        let (operand, Self { address, dtype, elements }) = (needed.name, buffer);
        if dtype != needed.dtype {
            Err(Error::WrongType { operand, given: dtype, needed: needed.dtype })
        } else if elements < needed.elements {
            Err(Error::ShortBuffer { operand, given: elements, needed: needed.elements })
        } else if needed.elements > 0 && !address.is_multiple_of(needed.alignment.into()) {
            Err(Error::Misaligned { operand, address, needed: needed.alignment })
        } else {
            Ok(Extent { address, bytes: needed.elements.saturating_mul(dtype.bytes().into()) })
        }
    }
}

/// What a call uses of one buffer. That of an absent one is empty, at address 0.
#[derive(Clone, Copy, Default)]
struct Extent {
    address: u64,
    bytes: u64,
}

/// The checked buffers of one launch of a plan, by the places that its table has them in.
#[derive(Default)]
pub(super) struct Addresses {
    operands: [Extent; Interface::MAX_BUFFERS],
    workspace: Extent,
    prepared: Extent,
    /// A bit for each operand that must be zero before the first step.
    zeroed: u32,
}

impl Addresses {
    /// For a built-in operation. `buffers` are in the places of its schema, and are matched to those of the table by
    /// name. One that is in a place of the table for which `is_used` is false is left out.
    pub fn add_operands(
        &mut self,
        plan: &Plan,
        schema: &Schema,
        contract: &Contract,
        buffers: &[Option<Buffer>],
        is_used: impl Fn(u8) -> bool,
    ) -> Result<()> {
        let buffer = |place: u8| buffers.get(usize::from(place)).copied().flatten();
        for ((needed, words), place) in
            plan.call.operands.iter().zip(&operands::NAMES).zip(0..operands::PREPARED)
        {
            let given = buffer(place);
            if given.is_none() && needed.is_none_or(|needed| needed.optional) {
                continue;
            }
            let spec = schema.operand(place);
            let listed = spec.and_then(|spec| contract.operand(spec.name));
            if !is_used(listed.map_or(place, |listed| listed.place)) {
                continue;
            }
            let extent = Buffer::extent_for(given, *needed, spec.map_or(words, |spec| spec.words))?;
            // Kernels that do not know a buffer would give a result without it.
            let (spec, listed) = spec.zip(listed).ok_or_else(|| plan.call.outdated(contract, spec))?;
            if spec.access == Access::In && listed.access != Access::In {
                return Err(Error::damaged(format_args!(
                    "its kernels write {}, which is an input",
                    spec.words
                )));
            }
            self.add(listed.place, listed.access, extent);
        }
        self.prepared = scratch(buffer(operands::PREPARED), "the prepared data", plan.needs.prepared_bytes)?;
        Ok(())
    }

    /// For a user's operation. `buffers` are in the order of its interface.
    pub fn add_custom(
        &mut self,
        interface: &Interface,
        plan: &Plan,
        buffers: &[Option<Buffer>],
    ) -> Result<()> {
        let (frame, mut buffers) = (&plan.call.frame, buffers.iter().copied());
        for ((parameter, access, length), place) in interface.buffers().zip(0..Interface::MAX_BUFFERS as u8) {
            let (name, dtype) = (parameter.name.as_str(), parameter.dtype);
            let elements = length.eval(frame).and_then(|length| length.try_into().ok());
            let elements = elements
                .ok_or_else(|| interface.mismatch(format_args!("sizes that give `{name}` a length")))?;
            let alignment = frame.get(Var(Interface::FIRST_ALIGNMENT.0 + place)) as u32;
            let needed = Operand { name, dtype, elements, alignment, optional: false };
            self.add(place, access, Buffer::extent_for(buffers.next().flatten(), Some(needed), name)?);
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, place: u8, access: Access, extent: Extent) {
        if let Some(operand) = self.operands.get_mut(usize::from(place)) {
            *operand = extent;
            self.zeroed |= u32::from(access == Access::Zeroed) << place;
        }
    }

    /// Checks the workspace. If each call prepares for itself, the prepared data is the end of it.
    #[inline]
    pub fn add_workspace(&mut self, plan: &Plan, workspace: Option<Buffer>) -> Result<()> {
        let Extent { address, bytes } = scratch(workspace, WORKSPACE, plan.needs.workspace_bytes)?;
        self.workspace = Extent { address, bytes: plan.needs.prepared_at.unwrap_or(bytes) };
        if let Some(offset) = plan.needs.prepared_at {
            self.prepared =
                Extent { address: address.wrapping_add(offset), bytes: bytes.saturating_sub(offset) };
        }
        Ok(())
    }

    /// The places of the operands that must be zero before the first step.
    #[inline]
    pub fn to_zero(&self) -> impl Iterator<Item = u8> {
        (0..(u32::BITS - self.zeroed.leading_zeros()) as u8).filter(|place| self.zeroed >> place & 1 == 1)
    }

    #[inline]
    pub fn get(&self, pointer: Pointer, frame: &Frame) -> u64 {
        let start = self.extent(pointer.memory).address;
        if start == 0 { 0 } else { start.wrapping_add_signed(frame.get(pointer.offset_bytes)) }
    }

    pub fn used_bytes(&self, memory: Memory) -> u64 {
        self.extent(memory).bytes
    }

    #[inline]
    fn extent(&self, memory: Memory) -> Extent {
        match memory {
            Memory::Operand(place) => self.operands.get(usize::from(place)).copied().unwrap_or_default(),
            Memory::Workspace => self.workspace,
            Memory::Prepared => self.prepared,
            Memory::AlignedWorkspace => {
                let (Extent { address, bytes }, passed) =
                    (self.workspace, self.workspace.address.wrapping_neg() % 256);
                Extent { address: address.wrapping_add(passed), bytes: bytes.saturating_sub(passed) }
            }
        }
    }
}

/// Refuses a buffer that has values which would not count, where its schema takes that for a mistake.
pub(super) fn check_extra_values(
    plan: &Plan,
    schema: &Schema,
    buffers: &[Option<Buffer>],
    is_exact: bool,
) -> Result<()> {
    for &OperandSpec { place, surplus, .. } in schema.operands {
        let place = usize::from(place);
        let (Some(Some(given)), Some(Some(needed))) = (buffers.get(place), plan.call.operands.get(place))
        else {
            continue;
        };
        let rule = match surplus {
            _ if given.elements <= needed.elements => continue,
            Surplus::Forbidden(rule) => rule,
            Surplus::Suspect(rule) | Surplus::Refused(rule) if is_exact => rule,
            Surplus::Refused(rule) if given.bytes() > padded_bytes(needed) => rule,
            Surplus::Ignored | Surplus::Suspect(_) | Surplus::Refused(_) => continue,
        };
        let (operand, given, needed) = (needed.name, given.elements, needed.elements);
        return Err(Error::LongBuffer { operand, given, needed, rule });
    }
    Ok(())
}

fn padded_bytes(operand: &Operand) -> u64 {
    operand.elements.saturating_mul(operand.dtype.bytes().into()).next_multiple_of(PADDED_BYTES)
}

/// A buffer, of any type, that must hold so many bytes.
#[inline]
fn scratch(buffer: Option<Buffer>, name: &'static str, bytes: u64) -> Result<Extent> {
    let needed = Operand { name, dtype: DType::U8, elements: bytes, alignment: 16, optional: false };
    let buffer = buffer.map(|buffer| Buffer { dtype: DType::U8, elements: buffer.bytes(), ..buffer });
    Buffer::extent_for(buffer, Some(needed), name)
}
