//! One call of a configuration, held against the reference's or against the user's arrays.

use std::{collections::BTreeSet, sync::Arc};

use kernelpack::format::{Access, Parameter};

use super::{
    Case, Example, MAX_BYTES, Tester, bundle, bytes,
    results::{Output, Results, Run, is_unwritten},
};
use crate::{
    Context, Error, Result,
    device::{Blocks, Device, LaunchBundle, harness::Expected},
    input::array::element,
    operation::Lowered,
    support::lock,
};

/// The warp instructions that the emulator may take for one call: about a second's worth.
const STEPS: u64 = 1 << 23;
/// The reference may take so many times more, since its results serve every configuration.
const REFERENCE_FACTOR: u64 = 4;
/// A call whose first and last blocks show too little is run whole, if that takes at most so many times more.
const DOUBTFUL_FACTOR: u64 = 16;
/// A difference within so many times the tolerance may be that of sums in another order.
const NEAR: f64 = 100.0;

/// How much of a call's outputs was compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extent {
    Nothing,
    /// What the first and the last blocks write.
    Ends,
    Whole,
}

/// A comparison that found no difference.
pub(super) struct Comparison {
    pub extent: Extent,
    /// What it cost, and what a whole one would cost, in budgets of one call.
    pub spent: f64,
    pub needed: f64,
}

impl Tester {
    /// What a call leaves in its outputs, once it is known to have left its inputs alone. `steps` is the
    /// emulator's budget, if the case has one.
    fn run(&self, bundle: &LaunchBundle, case: Case, device: &Device, steps: u64) -> Result<Results> {
        let (call, inputs) = (self.tests.call_for(&self.interface, case, &device.gpu())?, self.inputs(case)?);
        let (planner, plan) = bundle.plan(&Lowered(&call), device.gpu())?;
        let (run, bytes) =
            (Run { interface: &self.interface, inputs: &inputs, is_offset: case.is_offset }, bytes(&inputs));
        match device {
            Device::Emulated(emulator) if case.is_budgeted => {
                run.emulated(emulator, Some(steps), planner, &plan)
            }
            _ if bytes > MAX_BYTES => Err(Error::failed(format!(
                "the buffers have {bytes} bytes, and {MAX_BYTES} at most are compared"
            ))),
            Device::Emulated(emulator) => run.emulated(emulator, None, planner, &plan),
            Device::Attached(_) => run.on_gpu(device, planner, &plan),
        }
    }

    /// A failure here is no candidate's, so it is bad input. A GPU is quick, and its results large, so only the
    /// emulator's are kept.
    fn reference_results(&self, case: Case, device: &Device) -> Result<Arc<Results>> {
        let (case, key) = (Case { is_offset: false, ..case }, (case.shape.to_vec(), case.is_budgeted));
        let is_kept = matches!(device, Device::Emulated(_));
        let kept = || lock(&self.results);
        if let Some(known) = kept().get(&key).filter(|_| is_kept) {
            return Ok(known.clone());
        }
        let place = format!("the reference of `{}` {}", self.interface.name, self.describe(case));
        let results = Arc::new(self.run_reference(case, device).or_input(place)?);
        kept().extend(is_kept.then(|| (key, results.clone())));
        Ok(results)
    }

    pub(super) fn run_reference(&self, case: Case, device: &Device) -> Result<Results> {
        let reference = self.tests.reference.clone().ok_or_else(|| Error::failed("there is none"))?;
        let results =
            self.run(&bundle(&self.interface, reference), case, device, REFERENCE_FACTOR * STEPS)?;
        // Against such a result a kernel that does nothing would pass.
        for (position, buffer) in self.outputs().filter(|_| results.blocks == Blocks::All) {
            let (Parameter { name, dtype, .. }, output) =
                (&self.interface.parameters[position], &results.outputs[buffer]);
            let mut values = output.elements(dtype.bytes()).map(|bytes| element::decode(*dtype, bytes));
            if !element::is_integer(*dtype) && !output.from(0).is_empty() && values.all(f64::is_nan) {
                return Err(Error::failed(format!(
                    "all of `{name}` is unwritten or NaN; see to the `data` of its inputs"
                )));
            }
        }
        Ok(results)
    }

    /// Each output's position among the parameters and among the buffers.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (usize, usize)> {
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

    pub(super) fn expected(&self, position: usize, bytes: &[u8]) -> Expected {
        let value = element::decode(self.interface.parameters[position].dtype, bytes);
        Expected::within(
            value,
            self.tests.tolerances.get(position).map_or(0.0, |tolerance| tolerance.around(value)),
        )
    }

