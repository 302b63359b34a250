//! What a GEMM adds to its sums, and what a caller may request of it.

use cudarc::driver::{CudaSlice, DevicePtr};
use half::f16;
use kernelpack::{
    Activation, Buffer, Conv, DType, E4m3, Element, Error, Gemm, Layout, Pack, TensorLayout,
    cudarc_0_19::{Kernels, Operands, RawOperands},
};

use crate::rig::{Rig, halves, multiply, whole_numbers};

fn rigs() -> [Rig; 2] {
    [Rig::new("a100", &kernelpack_ampere::PACK), Rig::new("h100", &kernelpack_hopper::PACK)]
}

fn upload(rig: &Rig, values: &[f32]) -> CudaSlice<f16> {
    rig.stream.clone_htod(&halves(values)).unwrap()
}

#[test]
fn every_addend_counts_and_an_f32_bias_is_not_rounded() {
    for rig in rigs() {
        // A lone row, whole tiles, ragged ones with odd rows, and a split sum.
        for [m, n, k] in [[1, 40, 64], [128, 256, 64], [33, 7, 24], [16, 24, 4000]] {
            let (a, b, leading) = (whole_numbers(m * k, 1), whole_numbers(k * n, 2), n + 8);
            let (old, residual) = (whole_numbers(m * n, 3), whole_numbers(m * leading, 4));
            // The two cancel, but in f16 each would have lost its small part.
            let far =
                |count, seed, from: f32| Vec::from_iter(whole_numbers(count, seed).iter().map(|x| x + from));
            let (bias, row_bias) = (far(n, 5, 32_768.0), far(m, 6, -32_768.0));
            let gemm = Gemm::new(DType::F16, m, n, k)
                .alpha(0.5)
                .beta(-2.0)
                .bias_type(DType::F32)
                .residual_leading_dimension(leading)
                .activation(Activation::Relu);

            let [x, w, mut c, skip] = [&a, &b, &old, &residual].map(|values| upload(&rig, values));
            let [columns, rows] = [&bias, &row_bias].map(|values| rig.stream.clone_htod(values).unwrap());
            let operands = Operands::new(&x, &w, &mut c).bias(&columns).row_bias(&rows).residual(&skip);
            rig.kernels.run(&rig.stream, &gemm, operands).unwrap();

            let expected = multiply(&a, &b, [m, n, k]).into_iter().enumerate().map(|(at, sum)| {
                let (i, j) = (at / n, at % n);
                (0.5 * sum - 2.0 * old[at] + bias[j] + row_bias[i] + residual[i * leading + j]).max(0.0)
            });
            let is_right = rig.stream.clone_dtoh(&c).unwrap() == halves(&Vec::from_iter(expected));
            assert!(is_right, "{m} x {n} x {k}: {}", rig.params(&gemm));
        }
    }
}

fn raw<T: Element>(slice: &CudaSlice<T>) -> Buffer {
    Buffer::new(slice.device_ptr(slice.stream()).0, T::DTYPE, slice.len())
}

#[test]
fn a_batch_shares_the_row_bias_and_may_share_the_residual() {
    let ([m, n, k], batch) = ([24, 64, 32], 3);
    let (a, b) = (whole_numbers(batch * m * k, 1), whole_numbers(k * n, 2));
    let (row_bias, residual) = (whole_numbers(m, 3), whole_numbers(batch * m * n, 4));
    let dense = Gemm::new(DType::F16, m, n, k).batch(batch).batch_strides(m * k, 0, m * n).workspace_limit(0);
    for rig in rigs() {
        for (gemm, period) in [(dense, batch * m * n), (dense.residual_batch_stride(0), m * n)] {
            let [x, w, rows, skip] =
                [&a, &b, &row_bias, &residual[..period]].map(|values| upload(&rig, values));
            let c = rig.stream.alloc_zeros::<f16>(batch * m * n).unwrap();
            let operands =
                RawOperands::new(raw(&x), raw(&w), raw(&c)).row_bias(raw(&rows)).residual(raw(&skip));
            let plan = rig.kernels.plan(&gemm).unwrap();
            // SAFETY: the buffers are this context's, and outlive the copy below.
            unsafe { rig.kernels.launch_raw(rig.stream.cu_stream(), &plan, operands) }.unwrap();

            let sums = multiply(&a, &b, [batch * m, n, k]).into_iter().enumerate();
            let expected =
                Vec::from_iter(sums.map(|(at, sum)| sum + row_bias[at / n % m] + residual[at % period]));
            assert!(rig.stream.clone_dtoh(&c).unwrap() == halves(&expected), "{}", rig.params(&gemm));
        }
    }
}

