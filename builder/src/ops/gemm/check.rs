//! Runs one configuration on random operands, and compares with the reference.

use kernelpack::{
    Gemm,
    format::{Call, Operand, gemm as var},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{reference::Reference, storage::Storage};
use crate::{
    Error, Result,
    device::{Device, HostBuffer, Launched, Specimen},
    operation::reference::Tally,
};

/// A GEMM with the operands that [`Gemm`] does not describe.
///
/// A, B and C lie exactly as far off a 16-byte boundary as [`Gemm::alignments`] allows. All that a kernel must
/// not read is NaN: the gaps between rows, C if beta is 0, and A and B if alpha is.
///
/// ```
/// use kernelpack::{Activation, Capability, DType, Gemm, Gpu, Layout};
/// use kernelpack_builder::{device::{Device, Specimen}, gemm::Check};
/// use kernelpack_kernels::gemm::{Blueprint, Config};
///
/// let gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
/// let general = Blueprint::general(DType::F16, Layout::NN, &gpu);
/// let specimen = Specimen::generate(&Config::plain(general).recipe());
/// let gemm = Gemm::new(DType::F16, 37, 21, 50).beta(0.5).activation(Activation::Gelu);
/// let checked = Check { bias: true, ..Check::new(gemm) }.run(&specimen, &Device::emulated(gpu))?;
/// assert_eq!(checked.launches.len(), 1);
/// # Ok::<(), kernelpack_builder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check {
    /// The problem.
    pub gemm: Gemm,
    /// Whether there is a bias.
    pub bias: bool,
    /// How many elements the bias lies past an aligned address.
    pub bias_offset: usize,
    /// Whether A has a scale, and whether B has.
    pub scales: [bool; 2],
    /// Decides the operands' values.
    pub seed: u64,
}

/// What a [`Check`] that passed saw.
#[derive(Clone, Debug)]
pub struct Checked {
    /// The outputs without gaps: C in row-major order, or a tensor by image, pixel and channel.
    pub output: Vec<f64>,
    /// The launches and their counters, if the emulator ran them.
    pub launches: Vec<Launched>,
}

impl Check {
    /// With no bias and no scales.
    pub fn new(gemm: Gemm) -> Self {
        Self { gemm, bias: false, bias_offset: 0, scales: [false; 2], seed: 0 }
    }

    /// Plans for the device's properties and runs there.
    ///
    /// # Errors
    /// Bad input if the configuration is not legal for the problem. A failure if a kernel faults, an output is
    /// wrong, or anything but the outputs has changed.
    pub fn run(&self, specimen: &Specimen, device: &Device) -> Result<Checked> {
        self.run_as(specimen, device, device.gpu().multiprocessors)
    }

    /// As [`Check::run`], but plans for so many multiprocessors, which can make a small problem fill many waves.
    pub fn run_as(&self, specimen: &Specimen, device: &Device, multiprocessors: u32) -> Result<Checked> {
        let mut gpu = device.gpu();
        gpu.multiprocessors = multiprocessors;
        let (planner, plan) = specimen.plan(&self.gemm, gpu)?;
        let storage = Storage::new(plan.call())?;
        let before = self.operands(specimen, plan.call(), &storage)?;
        let mut after = before.clone();
        let launches = device.execute(planner, &plan, &mut after)?;
        Ok(Checked { output: compare(storage, &before, after)?, launches })
    }

    fn operands(
        &self,
        specimen: &Specimen,
        call: &Call,
        storage: &Storage,
    ) -> Result<Vec<Option<HostBuffer>>> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut buffers = Vec::new();
        for (index, name) in (0..).zip(var::OPERANDS) {
            let indices: Vec<usize> = match index {
                var::A => storage.a.indices().collect(),
                var::B => storage.b.indices().collect(),
                var::C => storage.c.indices().filter(|_| storage.beta != 0.0).collect(),
                var::BIAS if self.bias => (0..storage.sizes[2]).collect(),
                var::SCALE_A | var::SCALE_B if self.scales[usize::from(index - var::SCALE_A)] => vec![0],
                _ => {
                    buffers.push(None);
                    continue;
                }
            };
            let operand = call.operands[usize::from(index)];
            let operand = operand.ok_or_else(|| Error::input(format!("this problem takes no {name}")))?;
            let mut buffer = HostBuffer::poisoned(&operand, self.offset_elements(index, &operand));
            for at in indices {
                let is_scale = index >= var::SCALE_A;
                let value = if is_scale {
                    rng.random_range(0.5..1.5)
                } else {
                    specimen.draw(call, operand.dtype, &mut rng)
                };
                buffer.set(at, value);
            }
            buffers.push(Some(buffer));
        }
        Ok(buffers)
    }

    fn offset_elements(&self, index: u8, operand: &Operand) -> usize {
        match index {
            var::BIAS => self.bias_offset,
            _ => (operand.alignment % 16 / operand.dtype.bytes()) as usize,
        }
    }
}

/// The outputs, if they are right and nothing else was written.
fn compare(
    storage: Storage,
    before: &[Option<HostBuffer>],
    after: Vec<Option<HostBuffer>>,
) -> Result<Vec<f64>> {
    let read = |operand: u8, index| before[usize::from(operand)].as_ref().map(|buffer| buffer.get(index));
    let mut tally = Tally::new(after, "batch, row and column")?;
    (Reference { storage, read })
        .all()
        .for_each(|(at, expected)| tally.compare(at, storage.c.index(at), expected));
    tally.finish(before, &var::OPERANDS)
}
