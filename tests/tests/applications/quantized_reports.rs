//! Quantised, scaled and grouped products that other libraries got wrong, on every shipped pack.
//!
//! Each buffer is exactly as long as it must be, and the stand-in reports any access beyond one.

use cudarc::driver::{CudaSlice, CudaStream, sys};
use half::f16;
use kernelpack::{
    DType, E4m3, Gemm, GptqVersion, Layout, Quantization, QuantizedWeights, Scales, WeightFormat,
    cudarc_0_19::Operands,
};

use crate::{
    gemm_reports::{check, rigs},
    rig::{Rig, halves, whole_numbers},
};

/// Rows of one value times the weights, with kernels for one row, for a few and for many. All rows must come out alike.
fn weighted_sums(rig: &Rig, value: f32, weights: &QuantizedWeights) -> Vec<f32> {
    let ([n, k], b) = (weights.sizes(), rig.stream.clone_htod(weights.words()).unwrap());
    let [one, few, many] = [1, 3, 130].map(|m| {
        let gemm = Gemm::new(DType::F16, m, n, k).quantized(weights.quantization()).output(DType::F32);
        let a = rig.stream.clone_htod(&vec![f16::from_f32(value); m * k]).unwrap();
        let mut c = rig.stream.clone_htod(&vec![f32::NAN; m * n]).unwrap();
        rig.kernels.gemm(&rig.stream, &gemm, &a, &b, &mut c).unwrap();
        rig.stream.clone_dtoh(&c).unwrap()
    });
    assert!(few == one.repeat(3) && many == one.repeat(130), "{one:?}, but {few:?} and {many:?}");
    one
}

/// 32 of them add up to more than an f16 holds.
#[test]
fn large_activations_stay_finite_beside_q4_k() {
    // The factors are 1 and 2, each run has a scale and a minimum of 1, and each level is 15.
    let block = [&[0, 0x3c, 0, 0x40][..], &[1; 8], &[0x11; 4], &[0xff; 128]].concat();
    let weights = QuantizedWeights::from_gguf(WeightFormat::Q4K, [1, 256], &block).unwrap();
    rigs().for_each(|rig| assert_eq!(weighted_sums(&rig, 3000.0, &weights), [256.0 * 3000.0 * 13.0]));
}

#[test]
fn nothing_is_read_past_q4_0_weights_whose_k_is_3200() {
    let block = [&[0, 0x3c][..], &[0x99; 16]].concat();
    let weights = QuantizedWeights::from_gguf(WeightFormat::Q4_0, [17, 3200], &block.repeat(1700)).unwrap();
    rigs().for_each(|rig| assert_eq!(weighted_sums(&rig, 1.0, &weights), [3200.0; 17]));
}

#[test]
fn a_zero_point_of_7_in_gptq_and_of_8_in_its_second_version_are_8_and_awqs_0_is_0() {
    let (sizes, nines) = ([8, 128], [0x9999_9999_u32.cast_signed(); 128]);
    let gptq = |stored: u32, version| {
        let tensors = [&nines[..], &[(stored * 0x1111_1111).cast_signed()]];
        QuantizedWeights::from_gptq(Quantization::u4(128), sizes, tensors, &[1.0; 8], None, version).unwrap()
    };
    let awq = QuantizedWeights::from_awq(128, sizes, [&nines, &[0]], &[1.0; 8]).unwrap();
    for rig in rigs() {
        for (weights, each) in
            [(&gptq(7, GptqVersion::V1), 1.0), (&gptq(8, GptqVersion::V2), 1.0), (&awq, 9.0)]
        {
            assert_eq!(weighted_sums(&rig, 1.0, weights), [128.0 * each; 8]);
        }
    }
}

/// That is 171 groups, and no multiple of 128.
#[test]
fn awq_runs_with_a_k_of_10944_in_groups_of_64() {
    let scales = Vec::from_iter((0..171 * 8).map(|at| (1 + at / 8 % 2) as f32));
    let tensors = [&[0x3333_3333; 10_944][..], &[0x2222_2222; 171]];
    let weights = QuantizedWeights::from_awq(64, [8, 10_944], tensors, &scales).unwrap();
    rigs().for_each(|rig| assert_eq!(weighted_sums(&rig, 1.0, &weights), [64.0 * (86.0 + 2.0 * 85.0); 8]));
}

#[test]
fn a_ragged_last_tile_gets_its_own_row_scales() {
    for (m, n) in [(1, 129), (130, 257)] {
        let gemm = Gemm::new(DType::S8, m, n, 144).layout(Layout::NT).scales(Scales::Rows, Scales::Rows);
        check(kernelpack_builder::operation::Check::new(gemm));
    }
}

