//! The fields that give an activation its parameters, which a matrix product and a convolution both have.

use crate::{
    status::{Failure, Result},
    values::*,
};

/// `clamp_least` and `clamp_most`, if they are set. One alone is refused, since no default suits the other.
#[inline]
pub(super) fn clamp_bounds(
    activation: kp_activation,
    least: kp_optional_factor,
    most: kp_optional_factor,
) -> Result<Option<(f64, f64)>> {
    match (least.get("clamp_least")?, most.get("clamp_most")?) {
        (None, None) => Ok(None),
        _ if activation != KP_CLAMP => {
            Err(Failure::argument("`clamp_least` or `clamp_most` is set, but `activation` is not KP_CLAMP"))
        }
        (Some(least), Some(most)) => Ok(Some((least, most))),
        _ => Err(Failure::argument(
            "only one of `clamp_least` and `clamp_most` is set; the other may be infinite",
        )),
    }
}

/// `leaky_slope`, if it is set.
#[inline]
pub(super) fn leaky_slope(activation: kp_activation, slope: kp_optional_factor) -> Result<Option<f64>> {
    match slope.get("leaky_slope")? {
        Some(_) if activation != KP_LEAKY_RELU => {
            Err(Failure::argument("`leaky_slope` is set, but `activation` is not KP_LEAKY_RELU"))
        }
        slope => Ok(slope),
    }
}
