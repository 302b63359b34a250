//! One call: its operands, its stream, and the order among the streams that they were last used on.

use std::{borrow::Cow, sync::Arc, thread::LocalKey};

use kernelpack::{
    DType, Problem, TensorLayout,
    format::{Access, Schema, operands},
};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::{
    array::{Array, Storage},
    device::{Device, Queue},
    driver::Stream,
    dtype,
    error::{Result, raise},
    foreign::{Foreign, Readiness, parse_stream},
    memory::Memory,
    plans::{self, Buffers, Recent},
    view::{Tuple, View},
};

/// An array argument. Its memory lives as long as the call that it was given to.
pub struct Operand<'a> {
    /// That of the argument.
    pub name: &'static str,
    /// It is boxed so that an operand is quick to move.
    pub view: Cow<'a, Box<View>>,
    is_read_only: bool,
}

impl Operand<'_> {
    pub fn require_type(&self, dtype: DType) -> Result<()> {
        if self.view.dtype != dtype {
            let (given, needed) = (dtype::name(self.view.dtype), dtype::name(dtype));
            raise!(PyTypeError, "`{}` is {given}, but must be {needed}", self.name);
        }
        Ok(())
    }

    pub fn require_shape(&self, shape: &[usize]) -> Result<()> {
        if *self.view.shape != *shape {
            let (given, needed) = (Tuple(&self.view.shape), Tuple(shape));
            raise!(PyValueError, "`{}` has shape {given}, but must have {needed}", self.name);
        }
        Ok(())
    }

    pub fn require_contiguous(&self) -> Result<()> {
        if !self.view.is_contiguous() {
            raise!(PyValueError, "`{}` has {}, but must be contiguous", self.name, self.view);
        }
        Ok(())
    }

    pub fn require_vector(&self, elements: usize) -> Result<()> {
        self.require_shape(&[elements]).and_then(|()| self.require_contiguous())
    }

    pub fn require_dense(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.require_type(dtype)?;
        self.require_shape(shape)?;
        self.require_contiguous()
    }

    pub fn require_indices(&self, shape: &[usize]) -> Result<()> {
        self.require_dense(DType::S32, shape)
    }

    /// Its extents, if it has as many axes as are named.
    pub fn require_axes<const N: usize>(&self, names: &str) -> Result<[usize; N]> {
        let shape = &self.view.shape[..];
        shape.try_into().or_else(|_| {
            raise!(PyValueError, "`{}` has shape {}, but must be [{names}]", self.name, Tuple(shape))
        })
    }

    pub fn require_one_element(&self) -> Result<()> {
        if self.view.elements() != 1 {
            let given = Tuple(&self.view.shape);
            raise!(PyValueError, "`{}` has shape {given}, but must have one element", self.name);
        }
        Ok(())
    }

    /// Refuses to write an array that is read-only, or that is also among the call's other operands.
    pub fn require_writable<'a>(&self, all: impl Iterator<Item = &'a Operand<'a>>) -> Result<()> {
        if self.is_read_only {
            raise!(PyValueError, "`{}` is read-only", self.name);
        }
        let mut others = all.filter(|other| !std::ptr::eq(*other, self));
        if let Some(other) = others.find(|other| other.view.overlaps(&self.view)) {
            raise!(PyValueError, "`{}` is written, so it must not overlap `{}`", self.name, other.name);
        }
        Ok(())
    }
}

/// Where an operation's result goes.
pub struct Output<'a, 'py> {
    pub operand: Operand<'a>,
    /// The argument `out`. Without it, the call has the memory.
    given: Option<&'a Bound<'py, PyAny>>,
}

/// It borrows its arrays: atomic counts of references to them would show in its time.
pub struct Call<'a, 'py> {
    py: Python<'py>,
    /// With the operand that settled it.
    device: Option<(&'static Device, &'static str)>,
    /// The caller's, or else the first that a library works on. The caller and the libraries keep theirs alive.
    stream: Option<Stream>,
    storages: SmallVec<[&'a Storage; 4]>,
    new_output: Option<Arc<Storage>>,
    foreign: Vec<Foreign>,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn new(py: Python<'py>, stream: Option<&Bound<PyAny>>) -> Result<Self> {
        Ok(Self::on(py, stream.map(parse_stream).transpose()?))
    }

    pub fn on(py: Python<'py>, stream: Option<Stream>) -> Self {
        Self { py, device: None, stream, storages: SmallVec::new(), new_output: None, foreign: Vec::new() }
    }

    pub fn operand(&mut self, name: &'static str, object: &'a Bound<PyAny>) -> Result<Operand<'a>> {
        match object.cast_exact::<Array>() {
            Ok(array) => self.array(name, array.get()),
            Err(_) => self.import(name, object),
        }
    }

