//! Tensor maps: the descriptions of tensors that TMA copies work from.

use crate::error::{Error, require};
use crate::syntax::Type::{self, *};

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`: innermost dimension first, enumerations
/// as the driver's numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TensorMap {
    /// `CUtensorMapDataType`: 0 u8, 1 u16, 2 u32, 3 s32, 4 u64, 5 s64, 6 f16, 7 f32, 8 f64, 9 bf16, 11 tf32,
    /// and 10 and 12 for f32 and tf32 that reductions flush to zero. A load rounds each f32 of a tf32 tensor.
    pub data_type: u32,
    /// The address of the first element.
    pub address: u64,
    /// The extent of each dimension, in elements.
    pub dims: Vec<u64>,
    /// The stride of each dimension but the first, in bytes.
    pub strides: Vec<u64>,
    /// The extents of the box that one instruction copies. An im2col map has none.
    pub box_dims: Vec<u32>,
    /// The step through each dimension of the box; usually ones.
    pub element_strides: Vec<u32>,
    /// `CUtensorMapInterleave`. Only 0, none, is emulated.
    pub interleave: u32,
    /// `CUtensorMapSwizzle`: 0 for none, and 1, 2 or 3 for 32, 64 or 128 bytes.
    pub swizzle: u32,
    /// `CUtensorMapL2promotion`, from 0 to 3.
    pub l2_promotion: u32,
    /// `CUtensorMapFloatOOBfill`: 0 for zeros, 1 for NaN.
    pub oob_fill: u32,
    /// What an im2col map has in place of a box.
    pub im2col: Option<Im2col>,
}

/// The pixels that one instruction copies through an im2col map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Im2col {
    /// For each spatial dimension, the offset of the first pixel from the image's.
    pub lower_corner: Vec<i32>,
    /// That of the last pixel from the image's.
    pub upper_corner: Vec<i32>,
    /// The channels of each pixel.
    pub channels: u32,
    /// The pixels.
    pub pixels: u32,
}

const MAX_RANK: usize = 5;
const MAGIC: u64 = u64::from_le_bytes(*b"emulated");
/// The bit of the second word that a program may clear, as NVIDIA advises for small tensors on Blackwell. It is bit 85.
const FREE_BIT: u64 = 1 << 21;
const _: () = assert!(MAGIC & FREE_BIT != 0);

fn words_of(bytes: &[u8; 128]) -> [u64; 16] {
    std::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]))
}
const ELEMENT_TYPES: [Type; 13] = [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, F32, F32];

/// The bits of an encoded map that `tensormap.replace` changes.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    name: &'static str,
    /// The index of their 64-bit word.
    pub word: usize,
    shift: u32,
    bits: u32,
}

impl Field {
    pub const MARK: Self = Self { name: "", word: 1, shift: 0, bits: 64 };
    pub const MARK_BITS: u64 = MAGIC;

    /// The field that a modifier names, of the first dimension if each has one.
    pub fn named(name: &str) -> Option<Self> {
        let fields = [
            ("global_address", 0, 0, 64),
            ("rank", 2, 0, 8),
            ("elemtype", 2, 8, 8),
            ("swizzle_mode", 2, 16, 8),
            ("fill_mode", 2, 24, 8),
            // Only 0 is emulated in these two.
            ("interleave_layout", 2, 0, 0),
            ("swizzle_atomicity", 2, 0, 0),
            ("element_stride", 3, 0, 4),
            ("box_dim", 3, 4, 12),
            ("global_dim", 3, 16, 48),
            ("global_stride", 8, 0, 64),
        ];
        let (name, word, shift, bits) = fields.into_iter().find(|field| field.0 == name)?;
        Some(Self { name, word, shift, bits })
    }

    pub fn is_of_each_axis(self) -> bool {
        self.word >= 3
    }

    pub fn of_axis(self, axis: i64) -> Option<Self> {
        let axis = usize::try_from(axis).ok().filter(|&axis| axis < MAX_RANK)?;
        Some(Self { word: self.word + axis, ..self })
    }

    pub fn operand_type(self) -> Type {
        if self.bits == 64 { B64 } else { B32 }
    }

    /// The bits for an operand, if they fit. PTX counts ranks from 0, and has three types in another order.
    pub fn encode(self, operand: u64) -> Option<u64> {
        let bits = match (self.name, operand) {
            ("rank", _) => operand + 1,
            ("elemtype", 8) => 10,
            ("elemtype", 9 | 10) => operand - 1,
            _ => operand,
        };
        (bits.unbounded_shr(self.bits) == 0).then_some(bits)
    }

    pub fn replace(self, word: u64, bits: u64) -> u64 {
        word & !(!u64::MAX.unbounded_shl(self.bits) << self.shift) | bits << self.shift
    }
}

impl TensorMap {
    /// Checks the limits that the driver documents, and gives the bytes to pass to a kernel.
    /// They mean something to the emulator only.
    pub fn encode(&self) -> Result<[u8; 128], Error> {
        self.check_modes()?;
        self.check_extents()?;
        let mut words = [0; 16];
        let modes = [
            self.dims.len() as u32,
            self.data_type,
            self.swizzle,
            self.oob_fill,
            self.im2col.is_some().into(),
            0,
            0,
            0,
        ];
        words[..3].copy_from_slice(&[self.address, MAGIC, u64::from_le_bytes(modes.map(|mode| mode as u8))]);
        for (axis, &dim) in self.dims.iter().enumerate() {
            let box_dim = self.box_dims.get(axis).copied().unwrap_or(0);
            words[3 + axis] = dim << 16 | u64::from(box_dim << 4 | self.element_strides[axis]);
        }
        if let Some(Im2col { lower_corner, upper_corner, channels, pixels }) = &self.im2col {
            let packed = |corner: &[i32]| {
                corner.iter().rfold(0, |word, &offset| word << 16 | u64::from(offset as u16))
            };
            words[12..15].copy_from_slice(&[
                packed(lower_corner),
                packed(upper_corner),
                u64::from(channels << 16 | pixels),
            ]);
        }
        words[8..8 + self.strides.len()].copy_from_slice(&self.strides);
        Ok(std::array::from_fn(|i| words[i / 8].to_le_bytes()[i % 8]))
    }

    /// The map that these bytes encode, if [`Self::encode`] wrote them.
    pub(crate) fn decode(bytes: &[u8; 128]) -> Option<Self> {
        let mut words = words_of(bytes);
        words[1] |= FREE_BIT;
        let [rank, data_type, swizzle, oob_fill, is_im2col, ..] = words[2].to_le_bytes().map(u32::from);
        // A kernel may also set the dimensions beyond the rank, which count for nothing.
        words[3..3 + MAX_RANK].get_mut(rank as usize..)?.fill(0);
        words[7 + rank.max(1) as usize..if is_im2col == 0 { 13 } else { 12 }].fill(0);
        let axes = &words[3..3 + rank as usize];
        let corner =
            |word: u64| (2..axes.len()).map(|axis| i32::from((word >> (16 * (axis - 2))) as i16)).collect();
        let im2col = (is_im2col != 0).then(|| Im2col {
            lower_corner: corner(words[12]),
            upper_corner: corner(words[13]),
            channels: (words[14] >> 16) as u32,
            pixels: (words[14] as u16).into(),
        });
        let boxed = if im2col.is_some() { &[] } else { axes };
        let map = Self {
            data_type,
            address: words[0],
            dims: axes.iter().map(|axis| axis >> 16).collect(),
            strides: words[8..7 + axes.len().max(1)].to_vec(),
            box_dims: boxed.iter().map(|&axis| u32::from(axis as u16 >> 4)).collect(),
            element_strides: axes.iter().map(|&axis| axis as u32 & 15).collect(),
            swizzle,
            oob_fill,
            im2col,
            ..Self::default()
        };
        (words_of(&map.encode().ok()?) == words).then_some(map)
    }

    pub(crate) fn element_bytes(&self) -> u32 {
        self.element_type().bytes()
    }

    pub(crate) fn element_type(&self) -> Type {
        ELEMENT_TYPES[self.data_type as usize]
    }

    /// Whether a reduction flushes subnormals to zero.
    pub(crate) fn flushes(&self) -> bool {
        matches!(self.data_type, 10 | 12)
    }

    pub(crate) fn is_tf32(&self) -> bool {
        matches!(self.data_type, 11 | 12)
    }

    /// The span of the swizzle; 16, a span that moves nothing, without one.
    pub(crate) fn swizzle_bytes(&self) -> u32 {
        16 << self.swizzle
    }

    fn check_modes(&self) -> Result<(), Error> {
        let modes = [
            ("data type", self.data_type, ELEMENT_TYPES.len() as u32 - 1),
            ("interleave", self.interleave, 0),
            ("swizzle", self.swizzle, 3),
            ("L2 promotion", self.l2_promotion, 3),
            ("out-of-bounds fill", self.oob_fill, 1),
        ];
        for (what, value, most) in modes {
            require!(value <= most, "tensor map: the {what} is {value}; the emulator takes at most {most}");
        }
        require!(self.oob_fill == 0 || self.data_type >= 6, "tensor map: only floats can be filled with NaN");
        Ok(())
    }

    fn check_extents(&self) -> Result<(), Error> {
        let Self { address, dims, strides, box_dims, element_strides, .. } = self;
        let rank = dims.len();
        require!((1..=MAX_RANK).contains(&rank), "tensor map: the rank {rank} is not from 1 to {MAX_RANK}");
        require!(
            [strides.len() + 1, element_strides.len()] == [rank; 2]
                && box_dims.len() == if self.im2col.is_some() { 0 } else { rank },
            "tensor map: rank {rank} takes {rank} box extents and element strides, and one stride fewer"
        );
        require!(*address != 0 && address % 16 == 0, "tensor map: {address:#x} is null or not aligned to 16");
        let fits = dims.iter().all(|dim| (1..=1 << 32).contains(dim));
        require!(fits, "tensor map: the extents {dims:?} are not all from 1 to 2^32");
        let fits = strides.iter().all(|&stride| stride % 16 == 0 && stride < 1 << 40);
        require!(fits, "tensor map: the strides {strides:?} are not all multiples of 16 below 2^40");
        let fits = box_dims.iter().all(|dim| (1..=256).contains(dim));
        require!(fits, "tensor map: the box extents {box_dims:?} are not all from 1 to 256");
        let fits = element_strides.iter().all(|step| (1..=8).contains(step));
        require!(fits, "tensor map: the element strides {element_strides:?} are not all from 1 to 8");
        let row_elements = match &self.im2col {
            Some(im2col) => im2col.check(dims).map(|()| im2col.channels)?,
            None => box_dims[0],
        };
        let (row, span) = (row_elements * self.element_bytes(), self.swizzle_bytes());
        require!(row % 16 == 0, "tensor map: a box row of {row} bytes is not a multiple of 16");
        require!(
            self.swizzle == 0 || row <= span,
            "tensor map: a box row of {row} bytes exceeds its {span}-byte swizzle"
        );
        Ok(())
    }
}

impl Im2col {
    fn check(&self, dims: &[u64]) -> Result<(), Error> {
        let (Self { lower_corner, upper_corner, channels, pixels }, rank) = (self, dims.len());
        require!(
            rank >= 3 && [lower_corner.len(), upper_corner.len()] == [rank - 2; 2],
            "tensor map: im2col takes a rank of 3 to 5, and corners with two offsets fewer"
        );
        // The offsets of a corner share 16 bits.
        let limit = 1 << (16 / (rank - 2) - 1);
        let fits = lower_corner.iter().chain(upper_corner).all(|offset| (-limit..limit).contains(offset));
        require!(
            fits,
            "tensor map: the corners {lower_corner:?} and {upper_corner:?} are not from -{limit} to {}",
            limit - 1
        );
        let mut axes = dims[1..].iter().zip(lower_corner.iter().zip(upper_corner));
        let has_area = axes.all(|(&dim, (lower, upper))| dim as i64 + i64::from(upper - lower) > 0);
        require!(has_area, "tensor map: the corners {lower_corner:?} and {upper_corner:?} leave no pixel");
        require!(
            (1..=256).contains(channels),
            "tensor map: {channels} channels for each pixel are not from 1 to 256"
        );
        require!(
            (1..=1024).contains(pixels),
            "tensor map: {pixels} pixels in a column are not from 1 to 1024"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn im2col() -> TensorMap {
        let im2col =
            Im2col { lower_corner: vec![-128, 1], upper_corner: vec![127, -3], channels: 64, pixels: 1024 };
        TensorMap {
            data_type: 6,
            address: 16,
            dims: vec![64, 5, 5, 2],
            strides: vec![128, 640, 3200],
            element_strides: vec![1, 2, 2, 1],
            swizzle: 3,
            im2col: Some(im2col),
            ..TensorMap::default()
        }
    }

    #[test]
    fn an_im2col_map_decodes_as_it_was_and_has_to_fit_the_documented_limits() {
        assert_eq!(TensorMap::decode(&im2col().encode().unwrap()), Some(im2col()));
        let breaks: [fn(&mut Im2col); 6] = [
            |map| map.lower_corner[0] = -129,
            |map| map.upper_corner[0] = 128,
            |map| map.upper_corner[1] = -4,
            |map| map.lower_corner.push(0),
            |map| map.channels = 72,
            |map| map.pixels = 1025,
        ];
        for change in breaks {
            let mut map = im2col();
            change(map.im2col.as_mut().unwrap());
            assert!(map.encode().is_err(), "{map:?}");
        }
    }
}
