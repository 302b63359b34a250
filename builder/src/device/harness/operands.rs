//! Several sets of one call's buffers on the GPU.

use kernelpack::Buffer;

use super::{BufferData, TimingData};
use crate::{
    Error, Result,
    device::{Memory, Session},
    input::array::element,
};

/// What `cuMemAlloc` promises, so every set is aligned alike.
pub(super) const ALIGNMENT: u64 = 256;
/// A small copy to the host costs as much as this many bytes more in one that is made anyway.
const BYTES_PER_READ: u64 = 64 << 10;

pub(super) struct Operands<'a> {
    session: &'a Session,
    /// Each operand, with the address of its first set. The others follow.
    places: Vec<(BufferData, u64)>,
    pub sets: Vec<Vec<Option<Buffer>>>,
}

fn stride(contents: &BufferData) -> u64 {
    contents.bytes().max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
}

impl<'a> Operands<'a> {
    /// The memory of one set.
    pub fn set_bytes(data: &TimingData) -> u64 {
        data.operands.iter().flatten().map(stride).fold(0, u64::saturating_add).max(1)
    }

    pub fn new(session: &'a Session, data: &TimingData, sets: usize) -> Result<Self> {
        let mut operands = Self { session, places: Vec::new(), sets: vec![Vec::new(); sets] };
        for contents in &data.operands {
            let place = contents
                .as_ref()
                .map(|one| Ok::<_, Error>((one.clone(), session.alloc(sets as u64 * stride(one))?)));
            let place = place.transpose()?;
            for (set, buffers) in (0..).zip(&mut operands.sets) {
                let at = |(one, start): &(BufferData, u64)| {
                    Buffer::new(start + set * stride(one), one.dtype, one.elements as usize)
                };
                buffers.push(place.as_ref().map(at));
            }
            operands.places.extend(place);
        }
        operands.places.iter().try_for_each(|place| operands.fill(place, sets))?;
        Ok(operands)
    }

    /// Whether a call changes what the next one would read.
    pub fn are_updated(&self) -> bool {
        self.updated().next().is_some()
    }

    fn updated(&self) -> impl Iterator<Item = &(BufferData, u64)> {
        self.places.iter().filter(|(contents, _)| contents.written && !contents.initial.is_empty())
    }

    /// Restores, in every set, what calls update in place.
    pub fn undo_updates(&self) -> Result<()> {
        self.updated().try_for_each(|place| self.fill(place, self.sets.len()))
    }

    /// Restores the inputs of the first set, and poisons its outputs.
    pub fn reset_first(&self) -> Result<()> {
        self.places.iter().try_for_each(|place| self.fill(place, 1))
    }

    /// The bytes come from the host each time, where no kernel can have damaged them.
    fn fill(&self, (contents, address): &(BufferData, u64), sets: usize) -> Result<()> {
        let all_bytes = sets as u64 * stride(contents);
        let first = &contents.initial[..contents.bytes().min(contents.initial.len() as u64) as usize];
        if first.is_empty() {
            return self.session.poison(*address, all_bytes);
        }
        self.session.write(*address, first)?;
        self.repeat(*address, first.len() as u64, contents.bytes())?;
        self.repeat(*address, stride(contents), all_bytes)
    }

    /// Doubles the bytes at an address until there are `total`.
    fn repeat(&self, address: u64, mut filled: u64, total: u64) -> Result<()> {
        while filled < total {
            self.session.copy(address + filled, address, filled.min(total - filled))?;
            filled *= 2;
        }
        Ok(())
    }

    /// The bytes of the first set's first operand that is written.
    pub fn first_output(&self) -> Result<Vec<u8>> {
        let written = self.places.iter().find(|(contents, _)| contents.written);
        let (contents, address) = written.ok_or_else(|| Error::failed("the call has no output"))?;
        let mut bytes = vec![0; contents.bytes() as usize];
        self.session.read(*address, &mut bytes).map(|()| bytes)
    }

    /// Compares the first set with what one call should have left there.
    pub fn compare_first(&self) -> Result<()> {
        for (contents, address) in self.places.iter().filter(|(contents, _)| !contents.expected.is_empty()) {
            let size = contents.dtype.bytes() as usize;
            let is_dense = contents.bytes() <= BYTES_PER_READ * contents.expected.len() as u64;
            let mut bytes = vec![0; if is_dense { contents.bytes() as usize } else { size }];
            if is_dense {
                self.session.read(*address, &mut bytes)?;
            }
            for (index, expected) in &contents.expected {
                if !is_dense {
                    self.session.read(address + (index * size) as u64, &mut bytes)?;
                }
                let found = bytes.chunks(size).nth(if is_dense { *index } else { 0 });
                let got = found.map_or(f64::NAN, |bytes| element::decode(contents.dtype, bytes));
                if !expected.accepts(got) {
                    return Err(Error::failed(format!(
                        "element {index} of the output is {got}, not {expected}"
                    )));
                }
            }
        }
        Ok(())
    }
}
