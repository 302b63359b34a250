//! A program for the first release, which uses all that it documents. It must compile and pass, as it is, with every later one.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use half::{bf16, f16};
use kernelpack::{
    Activation, Algorithm, Buffer, Capability, Choice, Conv, Custom, DType, DriverError, E4m3, E5m2, Element,
    Embedded, Error, Gemm, Gpu, Layout, Match, Pack, ParseError, Plan, Planner, Pool, Problem, Reason,
    Recorder, Result, Source,
    TensorLayout::{self, Nchw, Nhwc},
    Transform,
    cudarc_0_19::{
        Argument, Input, InputOf, Kernels, Operands, Output, OutputOf, PreparedConv, RawArgument,
        RawOperands, context,
        cudarc::driver::{CudaSlice, CudaStream, DevicePtr},
    },
};

static PACK: &Embedded = &kernelpack_ampere::PACK;

fn gpu() -> Result<(Kernels, Arc<CudaStream>)> {
    let context = context(kernelpack_standin::add_gpu("a100").unwrap().ordinal())?;
    Kernels::bind_all(&[&kernelpack_hopper::PACK, PACK], &context)?;
    Ok((Kernels::bind(PACK, &context)?.require(Match::Exact)?, context.default_stream()))
}

/// Everything runs on one stream, so the address is good for as long as the slice is.
fn raw<T: Element>(slice: &CudaSlice<T>) -> Buffer {
    Buffer::new(slice.device_ptr(slice.stream()).0, T::DTYPE, slice.len())
}

#[test]
fn names_and_types() {
    fn is_plain<T: Copy + Send + Sync + PartialEq + std::fmt::Debug>() {}
    is_plain::<(Gemm, Conv, Pool, Transform, Plan, Choice, Gpu, Buffer, RawOperands, RawArgument)>();
    fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
    let _ = (is_error::<Error>, is_error::<DriverError>, is_error::<ParseError>);

    use {
        Activation::*,
        Algorithm::{Direct, Implicit, Precomputed, Winograd},
        DType::*,
        Source::*,
    };
    let types = [F16, Bf16, F32, Tf32, F64, S8, DType::E4m3, DType::E5m2, S32, U8, S16, U16, U32, S64, U64];
    assert_eq!(
        types.map(DType::name).join(" "),
        "f16 bf16 f32 tf32 f64 s8 e4m3 e5m2 s32 u8 s16 u16 u32 s64 u64"
    );
    assert!(DType::ALL.starts_with(&types) && "Half".parse() == Ok(F16));
    assert_eq!((Tf32.bytes(), Tf32.storage(), S8.outputs()[0], S8.bias()), (4, F32, S32, F32));
    assert_eq!(
        [f16::DTYPE, bf16::DTYPE, f32::DTYPE, f64::DTYPE, i8::DTYPE, i32::DTYPE],
        [F16, Bf16, F32, F64, S8, S32]
    );
    assert_eq!([u8::DTYPE, i16::DTYPE, u16::DTYPE, u32::DTYPE, i64::DTYPE, u64::DTYPE], types[9..]);
    assert_eq!(
        (self::E4m3::DTYPE, self::E5m2::DTYPE, self::E4m3(1).0, self::E5m2(2).0),
        (types[6], types[7], 1, 2)
    );
    assert_eq!(
        [Identity, Relu, Elu, Sigmoid, Silu, Gelu].map(Activation::name).join(" "),
        "identity relu elu sigmoid silu gelu"
    );
    let algorithms = [Implicit, Precomputed, Winograd, Direct, Algorithm::Gemm];
    assert_eq!(algorithms.map(Algorithm::name).join(" "), "implicit precomputed winograd direct gemm");
    assert_eq!(
        [Measured, Modelled, Emulated, Imported].map(Source::name).join(" "),
        "measured modelled emulated imported"
    );
    assert_eq!([Layout::NN, Layout::NT, Layout::TN, Layout::TT].map(Layout::name), ["NN", "NT", "TN", "TT"]);
    assert!(Layout::new(true, false).a_transposed() && Layout::NT.b_transposed());
    assert_eq!(("nchw".parse::<TensorLayout>(), Nhwc.to_string()), (Ok(Nchw), "nhwc".into()));
    assert!(Match::Exact < Match::SameArchitecture && Match::SameArchitecture < Match::Portable);
    assert_eq!(HashSet::from([Reason::Pinned, Reason::Predicted, Reason::Robust]).len(), 3);
}

