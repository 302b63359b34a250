//! Convolutions and their transposes, and weights that keep what is computed from them.

use std::sync::Mutex;

use kernelpack::{
    Buffer, Conv, DType, TensorLayout,
    cuda::RawOperands,
    format::{
        Schema,
        conv::{SCHEMA, TRANSPOSED_SCHEMA},
        operands,
    },
};
use pyo3::prelude::*;

use super::{
    Object,
    activation::Activator,
    image::{Geometry, channels_of_whole, common_layout, require_image},
    product_type, requested_type,
};
use crate::{
    call::{Call, Operand, place},
    device::Queue,
    error::{Result, raise},
    memory::{Memory, lock},
    packs::Packs,
    plans::{self, Buffers, Planned, Recent},
    view::View,
};

thread_local!(static PLANS: Recent<Conv> = Recent::default());

/// `activation(alpha * conv(input, weight) + bias + residual)`, in one to three dimensions, with PyTorch's meaning.
///
/// Shapes are `[N, C, ...]` and `[K, C / groups, ...]`. The arrays are all contiguous or all channels-last, which is
/// faster. `out` may be a slice of a larger array's channels. `upsample` repeats each input pixel first. With
/// `padding_end`, `padding` is only for the start. From int8 to int8, `scale_b` may have a value for each filter.
/// `weight` may come from `prepare`. `algorithm` forces one. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    input, weight, *, out = None, dtype = None, bias = None, residual = None, activation = None,
    stride = Geometry::all(1), padding = Geometry::all(0), padding_end = None, dilation = Geometry::all(1), groups = 1,
    upsample = Geometry::all(1), alpha = 1.0, scale_a = None, scale_b = None, tf32 = false, algorithm = None,
    stream = None,
))]
pub fn conv<'py>(
    input: &Object<'py>,
    weight: &Object<'py>,
    out: Option<&Object<'py>>,
    dtype: Option<&Object<'py>>,
    bias: Option<&Object<'py>>,
    residual: Option<&Object<'py>>,
    activation: Option<&Object>,
    stride: Geometry,
    padding: Geometry,
    padding_end: Option<Geometry>,
    dilation: Geometry,
    groups: usize,
    upsample: Geometry,
    alpha: f64,
    scale_a: Option<&Object<'py>>,
    scale_b: Option<&Object<'py>>,
    tf32: bool,
    algorithm: Option<&str>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let arrays = Arrays { input, weight, out, dtype, bias, residual, scale_a, scale_b };
    convolve(&SCHEMA, arrays, activation, tf32, stream, |dtype, layout, input, weight| {
        let (channels, each) = (input[1], weight[1]);
        if each.checked_mul(groups) != Some(channels) {
            raise!(
                PyValueError,
                "`input` has {channels} channels, but `weight` takes {each} in each of {groups} groups"
            );
        }
        let problem = Conv::new(dtype, layout, input, weight).upsample(&upsample.0).alpha(alpha);
        let problem = with_geometry(problem, [stride, padding, dilation], padding_end);
        Ok(algorithm.map(str::parse).transpose()?.map_or(problem, |algorithm| problem.force(algorithm)))
    })
}

/// A transposed convolution, in one to three dimensions, with PyTorch's meaning.
///
/// Shapes are `[N, C, ...]` and `[C, K / groups, ...]`. The padding is cut off the output, and `output_padding` is
/// added to its end. The rest is as in `conv`.
#[pyfunction]
#[pyo3(signature = (
    input, weight, *, out = None, dtype = None, bias = None, residual = None, activation = None,
    stride = Geometry::all(1), padding = Geometry::all(0), padding_end = None, dilation = Geometry::all(1), groups = 1,
    output_padding = Geometry::all(0), alpha = 1.0, scale_a = None, scale_b = None, tf32 = false, stream = None,
))]
pub fn conv_transpose<'py>(
    input: &Object<'py>,
    weight: &Object<'py>,
    out: Option<&Object<'py>>,
    dtype: Option<&Object<'py>>,
    bias: Option<&Object<'py>>,
    residual: Option<&Object<'py>>,
    activation: Option<&Object>,
    stride: Geometry,
    padding: Geometry,
    padding_end: Option<Geometry>,
    dilation: Geometry,
    groups: usize,
    output_padding: Geometry,
    alpha: f64,
    scale_a: Option<&Object<'py>>,
    scale_b: Option<&Object<'py>>,
    tf32: bool,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let arrays = Arrays { input, weight, out, dtype, bias, residual, scale_a, scale_b };
    convolve(&TRANSPOSED_SCHEMA, arrays, activation, tf32, stream, |dtype, layout, input, weight| {
        let problem =
            Conv::transposed(dtype, layout, input, weight, groups).output_padding(&output_padding.0);
        Ok(with_geometry(problem.alpha(alpha), [stride, padding, dilation], padding_end))
    })
}

