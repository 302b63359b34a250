//! What the launcher needs of a driver. `cuda` provides it here, and the emulator in the builder.

pub use crate::format::MAX_RANK;
use crate::{
    error::DriverError,
    format::{Fill, L2Promotion, TensorMap},
};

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

    /// Encodes a tensor map, without interleaving.
    fn encode_tensor_map(&self, map: &MapArguments) -> Result<EncodedTensorMap, DriverError>;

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

/// The size of a launch, and how it is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// Most launches have none.
    pub attributes: Attributes,
}

impl Geometry {
    /// One without attributes.
    pub const fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self { grid, block, shared_bytes, attributes: Attributes::NONE }
    }
}

/// The [attributes](crate::format::Attribute) of a launch, for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// The blocks of a cluster along x, y and z.
    pub cluster: Option<[u32; 3]>,
    /// Whether the kernel may start before the one in front of it ends.
    pub is_dependent: bool,
}

impl Attributes {
    /// Those of an ordinary launch.
    pub const NONE: Self = Self { cluster: None, is_dependent: false };
}

/// A [`TensorMap`] for one call. Each array has as many values as the list there, and then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of `TensorMap`")]
pub struct MapArguments {
    pub address: u64,
    pub data_type: u32,
    pub swizzle: u32,
    pub rank: usize,
    pub sizes: [u64; MAX_RANK],
    pub stride_bytes: [u64; MAX_RANK],
    pub element_strides: [u32; MAX_RANK],
    pub traversal: MapTraversal,
    pub fill: Fill,
    pub l2_promotion: L2Promotion,
}

/// A [`Traversal`](crate::format::Traversal) for one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of `Traversal`")]
pub enum MapTraversal {
    Tiled { box_sizes: [u32; MAX_RANK] },
    Im2col { lower_corner: [i32; MAX_RANK], upper_corner: [i32; MAX_RANK], channels: u32, pixels: u32 },
}

/// A `CUtensorMap`.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(128))]
pub struct EncodedTensorMap(pub [u8; TensorMap::BYTES]);