#[test]
fn products_and_convolutions_have_the_exact_gelu() {
    // From a table of the normal distribution. The tanh form is up to 4e-4 away.
    let (inputs, expected) = ([-3_f32, -1.0, 0.0, 2.0], [-0.004_049_694, -0.158_655_25, 0.0, 1.954_499_7]);
    for Rig { kernels, stream, .. } in rigs() {
        let (x, one) = (stream.clone_htod(&inputs).unwrap(), stream.clone_htod(&[1_f32]).unwrap());
        let mut outputs = [(); 2].map(|()| stream.alloc_zeros::<f32>(4).unwrap());
        let gemm = Gemm::new(DType::F32, 4, 1, 1).activation(Activation::GeluErf);
        let conv =
            Conv::new(DType::F32, TensorLayout::Nchw, &[1, 1, 4], &[1, 1, 1]).activation(Activation::GeluErf);
        kernels.run(&stream, &gemm, Operands::new(&x, &one, &mut outputs[0])).unwrap();
        kernels.run(&stream, &conv, Operands::new(&x, &one, &mut outputs[1])).unwrap();
        for got in outputs.map(|output| stream.clone_dtoh(&output).unwrap()) {
            assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-5), "{got:?}");
        }
    }
}

/// Numbers whose sum depends on its order.
fn fractions(count: usize, seed: usize) -> Vec<f32> {
    whole_numbers(count, seed).into_iter().zip(0..).map(|(x, i)| x / (1 + i % 97) as f32).collect()
}

/// Each of `ROWS` rows must have the same bits, whichever of the others it is multiplied with.
fn check_invariance(rig: &Rig, layout: Layout, output: DType, [n, k]: [usize; 2]) {
    const ROWS: usize = 270;
    let (a, residual) = (fractions(ROWS * k, 1), fractions(ROWS * n, 2));
    let b = upload(rig, &fractions(k * n, 3));
    let bias = rig.stream.clone_htod(&fractions(n, 4)).unwrap();
    let bits = |first: usize, m: usize, batch: usize| {
        let gemm = Gemm::new(DType::F16, m, n, k)
            .layout(layout)
            .output(output)
            .alpha(0.3)
            .bias_type(DType::F32)
            .activation(Activation::Silu)
            .batch(batch)
            .batch_strides(m * k, 0, m * n)
            .batch_invariant(true);
        let stored = |at: usize| match layout.a_transposed() {
            true => a[(first + at / (m * k) * m + at % m) * k + at / m % k],
            false => a[first * k + at],
        };
        let x = upload(rig, &Vec::from_iter((0..batch * m * k).map(stored)));
        let residual = &residual[first * n..][..batch * m * n];
        let values: Vec<f32> = if output == DType::F32 {
            let [skip, mut c] = [(); 2].map(|()| rig.stream.clone_htod(residual).unwrap());
            rig.kernels
                .run(&rig.stream, &gemm, Operands::new(&x, &b, &mut c).bias(&bias).residual(&skip))
                .unwrap();
            rig.stream.clone_dtoh(&c).unwrap()
        } else {
            let [skip, mut c] = [(); 2].map(|()| upload(rig, residual));
            rig.kernels
                .run(&rig.stream, &gemm, Operands::new(&x, &b, &mut c).bias(&bias).residual(&skip))
                .unwrap();
            rig.stream.clone_dtoh(&c).unwrap().into_iter().map(f16::to_f32).collect()
        };
        (rig.params(&gemm), Vec::from_iter(values.into_iter().map(f32::to_bits)))
    };
    let (params, all) = bits(0, ROWS, 1);
    assert!(
        all.iter().all(|&bits| f32::from_bits(bits).is_finite()) && all.iter().any(|&bits| bits != all[0])
    );
    for (first, m, batch) in
        [(0, 1, 1), (269, 1, 1), (5, 1, 3), (3, 16, 1), (100, 7, 2), (77, 64, 3), (1, 129, 1)]
    {
        let (own_params, some) = bits(first, m, batch);
        assert_eq!(own_params, params, "{layout}, m = {m}, batch = {batch}");
        assert!(some == all[first * n..][..some.len()], "m = {m}, batch = {batch}: {params}");
    }
}

