//! The description of a tensor for the copies of TMA.

use serde::{Deserialize, Serialize};

use super::{Pointer, Value, launch::IsKnown};

/// The most dimensions of a tensor map.
pub const MAX_RANK: usize = 5;

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`, innermost dimension first.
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
    /// Along each dimension, a copy takes one element in so many.
    pub element_strides: Vec<Value>,
    /// What one copy moves.
    pub traversal: Traversal,
    /// What is read outside the tensor.
    pub fill: Fill,
    /// How much a miss in L2 fetches.
    pub l2_promotion: L2Promotion,
}

/// What one copy of a tensor map moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traversal {
    /// A box.
    Tiled {
        /// Its elements along each dimension.
        box_sizes: Vec<Value>,
    },
    /// A run of pixels through the images of a tensor whose dimensions are channels, one to three spatial ones
    /// and the batch.
    Im2col {
        /// For each spatial dimension, where the run starts, from the image's first pixel.
        lower_corner: Vec<Value>,
        /// Where it ends, from the image's last pixel.
        upper_corner: Vec<Value>,
        /// The channels that it takes of each pixel.
        channels: Value,
        /// Its length.
        pixels: Value,
    },
}

/// What a copy reads outside its tensor. Each is numbered as its `CUtensorMapFloatOOBfill`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fill {
    /// Zeros.
    Zero,
    /// A NaN that tensor cores take for zero. Only for floating-point types.
    Nan,
}

/// How much a miss in L2 fetches. Each is numbered as its `CUtensorMapL2promotion`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are their sizes")]
pub enum L2Promotion {
    None,
    Bytes64,
    Bytes128,
    Bytes256,
}

impl TensorMap {
    /// The size of a `CUtensorMap`.
    pub const BYTES: usize = 128;

    /// A map of boxes with every element in them. It reads zeros outside the tensor, and a miss fetches a whole
    /// line, which is as wide as a swizzled row.
    pub fn tiled(
        start: Pointer,
        data_type: u32,
        swizzle: u32,
        sizes: Vec<Value>,
        stride_bytes: Vec<Value>,
        box_sizes: &[u32],
    ) -> Self {
        let box_sizes = box_sizes.iter().map(|&size| Value::Const(size.into())).collect();
        Self {
            start,
            data_type,
            swizzle,
            element_strides: vec![Value::Const(1); sizes.len()],
            sizes,
            stride_bytes,
            traversal: Traversal::Tiled { box_sizes },
            fill: Fill::Zero,
            l2_promotion: L2Promotion::Bytes128,
        }
    }

    /// Every value that a call decides.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let own: Vec<_> = match &mut self.traversal {
            Traversal::Tiled { box_sizes } => box_sizes.iter_mut().collect(),
            Traversal::Im2col { lower_corner, upper_corner, channels, pixels } => {
                lower_corner.iter_mut().chain(upper_corner).chain([channels, pixels]).collect()
            }
        };
        let lists = [&mut self.sizes, &mut self.stride_bytes, &mut self.element_strides];
        lists.into_iter().flatten().chain(own).chain([&mut self.start.offset_bytes])
    }

    pub(super) fn is_defined(&self, is_known: IsKnown) -> bool {
        let rank = self.sizes.len();
        // A list has one value for each dimension but so many.
        let is_whole = |list: &[Value], fewer: usize| list.len() + fewer == rank && list.iter().all(is_known);
        let traverses = match &self.traversal {
            Traversal::Tiled { box_sizes } => is_whole(box_sizes, 0),
            Traversal::Im2col { lower_corner, upper_corner, channels, pixels } => {
                rank >= 3
                    && is_whole(lower_corner, 2)
                    && is_whole(upper_corner, 2)
                    && is_known(channels)
                    && is_known(pixels)
            }
        };
        traverses
            && rank <= MAX_RANK
            && self.start.is_defined(is_known)
            && is_whole(&self.sizes, 0)
            && is_whole(&self.stride_bytes, 1)
            && is_whole(&self.element_strides, 0)
    }
}
