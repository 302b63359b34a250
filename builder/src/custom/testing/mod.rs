//! Compares a user's configuration with its reference. All that this takes travels in the pack.

mod data;
mod shapes;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use kernelpack::{
    Custom, DType, Gpu,
    format::{Access, Call, Configuration, Frame, Interface, Kernel, Var},
};
use serde::{Deserialize, Serialize};

pub(super) use self::data::{Data, Number, Tolerance, encode};
use crate::{
    Error, Result,
    array::element,
    device::{Attached, Device, HostBuffer, POISON, Specimen},
    operation::{Lowered, Shape},
    reference::Expected,
    timing::{Contents, Trial},
};

/// The small shapes that a configuration is tried on, of those that it is legal for.
const TRIALS: usize = 6;
/// The elements of each output that are compared before a timing on a GPU counts.
const SPOT_CHECKS: usize = 509;
/// Of a shape that cannot be shrunk to so many elements, the emulator runs only the first and the last blocks:
/// enough for so many threads at each end.
const EMULATED_ELEMENTS: u64 = 1 << 20;
const THREADS_AT_EACH_END: u64 = 1024;
/// The most bytes that the host makes for one call's buffers. It keeps a few copies.
const MAX_BYTES: u64 = 1 << 30;

/// How one signature is tested. Packs hold this as bincode, so its layout is part of their format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tests {
    /// For each parameter, and then for each constant.
    pub data: Vec<Data>,
    /// For each parameter.
    pub tolerances: Vec<Tolerance>,
    /// The profile's shapes, the smallest first.
    pub listed: Vec<Shape>,
    pub examples: Vec<Example>,
    /// The plain kernel's configuration and PTX.
    pub reference: Option<(Configuration, Vec<Kernel<String>>)>,
}

/// One call with its right results, from the user's arrays.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Example {
    pub shape: Shape,
    /// By position in [`Tests::data`].
    pub inputs: BTreeMap<usize, Data>,
    /// The bytes of each output, by the parameter's position.
    pub outputs: BTreeMap<usize, Vec<u8>>,
}

/// One run: a shape, and whether each buffer lies one element past an aligned address.
#[derive(Clone, Copy)]
struct Case<'a> {
    shape: &'a [i64],
    example: Option<&'a Example>,
    is_offset: bool,
}

type Buffers = Vec<Option<HostBuffer>>;

pub(super) struct Tester {
    interface: Arc<Interface>,
    pub tests: Tests,
    small: Vec<Shape>,
    /// The buffers after the reference has run, by shape and device.
    results: Mutex<BTreeMap<(Shape, String), Arc<Buffers>>>,
}

/// The elements of each buffer at a shape. `None` if some length is negative or overflows.
pub(super) fn lengths(interface: &Interface, shape: &[i64]) -> Option<Vec<u64>> {
    let frame = frame(shape);
    interface.buffers().map(|(.., length)| length.eval(&frame)?.try_into().ok()).collect()
}

pub(super) fn elements(interface: &Interface, shape: &[i64]) -> Option<u64> {
    Some(lengths(interface, shape)?.into_iter().fold(0, u64::saturating_add))
}

fn bytes(trial: &Trial) -> u64 {
    trial.operands.iter().flatten().map(Contents::bytes).fold(0, u64::saturating_add)
}

fn frame(shape: &[i64]) -> Frame {
    let mut frame = Frame::default();
    (Interface::FIRST_DIMENSION.0..Interface::FIRST_ALIGNMENT.0)
        .zip(shape)
        .for_each(|(var, &size)| frame.set(Var(var), size));
    frame
}

/// The first and the last blocks of a configuration's launch. `None`, for all, if a later one needs its results.
fn ends(configuration: &Configuration, frame: &Frame) -> Option<Vec<[u32; 3]>> {
    let launch = configuration.launches().next().filter(|_| configuration.launches().count() == 1)?;
    let [[x, y, z], block] =
        [launch.grid, launch.block].map(|extents| extents.map(|extent| frame.get(extent) as u64));
    let (all, each) =
        (x * y * z, THREADS_AT_EACH_END.div_ceil(block.into_iter().fold(1, u64::saturating_mul).max(1)));
    let indices = (0..each.min(all)).chain(all.saturating_sub(each).max(each)..all);
    Some(indices.map(|index| [index % x, index / x % y, index / x / y].map(|along| along as u32)).collect())
}

impl<'a> Case<'a> {
    fn plain(shape: &'a [i64]) -> Self {
        Self { shape, example: None, is_offset: false }
    }
}

