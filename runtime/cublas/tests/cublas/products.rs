//! Products give cuBLAS's results.

use std::ptr;

use crate::rig::{COMPUTE_32F, Data, Data::*, Product, Rig, address_arrays};

/// The types of the inputs, the output and the factors, and a compute type or the data type that stands for it.
const TYPES: [([Data; 3], i32); 12] = [
    ([F16, F16, F16], 64),
    ([F16, F16, F16], F16 as i32),
    ([F16, F16, F32], 68),
    ([F16, F32, F32], F32 as i32),
    ([Bf16, Bf16, F32], 69),
    ([Bf16, F32, F32], 68),
    ([F32, F32, F32], 68),
    ([F32, F32, F32], 75),
    ([F32, F32, F32], 77),
    ([F64, F64, F64], 70),
    ([S8, S32, S32], 72),
    ([S8, S32, S32], S32 as i32),
];
const GPUS: [&str; 6] = ["p100", "t4", "a100", "l4", "h100", "b200"];

/// Alpha and beta in one place, and the pointer mode for it. The bytes must outlive the call.
fn factors(rig: &Rig, bytes: &[u8], is_on_device: bool) -> [*const u8; 2] {
    succeed!(cublasSetPointerMode_v2(rig.handle, i32::from(is_on_device)));
    let alpha = if is_on_device { rig.upload(bytes) as *const u8 } else { bytes.as_ptr() };
    [alpha, alpha.wrapping_add(bytes.len() / 2)]
}

#[test]
fn every_type_is_right_on_every_generation_with_factors_on_either_side() {
    for (gpu, first) in GPUS.into_iter().zip(0..) {
        let rig = Rig::new(gpu);
        for (([input, output, factor], compute), turn) in TYPES.into_iter().zip(first..) {
            // s8 too may have any alignment, which cuBLAS refuses.
            let (sizes, placing) =
                [([32, 48, 64], [0, 0]), ([7, 19, 33], [3, 1]), ([16, 8, 40], [8, 0])][turn as usize % 3];
            let product = Product::new(&rig, [input, output], [turn % 3, turn / 2 % 2], sizes, placing);
            let bytes = factor.encode(&[2.0, -1.0]);
            assert_eq!(product.call(rig.handle, factors(&rig, &bytes, turn % 2 == 1), compute), 0);
            assert!(product.is_right(&rig, [2.0, -1.0]), "{gpu} {input:?} {output:?} {compute}");
        }
    }
}

#[test]
fn arrays_of_pointers_may_name_matrices_anywhere() {
    for (gpu, first) in GPUS.into_iter().zip(0..) {
        let rig = Rig::new(gpu);
        for (([input, output, factor], compute), turn) in TYPES.into_iter().zip(first..) {
            // Only where k is odd may halves be misaligned, as in cuBLAS.
            let (sizes, placing) =
                [([32, 24, 64], [0, 0]), ([8, 16, 33], [0, 1]), ([8, 8, 2048], [8, 0])][turn as usize % 3];
            let [ta, tb] = [turn / 3 % 2, turn / 6 % 2];
            let products = [(); 3].map(|()| Product::new(&rig, [input, output], [ta, tb], sizes, placing));
            let ([a, b, c], [lda, ldb, ldc]) =
                (address_arrays(&products).map(|array| rig.upload(&array)), products[0].leading);
            let (bytes, [m, n, k]) = (factor.encode(&[1.0, -1.0]), sizes);
            let [alpha, beta] = factors(&rig, &bytes, turn % 2 == 0);
            succeed!(cublasGemmBatchedEx(
                rig.handle, ta, tb, m, n, k, alpha, a, input, lda, b, input, ldb, beta, c, output, ldc, 3,
                compute, 99
            ));
            assert!(
                products.iter().all(|one| one.is_right(&rig, [1.0, -1.0])),
                "{gpu} {input:?} {output:?} {sizes:?}"
            );
        }
    }
}

