//! Awkward values and geometries, on every configuration that takes them.

use std::fmt::Debug;

use kernelpack::{Conv, DType, Pool, Problem, TensorLayout, Transform};
use kernelpack_builder::operation::Check;

use super::{TensorProblem, admitting, run};
use crate::gpu;

/// The outputs, which all configurations that take the problem got right.
fn outputs(check: Check<impl Problem + Copy + Debug>, name: &str) -> Vec<f64> {
    let recipes = admitting(check.problem, &gpu(name));
    let mut all: Vec<_> = recipes.iter().map(|recipe| run(check, recipe, gpu(name)).output).collect();
    all.swap_remove(0)
}

#[test]
fn nan_and_negative_infinity_survive_a_maximum_and_padding_never_wins() {
    let types = [
        (DType::F16, "p100"),
        (DType::F16, "a100"),
        (DType::Bf16, "a100"),
        (DType::F32, "a100"),
        (DType::F64, "p100"),
    ];
    for (dtype, name) in types {
        for &layout in TensorLayout::ALL {
            let global = Pool::max(dtype, layout, &[2, 16, 3, 5]);
            let sliding = outputs(
                Check { extremes: true, ..Check::new(global.window(&[2]).stride(&[1]).padding(&[1])) },
                name,
            );
            assert!(sliding.iter().any(|value| value.is_nan()) && sliding.contains(&f64::NEG_INFINITY));
            assert!(sliding.iter().any(|value| value.is_finite() && *value < 0.0));
            assert!(
                outputs(Check { extremes: true, ..Check::new(global) }, name)
                    .iter()
                    .any(|value| value.is_nan())
            );
        }
    }
}

#[test]
fn in_ceil_mode_no_window_starts_in_the_padding() {
    for &layout in TensorLayout::ALL {
        for pool in [Pool::max, Pool::average].map(|pool| pool(DType::F32, layout, &[1, 4, 5, 5])) {
            let pool = pool.window(&[2]).stride(&[2]).padding(&[1]).ceil_mode(true);
            assert_eq!(outputs(Check::new(pool), "a100").len(), 4 * 3 * 3);
        }
    }
}

#[test]
fn a_stride_padding_or_dilation_near_2_to_the_31_strays_nowhere() {
    const MOST: usize = (1 << 31) - 1;
    const HALF: usize = (1 << 30) - 4;
    for &layout in TensorLayout::ALL {
        let [max, average] =
            [Pool::max, Pool::average].map(|pool| pool(DType::F16, layout, &[2, 8, 4, 5]).window(&[3]));
        let depthwise = Conv::new(DType::F16, layout, &[2, 8, 4, 5], &[8, 1, 3, 3]);
        let problems: [TensorProblem; 6] = [
            max.stride(&[MOST]).padding(&[1]).into(),
            average.stride(&[MOST]).padding(&[2]).ceil_mode(true).into(),
            max.stride(&[1]).dilation(&[HALF]).padding(&[HALF]).into(),
            max.stride(&[HALF]).dilation(&[1 << 29]).padding(&[HALF]).ceil_mode(true).into(),
            depthwise.stride(&[HALF]).padding(&[HALF]).into(),
            depthwise.dilation(&[HALF]).padding(&[HALF]).into(),
        ];
        problems.into_iter().for_each(|problem| assert!(!outputs(Check::new(problem), "a100").is_empty()));
    }
}

#[test]
fn an_empty_tensor_launches_nothing() {
    for &layout in TensorLayout::ALL {
        let problems: [TensorProblem; 6] = [
            Pool::max(DType::F16, layout, &[0, 8, 4, 4]).window(&[2]).into(),
            Pool::average(DType::F16, layout, &[2, 0, 4, 4]).into(),
            Transform::new(DType::F16, layout, &[0, 8, 4]).to(DType::F32, TensorLayout::Nhwc).into(),
            Transform::new(DType::F16, layout, &[2, 0, 4]).into(),
            Conv::new(DType::F16, layout, &[0, 8, 4, 4], &[8, 1, 3, 3]).into(),
            Conv::new(DType::F16, layout, &[1, 4, 4, 4], &[0, 4, 3, 3]).into(),
        ];
        for problem in problems {
            for recipe in admitting(problem, &gpu("a100")) {
                assert!(run(Check::new(problem), &recipe, gpu("a100")).launches.is_empty());
            }
        }
    }
}
