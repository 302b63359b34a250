//! Convolutions, and weights that keep what is computed from them.

use std::sync::Mutex;

use kernelpack::{
    Buffer, Conv, TensorLayout,
    cuda::RawOperands,
    format::{conv::SCHEMA, operands},
};
use pyo3::prelude::*;

use super::{
    Object,
    image::{Geometry, channels_of_whole, common_layout, require_image},
    parse_activation, product_type, requested_type,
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
/// faster. `out` may be a slice of a larger array's channels. `upsample` repeats each input pixel first.
/// `weight` may come from `prepare`. `algorithm` forces one. The rest is as in `matmul`.
#[pyfunction]
#[pyo3(signature = (
    input, weight, *, out = None, dtype = None, bias = None, residual = None, activation = None,
    stride = Geometry::all(1), padding = Geometry::all(0), dilation = Geometry::all(1), groups = 1,
    upsample = Geometry::all(1), alpha = 1.0, scale_a = None, scale_b = None, tf32 = false, algorithm = None,
    stream = None,
))]
pub fn conv<'py>(
    input: &Object<'py>,
    weight: &Object,
    out: Option<&Object<'py>>,
    dtype: Option<&Object>,
    bias: Option<&Object>,
    residual: Option<&Object>,
    activation: Option<&str>,
    stride: Geometry,
    padding: Geometry,
    dilation: Geometry,
    groups: usize,
    upsample: Geometry,
    alpha: f64,
    scale_a: Option<&Object>,
    scale_b: Option<&Object>,
    tf32: bool,
    algorithm: Option<&str>,
    stream: Option<&Object>,
) -> Result<Object<'py>> {
    let mut call = Call::new(input.py(), stream)?;
    let prepared = weight.cast_exact::<Prepared>().ok().map(Bound::get);
    let weight = prepared.map_or(weight, |prepared| prepared.weight.bind(weight.py()));
    let (input, weight) = (call.operand("input", input)?, call.operand("weight", weight)?);
    let out = call.given_output(out)?;
    let (bias, residual) = (call.optional("bias", bias)?, call.optional("residual", residual)?);
    let (scale_a, scale_b) = (call.optional("scale_a", scale_a)?, call.optional("scale_b", scale_b)?);

    let output_type = product_type(&input, &weight, requested_type(dtype, &out)?)?;
    let layout = layout_of(&input, &weight, residual.as_ref(), out.as_ref().map(|out| &out.operand), groups)?;
    let mut problem =
        Conv::new(call.math_type(input.view.dtype, tf32)?, layout, &input.view.shape, &weight.view.shape)
            .stride(&stride.0)
            .padding(&padding.0)
            .dilation(&dilation.0)
            .upsample(&upsample.0)
            .output(output_type)
            .alpha(alpha)
            .activation(parse_activation(activation)?);
    if let Some(algorithm) = algorithm {
        problem = problem.force(algorithm.parse()?);
    }
    let shape = problem.output_shape()?;
    bias.iter().try_for_each(|bias| bias.require_vector(shape[1]))?;
    residual.iter().try_for_each(|residual| residual.require_shape(&shape))?;
    scale_a.iter().chain(&scale_b).try_for_each(Operand::require_one_element)?;
    let out = call.output(out, output_type, &shape, layout)?;

    let [bias, residual, scale_a, scale_b] = [&bias, &residual, &scale_a, &scale_b].map(Option::as_ref);
    let mut buffers =
        place(&SCHEMA, &out.operand, &[Some(&input), Some(&weight), bias, residual, scale_a, scale_b])?;
    let problem = for_slice(problem, &mut buffers, &out.operand.view, layout);
    match prepared {
        None => call.launch(&PLANS, &problem, &buffers)?,
        // SAFETY: as in `Call::launch`.
        Some(prepared) => call.run(|queue| unsafe { prepared.launch(queue, &problem, &buffers) })?,
    }
    call.finish(out)
}

/// Checks that the arrays are images which go together.
fn layout_of(
    input: &Operand,
    weight: &Operand,
    residual: Option<&Operand>,
    out: Option<&Operand>,
    groups: usize,
) -> Result<TensorLayout> {
    let images = [Some(input), Some(weight), residual, out];
    images.into_iter().flatten().try_for_each(require_image)?;
    let (channels, each) = (input.view.shape[1], weight.view.shape[1]);
    if each.checked_mul(groups) != Some(channels) {
        raise!(
            PyValueError,
            "`input` has {channels} channels, but `weight` takes {each} in each of {groups} groups"
        );
    }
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

/// A weight for `conv` that keeps the transformed filters and the offset tables of its recent problems.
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