/// As in a step of decoding. k promises more alignment than such outputs have.
#[test]
fn arrays_of_pointers_may_name_single_columns_that_follow_each_other() {
    for gpu in ["a100", "h100"] {
        let rig = Rig::new(gpu);
        let mut products = [(); 3].map(|()| Product::new(&rig, [F16; 2], [1, 0], [1500, 1, 64], [0, 0]));
        let outputs = rig.upload(&[0; 3 * 3000]);
        products.iter_mut().zip(0..).for_each(|(one, index)| one.addresses[2] = outputs + index * 3000);
        let [a, b, c] = address_arrays(&products).map(|array| rig.upload(&array));
        succeed!(cublasGemmBatchedEx(
            rig.handle,
            1,
            0,
            1500,
            1,
            64,
            &1_f32,
            a,
            F16,
            64,
            b,
            F16,
            64,
            &0_f32,
            c,
            F16,
            1500,
            3,
            COMPUTE_32F,
            -1
        ));
        assert!(products.iter().all(|one| one.is_right(&rig, [1.0, 0.0])), "{gpu}");
    }
}

#[test]
fn an_s32_factor_on_the_device_keeps_all_its_bits() {
    let (rig, large) = (Rig::new("a100"), f64::from((1 << 24) + 1));
    let product = Product::new(&rig, [S8, S32], [1, 0], [16, 16, 4], [0, 0]);
    assert_eq!(product.call(rig.handle, factors(&rig, &S32.encode(&[large, -large]), true), 72), 0);
    assert!(product.is_right(&rig, [large, -large]));
}

#[test]
fn a_batch_may_run_backwards_share_an_operand_or_interleave() {
    let (rig, [alpha, beta]) = (Rig::new("a100"), [&1_f32, &0_f32]);
    let [a, b] = [[1.0, 2.0, 3.0], [10.0, 100.0, 1000.0]].map(|values| rig.upload(&F32.encode(&values)));
    // Each product is of a 1 x 1 A and a 1 x 2 B.
    for (first_a, [stride_a, stride_b, stride_c], ldc, expected) in [
        (a + 4, [-1_i64, 1, 2], 1_i64, [20.0, 200.0, 100.0, 1000.0, 0.0, 0.0]),
        (a, [1, 0, 1], 2, [10.0, 20.0, 100.0, 200.0, 0.0, 0.0]),
        (a, [1, 0, 3], 2, [10.0, 0.0, 100.0, 20.0, 0.0, 200.0]),
        (a, [1, 0, 1], 4, [10.0, 20.0, 0.0, 0.0, 100.0, 200.0]),
        (a, [1, 0, 2], 3, [10.0, 0.0, 20.0, 100.0, 0.0, 200.0]),
    ] {
        let (c, one, two) = (rig.upload(&[0; 24]), 1_i64, 2_i64);
        succeed!(cublasSgemmStridedBatched_64(
            rig.handle, 0, 0, one, two, one, alpha, first_a, one, stride_a, b, one, stride_b, beta, c, ldc,
            stride_c, two
        ));
        assert!(rig.holds(c, F32, &expected), "{expected:?}");
    }
}

#[test]
fn groups_have_sizes_of_their_own_and_their_arrays_may_be_on_the_host() {
    let rig = Rig::new("h100");
    let groups =
        [([0, 1], [16, 24, 32], 2), ([0, 0], [0, 5, 5], 1), ([1, 0], [5, 3, 7], 3), ([0, 0], [4, 4, 4], 0)];
    let (alphas, betas) = ([1_f32, 1.0, -2.0, 1.0], [0_f32, 0.0, 1.0, 0.0]);
    for is_on_device in [true, false] {
        let new = |(transposes, sizes, _)| Product::new(&rig, [F16; 2], transposes, sizes, [0, 0]);
        let members =
            Vec::from_iter((0..groups.len()).flat_map(|group| vec![group; groups[group].2 as usize]));
        let products = Vec::from_iter(members.iter().map(|&group| new(groups[group])));
        let arrays = address_arrays(&products);
        let [a, b, c] = arrays
            .each_ref()
            .map(|array| if is_on_device { rig.upload(array) } else { array.as_ptr() as u64 });
        let ([ta, tb], counts) =
            ([0, 1].map(|side| groups.map(|group| group.0[side])), groups.map(|group| group.2));
        let [m, n, k] = [0, 1, 2].map(|axis| groups.map(|group| group.1[axis]));
        let [lda, ldb, ldc] = [0, 1, 2].map(|side| groups.map(|group| new(group).leading[side]));
        succeed!(cublasGemmGroupedBatchedEx(
            rig.handle,
            &ta,
            &tb,
            &m,
            &n,
            &k,
            &alphas,
            a,
            F16,
            &lda,
            b,
            F16,
            &ldb,
            &betas,
            c,
            F16,
            &ldc,
            4,
            &counts,
            COMPUTE_32F
        ));
        for (product, group) in products.iter().zip(members) {
            assert!(product.is_right(&rig, [alphas[group], betas[group]].map(f64::from)), "group {group}");
        }
    }
}

