//! Encoding tensor maps.

use kernelpack_emulator::{Im2col, TensorMap};

use super::{Out, array, give, in_current};
use crate::driver::{Answer, Code, Context};

/// The arrays that both kinds of map have, as the caller passes them.
struct Extents {
    rank: usize,
    dims: *const u64,
    strides: *const u64,
    element_strides: *const u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeTiled(
    map: Out<[u8; 128]>,
    data_type: u32,
    rank: u32,
    address: u64,
    dims: *const u64,
    strides: *const u64,
    box_dims: *const u32,
    element_strides: *const u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    oob_fill: u32,
) -> Code {
    in_current("cuTensorMapEncodeTiled", |context| {
        let rank = rank as usize;
        check(context, &map, rank, 1)?;
        // SAFETY: the caller passes arrays of these lengths.
        let (rest, box_dims) = unsafe {
            (Extents { rank, dims, strides, element_strides }.read()?, array(box_dims, rank)?.into())
        };
        let described =
            TensorMap { data_type, address, box_dims, interleave, swizzle, l2_promotion, oob_fill, ..rest };
        give(map, || Ok(described.encode()?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeIm2col(
    map: Out<[u8; 128]>,
    data_type: u32,
    rank: u32,
    address: u64,
    dims: *const u64,
    strides: *const u64,
    lower_corner: *const i32,
    upper_corner: *const i32,
    channels: u32,
    pixels: u32,
    element_strides: *const u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    oob_fill: u32,
) -> Code {
    in_current("cuTensorMapEncodeIm2col", |context| {
        let rank = rank as usize;
        check(context, &map, rank, 3)?;
        // SAFETY: the caller passes arrays of these lengths.
        let (rest, lower_corner, upper_corner) = unsafe {
            (
                Extents { rank, dims, strides, element_strides }.read()?,
                array(lower_corner, rank - 2)?.into(),
                array(upper_corner, rank - 2)?.into(),
            )
        };
        let im2col = Some(Im2col { lower_corner, upper_corner, channels, pixels });
        let described =
            TensorMap { data_type, address, im2col, interleave, swizzle, l2_promotion, oob_fill, ..rest };
        give(map, || Ok(described.encode()?))
    })
}

fn check(context: &Context, map: &Out<[u8; 128]>, rank: usize, least_rank: usize) -> Answer {
    if context.gpu.spec.sm() < 90 || context.gpu.state().settings.driver_version < 12_000 {
        Err(Code::NOT_SUPPORTED.because("tensor maps need compute capability 9.0 and CUDA 12"))
    } else if !(least_rank..=5).contains(&rank)
        || map.as_ref().is_some_and(|map| map.as_ptr().addr() % 64 != 0)
    {
        Err(Code::INVALID_VALUE
            .because(format!("a tensor map has a rank from {least_rank} to 5, and is aligned to 64 bytes")))
    } else {
        Ok(())
    }
}

impl Extents {
    /// # Safety
    /// Each array has a value for each dimension, but the strides none for the first.
    unsafe fn read(self) -> Answer<TensorMap> {
        let Self { rank, dims, strides, element_strides } = self;
        // SAFETY: promised by the caller.
        let (dims, strides, element_strides) = unsafe {
            (
                array(dims, rank)?.into(),
                array(strides, rank - 1)?.into(),
                array(element_strides, rank)?.into(),
            )
        };
        Ok(TensorMap { dims, strides, element_strides, ..TensorMap::default() })
    }
}
