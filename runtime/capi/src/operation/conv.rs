//! A convolution.

use kernelpack::{
    Activation, Conv, DType, Problem, TensorLayout,
    format::{Schema, conv},
};

use super::{BuiltIn, SetIf, kp_problem};
use crate::{status::Result, values::*};

/// output = activation(alpha * conv(input, weight) + bias + residual), with PyTorch's meaning.
///
/// Arguments: "input", "weight" and "output"; optionally "bias", "residual", and "scale_a" and "scale_b", which are
/// one float each. Shapes have their channels second, however the tensors are stored.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_conv {
    /// KP_CONV_HEAD.
    pub head: kp_problem,
    /// The type of the input and the weight. Required.
    pub dtype: kp_dtype,
    /// Required.
    pub layout: kp_tensor_layout,
    /// `[N, C, ...]`, with one to three spatial extents. Required.
    pub input: kp_sizes,
    /// `[K, C / groups, ...]`, which also gives the number of groups. Required.
    pub weight: kp_sizes,
    /// 1 by default.
    pub stride: kp_sizes,
    /// The zeros on both sides of the input. 0 by default.
    pub padding: kp_sizes,
    /// 1 by default.
    pub dilation: kp_sizes,
    /// How often each input pixel is repeated, before the padding. 1 by default.
    pub upsample: kp_sizes,
    /// 1 by default.
    pub alpha: kp_optional_factor,
    /// None by default.
    pub activation: kp_activation,
    /// The type of the output and the residual. By default that of the input, but KP_S32 for KP_S8.
    pub output_dtype: kp_dtype,
    /// Where the K channels start among those of the output. The others are left alone.
    pub first_output_channel: usize,
    /// The channels of the whole output. K by default.
    pub output_channels: usize,
    /// The most workspace, in bytes, that a plan may ask for. 512 MiB by default; any problem runs with 0.
    pub workspace_limit: kp_optional_size,
    /// Algorithms that may run beside the usual ones. Those are all, but Winograd only in KP_F32.
    pub permitted: kp_algorithms,
    /// Algorithms that may not run.
    pub forbidden: kp_algorithms,
    /// If there are any, the only ones that may run.
    pub forced: kp_algorithms,
    /// Promises that launches get what kp_launch_preparation() wrote. Otherwise each computes that for itself.
    pub prepared: kp_bool,
}

impl kp_conv {
    fn geometry(&self) -> Result<Conv> {
        let (dtype, layout) =
            (DType::required(self.dtype, "dtype")?, TensorLayout::required(self.layout, "layout")?);
        Ok(Conv::new(dtype, layout, self.input.required("input")?, self.weight.required("weight")?)
            .set_if(self.stride.optional("stride")?, Conv::stride)
            .set_if(self.padding.optional("padding")?, Conv::padding)
            .set_if(self.dilation.optional("dilation")?, Conv::dilation)
            .set_if(self.upsample.optional("upsample")?, Conv::upsample))
    }

    fn with_algorithms(&self, conv: Conv) -> Result<Conv> {
        let conv = algorithms(self.permitted, "permitted")?.fold(conv, Conv::permit);
        let mut forced = algorithms(self.forced, "forced")?;
        let conv = conv.set_if(forced.next(), |conv, first| forced.fold(conv.force(first), Conv::permit));
        Ok(algorithms(self.forbidden, "forbidden")?.fold(conv, Conv::forbid))
    }

    /// Those of the whole output.
    fn channels(&self) -> usize {
        let [filters, ..] = self.weight.values;
        if self.output_channels == 0 { filters } else { self.output_channels }
    }
}

impl BuiltIn for kp_conv {
    const SCHEMA: &Schema = &conv::SCHEMA;

    fn problem(&self) -> Result<impl Problem> {
        let conv = self
            .geometry()?
            .activation(Activation::required(self.activation, "activation")?)
            .output_channels(self.first_output_channel, self.channels())
            .set_if(self.alpha.get("alpha")?, Conv::alpha)
            .set_if(DType::optional(self.output_dtype, "output_dtype")?, Conv::output)
            .set_if(self.workspace_limit.get("workspace_limit")?, Conv::workspace_limit);
        self.with_algorithms(if self.prepared != 0 { conv.prepared() } else { conv })
    }

    fn output_shape(&self) -> Result<kp_sizes> {
        let mut shape = kp_sizes::new(&self.geometry()?.output_shape()?);
        shape.values[1] = self.channels();
        Ok(shape)
    }
}