#[test]
fn a_batch_invariant_row_has_the_same_bits_among_any_others() {
    for rig in rigs() {
        rig.configure(|settings| settings.hazards = false);
        // Without the request, the first would be split along k for some m. The third has odd rows.
        check_invariance(&rig, Layout::NT, DType::F32, [32, 4096]);
        check_invariance(&rig, Layout::NT, DType::F16, [256, 256]);
        check_invariance(&rig, Layout::NN, DType::F32, [21, 203]);
        check_invariance(&rig, Layout::TN, DType::F32, [32, 256]);
    }
}

#[test]
fn a_batch_invariant_layer_gets_one_configuration_in_every_table() {
    let sizes = [1, 2, 7, 16, 33, 64, 129, 256, 1000, 4096, 100_000];
    for rig in rigs() {
        for dtype in [DType::F16, DType::Bf16, DType::F32, DType::Tf32, DType::F64, DType::S8] {
            for &layout in Layout::ALL {
                for [n, k] in [[4096, 4096], [64, 16_384], [50_257, 768], [1, 1001]] {
                    let params = |m, batch| {
                        rig.params(
                            &Gemm::new(dtype, m, n, k).layout(layout).batch(batch).batch_invariant(true),
                        )
                    };
                    for (m, batch) in sizes.into_iter().flat_map(|m| [(m, 1), (m, 5)]) {
                        assert_eq!(params(m, batch), params(256, 1), "{m} x {n} x {k}, batch = {batch}");
                    }
                }
            }
        }
    }
}

#[test]
fn hints_leave_an_exact_product_as_it_is() {
    let [m, n, k] = [130, 256, 256];
    let (a, b) = (whole_numbers(m * k, 1), whole_numbers(k * n, 2));
    let transposed = Vec::from_iter((0..n * k).map(|at| b[at % k * n + at / k]));
    let fp8 = |x: &f32| E4m3([0x00, 0x38, 0x40, 0x44][x.abs() as usize] | u8::from(*x < 0.0) << 7);
    let Rig { kernels, stream, .. } = Rig::new("h100", &kernelpack_hopper::PACK);
    let [x, w] =
        [&a, &transposed].map(|values| stream.clone_htod(&Vec::from_iter(values.iter().map(fp8))).unwrap());
    let (plain, expected) =
        (Gemm::new(DType::E4m3, m, n, k).layout(Layout::NT).output(DType::F32), multiply(&a, &b, [m, n, k]));
    for gemm in [plain.constant_weights(true), plain.fast_accumulation(true)] {
        let mut c = stream.alloc_zeros::<f32>(m * n).unwrap();
        kernels.gemm(&stream, &gemm, &x, &w, &mut c).unwrap();
        assert!(stream.clone_dtoh(&c).unwrap() == expected, "{gemm:?}");
    }
}

/// The first release's pack, and then others.
fn behind_a_released_pack(others: &[Pack]) -> Rig {
    let released = Pack::from_bytes(include_bytes!("released/v1.kpack").to_vec()).unwrap();
    let (packs, rig) = ([&[released], others].concat(), Rig::new("h100", &kernelpack_portable::PACK));
    // SAFETY: the packs are part of the project.
    Rig { kernels: unsafe { Kernels::bind_trusted(&packs, rig.stream.context()) }.unwrap(), ..rig }
}

/// An output of a product of ones whose k is 256. The residual is of ones too.
fn sum_of_ones(rig: &Rig, change: impl Fn(Gemm) -> Gemm, has_residual: bool) -> kernelpack::Result<f32> {
    let (ones, mut c) = (upload(rig, &[1.0; 256 * 256]), upload(rig, &[0.0; 16 * 256]));
    let operands = Operands::new(&ones, &ones, &mut c);
    let operands = if has_residual { operands.residual(&ones) } else { operands };
    rig.kernels.run(&rig.stream, &change(Gemm::new(DType::F16, 16, 256, 256)), operands)?;
    Ok(rig.stream.clone_dtoh(&c)?[0].to_f32())
}

