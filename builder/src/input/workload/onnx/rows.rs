//! Norms, softmax, embeddings and reductions.

use super::{
    movement,
    step::{Outcome, Step},
    tensor::{Origin, S32, S64, Tensor},
    windows,
};
use crate::input::workload::Entry;

const INNER_AXIS: &str = "along another axis than the last";

/// `None` for another operator, or if an input is not known.
pub(super) fn outcome(step: &Step) -> Option<Outcome> {
    let input = step.input(0)?;
    match step.operator() {
        "LayerNormalization" | "SkipLayerNormalization" => norm(step, input, "layer"),
        "RMSNormalization" | "SimplifiedLayerNormalization" | "SkipSimplifiedLayerNormalization" => {
            norm(step, input, "rms")
        }
        "EmbedLayerNormalization" => {
            let (table, rows) = (step.input(2)?, input.elements());
            let columns = *table.shape.last()?;
            let output = table.like([&input.shape[..], &[columns]].concat())?;
            let outcome = Outcome::of_all(vec![output, Tensor::new(S32, input.shape.get(..1)?.to_vec())?]);
            let outcome = outcome.calling(table, Entry::rows("embedding", None, rows, columns));
            Some(outcome.calling(table, Entry::rows("norm", None, rows, columns).choice("kind", "layer")))
        }
        "Softmax" => softmax(step, input),
        "LogSoftmax" => Some(Outcome::of(input.like(input.shape.clone())?)),
        "Gather"
            if input.is_constant && input.is_float() && input.rank() == 2 && step.integer("axis", 0) == 0 =>
        {
            let entry = Entry::rows("embedding", None, step.input(1)?.elements(), input.shape[1]);
            Some(Outcome::of_all(movement::outputs(step)?).calling(input, entry))
        }
        "ArgMax" | "ArgMin" => {
            let axis = input.axis(step.integer("axis", 0))?;
            let outcome = Outcome::of(Tensor::new(S64, reduced(step, input, &[axis]))?);
            Some(if step.operator() == "ArgMax" { along(outcome, "arg-max", input, axis) } else { outcome })
        }
        operator if operator.starts_with("Reduce") => reduction(step, input),
        _ => None,
    }
}

fn norm(step: &Step, input: &Tensor, kind: &'static str) -> Option<Outcome> {
    let [rows, columns] = input.matrix(input.axis(step.integer("axis", -1))?);
    let (output, statistic) = (input.like(input.shape.clone())?, input.like(vec![rows, 1])?);
    // With a skip connection, the fourth output is the sum.
    let outcome = Outcome::of_all(vec![output.clone(), statistic.clone(), statistic, output]);
    Some(outcome.calling(input, Entry::rows("norm", None, rows, columns).choice("kind", kind)))
}

/// The call of a row operation, if the axis is the last that counts.
fn along(outcome: Outcome, group: &'static str, input: &Tensor, axis: usize) -> Outcome {
    match input.matrix(axis) {
        [rows, columns] if columns == input.shape[axis] => {
            outcome.calling(input, Entry::rows(group, None, rows, columns))
        }
        _ => outcome.unusable(INNER_AXIS),
    }
}

fn softmax(step: &Step, input: &Tensor) -> Option<Outcome> {
    let origin = match input.origin {
        Origin::Scores { dim, has_mask } => Origin::Probabilities { dim, has_mask },
        _ => Origin::Other,
    };
    let outcome = Outcome::of(input.like(input.shape.clone())?.with_origin(origin));
    if step.version >= 13 {
        return Some(along(outcome, "softmax", input, input.axis(step.integer("axis", -1))?));
    }
    // It used to take all axes from this one on as one.
    let [rows, columns] = input.matrix(input.axis(step.integer("axis", 1))?);
    Some(outcome.calling(input, Entry::rows("softmax", None, rows, columns)))
}

fn reduced(step: &Step, input: &Tensor, axes: &[usize]) -> Vec<i64> {
    let size = |axis| {
        if axes.contains(&axis) {
            (step.integer("keepdims", 1) != 0).then_some(1)
        } else {
            Some(input.shape[axis])
        }
    };
    (0..input.rank()).filter_map(size).collect()
}

/// A mean over an image is a pooling, and one of squares along rows is a norm.
fn reduction(step: &Step, input: &Tensor) -> Option<Outcome> {
    let mut axes = step.axes(1, input)?;
    if axes.is_empty() && !step.flag("noop_with_empty_axes") {
        axes.extend(0..input.rank());
    }
    axes.sort_unstable();
    let value = |values: &Vec<f64>| match step.operator() {
        "ReduceProd" => Some(values.iter().product()),
        "ReduceSum" => Some(values.iter().sum()),
        "ReduceMax" => values.iter().copied().reduce(f64::max),
        "ReduceMin" => values.iter().copied().reduce(f64::min),
        _ => None,
    };
    let output = input.like(reduced(step, input, &axes))?;
    let outcome =
        Outcome::of(output.with_values(input.values.as_ref().and_then(value).map(|value| vec![value])));
    Some(match (step.operator(), input.origin) {
        ("ReduceMean", Origin::Square { is_centred }) if axes.len() == 1 && axes[0] + 1 == input.rank() => {
            let [rows, columns] = input.matrix(axes[0]);
            let kind = if is_centred { "layer" } else { "rms" };
            outcome.calling(input, Entry::rows("norm", None, rows, columns).choice("kind", kind))
        }
        ("ReduceMean", _) if input.rank() > 3 && axes.iter().copied().eq(2..input.rank()) => {
            Outcome { outputs: outcome.outputs, ..windows::global(input, "avg")? }
        }
        _ => outcome,
    })
}
