//! A program for the second release, which uses all that it added. It must compile and pass, as it is, with every later one.

use std::sync::Arc;

use half::f16;
use kernelpack::{
    Activation, ArgMax, Attention, Buffer, Capability, Conv,
    DType::{self, F16, F32, S8},
    Element, Embedding, Error, Gate, Gemm, GptqVersion, Gpu, InstructionClass, Layout, Norm, Pack, Planner,
    Pool, Problem, Quantization, Quantize, QuantizedWeights, Result, Rope, Scales, Softmax,
    TensorLayout::{Nchw, Nhwc},
    WeightFormat,
    cudarc_0_19::{
        Argument, Input, Kernels, Operands, Output, RawOperands, context,
        cudarc::driver::{CudaSlice, CudaStream, DeviceRepr, ValidAsZeroBits},
    },
};
use kernelpack_standin::{Activity, LaunchAttributes, Settings};

const H100: Gpu = Gpu::new(Capability::new(9, 0), 132, 232_448);

/// The released packs, on a stand-in H100.
struct Application {
    kernels: Kernels,
    stream: Arc<CudaStream>,
    gpu: kernelpack_standin::Gpu,
}

impl Application {
    fn new() -> Result<Self> {
        let gpu = kernelpack_standin::add_gpu("h100").unwrap();
        let context = context(gpu.ordinal())?;
        let [own, custom] = [&include_bytes!("v2.kpack")[..], include_bytes!("v2-custom.kpack")];
        let packs = [Pack::from_bytes(own.into())?, Pack::from_bytes(custom.into())?];
        // SAFETY: the packs are part of the project, and the stand-in checks what their kernels touch.
        let kernels = unsafe { Kernels::bind_trusted(&packs, &context)? };
        Ok(Self { kernels: kernels.require_exact_lengths(), stream: context.default_stream(), gpu })
    }

    fn upload<T: DeviceRepr>(&self, values: &[T]) -> CudaSlice<T> {
        self.stream.clone_htod(values).unwrap()
    }

    fn halves(&self, values: &[f32]) -> CudaSlice<f16> {
        self.upload(&Vec::from_iter(values.iter().copied().map(f16::from_f32)))
    }

    fn zeros<T: DeviceRepr + ValidAsZeroBits>(&self, count: usize) -> CudaSlice<T> {
        self.stream.alloc_zeros(count).unwrap()
    }

    fn download<T: DeviceRepr + Element + Into<f64>>(&self, slice: &CudaSlice<T>) -> Vec<f64> {
        self.stream.clone_dtoh(slice).unwrap().into_iter().map(Into::into).collect()
    }

    fn run(&self, problem: &(impl Problem + Clone), operands: Operands) -> Result<()> {
        self.kernels.run(&self.stream, problem, operands)
    }
}

#[test]
fn names_and_types() {
    fn is_plain<T: Copy + Send + Sync + PartialEq + std::fmt::Debug>() {}
    is_plain::<(Attention, Norm, Softmax, ArgMax, Gate, Embedding, Rope, Quantize, Quantization, GptqVersion)>(
    );

    use {Activation::*, InstructionClass::*, Scales::*, WeightFormat::*};
    let activations = [GeluErf, Relu6, Clamp, LeakyRelu, HardSwish].map(Activation::name);
    assert_eq!(activations.join(" "), "gelu-erf relu6 clamp leaky-relu hard-swish");
    let classes = [Mma884, Wgmma, Tcgen05, Tma, Clusters];
    assert_eq!(classes.map(InstructionClass::name).join(" "), "mma884 wgmma tcgen05 tma clusters");
    let (scales, formats) = ([Tensor, Rows, Groups, Blocks], [Q4_0, Q8_0, Q4K, Q5K, Q6K, U4, U8]);
    assert_eq!(scales.map(Scales::name).join(" "), "tensor rows groups blocks");
    assert_eq!(formats.map(WeightFormat::name).join(" "), "q4_0 q8_0 q4_k q5_k q6_k u4 u8");
    assert!(InstructionClass::ALL.starts_with(&classes) && Scales::ALL.starts_with(&scales));
    assert!(WeightFormat::ALL.starts_with(&formats) && "q4_k".parse() == Ok(Q4K) && Q4K.is_gguf());
    assert_eq!((Blocks.shape(129, Scales::BLOCK), Attention::MAX_DIM.min(256)), ([2, 1], 256));
}

