//! Compares a user's configuration with its reference. All that this takes travels in the pack.

mod comparison;
mod data;
mod large;
mod results;
mod shapes;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use kernelpack::{
    Custom, DType, Gpu,
    format::{Access, Call, Configuration, Expr, Frame, Interface, Kernel, Name, Operand, Parameter, Var},
};
use serde::{Deserialize, Serialize};

pub(super) use self::data::{Data, Number, Tolerance, encode};
use self::{comparison::Extent, results::Results};
use super::{formula::GPU_NAMES, witnesses};
use crate::{
    Context, Error, Result,
    device::{
        Attached, Device, Emulator, LaunchBundle,
        harness::{BufferData, TimingData},
    },
    operation::{Shape, refusal},
};

/// The small shapes that a configuration is tried on, of those that it is legal for.
const TRIALS: usize = 6;
/// The elements of each output that are compared before a timing on a GPU counts.
const SPOT_CHECKS: usize = 509;
/// The calls that are drawn to find shapes for a configuration that is legal for none of the usual ones.
const DRAWS: usize = 1 << 12;
/// A trial that cannot be shrunk to so many elements gets a budget, as the profile's shapes do.
const EMULATED_ELEMENTS: u64 = 1 << 20;
/// The most bytes that the host makes for one call's buffers. It keeps a few copies.
const MAX_BYTES: u64 = 1 << 30;

const UNVERIFIED_ADVICE: &str = "; build on a GPU, or set `unverified = true` to pack it unchecked";

/// A plain kernel's configuration and PTX.
pub(super) type Reference = (Configuration, Vec<Kernel<String>>);

/// How one signature is tested. Packs hold this as JSON, so its layout is part of their format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tests {
    /// For each parameter, and then for each constant.
    pub data: Vec<Data>,
    /// For each parameter.
    pub tolerances: Vec<Tolerance>,
    /// The profile's shapes, the smallest first.
    pub listed: Vec<Shape>,
    pub examples: Vec<Example>,
    pub reference: Option<Reference>,
    /// By the parameter's position, how many elements count of a buffer that some configurations pad further.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub compared: BTreeMap<usize, Expr>,
    /// The user's word that what the emulator cannot run may be packed all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_unverified: bool,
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

/// One run.
#[derive(Clone, Copy)]
struct Case<'a> {
    shape: &'a [i64],
    example: Option<&'a Example>,
    /// Whether each buffer lies one element past an aligned address.
    is_offset: bool,
    /// Whether the emulator may leave blocks out.
    is_budgeted: bool,
}

pub(super) struct Tester {
    interface: Arc<Interface>,
    pub tests: Tests,
    /// The dimensions that are not compiled in.
    free: Vec<usize>,
    small: Vec<Shape>,
    /// What the reference gives on the emulator, by shape and by whether it had a budget.
    results: Mutex<BTreeMap<(Shape, bool), Arc<Results>>>,
    /// For each of the profile's shapes, the least that any configuration was compared on.
    extents: Mutex<BTreeMap<Shape, Extent>>,
}

/// The elements of each buffer at a shape. `None` if some length is negative or overflows.
pub(super) fn lengths(interface: &Interface, shape: &[i64]) -> Option<Vec<u64>> {
    let frame = frame(shape);
    interface.buffers().map(|(.., length)| length.eval(&frame)?.try_into().ok()).collect()
}

pub(super) fn operands(interface: &Interface, shape: &[i64]) -> Option<Vec<Operand>> {
    let operand = |((&Parameter { name, dtype, .. }, ..), elements): ((&Parameter, _, _), u64)| Operand {
        name: name.as_str(),
        dtype,
        elements,
        alignment: dtype.bytes(),
        optional: false,
    };
    Some(interface.buffers().zip(lengths(interface, shape)?).map(operand).collect())
}

pub(super) fn elements(interface: &Interface, shape: &[i64]) -> Option<u64> {
    Some(lengths(interface, shape)?.into_iter().fold(0, u64::saturating_add))
}

