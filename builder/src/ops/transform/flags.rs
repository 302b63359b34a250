//! A transform on the command line.

use kernelpack::{DType, Pack, TensorLayout, Transform};

use crate::{
    Result,
    operation::{Flags, factor},
    ops::tensor::flags::{Input, InputShape, stored},
};

/// output = scale input, in another layout or type
#[derive(clap::Args)]
pub(super) struct TransformFlags<I: Input> {
    #[command(flatten)]
    input: I,
    /// The output's layout [default: the input's]
    #[arg(long, value_name = "LAYOUT")]
    out_layout: Option<TensorLayout>,

    /// The output's type [default: the input's]
    #[arg(long, value_name = "DTYPE")]
    out_dtype: Option<DType>,

    /// The factor of every value
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true, value_parser = factor)]
    scale: f64,
}

impl<I: Input> Flags for TransformFlags<I> {
    type Described = I::Described;

    fn read(self, _: &Pack) -> Result<I::Described> {
        self.input.read(|input @ InputShape { shape, dtype, place }| {
            let (to, layout) = (self.out_dtype.unwrap_or(*dtype), self.out_layout.unwrap_or(place.layout));
            let transform = Transform::new(*dtype, place.layout, shape).to(to, layout).scale(self.scale);
            Ok((
                transform.alignments(input.address(*dtype), input.address(to)),
                stored(shape.clone(), layout),
            ))
        })
    }
}
