//! Linear layers whose weights are quantised, have scales, or belong to experts.

use kernelpack::{DType, Gemm, Layout, Scales, TensorLayout::Nchw, format::gemm::Variant};
use pyo3::prelude::*;

use super::{
    Object,
    activation::Activator,
    output_type, requested_type,
    rows::{Rows, with_columns},
};
use crate::{
    call::{Call, Operand, Output, place},
    error::{Result, raise},
    plans::Recent,
    view::Tuple,
    weights::QuantizedWeights,
};

thread_local!(static PLANS: Recent<Gemm> = Recent::default());

/// `activation(alpha * a @ weights.T + bias + residual)`, for `a` of float16 or bfloat16. The weights stay quantised.
///
/// The weights of experts need `offsets`, as in `grouped_matmul`. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    a, weights, offsets = None, *, out = None, dtype = None, bias = None, residual = None, activation = None,
    alpha = 1.0, batch_invariant = false, stream = None,
))]
pub fn quantized_matmul<'py>(
    a: &Object<'py>,
    weights: &QuantizedWeights,
    offsets: Option<&Object>,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    activation: Option<&Object>,
    alpha: f64,
    batch_invariant: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(a.py(), stream)?;
    let (b, offsets) = (call.array("b", &weights.words)?, call.optional("offsets", offsets)?);
    let layer = Layer::new(call, a, out, bias, residual)?;
    if weights.experts.is_some() != offsets.is_some() {
        raise!(PyValueError, "`offsets` must be given for the weights of experts, and for no others");
    }
    let (quantization, groups) = (weights.quantization, weights.experts.zip(offsets.as_ref()));
    let variant = Variant::Quantized(quantization.format());
    let weights =
        Weights { variant, sizes: weights.sizes, leading: weights.sizes[1], groups, operands: &[Some(&b)] };
    layer.run(weights, dtype, activation, |gemm| {
        gemm.quantized(quantization).alpha(alpha).batch_invariant(batch_invariant).constant_weights(true)
    })
}

/// Multiplies the rows `offsets[i]:offsets[i + 1]` of `a` by `b[i]`, in one launch: the experts of a mixture.
///
/// `b` is `weight.swapaxes(1, 2)` of a contiguous `[experts, n, k]`, and `bias` is `[experts, n]`. `offsets` are int32
/// on the GPU, and the host never reads them. Rows that no expert has are not written. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    a, b, offsets, *, out = None, dtype = None, bias = None, residual = None, activation = None, alpha = 1.0,
    batch_invariant = false, constant_weights = false, stream = None,
))]
pub fn grouped_matmul<'py>(
    a: &Object<'py>,
    b: &Object,
    offsets: &Object,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    activation: Option<&Object>,
    alpha: f64,
    batch_invariant: bool,
    constant_weights: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(a.py(), stream)?;
    let (b, offsets) = (call.operand("b", b)?, call.operand("offsets", offsets)?);
    let layer = Layer::new(call, a, out, bias, residual)?;
    let [experts, k, n] = b.require_axes("experts, k, n")?;
    b.require_type(layer.a.view.dtype)?;
    if !b.view.has_strides(&[n * k, 1, k]) {
        raise!(PyValueError, "`b` has {}, but must be `weight.swapaxes(1, 2)` of a contiguous array", b.view);
    }
    let groups = Some((experts, &offsets));
    let weights =
        Weights { variant: Variant::Grouped, sizes: [n, k], leading: k, groups, operands: &[Some(&b)] };
    layer.run(weights, dtype, activation, |gemm| {
        gemm.alpha(alpha).batch_invariant(batch_invariant).constant_weights(constant_weights)
    })
}

/// `activation(alpha * (a * scale_a) @ (b * scale_b) + bias + residual)`, for int8 or 8-bit floats and float32 scales.
///
/// `b` is `weight.T` of an `[n, k]`, and `scale_b` is transposed likewise. For a matrix of `[rows, k]`, there is one
/// scale, or one for each row. With 8-bit floats there may be `[rows, k / 128]` or `[rows / 128, k / 128]`, rounded up.
///
/// The result is bfloat16, unless `dtype` is float16, float32 or, from 8-bit floats, "float8_e4m3fn". That last is
/// multiplied by `scale_c` at the end. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    a, b, scale_a, scale_b, *, out = None, dtype = None, bias = None, residual = None, activation = None, alpha = 1.0,
    scale_c = None, batch_invariant = false, constant_weights = false, fast_accumulation = false, stream = None,
))]
pub fn scaled_matmul<'py>(
    a: &Object<'py>,
    b: &Object,
    scale_a: &Object,
    scale_b: &Object,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    activation: Option<&Object>,
    alpha: f64,
    scale_c: Option<&Object>,
    batch_invariant: bool,
    constant_weights: bool,
    fast_accumulation: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(a.py(), stream)?;
    let (b, scale_c) = (call.operand("b", b)?, call.optional("scale_c", scale_c)?);
    let (scale_a, scale_b) = (call.operand("scale_a", scale_a)?, call.operand("scale_b", scale_b)?);
    let layer = Layer::new(call, a, out, bias, residual)?;
    let [k, n] = b.require_axes("k, n")?;
    b.require_type(layer.a.view.dtype)?;
    let leading = if n > 1 && k > 0 { b.view.strides[1] } else { k };
    if !b.view.has_strides(&[1, leading]) {
        raise!(PyValueError, "`b` has {}, but its columns must be contiguous, as in `weight.T`", b.view);
    }
    scale_c.iter().try_for_each(Operand::require_one_element)?;
    let rows = Rows::of(&layer.a)?;
    let scales = [kind(&scale_a, rows.outer, rows.columns, false)?, kind(&scale_b, &[n], k, true)?];
    let operands = &[Some(&b), Some(&scale_a), Some(&scale_b), scale_c.as_ref()];
    let weights = Weights { variant: Variant::Scaled, sizes: [n, k], leading, groups: None, operands };
    layer.run(weights, dtype, activation, |gemm| {
        gemm.scales(scales[0], scales[1])
            .alpha(alpha)
            .batch_invariant(batch_invariant)
            .constant_weights(constant_weights)
            .fast_accumulation(fast_accumulation)
    })
}

