//! Packs of each released format, which every later release must open, and run to the same choices and results.
//!
//! `v1.toml` made `v1.kpack`. `v1-custom.kpack` is a merge of users' kernels that have, among them, steps,
//! scratch memory, constants, compiled-in sizes, reference kernels and expected arrays.
//! `v2.toml` made `v2.kpack`, and `v2-custom.kpack` has a struct, tensor maps, a Triton kernel, a padded output and an
//! unverified kernel. Never build any of them again.

mod first_program;
mod second_program;

use kernelpack::{
    Algorithm, Conv, DType, Gemm, Pack, Pool, Problem, Reason,
    TensorLayout::{Nchw, Nhwc},
    Transform,
    cudarc_0_19::{Kernels, Operands},
};
use kernelpack_builder::{progress::Progress, verify::verify};

use crate::rig::Rig;

fn rig() -> Rig {
    let pack = Pack::from_bytes(include_bytes!("v1.kpack").to_vec()).unwrap();
    let rig = Rig::new("h100", &kernelpack_portable::PACK);
    // SAFETY: the pack is part of the project.
    Rig { kernels: unsafe { Kernels::bind_trusted(&[pack], rig.stream.context()) }.unwrap(), ..rig }
}

#[test]
fn its_products_are_chosen_and_computed_as_they_were() {
    let rig = rig();
    let cases = [
        (
            (8, 16, 8192),
            Reason::Pinned,
            "dtype=f16 layout=NN math=mma block=16x8x128 warps=1x1x4 transfer=async stages=6 load=16x16 split=fill1x1 band=8",
        ),
        (
            (256, 256, 256),
            Reason::Predicted,
            "dtype=f16 layout=NN math=mma block=16x8x128 warps=1x1x4 transfer=async stages=6 load=16x16 split=fill1x1 band=8",
        ),
        (
            (3, 5, 7),
            Reason::Robust,
            "dtype=f16 layout=NN math=mma block=64x64x32 warps=2x2x1 transfer=staged stages=2 load=2x2 split=fill2x1 band=8",
        ),
    ];
    for ((m, n, k), reason, params) in cases {
        let gemm = Gemm::new(DType::F16, m, n, k);
        assert_eq!((rig.kernels.plan(&gemm).unwrap().choice().reason, rig.params(&gemm)), (reason, params));
        rig.check(m, n, k);
    }
}

#[test]
fn each_of_its_configurations_still_verifies() {
    let verification = verify(&rig().kernels.planner().packs()[0], None, &Progress::silent()).unwrap();
    assert!(verification.problems > 19 && verification.failures.is_empty(), "{verification}");
}

#[test]
fn a_users_kernels_still_verify_against_what_travels_with_them() {
    let pack = Pack::from_bytes(include_bytes!("v1-custom.kpack").to_vec()).unwrap();
    let verification = verify(&pack, None, &Progress::silent()).unwrap();
    assert!(verification.problems > 50 && verification.failures.is_empty(), "{verification}");
}

#[test]
fn those_of_format_2_still_verify() {
    let packs = [&include_bytes!("v2.kpack")[..], include_bytes!("v2-custom.kpack")];
    for (bytes, counts) in packs.into_iter().zip([(54, 0), (4, 1)]) {
        let verification =
            verify(&Pack::from_bytes(bytes.into()).unwrap(), None, &Progress::silent()).unwrap();
        assert!(verification.failures.is_empty(), "{verification}");
        assert_eq!((verification.configurations.values().sum::<usize>(), verification.unverified), counts);
    }
}

/// The output for an input that counts up from 0, and a weight of ones.
fn output(rig: &Rig, problem: impl Problem + Clone, weights: usize, outputs: usize) -> Vec<f32> {
    let input = rig.stream.clone_htod(&Vec::from_iter((0..16_u8).map(f32::from))).unwrap();
    let (weight, mut output) =
        (rig.stream.clone_htod(&[1_f32; 9]).unwrap(), rig.stream.alloc_zeros(outputs).unwrap());
    let operands = match weights {
        0 => Operands::unary(&input, &mut output),
        _ => Operands::new(&input, &weight, &mut output),
    };
    rig.kernels.run(&rig.stream, &problem, operands).unwrap();
    rig.stream.clone_dtoh(&output).unwrap()
}

#[test]
fn its_other_operations_give_what_they_gave() {
    let (rig, image) = (rig(), [1, 1, 4, 4]);
    for algorithm in [Algorithm::Implicit, Algorithm::Precomputed, Algorithm::Winograd, Algorithm::Direct] {
        let conv = Conv::new(DType::F32, Nchw, &image, &[1, 1, 3, 3]).force(algorithm);
        assert_eq!(output(&rig, conv, 9, 4), [45.0, 54.0, 81.0, 90.0], "{algorithm}");
    }
    assert_eq!(output(&rig, Pool::max(DType::F32, Nchw, &image).window(&[2]), 0, 4), [5.0, 7.0, 13.0, 15.0]);
    assert_eq!(output(&rig, Pool::average(DType::F32, Nchw, &image), 0, 1), [7.5]);
    let transform = Transform::new(DType::F32, Nchw, &[1, 2, 3]).to(DType::F32, Nhwc);
    assert_eq!(output(&rig, transform, 0, 6), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
}
