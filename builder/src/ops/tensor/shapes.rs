//! What makes up a shape of each operation, and the shapes that a sweep derives from those of a profile.
//!
//! A shape always has three spatial dimensions, as a lowered call does.

use kernelpack::{
    Algorithm, Conv, DType, Problem, TensorLayout, Transform,
    format::{Call, Frame, Var, conv, operands, pool, transform, window::*},
};
use rand_chacha::ChaCha8Rng;

use super::{Kind, Signature, TensorProblem};
use crate::{
    Error, Result,
    operation::{Names, Shape, VECTOR_BYTES, jittered},
};

/// Ceil mode and the way of counting padding hardly change a pooling's time, and are left out.
#[rustfmt::skip]
const POOL_SHAPE: [Var; 17] = [
    BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2], STRIDE[0], STRIDE[1], STRIDE[2],
    PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
];
#[rustfmt::skip]
const CONV_SHAPE: [Var; 24] = [
    BATCH, CHANNELS, INPUT[0], INPUT[1], INPUT[2], WINDOW[0], WINDOW[1], WINDOW[2], STRIDE[0], STRIDE[1], STRIDE[2],
    PADDING[0], PADDING[1], PADDING[2], DILATION[0], DILATION[1], DILATION[2],
    conv::UPSAMPLE[0], conv::UPSAMPLE[1], conv::UPSAMPLE[2], conv::FILTERS, conv::GROUPS, Var::IS_PREPARED, conv::ALGORITHMS,
];
const TRANSFORM_SHAPE: [Var; 5] =
    [transform::BATCH, transform::CHANNELS, transform::PIXELS, transform::TRANSPOSES, transform::OUTPUT_TYPE];

/// Of one image in [`Signature::ordinary`]'s convolution.
pub(super) const ORDINARY_OUTPUTS: u32 = 128 * 28 * 28;

impl Kind {
    pub(super) fn names(self) -> Names {
        let (variables, shape): (&[_], &[_]) = match self {
            Self::Conv => (&conv::NAMES, &CONV_SHAPE),
            Self::Transform => (&transform::NAMES, &TRANSFORM_SHAPE),
            _ => (&pool::NAMES, &POOL_SHAPE),
        };
        Names { variables, shape, output: operands::OUTPUT }
    }

    fn frame(self, shape: &[i64]) -> Frame {
        let mut frame = Frame::default();
        self.names().shape.iter().zip(shape).for_each(|(&var, &value)| frame.set(var, value));
        frame
    }

    fn shape(self, frame: &Frame) -> Shape {
        self.names().shape.iter().map(|&var| frame.get(var)).collect()
    }

    /// The variables of the input's batch, channels and spatial extents.
    fn input(self) -> (Var, Var, &'static [Var]) {
        match self {
            Self::Transform => (transform::BATCH, transform::CHANNELS, &[transform::PIXELS]),
            _ => (BATCH, CHANNELS, &INPUT),
        }
    }

    /// The places in a shape of the batch, of a signal's length, and of an image's two sides.
    pub(super) fn varying_axes(self) -> Vec<Vec<usize>> {
        let ((batch, _, size), shape) = (self.input(), self.names().shape);
        let places = |vars: &[Var]| (0..shape.len()).filter(|&axis| vars.contains(&shape[axis])).collect();
        let spatial = (1..=size.len().min(2)).map(|rank| places(&size[size.len() - rank..]));
        [places(&[batch])].into_iter().chain(spatial).collect()
    }

    /// Sets the channels, in such a way that a depthwise convolution stays one. Other groups are left alone.
    fn set_channels(self, frame: &mut Frame, channels: i64) {
        let (var, groups) = (self.input().1, frame.get(conv::GROUPS));
        if self != Self::Conv || groups == 1 {
            frame.set(var, channels);
        } else if groups == frame.get(var) {
            frame.set(conv::FILTERS, frame.get(conv::FILTERS) / groups * channels);
            [var, conv::GROUPS].into_iter().for_each(|var| frame.set(var, channels));
        }
    }

    /// Such as `batch=8 channels=64 size=56x56 window=3x3 padding=1x1 filters=64`, in the words of a profile.
    pub(super) fn describe(self, frame: &Frame) -> String {
        let (batch, channels, size) = self.input();
        let is_flat = |axis: usize| [INPUT, WINDOW, OUTPUT].iter().all(|vars| frame.get(vars[axis]) == 1);
        let flat = (0..size.len() - 1).take_while(|&axis| is_flat(axis)).count();
        // Each with the value that goes without saying.
        let mut parts: Vec<(&str, &[Var], Option<i64>)> = vec![("size", &size[flat..], None)];
        if self != Self::Transform {
            parts.extend([
                ("window", &WINDOW[flat..], None),
                ("stride", &STRIDE[flat..], Some(1)),
                ("padding", &PADDING[flat..], Some(0)),
                ("dilation", &DILATION[flat..], Some(1)),
            ]);
        }
        if self == Self::Conv {
            parts.extend([
                ("upsample", &conv::UPSAMPLE[flat..], Some(1)),
                ("filters", &[conv::FILTERS], None),
                ("groups", &[conv::GROUPS], Some(1)),
                ("prepared", &[Var::IS_PREPARED], Some(0)),
            ]);
        }
        let mut text = format!("batch={} channels={}", frame.get(batch), frame.get(channels));
        for (name, vars, _) in
            parts.iter().filter(|(_, vars, usual)| vars.iter().any(|&var| Some(frame.get(var)) != *usual))
        {
            let values: Vec<_> = vars.iter().map(|&var| frame.get(var).to_string()).collect();
            text += &format!(" {name}={}", values.join("x"));
        }
        if self == Self::Transform {
            let to = DType::ALL[frame.get(transform::OUTPUT_TYPE) as usize];
            text += &format!(" to={to} transpose={}", frame.get(transform::TRANSPOSES));
        }
        text
    }
}

