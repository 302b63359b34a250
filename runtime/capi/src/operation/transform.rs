//! A change of layout and type.

use kernelpack::{
    DType, Problem, TensorLayout, Transform,
    format::{Schema, transform},
};

use super::{BuiltIn, SetIf, kp_problem};
use crate::{status::Result, values::*};

/// output = scale * input, in another layout, another type, or both.
///
/// Arguments: "input" and "output".
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_transform {
    /// KP_TRANSFORM_HEAD.
    pub head: kp_problem,
    /// The input's. Required.
    pub dtype: kp_dtype,
    /// The input's. Required.
    pub layout: kp_tensor_layout,
    /// `[N, C, ...]`, however it is stored. Required.
    pub input: kp_sizes,
    /// By default the input's.
    pub output_dtype: kp_dtype,
    /// By default the input's.
    pub output_layout: kp_tensor_layout,
    /// 1 by default.
    pub scale: kp_optional_factor,
}

impl BuiltIn for kp_transform {
    fn schema(&self) -> &'static Schema {
        &transform::SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        let (dtype, layout) =
            (DType::required(self.dtype, "dtype")?, TensorLayout::required(self.layout, "layout")?);
        let output_dtype = DType::optional(self.output_dtype, "output_dtype")?.unwrap_or(dtype);
        let output_layout = TensorLayout::optional(self.output_layout, "output_layout")?.unwrap_or(layout);
        Ok(Transform::new(dtype, layout, self.input.required("input")?)
            .to(output_dtype, output_layout)
            .set_if(self.scale.get("scale")?, Transform::scale))
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        self.input.required("input").map(kp_sizes::new)
    }
}
