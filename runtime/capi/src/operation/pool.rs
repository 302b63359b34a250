//! A pooling.

use kernelpack::{
    DType, Pool, Problem, TensorLayout,
    format::{Schema, pool},
};

use super::{BuiltIn, SetIf, kp_problem, refuse_reserved};
use crate::{status::Result, values::*};

/// What a pooling makes of a window. 0 is none.
pub type kp_reduction = u32;
/// The maximum. Padding never wins it, and a NaN always does.
pub const KP_MAX: kp_reduction = 1;
/// The average.
pub const KP_AVERAGE: kp_reduction = 2;

type Constructor = fn(DType, TensorLayout, &[usize]) -> Pool;

impl Numbered for Constructor {
    const VALUES: &[Self] = &[Pool::max, Pool::average];
    const FIRST: u32 = KP_MAX;
}

/// The maximum or the average over a sliding window, with PyTorch's meaning.
///
/// Arguments: "input" and "output".
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_pool {
    /// KP_POOL_HEAD.
    pub head: kp_problem,
    /// Required.
    pub dtype: kp_dtype,
    /// Required.
    pub layout: kp_tensor_layout,
    /// `[N, C, ...]`, however it is stored. Required.
    pub input: kp_sizes,
    /// By default each whole image.
    pub window: kp_sizes,
    /// By default the window.
    pub stride: kp_sizes,
    /// On both sides of the input, and less than the window's extent. 0 by default.
    pub padding: kp_sizes,
    /// For a maximum only. 1 by default.
    pub dilation: kp_sizes,
    /// Required.
    pub reduction: kp_reduction,
    /// Lets the last window hang over the end.
    pub ceil_mode: kp_bool,
    /// Makes an average divide by the taps inside the input.
    pub exclude_padding: kp_bool,
    /// Must be 0.
    pub reserved: u32,
    /// The padding behind the input. `padding` is then for that in front. By default they are equal.
    pub padding_end: kp_sizes,
    /// Makes the pooling adaptive, with these spatial extents of the output. It then takes no other geometry.
    pub adaptive: kp_sizes,
}

impl kp_pool {
    fn pool(&self) -> Result<Pool> {
        refuse_reserved::<Self>(self.reserved)?;
        let (dtype, layout) =
            (DType::required(self.dtype, "dtype")?, TensorLayout::required(self.layout, "layout")?);
        Ok(Constructor::required(self.reduction, "reduction")?(dtype, layout, self.input.required("input")?)
            .ceil_mode(self.ceil_mode != 0)
            .exclude_padding(self.exclude_padding != 0)
            .set_if(self.window.optional("window")?, Pool::window)
            .set_if(self.stride.optional("stride")?, Pool::stride)
            .set_if(self.padding.optional("padding")?, Pool::padding)
            .set_if(self.padding_end.optional("padding_end")?, Pool::padding_end)
            .set_if(self.adaptive.optional("adaptive")?, Pool::adaptive)
            .set_if(self.dilation.optional("dilation")?, Pool::dilation))
    }
}

impl BuiltIn for kp_pool {
    fn schema(&self) -> &'static Schema {
        &pool::SCHEMA
    }

    fn problem(&self) -> Result<impl Problem> {
        self.pool()
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        Ok(kp_sizes::new(&self.pool()?.output_shape()?))
    }
}
