//! Operators that make, cut, join and reorder tensors.

use super::{
    step::Step,
    tensor::{F32, MAX_VALUES, Origin, S64, Tensor, U8, broadcast, place},
};

/// They move no data, so nobody expects a kernel for them.
#[rustfmt::skip]
pub(super) const VIEWS: &[&str] = &[
    "Constant", "ConstantOfShape", "Dropout", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze",
    "Transpose", "Unsqueeze",
];

/// `None` for another operator, or if an input is not known.
pub(super) fn outputs(step: &Step) -> Option<Vec<Tensor>> {
    match step.operator() {
        "Constant" => constant(step).map(|output| vec![output]),
        "Split" => split(step, step.input(0)?),
        "DynamicQuantizeLinear" => {
            let (input, scale, zero) =
                (step.input(0)?, Tensor::new(F32, Vec::new())?, Tensor::new(U8, Vec::new())?);
            Some(vec![zero.like(input.shape.clone())?, scale, zero])
        }
        "TopK" => {
            let (input, mut shape) = (step.input(0)?, step.input(0)?.shape.clone());
            let count =
                if step.is_given(1) { *step.input(1)?.integers()?.first()? } else { step.integer("k", 1) };
            shape[input.axis(step.integer("axis", -1))?] = count;
            Some(vec![input.like(shape.clone())?, Tensor::new(S64, shape)?])
        }
        _ => single(step, step.input(0)?).map(|output| vec![output]),
    }
}

fn single(step: &Step, input: &Tensor) -> Option<Tensor> {
    match step.operator() {
        "Shape" => {
            let [start, end] =
                [("start", 0), ("end", 99)].map(|(name, all)| bound(step.integer(name, all), input.rank()));
            Tensor::list(S64, input.shape.get(start..end)?.iter().map(|&size| size as f64).collect())
        }
        "Size" => Tensor::list(S64, vec![input.elements() as f64])?.viewed(Vec::new()),
        "ConstantOfShape" => {
            let stored = step.attribute("value").and_then(|value| value.tensor.as_deref());
            let value = stored.map_or(Tensor::list(F32, vec![0.0]), Tensor::of_stored)?;
            value.viewed(Vec::new())?.broadcast_to(&input.integers()?)
        }
        "Range" => range(step, input),
        "Reshape" => reshape(step, input),
        "Flatten" => input.viewed(input.matrix(bound(step.integer("axis", 1), input.rank())).into()),
        "Squeeze" => {
            let axes = step.axes(1, input)?;
            let stays =
                |&axis: &usize| if axes.is_empty() { input.shape[axis] != 1 } else { !axes.contains(&axis) };
            input.viewed((0..input.rank()).filter(stays).map(|axis| input.shape[axis]).collect())
        }
        "Unsqueeze" => {
            let (axes, mut sizes) = (step.list("axes", 1)?, input.shape.iter().copied());
            let rank = Some(input.rank() + axes.len()).filter(|&rank| rank as i64 <= MAX_VALUES)?;
            let is_new = |axis| axes.iter().any(|&given| place(given, rank) == Some(axis));
            input.viewed(
                (0..rank)
                    .map(|axis| if is_new(axis) { Some(1) } else { sizes.next() })
                    .collect::<Option<_>>()?,
            )
        }
        "Transpose" => transpose(step, input),
        "Expand" => input.broadcast_to(&broadcast(&input.shape, &step.input(1)?.integers()?)?),
        "Tile" => {
            let repeats = step.input(1)?.integers().filter(|repeats| repeats.len() == input.rank())?;
            let shape = input.shape.iter().zip(repeats).map(|(size, repeats)| size.saturating_mul(repeats));
            input.picked(shape.collect(), |index| {
                Some(index.iter().zip(&input.shape).map(|(at, size)| at % size).collect())
            })
        }
        "Concat" => concat(step, &step.all_inputs()?),
        "QLinearConcat" => concat(step, &Vec::from_iter(step.all_inputs()?.into_iter().skip(2).step_by(3))),
        "Slice" => slice(step, input),
        "Gather" => gather(step, input),
        "GatherElements" => input.like(step.input(1)?.shape.clone()),
        "GatherND" => {
            let (&depth, outer) = step.input(1)?.shape.split_last()?;
            input.like(
                [outer, input.shape.get(usize::try_from(depth + step.integer("batch_dims", 0)).ok()?..)?]
                    .concat(),
            )
        }
        "Pad" => pad(step, input),
        "Resize" | "Upsample" => resize(step, input),
        "DepthToSpace" | "SpaceToDepth" => {
            let ([n, c, h, w], block) = (*input.shape.as_array()?, step.integer("blocksize", 1).max(1));
            match step.operator() {
                "DepthToSpace" => input.like(vec![n, c / block / block, h * block, w * block]),
                _ => input.like(vec![n, c.saturating_mul(block * block), h / block, w / block]),
            }
        }
        "RoiAlign" => {
            let [height, width] = ["output_height", "output_width"].map(|name| step.integer(name, 1));
            input.like(vec![*step.input(1)?.shape.first()?, *input.shape.get(1)?, height, width])
        }
        "OneHot" => {
            let mut shape = input.shape.clone();
            shape.insert(
                place(step.integer("axis", -1), input.rank() + 1)?,
                step.input(1)?.integers()?.pop()?,
            );
            step.input(2)?.like(shape)
        }
        "STFT" => stft(step, input),
        "GridSample" => {
            input.like([input.shape.get(..2)?, step.input(1)?.shape.split_last()?.1.get(1..)?].concat())
        }
        _ => None,
    }
}