    #[inline]
    pub fn optional(
        &mut self,
        name: &'static str,
        object: Option<&'a Bound<PyAny>>,
    ) -> Result<Option<Operand<'a>>> {
        object.map(|object| self.operand(name, object)).transpose()
    }

    /// The argument `out`.
    pub fn given_output(&mut self, out: Option<&'a Bound<'py, PyAny>>) -> Result<Option<Output<'a, 'py>>> {
        out.map(|out| Ok(Output { operand: self.operand("out", out)?, given: Some(out) })).transpose()
    }

    pub fn array(&mut self, name: &'static str, array: &'a Array) -> Result<Operand<'a>> {
        if let Storage::Borrowed { object, first_import, .. } = &*array.storage {
            // Not even DLPack keeps a tensor's old memory alive once `.data` or `.half()` has given it other memory.
            let (now, first) = (self.import(name, object.bind(self.py))?.view, &first_import.view);
            if now.address != first.address || now.bytes() < first.bytes() {
                raise!(
                    PyValueError,
                    "`{name}` shares another library's array, which has moved; call `asarray` again"
                );
            }
        }
        self.settle(name, array.gpu())?;
        self.storages.push(&array.storage);
        Ok(Operand { name, view: Cow::Borrowed(&array.view), is_read_only: array.is_read_only() })
    }

    fn import(&mut self, name: &'static str, object: &Bound<PyAny>) -> Result<Operand<'a>> {
        let foreign = Foreign::import(name, object, self.stream())?;
        let Some(ordinal) = foreign.device else {
            raise!(
                PyTypeError,
                "`{name}` is in the host's memory; copy it to the GPU with `kernelpack.asarray`"
            );
        };
        // The array interface cannot say which GPU an empty array is on.
        if foreign.view.span > 0 {
            self.settle(name, Device::open(self.py, ordinal)?)?;
        }
        if let Readiness::OnCurrent(stream) = foreign.readiness {
            self.stream.get_or_insert(stream);
        }
        let operand =
            Operand { name, view: Cow::Owned(foreign.view.clone()), is_read_only: foreign.is_read_only };
        self.foreign.push(foreign);
        Ok(operand)
    }

    /// Makes the call one on this device, unless it is on another.
    pub fn settle(&mut self, name: &'static str, device: &'static Device) -> Result<()> {
        let (settled, by) = *self.device.get_or_insert((device, name));
        let (given, needed) = (device.ordinal, settled.ordinal);
        if given != needed {
            raise!(PyValueError, "`{name}` is on GPU {given}, but `{by}` is on GPU {needed}");
        }
        Ok(())
    }

    pub fn device(&self) -> Result<&'static Device> {
        match self.device {
            Some((device, _)) => Ok(device),
            None => Device::open(self.py, self.foreign.first().and_then(|one| one.device).unwrap_or(0)),
        }
    }

    fn stream(&self) -> Stream {
        self.stream.unwrap_or(Stream::DEFAULT)
    }

    /// The type that a multiplication of `input` is planned in.
    pub fn math_type(&self, input: DType, permits_tf32: bool) -> Result<DType> {
        let is_tf32 =
            permits_tf32 && input == DType::F32 && self.device()?.context.gpu().capability.major >= 8;
        Ok(if is_tf32 { DType::Tf32 } else { input })
    }

    /// A new array, for use on the call's stream. Every operand that could name that stream has been given.
    pub fn allocate(&self, view: Box<View>) -> Result<Array> {
        let (device, stream, bytes) = (self.device()?, self.stream(), view.bytes());
        // Only the driver knows whether any other stream is being captured.
        let cached = if stream == Stream::DEFAULT { Memory::cached(device, stream, bytes) } else { None };
        let memory = match cached {
            Some(memory) => memory,
            // SAFETY: the stream lives through the call.
            None => unsafe { device.enter(self.py, stream, |queue| Memory::allocate(queue, bytes))? },
        };
        Ok(Array::new(memory, view))
    }

    /// Checks the output that was `given`, or allocates one in a layout.
    pub fn output(
        &mut self,
        given: Option<Output<'a, 'py>>,
        dtype: DType,
        shape: &[usize],
        layout: TensorLayout,
    ) -> Result<Output<'a, 'py>> {
        let Some(given) = given else {
            return self.new_output(View::dense("out", dtype, shape, layout)?.into());
        };
        given.operand.require_type(dtype)?;
        given.operand.require_shape(shape)?;
        Ok(given)
    }

    pub fn new_output(&mut self, view: Box<View>) -> Result<Output<'a, 'py>> {
        let Array { view, storage } = self.allocate(view)?;
        self.new_output = Some(storage);
        Ok(Output {
            operand: Operand { name: "out", view: Cow::Owned(view), is_read_only: false },
            given: None,
        })
    }

    /// What the operation returns: the `out` that it was given, or the new array.
    pub fn finish(self, out: Output<'a, 'py>) -> Result<Bound<'py, PyAny>> {
        Ok(match self.new_output {
            Some(storage) => {
                Bound::new(self.py, Array { view: out.operand.view.into_owned(), storage })?.into_any()
            }
            None => out.given.expect("an output is either new or given").clone(),
        })
    }

    /// Does some work on the call's stream, without the GIL. It comes after all that was queued for the operands,
    /// and before all that will be.
    pub fn run<T: Send>(&self, work: impl FnOnce(&Queue) -> Result<T> + Send) -> Result<T> {
        let (stream, storages, foreign) = (self.stream(), &self.storages, &self.foreign);
        let new_output = self.new_output.as_deref();
        let own = || {
            storages.iter().copied().chain(new_output).filter_map(|storage| match storage {
                Storage::Own(memory) => Some(memory),
                Storage::Borrowed { .. } => None,
            })
        };
        let others = || {
            foreign.iter().filter_map(move |one| match one.readiness {
                Readiness::OnCurrent(other) | Readiness::OnRequested(other) => {
                    (other != stream).then_some(other)
                }
                Readiness::Everywhere => None,
            })
        };
        let ordered = |queue: &Queue| {
            // A graph cannot wait for work outside it: whoever launches it sees to that.
            if queue.is_capturing {
                return work(queue);
            }
            own().try_for_each(|memory| memory.before_use(queue))?;
            // SAFETY: a library's stream lives at least as long as the array that names it.
            others().try_for_each(|other| unsafe { queue.follow(other) })?;
            let result = work(queue)?;
            own().try_for_each(|memory| memory.after_use(queue))?;
            // SAFETY: as above.
            others().try_for_each(|other| unsafe { queue.lead(other) })?;
            Ok(result)
        };
        // SAFETY: the stream lives through the call.
        unsafe { self.device()?.enter(self.py, stream, ordered) }
    }

    /// Plans and queues a built-in operation. The problem must touch no more of a buffer than its array has.
    pub fn launch<P: Problem + Copy + PartialEq + Sync>(
        &self,
        recent: &'static LocalKey<Recent<P>>,
        problem: &P,
        buffers: &Buffers,
    ) -> Result<()> {
        // SAFETY: the buffers are this call's arrays, whose other uses `run` orders. `place` has checked the outputs.
        self.run(|queue| unsafe { plans::launch(recent, queue, problem, buffers) })
    }
}

/// Puts arrays into the places that a schema has for their names, and `out` into that of its result.
pub fn place(schema: &Schema, out: &Operand, others: &[Option<&Operand>]) -> Result<Buffers> {
    let mut buffers = Buffers::NONE;
    out.require_writable(others.iter().flatten().copied())?;
    buffers.set(operands::OUTPUT, out.view.buffer());
    for other in others.iter().flatten() {
        let spec = schema.operand_named(other.name.as_bytes())?;
        if spec.access != Access::In {
            other.require_writable(others.iter().flatten().copied())?;
        }
        buffers.set(spec.place, other.view.buffer());
    }
    Ok(buffers)
}