#[test]
fn every_new_option_is_planned() -> Result<()> {
    let planner =
        Planner::new(&kernelpack_hopper::PACK.open()?, H100)?.forbid(&[InstructionClass::Clusters])?;
    macro_rules! plan {
        ($($problem:expr),* $(,)?) => { $(planner.plan(&$problem)?;)* };
    }
    const GEMM: Gemm = Gemm::new(F16, 64, 128, 256).layout(Layout::NT);
    let (image, attention) = ([1, 8, 8, 8], Attention::new(F16, 2, 4, 32, 4, 64));
    let (rope, strides) = (Rope::new(F16, [1, 2, 4, 64], [16, 32]), [8192, 256, 64]);
    plan![
        GEMM.bias_type(F32).clamp(0.0, 1.0).residual_leading_dimension(256).residual_batch_stride(0),
        GEMM.leaky_relu(0.1).batch_invariant(true).constant_weights(true).fast_accumulation(true),
        GEMM.device_factors(F32),
        GEMM.gated(Activation::Silu),
        GEMM.grouped(4).quantized(Quantization::new(WeightFormat::Q4K)),
        Gemm::new(DType::E4m3, 64, 128, 256).layout(Layout::NT).scales(Scales::Groups, Scales::Blocks),
        Conv::new(F16, Nhwc, &image, &[8, 8, 3, 3]).padding_end(&[1]).clamp(0.0, 6.0),
        Conv::new(S8, Nhwc, &image, &[8, 8, 3, 3]).output(S8).filter_scales().leaky_relu(0.1),
        Conv::transposed(F16, Nchw, &image, &[8, 4, 3, 3], 2).stride(&[2]).output_padding(&[1]),
        Pool::max(F16, Nchw, &image).window(&[2]).padding_end(&[1]),
        attention.kv_heads(2).scale(0.1).softcap(30.0).causal().window(8).heads_first().workspace_limit(0),
        attention.causal_from_start().mask([1, 1, 4, 32]).mask_strides([0, 0, 32]).alignments(16, 16, 16, 16),
        attention.query_strides(strides).key_strides(strides).value_strides(strides).output_strides(strides),
        attention.paged(8, 16),
        attention.packed_queries(6).packed_keys(40),
        Norm::layer(F16, 2, 8)
            .epsilon(1e-6)
            .leading_dimensions(16, 8)
            .residual_leading_dimension(8)
            .alignment(2),
        Softmax::new(F16, 2, 8).leading_dimensions(16, 8).workspace_limit(0).alignment(2),
        ArgMax::new(F16, 2, 8).leading_dimension(16).workspace_limit(0).alignment(2),
        Gate::halves(F16, 2, 8, Activation::Gelu).leading_dimensions(32, 8).alignment(2),
        Embedding::new(F16, 2, [10, 8]).leading_dimensions(16, 8).alignment(2),
        Quantize::new(F16, 2, 256, DType::E4m3)
            .scales(Scales::Groups)
            .leading_dimensions(512, 256)
            .alignment(16),
        rope.interleaved(true).wide_tables(true).token_strides(512, 256).alignment(2),
        rope.paged_cache(2, [4, 16], 1),
    ];
    Ok(())
}

