//! All that the builder knows about GEMM in particular.

mod arrays;
mod check;
mod group;
mod reference;
mod shapes;
mod storage;
mod trials;

use kernelpack::{
    DType, Gemm, Gpu, Layout,
    format::{Call, Var, gemm as var},
};
use kernelpack_kernels::{
    KernelId, Traits,
    gemm::{self, Blueprint, Config},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use self::{
    arrays::{Arrays, Settings},
    check::{Check, Checked},
};
pub(crate) use self::{group::read_group, shapes::listed};
use self::{reference::Reference, storage::Storage};
use crate::{
    Error, Result,
    device::{Device, Specimen},
    learn::fit::Features,
    operation::{
        Candidate, Family, Names, Operation, Restriction, SPOT_CHECKS, Shape, VECTOR_BYTES, jittered,
        reference::Expected,
    },
};

/// GEMM on one type and layout. A shape is m, n, k and the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Product {
    dtype: DType,
    layout: Layout,
}

impl Product {
    pub fn from_signature(signature: &str) -> Option<Self> {
        let (dtype, layout) = signature.strip_prefix("gemm/")?.split_once('/')?;
        Some(Self { dtype: dtype.parse().ok()?, layout: layout.parse().ok()? })
    }

    fn gemm(self, shape: &[i64]) -> Result<Gemm> {
        let &[m, n, k, batch] = shape else {
            return Err(Error::input(format!("{shape:?} is no shape of a GEMM")));
        };
        Ok(Gemm::new(self.dtype, m as usize, n as usize, k as usize)
            .batch(batch as usize)
            .layout(self.layout))
    }

    fn config(self, params: &str) -> Result<Config> {
        let config: Config = params.parse().map_err(Error::input)?;
        let traits = config.blueprint.traits();
        if (traits.dtype, traits.layout) != (self.dtype, self.layout) {
            let theirs = Gemm::signature(traits.dtype, traits.layout);
            return Err(Error::input(format!("the parameters are for {theirs}, not {}", self.signature())));
        }
        Ok(config)
    }
}

fn candidate(config: &Config) -> Candidate {
    Candidate::new(config.recipe(), config.parameters())
}

impl Operation for Product {
    fn signature(&self) -> &str {
        Gemm::signature(self.dtype, self.layout)
    }

    fn names(&self) -> Names {
        Names { variables: &var::NAMES, shape: &var::SHAPE, output: var::C }
    }

    fn call(&self, shape: &[i64], gpu: &Gpu) -> Result<Call> {
        Call::new(&self.gemm(shape)?, gpu).map_err(Error::input)
    }

    fn misalign(&self, shape: &[i64], turn: usize) -> Option<Shape> {
        let vector = VECTOR_BYTES / i64::from(self.dtype.bytes());
        let levels = vector.ilog2() as usize;
        let along_a = if self.layout.a_transposed() { 0 } else { 2 };
        let along_b = if self.layout.b_transposed() { 2 } else { 1 };
        let axes = [[0, 1, 2], [along_a; 3], [along_b; 3]][turn / levels % 3];
        let mut changed = shape.to_vec();
        for &axis in axes.iter().filter(|&&axis| shape[axis] >= 2 * vector) {
            changed[axis] = shape[axis] / vector * vector - (1 << (turn % levels));
        }
        (changed != shape).then_some(changed)
    }

    fn nearby(&self, shape: &[i64], rng: &mut ChaCha8Rng) -> Shape {
        shape.iter().map(|&size| jittered(size, rng)).collect()
    }

    fn yardsticks(&self) -> Vec<Shape> {
        [2048, 512, 64].map(|m| vec![m, 2048, 2048, 1]).into()
    }

    fn varying_axes(&self) -> Vec<Vec<usize>> {
        // A prompt's length is m in a linear layer, and m with n or with k in attention.
        vec![vec![0], vec![1], vec![2], vec![3], vec![0, 1], vec![0, 2]]
    }

    fn crowded(&self, &Traits { block, stages, .. }: &Traits, tiles: u32) -> Vec<Shape> {
        let k = block.k * 4 * stages + VECTOR_BYTES as u32;
        // Some kernels take no more than one tile along m or along n.
        let side = tiles.isqrt() + 1;
        let extent = |tiles: u32, size: u32| tiles * size + if tiles > 1 { VECTOR_BYTES as u32 } else { 0 };
        [[side, side, 1], [1, tiles, 1], [tiles, 1, 1], [1, 1, tiles]]
            .map(|[m, n, batch]| [extent(m, block.m), extent(n, block.n), k, batch].map(i64::from).into())
            .into()
    }

    fn general(&self, gpu: &Gpu) -> Option<KernelId> {
        let general = Blueprint::general(self.dtype, self.layout, gpu);
        general.check(gpu).is_ok().then_some(KernelId::Gemm(general))
    }

    fn space(&self, gpu: &Gpu) -> Vec<KernelId> {
        gemm::space(self.dtype, self.layout, gpu).into_iter().map(KernelId::Gemm).collect()
    }

    fn family(&self, kernel: &KernelId, _: &Gpu) -> Family {
        match kernel {
            KernelId::Gemm(blueprint) => blueprint.configs().iter().map(candidate).collect(),
            _ => Family::new(),
        }
    }

    fn candidate(&self, params: &str, gpu: &Gpu) -> Result<Candidate> {
        let config = self.config(params)?;
        config.blueprint.check(gpu).map_err(Error::input).map(|()| candidate(&config))
    }

    fn features(&self) -> Features {
        Features::gemm()
    }

    fn restrictions(&self) -> Vec<Restriction> {
        let alignments =
            Restriction::alignments(&[var::ALIGN_A, var::ALIGN_B, var::ALIGN_C], self.dtype.bytes());
        alignments.chain([Restriction::AtMost(Var::WORKSPACE_LIMIT, 0)]).collect()
    }

    fn spot_checks(
        &self,
        call: &Call,
        read: &dyn Fn(u8, usize) -> Option<f64>,
    ) -> Result<Vec<(usize, Expected)>> {
        let storage = Storage::new(call)?;
        let [batch, m, n, _] = storage.sizes;
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let corners = [[0, 0, 0], [0, m - 1, 0], [batch - 1, 0, n - 1], [batch - 1, m - 1, n - 1]];
        let inner =
            std::iter::repeat_with(|| [batch, m, n].map(|size| rng.random_range(0..size as u64) as usize));
        let reference = Reference { storage, read };
        let spots = corners.into_iter().chain(inner).take(SPOT_CHECKS);
        Ok(spots.map(|at| (storage.c.index(at), reference.at(at))).collect())
    }

    fn verify(&self, specimen: &Specimen, device: &Device, thorough: bool) -> Result<usize> {
        trials::verify(*self, specimen, device, thorough)
    }
}
