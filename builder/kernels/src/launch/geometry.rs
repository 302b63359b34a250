//! The kernel parameters that describe a sliding window, which convolution and pooling share.

use kernelpack::format::{Value, Var, conv as call};

use super::parameters::KernelParameters;
use crate::ptx::Param;

macro_rules! per_dimension {
    ($name:literal) => {
        [Param::new(concat!($name, "_d")), Param::new(concat!($name, "_h")), Param::new(concat!($name, "_w"))]
    };
}
pub(crate) use per_dimension;

pub const INPUT: [Param<u32>; 3] = per_dimension!("input");
pub const WINDOW: [Param<u32>; 3] = per_dimension!("window");
pub const STRIDE: [Param<u32>; 3] = per_dimension!("step");
pub const PADDING: [Param<u32>; 3] = per_dimension!("padding");
pub const DILATION: [Param<u32>; 3] = per_dimension!("dilation");
pub const OUTPUT: [Param<u32>; 3] = per_dimension!("output");
pub const CHANNELS: Param<u32> = Param::new("channels");
pub const GROUP_CHANNELS: Param<u32> = Param::new("group_channels");
pub const INPUT_PIXELS: Param<u32> = Param::new("input_pixels");
pub const OUTPUT_PIXELS: Param<u32> = Param::new("output_pixels");

/// The input and the window as a kernel is told of them. By default they are the call's own.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub input: [Value; 3],
    pub window: [Value; 3],
    pub stride: [Value; 3],
    pub padding: [Value; 3],
    /// How much more there is behind the input.
    pub extra_padding: [Value; 3],
    pub dilation: [Value; 3],
    pub output: [Value; 3],
    pub channels: Value,
    pub group_channels: Value,
    pub input_pixels: Value,
    pub taps: Value,
    pub output_pixels: Value,
}

impl Default for Geometry {
    fn default() -> Self {
        let each = |vars: [Var; 3]| vars.map(Value::Var);
        Self {
            input: each(call::INPUT),
            window: each(call::WINDOW),
            stride: each(call::STRIDE),
            padding: each(call::PADDING),
            extra_padding: each(call::EXTRA_PADDING),
            dilation: each(call::DILATION),
            output: each(call::OUTPUT),
            channels: call::CHANNELS.into(),
            group_channels: call::GROUP_CHANNELS.into(),
            input_pixels: call::INPUT_PIXELS.into(),
            taps: call::TAPS.into(),
            output_pixels: call::OUTPUT_PIXELS.into(),
        }
    }
}

impl Geometry {
    /// Adds the parameters above. No kernel needs the output's depth.
    pub fn add_to(&self, parameters: KernelParameters) -> KernelParameters {
        let lists = [
            (INPUT, self.input),
            (WINDOW, self.window),
            (STRIDE, self.stride),
            (PADDING, self.padding),
            (DILATION, self.dilation),
        ];
        let parameters = lists.into_iter().fold(parameters, |all, (names, values)| all.ints(names, values));
        parameters.ints([OUTPUT[1], OUTPUT[2]], [self.output[1], self.output[2]]).ints(
            [CHANNELS, GROUP_CHANNELS, INPUT_PIXELS, OUTPUT_PIXELS],
            [self.channels, self.group_channels, self.input_pixels, self.output_pixels],
        )
    }
}