    /// Runs a case, and compares all that both the configuration and the reference are known to have finished.
    pub(super) fn compare_on(
        &self,
        bundle: &LaunchBundle,
        case: Case,
        device: &Device,
    ) -> Result<Comparison> {
        let blame = |error: Error| Error::failed(error).at(self.describe(case));
        let mut got = self.run(bundle, case, device, STEPS).map_err(blame)?;
        let right = match case.example {
            Some(example) => Arc::new(self.results_of(example)),
            None => self.reference_results(case, device)?,
        };
        if got.blocks != Blocks::All
            && got.needed_steps <= DOUBTFUL_FACTOR * STEPS
            && self.is_doubtful(&got, &right)
        {
            got = self.run(bundle, case, device, DOUBTFUL_FACTOR * STEPS).map_err(blame)?;
        }
        let (blocks, mut has_compared) = ([got.blocks, right.blocks], false);
        let is_whole = blocks == [Blocks::All; 2];
        for (position, buffer) in self.outputs() {
            let is_out = matches!(self.interface.parameters[position].buffer, Some((Access::Out, _)));
            if is_whole || is_out && !blocks.contains(&Blocks::Few) {
                let outputs = [&got.outputs[buffer], &right.outputs[buffer]];
                has_compared |= self.compare(position, case.shape, outputs, blocks).map_err(blame)?;
            }
        }
        let load = |ours: u64, theirs: u64| ours.max(theirs / REFERENCE_FACTOR) as f64 / STEPS as f64;
        Ok(Comparison {
            extent: match (is_whole, has_compared) {
                (true, _) => Extent::Whole,
                (_, true) => Extent::Ends,
                _ => Extent::Nothing,
            },
            spent: load(got.spent_steps, right.spent_steps),
            needed: load(got.needed_steps, right.needed_steps),
        })
    }

    /// Whether some blocks' results say too little beside the reference's. A capped grid leaves the end of an output
    /// unwritten, and so does a loop whose last turn falls to another block: only the rest tell the two apart.
    fn is_doubtful(&self, got: &Results, right: &Results) -> bool {
        self.outputs().any(|(position, buffer)| {
            let Parameter { dtype, buffer: access, .. } = &self.interface.parameters[position];
            match (got.blocks, access) {
                (Blocks::Ends, Some((Access::Out, _))) => {
                    got.outputs[buffer].lacks_an_end_of(&right.outputs[buffer], dtype.bytes())
                }
                _ => right.blocks == Blocks::All,
            }
        })
    }

    fn results_of(&self, example: &Example) -> Results {
        let buffers = self.interface.parameters.iter().enumerate().filter(|(_, one)| one.buffer.is_some());
        let outputs = buffers
            .map(|(at, _)| example.outputs.get(&at).map_or_else(Output::default, |one| Output::of(one)));
        Results { outputs: outputs.collect(), blocks: Blocks::All, needed_steps: 0, spent_steps: 0 }
    }

    /// Holds one output against the right one. An element that is unwritten counts only where all blocks ran.
    /// Returns whether any was compared.
    fn compare(
        &self,
        position: usize,
        shape: &[i64],
        [got, right]: [&Output; 2],
        blocks: [Blocks; 2],
    ) -> Result<bool> {
        let Parameter { name, dtype, .. } = self.interface.parameters[position];
        let tolerance = self.tests.tolerances.get(position).copied().unwrap_or_default();
        // Two 64-bit integers can differ and still be the same float.
        let is_exact = element::is_integer(dtype) && tolerance.around(1.0) == 0.0;
        let is_known = |side: usize, bytes: &[u8]| blocks[side] == Blocks::All || !is_unwritten(bytes);
        let (size, mut has_compared) = (dtype.bytes() as usize, false);
        let elements = self.tests.compared_elements(position, shape);
        for start in got.starts().chain(right.starts()).collect::<BTreeSet<_>>() {
            if got.from(start) == right.from(start) {
                has_compared = true;
                continue;
            }
            let pairs = got.from(start).chunks_exact(size).zip(right.from(start).chunks_exact(size));
            for (index, (ours, theirs)) in (start / size as u64..elements).zip(pairs) {
                if !is_known(0, ours) || !is_known(1, theirs) {
                    continue;
                }
                has_compared = true;
                let (value, expected) = (element::decode(dtype, ours), self.expected(position, theirs));
                if ours != theirs && (is_exact || !expected.accepts(value)) {
                    let right = element::decode(dtype, theirs);
                    let hint = match (value - right).abs() <= NEAR * tolerance.around(right) && !is_exact {
                        true => "; if that is rounding, as in a long sum, raise its `tolerance`",
                        false if is_unwritten(ours) && value.is_nan() => "; nothing wrote it",
                        false => "",
                    };
                    return Err(Error::failed(format!("{name}[{index}] is {value}, not {expected}{hint}")));
                }
            }
        }
        Ok(has_compared)
    }
}
