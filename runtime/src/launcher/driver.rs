//! What the launcher needs of a driver. cudarc provides it here, and the emulator in the builder.
//!
//! Like [`crate::format`], this is the builder's interface and may change with any release.

use crate::error::DriverError;
pub use crate::format::MAX_RANK;

/// A driver with a current context.
pub trait Driver {
    /// A loaded kernel.
    type Function;
    /// A queue of work.
    type Stream: ?Sized;

    /// Loads a kernel, and allows it all the dynamic shared memory that the GPU has.
    ///
    /// # Safety
    ///
    /// The image is trusted as code is. A driver believes the lengths and offsets in a cubin.
    unsafe fn load(&self, image: Image<'_>, entry: &str) -> Result<Self::Function, DriverError>;

    /// Encodes a tensor map, without interleaving, with element strides of 1 and zero fill.
    fn encode_tensor_map(&self, tiling: &Tiling<'_>) -> Result<EncodedTensorMap, DriverError>;

    /// Queues a kernel, with the bytes of each of its parameters.
    ///
    /// # Safety
    ///
    /// The arguments are those that the kernel expects, and the memory that they name stays valid
    /// until it has run.
    unsafe fn launch(
        &self,
        stream: &Self::Stream,
        function: &Self::Function,
        geometry: Geometry,
        arguments: &[&[u8]],
    ) -> Result<(), DriverError>;

    /// Queues a memset to zero.
    ///
    /// # Safety
    ///
    /// The range is device memory that the caller may write until it has run.
    unsafe fn zero(&self, stream: &Self::Stream, address: u64, bytes: usize) -> Result<(), DriverError>;

    /// Queues a copy to the start of a variable in a kernel's module. A module without it is left alone.
    ///
    /// # Safety
    ///
    /// The module's kernel is sound with these bytes in the variable.
    unsafe fn write_symbol(
        &self,
        _stream: &Self::Stream,
        _function: &Self::Function,
        name: &str,
        _bytes: &[u8],
    ) -> Result<(), DriverError> {
        Err(DriverError::new("setting a constant", 0, format_args!("this driver cannot write `{name}`")))
    }
}

/// A module, as the pack stores it.
#[derive(Clone, Copy, Debug)]
pub enum Image<'a> {
    /// Machine code.
    Cubin(&'a [u8]),
    /// PTX text, without a final NUL.
    Ptx(&'a [u8]),
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

/// A [`TensorMap`](crate::format::TensorMap) for one call. Its rank is the length of `box_sizes`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are those of `TensorMap`")]
pub struct Tiling<'a> {
    pub address: u64,
    pub data_type: u32,
    pub swizzle: u32,
    pub sizes: [u64; MAX_RANK],
    pub stride_bytes: [u64; MAX_RANK],
    pub box_sizes: &'a [u32],
}

/// A `CUtensorMap`. Ours, because cudarc has none with CUDA 11's bindings.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(128))]
pub struct EncodedTensorMap(pub [u8; 128]);