/// Only its types matter.
#[expect(dead_code)]
fn every_new_operand(input: &impl Input, [a, b, c, d, e]: [&mut impl Output; 5], raw: Buffer) {
    let operands =
        Operands::attention(input, input, input, a).mask(input).kv_lengths(input).page_table(input);
    let operands = operands.query_offsets(input).key_offsets(input).row_bias(input).scale_c(input).scales(b);
    let _ = operands
        .offsets(input)
        .factors(input, input)
        .sum(c)
        .ids(input)
        .rotation(input, input, input)
        .caches(d, e);
    let operands = RawOperands::attention(raw, raw, raw, raw).mask(raw).kv_lengths(raw).page_table(raw);
    let operands = operands.query_offsets(raw).key_offsets(raw).row_bias(raw).scale_c(raw).scales(raw);
    let _ =
        operands.offsets(raw).factors(raw, raw).sum(raw).ids(raw).rotation(raw, raw, raw).caches(raw, raw);
}

#[test]
fn quantised_weights_from_each_source() -> Result<()> {
    let (quantization, sizes) = (Quantization::u4(32), [8, 32]);
    assert_eq!(Quantization::with_group_size(WeightFormat::U4, Some(32))?, quantization);
    assert_eq!(
        (Quantization::u8(64).format(), Quantization::from(WeightFormat::Q4_0).group_size()),
        (WeightFormat::U8, 32)
    );

    // Each weight is (5 - 2) / 2.
    let (values, zeros, scales) = ([0x5555_5555; 32], [0x2222_2222], [0.5; 8]);
    let plain = QuantizedWeights::from_values(quantization, sizes, &[5; 256], &scales, &[2; 8])?;
    let gptq = |zeros: &[i32], version| {
        QuantizedWeights::from_gptq(quantization, sizes, [&values, zeros], &scales, None, version)
    };
    for other in [
        gptq(&[0x1111_1111], GptqVersion::V1)?,
        gptq(&zeros, GptqVersion::V2)?,
        QuantizedWeights::from_awq(32, sizes, [&values, &zeros], &scales)?,
        QuantizedWeights::from_words(plain.quantization(), plain.sizes(), plain.words().into())?,
    ] {
        assert_eq!((other.row(7), other.words().len()), (Some(vec![1.5; 32]), quantization.words(sizes)?));
    }
    let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[3; 32]].concat();
    assert_eq!(QuantizedWeights::gguf_row_bytes(WeightFormat::Q8_0, 32), Some(block.len()));
    assert_eq!(QuantizedWeights::from_gguf(WeightFormat::Q8_0, [1, 32], &block)?.row(0), plain.row(0));

    let app = Application::new()?;
    let (x, words, mut y) = (app.halves(&[1.0; 32]), app.upload(plain.words()), app.zeros::<f16>(8));
    app.run(&Gemm::new(F16, 1, 8, 32).quantized(quantization), Operands::new(&x, &words, &mut y))?;
    assert_eq!(app.download(&y), [48.0; 8]);
    Ok(())
}

#[test]
fn the_new_products() -> Result<()> {
    let app = Application::new()?;
    let (x, mut y) = (app.upload(&[1_f32, 2.0]), app.zeros::<f32>(1));
    let weights = app.upload(&Gemm::interleave(&[10_f32, 20.0], &[1.0, 1.0], 2)?);
    app.run(
        &Gemm::new(F32, 1, 1, 2).layout(Layout::NT).gated(Activation::Silu),
        Operands::new(&x, &weights, &mut y),
    )?;
    assert_eq!(app.download(&y), [150.0]);

    let (x, mut bytes, mut scale) = (app.upload(&[254_f32; 16]), app.zeros::<i8>(16), app.zeros::<f32>(1));
    app.run(&Quantize::new(F32, 1, 16, S8), Operands::unary(&x, &mut bytes).scales(&mut scale))?;
    let scaled = Gemm::new(S8, 1, 1, 16).layout(Layout::NT).output(F32).scales(Scales::Rows, Scales::Rows);
    app.run(&scaled, Operands::new(&bytes, &bytes, &mut y).scale_a(&scale).scale_b(&scale))?;
    assert_eq!(app.download(&y), [254.0 * 254.0 * 16.0]);

    let (x, experts, mut y) = (app.halves(&[1.0, 2.0, 3.0]), app.halves(&[10.0, 100.0]), app.zeros::<f16>(3));
    let grouped = Gemm::new(F16, 3, 1, 1).layout(Layout::NT).grouped(2);
    app.run(&grouped, Operands::new(&x, &experts, &mut y).offsets(&app.upload(&[0, 1, 3])))?;
    assert_eq!(app.download(&y), [10.0, 200.0, 300.0]);
    Ok(())
}

