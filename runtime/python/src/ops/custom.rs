//! Users' packs, and the operations that they declare.

use std::{collections::BTreeMap, path::PathBuf, ptr, slice};

use half::{bf16, f16};
use kernelpack::{
    DType, Pack,
    cuda::{RawArgument, Workspace},
    format::{Access, Interface, Parameter},
};
use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyTuple},
};

use super::Object;
use crate::{
    call::{Call, Operand},
    device::{Device, synchronize},
    driver::Stream,
    dtype,
    error::{Result, raise},
    foreign::Foreign,
    packs::{self, Packs},
};

/// Puts a pack in front of the shipped ones, and returns its own operations by name.
///
/// A pack is code: load only one that you would trust as a library.
#[pyfunction]
pub fn load(py: Python, path: PathBuf) -> Result<BTreeMap<&'static str, Operation>> {
    let pack = py.detach(|| Pack::open(path))?;
    // Its operations have a binding of their own, which keeps their constants when more packs are loaded.
    // SAFETY: the caller has been told that to load a pack is to trust it.
    let packs = unsafe { Packs::put_in_front(&pack).map(|()| Packs::new(vec![pack.clone()]))? };
    let interfaces = pack.directory().operations.iter().map(|(interface, _)| interface);
    Ok(interfaces.map(|one| (one.name.as_str(), Operation { packs, interface: one.clone() })).collect())
}

/// A kernel of your own, from `load`.
///
/// Call it with the arguments that its profile declares, in order or by name, and with each dimension by name.
/// Buffers are contiguous arrays of any shape, and outputs are written in place.
#[pyclass(frozen, module = "kernelpack")]
pub struct Operation {
    packs: &'static Packs,
    /// That for any of its compiled-in values: they have the same names and types.
    interface: Interface,
}

enum Argument<'a> {
    Scalar(DType, u64),
    Buffer(Operand<'a>, Access),
}

#[pymethods]
impl Operation {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(&self, args: &Bound<PyTuple>, kwargs: Option<&Bound<PyDict>>) -> Result<()> {
        let (name, mut keywords) = (self.interface.name.as_str(), Keywords::new(self, args.py(), kwargs)?);
        let (objects, sizes) = (self.bind(args, &mut keywords)?, keywords.sizes(|_| true)?);
        let mut call = Call::new(args.py(), keywords.take("stream")?.as_ref())?;
        keywords.finish()?;

        let arguments = self.interface.parameters.iter().zip(&objects);
        let arguments =
            arguments.map(|(one, object)| read(&mut call, one, object)).collect::<Result<Vec<_>>>()?;
        for argument in &arguments {
            if let Argument::Buffer(operand, Access::Out | Access::InOut | Access::Zeroed) = argument {
                operand.require_writable(buffers(&arguments))?;
            }
        }
        call.run(|queue| {
            let kernels = self.packs.on(queue.device)?;
            let problem = kernels.planner().custom(name, &sizes)?;
            let raw = arguments.iter().map(|argument| match argument {
                Argument::Scalar(dtype, bits) => Ok(RawArgument::scalar_bits(*dtype, *bits)),
                Argument::Buffer(operand, _) => Ok(RawArgument::buffer(operand.view.buffer())),
            });
            // SAFETY: the buffers are arrays of the running call, and those that are written may be.
            unsafe { kernels.call(queue.stream.into(), &problem, raw, Workspace::Allocated)? };
            packs::record(|recorder| {
                // The launch keeps its plan to itself. This one is made of the same, so it exists too.
                let addresses = buffers(&arguments).map(|operand| operand.view.address);
                let plan =
                    kernels.planner().plan(&problem.alignments(addresses).scalars(scalars(&arguments)));
                plan.iter().for_each(|plan| recorder.add(kernels.planner(), plan));
            });
            Ok(())
        })
    }

    /// Sets a `__constant__` symbol to a contiguous array on the host, once all work on the GPU has run.
    ///
    /// Name each compiled-in dimension, since their values have separate symbols, and `device` if it is not 0.
    #[pyo3(signature = (name, values, /, **sizes))]
    fn set_constant(&self, name: &str, values: &Object, sizes: Option<&Bound<PyDict>>) -> Result<()> {
        let (py, mut keywords) = (values.py(), Keywords::new(self, values.py(), sizes)?);
        let sizes = keywords.sizes(|is_compiled| is_compiled)?;
        let device = keywords.take("device")?.map_or(Ok(0), |device| device.extract())?;
        keywords.finish()?;
        let host = Foreign::import("values", values, Stream::DEFAULT)?;
        let view = &host.view;
        if host.device.is_some() || view.span == 0 || !view.is_contiguous() {
            raise!(PyValueError, "`values` must be a contiguous array on the host, and not empty");
        }
        // SAFETY: the import keeps so many bytes alive on the host, until the end of this function.
        let bytes = unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(view.address as usize), view.bytes())
        };
        let (bytes, dtype) = (bytes.to_vec(), view.dtype);
        // Kernels on any stream may read the symbol, before and after.
        synchronize(py, device)?;
        Device::open(py, device)?.enter_default(py, |queue| {
            let kernels = self.packs.on(queue.device)?;
            let like = kernels.planner().custom(self.interface.name.as_str(), &sizes)?;
            // SAFETY: a queue's stream is live.
            Ok(unsafe { kernels.set_constant(queue.stream.into(), &like, name, dtype, &bytes) }?)
        })?;
        synchronize(py, device)
    }

    /// Its name in the profile.
    #[getter]
    fn name(&self) -> &'static str {
        self.interface.name.as_str()
    }

    #[getter]
    fn _dimensions(&self) -> Vec<&'static str> {
        self.interface.dimensions.iter().map(|one| one.name.as_str()).collect()
    }

    /// The name and the type of each, and for a buffer whether it is written.
    #[getter]
    fn _parameters(&self) -> Vec<(&'static str, &'static str, Option<bool>)> {
        let describe = |Parameter { name, dtype, buffer }: &Parameter| {
            (name.as_str(), dtype::name(*dtype), buffer.as_ref().map(|(access, _)| *access != Access::In))
        };
        self.interface.parameters.iter().map(describe).collect()
    }

    fn __repr__(&self) -> String {
        let parameters = self.interface.parameters.iter().map(|one| one.name.as_str());
        let dimensions = self._dimensions();
        let star = (!dimensions.is_empty()).then_some("*");
        format!("{}({})", self.name(), Vec::from_iter(parameters.chain(star).chain(dimensions)).join(", "))
    }
}

