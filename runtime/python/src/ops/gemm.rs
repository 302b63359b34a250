//! Matrix products.

use kernelpack::{
    Activation, DType, Gemm, Layout, TensorLayout,
    format::gemm::{GATED_SCHEMA, SCHEMA},
};
use pyo3::prelude::*;

use super::{Object, activation::Activator, product_type, requested_type, require_float};
use crate::{
    call::{Call, Operand, place},
    error::{Result, raise},
    plans::Recent,
    view::{Axes, Tuple, View},
};

thread_local!(static PLANS: Recent<Gemm> = Recent::default());

/// `activation(alpha * a @ b + beta * out + bias + row_bias + residual)`, with the shapes of `numpy.matmul`.
///
/// `a` and `b` may be transposed views, and rows may have gaps. `bias` has a value for each column, and `row_bias`
/// one for each row. `scale_a` and `scale_b` are factors on the GPU, of one float32 each. `dtype` is the result's.
/// `tf32` permits float32 inputs to be rounded to 10 bits of fraction, on GPUs that are faster so.
///
/// `activation` is "relu", "relu6", "elu", "sigmoid", "silu", "hard-swish", "gelu" (the tanh form), "gelu-erf",
/// `("clamp", least, most)` or `("leaky-relu", slope)`.
#[pyfunction]
#[pyo3(signature = (
    a, b, *, out = None, dtype = None, bias = None, row_bias = None, residual = None, activation = None,
    alpha = 1.0, beta = 0.0, scale_a = None, scale_b = None, tf32 = false, batch_invariant = false,
    constant_weights = false, fast_accumulation = false, stream = None,
))]
pub fn matmul<'py>(
    a: &Object<'py>,
    b: &Object,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    bias: Option<&Object>,
    row_bias: Option<&Object>,
    residual: Option<&Object>,
    activation: Option<&Object>,
    alpha: f64,
    beta: f64,
    scale_a: Option<&Object>,
    scale_b: Option<&Object>,
    tf32: bool,
    batch_invariant: bool,
    constant_weights: bool,
    fast_accumulation: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(a.py(), stream)?;
    let (a, b, out) = (call.operand("a", a)?, call.operand("b", b)?, call.given_output(out)?);
    let (bias, row_bias) = (call.optional("bias", bias)?, call.optional("row_bias", row_bias)?);
    let (scale_a, scale_b) = (call.optional("scale_a", scale_a)?, call.optional("scale_b", scale_b)?);
    let residual = call.optional("residual", residual)?;
    if beta != 0.0 && out.is_none() {
        raise!(PyValueError, "`beta` scales the old values of `out`, which was not given");
    }

    let (output_type, shapes) = (product_type(&a, &b, requested_type(dtype, &out)?)?, Shapes::of(&a, &b)?);
    bias.iter().try_for_each(|bias| bias.require_vector(shapes.n))?;
    row_bias.iter().try_for_each(|bias| bias.require_vector(shapes.m))?;
    scale_a.iter().chain(&scale_b).try_for_each(Operand::require_one_element)?;
    let out = call.output(out, output_type, &shapes.result(), TensorLayout::Nchw)?;

    let mut product = Product::new(&shapes, &a, &b, &out.operand, residual.as_ref())?;
    if row_bias.is_none() {
        product.stack_batch();
    }
    let mut problem = product
        .problem(call.math_type(a.view.dtype, tf32)?)
        .output(output_type)
        .alpha(alpha)
        .beta(beta)
        .batch_invariant(batch_invariant)
        .constant_weights(constant_weights)
        .fast_accumulation(fast_accumulation);
    problem = Activator::parse(activation)?.apply(problem, Gemm::activation, Gemm::clamp, Gemm::leaky_relu);
    if let Some(bias) = bias.as_ref().or(row_bias.as_ref()) {
        problem = problem.bias_type(bias.view.dtype);
    }
    let [bias, row_bias, residual, scale_a, scale_b] =
        [&bias, &row_bias, &residual, &scale_a, &scale_b].map(Option::as_ref);
    let inputs = [Some(&a), Some(&b), bias, row_bias, residual, scale_a, scale_b];
    call.launch(&PLANS, &problem, &place(&SCHEMA, &out.operand, &inputs)?)?;
    call.finish(out)
}

/// `a @ b`.
#[rustfmt::skip]
pub fn plain_matmul<'py>(a: &Object<'py>, b: &Object) -> Result<Object<'py>> {
    matmul(a, b, None, None, None, None, None, None, 1.0, 0.0, None, None, false, false, false, false, None)
}