#[test]
fn a_launch_in_clusters_and_without_them() -> Result<()> {
    let mut app = Application::new()?;
    let (a, b, mut c) =
        (app.halves(&[0.5; 16 * 1024]), app.halves(&vec![0.25; 256 * 1024]), app.zeros::<f16>(16 * 256));
    let gemm = Gemm::new(F16, 16, 256, 1024).layout(Layout::NT).workspace_limit(0);
    let mut settings: Settings = app.gpu.settings();
    (settings.hazards, settings.memory_pools) = (false, true);
    app.gpu.configure(&settings);
    for _ in 0..2 {
        app.run(&gemm, Operands::new(&a, &b, &mut c))?;
        assert_eq!(app.download(&c), [128.0; 16 * 256]);
        app.kernels = app.kernels.forbid(&[InstructionClass::Clusters]);
    }
    let Activity { cluster_launches, dependent_launches, last_attributes, .. } = app.gpu.activity();
    let LaunchAttributes { cluster, is_dependent: _, .. } = last_attributes;
    assert_eq!((cluster_launches, dependent_launches > 0, cluster), (1, true, None));
    Ok(())
}

#[test]
fn images() -> Result<()> {
    let app = Application::new()?;
    let (x, w, mut y, mut z) =
        (app.upload(&[1_f32, 2.0]), app.upload(&[1_f32, 10.0]), app.zeros::<f32>(4), app.zeros::<f32>(2));
    app.run(
        &Conv::transposed(F32, Nchw, &[1, 1, 2], &[1, 1, 2], 1).stride(&[2]),
        Operands::new(&x, &w, &mut y),
    )?;
    app.run(&Pool::average(F32, Nchw, &[1, 1, 4]).adaptive(&[2]), Operands::unary(&y, &mut z))?;
    assert_eq!((app.download(&y), app.download(&z)), (vec![1.0, 10.0, 2.0, 20.0], vec![5.5, 11.0]));
    Ok(())
}

#[test]
fn a_transformers_layers() -> Result<()> {
    let app = Application::new()?;
    let (table, one) = (app.upload(&[0_f32, 0.0, 30.0, -30.0]), app.upload(&[1]));
    let [mut x, mut y, mut keys, mut values] = [2; 4].map(|count| app.zeros::<f32>(count));
    app.run(&Embedding::new(F32, 1, [2, 2]), Operands::unary(&table, &mut x).ids(&one))?;
    app.run(&Norm::rms(F32, 1, 2).epsilon(0.0), Operands::new(&x, &x, &mut y))?;
    assert!(app.download(&y).iter().all(|value| (value - 30.0).abs() < 1e-4));
    app.run(&Gate::new(F32, 1, 1, Activation::Silu), Operands::new(&x, &x, &mut y))?;
    assert_eq!(app.download(&y)[0], 900.0);
    app.run(&Softmax::new(F32, 1, 2), Operands::unary(&table, &mut y))?;
    let mut best = app.zeros::<i32>(1);
    app.run(&ArgMax::new(F32, 1, 4), Operands::unary(&table, &mut best))?;
    assert_eq!((app.download(&y), app.download(&best)), (vec![0.5; 2], vec![2.0]));

    // A quarter turn.
    let (qkv, [cos, sin]) =
        (app.upload(&[1_f32, 2.0, 3.0, 4.0, 5.0, 6.0]), [0_f32, 1.0].map(|one| app.upload(&[one])));
    let first = app.upload(&[0]);
    let operands = Operands::unary(&qkv, &mut y).rotation(&cos, &sin, &first).caches(&mut keys, &mut values);
    app.run(&Rope::new(F32, [1, 1, 1, 2], [1, 1]).cache(1, 1), operands)?;
    assert_eq!([&y, &keys, &values].map(|one| app.download(one)), [[-2.0, 1.0], [-4.0, 3.0], [5.0, 6.0]]);

    let (q, v, mut o) =
        (app.halves(&[1.0; 128]), app.halves(&[[2.0; 64], [4.0; 64]].concat()), app.zeros::<f16>(128));
    app.run(&Attention::new(F16, 1, 2, 2, 1, 64).causal(), Operands::attention(&q, &q, &v, &mut o))?;
    assert_eq!(app.download(&o), [[2.0; 64], [3.0; 64]].concat());
    Ok(())
}

