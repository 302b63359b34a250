//! Norms, rotary embeddings and other rows that libraries have got wrong, on every shipped pack.

use cudarc::driver::{CudaSlice, DevicePtr, DeviceRepr, ValidAsZeroBits};
use half::f16;
use kernelpack::{
    ArgMax, Buffer,
    DType::{F16, F32},
    Element, Embedding, Norm, Problem, Rope, Softmax,
    cudarc_0_19::{Operands, RawOperands},
};
use kernelpack_tests::SHIPPED;

use crate::rig::{Rig, halves, whole_numbers};

fn rigs() -> impl Iterator<Item = Rig> {
    SHIPPED.iter().map(|(_, pack, gpus)| Rig::new(gpus[0], pack))
}

fn upload<T: DeviceRepr>(rig: &Rig, values: &[T]) -> CudaSlice<T> {
    rig.stream.clone_htod(values).unwrap()
}

/// The output of a problem that takes only an input.
fn unary<T: Element + DeviceRepr + ValidAsZeroBits>(
    rig: &Rig,
    problem: impl Problem + Clone,
    input: &[f32],
    outputs: usize,
) -> Vec<T> {
    let mut output = rig.stream.alloc_zeros::<T>(outputs).unwrap();
    rig.kernels.run(&rig.stream, &problem, Operands::unary(&upload(rig, input), &mut output)).unwrap();
    rig.stream.clone_dtoh(&output).unwrap()
}

/// That of one row, with weights of 1.
fn layer_norm(rig: &Rig, row: &[f32], bias: &[f32]) -> Vec<f32> {
    let [input, weight, bias, mut output] =
        [row, &vec![1.0; row.len()], bias, row].map(|values| upload(rig, values));
    let operands = Operands::new(&input, &weight, &mut output).bias(&bias);
    rig.kernels.run(&rig.stream, &Norm::layer(F32, 1, row.len()), operands).unwrap();
    rig.stream.clone_dtoh(&output).unwrap()
}

/// microsoft/onnxruntime#28463
#[test]
fn a_layer_norm_far_from_zero_does_not_cancel() {
    for rig in rigs() {
        let output = layer_norm(&rig, &[40_000.0, 40_001.0, 40_002.0, 40_003.0], &[0.0; 4]);
        assert_eq!(
            Vec::from_iter(output.iter().map(|x| (x * 1e3).round())),
            [-1342.0, -447.0, 447.0, 1342.0]
        );
    }
}

/// microsoft/onnxruntime#21935
#[test]
fn a_layer_norm_of_a_constant_is_the_bias() {
    for rig in rigs() {
        // The sum of each of these rows is rounded.
        for (value, columns) in [(1234.567, 768), (0.1, 1001), (-98_765.43, 5000)] {
            let bias = whole_numbers(columns, 1);
            assert!(layer_norm(&rig, &vec![value; columns], &bias) == bias, "{columns} times {value}");
        }
    }
}

/// xlite-dev/LeetCUDA#335
#[test]
fn an_f16_rms_norm_takes_values_whose_squares_f16_cannot_hold() {
    for rig in rigs() {
        let [input, weight, mut output] =
            [300.0, 1.0, 0.0].map(|value| upload(&rig, &halves(&[value; 4096])));
        rig.kernels
            .run(&rig.stream, &Norm::rms(F16, 1, 4096), Operands::new(&input, &weight, &mut output))
            .unwrap();
        assert!(rig.stream.clone_dtoh(&output).unwrap() == [f16::ONE; 4096]);
    }
}

