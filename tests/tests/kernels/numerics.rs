//! The rounding of tf32 and the sums of fp8, on data where an error adds up.

use kernelpack::{Algorithm, Conv, DType, Gemm, Layout, TensorLayout, format::*};
use kernelpack_builder::{
    array::Array,
    device::{Device, LaunchBundle},
    operation::{Arrays, Check},
};
use kernelpack_kernels::conv;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{bundle, gpu};

const MMA: &str = "math=mma block=32x32x32 warps=2x2x1 transfer=async stages=3 load=16x16";
const MMA_FP8: &str = "math=mma block=32x32x256 warps=2x2x1 transfer=async stages=3 load=16x16";
const TMA: &str = "math=wgmma block=64x32x32 warps=4x1x1 transfer=tma stages=3 load=16x16";
const TMA_FP8: &str = "math=wgmma block=64x32x128 warps=4x1x1 transfer=tma stages=3 load=16x16";
/// Its tile of B has fewer vectors than its block has threads.
const COPIED: &str = "math=wgmma block=128x8x32 warps=4x1x1 transfer=async stages=3 load=16x16";
const TF32_KERNELS: [(&str, &str); 3] = [("a100", MMA), ("h100", TMA), ("h100", COPIED)];

/// Each row of `k` values times each other one, in f32.
fn products(name: &str, dtype: DType, kernel: &str, values: &[f64], k: usize) -> Vec<f64> {
    let a = Array { name: "A".into(), dtype: None, shape: vec![values.len() / k, k], values: values.into() };
    let rows = a.shape[0];
    let problem = Gemm::new(dtype, rows, rows, k).layout(Layout::NT).output(DType::F32).workspace_limit(0);
    let arrays = Arrays::new(&problem, vec![rows; 2], 0).unwrap();
    let arrays = arrays.with(gemm::A, a.clone(), None).unwrap().with(gemm::B, a, None).unwrap();
    let (planner, plan) = bundle(dtype, kernel, "none").plan(&problem, gpu(name)).unwrap();
    arrays.run(&Device::emulated(gpu(name)), planner, &plan).unwrap().0.swap_remove(0).values
}

/// The mean relative error of those products.
fn bias(name: &str, dtype: DType, kernel: &str, values: &[f64], k: usize) -> f64 {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let exact = values.chunks(k).flat_map(|a| values.chunks(k).map(|b| dot(a, b)));
    let got = products(name, dtype, kernel, values, k);
    got.iter().zip(exact).map(|(got, exact)| got / exact - 1.0).sum::<f64>() / got.len() as f64
}

/// Truncation would give -7e-4.
#[test]
fn tf32_has_no_bias_on_positive_data() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let values: Vec<f64> = (0..40 * 520).map(|_| rng.random::<f32>().into()).collect();
    for (name, kernel) in TF32_KERNELS {
        let bias = bias(name, DType::Tf32, kernel, &values, 520);
        assert!(bias.abs() < 2e-5, "{kernel}: {bias:e}");
    }
}

#[test]
fn tf32_rounds_each_input_and_keeps_what_is_not_finite() {
    let step = 1.0 / 1024.0;
    let (nan, infinity) = (f32::from_bits(0x7fff_ffff).into(), f64::INFINITY);
    let firsts = [1.0, 1.0 + 0.49 * step, -1.0 - 0.51 * step, 2.0 - 0.1 * step, -infinity, nan];
    let values: Vec<_> = firsts.into_iter().flat_map(|first| [first, 0.0, 0.0, 0.0]).collect();
    for (name, kernel) in TF32_KERNELS {
        let got = products(name, DType::Tf32, kernel, &values, 4);
        assert_eq!(got[..5], [1.0, 1.0, -1.0 - step, 2.0, -infinity], "{kernel}");
        assert!(got[5].is_nan(), "{kernel}");
    }
}

/// The same kernel, as it would be if nothing rounded.
fn truncating(mut bundle: LaunchBundle) -> LaunchBundle {
    for kernel in &mut bundle.kernels {
        kernel.ptx = str::from_utf8(&kernel.ptx).unwrap().replace("cvt.rna.tf32.f32", "mov.b32").into();
    }
    let Step::Launch(launch) = &mut bundle.configuration.steps[0] else { panic!("no launch") };
    for argument in &mut launch.arguments {
        if let Argument::TensorMap(map) = argument {
            const FLOAT32: u32 = 7;
            map.data_type = FLOAT32;
        }
    }
    bundle
}

#[test]
fn a_product_that_truncates_tf32_fails_its_check() {
    let check = Check::new(Gemm::new(DType::Tf32, 70, 40, 200).layout(Layout::NT));
    for (name, kernel) in TF32_KERNELS {
        let (bundle, device) = (bundle(DType::Tf32, kernel, "none"), Device::emulated(gpu(name)));
        check.run(&bundle, &device).unwrap();
        let error = check.run(&truncating(bundle), &device).unwrap_err();
        assert!(error.to_string().contains("outputs are wrong"), "{kernel}: {error}");
    }
}

#[test]
fn a_convolution_that_truncates_tf32_fails_its_check() {
    let (layout, device) = (TensorLayout::Nhwc, Device::emulated(gpu("h100")));
    let check = Check::new(Conv::new(DType::Tf32, layout, &[1, 32, 7, 7], &[16, 32, 3, 3]));
    let gathering = |config: &conv::Config| config.to_string().contains("gather=counted");
    let space = conv::space(crate::forward(DType::Tf32, layout), &device.gpu()).concat();
    for math in ["math=mma", "math=wgmma"] {
        let config = space.iter().find(|one| gathering(one) && one.to_string().contains(math)).unwrap();
        let bundle = LaunchBundle::generate(&config.recipe());
        check.run(&bundle, &device).unwrap();
        let error = check.run(&truncating(bundle), &device).unwrap_err();
        assert!(error.to_string().contains("outputs are wrong"), "{config}: {error}");
    }
    let direct = conv::required(crate::forward(DType::Tf32, layout), &device.gpu()).pop().unwrap();
    assert_eq!(direct.algorithm(), Algorithm::Direct);
    Check::new(check.problem.force(Algorithm::Direct))
        .run(&LaunchBundle::generate(&direct.recipe()), &device)
        .unwrap();
}

#[test]
fn a_deep_sum_of_fp8_is_promoted_to_f32() {
    let (mut rng, k) = (ChaCha8Rng::seed_from_u64(0), 16_384);
    let values: Vec<_> = (0..4 * k).map(|_| f64::from(rng.random_range(1..8)) / 4.0).collect();
    for dtype in [DType::E4m3, DType::E5m2] {
        for (name, kernel) in [("l4", MMA_FP8), ("h100", TMA_FP8), ("h100", MMA_FP8), ("rtx5090", MMA_FP8)] {
            let bias = bias(name, dtype, kernel, &values, k);
            assert!(bias.abs() < 2e-4, "{dtype} on {name}: {kernel}: {bias:e}");
        }
    }
}