#[test]
fn planning_without_a_driver() -> Result<()> {
    let a100 = Gpu::new(Capability::new(8, 0), 108, 166_912);
    let Gpu { capability: Capability { major, minor, .. }, multiprocessors, shared_bytes, .. } = a100;
    assert_eq!(
        (major, minor, a100.capability.number(), multiprocessors, shared_bytes),
        (8, 0, 80, 108, 166_912)
    );
    let pack: Pack = Pack::from_bytes(include_bytes!("v1.kpack").to_vec())?;
    let planner = Planner::with_packs(&[pack.clone(), PACK.open()?], a100)?.require(Match::Exact)?;
    assert_eq!(
        (planner.gpu(), planner.gpu_match(), planner.packs()[0].as_bytes()),
        (a100, Match::Exact, pack.as_bytes())
    );

    const GEMM: Gemm = Gemm::column_major(DType::F16, Layout::TN, 64, 32, 16)
        .layout(Layout::NT)
        .output(DType::F32)
        .alpha(2.0)
        .beta(1.0)
        .activation(Activation::Gelu)
        .leading_dimensions(16, 16, 64)
        .batch(2)
        .batch_strides(0, 1024, 2048)
        .alignments(16, 2, 4)
        .workspace_limit(Gemm::DEFAULT_WORKSPACE_BYTES);
    let conv = Conv::new(DType::F16, Nhwc, &[1, 8, 9, 9], &[8, 8, 3, 3])
        .stride(&[2])
        .padding(&[1])
        .dilation(&[1, 2]);
    let conv =
        conv.upsample(&[2]).output_channels(8, 16).output(DType::F32).alpha(2.0).activation(Activation::Relu);
    let conv =
        conv.force(Algorithm::Implicit).permit(Algorithm::Direct).forbid(Algorithm::Winograd).prepared();
    let conv = conv.alignments(16, 16, 4).workspace_limit(Conv::DEFAULT_WORKSPACE_BYTES);
    let max =
        Pool::max(DType::F16, Nchw, &[1, 8, 9]).window(&[2]).stride(&[2]).dilation(&[2]).ceil_mode(true);
    let average =
        Pool::average(DType::F16, Nchw, &[1, 8, 9]).padding(&[1]).exclude_padding(true).alignments(2, 2);
    let transform =
        Transform::new(DType::F32, Nchw, &[1, 3, 4]).to(DType::S8, Nhwc).scale(0.5).alignments(4, 1);
    assert_eq!((conv.output_shape()?, max.output_shape()?), (vec![1, 8, 9, 8], vec![1, 8, 4]));

    fn plan(planner: &Planner, problem: &impl Problem) -> Result<Plan> {
        planner.plan(problem).inspect(|plan| assert_eq!(Some(plan.choice()), planner.choose(problem).ok()))
    }
    let recorder = Recorder::default();
    for plan in [
        plan(&planner, &GEMM)?,
        plan(&planner, &conv)?,
        plan(&planner, &max)?,
        plan(&planner, &average)?,
        plan(&planner, &transform)?,
    ] {
        let choice @ Choice { pack, table: _, configuration: _, reason: _, gpu_match, .. } = plan.choice();
        assert_eq!((pack, gpu_match, plan.prepared_bytes()), (1, Match::Exact, 0));
        assert!(planner.params(choice).is_some() && planner.timing_source(choice).is_some());
        recorder.add(&planner, &plan);
    }
    let saved: Vec<PathBuf> = recorder.save(tempfile::tempdir().unwrap())?;
    assert!(saved.iter().map(|path| path.file_name().unwrap()).eq([
        "conv.csv",
        "gemm.csv",
        "pool.csv",
        "transform.csv"
    ]));
    assert!(Planner::new(&pack, Gpu::new(Capability::new(3, 5), 1, 1)).is_err());
    Ok(())
}

