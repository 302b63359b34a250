//! What all of a kernel's outputs have in common: their type, and their factor.

use kernelpack::{DType, Scales, format::gemm::Variant};

use super::{
    activation::Real,
    destination::{KINDS_OF_SCALES, OUTPUT_TYPE, SCALED_SIDE, SCALES, alpha},
};
use crate::{
    ptx::{self, GlobalAddress, Mut, Packing, Param, Reg, Scalar, Word},
    tiled::blueprint::Blueprint,
};

/// A type of sums.
pub trait Finish: Scalar {
    /// The type of alpha and beta, and of the epilogue's arithmetic. It is as wide.
    type Real: Real;

    fn to_real(sum: Reg<Self>) -> Reg<Self::Real> {
        sum.bits_as()
    }
}

impl Finish for f32 {
    type Real = f32;
}

impl Finish for f64 {
    type Real = f64;
}

impl Finish for i32 {
    type Real = f32;

    fn to_real(sum: Reg<i32>) -> Reg<f32> {
        sum.to_f32()
    }
}

pub struct Output<T: Finish> {
    pub(super) input: DType,
    pub(super) packing: Packing,
    /// Alpha times the operands' scales.
    pub(super) alpha: Reg<T::Real>,
}

impl<T: Finish> Output<T> {
    /// For a kernel whose alpha is a launch argument.
    pub fn new(input: DType, packing: Packing) -> Self {
        Self::with_alpha(input, packing, alpha().load())
    }

    /// For a tiled kernel. Its alpha lacks the scales that differ from row to row, or along k.
    pub(super) fn of_tiles(blueprint: &Blueprint, alpha: Reg<T::Real>) -> Self {
        let (input, packing) = (blueprint.dtype, blueprint.packing());
        match blueprint.variant {
            Variant::Scaled => {
                let [a, b] = scales_of_kind(Scales::Tensor).map(scale::<T::Real>);
                Self { input, packing, alpha: alpha * a * b }
            }
            Variant::BlockScaled => Self { input, packing, alpha },
            Variant::Plain | Variant::Gated | Variant::Grouped | Variant::Quantized(_) => {
                Self::with_alpha(input, packing, alpha)
            }
        }
    }

    fn with_alpha(input: DType, packing: Packing, alpha: Reg<T::Real>) -> Self {
        let scale = scale::<T::Real>;
        let second = if T::DTYPE == DType::S32 { second_scale(0) } else { SCALES[1].load() };
        Self { input, packing, alpha: alpha * scale(SCALES[0].load()) * scale(second) }
    }

    /// The arrays with a factor for each row, and for each column. Either may be null. Only integer sums have any.
    pub(super) fn side_scales(&self) -> Option<[Reg<u64>; 2]> {
        (T::DTYPE == DType::S32).then(|| [1, 2].map(second_scale))
    }

    /// Emits `exact` for an s32 output, which stays in integers, and `real` for any other.
    pub(super) fn exact_or_real(&self, exact: impl FnOnce(), real: impl FnOnce()) {
        match T::DTYPE {
            DType::S32 => ptx::either(OUTPUT_TYPE.load().eq(DType::S32 as u32), exact, real),
            _ => real(),
        }
    }

    /// Values as elements of C. For s32 they are its bits already.
    pub(super) fn pack(&self, dtype: DType, values: &[Mut<T::Real>]) -> Vec<Word> {
        T::Real::pack(if dtype == DType::S32 { DType::F32 } else { dtype }, &Mut::all(values), self.packing)
    }
}

/// The `f32` at an address, or 1 if that is null.
pub(super) fn scale<R: Real>(address: Reg<u64>) -> Reg<R> {
    let scale = Mut::new(1f32.to_bits());
    GlobalAddress::new(address).reload_if(address.ne(0), 4, &[scale]);
    R::from_f32(scale.get().bits_as())
}

/// In a product with scales, the address of A's and of B's if they are of this kind, and else null.
pub(super) fn scales_of_kind(kind: Scales) -> [Reg<u64>; 2] {
    [0, 1].map(|side| KINDS_OF_SCALES[side].load().eq(kind as u32).select(SCALES[side].load(), 0))
}

/// Its address if [`SCALED_SIDE`] has this value, and else null.
fn second_scale(side: u32) -> Reg<u64> {
    SCALED_SIDE.load().eq(side).select(SCALES[1].load(), 0)
}

/// A factor of an s32 output, which is a whole number.
pub(super) fn whole<R: Real>(factor: Reg<R>) -> Reg<i32> {
    factor.bits_as::<f32>().round_to_i32()
}

/// Emits `body` for each type, of which the one that the parameter names runs, or else the last.
pub(super) fn for_type(parameter: Param<u32>, types: &[DType], body: &dyn Fn(DType)) {
    match *types {
        [only] => body(only),
        _ => ptx::either(
            parameter.load().eq(types[0] as u32),
            || body(types[0]),
            || for_type(parameter, &types[1..], body),
        ),
    }
}
