//! The geometry of poolings with uneven padding or adaptive windows, and the revision that each needs.

use kernelpack::{
    DType::F32,
    Pool,
    TensorLayout::Nchw,
    format::{Call, pool},
};

use crate::fixture::A100;

fn average(input: &[usize]) -> Pool {
    Pool::average(F32, Nchw, input)
}

fn lower(pool: Pool) -> Call {
    Call::new(&pool, &A100).unwrap()
}

#[test]
fn adaptive_windows_are_ordinary_exactly_where_they_are_regular() {
    for (input, output) in (1..40_usize).flat_map(|input| (1..40).map(move |output| (input, output))) {
        let window =
            |at: usize| (at * input / output, ((at + 1) * input).div_ceil(output) - at * input / output);
        let windows = Vec::from_iter((0..output).map(window));
        let (longest, stride) = (windows.iter().map(|window| window.1).max().unwrap(), input / output);
        let is_regular = stride > 0 && (0..output).all(|at| windows[at] == (at * stride, longest));

        let pool = average(&[1, 1, input]);
        let call = lower(pool.adaptive(&[output]));
        assert_eq!(pool.adaptive(&[output]).output_shape().unwrap(), [1, 1, output]);
        assert_eq!(
            (call.frame.get(pool::TAPS), call.revision),
            (longest as i64, if is_regular { 1 } else { 2 })
        );
        if is_regular {
            assert_eq!(call, lower(pool.window(&[longest]).stride(&[stride])), "{input} to {output}");
        }
    }
    assert_eq!(lower(average(&[2, 3, 7, 9]).adaptive(&[1])), lower(average(&[2, 3, 7, 9])));
}

#[test]
fn only_padding_that_differs_needs_the_second_revision() {
    let pool = average(&[1, 1, 8, 8]).window(&[3]).stride(&[2]);
    assert_eq!(pool.padding_end(&[1, 0]).output_shape().unwrap(), [1, 1, 4, 3]);
    let revisions = [pool.ceil_mode(true), pool.padding(&[1]).padding_end(&[1]), pool.padding_end(&[1, 0])];
    assert_eq!(revisions.map(|pool| lower(pool).revision), [1, 1, 2]);
}

#[test]
fn ceil_mode_is_in_the_shape_only_where_it_adds_a_window() {
    let pool = |size| average(&[1, 1, size]).window(&[2]).ceil_mode(true);
    let pools = [pool(4), pool(5), pool(5).padding(&[1]), pool(5).padding_end(&[1])];
    assert_eq!(pools.map(|pool| lower(pool).frame.get(pool::CEIL_MODE)), [0, 1, 0, 0]);
}

#[test]
fn a_refusal_names_the_parameter() {
    let pool = average(&[1, 1, 8, 8]);
    let adaptive = pool.adaptive(&[3]);
    for (pool, words) in [
        (adaptive.window(&[2]), "the window is 2, but must be left out of an adaptive pooling"),
        (adaptive.stride(&[2]), "the stride is 2, but must be left out"),
        (adaptive.padding(&[0, 1]), "the padding is 1, but must be left out"),
        (adaptive.padding_end(&[1]), "the padding at the end is 1, but must be left out"),
        (adaptive.dilation(&[2]), "the dilation is 2, but must be left out"),
        (adaptive.ceil_mode(true), "ceil mode is 1, but must be left out"),
        (pool.adaptive(&[3, 0]), "the adaptive output's extent is 0, but must be at least 1"),
        (pool.adaptive(&[3, 3, 3]), "the number of values for the adaptive output's extent is 3"),
        (pool.adaptive(&[usize::MAX]), "the adaptive output's extent is 18446744073709551615"),
        (pool.adaptive(&[1 << 16]), "the number of pixels in one output"),
        (
            pool.window(&[2]).padding_end(&[2]),
            "the padding at the end is 2, but must be less than the window's",
        ),
    ] {
        let refusal = Call::new(&pool, &A100).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}
