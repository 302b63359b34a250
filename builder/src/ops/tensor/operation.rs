//! These operations as the pipeline sees them.

use kernelpack::{
    Algorithm, Gpu,
    format::{Call, Frame, Var, conv, transform, window},
};
use kernelpack_kernels::{KernelId, Traits};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Kind, Signature,
    configs::Config,
    features,
    reference::Reference,
    shapes::{ORDINARY_OUTPUTS, bit},
    storage::Storage,
    try_out,
};
use crate::{
    Error, Result,
    device::{Device, Specimen},
    learn::fit::Features,
    operation::{Candidate, Family, Names, Operation, Restriction, SPOT_CHECKS, Shape, reference::Expected},
};

impl Operation for Signature {
    fn signature(&self) -> &str {
        self.name()
    }

    fn names(&self) -> Names {
        self.kind.names()
    }

    fn describe(&self, frame: &Frame) -> String {
        self.kind.describe(frame)
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.problem(shape)?, gpu).map_err(Error::input)
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        self.misaligned(shape, turn)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        self.near(shape, rng)
    }

    fn yardsticks(&self) -> Vec<Shape> {
        vec![self.ordinary(16)]
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        self.kind.varying_axes()
    }

    fn crowded(&self, traits: &Traits, tiles: u32) -> Vec<Shape> {
        vec![self.ordinary((tiles * traits.block.m * traits.block.n).div_ceil(ORDINARY_OUTPUTS) as usize)]
    }

    fn general(&self, gpu: &Gpu) -> Option<KernelId> {
        self.required_configs(gpu).first().map(|config| config.kernel())
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        self.families(gpu).iter().map(|family| family[0].kernel()).collect()
    }

    fn family(&self, kernel: &KernelId, gpu: &Gpu) -> Family {
        self.configs_of(kernel, gpu).into_iter().map(Config::candidate).collect()
    }

    fn required(&self, gpu: &Gpu) -> Vec<Candidate> {
        self.required_configs(gpu).into_iter().map(Config::candidate).collect()
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        self.config(params, gpu).map(Config::candidate)
    }

    fn features(&self) -> Features {
        features::features(*self)
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let alignments: &[Var] = match self.kind {
            Kind::Conv => &[window::ALIGN_INPUT, conv::ALIGN_WEIGHT, window::ALIGN_OUTPUT],
            Kind::Transform => &[transform::ALIGN_INPUT, transform::ALIGN_OUTPUT],
            _ => &[window::ALIGN_INPUT, window::ALIGN_OUTPUT],
        };
        let algorithms = Algorithm::ALL.iter().filter(|_| self.kind == Kind::Conv);
        Restriction::alignments(alignments, self.dtype.bytes())
            .chain([Restriction::AtMost(Var::WORKSPACE_LIMIT, 0)])
            .chain(algorithms.map(|&algorithm| Restriction::Without(conv::ALGORITHMS, bit(algorithm))))
            .collect()
    }

    fn spot_checks(
        &self,
        call: &Call,
        read: &dyn Fn(u8, usize) -> Option<f64>,
    ) -> Result<Vec<(usize, Expected)>> {
        let storage = Storage::new(call)?;
        let may_be_winograd = self.kind == Kind::Conv
            && storage.get(window::TAPS) == 9
            && call.frame.get(conv::ALGORITHMS) & bit(Algorithm::Winograd) != 0;
        let algorithm = may_be_winograd.then_some(Algorithm::Winograd);
        let (reference, extents) = (Reference::new(storage, read, algorithm), storage.output.extents);
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let inner = std::iter::repeat_with(|| extents.map(|size| rng.random_range(0..size as u64) as usize));
        let spots = [[0; 3], extents.map(|size| size - 1)].into_iter().chain(inner).take(SPOT_CHECKS);
        let check = |at @ [image, channel, pixel]: [usize; 3]| {
            (storage.output.index(at), reference.at(image, pixel, channel..channel + 1)[0])
        };
        Ok(spots.map(check).collect())
    }

    fn verify(&self, specimen: &Specimen, device: &Device, thorough: bool) -> Result<usize> {
        let seed = specimen
            .configuration
            .params
            .bytes()
            .fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        let count = if thorough { 2 } else { 1 };
        try_out(self.name(), specimen, device, seed, count).map(|()| count)
    }
}
