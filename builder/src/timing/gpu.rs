//! Timings from CUDA events.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{
    Buffer, Planner, Source,
    driver::Launcher,
    format::{Call, Operand, Var},
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Record, Request, Timer, from_ms};
use crate::{
    Error, Result,
    array::element,
    device::{Attached, Memory, Session, Specimen},
    log::Time,
    operation::{Candidate, Lowered, Operation, describe_shape},
    progress::Progress,
    ptxas::Assembler,
    reference::Expected,
};

/// Inputs repeat after this many elements: a prime, so that no two rows or tiles are alike.
const PERIOD: usize = 65_521;
/// Periods in one copy to the device.
const PERIODS_PER_COPY: usize = 32;
/// The median of this many samples counts.
const SAMPLES: usize = 5;
/// A sample repeats a short kernel for about this long, since events resolve only about half a microsecond.
const SAMPLE_MS: f64 = 0.2;
const MAX_REPEATS: f64 = 50.0;

pub(super) struct GpuTimer<'a> {
    operation: &'a dyn Operation,
    attached: &'a Attached,
    assembler: Option<&'a Assembler>,
    progress: &'a Progress,
    session: Session,
    /// By parameters.
    planners: BTreeMap<String, Planner>,
    /// A search times one candidate at a time, all on the same buffers.
    bench: Option<Bench>,
    complaints: BTreeSet<String>,
}

/// One call's operands on the device, and some of its right results.
struct Bench {
    call: Call,
    buffers: Vec<Option<Buffer>>,
    workspace: Buffer,
    output: (u64, Operand),
    spots: Vec<(usize, Expected)>,
}

fn bytes_of(operand: &Operand) -> u64 {
    operand.elements * u64::from(operand.dtype.bytes())
}

impl Bench {
    /// `None` if the GPU has too little memory.
    fn new(session: &Session, operation: &dyn Operation, call: &Call) -> Result<Option<Self>> {
        session.free_all();
        let operands = call.operands.map(|operand| operand.filter(|operand| !operand.optional));
        let workspace_bytes = call.frame.get(Var::WORKSPACE_LIMIT) as u64;
        let needed = operands.iter().flatten().map(bytes_of).fold(workspace_bytes, u64::saturating_add);
        // The rest is for modules, and for rounding to pages.
        if needed > session.free_bytes()? / 16 * 15 {
            return Ok(None);
        }
        let (mut buffers, mut inputs, mut output) = (vec![None; operands.len()], BTreeMap::new(), None);
        for (index, operand) in (0..).zip(operands).filter_map(|(index, operand)| Some((index, operand?))) {
            let address = session.alloc(bytes_of(&operand))?;
            buffers[usize::from(index)] =
                Some(Buffer::new(address, operand.dtype, operand.elements as usize));
            match index == operation.names().output {
                true => output = Some((address, operand)),
                false => drop(inputs.insert(index, fill(session, address, &operand, index)?)),
            }
        }
        Ok(Some(Self {
            call: *call,
            buffers,
            workspace: Buffer::workspace(session.alloc(workspace_bytes)?, workspace_bytes as usize),
            output: output.ok_or_else(|| Error::failed("the call has no output"))?,
            spots: operation.spot_checks(call, &|operand, at| Some(inputs.get(&operand)?[at % PERIOD]))?,
        }))
    }