/// Whether a call has nothing to write.
pub(super) fn is_empty(interface: &Interface, shape: &[i64]) -> bool {
    let frame = frame(shape);
    interface.buffers().all(|(_, access, length)| access == Access::In || length.eval(&frame) == Some(0))
}

/// The smallest first, and each once.
pub(super) fn sort(interface: &Interface, shapes: &mut Vec<Shape>) {
    shapes.sort_by_cached_key(|shape| (elements(interface, shape), shape.clone()));
    shapes.dedup();
}

pub(super) fn bundle(interface: &Interface, (configuration, kernels): Reference) -> LaunchBundle {
    let kernel = |Kernel { entry, target, cuda, ptx, .. }: Kernel<String>| Kernel {
        entry,
        target,
        cuda,
        ptx: ptx.into_bytes(),
        cubins: Vec::new(),
    };
    LaunchBundle {
        configuration,
        kernels: kernels.into_iter().map(kernel).collect(),
        interfaces: vec![interface.clone()],
        may_truncate: false,
        contracts: Vec::new(),
    }
}

/// The name of each variable of a call.
pub(super) fn variables(interface: &Interface) -> Vec<&'static str> {
    let mut variables = vec![""; Interface::FIRST_SCALAR.0.into()];
    variables[..4].copy_from_slice(&[GPU_NAMES[0], GPU_NAMES[1], "workspace_limit", "is_prepared"]);
    for (variable, dimension) in
        variables[Interface::FIRST_DIMENSION.0.into()..].iter_mut().zip(&interface.dimensions)
    {
        *variable = dimension.name.as_str();
    }
    for (variable, (buffer, ..)) in
        variables[Interface::FIRST_ALIGNMENT.0.into()..].iter_mut().zip(interface.buffers())
    {
        *variable = Name::new(&format!("align_{}", buffer.name)).as_str();
    }
    variables
}

fn bytes(data: &TimingData) -> u64 {
    data.operands.iter().flatten().map(BufferData::bytes).fold(0, u64::saturating_add)
}

fn frame(shape: &[i64]) -> Frame {
    let mut frame = Frame::default();
    (Interface::FIRST_DIMENSION.0..Interface::FIRST_ALIGNMENT.0)
        .zip(shape)
        .for_each(|(var, &size)| frame.set(Var(var), size));
    frame
}

impl<'a> Case<'a> {
    fn plain(shape: &'a [i64]) -> Self {
        Self { shape, example: None, is_offset: false, is_budgeted: false }
    }
}

impl Tests {
    /// From the bytes that a pack holds.
    pub fn read(interface: &Interface, bytes: &[u8]) -> Result<Self> {
        let place = format!("the tests of {} cannot be read", interface.signature);
        let tests: Self = serde_json::from_slice(bytes).or_input(&place)?;
        let mut shapes = tests.listed.iter().chain(tests.examples.iter().map(|example| &example.shape));
        match shapes.any(|shape| shape.len() != interface.dimensions.len()) {
            true => Err(Error::input("a shape has other dimensions than the operation").at(place)),
            false => Ok(tests),
        }
    }

    pub fn add_listed(&mut self, interface: &Interface, shapes: &[Shape]) {
        self.listed.extend_from_slice(shapes);
        sort(interface, &mut self.listed);
    }

