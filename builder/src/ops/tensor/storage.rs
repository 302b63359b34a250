//! Where a call's elements are, as the runtime lowers it.

use kernelpack::{
    DType, TensorLayout,
    format::{Call, Var, conv, operands, transform, window},
};

use super::{Kind, kind::Signature};
use crate::{Error, Result};

/// Images of channels of pixels, in a buffer. Filters are images too, whose pixels are the taps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tensor {
    /// Images, channels and pixels.
    pub extents: [usize; 3],
    channels_last: bool,
    /// Its first channel among those that the buffer has, and their number.
    pub slice: [usize; 2],
}

impl Tensor {
    fn new(extents: [usize; 3], channels_last: bool) -> Self {
        Self { extents, channels_last, slice: [0, extents[1]] }
    }

    /// A tensor of the same size that has a buffer to itself.
    pub fn unsliced(self) -> Self {
        Self::new(self.extents, self.channels_last)
    }

    pub fn index(&self, [image, channel, pixel]: [usize; 3]) -> usize {
        let ([first, channels], pixels) = (self.slice, self.extents[2]);
        match self.channels_last {
            true => (image * pixels + pixel) * channels + first + channel,
            false => (image * channels + first + channel) * pixels + pixel,
        }
    }
}

/// A lowered call, read back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Storage<'a> {
    pub call: &'a Call,
    pub signature: Signature,
    pub input: Tensor,
    pub output: Tensor,
    pub output_type: DType,
}

/// How a window moves along one dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    input: i64,
    upsample: i64,
    window: i64,
    stride: i64,
    padding: i64,
    dilation: i64,
    output: i64,
}

/// Where one tap of a window falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tap {
    /// On the input's pixel with this index.
    Inside(usize),
    Padding,
    /// Past the padding, as a window in ceil mode can.
    Beyond,
}

impl<'a> Storage<'a> {
    pub fn new(call: &'a Call) -> Result<Self> {
        let (signature, get) = (Signature::parse(call.signature)?, |var: Var| call.frame.get(var) as usize);
        let channels_last = signature.layout == TensorLayout::Nhwc;
        let tensor =
            |channels, pixels| Tensor::new([window::BATCH, channels, pixels].map(get), channels_last);
        let (input, output) = match signature.kind {
            Kind::Transform => {
                let extents = [transform::BATCH, transform::CHANNELS, transform::PIXELS].map(get);
                let transposes = get(transform::TRANSPOSES) != 0;
                (Tensor::new(extents, channels_last), Tensor::new(extents, channels_last != transposes))
            }
            Kind::Conv => {
                let slice = [conv::FIRST_OUTPUT_CHANNEL, conv::OUTPUT_CHANNELS].map(get);
                let output = Tensor { slice, ..tensor(conv::FILTERS, window::OUTPUT_PIXELS) };
                (tensor(window::CHANNELS, window::INPUT_PIXELS), output)
            }
            _ => [window::INPUT_PIXELS, window::OUTPUT_PIXELS]
                .map(|pixels| tensor(window::CHANNELS, pixels))
                .into(),
        };
        let operand = call.operands[usize::from(operands::OUTPUT)];
        let output_type = operand.ok_or_else(|| Error::failed("the call has no output"))?.dtype;
        Ok(Self { call, signature, input, output, output_type })
    }

    pub fn get(&self, var: Var) -> usize {
        self.call.frame.get(var) as usize
    }

    /// Of a convolution.
    pub fn weight(&self) -> Tensor {
        let extents = [conv::FILTERS, conv::GROUP_CHANNELS, conv::TAPS].map(|var| self.get(var));
        Tensor::new(extents, self.input.channels_last)
    }

    fn axis(&self, axis: usize) -> Axis {
        let get = |vars: [Var; 3]| self.call.frame.get(vars[axis]);
        Axis {
            input: get(window::INPUT),
            upsample: if self.signature.kind == Kind::Conv { get(conv::UPSAMPLE) } else { 1 },
            window: get(window::WINDOW),
            stride: get(window::STRIDE),
            padding: get(window::PADDING),
            dilation: get(window::DILATION),
            output: get(window::OUTPUT),
        }
    }

    /// The window of one pixel of the output, in row-major order.
    pub fn taps(&self, pixel: usize) -> Vec<Tap> {
        let axes = [0, 1, 2].map(|axis| self.axis(axis));
        let (line, x) = (pixel as i64 / axes[2].output, pixel as i64 % axes[2].output);
        let place = [line / axes[1].output, line % axes[1].output, x];
        axes.into_iter().zip(place).fold(vec![Tap::Inside(0)], |outer, (axis, at)| {
            let along = |outer| (0..axis.window).map(move |tap| axis.refine(outer, at, tap));
            outer.into_iter().flat_map(along).collect()
        })
    }
}

impl Axis {
    /// Where a tap falls, given where it does along the slower dimensions.
    fn refine(self, outer: Tap, output: i64, tap: i64) -> Tap {
        let (at, extent) =
            (output * self.stride + tap * self.dilation - self.padding, self.input * self.upsample);
        match outer {
            _ if outer == Tap::Beyond || at >= extent + self.padding => Tap::Beyond,
            Tap::Inside(line) if (0..extent).contains(&at) => {
                Tap::Inside(line * self.input as usize + (at / self.upsample) as usize)
            }
            _ => Tap::Padding,
        }
    }
}
