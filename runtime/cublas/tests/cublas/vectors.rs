//! The functions on vectors.

use crate::rig::{Data, INVALID_VALUE, Rig, whole_numbers};

/// Where element `index` of so many is, as BLAS has it.
fn place(index: usize, length: usize, increment: i32) -> usize {
    (if increment < 0 { length - 1 - index } else { index }) * increment.unsigned_abs() as usize
}

#[test]
fn a_matrix_times_a_vector_takes_any_increments() {
    let (rig, [m, n, lda]) = (Rig::new("a100"), [37, 20, 40]);
    let cases = [(0, 1, 1), (1, 1, 1), (0, 3, 2), (2, -1, 2), (0, 2, -3), (1, -2, -1)];
    for (data, (trans, incx, incy)) in
        [Data::F32, Data::F64].into_iter().flat_map(|data| cases.map(|case| (data, case)))
    {
        let [outputs, terms] = if trans == 0 { [m, n] } else { [n, m] };
        let span = |length: usize, increment: i32| (length - 1) * increment.unsigned_abs() as usize + 1;
        let (a, x) = (whole_numbers(lda * n, 1), whole_numbers(span(terms, incx), 2));
        let mut y = whole_numbers(span(outputs, incy), 3);
        let [at_a, at_x, at_y] = [&a, &x, &y].map(|values| rig.upload(&data.encode(values)));
        let (sizes, handle) = ([m, n, lda].map(|size| size as i32), rig.handle);
        match data {
            Data::F32 => succeed!(cublasSgemv_v2(
                handle, trans, sizes[0], sizes[1], &2_f32, at_a, sizes[2], at_x, incx, &-1_f32, at_y, incy
            )),
            _ => succeed!(cublasDgemv_v2(
                handle, trans, sizes[0], sizes[1], &2_f64, at_a, sizes[2], at_x, incx, &-1_f64, at_y, incy
            )),
        }
        for i in 0..outputs {
            let term = |l| a[if trans == 0 { l * lda + i } else { i * lda + l }] * x[place(l, terms, incx)];
            let old = &mut y[place(i, outputs, incy)];
            *old = 2.0 * (0..terms).map(term).sum::<f64>() - *old;
        }
        assert!(rig.holds(at_y, data, &y), "{data:?} {trans} {incx} {incy}");
    }
}

#[test]
fn an_empty_matrix_leaves_y_unscaled_and_an_increment_of_0_is_invalid() {
    let rig = Rig::new("a100");
    let y = rig.upload(&Data::F32.encode(&[1.0, 2.0]));
    succeed!(cublasSgemv_v2(rig.handle, 0, 2, 0, &1_f32, 0_u64, 2, 0_u64, 1, &5_f32, y, 1));
    assert_eq!(call!(cublasSgemv_v2(rig.handle, 0, 2, 1, &1_f32, y, 2, y, 0, &5_f32, y, 1)), INVALID_VALUE);
    assert!(rig.holds(y, Data::F32, &[1.0, 2.0]));
}

#[test]
fn a_sum_of_magnitudes_goes_where_the_pointer_mode_says() {
    for gpu in ["p100", "a10", "rtx5090"] {
        let (rig, values) = (Rig::new(gpu), whole_numbers(10_000, 1));
        let [singles, doubles] = [Data::F32, Data::F64].map(|data| rig.upload(&data.encode(&values)));
        for (n, increment) in [(10_000, 1), (3_000, 3), (1, 1), (0, 1), (-1, 1), (5, 0), (5, -1)] {
            let taken = if increment > 0 { n.max(0) as usize } else { 0 };
            let expected: f64 =
                values.iter().step_by(increment.max(1) as usize).take(taken).map(|x| x.abs()).sum();
            let (mut on_host, on_device) = (f32::NAN, rig.upload(&[0xff; 8]));
            succeed!(cublasSetPointerMode_v2(rig.handle, 0));
            succeed!(cublasSasum_v2(rig.handle, n, singles, increment, &raw mut on_host));
            succeed!(cublasSetPointerMode_v2(rig.handle, 1));
            succeed!(cublasDasum_v2(rig.handle, n, doubles, increment, on_device));
            assert!(
                f64::from(on_host) == expected && rig.holds(on_device, Data::F64, &[expected]),
                "{n} {increment}"
            );
        }
    }
}