#[test]
fn a_ragged_last_tile_gets_its_own_block_scales() {
    let packs = [
        ("l4", &kernelpack_ada::PACK),
        ("h100", &kernelpack_hopper::PACK),
        ("b200", &kernelpack_blackwell::PACK),
    ];
    for (Rig { stream, kernels, .. }, m) in
        packs.into_iter().flat_map(|(gpu, pack)| [3, 130].map(|m| (Rig::new(gpu, pack), m)))
    {
        let (n, k) = (136, 144);
        let ones = |count| stream.clone_htod(&vec![E4m3(0x38); count]).unwrap();
        let scale_a = stream.clone_htod(&Vec::from_iter((1..=m).flat_map(|row| [row as f32, 1.0]))).unwrap();
        let (scale_b, mut c) = (
            stream.clone_htod(&[1.0_f32, 2.0, 4.0, 8.0]).unwrap(),
            stream.alloc_zeros::<f32>(m * n).unwrap(),
        );
        let gemm = Gemm::new(DType::E4m3, m, n, k).layout(Layout::NT).scales(Scales::Groups, Scales::Blocks);
        let (a, b) = (ones(m * k), ones(n * k));
        kernels
            .run(
                &stream,
                &gemm.output(DType::F32),
                Operands::new(&a, &b, &mut c).scale_a(&scale_a).scale_b(&scale_b),
            )
            .unwrap();
        let expected =
            (0..m * n).map(|at| (128 * (at / n + 1) + 16 * 2) as f32 * if at % n < 128 { 1.0 } else { 4.0 });
        assert!(stream.clone_dtoh(&c).unwrap() == Vec::from_iter(expected), "{}", m);
    }
}

/// Three experts, whose weights are all 1, 2 and 3, for six rows.
struct Mixture {
    gemm: Gemm,
    a: CudaSlice<f16>,
    plain: CudaSlice<f16>,
    words: Option<CudaSlice<u32>>,
    offsets: CudaSlice<i32>,
    c: CudaSlice<f32>,
    workspace: CudaSlice<u8>,
}

impl Mixture {
    const SIZES: [usize; 2] = [24, 64];

    fn new(stream: &std::sync::Arc<CudaStream>, is_quantized: bool) -> Self {
        let ([n, k], quantization) = (Self::SIZES, Quantization::u4(64));
        let gemm = Gemm::new(DType::F16, 6, n, k).layout(Layout::NT).grouped(3).output(DType::F32);
        let expert = |level| {
            let weights = QuantizedWeights::from_values(
                quantization,
                [n, k],
                &vec![level; n * k],
                &vec![1.0; n],
                &vec![0; n],
            );
            weights.unwrap().words().to_vec()
        };
        Self {
            gemm: if is_quantized { gemm.quantized(quantization) } else { gemm },
            a: stream.clone_htod(&halves(&whole_numbers(6 * k, 1))).unwrap(),
            plain: stream
                .clone_htod(&[1.0, 2.0, 3.0].map(|one| vec![f16::from_f32(one); n * k]).concat())
                .unwrap(),
            words: is_quantized.then(|| stream.clone_htod(&[1, 2, 3].map(expert).concat()).unwrap()),
            offsets: stream.alloc_zeros(4).unwrap(),
            c: stream.alloc_zeros(6 * n).unwrap(),
            workspace: stream.alloc_zeros(1 << 16).unwrap(),
        }
    }

    fn queue(&mut self, rig: &Rig) {
        let operands = match &self.words {
            Some(words) => Operands::new(&self.a, words, &mut self.c),
            None => Operands::new(&self.a, &self.plain, &mut self.c),
        };
        rig.kernels
            .run(&rig.stream, &self.gemm, operands.offsets(&self.offsets).workspace(&mut self.workspace))
            .unwrap();
    }
}

/// One captured launch serves them all, so the host cannot have read them.
#[test]
fn any_offsets_are_safe_and_rows_without_an_expert_keep_their_values() {
    let (kept, [n, k]) = (0, Mixture::SIZES);
    let cases = [
        ([0, 2, 2, 6], [1, 1, 3, 3, 3, 3]),
        ([1, 2, 3, 4], [kept, 1, 2, 3, kept, kept]),
        ([0, 4, 1, 5], [1, 1, 1, 1, 3, kept]),
        ([-7, 1, i32::MAX, i32::MIN], [1, 2, 2, 2, 2, 2]),
        ([6, 0, 0, 0], [kept; 6]),
    ];
    let sums = Vec::from_iter(whole_numbers(6 * k, 1).chunks(k).map(|row| row.iter().sum::<f32>()));
    for (rig, is_quantized) in [false, true].into_iter().flat_map(|kind| rigs().map(move |rig| (rig, kind))) {
        let (stream, mut mixture) = (&rig.stream, Mixture::new(&rig.stream, is_quantized));
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        mixture.queue(&rig);
        let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap();
        for (offsets, experts) in cases {
            stream.memcpy_htod(&offsets, &mut mixture.offsets).unwrap();
            stream.memcpy_htod(&vec![0.5; 6 * n], &mut mixture.c).unwrap();
            graph.launch().unwrap();
            let row =
                |(expert, sum): (i32, &f32)| vec![if expert == kept { 0.5 } else { expert as f32 * sum }; n];
            let expected = Vec::from_iter(experts.into_iter().zip(&sums).flat_map(row));
            assert_eq!(stream.clone_dtoh(&mixture.c).unwrap(), expected, "{offsets:?}");
        }
    }
}
