//! What convolutions, poolings and transforms demand of their buffers, and which are refused.

use kernelpack::{
    Algorithm, Conv,
    DType::{self, F16, F32, S8},
    Pool, Problem,
    TensorLayout::{Nchw, Nhwc},
    Transform,
    format::{Call, conv, operands, transform},
};
use proptest::prelude::*;

use crate::fixture::A100;

fn conv_of(input: &[usize], weight: &[usize]) -> Conv {
    Conv::new(F32, Nchw, input, weight)
}

fn lower(problem: impl Problem) -> Call {
    Call::new(&problem, &A100).unwrap()
}

fn lengths(problem: impl Problem) -> Vec<u64> {
    lower(problem).operands.iter().flatten().map(|operand| operand.elements).collect()
}

#[track_caller]
fn check_refusal(problem: impl Problem, words: &str) {
    let refusal = Call::new(&problem, &A100).unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn output_shapes_are_pytorchs() {
    let conv = conv_of(&[20, 16, 50, 100], &[33, 16, 3, 5]).stride(&[2, 1]).padding(&[4, 2]);
    assert_eq!(conv.output_shape().unwrap(), [20, 33, 28, 100]);
    assert_eq!(conv.dilation(&[3, 1]).output_shape().unwrap(), [20, 33, 26, 100]);
    assert_eq!(conv_of(&[1, 4, 5], &[2, 4, 3]).upsample(&[2]).output_shape().unwrap(), [1, 2, 8]);

    let pool = |size| Pool::max(F32, Nchw, &[1, 1, size]).window(&[2]);
    assert_eq!(pool(5).output_shape().unwrap(), [1, 1, 2]);
    assert_eq!(pool(5).ceil_mode(true).output_shape().unwrap(), [1, 1, 3]);
    let padded = pool(5).padding(&[1]).ceil_mode(true);
    assert_eq!(padded.output_shape().unwrap(), [1, 1, 3], "no window starts in the padding");
    assert_eq!(Pool::average(F16, Nhwc, &[2, 3, 4, 5, 6]).output_shape().unwrap(), [2, 3, 1, 1, 1]);
}

#[test]
fn a_slice_needs_the_whole_output_but_only_its_own_residual() {
    let conv = conv_of(&[2, 6, 5, 5], &[4, 3, 3, 3]).output_channels(3, 10);
    assert_eq!(lengths(conv), [300, 108, 180, 4, 1, 1, 72]);
    let frame = lower(conv).frame;
    assert_eq!([conv::GROUPS, conv::GROUP_FILTERS, conv::TAPS].map(|var| frame.get(var)), [2, 2, 9]);
    assert_eq!(conv::INPUT.map(|var| frame.get(var)), [1, 5, 5]);
    assert_eq!(lengths(Pool::max(F16, Nhwc, &[2, 3, 8]).window(&[2])), [48, 24]);
    let exact = lower(Conv::new(S8, Nhwc, &[1, 1, 1], &[1, 1, 1]));
    assert!(exact.operands[usize::from(operands::BIAS)].is_none());
}

#[test]
fn winograd_needs_leave_in_half_precision() {
    let permits = |conv: Conv| lower(conv).frame.get(conv::ALGORITHMS) >> Algorithm::Winograd as u32 & 1 == 1;
    let of = |dtype| Conv::new(dtype, Nhwc, &[1, 8, 8, 8], &[8, 8, 3, 3]);
    assert!(permits(of(F32)) && !permits(of(F32).forbid(Algorithm::Winograd)));
    assert!(!permits(of(F16)) && permits(of(F16).permit(Algorithm::Winograd)));
    assert!(permits(of(F16).force(Algorithm::Winograd)) && !permits(of(F32).force(Algorithm::Direct)));
}

#[test]
fn a_transform_transposes_only_where_the_layouts_differ() {
    let transposes = |shape: &[usize]| {
        lower(Transform::new(F32, Nchw, shape).to(F16, Nhwc)).frame.get(transform::TRANSPOSES)
    };
    assert_eq!([&[2, 3, 4, 4][..], &[2, 1, 4, 4], &[2, 3, 1]].map(transposes), [1, 0, 0]);
}

#[test]
fn a_refusal_names_the_parameter() {
    let conv = conv_of(&[1, 6, 8, 8], &[4, 6, 3, 3]);
    check_refusal(conv.stride(&[0]), "the stride is 0, but must be at least 1");
    check_refusal(conv.padding(&[1, 1, 1]), "the number of values for the padding is 3");
    check_refusal(conv.dilation(&[4]), "the window's extent is 9, but must be at most the padded input's");
    check_refusal(conv.padding(&[1 << 30]), "a padded extent of the input");
    check_refusal(conv.stride(&[1 << 31]), "the stride is 2147483648");
    check_refusal(conv.output_channels(7, 10), "the output's first channel is 7");
    check_refusal(conv.output(F16), "f32 inputs cannot give f16 output");
    check_refusal(conv_of(&[1, 6, 8, 8], &[4, 4, 3, 3]), "the weight's second extent is 4");
    check_refusal(conv_of(&[1, 6, 8, 8], &[4, 2, 3, 3]), "the number of filters is 4");
    check_refusal(conv_of(&[1, 6, 8, 8], &[4, 6, 3]), "the number of the weight's dimensions is 3");

    let pool = Pool::average(F32, Nchw, &[1, 1, 8, 8]).window(&[2]);
    check_refusal(pool.padding(&[2]), "the padding is 2, but must be less than the window's extent");
    check_refusal(pool.dilation(&[2]), "the dilation is 2, but must be 1 for an average");
    check_refusal(pool.window(&[9]), "the window's extent is 9");
    check_refusal(Pool::max(F32, Nchw, &[1, 8]), "the number of the input's dimensions is 2");
    check_refusal(Transform::new(F32, Nchw, &[1, 1, 1]).to(DType::E4m3, Nchw), "e4m3");
}

fn extreme() -> impl Strategy<Value = usize> {
    prop_oneof![6 => 1..4usize, 1 => prop_oneof![Just(0), Just(i32::MAX as usize), Just(usize::MAX), 0..1usize << 31]]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(4000) })]

    #[test]
    fn no_size_overflows([batch, channels, size, filters, window, stride, padding, dilation, upsample] in proptest::array::uniform9(extreme())) {
        let input = [batch, channels, size, size];
        let conv = conv_of(&input, &[filters, channels, window, 1]).stride(&[stride]).padding(&[padding]);
        let conv = conv.dilation(&[dilation]).upsample(&[upsample]);
        let pool = Pool::max(F32, Nhwc, &input).window(&[window]).stride(&[stride]).padding(&[padding]).dilation(&[dilation]);
        for (call, shape) in [(Call::new(&conv, &A100), conv.output_shape()), (Call::new(&pool, &A100), pool.output_shape())] {
            let Ok(call) = call else { continue };
            let elements = |index: u8| u128::from(call.operands[usize::from(index)].unwrap().elements);
            let product = |extents: &[usize]| extents.iter().map(|&extent| extent as u128).product::<u128>();
            prop_assert_eq!(elements(operands::INPUT), product(&input));
            prop_assert_eq!(elements(operands::OUTPUT), product(&shape.unwrap()));
        }
    }
}
