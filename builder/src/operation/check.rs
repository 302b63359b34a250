//! The one checker: runs a configuration on random operands, and compares with the operation's reference.

use std::fmt::Debug;

use kernelpack::{
    DType, Problem,
    format::{Access, Call, Operand, OperandSpec, operands},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    BuiltIn,
    reference::{Inputs, Output, View},
};
use crate::{
    Error, Result,
    device::{
        Device, HostBuffer, LaunchBundle, Launched,
        harness::{BufferData, TimingData},
    },
    input::array::element,
};

/// The outputs that are compared before a timing counts.
const SPOT_CHECKS: usize = 24;

/// A problem with the operands that it does not describe.
///
/// Each required operand lies exactly as far off a 16-byte boundary as the problem's alignments allow. All that a
/// kernel must not read is NaN, such as the gaps between rows, and nothing but the outputs may be written.
///
/// ```
/// use kernelpack::{Activation, Capability, DType, Gemm, Gpu, Layout, format::operands::BIAS};
/// use kernelpack_builder::{device::{Device, LaunchBundle}, operation::Check};
/// use kernelpack_kernels::gemm::{Blueprint, Config};
///
/// let gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
/// let general = Blueprint::general(DType::F16, Layout::NN, &gpu);
/// let bundle = LaunchBundle::generate(&Config::plain(general).recipe());
/// let gemm = Gemm::new(DType::F16, 37, 21, 50).beta(0.5).activation(Activation::Gelu);
/// let checked = Check::new(gemm).with(BIAS, true).run(&bundle, &Device::emulated(gpu))?;
/// assert_eq!((checked.launches.len(), checked.output.len()), (1, 37 * 21));
/// # Ok::<(), kernelpack_builder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check<P> {
    pub problem: P,
    /// For each place, whether the optional operand there is given.
    pub optional: [bool; operands::PREPARED as usize],
    /// How many elements those lie past an aligned address.
    pub offset: usize,
    /// Whether the inputs are negative, with some NaNs and many of -inf.
    pub extremes: bool,
    /// The most shared memory that the plan counts on, with which a small problem can overflow it.
    pub shared_bytes: u32,
    /// Decides the operands' values.
    pub seed: u64,
}

/// How closely a configuration is verified.
#[derive(Clone, Copy, Debug)]
pub struct Scrutiny {
    /// Whether the kernel is tried in every way, and not only its launch arguments.
    pub is_thorough: bool,
    /// With the configuration's parameters, it decides the problems.
    pub seed: u64,
}

impl Scrutiny {
    /// That of the configuration with these parameters.
    pub fn seed_for(self, params: &str) -> u64 {
        params.bytes().fold(self.seed, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte))
    }
}

/// What a [`Check`] that passed saw.
#[derive(Clone, Debug)]
pub struct Checked {
    /// The outputs without gaps: C in row-major order, or a tensor by image, pixel and channel.
    pub output: Vec<f64>,
    /// The launches and their counters, if the emulator ran them.
    pub launches: Vec<Launched>,
}

impl<P: Problem + Debug> Check<P> {
    /// With ordinary values, and no optional operand.
    pub fn new(problem: P) -> Self {
        Self {
            problem,
            optional: Default::default(),
            offset: 0,
            extremes: false,
            shared_bytes: u32::MAX,
            seed: 0,
        }
    }

    pub fn with(mut self, place: u8, is_given: bool) -> Self {
        self.optional[usize::from(place)] = is_given;
        self
    }

