//! Quantised weights on the host, and the problems that take weights, scales or groups.

use kernelpack::{
    Activation, Capability, DType, Gemm, GptqVersion, Gpu, Layout, Quantization, QuantizedWeights, Scales,
    WeightFormat::{self, *},
    format::Call,
};

fn noise(count: usize) -> Vec<u8> {
    (1..=count).map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 11) as u8).collect()
}

#[track_caller]
fn refused<T>(outcome: kernelpack::Result<T>, cause: &str) {
    let error = outcome.err().expect("it was taken").to_string();
    assert!(error.contains(cause), "{error}");
}

/// Noise in every byte, but for the top bit of each exponent.
fn tensor(format: WeightFormat, [n, k]: [usize; 2]) -> Vec<u8> {
    let block = QuantizedWeights::gguf_row_bytes(format, Quantization::new(format).group_size()).unwrap();
    let mut bytes = noise(n * QuantizedWeights::gguf_row_bytes(format, k).unwrap());
    for block in bytes.chunks_mut(block) {
        [1, 3, block.len() - 1].into_iter().for_each(|at| block[at] &= 0xbf);
    }
    bytes
}

#[test]
fn integers_come_back_as_they_went_in_for_any_rows_and_groups() {
    for (quantization, most, k) in
        [(Quantization::u4(32), 15, 96), (Quantization::u8(96), 255, 192), (Quantization::u4(40), 15, 40)]
    {
        let (n, size) = (19, quantization.group_size());
        let [values, zeros] =
            [n * k, n * k / size].map(|count| Vec::from_iter(noise(count).iter().map(|byte| byte & most)));
        let scales = Vec::from_iter((0..zeros.len()).map(|at| at as f32 / 8.0 - 1.0));
        let weights = QuantizedWeights::from_values(quantization, [n, k], &values, &scales, &zeros).unwrap();
        let expected =
            (0..n * k).map(|at| (f32::from(values[at]) - f32::from(zeros[at / size])) * scales[at / size]);
        assert!((0..n).flat_map(|row| weights.row(row).unwrap()).eq(expected), "{quantization:?}");
        assert_eq!((weights.row(n), quantization.words([n, k]).unwrap()), (None, weights.words().len()));
        assert_eq!(
            QuantizedWeights::from_words(quantization, [n, k], weights.words().into()).unwrap(),
            weights
        );
    }
}

/// Users keep these words, and packs read them, so they are the same in every release.
#[test]
fn the_order_of_the_words_never_changes() {
    let sizes @ [n, k] = [17, 512];
    let weights = |&format: &WeightFormat| match format {
        U4 | U8 => {
            let levels = |count| {
                Vec::from_iter(noise(count).iter().map(|byte| byte >> if format == U4 { 4 } else { 0 }))
            };
            let scales = Vec::from_iter(noise(n * 4).into_iter().map(f32::from));
            QuantizedWeights::from_values(format.into(), sizes, &levels(n * k), &scales, &levels(n * 4))
        }
        _ => QuantizedWeights::from_gguf(format, sizes, &tensor(format, sizes)),
    };
    let digest = |weights: QuantizedWeights| {
        let bytes = Vec::from_iter(weights.words().iter().flat_map(|word| word.to_le_bytes()));
        (bytes.len(), crc32fast::hash(&bytes))
    };
    let digests = Vec::from_iter(WeightFormat::ALL.iter().map(weights).map(Result::unwrap).map(digest));
    let expected = [
        (9216, 923420465),
        (17408, 56438144),
        (9472, 1598618676),
        (11520, 4019651349),
        (13568, 3170373986),
        (8704, 303223906),
        (16896, 4164234751),
    ];
    assert_eq!(digests, expected);
}

#[test]
fn matrices_of_whole_strips_stack_as_their_words_do() {
    let (bytes, read) = (tensor(Q5K, [35, 256]), |n, bytes: &[u8]| {
        QuantizedWeights::from_gguf(Q5K, [n, 256], bytes).unwrap()
    });
    let (first, second) = bytes.split_at(16 * 176);
    assert_eq!([read(16, first).words(), read(19, second).words()].concat(), read(35, &bytes).words());
}