#[test]
fn a_product_in_each_way() -> Result<()> {
    fn typed<'a>(a: &'a impl InputOf<f32>, b: &'a impl Input, c: &'a mut impl OutputOf<f32>) -> Operands<'a> {
        Operands::new(a, b, c)
    }
    let (kernels, stream) = gpu()?;
    let (a, one) = (stream.clone_htod(&[1_f32, 2.0, 3.0, 4.0])?, stream.clone_htod(&[1_f32; 2])?);
    let (mut c, mut workspace) = (stream.alloc_zeros::<f32>(4)?, stream.alloc_zeros::<u8>(1 << 20)?);
    let gemm = Gemm::new(DType::F32, 2, 2, 2).beta(1.0).workspace_limit(workspace.len());
    let (plan, _): (Plan, &Recorder) = (kernels.plan(&gemm)?, kernels.record());
    assert!(plan.workspace_bytes() <= workspace.len() && kernels.planner().gpu_match() == Match::Exact);

    kernels.prepare(&gemm)?;
    kernels.gemm(&stream, &gemm, &a, &a.slice(..), &mut c.slice_mut(..))?;
    kernels.run(&stream, &gemm, typed(&a, &a, &mut c).bias(&one).scale_a(&one).scale_b(&one))?;
    kernels.launch(&stream, &plan, Operands::new(&a, &a, &mut c).workspace(&mut workspace))?;
    let operands =
        RawOperands::new(raw(&a), raw(&a), raw(&c)).bias(raw(&one)).scale_a(raw(&a)).scale_b(raw(&one));
    let scratch = Buffer::workspace(raw(&workspace).address(), workspace.len());
    // SAFETY: the buffers are whole allocations, and outlive the work on their stream.
    unsafe { kernels.launch_raw(stream.cu_stream(), &plan, operands.workspace(scratch))? };
    assert_eq!(stream.clone_dtoh(&c)?, [7.0, 10.0, 15.0, 22.0].map(|product| 4.0 * product + 2.0));
    Ok(())
}

#[test]
fn a_prepared_convolution_and_a_pooling_in_each_way() -> Result<()> {
    let (kernels, stream) = gpu()?;
    let (x, w) = (stream.clone_htod(&[1_f32, 2.0, 3.0, 4.0])?, stream.clone_htod(&[1_f32, 10.0])?);
    let [mut y, z] = [stream.alloc_zeros::<f32>(3)?, stream.alloc_zeros(3)?];
    let conv =
        Conv::new(DType::F32, Nchw, &[1, 1, 4], &[1, 1, 2]).force(Algorithm::Precomputed).workspace_limit(0);
    let prepared: PreparedConv = kernels.prepare_conv(&stream, &conv, &w)?;
    kernels.launch_conv(&stream, &prepared, Operands::new(&x, &w, &mut y).residual(&x))?;
    assert_eq!(stream.clone_dtoh(&y)?, [22.0, 34.0, 46.0]);

    let (plan, data) = (prepared.plan(), stream.alloc_zeros::<u8>(prepared.plan().prepared_bytes())?);
    let operands = RawOperands::new(raw(&x), raw(&w), raw(&z)).residual(raw(&y)).prepared(raw(&data));
    let pool = Pool::max(DType::F32, Nchw, &[1, 1, 3]);
    // SAFETY: as above.
    unsafe {
        kernels.prepare_conv_raw(stream.cu_stream(), plan, raw(&w), raw(&data))?;
        kernels.launch_raw(stream.cu_stream(), plan, operands)?;
        kernels.launch_raw(
            stream.cu_stream(),
            &kernels.plan(&pool)?,
            RawOperands::unary(raw(&z), raw(&y)),
        )?;
    }
    kernels.run(&stream, &pool, Operands::unary(&z, &mut y.slice_mut(1..)))?;
    assert_eq!(
        (stream.clone_dtoh(&z)?, stream.clone_dtoh(&y)?),
        (vec![43.0, 66.0, 89.0], vec![89.0, 89.0, 46.0])
    );
    Ok(())
}

#[test]
fn a_users_operations_in_each_way() -> Result<()> {
    let (_, stream) = gpu()?;
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/applications/released/v1-custom.kpack");
    // SAFETY: the packs are part of the project, and the stand-in checks what their kernels touch.
    let kernels = unsafe { Kernels::bind_trusted(&[Pack::open(file)?, PACK.open()?], stream.context())? };
    let (x, mut y) = (stream.clone_htod(&[1_f32, 2.0, 3.0])?, stream.alloc_zeros::<f32>(3)?);

    let filter: Custom<'_> = kernels.custom("filter", &[1, 3, 1])?;
    kernels.set_constant(&stream, &filter, "weights", &[1_f32; 9])?;
    kernels.call(&stream, &filter, [Argument::output(&mut y), Argument::input(&x)], None)?;
    assert_eq!(stream.clone_dtoh(&y)?, [3.0, 6.0, 5.0]);

    let (axpy, mut workspace) = (kernels.planner().custom("axpy", &[3])?, stream.alloc_zeros::<u8>(16)?);
    let (axpy, workspace): (_, &mut dyn Output) =
        (axpy.alignments([4, 4]).workspace_limit(16), &mut workspace);
    kernels.call(
        &stream,
        &axpy,
        [Argument::output(&mut y), Argument::input(&x), Argument::scalar(10_f32)],
        Some(workspace),
    )?;
    let arguments =
        [RawArgument::buffer(raw(&y)), RawArgument::buffer(raw(&x)), RawArgument::scalar(100_f32)];
    // SAFETY: as above.
    unsafe { kernels.call_raw(stream.cu_stream(), &axpy, arguments, None)? };
    assert_eq!(stream.clone_dtoh(&y)?, [113.0, 226.0, 335.0]);
    Ok(())
}

