//! The epilogue's ways into C, and its activations far from 0.

use kernelpack::{Activation, DType, Gemm, Layout, format::operands};
use kernelpack_builder::{
    array::Array,
    device::{Device, LaunchBundle},
    operation::{Arrays, Check, Checked},
};
use kernelpack_emulator::Counts;

use crate::{bundle, gpu};

const MMA: &str = "math=mma block=96x128x64 warps=2x2x1 transfer=async stages=3 load=16x16";
const TMA: &str = "math=wgmma block=128x160x64 warps=8x1x1 transfer=tma stages=3 load=16x16";
const SWAPPED: &str = "math=wgmma block=80x128x64 warps=1x8x1 transfer=tma stages=3 load=16x16";

/// What a launch did from the first comment that starts so, to the end of the kernel.
fn counts_from(comment: &str, bundle: &LaunchBundle, checked: &Checked) -> Counts {
    let mut lines = str::from_utf8(&bundle.kernels[0].ptx).unwrap().lines();
    let first = lines.position(|line| line.trim().starts_with(comment)).unwrap() as u32 + 1;
    checked.launches[0].counters.in_lines(first..)
}

#[test]
fn straight_line_code_and_the_rolled_loop_give_the_same_bits() {
    for (name, kernel) in [("a100", MMA), ("h100", TMA), ("h100", SWAPPED)] {
        let (bundle, device) = (bundle(DType::F16, kernel, "none"), Device::emulated(gpu(name)));
        for activation in [Activation::Identity, Activation::Relu, Activation::Gelu, Activation::Silu] {
            let gemm = Gemm::new(DType::F16, 100, 640, 64).layout(Layout::NT).alpha(0.3).beta(-0.7);
            let [straight, rolled] = [640, 641].map(|ldc| {
                let check = Check::new(gemm.activation(activation).leading_dimensions(64, 64, ldc));
                let optional = [operands::BIAS, operands::ROW_BIAS, operands::RESIDUAL];
                optional
                    .into_iter()
                    .fold(check, |check, place| check.with(place, true))
                    .run(&bundle, &device)
                    .unwrap()
            });
            let stored = |checked| counts_from("// finish any other case", &bundle, checked).global_bytes;
            assert!(stored(&straight) == 0 && stored(&rolled) > 0, "{kernel} takes the wrong way");
            assert_eq!(straight.output, rolled.output, "{kernel}: {activation:?}");
        }
    }
}

#[test]
fn rows_at_any_alignment_are_stored_mostly_in_vectors() {
    let (bundle, device) = (bundle(DType::F16, MMA, "none"), Device::emulated(gpu("a100")));
    let (m, n) = (96, 1025);
    let checked =
        Check::new(Gemm::new(DType::F16, m, n, 64).layout(Layout::NT)).run(&bundle, &device).unwrap();
    let stores = counts_from("// finish any other case", &bundle, &checked);
    assert_eq!(stores.global_bytes as usize, 2 * m * n);
    // Element by element, a warp would store 64 bytes at a time.
    let bytes_at_a_time = stores.global_bytes / stores.instructions[kernelpack_emulator::Class::Global];
    assert!(bytes_at_a_time >= 150, "{bytes_at_a_time}");
}

/// The activation of each value, as the product of a column of them with 1.
fn activated(dtype: DType, activation: Activation, values: &[f64]) -> Vec<f64> {
    let kernel = format!(
        "math=fma4x4 block=64x64x16 warps=4x2x1 transfer=staged stages=2 load={0}x{0}",
        dtype.bytes()
    );
    let column = |values: &[f64]| Array {
        name: "A".into(),
        dtype: None,
        shape: vec![values.len(), 1],
        values: values.into(),
    };
    let problem = Gemm::new(dtype, values.len(), 1, 1).layout(Layout::NT).activation(activation);
    let arrays = Arrays::new(&problem, vec![values.len(), 1], 0).unwrap();
    let arrays = arrays
        .with(operands::INPUT, column(values), None)
        .unwrap()
        .with(operands::WEIGHT, column(&[1.0]), None)
        .unwrap();
    let (planner, plan) = bundle(dtype, &kernel, "none").plan(&problem, gpu("a100")).unwrap();
    arrays.run(&Device::emulated(gpu("a100")), planner, &plan).unwrap().0.swap_remove(0).values
}

#[test]
fn erf_gelu_keeps_its_relative_accuracy_far_into_the_negative_tail() {
    for (dtype, least, epsilon) in [(DType::F32, -12, f32::EPSILON.into()), (DType::F64, -36, f64::EPSILON)] {
        let values: Vec<_> = (16 * least..160).map(|sixteenths| f64::from(sixteenths) / 16.0).collect();
        for (x, got) in values.iter().zip(activated(dtype, Activation::GeluErf, &values)) {
            let expected = x * libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0;
            // Rounding the exponent costs any method about x² units in the last place.
            assert!(
                (got - expected).abs() <= (8.0 + x * x) * epsilon * expected.abs(),
                "{dtype}: {got} at {x}, not {expected}"
            );
        }
    }
}

#[test]
fn gated_activations_pass_huge_values_and_nans() {
    for dtype in [DType::F32, DType::F64] {
        for activation in [Activation::Silu, Activation::Gelu, Activation::GeluErf] {
            let huge = 2f64.powi(100);
            let got = activated(dtype, activation, &[huge, f64::INFINITY, -huge, f64::NAN]);
            assert_eq!(got[..3], [huge, f64::INFINITY, 0.0], "{dtype} {activation:?}");
            assert!(got[3].is_nan(), "{dtype} {activation:?}");
        }
    }
}
