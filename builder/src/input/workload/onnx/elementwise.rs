//! Operators that work on each element alone. They keep shapes, and models compute shapes with them.

use super::{
    step::Step,
    tensor::{BOOL, F32, Origin, Tensor, U8, broadcast, is_float},
};

/// Their first output has the shape and the type of their first input.
#[rustfmt::skip]
const SHAPE_KEEPING: &[&str] = &[
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BatchNormalization", "Bernoulli", "BiasAdd", "BiasGelu", "Celu",
    "Clip", "Cos", "Cosh", "CumSum", "Elu", "Erf", "Exp", "FastGelu", "Gelu", "GroupNorm", "GroupNormalization",
    "HardSigmoid", "HardSwish", "Hardmax", "InstanceNormalization", "LRN", "LeakyRelu", "Log", "LpNormalization",
    "MeanVarianceNormalization", "Mish", "PRelu", "QLinearLeakyRelu", "QLinearSigmoid", "QuickGelu", "RandomNormalLike",
    "RandomUniformLike", "Relu", "Scatter", "ScatterElements", "ScatterND", "Selu", "Shrink", "Sigmoid", "Sign", "Sin",
    "Sinh", "Softplus", "Softsign", "Swish", "Tan", "Tanh", "TensorScatter", "ThresholdedRelu", "Trilu",
];

/// `None` for another operator, or if an input is not known.
pub(super) fn output(step: &Step) -> Option<Tensor> {
    let first = step.input(0)?;
    let retyped = |element| Tensor::new(element, first.shape.clone());
    let mapped = |map: fn(f64) -> f64| Some(retyped(first.element)?.with_values(map_values(first, map)));
    match step.operator() {
        "Identity" | "Dropout" => Some(first.clone()),
        "Cast" => Some(cast(first, step.integer("to", 0) as i32)),
        "CastLike" => Some(cast(first, step.input(1)?.element)),
        "QuantizeLinear" => retyped(step.input(2).map_or(U8, |zero| zero.element)),
        "DequantizeLinear" => retyped(step.input(1).map_or(F32, |scale| scale.element)),
        "IsNaN" | "IsInf" => retyped(BOOL),
        "QLinearAdd" | "QLinearMul" => first.like(broadcast(&first.shape, &step.input(3)?.shape)?),
        "BitShift" | "BitwiseAnd" | "BitwiseNot" | "BitwiseOr" | "BitwiseXor" => {
            first.like(broadcast(&first.shape, &(*step.inputs.last()?)?.shape)?)
        }
        "Neg" => mapped(|x| -x),
        "Abs" => mapped(f64::abs),
        "Floor" => mapped(f64::floor),
        "Ceil" => mapped(f64::ceil),
        "Round" => mapped(f64::round_ties_even),
        "Sqrt" => mapped(f64::sqrt),
        "Reciprocal" => mapped(f64::recip),
        "Not" => mapped(|x| (x == 0.0).into()),
        operator if SHAPE_KEEPING.contains(&operator) => retyped(first.element),
        _ => combined(step),
    }
}

fn map_values(tensor: &Tensor, map: fn(f64) -> f64) -> Option<Vec<f64>> {
    Some(tensor.values.as_ref()?.iter().copied().map(map).collect())
}

fn cast(tensor: &Tensor, element: i32) -> Tensor {
    let map: fn(f64) -> f64 = match element {
        BOOL => |x| (x != 0.0).into(),
        _ if is_float(element) => |x| x,
        _ => f64::trunc,
    };
    Tensor { element, values: map_values(tensor, map), ..tensor.clone() }
}

/// The operators whose inputs are broadcast against each other.
fn combined(step: &Step) -> Option<Tensor> {
    let inputs = step.all_inputs()?;
    let (first, last) = (*inputs.first()?, *inputs.last()?);
    let (element, compute): (i32, fn(&[f64]) -> f64) = match (step.operator(), inputs.len()) {
        ("Add" | "Sum", _) => (first.element, |x| x.iter().sum()),
        ("Mean", _) => (first.element, |x| x.iter().sum::<f64>() / x.len() as f64),
        ("Mul" | "And", _) => (first.element, |x| x.iter().product()),
        ("Min", _) => (first.element, |x| x.iter().copied().fold(f64::INFINITY, f64::min)),
        ("Max" | "Or", _) => (first.element, |x| x.iter().copied().fold(f64::NEG_INFINITY, f64::max)),
        ("Sub", 2) => (first.element, |x| x[0] - x[1]),
        ("Div", 2) => (first.element, |x| x[0] / x[1]),
        ("Mod", 2) => (first.element, |x| x[0] - x[1] * (x[0] / x[1]).floor()),
        ("Pow", 2) => (first.element, |x| libm::pow(x[0], x[1])),
        ("Equal", 2) => (BOOL, |x| (x[0] == x[1]).into()),
        ("Xor", 2) => (BOOL, |x| (x[0] != x[1]).into()),
        ("Less", 2) => (BOOL, |x| (x[0] < x[1]).into()),
        ("LessOrEqual", 2) => (BOOL, |x| (x[0] <= x[1]).into()),
        ("Greater", 2) => (BOOL, |x| (x[0] > x[1]).into()),
        ("GreaterOrEqual", 2) => (BOOL, |x| (x[0] >= x[1]).into()),
        ("Where", 3) => (last.element, |x| if x[0] != 0.0 { x[1] } else { x[2] }),
        _ => return None,
    };
    // Before version 7, the second input could line up with any axis of the first.
    let shape = match step.flag("broadcast") {
        true => first.shape.clone(),
        false => inputs.iter().try_fold(Vec::new(), |shape, input| broadcast(&shape, &input.shape))?,
    };
    let operands: Option<Vec<_>> = inputs.iter().map(|input| input.broadcast_to(&shape)?.values).collect();
    let values = operands.map(|operands| {
        let at = |index| compute(&Vec::from_iter(operands.iter().map(|values| values[index])));
        (0..operands[0].len()).map(at).collect()
    });
    let output = Tensor::new(element, shape)?.with_values(values);
    Some(cast(&output, element).with_origin(origin(step, &inputs, &output)))
}

fn origin(step: &Step, inputs: &[&Tensor], output: &Tensor) -> Origin {
    let whole = || inputs.iter().filter(|input| input.shape == output.shape).map(|input| input.origin);
    let is_square = step.operator() == "Pow"
        || step.operator() == "Mul" && step.node.inputs.first() == step.node.inputs.last();
    match (step.operator(), whole().find(|origin| *origin != Origin::Other)) {
        ("Add" | "Where", Some(Origin::Scores { dim, .. })) => Origin::Scores { dim, has_mask: true },
        (_, origin) if is_square => Origin::Square { is_centred: origin == Some(Origin::Difference) },
        (_, Some(origin @ (Origin::Scores { .. } | Origin::Probabilities { .. }))) => origin,
        ("Mul" | "Div", Some(Origin::Transposed)) => Origin::Transposed,
        ("Sub", _) => Origin::Difference,
        _ => Origin::Other,
    }
}
