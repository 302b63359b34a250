//! Runs a kernel again and again on a full GPU. A race that small problems never lose shows as changed bits.

use kernelpack::{
    DType, Gpu, Source,
    driver::Launcher,
    format::{Call, operands},
};

use super::Task;
use crate::{
    Error, Result,
    device::{Attached, LaunchBundle, POISON, harness::TimingHarness},
    input::array::element,
    operation::{Lowered, Operation},
};

/// For each multiprocessor, so that blocks run side by side and one after another.
const TILES: u32 = 4;

/// A call that has work for so many multiprocessors. `None` unless the task's kernel is for tensor cores.
pub(super) fn call(operation: &dyn Operation, task: &Task, gpu: &Gpu, multiprocessors: u32) -> Option<Call> {
    let traits = operation.candidate(&task.configuration.params, &task.tuned).ok()?.traits?;
    traits.math.uses_tensor_cores().then_some(())?;
    let shapes = operation.crowded(&traits, TILES * multiprocessors);
    let mut calls = shapes.iter().filter_map(|shape| operation.call(shape, gpu).ok());
    calls.find(|call| task.configuration.admit(&mut { call.frame }))
}

/// Each run must agree with the reference at some places, write every output, and give the bits of the first.
pub(super) fn run(
    operation: &dyn Operation,
    task: &Task,
    bundle: &LaunchBundle,
    attached: &Attached,
    runs: u32,
) -> Result<()> {
    let gpu = attached.gpu();
    // The stand-in runs one block at a time anyway.
    let multiprocessors = if attached.source() == Source::Emulated { 1 } else { gpu.multiprocessors };
    let call = call(operation, task, &gpu, multiprocessors)
        .ok_or_else(|| Error::failed("it is legal for no problem that fills this GPU"))?;
    let (planner, plan) = bundle.plan(&Lowered(&call), gpu)?;
    let (session, no_room) = (attached.session()?, || Error::failed("the GPU has too little free memory"));
    let harness = TimingHarness::new(&session, &operation.timing_data(&call)?)?.ok_or_else(no_room)?;
    let launcher = Launcher::new(planner, &session);
    let plans = [(&launcher, plan)];
    let contenders = harness.contenders(&plans)?.ok_or_else(no_room)?;

    let output = call.operands[usize::from(operands::OUTPUT)].expect("every call has an output").dtype;
    let mut first = None::<Vec<u8>>;
    let compare = |run| {
        harness.check(contenders[0].as_ref())?;
        let bytes = harness.output()?;
        let fault = fault(output, &bytes, first.as_deref());
        first.get_or_insert(bytes);
        fault.map_or(Ok(()), |fault| Err(Error::failed(format!("in run {run}, {fault}"))))
    };
    (1..=runs).try_for_each(compare).map_err(|error| error.at(operation.describe(&call.frame)))
}

/// What is wrong with a run's output, which is the first run's unless that is given.
fn fault(dtype: DType, output: &[u8], first: Option<&[u8]>) -> Option<String> {
    let mut elements = output.chunks(dtype.bytes() as usize);
    match first {
        Some(first) => {
            let at =
                elements.zip(first.chunks(dtype.bytes() as usize)).position(|(now, then)| now != then)?;
            Some(format!("element {at} has other bits than in the first"))
        }
        // An integer may well be all ones.
        None if element::is_integer(dtype) => None,
        None => {
            let at = elements.position(|element| element.iter().all(|&byte| byte == POISON))?;
            Some(format!("element {at} was not written"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_bit_or_one_unwritten_element_is_a_fault() {
        let first = [0, POISON, 2, 3, 4, 5];
        assert_eq!(
            [None, Some(&first[..])].map(|first_run| fault(DType::F16, &first, first_run)),
            [None, None]
        );
        let changed = fault(DType::F16, &[0, POISON, 2, 3, 5, 5], Some(&first));
        assert_eq!(changed.unwrap(), "element 2 has other bits than in the first");
        let unwritten = [0, 1, POISON, POISON];
        assert_eq!(fault(DType::F16, &unwritten, None).unwrap(), "element 1 was not written");
        assert_eq!(fault(DType::S8, &unwritten, None), None);
    }
}
