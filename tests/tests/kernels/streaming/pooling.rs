//! Adaptive windows, uneven padding and ragged planes, on every configuration that takes them.

use kernelpack::{
    DType::{self, F16, F32, F64, S8},
    Pool,
    TensorLayout::{self, Nchw, Nhwc},
};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    operation::{Check, Scrutiny},
    ops,
};
use kernelpack_kernels::pool;
use rayon::prelude::*;

use super::{admitting, run};
use crate::gpu;

type Constructor = fn(DType, TensorLayout, &[usize]) -> Pool;
const REDUCTIONS: [Constructor; 2] = [Pool::max, Pool::average];

/// Checks all configurations that take a pooling, among which must be one with each of these words.
#[track_caller]
fn check(pool: Pool, expected: &[&str]) {
    let (gpu, recipes) = (gpu("a100"), admitting(pool, &gpu("a100")));
    for words in expected {
        assert!(
            recipes.iter().any(|recipe| recipe.configuration.params.contains(words)),
            "no {words} takes {pool:?}"
        );
    }
    recipes.par_iter().for_each(|recipe| drop(run(Check::new(pool), recipe, gpu)));
}

#[test]
fn adaptive_windows_shrink_and_enlarge_in_every_dimension() {
    let cases: [(&[usize], &[usize]); 6] = [
        (&[3, 8, 100], &[36]),
        (&[2, 8, 1], &[5]),
        (&[2, 8, 10, 11], &[7, 4]),
        (&[2, 8, 5, 3], &[7, 8]),
        (&[1, 8, 9, 29], &[3, 3]),
        (&[2, 8, 5, 4, 6], &[3, 5, 4]),
    ];
    for (reduction, (input, output)) in REDUCTIONS.into_iter().flat_map(|one| cases.map(|case| (one, case))) {
        check(reduction(F16, Nchw, input).adaptive(output), &["staged"]);
        check(reduction(F32, Nhwc, input).adaptive(output), &["vectors", "staged"]);
    }
}

#[test]
fn padding_may_be_longer_at_either_end() {
    for (reduction, &layout) in
        REDUCTIONS.into_iter().flat_map(|one| TensorLayout::ALL.iter().map(move |layout| (one, layout)))
    {
        let pool = reduction(F32, layout, &[2, 4, 7, 8]).window(&[3]).stride(&[2]);
        for excludes_padding in [false, true] {
            let pool = pool.exclude_padding(excludes_padding);
            check(pool.padding(&[2, 0]).padding_end(&[0, 1]), &["window=3"]);
            check(pool.padding(&[0, 2]).padding_end(&[1, 0]).ceil_mode(true), &["window=3"]);
        }
        // The window is the whole image, but there are more of them.
        check(pool.window(&[7, 8]).stride(&[1]).padding_end(&[1]), &[]);
    }
}

#[test]
fn a_global_pooling_loads_vectors_whatever_the_tensors_length_and_alignment() {
    for (dtype, reduction) in [S8, F16, F64].into_iter().flat_map(|dtype| REDUCTIONS.map(|one| (dtype, one)))
    {
        for shape in [[1, 1, 1, 3], [1, 9, 1, 1], [1, 3, 7, 7], [2, 35, 3, 5]] {
            for alignment in [16, 8, dtype.bytes().into()] {
                check(reduction(dtype, Nchw, &shape).alignments(alignment, alignment), &["planes"]);
            }
        }
    }
}

#[test]
fn a_pyramids_large_windows_are_read_from_shared_memory() {
    for (reduction, side) in REDUCTIONS.into_iter().flat_map(|one| [5, 9, 13].map(|side| (one, side))) {
        let pool = reduction(F16, Nchw, &[1, 2, 13, 13]).window(&[side]).stride(&[1]).padding(&[side / 2]);
        check(pool, &["staged"]);
    }
}

#[test]
fn a_thorough_verification_adds_uneven_padding_and_adaptive_windows_where_they_are_legal() {
    let (gpu, operation) = (gpu("a100"), ops::built_in("avg-pool/f16/nchw").unwrap());
    let problems = |family: &Vec<pool::Config>| {
        let (bundle, scrutiny) =
            (LaunchBundle::generate(&family[0].recipe()), Scrutiny { is_thorough: true, seed: 0 });
        operation.verify(&bundle, &Device::emulated(gpu), scrutiny).unwrap()
    };
    let space = pool::space(pool::Reduction::Average, F16, Nchw, &gpu);
    // In place and staged; then the two squares, which take no adaptive windows.
    assert_eq!(Vec::from_iter(space.iter().map(problems).take(4)), [4, 4, 3, 3]);
}
