//! A pooling on the command line.

use kernelpack::{Pack, Pool};
use kernelpack_kernels::pool::Reduction;

use super::Pooling;
use crate::{
    Error, Result,
    operation::Flags,
    ops::tensor::flags::{Input, Numbers, numbers, stored},
};

/// The maximum over a sliding window
#[derive(clap::Args)]
pub(super) struct Maximum<I: Input> {
    #[command(flatten)]
    common: Common<I>,
    /// The distance between the window's taps
    #[arg(long, default_value = "1", value_parser = numbers)]
    dilation: Numbers,
}

/// The average over a sliding window
#[derive(clap::Args)]
pub(super) struct Average<I: Input> {
    #[command(flatten)]
    common: Common<I>,
    /// Divide by the taps inside the input only
    #[arg(long)]
    exclude_padding: bool,
}

#[derive(clap::Args)]
struct Common<I: Input> {
    #[command(flatten)]
    input: I,
    /// The window: one number, or one for each dimension [default: the whole image]
    #[arg(long, value_parser = numbers)]
    window: Option<Numbers>,

    /// Its step [default: the window]
    #[arg(long, value_parser = numbers)]
    stride: Option<Numbers>,

    /// The padding on both sides of the input
    #[arg(long, default_value = "0", value_parser = numbers)]
    padding: Numbers,

    /// The padding behind the input, where it differs from that in front
    #[arg(long, value_parser = numbers)]
    padding_end: Option<Numbers>,

    /// Let the last window hang over the end
    #[arg(long)]
    ceil_mode: bool,

    /// In place of a window, choose the windows that give an output of these extents
    #[arg(long, value_name = "EXTENTS", value_parser = numbers)]
    adaptive: Option<Numbers>,
}

impl<I: Input> Common<I> {
    fn read(self, reduction: Reduction, finish: impl FnOnce(Pool) -> Pool) -> Result<I::Described> {
        self.input.read(|input| {
            let (dtype, layout, address) = (input.dtype, input.place.layout, input.address(input.dtype));
            let pool = Pooling { reduction, dtype, layout }.of(&input.shape).alignments(address, address);
            let pool = self.window.as_ref().map_or(pool, |window| pool.window(window));
            let pool = self.stride.as_ref().map_or(pool, |stride| pool.stride(stride));
            let pool = self.padding_end.as_ref().map_or(pool, |padding| pool.padding_end(padding));
            let pool = self.adaptive.as_ref().map_or(pool, |output| pool.adaptive(output));
            let pool = finish(pool.padding(&self.padding).ceil_mode(self.ceil_mode));
            Ok((pool, stored(pool.output_shape().map_err(Error::input)?, layout)))
        })
    }
}

impl<I: Input> Flags for Maximum<I> {
    type Described = I::Described;

    fn read(self, _: &Pack) -> Result<I::Described> {
        self.common.read(Reduction::Max, |pool| pool.dilation(&self.dilation))
    }
}

impl<I: Input> Flags for Average<I> {
    type Described = I::Described;

    fn read(self, _: &Pack) -> Result<I::Described> {
        self.common.read(Reduction::Average, |pool| pool.exclude_padding(self.exclude_padding))
    }
}
