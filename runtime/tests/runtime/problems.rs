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
}
