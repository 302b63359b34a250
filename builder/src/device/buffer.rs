//! The host's copy of a device allocation.

use std::ops::Range;

use kernelpack::{Buffer, DType, format::Operand};

use crate::input::array::element;

/// A byte that makes a NaN of every float type, and -1 of every integer.
pub(crate) const POISON: u8 = 0xff;

/// An operand's elements, some way into an allocation. All that was not set is poison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostBuffer {
    dtype: DType,
    offset_elements: usize,
    allocation: Vec<u8>,
    /// If the kernels are given an array of addresses in its place, the element at which each points.
    pub pointers: Option<Vec<usize>>,
}

impl HostBuffer {
    pub fn poisoned(operand: &Operand, offset_elements: usize) -> Self {
        let bytes = (offset_elements + operand.elements as usize) * operand.dtype.bytes() as usize;
        Self { dtype: operand.dtype, offset_elements, allocation: vec![POISON; bytes], pointers: None }
    }

    /// A buffer that is filled with a `period` of bytes over and over. An empty period leaves it poisoned.
    pub fn repeating(dtype: DType, elements: usize, offset_elements: usize, period: &[u8]) -> Self {
        let size = dtype.bytes() as usize;
        let mut allocation = vec![POISON; (offset_elements + elements) * size];
        for chunk in allocation[offset_elements * size..]
            .chunks_mut(period.len().max(1))
            .filter(|_| !period.is_empty())
        {
            chunk.copy_from_slice(&period[..chunk.len()]);
        }
        Self { dtype, offset_elements, allocation, pointers: None }
    }

    /// The bytes of its elements.
    pub fn bytes(&self) -> &[u8] {
        &self.allocation[self.place(0).start..]
    }

    pub fn set(&mut self, index: usize, value: f64) {
        let place = self.place(index);
        element::encode(self.dtype, value, &mut self.allocation[place]);
    }

    pub fn get(&self, index: usize) -> f64 {
        element::decode(self.dtype, &self.allocation[self.place(index)])
    }

    pub fn poison(&mut self, index: usize) {
        let place = self.place(index);
        self.allocation[place].fill(POISON);
    }

    /// Poisons all elements but these.
    pub fn retain(&mut self, indices: impl IntoIterator<Item = usize>) {
        let mut kept = vec![POISON; self.allocation.len()];
        for place in indices.into_iter().map(|index| self.place(index)) {
            kept[place.clone()].copy_from_slice(&self.allocation[place]);
        }
        self.allocation = kept;
    }

    /// The first element that is not poison, counted from the operand's start.
    pub fn first_written(&self) -> Option<isize> {
        let byte = self.allocation.iter().position(|&byte| byte != POISON)?;
        Some((byte / self.dtype.bytes() as usize) as isize - self.offset_elements as isize)
    }

    fn place(&self, index: usize) -> Range<usize> {
        let bytes = self.dtype.bytes() as usize;
        let start = (self.offset_elements + index) * bytes;
        start..start + bytes
    }

    pub(super) fn allocation(&self) -> &[u8] {
        &self.allocation
    }

    pub(super) fn allocation_mut(&mut self) -> &mut [u8] {
        &mut self.allocation
    }

    /// The bytes of that array, once the allocation is at a device address.
    pub(super) fn pointer_array(&self, address: u64) -> Option<Vec<u8>> {
        let bytes = |&index: &usize| (address + self.place(index).start as u64).to_le_bytes();
        Some(self.pointers.as_ref()?.iter().flat_map(bytes).collect())
    }

    /// The operand, once the allocation is at a device address.
    pub(super) fn at(&self, address: u64) -> Buffer {
        let elements = self.allocation.len() / self.dtype.bytes() as usize - self.offset_elements;
        Buffer::new(address + self.place(0).start as u64, self.dtype, elements)
    }
}