/// An end of a range of axes, which may count from the back.
fn bound(axis: i64, rank: usize) -> usize {
    (if axis < 0 { axis + rank as i64 } else { axis }).clamp(0, rank as i64) as usize
}

fn constant(step: &Step) -> Option<Tensor> {
    let &(name, value) = step.attributes.first()?;
    match name {
        "value" => Tensor::of_stored(value.tensor.as_deref()?),
        "value_int" => Tensor::list(S64, vec![value.integer as f64])?.viewed(Vec::new()),
        "value_float" => Tensor::list(F32, vec![value.float.into()])?.viewed(Vec::new()),
        "value_ints" => Tensor::list(S64, value.integers.iter().map(|&one| one as f64).collect()),
        "value_floats" => Tensor::list(F32, value.floats.iter().map(|&one| one.into()).collect()),
        _ => None,
    }
}

fn range(step: &Step, first: &Tensor) -> Option<Tensor> {
    let value = |place| step.input(place)?.values.as_ref()?.first().copied();
    let (start, end, stride) = (value(0)?, value(1)?, value(2)?);
    let length = ((end - start) / stride).ceil().max(0.0) as i64;
    let values = (length <= MAX_VALUES).then(|| (0..length).map(|at| start + at as f64 * stride).collect());
    Some(first.like(vec![length])?.with_values(values))
}

/// A size of 0 is the input's, and one of -1 is what is left.
fn reshape(step: &Step, input: &Tensor) -> Option<Tensor> {
    let mut shape = step.list("shape", 1)?;
    for (axis, size) in
        shape.iter_mut().enumerate().filter(|(_, size)| **size == 0 && !step.flag("allowzero"))
    {
        *size = *input.shape.get(axis)?;
    }
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        shape[open] = 1;
        shape[open] = input.elements().checked_div(input.like(shape.clone())?.elements())?;
    }
    input.viewed(shape)
}

fn transpose(step: &Step, input: &Tensor) -> Option<Tensor> {
    let order = match step.attribute("perm") {
        Some(order) => order.integers.iter().map(|&axis| input.axis(axis)).collect::<Option<Vec<_>>>()?,
        None => (0..input.rank()).rev().collect(),
    };
    let source = |index: &[i64]| {
        (0..input.rank()).map(|axis| Some(index[order.iter().position(|&own| own == axis)?])).collect()
    };
    let output = input.picked(order.iter().map(|&axis| input.shape[axis]).collect(), source)?;
    let innermost = input.rank().checked_sub(if input.origin == Origin::Transposed { 2 } else { 1 });
    let is_transposed = order.iter().nth_back(1).copied() == innermost && output.rank() > 1;
    Some(output.with_origin(if is_transposed { Origin::Transposed } else { Origin::Other }))
}

fn concat(step: &Step, inputs: &[&Tensor]) -> Option<Tensor> {
    let first = inputs.iter().find(|input| input.elements() > 0).or(inputs.first())?;
    let (axis, mut shape) = (first.axis(step.integer("axis", 1))?, first.shape.clone());
    shape[axis] = inputs.iter().filter_map(|input| input.shape.get(axis)).sum();
    let values: Option<Vec<_>> = inputs.iter().map(|input| input.values.as_deref()).collect();
    let is_appended = first.matrix(axis)[0] == 1;
    Some(first.like(shape)?.with_values(values.filter(|_| is_appended).map(|values| values.concat())))
}

