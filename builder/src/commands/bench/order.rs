//! The order of a run, which makes any start of it as telling as it can be.

use std::collections::BTreeMap;

use kernelpack::{
    DType, Layout, TensorLayout,
    format::{Call, Var},
};
use kernelpack_kernels::baseline::Operation as Routine;

use super::{Workload, roofline, shapes::Lists};
use crate::{
    Result,
    operation::{Operation, Shape},
};

/// About where a GPU with tensor cores stops waiting for memory. It makes arithmetic comparable with traffic.
const FLOP_PER_BYTE: f64 = 256.0;
/// With less traffic than this, the time is that of a launch.
const TINY_BYTES: f64 = (1 << 20) as f64;
/// As much as a cube of side 8,192. A larger problem takes longer, and tells no more.
const AMPLE_BYTES: f64 = (1_u64 << 32) as f64;

/// The shapes that people know, and compare libraries on.
pub(super) struct KnownShapes {
    headline: Lists,
    models: Lists,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// With its place in that suite.
    Headline(usize),
    Model,
    Other,
    Tiny,
}

impl KnownShapes {
    pub fn new() -> Result<Self> {
        let read = |names: &[&str]| Lists::read(&Vec::from_iter(names.iter().map(|&name| name.into())), &[]);
        Ok(Self {
            headline: read(&["headline"])?,
            models: read(&["llm", "encoder", "squares", "resnet", "unet", "vae"])?,
        })
    }

    /// The indices of a workload's calls, the most telling first. Within a tier, those that an application spends the
    /// most time on lead, and arithmetic intensities take turns: decoding tells what a prompt does not.
    pub fn rank(&self, workload: &Workload, calls: &[Call]) -> Result<Vec<usize>> {
        let sizes = |shape: &Shape| -> Shape {
            let values = workload.operation.names().shape.iter().zip(shape);
            values.filter(|(var, _)| **var != Var::IS_PREPARED).map(|(_, size)| *size).collect()
        };
        let operation = &*workload.operation;
        let models =
            self.models.for_any(operation)?.into_iter().map(|(shape, _)| (sizes(&shape), Tier::Model));
        let headline = self.headline.for_any(operation)?.into_iter().enumerate();
        let headline = headline.map(|(place, (shape, _))| (sizes(&shape), Tier::Headline(place)));
        let known: BTreeMap<_, _> = models.chain(headline).collect();

        let judge = |(index, ((shape, weight), call)): (usize, (&(Shape, f64), &Call))| {
            let (flop, bytes) =
                (workload.operation.flop(call).unwrap_or(0.0), roofline::bytes(&*workload.operation, call));
            let cost = bytes.max(flop / FLOP_PER_BYTE);
            let unknown = if cost < TINY_BYTES { Tier::Tiny } else { Tier::Other };
            let intensity = ((flop / bytes) as u64).max(1).ilog(8);
            let worth = weight * cost.min(AMPLE_BYTES * AMPLE_BYTES / cost);
            (known.get(&sizes(shape)).copied().unwrap_or(unknown), intensity, worth, index)
        };
        let mut judged: Vec<_> = workload.shapes.iter().zip(calls).enumerate().map(judge).collect();
        judged.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut taken, mut ranked) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (tier, intensity, _, index) in judged {
            let turn = taken.entry((tier, intensity)).or_default();
            ranked.push(((tier, *turn), index));
            *turn += 1;
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        Ok(ranked.into_iter().map(|(_, index)| index).collect())
    }
}

/// Merges the signatures' rankings into pairs of a signature's index and a call's.
pub(super) fn interleave(rankings: &[(&dyn Operation, Vec<usize>)]) -> Vec<(usize, usize)> {
    let mut turns = Vec::new();
    for (signature, (operation, ranking)) in rankings.iter().enumerate() {
        // Each round starts with one of each kind: f16 GEMM and convolution, then fp8, then bf16.
        let dtype =
            [DType::F16, DType::E4m3].iter().position(|&dtype| dtype == operation.dtype()).unwrap_or(2);
        let (period, is_gemm) = (period(*operation), matches!(operation.routine(), Some(Routine::Gemm(_))));
        let turn = |(turn, &call)| ((turn * period, period, dtype, !is_gemm), (signature, call));
        turns.extend((1..).zip(ranking).map(turn));
    }
    turns.sort_unstable();
    turns.into_iter().map(|(_, turn)| turn).collect()
}