#[test]
fn weights_that_do_not_fit_their_format_are_named() {
    use QuantizedWeights as Weights;
    refused(Weights::from_gguf(Q4K, [1, 576], &[0; 324]), "k is 576");
    refused(Weights::from_gguf(Q4_0, [2, 32], &[0; 18]), "18 bytes, but [2, 32] in q4_0 is 2 rows of 18");
    refused(Weights::from_gguf(Q8_0, [1, 32], &[0xff; 34]), "block 0 has a factor that is not finite");
    refused(Weights::from_gguf(U4, [1, 128], &[0; 64]), "u4 is no format of GGUF's");
    refused(Weights::from_gguf(Q4_0, [usize::MAX, 32], &[]), "below 2^31");
    let values = |size, k: usize, scales: &[f32], value| {
        Weights::from_values(
            Quantization::u4(size),
            [2, k],
            &vec![value; 2 * k],
            scales,
            &vec![0; scales.len()],
        )
    };
    refused(values(128, 192, &[1.0; 2], 0), "k is 192");
    refused(values(48, 96, &[1.0; 4], 0), "a multiple of 32, or all of k");
    refused(values(32, 64, &[1.0; 2], 0), "`scales` has 2 values, but must be [2, 2]");
    refused(values(32, 32, &[1.0, f32::NAN], 0), "scale 1 is not finite");
    refused(values(32, 32, &[1.0; 2], 16), "`values` holds 16, which is more than 4 bits");
    refused(
        Weights::from_awq(32, [8, 32], [&[0; 32], &[]], &[1.0; 8]),
        "`qzeros` has 0 values, but must be [1, 1]",
    );
    let (tensors, g_idx) = ([&[0; 64][..], &[0; 2]], [0, 1].repeat(32));
    let reordered =
        Weights::from_gptq(Quantization::u4(32), [8, 64], tensors, &[1.0; 16], Some(&g_idx), GptqVersion::V1);
    refused(reordered, "`g_idx` reorders the inputs");
    refused(Weights::from_words(Q4_0.into(), [1, 32], vec![0; 3]), "3 words, but [1, 32] takes 144");
}

fn lowered(gemm: Gemm) -> kernelpack::Result<&'static str> {
    Call::new(&gemm, &Gpu::new(Capability::new(9, 0), 132, 232_448)).map(|call| call.signature)
}

#[test]
fn a_problem_names_its_table_or_what_does_not_go_together() {
    let layer = |dtype| Gemm::new(dtype, 4, 16, 256).layout(Layout::NT);
    let [half, int8, fp8] = [DType::F16, DType::S8, DType::E4m3].map(layer);
    let tables = [
        (half.quantized(Q6K.into()).grouped(2), "quantized-gemm/f16/q6_k"),
        (half.quantized(Q4_0.into()).leading_dimensions(256, 0, 32), "quantized-gemm/f16/q4_0"),
        (half.grouped(2), "grouped-gemm/f16/NT"),
        (int8.output(DType::F16), "scaled-gemm/s8/rows"),
        (int8.output(DType::S8), "gemm/s8/NT"),
        (fp8.output(DType::E4m3), "scaled-gemm/e4m3/rows"),
        (fp8.scales(Scales::Rows, Scales::Blocks), "scaled-gemm/e4m3/blocks"),
    ];
    tables.into_iter().for_each(|(gemm, table)| assert_eq!(lowered(gemm).unwrap(), table));

    let refusals = [
        (Gemm::new(DType::F16, 1, 16, 4000).quantized(Q4K.into()), "k is 4000"),
        (half.quantized(Quantization::u4(96)), "k is 256"),
        (half.quantized(Q4_0.into()).leading_dimensions(260, 256, 16), "the alignment of A's rows"),
        (half.quantized(Q4_0.into()).batch(2), "takes no batch"),
        (half.quantized(Q4_0.into()).gated(Activation::Silu), "a gated GEMM takes no"),
        (layer(DType::F32).quantized(Q4_0.into()), "an A of f16 or bf16"),
        (half.grouped(0), "from 1 to 65,536"),
        (half.grouped(2).layout(Layout::NN), "layout is NT"),
        (half.scales(Scales::Rows, Scales::Rows), "multiplies s8, e4m3 or e5m2"),
        (int8.scales(Scales::Groups, Scales::Blocks), "multiplies e4m3 or e5m2"),
        (fp8.scales(Scales::Rows, Scales::Rows).grouped(2), "takes no groups"),
        (fp8.output(DType::E4m3).beta(1.0), "an fp8 output takes no beta"),
        (fp8.output(DType::E4m3).bias_type(DType::Bf16), "a bias is f32 beside s8 and e4m3"),
        (int8.scales(Scales::Rows, Scales::Rows).output(DType::S32), "with scales gives bf16, f16 or f32"),
    ];
    refusals.into_iter().for_each(|(gemm, cause)| refused(lowered(gemm), cause));
}