fn with_geometry(
    problem: Conv,
    [stride, padding, dilation]: [Geometry; 3],
    padding_end: Option<Geometry>,
) -> Conv {
    let problem = problem.stride(&stride.0).padding(&padding.0).dilation(&dilation.0);
    padding_end.map_or(problem, |padding| problem.padding_end(&padding.0))
}

/// The arguments that are a convolution's arrays, and the type of its output.
struct Arrays<'a, 'py> {
    input: &'a Object<'py>,
    weight: &'a Object<'py>,
    out: Option<&'a Object<'py>>,
    dtype: Option<&'a Object<'py>>,
    bias: Option<&'a Object<'py>>,
    residual: Option<&'a Object<'py>>,
    scale_a: Option<&'a Object<'py>>,
    scale_b: Option<&'a Object<'py>>,
}

/// `describe` gets the shapes of the input and the weight.
fn convolve<'py>(
    schema: &Schema,
    Arrays { input, weight, out, dtype, bias, residual, scale_a, scale_b }: Arrays<'_, 'py>,
    activation: Option<&Object>,
    tf32: bool,
    stream: Option<&Object>,
    describe: impl FnOnce(DType, TensorLayout, &[usize], &[usize]) -> Result<Conv>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let prepared = weight.cast_exact::<Prepared>().ok().map(Bound::get);
    let weight = prepared.map_or(weight, |prepared| prepared.weight.bind(weight.py()));
    let (input, weight) = (call.operand("input", input)?, call.operand("weight", weight)?);
    let out = call.given_output(out)?;
    let (bias, residual) = (call.optional("bias", bias)?, call.optional("residual", residual)?);
    let (scale_a, scale_b) = (call.optional("scale_a", scale_a)?, call.optional("scale_b", scale_b)?);

    let output_type = product_type(&input, &weight, requested_type(dtype, &out)?)?;
    let layout = layout_of(&input, &weight, residual.as_ref(), out.as_ref().map(|out| &out.operand))?;
    let math_type = call.math_type(input.view.dtype, tf32)?;
    let mut problem = describe(math_type, layout, &input.view.shape, &weight.view.shape)?.output(output_type);
    problem = Activator::parse(activation)?.apply(problem, Conv::activation, Conv::clamp, Conv::leaky_relu);
    let shape = problem.output_shape()?;
    bias.iter().try_for_each(|bias| bias.require_vector(shape[1]))?;
    residual.iter().try_for_each(|residual| residual.require_shape(&shape))?;
    scale_a.iter().try_for_each(Operand::require_one_element)?;
    if let Some(scales) = scale_b.as_ref().filter(|scales| scales.view.elements() != 1) {
        scales.require_vector(shape[1])?;
        problem = problem.filter_scales();
    }
    let out = call.output(out, output_type, &shape, layout)?;

    let [bias, residual, scale_a, scale_b] = [&bias, &residual, &scale_a, &scale_b].map(Option::as_ref);
    let mut buffers =
        place(schema, &out.operand, &[Some(&input), Some(&weight), bias, residual, scale_a, scale_b])?;
    let problem = for_slice(problem, &mut buffers, &out.operand.view, layout);
    match prepared {
        None => call.launch(&PLANS, &problem, &buffers)?,
        // SAFETY: as in `Call::launch`.
        Some(prepared) => call.run(|queue| unsafe { prepared.launch(queue, &problem, &buffers) })?,
    }
    call.finish(out)
}

/// Checks that the arrays are images in one layout.
fn layout_of(
    input: &Operand,
    weight: &Operand,
    residual: Option<&Operand>,
    out: Option<&Operand>,
) -> Result<TensorLayout> {
    let images = [Some(input), Some(weight), residual, out];
    images.into_iter().flatten().try_for_each(require_image)?;
    common_layout(&images, out.is_some(), |image, layout| match image.name {
        "out" => channels_of_whole(&image.view, layout).is_some(),
        _ => image.view.is_in(layout),
    })
}