/// What the shape of some scales says of a matrix, whose rows have the extents `outer`.
fn kind(scales: &Operand, outer: &[usize], k: usize, is_transposed: bool) -> Result<Scales> {
    let Operand { name, view, .. } = scales;
    let mut stored = (***view).clone();
    if is_transposed {
        stored.shape.reverse();
        stored.strides.reverse();
    }
    let shape_of = |kind: Scales| match kind.shape(outer.iter().product(), k) {
        [rows, columns] if kind == Scales::Blocks => with_columns(&[rows], columns),
        [_, columns] => with_columns(outer, columns),
    };
    let several = [Scales::Rows, Scales::Groups, Scales::Blocks];
    let kind = match several.into_iter().find(|kind| stored.shape == shape_of(*kind)) {
        _ if view.elements() == 1 => Scales::Tensor,
        // With two axes of rows, this may also be the shape for blocks.
        _ if *stored.shape == *outer => Scales::Rows,
        Some(kind) => kind,
        None => {
            let [rows, groups, blocks] = several.map(|kind| {
                let mut shape = shape_of(kind);
                is_transposed.then(|| shape.reverse());
                Tuple(&shape).to_string()
            });
            let given = Tuple(&view.shape);
            raise!(
                PyValueError,
                "`{name}` has shape {given}, but must have one element, or {rows}, {groups} or {blocks}"
            );
        }
    };
    if !stored.is_contiguous() {
        let needed = if is_transposed { "the transposed view of a contiguous array" } else { "contiguous" };
        raise!(PyValueError, "`{name}` has {view}, but must be {needed}");
    }
    Ok(kind)
}

/// What tells the three apart.
struct Weights<'a> {
    variant: Variant,
    /// n and k.
    sizes: [usize; 2],
    leading: usize,
    /// Their number, and their offsets.
    groups: Option<(usize, &'a Operand<'a>)>,
    operands: &'a [Option<&'a Operand<'a>>],
}

/// What they share: rows of k become rows of n.
struct Layer<'a, 'py> {
    call: Call<'a, 'py>,
    a: Operand<'a>,
    out: Option<Output<'a, 'py>>,
    bias: Option<Operand<'a>>,
    residual: Option<Operand<'a>>,
}

impl<'a, 'py> Layer<'a, 'py> {
    fn new(
        mut call: Call<'a, 'py>,
        a: &'a Object,
        out: Option<&'a Object<'py>>,
        bias: Option<&'a Object>,
        residual: Option<&'a Object>,
    ) -> Result<Self> {
        let (a, out) = (call.operand("a", a)?, call.given_output(out)?);
        let (bias, residual) = (call.optional("bias", bias)?, call.optional("residual", residual)?);
        Ok(Self { call, a, out, bias, residual })
    }

    fn run(
        self,
        weights: Weights,
        dtype: Option<&Object>,
        activation: Option<&Object>,
        finish: impl FnOnce(Gemm) -> Gemm,
    ) -> Result<Object<'py>> {
        let (
            Self { mut call, a, out, bias, residual },
            Weights { variant, sizes: [n, k], leading, groups, operands },
        ) = (self, weights);
        let (rows, input) = (Rows::of(&a)?, a.view.dtype);
        if rows.columns != k {
            raise!(PyValueError, "`a` has shape {}, but the weights take rows of {k}", Tuple(&a.view.shape));
        }
        let output = output_type(&a, variant, requested_type(dtype, &out)?)?;
        let out = call.output(out, output, &with_columns(rows.outer, n), Nchw)?;
        let mut gemm = Gemm::new(input, rows.count, n, k)
            .layout(Layout::NT)
            .leading_dimensions(rows.leading, leading, Rows::of(&out.operand)?.leading)
            .output(output);
        if let Some((count, offsets)) = groups {
            offsets.require_dense(DType::S32, &[count + 1])?;
            gemm = gemm.grouped(count);
        }
        if let Some(bias) = &bias {
            let experts = groups.map(|(count, _)| count);
            bias.require_dense(bias.view.dtype, &with_columns(experts.as_slice(), n))?;
            gemm = gemm.bias_type(bias.view.dtype);
        }
        if let Some(residual) = &residual {
            residual.require_shape(&out.operand.view.shape)?;
            gemm = gemm.residual_leading_dimension(Rows::of(residual)?.leading);
        }
        let gemm = Activator::parse(activation)?.apply(
            finish(gemm),
            Gemm::activation,
            Gemm::clamp,
            Gemm::leaky_relu,
        );
        let own = [Some(&a), bias.as_ref(), residual.as_ref(), groups.map(|(_, offsets)| offsets)];
        call.launch(&PLANS, &gemm, &place(variant.schema(), &out.operand, &[&own, operands].concat())?)?;
        call.finish(out)
    }
}