impl Tests {
    fn period(&self, case: Case, position: usize, dtype: DType, elements: u64) -> Result<Vec<u8>> {
        let own = case.example.and_then(|example| example.inputs.get(&position));
        let data = own.or(self.data.get(position)).unwrap_or(&Data::Random);
        data.period(dtype, elements, &frame(case.shape), position)
    }

    /// The call for a shape, with the scalars of the test data.
    pub fn call(&self, interface: &Interface, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        self.call_for(interface, Case::plain(shape), gpu)
    }

    fn call_for(&self, interface: &Interface, case: Case, gpu: &Gpu) -> Result<Call> {
        lengths(interface, case.shape)
            .ok_or_else(|| Error::input("a buffer's length is negative, or has no value"))?;
        let scalars = interface.parameters.iter().enumerate().filter(|(_, one)| one.buffer.is_none());
        let scalars = scalars.map(|(position, scalar)| {
            let bytes = self.period(case, position, scalar.dtype, 1)?;
            Ok(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        });
        let offsets =
            interface.buffers().map(|(one, ..)| u64::from(one.dtype.bytes()) * u64::from(case.is_offset));
        let problem = Custom::new(interface, case.shape.iter().map(|&size| size as u64))
            .scalars(scalars.collect::<Result<Vec<_>>>()?)
            .alignments(offsets);
        Call::new(&problem, gpu).map_err(Error::input)
    }
}

impl Tester {
    pub fn new(interface: Arc<Interface>, tests: Tests) -> Self {
        let free = interface.dimensions.iter().enumerate().filter(|(_, one)| one.compiled.is_none());
        let free: Vec<_> = free.map(|(axis, _)| axis).collect();
        let small = shapes::small(&tests.listed, &free, |shape| elements(&interface, shape));
        Self { interface, tests, small, results: Mutex::default() }
    }

    /// Calls that stand for the unusual ones: ragged, tiny and misaligned.
    pub fn awkward_frames(&self, gpu: &Gpu) -> Vec<Frame> {
        let cases = self
            .small
            .iter()
            .flat_map(|shape| [false, true].map(|is_offset| Case { is_offset, ..Case::plain(shape) }));
        cases.filter_map(|case| Some(self.tests.call_for(&self.interface, case, gpu).ok()?.frame)).collect()
    }

    /// Runs a configuration on each of its trials, and returns how many there were.
    pub fn verify(&self, specimen: &Specimen, device: &Device) -> Result<usize> {
        let cases = self.cases(&specimen.configuration, &device.gpu());
        if cases.is_empty() {
            return Err(Error::failed("there is no shape that it is legal for and that has a reference"));
        }
        for &case in &cases {
            let expected =
                if case.example.is_none() { Some(self.reference_results(case.shape, device)?) } else { None };
            let outcome = self
                .run(specimen, case, device)
                .and_then(|got| self.compare(case, &got, expected.as_deref(), self.is_partial(case, device)));
            outcome.map_err(|error| Error::failed(error).at(self.describe(case)))?;
        }
        Ok(cases.len())
    }

    fn cases(&self, configuration: &Configuration, gpu: &Gpu) -> Vec<Case<'_>> {
        let admits = |configuration: &Configuration, case: Case| {
            self.tests
                .call_for(&self.interface, case, gpu)
                .is_ok_and(|mut call| configuration.admit(&mut call.frame))
        };
        let examples =
            self.tests.examples.iter().map(|one| Case { example: Some(one), ..Case::plain(&one.shape) });
        let mut cases: Vec<_> = examples.filter(|&case| admits(configuration, case)).collect();
        if let Some((reference, _)) = &self.tests.reference {
            let is_legal = |&case: &Case| admits(configuration, case) && admits(reference, case);
            cases.extend(self.small.iter().map(|shape| Case::plain(shape)).filter(is_legal).take(TRIALS));
            if cases.is_empty() {
                cases.extend(self.tests.listed.iter().map(|shape| Case::plain(shape)).find(is_legal));
            }
        }
        let offset = cases.first().map(|&case| Case { is_offset: true, ..case });
        cases.extend(offset.filter(|&case| admits(configuration, case)));
        cases
    }

    fn describe(&self, case: Case) -> String {
        let sizes = self
            .interface
            .dimensions
            .iter()
            .zip(case.shape)
            .map(|(one, size)| format!("{}={size}", one.name));
        let note = ", with each buffer one element past an aligned address (a guard such as `align_x >= 16` refuses that)";
        format!("at {}{}", sizes.collect::<Vec<_>>().join(" "), if case.is_offset { note } else { "" })
    }

