//! What a GEMM demands of its buffers, and which are refused.

use kernelpack::{
    Activation, DType, Error, Gemm, Layout,
    format::{Call, gemm::*},
};
use proptest::prelude::*;

use crate::fixture::{A100, f32_gemm, planner};

fn lengths(gemm: Gemm) -> [u64; 3] {
    let call = Call::new(&gemm, &A100).unwrap();
    [0, 1, 2].map(|index| call.operands[index].unwrap().elements)
}

fn alignments(gemm: Gemm) -> [i64; 3] {
    [ALIGN_A, ALIGN_B, ALIGN_C].map(|var| Call::new(&gemm, &A100).unwrap().frame.get(var))
}

fn refusal(gemm: Gemm) -> String {
    Call::new(&gemm, &A100).unwrap_err().to_string()
}

#[test]
fn a_buffer_ends_with_its_last_element() {
    assert_eq!(lengths(f32_gemm(2, 3, 5)), [10, 15, 6]);
    assert_eq!(lengths(f32_gemm(2, 3, 5).layout(Layout::TT).leading_dimensions(10, 10, 10)), [42, 25, 13]);
    assert_eq!(lengths(f32_gemm(2, 3, 5).batch(4).batch_strides(0, 100, 6)), [10, 315, 24]);
    assert_eq!(lengths(f32_gemm(2, 3, 0)), [0, 0, 6]);
    assert_eq!(lengths(f32_gemm(2, 3, 5).batch(0)), [0, 0, 0]);
}

#[test]
fn alignment_is_that_of_the_worst_row() {
    assert_eq!(alignments(f32_gemm(8, 6, 4)), [16, 8, 8]);
    assert_eq!(alignments(f32_gemm(1, 8, 3)), [16, 16, 16], "a single row has no leading dimension");
    assert_eq!(alignments(f32_gemm(1, 8, 3).batch(2)), [4, 16, 16]);
    assert_eq!(alignments(f32_gemm(8, 8, 8).alignments(0x1004, 0x1008, 0x1000)), [4, 8, 16]);
}

#[test]
fn a_column_major_product_is_the_transposed_one() {
    assert_eq!(Gemm::column_major(DType::F32, Layout::TN, 2, 3, 5), f32_gemm(3, 2, 5).layout(Layout::NT));
}

#[test]
fn outputs_may_interleave_but_not_overlap() {
    let heads = f32_gemm(10, 8, 4).batch(3).leading_dimensions(4, 8, 24);
    assert_eq!(lengths(heads.batch_strides(40, 32, 8))[2], 240);
    for stride in [0, 7, 9, 223] {
        assert!(refusal(heads.batch_strides(40, 32, stride)).contains("no two outputs overlap"), "{stride}");
    }
}

#[test]
fn a_gated_product_has_twice_the_weights_and_biases_and_no_other_addend() {
    let gated = f32_gemm(2, 3, 5).gated(Activation::Silu);
    let lengths = |gemm: Gemm| {
        Vec::from_iter(Call::new(&gemm, &A100).unwrap().operands.iter().flatten().map(|one| one.elements))
    };
    assert_eq!(lengths(gated), [10, 30, 6, 6]);
    assert_eq!(lengths(gated.batch(2).leading_dimensions(5, 8, 4)), [20, 93, 15, 6]);
    for (gemm, words) in [
        (gated.beta(1.0), "takes no beta"),
        (Gemm::new(DType::S8, 1, 1, 1).gated(Activation::Silu), "multiplies f16, bf16, f32 or tf32"),
        (gated.layout(Layout::NN), "layout is NT"),
        (gated.device_factors(DType::F32), "no factors from the device"),
        (gated.residual_batch_stride(0), "no residual"),
        (Gemm::new(DType::F16, 1, 1, 1).gated(Activation::Silu).output(DType::F32), "the type of its inputs"),
        (f32_gemm(1, 1 << 30, 1).gated(Activation::Silu), "n is 1073741824, but must be below 2^30"),
    ] {
        assert!(refusal(gemm).contains(words), "{}", refusal(gemm));
    }
    let interleaved = |up: &[u8], k| Gemm::interleave(&[1, 2, 3], up, k).map_err(|error| error.to_string());
    assert!(interleaved(&[4, 5], 1).unwrap_err().contains("the length of the up weight is 2"));
    assert!([0, 2].iter().all(|&k| interleaved(&[4, 5, 6], k).unwrap_err().contains("a multiple of k")));
}

#[test]
fn a_refusal_names_the_parameter() {
    let expected =
        "invalid problem: the leading dimension of B is 2, but must be at least the length of a stored row";
    assert_eq!(refusal(f32_gemm(2, 3, 5).leading_dimensions(5, 2, 3)), expected);
    assert_eq!(refusal(f32_gemm(1, 1 << 31, 1)), "invalid problem: n is 2147483648, but must be below 2^31");
    assert_eq!(refusal(f32_gemm(1, 1, 1).output(DType::F16)), "f32 inputs cannot give f16 output");
    let integers = Gemm::new(DType::S8, 1, 1, 1);
    for gemm in [integers.alpha(0.5), integers.beta(f64::NAN), integers.activation(Activation::Relu)] {
        assert!(matches!(Call::new(&gemm, &A100), Err(Error::InexactEpilogue { .. })));
    }
}

