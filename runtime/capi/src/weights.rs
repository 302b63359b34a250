//! Quantised weights on their way from a checkpoint to a kernel. All of this is on the host.

use std::ffi::c_void;

use half::{bf16, f16};
use kernelpack::{DType, GptqVersion, Quantization, QuantizedWeights, WeightFormat};

use crate::{
    foreign::{self, Growable},
    operation::{given, refuse_reserved},
    status::{Failure, KP_ERROR_BUFFER, Result, guard, kp_status},
    values::*,
};

/// How a checkpoint stores weights of `[n, k]` that have G groups along k.
pub type kp_packing = u32;
/// For GGUF's formats, `data` is the tensor's bytes, and there is nothing else. For the others it has a byte for each
/// of `[n, k]`; `zeros` has one for each of `[n, G]`, and `scales` are `[n, G]`.
pub const KP_PACKING_PLAIN: kp_packing = 0;
/// GPTQ's `qweight`, `qzeros` and `scales`, where each zero point is stored as one less.
pub const KP_PACKING_GPTQ: kp_packing = 1;
/// The same with the `checkpoint_format` "gptq_v2", where they are stored as they are.
pub const KP_PACKING_GPTQ_V2: kp_packing = 2;
/// AWQ's `qweight`, `qzeros` and `scales`, in its usual "gemm" version. Only for KP_WEIGHTS_U4.
pub const KP_PACKING_AWQ: kp_packing = 3;

/// The quantised weights of a linear layer, in host memory, as a checkpoint has them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_weights {
    /// sizeof(kp_weights).
    pub size: u32,
    /// Required.
    pub format: kp_weight_format,
    /// The layer's outputs.
    pub n: usize,
    /// Its inputs.
    pub k: usize,
    /// For KP_WEIGHTS_U4 and KP_WEIGHTS_U8: a multiple of 32, or k. 128 by default.
    pub group_size: u32,
    /// KP_PACKING_PLAIN by default.
    pub packing: kp_packing,
    /// The weights' levels.
    pub data: *const c_void,
    /// Their size.
    pub data_bytes: usize,
    /// The zero points.
    pub zeros: *const c_void,
    /// Their size.
    pub zeros_bytes: usize,
    /// The scales.
    pub scales: *const c_void,
    /// Their size.
    pub scales_bytes: usize,
    /// Their type: KP_F16, KP_BF16, or by default KP_F32.
    pub scales_dtype: kp_dtype,
    /// Must be 0.
    pub reserved: u32,
    /// The k values of a GPTQ layer's `g_idx`, or NULL. It is an error if they reorder the inputs.
    pub g_idx: *const i32,
}

// SAFETY: it starts with a size, and has only numbers and raw pointers. A test finds any padding.
unsafe impl Growable for kp_weights {
    const NAME: &str = "kp_weights";
}