    /// Plans for so many multiprocessors, which can make a small problem fill many waves, and runs on the device.
    ///
    /// # Errors
    /// Bad input if the configuration is not legal for the problem. A failure if a kernel faults, an output is
    /// wrong, or anything but the outputs has changed.
    pub fn run_as(
        &self,
        operation: &dyn BuiltIn,
        bundle: &LaunchBundle,
        device: &Device,
        multiprocessors: u32,
    ) -> Result<Checked> {
        let mut gpu = device.gpu();
        gpu.multiprocessors = multiprocessors;
        gpu.shared_bytes = gpu.shared_bytes.min(self.shared_bytes);
        let (planner, plan) = bundle.plan(&self.problem, gpu)?;
        let (call, mut rng) = (plan.call(), ChaCha8Rng::seed_from_u64(self.seed));
        let mut before = vec![None; call.operands.len()];
        for spec in specs(call) {
            before[usize::from(spec.place)] =
                self.operand(operation, call, spec, bundle.may_truncate, &mut rng)?;
        }
        poison_unindexed(operation, call, &mut before);
        let mut after = before.clone();
        let launches = device.execute(planner, &plan, &mut after)?;

        let algorithm = bundle.configuration.algorithm;
        let read = |operand: u8, index| before[usize::from(operand)].as_ref().map(|buffer| buffer.get(index));
        let mut output = Vec::new();
        for expected in operation.outputs(call, Inputs { read: &read, algorithm }) {
            let place = usize::from(expected.place);
            if let Some((buffer, operand)) = after[place].take().zip(call.operands[place]) {
                output.extend(compare(buffer, operand.name, &expected)?);
            }
        }
        let is_written = |place: usize| after[place].is_some() && after[place] != before[place];
        match specs(call).iter().find(|spec| is_written(spec.place.into())) {
            Some(spec) => Err(Error::failed(format!("the input {} was written", spec.name))),
            None => Ok(Checked { output, launches }),
        }
    }

    /// As [`Check::run_as`] for a verification, in which any error is a failure that names the problem.
    pub fn verify(
        &self,
        operation: &dyn BuiltIn,
        bundle: &LaunchBundle,
        device: &Device,
        multiprocessors: u32,
    ) -> Result<()> {
        self.run_as(operation, bundle, device, multiprocessors).map(drop).map_err(|error| {
            Error::failed(format!("{error}\nThe problem was {self:?}, on {multiprocessors} multiprocessors"))
        })
    }

    fn operand(
        &self,
        operation: &dyn BuiltIn,
        call: &Call,
        spec: &OperandSpec,
        may_truncate: bool,
        rng: &mut ChaCha8Rng,
    ) -> Result<Option<HostBuffer>> {
        let operand = match (call.operands[usize::from(spec.place)], self.optional[usize::from(spec.place)]) {
            (None, true) => return Err(Error::input(format!("this problem does not take {}", spec.words))),
            (Some(operand), is_given) if is_given || !operand.optional => operand,
            _ => return Ok(None),
        };
        let (operand, pointers) = match operation.pointees(call, spec.place) {
            Some((pointees, starts)) => (pointees, Some(starts)),
            None => (operand, None),
        };
        let own_offset = (operand.alignment % 16 / operand.dtype.bytes()) as usize;
        let mut buffer =
            HostBuffer::poisoned(&operand, if operand.optional { self.offset } else { own_offset });
        buffer.pointers = pointers;
        if let Some(indices) = operation.indices(call, spec.place, Some(rng)) {
            indices.into_iter().enumerate().for_each(|(at, index)| buffer.set(at, index.into()));
            return Ok(Some(buffer));
        }
        if let Some(words) = operation.encoded(call, spec.place, rng) {
            (0..operand.elements as usize)
                .zip(words.iter().cycle())
                .for_each(|(at, &word)| buffer.set(at, word.into()));
            return Ok(Some(buffer));
        }
        let dtype = drawn_type(operation, &operand);
        for at in read_part(operation, call, spec, &operand).indices() {
            let value = element::draw(dtype, rng);
            let value = if may_truncate { element::round(dtype, value) } else { value };
            let value = match rng.random_range(0..32) {
                _ if matches!(spec.place, operands::INPUT_SCALE | operands::WEIGHT_SCALE) => {
                    rng.random_range(0.5..1.5)
                }
                _ if !self.extremes => value,
                0 => f64::NAN,
                1..12 => f64::NEG_INFINITY,
                _ => -value.abs(),
            };
            buffer.set(at, value);
        }
        Ok(Some(buffer))
    }
}

/// Leaves of each operand only its [`BuiltIn::indexed_part`].
fn poison_unindexed(operation: &dyn BuiltIn, call: &Call, buffers: &mut [Option<HostBuffer>]) {
    for spec in specs(call) {
        let read =
            |operand: u8, index| buffers[usize::from(operand)].as_ref().map(|buffer| buffer.get(index));
        let part = operation.indexed_part(call, spec.place, Inputs { read: &read, algorithm: None });
        if let (Some(part), Some(buffer)) = (part, &mut buffers[usize::from(spec.place)]) {
            buffer.retain(part);
        }
    }
}

