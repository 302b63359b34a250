//! cudarc's slices and views as operands.

use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr,
    DeviceSlice, SyncOnDrop, ValidAsZeroBits,
};

use crate::{Buffer, E4m3, E5m2, Element, Error, Result};

// SAFETY: each is one byte, and every bit pattern is a value.
unsafe impl DeviceRepr for E4m3 {}
// SAFETY: as above.
unsafe impl DeviceRepr for E5m2 {}
// SAFETY: as above.
unsafe impl ValidAsZeroBits for E4m3 {}
// SAFETY: as above.
unsafe impl ValidAsZeroBits for E5m2 {}

/// A `CudaSlice`, `CudaView` or `CudaViewMut` that a kernel reads.
pub trait Input: sealed::Read {}

/// A `CudaSlice` or `CudaViewMut` that a kernel writes.
pub trait Output: sealed::Write {}

/// Anyone can implement cudarc's pointer traits with any address, so a safe launch cannot take them.
mod sealed {
    use super::*;

    /// A buffer in use on a stream. Dropping the second part tells cudarc that the use is queued.
    pub type Lent<'a> = (Buffer, SyncOnDrop<'a>);

    pub trait Read {
        fn read<'a>(&'a self, name: &'static str, stream: &'a CudaStream) -> Result<Lent<'a>>;
    }

    pub trait Write {
        fn write<'a>(&'a mut self, name: &'static str, stream: &'a CudaStream) -> Result<Lent<'a>>;
    }
}

macro_rules! operands {
    ($public:ident $private:ident $method:ident $pointer:ident [$($mutable:tt)?] $type:ty) => {
        impl<T: Element> $public for $type {}
        impl<T: Element> sealed::$private for $type {
            fn $method<'a>(&'a $($mutable)? self, name: &'static str, stream: &'a CudaStream) -> Result<sealed::Lent<'a>> {
                same_context(name, DeviceSlice::stream(self).context(), stream)?;
                let elements = self.len();
                let (address, record) = self.$pointer(stream);
                Ok((Buffer::new(address, T::DTYPE, elements), record))
            }
        }
    };
}

operands!(Input Read read device_ptr [] CudaSlice<T>);
operands!(Input Read read device_ptr [] CudaView<'_, T>);
operands!(Input Read read device_ptr [] CudaViewMut<'_, T>);
operands!(Output Write write device_ptr_mut [mut] CudaSlice<T>);
operands!(Output Write write device_ptr_mut [mut] CudaViewMut<'_, T>);

pub(super) fn same_context(what: &'static str, context: &CudaContext, stream: &CudaStream) -> Result<()> {
    if context.cu_ctx() == stream.context().cu_ctx() { Ok(()) } else { Err(Error::WrongContext { what }) }
}

/// The buffers of a [`Gemm`](crate::Gemm).
#[must_use]
pub struct GemmOperands<'a> {
    a: &'a dyn Input,
    b: &'a dyn Input,
    c: &'a mut dyn Output,
    bias: Option<&'a dyn Input>,
    scale_a: Option<&'a dyn Input>,
    scale_b: Option<&'a dyn Input>,
}

impl<'a> GemmOperands<'a> {
    /// The three matrices.
    pub fn new(a: &'a impl Input, b: &'a impl Input, c: &'a mut impl Output) -> Self {
        Self { a, b, c, bias: None, scale_a: None, scale_b: None }
    }

    /// A value to add to each column, of the output's [bias type](crate::DType::bias).
    pub fn bias(self, bias: &'a impl Input) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// One `f32` on the device by which all of A is multiplied, as quantised types need.
    pub fn scale_a(self, scale: &'a impl Input) -> Self {
        Self { scale_a: Some(scale), ..self }
    }

    /// One `f32` on the device by which all of B is multiplied.
    pub fn scale_b(self, scale: &'a impl Input) -> Self {
        Self { scale_b: Some(scale), ..self }
    }

    pub(super) fn borrow<'s>(self, stream: &'s CudaStream) -> Result<Borrowed<'s>>
    where
        'a: 's,
    {
        let optional =
            |input: Option<&'s dyn Input>, name| input.map(|input| input.read(name, stream)).transpose();
        let lent = [
            Some(self.a.read("A", stream)?),
            Some(self.b.read("B", stream)?),
            Some(self.c.write("C", stream)?),
            optional(self.bias, "the bias")?,
            optional(self.scale_a, "the scale of A")?,
            optional(self.scale_b, "the scale of B")?,
        ];
        Ok(Borrowed {
            buffers: lent.each_ref().map(|lent| lent.as_ref().map(|(buffer, _)| *buffer)),
            _lent: lent,
        })
    }
}

/// Operands in use on a stream, in the operation's order. Drop this after the launch.
pub(super) struct Borrowed<'a> {
    pub buffers: [Option<Buffer>; 6],
    _lent: [Option<sealed::Lent<'a>>; 6],
}

impl Borrowed<'_> {
    pub fn matrix_addresses(&self) -> [u64; 3] {
        let [a, b, c, ..] = self.buffers;
        [a, b, c].map(|buffer| buffer.map_or(0, |buffer| buffer.address()))
    }
}