/// `activation(y[..., 0::2]) * y[..., 1::2]` of `y = alpha * a @ b + bias`, which is never stored: SwiGLU with the
/// default, "silu", and GeGLU with either GELU.
///
/// `b` is the transposed view of a `[2 n, k]` weight, in which the rows of the gate and of the up projection alternate:
/// `numpy.stack([gate, up], 1).reshape(-1, k)`. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    a, b, *, out = None, bias = None, activation = None, alpha = 1.0, tf32 = false, batch_invariant = false,
    constant_weights = false, stream = None,
))]
pub fn gated_matmul<'py>(
    a: &Object<'py>,
    b: &Object,
    out: Option<&Object<'py>>,
    bias: Option<&Object>,
    activation: Option<&Object>,
    alpha: f64,
    tf32: bool,
    batch_invariant: bool,
    constant_weights: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(a.py(), stream)?;
    let (a, b, out) = (call.operand("a", a)?, call.operand("b", b)?, call.given_output(out)?);
    let (bias, dtype, both) = (call.optional("bias", bias)?, require_float(&a)?, Shapes::of(&a, &b)?);
    if !both.n.is_multiple_of(2) {
        raise!(PyValueError, "`b` has {} columns, but must have pairs of them", both.n);
    }
    bias.iter().try_for_each(|bias| bias.require_vector(both.n))?;
    let shapes = Shapes { n: both.n / 2, is_gated: true, ..both };
    let out = call.output(out, dtype, &shapes.result(), TensorLayout::Nchw)?;

    let mut product = Product::new(&shapes, &a, &b, &out.operand, None)?;
    if product.a.is_transposed || !product.b.is_transposed {
        raise!(
            PyValueError,
            "the rows of `a` and the columns of `b` must be contiguous, as in `x` and `weight.T`"
        );
    }
    product.stack_batch();
    let mut problem = product
        .problem(call.math_type(dtype, tf32)?)
        .gated(Activation::Silu)
        .alpha(alpha)
        .batch_invariant(batch_invariant)
        .constant_weights(constant_weights);
    if activation.is_some() {
        problem =
            Activator::parse(activation)?.apply(problem, Gemm::activation, Gemm::clamp, Gemm::leaky_relu);
    }
    let problem = bias.as_ref().map_or(problem, |bias| problem.bias_type(bias.view.dtype));
    call.launch(
        &PLANS,
        &problem,
        &place(&GATED_SCHEMA, &out.operand, &[Some(&a), Some(&b), bias.as_ref()])?,
    )?;
    call.finish(out)
}

/// The sizes of a product, by numpy's rules.
struct Shapes {
    batch: Axes,
    m: usize,
    n: usize,
    k: usize,
    /// A vector is a matrix of one row on the left, and of one column on the right. The result lacks that axis.
    has_rows: bool,
    has_columns: bool,
    /// Whether B has two columns for each of the result.
    is_gated: bool,
}

impl Shapes {
    fn of(a: &Operand, b: &Operand) -> Result<Self> {
        let (a, b) = (&a.view.shape[..], &b.view.shape[..]);
        let sizes = || {
            let (a_batch, m, k) = match *a {
                [ref batch @ .., m, k] => (batch, m, k),
                _ => (&[][..], 1, *a.first()?),
            };
            let (b_batch, inner, n) = match *b {
                [ref batch @ .., k, n] => (batch, k, n),
                _ => (&[][..], *b.first()?, 1),
            };
            let batch = broadcast(a_batch, b_batch).filter(|_| inner == k)?;
            Some(Self { batch, m, n, k, has_rows: a.len() > 1, has_columns: b.len() > 1, is_gated: false })
        };
        match sizes() {
            Some(shapes) => Ok(shapes),
            None => raise!(PyValueError, "shapes {} and {} cannot be multiplied", Tuple(a), Tuple(b)),
        }
    }

    fn result(&self) -> Axes {
        let mut shape = Axes::from_slice(&self.batch);
        if self.has_rows {
            shape.push(self.m);
        }
        if self.has_columns {
            shape.push(self.n);
        }
        shape
    }
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Axes> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Axes::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match *extent {
            1 => *extent = other,
            same if same == other || other == 1 => {}
            _ => return None,
        }
    }
    Some(shape)
}

/// How a batch of matrices is stored, in elements.
#[derive(Clone, Copy)]
struct Matrices {
    is_transposed: bool,
    leading: usize,
    batch_stride: usize,
}