    fn compared_elements(&self, position: usize, shape: &[i64]) -> u64 {
        let elements = self.compared.get(&position).and_then(|length| length.eval(&frame(shape)));
        elements.map_or(u64::MAX, |elements| elements.max(0) as u64)
    }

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
        Self { interface, tests, free, small, results: Mutex::default(), extents: Mutex::default() }
    }

    /// Calls that stand for the unusual ones: ragged, tiny and misaligned.
    pub fn awkward_frames(&self, gpu: &Gpu) -> Vec<Frame> {
        let cases = self
            .small
            .iter()
            .flat_map(|shape| [false, true].map(|is_offset| Case { is_offset, ..Case::plain(shape) }));
        cases.filter_map(|case| Some(self.tests.call_for(&self.interface, case, gpu).ok()?.frame)).collect()
    }

    /// Runs a configuration on small shapes and on the profile's, and returns on how many it was compared.
    pub fn verify(&self, bundle: &LaunchBundle, device: &Device) -> Result<usize> {
        if !device.is_real() && self.is_unverified(&bundle.ptx(), &device.gpu()) {
            return Ok(0);
        }
        Ok(self.verify_small(bundle, device)? + self.verify_large(bundle, device)?)
    }

    /// Runs a configuration on each of its trials, and returns how many there were.
    pub fn verify_small(&self, bundle: &LaunchBundle, device: &Device) -> Result<usize> {
        if !device.is_real() {
            self.check_emulated(&bundle.ptx(), &Emulator::new(device.gpu()))?;
        }
        let (configuration, gpu) = (&bundle.configuration, device.gpu());
        let (mut cases, own);
        cases = self.cases(configuration, &self.small, &gpu);
        if cases.is_empty() {
            own = self.own_shapes(configuration, &gpu);
            cases = self.cases(configuration, &own, &gpu);
        }
        if cases.is_empty() {
            return Err(self.nothing_to_compare(configuration, &gpu));
        }
        // Some blocks tell something only where no later step needs the others, and no output adds to what it held.
        let is_divisible = configuration.launches().count() == 1
            && self.tests.reference.as_ref().is_none_or(|(reference, _)| reference.launches().count() == 1)
            && self.interface.buffers().all(|(_, access, _)| matches!(access, Access::In | Access::Out));
        for &case in &cases {
            let is_budgeted = is_divisible && elements(&self.interface, case.shape) > Some(EMULATED_ELEMENTS);
            if self.compare_on(bundle, Case { is_budgeted, ..case }, device)?.extent == Extent::Nothing {
                let cause = "its first and last blocks write nothing that the reference's do, or take too long to emulate";
                return Err(Error::failed(cause).at(self.describe(case)));
            }
        }
        Ok(cases.len())
    }

    /// Whether only a GPU could check a configuration, and the user has allowed for that.
    pub fn is_unverified(&self, ptx: &[&[u8]], gpu: &Gpu) -> bool {
        self.tests.may_be_unverified && self.check_emulated(ptx, &Emulator::new(*gpu)).is_err()
    }

    /// An error that names the instruction, if the emulator lacks one of a configuration's or of the reference's.
    pub fn check_emulated(&self, ptx: &[&[u8]], emulator: &Emulator) -> Result<()> {
        let read =
            |ptx| emulator.read(ptx).map_err(|error| Error::failed(format!("{error}{UNVERIFIED_ADVICE}")));
        ptx.iter().copied().try_for_each(read)?;
        let mut reference = self.tests.reference.iter().flat_map(|(_, kernels)| kernels);
        let place = format!("the reference of `{}`", self.interface.name);
        reference.try_for_each(|kernel| read(kernel.ptx.as_bytes())).or_input(place)
    }

    fn admits(&self, configuration: &Configuration, case: Case, gpu: &Gpu) -> bool {
        self.tests
            .call_for(&self.interface, case, gpu)
            .is_ok_and(|mut call| configuration.admit(&mut call.frame))
    }

    fn reference_admits(&self, case: Case, gpu: &Gpu) -> bool {
        self.tests.reference.as_ref().is_some_and(|(reference, _)| self.admits(reference, case, gpu))
    }

    fn cases<'a>(&'a self, configuration: &Configuration, small: &'a [Shape], gpu: &Gpu) -> Vec<Case<'a>> {
        let admits = |&case: &Case| self.admits(configuration, case, gpu);
        let is_legal = |case: &Case| admits(case) && self.reference_admits(*case, gpu);
        let examples =
            self.tests.examples.iter().map(|one| Case { example: Some(one), ..Case::plain(&one.shape) });
        let mut cases: Vec<_> = examples.filter(admits).collect();
        cases.extend(small.iter().map(|shape| Case::plain(shape)).filter(is_legal).take(TRIALS));
        if cases.is_empty() {
            cases.extend(self.tests.listed.iter().map(|shape| Case::plain(shape)).find(is_legal));
        }
        cases.extend(cases.first().map(|&case| Case { is_offset: true, ..case }).filter(admits));
        cases
    }

    /// The smallest shapes that are found for a configuration which takes none of the profile's.
    fn own_shapes(&self, configuration: &Configuration, gpu: &Gpu) -> Vec<Shape> {
        let (interface, listed) = (&self.interface, &self.tests.listed);
        let Some(Ok(call)) = listed.first().map(|shape| self.tests.call(interface, shape, gpu)) else {
            return Vec::new();
        };
        let found = witnesses::find(configuration, interface, listed, &call.frame, DRAWS).into_iter();
        let found = found.filter(|one| !one.is_misaligned).enumerate();
        found
            .filter(|(rank, one)| *rank == 0 || one.elements <= EMULATED_ELEMENTS)
            .map(|(_, one)| one.shape)
            .collect()
    }

    /// Names the reference's guard, if it is that which leaves a configuration without a trial.
    fn nothing_to_compare(&self, configuration: &Configuration, gpu: &Gpu) -> Error {
        let mut cases = self.tests.listed.iter().map(|shape| Case::plain(shape));
        let case = cases.find(|&case| self.admits(configuration, case, gpu));
        let refusal = case.zip(self.tests.reference.as_ref()).and_then(|(case, (reference, _))| {
            let frame = self.tests.call_for(&self.interface, case, gpu).ok()?.frame;
            let cause = refusal::cause(reference, &frame, &variables(&self.interface));
            Some(format!("; the reference is not legal {}, since {cause}", self.describe(case)))
        });
        Error::failed(format!(
            "there is no shape that it is legal for and that has a reference{}",
            refusal.unwrap_or_default()
        ))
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
    fn inputs(&self, case: Case) -> Result<TimingData> {
        let mut lengths = lengths(&self.interface, case.shape).unwrap_or_default().into_iter();
        let (parameters, mut operands) = (&self.interface.parameters, Vec::new());
        for (position, parameter) in parameters.iter().enumerate() {
            let (Some((access, _)), dtype) = (&parameter.buffer, parameter.dtype) else { continue };
            let elements = lengths.next().unwrap_or(0);
            let is_read = matches!(access, Access::In | Access::InOut);
            let initial =
                if is_read { self.tests.period(case, position, dtype, elements)? } else { Vec::new() };
            operands.push(Some(BufferData {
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
        Ok(TimingData { operands, constants: constants.collect::<Result<_>>()? })
    }

    /// The data to time a shape on.
    pub fn timing_inputs(&self, shape: &[i64]) -> Result<TimingData> {
        self.inputs(Case::plain(shape))
    }

    /// That data, with some of what the reference makes of it on the GPU, if it takes the shape.
    pub fn timing_data(&self, shape: &[i64], attached: Attached) -> Result<TimingData> {
        let (mut data, device) = (self.timing_inputs(shape)?, Device::Attached(attached));
        let mut frame = self.tests.call(&self.interface, shape, &device.gpu())?.frame;
        let is_checked = bytes(&data) <= MAX_BYTES
            && self.tests.reference.as_ref().is_some_and(|(reference, _)| reference.admit(&mut frame));
        if !is_checked {
            return Ok(data);
        }
        let results =
            self.run_reference(Case::plain(shape), &device).map_err(|error| error.at("the reference"))?;
        for (position, buffer) in self.outputs() {
            let Some(contents) = &mut data.operands[buffer] else { continue };
            let elements = contents.elements.min(self.tests.compared_elements(position, shape)) as usize;
            let size = contents.dtype.bytes() as usize;
            let expected =
                |index| self.expected(position, &results.outputs[buffer].from((index * size) as u64)[..size]);
            let spots = (0..elements).rev().step_by((elements / SPOT_CHECKS) | 1);
            contents.expected = spots.map(|index| (index, expected(index))).collect();
        }
        Ok(data)
    }
}
