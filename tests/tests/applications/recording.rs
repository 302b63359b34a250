//! From an application's calls to its next pack.

use std::fs;

use kernelpack::{
    Conv, DType, Gemm, Layout, Pool, Problem, Quantization, Quantize, Scales, TensorLayout::*, Transform,
    WeightFormat, cudarc_0_19::Operands,
};
use kernelpack_builder::{
    build::{Options, build},
    log::Log,
    profile::Profile,
    progress::Progress,
    timing::TimingChoice,
};

use crate::rig::Rig;

fn run(rig: &Rig, problem: impl Problem + Clone, has_weight: bool) {
    let [input, mut output] = [0, 1].map(|_| rig.stream.alloc_zeros::<f32>(4096).unwrap());
    let operands = match has_weight {
        true => Operands::new(&input, &input, &mut output),
        false => Operands::unary(&input, &mut output),
    };
    rig.kernels.run(&rig.stream, &problem, operands).unwrap();
}

#[test]
fn quantised_scaled_and_grouped_calls_are_pinned_in_their_own_tables() {
    let rig = Rig::new("t4", &kernelpack_turing::PACK);
    let layer = |dtype| Gemm::new(dtype, 3, 16, 256).layout(Layout::NT);
    let products = [
        layer(DType::F16).quantized(WeightFormat::Q4K.into()),
        layer(DType::F16).quantized(Quantization::u4(64)).grouped(4),
        layer(DType::F16).grouped(4),
        layer(DType::S8).scales(Scales::Rows, Scales::Rows),
    ];
    let (recorder, quantize) =
        (kernelpack::Recorder::default(), Quantize::new(DType::F16, 3, 256, DType::S8));
    let plans = products.iter().map(|gemm| rig.kernels.plan(gemm)).chain([rig.kernels.plan(&quantize)]);
    plans.for_each(|plan| recorder.add(rig.kernels.planner(), &plan.unwrap()));
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(recorder.save(&folder).unwrap().len(), 4);

    let groups = ["quantized-gemm", "grouped-gemm", "scaled-gemm", "quantize"]
        .map(|kind| format!("{kind} = {{ max_kernels = 1, pinned = '{kind}.csv' }}\n"));
    let profile =
        Profile::parse(&folder.path().join("next.toml"), &format!("gpus = 't4'\n{}", groups.concat()))
            .unwrap();
    let options = Options { timing: Some(TimingChoice::Model), ..Options::default() };
    let pack = build(&profile, Log::default(), &options, &Progress::silent()).unwrap().pack;
    assert_eq!(pack.directory().tables.len(), 5);
    let planner = kernelpack::Planner::new(&pack, rig.kernels.planner().gpu()).unwrap();
    let choices = products.iter().map(|gemm| planner.choose(gemm)).chain([planner.choose(&quantize)]);
    assert!(choices.map(|choice| choice.unwrap().reason).eq([kernelpack::Reason::Pinned; 5]));
}

#[test]
fn a_profile_takes_recorded_shapes_as_they_are() {
    let rig = Rig::new("t4", &kernelpack_turing::PACK);
    let gemm = |m| Gemm::new(DType::F32, m, 16, 24).layout(Layout::NT);
    let conv = Conv::new(DType::F32, Nhwc, &[2, 8, 9, 10], &[4, 4, 3, 2]).stride(&[2, 1]).padding(&[1]);
    let pool = Pool::max(DType::F32, Nchw, &[1, 3, 12]).window(&[3]).stride(&[2]);
    let transform = Transform::new(DType::F32, Nchw, &[2, 3, 4, 5]).to(DType::F32, Nhwc);
    run(&rig, gemm(7), true);
    let recorder = rig.kernels.record();
    [8, 0, 8, 32].into_iter().for_each(|m| run(&rig, gemm(m), true));
    run(&rig, conv, true);
    run(&rig, pool, false);
    // Only ceil mode lets this window fit.
    let overhanging = Pool::max(DType::F32, Nchw, &[1, 3, 2]).window(&[3]).stride(&[2]).ceil_mode(true);
    run(&rig, overhanging, false);
    run(&rig, Pool::average(DType::F32, Nhwc, &[1, 3, 4, 4]).window(&[2]), false);
    run(&rig, transform, false);

    let folder = tempfile::tempdir().unwrap();
    assert_eq!(recorder.save(&folder).unwrap().len(), 4);
    assert_eq!(
        fs::read_to_string(folder.path().join("gemm.csv")).unwrap(),
        "dtype,layout,m,n,k,batch,count\nf32,NT,0,16,24,1,1\nf32,NT,32,16,24,1,1\nf32,NT,8,16,24,1,2\n"
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("pool.csv")).unwrap(),
        "reduction,dtype,layout,batch,channels,size,window,stride,padding,dilation,ceil_mode,count\n\
         avg,f32,nhwc,1,3,4x4,2x2,2x2,0x0,1x1,,1\n\
         max,f32,nchw,1,3,12,3,2,0,1,,1\nmax,f32,nchw,1,3,2,3,2,0,1,1,1\n"
    );
    let text = r#"
        gpus = "t4"
        gemm = { max_kernels = 1, pinned = "gemm.csv" }
        conv = { max_kernels = 1, pinned = "conv.csv" }
        pool = { max_kernels = 1, pinned = "pool.csv" }
        transform = { max_kernels = 1, pinned = "transform.csv" }
    "#;
    let profile = Profile::parse(&folder.path().join("next.toml"), text).unwrap();
    let options = Options { timing: Some(TimingChoice::Model), ..Options::default() };
    let pack = build(&profile, Log::default(), &options, &Progress::silent()).unwrap().pack;
    let signatures: Vec<_> = pack.directory().tables.iter().map(|table| table.signature.as_str()).collect();
    assert_eq!(
        signatures,
        ["avg-pool/f32/nhwc", "conv/f32/nhwc", "gemm/f32/NT", "max-pool/f32/nchw", "transform/f32/nchw"]
    );
    let planner = kernelpack::Planner::new(&pack, rig.kernels.planner().gpu()).unwrap();
    let choices =
        [planner.choose(&gemm(8)), planner.choose(&conv), planner.choose(&pool), planner.choose(&transform)];
    assert_eq!(choices.map(|choice| choice.unwrap().reason), [kernelpack::Reason::Pinned; 4]);
    assert_eq!(planner.choose(&overhanging).unwrap().reason, kernelpack::Reason::Pinned);

    let narrow =
        "gpus = 't4'\npool = { types = 'f32', layouts = 'nchw', reductions = 'max', shapes = 'pool.csv' }";
    let notes = Profile::parse(&folder.path().join("narrow.toml"), narrow).unwrap().notes;
    assert_eq!(
        notes,
        ["there are shapes for avg-pool/f32/nhwc, but no group asks for that, so it gets no table"]
    );
}