/// With a tensor map, with that in a struct, and from Triton with scratch memory of its own.
#[test]
fn users_operations() -> Result<()> {
    let app = Application::new()?;
    let (x, mut y) = (app.upload(&[1_f32; 64]), app.zeros::<f32>(64));
    for (name, factor) in [("alone", 3.0), ("within", 4.0)] {
        let arguments = [Argument::input(&x), Argument::output(&mut y), Argument::scalar(factor)];
        app.kernels.call(&app.stream, &app.kernels.custom(name, &[2])?, arguments, None)?;
        assert_eq!(app.download(&y), [factor; 64]);
    }
    let (tiles, mut workspace) = (app.kernels.custom("tiles", &[64])?, app.zeros::<u8>(4096));
    app.kernels.call(
        &app.stream,
        &tiles,
        [Argument::output(&mut y), Argument::input(&x)],
        Some(&mut workspace),
    )?;
    assert_eq!(app.download(&y), [2.0; 64]);
    Ok(())
}

#[test]
fn errors() -> Result<()> {
    let fields = |error: Error| match error {
        Error::UnknownFeatures { signature, .. } => format!("{signature:?}"),
        Error::OutdatedTable { signature, operand: _, found, needed, .. } => {
            format!("{signature} {}", found < needed)
        }
        Error::UndividedK { k, format, group_size, .. } => format!("{k} {format} {group_size}"),
        Error::InvalidWeights { cause, .. } => cause,
        Error::UnsupportedType { operation, dtype, .. } => format!("{operation} {dtype}"),
        Error::UnsupportedBias { bias, output, .. } => format!("{bias} {output}"),
        Error::UnsupportedFactors { factors, input, output, .. } => format!("{factors} {input} {output}"),
        Error::InvalidEpilogue { rule, .. } => rule.into(),
        Error::NoConfiguration { sizes, guard, .. } => format!("{sizes} {}", guard.is_some()),
        Error::LongBuffer { operand: _, given, needed, rule: _, .. } => format!("{given} {needed}"),
        other => unreachable!("{other}"),
    };
    let (app, first) = (Application::new()?, Pack::from_bytes(include_bytes!("v1.kpack").into())?);
    let outdated =
        Planner::new(&first, H100)?.plan(&Gemm::new(F16, 1, 1, 1).activation(Activation::HardSwish));
    assert_eq!(fields(outdated.unwrap_err()), "gemm/f16/NN true");
    assert_eq!(
        fields(app.kernels.plan(&Gemm::new(F16, 1, 8, 40).quantized(Quantization::u4(32))).unwrap_err()),
        "40 u4 32"
    );
    assert_eq!(fields(app.kernels.plan(&Softmax::new(S8, 1, 1)).unwrap_err()), "softmax s8");
    assert_eq!(fields(app.kernels.plan(&app.kernels.custom("tiles", &[5])?).unwrap_err()), "n=5 true");
    let (x, mut y) = (app.halves(&[1.0; 2]), app.zeros::<f16>(1));
    let long = app.run(&Gemm::new(F16, 1, 1, 2).layout(Layout::NT), Operands::new(&x, &x, &mut y).bias(&x));
    assert_eq!(fields(long.unwrap_err()), "2 1");
    Ok(())
}