/// The problem for an output that may be a slice of a larger image's channels.
fn for_slice(problem: Conv, buffers: &mut Buffers, out: &View, layout: TensorLayout) -> Conv {
    let filters = out.shape[1];
    let Some(channels) = channels_of_whole(out, layout).filter(|channels| *channels != filters) else {
        return problem;
    };
    // This whole starts at the slice, and so may end beyond the real one. Kernels touch only the slice of it.
    buffers.set(operands::OUTPUT, Buffer::new(out.address, out.dtype, out.elements() / filters * channels));
    problem.output_channels(0, channels)
}

/// A weight for `conv` or `conv_transpose` that keeps the repacked filters and the tables of its recent problems.
///
/// It does not copy the weight. Prepare again after changing the weight's values.
#[pyfunction]
pub fn prepare(weight: &Object) -> Result<Prepared> {
    require_image(&Call::on(weight.py(), None).operand("weight", weight)?)?;
    Ok(Prepared { weight: weight.clone().unbind(), recent: Mutex::default() })
}

/// What `prepare` returns.
#[pyclass(frozen, module = "kernelpack")]
pub struct Prepared {
    weight: Py<PyAny>,
    /// The latest is the last.
    recent: Mutex<Vec<Preparation>>,
}

struct Preparation {
    planned: Planned<Conv>,
    data: Option<Memory>,
    /// A graph reads the data, so it is not to make room for others.
    is_captured: bool,
}

impl Prepared {
    /// Each may hold transformed filters that are four times as large as the weight.
    const MOST_PROBLEMS: usize = 8;

    /// # Safety
    ///
    /// As for [`Planned::launch`], with this weight among the buffers.
    unsafe fn launch(&self, queue: &Queue, problem: &Conv, buffers: &Buffers) -> Result<()> {
        let (kernels, prepared) = (Packs::current()?.on(queue.device)?, problem.prepared());
        let mut recent = lock(&self.recent);
        match recent.iter().position(|one| one.planned.serves(kernels, &prepared, buffers)) {
            Some(index) => recent[index..].rotate_left(1),
            // What a capture prepares does not exist until its graph has run, so no other call could use it.
            // SAFETY: the caller's promise is passed on.
            None if queue.is_capturing => return unsafe { plans::launch(&PLANS, queue, problem, buffers) },
            None => {
                if recent.iter().filter(|one| !one.is_captured).count() == Self::MOST_PROBLEMS {
                    recent.extract_if(.., |one| !one.is_captured).next();
                }
                // SAFETY: the caller's promise is passed on.
                recent.push(unsafe {
                    Preparation::new(Planned::new(kernels, &prepared, buffers)?, queue, buffers)?
                });
            }
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { recent.last_mut().expect("it was just moved or pushed there").launch(queue, buffers) }
    }
}

impl Preparation {
    /// # Safety
    ///
    /// As for [`Planned::launch`].
    unsafe fn new(planned: Planned<Conv>, queue: &Queue, buffers: &Buffers) -> Result<Self> {
        let bytes = planned.plan.prepared_bytes();
        let data = (bytes > 0).then(|| Memory::allocate(queue, bytes)).transpose()?;
        let this = Self { planned, data, is_captured: false };
        let Planned { kernels, plan, .. } = &this.planned;
        this.with_data(queue, buffers, |all| {
            // SAFETY: nothing else has the new memory, and the caller vouches for the rest.
            Ok(unsafe { kernels.launch_preparation(queue.stream.into(), plan, all) }?)
        })?;
        Ok(this)
    }

    /// # Safety
    ///
    /// As for [`Planned::launch`].
    unsafe fn launch(&mut self, queue: &Queue, buffers: &Buffers) -> Result<()> {
        self.is_captured |= queue.is_capturing;
        // SAFETY: the data was prepared for this plan, and the caller vouches for the rest.
        self.with_data(queue, buffers, |all| unsafe { self.planned.launch(queue, all) })
    }

    fn with_data(
        &self,
        queue: &Queue,
        buffers: &Buffers,
        work: impl FnOnce(&RawOperands) -> Result<()>,
    ) -> Result<()> {
        let Some(data) = &self.data else { return work(&buffers.raw) };
        data.before_use(queue)?;
        work(&buffers.raw.prepared(Buffer::workspace(data.address, self.planned.plan.prepared_bytes())))?;
        data.after_use(queue)
    }
}
