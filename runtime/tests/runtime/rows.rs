//! What the row operations ask of their buffers, and the problems that they refuse.

use kernelpack::{
    Activation, ArgMax,
    DType::{F16, F32, F64},
    Embedding, Gate, Norm, Problem, Rope, Softmax,
    format::{Call, rows::ALIGNMENT},
};

use crate::fixture::A100;

#[test]
fn a_buffer_ends_with_the_last_element_of_its_last_row() {
    let lengths = |call: kernelpack::Result<Call>| {
        Vec::from_iter(call.unwrap().operands.iter().flatten().map(|operand| operand.elements))
    };
    let norm = Norm::rms(F16, 3, 8).leading_dimensions(10, 12).residual_leading_dimension(20);
    assert_eq!(lengths(Call::new(&norm, &A100)), [28, 8, 32, 8, 48, 48]);
    assert_eq!(lengths(Call::new(&Gate::halves(F16, 3, 8, Activation::Gelu), &A100)), [48, 24]);
    assert_eq!(lengths(Call::new(&Embedding::new(F16, 3, [100, 8]), &A100)), [800, 24, 3]);
    let rope = Rope::new(F16, [2, 3, 4, 8], [50, 2]).paged_cache(1, [7, 16], 5).token_strides(100, 32);
    assert_eq!(lengths(Call::new(&rope, &A100)), [548, 192, 6, 10, 896, 896, 100, 100]);
    assert_eq!(lengths(Call::new(&rope.wide_tables(true), &A100))[6..], [200, 200]);
    let revision = |is_wide| Call::new(&rope.wide_tables(is_wide), &A100).unwrap().revision;
    assert_eq!([false, true].map(revision), [1, 2]);
}

#[test]
fn every_address_stride_and_length_limits_the_alignment() {
    fn of(problem: impl Problem) -> i64 {
        Call::new(&problem, &A100).unwrap().frame.get(ALIGNMENT)
    }
    let norm = Norm::layer(F16, 3, 8);
    assert_eq!(
        [norm, norm.alignment(1), norm.residual_leading_dimension(12), Norm::layer(F16, 1, 6)].map(of),
        [16, 2, 8, 4]
    );
    // A lone row has no stride.
    assert_eq!(of(Softmax::new(F32, 1, 8).leading_dimensions(0, 9)), 16);
    let rope = |pairs| Rope::new(F16, [1, 1, 1, 64], [9, pairs]);
    let at = |place: usize| rope(32).at(&std::array::from_fn(|own| if own == place { 260 } else { 256 }));
    // The positions are in place 4, and the cosines in place 8.
    assert_eq!([rope(32), rope(10), at(4), at(8)].map(of), [16, 4, 16, 4]);
}

#[test]
fn an_impossible_problem_is_refused_by_name() {
    let rope = Rope::new(F16, [2, 3, 4, 8], [50, 4]);
    for (call, words) in [
        (Call::new(&Norm::rms(F64, 1, 1), &A100), "`norm` takes f16, bf16 and f32, but not f64"),
        (Call::new(&Norm::rms(F32, 1, 1).epsilon(f64::NAN), &A100), "epsilon must be finite"),
        (Call::new(&Softmax::new(F32, 1 << 31, 1), &A100), "the number of rows is 2147483648"),
        (Call::new(&Softmax::new(F32, 2, 8).leading_dimensions(8, 7), &A100), "of the output is 7"),
        (Call::new(&ArgMax::new(F32, 2, 0), &A100), "the number of columns is 0"),
        (Call::new(&Gate::new(F32, 2, 8, Activation::Relu), &A100), "must be silu, gelu or gelu-erf"),
        (Call::new(&Rope::new(F16, [2, 3, 4, 8], [50, 5]), &A100), "the number of pairs is 5"),
        (Call::new(&Rope::new(F16, [usize::MAX; 4], [usize::MAX; 2]), &A100), "below 2^31"),
        (Call::new(&rope.cache(2, 9).token_strides(32, 32), &A100), "the token stride of the input is 32"),
        (Call::new(&rope.cache(0, 9), &A100), "the number of key heads is 0"),
        (Call::new(&rope.paged_cache(2, [usize::MAX; 2], 1), &A100), "the number of pages"),
    ] {
        let error = call.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