#[test]
fn a_released_pack_takes_the_hints_and_refuses_what_its_kernels_would_get_wrong() {
    let rig = behind_a_released_pack(&[]);
    assert_eq!(
        sum_of_ones(&rig, |gemm| gemm.constant_weights(true).fast_accumulation(true), false).unwrap(),
        256.0
    );
    let error = sum_of_ones(&rig, |gemm| gemm, true).unwrap_err();
    assert!(matches!(error, Error::OutdatedTable { operand: Some("the residual"), .. }), "{error}");
    let error = sum_of_ones(&rig, |gemm| gemm.batch_invariant(true), false).unwrap_err();
    assert!(matches!(error, Error::OutdatedTable { found: 1, needed: 2, .. }), "{error}");
}

#[test]
fn a_residual_passes_over_a_released_pack_to_the_next() {
    let rig = behind_a_released_pack(&[kernelpack_hopper::PACK.open().unwrap()]);
    assert_eq!(rig.kernels.plan(&Gemm::new(DType::F16, 16, 256, 256)).unwrap().choice().pack, 0);
    assert_eq!(sum_of_ones(&rig, |gemm| gemm, true).unwrap(), 257.0);
}

#[test]
fn alpha_and_beta_on_the_device_replace_the_problems_and_a_zero_hides_a_nan() {
    for rig in rigs() {
        for ([m, n, k], [alpha, beta]) in
            [([128, 256, 64], [0.5, -2.0]), ([16, 24, 4000], [0.0, 3.0]), ([33, 7, 24], [2.0, 0.0])]
        {
            let (a, b, old) = (whole_numbers(m * k, 1), whole_numbers(k * n, 2), whole_numbers(m * n, 3));
            let poisoned = |values: &[f32], factor: f32| match factor {
                0.0 => upload(&rig, &vec![f32::NAN; values.len()]),
                _ => upload(&rig, values),
            };
            let (x, w, mut c) = (poisoned(&a, alpha), upload(&rig, &b), poisoned(&old, beta));
            let factors = [alpha, beta].map(|factor| rig.stream.clone_htod(&[factor]).unwrap());
            let gemm = Gemm::new(DType::F16, m, n, k).alpha(0.0).beta(7.0).device_factors(DType::F32);
            let operands = Operands::new(&x, &w, &mut c).factors(&factors[0], &factors[1]);
            rig.kernels.run(&rig.stream, &gemm, operands).unwrap();

            let sums = multiply(&a, &b, [m, n, k]);
            let expected = Vec::from_iter(sums.iter().zip(&old).map(|(sum, old)| alpha * sum + beta * old));
            assert!(rig.stream.clone_dtoh(&c).unwrap() == halves(&expected), "{}", rig.params(&gemm));
        }
    }
}

#[test]
fn factors_on_the_device_must_be_declared_given_and_of_a_fitting_type() {
    let rig = Rig::new("a100", &kernelpack_ampere::PACK);
    let (x, mut c, plain) = (upload(&rig, &[1.0]), upload(&rig, &[1.0]), Gemm::new(DType::F16, 1, 1, 1));
    let mut refusal = |gemm: Gemm, has_factors: bool| {
        let operands = Operands::new(&x, &x, &mut c);
        let operands = if has_factors { operands.factors(&x, &x) } else { operands };
        rig.kernels.run(&rig.stream, &gemm, operands).unwrap_err().to_string()
    };
    assert_eq!(refusal(plain, true), "a buffer was given for alpha, which this problem does not take");
    assert_eq!(
        refusal(plain.device_factors(DType::F16), false),
        "the problem needs a buffer for alpha, and none was given"
    );
    assert_eq!(
        refusal(plain.device_factors(DType::F32), true),
        "alpha holds f16 elements, but the problem needs f32"
    );
    assert_eq!(
        refusal(plain.device_factors(DType::F64), true),
        "f16 inputs with f16 output take no f64 alpha and beta"
    );
}