#[test]
fn generated_functions() -> Result<()> {
    static OWN: Embedded = kernelpack::include_pack!("v1-custom");
    mod operations {
        kernelpack::include_operations!("v1-custom");
    }
    let (_, stream) = gpu()?;
    // SAFETY: as above.
    let kernels = unsafe { Kernels::bind_trusted(&[OWN.open()?], stream.context())? };
    let (x, mut y) = (stream.clone_htod(&[1_f32, 2.0, 3.0])?, stream.alloc_zeros(3)?);
    let shape = operations::filter::Shape { height: 1, width: 3, radius: 1 };
    kernels.prepare(&shape.problem(&kernels)?)?;
    operations::filter::set_weights(&kernels, &stream, 1, &[1.0; 9])?;
    operations::filter(&kernels, &stream, shape, &mut y, &x)?;
    operations::axpy(&kernels, &stream, operations::axpy::Shape { n: 3 }, &mut y, &x, 10.0)?;
    assert_eq!(stream.clone_dtoh(&y)?, [13.0, 26.0, 35.0]);
    Ok(())
}

#[test]
fn errors() {
    let fields = |error: Error| match error {
        Error::Io { path, source, .. } => format!("{} {}", path.display(), source.kind()),
        Error::NewerFormat { needed, supported, .. } => (needed > supported).to_string(),
        Error::Damaged { cause, .. } | Error::NoDriver { cause, .. } => cause,
        Error::UnsupportedGpu { gpu, built_for, .. } => format!("{gpu} {built_for}"),
        Error::PoorMatch { gpu, signature, found, required, .. } => {
            format!("{gpu} {signature:?} {found} {required}")
        }
        Error::UnknownSignature { signature, is_for_other_gpus, .. } => {
            format!("{signature} {is_for_other_gpus}")
        }
        Error::UnknownOperation { name, .. } => name,
        Error::NotCompiled { operation, given, known, .. } => format!("{operation} {given} {known}"),
        Error::WrongArguments { operation, takes, .. } => format!("{operation} {takes}"),
        Error::UnsetConstant { operation, name, .. } => format!("{operation} {name}"),
        Error::InvalidProblem { parameter, value, rule: _, .. } => format!("{parameter} {value}"),
        Error::UnsupportedTypes { input, output, .. } => format!("{input} {output}"),
        Error::InexactEpilogue { what, .. } | Error::WrongContext { what, .. } => what.into(),
        Error::NoConfiguration { signature, .. } => signature.into(),
        Error::MissingBuffer { operand, .. } | Error::UnexpectedBuffer { operand, .. } => operand.into(),
        Error::WrongType { operand, given, needed, .. } => format!("{operand} {given} {needed}"),
        Error::ShortBuffer { operand, given, needed, .. } => format!("{operand} {given} {needed}"),
        Error::Misaligned { operand, address, needed, .. } => format!("{operand} {address} {needed}"),
        Error::Load { kernel, cuda: (major, minor), source, .. } => {
            format!("{kernel} {major}.{minor} {source}")
        }
        Error::Driver(DriverError { call: _, code, message: _, .. }) => code.to_string(),
        Error::NotAPack | Error::CustomKernels | Error::ForeignPlan => String::new(),
        _ => unreachable!("a later release's"),
    };
    let (kernels, stream) = gpu().unwrap();
    let plan = |gemm| fields(kernels.plan(&gemm).unwrap_err());
    assert_eq!(plan(Gemm::new(DType::E4m3, 1, 1, 1)), "gemm/e4m3/NN false");
    assert_eq!(plan(Gemm::new(DType::F32, 1, 1, 1).output(DType::F16)), "f32 f16");
    assert_eq!(fields(Pack::open("none.kpack").unwrap_err()), "none.kpack entity not found");
    const OUT_OF_MEMORY: &str = "2";
    assert_eq!(fields(stream.alloc_zeros::<u8>(1 << 50).unwrap_err().into()), OUT_OF_MEMORY);
}
