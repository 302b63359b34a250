//! Scales values, and stores them in the type that the launch asks for.

use kernelpack::{
    DType, Transform,
    format::{Argument, operands, transform as call},
};

use crate::{
    launch::{draft::operand, parameters::KernelParameters},
    ptx::{self, GlobalAddress, Packing, Param, Reg, Scalar, Word, comment, predicated},
};

pub const SOURCE: Param<u64> = Param::new("input");
const TARGET: Param<u64> = Param::new("output");
const OUTPUT_TYPE: Param<u32> = Param::new("output_type");
const SCALE: Param<f32> = Param::new("scale");
const WIDE_SCALE: Param<f64> = Param::new("wide_scale");

pub fn add_to(parameters: KernelParameters) -> KernelParameters {
    parameters
        .pointer(SOURCE, operand(operands::INPUT))
        .pointer(TARGET, operand(operands::OUTPUT))
        .int(OUTPUT_TYPE, call::OUTPUT_TYPE)
        .add(SCALE.declaration(), Argument::ScalarF32(call::SCALE))
        .add(WIDE_SCALE.declaration(), Argument::ScalarF64(call::SCALE))
}

/// A type that holds every value of the input exactly.
pub trait Exact: Scalar {
    /// The scaled values as elements of a type.
    fn convert(values: &[Reg<Self>], dtype: DType) -> Vec<Word>;
}

impl Exact for f32 {
    fn convert(values: &[Reg<f32>], dtype: DType) -> Vec<Word> {
        if dtype == DType::F64 {
            return f64::convert(&values.iter().map(|value| value.to_f64()).collect::<Vec<_>>(), dtype);
        }
        let scale = SCALE.load();
        f32::pack(dtype, &values.iter().map(|value| *value * scale).collect::<Vec<_>>(), Packing::Portable)
    }
}

impl Exact for f64 {
    fn convert(values: &[Reg<f64>], dtype: DType) -> Vec<Word> {
        let scale = WIDE_SCALE.load();
        let scaled = values.iter().map(|value| *value * scale);
        match dtype {
            DType::F64 => f64::to_words(&scaled.collect::<Vec<_>>()),
            DType::F32 => f32::to_words(&scaled.map(|value| value.round_to_f32()).collect::<Vec<_>>()),
            _ => f32::pack(dtype, &scaled.map(Reg::round_to_odd).collect::<Vec<_>>(), Packing::Portable),
        }
    }
}

/// Values that are neighbours in the output.
pub struct Run<T> {
    /// Of the first.
    pub index: Reg<u64>,
    pub exists: Reg<bool>,
    pub values: Vec<Reg<T>>,
}

pub fn store<T: Exact>(runs: &[Run<T>]) {
    let (target, output_type) = (TARGET.load(), OUTPUT_TYPE.load());
    for &dtype in Transform::TYPES {
        comment(&format!("store as {dtype}"));
        ptx::when(output_type.eq(dtype as u32), || {
            for Run { index, exists, values } in runs {
                let (address, words) =
                    (GlobalAddress::of_element(target, *index, dtype), T::convert(values, dtype));
                predicated(*exists, || address.store(values.len() as u32 * dtype.bytes(), &words));
            }
        });
    }
}