#[test]
fn a_residual_has_strides_of_its_own() {
    let residual = |gemm: Gemm| {
        let Call { frame, operands, .. } = Call::new(&gemm, &A100).unwrap();
        (
            frame.get(LD_RESIDUAL),
            frame.get(STRIDE_RESIDUAL),
            operands[usize::from(RESIDUAL)].unwrap().elements,
        )
    };
    let gemm = f32_gemm(2, 3, 5).leading_dimensions(5, 3, 100);
    assert_eq!(residual(gemm), (3, 0, 6));
    assert_eq!(residual(gemm.batch(4)), (3, 6, 24));
    assert_eq!(residual(gemm.batch(4).residual_leading_dimension(10)), (10, 20, 73));
    assert_eq!(residual(gemm.batch(4).residual_batch_stride(0)), (3, 0, 6));
    assert_eq!(residual(f32_gemm(1, 3, 5).residual_leading_dimension(0)), (3, 0, 3));
    assert!(
        refusal(gemm.residual_leading_dimension(2)).contains("the leading dimension of the residual is 2")
    );
    assert!(
        refusal(gemm.batch(2).residual_batch_stride(usize::MAX)).contains("the batch stride of the residual")
    );
}

#[test]
fn both_biases_are_of_the_outputs_type_or_f32_beside_a_half() {
    let biases = |gemm: Gemm| {
        let Call { frame, operands, .. } = Call::new(&gemm, &A100).unwrap();
        let [column, row] = [BIAS, ROW_BIAS].map(|place| operands[usize::from(place)].unwrap());
        assert_eq!((column.elements, row.elements, row.dtype), (3, 2, column.dtype));
        assert_eq!(frame.get(BIAS_TYPE), row.dtype as i64);
        row.dtype
    };
    let of = |dtype| Gemm::new(dtype, 2, 3, 5);
    assert_eq!(biases(of(DType::E4m3).batch(7)), DType::Bf16);
    assert_eq!(biases(of(DType::S8).output(DType::S8)), DType::F32);
    assert_eq!(biases(of(DType::F16).bias_type(DType::F32)), DType::F32);
    assert_eq!(biases(of(DType::F64).bias_type(DType::F64)), DType::F64);
    assert!(refusal(of(DType::F16).bias_type(DType::Bf16)).starts_with("f16 output takes no bf16 bias"));
    assert!(refusal(of(DType::F64).bias_type(DType::F32)).starts_with("f64 output takes no f32 bias"));
    assert!(refusal(of(DType::S8).bias_type(DType::F32)).contains("takes no bias"));
    assert!(refusal(of(DType::S8).residual_batch_stride(0)).contains("takes no residual"));
}

#[test]
fn hints_reach_the_frame_and_fast_accumulation_only_for_fp8() {
    let hints = |gemm: Gemm| {
        [HAS_CONSTANT_WEIGHTS, HAS_FAST_ACCUMULATION]
            .map(|var| Call::new(&gemm, &A100).unwrap().frame.get(var))
    };
    let fp8 = Gemm::new(DType::E5m2, 2, 3, 5);
    assert_eq!(hints(fp8), [0, 0]);
    assert_eq!(hints(fp8.fast_accumulation(true)), [0, 1]);
    assert_eq!(hints(f32_gemm(2, 3, 5).fast_accumulation(true).constant_weights(true)), [1, 0]);
}

#[test]
fn a_batch_invariant_problems_alignments_do_not_depend_on_m_or_the_batch() {
    for (m, batch) in [(1, 1), (1, 2), (4, 1), (4, 3), (7, 2)] {
        let gemm = |n, k| f32_gemm(m, n, k).batch(batch).batch_invariant(true);
        assert_eq!(alignments(gemm(8, 4)), [16, 16, 16]);
        assert_eq!(alignments(gemm(6, 3)), [4, 8, 8]);
        assert_eq!(alignments(gemm(8, 4).batch_strides(m * 4 + 2, 33, m * 8)), [8, 4, 16]);
        assert_eq!(alignments(gemm(8, 4).layout(Layout::TN)), [4, 16, 16]);
        assert_eq!(alignments(gemm(8, 4).layout(Layout::TN).leading_dimensions(m, 8, 8)), [4, 16, 16]);
    }
}

fn extreme() -> impl Strategy<Value = usize> {
    prop_oneof![
        0..4usize,
        Just(i32::MAX as usize),
        Just(1 << 31),
        Just(usize::MAX),
        any::<usize>(),
        0..1usize << 31
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_plan_never_asks_for_less_than_its_kernels_touch([m, n, k, batch, ld, stride] in proptest::array::uniform6(extreme())) {
        let gemm = f32_gemm(m, n, k).batch(batch).leading_dimensions(ld, ld, ld).batch_strides(stride, stride, stride);
        if let Ok(plan) = planner(A100).plan(&gemm) && m > 0 && n > 0 && batch > 0 {
            let last = (batch as u128 - 1) * stride as u128 + (m as u128 - 1) * ld as u128 + n as u128;
            prop_assert_eq!(u128::from(plan.call().operands[2].unwrap().elements), last);
        }
    }

    #[test]
    fn nor_for_less_of_a_residual([m, n, batch, ld, stride] in proptest::array::uniform5(extreme())) {
        let dense = f32_gemm(m, n, 1).batch(batch).batch_invariant(true);
        let strided = dense.residual_leading_dimension(ld).residual_batch_stride(stride);
        for (gemm, ld, stride) in [(dense, n, m as u128 * n as u128), (strided, ld, stride as u128)] {
            if let Ok(call) = Call::new(&gemm, &A100) && m > 0 && n > 0 && batch > 0 {
                let last = (batch as u128 - 1) * stride + (m as u128 - 1) * ld as u128 + n as u128;
                prop_assert_eq!(u128::from(call.operands[usize::from(RESIDUAL)].unwrap().elements), last);
            }
        }
    }
}