fn split(step: &Step, input: &Tensor) -> Option<Vec<Tensor>> {
    let (axis, mut lengths) = (input.axis(step.integer("axis", 0))?, step.list("split", 1)?);
    if lengths.is_empty() {
        let (whole, parts) = (input.shape[axis], step.node.outputs.len() as i64);
        let length = (whole + parts - 1).checked_div(parts)?;
        lengths = (0..parts).map(|part| length.min(whole - part * length)).collect();
    }
    let mut start = 0;
    let part = |length: i64| {
        let mut shape = input.shape.clone();
        shape[axis] = length;
        let part = input.picked(shape, |index| {
            let mut index = index.to_vec();
            index[axis] += start;
            Some(index)
        })?;
        start += length;
        Some(part)
    };
    lengths.into_iter().map(part).collect()
}

fn slice(step: &Step, input: &Tensor) -> Option<Tensor> {
    let (starts, ends, axes, strides) =
        (step.list("starts", 1)?, step.list("ends", 2)?, step.axes(3, input)?, step.list("steps", 4)?);
    let (mut shape, mut walks) = (input.shape.clone(), vec![(0, 1); input.rank()]);
    for (at, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
        let axis = axes.get(at).copied().unwrap_or(at);
        let (size, stride) = (*input.shape.get(axis)?, strides.get(at).copied().unwrap_or(1));
        let (stride, last) = (stride.clamp(-size - 1, size + 1), size - i64::from(stride < 0));
        let [start, end] = [start, end].map(|index| if index < 0 { index + size } else { index });
        let (start, end) = (start.max(0).min(last), end.max(last - size).min(last));
        shape[axis] = (end - start + stride - stride.signum()).checked_div(stride)?.clamp(0, size);
        walks[axis] = (start, stride);
    }
    input.picked(shape, |index| {
        Some(index.iter().zip(&walks).map(|(at, (start, stride))| start + at * stride).collect())
    })
}

fn gather(step: &Step, input: &Tensor) -> Option<Tensor> {
    let (axis, indices) = (input.axis(step.integer("axis", 0))?, step.input(1)?);
    let (shape, chosen) =
        ([&input.shape[..axis], &indices.shape, &input.shape[axis + 1..]].concat(), indices.integers());
    input.picked(shape, |index| {
        let (own, after) = index[axis..].split_at(indices.rank());
        let flat = own.iter().zip(&indices.shape).fold(0, |flat, (at, size)| flat * size + at);
        let at = place(*chosen.as_ref()?.get(flat as usize)?, input.shape[axis] as usize)?;
        Some([&index[..axis], &[at as i64], after].concat())
    })
}

fn pad(step: &Step, input: &Tensor) -> Option<Tensor> {
    let (pads, axes, mut shape) = (step.list("pads", 1)?, step.axes(3, input)?, input.shape.clone());
    let (before, after) = pads.split_at(pads.len() / 2);
    for (at, (&before, &after)) in before.iter().zip(after).enumerate() {
        let size = shape.get_mut(axes.get(at).copied().unwrap_or(at))?;
        *size = size.saturating_add(before).saturating_add(after);
    }
    input.like(shape)
}

fn stft(step: &Step, signal: &Tensor) -> Option<Tensor> {
    let number = |place| step.input(place)?.integers()?.pop().filter(|&number| number > 0);
    let (&[batch, samples], frame) =
        (signal.shape.first_chunk()?, number(3).or(step.input(2).map(Tensor::elements))?);
    let bins = if step.integer("onesided", 1) == 0 { frame } else { frame / 2 + 1 };
    signal.like(vec![batch, (samples - frame) / number(1)? + 1, bins, 2])
}

/// The last input has the new sizes, or else the scales.
fn resize(step: &Step, input: &Tensor) -> Option<Tensor> {
    let has_sizes = step.is_given(3) && step.input(3)?.elements() > 0;
    let numbers = match step.attribute("scales") {
        Some(scales) => scales.floats.iter().map(|&scale| scale.into()).collect(),
        None => step.input(if has_sizes { 3 } else { step.inputs.len().min(3) - 1 })?.values.clone()?,
    };
    let (axes, mut shape) = (step.axes(usize::MAX, input)?, input.shape.clone());
    for (at, number) in numbers.into_iter().enumerate() {
        let size = shape.get_mut(axes.get(at).copied().unwrap_or(at))?;
        // A scale such as 1/300 is rounded to f32.
        *size = if has_sizes { number as i64 } else { (*size as f32 * number as f32) as i64 };
    }
    input.like(shape)
}