/// kekzl/imp#1325
#[test]
fn a_rotation_at_position_131_071_is_within_2e_4() {
    const PAIRS: usize = 8;
    const POSITION: usize = 131_071;
    let angle = |position: usize, pair: usize| position as f64 * 1e4_f64.powf(-(pair as f64) / PAIRS as f64);
    let tables = [f64::cos, f64::sin].map(|of| {
        Vec::from_iter((0..(POSITION + 1) * PAIRS).map(|at| of(angle(at / PAIRS, at % PAIRS)) as f32))
    });
    let head = whole_numbers(2 * PAIRS, 5);
    for rig in rigs() {
        let [cos, sin, input, mut output] =
            [&tables[0], &tables[1], &head, &head].map(|values| upload(&rig, values));
        let (rope, position) =
            (Rope::new(F32, [1, 1, 1, 2 * PAIRS], [POSITION + 1, PAIRS]), upload(&rig, &[POSITION as i32]));
        rig.kernels
            .run(&rig.stream, &rope, Operands::unary(&input, &mut output).rotation(&cos, &sin, &position))
            .unwrap();
        let output = rig.stream.clone_dtoh(&output).unwrap();
        for pair in 0..PAIRS {
            let ([a, b], [x, y]) =
                [&head, &output].map(|head| [head[pair], head[pair + PAIRS]].map(f64::from)).into();
            let (sin, cos) = angle(POSITION, pair).sin_cos();
            assert!(
                (x - (a * cos - b * sin)).abs() < 2e-4 && (y - (a * sin + b * cos)).abs() < 2e-4,
                "pair {pair}"
            );
        }
    }
}

#[test]
fn a_token_without_a_position_or_a_page_is_not_cached() {
    // Of three listed pages, only the first is in the cache. Each token is one query, one key and one value.
    let (positions, pages) = ([1, 2, 5, 6, 8, -1, i32::MAX], [1, 2, -1]);
    let rope = Rope::new(F32, [1, 7, 1, 2], [8, 1]).paged_cache(1, [2, 2], 3);
    for rig in rigs() {
        let [cos, sin, mut queries, mut keys, mut values] =
            [(0.0, 8), (1.0, 8), (9.0, 14), (9.0, 8), (9.0, 8)]
                .map(|(value, count)| upload(&rig, &vec![value; count]));
        let input = upload(&rig, &[1_f32, 2.0, 3.0, 4.0, 5.0, 6.0].repeat(7));
        let [positions, pages] = [&positions[..], &pages].map(|indices| upload(&rig, indices));
        let operands = Operands::unary(&input, &mut queries).rotation(&cos, &sin, &positions);
        rig.kernels
            .run(&rig.stream, &rope, operands.caches(&mut keys, &mut values).page_table(&pages))
            .unwrap();
        let [queries, keys, values]: [Vec<f32>; 3] =
            [queries, keys, values].map(|one| rig.stream.clone_dtoh(&one).unwrap());
        assert_eq!(queries, [[-2.0, 1.0].repeat(4), vec![0.0; 6]].concat());
        assert_eq!([keys, values], [[-4.0, 3.0], [5.0, 6.0]].map(|last| [&[9.0; 6][..], &last].concat()));
    }
}

#[test]
fn an_id_outside_the_table_gives_zeros() {
    for rig in rigs() {
        let (table, ids) = (upload(&rig, &[1_f32, 2.0, 3.0, 4.0]), upload(&rig, &[1, 2, -1, i32::MIN, 0]));
        let mut output = upload(&rig, &[9_f32; 10]);
        let operands = Operands::unary(&table, &mut output).ids(&ids);
        rig.kernels.run(&rig.stream, &Embedding::new(F32, 5, [2, 2]), operands).unwrap();
        assert_eq!(
            rig.stream.clone_dtoh(&output).unwrap(),
            [3.0, 4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0]
        );
    }
}

#[test]
fn a_row_may_lie_beyond_element_2_to_the_32() {
    const STRIDE: usize = (1 << 30) + 16;
    let row = |index: usize| halves(&Vec::from_iter((0..16).map(|column| f32::from(column == index + 1))));
    for rig in rigs() {
        // SAFETY: only the rows are read, and they are written first. The stand-in's memory is sparse.
        let mut input = unsafe { rig.stream.alloc::<f16>(4 * STRIDE + 16) }.unwrap();
        (0..5).for_each(|at| rig.stream.memcpy_htod(&row(at), &mut input.slice_mut(at * STRIDE..)).unwrap());
        let (mut columns, mut output) = (upload(&rig, &[0; 5]), upload(&rig, &[f16::NAN; 5 * 16]));

        let arg_max = ArgMax::new(F16, 5, 16).leading_dimension(STRIDE);
        rig.kernels.run(&rig.stream, &arg_max, Operands::unary(&input, &mut columns)).unwrap();
        assert_eq!(rig.stream.clone_dtoh(&columns).unwrap(), [1, 2, 3, 4, 5]);

        let (embedding, ids) = (Embedding::new(F16, 5, [5, 16]), upload(&rig, &[4, 3, 2, 1, 0]));
        let operands = Operands::unary(&input, &mut output).ids(&ids);
        rig.kernels.run(&rig.stream, &embedding.leading_dimensions(STRIDE, 16), operands).unwrap();
        assert_eq!(rig.stream.clone_dtoh(&output).unwrap(), [4, 3, 2, 1, 0].map(row).concat());

        // A quarter turn takes each one to the second half of its head.
        let [cos, sin] = [0_f32, 1.0].map(|value| upload(&rig, &[value; 5 * 8]));
        let rope = Rope::new(F16, [1, 5, 1, 16], [5, 8]).token_strides(STRIDE, 16);
        let operands = Operands::unary(&input, &mut output).rotation(&cos, &sin, &ids);
        rig.kernels.run(&rig.stream, &rope, operands).unwrap();
        assert_eq!(rig.stream.clone_dtoh(&output).unwrap(), [8, 9, 10, 11, 12].map(row).concat());
    }
}