    /// What the buffers and the constants hold before a call.
    fn inputs(&self, case: Case) -> Result<Trial> {
        let mut lengths = lengths(&self.interface, case.shape).unwrap_or_default().into_iter();
        let (parameters, mut operands) = (&self.interface.parameters, Vec::new());
        for (position, parameter) in parameters.iter().enumerate() {
            let (Some((access, _)), dtype) = (&parameter.buffer, parameter.dtype) else { continue };
            let elements = lengths.next().unwrap_or(0);
            let is_read = matches!(access, Access::In | Access::InOut);
            let initial =
                if is_read { self.tests.period(case, position, dtype, elements)? } else { Vec::new() };
            operands.push(Some(Contents {
                dtype,
                elements,
                initial,
                written: *access != Access::In,
                expected: Vec::new(),
            }));
        }
        let constants =
            self.interface.constants.iter().zip(parameters.len()..).map(|(constant, position)| {
                let period = self.tests.period(case, position, constant.dtype, constant.elements.into())?;
                let bytes = constant.elements as usize * constant.dtype.bytes() as usize;
                Ok((constant.name.to_string(), period.into_iter().cycle().take(bytes).collect()))
            });
        Ok(Trial { operands, constants: constants.collect::<Result<_>>()? })
    }

    fn host_buffers(&self, case: Case, trial: &Trial) -> Result<Buffers> {
        let (shape, bytes) = (case.shape, bytes(trial));
        if bytes > MAX_BYTES {
            let cause =
                format!("at {shape:?} the buffers have {bytes} bytes, and {MAX_BYTES} at most are compared");
            return Err(Error::failed(cause));
        }
        let buffer = |Contents { dtype, elements, initial, .. }: &Contents| {
            Some(HostBuffer::repeating(*dtype, *elements as usize, case.is_offset.into(), initial))
        };
        Ok(trial.operands.iter().flatten().map(buffer).collect())
    }

    /// Whether only some blocks run. That tells something only where no output adds to what it held.
    fn is_partial(&self, case: Case, device: &Device) -> bool {
        matches!(device, Device::Emulated(_))
            && elements(&self.interface, case.shape).is_some_and(|elements| elements > EMULATED_ELEMENTS)
            && self.interface.buffers().all(|(_, access, _)| matches!(access, Access::In | Access::Out))
    }

    /// The buffers after a call, once it is known to have left its inputs alone.
    fn run(&self, specimen: &Specimen, case: Case, device: &Device) -> Result<Buffers> {
        let (call, inputs) = (self.tests.call_for(&self.interface, case, &device.gpu())?, self.inputs(case)?);
        let (planner, plan) = specimen.plan(&Lowered(&call), device.gpu())?;
        let before = self.host_buffers(case, &inputs)?;
        let mut after = before.clone();
        let mut device = device.clone();
        if let (true, Device::Emulated(emulator)) = (self.is_partial(case, &device), &mut device) {
            emulator.options.blocks = ends(&specimen.configuration, &plan.call().frame);
        }
        device.execute_with(planner, &plan, &mut after, &inputs.constants)?;
        for ((parameter, access, _), (before, after)) in
            self.interface.buffers().zip(before.iter().zip(&after))
        {
            if access == Access::In && before != after {
                return Err(Error::failed(format!(
                    "it writes to `{}`, which is declared `in`",
                    parameter.name
                )));
            }
            if after.as_ref().and_then(HostBuffer::first_written).is_some_and(|element| element < 0) {
                return Err(Error::failed(format!("it writes before the start of `{}`", parameter.name)));
            }
        }
        Ok(after)
    }

    /// A failure here is no candidate's, so it is bad input.
    fn reference_results(&self, shape: &[i64], device: &Device) -> Result<Arc<Buffers>> {
        let key = (shape.to_vec(), device.name().to_owned());
        let results = || self.results.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = results().get(&key) {
            return Ok(known.clone());
        }
        let place =
            format!("the reference of `{}` {}", self.interface.name, self.describe(Case::plain(shape)));
        let buffers =
            Arc::new(self.run_reference(shape, device).map_err(|error| Error::input(error).at(place))?);
        results().insert(key, buffers.clone());
        Ok(buffers)
    }

