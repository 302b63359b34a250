//! Matrix products, and the attention that two of them may make up.

use kernelpack::Layout;

use super::{
    step::{Outcome, Step},
    tensor::{Origin, S32, Tensor, broadcast},
};
use crate::input::workload::Entry;

/// `None` for another operator, or if an input is not known.
pub(super) fn outcome(step: &Step) -> Option<Outcome> {
    let a = step.input(0)?;
    match step.operator() {
        "MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm" => product(step, a, step.input(1)?, a.element),
        "MatMulInteger" => product(step, a, step.input(1)?, S32),
        "QLinearMatMul" | "QGemm" => product(step, a, step.input(3)?, a.element),
        "DynamicQuantizeMatMul" => {
            product(step, &Tensor { element: step.input(1)?.element, ..a.clone() }, step.input(1)?, a.element)
        }
        "MatMulIntegerToFloat" => product(step, a, step.input(1)?, step.input(2)?.element),
        "MatMulNBits" => quantized(step, a),
        "Einsum" => einsum(step).map(Outcome::of),
        "LSTM" | "DynamicQuantizeLSTM" | "GRU" | "RNN" if !step.flag("layout") => {
            let [steps, batch, _] = *a.shape.as_array()?;
            let state = vec![step.input(1)?.shape.first().copied()?, batch, step.integer("hidden_size", 0)];
            Some(Outcome::of_all(vec![
                a.like([&[steps], &state[..]].concat())?,
                a.like(state.clone())?,
                a.like(state)?,
            ]))
        }
        _ => None,
    }
}

/// An operand as a batch of matrices.
struct Matrices<'a> {
    batch: &'a [i64],
    sizes: [i64; 2],
    is_transposed: bool,
}

impl<'a> Matrices<'a> {
    /// A vector is a row on the left, and a column on the right.
    fn of(tensor: &'a Tensor, transposes: bool, is_left: bool) -> Option<Self> {
        if let [length] = tensor.shape[..] {
            return Some(Self {
                batch: &[],
                sizes: if is_left { [1, length] } else { [length, 1] },
                is_transposed: false,
            });
        }
        let (batch, &[rows, columns]) = tensor.shape.split_last_chunk()?;
        let sizes = if transposes { [columns, rows] } else { [rows, columns] };
        Some(Self { batch, sizes, is_transposed: transposes != (tensor.origin == Origin::Transposed) })
    }
}

fn product(step: &Step, a: &Tensor, b: &Tensor, element: i32) -> Option<Outcome> {
    let (left, right) =
        (Matrices::of(a, step.flag("transA"), true)?, Matrices::of(b, step.flag("transB"), false)?);
    let ([m, k], [inner, n], outer) = (left.sizes, right.sizes, broadcast(left.batch, right.batch)?);
    if k != inner || step.flag("transBatchA") || step.flag("transBatchB") {
        return None;
    }
    let own = [(m, a), (n, b)].into_iter().filter(|(_, operand)| operand.rank() > 1).map(|(size, _)| size);
    let output = Tensor::new(element, outer.iter().copied().chain(own).collect())?;
    let batch: i64 = outer.iter().product();
    // With one B for all, the matrices of A are one tall one.
    let is_shared = right.batch.iter().all(|&size| size == 1) && (b.rank() <= 2 || b.is_constant);
    let layout =
        Layout::new(left.is_transposed && (!is_shared || left.batch.is_empty()), right.is_transposed);
    let entry = match is_shared {
        true => Entry::product("gemm", None, [batch * m, n, k]),
        false => Entry::product("gemm", None, [m, n, k]).size("batch", batch),
    };
    let origin = if is_shared { Origin::Other } else { Origin::Scores { dim: k, has_mask: false } };
    let outcome = Outcome::of(output.with_origin(origin)).calling(a, entry.choice("layout", layout.name()));
    Some(match a.origin {
        Origin::Probabilities { dim, has_mask } if dim == n && !is_shared => {
            let heads = if outer.len() > 1 { *outer.last()? } else { 1 };
            let entry =
                Entry::new("attention", None).size("batch", batch.checked_div(heads)?).size("queries", m);
            outcome.calling(
                a,
                entry.size_unless("keys", k, m).size("heads", heads).size("dim", dim).flag("mask", has_mask),
            )
        }
        _ => outcome,
    })
}

fn quantized(step: &Step, a: &Tensor) -> Option<Outcome> {
    let ((&k, outer), n) = (a.shape.split_last()?, step.integer("N", 0));
    let outcome = Outcome::of(a.like([outer, &[n]].concat())?);
    let entry = Entry::product("quantized-gemm", None, [outer.iter().product(), n, k]);
    Some(match step.integer("bits", 4) {
        4 => outcome.calling(a, entry.choice("format", "u4")),
        8 => outcome.calling(a, entry.choice("format", "u8")),
        _ => outcome.unusable("with weights of neither 4 nor 8 bits"),
    })
}

/// Only for an equation that names each axis of its inputs and its output.
fn einsum(step: &Step) -> Option<Tensor> {
    let equation = String::from_utf8_lossy(step.text("equation")).replace(' ', "");
    let (inputs, output) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
    let terms = inputs.split(',').zip(step.all_inputs()?);
    let sizes = Vec::from_iter(terms.flat_map(|(letters, input)| letters.chars().zip(&input.shape)));
    let size = |letter| sizes.iter().filter(|(own, _)| *own == letter).map(|(_, size)| **size).max();
    step.input(0)?.like(output.chars().take(64).map(size).collect::<Option<_>>()?)
}
