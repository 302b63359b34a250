//! An epilogue's activation on the command line.

use kernelpack::Activation;

use crate::{Error, Result, operation::factor};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct ActivationFlags {
    /// relu, relu6, clamp, leaky-relu, elu, sigmoid, silu, hard-swish, gelu (the tanh form) or gelu-erf
    #[arg(long, default_value = "identity", hide_default_value = true)]
    activation: Activation,

    /// Make the activation a clamp between these bounds, which may be -inf and inf
    #[arg(long, value_name = "LEAST,MOST", allow_hyphen_values = true, value_parser = bounds, conflicts_with = "activation")]
    clamp: Option<[f64; 2]>,

    /// Make the activation a leaky ReLU with this slope
    #[arg(long, value_name = "SLOPE", allow_hyphen_values = true, value_parser = factor, conflicts_with_all = ["activation", "clamp"])]
    leaky_relu: Option<f64>,
}

fn bounds(text: &str) -> Result<[f64; 2]> {
    let bounds = text
        .split_once(',')
        .and_then(|(least, most)| least.trim().parse().ok().zip(most.trim().parse().ok()));
    bounds.map(Into::into).ok_or_else(|| Error::input("write two numbers with decimal points, such as 0,2.5"))
}

impl ActivationFlags {
    /// Calls the one of a problem's three methods that the flags stand for.
    pub fn apply<P>(
        self,
        problem: P,
        activation: fn(P, Activation) -> P,
        clamp: fn(P, f64, f64) -> P,
        leaky_relu: fn(P, f64) -> P,
    ) -> P {
        match (self.clamp, self.leaky_relu) {
            (Some([least, most]), _) => clamp(problem, least, most),
            (None, Some(slope)) => leaky_relu(problem, slope),
            (None, None) => activation(problem, self.activation),
        }
    }
}
