//! Runs one configuration on random operands, and compares with the reference.

use kernelpack::{
    Algorithm,
    format::{Call, operands},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{TensorProblem, reference::Reference, storage::Storage};
use crate::{
    Error, Result,
    device::{Device, HostBuffer, Specimen},
    operation::reference::Tally,
    ops::gemm::Checked,
};

/// A problem with the operands that it does not describe.
///
/// The input, the weight and the output lie exactly as far off a 16-byte boundary as the problem's alignments
/// allow, and nothing but the outputs may be written.
///
/// ```
/// use kernelpack::{Activation, Capability, Conv, DType, Gpu, TensorLayout::Nhwc};
/// use kernelpack_builder::{device::{Device, Specimen}, tensor::Check};
///
/// let gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
/// let general = kernelpack_kernels::conv::required(DType::F16, Nhwc, &gpu)[0];
/// let conv = Conv::new(DType::F16, Nhwc, &[2, 5, 9, 9], &[7, 5, 3, 3]).padding(&[1]).activation(Activation::Elu);
/// let check = Check { bias: true, ..Check::new(conv) };
/// let checked = check.run(&Specimen::generate(&general.recipe()), &Device::emulated(gpu))?;
/// assert_eq!(checked.output.len(), 2 * 7 * 9 * 9);
/// # Ok::<(), kernelpack_builder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Check {
    /// The problem.
    pub problem: TensorProblem,
    /// Whether a convolution has a bias.
    pub bias: bool,
    /// Whether it has a residual.
    pub residual: bool,
    /// Whether its input has a scale, and whether its weight has.
    pub scales: [bool; 2],
    /// How many elements the bias and the residual lie past an aligned address.
    pub offset: usize,
    /// For pooling and transforms: whether the input is negative, with some NaNs and many of -inf.
    pub extremes: bool,
    /// Decides the operands' values.
    pub seed: u64,
}

impl Check {
    /// With ordinary values, and no optional operand.
    pub fn new(problem: impl Into<TensorProblem>) -> Self {
        let problem = problem.into();
        Self {
            problem,
            bias: false,
            residual: false,
            scales: [false; 2],
            offset: 0,
            extremes: false,
            seed: 0,
        }
    }

    /// Plans for the device's properties and runs there. The output comes by image, pixel and channel.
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
        let (planner, plan) = specimen.plan(&self.problem, gpu)?;
        let storage = Storage::new(plan.call())?;
        let before = self.operands(specimen, plan.call())?;
        let mut after = before.clone();
        let launches = device.execute(planner, &plan, &mut after)?;

        let is_named = |one: &Algorithm| specimen.configuration.params.contains(&format!("algorithm={one}"));
        let algorithm = Algorithm::ALL.iter().copied().find(is_named);
        let read = |operand: u8, index| before[usize::from(operand)].as_ref().map(|buffer| buffer.get(index));
        let (reference, [images, channels, pixels]) =
            (Reference::new(storage, read, algorithm), storage.output.extents);
        let mut tally = Tally::new(after, "image, channel and pixel")?;
        for (image, pixel) in (0..images * pixels).map(|position| (position / pixels, position % pixels)) {
            for (channel, expected) in reference.at(image, pixel, 0..channels).into_iter().enumerate() {
                let at = [image, channel, pixel];
                tally.compare(at, storage.output.index(at), expected);
            }
        }
        Ok(Checked { output: tally.finish(&before, &operands::NAMES)?, launches })
    }

    fn operands(&self, specimen: &Specimen, call: &Call) -> Result<Vec<Option<HostBuffer>>> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let buffer = |index: u8| {
            let (operand, name) = (call.operands[usize::from(index)], operands::NAMES[usize::from(index)]);
            let is_scale = matches!(index, operands::INPUT_SCALE | operands::WEIGHT_SCALE);
            let is_given = match index {
                operands::BIAS => self.bias,
                operands::RESIDUAL => self.residual,
                _ if is_scale => self.scales[usize::from(index - operands::INPUT_SCALE)],
                _ => operand.is_some(),
            };
            if !is_given {
                return Ok(None);
            }
            let operand =
                operand.ok_or_else(|| Error::input(format!("this problem does not take {name}")))?;
            let own_offset = (operand.alignment % 16 / operand.dtype.bytes()) as usize;
            let mut buffer =
                HostBuffer::poisoned(&operand, if operand.optional { self.offset } else { own_offset });
            for at in (0..operand.elements as usize).filter(|_| index != operands::OUTPUT) {
                let value = specimen.draw(call, operand.dtype, &mut rng);
                buffer.set(
                    at,
                    match rng.random_range(0..32) {
                        _ if is_scale => rng.random_range(0.5..1.5),
                        _ if !self.extremes => value,
                        0 => f64::NAN,
                        1..12 => f64::NEG_INFINITY,
                        _ => -value.abs(),
                    },
                );
            }
            Ok(Some(buffer))
        };
        (0..operands::PREPARED).map(buffer).collect()
    }
}