#[test]
fn what_blas_does_not_read_may_be_null() {
    let rig = Rig::new("a100");
    let without = |sizes, sides: &[usize]| {
        let mut product = Product::f32(&rig, sizes);
        sides.iter().for_each(|&side| product.addresses[side] = 0);
        product
    };
    let launches = rig.gpu.activity().launches;
    assert_eq!(without([0, 4, 4], &[0, 1, 2]).call(rig.handle, [ptr::null(); 2], COMPUTE_32F), 0);
    assert_eq!(without([4, 4, 4], &[0, 1, 2]).run(rig.handle, [0.0, 1.0]), 0);
    assert_eq!(without([4, 4, 0], &[0, 1, 2]).run(rig.handle, [5.0, 1.0]), 0);
    assert_eq!(rig.gpu.activity().launches, launches);
    for (k, alpha) in [(4, 0.0), (0, 5.0)] {
        let product = without([4, 4, k], &[0, 1]);
        assert_eq!(product.run(rig.handle, [alpha, -2.0]), 0);
        assert!(product.is_right(&rig, [0.0, -2.0]));
        let products = [Product::f32(&rig, [4, 4, k])];
        let c = rig.upload(&address_arrays(&products)[2]);
        succeed!(cublasSgemmBatched(rig.handle, 0, 0, 4, 4, k, &alpha, 0_u64, 4, 0_u64, 4, &3_f32, c, 4, 1));
        assert!(products[0].is_right(&rig, [0.0, 3.0]));
    }
}

#[test]
fn f32_is_rounded_to_tf32_only_where_the_caller_permits_it_and_the_gpu_has_it() {
    let precise = 1.0 + 2_f64.powi(-14);
    for (gpu, math, compute, expected) in [
        ("a100", 0, 68, precise),
        ("a100", 3, 68, 1.0),
        ("a100", 3 | 16, F32 as i32, 1.0),
        ("a100", 1, 68, 1.0),
        ("a100", 2, 68, precise),
        ("a100", 3, 69, precise),
        ("a100", 0, 77, 1.0),
        ("t4", 3, 77, precise),
    ] {
        let rig = Rig::new(gpu);
        let product = Product::f32(&rig, [1, 1, 1]);
        [precise, 1.0]
            .into_iter()
            .zip(product.addresses)
            .for_each(|(value, at)| rig.write(at, &F32.encode(&[value])));
        succeed!(cublasSetMathMode(rig.handle, math));
        assert_eq!(product.call(rig.handle, factors(&rig, &F32.encode(&[1.0, 0.0]), false), compute), 0);
        assert!(rig.holds(product.addresses[2], F32, &[expected]), "{gpu} {math} {compute}");
    }
}

/// NVIDIA/raft#2766. Nothing is warmed up either, so the kernels are loaded during the capture.
#[test]
fn a_graph_reads_the_factors_and_the_arrays_at_each_replay_and_outlives_its_handle() {
    for gpu in ["a100", "h100"] {
        let rig = Rig::new(gpu);
        let new = || Product::new(&rig, [F16; 2], [1, 0], [16, 16, 2048], [0, 0]);
        let ([alpha, beta], single) = (factors(&rig, &[0xff; 8], true), new());
        let [a, b, c] = [(); 3].map(|()| rig.upload(&[0xff; 16]));
        let (_stream, graph) = rig.capture(|| {
            assert_eq!(single.call(rig.handle, [alpha, beta], COMPUTE_32F), 0);
            succeed!(cublasGemmBatchedEx(
                rig.handle,
                1,
                0,
                16,
                16,
                2048,
                alpha,
                a,
                F16,
                2048,
                b,
                F16,
                2048,
                beta,
                c,
                F16,
                16,
                2,
                COMPUTE_32F,
                -1
            ));
        });
        succeed!(cublasDestroy_v2(rig.handle));
        for values in [[0.5, -1.0], [-1.0, 0.0]] {
            let batch = [new(), new()];
            rig.write(alpha as u64, &F32.encode(&values));
            [a, b, c].into_iter().zip(address_arrays(&batch)).for_each(|(at, array)| rig.write(at, &array));
            graph.launch().unwrap();
            assert!(
                batch.iter().chain([&single]).all(|product| product.is_right(&rig, values)),
                "{gpu} {values:?}"
            );
        }
    }
}
