//! The operations. Each reads a problem off its arrays' shapes and strides, and leaves the rest to the runtime.
#![allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]

mod activation;
pub mod attention;
pub mod conv;
pub mod custom;
pub mod gemm;
mod image;
pub mod linear;
pub mod pool;
pub mod rope;
pub mod rows;
pub mod transform;

use kernelpack::{DType, format, format::gemm::Variant};
use pyo3::prelude::*;

use crate::{
    call::{Operand, Output},
    dtype,
    error::{Result, raise},
};

/// An argument that may be any library's array.
type Object<'py> = Bound<'py, PyAny>;

/// The output type that the caller has asked for, by `dtype` or else by giving `out`.
fn requested_type(dtype: Option<&Object>, out: &Option<Output>) -> Result<Option<DType>> {
    Ok(dtype.map(dtype::parse).transpose()?.or(out.as_ref().map(|out| out.operand.view.dtype)))
}

/// The type of an input to attention or a row operation.
fn require_float(input: &Operand) -> Result<DType> {
    let Operand { name, view, .. } = input;
    if !format::rows::TYPES.contains(&view.dtype) {
        let possible = format::rows::TYPES.map(dtype::name).join(" or ");
        raise!(PyTypeError, "`{name}` is {}, but must be {possible}", dtype::name(view.dtype));
    }
    Ok(view.dtype)
}

/// The output type of a product of two arrays, which must be of one type.
fn product_type(first: &Operand, second: &Operand, requested: Option<DType>) -> Result<DType> {
    second.require_type(first.view.dtype)?;
    output_type(first, Variant::Plain, requested)
}

/// Which of the types that a product can give it does.
fn output_type(first: &Operand, variant: Variant, requested: Option<DType>) -> Result<DType> {
    let input = first.view.dtype;
    match (variant.outputs(input), requested) {
        ([], _) => {
            let inputs = DType::ALL
                .iter()
                .copied()
                .filter(|&one| one == one.storage() && !variant.outputs(one).is_empty());
            let possible = Vec::from_iter(inputs.map(dtype::name)).join(" or ");
            raise!(PyTypeError, "`{}` is {}, but must be {possible}", first.name, dtype::name(input))
        }
        ([default, ..], None) => Ok(*default),
        (outputs, Some(output)) if outputs.contains(&output) => Ok(output),
        (outputs, Some(output)) => {
            let possible = Vec::from_iter(outputs.iter().copied().map(dtype::name)).join(" or ");
            raise!(
                PyTypeError,
                "a product of {} is {possible}, not {}",
                dtype::name(input),
                dtype::name(output)
            )
        }
    }
}
