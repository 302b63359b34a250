//! Convolution and pooling.

use super::{
    step::{Outcome, Step},
    tensor::{S32, Tensor},
};
use crate::input::workload::Entry;

/// `None` for another operator, or if an input is not known.
pub(super) fn outcome(step: &Step) -> Option<Outcome> {
    let input = step.input(0).filter(|input| input.rank() > 2)?;
    match step.operator() {
        "Conv" | "FusedConv" => convolution(step, input, step.input(1)?, input.element),
        "ConvInteger" => convolution(step, input, step.input(1)?, S32),
        "QLinearConv" => convolution(step, input, step.input(3)?, input.element),
        "ConvTranspose" => transposed(step, input, step.input(1)?),
        "MaxPool" => pooling(step, input, "max"),
        "AveragePool" | "QLinearAveragePool" => pooling(step, input, "avg"),
        "LpPool" => Some(Outcome::of_all(pooling(step, input, "avg")?.outputs)),
        "GlobalLpPool" => Some(Outcome::of_all(global(input, "avg")?.outputs)),
        "GlobalMaxPool" => global(input, "max"),
        "GlobalAveragePool" | "QLinearGlobalAveragePool" => global(input, "avg"),
        _ => None,
    }
}

struct Window {
    extents: Vec<i64>,
    stride: Vec<i64>,
    dilation: Vec<i64>,
    before: Vec<i64>,
    after: Vec<i64>,
}

impl Window {
    fn read(step: &Step, input: &Tensor, extents: &[i64]) -> Option<Self> {
        let rank = Some(extents.len()).filter(|rank| rank + 2 == input.rank())?;
        let mut before = step.each("pads", 2 * rank, 0)?;
        let (stride, after) =
            (step.each("strides", rank, 1).filter(|all| !all.contains(&0))?, before.split_off(rank));
        Some(Self {
            extents: extents.to_vec(),
            stride,
            dilation: step.each("dilations", rank, 1)?,
            before,
            after,
        })
    }

    fn span(&self, axis: usize) -> i64 {
        self.dilation[axis] * (self.extents[axis] - 1) + 1
    }

    /// An odd one's larger half comes last, unless the node says otherwise.
    fn share_padding(&mut self, step: &Step, axis: usize, total: i64) {
        let total = total.max(0);
        self.before[axis] = (total + i64::from(step.text("auto_pad") == b"SAME_LOWER")) / 2;
        self.after[axis] = total - self.before[axis];
    }

    /// The output's extents. It also settles automatic padding.
    fn slide(&mut self, step: &Step, size: &[i64]) -> Option<Vec<i64>> {
        let extent = |(axis, &size): (usize, &i64)| {
            let (stride, span) = (self.stride[axis], self.span(axis));
            if step.text("auto_pad").starts_with(b"SAME") {
                self.share_padding(step, axis, (size - 1) / stride * stride + span - size);
            }
            let room = Some(size + self.before[axis] + self.after[axis] - span).filter(|&room| room >= 0)?;
            // No window starts in the padding behind the input.
            let has_partial = step.flag("ceil_mode")
                && room % stride > 0
                && (room / stride + 1) * stride < size + self.before[axis];
            Some(room / stride + 1 + i64::from(has_partial))
        };
        size.iter().enumerate().map(extent).collect()
    }

    /// `stride` is the group's default, which a profile then leaves out like the other defaults.
    fn describe(&self, entry: Entry, stride: &[i64]) -> Entry {
        let rank = self.extents.len();
        let keys = [
            ("stride", &self.stride, stride),
            ("padding", &self.before, &vec![0; rank]),
            ("padding_end", &self.after, &self.before),
            ("dilation", &self.dilation, &vec![1; rank]),
        ];
        let given = keys.into_iter().filter(|(_, numbers, default)| numbers != default);
        given.fold(entry.axes("window", &self.extents), |entry, (key, numbers, _)| entry.axes(key, numbers))
    }
}

fn image(group: &'static str, input: &Tensor, channels: i64) -> Entry {
    let entry = Entry::new(group, None).choice("layout", "nchw").size("batch", input.shape[0]);
    entry.size("channels", channels).axes("size", &input.shape[2..])
}

fn convolution(step: &Step, input: &Tensor, weight: &Tensor, element: i32) -> Option<Outcome> {
    let (&[filters, channels], extents) = weight.shape.split_first_chunk()?;
    let (mut window, groups) = (Window::read(step, input, extents)?, step.integer("group", 1));
    let output = Tensor::new(
        element,
        [vec![input.shape[0], filters], window.slide(step, &input.shape[2..])?].concat(),
    )?;
    // The input's channels may have been left open.
    let entry =
        image("conv", input, channels * groups).size("filters", filters).size_unless("groups", groups, 1);
    Some(Outcome::of(output).calling(input, window.describe(entry, &vec![1; extents.len()])))
}

fn transposed(step: &Step, input: &Tensor, weight: &Tensor) -> Option<Outcome> {
    let (&[channels, filters], extents) = weight.shape.split_first_chunk()?;
    let (mut window, groups, rank) =
        (Window::read(step, input, extents)?, step.integer("group", 1), extents.len());
    let (mut extra, mut shape) =
        (step.each("output_padding", rank, 0)?, vec![input.shape[0], filters * groups]);
    for (axis, &size) in input.shape[2..].iter().enumerate() {
        let reach = (size - 1) * window.stride[axis] + window.span(axis);
        let given = step
            .attribute("output_shape")
            .and_then(|all| all.integers.iter().nth_back(rank - 1 - axis).copied());
        let is_same = step.text("auto_pad").starts_with(b"SAME");
        if let Some(wanted) = given.or(is_same.then(|| size * window.stride[axis])) {
            let wanted = wanted.clamp(0, i32::MAX.into());
            extra[axis] = extra[axis].max(wanted - reach);
            window.share_padding(step, axis, reach + extra[axis] - wanted);
        }
        shape.push(reach + extra[axis] - window.before[axis] - window.after[axis]);
    }
    let entry = image("conv-transpose", input, channels)
        .size("filters", filters * groups)
        .size_unless("groups", groups, 1);
    let entry =
        if extra.iter().any(|&extra| extra > 0) { entry.axes("output_padding", &extra) } else { entry };
    Some(Outcome::of(input.like(shape)?).calling(input, window.describe(entry, &vec![1; rank])))
}

fn pooling(step: &Step, input: &Tensor, reduction: &'static str) -> Option<Outcome> {
    let extents = step.each("kernel_shape", input.rank() - 2, -1)?;
    let mut window = Window::read(step, input, &extents)?;
    let output = input.like([&input.shape[..2], &window.slide(step, &input.shape[2..])?].concat())?;
    let entry = image("pool", input, input.shape[1])
        .choice("reduction", reduction)
        .flag("ceil_mode", step.flag("ceil_mode"));
    Some(Outcome::of(output).calling(input, window.describe(entry, &extents)))
}

pub(super) fn global(input: &Tensor, reduction: &'static str) -> Option<Outcome> {
    let ones = vec![1; input.rank() - 2];
    let entry = image("pool", input, input.shape[1]).choice("reduction", reduction).axes("adaptive", &ones);
    Some(Outcome::of(input.like([&input.shape[..2], &ones].concat())?).calling(input, entry))
}