impl Operation {
    /// An object for each parameter.
    fn bind<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: &mut Keywords<'_, 'py>,
    ) -> Result<Vec<Object<'py>>> {
        let Some(by_name) = self.interface.parameters.get(args.len()..) else {
            raise!(PyTypeError, "{} was given {} positional arguments", self.__repr__(), args.len());
        };
        args.iter().map(Ok).chain(by_name.iter().map(|one| keywords.require(one.name.as_str()))).collect()
    }
}

/// The keyword arguments that have not been taken yet. An operation's own names are taken first, and so hide ours.
struct Keywords<'a, 'py> {
    operation: &'a Operation,
    rest: Bound<'py, PyDict>,
}

impl<'a, 'py> Keywords<'a, 'py> {
    fn new(operation: &'a Operation, py: Python<'py>, given: Option<&Bound<'py, PyDict>>) -> Result<Self> {
        Ok(Self { operation, rest: given.map_or_else(|| Ok(PyDict::new(py)), Bound::copy)? })
    }

    fn take(&mut self, name: &str) -> Result<Option<Object<'py>>> {
        let value = self.rest.call_method1("pop", (name, None::<()>))?;
        Ok((!value.is_none()).then_some(value))
    }

    fn require(&mut self, name: &str) -> Result<Object<'py>> {
        match self.take(name)? {
            Some(value) => Ok(value),
            None => raise!(PyTypeError, "{} was not given `{name}`", self.operation.__repr__()),
        }
    }

    /// A size for each dimension. `is_needed` is told whether one is compiled in, and the others get 1.
    fn sizes(&mut self, is_needed: fn(bool) -> bool) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        for dimension in &self.operation.interface.dimensions {
            let name = dimension.name.as_str();
            let given = is_needed(dimension.compiled.is_some()).then(|| self.require(name)).transpose()?;
            let Ok(size) = given.map_or(Ok(1), |size| size.extract()) else {
                raise!(PyValueError, "`{name}` must be a whole number that is not negative");
            };
            sizes.push(size);
        }
        Ok(sizes)
    }

    fn finish(self) -> Result<()> {
        match self.rest.iter().next() {
            None => Ok(()),
            Some((name, _)) => {
                raise!(PyTypeError, "{} was given an extra `{name}`", self.operation.__repr__())
            }
        }
    }
}

fn read<'a>(call: &mut Call<'a, '_>, parameter: &Parameter, object: &'a Object) -> Result<Argument<'a>> {
    let (name, dtype) = (parameter.name.as_str(), parameter.dtype);
    let Some((access, _)) = parameter.buffer else {
        let bits = bits_of(object, dtype).map_err(|error| {
            PyTypeError::new_err(format!(
                "`{name}` must be a number that fits {}: {error}",
                dtype::name(dtype)
            ))
        })?;
        return Ok(Argument::Scalar(dtype, bits));
    };
    let operand = call.operand(name, object)?;
    operand.require_type(dtype)?;
    operand.require_contiguous()?;
    Ok(Argument::Buffer(operand, access))
}

/// A number as a kernel's parameter of a type holds it. An 8-bit float is given as its byte.
fn bits_of(number: &Object, dtype: DType) -> PyResult<u64> {
    Ok(match dtype {
        DType::F16 => f16::from_f64(number.extract()?).to_bits().into(),
        DType::Bf16 => bf16::from_f64(number.extract()?).to_bits().into(),
        DType::F32 | DType::Tf32 => number.extract::<f32>()?.to_bits().into(),
        DType::F64 => number.extract::<f64>()?.to_bits(),
        DType::S8 => number.extract::<i8>()?.cast_unsigned().into(),
        DType::S16 => number.extract::<i16>()?.cast_unsigned().into(),
        DType::S32 => number.extract::<i32>()?.cast_unsigned().into(),
        DType::S64 => number.extract::<i64>()?.cast_unsigned(),
        DType::U8 | DType::E4m3 | DType::E5m2 => number.extract::<u8>()?.into(),
        DType::U16 => number.extract::<u16>()?.into(),
        DType::U32 => number.extract::<u32>()?.into(),
        DType::U64 => number.extract()?,
        _ => return Err(PyTypeError::new_err("this release cannot pass that type")),
    })
}

fn buffers<'a>(arguments: &'a [Argument]) -> impl Iterator<Item = &'a Operand<'a>> {
    arguments.iter().filter_map(|argument| match argument {
        Argument::Buffer(operand, _) => Some(operand),
        Argument::Scalar(..) => None,
    })
}

fn scalars(arguments: &[Argument]) -> impl Iterator<Item = u64> {
    arguments.iter().filter_map(|argument| match argument {
        Argument::Scalar(_, bits) => Some(*bits),
        Argument::Buffer(..) => None,
    })
}
