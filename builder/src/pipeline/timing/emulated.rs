//! Timings from the emulator's counters, where there is no GPU and no model of the kernels.

use std::collections::BTreeMap;

use kernelpack::{
    Buffer,
    driver::Launcher,
    format::{Call, Step},
};
use kernelpack_emulator::{Clock, Launch, Options};
use kernelpack_profiles::GpuSpec;
use rayon::prelude::*;

use super::{Outcome, Record, Request, Timer, from_ms};
use crate::{
    Error, Result,
    device::{
        Emulator, LaunchBundle, Launched, Machine, Memory,
        harness::{BufferData, TimingData},
    },
    input::{array::element, gpu::properties},
    operation::{Candidate, Lowered, Operation},
};

/// The blocks of a launch that are run.
const SAMPLED_BLOCKS: u64 = 4;
/// Stands for the time of what the emulator cannot run, so that whatever it can run comes first.
const UNVERIFIED_MS: f64 = 1000.0;

pub(crate) struct EmulatedTimer<'a> {
    pub operation: &'a dyn Operation,
    pub gpu: &'a GpuSpec,
}

impl EmulatedTimer<'_> {
    fn time_ms(&self, candidate: &Candidate, call: &Call, data: &TimingData) -> Result<f64> {
        let bundle = LaunchBundle::generate(&candidate.recipe);
        if self.operation.is_unverified(&bundle.ptx(), &properties(self.gpu)) {
            return Ok(UNVERIFIED_MS);
        }
        // A later step may not survive what the blocks that were left out did not write.
        let launches = match self.run(&bundle, call, data, Some(SAMPLED_BLOCKS)) {
            Err(_) if bundle.kernels.len() > 1 => self.run(&bundle, call, data, None),
            outcome => outcome,
        };
        let clock = Clock {
            multiprocessors: self.gpu.multiprocessors,
            megahertz: self.gpu.clock_mhz,
            multiply_adds: self.gpu.tensor.f16.max(self.gpu.fma.f32),
            gigabytes_per_second: self.gpu.dram_gb_per_s,
        };
        let launch_ms = |Launched { geometry, counters, .. }: &Launched| {
            let launch = Launch {
                grid: geometry.grid,
                block: geometry.block,
                shared_bytes: geometry.shared_bytes,
                params: &[],
            };
            clock.launch_ms(&launch, counters)
        };
        let memsets =
            bundle.configuration.steps.iter().filter(|step| !matches!(step, Step::Launch(_))).count();
        Ok(launches?.iter().map(launch_ms).sum::<f64>() + memsets as f64 * clock.transfer_ms(0.0))
    }

    fn run(
        &self,
        bundle: &LaunchBundle,
        call: &Call,
        data: &TimingData,
        blocks: Option<u64>,
    ) -> Result<Vec<Launched>> {
        let gpu = properties(self.gpu);
        let (planner, plan) = bundle.plan(&Lowered(call), gpu)?;
        let emulator = Emulator { gpu, options: Options { hazards: false, ..Options::default() } };
        let launcher = Launcher::new(planner, emulator.machine().sampling(blocks));
        let machine = launcher.driver();
        let buffers =
            data.operands.iter().map(|one| one.as_ref().map(|one| upload(machine, one)).transpose());
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        Machine::call(&launcher, &plan, &buffers, &data.constants)?;
        Ok(machine.take_launches())
    }
}

/// Integers may be indices, so all of them are written. Floats seldom change what a kernel does: after one
/// period they repeat their first, which costs the emulator no memory.
fn upload(machine: &Machine, contents: &BufferData) -> Result<Buffer> {
    let (BufferData { dtype, elements, initial, .. }, bytes) = (contents, contents.bytes());
    let address = machine.alloc(bytes.max(1))?;
    if let Some(first) = initial.get(..dtype.bytes() as usize) {
        machine.fill(address, bytes, first)?;
        let copy =
            initial.repeat(if element::is_integer(*dtype) { (1 << 16) / initial.len() + 1 } else { 1 });
        for start in
            (0..bytes).step_by(copy.len()).take_while(|&start| start == 0 || element::is_integer(*dtype))
        {
            machine.write(address + start, &copy[..copy.len().min((bytes - start) as usize)])?;
        }
    }
    Ok(Buffer::new(address, *dtype, *elements as usize))
}

impl Timer for EmulatedTimer<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([(
            "device".into(),
            format!("{}, on {SAMPLED_BLOCKS} blocks of each launch", Emulator::NAME),
        )])
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        for (index, request) in
            requests.iter().enumerate().filter(|(_, request)| !request.candidates.is_empty())
        {
            let data = self.operation.timing_inputs(request.call)?;
            let outcome = |candidate: &&Candidate| {
                let milliseconds = self.time_ms(candidate, request.call, &data);
                let cause = milliseconds.as_ref().err().map(Error::to_string);
                Some(Outcome { time: milliseconds.ok().and_then(from_ms), spread: None, cause })
            };
            record(index, &request.candidates.par_iter().map(outcome).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}