#[test]
fn ties_nans_and_infinities_mean_what_they_do_in_pytorch() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows =
        [[1.0, 3.0, 3.0], [inf, nan, nan], [-inf; 3], [-1.0, -0.0, 0.0], [0.0, inf, 0.0], [-inf, 7.0, 7.0]];
    for rig in rigs() {
        assert_eq!(unary::<i32>(&rig, ArgMax::new(F32, 6, 3), rows.as_flattened(), 6), [1, 1, 0, 1, 1, 1]);
        let softmax = unary::<f32>(&rig, Softmax::new(F32, 6, 3), rows.as_flattened(), 18);
        assert_eq!(
            Vec::from_iter(softmax.chunks(3).map(|row| row.iter().filter(|x| x.is_nan()).count())),
            [0, 3, 3, 0, 3, 0]
        );
        assert_eq!(softmax[15..], [0.0, 0.5, 0.5]);
    }
}

#[test]
fn a_lone_vocabulary_is_shared_between_blocks_and_runs_without_a_workspace_too() {
    let mut logits = whole_numbers(151_936, 1);
    (logits[77_777], logits[150_000]) = (4.0, 4.0);
    let (arg_max, softmax) = (ArgMax::new(F32, 1, logits.len()), Softmax::new(F32, 1, logits.len()));
    for rig in rigs() {
        for plan in [rig.kernels.plan(&arg_max), rig.kernels.plan(&softmax)].map(Result::unwrap) {
            assert!(plan.call().frame.get(rig.launches(&plan)[0].grid[1]) >= 16);
        }
        for arg_max in [arg_max, arg_max.workspace_limit(0)] {
            assert_eq!(unary::<i32>(&rig, arg_max, &logits, 1), [77_777]);
        }
    }
}

#[test]
fn a_raw_norm_may_update_its_residual_and_its_input_in_place() {
    let rig = rigs().next().unwrap();
    // The longer row does not fit in any GPU's shared memory, so its end is read again.
    for columns in [576, 60_000] {
        let values = [1, 2, 3].map(|seed| whole_numbers(columns, seed));
        let [input, weight, residual] = values.each_ref().map(|values| upload(&rig, values));
        let raw = |slice: &CudaSlice<f32>| Buffer::new(slice.device_ptr(&rig.stream).0, F32, columns);
        let operands = RawOperands::new(raw(&input), raw(&weight), raw(&input));
        let plan = rig.kernels.plan(&Norm::rms(F32, 1, columns).epsilon(0.0)).unwrap();
        // SAFETY: the buffers are this stream's, and are read only after the launch.
        unsafe {
            rig.kernels.launch_raw(
                rig.stream.cu_stream(),
                &plan,
                operands.residual(raw(&residual)).sum(raw(&residual)),
            )
        }
        .unwrap();

        let sums = Vec::from_iter(values[0].iter().zip(&values[2]).map(|(a, b)| a + b));
        let root = (sums.iter().map(|x| x * x).sum::<f32>() / columns as f32).sqrt();
        let [output, residual] = [input, residual].map(|one| rig.stream.clone_dtoh(&one).unwrap());
        assert!(
            residual == sums
                && (0..columns).all(|at| (output[at] - sums[at] / root * values[1][at]).abs() < 1e-5)
        );
    }
}