/// A signature gets one turn in this many rounds. Those that networks spend their time in get every one.
fn period(operation: &dyn Operation) -> usize {
    let of_type = if matches!(operation.dtype(), DType::F16 | DType::Bf16 | DType::E4m3) { 1 } else { 3 };
    let of_operation = match operation.routine() {
        Some(Routine::Gemm(Layout::NT) | Routine::Conv(TensorLayout::Nhwc) | Routine::Attention) => 1,
        Some(Routine::Gemm(Layout::NN) | Routine::Conv(_) | Routine::ConvTranspose(TensorLayout::Nhwc)) => 3,
        Some(Routine::Gemm(_) | Routine::ConvTranspose(_) | Routine::MaxPool(_) | Routine::AvgPool(_))
        | None => 6,
    };
    of_type * of_operation
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{input::gpu, ops};

    /// The first problems of a run on these suites.
    fn start(signatures: &[&str], suites: &[&str], count: usize) -> String {
        let lists = Lists::read(&Vec::from_iter(suites.iter().map(|&name| name.into())), &[]).unwrap();
        let gpu = gpu::properties(&gpu::load_gpu("h100").unwrap());
        let (mut names, mut rankings) = (Vec::new(), Vec::new());
        for signature in signatures {
            let operation = ops::built_in(signature).unwrap();
            let shapes = lists.of(&*operation).unwrap();
            let calls: Vec<_> =
                shapes.iter().map(|(shape, _)| operation.call(shape, &gpu).unwrap()).collect();
            let name = |call: &Call| format!("{signature} {}\n", operation.describe(&call.frame));
            names.push(Vec::from_iter(calls.iter().map(name)));
            let workload = Workload { operation, configurations: Vec::new(), shapes };
            rankings.push((KnownShapes::new().unwrap().rank(&workload, &calls).unwrap(), workload));
        }
        let rankings = Vec::from_iter(
            rankings.iter().map(|(ranking, workload)| (&*workload.operation, ranking.clone())),
        );
        interleave(&rankings).into_iter().take(count).map(|(series, call)| &names[series][call][..]).collect()
    }

    #[test]
    fn a_run_starts_with_known_shapes_of_each_main_signature() {
        let signatures = ["conv/f16/nhwc", "gemm/bf16/NT", "gemm/e4m3/NT", "gemm/f16/NT", "gemm/f64/TT"];
        expect_test::expect![[r#"
            gemm/f16/NT m=4096 n=4096 k=4096 batch=1
            conv/f16/nhwc batch=64 channels=256 size=14x14 window=3x3 padding=1x1 filters=256
            gemm/e4m3/NT m=4096 n=4096 k=4096 batch=1
            gemm/bf16/NT m=4096 n=4096 k=4096 batch=1
            gemm/f16/NT m=16 n=4096 k=4096 batch=1
            conv/f16/nhwc batch=64 channels=64 size=56x56 window=3x3 padding=1x1 filters=64
            gemm/e4m3/NT m=16 n=4096 k=4096 batch=1
            gemm/bf16/NT m=16 n=4096 k=4096 batch=1
        "#]]
        .assert_eq(&start(&signatures, &["general", "llm", "resnet"], 8));
    }

    #[test]
    fn other_shapes_go_by_their_share_of_the_time_and_tiny_ones_last() {
        expect_test::expect![[r#"
            gemm/bf16/NT m=1 n=3072 k=576 batch=1
            gemm/bf16/NT m=1 n=49152 k=576 batch=1
            gemm/bf16/NT m=5 n=3072 k=576 batch=1
            gemm/bf16/NT m=1 n=576 k=1536 batch=1
        "#]]
        .assert_eq(&start(&["gemm/bf16/NT"], &["smollm2"], 4));
        let general = start(&["gemm/f16/NN"], &["general"], usize::MAX);
        assert!(general.find("m=1 n=1 k=1 ").unwrap() > general.len() * 3 / 4);
    }
}