/// An operand's values, if they are right and nothing else of its buffer was written.
fn compare(mut buffer: HostBuffer, name: &str, Output { axes, view, line, .. }: &Output) -> Result<Vec<f64>> {
    let ([images, rows, columns], mut values, mut wrong) = (view.extents, Vec::new(), Vec::new());
    for [image, row] in (0..images * rows).map(|position| [position / rows, position % rows]) {
        for (column, expected) in line([image, row], 0..columns).into_iter().enumerate() {
            let at = [image, row, column];
            let got = buffer.get(view.index(at));
            wrong.extend((!expected.accepts(got)).then_some((at, got, expected)));
            values.push(got);
            buffer.poison(view.index(at));
        }
    }
    match (wrong.first(), buffer.first_written()) {
        (Some((at, got, expected)), _) => Err(Error::failed(format!(
            "{} of {} outputs are wrong; {axes} {at:?} is {got}, not {expected}",
            wrong.len(),
            values.len()
        ))),
        (_, Some(index)) => {
            Err(Error::failed(format!("element {index} of {name}'s buffer is no output, but was written")))
        }
        _ => Ok(values),
    }
}

impl TimingData {
    /// Random inputs, without the optional ones, and the right values at the outputs' corners and at some more places.
    pub fn random(operation: &dyn BuiltIn, call: &Call) -> Self {
        let mut operands = vec![None; call.operands.len()];
        for spec in specs(call) {
            let Some(operand) = call.operands[usize::from(spec.place)].filter(|one| !one.optional) else {
                continue;
            };
            let drawn = if read_part(operation, call, spec, &operand).extents.contains(&0) {
                0
            } else {
                operand.elements
            };
            let mut data = BufferData::random(drawn_type(operation, &operand), drawn, spec.place.into());
            if let Some(indices) = operation.indices(call, spec.place, None) {
                data.initial = indices.into_iter().flat_map(i32::to_le_bytes).collect();
            }
            if let Some(words) = operation.encoded(call, spec.place, &mut ChaCha8Rng::seed_from_u64(0)) {
                data.initial = words.into_iter().flat_map(u32::to_le_bytes).collect();
            }
            let written = spec.access != Access::In;
            let dtype = if written { operand.dtype } else { data.dtype };
            operands[usize::from(spec.place)] =
                Some(BufferData { dtype, elements: operand.elements, written, ..data });
        }
        let read = |operand: u8, at| operands[usize::from(operand)].as_ref()?.get(at);
        let spot_checks = |Output { place, view, line, .. }| {
            let ([a, b, c], mut rng) = (view.extents.map(|size| size - 1), ChaCha8Rng::seed_from_u64(0));
            let inner =
                std::iter::repeat_with(|| view.extents.map(|size| rng.random_range(0..size as u64) as usize));
            let spots = [[0; 3], [0, b, 0], [a, 0, c], [a, b, c]].into_iter().chain(inner).take(SPOT_CHECKS);
            (place, Vec::from_iter(spots.map(|at @ [a, b, c]| (view.index(at), line([a, b], c..c + 1)[0]))))
        };
        let outputs = operation.outputs(call, Inputs { read: &read, algorithm: None });
        for (place, expected) in Vec::from_iter(outputs.into_iter().map(spot_checks)) {
            if let Some(output) = &mut operands[usize::from(place)] {
                output.expected = expected;
            }
        }
        Self { operands, constants: Vec::new() }
    }
}

fn specs(call: &Call) -> &'static [OperandSpec] {
    call.schema.map_or(&[], |schema| schema.operands)
}

fn read_part(operation: &dyn BuiltIn, call: &Call, spec: &OperandSpec, operand: &Operand) -> View {
    let elements = if spec.access == Access::Out { 0 } else { operand.elements as usize };
    operation.read_part(call, spec.place).unwrap_or(View::flat(elements))
}

/// tf32 is stored as f32.
fn drawn_type(operation: &dyn BuiltIn, operand: &Operand) -> DType {
    if operation.dtype() == DType::Tf32 { DType::Tf32 } else { operand.dtype }
}