impl Matrices {
    /// `extents` are the rows and the columns, or `None` for an axis that the array lacks. `transpositions` are
    /// those that would do, the better first.
    fn of(
        operand: &Operand,
        batch: &[usize],
        extents: [Option<usize>; 2],
        transpositions: &[bool],
    ) -> Result<Self> {
        let (name, view @ View { shape, strides, .. }) = (operand.name, &**operand.view);
        let mut axes = shape.iter().copied().zip(strides.iter().copied()).rev();
        let mut next =
            |extent: Option<usize>| extent.map_or(Some((1, 0)), |n| axes.next().filter(|axis| axis.0 == n));
        let (columns, rows) = (next(extents[1]), next(extents[0]));
        let own_batch = &shape[..axes.len()];
        let fits = own_batch.is_empty() || broadcast(own_batch, batch).is_some_and(|both| *both == *batch);
        let Some((rows, columns)) = rows.zip(columns).filter(|_| fits) else {
            let needed = Vec::from_iter(batch.iter().copied().chain(extents.into_iter().flatten()));
            raise!(PyValueError, "`{name}` has shape {}, but must have {}", Tuple(shape), Tuple(&needed));
        };

        let Some(batch_stride) = (if view.span == 0 { Some(0) } else { one_stride(batch, axes) }) else {
            raise!(
                PyValueError,
                "`{name}` has {view}, but its matrices must be evenly spaced over the batch {}; \
                 expand it to that, and make it contiguous",
                Tuple(batch)
            );
        };
        for &is_transposed in transpositions {
            let ((count, leading), (length, step)) =
                if is_transposed { (columns, rows) } else { (rows, columns) };
            let leading = if count == 1 || view.span == 0 { length } else { leading };
            if (step == 1 || length == 1 || view.span == 0) && leading >= length {
                return Ok(Self { is_transposed, leading, batch_stride });
            }
        }
        let lines = if transpositions.len() > 1 { "rows or columns" } else { "rows" };
        raise!(
            PyValueError,
            "`{name}` has {view}, but its {lines} must be contiguous and apart; make it contiguous"
        )
    }

    /// As one matrix of all the batch's rows, if those are evenly spaced.
    fn stacked(self, rows: usize, columns: usize) -> Option<Self> {
        let leading = if rows == 1 { self.batch_stride } else { self.leading };
        let is_even =
            Some(self.batch_stride) == rows.checked_mul(leading) && (columns..1 << 31).contains(&leading);
        (is_even && !self.is_transposed).then_some(Self { leading, ..self })
    }
}

/// The one stride that steps through a batch. `axes` are an array's extents and strides, the innermost first.
fn one_stride(batch: &[usize], mut axes: impl Iterator<Item = (usize, usize)>) -> Option<usize> {
    let (mut innermost, mut count) = (None, 1_usize);
    for &extent in batch.iter().rev() {
        let stride = axes.next().filter(|axis| axis.0 == extent).map_or(0, |axis| axis.1);
        if extent > 1 && innermost.get_or_insert(stride).checked_mul(count) != Some(stride) {
            return None;
        }
        count = count.saturating_mul(extent);
    }
    Some(innermost.unwrap_or(0))
}

/// A product, as BLAS would be told of it.
struct Product {
    sizes: [usize; 3],
    batch: usize,
    a: Matrices,
    b: Matrices,
    c: Matrices,
    residual: Option<Matrices>,
}

impl Product {
    fn new(
        shapes: &Shapes,
        a: &Operand,
        b: &Operand,
        c: &Operand,
        residual: Option<&Operand>,
    ) -> Result<Self> {
        let Shapes { ref batch, m, n, k, has_rows, has_columns, is_gated } = *shapes;
        let (rows, columns) = (has_rows.then_some(m), has_columns.then_some(n));
        let like_result = |operand| Matrices::of(operand, batch, [rows, columns], &[false]);
        Ok(Self {
            sizes: [m, n, k],
            batch: batch.iter().product(),
            // A vector fits either way, and packs are best tuned for the layout of a linear layer.
            a: Matrices::of(a, batch, [rows, Some(k)], &[false, true])?,
            b: Matrices::of(
                b,
                batch,
                [Some(k), columns.map(|n| if is_gated { 2 * n } else { n })],
                &[true, false],
            )?,
            c: like_result(c)?,
            residual: residual.map(like_result).transpose()?,
        })
    }

    /// Makes one tall product of a batch that shares B, which fills its tiles better.
    fn stack_batch(&mut self) {
        let Self { sizes: [m, n, k], batch, a, b, c, residual } = *self;
        let rows = m.saturating_mul(batch);
        if batch > 1
            && b.batch_stride == 0
            && rows < 1 << 31
            && let (Some(a), Some(c)) = (a.stacked(m, k), c.stacked(m, n))
            && let Some(residual) = residual.map_or(Some(None), |one| one.stacked(m, n).map(Some))
        {
            *self = Self { sizes: [rows, n, k], batch: 1, a, b, c, residual };
        }
    }

    fn problem(&self, dtype: DType) -> Gemm {
        let Self { sizes: [m, n, k], batch, a, b, c, residual } = *self;
        let problem = Gemm::new(dtype, m, n, k)
            .layout(Layout::new(a.is_transposed, b.is_transposed))
            .leading_dimensions(a.leading, b.leading, c.leading)
            .batch(batch)
            .batch_strides(a.batch_stride, b.batch_stride, c.batch_stride);
        residual.map_or(problem, |one| {
            problem.residual_leading_dimension(one.leading).residual_batch_stride(one.batch_stride)
        })
    }
}
