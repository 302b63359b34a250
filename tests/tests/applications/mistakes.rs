//! Errors that must name their true cause.

use half::f16;
use kernelpack::{
    Conv, DType, Error, Gemm, Layout, Pack, Planner, Quantize, TensorLayout,
    cudarc_0_19::{Kernels, Operands},
    format::{Expr, Interface},
};
use kernelpack_ampere::PACK;
use kernelpack_tests::gpu;

use crate::rig::Rig;

fn released(name: &str) -> Pack {
    Pack::open(format!("{}/tests/applications/released/{name}.kpack", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn an_instruction_that_the_emulator_lacks_is_named_and_the_driver_is_not_blamed() {
    let mut contents = released("v1").contents().unwrap();
    for kernel in &mut contents.kernels {
        kernel.ptx = str::from_utf8(&kernel.ptx).unwrap().replace("\tret;", "\tpmevent 1;").into();
    }
    let stream = Rig::new("h100", &PACK).stream;
    // SAFETY: the pack is part of the project, and nothing of it is launched.
    let kernels = unsafe { Kernels::bind_trusted(&[contents.to_pack().unwrap()], stream.context()) }.unwrap();
    let error = kernels.prepare(&Gemm::new(DType::F16, 1, 1, 1)).unwrap_err();
    let words = error.to_string();
    assert!(matches!(error, Error::Load { .. }) && !words.contains("or later"), "{words}");
    assert!(words.contains("the emulator cannot run") && words.contains("pmevent"), "{words}");
}

#[test]
fn a_guard_that_fails_is_named_with_the_sizes() {
    let mut contents = released("v1-custom").contents().unwrap();
    let guard = (Expr::from(Interface::FIRST_DIMENSION) % 32).equals(0);
    for (.., table) in &mut contents.tables {
        table.configurations.iter_mut().for_each(|one| one.guards.insert(0, guard.clone()));
    }
    let planner = Planner::new(&contents.to_pack().unwrap(), gpu("a100")).unwrap();
    let words = planner.plan(&planner.custom("axpy", &[33]).unwrap()).unwrap_err().to_string();
    assert!(words.ends_with("is legal for n=33 on this GPU; it fails the guard `(n % 32) == 0`"), "{words}");
}

#[test]
fn exact_lengths_catch_a_bias_or_a_residual_for_channels_that_are_not_written() {
    let Rig { kernels, stream, .. } = Rig::new("a100", &PACK);
    let kernels = kernels.require_exact_lengths();
    let zeros = |elements| stream.alloc_zeros::<f32>(elements).unwrap();
    let conv = Conv::new(DType::F32, TensorLayout::Nchw, &[1, 2, 5], &[3, 2, 1]).output_channels(4, 7);
    let (input, mut output) = (zeros(10), zeros(35));
    let mut refused = |bias, residual, scale| {
        let (bias, residual, scale) = (zeros(bias), zeros(residual), zeros(scale));
        let operands =
            Operands::new(&input, &input, &mut output).bias(&bias).residual(&residual).scale_b(&scale);
        match kernels.run(&stream, &conv, operands) {
            Err(Error::LongBuffer { operand, .. }) => Some(operand),
            other => other.map(|()| None).unwrap(),
        }
    };
    assert_eq!(refused(3, 15, 1), None);
    assert_eq!(refused(7, 15, 1), Some("the bias"));
    assert_eq!(refused(3, 35, 1), Some("the residual"));
    assert_eq!(refused(3, 15, 16), Some("the second scale"));
}

#[test]
fn scales_of_another_kind_than_the_problems_are_refused_however_few_they_are() {
    let Rig { kernels, stream, .. } = Rig::new("a100", &PACK);
    let (mut a, b) = (stream.alloc_zeros::<i8>(2 * 256).unwrap(), stream.alloc_zeros::<i8>(256).unwrap());
    let (mut x, mut scales) =
        (stream.alloc_zeros::<f16>(2 * 256).unwrap(), stream.alloc_zeros::<f32>(4).unwrap());

    let by_rows = Quantize::new(DType::F16, 2, 256, DType::S8);
    let of_groups = kernels.run(&stream, &by_rows, Operands::unary(&x, &mut a).scales(&mut scales));
    assert!(matches!(of_groups, Err(Error::LongBuffer { given: 4, needed: 2, .. })), "{of_groups:?}");

    let by_tensor = Gemm::new(DType::S8, 2, 1, 256).layout(Layout::NT).output(DType::F16);
    let of_rows = kernels.run(&stream, &by_tensor, Operands::new(&a, &b, &mut x).scale_a(&scales.slice(..2)));
    assert!(matches!(of_rows, Err(Error::LongBuffer { given: 2, needed: 1, .. })), "{of_rows:?}");
}