/// # Safety
///
/// Unless it is null, the pointer is to so many live bytes.
unsafe fn elements<'a, T>(pointer: *const c_void, bytes: usize, name: &str) -> Result<&'a [T]> {
    let width = size_of::<T>();
    if !bytes.is_multiple_of(width) {
        return Err(Failure::argument(format_args!(
            "`{name}_bytes` is {bytes}, which is no multiple of {width}"
        )));
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { foreign::array(pointer.cast(), bytes / width, name) }
}

impl kp_weights {
    fn quantization(&self) -> Result<Quantization> {
        refuse_reserved::<Self>(self.reserved)?;
        let format = WeightFormat::required(self.format, "format")?;
        Ok(Quantization::with_group_size(format, given(self.group_size as usize))?)
    }

    /// # Safety
    ///
    /// Its pointers are live or null.
    unsafe fn scales(&self) -> Result<Vec<f32>> {
        let (scales, bytes) = (self.scales, self.scales_bytes);
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match DType::optional(self.scales_dtype, "scales_dtype")? {
                None | Some(DType::F32) => Ok(elements(scales, bytes, "scales")?.to_vec()),
                Some(DType::F16) => {
                    Ok(elements(scales, bytes, "scales")?.iter().copied().map(f16::to_f32).collect())
                }
                Some(DType::Bf16) => {
                    Ok(elements(scales, bytes, "scales")?.iter().copied().map(bf16::to_f32).collect())
                }
                Some(other) => {
                    Err(Failure::argument(format_args!("`scales_dtype` is {other}, not f16, bf16 or f32")))
                }
            }
        }
    }

    /// # Safety
    ///
    /// Its pointers are live or null.
    unsafe fn arrange(&self) -> Result<QuantizedWeights> {
        let (quantization, sizes) = (self.quantization()?, [self.n, self.k]);
        let (format, tensors) = (
            quantization.format(),
            [(self.data, self.data_bytes, "data"), (self.zeros, self.zeros_bytes, "zeros")],
        );
        // SAFETY: the caller's promise is passed on.
        let (scales, [data, zeros], [qweight, qzeros], g_idx) = unsafe {
            (
                self.scales()?,
                tensors.map(|(pointer, bytes, name)| elements::<u8>(pointer, bytes, name)),
                tensors.map(|(pointer, bytes, name)| elements::<i32>(pointer, bytes, name)),
                (!self.g_idx.is_null()).then(|| foreign::array(self.g_idx, self.k, "g_idx")).transpose()?,
            )
        };
        if format.is_gguf() && (self.zeros_bytes | self.scales_bytes != 0 || self.packing != KP_PACKING_PLAIN)
        {
            return Err(Failure::argument(format_args!("{format} takes no `zeros`, `scales` or `packing`")));
        }
        Ok(match self.packing {
            KP_PACKING_GPTQ | KP_PACKING_GPTQ_V2 => {
                let version = if self.packing == KP_PACKING_GPTQ { GptqVersion::V1 } else { GptqVersion::V2 };
                QuantizedWeights::from_gptq(quantization, sizes, [qweight?, qzeros?], &scales, g_idx, version)
            }
            _ if g_idx.is_some() => return Err(Failure::argument("only GPTQ's weights have a `g_idx`")),
            KP_PACKING_PLAIN if format.is_gguf() => QuantizedWeights::from_gguf(format, sizes, data?),
            KP_PACKING_PLAIN => QuantizedWeights::from_values(quantization, sizes, data?, &scales, zeros?),
            KP_PACKING_AWQ if format == WeightFormat::U4 => {
                QuantizedWeights::from_awq(quantization.group_size(), sizes, [qweight?, qzeros?], &scales)
            }
            KP_PACKING_AWQ => return Err(Failure::argument("AWQ's weights have 4 bits")),
            packing => return Err(Failure::unrecognized(format_args!("`packing` is {packing}"))),
        }?)
    }
}

/// How many words kp_arrange_weights() writes. Only the format, the sizes and the group size are read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_weights_words(weights: *const kp_weights, count: *mut usize) -> kp_status {
    guard(|| {
        foreign::check(count, "count")?;
        // SAFETY: the header's contract covers both pointers.
        unsafe {
            count.write(foreign::with_struct(weights, |it| Ok(it.quantization()?.words([it.n, it.k])?))?)
        };
        Ok(())
    })
}

/// Writes the weights, still quantised, into `count` words of host memory, in the order in which a kp_gemm reads its
/// "b". That order is the same for every GPU, pack and release. Upload the words, and free both them and the original.
/// With `groups`, each group's words follow the last's. It needs no pack and no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_arrange_weights(
    weights: *const kp_weights,
    words: *mut u32,
    count: usize,
) -> kp_status {
    guard(|| {
        // SAFETY: the header's contract covers the struct and its pointers.
        let arranged = unsafe { foreign::with_struct(weights, |weights| weights.arrange())? };
        let needed = arranged.words().len();
        if count != needed {
            return Err(Failure::new(
                KP_ERROR_BUFFER,
                format_args!("`count` is {count}, but the weights take {needed} words"),
            ));
        }
        if count > 0 {
            foreign::check(words, "words")?;
            // SAFETY: it was checked, and the header's contract covers its length.
            unsafe { words.copy_from(arranged.words().as_ptr(), count) };
        }
        Ok(())
    })
}