impl Signature {
    pub(super) fn shape_of(self, problem: &TensorProblem) -> Result<Shape> {
        let mut call = Call::default();
        problem.lower(&mut call).map_err(Error::input)?;
        Ok(self.kind.shape(&call.frame))
    }

    pub(super) fn problem(self, shape: &[i64]) -> Result<TensorProblem> {
        let (Self { kind, dtype, layout }, frame) = (self, self.kind.frame(shape));
        let no_shape = || Error::input(format!("{shape:?} is no shape of {}", self.name()));
        if shape.len() != kind.names().shape.len() {
            return Err(no_shape());
        }
        let get = |var: Var| frame.get(var) as usize;
        let (batch, channels, size) = kind.input();
        let input: Vec<_> = [batch, channels].iter().chain(size).copied().map(get).collect();
        let [window, stride, padding, dilation, upsample] =
            [WINDOW, STRIDE, PADDING, DILATION, conv::UPSAMPLE].map(|vars| vars.map(get));
        Ok(match kind {
            Kind::Conv => {
                let group_channels = get(CHANNELS).checked_div(get(conv::GROUPS)).ok_or_else(no_shape)?;
                let conv = Conv::new(
                    dtype,
                    layout,
                    &input,
                    &[&[get(conv::FILTERS), group_channels][..], &window].concat(),
                );
                let conv = conv.stride(&stride).padding(&padding).dilation(&dilation).upsample(&upsample);
                let allow =
                    |conv: Conv, &algorithm: &Algorithm| match frame.get(conv::ALGORITHMS) & bit(algorithm) {
                        0 => conv.forbid(algorithm),
                        _ => conv.permit(algorithm),
                    };
                let conv = Algorithm::ALL.iter().fold(conv, allow);
                if get(Var::IS_PREPARED) == 0 { conv } else { conv.prepared() }.into()
            }
            Kind::Transform => {
                let to = *DType::ALL.get(get(transform::OUTPUT_TYPE)).ok_or_else(no_shape)?;
                let to_layout = if get(transform::TRANSPOSES) == 0 { layout } else { self.other_layout() };
                Transform::new(dtype, layout, &input).to(to, to_layout).into()
            }
            _ => {
                self.pool(&input).window(&window).stride(&stride).padding(&padding).dilation(&dilation).into()
            }
        })
    }

    /// Makes whatever is contiguous less aligned: the channels, or the lines of an image. Some convolutions are
    /// left only the implicit algorithm instead, so that a caller without a workspace gets a tuned kernel too.
    pub(super) fn misaligned(self, shape: &[i64], turn: usize) -> Option<Shape> {
        let (mut frame, (_, channels, size)) = (self.kind.frame(shape), self.kind.input());
        let vector = VECTOR_BYTES / i64::from(self.dtype.bytes());
        let levels = vector.ilog2() as usize;
        let lowered =
            |size: i64| (size >= 2 * vector).then(|| size / vector * vector - (1 << (turn % levels)));
        if self.kind == Kind::Conv && turn % 5 < 2 {
            frame.set(conv::ALGORITHMS, bit(Algorithm::Implicit));
        } else if self.layout == TensorLayout::Nhwc
            || (self.kind == Kind::Conv && (turn / levels).is_multiple_of(2))
        {
            // A convolution's weights are as aligned as its channels in either layout.
            let channels = lowered(frame.get(channels))?;
            self.kind.set_channels(&mut frame, channels);
        } else {
            let width = *size.last()?;
            frame.set(width, lowered(frame.get(width))?);
        }
        self.shape_of(&self.problem(&self.kind.shape(&frame)).ok()?).ok().filter(|changed| changed != shape)
    }

    /// The same window over another input. It may not fit.
    pub(super) fn near(self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        let (mut frame, (batch, channels, size)) = (self.kind.frame(shape), self.kind.input());
        let filters = (self.kind == Kind::Conv && frame.get(conv::GROUPS) == 1).then_some(conv::FILTERS);
        for var in [batch].iter().chain(size).copied().chain(filters) {
            frame.set(var, jittered(frame.get(var), rng));
        }
        let channels = jittered(frame.get(channels), rng);
        self.kind.set_channels(&mut frame, channels);
        self.kind.shape(&frame)
    }

    /// A layer from the middle of an image network.
    pub(super) fn ordinary(self, batch: usize) -> Shape {
        let (Self { kind, dtype, layout }, input) = (self, [batch, 128, 28, 28]);
        let problem = match kind {
            Kind::Conv => Conv::new(dtype, layout, &input, &[128, 128, 3, 3]).padding(&[1]).into(),
            Kind::Transform => Transform::new(dtype, layout, &input).to(dtype, self.other_layout()).into(),
            _ => self.pool(&input).window(&[2]).into(),
        };
        self.shape_of(&problem).unwrap_or_default()
    }
}

/// An algorithm's bit in [`conv::ALGORITHMS`].
pub(super) fn bit(algorithm: Algorithm) -> i64 {
    1 << algorithm as u32
}
