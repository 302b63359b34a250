//! What the emulator counts on the layers of real networks, cut down to a few images and channels.

use kernelpack::{
    Activation, Conv,
    DType::{F16, F32},
    Pool,
    TensorLayout::{Nchw, Nhwc},
    Transform,
    format::{Call, operands::BIAS},
};
use kernelpack_builder::operation::Check;
use kernelpack_emulator::Counts;
use kernelpack_kernels::{Streaming, Work};

use super::{TensorProblem, admitting, run};
use crate::gpu;

/// The counts of the configuration that is meant for a problem, and what its formulas said.
fn count((problem, words): (TensorProblem, &str)) -> (Counts, Streaming<u64>) {
    let gpu = gpu("a100");
    let mut recipes = admitting(problem, &gpu).into_iter();
    let recipe = recipes.find(|recipe| recipe.configuration.params.contains(words)).expect(words);
    let mut frame = Call::new(&problem, &gpu).unwrap().frame;
    assert!(recipe.configuration.admit(&mut frame));
    let work = recipe.passes(&frame).find_map(|pass| match pass.work {
        Work::Streaming(work) if work.blocks > 0 => Some(work),
        _ => None,
    });
    let check = Check::new(problem).with(BIAS, matches!(problem, TensorProblem::Conv(_)));
    (run(check, &recipe, gpu).launches[0].counters.total, work.unwrap())
}

fn poolings() -> Vec<(TensorProblem, &'static str)> {
    let of_type = |dtype| {
        let stem =
            |layout, shape: &[usize]| Pool::max(dtype, layout, shape).window(&[3]).stride(&[2]).padding(&[1]);
        [
            (stem(Nhwc, &[1, 64, 14, 14]), "vectors window=3"),
            (stem(Nchw, &[1, 2, 112, 112]), "staged window=3 outputs=2048"),
            // Neither odd rows nor three channels fill their sectors.
            (stem(Nchw, &[1, 4, 55, 55]), "staged window=3 outputs=512"),
            (stem(Nhwc, &[1, 3, 55, 55]), "staged window=any outputs=512"),
            (Pool::max(dtype, Nhwc, &[1, 64, 8, 8]).window(&[2]), "vectors window=2"),
            (Pool::average(dtype, Nchw, &[1, 8, 28, 28]).window(&[2]), "staged window=2 outputs=512"),
            (Pool::average(dtype, Nhwc, &[1, 32, 8, 8, 8]).window(&[2]), "vectors window=any"),
            (Pool::average(dtype, Nhwc, &[1, 256, 7, 7]), "vectors window=any outputs=32"),
            (Pool::average(dtype, Nchw, &[1, 256, 7, 7]), "staged window=any outputs=128"),
            (Pool::average(dtype, Nchw, &[1, 32, 28, 28]), "planes window=any outputs=16"),
            (Pool::average(dtype, Nchw, &[1, 32, 10, 10]).adaptive(&[7]), "staged window=any outputs=512"),
            (Pool::average(dtype, Nhwc, &[1, 64, 10, 10]).adaptive(&[7]), "vectors window=any"),
        ]
    };
    [F16, F32].into_iter().flat_map(of_type).map(|(pool, words)| (pool.into(), words)).collect()
}

fn transforms() -> Vec<(TensorProblem, &'static str)> {
    let transforms = [
        Transform::new(F32, Nchw, &[1, 3, 64, 64]).to(F16, Nhwc),
        Transform::new(F16, Nhwc, &[1, 3, 64, 64]).to(F32, Nchw),
        Transform::new(F16, Nchw, &[1, 128, 8, 16]).to(F16, Nhwc),
        Transform::new(F16, Nhwc, &[1, 128, 8, 16]).to(F32, Nhwc),
    ];
    let both =
        |transform: Transform| ["vector=1", "vector=4 block=4096"].map(|words| (transform.into(), words));
    transforms.into_iter().flat_map(both).collect()
}

fn convolutions() -> Vec<(TensorProblem, &'static str)> {
    let conv = |layout, channels, weight: [usize; 4]| {
        Conv::new(F16, layout, &[1, channels, 16, 32], &weight)
            .padding(&[weight[2] / 2])
            .activation(Activation::Relu)
    };
    let convolutions = [
        (conv(Nhwc, 32, [32, 1, 3, 3]), "depthwise stencil=3x3/1"),
        (conv(Nhwc, 64, [64, 1, 5, 5]).stride(&[2]), "depthwise stencil=5x5/2"),
        (conv(Nhwc, 16, [16, 1, 3, 3]), "depthwise stencil=any"),
        (conv(Nhwc, 16, [16, 1, 3, 3]), "filter stencil=any"),
        (conv(Nhwc, 1, [64, 1, 3, 3]), "few_channels"),
        (conv(Nhwc, 64, [1, 64, 3, 3]), "few_filters stencil=3x3/1 team=16"),
        (conv(Nchw, 16, [16, 1, 3, 3]), "stencil=3x3/1"),
        (conv(Nchw, 16, [2, 16, 3, 3]), "stencil=3x3/1"),
        (conv(Nchw, 16, [2, 16, 3, 3]), "stencil=any"),
    ];
    convolutions.into_iter().map(|(conv, words)| (conv.into(), words)).collect()
}

#[test]
fn pooling_and_transforms_use_nine_tenths_of_the_sectors_that_they_fetch() {
    for case in poolings().into_iter().chain(transforms()) {
        let used = count(case).0.sector_use();
        assert!(used >= 0.9, "{used} of the sectors' bytes are used in {case:?}");
    }
}

#[test]
fn the_formulas_say_what_the_kernels_fetch() {
    for case in [poolings(), transforms(), convolutions()].concat() {
        let (counts, work) = count(case);
        let ratio = work.sector_bytes as f64 / (32 * counts.global_sectors) as f64;
        // A formula counts the taps in the padding too, which are many in so small an image.
        assert!((0.8..1.75).contains(&ratio), "{ratio} times the sectors are predicted for {case:?}");
    }
}