    /// The median time of a call, once one has given right results.
    fn time_ms(&self, session: &Session, planner: &Planner, source: Source) -> Result<f64> {
        let planner = Planner::new(planner.pack(), planner.gpu()).map_err(Error::failed)?;
        let plan = planner.plan_with(&Lowered(&self.call), 0).map_err(Error::failed)?;
        let launcher = Launcher::new(planner, session);
        // SAFETY: the buffers were allocated for this call and outlive it, and the kernels are our own.
        let launch = || unsafe { launcher.launch(&(), &plan, &self.buffers, Some(self.workspace)) };
        let time = |repeats: usize| {
            let queue = || (0..repeats).try_for_each(|_| launch()).map_err(Error::failed);
            session.time_ms(queue).map(|milliseconds| milliseconds / repeats as f64)
        };
        session.poison(self.output.0, bytes_of(&self.output.1))?;
        time(1)?;
        self.check(session)?;
        // The stand-in's clock resolves any launch, and each one costs a whole emulation.
        let repeats =
            if source == Source::Emulated { 1.0 } else { (SAMPLE_MS / time(1)?).clamp(1.0, MAX_REPEATS) };
        let mut samples = (0..SAMPLES).map(|_| time(repeats as usize)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(f64::total_cmp);
        Ok(samples[SAMPLES / 2])
    }

    fn check(&self, session: &Session) -> Result<()> {
        let (address, Operand { dtype, .. }) = self.output;
        let bytes = &mut [0; 8][..dtype.bytes() as usize];
        for (index, expected) in &self.spots {
            session.read(address + (index * bytes.len()) as u64, bytes)?;
            let got = element::decode(dtype, bytes);
            if !expected.accepts(got) {
                return Err(Error::failed(format!("element {index} of the output is {got}, not {expected}")));
            }
        }
        Ok(())
    }
}

/// Fills an input with random data, since zeros draw less power and so run faster. Returns one period.
fn fill(session: &Session, address: u64, operand: &Operand, seed: u8) -> Result<Vec<f64>> {
    let (mut rng, dtype) = (ChaCha8Rng::seed_from_u64(seed.into()), operand.dtype);
    let length = PERIOD.min(operand.elements as usize);
    let values: Vec<_> = (0..length).map(|_| element::round(dtype, element::draw(dtype, &mut rng))).collect();
    let mut period = vec![0; length * dtype.bytes() as usize];
    let places = period.chunks_exact_mut(dtype.bytes() as usize);
    places.zip(&values).for_each(|(bytes, &value)| element::encode(dtype, value, bytes));
    let (copy, total) = (period.repeat(PERIODS_PER_COPY), bytes_of(operand));
    for start in (0..total).step_by(copy.len().max(1)) {
        session.write(address + start, &copy[..copy.len().min((total - start) as usize)])?;
    }
    Ok(values)
}

impl<'a> GpuTimer<'a> {
    pub fn new(
        operation: &'a dyn Operation,
        attached: &'a Attached,
        assembler: Option<&'a Assembler>,
        progress: &'a Progress,
    ) -> Result<Self> {
        let (session, planners, complaints) = (attached.session()?, BTreeMap::new(), BTreeSet::new());
        Ok(Self { operation, attached, assembler, progress, session, planners, bench: None, complaints })
    }

    /// Generates and assembles what is new, so that the code that is timed is the code that ships.
    fn prepare(&mut self, candidates: &[&Candidate]) -> Result<()> {
        let new: Vec<_> = candidates.iter().filter(|c| !self.planners.contains_key(c.params())).collect();
        let (signature, gpu) = (self.operation.signature(), self.attached.gpu());
        // The stand-in runs only PTX.
        let assembler = self.assembler.filter(|_| self.attached.source() == Source::Measured);
        let plan = |candidate: &&&Candidate| {
            let mut specimen = Specimen::generate(&candidate.recipe);
            for kernel in &mut specimen.kernels {
                let target = Assembler::target(kernel.target, gpu.capability);
                let assembled = assembler.map(|assembler| assembler.assemble(kernel, target)).transpose()?;
                kernel.cubins.extend(assembled.flatten().map(|assembled| (target, assembled.cubin)));
            }
            Ok((candidate.params().to_owned(), specimen.planner(signature, gpu)?))
        };
        // A kernel's first candidate fills the assembler's cache for the others.
        let families: Vec<_> = new.chunk_by(|a, b| a.kernel() == b.kernel()).collect();
        let planners = families.par_iter().flat_map_iter(|family| family.iter().map(plan));
        self.planners.extend(planners.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    /// Pushes each candidate's time. It stops early only with an error, or for lack of memory.
    fn time_request(&mut self, request: &Request, times: &mut Vec<Time>) -> Result<()> {
        self.prepare(&request.candidates)?;
        for candidate in &request.candidates {
            if self.bench.as_ref().is_none_or(|bench| bench.call != *request.call) {
                self.bench = Bench::new(&self.session, self.operation, request.call)?;
            }
            let Some(bench) = &self.bench else { return Ok(()) };
            let outcome =
                bench.time_ms(&self.session, &self.planners[candidate.params()], self.attached.source());
            times.push(outcome.as_ref().ok().copied().and_then(from_ms));
            let Err(cause) = outcome else { continue };

            // It may have written to the inputs.
            self.bench = None;
            let shape = describe_shape(self.operation.names(), &request.call.frame);
            let complaint = format!("`{}` failed on {shape}: {cause}", candidate.params());
            if self.session.synchronize().is_err() {
                let advice =
                    "the GPU's context is lost; a sweep has logged the failure, and passes it when run again";
                return Err(Error::failed(format!("{complaint}; {advice}")));
            }
            if self.complaints.insert(candidate.params().to_owned()) {
                self.progress.note(complaint);
            }
        }
        Ok(())
    }
}

impl Timer for GpuTimer<'_> {
    fn environment(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            ("device".into(), self.attached.name().to_owned()),
            ("driver".into(), self.attached.driver_version()),
            ("assembler".into(), self.assembler.map_or("the driver's", Assembler::version).to_owned()),
        ])
    }

    fn time(&mut self, requests: &[Request], record: Record) -> Result<()> {
        for (index, request) in requests.iter().enumerate() {
            let mut times = Vec::new();
            let outcome = self.time_request(request, &mut times);
            record(index, &times).and(outcome)?;
        }
        Ok(())
    }
}
