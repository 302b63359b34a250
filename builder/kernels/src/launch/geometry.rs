//! The kernel parameters that describe a sliding window, which convolution and pooling share.

use kernelpack::format::{Value, conv as call};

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

/// Adds the parameters above, which are variables of the call. No kernel needs the output's depth.
pub fn add_to(parameters: KernelParameters) -> KernelParameters {
    let lists = [
        (INPUT, call::INPUT),
        (WINDOW, call::WINDOW),
        (STRIDE, call::STRIDE),
        (PADDING, call::PADDING),
        (DILATION, call::DILATION),
    ];
    let parameters = lists.into_iter().fold(parameters, |all, (names, vars)| all.ints(names, vars));
    parameters.ints([OUTPUT[1], OUTPUT[2]], [call::OUTPUT[1], call::OUTPUT[2]]).ints(
        [CHANNELS, GROUP_CHANNELS, INPUT_PIXELS, OUTPUT_PIXELS],
        [call::CHANNELS, call::GROUP_CHANNELS, call::INPUT_PIXELS, call::OUTPUT_PIXELS].map(Value::Var),
    )
}