    fn run_reference(&self, shape: &[i64], device: &Device) -> Result<Buffers> {
        let (configuration, kernels) =
            self.tests.reference.clone().ok_or_else(|| Error::failed("there is none"))?;
        let kernel = |Kernel { entry, target, cuda, ptx, .. }: Kernel<String>| Kernel {
            entry,
            target,
            cuda,
            ptx: ptx.into_bytes(),
            cubins: Vec::new(),
        };
        let kernels = kernels.into_iter().map(kernel).collect();
        let specimen = Specimen { configuration, kernels, interfaces: vec![(*self.interface).clone()] };
        let buffers = self.run(&specimen, Case::plain(shape), device)?;
        // Against such a result a kernel that does nothing would pass.
        for ((parameter, access, _), buffer) in self.interface.buffers().zip(buffers.iter().flatten()) {
            let mut values =
                buffer.elements().map(|bytes| element::decode(parameter.dtype, bytes)).peekable();
            if access != Access::In && values.peek().is_some() && values.all(f64::is_nan) {
                return Err(Error::failed(format!(
                    "all of `{}` is unwritten or NaN; see to the `data` of its inputs",
                    parameter.name
                )));
            }
        }
        Ok(buffers)
    }

    /// Each output's position among the parameters and among the buffers.
    fn outputs(&self) -> impl Iterator<Item = (usize, usize)> {
        let buffers = self
            .interface
            .parameters
            .iter()
            .enumerate()
            .filter_map(|(at, one)| Some((at, one.buffer.as_ref()?.0)));
        buffers
            .enumerate()
            .filter(|(_, (_, access))| *access != Access::In)
            .map(|(buffer, (position, _))| (position, buffer))
    }

    fn expected(&self, position: usize, bytes: &[u8]) -> Expected {
        let value = element::decode(self.interface.parameters[position].dtype, bytes);
        Expected::within(
            value,
            self.tests.tolerances.get(position).map_or(0.0, |tolerance| tolerance.around(value)),
        )
    }

    fn compare(
        &self,
        case: Case,
        got: &Buffers,
        reference: Option<&Buffers>,
        is_partial: bool,
    ) -> Result<()> {
        for (position, buffer) in self.outputs() {
            let (name, dtype) =
                (self.interface.parameters[position].name, self.interface.parameters[position].dtype);
            let given = case.example.and_then(|example| example.outputs.get(&position));
            let given = given.into_iter().flat_map(|bytes| bytes.chunks_exact(dtype.bytes() as usize));
            let right = given
                .chain(reference.into_iter().flat_map(|all| &all[buffer]).flat_map(HostBuffer::elements));
            // Two 64-bit integers can differ and still be the same float.
            let is_exact = element::is_integer(dtype)
                && self.tests.tolerances.get(position).is_some_and(|one| one.around(1.0) == 0.0);
            let is_written = |bytes: &[u8]| !is_partial || bytes.iter().any(|&byte| byte != POISON);
            let pairs = got[buffer].iter().flat_map(HostBuffer::elements).zip(right).enumerate();
            let mut pairs =
                pairs.filter(|(_, (bytes, right))| is_written(bytes) && is_written(right)).peekable();
            if is_partial && pairs.peek().is_none() {
                return Err(Error::failed(format!(
                    "its first and last blocks write none of `{name}` that the reference's do"
                )));
            }
            for (index, (bytes, right)) in pairs {
                let (value, expected) = (element::decode(dtype, bytes), self.expected(position, right));
                if bytes != right && (is_exact || !expected.accepts(value)) {
                    return Err(Error::failed(format!("{name}[{index}] is {value}, not {expected}")));
                }
            }
        }
        Ok(())
    }

    /// The data to time a shape on.
    pub fn timing_inputs(&self, shape: &[i64]) -> Result<Trial> {
        self.inputs(Case::plain(shape))
    }

    /// That data, with some of what the reference makes of it on the GPU, if it takes the shape.
    pub fn trial(&self, shape: &[i64], attached: Attached) -> Result<Trial> {
        let (mut trial, device) = (self.timing_inputs(shape)?, Device::Attached(attached));
        let mut frame = self.tests.call(&self.interface, shape, &device.gpu())?.frame;
        let is_checked = bytes(&trial) <= MAX_BYTES
            && self.tests.reference.as_ref().is_some_and(|(reference, _)| reference.admit(&mut frame));
        if !is_checked {
            return Ok(trial);
        }
        let results = self.run_reference(shape, &device).map_err(|error| error.at("the reference"))?;
        for (position, buffer) in self.outputs() {
            let Some((contents, result)) = trial.operands[buffer].as_mut().zip(results[buffer].as_ref())
            else {
                continue;
            };
            let spots =
                result.elements().enumerate().rev().step_by((contents.elements as usize / SPOT_CHECKS) | 1);
            contents.expected = spots.map(|(index, bytes)| (index, self.expected(position, bytes))).collect();
        }
        Ok(trial)
    }
}
